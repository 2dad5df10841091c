//! A large transaction takes other paths than a small one, and must have the same rows, errors and counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use serde_json::{Value, json};
use tallyflow::{Code, Engine, Pipeline, Transaction};

use crate::support::*;

/// One fixture that is given some rows all at once, and one that is given them one at a time.
fn twins(make: impl Fn() -> Fixture, rounds: &[Vec<Value>]) -> [Fixture; 2] {
    let [at_once, in_turn] = [make(), make()];
    for rows in rounds {
        at_once.insert(&json!(rows).to_string());
        for row in rows {
            in_turn.insert(&row.to_string());
        }
    }
    [at_once, in_turn]
}

#[test]
fn expressions_short_circuit_and_fail_by_columns_as_by_rows() {
    let conditions = [
        ("x <> 0 and 10 / x > 1", false),
        ("x = 0 or 10 / x > 1", false),
        ("x between 1 and 10 / x", false),
        ("case when x = 0 then false else 10 / x > d end", false),
        ("d * x + 0.5 > 2 or not (x between y and 3)", false),
        // A null decides nothing, so the division is reached.
        ("y > 0 and 10 / x > 1", true),
        ("x * 4000000000000000000 > 0", true),
    ];
    let row = |id: i64| json!({"id": id, "x": id % 7, "y": (id % 7 > 0).then_some(id % 3), "d": format!("{}.25", id % 4)});
    for (condition, fails) in conditions {
        let stages = format!("{{op: compute, as: z, expr: d * 2}}, {{op: filter, where: '{condition}'}}");
        let make = || typed("id: int, x: int, y: int, d: decimal(2)", &stages);
        let [at_once, in_turn] = twins(make, &[(0..150).map(row).collect()]);
        assert_eq!(at_once.main().snapshot().is_err(), fails, "{condition}");
        let seen = |fixture: &Fixture| {
            let shown = if fails { format!("{:?}", fixture.errors()) } else { fixture.rows() };
            (shown, fixture.stage(1).cells_evaluated, fixture.stage(2).rows_out)
        };
        assert_eq!(seen(&at_once), seen(&in_turn), "{condition}");
    }
}

#[test]
fn a_hosts_function_is_called_once_for_a_row_even_if_another_row_fails() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let builder = Engine::builder().function("seen", 1, move |arguments| {
        counted.fetch_add(1, Ordering::Relaxed);
        Ok(arguments[0].clone())
    });
    let fixture =
        built(builder, "{datasets: {t: {key: id}}, from: t, pipe: {op: compute, as: y, expr: 1 / seen(id)}}");
    fixture.fill(40, |id| json!({"id": id - 39}));
    assert_eq!((fixture.errors().count(), calls.load(Ordering::Relaxed)), (1, 40));
}

#[test]
fn a_window_that_is_worked_through_in_runs_gives_one_change_for_a_row() {
    let stages = "{op: window, fn: lag, field: x, orderBy: at, as: before},
                  {op: window, fn: lead, field: before, offset: 3, orderBy: at, as: after}";
    let mut rng = Rng::with_seed(1);
    let mut row = |id: i64| json!({"id": id, "at": rng.i64(0..1_000_000), "x": rng.i64(0..100)});
    let rounds =
        [(0..2_000).map(&mut row).collect(), (0..2_400).step_by(13).map(&mut row).collect::<Vec<_>>()];
    let [at_once, in_turn] = twins(|| pipe(stages), &rounds);
    assert_eq!(at_once.rows(), in_turn.rows());

    let events = at_once.engine.subscribe("main").unwrap();
    at_once.insert(&json!(Vec::from_iter((0..2_000).step_by(7).map(row))).to_string());
    let event = events.try_iter().last().unwrap();
    let ids =
        std::collections::BTreeSet::from_iter(event.changes().iter().map(|change| change.row().get("id")));
    assert!(ids.len() > 600 && ids.len() == event.changes().len(), "{}", ids.len());
}

