//! Views with `emit: final`.

use serde_json::json;
use tallyflow::{Cancel, Code, Engine, Event, Limits, Pipeline, Subscription, Transaction};

use crate::support::{Fixture, at, built, document, drain, refusal};

const COLUMNS: &str = "columns: {ts: timestamp, g: int, x: int}, closed: true, time: {field: ts}";
const MINUTES: &str = "{op: timeBucket, field: ts, interval: 1m, as: minute}";

fn final_view(keeps_rows: bool, pipe: &str) -> String {
    let dataset = format!("{{{COLUMNS}, keepRows: {keeps_rows}}}");
    format!(
        "{{datasets: {{t: {dataset}, u: {dataset}, plain: {{closed: true, columns: {{g: int, ts: date}}}}}}, from: t, emit: final, pipe: [{pipe}]}}"
    )
}

/// Inserts a row at so many seconds, which is its `x` too.
fn tick(fixture: &Fixture, seconds: i64) {
    fixture.insert(&json!({"ts": at(seconds), "g": seconds % 2, "x": seconds}).to_string());
}

/// Each waiting event as its version and its rows' `x`.
fn sent(events: &Subscription) -> String {
    let values = |event: &Event| {
        Vec::from_iter(event.changes().iter().map(|change| change.row().get("x").unwrap().to_string()))
    };
    Vec::from_iter(
        events.try_iter().map(|event| format!("{}: {}", event.version(), values(&event).join(" "))),
    )
    .join("; ")
}

#[test]
fn stages_whose_rows_could_change_for_ever_are_refused_by_name() {
    let window = |keys: &str| format!("{{op: window, as: y, field: x, {keys}}}");
    for (pipe, words) in [
        ("{op: sort, by: x}".into(), "`sort` cannot be used"),
        ("{op: limit, n: 1}".into(), "`limit` cannot be used"),
        ("{op: distinct, by: g}".into(), "`distinct` cannot be used"),
        ("{op: union, dataset: plain}".into(), "`plain` has none"),
        (
            "{op: join, dataset: u, on: {left: g, right: g}, mode: semi}".into(),
            "`join` needs a bound each way",
        ),
        ("{op: lookup, dataset: u, on: {left: g, right: g}, select: []}".into(), "`lookup` needs `asOf`"),
        (
            "{op: lookup, dataset: plain, on: {left: g, right: g}, select: []}".into(),
            "a dataset that has a `key`",
        ),
        ("{op: filter, where: ts < now()}".into(), "no `now()`"),
        (
            "{op: lookup, dataset: plain, on: {left: g, right: g}, select: [], asOf: {left: ts, right: ts}}"
                .into(),
            "`plain` has none",
        ),
        (
            "{op: lookup, dataset: u, on: {left: g, right: g}, select: [], asOf: {left: x, right: x}}".into(),
            "`x` is not one",
        ),
        ("{op: sheet, formulas: {as: y, reduce: sum(x)}}".into(), "`sheet` can have no `reduce`"),
        ("{op: aggregate, keys: g}".into(), "`aggregate` needs a `timeBucket`"),
        (
            format!(
                "{{op: compute, as: ts, expr: ts - x * interval '1h'}}, {MINUTES}, {{op: aggregate, keys: minute}}"
            ),
            "needs a `timeBucket`",
        ),
        (window("fn: lag, orderBy: x"), "`window` needs the time"),
        (window("fn: lag, orderBy: {field: ts, dir: desc}"), "`window` needs the time"),
        (window("fn: sum"), "`window` needs the time"),
        (window("fn: lead, orderBy: ts"), "not ahead"),
        (window("fn: running_sum, orderBy: ts"), "a bounded way"),
        (window("fn: ewma, alpha: 0.5, orderBy: ts"), "a bounded way"),
        (window("fn: sum, orderBy: ts, frame: {preceding: 1, following: 1}"), "not ahead"),
    ] {
        let error = refusal(&final_view(false, &pipe));
        assert!(
            error.code() == Code::NotFinal && error.message().contains(words) && error.span().is_some(),
            "{pipe}: {error}"
        );
    }
    assert!(refusal("{from: t, emit: final}").message().contains("must read a dataset that has `time`"));
    let error = document(&final_view(true, "")).install("views: {above: {from: main}}").unwrap_err();
    assert!(error.message().contains("keeps no rows for a view to read"), "{error}");
}

