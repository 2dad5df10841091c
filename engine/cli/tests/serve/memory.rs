//! Views and rows that outgrow a process which has little memory and no flag.
#![cfg(target_os = "linux")]

use std::path::Path;

use serde_json::json;
use tempfile::tempdir;

use crate::support::*;

const SELF_JOIN: &str = "{op: join, dataset: t, on: {left: g, right: g}, prefix: other_}";
const LISTS: &str = "{op: window, fn: list, field: x, orderBy: id, as: all}";
const LAG: &str = "{op: window, fn: lag, field: x, orderBy: id, as: before}";
const COUNT: &str = "{op: aggregate, aggs: {fn: count}}";

fn server_within(megabytes: usize) -> Server {
    let server = Server::start(&mut within(megabytes, "serve --listen 127.0.0.1:0"));
    server.send("PUT /v1/datasets/t", INTS).ok();
    server
}

fn durable_server(folder: &Path) -> Server {
    Server::start(within(120, "serve --listen 127.0.0.1:0 --dir data").current_dir(folder))
}

fn install(server: &Server, name: &str, stages: &str) {
    server.send(&format!("PUT /v1/views/{name}"), format!("{{from: t, pipe: [{stages}]}}")).ok();
}

fn stop(mut server: Server) {
    server.process.terminate();
    assert_eq!(server.process.finish().0, 0);
}

/// Posts rows until they are refused, and returns how many were taken.
fn fill(server: &Server) -> usize {
    let mut rows = 0;
    loop {
        let reply = server.post_ints(rows..rows + 10_000, 1_000);
        if reply.status != 200 {
            assert_eq!(reply.refused(507, "`memory_bytes`")["code"], "memory_limit");
            return rows;
        }
        rows += 10_000;
    }
}

fn assert_suspended_and_the_rest_carries_on(megabytes: usize, stage: &str, op: &str, rows: usize) {
    for is_installed_first in [true, false] {
        let server = server_within(megabytes);
        install(&server, "count", COUNT);
        if is_installed_first {
            install(&server, "huge", stage);
        }
        server.post_ints(0..rows, 1).ok();
        install(&server, "huge", stage);

        server.get("/v1/views/huge/rows?limit=1").refused(507, &format!("suspended: stage 1 ({op})"));
        assert_eq!(server.get("/v1/views").ok()["views"][1]["suspended"], true);
        server.post_ints(rows..rows + 1, 1).ok();
        assert_eq!(server.rows("count"), json!([{"count": rows + 1}]));
    }
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs --release")]
fn self_join_on_one_key_is_suspended() {
    assert_suspended_and_the_rest_carries_on(120, SELF_JOIN, "join", 9_000);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs --release")]
fn window_of_long_lists_is_suspended() {
    assert_suspended_and_the_rest_carries_on(120, LISTS, "window", 30_000);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs --release")]
fn they_are_suspended_under_a_gigabyte_too() {
    assert_suspended_and_the_rest_carries_on(1_000, SELF_JOIN, "join", 9_000);
    assert_suspended_and_the_rest_carries_on(1_000, LISTS, "window", 30_000);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs --release")]
fn body_of_very_many_short_rows_is_refused_under_a_gigabyte() {
    let server = server_within(1_000);
    server.send("PUT /v1/datasets/bag", "{}").ok();
    server
        .send("POST /v1/datasets/bag/rows", format!("x\n{}", "1\n".repeat(8 << 20)))
        .refused(507, "`memory_bytes`");
    assert_eq!(server.send("POST /v1/datasets/bag/rows", "x\n1\n").ok(), json!({"version": 1}));
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs --release")]
fn rows_that_outgrow_the_memory_are_refused_and_all_that_ran_opens_again() {
    let folder = tempdir().unwrap();
    let server = durable_server(folder.path());
    server.send("PUT /v1/datasets/t", INTS).ok();
    install(&server, "lag", LAG);
    install(&server, "count", COUNT);
    let rows = fill(&server);
    server.get("/readyz").refused(503, "`memory_bytes`");
    server.get("/healthz").ok();
    stop(server);

    let server = durable_server(folder.path());
    assert_eq!(server.rows("count"), json!([{"count": rows}]));
    let last = server.get(&format!("/v1/views/lag/rows?offset={}", rows - 1)).ok();
    assert_eq!(last["rows"][0]["before"], 7 * (rows - 2));
    server.commit(r#"{"op": "delete", "dataset": "t", "row": {"id": 0}}"#);
    server.send("DELETE /v1/views/lag", ()).ok();
    server.post_ints(rows..rows + 10_000, 1_000).ok();
    server.get("/readyz").ok();
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs --release")]
fn view_that_was_written_in_small_steps_opens_again_within_the_same_memory() {
    let folder = tempdir().unwrap();
    let server = durable_server(folder.path());
    server.send("PUT /v1/datasets/t", INTS).ok();
    install(
        &server,
        "pairs",
        &format!("{SELF_JOIN}, {{op: aggregate, aggs: {{fn: count, distinct: true, field: other_x}}}}"),
    );
    for first in (0..4_000).step_by(10) {
        server.post_ints(first..first + 10, 1).ok();
    }
    stop(server);
    assert_eq!(durable_server(folder.path()).rows("pairs"), json!([{"count": 4_000}]));
}

#[test]
#[cfg_attr(debug_assertions, ignore = "needs --release")]
fn eight_hundred_thousand_rows_fit_beneath_a_lag_in_300_megabytes() {
    let server = server_within(300);
    install(&server, "lag", LAG);
    for first in (0..800_000).step_by(20_000) {
        server.post_ints(first..first + 20_000, 1_000).ok();
    }
    let last = server.get("/v1/views/lag/rows?offset=799999").ok();
    assert_eq!(last["rows"], json!([{"id": 799_999, "g": 999, "x": 7 * 799_999, "before": 7 * 799_998}]));
}
