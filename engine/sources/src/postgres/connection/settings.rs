//! libpq's settings, from a URL or `key=value` pairs, from a service file, and from the environment.
//!
//! No message repeats any of an address, as one that is wrong may have its password anywhere.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::percent_decode_str;

/// Each key, and the variable of the environment that stands in for it, if one does.
const KEYS: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslpassword", ""),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];

/// Keys that change nothing here. They are for other ways of logging in, or for what this client must choose itself.
const IGNORED: &[&str] = &[
    "client_encoding",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "max_protocol_version",
    "min_protocol_version",
    "oauth_client_id",
    "oauth_client_secret",
    "oauth_issuer",
    "oauth_scope",
    "replication",
    "sslcompression",
    "sslkeylogfile",
];

pub(super) const FORM: &str = "write the address as `postgres://user:password@host:5432/database`, with any of `@ / ? %` in a password as `%40 %2F %3F %25`";

type Pairs = Vec<(String, String)>;

/// Looks up a variable of the environment.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The value of each key that has one.
pub(super) struct Settings {
    values: HashMap<String, String>,
    home: Option<PathBuf>,
}

impl Settings {
    /// Gathers the settings. The address overrides its service, and that overrides the environment.
    pub fn read(address: &str, environment: Environment<'_>) -> Result<Settings, String> {
        let home = environment("HOME").map(PathBuf::from);
        let mut settings = Settings { values: HashMap::new(), home };
        settings.fill(parse(address).ok_or(FORM)?)?;
        if let Some(service) = settings.text("service").map(String::from).or_else(|| environment("PGSERVICE"))
        {
            settings.fill(settings.service(&service, environment)?)?;
        }
        let variables = KEYS.iter().filter(|(_, variable)| !variable.is_empty());
        let pairs = variables.filter_map(|(key, name)| Some((key.to_string(), environment(name)?)));
        settings.fill(pairs.collect())?;
        Ok(settings)
    }

    /// Sets the keys that have no value yet. Of two pairs with the same key, the later one counts.
    fn fill(&mut self, pairs: Pairs) -> Result<(), String> {
        for (key, value) in pairs.into_iter().rev() {
            if !KEYS.iter().any(|(known, _)| *known == key) && !IGNORED.contains(&&*key) {
                let known = Vec::from_iter(KEYS.iter().map(|(key, _)| *key)).join("`, `");
                return Err(format!("the address has a key that is not one of `{known}`"));
            }
            if !value.is_empty() {
                self.values.entry(key).or_insert(value);
            }
        }
        Ok(())
    }

    /// The pairs under `[name]` in the user's service file, or else in the system's.
    fn service(&self, name: &str, environment: Environment<'_>) -> Result<Pairs, String> {
        let own = environment("PGSERVICEFILE").map(PathBuf::from).or(self.in_home(".pg_service.conf"));
        let system = environment("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
        let heading = format!("[{name}]");
        for path in own.into_iter().chain([Path::new(&system).join("pg_service.conf")]) {
            let Ok(text) = std::fs::read_to_string(&path) else { continue };
            let mut lines =
                text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            if !lines.any(|line| line == heading) {
                continue;
            }
            // The search has left `lines` just after the heading.
            let mut pairs = Pairs::new();
            for line in lines.take_while(|line| !line.starts_with('[')) {
                let Some((key, value)) = line.split_once('=') else {
                    return Err(format!("{} has a line that is not `key=value`", path.display()));
                };
                pairs.push((key.into(), value.into()));
            }
            return Ok(pairs);
        }
        Err("no service file has the address's `service`".into())
    }

    fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(path))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// The items of a value that has commas between them.
    pub fn list(&self, key: &str) -> Vec<&str> {
        self.text(key).map_or_else(Vec::new, |items| items.split(',').collect())
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, String> {
        let number = self.text(key).map(|text| text.trim().parse());
        number.transpose().map_err(|_| format!("`{key}` must be a whole number"))
    }

    /// What a key's value stands for, among these words.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let Some(value) = self.text(key) else { return Ok(None) };
        match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)) {
            Some((_, choice)) => Ok(Some(*choice)),
            None => {
                let words = Vec::from_iter(choices.iter().map(|(word, _)| *word)).join("`, `");
                Err(format!("`{key}` must be one of `{words}`"))
            }
        }
    }

    /// The file that a key names, or else its usual one in the home folder if that exists.
    pub fn file(&self, key: &str, usual: &str) -> Option<PathBuf> {
        self.text(key).map(PathBuf::from).or_else(|| self.in_home(usual).filter(|path| path.exists()))
    }
}

fn parse(address: &str) -> Option<Pairs> {
    let is_name = |text: &str| text.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter));
    match address.strip_prefix("postgres://").or(address.strip_prefix("postgresql://")) {
        Some(url) => parse_url(url),
        None if is_name(address) => Some(vec![("dbname".into(), address.into())]),
        None => parse_pairs(address),
    }
}

fn parse_url(url: &str) -> Option<Pairs> {
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, database) = url.split_once('/').unwrap_or((url, ""));
    // What follows a stray `/` in a password would be taken for the database, and the server would repeat it.
    if database.contains('@') {
        return None;
    }
    let (login, places) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let mut hosts = Vec::new();
    let mut ports = Vec::new();
    for place in places.split(',') {
        // The colons within an IPv6 address, as in `[::1]`, do not start a port.
        let (host, port) = place.rsplit_once(':').filter(|_| !place.ends_with(']')).unwrap_or((place, ""));
        hosts.push(host.trim_start_matches('[').trim_end_matches(']'));
        ports.push(port);
    }
    let hosts = hosts.join(",");
    let ports = ports.join(",");

    let mut parts = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        // JDBC's spelling, which libpq takes too.
        parts.push(if parameter == "ssl=true" {
            ("sslmode", "require")
        } else {
            parameter.split_once('=')?
        });
    }
    let decode = |text: &str| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    parts.into_iter().map(|(key, value)| Some((decode(key)?, decode(value)?))).collect()
}

/// Parses `key=value` pairs, whose values may have single quotes and backslash escapes.
fn parse_pairs(mut text: &str) -> Option<Pairs> {
    let mut pairs = Vec::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let rest = rest.trim_start();
        let is_quoted = rest.starts_with('\'');
        let mut characters = rest[usize::from(is_quoted)..].chars();
        let mut value = String::new();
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
