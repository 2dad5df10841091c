//! An engine's threads sleep while it is idle, and end with its last handle. This is alone in its process.
#![cfg(target_os = "linux")]

use std::fs;
use std::time::Duration;

use tallyflow::{Engine, Pipeline, Transaction};

/// The scheduler's state of each worker thread: `S` while it sleeps.
fn workers() -> String {
    let stats = fs::read_dir("/proc/self/task")
        .unwrap()
        .filter_map(|task| fs::read_to_string(task.ok()?.path().join("stat")).ok());
    stats
        .filter(|stat| stat.contains("(timely:work"))
        .filter_map(|stat| stat.rsplit_once(") ")?.1.chars().next())
        .collect()
}

fn workers_come_to(states: &str) -> bool {
    (0..500).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        workers() == states
    })
}

#[test]
fn idle_workers_sleep_and_stop_with_the_last_handle() {
    let engine = Engine::builder().workers(3).build().unwrap();
    engine.install(&Pipeline::from_yaml("{from: t, pipe: [{op: limit, n: 1}]}").unwrap()).unwrap();
    let other = engine.clone();
    drop(engine);
    other.commit(Transaction::new().insert("t", serde_json::json!({"x": 1}))).unwrap();
    assert!(workers_come_to("SSS"), "{}", workers());
    drop(other);
    assert!(workers_come_to(""), "{}", workers());
}
