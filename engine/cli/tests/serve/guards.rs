//! Tokens, origins, the `Host` header, sizes, and definitions that name a file.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;
use tempfile::tempdir;

use crate::support::*;

const ROWS: &str = "/v1/views/totals/rows";

fn guarded(writer: &str, reader: &str) -> Server {
    let server = Server::start(serve("").env("TALLYFLOW_TOKEN", writer).env("TALLYFLOW_READ_TOKEN", reader));
    server.bearing(writer).define_sales();
    server.bearing(writer).commit(&sale(1, "north", 1));
    server.bearing(writer).commit(&sale(2, "south", 2));
    server
}

fn mint(client: &Client, view: &str, seconds: u64) -> String {
    let asked = json!({"view": view, "match": {"region": "north"}, "expiresIn": seconds}).to_string();
    client.send("POST /v1/tokens", asked).ok()["token"].as_str().unwrap().into()
}

#[test]
fn unsafe_settings_are_refused_at_the_start() {
    let cases = [
        (tallyflow("serve --listen 0.0.0.0:0"), None, "needs a token; set `TALLYFLOW_TOKEN`"),
        (serve(""), Some(("TALLYFLOW_TOKEN", "")), "empty"),
        (serve(""), Some(("TALLYFLOW_READ_TOKEN", "reader")), "needs a token"),
        (serve("--allow-origin *"), None, "needs a token"),
        (serve("--allow-origin https://app.example/"), None, "not an origin"),
    ];
    for (mut command, variable, words) in cases {
        let (status, log) = Process::start(command.envs(variable)).finish();
        assert!(status == 2 && log.contains(words), "{log}");
    }
}

#[test]
fn bearer_token_is_needed_and_the_read_only_one_cannot_write() {
    let server = guarded("writer", "reader");
    assert_eq!(server.get(ROWS).headers["www-authenticate"], "Bearer");
    server.bearing("write").get(ROWS).refused(401, "wrong");
    server.with("authorization", "Basic writer").get(ROWS).refused(401, "needs a token");
    server.get(&format!("{ROWS}?token=writer")).refused(401, "not one that");
    let reader = server.bearing("reader");
    for line in [
        "POST /v1/transactions",
        "POST /v1/datasets/sales/rows",
        "PUT /v1/views/totals",
        "PUT /v1/datasets/other",
    ] {
        reader.send(line, "[]").refused(403, "only read");
    }
    reader.send("DELETE /v1/views/totals", ()).refused(403, "only read");
    assert_eq!(reader.get(ROWS).ok()["version"], 2);
}

