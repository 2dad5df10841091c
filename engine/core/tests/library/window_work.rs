//! A window touches only the rows that a change reaches, by counters, and gives its state back.

use serde_json::json;
use tallyflow::Engine;

use crate::support::*;

const ROWS: i64 = 4_000;
const MIDDLE: &str = r#"{"id": 20005, "x": 50}"#;
const APPEND: &str = r#"{"id": 99999, "x": 50}"#;

/// One window in the order of `id`, which goes up in tens. `x` is spread over 1 to 1,000.
fn window(keys: &str) -> Fixture {
    filled(&format!("{{op: window, as: w, orderBy: id, {keys}}}"))
}

/// Every column is stored. `ranks.rs` has those that are deferred.
fn filled(stages: &str) -> Fixture {
    let dataset = "{key: id, columns: {id: int, g: int, x: int, note: text}}";
    let document = format!("{{datasets: {{t: {dataset}}}, from: t, pipe: [{stages}]}}");
    let fixture = built(Engine::builder().without_rewrite("defer_ranks"), &document);
    fixture.fill(ROWS, |at| json!({"id": at * 10, "g": at % 4, "x": at * 7_919 % 1_000 + 1}));
    fixture
}

fn touched(fixture: &Fixture, row: &str) -> u64 {
    fixture.counted(1, |stage| stage.rows_touched, |fixture| fixture.insert(row))
}

fn folds(fixture: &Fixture, row: &str) -> u64 {
    fixture.counted(1, |stage| stage.accumulator_updates, |fixture| fixture.insert(row))
}

#[test]
fn an_insert_touches_two_rows_for_lag_and_lead() {
    for function in ["lag", "lead", "delta", "pct_change"] {
        let fixture = window(&format!("fn: {function}, field: x"));
        assert_eq!(touched(&fixture, MIDDLE), 2, "{function}");
        assert_eq!(fixture.counted(1, |stage| stage.rows_touched, |fixture| fixture.delete([20_005])), 1);
    }
}

