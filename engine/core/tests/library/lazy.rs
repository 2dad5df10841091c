//! The lazy regime: state follows what is asked for.

use serde_json::json;
use tallyflow::{Code, Transaction};

use crate::support::*;

const PAGE: &str = "{op: sort, by: {field: id, dir: desc}}, {op: limit, n: 50},
    {op: related, dataset: u, on: {left: id, right: parent}, aggs: {fn: count}}";

/// A hundred groups of ten rows. The group's column is not the first.
fn sums(keys: &str) -> Fixture {
    let fixture =
        pipe(&format!("{{op: aggregate, keys: g, aggs: {{fn: sum, field: x}}, regime: lazy, {keys}}}"));
    fixture.fill(1_000, |id| json!({"id": id, "x": 1, "g": id % 100}));
    fixture
}

fn read(fixture: &Fixture, group: i64) -> Vec<(i64, i64)> {
    fixture.main().matching("g", group).read().unwrap()
}

fn folds(fixture: &Fixture, stage: usize, work: impl FnOnce(&Fixture)) -> u64 {
    fixture.counted(
        stage,
        |stage| stage.accumulator_updates,
        |fixture| {
            work(fixture);
            fixture
        },
    )
}

#[test]
fn related_holds_fifty_slots_after_a_hundred_thousand_parents_have_passed_through() {
    let fixture = linked(PAGE);
    // No more come at once than the page holds, so that every one of them is on it for a while.
    for first in (0..100_000).step_by(50) {
        let parents =
            (first..first + 50).fold(Transaction::new(), |all, id| all.insert("t", json!({"id": id})));
        fixture.engine.commit(parents.insert("u", json!({"uid": first, "parent": first + 7}))).unwrap();
    }
    let related = fixture.stage(3);
    assert_eq!((related.groups, related.rows_in > 190_000), (50, true));
    assert!(related.bytes < 40_000, "{related:?}");
    assert!(fixture.rows().contains("99958 0; 99957 1; 99956 0"));
}

