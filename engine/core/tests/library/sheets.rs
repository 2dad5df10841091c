//! A sheet evaluates only the cells that a change affects, and defers those that every row shares.

use serde_json::json;

use crate::support::*;

const SHARES: &str = "{op: sheet, formulas: [
    {as: share, expr: profit / total}, {as: total, reduce: sum(profit)}, {as: profit, expr: revenue - cost}]}";
const TOP: &str = "{op: sort, by: {field: profit, dir: desc}}, {op: limit, n: 20}";

fn sales(stages: &str, rows: i64) -> Fixture {
    let fixture = pipe(stages);
    fixture.fill(rows, |id| json!({"id": id, "revenue": 10 + id, "cost": 5, "note": ""}));
    fixture
}

/// The cells that an update evaluates in the first stage.
fn evaluated(fixture: &Fixture, patch: &str) -> u64 {
    fixture.counted(1, |stage| stage.cells_evaluated, |fixture| fixture.update(patch))
}

fn deferred(fixture: &Fixture) -> String {
    let plan = fixture.engine.explain("main").unwrap();
    plan.lines().find_map(|line| line.trim().strip_prefix("deferred: ")).unwrap_or("").into()
}

#[test]
fn editing_a_column_that_no_formula_reads_evaluates_none() {
    let fixture = sales(SHARES, 100);
    assert_eq!(evaluated(&fixture, r#"{"id": 3, "note": "seen"}"#), 0);
    assert_eq!(fixture.stage(1).accumulator_updates, 100);
}

#[test]
fn an_edit_that_leaves_profit_equal_stops_there() {
    let fixture = sales(&SHARES.replace("]}", ", {as: double, expr: profit * 2}]}"), 100);
    assert_eq!(evaluated(&fixture, r#"{"id": 3, "revenue": 14, "cost": 6}"#), 1);
    assert_eq!(fixture.stage(1).accumulator_updates, 100);
}

#[test]
fn an_edit_under_a_top_twenty_evaluates_twenty_shares_at_any_size() {
    for rows in [100, 10_000] {
        let fixture = sales(&format!("{SHARES}, {TOP}"), rows);
        let events = fixture.engine.subscribe("main").unwrap();
        // The row's profit, the total, and the shares that are seen.
        assert_eq!(evaluated(&fixture, r#"{"id": 3, "revenue": 12}"#), 1 + 1 + 20);
        assert_eq!(evaluated(&fixture, r#"{"id": 3, "revenue": 99999}"#), 1 + 1 + 20);
        assert_eq!(Vec::from_iter(events.try_iter().map(|event| event.changes().len())), [20, 20, 21]);
    }
}

#[test]
fn a_share_is_evaluated_only_where_it_is_seen() {
    let fixture = sales(&format!("{SHARES}, {{op: filter, where: id >= 10}}"), 1_000);
    fixture.install("views: {on_top: {from: main, pipe: [{op: rename, map: {share: part}}]}}").unwrap();
    assert_eq!(deferred(&fixture), "`share` and `total`");
    assert_eq!(evaluated(&fixture, r#"{"id": 3, "revenue": 12}"#), 2);

    let page = fixture.engine.view("main").unwrap().offset(500).limit(7);
    assert_eq!(
        fixture.counted(
            1,
            |stage| stage.cells_evaluated,
            |fixture| page.snapshot().map(|_| fixture).unwrap()
        ),
        7
    );
    let _watching = page.subscribe().unwrap();
    assert_eq!(evaluated(&fixture, r#"{"id": 3, "revenue": 11}"#), 2 + 7);
    assert_eq!(fixture.shows("on_top"), fixture.rows());
}

#[test]
fn when_a_reduce_moves_only_its_dependants_run_in_other_rows() {
    let stage = "{op: sheet, formulas: [{as: most, reduce: max(revenue)}, {as: gap, expr: most - revenue},
        {as: least, reduce: min(cost)}, {as: above, expr: cost - least}]}";
    let fixture = sales(stage, 100);
    assert_eq!(evaluated(&fixture, r#"{"id": 3, "revenue": 12}"#), 1);
    assert_eq!(evaluated(&fixture, r#"{"id": 3, "revenue": 500}"#), 1 + 100);
}

#[test]
fn a_cell_is_deferred_just_when_its_errors_can_be_told_from_the_reduces() {
    let formulas = [
        ("(f - mean) / sd", true),
        ("i / total", true),
        ("u / loose", true),
        ("round(100 * i / total, 1)", true),
        ("if(total = 0, null, i / total)", true),
        ("f > mean and i < total", true),
        ("total / i", false),
        ("total - i", false),
        ("sqrt(f - mean)", false),
        ("other / total", false),
    ];
    for (formula, is_deferred) in formulas {
        let reduces = "{as: mean, reduce: avg(f)}, {as: sd, reduce: stddev(f)}, {as: total, reduce: sum(i)}, {as: loose, reduce: sum(u)}";
        let fixture = typed(
            "f: float, i: int, u: any, other: any",
            &format!("{{op: sheet, formulas: [{reduces}, {{as: cell, expr: '{formula}'}}]}}"),
        );
        assert_eq!(deferred(&fixture).contains("`cell`"), is_deferred, "{formula}");
    }
}

#[test]
fn a_deferred_cell_has_the_errors_that_a_stored_one_has() {
    // No row has an id below zero, but the plan cannot know that, so it stores the second form.
    for formula in ["x / total", "round(x * 4611686018427387904 / total)"] {
        let [lazy, eager] = [formula.into(), format!("if(id < 0, sqrt(id), {formula})")].map(|formula: String| {
            let sheet = format!("{{op: sheet, formulas: [{{as: total, reduce: sum(x)}}, {{as: share, expr: '{formula}'}}]}}");
            typed("id: int, x: int", &format!("{sheet}, {{op: limit, n: 1}}"))
        });
        assert!(deferred(&lazy).contains("share") && !deferred(&eager).contains("share"));
        let events = [&lazy, &eager].map(|fixture| {
            let events = fixture.engine.subscribe("main").unwrap();
            fixture
                .insert(r#"[{"id": 1, "x": 1}, {"id": 2}, {"id": 3, "x": -1}]"#)
                .insert(r#"{"id": 4, "x": 0}"#);
            assert_eq!(fixture.errors().count(), 3);
            fixture
                .insert(r#"{"id": 5, "x": 1}"#)
                .insert(r#"[{"id": 5, "x": 2}, {"id": 6, "x": -2}]"#)
                .delete([5, 6, 3]);
            drain(&events)
        });
        assert_eq!(events[0], events[1]);
    }
}

#[test]
fn an_error_in_a_later_stage_shows_the_deferred_cells_of_its_row() {
    let sheet = "{op: sheet, formulas: [{as: total, reduce: sum(x)}, {as: share, expr: x / total}]}";
    for stage in [
        "{op: filter, where: 1 / x > 0}",
        "{op: sheet, formulas: {as: y, expr: 1 / share}}",
        "{op: aggregate, aggs: {fn: sum, expr: 1 / x}}",
    ] {
        let fixture =
            typed("id: int, x: int", &format!("{sheet}, {stage}, {{op: aggregate, aggs: {{fn: count}}}}"));
        let events =
            fixture.insert(r#"[{"id": 1, "x": 0}, {"id": 2, "x": 4}]"#).engine.subscribe("main").unwrap();
        fixture.update(r#"{"id": 2, "x": 5}"#);
        let rows = events
            .try_iter()
            .map(|event| event.errors().unwrap().first()[0].row.as_ref().unwrap().to_string());
        assert_eq!(
            Vec::from_iter(rows),
            [4, 5].map(|total| format!(r#"{{"id":1,"x":0,"total":{total},"share":0.0}}"#))
        );
    }
}

#[test]
fn a_cell_that_is_stored_in_parts_fails_once() {
    let formulas = "{as: total, reduce: sum(y)}, {as: cell, expr: x * 9223372036854775807 + y / total}";
    let fixture = typed("x: int, y: int", &format!("{{op: sheet, onError: null, formulas: [{formulas}]}}"));
    assert!(deferred(&fixture).contains("`cell`"));
    let blanked = fixture.insert(r#"{"id": 1, "x": 2, "y": 0}"#).stage(1).blanked;
    assert_eq!((blanked.count(), blanked.first()[0].code.as_str()), (1, "overflow"));
}

#[test]
fn on_error_null_counts_the_cells_that_it_blanks_even_if_nobody_sees_them() {
    let stage =
        "{op: sheet, onError: null, formulas: [{as: total, reduce: sum(x)}, {as: share, expr: x / total}]}";
    let fixture = typed("id: int, x: int", &format!("{stage}, {{op: limit, n: 1}}"));
    assert_eq!(fixture.fill(150, |id| json!({"id": id, "x": 0})).rows(), "0 0 0 null");
    let blanked = fixture.stage(1).blanked;
    assert_eq!((blanked.count(), blanked.first().len()), (150, 100));
    assert_eq!(
        blanked.first()[1].to_string(),
        r#"stage 1 (sheet), `share`: division by zero, in the row {"id":1,"x":0}"#
    );
    assert_eq!(fixture.update(r#"{"id": 0, "x": 2}"#).rows(), "0 2 2 1.0");
    assert_eq!(fixture.stage(1).blanked.count(), 0);
}

#[test]
fn a_reduce_that_cannot_be_worked_out_is_no_error_while_there_are_no_rows() {
    let fixture =
        typed("id: int, x: int", "{op: sheet, formulas: [{as: rate, reduce: count(*) / count(x)}]}");
    assert_eq!(fixture.rows(), "");
    assert_eq!(
        fixture.insert(r#"{"id": 1}"#).errors().first()[0].to_string(),
        "stage 1 (sheet), `rate`: division by zero"
    );
    assert_eq!(fixture.delete([1]).rows(), "");
}

#[test]
fn percentiles_interpolate_between_neighbours() {
    let aggs = "{fn: median, field: x}, {fn: percentile, field: x, args: 0.75}, {fn: median, field: x, distinct: true, as: once}";
    let fixture = typed("x: float", &format!("{{op: aggregate, aggs: [{aggs}]}}"));
    assert_eq!(
        fixture.fill(5, |id| json!({"id": id, "x": ([8, 1, 1, 2, 1][id as usize])})).rows(),
        "1.0 2.0 2.0"
    );
    assert_eq!(fixture.delete([1]).rows(), "1.5 3.5 2.0");
    assert_eq!(
        fixture.delete([2, 3]).insert(r#"[{"id": 0, "x": -1e308}, {"id": 4, "x": 1e308}]"#).rows(),
        "0.0 5e+307 0.0"
    );
}
