//! Where a server is, and how to log in to it.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::methods::Methods;
use super::settings::{Environment, FORM, Settings};
use super::tcp::Tcp;
use super::tls::Tls;

/// Where builds of libpq look for a socket when no host is given.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// The hosts to try, and the settings for connecting and logging in to them.
#[derive(Clone)]
pub(crate) struct Address {
    hosts: Vec<Host>,
    is_balanced: bool,
    pub(super) target: Target,
    pub(super) user: String,
    password: Option<String>,
    password_file: Option<PathBuf>,
    pub(super) database: String,
    pub(super) application: String,
    pub(super) options: String,
    pub(super) timeout: Duration,
    pub(super) methods: Methods,
    pub(super) tcp: Tcp,
    pub(super) tls: Tls,
}

#[derive(Clone, Debug, Hash, PartialEq)]
pub(crate) struct Host {
    /// A name or the folder of a Unix socket. It is empty if none was given.
    pub(super) name: String,
    /// `hostaddr`, which spares looking the name up.
    pub(super) ip: Option<IpAddr>,
    pub(super) port: u16,
}

/// The kind of server that `target_session_attrs` asks for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Address {
    pub fn parse(text: &str) -> Result<Address, String> {
        Address::parse_in(text, &|name| std::env::var(name).ok())
    }

    fn parse_in(text: &str, environment: Environment<'_>) -> Result<Address, String> {
        let settings = Settings::read(text, environment)?;
        let owned = |key| settings.text(key).map(String::from);
        let gss_modes = [("disable", false), ("prefer", false), ("require", true)];
        if settings.choice("gssencmode", &gss_modes)? == Some(true) {
            return Err("GSSAPI is not supported; use `sslmode` in place of `gssencmode=require`".into());
        }
        let hosts = hosts(&settings)?;
        if settings.text("requirepeer").is_some()
            && hosts.iter().any(|host| host.name.is_empty() || host.is_socket())
        {
            return Err("`requirepeer` is not supported".into());
        }
        let targets = [
            ("any", Target::Any),
            ("read-write", Target::ReadWrite),
            ("read-only", Target::ReadOnly),
            ("primary", Target::Primary),
            ("standby", Target::Standby),
            ("prefer-standby", Target::PreferStandby),
        ];
        let user = owned("user").or_else(|| whoami::username().ok()).ok_or("the address needs a user")?;
        let timeout = settings.number::<i32>("connect_timeout")?.filter(|seconds| *seconds > 0).unwrap_or(10);
        Ok(Address {
            hosts,
            is_balanced: settings.choice("load_balance_hosts", &[("disable", false), ("random", true)])?
                == Some(true),
            target: settings.choice("target_session_attrs", &targets)?.unwrap_or(Target::Any),
            database: owned("dbname").unwrap_or_else(|| user.clone()),
            user,
            password: owned("password"),
            password_file: settings.file("passfile", ".pgpass"),
            application: owned("application_name")
                .or(owned("fallback_application_name"))
                .unwrap_or("tallyflow".into()),
            options: owned("options").unwrap_or_default(),
            timeout: Duration::from_secs(timeout.unsigned_abs().into()),
            methods: Methods::read(&settings)?,
            tcp: Tcp::read(&settings)?,
            tls: Tls::read(&settings)?,
        })
    }

    /// The hosts to try, in order. Where none is named, they are the usual sockets that exist, and then `localhost`.
    pub(super) fn candidates(&self) -> Vec<Host> {
        let mut hosts = self.hosts.clone();
        if self.is_balanced {
            let random = RandomState::new();
            hosts.sort_by_key(|host| random.hash_one(host));
        }
        let mut candidates = Vec::new();
        for host in hosts {
            if host.name.is_empty() {
                let named = |name: &str| Host { name: name.into(), ..host };
                let sockets = SOCKET_FOLDERS.map(named);
                candidates.extend(sockets.into_iter().filter(|host| host.socket_path().exists()));
                candidates.push(named("localhost"));
            } else {
                candidates.push(host);
            }
        }
        candidates
    }

    /// The same address with one host, for further connections that must reach the same server.
    pub fn narrowed_to(&self, host: &Host) -> Address {
        Address { hosts: vec![host.clone()], target: Target::Any, ..self.clone() }
    }

    /// The password that was given, or else the first in the password file that is for this host, database and user.
    pub(super) fn password(&self, host: &Host) -> Result<String, String> {
        const MISSING: &str =
            "the server wants a password; put it in the address, in `PGPASSWORD` or in `~/.pgpass`";
        if let Some(password) = &self.password {
            return Ok(password.clone());
        }
        let path = self.password_file.as_ref().ok_or(MISSING)?;
        let unreadable =
            |error| format!("the server wants a password, and {} cannot be read: {error}", path.display());
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&path.metadata().map_err(unreadable)?) & 0o077 != 0 {
            return Err(format!(
                "others can read or write {}, so it is not used; `chmod 600` it",
                path.display()
            ));
        }
        let name = if SOCKET_FOLDERS.contains(&&*host.name) { "localhost" } else { &host.name };
        let wanted = [name, &host.port.to_string(), &self.database, &self.user];
        let text = std::fs::read_to_string(path).map_err(unreadable)?;
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let fields = password_fields(line);
            if fields.len() > 4
                && fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted)
            {
                return Ok(fields[4].clone());
            }
        }
        Err(MISSING.into())
    }
}

