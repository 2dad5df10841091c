//! What a read or a parked subscription leaves behind is given up when it is idle or costly.

use std::time::Duration;

use serde_json::json;
use tallyflow::{Code, Engine, Limits};

use crate::support::*;

const SHARES: &str = "{op: sheet, formulas: [{as: total, reduce: sum(x)}, {as: share, expr: x / total}]}";

/// The view `main` over so many rows, in an engine to which a second is long enough to be idle.
fn filled(rows: i64, stages: &str) -> Fixture {
    let mut limits = Limits::default();
    limits.idle_seconds = 1;
    let document =
        format!("{{datasets: {{t: {{key: id, columns: {{x: int}}}}}}, from: t, pipe: [{stages}]}}");
    let fixture = built(Engine::builder().limits(limits), &document);
    fixture.fill(rows, |id| json!({"id": id, "a": id % 10, "b": id % 11, "x": 1 + id}));
    fixture
}

fn bytes(fixture: &Fixture) -> u64 {
    fixture.engine.counters().unwrap().bytes
}

fn idle(fixture: &Fixture) {
    std::thread::sleep(Duration::from_millis(1_200));
    fixture.engine.version().unwrap();
}

/// The cells that a write evaluates.
fn cells_of_a_write(fixture: &Fixture, x: i64) -> u64 {
    let cells =
        || fixture.main().stats().unwrap().stages.iter().map(|stage| stage.cells_evaluated).sum::<u64>();
    let before = cells();
    fixture.update(&format!(r#"{{"id": 0, "x": {x}}}"#));
    cells().saturating_sub(before)
}

#[test]
fn indexes_go_once_idle_unless_a_subscriber_needs_them() {
    let fixture = filled(5_000, "");
    let plain = bytes(&fixture);
    let subscriber = fixture.main().matching("a", 1).limit(1).subscribe().unwrap();
    let subscribed = bytes(&fixture);
    for column in ["b", "x"] {
        assert_eq!(fixture.main().matching(column, 3).limit(1).snapshot().unwrap().rows.len(), 1);
    }
    assert!(bytes(&fixture) > subscribed + plain / 2);

    idle(&fixture);
    assert_eq!(bytes(&fixture), subscribed);
    drop(subscriber);
    idle(&fixture);
    assert!(bytes(&fixture).abs_diff(plain) < plain / 10);
    assert_eq!(fixture.main().matching("b", 3).snapshot().unwrap().rows.len(), 455);
}

#[test]
fn an_index_goes_sooner_once_writes_have_changed_more_rows_than_it_has() {
    let fixture = typed("", "");
    fixture.fill(5_000, |id| json!({"id": id, "x": 0}));
    let plain = bytes(&fixture);
    fixture.main().matching("x", 0).limit(1).snapshot().unwrap();
    fixture.main().limit(1).snapshot().unwrap();
    fixture.fill(5_000, |id| json!({"id": id, "x": 1}));
    assert!(bytes(&fixture) > plain * 3 / 2);
    fixture.update(r#"{"id": 0, "x": 2}"#);
    assert!(bytes(&fixture).abs_diff(plain) < plain / 10);
}

#[test]
fn a_cell_that_one_read_matched_is_deferred_again_after_two_writes_or_a_while_or_a_new_definition() {
    let ends: [&dyn Fn(&Fixture); 3] =
        [&|fixture| _ = [2, 3].map(|x| cells_of_a_write(fixture, x)), &idle, &|fixture| {
            fixture.install(&format!("{{from: t, pipe: [{SHARES}, {{op: drop, columns: a}}]}}")).unwrap()
        }];
    for end in ends {
        let fixture = filled(5_000, SHARES);
        let is_deferred =
            || fixture.engine.explain("main").unwrap().contains("deferred: `total` and `share`");
        fixture.main().matching("share", 2.0).snapshot().unwrap();
        assert!(!is_deferred());
        end(&fixture);
        assert!(is_deferred() && cells_of_a_write(&fixture, 9) < 10);
    }
}

#[test]
fn a_cell_stays_stored_for_a_subscriber() {
    let fixture = filled(5_000, SHARES);
    let _subscriber = fixture.main().matching("share", 2.0).subscribe().unwrap();
    assert!((2..6).all(|x| cells_of_a_write(&fixture, x) >= 5_000));
}

#[test]
fn a_parked_page_goes_once_it_has_cost_as_much_as_fetching_it() {
    let fixture = filled(20_000, SHARES);
    let mut stream = fixture.main().resumable(None).subscribe().unwrap().into_stream();
    assert!((2..4).all(|x| cells_of_a_write(&fixture, x) >= 20_000));
    stream.park();
    assert!(cells_of_a_write(&fixture, 4) >= 20_000);
    assert!(cells_of_a_write(&fixture, 5) < 10);
}

#[test]
fn a_lazy_groups_errors_are_its_own_whoever_has_asked_for_others() {
    let fixture = pipe("{op: aggregate, keys: g, aggs: {fn: sum, field: x}, regime: lazy}");
    fixture.insert(r#"[{"id": 1, "g": 1, "x": 1}, {"id": 2, "g": 2, "x": 2}]"#);
    let read = |g: i64| fixture.main().matching("g", g).read::<(i64, i64)>().map_err(|error| error.code());
    assert_eq!(read(1), Ok(vec![(1, 1)]));
    fixture.update(r#"{"id": 1, "x": "bad"}"#);
    assert_eq!([read(2), read(1), read(2)], [Ok(vec![(2, 2)]), Err(Code::ViewFailed), Ok(vec![(2, 2)])]);

    for subscriber in [fixture.main().matching("g", 1), fixture.main()] {
        let events = subscriber.subscribe().unwrap();
        assert_eq!([read(2), read(1)], [Ok(vec![(2, 2)]), Err(Code::ViewFailed)]);
        assert_eq!(events.try_iter().count(), 1);
    }
}

#[test]
fn a_large_lazy_view_that_was_read_whole_gives_its_groups_up_again() {
    let fixture = filled(17_000, "{op: aggregate, keys: a, aggs: {fn: count}, regime: lazy}");
    assert_eq!(fixture.main().snapshot().unwrap().rows.len(), 10);
    assert_eq!(fixture.stage(1).groups, 10);
    fixture.main().matching("a", 1).snapshot().unwrap();
    idle(&fixture);
    assert_eq!(fixture.stage(1).groups, 0);
}
