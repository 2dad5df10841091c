//! Watermarks over several producers, rows that leap ahead, and what is said of dropped rows.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tallyflow::build::{Dataset, View};
use tallyflow::{Code, Engine, Host, Pipeline, Timestamp, Transaction};

use crate::support::{Fixture, at, built, document, refusal};

const DAY: i64 = 86_400;

fn stream(options: &str) -> String {
    format!(
        "{{datasets: {{t: {{time: {{field: ts, {options}}}}}}}, from: t, pipe: {{op: project, select: x}}}}"
    )
}

fn rows(who: &str, times: &[i64]) -> Transaction {
    times
        .iter()
        .fold(Transaction::new(), |rows, x| rows.insert("t", json!({"ts": at(*x), "x": x, "who": who})))
}

fn from(producer: &str, times: &[i64]) -> Transaction {
    rows(producer, times).position(producer, 0)
}

fn watermark(engine: &Engine<impl Host>) -> Option<Timestamp> {
    engine.stats().unwrap().datasets[0].watermark
}

/// Commits a transaction, and returns the watermark after it.
fn after(fixture: &Fixture, transaction: Transaction) -> Option<Timestamp> {
    fixture.engine.commit(transaction).unwrap();
    watermark(&fixture.engine)
}

#[test]
fn producers_that_are_each_in_order_lose_nothing_however_they_interleave() {
    for (seed, options) in
        (0..20).zip(["producers: [a, b, c]", "by: who, producers: [a, b, c]"].iter().cycle())
    {
        let (fixture, mut random) = (document(&stream(options)), fastrand::Rng::with_seed(seed));
        let mut reached = [None; 3];
        for _ in 0..60 {
            let producer = random.usize(..3);
            let time = reached[producer].unwrap_or(0) + random.i64(..).rem_euclid(100);
            reached[producer] = Some(time);
            let name = ["a", "b", "c"][producer];
            let transaction = if options.contains("by") { rows(name, &[time]) } else { from(name, &[time]) };
            assert_eq!(after(&fixture, transaction), reached.iter().min().unwrap().map(at), "seed {seed}");
        }
        assert_eq!(fixture.engine.stats().unwrap().datasets[0].rows, 60);
    }
}

#[test]
fn new_producer_holds_the_watermark_where_it_is_and_never_takes_it_back() {
    let fixture = document(&stream("lateness: 5s"));
    assert_eq!(after(&fixture, from("a", &[100])), Some(at(95)));
    assert_eq!(after(&fixture, from("b", &[50])), Some(at(95)));
    assert_eq!(after(&fixture, from("a", &[200])), Some(at(95)));
    assert_eq!(after(&fixture, rows("nobody", &[900])), Some(at(95)));
    assert_eq!(after(&fixture, from("b", &[150])), Some(at(145)));
    assert_eq!(after(&fixture, Transaction::new().position("b", None::<i64>)), Some(at(195)));
}

#[test]
fn one_transaction_may_have_the_rows_of_several_producers() {
    let fixture = document(&stream("lateness: 0"));
    let both =
        Transaction::new().produced_by("p").then(rows("", &[90])).produced_by("q").then(rows("", &[10, 20]));
    assert_eq!(after(&fixture, both), Some(at(20)));
}

#[test]
fn advance_by_a_producer_speaks_only_for_that_producer() {
    let fixture = document(&stream("producers: [a, b]"));
    after(&fixture, from("b", &[10]));
    assert_eq!(after(&fixture, Transaction::new().advance("t", at(500)).position("a", 1)), Some(at(10)));
    assert_eq!(after(&fixture, from("b", &[600])), Some(at(500)));
    assert_eq!(after(&fixture, Transaction::new().advance("t", at(700))), Some(at(700)));
}

#[test]
fn silent_producer_stops_holding_the_others_back_even_if_nothing_more_is_written() {
    let engine = Engine::builder().build().unwrap();
    let times = Dataset::bag().time("ts", "0", None).producers_by("who").producers(["never"]).idle("50ms");
    let pipeline = Pipeline::builder().dataset("t", times).view("main", View::over("t").emit_final());
    engine.install(&pipeline.build().unwrap()).unwrap();
    let events = engine.subscribe("main").unwrap();
    engine.commit(rows("slow", &[10]).then(rows("fast", &[20, 30]))).unwrap();
    let mut sent = Vec::new();
    while sent.len() < 2 {
        let event = events.recv_timeout(Duration::from_secs(60)).unwrap().expect("the rows fall due");
        sent.extend(event.changes().iter().map(|change| change.row().get("x").unwrap()));
    }
    assert_eq!((sent, watermark(&engine)), (vec![10.into(), 20.into()], Some(at(30))));
}

#[test]
fn silence_does_not_count_while_input_is_waiting() {
    let fixture = document(&stream("by: who, idle: 20ms"));
    let pause = || std::thread::sleep(Duration::from_millis(40));
    after(&fixture, rows("slow", &[10]).more_waiting());
    pause();
    assert_eq!(after(&fixture, rows("fast", &[100]).more_waiting()), Some(at(10)));
    after(&fixture, rows("fast", &[110]));
    pause();
    assert_eq!(after(&fixture, rows("fast", &[120])), Some(at(120)));
}

