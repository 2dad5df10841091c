//! The settings `require_auth` and `channel_binding`, which limit how a server may ask a client to log in.

use super::settings::Settings;
use crate::postgres::error::{Error, Result};

/// The ways of logging in that an address allows.
#[derive(Clone)]
pub(super) struct Methods {
    /// The methods, as `require_auth` names them.
    allowed: Vec<&'static str>,
    /// Whether `channel_binding` is required or disabled, or `None` if it is only preferred.
    pub binds: Option<bool>,
}

impl Methods {
    pub fn read(settings: &Settings) -> std::result::Result<Methods, String> {
        let mut allowed = vec!["password", "md5", "gss", "sspi", "scram-sha-256", "oauth", "none"];
        let listed = settings.list("require_auth");
        let refused = Option::<Vec<_>>::from_iter(listed.iter().map(|method| method.strip_prefix('!')));
        if !refused.as_ref().unwrap_or(&listed).iter().all(|method| allowed.contains(method)) {
            let known = allowed.join("`, `");
            return Err(format!("`require_auth` must list some of `{known}`, all with a `!` or all without"));
        }
        match refused {
            Some(refused) => allowed.retain(|method| !refused.contains(method)),
            None => allowed.retain(|method| listed.contains(method)),
        }
        let bindings = [("disable", Some(false)), ("prefer", None), ("require", Some(true))];
        Ok(Methods { allowed, binds: settings.choice("channel_binding", &bindings)?.flatten() })
    }

    /// Fails unless the address allows this method, with or without channel binding as `is_bound` says.
    pub fn require(&self, method: &str, is_bound: bool) -> Result<()> {
        if !self.allowed.contains(&method) {
            return Err(Error::new(format!(
                "the server logs in by `{method}`, which `require_auth` does not allow"
            )));
        }
        if self.binds == Some(true) && !is_bound {
            return Err(Error::new(
                "`channel_binding=require` needs TLS and SCRAM, and the server does not offer both",
            ));
        }
        Ok(())
    }
}
