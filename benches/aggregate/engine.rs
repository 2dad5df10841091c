//! tallyflow, through its public library and from a document.

use tallyflow::{Change, Engine, Host, Pipeline, Subscription, Transaction};

use crate::{Contender, GROUPS, Sale, Totals};

const DOCUMENT: &str = "
datasets:
  sales: { key: [id], columns: { id: int, group: int, amount: int } }
from: sales
pipe:
  - op: aggregate
    keys: [group]
    aggs: [{ fn: count }, { fn: sum, field: amount }, { fn: avg, field: amount }]
";

pub struct Tallyflow<H: Host> {
    engine: Engine<H>,
    events: Subscription,
    totals: Totals,
}

impl<H: Host> Tallyflow<H> {
    pub fn new(engine: Engine<H>) -> Self {
        engine.install(&Pipeline::from_yaml(DOCUMENT).unwrap()).unwrap();
        Tallyflow { events: engine.subscribe("main").unwrap(), engine, totals: vec![None; GROUPS] }
    }
}

impl<H: Host> Contender for Tallyflow<H> {
    fn upsert(&mut self, sales: &[Sale]) {
        let transaction =
            sales.iter().fold(Transaction::new(), |transaction, sale| transaction.insert("sales", sale));
        self.engine.commit(transaction).unwrap();
        for event in self.events.try_iter() {
            for change in event.changes() {
                let (group, count, sum, avg): (usize, i64, i64, f64) = change.row().deserialize().unwrap();
                self.totals[group] = (!matches!(change, Change::Remove { .. })).then_some((count, sum, avg));
            }
        }
    }

    fn totals(&self) -> Totals {
        self.totals.clone()
    }
}
