//! Reads and subscriptions that match columns to values.

use serde_json::json;
use tallyflow::{Code, Value};

use crate::support::*;

#[test]
fn a_row_that_changes_its_key_leaves_one_subscriber_and_reaches_another() {
    let fixture = pipe("");
    fixture.fill(3, |id| json!({"id": id, "g": id}));
    let subscribers = [0, 1, 2].map(|g| fixture.main().matching("g", g).subscribe().unwrap());
    fixture.update(r#"{"id": 0, "g": 1}"#);
    assert_eq!(
        subscribers.map(|events| drain(&events)[1..].join("")),
        [
            r#"{"view":"main","version":2,"changes":[{"op":"remove","row":{"g":0,"id":0}}]}"#,
            r#"{"view":"main","version":2,"changes":[{"op":"add","row":{"g":1,"id":0}}]}"#,
            "",
        ]
    );
}

#[test]
fn thousands_of_subscribers_share_one_dataflow() {
    let fixture = pipe("{op: compute, as: y, expr: id + 1}");
    fixture.fill(2_048, |id| json!({"id": id}));
    let subscribers =
        Vec::from_iter((0..2_048).map(|id| fixture.main().matching("id", id).subscribe().unwrap()));
    assert_eq!(fixture.delete([5]).stage(1).cells_evaluated, 2_049);
    assert_eq!(subscribers.iter().map(|events| drain(events).len()).sum::<usize>(), 2_049);
    drop(subscribers);
    assert_eq!(fixture.engine.stats().unwrap().views[0].subscribers, 0);
}

#[test]
fn a_value_takes_the_type_of_its_column_and_null_matches_null() {
    let fixture = typed("id: int, day: date", "");
    fixture.insert(r#"[{"id": 1, "day": "2026-03-01"}, {"id": 2}]"#);
    let ids = |value: Value| {
        Vec::from_iter(
            fixture
                .main()
                .matching("day", value)
                .read::<(i64, Option<String>)>()
                .unwrap()
                .iter()
                .map(|row| row.0),
        )
    };
    assert_eq!(["2026-03-01".into(), Value::Null].map(ids), [vec![1], vec![2]]);
    assert_eq!(fixture.main().matching("day", 7).snapshot().unwrap_err().code(), tallyflow::Code::WrongType);
}

#[test]
fn a_column_that_the_view_lacks_is_refused_unless_it_may_yet_arrive() {
    let fixture = pipe("");
    let events = fixture.main().matching("group", 1).subscribe().unwrap();
    fixture.insert(r#"[{"id": 1, "group": 1}, {"id": 2, "group": 2}]"#);
    assert_eq!(events.try_iter().map(|event| event.changes().len()).sum::<usize>(), 1);
    let refusal = fixture.main().matching("gruop", 1).snapshot().unwrap_err();
    assert_eq!(
        (refusal.code(), refusal.message()),
        (Code::UnknownColumn, "view `main`: unknown column `gruop`; did you mean `group`?")
    );
}

#[test]
fn a_column_may_yet_arrive_while_any_dataset_under_the_view_is_empty() {
    let fixture = linked("{op: lookup, dataset: u, on: {left: k, right: uid}}");
    assert!(
        fixture.insert_into("u", r#"{"uid": 1}"#).main().matching("k", 1).snapshot().unwrap().rows.is_empty()
    );
}

#[test]
fn text_matches_a_time_that_was_inferred_or_bucketed() {
    let fixture = pipe(
        "{op: timeBucket, field: at, as: month, interval: 1mo}, {op: aggregate, keys: [day, month], regime: lazy}",
    );
    let mut transaction = tallyflow::Transaction::new();
    let mut load = transaction.load("t", "days.csv");
    load.column("day", tallyflow::Type::Date);
    load.insert(2, raw(r#"{"id": 1, "at": "2026-03-09T10:00:00Z"}"#));
    load.insert(3, raw(r#"{"id": 2, "day": null}"#));
    fixture.engine.commit(transaction).unwrap();
    fixture.update(r#"{"id": 1, "day": "2026-03-09"}"#);
    let both = fixture.main().matching("day", "2026-03-09").matching("month", "2026-03-01T00:00:00Z");
    assert_eq!(both.snapshot().unwrap().rows.len(), 1);
}

#[test]
fn a_deferred_cell_can_be_matched() {
    let fixture =
        typed("x: int", "{op: sheet, formulas: [{as: most, reduce: max(x)}, {as: leads, expr: x = most}]}");
    fixture.fill(3, |id| json!({"id": id, "x": id}));
    let events = fixture.main().matching("leads", true).subscribe().unwrap();
    fixture.delete([2]);
    assert!(drain(&events)[1].contains(r#"{"op":"add","row":{"x":1,"id":1,"most":1,"leads":true}}"#));
}

#[test]
fn a_keyed_read_of_an_aggregate_takes_no_copy_of_its_groups() {
    let fixture = pipe("{op: aggregate, keys: g, aggs: {fn: count}}");
    fixture.fill(1_000, |id| json!({"id": id, "g": id / 2}));
    assert_eq!(fixture.main().matching("g", 7).read::<(i64, i64)>().unwrap(), [(7, 2)]);
    assert_eq!(fixture.engine.stats().unwrap().views[0].bytes, 0);
}

#[test]
fn reader_never_sees_all_the_rows_through_a_column_that_is_missing() {
    let fixture = pipe("");
    let unowned = || fixture.main().matching("owner", None::<i64>).confined();
    assert_eq!(unowned().subscribe().unwrap_err().code(), tallyflow::Code::UnknownColumn);
    fixture.insert(r#"[{"id": 1, "owner": "ann"}, {"id": 2}]"#);
    let queries = [unowned(), fixture.main().matching("owner", None::<i64>)];
    let subscriptions = queries.map(|query| query.subscribe().unwrap());
    fixture.install("{from: t, pipe: {op: rename, map: {owner: who}}}").unwrap();
    for events in subscriptions {
        assert!(!drain(&events).concat().contains("ann"));
        assert!(events.recv_timeout(std::time::Duration::ZERO).is_err(), "it has ended");
    }
}

#[test]
fn confined_reader_is_not_replayed_rows_that_were_sent_without_its_column() {
    let view = |pipe| {
        format!(
            "{{datasets: {{t: {{time: {{field: ts}}, columns: {{owner: text}}}}}}, from: t, emit: final, pipe: [{pipe}]}}"
        )
    };
    let fixture = document(&view("{op: rename, map: {owner: who}}"));
    fixture.insert(r#"[{"ts": "2026-01-01", "owner": "ann"}, {"ts": "2026-01-02"}]"#);
    fixture.install(&view("")).unwrap();
    let replayed = |query: tallyflow::Query<_>| {
        drain(&query.matching("owner", None::<i64>).after(0).subscribe().unwrap())
    };
    assert!(replayed(fixture.main()).concat().contains("ann"));
    assert!(!replayed(fixture.main().confined()).concat().contains("ann"));
}
