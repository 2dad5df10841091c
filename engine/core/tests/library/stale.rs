//! A dataset that follows a source equals it, or says that it does not.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tallyflow::extend::Failure;
use tallyflow::source::{Feed, Following, Opened, Reader, Request, Source};
use tallyflow::{Code, Engine, Event, Pipeline, Subscription, Transaction, Value};

/// A log of numbers, of which one that is negative cannot be read.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<i64>>>);

struct LogReader {
    log: Log,
    request: Request,
    taken: usize,
}

impl Source for Log {
    fn open(&self, request: Request) -> Result<Opened, Failure> {
        let taken = request.position().and_then(Value::as_f64).unwrap_or(0.0) as usize;
        Ok(Opened::Reader(Box::new(LogReader { log: self.clone(), request, taken })))
    }
}

impl LogReader {
    fn rest(&mut self) -> Result<Transaction, Failure> {
        let mut rest = Transaction::new();
        for x in &self.log.0.lock().unwrap()[self.taken..] {
            if *x < 0 {
                return Err(format!("{x} is negative").into());
            }
            self.taken += 1;
            rest = self.request.remember(rest.insert("t", json!({"x": x})), self.taken as i64);
        }
        Ok(rest)
    }
}

impl Reader for LogReader {
    fn owns_datasets(&self) -> bool {
        true
    }

    fn load(&mut self, _: &Feed<'_>, transaction: &mut Transaction) -> Result<(), Failure> {
        *transaction = std::mem::take(transaction).then(self.rest()?);
        Ok(())
    }

    fn follow(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        while self.request.wait(Duration::from_millis(5)) {
            feed.commit(self.rest()?)?;
        }
        Ok(())
    }
}

impl Log {
    fn set(&self, numbers: &[i64]) {
        *self.0.lock().unwrap() = numbers.into();
    }
}

const DOCUMENT: &str = "
datasets: {t: {source: {log: here}}}
views:
  rows: {from: t}
  above: {from: u, pipe: {op: union, dataset: rows}}
  apart: {from: u}
  failed: {from: t, pipe: {op: compute, as: y, expr: x / 0}}
";

fn start() -> (Log, Engine, Following) {
    let (log, pipeline) = (Log::default(), Pipeline::from_yaml(DOCUMENT).unwrap());
    log.set(&[1]);
    let engine = Engine::builder().source("log", log.clone()).build().unwrap();
    engine.install(&pipeline).unwrap();
    let following = engine.intake(&pipeline).follow(Transaction::new()).unwrap();
    (log, engine, following)
}

#[track_caller]
fn next(events: &Subscription, is_wanted: impl Fn(&Event) -> bool) -> Event {
    let mut events = std::iter::from_fn(|| events.recv_timeout(Duration::from_secs(60)).unwrap());
    events.find(is_wanted).expect("it comes")
}

#[test]
fn every_view_over_a_failed_source_is_stale_until_it_heals_by_itself() {
    let (log, engine, _following) = start();
    let (events, failures) = (engine.subscribe("above").unwrap(), engine.subscribe("failed").unwrap());
    log.set(&[1, 2, -3]);
    let stale = next(&events, |event| !event.stale().is_empty()).stale().to_vec();
    assert_eq!((&*stale[0].dataset, &*stale[0].reason), ("t", "-3 is negative"));
    assert!(next(&failures, |event| event.stale() == stale).errors().is_some());

    let read = |view| engine.view(view).unwrap().snapshot();
    assert_eq!((read("above").unwrap().stale, read("apart").unwrap().stale), (stale.clone(), Vec::new()));
    assert_eq!(read("failed").unwrap_err().stale(), stale);
    assert_eq!(engine.list().unwrap().datasets[0].stale.as_slice(), stale);
    engine.commit(Transaction::new().insert("u", json!({"x": 9}))).unwrap();
    assert!(next(&events, |_| true).to_string().contains(r#""stale":[{"dataset":"t","since":"20"#));
    let confined = engine.view("rows").unwrap().confined().snapshot().unwrap();
    assert!(!confined.stale[0].reason.contains("-3"));

    log.set(&[1, 2, 3]);
    next(&events, |event| event.stale().is_empty());
    assert_eq!(read("rows").unwrap().deserialize::<(i64,)>().unwrap(), [(1,), (2,), (3,)]);
}

#[test]
fn dataset_that_is_no_longer_followed_is_stale_until_it_is_declared_without_its_source() {
    let (_log, engine, following) = start();
    let write = || engine.commit(Transaction::new().insert("t", json!({"x": 5})));
    assert_eq!(write().unwrap_err().code(), Code::InUse);
    assert_eq!(engine.commit(Transaction::new().clear("t")).unwrap_err().code(), Code::InUse);
    drop(following);
    let stale = || engine.view("rows").unwrap().snapshot().unwrap().stale;
    assert_eq!((&*stale()[0].reason, write().is_err()), ("its source is no longer followed", true));

    engine.intake(&Pipeline::from_yaml("datasets: {t: {}}").unwrap()).load(Transaction::new()).unwrap();
    assert_eq!((stale(), write().is_ok()), (Vec::new(), true));
}

#[test]
fn subscriber_that_resumes_or_lags_learns_whether_the_view_is_stale_now() {
    let (log, engine, _following) = start();
    let rows = engine.view("rows").unwrap();
    let resume =
        |event: &Event| rows.clone().resumable(Some(&event.id().unwrap().to_string())).subscribe().unwrap();
    let (events, slow) =
        (rows.clone().resumable(None).subscribe().unwrap(), rows.clone().buffer(1).subscribe().unwrap());
    let snapshot = next(&events, |_| true);
    log.set(&[1, -2]);
    let stale = next(&events, |event| !event.stale().is_empty());
    assert_eq!(resume(&snapshot).try_recv().unwrap().stale(), stale.stale());
    assert_eq!(slow.try_iter().last().unwrap().stale(), stale.stale());

    log.set(&[1]);
    next(&events, |event| event.stale().is_empty());
    let healed = resume(&stale).try_recv().unwrap();
    assert!(healed.stale().is_empty() && !healed.is_snapshot());
}
