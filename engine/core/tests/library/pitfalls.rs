//! Wrong results that other incremental engines have shipped. Those about memory are in `tests/memory.rs`.

use serde_json::json;
use tallyflow::Transaction;

use crate::support::*;

/// The same aggregate in each place that has accumulators. Each view ends with its one value.
fn everywhere(function: &str) -> Fixture {
    document(&format!(
        "
datasets: {{t: {{key: [id], columns: {{x: float, g: int}}}}}}
views:
  global: {{from: t, pipe: [{{op: aggregate, aggs: [{{fn: {function}, field: x}}]}}]}}
  grouped: {{from: t, pipe: [{{op: aggregate, keys: [g], aggs: [{{fn: {function}, field: x}}]}}, {{op: drop, columns: g}}]}}
  window:
    from: t
    pipe: [{{op: window, fn: {function}, field: x, as: w}}, {{op: limit, n: 1}}, {{op: project, select: w}}]
  sheet:
    from: t
    pipe: [{{op: sheet, formulas: [{{as: r, reduce: {function}(x)}}]}}, {{op: limit, n: 1}}, {{op: project, select: r}}]
"
    ))
}

#[track_caller]
fn all_show(fixture: &Fixture, expected: &str) {
    assert_eq!(["global", "grouped", "window", "sheet"].map(|view| fixture.shows(view)), [expected; 4]);
}