#[test]
fn url_token_reads_one_match_of_one_view_until_its_minter_changes() {
    let server = guarded("writer", "reader");
    server.bearing("writer").send("PUT /v1/views/all", "from: sales").ok();
    let token = mint(&server.bearing("reader"), "totals", 600);
    let north = json!([{"region": "north", "total": 1.0}]);
    assert_eq!(server.get(&format!("{ROWS}?token={token}")).ok()["rows"], north);
    assert_eq!(server.get(&format!(r#"{ROWS}?token={token}&match={{"total":2}}"#)).ok()["rows"], json!([]));
    let snapshot = server.follow(&format!("/v1/views/totals/changes?token={token}")).next().unwrap();
    assert_eq!(snapshot["changes"], json!([{"op": "add", "row": north[0]}]));

    server.get(&format!(r#"{ROWS}?token={token}&match={{"region":"south"}}"#)).refused(403, "another value");
    server.get(&format!("/v1/views/all/rows?token={token}")).refused(403, "another view");
    for path in ["/v1/views", "/v1/views/totals", "/v1/views/totals/explain", "/metrics"] {
        server.get(&format!("{path}?token={token}")).refused(403, "URL token");
    }
    server.send(&format!("POST /v1/tokens?token={token}"), r#"{"view": "totals"}"#).refused(403, "URL token");
    let other = mint(&server.bearing("reader"), "all", 600);
    let spliced = format!("{}.{}", other.split_once('.').unwrap().0, token.split_once('.').unwrap().1);
    server.get(&format!("/v1/views/all/rows?token={spliced}")).refused(401, "not one that");

    guarded("another", "reader").get(&format!("{ROWS}?token={token}")).ok();
    guarded("writer", "another").get(&format!("{ROWS}?token={token}")).refused(401, "not one that");
}

#[test]
fn url_token_expires_even_within_a_stream() {
    let server = guarded("writer", "reader");
    let token = mint(&server.bearing("writer"), "totals", 2);
    assert_eq!(server.follow(&format!("/v1/views/totals/changes?token={token}")).count(), 1);
    eventually(|| Some(server.get(&format!("{ROWS}?token={token}"))).filter(|reply| reply.status != 200))
        .refused(401, "expired");
}

#[test]
fn url_token_is_shown_no_other_row_in_an_error() {
    let server = guarded("writer", "reader");
    let writer = server.bearing("writer");
    for (mode, status) in [("fail", 409), ("skip", 200)] {
        let view = format!(
            "{{from: sales, onError: {mode}, pipe: {{op: compute, as: y, expr: 'if(id = 2, cast(region as int), 0)'}}}}"
        );
        writer.send("PUT /v1/views/odd", view).ok();
        assert!(writer.get("/v1/views/odd/rows").text.contains("south"));
        let token = mint(&writer, "odd", 600);
        let (read, event) = (
            server.get(&format!("/v1/views/odd/rows?token={token}")),
            server.follow(&format!("/v1/views/odd/changes?token={token}")).next().unwrap(),
        );
        assert_eq!((read.status, event["errors"].is_array()), (status, mode == "fail"));
        assert!(!format!("{read:?} {event}").contains("south"), "{read:?} {event}");
    }
}

#[test]
fn page_from_another_origin_can_neither_write_nor_read_unless_it_is_listed() {
    let server = Server::of_sales("--allow-origin https://app.example");
    for origin in [
        "https://other.example",
        "null",
        "http://app.example",
        "https://app.example.other.example",
        "http://127.0.0.1:1",
    ] {
        let page = server.with("origin", origin);
        for reply in [
            page.with("content-type", "text/plain").send("POST /v1/transactions", "[]"),
            page.get(ROWS),
            page.send("OPTIONS /v1/views", ()),
        ] {
            reply.refused(403, "--allow-origin");
            assert!(!reply.headers.contains_key("access-control-allow-origin"));
        }
    }
    server.with("sec-fetch-site", "cross-site").get(ROWS).refused(403, "another site");
    server.with("sec-fetch-site", "cross-site").get("/").ok();
    assert_eq!(server.with("origin", &server.url).commit("[]"), 1);

    let listed = server.with("origin", "https://app.example").with("sec-fetch-site", "cross-site");
    let preflight = listed.send("OPTIONS /v1/transactions", ());
    assert!(
        preflight.status == 204
            && preflight.headers["access-control-allow-headers"]
                .to_str()
                .unwrap()
                .contains("Idempotency-Key")
    );
    for reply in [preflight, listed.get(ROWS), listed.get("/v1/views/none")] {
        assert_eq!(reply.headers["access-control-allow-origin"], "https://app.example");
    }
    assert_eq!(listed.commit("[]"), 2);
}

#[test]
fn server_with_no_token_answers_only_to_the_names_of_its_own_machine() {
    let server = Server::of_sales("");
    for host in ["rebound.example:7171", "localhost.example", "127.0.0.1.example", "10.0.0.1"] {
        let page = server.with("host", host).with("origin", &format!("http://{host}"));
        page.get(ROWS).refused(403, "`Host`");
        page.send("POST /v1/transactions", "[]").refused(403, "`Host`");
    }
    for host in ["localhost:8080", "LOCALHOST", "[::1]:7171", "127.0.0.1"] {
        assert_eq!(server.with("host", host).get(ROWS).ok()["version"], 0);
    }
    guarded("writer", "reader").with("host", "data.example").bearing("reader").get(ROWS).ok();
}

#[test]
fn body_past_a_limit_is_refused_by_its_name() {
    let server =
        Server::of_sales("--limit request_bytes=1000 --limit document_bytes=200 --limit row_bytes=100");
    let padded = |length: usize| format!("[{}]", " ".repeat(length - 2));
    server.commit(&padded(1_000));
    for length in [1_001, 20 << 20] {
        server.send("POST /v1/transactions", padded(length)).refused(413, "`request_bytes`, which is 1000");
    }
    let mut endless = std::io::Read::take(std::io::repeat(b' '), 1 << 20);
    server
        .send("POST /v1/datasets/sales/rows", ureq::SendBody::from_reader(&mut endless))
        .refused(413, "`request_bytes`");
    server.send("PUT /v1/views/long", padded(201)).refused(413, "`document_bytes`");
    server.send("POST /v1/transactions", sale(1, &"x".repeat(200), 1)).refused(413, "`row_bytes`");
}

#[test]
fn overload_is_429_and_passes() {
    let server =
        Server::of_sales("--limit subscribers=1 --limit request_bytes=1000 --limit pending_bytes=1000");
    let events = server.follow("/v1/views/totals/changes");
    let reply = server.get("/v1/views/totals/changes");
    reply.refused(429, "`subscribers`");
    assert_eq!(reply.headers["retry-after"], "1");

    let mut unfinished = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    write!(
        unfinished,
        "POST /v1/transactions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n{:999}",
        ""
    )
    .unwrap();
    eventually(|| server.get("/metrics").text.contains("tallyflow_pending_bytes 999").then_some(()));
    server.send("POST /v1/transactions", "[]").refused(429, "`pending_bytes`");
    drop((events, unfinished));
    eventually(|| (server.send("POST /v1/transactions", "[]").status == 200).then_some(()));
    eventually(|| (server.open("GET /v1/views/totals/changes", ()).unwrap().status() == 200).then_some(()));
    let full = Server::start(&mut serve("--limit requests=0"));
    full.get("/v1/views").refused(429, "`requests`");
    assert_eq!(["/healthz", "/metrics"].map(|path| full.get(path).status), [200; 2]);
}

#[test]
fn definition_cannot_name_a_file_or_a_connection() {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("private.csv"), "x\n1\n").unwrap();
    let server = Server::in_folder(folder.path(), "");
    let connection =
        format!("{{postgres: 'postgres://{}/db', table: t}}", server.url.trim_start_matches("http://"));
    for source in ["{file: private.csv}", "{sqlite: private.db, table: t}", &connection] {
        server
            .send("PUT /v1/datasets/t", format!("{{\"sourc\\u0065\": {source}}}"))
            .refused(400, "cannot have a `source`");
        server
            .send("PUT /v1/views/v", format!("{{datasets: {{t: {{source: {source}}}}}, from: t}}"))
            .refused(400, "unknown key");
        server.send("PUT /v1/views/v", format!("{{from: {source}}}")).refused(400, "unknown key");
    }
    assert_eq!(server.get("/v1/datasets").ok()["datasets"], json!([]));
}
