//! What subscribers are sent.

use std::time::Duration;

use serde_json::json;
use tallyflow::{Code, Engine, Pipeline, Transaction};

use crate::support::*;

#[test]
fn a_snapshot_is_followed_by_one_event_for_each_version_that_changes_the_view() {
    let fixture = typed(
        "region: text, x: int",
        "{op: aggregate, keys: region, aggs: [{fn: sum, field: x, as: total}]}",
    );
    let events =
        fixture.insert(r#"{"id": 1, "region": "north", "x": 120}"#).engine.subscribe("main").unwrap();
    fixture.update(r#"{"id": 1, "x": 130}"#).update(r#"{"id": 1, "x": 130}"#).delete([1]);
    assert_eq!(
        drain(&events),
        [
            r#"{"view":"main","version":1,"snapshot":true,"columns":[{"name":"region","type":"text"},{"name":"total","type":"int"}],"key":["region"],"changes":[{"op":"add","row":{"region":"north","total":120}}]}"#,
            r#"{"view":"main","version":2,"changes":[{"op":"edit","old":{"region":"north","total":120},"row":{"region":"north","total":130}}]}"#,
            r#"{"view":"main","version":4,"changes":[{"op":"remove","row":{"region":"north","total":130}}]}"#,
        ]
    );
}

#[test]
fn the_key_is_given_only_while_the_view_shows_it() {
    let key = |stages| {
        typed("id: int, x: int", stages)
            .engine
            .subscribe("main")
            .unwrap()
            .recv()
            .unwrap()
            .key()
            .map(<[_]>::to_vec)
    };
    assert_eq!(key("{op: rename, map: {id: sale}}"), Some(vec!["sale".into()]));
    assert_eq!(key("{op: drop, columns: id}"), None);
    assert_eq!(key("{op: compute, as: id, expr: id % 2}"), None);
}

#[test]
fn a_row_that_only_moves_is_an_edit_only_with_positions() {
    let fixture = pipe("{op: sort, by: x}, {op: drop, columns: x}");
    fixture.insert(r#"[{"id": 1, "x": 1}, {"id": 2, "x": 2}]"#);
    let (plain, placed) = (
        fixture.engine.subscribe("main").unwrap(),
        fixture.engine.view("main").unwrap().positions().subscribe().unwrap(),
    );
    fixture.update(r#"{"id": 1, "x": 3}"#);
    assert_eq!(drain(&plain).len(), 1);
    let events = Vec::from_iter(placed.try_iter().map(|event| serde_json::to_value(event).unwrap()));
    let (snapshot, moved) = (&events[0]["changes"], &events[1]["changes"][0]);
    assert_eq!((&moved["op"], &moved["oldPos"]), (&json!("edit"), &snapshot[0]["pos"]));
    assert!(
        moved["oldPos"].as_str() < snapshot[1]["pos"].as_str()
            && snapshot[1]["pos"].as_str() < moved["pos"].as_str()
    );
}

#[test]
fn a_late_column_sends_the_columns_again_and_only_the_rows_that_differ() {
    let fixture = pipe("");
    let events = fixture.insert(r#"{"id": 1}"#).engine.subscribe("main").unwrap();
    fixture.insert(r#"{"id": 2, "note": "new"}"#);
    let columns = r#"[{"name":"id","type":"any"},{"name":"note","type":"any"}]"#;
    let changes = r#"[{"op":"add","row":{"id":2,"note":"new"}}]"#;
    assert_eq!(
        drain(&events)[1..],
        [format!(r#"{{"view":"main","version":2,"columns":{columns},"key":["id"],"changes":{changes}}}"#)]
    );
}

#[test]
fn a_subscriber_on_another_thread_is_woken_and_then_told_of_the_end() {
    let engine = Engine::builder().workers(2).build().unwrap();
    engine.install(&Pipeline::from_yaml("from: t").unwrap()).unwrap();
    let (events, idle) = (engine.subscribe("main").unwrap(), engine.subscribe("main").unwrap());
    assert!(
        idle.recv().unwrap().is_snapshot() && idle.recv_timeout(Duration::from_millis(1)).unwrap().is_none()
    );
    let reader = std::thread::spawn(move || Vec::from_iter(events.map(|event| event.version())));
    (0..3).for_each(|x| _ = engine.commit(Transaction::new().insert("t", json!({"x": x}))).unwrap());
    drop(engine);
    assert_eq!(reader.join().unwrap(), [0, 1, 2, 3]);
    assert_eq!(idle.try_iter().count(), 3);
    assert_eq!(idle.recv_timeout(Duration::MAX).unwrap_err().code(), Code::Stopped);
}

#[test]
fn a_snapshot_is_in_order_even_for_a_subscriber_with_no_buffer() {
    let fixture = pipe("{op: sort, by: x}, {op: drop, columns: x}");
    let events = fixture
        .insert(r#"[{"id": 1, "x": 2}, {"id": 2, "x": 1}]"#)
        .engine
        .view("main")
        .unwrap()
        .buffer(0)
        .subscribe()
        .unwrap();
    fixture.insert(r#"[{"id": 1, "x": 0}, {"id": 3, "x": 0.5}]"#);
    let ids = |event: tallyflow::Event| {
        Vec::from_iter(event.changes().iter().map(|change| change.row().deserialize::<(i64,)>().unwrap().0))
    };
    assert_eq!(Vec::from_iter(events.try_iter().map(ids)), [vec![2, 1], vec![3]]);
}
