//! Tokens, and what each may do.
//!
//! A URL token is its grant, signed with the bearer token that minted it. So nothing is stored, it outlasts
//! a restart, and changing that bearer token revokes it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::app::App;
use crate::problem::Problem;
use crate::{Options, request, routes};

/// What a request's token lets it do.
#[derive(Clone)]
pub enum Access {
    Write,
    Read,
    Granted(Grant),
}

/// Some rows of one view, until a time in seconds since 1970.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub view: String,
    /// As JSON.
    #[serde(rename = "match")]
    pub matching: Option<String>,
    pub expires: u64,
}

impl Grant {
    pub fn time_left(&self) -> Duration {
        Duration::from_secs(self.expires).saturating_sub(now())
    }
}

/// The time since 1970.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub struct Keys {
    /// With no token it is empty, and URL tokens work but guard nothing.
    write: Key,
    read: Option<Key>,
    is_open: bool,
}

struct Key {
    signer: hmac::Key,
    /// Comparing digests tells nothing of a token by the time that it takes.
    digest: Vec<u8>,
}

fn digest(token: &str) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA256, token.as_bytes()).as_ref().to_vec()
}

impl Key {
    fn new(token: &str) -> Key {
        Key { signer: hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()), digest: digest(token) }
    }
}

impl Keys {
    pub fn new(Options { token, read_token, .. }: &Options) -> Keys {
        let write = Key::new(token.as_deref().unwrap_or_default());
        Keys { write, read: read_token.as_deref().map(Key::new), is_open: token.is_none() }
    }

    pub fn mint(&self, grant: &Grant, minter: &Access) -> String {
        let key = self.read.as_ref().filter(|_| matches!(minter, Access::Read)).unwrap_or(&self.write);
        let grant = serde_json::to_vec(grant).expect("a grant serialises");
        format!("{}.{}", BASE64.encode(&grant), BASE64.encode(hmac::sign(&key.signer, &grant)))
    }

    fn verify(&self, token: &str) -> Option<Grant> {
        let (grant, signature) = token.split_once('.')?;
        let (grant, signature) = (BASE64.decode(grant).ok()?, BASE64.decode(signature).ok()?);
        self.read
            .iter()
            .chain([&self.write])
            .find(|key| hmac::verify(&key.signer, &grant, &signature).is_ok())?;
        serde_json::from_slice(&grant).ok()
    }

    fn access(&self, request: &Request) -> Result<Access, &'static str> {
        if let Some((_, token)) = request::pairs(request.uri()).find(|(name, _)| name == "token") {
            let grant =
                self.verify(&token).ok_or("the `token` in the URL is not one that `POST /v1/tokens` gave")?;
            return if grant.time_left().is_zero() {
                Err("the `token` in the URL has expired")
            } else {
                Ok(Access::Granted(grant))
            };
        }
        if self.is_open {
            return Ok(Access::Write);
        }
        let given =
            request::header(request.headers(), "authorization").and_then(|value| value.split_once(' '));
        let (_, token) = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or("this needs a token, in the header `Authorization: Bearer TOKEN`")?;
        match digest(token.trim()) {
            given if given == self.write.digest => Ok(Access::Write),
            given if self.read.as_ref().is_some_and(|read| read.digest == given) => Ok(Access::Read),
            _ => Err("the bearer token is wrong"),
        }
    }
}

/// Lets a request through only if its token allows its route. A handler that takes a grant checks the rest of it.
pub async fn guard(
    State(app): State<Arc<App>>,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let access = app
        .keys
        .access(&request)
        .map_err(|cause| Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", cause))?;
    let reads = [Method::GET, Method::HEAD].contains(request.method());
    match (&access, route.as_str()) {
        (Access::Write, _) | (Access::Read, routes::TOKENS) => {}
        (Access::Read, _) | (Access::Granted(_), routes::ROWS | routes::CHANGES) if reads => {}
        (Access::Read, _) => return Err(Problem::forbidden("this token may only read")),
        (Access::Granted(_), _) => {
            return Err(Problem::forbidden("a URL token may only read its view's rows and changes"));
        }
    }
    request.extensions_mut().insert(access);
    Ok(next.run(request).await)
}
