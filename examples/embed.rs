//! Embeds the engine: installs a view, commits sales, and follows the totals.

use serde::{Deserialize, Serialize};
use tallyflow::build::{Agg, Dataset, View, desc};
use tallyflow::{Change, Engine, Pipeline, Transaction};

#[derive(Serialize)]
struct Sale {
    id: i64,
    region: &'static str,
    revenue: i64,
}

#[derive(Deserialize)]
struct Total {
    region: String,
    total: i64,
}

fn main() -> tallyflow::Result<()> {
    let totals = View::over("sales").aggregate(["region"], [Agg::of("sum", "revenue").named("total")]);
    let pipeline = Pipeline::builder().dataset("sales", Dataset::keyed(["id"]));
    let engine = Engine::builder().build()?;
    engine.install(&pipeline.view("totals", totals.sort([desc("total")])).build()?)?;
    let events = engine.subscribe("totals")?;

    let sale = |id, region, revenue| Sale { id, region, revenue };
    let first = Transaction::new().insert("sales", sale(1, "north", 120));
    engine.commit(first.insert("sales", sale(2, "south", 80)))?;
    engine.commit(Transaction::new().insert("sales", sale(3, "south", 70)).delete("sales", 1))?;

    for event in events.try_iter() {
        for change in event.changes() {
            let Total { region, total } = change.row().deserialize()?;
            match change {
                Change::Remove { .. } => println!("version {}: {region} is gone", event.version()),
                _ => println!("version {}: {region} has {total}", event.version()),
            }
        }
    }
    let best: Vec<Total> = engine.view("totals")?.limit(1).read()?;
    println!("{} leads with {}", best[0].region, best[0].total);
    Ok(())
}
