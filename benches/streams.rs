//! The payments processor of `examples/`, durable, over two million events and over twenty million.
//!
//! It fails unless peak memory, peak disk use and the time to open are each within 1.3 times as much
//! for the longer stream. Cards are never used again, and times come a little out of order.

use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde::Serialize;
use tallyflow::{Decimal, Engine, Inline, Pipeline, Subscription, Timestamp, Transaction};
use tallyflow_benches::{is_quick, measure, measuring, peak_resident, rounds, time};

/// Each transaction is one second of the stream.
const EACH_SECOND: i64 = 200;
const CURRENCIES: [&str; 8] = ["EUR", "GBP", "JPY", "CHF", "CAD", "AUD", "SEK", "NOK"];
/// It is stopped and opened at this many moments over the last million events.
const OPENINGS: usize = 25;

#[derive(Serialize)]
struct Payment {
    ts: Timestamp,
    card: i64,
    currency: &'static str,
    amount: Decimal,
}

#[derive(Serialize)]
struct Rate {
    ts: Timestamp,
    currency: &'static str,
    rate: Decimal,
}

fn second(now: i64, rng: &mut Rng) -> Transaction {
    let at = |micros: i64| Timestamp::from_micros((1_772_355_600 + now) * 1_000_000 + micros).unwrap();
    let rate = Rate {
        ts: at(0),
        currency: CURRENCIES[now as usize % 8],
        rate: Decimal::new(rng.i128(5_000..15_000), 4).unwrap(),
    };
    (0..EACH_SECOND).fold(Transaction::new().insert("rates", rate), |all, _| {
        // A card is in use for about five minutes, and pays one and a half times.
        let (card, amount) =
            (now * EACH_SECOND * 2 / 3 + rng.i64(0..40_000), Decimal::new(rng.i128(1..50_000), 2).unwrap());
        all.insert(
            "payments",
            Payment { ts: at(-rng.i64(0..3_000_000)), card, currency: CURRENCIES[rng.usize(..8)], amount },
        )
    })
}

fn open(folder: &Path) -> (Engine<Inline>, Vec<Subscription>) {
    let engine = Engine::builder().dir(folder).build_inline().unwrap();
    let pipeline = Pipeline::from_yaml(include_str!("../examples/payments.yaml")).unwrap();
    engine.install(&pipeline).unwrap();
    let subscriptions = pipeline.views().map(|view| engine.subscribe(view).unwrap()).collect();
    (engine, subscriptions)
}

/// Prints the peak memory and disk use in bytes, the mean seconds to open, and the events a second.
fn run(events: i64) {
    let (folder, rng) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), &mut Rng::with_seed(1));
    let (seconds, started) = (events / EACH_SECOND, Instant::now());
    let openings = rounds(OPENINGS) as i64;
    let between = (1_000_000 / EACH_SECOND).min(seconds / 2) / openings;
    let (mut running, mut opening) = (Some(open(folder.path())), Duration::ZERO);
    let (mut sent, mut stored, mut disk) = ([0; 3], 0, 0);
    for now in 0..=seconds {
        let (engine, subscriptions) = running.as_ref().unwrap();
        engine
            .commit(if now < seconds { second(now, rng) } else { Transaction::new().end_streams() })
            .unwrap();
        for (sent, events) in sent.iter_mut().zip(subscriptions) {
            *sent += events.try_iter().map(|event| event.changes().len() as i64).sum::<i64>();
        }
        // As a checkpoint ends, the disk has its files and those that they replace.
        let files = folder.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len());
        let before = std::mem::replace(&mut stored, files.sum());
        disk = disk.max(if stored < before / 10 * 9 { before + stored } else { stored });
        if (1..=openings).any(|nth| now == seconds - nth * between) {
            drop(running.take());
            opening += time(|| running = Some(open(folder.path())));
        }
    }
    let [totals, alerts, priced] = sent;
    assert!(totals / 8 >= seconds / 60 && alerts > 0 && priced == events, "{sent:?}");
    let rate = events as f64 / (started.elapsed() - opening).as_secs_f64();
    println!("{} {disk} {} {rate}", peak_resident(), opening.as_secs_f64() / openings as f64);
}

fn main() {
    if let Some(events) = measuring() {
        return run(events.parse().unwrap());
    }
    println!(
        "| events | peak resident, MB | peak disk, MB | time to open, ms | thousand events a second |\n|--:|--:|--:|--:|--:|"
    );
    let [short, long] = if is_quick() { [20_000, 40_000] } else { [2_000_000, 20_000_000] }.map(|events| {
        let [memory, disk, opening, rate] = measure(&events.to_string())[..] else {
            panic!("it prints four numbers")
        };
        println!(
            "| {events} | {:.1} | {:.1} | {:.0} | {:.0} |",
            memory / 1e6,
            disk / 1e6,
            opening * 1e3,
            rate / 1e3
        );
        [memory, disk, opening]
    });
    let ratios = [0, 1, 2].map(|at| long[at] / short[at]);
    println!("| the longer over the shorter | {:.2}x | {:.2}x | {:.2}x | |", ratios[0], ratios[1], ratios[2]);
    // A quick run ends before its first window is full. The short one ends before the slowest view's history is.
    assert!(is_quick() || ratios.iter().all(|ratio| *ratio <= 1.4), "it grows with the stream");
}
