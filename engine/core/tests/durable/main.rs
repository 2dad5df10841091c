//! The durable engine: what a restart brings back, and what becomes of crashes and bad files.

mod checkpoints;
mod crashes;
#[path = "../properties/disk.rs"]
#[expect(dead_code, reason = "here it only fills up")]
mod disk;
mod event_time;
mod files;
mod format_1;
mod format_2;
mod live_views;
#[cfg(unix)]
mod privacy;
mod redeclaring;
mod restarts;
mod space;
mod sql;
mod story;
mod upkeep;

use std::path::{Path, PathBuf};

use serde_json::json;
use tallyflow::{Engine, Inline, Pipeline, Result, Timestamp, Transaction};

fn open(folder: &Path) -> Result<Engine<Inline>> {
    Engine::builder().dir(folder).build_inline()
}

fn install(folder: &Path, document: &str) -> Engine<Inline> {
    let engine = open(folder).unwrap();
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    engine
}

fn journal(folder: &Path) -> PathBuf {
    folder.join("tallyflow.journal")
}

/// A view's rows, as JSON.
fn rows(engine: &Engine<Inline>, view: &str) -> String {
    format!("{:?}", engine.view(view).unwrap().snapshot().unwrap().rows)
}

/// The id of the first event that a subscriber to `main` gets, if it gets one after the `last`.
fn first_id(engine: &Engine<Inline>, last: Option<&str>) -> Option<String> {
    let event = engine.view("main").unwrap().resumable(last).subscribe().unwrap().try_recv()?;
    Some(event.id().unwrap().to_string())
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_micros(seconds * 1_000_000).unwrap()
}

fn insert(x: i64) -> Transaction {
    Transaction::new().insert("t", json!({"x": x}))
}

/// The files of a folder that have this extension.
fn files_named(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// Has a checkpoint taken, by making the journal much longer than it need be.
fn checkpoint(engine: &Engine<Inline>) {
    let storage = || engine.stats().unwrap().storage.unwrap();
    let before = storage();
    let padding = " ".repeat(2 * before.bytes as usize + (1 << 20));
    engine.commit(Transaction::new().position("padding", padding).position("padding", None::<i64>)).unwrap();
    assert_eq!(storage().rewrites, before.rewrites + 1);
}
