//! How the body of `POST /v1/datasets/NAME/rows` is read.

use serde_json::json;

use crate::support::{Server, serve};

const ROWS: &str = "POST /v1/datasets/t/rows";

fn server() -> Server {
    let server = Server::start(&mut serve(""));
    server.send("PUT /v1/views/all", "from: t").ok();
    server
}

#[test]
fn charset_is_honoured_unless_a_parameter_overrules_it() {
    let server = server();
    let body = &b"x\n\xe4\xe0\n"[..];
    let labelled = |charset: &str| server.with("content-type", &format!("text/csv; {charset}"));
    assert_eq!(labelled("charset=windows-1251").send(ROWS, body).ok(), json!({"version": 1}));
    labelled("header=present; Charset=\"ISO-8859-1\"").send(ROWS, body).ok();
    labelled("charset=utf-8").send(&format!("{ROWS}?encoding=windows-1253"), body).ok();
    labelled("charset=utf-8").send(ROWS, body).refused(400, "this is not UTF-8 text");
    labelled("charset=klingon").send(ROWS, body).refused(415, "the charset `klingon` is not known");
    assert_eq!(server.rows("all"), json!([{"x": "да"}, {"x": "äà"}, {"x": "δΰ"}]));
}

#[test]
fn columns_that_the_dataset_has_lend_a_body_their_names_and_types() {
    let server = server();
    server.send(ROWS, "code,day,n\n007,2026-06-30,1\n").ok();
    server.send(ROWS, "CODE,Day,N\n1.50,20260701,NA\n").ok();
    server.send(ROWS, r#"{"Code": "2026-01-01T01:00+01:00", "DAY": "2 July 2026", "n": "(3)"}"#).ok();
    server.send(&format!("{ROWS}?headerRow=0"), "12,soon,4\n").ok();
    assert_eq!(
        server.rows("all"),
        json!([
            {"code": "007", "day": "2026-06-30", "n": 1},
            {"code": "1.50", "day": "2026-07-01", "n": null},
            {"code": "2026-01-01T01:00+01:00", "day": "2026-07-02", "n": -3},
            {"code": "12", "day": "soon", "n": 4},
        ])
    );
}

#[test]
fn file_options_are_parameters() {
    let server = server();
    let options = "quote=none&escape=backslash&nulls=none&tz=Europe/Paris";
    server.send(&format!("{ROWS}?{options}"), "a,b,at\n\"x\\,y,none,2026-01-01 01:00\n").ok();
    assert_eq!(server.rows("all"), json!([{"a": "\"x,y", "b": null, "at": "2026-01-01T00:00:00Z"}]));
}

#[test]
fn key_that_earlier_rows_respell_is_warned_of() {
    for (first, second, is_warned_of) in [
        ("3.1", "3.10", true),
        ("3.10", "3.1", true),
        ("3", "3.0", true),
        ("3.1", "3.2", false),
        ("3", "30", false),
    ] {
        let server = Server::start(&mut serve(""));
        server.send("PUT /v1/datasets/t", "key: v").ok();
        server.send(ROWS, format!("v,x\n{first},a\n")).ok();
        let reply = server.send(ROWS, format!("v,x\n{second},b\n")).ok().to_string();
        assert_eq!(
            reply.contains(&format!("column `v`: `{second}` is read as a number")),
            is_warned_of,
            "{reply}"
        );
    }
}
