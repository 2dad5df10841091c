//! Loads a CSV file into an aggregate, beside the `csv` crate parsing it into typed records.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use serde::Deserialize;
use tallyflow::{Date, Engine, Pipeline, Transaction};
use tallyflow_benches::{is_quick, median, time};

const ROUNDS: usize = 5;

/// Its text is borrowed, which is the quickest way to use the crate.
#[derive(Deserialize)]
#[expect(dead_code, reason = "every field is parsed, as the engine does")]
struct Sale<'a> {
    id: i64,
    day: &'a str,
    region: &'a str,
    product: &'a str,
    quantity: i64,
    price: f64,
}

type Totals = Vec<(String, i64, i64)>;

fn write(path: &Path, rows: usize) {
    let (mut file, mut rng) = (BufWriter::new(std::fs::File::create(path).unwrap()), Rng::with_seed(1));
    writeln!(file, "id,day,region,product,quantity,price").unwrap();
    for id in 0..rows {
        let (day, price) = (
            format!("2026-{:02}-{:02}", rng.u8(1..13), rng.u8(1..29)),
            f64::from(rng.u32(..100_000)) / 100.0,
        );
        writeln!(
            file,
            "{id},{day},region {},product {},{},{price:.2}",
            rng.u8(..100),
            rng.u16(..5_000),
            rng.u8(1..50)
        )
        .unwrap();
    }
}

fn parse(path: &Path, mut visit: impl FnMut(Sale<'_>)) {
    let (mut reader, mut record) = (csv::Reader::from_path(path).unwrap(), csv::StringRecord::new());
    let header = reader.headers().unwrap().clone();
    while reader.read_record(&mut record).unwrap() {
        visit(record.deserialize(Some(&header)).unwrap());
    }
}

/// `keys` are more keys of the dataset. A run that `is_once` keeps no rows.
fn load(path: &Path, keys: &str, is_once: bool) -> (Duration, Totals) {
    let aggs = "[{fn: count}, {fn: sum, field: quantity}, {fn: sum, field: price, as: total}]";
    let pipe = format!("[{{op: aggregate, keys: region, aggs: {aggs}}}]");
    let document =
        format!("{{datasets: {{t: {{source: {{file: {path:?}}}, {keys}}}}}, from: t, pipe: {pipe}}}");
    let pipeline = Pipeline::from_yaml(&document).unwrap();
    let (engine, mut rows) =
        (tallyflow_sources::register(Engine::builder()).build_inline().unwrap(), Vec::new());
    let taken = time(|| {
        engine.install(&pipeline).unwrap();
        let intake = engine.intake(&pipeline);
        if is_once { intake.once(Transaction::new()) } else { intake.load(Transaction::new()) }.unwrap();
        rows = engine.view("main").unwrap().read::<(String, i64, i64, f64)>().unwrap();
    });
    (taken, rows.into_iter().map(|(region, count, quantity, _)| (region, count, quantity)).collect())
}

fn main() {
    let sizes = if is_quick() { [1_000, 10_000] } else { [100_000, 1_000_000] };
    let ways = [("one-off run", "", true), ("live bag", "", false), ("live, with a key", "key: id", false)];
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let timings = sizes.map(|rows| {
        let (path, mut expected) = (folder.path().join("sales.csv"), BTreeMap::<String, (i64, i64)>::new());
        write(&path, rows);
        parse(&path, |sale| {
            let totals = expected.entry(sale.region.into()).or_default();
            *totals = (totals.0 + 1, totals.1 + sale.quantity);
        });
        let expected = Totals::from_iter(
            expected.into_iter().map(|(region, (count, quantity))| (region, count, quantity)),
        );
        let mut timings: [Vec<Duration>; 4] = Default::default();
        for _ in 0..ROUNDS {
            timings[0]
                .push(time(|| parse(&path, |sale| _ = std::hint::black_box((Date::parse(sale.day), sale)))));
            for ((name, keys, is_once), timings) in ways.iter().zip(&mut timings[1..]) {
                let (taken, totals) = load(&path, keys, *is_once);
                assert!(totals == expected, "the {name} has other totals");
                timings.push(taken);
            }
        }
        timings.map(|timings| median(timings).as_secs_f64() * 1e3)
    });
    println!("| ms (over `csv`) | {} rows | {} rows | growth |\n|---|--:|--:|--:|", sizes[0], sizes[1]);
    for (at, name) in ["`csv` crate"].into_iter().chain(ways.map(|(name, ..)| name)).enumerate() {
        let cells = timings.map(|timings| format!("{:.0} ({:.2}x)", timings[at], timings[at] / timings[0]));
        println!("| {name} | {} | {:.1}x |", cells.join(" | "), timings[1][at] / timings[0][at]);
    }
}
