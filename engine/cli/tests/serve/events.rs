//! Event streams, through broken connections, kills and stops.

use serde_json::json;
use tempfile::tempdir;

use crate::support::*;

const CHANGES: &str = "/v1/views/totals/changes";

#[test]
fn subscriber_resumes_with_no_gap_and_no_repeat_through_a_break_and_a_kill() {
    let (folder, mut replica) = (tempdir().unwrap(), Replica::default());
    let server = Server::in_folder(folder.path(), "--dir data");
    server.define_sales();
    let write =
        |server: &Server, id: i64| server.commit(&sale(id, ["north", "south", "west"][id as usize % 3], id));
    write(&server, 1);
    let mut events = server.follow(CHANGES);
    replica.catch_up(&mut events, write(&server, 2));

    // The connection breaks with an event on its way, and more come while it is down.
    write(&server, 3);
    let id = std::mem::take(&mut events.id);
    drop(events);
    eventually(|| (server.get("/v1/views/totals/explain").ok()["subscribers"] == 0).then_some(()));
    write(&server, 4);
    let mut events = server.with("last-event-id", &id).follow(CHANGES);
    replica.catch_up(&mut events, write(&server, 5));
    assert_eq!((replica.events, replica.snapshots), (5, 1));

    drop(server);
    let server = Server::in_folder(folder.path(), "--dir data");
    let mut events = server.resume(CHANGES, &events);
    replica.catch_up(&mut events, write(&server, 6));
    assert!(replica.equals(&server.rows("totals")) && (replica.events, replica.snapshots) == (6, 1));

    // An event that it never took dies with the server, so it must start afresh.
    write(&server, 7);
    drop(server);
    let server = Server::in_folder(folder.path(), "--dir data");
    replica.catch_up(&mut server.follow(&format!("{CHANGES}?lastEventId={}", events.id)), write(&server, 8));
    assert!(replica.equals(&server.rows("totals")) && replica.snapshots == 2);
}

#[test]
fn final_view_sends_each_row_once_though_the_server_is_killed_under_a_writer() {
    let (folder, path) = (tempdir().unwrap(), "/v1/views/closed/changes");
    let mut server = Server::in_folder(folder.path(), "--dir data");
    server
        .send("PUT /v1/datasets/ticks", "{columns: {ts: {type: timestamp, unit: s}}, time: {field: ts}}")
        .ok();
    server.send("PUT /v1/views/closed", "{from: ticks, emit: final}").ok();
    let (mut events, mut replica, mut next) = (server.follow(path), Replica::default(), 0);
    let write = |client: &Client, n: u64| {
        let change = json!({"op": "insert", "dataset": "ticks", "row": {"ts": n, "n": n}}).to_string();
        client
            .with("idempotency-key", &n.to_string())
            .open("POST /v1/transactions", change)
            .is_ok_and(|reply| reply.status() == 200)
    };
    for round in 1..=4 {
        let client = server.client.clone();
        let writer = std::thread::spawn(move || (next..).find(|n| !write(&client, *n)).unwrap());
        replica.catch_up(&mut events, next + 5 * round);
        drop(server);
        next = writer.join().unwrap();
        server = Server::in_folder(folder.path(), "--dir data");
        events = server.resume(path, &events);
    }
    assert!(write(&server, next));
    replica.catch_up(&mut events, next + 1);
    let expected = (0..next).map(|n| json!({"ts": tallyflow::Timestamp::from_micros(n as i64 * 1_000_000).unwrap().to_string(), "n": n}));
    assert!(replica.equals(&expected.collect()) && replica.snapshots == 1);
}

#[test]
fn server_that_starts_afresh_gives_a_snapshot_even_at_the_same_version() {
    let [first, second] = [(); 2].map(|()| Server::of_sales(""));
    assert_eq!(first.commit(&sale(1, "north", 1)), second.commit(&sale(1, "south", 1)));
    let mut events = first.follow(CHANGES);
    events.next();
    assert_eq!(second.resume(CHANGES, &events).next().unwrap()["snapshot"], true);
}

#[test]
fn page_has_positions_and_heartbeats_and_ends_with_its_view() {
    let server = Server::of_sales("--limit heartbeat_seconds=1");
    server.commit(&sale(1, "north", 1));
    let mut events = server.follow(&format!("{CHANGES}?limit=1&positions=true"));
    let first = events.next().unwrap()["changes"][0].take();
    assert!(first["pos"].is_string() && first["row"]["region"] == "north");
    server.commit(&sale(2, "south", 1));
    assert!(std::iter::from_fn(|| events.named()).any(|(name, data)| {
        assert_eq!(name, "heartbeat");
        data == json!({"version": 2})
    }));
    server.send("DELETE /v1/views/totals", ()).ok();
    assert_eq!(events.next(), None);
}

#[test]
fn stalled_subscriber_holds_nobody_up_and_then_gets_the_net_change() {
    const WRITES: u64 = 3_000;
    let server = Server::of_sales("");
    let (mut stalled, mut reading) = (server.follow(CHANGES), server.follow(&format!("{CHANGES}?limit=0")));
    // Enough to fill the sockets' buffers, and then its queue.
    let region = "x".repeat(10_000);
    for n in 1..=WRITES {
        server.commit(&sale(0, &region, n as i64));
    }
    assert_eq!(reading.next().unwrap()["snapshot"], true);
    let mut replica = Replica::default();
    replica.catch_up(&mut stalled, WRITES);
    assert!(
        replica.equals(&server.rows("totals")) && replica.snapshots == 1 && replica.events < WRITES as usize,
        "{}",
        replica.events
    );
}

#[test]
fn sigterm_ends_the_streams_and_loses_nothing() {
    let folder = tempdir().unwrap();
    let mut server = Server::in_folder(folder.path(), "--dir data");
    server.define_sales();
    let (mut events, client) = (server.follow(CHANGES), server.client.clone());
    let writer = std::thread::spawn(move || {
        (0..).find(|id| client.open("POST /v1/transactions", sale(*id, "north", 1)).is_err()).unwrap()
    });
    events.nth(20);
    server.process.terminate();
    let ((status, log), _) = (server.process.finish(), events.count());
    assert!(status == 0 && log.contains(r#""message":"stopped""#), "{log}");
    let acknowledged = writer.join().unwrap();
    assert_eq!(
        Server::in_folder(folder.path(), "--dir data").rows("totals")[0]["total"],
        acknowledged as f64
    );
}
