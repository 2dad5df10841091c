//! A server's settings.

use std::net::SocketAddr;

use axum::http::uri::Authority;

/// Who may use a server, and how much. It has no `Debug`, so that its tokens cannot be printed by mistake.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The bearer token that may do everything. Without one, anybody on this machine may.
    pub token: Option<String>,
    /// A second one, which may only read.
    pub read_token: Option<String>,
    /// The origins, such as `https://example.com`, whose pages may use it. With a token, `*` stands for all.
    pub origins: Vec<String>,
    /// The datasets that have a source, which no request may declare again or drop.
    pub sourced: Vec<String>,
    /// The sizes past which requests are refused.
    pub limits: Limits,
}

/// How large requests may be, and how many. A request that would pass a limit is refused, and is told its name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The engine's own, by which definitions are read.
    pub engine: tallyflow::Limits,
    /// The body of one request: 256 MiB.
    pub request_bytes: usize,
    /// The bodies of all the requests that have yet to be answered: 1 GiB, or `request_bytes` if that is more.
    /// They and their transactions must also fit in the engine's [budget](tallyflow::Engine::budget).
    pub pending_bytes: usize,
    /// Requests that have yet to be answered: 10,000.
    pub requests: usize,
    /// Open event streams: 10,000.
    pub subscribers: usize,
    /// For how long after an event stream has closed its events are kept for it to resume: a minute.
    pub resume_seconds: usize,
    /// The time between two heartbeats: 5 seconds.
    pub heartbeat_seconds: usize,
    /// For how long the engine may be at one job before `/healthz` fails: a minute.
    pub stall_seconds: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            engine: tallyflow::Limits::default(),
            request_bytes: 256 << 20,
            pending_bytes: 1 << 30,
            requests: 10_000,
            subscribers: 10_000,
            resume_seconds: 60,
            heartbeat_seconds: 5,
            stall_seconds: 60,
        }
    }
}

impl Options {
    /// Refuses settings that cannot work, or that would leave a server at these addresses open to others.
    pub(crate) fn validate(&self, addresses: &[SocketAddr]) -> Result<(), String> {
        if !self.token.iter().chain(&self.read_token).all(|token| fits_in_header(token)) {
            return Err("a token must be some printable ASCII, with no spaces".into());
        }
        if let Some(origin) = self.origins.iter().find(|origin| *origin != "*" && !is_origin(origin)) {
            return Err(format!(
                "`{origin}` is not an origin; write one as `https://example.com`, with no path"
            ));
        }
        if !(1..=3_600).contains(&self.limits.heartbeat_seconds) {
            return Err("the limit `heartbeat_seconds` must be from 1 to 3600".into());
        }
        if self.token.is_none() {
            return self.require_safe_without_token(addresses);
        }
        if self.token == self.read_token {
            return Err("the read-only token must differ from the other".into());
        }
        Ok(())
    }

    fn require_safe_without_token(&self, addresses: &[SocketAddr]) -> Result<(), String> {
        let needs_token = |what: &str| Err(format!("{what} needs a token; set `TALLYFLOW_TOKEN`"));
        if let Some(address) = addresses.iter().find(|address| !address.ip().to_canonical().is_loopback()) {
            return needs_token(&format!("{address} can be reached from other machines, so it"));
        }
        if self.read_token.is_some() {
            return needs_token("with a read-only token, writing");
        }
        if self.origins.iter().any(|origin| origin == "*") {
            return needs_token("allowing every origin");
        }
        Ok(())
    }
}

fn fits_in_header(token: &str) -> bool {
    !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic())
}

/// What follows an origin's scheme: `example.com:8080`, for `https://example.com:8080`.
pub(crate) fn origin_authority(origin: &str) -> Option<&str> {
    let (_scheme, authority) = origin.split_once("://")?;
    Some(authority)
}

fn is_origin(text: &str) -> bool {
    let Some(authority) = origin_authority(text) else { return false };
    Authority::try_from(authority).is_ok() && !authority.contains(['*', '@'])
}
