//! A server's settings.

use std::net::SocketAddr;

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

/// How large and how many requests may be. Past a limit comes a refusal that names it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The engine's own, by which definitions are read.
    pub engine: tallyflow::Limits,
    /// The body of one request: 256 MiB.
    pub request_bytes: usize,
    /// The bodies of all the requests that have yet to be answered: 1 GiB, or `request_bytes` if that is more.
    pub pending_bytes: usize,
    /// Requests that have yet to be answered: 10,000.
    pub requests: usize,
    /// Open event streams: 10,000.
    pub subscribers: usize,
    /// For how long after an event stream has closed its events are kept for it to resume: a minute.
    pub resume_seconds: usize,
    /// The time between two heartbeats: 5 seconds.
    pub heartbeat_seconds: usize,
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
        }
    }
}

impl Options {
    pub(crate) fn validate(&self, addresses: &[SocketAddr]) -> Result<(), String> {
        let is_unsendable =
            |token: &String| token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic());
        let exposed = addresses.iter().find(|address| !address.ip().to_canonical().is_loopback());
        let needs_token = |what: &str| Err(format!("{what} needs a token; set `TALLYFLOW_TOKEN`"));
        if self.token.iter().chain(&self.read_token).any(is_unsendable) {
            return Err("a token must be some printable ASCII, with no spaces".into());
        }
        if let Some(origin) =
            self.origins.iter().find(|origin| *origin != "*" && !crate::origin::is_origin(origin))
        {
            return Err(format!(
                "`{origin}` is not an origin; write one as `https://example.com`, with no path"
            ));
        }
        if !(1..=3_600).contains(&self.limits.heartbeat_seconds) {
            return Err("the limit `heartbeat_seconds` must be from 1 to 3600".into());
        }
        match (&self.token, exposed) {
            (Some(_), _) if self.token == self.read_token => {
                Err("the read-only token must differ from the other".into())
            }
            (Some(_), _) => Ok(()),
            (None, Some(address)) => {
                needs_token(&format!("{address} can be reached from other machines, so it"))
            }
            _ if self.read_token.is_some() => needs_token("with a read-only token, writing"),
            _ if self.origins.iter().any(|origin| origin == "*") => needs_token("allowing every origin"),
            _ => Ok(()),
        }
    }
}
