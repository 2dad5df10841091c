//! Datasets whose rows expire.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;
use tallyflow::{Code, Engine, Pipeline, Transaction};

use crate::support::{at, document};

const SLIDING: &str = "{datasets: {t: {key: id, expire: {field: seen, after: 10s, maxAhead: 1h}}}, from: t, pipe: {op: project, select: id}}";

fn seen(id: i64, seconds: i64) -> String {
    json!({"id": id, "seen": at(seconds).to_string()}).to_string()
}

#[test]
fn update_of_an_absent_key_does_not_move_the_time() {
    let fixture = document(SLIDING);
    fixture.insert(&seen(1, 0)).insert(&seen(2, 0));
    assert_eq!(fixture.update(&seen(3, 100)).rows(), "1; 2");
    assert_eq!(fixture.update(&seen(2, 100)).rows(), "2");
}

#[test]
fn wild_time_is_dropped_until_an_advance_allows_it() {
    let fixture = document(SLIDING);
    let wild = 30_000_000_000;
    assert_eq!(fixture.insert(&seen(1, 0)).insert(&seen(2, wild)).update(&seen(1, wild)).rows(), "1");
    assert_eq!(fixture.engine.stats().unwrap().datasets[0].dropped_ahead, 2);
    fixture.engine.commit(Transaction::new().advance("t", at(wild))).unwrap();
    assert_eq!(fixture.rows(), "");
    assert_eq!(fixture.insert(&seen(3, wild + 3_600)).rows(), "3");
}

#[test]
fn update_that_leaps_ahead_expires_nothing_until_another_agrees() {
    let fixture = document(SLIDING);
    fixture.insert(&seen(1, 0)).insert(&seen(2, 0)).insert(&seen(3, 0));
    assert_eq!(fixture.update(&seen(1, 9_000)).rows(), "1; 2; 3");
    assert_eq!(fixture.update(&seen(2, 9_001)).rows(), "1; 2");
}

#[test]
fn value_that_is_no_time_is_refused() {
    let error = document(SLIDING).try_insert(r#"{"id": 1, "seen": 1772355600}"#).unwrap_err();
    assert_eq!(
        (error.code(), error.message()),
        (Code::WrongType, "change 1: column `seen`: the int 1772355600 is not a time")
    );
}

#[test]
fn rows_that_expire_over_many_ticks_make_one_event_and_no_passing_error() {
    let fixture = document(
        "{datasets: {t: {columns: {seen: timestamp}, expire: {field: seen, after: 10s}}}, from: t,
          pipe: [{op: aggregate, aggs: {fn: count}}, {op: assert, expr: count = 1 or count = 40000}]}",
    );
    fixture.fill(40_000, |id| json!({"seen": at(id % 3).to_string()}));
    let events = fixture.main().subscribe().unwrap();
    fixture.insert(&json!({"seen": at(100).to_string()}).to_string());
    let expected =
        r#"{"view":"main","version":2,"changes":[{"op":"edit","old":{"count":40000},"row":{"count":1}}]}"#;
    assert_eq!(crate::support::drain(&events)[1..], [expected]);
    assert!(fixture.engine.stats().unwrap().datasets[0].bytes < 2_000);
}

#[test]
fn sliding_dataset_equals_a_plain_map_under_random_changes_and_restarts() {
    for seed in 0..12 {
        let (rng, folder) = (&mut Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let (mut rows, mut greatest) = (BTreeMap::<i64, Option<i64>>::new(), i64::MIN);
        for round in 0..4 {
            let engine = Engine::builder().workers(rng.usize(1..4)).dir(folder.path()).build().unwrap();
            engine.install(&Pipeline::from_yaml(SLIDING).unwrap()).unwrap();
            for now in round * 40..(round + 1) * 40 {
                let ids: Vec<(i64,)> = engine.view("main").unwrap().read().unwrap();
                assert!(ids.iter().map(|(id,)| id).eq(rows.keys()), "seed {seed} at {now}");
                let mut transaction = Transaction::new();
                for _ in 0..rng.usize(..4) {
                    let (id, time, op) = (
                        rng.i64(0..12),
                        Some(now + rng.i64(-15..5)).filter(|_| rng.u8(..8) > 0),
                        rng.u8(..5),
                    );
                    let row = json!({"id": id, "seen": time.map(|time| at(time).to_string())});
                    transaction =
                        [Transaction::delete, Transaction::update, Transaction::update, Transaction::insert]
                            [op.min(3) as usize](transaction, "t", row);
                    if op == 0 {
                        rows.remove(&id);
                    } else if op > 2 || rows.contains_key(&id) {
                        rows.insert(id, time);
                        greatest = greatest.max(time.unwrap_or(i64::MIN));
                    }
                }
                rows.retain(|_, time| time.is_none_or(|time| time >= greatest - 10));
                engine.commit(transaction).unwrap();
            }
        }
    }
}
