//! Processes of a cluster, which are killed or frozen.

use std::io::{BufRead, BufReader};
use std::process::Command;

use serde_json::json;
use tempfile::tempdir;

use crate::loopback::free_address;
use crate::support::*;

fn flag(processes: usize) -> String {
    format!("--cluster {}", Vec::from_iter((0..processes).map(|_| free_address())).join(","))
}

fn worker(cluster: &str, process: usize) -> Process {
    Process::start(&mut tallyflow(&format!("worker {cluster} --process {process}")))
}

#[track_caller]
fn assert_lost(survivor: &mut Process, words: &str) {
    let (status, log) = survivor.finish();
    assert!(status == 2 && log.contains(words) && log.contains("of the cluster was lost"), "{log}");
    assert!(!log.contains("panic"), "{log}");
}

#[test]
fn killing_either_process_stops_the_other_and_a_restart_has_all_that_was_acknowledged() {
    let (folder, mut acknowledged) = (tempdir().unwrap(), 0);
    for victim in [1, 0, 1, 0] {
        let cluster = flag(2);
        let (mut worker, mut server) =
            (worker(&cluster, 1), Server::in_folder(folder.path(), &format!("--dir data {cluster}")));
        server.define_sales();
        let (client, mut events) = (server.client.clone(), server.follow("/v1/views/totals/changes"));
        let stored = events.next().unwrap()["version"].as_i64().unwrap();
        assert!((acknowledged..=acknowledged + 1).contains(&stored), "{stored} of {acknowledged}");
        let writer = std::thread::spawn(move || {
            let is_taken = |id: i64| {
                client
                    .open("POST /v1/transactions", sale(id, &id.to_string(), 1))
                    .is_ok_and(|reply| reply.status() == 200)
            };
            (stored..).find(|id| !is_taken(*id)).unwrap()
        });
        events.nth(25);
        let (killed, survivor) =
            if victim == 0 { (&mut server.process, &mut worker) } else { (&mut worker, &mut server.process) };
        killed.child.kill().unwrap();
        assert_lost(survivor, &format!("process {victim} (127.0.0.1:"));
        acknowledged = writer.join().unwrap();
    }
    let rows = Server::in_folder(folder.path(), "--dir data").rows("totals");
    assert!(
        (0..acknowledged)
            .all(|id| rows.as_array().unwrap().contains(&json!({"region": id.to_string(), "total": 1.0})))
    );
}

#[test]
fn frozen_process_is_lost_either_way_round_and_an_idle_one_is_not() {
    let [idle, mut worker_frozen, mut server_frozen] = [(); 3].map(|()| {
        let cluster = flag(2);
        (worker(&cluster, 1), Server::of_sales(&cluster))
    });
    worker_frozen.0.signal("STOP");
    server_frozen.1.process.signal("STOP");

    // The write is answered, where it would otherwise wait for good.
    let reply = worker_frozen.1.send("POST /v1/transactions", sale(1, "north", 1));
    reply.refused(503, "nothing has come from it for 10s");
    assert_lost(&mut worker_frozen.1.process, "process 1 (127.0.0.1:");
    assert_lost(&mut server_frozen.0, "process 0 (127.0.0.1:");

    // One that thaws finds itself alone.
    worker_frozen.0.signal("CONT");
    assert_lost(&mut worker_frozen.0, "process 0 (127.0.0.1:");
    assert_eq!(idle.1.commit(&sale(1, "north", 1)), 1);
}

#[test]
fn run_that_waits_for_input_stops_with_the_rest_when_one_is_lost() {
    let (folder, cluster) = (tempdir().unwrap(), flag(3));
    std::fs::write(folder.path().join("doc.yaml"), "from: t").unwrap();
    let [mut killed, mut other] = [1, 2].map(|process| worker(&cluster, process));
    let mut run = Process::start(
        tallyflow(&format!("run doc.yaml --changes - --emit changes {cluster}")).current_dir(&folder),
    );
    let mut output = BufReader::new(run.child.stdout.take().unwrap());
    assert!(output.read_line(&mut String::new()).unwrap() > 0);
    killed.child.kill().unwrap();
    // Each may hear first from the other, which has closed its own connections.
    assert_lost(&mut run, "process ");
    assert_lost(&mut other, "process ");
}

#[test]
fn views_come_and_go_and_the_worker_stops_quietly_with_the_server() {
    let cluster = flag(2);
    let (mut worker, mut server) = (worker(&cluster, 1), Server::of_sales(&format!("{cluster} --workers 2")));
    server
        .send(
            "POST /v1/datasets/sales/rows",
            (0..100).fold("id,revenue\n".to_owned(), |csv, id| format!("{csv}{id},{id}\n")),
        )
        .ok();
    for n in 1..4 {
        server.send("PUT /v1/views/top", format!("{{from: sales, pipe: [{{op: sort, by: revenue}}, {{op: skip, n: {n}}}, {{op: limit, n: 1}}]}}")).ok();
        assert_eq!(server.rows("top")[0]["id"], n);
        server.send("DELETE /v1/views/top", ()).ok();
    }
    server.process.terminate();
    assert_eq!((server.process.finish().0, worker.finish()), (0, (0, String::new())));
}

#[test]
fn process_of_another_build_is_refused() {
    let (folder, cluster) = (tempdir().unwrap(), flag(2));
    let other = folder.path().join("tallyflow");
    // Another process writes it. A thread here that forked meanwhile would hold it open, and it could not be run.
    let mut copy = Command::new("sh");
    copy.args(["-c", r#"cp "$0" "$1" && echo >> "$1""#, env!("CARGO_BIN_EXE_tallyflow")]).arg(&other);
    assert!(copy.status().unwrap().success());
    let worker = Process::start(Command::new(other).args(format!("worker {cluster} --process 1").split(' ')));
    for mut process in [worker, Process::start(&mut serve(&cluster))] {
        let (status, log) = process.finish();
        assert!(status == 2 && log.contains("is refused: it is another build"), "{log}");
    }
}