#[test]
fn a_large_value_leaves_no_drift_behind() {
    for (function, expected) in [("sum", "4.0"), ("avg", "2.0"), ("variance", "2.0"), ("stddev_pop", "1.0")] {
        let fixture = everywhere(function);
        fixture
            .insert(r#"{"id": 1, "x": 1e16}"#)
            .insert(r#"[{"id": 2, "x": 1.0}, {"id": 3, "x": 3.0}]"#)
            .delete([1]);
        all_show(&fixture, expected);
    }
}

#[test]
fn sums_keep_tiny_values_and_do_not_wrap_on_huge_ones() {
    let fixture = everywhere("sum");
    all_show(fixture.insert(r#"{"id": 1, "x": 1e-39}"#), "1e-39");
    all_show(fixture.insert(r#"[{"id": 1, "x": 1e31}, {"id": 2, "x": 1e31}]"#), "2e+31");
    all_show(fixture.insert(r#"[{"id": 1, "x": 1.7e308}, {"id": 2, "x": 1.7e308}]"#), "Infinity");
    all_show(fixture.insert(r#"{"id": 3, "x": -1.7e308}"#), "1.7e+308");
}

#[test]
fn nan_and_infinities_leave_with_their_rows() {
    for (function, expected) in
        [("sum", "1.5"), ("avg", "1.5"), ("var_pop", "0.0"), ("max", "1.5"), ("min", "1.5")]
    {
        for special in ["Infinity", "-Infinity", "NaN"] {
            let fixture = everywhere(function);
            fixture
                .insert(r#"{"id": 1, "x": 1.5}"#)
                .insert(&json!({"id": 2, "x": special}).to_string())
                .delete([2]);
            all_show(&fixture, expected);
        }
    }
}

#[test]
fn a_drained_group_is_reborn_by_the_next_row() {
    for cached_groups in [0, 1, 100] {
        let text = "{datasets: {t: {key: id}}, from: t, pipe: [{op: aggregate, keys: g, aggs: [{fn: count}, {fn: max, field: id}]}]}";
        let fixture = built(tallyflow::Engine::builder().cached_groups(cached_groups), text);
        assert_eq!(fixture.insert(r#"[{"id": 8, "g": "x"}, {"id": 9, "g": "x"}]"#).rows(), "x 2 9");
        assert_eq!(fixture.delete([8]).delete([9]).rows(), "");
        assert_eq!(fixture.insert(r#"{"id": 3, "g": "x"}"#).rows(), "x 1 3");
    }
}

#[test]
fn a_global_aggregate_keeps_its_row_when_every_input_row_has_gone() {
    let fixture = pipe("{op: aggregate, aggs: [{fn: count}, {fn: sum, field: x}]}");
    assert_eq!(fixture.rows(), "0 null");
    assert_eq!(fixture.insert(r#"[{"id": 1, "x": 4}, {"id": 2, "x": 5}]"#).delete([1, 2]).rows(), "0 null");
}

#[test]
fn one_overflow_fails_only_its_own_view_and_heals() {
    let fixture = pipe("{op: aggregate, keys: g, aggs: [{fn: sum, field: x}]}");
    fixture.install("views: {count: {from: t, pipe: [{op: aggregate, aggs: [{fn: count}]}]}}").unwrap();
    fixture.insert(r#"[{"id": 1, "g": "a", "x": 9223372036854775807}, {"id": 2, "g": "a", "x": 1}, {"id": 3, "g": "b", "x": 1}]"#);
    assert_eq!((fixture.rows(), fixture.shows("count")), ("error overflow".into(), "3".into()));
    assert_eq!(fixture.errors().first()[0].row.as_ref().unwrap().to_string(), r#"{"g":"a"}"#);
    assert_eq!(fixture.delete([1]).rows(), "a 1; b 1");
}

#[test]
fn the_smallest_row_is_refilled_in_a_limit_a_page_and_a_min() {
    let fixture = pipe("{op: limit, n: 1}");
    fixture
        .install(
            "views: {all: {from: t}, min: {from: t, pipe: [{op: aggregate, aggs: [{fn: min, field: id}]}]}}",
        )
        .unwrap();
    let page = fixture.engine.view("all").unwrap().limit(1).subscribe().unwrap();
    fixture.insert(r#"[{"id": 1}, {"id": 2}, {"id": 3}, {"id": 4}]"#);
    fixture.delete([2]).insert(r#"{"id": 5}"#).delete([1]).insert(r#"{"id": 6}"#).delete([3]);
    assert_eq!((fixture.rows(), fixture.shows("min")), ("4".into(), "4".into()));
    assert!(
        drain(&page)
            .pop()
            .unwrap()
            .ends_with(r#"[{"op":"remove","row":{"id":3}},{"op":"add","row":{"id":4}}]}"#)
    );
}

#[test]
fn a_page_may_start_inside_a_tie() {
    let fixture = document(
        "views: {sorted: {from: t, pipe: [{op: sort, by: x}]}, main: {from: sorted, pipe: [{op: skip, n: 3}, {op: limit, n: 3}]}}",
    );
    fixture.fill(7, |at| json!({"x": ([3, 5, 1, 3, 4, 2, 3][at as usize])}));
    assert_eq!(fixture.rows(), "3; 3; 4");
    assert_eq!(
        fixture.engine.view("sorted").unwrap().offset(3).limit(3).read::<(i64,)>().unwrap(),
        [(3,), (3,), (4,)]
    );
}

#[test]
fn an_insert_and_an_update_in_one_transaction_show_only_the_final_row() {
    let fixture = typed("id: int, x: int", "{op: compute, as: y, expr: 1 / x}");
    let events = fixture.engine.subscribe("main").unwrap();
    let both = Transaction::new().insert("t", json!({"id": 1, "x": 0})).update("t", json!({"id": 1, "x": 2}));
    fixture.engine.commit(both).unwrap();
    assert_eq!(
        drain(&events)[1..],
        [r#"{"view":"main","version":1,"changes":[{"op":"add","row":{"id":1,"x":2,"y":0.5}}]}"#]
    );
}

#[test]
fn equal_rows_of_a_bag_are_counted_and_limited_one_by_one() {
    let fixture = document("{from: t, pipe: [{op: limit, n: 1}]}");
    fixture.install("views: {count: {from: t, pipe: [{op: aggregate, aggs: [{fn: count}]}]}}").unwrap();
    fixture.insert(r#"[{"x": 1}, {"x": 1}]"#);
    for expected in [("1", "2"), ("1", "1"), ("", "0"), ("", "0")] {
        assert_eq!((&*fixture.rows(), &*fixture.shows("count")), expected);
        fixture.engine.commit(Transaction::new().delete("t", json!({"x": 1.0}))).unwrap();
    }
}

#[test]
fn a_subscriber_that_stops_reading_gets_one_net_change_and_holds_nobody_up() {
    let fixture = typed("id: int, x: int", "");
    let slow = fixture.engine.view("main").unwrap().buffer(2).subscribe().unwrap();
    let quick = fixture.engine.subscribe("main").unwrap();
    for x in 1..=500 {
        fixture.insert(&json!([{"id": 0, "x": x}, {"id": x + 1}]).to_string()).delete([x + 1]);
        assert_eq!(quick.try_iter().last().unwrap().version(), 2 * x as u64);
    }
    let events = drain(&slow);
    assert_eq!(events.len(), 3);
    let net = r#"[{"op":"edit","old":{"id":0,"x":1},"row":{"id":0,"x":500}},{"op":"remove","row":{"id":2,"x":null}}]"#;
    assert_eq!(events[2], format!(r#"{{"view":"main","version":1000,"changes":{net}}}"#));
}

#[test]
fn two_thousand_subscribers_share_one_dataflow() {
    let fixture = pipe("{op: compute, as: y, expr: id + 1}");
    fixture.insert(r#"{"id": 1}"#);
    let subscribers = Vec::from_iter((0..2_048).map(|_| fixture.engine.subscribe("main").unwrap()));
    assert_eq!(fixture.insert(r#"{"id": 2}"#).stage(1).cells_evaluated, 2);
    assert!(subscribers.iter().all(|subscriber| subscriber.try_iter().count() == 2));
    drop(subscribers);
    assert_eq!(fixture.engine.stats().unwrap().views[0].subscribers, 0);
}
