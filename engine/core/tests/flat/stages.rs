//! Each kind of final view.

use serde_json::json;
use tallyflow::Transaction;

use crate::{HOURS, require_flat};

const STREAM: &str = "{columns: {ts: {type: timestamp, unit: s}, k: int, few: int, x: int}, closed: true, keepRows: false, time: {field: ts, lateness: 2h}}";
const HOURLY: &str = "{op: timeBucket, field: ts, interval: 1h, as: hour}";
const TOTAL: &str = "aggs: [{fn: sum, field: x}, {fn: max, field: x}]";

/// Each key has three rows in `t`, and most have one in `u`.
fn hour(at: i64) -> Transaction {
    let mut transaction = Transaction::new().insert("table", json!({"few": at % 4, "name": at}));
    for n in 12 * at..12 * (at + 1) {
        let row = json!({"ts": 300 * n, "k": 1_000 + n / 3, "few": n % 4, "x": n % 7});
        transaction = transaction.insert("t", &row);
        if n % 4 == 0 {
            transaction = transaction.insert("u", &row);
        }
    }
    transaction
}

fn check(pipes: &[&str]) {
    for pipe in pipes {
        let datasets = format!("{{t: {STREAM}, u: {STREAM}, table: {{key: few}}}}");
        let sent =
            require_flat(&format!("{{datasets: {datasets}, from: t, emit: final, pipe: [{pipe}]}}"), hour);
        assert!(sent > 4 * HOURS as usize, "{pipe}: {sent}");
    }
}

#[test]
fn hopping_windows_and_sessions() {
    let hop = "{op: hop, field: ts, interval: 3h, every: 1h, as: w}";
    let session = "{op: session, field: ts, gap: 10m, partitionBy: k, as: w}";
    check(&[
        hop,
        &format!("{hop}, {{op: aggregate, keys: [w, k], {TOTAL}}}"),
        &format!("{hop}, {{op: aggregate, keys: [w, k], aggs: {{fn: median, field: x}}}}"),
        session,
        &format!("{session}, {{op: aggregate, keys: [w, k], {TOTAL}}}"),
        "{op: distinct, field: ts, within: 10m, by: k}",
    ]);
}

#[test]
fn joins_within_a_time() {
    let join =
        "op: join, dataset: u, on: {left: k, right: k}, within: {left: ts, right: ts, before: 5m, after: 1h}";
    for mode in ["inner, prefix: r", "left, prefix: r", "right, prefix: r", "full, prefix: r", "semi", "anti"]
    {
        check(&[&format!("{{{join}, mode: {mode}}}")]);
    }
}

#[test]
fn stages_within_a_bucket() {
    let totals = format!("{HOURLY}, {{op: aggregate, keys: [hour, k], {TOTAL}}}");
    let on = "on: [{left: hour, right: hour}, {left: k, right: k}]";
    check(&[
        &format!(
            "{{op: timeBucket, field: ts, interval: 3h, offset: 1h, tz: Europe/Paris, as: w}}, {{op: aggregate, keys: [w, k], {TOTAL}}}"
        ),
        &format!("{HOURLY}, {{op: topPerGroup, n: 1, partitionBy: [hour, k], by: x}}"),
        &format!("{HOURLY}, {{op: window, fn: rank, as: place, partitionBy: [hour, k], orderBy: x}}"),
        &format!("{totals}, {{op: join, dataset: {{from: u, pipe: [{totals}]}}, {on}, prefix: r}}"),
        &format!("{{op: union, dataset: u}}, {totals}"),
    ]);
}

#[test]
fn unions_lookups_and_carried_values() {
    check(&[
        "{op: union, dataset: u}",
        "{op: lookup, dataset: table, on: {left: few, right: few}, select: []}",
        // These two keep a row for each partition, and so need keys that do return.
        "{op: carry, partitionBy: few, orderBy: ts, formulas: {as: balance, expr: 'prev(balance, 0) + x'}}",
        "{op: fill, field: ts, every: 10m, partitionBy: few}",
    ]);
}
