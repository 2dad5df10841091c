//! What a transaction may hold, and that a refusal leaves no trace.

use serde_json::json;
use tallyflow::{Code, Transaction, Type};

use crate::support::*;

#[test]
fn a_refusal_names_the_change_and_leaves_no_row_column_or_version() {
    let fixture = document(
        "{datasets: {t: {key: id, columns: {x: int}}, c: {columns: {colour: text}, closed: true}}, from: t}",
    );
    let refused = [
        (r#""op": "insert", "dataset": "tt", "row": {}"#, Code::UnknownDataset, "did you mean `t`?"),
        (r#""op": "insert", "dataset": "main", "row": {}"#, Code::UnknownDataset, "is a view"),
        (r#""op": "upset", "dataset": "t", "row": {}"#, Code::UnknownOp, "did you mean `upsert`?"),
        (
            r#""op": "delete", "dataset": "t", "row": {"x": 1}"#,
            Code::InvalidChange,
            "the key `id` of `t` is missing",
        ),
        (
            r#""op": "insert", "dataset": "t", "row": {"id": 2, "x": 1.5}"#,
            Code::WrongType,
            "column `x`: the number 1.5",
        ),
        (r#""op": "insert", "dataset": "t", "row": {"id": 2, "y": 1e999}"#, Code::Overflow, "too large"),
        (
            r#""op": "insert", "dataset": "t", "row": {"id": 2, "id": 3}"#,
            Code::InvalidChange,
            "`id` is given twice",
        ),
        (
            r#""op": "insert", "dataset": "t", "row": {"id": 2, "y": {"a": 1, "a": 2}}"#,
            Code::InvalidChange,
            "`a` is given twice",
        ),
        (r#""op": "insert", "dataset": "t", "row": {"id": "\ud800"}"#, Code::InvalidChange, "half of a pair"),
        (r#""op": "insert", "dataset": "t", "row": 7"#, Code::InvalidChange, "must be an object"),
        (r#""op": "insert", "dataset": "t", "rwo": {}"#, Code::InvalidChange, "`rwo`"),
        (
            r#""op": "insert", "dataset": "c", "row": {"color": "red"}"#,
            Code::UnknownColumn,
            "did you mean `colour`?",
        ),
        (r#""op": "update", "dataset": "c", "row": {"colour": "red"}"#, Code::InvalidChange, "has no key"),
    ];
    for (change, code, words) in refused {
        let text =
            format!(r#"[{{"op": "insert", "dataset": "t", "row": {{"id": 1, "late": 1}}}}, {{{change}}}]"#);
        let error = Transaction::from_json(&text)
            .and_then(|transaction| fixture.engine.commit(transaction))
            .unwrap_err();
        assert!(
            error.code() == code
                && error.message().starts_with("change 2: ")
                && error.message().contains(words),
            "{error:?}"
        );
    }
    let snapshot = fixture.engine.view("main").unwrap().snapshot().unwrap();
    assert_eq!((snapshot.version, snapshot.columns.len(), snapshot.rows.len()), (0, 1, 0));
}

#[test]
fn json_keeps_every_digit_and_spelling_decides_an_undeclared_type() {
    let fixture = typed("id: int, d: decimal(20)", "");
    fixture.insert(r#"{"id": 1, "d": 123456789012345678.00000000000000000001, "i": 3, "f": 3.0, "e": 1e3, "big": 18446744073709551616, "j": {"b": [1.0, null], "a": "\u00e9\""}}"#);
    let row = &fixture.engine.view("main").unwrap().snapshot().unwrap().rows[0];
    let expected = r#"{"id":1,"d":123456789012345678.00000000000000000001,"i":3,"f":3.0,"e":1000.0,"big":18446744073709551616,"j":{"a":"é\"","b":[1.0,null]}}"#;
    assert_eq!(row.to_string(), expected);
}

#[test]
fn a_timestamp_with_a_unit_takes_epoch_numbers() {
    let fixture = typed("id: int, s: {type: timestamp, unit: s}, ns: {type: timestamp, unit: ns}", "");
    assert_eq!(
        fixture.insert(r#"{"id": 1, "s": 1772357400.25, "ns": -1}"#).rows(),
        "1 2026-03-01T09:30:00.25Z 1969-12-31T23:59:59.999999Z"
    );
    assert_eq!(fixture.try_insert(r#"{"id": 1, "s": 1772357400000}"#).unwrap_err().code(), Code::WrongType);
}

#[test]
fn a_key_is_given_as_a_value_a_tuple_or_a_row() {
    let fixture = document("{datasets: {t: {key: [a, b]}}, from: t}");
    fixture.fill(3, |b| json!({"a": "x", "b": b}));
    fixture
        .engine
        .commit(Transaction::new().delete("t", ("x", 0.0)).delete("t", json!({"b": 2, "a": "x", "other": 1})))
        .unwrap();
    assert_eq!(fixture.rows(), "x 1");
    for wrong in [
        Transaction::new().delete("t", "x"),
        Transaction::new().delete("t", ("x", 1, 2)),
        Transaction::new().insert("t", ("x", 1)),
    ] {
        assert_eq!(fixture.engine.commit(wrong).unwrap_err().code(), Code::InvalidChange);
    }
}

#[test]
fn an_update_of_an_absent_key_adds_no_row_but_its_columns_count() {
    let fixture = pipe("");
    assert_eq!(
        fixture
            .insert(r#"{"id": 1, "x": 2}"#)
            .update(r#"{"id": 2, "y": 3}"#)
            .update(r#"{"id": 1, "x": null}"#)
            .rows(),
        "1 null null"
    );
}

#[test]
fn a_load_names_its_lines_and_refuses_a_repeated_key() {
    let mut transaction = Transaction::new();
    let mut load = transaction.load("t", "t.csv");
    [(2, "1"), (3, "2"), (5, "1.0")].into_iter().for_each(|(line, id)| load.insert(line, json!({"id": id})));
    let error = typed("id: int", "").engine.commit(transaction).unwrap_err();
    assert_eq!(
        (error.code(), error.message()),
        (Code::DuplicateKey, "t.csv, line 5: the key 1 was already used at t.csv, line 2")
    );
}

#[test]
fn a_later_value_takes_an_inferred_type_if_it_fits() {
    let (fixture, mut transaction) = (pipe(""), Transaction::new());
    let mut load = transaction.load("t", "t.csv");
    load.insert(2, raw(r#"{"id": 0, "price": null, "day": null}"#));
    load.column("price", Type::Decimal(2));
    load.column("day", Type::Date);
    fixture.engine.commit(transaction).unwrap();
    fixture.delete([0]).insert(r#"[{"id": 1, "price": 0.1, "day": "2026-03-01T00:00Z"}, {"id": 2, "price": 0.125, "day": "soon"}, {"id": 3, "price": "007"}]"#);
    assert_eq!(fixture.rows(), "0.10 2026-03-01 1; 0.125 soon 2; 007 null 3");
}

#[test]
fn a_delete_from_a_bag_sees_a_column_that_came_earlier_in_its_transaction() {
    let (fixture, row) = (document("from: t"), json!({"a": 1}));
    fixture.engine.commit(Transaction::new().delete("t", &row).insert("t", &row).delete("t", &row)).unwrap();
    assert_eq!(fixture.rows(), "");
}