#[test]
fn state_is_freed_once_rows_are_final() {
    for pipe in [
        "{op: drop, columns: ts}".into(),
        format!("{MINUTES}, {{op: aggregate, keys: [minute, g], aggs: {{fn: median, field: x}}}}"),
        "{op: window, fn: median, field: x, as: y, partitionBy: g, orderBy: ts, frame: {mode: range, preceding: 10m}}".into(),
        "{op: lookup, dataset: u, on: {left: g, right: g}, select: [], asOf: {left: ts, right: ts, tolerance: 1h}}".into(),
    ] {
        let fixture = document(&final_view(false, &pipe));
        let bytes = || fixture.engine.stats().unwrap().views[0].stages.iter().map(|stage| stage.bytes).sum::<u64>();
        for dataset in ["u", "t"] {
            fixture.fill_in(dataset, 2_000, |g| json!({"ts": at(0), "g": g, "x": 1}));
        }
        let held = bytes();
        fixture.engine.commit(Transaction::new().advance("t", at(7_200)).advance("u", at(7_200))).unwrap();
        assert!(held > 80_000 && bytes() < 4_000, "{pipe}: {held} and then {}", bytes());
    }
}

#[test]
fn superseded_right_rows_are_freed() {
    let fixture = document(&final_view(
        false,
        "{op: lookup, dataset: u, on: {left: g, right: g}, prefix: r, asOf: {left: ts, right: ts}}",
    ));
    fixture.fill_in("u", 5_000, |x| json!({"ts": at(x), "g": x % 3, "x": x}));
    tick(&fixture, 5_000);
    assert!(fixture.stage(1).groups == 3 && fixture.stage(1).bytes < 2_000, "{:?}", fixture.stage(1));
}

#[test]
fn appended_row_touches_only_itself() {
    let fixture = document(&final_view(
        false,
        "{op: window, fn: median, field: x, as: y, orderBy: ts, frame: {preceding: 500}}",
    ));
    (0..1_000).for_each(|seconds| tick(&fixture, seconds));
    let before = fixture.stage(1);
    tick(&fixture, 1_000);
    let after = fixture.stage(1);
    assert_eq!(
        (after.rows_touched - before.rows_touched, after.accumulator_updates - before.accumulator_updates),
        (1, 1)
    );
}

