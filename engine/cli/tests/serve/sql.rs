//! `POST /v1/sql`.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use crate::support::*;

const SQL: &str = "POST /v1/sql";

#[test]
fn statements_define_write_and_read_and_a_subscriber_follows() {
    let server = Server::start(&mut serve(""));
    server.send(SQL, "create table t (id int primary key, x numeric(30, 2))").ok();
    server.send(SQL, "create view total as select sum(x) from t").ok();
    let mut events = server.follow("/v1/views/total/changes");
    assert_eq!(events.next().unwrap()["snapshot"], true);

    let insert = r#"{"sql": "insert into t values (1, $1), (2, $2) returning id", "params": [12345678901234567890.01, "1"]}"#;
    assert_eq!(
        server.send(SQL, insert).ok(),
        json!({"version": 1, "command": "insert", "count": 2, "columns": [{"name": "id", "type": "int"}], "rows": [{"id": 1}, {"id": 2}]})
    );
    assert_eq!(events.next().unwrap()["version"], 1);
    let read = server.send(SQL, "select * from total").text;
    assert!(
        read == server.get("/v1/views/total/rows").text && read.contains("12345678901234567891.01"),
        "{read}"
    );
    assert_eq!(server.get("/v1/views/total").ok(), json!({"sql": "select sum(x) from t"}));
}

#[test]
fn refusal_has_its_place_and_changes_nothing() {
    let server = Server::of_sales("");
    server.commit(&sale(1, "north", 0));
    let problem = server.send(SQL, "select id,\n  revenu from sales").refused(400, "did you mean `revenue`?");
    assert_eq!((&problem["line"], &problem["column"]), (&json!(2), &json!(3)));
    server.send(SQL, "update sales set revenue = 1 / revenue").refused(400, "division by zero");
    server.send(SQL, r#"{"query": "select 1"}"#).refused(400, "`sql` and `params`");
    server.send(SQL, "").refused(400, "the statement ends");
    server.send(SQL, "drop table sales").refused(409, "cascade");
    server.with("idempotency-key", "a").send(SQL, "delete from sales").refused(400, "Idempotency-Key");
    assert_eq!(server.send(SQL, "select 1").ok()["version"], 1);
}

#[test]
fn read_only_token_only_selects_and_a_url_token_does_nothing() {
    let server =
        Server::start(serve("").env("TALLYFLOW_TOKEN", "writer").env("TALLYFLOW_READ_TOKEN", "reader"));
    server.bearing("writer").define_sales();
    let reader = server.bearing("reader");
    assert_eq!(reader.send(SQL, "select count(*) from sales").ok()["rows"], json!([{"count": 0}]));
    reader.send(SQL, "explain select * from totals").ok();
    for statement in [
        "insert into sales (id) values (1)",
        "delete from sales returning id",
        "with one as (select 1) delete from sales",
        "truncate sales",
        "create view v as select 1",
        "drop view totals",
    ] {
        reader.send(SQL, statement).refused(403, "only read");
    }
    reader
        .send(SQL, "with gone as (delete from sales returning id) select * from gone")
        .refused(400, "not supported");
    reader.send(SQL, "explain delete from sales").refused(400, "not supported");

    let token = reader.send("POST /v1/tokens", r#"{"view": "totals"}"#).ok()["token"].take();
    let reply = server.send(&format!("{SQL}?token={}", token.as_str().unwrap()), "select * from sales");
    assert!([401, 403].contains(&reply.status), "{reply:?}");
}

#[test]
fn file_that_a_query_names_is_not_read() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("own.csv"), "x\n1\n").unwrap();
    let server = Server::in_folder(folder.path(), "");
    for (line, body) in [
        (SQL, "select * from 'own.csv'"),
        (SQL, "create view v as select * from 'own.csv'"),
        ("PUT /v1/views/v", "sql: select * from 'own.csv'"),
    ] {
        let reply = server.send(line, body);
        assert!(reply.status >= 400 && reply.text.contains("only `tallyflow sql` reads a file"), "{reply:?}");
    }
}

#[test]
fn long_query_lets_writes_pass_and_ends_with_its_request() {
    let server = Server::start(&mut serve(""));
    server.send("PUT /v1/datasets/t", INTS).ok();
    server.post_ints(0..20_000, 1).ok();
    let state_bytes = || -> f64 {
        let metrics = server.get("/metrics").text;
        metrics.lines().find_map(|line| line.strip_prefix("tallyflow_state_bytes ")).unwrap().parse().unwrap()
    };
    let before = state_bytes();

    let slow = "select count(*) from t a where not exists (select from t b where a.x + b.x < 0)";
    let address = server.url.trim_start_matches("http://");
    let mut socket = TcpStream::connect(address).unwrap();
    write!(socket, "{SQL} HTTP/1.1\r\nhost: {address}\r\ncontent-length: {}\r\n\r\n{slow}", slow.len())
        .unwrap();
    eventually(|| (state_bytes() > before).then_some(()));
    assert_eq!(server.send(SQL, "delete from t where id = 0").ok()["count"], 1);
    assert_eq!(server.send(SQL, "drop table t").status, 409);

    drop(socket);
    eventually(|| (server.send(SQL, "drop table t").status == 200).then_some(()));
}
