//! What sources build on: loads, clearing, joined transactions and one-off runs.

use serde_json::json;
use tallyflow::{Code, Engine, Pipeline, Transaction, Type, Value, ValueRef};

use crate::support::*;

fn values(engine: &Engine<impl tallyflow::Host>) -> Vec<(i64, i64)> {
    engine.view("main").unwrap().read().unwrap()
}

#[test]
fn clearing_and_loading_again_changes_only_what_differs() {
    for (keys, changes) in [("key: id", 3), ("", 6)] {
        let engine = Engine::builder().workers(3).build().unwrap();
        engine
            .install(&Pipeline::from_yaml(&format!("{{datasets: {{t: {{{keys}}}}}, from: t}}")).unwrap())
            .unwrap();
        let add = |transaction: Transaction, (id, x)| transaction.insert("t", json!({"id": id, "x": x}));
        engine.commit([(1, 1), (2, 2), (3, 3)].into_iter().fold(Transaction::new(), add)).unwrap();
        let events = engine.subscribe("main").unwrap();
        engine
            .commit(
                [(1, 1), (2, 5), (4, 4)].into_iter().fold(add(Transaction::new(), (9, 9)).clear("t"), add),
            )
            .unwrap();
        assert_eq!(values(&engine), [(1, 1), (2, 5), (4, 4)]);
        assert_eq!(events.try_iter().last().unwrap().changes().len(), changes);
    }
}

#[test]
fn pushed_rows_are_taken_and_refused_as_inserted_ones_are() {
    let json = |text| Value::from_json(text).unwrap();
    let samples = [
        Value::Null,
        1.into(),
        1.5.into(),
        "2".into(),
        true.into(),
        json("[1]"),
        json("[[[1]]]"),
        at(0).into(),
        tallyflow::Decimal::parse("1.50").unwrap().into(),
    ];
    for declared in ["", "key: x", "columns: {x: int}", "columns: {x: decimal(1)}", "columns: {x: json}"] {
        for value in &samples {
            let [inserted, pushed] = [false, true].map(|pushes| {
                let mut limits = tallyflow::Limits::default();
                limits.json_depth = 2;
                let fixture = built(
                    Engine::builder().limits(limits),
                    &format!("{{datasets: {{t: {{{declared}}}}}, from: t}}"),
                );
                let mut transaction = Transaction::new();
                let mut load = transaction.load("t", "here");
                ["x", "y"].into_iter().for_each(|name| load.column(name, Type::Any));
                match pushes {
                    true => load.push(7, [value, &Value::Null].map(ValueRef::from)),
                    // Out of order, so that it is not taken as it is.
                    false => load.insert(
                        7,
                        indexmap::IndexMap::<_, _>::from_iter([("y", &Value::Null), ("x", value)]),
                    ),
                }
                fixture.engine.commit(transaction).map(|_| fixture.rows()).map_err(|error| error.to_string())
            });
            assert_eq!(pushed, inserted, "{value} into {declared}");
        }
    }
}

#[test]
fn a_joined_transaction_keeps_its_numbers_places_and_errors() {
    let fixture = document("{datasets: {t: {columns: {x: decimal(2)}}}, from: t}");
    let spelt = |x| Transaction::new().insert("t", raw(&format!(r#"{{"x": {x}}}"#)));
    let mut short = spelt("0.1");
    short.load("t", "here").push(7, [ValueRef::from("stray")]);
    let refusal = fixture.engine.commit(spelt("1").then(short).then(spelt("2"))).unwrap_err();
    assert_eq!(refusal.to_string(), "here, line 7: it does not have one value for each column");
    fixture.engine.commit(spelt("0.1").position("a", 1).then(spelt("0.25").position("a", 2))).unwrap();
    assert_eq!((&*fixture.rows(), fixture.engine.position("a").unwrap()), ("0.10; 0.25", Some(2.into())));
}

#[test]
fn after_a_one_off_run_the_engine_can_only_be_read() {
    let (pipeline, engine) =
        (Pipeline::from_yaml("from: t").unwrap(), Engine::builder().build_inline().unwrap());
    let mut data = Transaction::new();
    data.load("t", "here").insert(1, json!({"id": 1, "x": 2}));
    engine.install(&pipeline).and_then(|()| engine.intake(&pipeline).once(data)).unwrap();
    assert_eq!((values(&engine), engine.stats().unwrap().datasets[0].bytes), (vec![(1, 2)], 0));
    assert_eq!(
        engine.view("main").unwrap().matching("x", 2).limit(1).read::<(i64, i64)>().unwrap(),
        [(1, 2)]
    );
    assert_eq!(engine.commit(Transaction::new()).unwrap_err().code(), Code::Unavailable);
    assert_eq!(engine.install(&pipeline).unwrap_err().code(), Code::Unavailable);
}

#[test]
fn after_a_one_off_run_a_match_on_a_deferred_cell_is_refused_and_loses_no_row() {
    let sheet = "{op: sheet, formulas: [{as: top, reduce: max(x)}, {as: share, expr: x / top}]}";
    let pipeline =
        Pipeline::from_yaml(&format!("{{datasets: {{t: {{columns: {{x: int}}}}}}, from: t, pipe: {sheet}}}"))
            .unwrap();
    let (engine, mut data) = (Engine::builder().build_inline().unwrap(), Transaction::new());
    data.load("t", "here").insert(1, json!({"x": 2}));
    engine.install(&pipeline).and_then(|()| engine.intake(&pipeline).once(data)).unwrap();
    assert_eq!(
        engine.view("main").unwrap().matching("share", 1).snapshot().unwrap_err().code(),
        Code::Unavailable
    );
    assert_eq!(engine.view("main").unwrap().snapshot().unwrap().rows.len(), 1);
}
