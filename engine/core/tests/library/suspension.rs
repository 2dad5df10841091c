//! The limit `memory_bytes`: views give way, writes are refused, and whatever ran opens again.

use serde_json::json;
use tallyflow::{Code, Engine, EngineBuilder, Limits, Transaction};

use crate::support::*;

const PAIRS: &str = "{op: join, dataset: t, on: {left: g, right: g}, prefix: other_}";
const COUNT: &str = "{op: aggregate, aggs: {fn: count}}";
const STREAM: &str = "datasets: {t: {keepRows: false, closed: true, columns: {id: int, g: int}}}";

fn within(kilobytes: usize) -> EngineBuilder {
    let mut limits = Limits::default();
    limits.memory_bytes = kilobytes << 10;
    Engine::builder().limits(limits)
}

fn of_one_key(id: i64) -> serde_json::Value {
    json!({"id": id, "g": 0})
}

fn is_suspended(fixture: &Fixture, view: &str) -> bool {
    fixture.engine.view_info(view).unwrap().unwrap().is_suspended
}

/// Inserts rows a hundred at a time until that is refused, and returns how many went in.
fn fill_up(fixture: &Fixture) -> i64 {
    for first in (0..1_000_000).step_by(100) {
        let rows = (first..first + 100)
            .fold(Transaction::new(), |rows, id| rows.insert("t", json!({"id": id, "g": id})));
        if let Err(refusal) = fixture.engine.commit(rows) {
            assert!(
                refusal.code() == Code::MemoryLimit && refusal.message().contains("`memory_bytes`"),
                "{refusal}"
            );
            return first;
        }
    }
    panic!("it never filled up")
}

#[test]
fn a_view_that_swells_is_suspended_with_those_over_it_and_comes_back_with_a_snapshot() {
    let views = format!(
        "main: {{from: t, pipe: [{{op: filter, where: id >= 0}}, {PAIRS}]}}, above: {{from: main, pipe: {COUNT}}}, aside: {{from: t, pipe: {COUNT}}}"
    );
    let fixture = built(within(1_000), &format!("{{datasets: {{t: {{key: id}}}}, views: {{{views}}}}}"));
    fixture.fill(2, of_one_key);
    let events = fixture.engine.subscribe("above").unwrap();
    fixture.fill(1_000, of_one_key);

    let refusal = fixture.engine.view("above").unwrap().snapshot().unwrap_err();
    assert_eq!(refusal.code(), Code::MemoryLimit);
    assert!(refusal.message().contains("view `main`, stage 2 (join)"), "{refusal}");
    assert_eq!(["main", "above", "aside"].map(|view| is_suspended(&fixture, view)), [true, true, false]);
    assert_eq!(fixture.shows("aside"), "1000");
    assert_eq!(fixture.engine.counters().unwrap().view("main").unwrap().bytes, 0);

    fixture.delete(3..1_000);
    assert_eq!(fixture.shows("above"), "9");
    let events = Vec::from_iter(events.try_iter());
    assert_eq!(events[1].errors().unwrap().first()[0].code, Code::MemoryLimit);
    let last = events.last().unwrap();
    assert!(last.is_snapshot() && last.changes()[0].row().get("count") == Some(9.into()), "{last}");
}

#[test]
fn each_operator_that_can_make_much_of_little_is_stopped_in_the_middle_of_its_tick() {
    let long = format!("\"concat(id, '{}')\"", "x".repeat(20_000));
    let stages = [
        PAIRS,
        "{op: window, fn: list, field: id, orderBy: id, as: all}",
        &format!("{{op: compute, as: long, expr: {long}}}"),
        &format!("{{op: sheet, formulas: [{{as: long, expr: {long}}}]}}"),
        "{op: related, dataset: t, on: {left: g, right: g}, aggs: {fn: list, field: id, as: all}}",
    ];
    for stage in stages {
        let fixture =
            built(within(2_000), &format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: [{stage}]}}"));
        let allocated = allocation_counter::measure(|| _ = fixture.fill(3_000, of_one_key));
        assert!(allocated.bytes_max < 5_000_000, "{stage}: {allocated:?}");
        assert_eq!(fixture.errors().first()[0].stage, 1, "{stage}");
        assert!(is_suspended(&fixture, "main"), "{stage}");
    }
}

#[test]
fn a_view_that_only_one_large_tick_is_too_much_for_is_built_again_in_slices() {
    let pipe = format!("[{PAIRS}, {{op: aggregate, aggs: {{fn: sum, expr: id * other_id}}}}]");
    let fixture = built(within(1_000), &format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: {pipe}}}"));
    fixture.fill(1, of_one_key);
    let events = fixture.main().subscribe().unwrap();
    assert_eq!(fixture.fill(300, of_one_key).rows(), (44_850 * 44_850).to_string());
    assert_eq!(events.try_iter().filter(|event| event.errors().is_some()).count(), 1);
}

