//! Where a server is and how to log in, from a URL or from `key=value` pairs as libpq takes them.
//!
//! No message repeats any of it, as a URL that is wrong may have its password anywhere.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;

#[derive(Clone)]
pub(super) struct Address {
    /// A name, or the folder of a Unix socket.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub security: Security,
    pub root_certificates: Option<String>,
    pub application: String,
    pub options: String,
    pub timeout_seconds: u64,
}

/// `sslmode`.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Security {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Each key, and the variable of the environment that stands in for it.
const KEYS: [(&str, &str); 10] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("application_name", "PGAPPNAME"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
];

const FORM: &str = "write the address as `postgres://user:password@host:5432/database`, with any of `@ / ? %` in a password as `%40 %2F %3F %25`";

impl Address {
    pub fn parse(text: &str) -> Result<Address, String> {
        let url = text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://"));
        let mut given = HashMap::<_, _>::from_iter(url.map_or_else(|| pairs(text), url_parts).ok_or(FORM)?);
        if !given.keys().all(|key| KEYS.iter().any(|(known, _)| known == key)) {
            return Err(format!("the address may have only `{}`", KEYS.map(|(key, _)| key).join("`, `")));
        }
        let [host, port, user, password, database, mode, root_certificates, application, options, timeout] =
            KEYS.map(|(key, variable)| {
                given.remove(key).filter(|value| !value.is_empty()).or_else(|| std::env::var(variable).ok())
            });
        let user = user.or_else(|| std::env::var("USER").ok()).ok_or("the address needs a user")?;
        let security = match (mode.as_deref(), root_certificates.as_deref()) {
            (Some("disable"), _) => Security::Disable,
            (Some("verify-full"), _) | (None, Some("system")) => Security::VerifyFull,
            (Some("verify-ca"), _) | (Some("require"), Some(_)) => Security::VerifyCa,
            (Some("require"), None) => Security::Require,
            (None | Some("allow" | "prefer"), _) => Security::Prefer,
            _ => {
                return Err(
                    "`sslmode` must be `disable`, `prefer`, `require`, `verify-ca` or `verify-full`".into()
                );
            }
        };
        Ok(Address {
            host: host.unwrap_or("localhost".into()),
            port: port.map_or(Ok(5432), |port| port.parse().or(Err(FORM)))?,
            database: database.unwrap_or_else(|| user.clone()),
            user,
            password,
            security,
            root_certificates: root_certificates.filter(|path| path != "system"),
            application: application.unwrap_or("tallyflow".into()),
            options: options.unwrap_or_default(),
            timeout_seconds: timeout
                .and_then(|seconds| seconds.parse().ok())
                .filter(|seconds| *seconds > 0)
                .unwrap_or(10),
        })
    }
}

fn url_parts(url: &str) -> Option<Vec<(String, String)>> {
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, database) = url.split_once('/').unwrap_or((url, ""));
    let (login, place) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (host, port) = place.rsplit_once(':').filter(|_| !place.ends_with(']')).unwrap_or((place, ""));
    let host = host.trim_start_matches('[').trim_end_matches(']');
    let parts =
        [("user", user), ("password", password), ("host", host), ("port", port), ("dbname", database)];
    let query = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
    let decode =
        |(key, value): (&str, &str)| Some((key.into(), percent_decode_str(value).decode_utf8().ok()?.into()));
    // What follows a stray `/` in a password would be taken for the database, and the server would repeat it.
    (!database.contains('@'))
        .then(|| parts.into_iter().map(Some).chain(query).map(|part| decode(part?)).collect())?
}

fn pairs(mut text: &str) -> Option<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let (is_quoted, rest) =
            rest.trim_start().strip_prefix('\'').map_or((false, rest.trim_start()), |rest| (true, rest));
        let (mut value, mut characters) = (String::new(), rest.chars());
        loop {
            match characters.next() {
                Some('\\') => value.push(characters.next()?),
                Some('\'') if is_quoted => break,
                Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
                None if is_quoted => return None,
                _ => break,
            }
        }
        pairs.push((key.trim().into(), value));
        text = characters.as_str();
    }
    Some(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_the_same_address() {
        for text in [
            "postgresql://me:p%40s's@[::1]:6000/shop?sslmode=require",
            r"host=::1 port = 6000 user=me password='p@s\'s' dbname=shop sslmode=require",
        ] {
            let Address { host, port, user, password, database, security, .. } =
                Address::parse(text).unwrap();
            assert_eq!(
                (&*host, port, &*user, password.as_deref(), &*database),
                ("::1", 6000, "me", Some("p@s's"), "shop")
            );
            assert!(security == Security::Require);
        }
    }

    #[test]
    fn a_wrong_address_is_not_repeated() {
        for text in
            ["postgres://me:hunter/2@db/x", "postgres://me:hunter?2=@db", "postgres://me:hunter", "hunter2"]
        {
            assert!(!Address::parse(text).err().unwrap().contains("hunter"));
        }
    }
}
