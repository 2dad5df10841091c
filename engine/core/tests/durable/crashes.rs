//! A writer in a process of its own, which is killed or runs out of room.
//!
//! Its transaction `n` has three payments, and a mark in a keyed dataset with enough text that checkpoints are
//! frequent. It prints each acknowledgement, and each final row as its subscriber handles it.

use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde_json::json;
use tallyflow::{Code, Engine, Event, Pipeline, Transaction, Value};
use tempfile::tempdir;

use crate::{at, open};

const DOCUMENT: &str = "
datasets:
  payments: {columns: {ts: timestamp, n: int}, closed: true, keepRows: false, time: {field: ts}}
  marks: {key: id}
views:
  all: {from: payments, pipe: {op: aggregate, aggs: [{fn: count}, {fn: sum, field: n}]}}
  last: {from: marks, pipe: {op: aggregate, aggs: {fn: max, field: n}}}
  seconds:
    from: payments
    emit: final
    pipe: [{op: timeBucket, field: ts, interval: 1s, as: ts}, {op: aggregate, keys: ts, aggs: {fn: sum, field: n}}]
";

fn sum_of(event: &Event) -> Option<i64> {
    event.changes().first().map(|change| change.row().deserialize::<(String, i64)>().unwrap().1)
}

#[test]
#[ignore = "it is the process that the other tests here start"]
fn writer() {
    let Some(folder) = std::env::var_os("TALLYFLOW_WRITER") else { return };
    let engine = Engine::builder().workers(2).dir(folder).build().unwrap();
    engine.install(&Pipeline::from_yaml(DOCUMENT).unwrap()).unwrap();
    let (done, events) = (engine.version().unwrap() as i64, engine.subscribe("seconds").unwrap());
    for first in (done + 1..).step_by(4) {
        let receipts = Vec::from_iter((first..first + 4).map(|n| {
            let paid = (0..3)
                .fold(Transaction::new(), |all, _| all.insert("payments", json!({"ts": at(n), "n": n})));
            engine.send(
                paid.insert("marks", json!({"id": n % 5, "n": n, "text": "x".repeat(60_000)}))
                    .position("writer", n),
            )
        }));
        let outcome = receipts
            .into_iter()
            .try_for_each(|receipt| receipt.wait().map(|version| println!("\nacknowledged {version}")));
        events.try_iter().for_each(|event| println!("\nheard {}", event.version()));
        if let Err(error) = outcome {
            assert_eq!(error.code(), Code::DiskFull);
            engine.view("all").unwrap().snapshot().unwrap();
            return println!("\nfailed {error:?}");
        }
    }
}

/// Starts the writer from a shell, after some commands.
fn start(folder: &Path, commands: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut child = Command::new("sh")
        .args(["-c", &format!("{commands} exec \"$0\" --ignored --exact crashes::writer --nocapture")])
        .arg(std::env::current_exe().unwrap())
        .env("TALLYFLOW_WRITER", folder)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, lines)
}

/// The last version that the writer was told of, in an answer or an event.
fn last_told(lines: &[String]) -> u64 {
    let told =
        lines.iter().filter_map(|line| line.strip_prefix("acknowledged ").or(line.strip_prefix("heard ")));
    told.filter_map(|version| version.parse().ok()).max().unwrap_or(0)
}

/// Checks that the folder has each transaction up to some version, whole and once, and returns that.
fn stored_version(folder: &Path) -> u64 {
    let engine = open(folder).unwrap();
    let version = engine.version().unwrap();
    if let last @ 1.. = version as i64 {
        assert_eq!(engine.position("writer").unwrap(), Some(Value::Int(last)));
        assert_eq!(
            engine.view("all").unwrap().read::<(i64, i64)>().unwrap(),
            [(3 * last, 3 * last * (last + 1) / 2)]
        );
        assert_eq!(engine.view("last").unwrap().read::<(i64,)>().unwrap(), [(last,)]);
        let events = engine.view("seconds").unwrap().after(0).subscribe().unwrap();
        assert!(events.try_iter().filter_map(|event| sum_of(&event)).eq((1..last).map(|n| 3 * n)));
    }
    version
}

#[test]
#[cfg(unix)]
fn every_acknowledged_transaction_outlives_a_kill_at_any_moment() {
    let (folder, mut rng, mut stored) = (tempdir().unwrap(), fastrand::Rng::with_seed(1), 0);
    for _ in 0..60 {
        let (mut child, mut lines) = start(folder.path(), "");
        // Some die as they open, and most among their commits and checkpoints.
        let mut said = Vec::from_iter(
            lines.by_ref().take(rng.choice([0, 2, 8, 8, 30, 60]).unwrap()).map(Result::unwrap),
        );
        std::thread::sleep(Duration::from_micros(rng.u64(..20_000)));
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), None, "it ended by itself");
        said.extend(lines.map(Result::unwrap));
        let before = std::mem::replace(&mut stored, stored_version(folder.path()));
        assert!(stored >= last_told(&said).max(before), "{stored} after {said:?}");
    }
    assert!(stored > 200, "{stored}");
}

#[test]
#[cfg(unix)]
fn write_that_has_no_room_is_refused_and_leaves_just_what_was_acknowledged() {
    let folder = tempdir().unwrap();
    // No file may grow past so many blocks, and a write that would gets an error and no signal.
    let (mut child, lines) = start(folder.path(), "trap '' XFSZ; ulimit -f 900;");
    let said = Vec::from_iter(lines.map(Result::unwrap));
    assert!(child.wait().unwrap().success());
    let failure = said.iter().find(|line| line.starts_with("failed")).unwrap();
    assert!(failure.contains("there is no room") && failure.contains("tallyflow.journal"), "{failure}");
    assert!(last_told(&said) > 0);
    assert_eq!(stored_version(folder.path()), last_told(&said));
}