#[test]
fn rows_that_change_workers_are_paired_again() {
    let engine = Engine::builder().workers(3).build().unwrap();
    let view = "{datasets: {t: {key: id}}, from: t, pipe: {op: window, fn: lag, field: id, orderBy: id, partitionBy: g, as: before}}";
    engine.install(&Pipeline::from_yaml(view).unwrap()).unwrap();
    let events = engine.subscribe("main").unwrap();
    for round in 0..100 {
        let rows = (0..5).map(|id| json!({"id": id, "g": 5 * round + id}));
        engine.commit(rows.fold(Transaction::new(), |all, row| all.insert("t", row))).unwrap();
        assert_eq!(events.try_iter().last().unwrap().changes().len(), 5, "round {round}");
    }
}

#[test]
fn columns_may_come_in_any_order() {
    let fixture =
        document("{datasets: {t: {key: [b, d], columns: {a: text, b: int, c: int, d: int}}}, from: t}");
    fixture
        .insert(r#"{"a": "x", "b": 1, "c": null, "d": 2}"#)
        .insert(r#"{"d": 4, "c": 5, "b": 3, "a": null}"#);
    fixture.insert(r#"{"c": "6", "a": "y", "d": 2, "b": 1}"#);
    assert_eq!(fixture.rows(), "y 1 6 2; null 3 5 4");
    assert_eq!(
        fixture.try_insert(r#"{"a": "x", "b": 1, "c": 2, "d": null}"#).unwrap_err().code(),
        Code::InvalidChange
    );
}

#[test]
fn a_load_is_refused_for_its_first_mistake() {
    let fixture = typed("id: int, x: int", "");
    let refusal = |rows: &[Value]| {
        let mut transaction = Transaction::new();
        let mut load = transaction.load("t", "t.dat");
        for (line, row) in (1..).zip(rows) {
            load.insert(line, row);
        }
        fixture.engine.commit(transaction).unwrap_err().to_string()
    };
    let [one, two, wrong] = [json!({"id": 1}), json!({"id": 2}), json!({"id": 3, "x": "no"})];
    let repeats = refusal(&[one.clone(), two.clone(), two, one.clone(), wrong.clone()]);
    assert!(repeats.contains("line 3: the key 2 was already used at t.dat, line 2"), "{repeats}");
    assert!(refusal(&[one.clone(), wrong, one]).contains("line 2: column `x`"));
}

#[test]
fn a_change_in_json_may_have_its_fields_in_any_order_and_be_of_any_length() {
    let fixture = typed("id: int, x: decimal(2), note: text", "{op: project, select: [id, x]}");
    let long = "é".repeat(40_000);
    let changes = format!(
        r#"[{{"row": {{"id": 1, "x": 1.5}}, "dataset": "t", "op": "insert"}},
            {{"op": "insert", "dataset": "t", "row": {{"id": 2, "x": 2.5, "note": "{long}"}}, "to": null}},
            {{"dataset": "\u0074", "op": "insert", "row": {{"x": 3.5, "id": 3}}}}]"#
    );
    fixture.engine.commit(Transaction::from_json(&changes).unwrap()).unwrap();
    assert_eq!(fixture.rows(), "1 1.50; 2 2.50; 3 3.50");

    let change = |rest: &str| format!(r#"[{{"op": "insert", "dataset": "t", {rest}}}]"#);
    for (rest, code) in [
        (r#""row": {"id": 1,}"#, Code::Syntax),
        (r#""row": {"id": 01}"#, Code::Syntax),
        (r#""row": {"id" 1}"#, Code::Syntax),
        (r#""rows": {}, "#, Code::Syntax),
        (r#""rows": {}"#, Code::InvalidChange),
        (r#""row": {}, "row": {}"#, Code::InvalidChange),
    ] {
        assert_eq!(Transaction::from_json(&change(rest)).unwrap_err().code(), code, "{rest}");
    }
}