#[test]
fn row_is_dropped_only_if_it_is_far_past_the_clock_too_even_in_the_first_transaction() {
    let fixture = document(&stream("maxAhead: 1d"));
    let wrong = || Transaction::new().insert("t", json!({"ts": "2999-01-01", "x": -1}));
    assert_eq!(after(&fixture, wrong().then(rows("", &[0, 10])).then(wrong())), Some(at(10)));
    assert_eq!(
        (fixture.rows(), fixture.engine.stats().unwrap().datasets[0].dropped_ahead),
        ("0; 10".into(), 2)
    );
}

#[test]
fn leap_moves_the_time_only_once_the_next_row_agrees() {
    let fixture = document(&stream("maxAhead: 1d"));
    assert_eq!(after(&fixture, rows("", &[0])), Some(at(0)));
    // One wrong clock, and then a quiet weekend.
    assert_eq!(after(&fixture, rows("", &[30 * DAY])), Some(at(0)));
    assert_eq!(after(&fixture, rows("", &[5])), Some(at(5)));
    assert_eq!(after(&fixture, rows("", &[3 * DAY])), Some(at(5)));
    assert_eq!(after(&fixture, rows("", &[3 * DAY + 1])), Some(at(3 * DAY + 1)));
    assert_eq!(fixture.engine.stats().unwrap().datasets[0].rows, 5);
}

#[test]
fn wrong_first_row_does_not_set_the_time() {
    let fixture = document(&stream("maxAhead: 1d"));
    assert_eq!(after(&fixture, rows("", &[30 * DAY, 0, 10])), Some(at(10)));
}

#[test]
fn leap_needs_the_agreement_of_its_own_producer() {
    let fixture = document(&stream("maxAhead: 1d, by: who"));
    after(&fixture, rows("a", &[0]).then(rows("b", &[0])));
    assert_eq!(after(&fixture, rows("a", &[3 * DAY]).then(rows("b", &[3 * DAY]))), Some(at(0)));
    assert_eq!(after(&fixture, rows("a", &[3 * DAY + 9])), Some(at(0)));
    assert_eq!(after(&fixture, rows("b", &[3 * DAY + 5])), Some(at(3 * DAY + 5)));
}

#[test]
fn one_wrong_clock_expires_nothing_and_a_weekend_does() {
    let fixture = document(
        "{datasets: {t: {key: x, expire: {field: ts, after: 1h, maxAhead: 1d}}}, from: t, pipe: {op: project, select: x}}",
    );
    let seen = |x: i64, time: i64| fixture.insert(&json!({"x": x, "ts": at(time)}).to_string()).rows();
    assert_eq!([seen(1, 0), seen(2, 30 * DAY), seen(3, 10)], ["1", "1; 2", "1; 2; 3"]);
    assert_eq!([seen(4, 3 * DAY), seen(5, 3 * DAY)], ["1; 2; 3; 4", "2; 4; 5"]);
}

#[test]
fn receipt_counts_the_dropped_rows_and_the_host_is_warned_once() {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let theirs = Arc::clone(&warnings);
    let builder =
        Engine::builder().on_warning(move |warning| theirs.lock().unwrap().push(warning.to_owned()));
    let fixture = built(builder, &stream("maxAhead: 1d"));
    assert_eq!(fixture.engine.send(rows("", &[100])).dropped().total(), 0);
    let bad = || rows("", &[1, 2]).insert("t", json!({"x": 0})).insert("t", json!({"ts": "2999-01-01"}));
    for transaction in [bad().idempotency_key("k"), bad().idempotency_key("k"), bad()] {
        let dropped = fixture.engine.send(transaction).dropped();
        assert_eq!((dropped.late, dropped.untimed, dropped.ahead), (2, 1, 1));
    }
    assert_eq!(
        *warnings.lock().unwrap(),
        [
            "dataset `t` dropped a late row at 2026-03-01T09:00:01Z, and 3 more; the watermark is 2026-03-01T09:01:40Z"
        ]
    );
}

#[test]
fn dropped_rows_go_to_the_bag_that_is_named() {
    let fixture = document(&stream("late: strays"));
    after(&fixture, rows("a", &[100]));
    after(&fixture, rows("a", &[1, 101]).insert("t", json!({"x": 2})));
    fixture.install("views: {lost: {from: strays, pipe: {op: project, select: [ts, x]}}}").unwrap();
    assert_eq!(
        (fixture.rows(), fixture.shows("lost")),
        ("100; 101".into(), "2026-03-01T09:00:01Z 1; null 2".into())
    );
    fixture.engine.drop_view("lost").unwrap();
    assert_eq!(fixture.engine.drop_dataset("strays").unwrap_err().code(), Code::InUse);
}

#[test]
fn bag_for_late_rows_that_could_lose_them_is_refused() {
    for (rest, words) in [
        ("late: t}}}", "can have no `key`"),
        ("late: u}}, u: {key: id}}", "can have no `key`"),
        ("late: main}}}, from: t", "name of a view"),
    ] {
        let error = refusal(&format!("{{datasets: {{t: {{time: {{field: ts, {rest}}}"));
        assert!(error.message().contains(words), "{error}");
    }
}
