//! What the server says when rows are stale or dropped, and what it refuses in place of a wrong answer.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::*;

fn insert(dataset: &str, row: Value) -> String {
    json!({"op": "insert", "dataset": dataset, "row": row}).to_string()
}

#[test]
fn view_is_stale_while_its_file_is_wrong_or_not_followed() {
    let folder = tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    write("doc.yaml", "{datasets: {t: {key: id, source: {file: t.csv}}}, from: t}");
    write("t.csv", "id,x\n1,5\n");
    let server = Server::in_folder(folder.path(), "doc.yaml --dir data");
    let mut events = server.follow("/v1/views/main/changes");
    write("t.csv", "id,x\n77,1\n77,2\n");
    let stale = events.find(|event| event["stale"].is_array()).unwrap()["stale"].take();
    assert!(stale[0]["dataset"] == "t" && stale[0]["reason"].as_str().unwrap().contains("77"), "{stale}");
    assert_eq!(server.get("/v1/views/main/rows").ok()["stale"], stale);
    assert_eq!(server.get("/v1/datasets").ok()["datasets"][0]["stale"], stale);
    assert_eq!(server.get("/v1/views").ok()["views"][0]["stale"], stale);
    assert!(server.get("/metrics").text.contains("tallyflow_dataset_stale{dataset=\"t\"} 1"));

    write("t.csv", "id,x\n77,1\n78,2\n");
    events.find(|event| event["stale"].is_null()).unwrap();
    assert_eq!(server.rows("main"), json!([{"id": 77, "x": 1}, {"id": 78, "x": 2}]));
    drop(server);
    for (flags, is_stale) in [("--dir data", true), ("doc.yaml --dir data", false)] {
        let read = Server::in_folder(folder.path(), flags).get("/v1/views/main/rows").ok();
        assert_eq!(read["stale"].is_array(), is_stale, "{read}");
    }

    // A source that fails at a restart does not keep the stored rows from being served.
    write("t.csv", "id,x\n5,1\n5,2\n");
    let server = Server::in_folder(folder.path(), "doc.yaml --dir data");
    let read = server.get("/v1/views/main/rows").ok();
    assert!(
        read["rows"][0]["id"] == 77 && read["stale"][0]["reason"].as_str().unwrap().contains("key 5"),
        "{read}"
    );
    write("t.csv", "id,x\n5,1\n");
    eventually(|| server.get("/v1/views/main/rows").ok()["stale"].is_null().then_some(()));
    assert_eq!(server.rows("main"), json!([{"id": 5, "x": 1}]));
}

#[test]
fn inferred_type_converts_a_match_and_a_write_and_refuses_what_could_never_match() {
    let server = Server::start(&mut serve(""));
    server.send("PUT /v1/datasets/t", "key: id").ok();
    server.send("PUT /v1/views/all", "from: t").ok();
    server.send("POST /v1/datasets/t/rows", "id,price,tenant\n1,2.50,a\n").ok();
    server.commit(&insert("t", json!({"id": "1", "price": "12.50", "tenant": "a"})));
    let read = server.get(r#"/v1/views/all/rows?match={"id":"1"}"#).ok();
    assert_eq!(read["rows"], json!([{"id": 1, "price": 12.5, "tenant": "a"}]));
    assert_eq!(read["columns"][1]["type"], "decimal(2)");
    server.get(r#"/v1/views/all/rows?match={"tenant":["a","b"]}"#).refused(400, "`tenant` is text");
}

#[test]
fn reply_and_log_say_that_a_row_was_late() {
    let server = Server::start(&mut serve(""));
    server.send("PUT /v1/datasets/t", "time: {field: ts}").ok();
    let write = |ts: &str| server.send("POST /v1/transactions", insert("t", json!({"ts": ts}))).ok();
    assert_eq!(write("2026-01-02"), json!({"version": 1}));
    assert_eq!(write("2026-01-01"), json!({"version": 2, "dropped": {"late": 1, "untimed": 0, "ahead": 0}}));
    let warning = eventually(|| server.process.log.try_iter().find(|line| line.contains("WARN")));
    assert!(
        warning.contains("late row at 2026-01-01") && warning.contains("watermark is 2026-01-02"),
        "{warning}"
    );
}

#[test]
fn write_is_refused_if_its_key_or_its_condition_would_be_ignored() {
    let server = Server::of_sales("");
    let keyed = server.with("idempotency-key", "k");
    assert_eq!([0; 2].map(|_| keyed.commit(&sale(1, "north", 1))), [1, 1]);
    assert_eq!(
        keyed.send("POST /v1/transactions", sale(1, "north", 2)).refused(422, "`k`")["code"],
        "key_reused"
    );

    let guarded = server.with("if-match", "\"1\"");
    guarded.send("POST /v1/transactions", sale(2, "north", 1)).refused(400, "If-Match");
    guarded.send("DELETE /v1/views/totals", ()).refused(400, "If-Match");
    server
        .with("if-none-match", "*")
        .send("PUT /v1/views/totals", "from: sales")
        .refused(400, "If-None-Match");
    assert_eq!(guarded.get("/v1/views/totals/rows").ok()["version"], 1);
}

#[test]
fn url_token_ends_and_is_refused_while_its_column_is_missing() {
    let server = Server::start(&mut serve(""));
    server.send("PUT /v1/views/notes", "from: t").ok();
    server.send("PUT /v1/views/notes2", "from: t").ok();
    server.commit(&format!("[{}, {}]", insert("t", json!({"owner": "ann"})), insert("t", json!({"id": 2}))));
    let minted = server.send("POST /v1/tokens", r#"{"view": "notes", "match": {"owner": null}}"#).ok();
    let path = |route| format!("/v1/views/notes/{route}?token={}", minted["token"].as_str().unwrap());
    let events = server.follow(&path("changes"));

    server.send("PUT /v1/views/notes", "{from: t, pipe: {op: rename, map: {owner: who}}}").ok();
    assert!(!json!(Vec::from_iter(events)).to_string().contains("ann"));
    for route in ["rows", "changes"] {
        server.get(&path(route)).refused(403, "a column that the view lacks");
    }
    server.send("PUT /v1/views/notes", "from: t").ok();
    assert_eq!(server.get(&path("rows")).ok()["rows"], json!([{"owner": null, "id": 2}]));
    server.send("DELETE /v1/views/notes", ()).ok();
    for route in ["rows", "changes"] {
        assert!(!server.get(&path(route)).refused(404, "no such view").to_string().contains("notes2"));
    }
}

#[test]
fn refusal_says_that_the_connection_closes_only_if_the_body_is_unread() {
    let server = Server::of_sales("");
    let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    let head = "POST /v1/transactions?no=1 HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n[";
    socket.write_all(head.as_bytes()).unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 400") && reply.contains("connection: close"), "{reply}");

    let reply = server.send("POST /v1/transactions", "not JSON");
    assert!(reply.status == 400 && !reply.headers.contains_key("connection"), "{reply:?}");
}
