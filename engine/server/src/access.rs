//! Tokens, and what each may do.
//!
//! A URL token is its grant, signed with the bearer token that minted it. So nothing is stored, it outlasts
//! a restart, and changing that bearer token revokes it.

use std::time::{Duration, SystemTime};

use axum::extract::Request;
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::options::Options;
use crate::request;

/// What a request's token lets it do.
#[derive(Clone)]
pub enum Access {
    /// Everything.
    Write,
    /// Reading anything, and minting URL tokens.
    Read,
    /// Reading what a URL token grants.
    Granted(Grant),
}

/// The right to read some rows of one view, for a while. A URL token carries it as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub view: String,
    /// The values that the rows must have, as a JSON object.
    #[serde(rename = "match")]
    pub matching: Option<String>,
    /// In seconds since 1970.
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

/// The server's bearer tokens, in the forms needed to check requests and to sign URL tokens.
pub struct Keys {
    /// With no token, this is the key of the empty text. URL tokens then work, but guard nothing.
    write: Key,
    read: Option<Key>,
    /// Whether there is no token, so that anybody may write.
    is_open: bool,
}

/// What is kept of one bearer token.
struct Key {
    signer: hmac::Key,
    /// Tokens are compared by their digests, so that the time taken gives away nothing of the right one.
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
    pub fn new(options: &Options) -> Keys {
        Keys {
            write: Key::new(options.token.as_deref().unwrap_or_default()),
            read: options.read_token.as_deref().map(Key::new),
            is_open: options.token.is_none(),
        }
    }

    /// Makes a URL token, as `GRANT.SIGNATURE`, with the key of the bearer token that asked for it.
    pub fn mint(&self, grant: &Grant, minter: &Access) -> String {
        let key = match (minter, &self.read) {
            (Access::Read, Some(read)) => read,
            _ => &self.write,
        };
        let grant = serde_json::to_vec(grant).expect("a grant serialises");
        format!("{}.{}", BASE64.encode(&grant), BASE64.encode(hmac::sign(&key.signer, &grant)))
    }

    /// A URL token's grant, if either key has signed it. It may have expired.
    fn verify(&self, token: &str) -> Option<Grant> {
        let (grant, signature) = token.split_once('.')?;
        let grant = BASE64.decode(grant).ok()?;
        let signature = BASE64.decode(signature).ok()?;
        let has_signed = |key: &Key| hmac::verify(&key.signer, &grant, &signature).is_ok();
        if !self.read.iter().chain([&self.write]).any(has_signed) {
            return None;
        }
        serde_json::from_slice(&grant).ok()
    }

    /// What a request may do, or why its token is refused. A URL token counts ahead of a bearer token.
    pub fn authenticate(&self, request: &Request) -> Result<Access, &'static str> {
        if let Some((_, token)) = request::query_pairs(request.uri()).find(|(name, _)| name == "token") {
            let grant =
                self.verify(&token).ok_or("the `token` in the URL is not one that `POST /v1/tokens` gave")?;
            if grant.time_left().is_zero() {
                return Err("the `token` in the URL has expired");
            }
            return Ok(Access::Granted(grant));
        }
        if self.is_open {
            return Ok(Access::Write);
        }
        let token =
            bearer_token(request).ok_or("this needs a token, in the header `Authorization: Bearer TOKEN`")?;
        let given = digest(token);
        if given == self.write.digest {
            Ok(Access::Write)
        } else if self.read.as_ref().is_some_and(|read| read.digest == given) {
            Ok(Access::Read)
        } else {
            Err("the bearer token is wrong")
        }
    }
}

fn bearer_token(request: &Request) -> Option<&str> {
    let (scheme, token) = request::header(request.headers(), "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