#[test]
fn a_new_value_touches_only_the_row_that_lags_it() {
    assert_eq!(touched(&window("fn: lag, field: x, offset: 500"), r#"{"id": 10, "x": 0}"#), 1);
}

#[test]
fn an_insert_touches_the_width_of_a_moving_average() {
    for (frame, width) in
        [("preceding: 6", 7), ("preceding: 200, following: 99", 300), ("mode: range, preceding: 95", 11)]
    {
        assert_eq!(touched(&window(&format!("fn: moving_avg, field: x, frame: {{{frame}}}")), MIDDLE), width);
    }
}

#[test]
fn an_append_touches_one_row_and_reads_few_however_wide_the_frame() {
    for function in ["sum", "avg", "stddev", "count", "min", "max", "last", "median", "count, distinct: true"]
    {
        for preceding in ["10", "3000", "unbounded"] {
            let fixture = window(&format!("fn: {function}, field: x, frame: {{preceding: {preceding}}}"));
            assert_eq!(touched(&fixture, r#"{"id": 50000, "x": 7}"#), 1, "{function} {preceding}");
            let folds = folds(&fixture, APPEND);
            assert!(folds < 150, "{function} {preceding}: {folds}");
        }
    }
    for keys in [
        "fn: running_sum, field: x",
        "fn: row_number",
        "fn: rank",
        "fn: dense_rank",
        "fn: ewma, field: x, alpha: 0.1",
    ] {
        assert_eq!(touched(&window(keys), APPEND), 1, "{keys}");
    }
}

#[test]
fn loading_reads_each_row_a_few_times_however_wide_the_frame() {
    for function in ["sum", "max", "median"] {
        let folds = window(&format!("fn: {function}, field: x, frame: {{preceding: 1500}}"))
            .stage(1)
            .accumulator_updates;
        assert!(folds < 4 * ROWS as u64, "{function}: {folds}");
    }
}

#[test]
fn a_value_that_beats_nothing_touches_few_rows_of_a_wide_extreme() {
    for frame in
        ["preceding: 1500", "preceding: 700, following: 700", "mode: range, preceding: 15000", "mode: rows"]
    {
        let touched = touched(&window(&format!("fn: max, field: x, frame: {{{frame}}}")), MIDDLE);
        assert!(touched < 100, "{frame}: {touched}");
    }
}

#[test]
fn an_aggregate_of_the_whole_partition_touches_the_others_only_if_it_moves() {
    for function in ["max", "median", "last_value", "first_value"] {
        let fixture = window(&format!("fn: {function}, field: x"));
        fixture.insert(r#"[{"id": 1, "x": 500}, {"id": 2, "x": 500}, {"id": 3, "x": 500}]"#);
        assert!(touched(&fixture, MIDDLE) <= 3, "{function}");
        assert!(folds(&fixture, r#"{"id": 105, "x": 999}"#) < 150, "{function}");
    }
}

#[test]
fn a_running_sum_stops_at_a_zero_or_a_null() {
    let fixture = window("fn: running_sum, field: x");
    assert_eq!([r#"{"id": 15, "x": 0}"#, r#"{"id": 25}"#].map(|row| touched(&fixture, row)), [2, 1]);
}

#[test]
fn a_row_that_moves_touches_only_those_that_it_passes() {
    for keys in ["fn: row_number", "fn: running_avg, field: id"] {
        let fixture = typed("id: int, at: int", &format!("{{op: window, as: w, orderBy: at, {keys}}}"));
        fixture.fill(ROWS, |id| json!({"id": id, "at": id * 10}));
        assert!(touched(&fixture, r#"{"id": 100, "at": 1055}"#) <= 7, "{keys}");
    }
}

#[test]
fn ranks_and_tiles_touch_little_more_than_the_rows_that_change() {
    assert_eq!(touched(&filled("{op: window, as: w, fn: dense_rank, orderBy: x}"), MIDDLE), 2);
    assert!(touched(&window("fn: ntile, n: 4"), MIDDLE) < 20);
}

#[test]
fn ewma_stops_once_its_state_is_what_it_was() {
    let touched = touched(&window("fn: ewma, field: x, alpha: 0.5"), MIDDLE);
    assert!((40..70).contains(&touched), "{touched}");
}

#[test]
fn a_change_to_a_column_that_it_does_not_read_touches_nothing() {
    let fixture = window("fn: running_sum, field: x");
    let edit = r#"{"id": 0, "note": "unread"}"#;
    assert_eq!(fixture.counted(1, |stage| stage.rows_touched, |fixture| fixture.update(edit)), 0);
    assert!(fixture.rows().starts_with("0 0 1 unread 1; "));
}

#[test]
fn windows_with_the_same_keys_share_one_state() {
    let by_id = |keys: &str| format!("{{op: window, partitionBy: g, orderBy: id, {keys}}}");
    let (lag, sum) = (by_id("fn: lag, field: x, as: before"), by_id("fn: running_sum, field: x, as: sum"));
    let declared = |stages: &[&str]| {
        typed("id: int, g: any, x: any", &stages.join(", "))
            .engine
            .explain("main")
            .unwrap()
            .matches(" window #")
            .count()
    };
    let rise = "{op: compute, as: x, expr: x - before}";
    let other = "{op: window, fn: rank, as: place, orderBy: x}";
    assert_eq!(declared(&[&lag, &sum]), 1);
    assert_eq!(
        pipe(&format!("{lag}, {sum}")).engine.explain("main").unwrap().matches(" window #").count(),
        1
    );
    assert_eq!(declared(&[&lag, rise, "{op: drop, columns: before}", &sum]), 1);
    assert_eq!(declared(&[&lag, other, &sum]), 2);
    assert_eq!(declared(&[&lag, "{op: filter, where: x > 0}", &sum]), 2);
    assert_eq!(declared(&[&lag, "{op: compute, as: g, expr: x}", &sum]), 2);
}

#[test]
fn a_rank_that_is_filtered_to_the_first_few_does_not_renumber_the_partition() {
    for function in ["row_number", "rank"] {
        for test in ["place <= 10", "11 > place and x > 0", "place between 2 and 10", "place in (1, 10)"] {
            let rank = format!("{{op: window, fn: {function}, as: place, partitionBy: g, orderBy: id}}");
            let fixture = filled(&format!("{rank}, {{op: filter, where: '{test}'}}"));
            assert_eq!(touched(&fixture, r#"{"id": 20005, "g": 1}"#), 0, "{test}");
            assert_eq!(touched(&fixture, r#"{"id": -1, "g": 1}"#), 10, "{test}");
        }
    }
}

#[test]
fn a_top_k_hides_no_error_in_the_rows_below_it() {
    let rank = "{op: window, fn: rank, as: place, orderBy: id}";
    for rest in [
        "{op: filter, where: 1 / x > 0 and place = 1}",
        "{op: compute, as: y, expr: 1 / x}, {op: filter, where: place = 1}",
    ] {
        let fixture = typed("id: int, x: int", &format!("{rank}, {rest}"));
        assert_eq!(
            fixture.insert(r#"[{"id": 1, "x": 1}, {"id": 2, "x": 0}]"#).rows(),
            "error division_by_zero"
        );
    }
}

#[test]
fn state_goes_with_its_rows() {
    let median =
        "{op: window, fn: median, field: x, as: w, partitionBy: x, orderBy: id, frame: {preceding: 3}}";
    let sum = "{op: window, fn: running_sum, field: x, as: w, orderBy: {field: id, dir: desc}}";
    for stage in [median, sum, "{op: topPerGroup, n: 2, partitionBy: x, by: id}"] {
        let fixture = filled(stage);
        assert!(fixture.stage(1).bytes > 100_000);
        (0..40).for_each(|batch| _ = fixture.delete((batch * 100..batch * 100 + 100).map(|at| at * 10)));
        assert!(fixture.stage(1).bytes < 4_000, "{stage}: {:?}", fixture.stage(1));
    }
}