#[test]
fn a_change_to_an_unwatched_group_updates_no_accumulator() {
    let fixture = linked(PAGE);
    fixture.fill(100, |id| json!({"id": id})).fill_in(
        "u",
        1_000,
        |uid| json!({"uid": uid, "parent": uid % 100}),
    );
    assert_eq!(fixture.stage(3).accumulator_updates, 500);
    assert_eq!(folds(&fixture, 3, |fixture| _ = fixture.insert_into("u", r#"{"uid": -1, "parent": 5}"#)), 0);
    assert_eq!(folds(&fixture, 3, |fixture| _ = fixture.insert_into("u", r#"{"uid": -1, "parent": 55}"#)), 1);

    let fixture = sums("");
    assert_eq!(folds(&fixture, 1, |fixture| assert_eq!(read(fixture, 7), [(7, 10)])), 10);
    assert_eq!(folds(&fixture, 1, |fixture| _ = fixture.delete([8])), 0);
    assert_eq!(folds(&fixture, 1, |fixture| assert_eq!(read(fixture.delete([7]), 7), [(7, 9)])), 1);
}

#[test]
fn an_aggregate_over_the_parents_does_no_work_for_a_change_among_the_children() {
    let fixture = linked(&format!("{PAGE}, {{op: aggregate, aggs: {{fn: sum, field: id}}}}"));
    fixture.fill(3, |id| json!({"id": id})).insert_into("u", r#"{"uid": 0, "parent": 1}"#);
    assert_eq!(folds(&fixture, 4, |fixture| _ = fixture.insert_into("u", r#"{"uid": 1, "parent": 1}"#)), 0);
}

#[test]
fn a_drained_lazy_group_keeps_its_slot_and_is_reborn_by_the_next_row() {
    let fixture = sums("");
    let events = fixture.main().matching("g", 7).subscribe().unwrap();
    fixture.delete((0..10).map(|at| at * 100 + 7));
    assert_eq!(fixture.stage(1).groups, 1);
    fixture.update(r#"{"id": 8, "g": 7}"#);
    assert_eq!(
        drain(&events)[1..],
        [
            r#"{"view":"main","version":2,"changes":[{"op":"remove","row":{"g":7,"sum":10}}]}"#,
            r#"{"view":"main","version":3,"changes":[{"op":"add","row":{"g":7,"sum":1}}]}"#,
        ]
    );
}

#[test]
fn a_slot_goes_with_its_last_subscriber() {
    let fixture = sums("");
    let subscribe = |limit| fixture.main().matching("g", 7).limit(limit).subscribe().unwrap();
    let mut subscribers = vec![subscribe(1), subscribe(1), subscribe(2)];
    fixture.main().evict().unwrap();
    for slots in [1, 1, 0] {
        subscribers.pop();
        assert_eq!(fixture.stage(1).groups, slots);
    }
}

#[test]
fn a_slot_that_a_read_made_goes_when_it_is_evicted_or_least_recently_read() {
    let fixture = sums("maxGroups: 2");
    let refolds = |group| folds(&fixture, 1, |fixture| assert_eq!(read(fixture, group), [(group, 10)])) > 0;
    assert_eq!([1, 2, 1, 3, 1, 2].map(refolds), [true, true, false, true, false, true]);
    assert_eq!(fixture.stage(1).groups, 2);
    fixture.main().matching("g", 1.0).evict().unwrap();
    assert_eq!((fixture.stage(1).groups, refolds(2), refolds(1)), (1, false, true));
    assert_eq!(fixture.main().matching("sum", 10).evict().unwrap_err().code(), Code::InvalidParameter);
    fixture.main().evict().unwrap();
    assert_eq!(fixture.stage(1).groups, 0);
}

#[test]
fn whoever_wants_every_group_gets_them_and_they_go_when_nobody_does() {
    let fixture = sums("");
    assert_eq!(fixture.main().matching("sum", 10).snapshot().unwrap().rows.len(), 100);
    assert_eq!(fixture.stage(1).groups, 0);
    fixture.install("views: {top: {from: main, pipe: {op: limit, n: 1}}}").unwrap();
    assert_eq!((fixture.shows("top"), fixture.stage(1).groups), ("0 10".into(), 100));
    fixture.engine.drop_view("top").unwrap();
    assert_eq!(fixture.stage(1).groups, 0);
}

#[test]
fn a_read_that_fails_leaves_no_slot_and_no_error_for_the_readers_of_other_groups() {
    let fixture = sums("");
    let events = fixture.main().matching("g", 7).subscribe().unwrap();
    assert_eq!(fixture.update(r#"{"id": 8, "x": "one"}"#).rows(), "error wrong_type");
    assert_eq!(fixture.main().matching("g", 8).snapshot().unwrap_err().code(), Code::ViewFailed);
    assert_eq!((drain(&events).len(), read(&fixture, 7)), (1, vec![(7, 10)]));
}

#[test]
fn a_stage_that_needs_every_group_makes_the_aggregate_eager() {
    let fixture = pipe("{op: aggregate, keys: g, regime: lazy}, {op: limit, n: 1}");
    assert!(fixture.engine.explain("main").unwrap().contains("eager, since `limit` needs every group"));
}

#[test]
fn thousands_of_groups_come_into_demand_in_the_transaction_that_changes_their_rows() {
    let related = |regime| {
        format!(
            "{{from: t, pipe: {{op: related, dataset: u, on: {{left: id, right: k}}, aggs: {{fn: list, field: uid}}, regime: {regime}}}}}"
        )
    };
    let text = format!(
        "{{datasets: {{t: {{key: id}}, u: {{key: uid}}}}, views: {{lazy: {}, eager: {}}}}}",
        related("lazy"),
        related("eager")
    );
    for workers in [1, 3] {
        let engine = tallyflow::Engine::builder().workers(workers).build().unwrap();
        engine.install(&tallyflow::Pipeline::from_yaml(&text).unwrap()).unwrap();
        for round in 0..4 {
            let children = (0..9_000).filter(|uid| round == 0 || uid % 7 == round);
            let changes = children.fold(Transaction::new(), |all, uid| {
                all.insert("u", json!({"uid": uid, "k": (uid + round) % 3_000}))
            });
            let parent = |all: Transaction, id| {
                if (id + round) % 2 == 0 { all.insert("t", json!({"id": id})) } else { all.delete("t", id) }
            };
            engine.commit((0..3_000).fold(changes, parent)).unwrap();
            let [lazy, eager] =
                ["lazy", "eager"].map(|view| engine.view(view).unwrap().snapshot().unwrap().rows);
            assert!(lazy.len() == 1_500 && lazy == eager, "round {round} on {workers}");
        }
    }
}
