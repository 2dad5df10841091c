//! Sending without waiting, and taking events without blocking.

use std::sync::{Arc, Barrier};

use futures_lite::{StreamExt, future};
use serde_json::json;
use tallyflow::{Code, Engine, EngineBuilder, Pipeline, Transaction};

fn start(builder: EngineBuilder, document: &str) -> Engine {
    let engine = builder.build().unwrap();
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    engine
}

fn row(x: i64) -> Transaction {
    Transaction::new().insert("t", json!({"x": x}))
}

#[test]
fn sent_transactions_are_applied_in_order_and_before_a_later_read() {
    let engine = start(Engine::builder().queue(2), "from: t");
    let receipts = Vec::from_iter((0..50).map(|x| engine.send(row(x))));
    assert!(engine.view("main").unwrap().read::<(i64,)>().unwrap().into_iter().eq((0..50).map(|x| (x,))));
    assert!(receipts.into_iter().map(|receipt| receipt.wait().unwrap()).eq(1..=50));
}

#[test]
fn a_full_queue_gives_the_transaction_back() {
    let barrier = Arc::new(Barrier::new(2));
    let theirs = Arc::clone(&barrier);
    let builder = Engine::builder().queue(2).function("stall", 1, move |x| {
        if x[0] == 0.into() {
            theirs.wait();
            theirs.wait();
        }
        Ok(true)
    });
    let engine = start(builder, "{from: t, pipe: {op: filter, where: stall(x)}}");
    engine.send(row(0));
    barrier.wait();
    let [first, second, third] = [1, 2, 3].map(|x| engine.try_send(row(x)));
    barrier.wait();
    assert_eq!([first, second].map(|receipt| receipt.unwrap().wait().unwrap()), [2, 3]);
    assert_eq!((engine.flush().unwrap(), engine.commit(third.unwrap_err()).unwrap()), (3, 4));
}

#[test]
fn a_refusal_is_reported_once_by_its_receipt_or_else_by_flush() {
    let engine = start(Engine::builder(), "from: t");
    let bad = || Transaction::new().insert("nowhere", json!({"x": 1}));
    assert_eq!(future::block_on(engine.send(bad())).unwrap_err().code(), Code::UnknownDataset);
    assert_eq!(engine.flush().unwrap(), 0);
    [bad(), row(1)].into_iter().for_each(|transaction| _ = engine.send(transaction));
    assert_eq!(engine.flush().unwrap_err().code(), Code::UnknownDataset);
    assert_eq!(engine.flush().unwrap(), 1);
}

#[test]
fn what_was_sent_is_applied_before_the_engine_stops() {
    let engine = start(Engine::builder(), "from: t");
    let last = (0..100).map(|x| engine.send(row(x))).reduce(|_, later| later).unwrap();
    drop(engine);
    assert_eq!(last.wait().unwrap(), 100);
}

#[test]
fn a_stream_wakes_for_each_event_and_ends_with_its_view() {
    let engine = start(Engine::builder(), "from: t");
    let mut events = engine.subscribe("main").unwrap().into_stream();
    assert!(future::block_on(events.next()).unwrap().is_snapshot());
    assert!(future::block_on(future::poll_once(events.next())).is_none());
    let consumer =
        std::thread::spawn(|| future::block_on(events.map(|event| event.version()).collect::<Vec<_>>()));
    (0..20).for_each(|x| _ = engine.commit(row(x)).unwrap());
    engine.drop_view("main").unwrap();
    assert_eq!(consumer.join().unwrap(), Vec::from_iter(1..=20));
}

#[test]
fn an_idle_engine_frees_the_group_of_a_subscriber_that_goes() {
    let engine = start(
        Engine::builder(),
        "{from: t, pipe: {op: aggregate, keys: x, aggs: {fn: sum, expr: 1 / x}, regime: lazy}}",
    );
    engine.commit(row(0).insert("t", json!({"x": 1}))).unwrap();
    let [healthy, failing] =
        [1, 0].map(|x| engine.view("main").unwrap().matching("x", x).subscribe().unwrap());
    assert!(healthy.try_iter().last().unwrap().errors().is_some());
    drop(failing);
    assert!(healthy.recv_timeout(std::time::Duration::from_secs(60)).unwrap().unwrap().errors().is_none());
}

fn logged(offset: i64, dataset: &str) -> Transaction {
    Transaction::new().insert(dataset, json!({"x": offset})).position("log", offset)
}

#[test]
fn position_never_passes_a_refused_transaction_until_the_host_knows() {
    let engine = start(Engine::builder(), "from: t");
    for (offset, dataset) in [(1, "t"), (2, "nowhere"), (3, "t")] {
        engine.send(logged(offset, dataset));
    }
    engine.send(row(9).position("other", 1));
    let refusal = engine.flush().unwrap_err();
    assert_eq!(refusal.code(), Code::UnknownDataset);
    assert!(refusal.message().starts_with("producer `log` at position 2: change 1"), "{refusal}");
    assert_eq!(engine.position("log").unwrap(), Some(1.into()));

    engine.send(logged(2, "t"));
    assert_eq!(engine.flush().unwrap(), 3);
    assert_eq!(engine.view("main").unwrap().read::<(i64,)>().unwrap(), [(1,), (9,), (2,)]);
}

#[test]
fn transaction_that_was_queued_before_the_host_knew_is_refused_all_the_same() {
    let barrier = Arc::new(Barrier::new(2));
    let theirs = Arc::clone(&barrier);
    let builder = Engine::builder().function("stall", 1, move |x| {
        if x[0] == 0.into() {
            theirs.wait();
        }
        Ok(true)
    });
    let engine = start(builder, "{from: t, pipe: {op: filter, where: stall(x)}}");
    let [refused, _, queued] = [logged(1, "nowhere"), row(0), logged(2, "t")].map(|it| engine.send(it));
    refused.wait().unwrap_err();
    barrier.wait();
    let refusal = queued.wait().unwrap_err();
    assert!(
        refusal.code() == Code::ProducerBlocked && refusal.message().contains("at position 1"),
        "{refusal}"
    );
    assert_eq!(engine.commit(logged(1, "t")).unwrap(), 2);
}

#[test]
fn commit_is_refused_once_for_a_producer_whose_refusal_is_unread() {
    let engine = start(Engine::builder(), "from: t");
    let _unread = engine.send(logged(1, "nowhere"));
    assert_eq!(engine.commit(logged(2, "t")).unwrap_err().code(), Code::ProducerBlocked);
    assert_eq!(engine.commit(logged(1, "t")).unwrap(), 1);
}

#[test]
fn idempotency_key_is_refused_for_other_changes() {
    let engine = start(Engine::builder(), "from: t");
    let commit = |row: &str| {
        let change = format!(r#"{{"op": "insert", "dataset": "t", "row": {row}}}"#);
        engine.commit(Transaction::from_json(&change).unwrap().idempotency_key("k"))
    };
    assert_eq!(commit(r#"{"a": 1, "b": 2.5}"#).unwrap(), 1);
    assert_eq!(commit(r#"{ "b":2.5,"a":1 }"#).unwrap(), 1);
    for other in [r#"{"a": 2.5, "b": 1}"#, r#"{"a": 1, "b": "2.5"}"#, r#"{"a": 1}"#] {
        assert_eq!(commit(other).unwrap_err().code(), Code::KeyReused, "{other}");
    }
    assert_eq!(engine.version().unwrap(), 1);
}
