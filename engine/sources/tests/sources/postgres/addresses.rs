//! The addresses that psql takes. Those of its default hosts are only parsed, in the source's own tests.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{KEYED, document, equals};
use crate::server::{PASSWORD, Server};
use crate::support::{Live, once};

const NEW_KEY: &str = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";

/// Whether the server sees TLS from this address, or the refusal.
fn has_tls(address: &str) -> Result<bool, String> {
    once(&document(address, "").replace("table: t", "table: secure")).map(|row| row == r#"{"ssl":true}"#)
}

fn with_tls(settings: &str) -> Server {
    let server = Server::with(&format!("wal_level = logical\nssl = on\n{settings}"));
    server.sql(&format!(
        "{KEYED} create view secure as select ssl from pg_stat_ssl where pid = pg_backend_pid()"
    ));
    server
}

fn admit(server: &Server, rule: &str) {
    fs::write(server.folder.path().join("pg_hba.conf"), format!("local all all trust\n{rule}\n")).unwrap();
    server.control("restart");
}

#[track_caller]
fn is_refused(address: &str, cause: &str) {
    let outcome = has_tls(address);
    assert!(outcome.as_ref().is_err_and(|refusal| refusal.contains(cause)), "{outcome:?}");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn tls_is_checked_as_far_as_sslmode_asks() {
    let [plain, server] = ["", "wal_level = logical\nssl = on"].map(Server::with);
    let root = |server: &Server| format!("sslrootcert={}/server.crt", server.folder.path().display());
    let read = |url: String| once(&document(&url, "").replace("table: t", "table: secure"));
    server.sql(&format!(
        "{KEYED} create view secure as select ssl from pg_stat_ssl where pid = pg_backend_pid()"
    ));
    let (by_address, by_name) = (server.url(), server.url().replace("127.0.0.1", "localhost"));
    let verified = format!("{by_name}?sslmode=verify-full&{}", root(&server));
    for url in
        [by_address.clone(), format!("{by_address}?sslmode=verify-ca&{}", root(&server)), verified.clone()]
    {
        assert_eq!(read(url).unwrap(), r#"{"ssl":true}"#);
    }
    assert_eq!(read(format!("{by_address}?sslmode=disable")).unwrap(), r#"{"ssl":false}"#);
    for (url, cause) in [
        (format!("{by_address}?sslmode=verify-full&{}", root(&server)), "not valid for name"),
        (format!("{by_name}?sslmode=verify-full&{}", root(&plain)), "TLS failed"),
        (format!("{}?sslmode=require", plain.url()), "set `ssl = on`"),
    ] {
        assert!(read(url.clone()).unwrap_err().contains(cause), "{:?}", read(url));
    }
    let live = Live::start(&document(&verified, "key: id"), None).unwrap();
    server.sql("insert into t values (2, 'b')");
    live.becomes("1,a 2,b");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_login_is_bound_to_the_channel_and_made_only_as_the_address_allows() {
    let server = with_tls("");
    let url = server.url();
    for query in [
        "sslmode=require&channel_binding=require",
        "ssl=true&channel_binding=disable&require_auth=scram-sha-256&ssl_max_protocol_version=TLSv1.2",
        "keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5&tcp_user_timeout=9000",
        "gssencmode=disable&client_encoding=LATIN1&sslsni=0&fallback_application_name=x&require_auth=!md5",
        "host=elsewhere.invalid&hostaddr=127.0.0.1",
    ] {
        assert_eq!(has_tls(&format!("{url}?{query}")), Ok(true), "{query}");
    }
    assert_eq!(has_tls(&format!("{url}?sslmode=allow")), Ok(false));
    is_refused(&format!("{url}?sslmode=disable&channel_binding=require"), "needs TLS and SCRAM");
    is_refused(&format!("{url}?require_auth=md5"), "`require_auth` does not allow");

    admit(&server, "hostssl all all 127.0.0.1/32 trust");
    assert_eq!(has_tls(&format!("{url}?sslmode=allow")), Ok(true));
    is_refused(&format!("{url}?channel_binding=require"), "needs TLS and SCRAM");
    admit(&server, "hostnossl all all 127.0.0.1/32 password");
    assert_eq!(has_tls(&url), Ok(false));
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_password_comes_from_a_private_password_file() {
    let server = with_tls("");
    server.sql("alter role tester password 'a:b'");
    let path = server.folder.path().join("passwords");
    fs::write(
        &path,
        format!("# Ours.\n*:1:*:*:wrong\n*:*:*:other:wrong\n127.0.0.1:{}:*:tester:a\\:b\n", server.port),
    )
    .unwrap();
    let address =
        format!("{}?passfile={}", server.url().replace(&format!(":{PASSWORD}"), ""), path.display());
    fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
    is_refused(&address, "chmod 600");
    fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
    assert_eq!(has_tls(&address), Ok(true));
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_client_logs_in_by_its_certificate_to_a_server_that_an_authority_has_signed() {
    let server = with_tls("");
    let folder = server.folder.path();
    fs::write(folder.join("extensions"), "basicConstraints = CA:false").unwrap();
    fs::write(folder.join("index"), "").unwrap();
    server.sql("alter system set ssl_ca_file = 'root.crt'");
    server.openssl(&format!("req -x509 {NEW_KEY} -keyout root.key -out root.crt -subj /CN=root"));
    for (name, subject, extensions) in
        [("server", "localhost", "-extfile extensions"), ("client", "tester", "")]
    {
        server.openssl(&format!("req -new {NEW_KEY} -keyout {name}.key -out request -subj /CN={subject}"));
        server.openssl(&format!(
            "x509 -req -in request -CA root.crt -CAkey root.key -sha384 -out {name}.crt {extensions}"
        ));
    }
    admit(&server, "hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-full");

    let folder = folder.display();
    let anonymous = format!(
        "{}?sslmode=verify-full&sslrootcert={folder}/root.crt",
        server.url().replace("127.0.0.1", "localhost")
    );
    let address =
        format!("{anonymous}&channel_binding=require&sslcert={folder}/client.crt&sslkey={folder}/client.key");
    is_refused(&anonymous, "requires a valid client certificate");
    is_refused(&address.replace("localhost", "127.0.0.1"), "NotValidForName");
    let live = Live::start(&document(&address, "key: id"), None).unwrap();
    server.sql("insert into t values (2, 'b')");
    equals(&live, "main", &server, "t");

    let authority = "[ca]\ndefault_ca = own\n[own]\ndatabase = index\ncrlnumber = number\ndefault_md = sha256\ndefault_crl_days = 1\n";
    fs::write(server.folder.path().join("authority"), authority).unwrap();
    fs::write(server.folder.path().join("number"), "01").unwrap();
    let list = "ca -config authority -cert root.crt -keyfile root.key -gencrl -out root.crl";
    server.openssl(list);
    assert_eq!(has_tls(&format!("{address}&sslcrl={folder}/root.crl")), Ok(true));
    server.openssl("ca -config authority -cert root.crt -keyfile root.key -revoke server.crt");
    server.openssl(list);
    is_refused(&format!("{address}&sslcrl={folder}/root.crl"), "Revoked");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn the_first_of_several_hosts_that_is_of_the_kind_wanted_is_used() {
    let primary = Server::start();
    primary.sql(&format!("{KEYED} create view place as select pg_is_in_recovery() as standby"));
    let standby = primary.standby();
    let address = |servers: [&Server; 2], kind: &str| {
        let [first, second] = servers.map(|server| server.port);
        format!(
            "postgres://tester:{PASSWORD}@127.0.0.1:{first},127.0.0.1:{second}/postgres?target_session_attrs={kind}"
        )
    };
    let is_standby = |servers, kind| {
        let row = once(&document(&address(servers, kind), "").replace("table: t", "table: place"));
        row.map(|row| row.contains("true"))
    };
    for (kind, expected) in [("any", true), ("read-write", false), ("primary", false)] {
        assert_eq!(is_standby([&standby, &primary], kind), Ok(expected), "{kind}");
    }
    for (kind, expected) in [("any", false), ("read-only", true), ("standby", true), ("prefer-standby", true)]
    {
        assert_eq!(is_standby([&primary, &standby], kind), Ok(expected), "{kind}");
    }
    let live = Live::start(&document(&address([&standby, &primary], "primary"), "key: id"), None).unwrap();
    primary.sql("insert into t values (2, 'b')");
    equals(&live, "main", &primary, "t");

    standby.control("stop");
    assert_eq!(is_standby([&standby, &primary], "prefer-standby"), Ok(false));
    assert!(is_standby([&standby, &primary], "standby").unwrap_err().contains("target_session_attrs"));
    assert_eq!(once(&document(&primary.socket(), "")).unwrap().lines().count(), 2);
}
