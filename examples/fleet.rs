//! Watches a fleet of devices with the two alarms of `fleet.yaml`: one for heat, and one for silence.

use serde_json::json;
use tallyflow::{Engine, Pipeline, Result, Row, Subscription, Timestamp, Transaction};

/// What each device reads, minute by minute. The first hovers around the limit, and the second breaks down.
const READINGS: [&[i64]; 2] = [&[60, 79, 82, 78, 83, 75, 69, 72, 65, 64], &[55, 56, 54]];

fn at(minute: usize) -> Option<Timestamp> {
    Timestamp::from_micros((1_772_355_600 + 60 * minute as i64) * 1_000_000)
}

/// Prints the alarms that have come, and returns them.
fn take(alarms: &Subscription) -> Vec<Row> {
    let mut rows = Vec::new();
    for event in alarms.try_iter() {
        for change in event.changes() {
            println!("{:>11}  {}", event.view(), change.row());
            rows.push(change.row().clone());
        }
    }
    rows
}

fn main() -> Result<()> {
    let engine = Engine::builder().build()?;
    engine.install(&Pipeline::from_yaml(include_str!("fleet.yaml"))?)?;
    let (overheating, silent) = (engine.subscribe("overheating")?, engine.subscribe("silent")?);
    engine.sql("insert into devices values (0, 'boiler room'), (1, 'roof')", &[])?;

    for minute in 0..READINGS[0].len() {
        let mut transaction = Transaction::new();
        for (device, readings) in READINGS.iter().enumerate() {
            if let Some(celsius) = readings.get(minute) {
                transaction = transaction
                    .insert("readings", json!({"ts": at(minute), "device": device, "celsius": celsius}));
            }
        }
        engine.commit(transaction)?;
    }

    // The heat crossed 80 twice, but the alarm went on and off only once.
    let switches = Vec::from_iter(take(&overheating).iter().map(|row| row.get("celsius")));
    assert_eq!(switches, [Some(82.into()), Some(69.into())]);
    let broken = Vec::from_iter(take(&silent).iter().map(|row| row.get("device")));
    assert_eq!(broken, [Some(1.into())]);
    Ok(())
}
