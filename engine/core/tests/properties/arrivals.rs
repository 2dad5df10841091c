//! Rows that are looked up as they arrive keep their matches, whatever becomes of the table, the engine or its folder.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;
use tallyflow::{Engine, Pipeline, Timestamp, Transaction};
use tempfile::TempDir;

use crate::seeds;

#[test]
fn rows_keep_the_matches_that_they_arrived_to() {
    let matched: usize = seeds(0..60).map(play).sum();
    assert!(matched > 1_000, "{matched}");
}

fn document(keeps_rows: bool, declares_columns: bool) -> Pipeline {
    let columns = if declares_columns { "id: int, site: int" } else { "" };
    let lookup = "op: lookup, dataset: devices, on: {left: device, right: id}, select: site";
    let document = format!(
        "datasets:
           devices: {{key: id, columns: {{{columns}}}}}
           uses: {{columns: {{n: int, device: int, ts: timestamp}}, closed: true, keepRows: {keeps_rows}, time: {{field: ts, lateness: 3s}}}}
views:
           rows: {{from: uses, pipe: [{{{lookup}, at: arrival}}, {{op: project, select: [n, site]}}]}}
           totals: {{from: uses, pipe: [{{{lookup}, at: arrival, mode: inner}}, {{op: aggregate, keys: site, aggs: {{fn: sum, field: n}}}}]}}
           sent: {{from: uses, emit: final, pipe: [{{{lookup}}}, {{op: project, select: [n, site]}}]}}"
    );
    Pipeline::from_yaml(&document).unwrap()
}

fn open(folder: &TempDir, rng: &mut Rng) -> Engine {
    let builder = Engine::builder().dir(folder.path()).workers(rng.usize(1..4)).slice_rows(rng.usize(1..9));
    builder.checkpoint_bytes(if rng.u32(..3) == 0 { 0 } else { 1 << 30 }).build().unwrap()
}

/// Returns how many rows had a match.
fn play(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let mut folder = TempDir::new().unwrap();
    let mut engine = open(&folder, &mut rng);
    engine.install(&document(seed.is_multiple_of(2), seed.is_multiple_of(3))).unwrap();
    let mut sites = BTreeMap::new();
    let mut wanted = Vec::<(i64, Option<i64>)>::new();
    // An open table's columns must have come before they can be read.
    engine.commit(Transaction::new().insert("devices", json!({"id": 9, "site": 9}))).unwrap();
    for step in 0..30 {
        // A row finds its own transaction's writes, though they come after it.
        let devices = Vec::from_iter((0..rng.usize(..4)).map(|_| rng.i64(0..4)));
        let mut transaction = Transaction::new();
        for (n, device) in (wanted.len() as i64..).zip(&devices) {
            let ts = Timestamp::from_micros(step * 1_000_000);
            transaction = transaction.insert("uses", json!({"n": n, "device": device, "ts": ts}));
        }
        for _ in 0..rng.u32(..3) {
            let (id, site) = (rng.i64(0..4), rng.i64(0..5));
            transaction = match rng.u32(..20) {
                0 => {
                    sites.clear();
                    transaction.clear("devices")
                }
                1..=3 => {
                    sites.remove(&id);
                    transaction.delete("devices", id)
                }
                // Now and then the table gains a column, and its views are planned again.
                kind => {
                    sites.insert(id, site);
                    let other = if kind == 4 { format!("c{step}") } else { "note".into() };
                    transaction.insert("devices", json!({"id": id, "site": site, other: 1}))
                }
            };
        }
        engine.commit(transaction).unwrap();
        for device in devices {
            wanted.push((wanted.len() as i64, sites.get(&device).copied()));
        }

        if rng.u32(..6) == 0 {
            // A backup has no checkpoint of its end, and so stands for a crash.
            let copy = TempDir::new().unwrap();
            engine.backup().unwrap().write_to(copy.path()).unwrap();
            drop(engine);
            if rng.bool() {
                folder = copy;
            }
            engine = open(&folder, &mut rng);
        }
        assert_eq!(engine.view("rows").unwrap().read::<(i64, Option<i64>)>().unwrap(), wanted, "seed {seed}");
        let mut totals = BTreeMap::new();
        for (n, site) in wanted.iter().filter_map(|(n, site)| Some((*n, (*site)?))) {
            *totals.entry(site).or_default() += n;
        }
        assert_eq!(
            engine.view("totals").unwrap().read::<(i64, i64)>().unwrap(),
            Vec::from_iter(totals),
            "seed {seed}"
        );
    }

    engine.commit(Transaction::new().end_streams()).unwrap();
    let events = Vec::from_iter(engine.view("sent").unwrap().after(0).subscribe().unwrap().try_iter());
    let sent =
        events.iter().flat_map(|event| event.changes()).map(|change| change.row().deserialize().unwrap());
    assert_eq!(Vec::<(i64, Option<i64>)>::from_iter(sent), wanted, "seed {seed}");
    wanted.iter().filter(|(_, site)| site.is_some()).count()
}
