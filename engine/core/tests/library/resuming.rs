//! Doing a thing once: a transaction that is sent again, and a subscriber who comes back with an id.

use serde_json::json;
use tallyflow::{Engine, EventStream, Inline, Limits, Query, Subscription, Transaction};

use crate::support::*;

/// Takes the waiting events, as words, and notes the last id.
fn heard(events: &Subscription, id: &mut String) -> Vec<String> {
    let words = events.try_iter().map(|event| {
        *id = event.id().unwrap().to_string();
        let kind = if event.is_snapshot() {
            "snapshot"
        } else if event.errors().is_some() {
            "failed"
        } else {
            "changed"
        };
        format!("{kind} {}", event.version())
    });
    words.collect()
}

fn resume(query: Query<Inline>, id: &mut String) -> Vec<String> {
    heard(&query.resumable(Some(id)).subscribe().unwrap(), id)
}

/// Subscribes, takes what is there, and goes away.
fn visit(query: Query<Inline>) -> (EventStream, String) {
    let (events, mut id) = (query.resumable(None).subscribe().unwrap(), String::new());
    heard(&events, &mut id);
    let mut parked = events.into_stream();
    parked.park();
    (parked, id)
}

#[test]
fn subscriber_gets_just_what_it_missed_through_a_failure() {
    let fixture = pipe("{op: compute, as: y, expr: 1 / x}");
    let (_parked, mut id) = visit(fixture.main());
    assert_eq!(fixture.main().stats().unwrap().subscribers, 0);
    fixture.insert(r#"{"id": 1, "x": 1}"#).insert(r#"{"id": 2, "x": 0}"#);
    assert_eq!(resume(fixture.main(), &mut id), ["changed 1", "failed 2"]);
    assert_eq!(resume(fixture.main(), &mut id), [""; 0]);
    let (_, mut newcomer) = visit(fixture.main());
    fixture.delete([2]);
    assert_eq!(resume(fixture.main(), &mut id), ["changed 3"]);
    assert_eq!(resume(fixture.main(), &mut newcomer), ["snapshot 3"]);
}

#[test]
fn id_of_another_history_gets_a_snapshot() {
    let [fixture, twin] = [(); 2].map(|()| pipe(""));
    for fixture in [&fixture, &twin] {
        fixture.insert(r#"{"id": 1}"#);
    }
    let (_parked, id) = visit(fixture.main());
    assert_eq!(resume(fixture.main(), &mut id.clone()), [""; 0]);
    for other in
        [twin.main(), fixture.main().limit(5), fixture.main().matching("id", 1), fixture.main().positions()]
    {
        assert_eq!(resume(other, &mut id.clone()), ["snapshot 1"]);
    }
    for mut wrong in ["".into(), "nonsense".into(), id.replace("-1", "-2")] {
        assert_eq!(resume(fixture.main(), &mut wrong), ["snapshot 1"]);
    }
}

#[test]
fn replacing_a_view_below_begins_another_history() {
    let fixture = document("views: {below: {from: t}, main: {from: below}}");
    let (_parked, mut id) = visit(fixture.insert(r#"{"x": 1}"#).main());
    fixture.install("views: {below: {from: t, pipe: {op: limit, n: 0}}}").unwrap();
    assert_eq!(resume(fixture.main(), &mut id), ["snapshot 1"]);
    assert_eq!(resume(fixture.insert(r#"{"x": 2}"#).main(), &mut id), [""; 0]);
}

#[test]
fn events_are_kept_only_for_a_parked_subscriber_and_within_the_limit() {
    let mut limits = Limits::default();
    limits.history_rows = 2;
    let fixture = built(Engine::builder().limits(limits), "views: {main: {from: t}, quiet: {from: u}}");
    let quiet = || fixture.engine.view("quiet").unwrap();
    let ((parked, mut id), (_parked, mut quiet_id)) = (visit(fixture.main()), visit(quiet()));
    let insert = |count| (0..count).fold(&fixture, |fixture, _| fixture.insert(r#"{"x": 1}"#)).main();
    assert_eq!(resume(insert(2), &mut id), ["changed 1", "changed 2"]);
    assert_eq!(resume(insert(3), &mut id), ["snapshot 5"]);
    assert_eq!(resume(quiet(), &mut quiet_id), [""; 0]);
    drop(parked);
    assert_eq!(resume(insert(1), &mut id), ["snapshot 6"]);
}

#[test]
fn final_view_resumes_from_its_own_history_and_after_a_lag() {
    let fixture = document("{datasets: {t: {time: {field: ts}}}, from: t, emit: final}");
    let commit =
        |second| fixture.engine.commit(Transaction::new().insert("t", json!({"ts": at(second)}))).unwrap();
    let (_, mut id) = visit(fixture.main());
    let slow = fixture.main().buffer(2).resumable(None).subscribe().unwrap();
    assert_eq!([0, 1, 2, 3].map(commit), [1, 2, 3, 4]);
    assert_eq!(resume(fixture.main(), &mut id), ["changed 2", "changed 3", "changed 4"]);
    assert_eq!(resume(fixture.main(), &mut id), [""; 0]);
    let lagged = slow.try_iter().last().filter(|event| event.is_lagged()).unwrap();
    assert_eq!(resume(fixture.main(), &mut lagged.id().unwrap().to_string()), ["changed 3", "changed 4"]);
}

#[test]
fn final_view_that_is_made_again_has_another_history_but_one_that_is_replaced_has_not() {
    let view =
        |pipe| format!("{{datasets: {{t: {{time: {{field: ts}}}}}}, from: t, emit: final, pipe: [{pipe}]}}");
    let fixture = document(&view(""));
    let commit =
        |second| fixture.engine.commit(Transaction::new().insert("t", json!({"ts": at(second)}))).unwrap();
    let (_, mut id) = visit(fixture.main());
    assert_eq!(resume(document(&view("")).main(), &mut id.clone()), ["snapshot 0"]);
    commit(0);
    fixture.install(&view("{op: filter, where: 'true'}")).unwrap();
    commit(1);
    assert_eq!(resume(fixture.main(), &mut id), ["changed 2"]);
    fixture.engine.drop_view("main").and_then(|()| fixture.install(&view(""))).unwrap();
    commit(2);
    assert_eq!(resume(fixture.main(), &mut id), ["snapshot 3"]);
}

#[test]
fn quiet_match_of_a_final_view_resumes_though_other_rows_have_filled_its_history() {
    let mut limits = Limits::default();
    limits.history_rows = 2;
    let fixture = built(
        Engine::builder().limits(limits),
        "{datasets: {t: {columns: {n: int}, time: {field: ts}}}, from: t, emit: final}",
    );
    let seventh = || fixture.main().matching("n", 7);
    let (_parked, mut id) = visit(seventh());
    (0..10).for_each(|n| {
        _ = fixture.engine.commit(Transaction::new().insert("t", json!({"ts": at(n), "n": n}))).unwrap()
    });
    assert_eq!(resume(seventh(), &mut id), ["changed 9"]);
}

#[test]
fn repeated_key_gets_the_first_version_until_it_is_forgotten() {
    let mut limits = Limits::default();
    limits.idempotency_keys = 2;
    let fixture = built(Engine::builder().limits(limits), "from: t");
    let keyed = |key: &str, dataset| {
        Transaction::new().idempotency_key(key).then(Transaction::new().insert(dataset, json!({"key": key})))
    };
    fixture.engine.commit(keyed("a", "nowhere")).unwrap_err();
    assert_eq!(
        ["a", "b", "a", "c", "b", "a"].map(|key| fixture.engine.commit(keyed(key, "t")).unwrap()),
        [1, 2, 1, 3, 2, 4]
    );
    assert_eq!(fixture.rows(), "a; b; c; a");
}
