//! Statements: their parameters, their answers, and how they share an engine with its other work.

use std::thread;

use serde_json::json;
use tallyflow::{Code, Date, Engine, Limits, Statement, Value};

use super::{after, shown};
use crate::support::{Fixture, document, drain};

#[test]
fn an_answer_says_what_was_done() {
    let fixture = after("create table t (id int primary key, x int)");
    let done = |statement| {
        let answer = fixture.engine.sql(statement, &[]).unwrap();
        (answer.command, answer.version, answer.count, shown(&answer.rows))
    };
    assert_eq!(done("insert into t values (1, 1), (2, 2)"), ("insert", 1, 2, String::new()));
    assert_eq!(done("update t set x = -x where x > 1 returning x"), ("update", 2, 1, "-2".into()));
    assert_eq!(done("delete from t where id = 9"), ("delete", 2, 0, String::new()));
    assert_eq!(done("select sum(x) from t"), ("select", 2, 1, "-1".into()));
    assert_eq!(done("drop table t"), ("drop table", 3, 0, String::new()));
}

#[test]
fn a_parameter_is_a_value_and_never_text_of_the_statement() {
    let fixture = after("create table t (day date primary key, note text)");
    let note = Value::from("'); drop table t; --");
    fixture.engine.sql("insert into t values ($1, $2)", &["2026-03-01".into(), note.clone()]).unwrap();
    let day = Value::from(Date::parse("2026-03-01").unwrap());
    assert_eq!(fixture.select_with("select note from t where day = $1", &[day]), note.to_string());
    let days = Value::from_iter(["2026-03-01".into(), "2026-03-02".into()]);
    assert_eq!(
        fixture.select_with("select count(*) from t where day = any($1) limit $2", &[days, 1.into()]),
        "1"
    );
    assert_eq!(
        fixture.engine.sql("select $1", &[1.into(), 2.into()]).unwrap_err().code(),
        Code::InvalidParameter
    );
}

#[test]
fn a_statement_is_one_transaction_and_a_refused_one_leaves_no_trace() {
    let fixture = after(
        "create table t (id int primary key, x int not null); create view main as select sum(x) from t",
    );
    let events = fixture.main().subscribe().unwrap();
    fixture.run("insert into t select n, n from generate_series(1, 100) n; update t set id = id + 1, x = 1");
    assert_eq!(drain(&events).len(), 3);
    for (statement, code) in [
        ("update t set x = nullif(id, 50)", Code::InvalidChange),
        ("update t set x = 1 / (id - 50)", Code::DivisionByZero),
        ("insert into t select id + 99, 1 from t", Code::DuplicateKey),
        ("delete from main", Code::InvalidChange),
    ] {
        assert_eq!(fixture.refusal(statement).code(), code, "{statement}");
    }
    assert_eq!(
        (fixture.engine.version().unwrap(), fixture.rows(), drain(&events).len()),
        (2, "100".into(), 0)
    );
    assert_eq!(fixture.engine.stats().unwrap().views.len(), 1);
}

#[test]
fn an_open_dataset_takes_new_columns_and_keeps_those_that_are_not_set() {
    let fixture = document("{datasets: {t: {key: id}}, from: t}");
    fixture
        .run("insert into t (id, a) values (1, 'x'); update t set b = 2")
        .insert(r#"{"id": 2, "c": true}"#);
    fixture.run("insert into t (id, a) values (2, 'y') on conflict (id) do update set a = excluded.a");
    assert_eq!(fixture.rows(), "1 x 2 null; 2 y null true");
}

#[test]
fn writers_that_race_lose_no_update() {
    let engine = Engine::builder().workers(2).slice_rows(3).build().unwrap();
    engine.sql("create table t (id int primary key, g int, n int)", &[]).unwrap();
    engine.sql("insert into t select n, n % 2, 0 from generate_series(1, 20) n", &[]).unwrap();
    thread::scope(|scope| {
        for statement in [
            "update t set n = n + 1 where g = 1",
            "update t set n = n + 1",
            "update t set n = n + 1 where id = 1",
        ] {
            let engine = &engine;
            scope.spawn(move || (0..15).for_each(|_| drop(engine.sql(statement, &[]).unwrap())));
        }
    });
    assert_eq!(shown(&engine.sql("select n from t where id <= 3", &[]).unwrap().rows), "45; 15; 30");
}

fn large(builder: tallyflow::EngineBuilder) -> Fixture {
    let fixture = Fixture { engine: builder.build_inline().unwrap() };
    fixture.run("create table t (id int primary key, x int)").fill(2_000, |id| json!({"id": id, "x": 1}));
    fixture
}

#[test]
fn a_query_lets_writes_pass_and_is_as_of_one_version() {
    let fixture = large(Engine::builder().slice_rows(50));
    let statement = Statement::new("select count(*), sum(x) from t", &[], &Limits::default()).unwrap();
    let mut running = fixture.engine.start_sql(&statement);
    let mut written = 0;
    let answer = loop {
        match running.try_wait().unwrap() {
            Some(answer) => break answer,
            None => written += 1,
        }
        fixture.insert(&format!(r#"{{"id": {}, "x": 2}}"#, -written));
        assert!(fixture.engine.list().unwrap().views.is_empty());
    };
    assert!(written > 5);
    assert_eq!(
        (shown(&answer.rows), answer.version),
        (format!("{} {}", 2_000 + written, 2_000 + 2 * written), 1 + written as u64)
    );
}

#[test]
fn a_query_that_is_dropped_leaves_nothing_whenever_that_is() {
    let fixture = large(Engine::builder().slice_rows(500));
    let before = fixture.engine.counters().unwrap().bytes;
    let statement =
        Statement::new("select id, rank() over (order by id desc) from t", &[], &Limits::default()).unwrap();
    for steps in 0..40 {
        let mut running = fixture.engine.start_sql(&statement);
        assert!(running.try_wait().unwrap().is_none());
        (0..steps).for_each(|_| drop(fixture.engine.version()));
        drop(running);
        (0..10).for_each(|_| drop(fixture.engine.version()));
        assert_eq!(
            (fixture.engine.stats().unwrap().views.len(), fixture.engine.counters().unwrap().bytes),
            (0, before)
        );
    }
    fixture.run("drop table t");
}

#[test]
fn a_query_that_outgrows_the_memory_is_refused_and_the_views_go_on() {
    let mut limits = Limits::default();
    limits.memory_bytes = 4 << 20;
    let fixture = large(Engine::builder().limits(limits));
    fixture.run("create view main as select sum(x) from t");
    assert_eq!(fixture.refusal("select a.id, b.id from t a, t b").code(), Code::MemoryLimit);
    assert_eq!(fixture.run("delete from t where id >= 10").rows(), "10");
}
