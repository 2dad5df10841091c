//! A payments processor that stops at the worst moments, and neither loses nor repeats a payment.
//!
//! It reads a log into the views of `payments.yaml`, and writes their rows to a sink. Each side stores how
//! far it has got together with its data: the engine has the log's offset, and the sink each view's version.

use std::collections::HashMap;
use std::path::Path;

use serde_json::json;
use tallyflow::{Engine, Event, Pipeline, Result, Timestamp, Transaction, Value};

const PAYMENTS: i64 = 24;

/// Stands for a database, which would take a view's rows and its version in one transaction.
#[derive(Default)]
struct Sink {
    rows: HashMap<String, usize>,
    versions: HashMap<String, u64>,
}

impl Sink {
    fn store(&mut self, event: &Event) {
        assert!(event.errors().is_none() && !event.is_lagged(), "{event}");
        for change in event.changes() {
            println!("{:>8}  {}", event.view(), change.row());
        }
        *self.rows.entry(event.view().into()).or_default() += event.changes().len();
        self.versions.insert(event.view().into(), event.version());
    }
}

fn at(seconds: i64) -> Option<Timestamp> {
    Timestamp::from_micros((1_772_355_600 + seconds) * 1_000_000)
}

/// Stands for a log that can be read again from any offset. It has a payment every ten seconds, and a rate every minute.
fn entry(offset: i64) -> Transaction {
    let (ts, card) = (at(offset * 10), if offset % 5 == 0 { 4242 } else { 1000 + offset });
    let payment = Transaction::new()
        .insert("payments", json!({"ts": ts, "card": card, "currency": "EUR", "amount": 10 + offset}));
    match offset % 6 {
        0 => payment.insert(
            "rates",
            json!({"ts": ts, "currency": "EUR", "rate": format!("1.{:02}", 10 + offset / 6)}),
        ),
        // No rate has come, and saying so lets the payments before now be priced.
        _ => payment.advance("rates", ts),
    }
}

/// Carries on from wherever the last run got to. If there is a `crash`, it stops just after committing that offset.
fn process(folder: &Path, sink: &mut Sink, crash: Option<i64>) -> Result<()> {
    let (engine, pipeline) =
        (Engine::builder().dir(folder).build()?, Pipeline::from_yaml(include_str!("payments.yaml"))?);
    engine.install(&pipeline)?;
    let resume = |view| engine.view(view)?.after(sink.versions.get(view).copied().unwrap_or(0)).subscribe();
    let subscriptions = pipeline.views().map(resume).collect::<Result<Vec<_>>>()?;
    let mut drain =
        || subscriptions.iter().flat_map(|events| events.try_iter()).for_each(|event| sink.store(&event));

    let first = if let Some(Value::Int(last)) = engine.position("log")? { last + 1 } else { 0 };
    println!("starting at offset {first}");
    for offset in first..PAYMENTS {
        engine.commit(entry(offset).position("log", offset))?;
        if crash == Some(offset) {
            return Ok(());
        }
        drain();
    }
    // The log has gone quiet, so a clock closes the last minute.
    let now = at(PAYMENTS * 10);
    engine.commit(Transaction::new().advance("payments", now).advance("rates", now))?;
    drain();
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (folder, mut sink) = (tempfile::tempdir()?, Sink::default());
    for crash in [Some(7), Some(21), None] {
        process(folder.path(), &mut sink, crash)?;
    }
    assert_eq!([sink.rows["priced"], sink.rows["totals"], sink.rows["alerts"]], [PAYMENTS as usize, 4, 1]);
    Ok(())
}
