//! A server that is building a slow view goes on answering, and the build can be stopped.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::*;

/// Over the rows of `loaded_server`, it takes far longer to build than any test waits.
const SLOW: &str = "{from: t, pipe: {op: window, fn: distributed_lag, field: x, orderBy: id, \
                    kernel: geometric, decay: 0.5, maxLag: 10000, as: spread}}";

fn loaded_server(flags: &str) -> Server {
    let server = Server::start(&mut serve(flags));
    server.send("PUT /v1/datasets/t", INTS).ok();
    server.post_ints(0..300_000, 1_000).ok();
    server
}

fn listed(server: &Server) -> Option<Value> {
    server.get("/v1/views").ok()["views"].get(0).cloned()
}

#[test]
fn writes_and_probes_are_answered_during_a_build_until_it_is_dropped() {
    let server = loaded_server("");
    assert_eq!(server.send("PUT /v1/views/slow?wait=false", SLOW).status, 202);
    let progress = || listed(&server).unwrap()["building"]["progress"].as_f64().unwrap();
    eventually(|| (progress() > 0.0).then_some(()));

    assert_eq!(server.post_ints(300_000..300_001, 1).ok(), json!({"version": 2}));
    server.get("/healthz").ok();
    server.get("/readyz").ok();
    eventually(|| server.get("/metrics").text.contains("view_building{view=\"slow\"} 1").then_some(()));
    assert!(progress() < 1.0);

    server.send("DELETE /v1/views/slow", ()).ok();
    assert_eq!(listed(&server), None);
}

#[test]
fn read_waits_for_a_view_that_was_installed_without_waiting() {
    let server = loaded_server("");
    let count = "{from: t, pipe: {op: aggregate, aggs: {fn: count}}}";
    assert_eq!(server.send("PUT /v1/views/count?wait=false", count).status, 202);
    assert_eq!(server.rows("count"), json!([{"count": 300_000}]));
    assert_eq!(listed(&server).unwrap().get("building"), None);
}

#[test]
fn hanging_up_cancels_a_replacement_and_the_old_definition_serves_throughout() {
    let server = loaded_server("");
    server.send("PUT /v1/views/v", "{from: t, pipe: {op: aggregate, aggs: {fn: count}}}").ok();
    let is_building = || listed(&server).unwrap().get("building").is_some();

    let address = server.url.trim_start_matches("http://");
    let mut socket = TcpStream::connect(address).unwrap();
    let length = SLOW.len();
    write!(socket, "PUT /v1/views/v HTTP/1.1\r\nhost: {address}\r\ncontent-length: {length}\r\n\r\n{SLOW}")
        .unwrap();
    eventually(|| is_building().then_some(()));
    assert_eq!(server.rows("v"), json!([{"count": 300_000}]));

    drop(socket);
    eventually(|| (!is_building()).then_some(()));
    assert_eq!(server.rows("v"), json!([{"count": 300_000}]));
}

#[test]
fn install_that_waits_is_told_when_its_view_is_dropped_or_the_server_stops() {
    let mut server = loaded_server("");
    let client = server.client.clone();
    let install = || {
        let client = client.clone();
        std::thread::spawn(move || client.send("PUT /v1/views/slow", SLOW))
    };

    let waiting = install();
    eventually(|| listed(&server));
    server.send("DELETE /v1/views/slow", ()).ok();
    assert_eq!(waiting.join().unwrap().refused(409, "cancelled")["code"], "cancelled");

    let waiting = install();
    eventually(|| listed(&server));
    server.process.terminate();
    assert_eq!(waiting.join().unwrap().status, 503);
    assert_eq!(server.process.finish().0, 0);
}

#[test]
fn probes_fail_and_metrics_are_given_while_one_transaction_takes_too_long() {
    let server = Server::start(&mut serve("--limit stall_seconds=1"));
    server.send("PUT /v1/datasets/t", INTS).ok();
    server.send("PUT /v1/views/slow", SLOW).ok();
    let client = server.client.clone();
    std::thread::spawn(move || client.open("POST /v1/datasets/t/rows", csv_of_ints(0..300_000, 1)).is_ok());

    let reply = eventually(|| Some(server.get("/healthz")).filter(|reply| reply.status != 200));
    assert_eq!(reply.refused(503, "at one job")["code"], "stalled");
    server.get("/readyz").refused(503, "at one job");
    let metrics = server.get("/metrics").text;
    let busy = metrics.lines().find_map(|line| line.strip_prefix("tallyflow_busy_seconds ")).unwrap();
    assert!(busy.parse::<f64>().unwrap() >= 1.0, "{busy}");
}
