//! A PostgreSQL of a test's own, on loopback, which goes with it.

#![allow(dead_code, reason = "the command's tests use only some of it")]

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub const PASSWORD: &str = "hunter2-secret";

pub struct Server {
    pub folder: TempDir,
    pub port: u16,
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

/// Debian keeps the server's programs off the path.
fn program(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("TALLYFLOW_PG_BIN").filter(|_| name != "openssl") {
        return Path::new(&folder).join(name);
    }
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}

impl Server {
    pub fn start() -> Server {
        Server::with("wal_level = logical")
    }

    /// Its user `tester` logs in with a password. A certificate for `localhost` is in `server.crt`.
    pub fn with(settings: &str) -> Server {
        let server = Server::empty();
        succeed(server.command("initdb").args([
            "-D.",
            "-Utester",
            "-EUTF8",
            "--no-locale",
            "--no-sync",
            "--auth-host=scram-sha-256",
        ]));
        let certificate = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -keyout server.key -out server.crt \
                           -subj /CN=localhost -addext subjectAltName=DNS:localhost";
        server.openssl(certificate);
        server.configure(settings);
        server.control("start");
        server.sql(&format!("alter role tester password '{PASSWORD}'"));
        server
    }

    fn empty() -> Server {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Server { folder: TempDir::new().unwrap(), port };
        std::os::unix::fs::chown(server.folder.path(), server.owner(), None).unwrap();
        std::fs::set_permissions(server.folder.path(), PermissionsExt::from_mode(0o700)).unwrap();
        server
    }

    fn configure(&self, settings: &str) {
        let own = format!(
            "port = {}\nlisten_addresses = '127.0.0.1'\npassword_encryption = scram-sha-256\nunix_socket_directories = '{}'",
            self.port,
            self.folder.path().display()
        );
        let odd = "fsync = off\ndatestyle = 'German'\ntimezone = 'Asia/Tokyo'\nextra_float_digits = 0";
        std::fs::write(self.folder.path().join("postgresql.conf"), format!("{own}\n{odd}\n{settings}\n"))
            .unwrap();
    }

    /// Another server, which replays this one's log.
    pub fn standby(&self) -> Server {
        let standby = Server::empty();
        succeed(
            self.command("pg_basebackup")
                .args(["-R", "-cfast", "--no-sync", "-D"])
                .arg(standby.folder.path()),
        );
        standby.configure("wal_level = logical\nhot_standby_feedback = on");
        standby.control("start");
        standby
    }

    /// A copy of its disk. It is stopped meanwhile.
    pub fn back_up(&self) -> TempDir {
        let backup = TempDir::new().unwrap();
        self.control("stop");
        succeed(Command::new("cp").arg("-a").arg(self.folder.path().join(".")).arg(backup.path()));
        self.control("start");
        backup
    }

    pub fn restore(&self, backup: &TempDir) {
        self.control("stop");
        std::fs::remove_dir_all(self.folder.path()).unwrap();
        succeed(Command::new("cp").arg("-a").arg(backup.path()).arg(self.folder.path()));
        self.control("start");
    }

    /// Its major version.
    pub fn version(&self) -> u32 {
        self.sql("select current_setting('server_version_num')::int / 10000").parse().unwrap()
    }

    /// The server refuses to run as root.
    fn owner(&self) -> Option<u32> {
        let is_root = Path::new("/proc/self").metadata().is_ok_and(|own| own.uid() == 0);
        is_root.then(|| succeed(Command::new("id").args(["-u", "postgres"])).parse().unwrap())
    }

    /// One of its programs, set to reach it.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command
            .current_dir(self.folder.path())
            .env("PGHOST", self.folder.path())
            .env("PGPORT", self.port.to_string());
        command.envs([("PGUSER", "tester"), ("PGDATABASE", "postgres"), ("PGCLIENTENCODING", "UTF8")]);
        self.owner().into_iter().for_each(|owner| _ = command.uid(owner));
        command
    }

    pub fn control(&self, action: &str) {
        succeed(self.command("pg_ctl").args(["-D.", "-llog", "-w", action]));
    }

    /// Runs some SQL as one transaction, and returns its rows with commas between the values and spaces between the rows.
    pub fn sql(&self, sql: &str) -> String {
        self.try_sql(sql).unwrap_or_else(|refusal| panic!("{sql}: {refusal}"))
    }

    pub fn try_sql(&self, sql: &str) -> Result<String, String> {
        let output =
            self.command("psql").args(["-XqAt", "-F,", "-R ", "-Pnull=null", "-c", sql]).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().trim_end().into();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// Runs `openssl` in its folder.
    pub fn openssl(&self, arguments: &str) {
        succeed(self.command("openssl").args(arguments.split_whitespace()));
    }

    /// An address that needs no password.
    pub fn socket(&self) -> String {
        format!("host={} port={} user=tester dbname=postgres", self.folder.path().display(), self.port)
    }

    pub fn url(&self) -> String {
        format!("postgres://tester:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.command("pg_ctl").args(["-D.", "-mimmediate", "stop"]).output();
    }
}
