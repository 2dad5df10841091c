//! Registers an aggregate, and uses it in a sheet to flag slow requests.

use serde_json::json;
use tallyflow::extend::Aggregate;
use tallyflow::{Engine, Pipeline, Transaction, Type};

const DOCUMENT: &str = "
datasets:
  requests: { key: [id], columns: { id: int, ms: float } }
from: requests
pipe:
  - op: sheet
    formulas:
      - { as: threshold, reduce: p95(ms) }
      - { as: slow, expr: ms > threshold }
  - { op: filter, where: slow }
  - { op: project, select: [id, ms, threshold] }
";

fn main() -> tallyflow::Result<()> {
    // By nearest rank, so that unlike the built-in `percentile` it is always a value that was seen.
    let p95 = Aggregate::over_floats(|sorted| Ok(sorted[(sorted.len() * 95).div_ceil(100) - 1]));
    let engine = Engine::builder().aggregate("p95", p95.returns(Type::Float)).build()?;
    engine.install(&Pipeline::from_yaml(DOCUMENT)?)?;

    let requests = (1..=60).map(|id| json!({"id": id, "ms": 20 + id * 37 % 100}));
    engine.commit(requests.fold(Transaction::new(), |all, request| all.insert("requests", request)))?;
    engine.commit(Transaction::new().update("requests", json!({"id": 7, "ms": 900})))?;

    for (id, ms, threshold) in engine.view("main")?.read::<(i64, f64, f64)>()? {
        println!("request {id} took {ms} ms, above the p95 of {threshold} ms");
    }
    Ok(())
}
