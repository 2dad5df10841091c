//! `now()`, and streams whose time goes on with the machine's clock.

use std::time::Duration;

use serde_json::json;
use tallyflow::{Code, Engine, Pipeline, Timestamp, Transaction, Value};

use crate::support::{Fixture, at, built, document, refusal, typed};

const PATIENCE: Duration = Duration::from_secs(20);

fn overdue() -> Fixture {
    typed("due: timestamp", "{op: filter, where: due < now()}, {op: project, select: id}")
}

#[test]
fn a_view_starts_at_the_machines_time_and_that_takes_no_version() {
    let fixture = overdue();
    assert_eq!(
        fixture.try_insert(r#"[{"id": 1, "due": "2001-01-01"}, {"id": 2, "due": "2901-01-01"}]"#).unwrap(),
        1
    );
    assert_eq!(fixture.rows(), "1");
}

#[test]
fn a_move_of_the_clock_costs_only_the_rows_that_it_passes() {
    let in_sql = "{datasets: {t: {key: id, columns: {due: timestamp}}}, sql: select id from t where due < now() - interval '1s'}";
    for (fixture, lag) in [(overdue(), 0), (document(in_sql), 1)] {
        fixture.engine.set_now(at(lag)).unwrap();
        fixture.fill(5_000, |id| json!({"id": id, "due": at(id)}));
        let work = || {
            let stages = fixture.engine.stats().unwrap().views.remove(0).stages;
            stages
                .iter()
                .map(|stage| stage.rows_touched + stage.cells_evaluated + stage.rows_out)
                .sum::<u64>()
        };
        let before = work();
        fixture.engine.set_now(at(3 + lag)).unwrap();
        assert_eq!(fixture.rows(), "0; 1; 2");
        fixture.engine.set_now(at(1 + lag)).unwrap();
        assert_eq!(fixture.rows(), "0");
        assert!((5..60).contains(&(work() - before)), "{}", work() - before);
    }
}

#[test]
fn a_statement_has_the_hosts_time_once_there_is_one() {
    let engine = Engine::builder().build_inline().unwrap();
    let value = |query| engine.sql(query, &[]).unwrap().rows[0].values().next().unwrap();
    assert!(value("select now()") > Value::from(Timestamp::parse("2025-01-01T00:00:00Z").unwrap()));
    assert_eq!(engine.version().unwrap(), 0);
    engine.set_now(at(0)).unwrap();
    assert_eq!(value("select current_timestamp"), at(0).into());
    assert_eq!(value("select current_date").to_string(), "2026-03-01");
    engine.sql("create table log (at timestamptz)", &[]).unwrap();
    engine.sql("insert into log values (now())", &[]).unwrap();
    assert_eq!(value("select count(*) from log where at = now()"), 1.into());

    let late = engine.watch("select count(*) from log where at < now()", &[]).unwrap();
    engine.set_now(at(1)).unwrap();
    assert_eq!(late.try_iter().last().unwrap().changes()[0].row().get("count"), Some(1.into()));
}

#[test]
fn the_clock_is_no_dataset_of_the_users() {
    let fixture = overdue();
    let listing = fixture.engine.list().unwrap();
    assert_eq!((listing.datasets.len(), &listing.views[0].inputs[..]), (1, &["t".to_owned()][..]));
    assert_eq!(
        fixture.engine.commit(Transaction::new().clear("now()")).unwrap_err().code(),
        Code::UnknownDataset
    );
    assert_eq!(refusal("datasets: {'now()': {}}").code(), Code::NameClash);
}

#[test]
fn a_view_over_one_that_reads_the_clock_waits_for_its_columns() {
    let fixture = overdue();
    fixture.install("views: {due: {from: t, pipe: {op: filter, where: due < now()}}, main: {from: due, pipe: {op: project, select: x}}}").unwrap();
    assert_eq!(fixture.rows(), "");
    assert_eq!(fixture.insert(r#"{"id": 1, "due": "2001-01-01", "x": 5}"#).rows(), "5");
}

#[test]
fn a_hosts_own_now_wins() {
    let builder = Engine::builder().function("now", 0, |_| Ok(7));
    let fixture = built(builder, "{from: t, pipe: {op: project, select: {as: y, expr: now()}}}");
    assert_eq!(fixture.insert(r#"{"x": 1}"#).rows(), "7");
}

#[test]
fn the_machines_clock_is_followed_only_while_a_view_reads_it() {
    let engine = Engine::builder().follow_machine_clock().build().unwrap();
    let install = |document| engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    install("views: {ticking: {sql: select now()}, still: {sql: select 'now()'}}");
    let events = engine.subscribe("ticking").unwrap();
    let times = [0; 3].map(|_| events.recv_timeout(PATIENCE).unwrap().unwrap().changes()[0].row().get("now"));
    assert!(times[0] < times[1] && times[1] < times[2], "{times:?}");

    engine.drop_view("ticking").unwrap();
    let version = engine.version().unwrap();
    std::thread::sleep(Duration::from_millis(1_500));
    assert_eq!(engine.version().unwrap(), version);
}

#[test]
fn the_last_window_of_a_silent_stream_closes() {
    let engine = Engine::builder().build().unwrap();
    let document = "
        datasets: {t: {time: {field: ts, lateness: 100ms, advanceAfter: 50ms, producers: [never]}}}
        from: t
        emit: final
        pipe: [{op: timeBucket, field: ts, interval: 200ms, as: start}, {op: aggregate, keys: start, aggs: {fn: count}}]";
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    let events = engine.subscribe("main").unwrap();
    let start = std::time::Instant::now();
    engine.commit(Transaction::new().insert("t", json!({"ts": at(0)}))).unwrap();

    let sent = std::iter::from_fn(|| events.recv_timeout(PATIENCE).unwrap())
        .find(|event| !event.changes().is_empty());
    assert_eq!(sent.unwrap().changes()[0].row().get("count"), Some(1.into()));
    assert!(start.elapsed() >= Duration::from_millis(300));
}