impl Host {
    pub(super) fn is_socket(&self) -> bool {
        self.ip.is_none() && self.name.starts_with(['/', '@'])
    }

    pub(super) fn socket_path(&self) -> PathBuf {
        Path::new(&self.name).join(format!(".s.PGSQL.{}", self.port))
    }
}

/// Pairs up the lists `host`, `hostaddr` and `port`. One port serves for all the hosts.
fn hosts(settings: &Settings) -> Result<Vec<Host>, String> {
    let [names, ips, ports] = ["host", "hostaddr", "port"].map(|key| settings.list(key));
    let count = names.len().max(ips.len()).max(1);
    if ![0, count].contains(&names.len())
        || ![0, count].contains(&ips.len())
        || ![0, 1, count].contains(&ports.len())
    {
        return Err("the address's lists of `host`, `hostaddr` and `port` are not of the same length".into());
    }
    let mut hosts = Vec::new();
    for at in 0..count {
        let ip = match ips.get(at) {
            None | Some(&"") => None,
            Some(ip) => Some(ip.parse::<IpAddr>().map_err(|_| "`hostaddr` must be an IP address")?),
        };
        let port = match ports.get(at).or(ports.first()) {
            None | Some(&"") => 5432,
            Some(port) => port.trim().parse().map_err(|_| FORM)?,
        };
        let name = match names.get(at) {
            None | Some(&"") => ip.map(|ip| ip.to_string()).unwrap_or_default(),
            Some(name) => name.to_string(),
        };
        hosts.push(Host { name, ip, port });
    }
    Ok(hosts)
}

/// Splits a line of a password file at its colons. A backslash escapes the next character.
fn password_fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Address, String> {
        Address::parse_in(text, &|_| None)
    }

    fn places(address: &Address) -> String {
        Vec::from_iter(address.hosts.iter().map(|host| format!("{}:{}", host.name, host.port))).join(" ")
    }

    #[test]
    fn both_forms_give_the_same_address() {
        for text in [
            "postgresql://me:p%40s's@[::1]:6000,db/shop?sslmode=require",
            r"host=::1,db port = 6000, user=me password='p@s\'s' dbname=shop sslmode=require",
        ] {
            let address = parse(text).unwrap();
            assert_eq!(places(&address), "::1:6000 db:5432");
            assert_eq!((&*address.user, address.password.as_deref()), ("me", Some("p@s's")));
            assert_eq!(address.database, "shop");
            assert_eq!(address.tls.attempts(), [true]);
        }
    }

    #[test]
    fn what_is_left_out_has_its_default() {
        for text in ["shop", "postgres:///shop", "dbname=shop"] {
            let address = parse(text).unwrap();
            assert_eq!((&*places(&address), &*address.database), (":5432", "shop"));
            assert_eq!(address.candidates().pop().unwrap().name, "localhost");
        }
        assert_eq!(places(&parse("postgres://%2Frun%2Fpg/shop").unwrap()), "/run/pg:5432");
        assert_eq!(places(&parse("postgres://a/shop?host=b,c&port=1").unwrap()), "b:1 c:1");
    }

    #[test]
    fn the_address_overrides_its_service_and_that_the_environment() {
        let home = tempfile::tempdir().unwrap();
        let services = "[other]\nuser=no\n\n[shop]\n# The main one.\nhost=db\nport=1\n[last]\ndbname=no\n";
        std::fs::write(home.path().join(".pg_service.conf"), services).unwrap();
        let environment = |name: &str| match name {
            "HOME" => Some(home.path().display().to_string()),
            "PGHOST" | "PGUSER" => Some("usual".into()),
            _ => None,
        };
        let address = Address::parse_in("service=shop port=2", &environment).unwrap();
        assert_eq!((&*places(&address), &*address.user, &*address.database), ("db:2", "usual", "usual"));
        assert!(Address::parse_in("service=none", &environment).err().unwrap().contains("no service file"));
    }

    #[test]
    fn a_wrong_address_is_not_repeated() {
        for text in [
            "postgres://me:hunter/2@db/x",
            "postgres://me:hunter?2=@db",
            "postgres://me:hunter",
            "me:hunter2@db",
            "password=a hunter2=",
            "sslmode=hunter2",
        ] {
            assert!(!parse(text).err().unwrap().contains("hunter"));
        }
    }
}
