//! A cluster on loopback, whose processes are threads here. The command's tests have real ones, and kill them.

use std::io::Write;
use std::net::TcpStream;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;
use tallyflow::extend::{Aggregate, Compiled, Compiler, Failure};
use tallyflow::{Code, Engine, EngineBuilder, Limits, Pipeline, Result, Transaction};

use crate::loopback::free_address;

fn work(builder: EngineBuilder, addresses: &[String], process: usize) -> JoinHandle<Result<()>> {
    let builder = builder.cluster(addresses);
    thread::spawn(move || builder.work(process))
}

fn extended() -> EngineBuilder {
    Engine::builder()
        .function("twice", 1, |arguments| Ok(arguments[0].as_f64().map(|x| x as i64 * 2)))
        .aggregate("smallest", Aggregate::over_ints(|sorted| Ok(sorted[0])))
        .window_function("width", |frame, _| Ok(frame.len() as i64))
        .key_order("backwards", |value| Ok(value.as_f64().map(|x| -x)))
}

fn fill(count: i64, row: impl Fn(i64) -> serde_json::Value) -> Transaction {
    (0..count).fold(Transaction::new(), |transaction, id| transaction.insert("t", row(id)))
}

#[test]
fn registered_code_runs_in_every_process_and_all_end_with_the_engine() {
    let addresses = [(); 3].map(|()| free_address());
    let workers = [2, 1].map(|process| work(extended(), &addresses, process));
    let engine = extended().cluster(&addresses).workers(2).build().unwrap();
    let document = "
        datasets: {t: {key: id, columns: {g: {type: int, order: backwards}}}}
        from: t
        pipe:
          - {op: compute, as: x, expr: twice(id)}
          - {op: window, partitionBy: g, orderBy: id, fn: width, field: x, as: width}
          - {op: aggregate, keys: g, aggs: [{fn: smallest, field: x}, {fn: max, field: width}]}";
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    engine.commit(fill(100, |id| json!({"id": id, "g": id % 20}))).unwrap();
    let rows: Vec<(i64, i64, i64)> = engine.view("main").unwrap().read().unwrap();
    assert_eq!(rows, Vec::from_iter((0..20).rev().map(|g| (g, 2 * g, 5))));
    drop(engine);
    workers.into_iter().for_each(|worker| worker.join().unwrap().unwrap());
}

#[test]
fn process_that_is_busy_for_longer_than_a_frozen_one_is_waited_for_is_not_lost() {
    let slow = || {
        let first_call = std::sync::Once::new();
        Engine::builder().function("slowly", 1, move |arguments| {
            first_call.call_once(|| thread::sleep(Duration::from_secs(12)));
            Ok(arguments[0].clone())
        })
    };
    let addresses = [(); 2].map(|()| free_address());
    let worker = work(slow(), &addresses, 1);
    let engine = slow().cluster(&addresses).build().unwrap();
    let document = "{datasets: {t: {key: id}}, from: t, pipe: {op: compute, as: x, expr: slowly(id)}}";
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    engine.commit(fill(20, |id| json!({"id": id}))).unwrap();
    let rows: Vec<(i64, i64)> = engine.view("main").unwrap().read().unwrap();
    assert_eq!(rows, Vec::from_iter((0..20).map(|id| (id, id))));
    drop(engine);
    worker.join().unwrap().unwrap();
}

#[test]
fn large_messages_cross_whole_and_the_limits_are_those_of_the_first_process() {
    let (addresses, mut limits) = ([(); 3].map(|()| free_address()), Limits::default());
    let _workers = [1, 2].map(|process| work(Engine::builder(), &addresses, process));
    limits.row_bytes = 30_000;
    let engine = Engine::builder().cluster(&addresses).limits(limits).build().unwrap();
    let document = "{datasets: {t: {key: id}}, views: {all: {from: t}, long: {from: t, pipe: {op: compute, as: y, expr: 'concat(x, x)'}}}}";
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    let text = |id: i64| format!("{id:04}").repeat(5_000);
    engine.commit(fill(300, |id| json!({"id": id, "x": text(id)}))).unwrap();
    let rows: Vec<(i64, String)> = engine.view("all").unwrap().read().unwrap();
    assert!(rows == Vec::from_iter((0..300).map(|id| (id, text(id)))));
    assert_eq!(engine.view("long").unwrap().snapshot().unwrap_err().view_errors().unwrap().count(), 300);
}

#[test]
fn process_with_other_functions_is_refused_at_both_ends() {
    let other_arity = Engine::builder().function("twice", 2, |_| Ok(0));
    for (theirs, words) in [(Engine::builder(), "has not registered"), (other_arity, "`twice` of arity 2")] {
        let addresses = [free_address(), free_address()];
        let worker = work(theirs, &addresses, 1);
        let refusal =
            Engine::builder().function("twice", 1, |_| Ok(0)).cluster(&addresses).build().unwrap_err();
        assert!(
            refusal.message().starts_with("process 1 of the cluster is refused")
                && refusal.message().contains(words),
            "{refusal}"
        );
        assert_eq!(
            (refusal.code(), worker.join().unwrap().unwrap_err().code()),
            (Code::Cluster, Code::Cluster)
        );
    }
}

#[test]
fn process_that_never_comes_is_named() {
    let addresses = [free_address(), free_address()];
    let builder = Engine::builder().cluster(&addresses).cluster_timeout(Duration::from_millis(50));
    let message = builder.clone().build().unwrap_err().to_string();
    assert_eq!(message, format!("process 1 ({}) did not join the cluster within 50ms", addresses[1]));
    assert!(
        builder
            .work(1)
            .unwrap_err()
            .message()
            .starts_with(&format!("process 0 ({}) did not join", addresses[0]))
    );
}

#[test]
fn stray_caller_does_not_spoil_the_start() {
    let addresses = [free_address(), free_address()];
    let builder = Engine::builder().cluster(&addresses);
    let engine = thread::spawn(move || builder.build());
    let mut stray = std::iter::repeat_with(|| TcpStream::connect(&addresses[0])).flatten().next().unwrap();
    stray.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let worker = work(Engine::builder(), &addresses, 1);
    assert_eq!(engine.join().unwrap().unwrap().commit(Transaction::new()).unwrap(), 1);
    worker.join().unwrap().unwrap();
}

#[test]
fn settings_that_cannot_work_are_refused_before_any_wait() {
    struct Same;
    impl Compiler for Same {
        fn compile(&self, text: &str) -> Result<Compiled, Failure> {
            Ok(Compiled::built_in(text))
        }
    }
    let (one, other) = (&*free_address(), &*free_address());
    let pair = || Engine::builder().cluster([one, other]);
    let refusals = [
        (Engine::builder().cluster([one]).build().map(drop), "at least two"),
        (
            Engine::builder().cluster([one, "localhost"]).build().map(drop),
            "`localhost` is not a host and a port",
        ),
        (Engine::builder().cluster([one, one]).build().map(drop), "two processes"),
        (pair().compiler(Same).build().map(drop), "`compiler`"),
        (pair().build_inline().map(drop), "calling thread"),
        (pair().work(0), "count from 1"),
        (pair().work(2), "no process 2"),
        (Engine::builder().work(1), "at least two"),
        (extended().key_order("twice", |_| Ok(0)).build().map(drop), "already registered"),
    ];
    for (outcome, words) in refusals {
        assert!(outcome.as_ref().is_err_and(|error| error.message().contains(words)), "{words}: {outcome:?}");
    }
}
