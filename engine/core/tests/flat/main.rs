//! A final view holds only what is still open: eight times the stream takes at most 1.3 times the memory and the disk,
//! though its keys never return. An inline engine allocates only on this thread, where that is counted.

mod nexmark;
mod stages;

use std::ops::Range;

use tallyflow::{Engine, EngineBuilder, Inline, Limits, Pipeline, Transaction};

/// The transactions of the shorter stream. Each has an hour of it.
const HOURS: i64 = 72;

/// The rows that a view keeps for subscribers who resume have a limit of their own, which these streams would not reach.
fn builder() -> EngineBuilder {
    let mut limits = Limits::default();
    limits.history_rows = 1;
    Engine::builder().limits(limits)
}

/// Feeds the view `main` of a document, and returns how many rows it has sent.
fn require_flat(document: &str, hour: impl Fn(i64) -> Transaction) -> usize {
    let pipeline = Pipeline::from_yaml(document).unwrap();
    let mut sent = 0;
    let mut feed = |engine: &Engine<Inline>, hours: Range<i64>| {
        let events = engine.subscribe("main").unwrap();
        for at in hours {
            engine.commit(hour(at)).unwrap();
            for event in events.try_iter() {
                assert!(event.errors().is_none(), "{event}");
                sent += event.changes().len();
            }
        }
    };

    let engine = builder().build_inline().unwrap();
    engine.install(&pipeline).unwrap_or_else(|error| panic!("{error}\n{document}"));
    let [short, more] = [0..HOURS, HOURS..8 * HOURS]
        .map(|hours| allocation_counter::measure(|| feed(&engine, hours)).bytes_current);
    assert!(10 * (short + more) <= 13 * short, "{short} bytes of memory, and then {more} more\n{document}");

    let memory = (short + more) as f64 / short as f64;

    let folder = tempfile::tempdir().unwrap();
    let [short, long] = [0..HOURS, HOURS..8 * HOURS].map(|hours| {
        let engine = builder().dir(folder.path()).build_inline().unwrap();
        engine.install(&pipeline).unwrap();
        feed(&engine, hours);
        bytes_after_checkpoint(&engine)
    });
    assert!(10 * long <= 13 * short, "{short} bytes of disk, and then {long}\n{document}");
    println!("memory {memory:.2}x, disk {:.2}x", long as f64 / short as f64);
    sent / 2
}

fn bytes_after_checkpoint(engine: &Engine<Inline>) -> u64 {
    let storage = || engine.stats().unwrap().storage.unwrap();
    let before = storage();
    let padding = " ".repeat(2 * before.bytes as usize + (1 << 20));
    engine.commit(Transaction::new().position("padding", padding).position("padding", None::<i64>)).unwrap();
    assert_eq!(storage().rewrites, before.rewrites + 1);
    storage().bytes
}
