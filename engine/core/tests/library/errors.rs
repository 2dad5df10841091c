//! Evaluation errors fail one view, and heal.

use serde_json::json;
use tallyflow::Code;

use crate::support::*;

#[test]
fn an_error_names_its_stage_and_row_and_healing_sends_the_net_change() {
    let fixture = typed("id: int, x: int", "{op: filter, where: id > 0}, {op: compute, as: y, expr: 1 / x}");
    let events = fixture.insert(r#"{"id": 1, "x": 1}"#).engine.subscribe("main").unwrap();
    fixture
        .insert(r#"{"id": 9, "x": 0}"#)
        .update(r#"{"id": 1, "x": 4}"#)
        .update(r#"{"id": 1, "x": 2}"#)
        .delete([9]);
    fixture.insert(r#"{"id": 9, "x": 0}"#).delete([9]);
    let error = r#"{"code":"division_by_zero","stage":2,"op":"compute","formula":"y","message":"division by zero","row":{"id":9,"x":0}}"#;
    assert_eq!(
        drain(&events)[1..],
        [
            format!(r#"{{"view":"main","version":2,"errors":[{error}],"errorCount":1}}"#),
            r#"{"view":"main","version":5,"changes":[{"op":"edit","old":{"id":1,"x":1,"y":1.0},"row":{"id":1,"x":2,"y":0.5}}]}"#.into(),
            format!(r#"{{"view":"main","version":6,"errors":[{error}],"errorCount":1}}"#),
            r#"{"view":"main","version":7,"changes":[]}"#.into(),
        ]
    );
}

#[test]
fn the_first_hundred_errors_are_shown_in_row_order_and_all_are_counted() {
    let fixture = pipe("{op: sort, by: {field: id, dir: desc}}, {op: filter, where: id / 0 > 1}");
    let errors = fixture.fill(250, |id| json!({"id": id})).errors();
    assert_eq!(errors.count(), 250);
    assert!(
        errors
            .first()
            .iter()
            .map(|error| error.row.as_ref().unwrap().get("id").unwrap())
            .eq((150..250).rev().map(Into::into))
    );
}

#[test]
fn a_subscriber_who_joins_a_failed_view_gets_the_errors_and_later_a_snapshot() {
    let fixture = typed("id: int", "{op: filter, where: 1 / id > 0}");
    let events = fixture.insert(r#"[{"id": 0}, {"id": 1}]"#).engine.subscribe("main").unwrap();
    fixture.delete([0]);
    let [failed, healed] = Vec::from_iter(events.try_iter()).try_into().unwrap();
    assert_eq!((failed.errors().unwrap().count(), failed.is_snapshot()), (1, false));
    assert_eq!((healed.changes().len(), healed.is_snapshot()), (1, true));
}

#[test]
fn a_view_built_on_a_failed_one_says_whose_error_it_is() {
    let fixture = document(
        "views: {base: {from: t, pipe: [{op: filter, where: 1 / x > 0}]}, mid: {from: base}, main: {from: mid}}",
    );
    assert_eq!(
        fixture.insert(r#"{"x": 0}"#).errors().first()[0].to_string(),
        r#"view `base`, stage 1 (filter): division by zero, in the row {"x":0}"#
    );
}

#[test]
fn an_unknown_name_is_an_error_while_the_dataset_has_rows_even_if_none_reach_it() {
    for stage in [
        "{op: filter, where: bonsu > 1}",
        "{op: sort, by: bonsu}",
        "{op: drop, columns: bonsu}",
        "{op: rename, map: {bonsu: b}}",
        "{op: project, select: bonsu}",
        "{op: aggregate, keys: bonsu}",
        "{op: sheet, onError: null, formulas: [{as: b, reduce: sum(bonsu)}]}",
    ] {
        let fixture = pipe(&format!("{{op: limit, n: 0}}, {stage}"));
        assert_eq!(fixture.rows(), "");
        let errors = fixture.insert(r#"{"id": 1, "bonus": 1}"#).errors();
        assert_eq!((errors.count(), errors.first()[0].stage), (1, 2), "{stage}");
        assert_eq!(errors.first()[0].message, "unknown column `bonsu`; did you mean `bonus`?");
        assert_eq!(fixture.delete([1]).rows(), "");
    }
}

#[test]
fn a_late_column_that_clashes_with_a_rename_fails_the_view_and_not_the_transaction() {
    let fixture = pipe("{op: rename, map: {x: y}}");
    assert_eq!(fixture.insert(r#"{"id": 1, "x": 5}"#).rows(), "1 5");
    assert_eq!(fixture.insert(r#"{"id": 2, "y": 6}"#).errors().first()[0].code, Code::NameClash);
}

#[test]
fn a_null_that_stands_in_for_a_failure_causes_no_more_errors() {
    for stage in
        ["{op: sheet, formulas: [{as: r, reduce: 1 / sum(x)}]}", "{op: compute, as: r, expr: unknown}"]
    {
        let trips = "{op: filter, where: '1 / coalesce(r, 0) > 0'}";
        let fixture = document(&format!("views: {{base: {{from: t, pipe: [{stage}, {trips}]}}}}"));
        fixture
            .install(&format!(
                "views: {{only: {{from: t, pipe: [{stage}]}}, main: {{from: only, pipe: [{trips}]}}}}"
            ))
            .unwrap();
        assert_eq!(fixture.insert(r#"[{"x": 1}, {"x": -1}]"#).errors().count(), 1, "{stage}");
        assert_eq!(
            fixture.engine.view("base").unwrap().snapshot().unwrap_err().view_errors().unwrap().count(),
            1
        );
    }
}
