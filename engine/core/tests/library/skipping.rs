//! `onError: skip`.

use tallyflow::Code;

use crate::support::{Fixture, document, drain};

fn skipping(stages: &str) -> Fixture {
    document(&format!("{{datasets: {{t: {{key: id}}}}, from: t, onError: skip, pipe: [{stages}]}}"))
}

fn skipped(fixture: &Fixture) -> Vec<(usize, Code)> {
    fixture.main().snapshot().unwrap().errors.first().iter().map(|error| (error.stage, error.code)).collect()
}

#[test]
fn failing_row_is_left_out_and_its_error_is_read_beside_the_rows() {
    let fixture = skipping("{op: compute, as: x, expr: 6 / x}");
    fixture.insert(r#"[{"id": 1, "x": 2}, {"id": 2, "x": 3}]"#);
    let events = fixture.main().subscribe().unwrap();
    fixture.update(r#"{"id": 2, "x": 0}"#);
    assert_eq!((fixture.rows(), skipped(&fixture)), ("1 3.0".into(), vec![(1, Code::DivisionByZero)]));
    assert!(drain(&events)[1].ends_with(r#""changes":[{"op":"remove","row":{"id":2,"x":2.0}}]}"#));
    assert_eq!(skipped(fixture.delete([2])), []);
}

#[test]
fn failing_aggregate_and_sheet_cell_are_null() {
    let fixture = skipping(
        "{op: aggregate, keys: g, aggs: [{fn: sum, field: x}, {fn: count}]}, {op: sheet, formulas: {as: y, expr: 1 / (count - 1)}}",
    );
    fixture.insert(r#"[{"id": 1, "g": 1, "x": 9223372036854775807}, {"id": 2, "g": 1, "x": 1}, {"id": 3, "g": 2, "x": 1}]"#);
    assert_eq!(fixture.rows(), "1 null 2 1.0; 2 1 1 null");
    assert_eq!(skipped(&fixture), [(1, Code::Overflow), (2, Code::DivisionByZero)]);
}

#[test]
fn row_that_fails_between_two_windows_is_in_the_first_and_not_the_second() {
    let count = |name| format!("{{op: window, fn: count, as: {name}}}");
    let fixture = skipping(&format!("{}, {{op: compute, as: x, expr: 1 / x}}, {}", count("a"), count("b")));
    assert_eq!(fixture.insert(r#"[{"id": 1, "x": 1}, {"id": 2, "x": 0}]"#).rows(), "1 1.0 2 1");
}

#[test]
fn unknown_name_and_a_failed_input_still_fail_it() {
    assert_eq!(skipping("{op: filter, where: y > 1}").insert(r#"{"id": 1}"#).rows(), "error unknown_column");
    let fixture = document(
        "views: {below: {from: t, pipe: {op: assert, expr: x > 0}}, main: {from: below, onError: skip}}",
    );
    assert_eq!(fixture.insert(r#"{"x": 0}"#).rows(), "error assertion_failed");
}
