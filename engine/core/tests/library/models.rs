//! What the stages of models cost and refuse. The random tests have their answers.

use serde_json::json;
use tallyflow::build::{Agg, Sheet, View, asc};
use tallyflow::{Code, Engine, Pipeline};

use crate::support::{Fixture, drain, refusal, typed};

fn carried(formula: &str) -> Fixture {
    let fixture =
        typed("x: int", &format!("{{op: carry, orderBy: id, formulas: {{as: y, expr: '{formula}'}}}}"));
    fixture.fill(5_000, |id| json!({"id": id, "x": id % 10}));
    fixture
}

#[test]
fn an_append_to_a_balance_evaluates_one_row() {
    let fixture = carried("prev(y, 0) + x");
    let touched =
        fixture.counted(1, |stage| stage.rows_touched, |fixture| fixture.insert(r#"{"id": 5000, "x": 1}"#));
    assert!((1..10).contains(&touched), "{touched}");
    assert!(fixture.rows().ends_with("1 5000 22501"));
}

#[test]
fn a_change_stops_where_the_carried_values_are_again_what_they_were() {
    let fixture = carried("if(x = 0, 0, prev(y) + x)");
    let touched =
        fixture.counted(1, |stage| stage.rows_touched, |fixture| fixture.update(r#"{"id": 2001, "x": 7}"#));
    assert!((9..50).contains(&touched), "{touched}");
}

#[test]
fn a_balance_that_earns_interest_never_overflows_by_its_places() {
    let fixture = typed(
        "x: int",
        "{op: carry, formulas: {as: y, expr: 'prev(y, 100) * 1.005'}}, {op: skip, n: 359}, {op: project, select: {as: y, expr: 'round(y, 2)'}}",
    );
    assert_eq!(fixture.fill(360, |id| json!({"id": id})).rows(), "602.26");
}

#[test]
fn a_filled_row_stays_when_the_row_after_it_changes() {
    let fixture = typed("day: date", "{op: fill, field: day, every: 1d}");
    fixture.insert(r#"[{"id": 1, "day": "2026-02-27"}, {"id": 2, "day": "2026-03-02"}]"#);
    assert_eq!(fixture.rows(), "2026-02-27 1; 2026-02-28 null; 2026-03-01 null; 2026-03-02 2");
    let events = fixture.main().subscribe().unwrap();
    drain(&events);
    fixture.insert(r#"{"id": 3, "day": "2026-03-01"}"#);
    assert_eq!(events.try_recv().unwrap().changes().len(), 2);
}

#[test]
fn a_gap_that_is_too_long_to_fill_is_an_error_that_heals() {
    let fixture = typed("x: int", "{op: fill, field: x, every: 1}");
    assert_eq!(fixture.insert(r#"[{"id": 1, "x": 0}, {"id": 2, "x": 1000000000000}]"#).rows(), "error limit");
    assert_eq!(fixture.update(r#"{"id": 2, "x": 2}"#).rows(), "0 1; 1 null; 2 2");
}

#[test]
fn a_share_of_a_partitions_total_is_evaluated_only_where_it_is_seen() {
    let formulas = "[{as: total, reduce: sum(x), partitionBy: g}, {as: share, expr: x / total}]";
    let fixture = typed("g: int, x: int", &format!("{{op: sheet, formulas: {formulas}}}"));
    fixture.fill(4_000, |id| json!({"id": id, "g": id % 2, "x": 1}));
    let page = fixture.main().limit(1).subscribe().unwrap();
    let work = |stage: &tallyflow::StageStats| stage.rows_touched + stage.cells_evaluated + stage.rows_out;
    let done = fixture.counted(1, work, |fixture| fixture.update(r#"{"id": 2, "x": 2001}"#));
    assert!(done < 100, "{done}");
    assert!(drain(&page).last().unwrap().contains(r#""total":4000,"share":0.00025"#));
}

#[test]
fn mistakes_are_refused_with_their_causes() {
    for (stage, code, words) in [
        ("{op: compute, as: y, expr: prev(x)}", Code::InvalidParameter, "`carry` stage"),
        ("{op: carry, formulas: [{as: y, expr: z}, {as: z, expr: y}]}", Code::Cycle, "`y`"),
        ("{op: carry, formulas: {as: y, expr: prev(w)}}", Code::UnknownColumn, "`w`"),
        ("{op: fill, field: x, every: 0}", Code::InvalidParameter, "above 0"),
        ("{op: fill, field: x, every: 1d}", Code::WrongType, "needs a time"),
        ("{op: pivot, keys: g, field: g, values: [a, a], agg: {fn: count}}", Code::NameClash, "`a`"),
        (
            "{op: sheet, formulas: {as: y, reduce: sum(x), from: t, partitionBy: g}}",
            Code::InvalidParameter,
            "`partitionBy`",
        ),
    ] {
        let error = refusal(&format!(
            "{{datasets: {{t: {{columns: {{g: text, x: int}}, closed: true}}}}, from: t, pipe: {stage}}}"
        ));
        assert!(
            error.code() == code && error.message().contains(words) && error.span().is_some(),
            "{stage}: {error}"
        );
    }
}

#[test]
fn builders_write_these_stages() {
    let sheet = Sheet::new().reduce_from("rate", "max(rate)", "rates").reduce_by("most", "max(total)", ["g"]);
    let view = View::over("t")
        .fill("day", 1, ["g"])
        .carry(["g"], [asc("day")], [("total", "prev(total, 0) + coalesce(x, 0)")])
        .sheet(sheet.expr("y", "rate * total + most"))
        .pivot(["day"], "g", ["a", "b"], Agg::of("sum", "y"))
        .unpivot(["a", "b"], "g", "y");
    let fixture = Fixture { engine: Engine::builder().build_inline().unwrap() };
    fixture.engine.install(&Pipeline::builder().view("main", view).build().unwrap()).unwrap();
    fixture.insert_into("rates", r#"{"rate": 10}"#);
    fixture.insert(
        r#"[{"g": "a", "day": 1, "x": 1}, {"g": "a", "day": 3, "x": 2}, {"g": "b", "day": 2, "x": 5}]"#,
    );
    assert_eq!(fixture.rows(), "1 a 13; 1 b null; 2 a 13; 2 b 55; 3 a 33; 3 b null");
}