#[test]
fn a_view_that_does_not_fit_is_installed_as_suspended_and_is_built_when_there_is_room() {
    let fixture = built(within(1_000), "datasets: {t: {key: id}, ballast: {}}");
    fixture
        .fill(3_000, |id| json!({"id": id, "g": id}))
        .insert_into("ballast", &format!(r#"[{{"x": "{}"}}]"#, "x".repeat(750_000)));
    fixture.install("{from: t, pipe: {op: window, fn: lag, field: g, orderBy: id, as: before}}").unwrap();
    assert_eq!(fixture.rows(), "error memory_limit");
    fixture.engine.drop_dataset("ballast").unwrap();
    assert_eq!(fixture.main().snapshot().unwrap().rows.len(), 3_000);
}

#[test]
fn a_write_past_the_limit_is_refused_whole_and_deletes_and_updates_are_taken() {
    let folder = tempfile::tempdir().unwrap();
    let fixture = built(
        within(4_000).dir(folder.path()),
        &format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: {COUNT}}}"),
    );
    let rows = fill_up(&fixture);
    let counters = fixture.engine.counters().unwrap();
    // A table grows a partition at a time.
    assert!((3_600 << 10..=4_200 << 10).contains(&counters.bytes), "{counters:?}");
    assert_eq!((counters.version, fixture.rows()), (rows as u64 / 100, rows.to_string()));
    fixture.fill(100, |id| json!({"id": id, "g": -1})).delete(0..10);
    drop(fixture);

    let fixture = built(within(4_000).dir(folder.path()), "datasets: {t: {key: id}}");
    assert_eq!(fixture.rows(), (rows - 10).to_string());
    // There is no room for an edit of each row.
    fixture.engine.commit(Transaction::new().clear("t").insert("t", of_one_key(0))).unwrap();
    assert_eq!(fixture.rows(), "1");
}

#[test]
fn a_streams_total_is_never_suspended_and_the_write_that_would_swell_it_is_refused() {
    let fixture = built(within(1_000), STREAM);
    fixture.install("{from: t, pipe: {op: aggregate, keys: g, aggs: {fn: count}}}").unwrap();
    let rows = fill_up(&fixture);
    assert!(rows > 3_000 && !is_suspended(&fixture, "main"), "{rows}");
    assert_eq!(fixture.main().snapshot().unwrap().rows.len() as i64, rows);
    assert!(fixture.engine.counters().unwrap().bytes <= 1_000 << 10);
}

#[test]
fn what_ran_within_a_limit_opens_within_it_and_under_a_lower_one_it_can_be_dropped() {
    for dataset in ["datasets: {t: {key: id}}", STREAM] {
        let folder = tempfile::tempdir().unwrap();
        let open = |kilobytes| built(within(kilobytes).dir(folder.path()), dataset);
        let fixture = open(2_000);
        let aggregates = "{op: aggregate, keys: id, aggs: {fn: sum, expr: id * other_id, as: x}}, {op: aggregate, aggs: {fn: sum, field: x}}";
        fixture.install(&format!("{{from: t, pipe: [{PAIRS}, {aggregates}]}}")).unwrap();
        for first in (0..400).step_by(4) {
            fixture.fill(4, |id| of_one_key(first + id));
        }
        drop(fixture);
        assert_eq!(open(2_000).rows(), (79_800i64 * 79_800).to_string(), "{dataset}");

        let fixture = open(30);
        assert_eq!(fixture.rows(), "error memory_limit", "{dataset}");
        drop(fixture);
        assert_eq!(open(2_000).rows(), (79_800i64 * 79_800).to_string(), "{dataset}");
        open(30).engine.drop_view("main").unwrap();
    }
}

#[test]
fn a_page_is_read_without_an_index_for_which_there_is_no_room() {
    let fixture = built(
        within(3_000),
        "{datasets: {t: {key: id}}, from: t, pipe: {op: window, fn: lag, field: g, orderBy: id, as: before}}",
    );
    for first in (0..22_000).step_by(500) {
        fixture.fill(500, |id| json!({"id": first + id, "g": first + id}));
    }
    let page = fixture.main().offset(21_999).limit(5).read::<(i64, i64, i64)>().unwrap();
    assert_eq!(page, [(21_999, 21_999, 21_998)]);
    assert_eq!(fixture.main().limit(5).subscribe().unwrap_err().code(), Code::MemoryLimit);
    assert!(fixture.engine.counters().unwrap().bytes <= 3_000 << 10);
}

#[test]
fn a_subscribers_large_page_counts_until_it_goes() {
    let shares = "{op: sheet, formulas: [{as: total, reduce: sum(id)}, {as: share, expr: id / total}]}";
    let fixture = built(within(5_000), &format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: {shares}}}"));
    fixture.fill(6_000, of_one_key);
    let first = fixture.main().subscribe().unwrap();
    let second = fixture.main().subscribe().unwrap();

    let another_page = || fixture.main().offset(1).subscribe();
    let refusal = another_page().unwrap_err();
    assert_eq!(refusal.code(), Code::MemoryLimit);
    assert!(refusal.message().contains("following 5999 rows of view `main`"), "{refusal}");
    fixture.main().limit(50).subscribe().unwrap();

    drop((first, second));
    another_page().unwrap();
}

#[test]
fn stalled_subscribers_lag_once_their_backlogs_have_no_room_and_no_write_is_refused_for_them() {
    let fixture = built(within(12_000), "{datasets: {t: {key: id}}, from: t}");
    let stalled = [(); 3].map(|()| fixture.main().buffer(1).subscribe().unwrap());
    let reading = fixture.main().buffer(1).subscribe().unwrap();
    let mut rows_read = 0;
    for first in (0..24_000).step_by(1_000) {
        fixture.fill(1_000, |id| of_one_key(first + id));
        rows_read += reading.try_iter().map(|event| event.changes().len()).sum::<usize>();
    }
    assert_eq!(rows_read, 24_000);

    // There is room for the net change of only one of them.
    let ends = stalled.map(|events| events.try_iter().last().unwrap());
    let ends = ends.map(|event| (event.is_lagged(), event.version(), event.changes().len()));
    assert_eq!(ends.iter().filter(|end| **end == (true, 0, 0)).count(), 2, "{ends:?}");
    assert!(ends.contains(&(false, 24, 24_000)), "{ends:?}");
}