#[test]
fn bucket_that_the_clock_enters_twice_closes_after_the_second_time() {
    let fixture = document(&final_view(
        false,
        "{op: timeBucket, field: ts, interval: 90m, tz: America/New_York, as: b}, {op: aggregate, keys: b, aggs: {fn: count, as: x}}",
    ));
    let events = fixture.main().subscribe().unwrap();
    // 0:10 and 1:40 in summer time, and then 1:10 and 1:40 in winter time.
    for time in ["04:10", "05:40", "06:10", "06:40"] {
        fixture.insert(&format!(r#"{{"ts": "2026-11-01T{time}:00Z"}}"#));
    }
    assert_eq!(sent(&events), "0: ; 4: 2 1");
}

#[test]
fn it_has_no_rows_to_read_or_to_page() {
    let fixture = document(&final_view(false, ""));
    assert!(fixture.main().is_final());
    assert_eq!(fixture.main().snapshot().unwrap_err().code(), Code::NotFinal);
    assert_eq!(fixture.main().offset(1).subscribe().unwrap_err().code(), Code::NotFinal);
    assert_eq!(fixture.main().limit(0).snapshot().unwrap().columns.len(), 3);
    assert_eq!(document("from: t").main().after(0).subscribe().unwrap_err().code(), Code::NotFinal);
}

#[test]
fn subscriber_that_lags_is_told_where_to_resume_and_misses_nothing() {
    let fixture = document(&final_view(false, ""));
    let slow = fixture.main().buffer(3).subscribe().unwrap();
    (0..6).for_each(|seconds| tick(&fixture, seconds));
    assert_eq!(drain(&slow)[3..], [r#"{"view":"main","version":3,"lagged":true}"#]);
    assert!(slow.recv().is_none());

    let resumed = fixture.main().buffer(1).after(3).subscribe().unwrap();
    let odd = fixture.main().matching("g", 1).after(0).subscribe().unwrap();
    tick(&fixture, 6);
    assert_eq!((sent(&resumed), sent(&odd)), ("4: 2; 5: 3; 6: 4; 7: 5".into(), "3: 1; 5: 3; 7: 5".into()));
}

#[test]
fn resuming_is_refused_past_the_retention_and_in_the_future() {
    let mut limits = Limits::default();
    limits.history_rows = 2;
    let fixture = built(Engine::builder().limits(limits), &final_view(false, ""));
    (0..6).for_each(|seconds| tick(&fixture, seconds));
    let error = fixture.main().after(3).subscribe().unwrap_err();
    assert!(error.code() == Code::HistoryGone && error.message().ends_with("resume after is 4"), "{error}");
    assert_eq!(sent(&fixture.main().after(4).subscribe().unwrap()), "5: 3; 6: 4");
    assert_eq!(fixture.main().after(7).subscribe().unwrap_err().code(), Code::InvalidParameter);
}

#[test]
fn view_over_stored_rows_sends_them_with_the_next_version_and_a_new_one_carries_on() {
    let fixture = document(&format!("datasets: {{t: {{{COLUMNS}}}}}"));
    (0..3).for_each(|seconds| tick(&fixture, seconds));
    fixture.install("{from: t, emit: final}").unwrap();
    let events = fixture.main().subscribe().unwrap();
    fixture.engine.commit(Transaction::new()).unwrap();
    fixture.install("{from: t, emit: final, pipe: {op: window, fn: sum, field: x, as: x, orderBy: ts, frame: {preceding: 1}}}").unwrap();
    tick(&fixture, 3);
    assert_eq!(sent(&events), "3: ; 4: 0 1; 5: 3");
}

#[test]
fn failed_view_sends_the_rest_once_it_is_replaced() {
    let fixture = document(&final_view(true, "{op: assert, expr: x != 2}"));
    let events = fixture.main().subscribe().unwrap();
    (0..5).for_each(|seconds| tick(&fixture, seconds));
    fixture.install("{from: t, emit: final}").unwrap();
    tick(&fixture, 5);
    assert_eq!(sent(&events), "0: ; 2: 0; 3: ; 5: ; 6: 1 2 3 4");
}

#[test]
fn wider_bucket_that_was_partly_sent_goes_out_whole() {
    let sums = |interval: &str| {
        let aggregate = "{op: aggregate, keys: b, aggs: {fn: sum, field: x, as: x}}";
        final_view(true, &format!("{{op: timeBucket, field: ts, interval: {interval}, as: b}}, {aggregate}"))
    };
    let fixture = document(&sums("10s"));
    let events = fixture.main().subscribe().unwrap();
    [1, 62, 73].into_iter().for_each(|seconds| tick(&fixture, seconds));
    fixture.install(&sums("1m")).unwrap();
    [74, 120].into_iter().for_each(|seconds| tick(&fixture, seconds));
    assert_eq!(sent(&events), "0: ; 2: 1; 3: 62; 5: 209");
}

#[test]
fn late_column_repeats_no_row_and_makes_one_event() {
    let fixture = document(
        "{datasets: {t: {time: {field: ts}}}, views: {kept: {from: t, pipe: {op: filter, where: x >= 0}}, main: {from: kept, emit: final}}}",
    );
    (0..3).for_each(|seconds| tick(&fixture, seconds));
    let events = fixture.main().after(0).subscribe().unwrap();
    fixture.insert(&json!({"ts": at(3), "x": 3, "late": true}).to_string());
    assert_eq!(sent(&events), "2: 0; 3: 1; 4: 2");
}

#[test]
fn one_off_run_gives_every_row() {
    let data = (0..3).fold(Transaction::new(), |data, x| data.insert("t", json!({"ts": at(x * 40)})));
    let pipeline = Pipeline::from_yaml(&final_view(
        false,
        &format!("{MINUTES}, {{op: aggregate, keys: minute, aggs: {{fn: count}}}}"),
    ));
    let rows = Engine::builder().run_once(&pipeline.unwrap(), "main", data, &Cancel::new()).unwrap();
    assert_eq!(rows.deserialize::<(tallyflow::Timestamp, i64)>().unwrap(), [(at(0), 2), (at(60), 1)]);
}
