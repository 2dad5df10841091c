//! Each workload in tallyflow, through its public library and from a document.

mod nexmark;
mod tpch;

use rivals::aggregate::{Aggregate, Sale};
use rivals::join::{self, Join};
use rivals::lag::{self, Lag};
use rivals::top::{Entry, Top};
use rivals::wide::{Line, Wide};
use rivals::{Contender, Tally, Workload};
use serde::Serialize;
use tallyflow::{Change, Decimal, Engine, Host, Pipeline, Row, Transaction};

pub trait Piped: Workload + 'static {
    /// Its datasets, and the view `main`.
    fn document(&self) -> String;

    fn write(transaction: Transaction, change: &Self::Change) -> Transaction;

    fn read(&self, row: &Row, tally: &mut Tally, weight: i64);
}

pub fn contender<W: Piped>(
    workload: &'static W,
    engine: Engine<impl Host + 'static>,
) -> Contender<W::Change> {
    engine.install(&Pipeline::from_yaml(&workload.document()).unwrap()).unwrap();
    let events = engine.subscribe("main").unwrap();
    Box::new(move |changes, tally| {
        engine.commit(changes.iter().fold(Transaction::new(), W::write)).unwrap();
        for event in events.try_iter() {
            for change in event.changes() {
                if let Change::Edit { old, .. } = change {
                    workload.read(old, tally, -1);
                }
                workload.read(change.row(), tally, if let Change::Remove { .. } = change { -1 } else { 1 });
            }
        }
    })
}

pub fn plan(workload: &impl Piped, workers: usize) -> String {
    let engine = Engine::builder().workers(workers).build().unwrap();
    engine.install(&Pipeline::from_yaml(&workload.document()).unwrap()).unwrap();
    engine.explain("main").unwrap()
}

impl Piped for Aggregate {
    fn document(&self) -> String {
        "
        datasets:
          sales: { key: [id], columns: { id: int, group: int, amount: int } }
        from: sales
        pipe:
          - { op: aggregate, keys: [group], aggs: [{ fn: count }, { fn: sum, field: amount }, { fn: avg, field: amount }] }".into()
    }

    fn write(transaction: Transaction, sale: &Sale) -> Transaction {
        transaction.insert("sales", sale)
    }

    fn read(&self, row: &Row, tally: &mut Tally, weight: i64) {
        let (group, count, sum, avg): (i64, i64, i64, f64) = row.deserialize().unwrap();
        tally.add((group, count, sum, avg.to_bits()), weight);
    }
}

impl Piped for Wide {
    fn document(&self) -> String {
        "
        datasets:
          lines:
            key: [id]
            columns:
              { id: int, product: text, status: text, store: int, quantity: int, price: decimal(2), discount: decimal(2), weight: float }
        from: lines
        pipe:
          - { op: filter, where: status <> 'cancelled' }
          - { op: compute, as: revenue, expr: quantity * price * (1 - discount) }
          - op: aggregate
            keys: [product]
            aggs: [{ fn: sum, field: revenue, as: revenue }, { fn: sum, field: weight, as: weight }]".into()
    }

    fn write(transaction: Transaction, line: &Line) -> Transaction {
        #[derive(Serialize)]
        struct Typed {
            id: i64,
            product: &'static str,
            status: &'static str,
            store: i64,
            quantity: i64,
            price: Decimal,
            discount: Decimal,
            weight: f64,
        }
        let Line { id, product, status, store, quantity, price, discount, weight } = *line;
        let [price, discount] =
            [price, discount].map(|hundredths| Decimal::new(hundredths.into(), 2).unwrap());
        transaction.insert("lines", Typed { id, product, status, store, quantity, price, discount, weight })
    }

    fn read(&self, row: &Row, tally: &mut Tally, weight: i64) {
        let (product, revenue, mass): (&str, Decimal, f64) = row.deserialize().unwrap();
        tally.add((product, revenue.units() as i64, mass.to_bits()), weight);
    }
}

impl Piped for Join {
    fn document(&self) -> String {
        "
        datasets:
          orders: { key: [id], columns: { id: int, customer: int, amount: int } }
          customers: { key: [customer], columns: { customer: int, region: int } }
        from: orders
        pipe:
          - { op: join, dataset: customers, on: { left: customer, right: customer } }
          - { op: aggregate, keys: [region], aggs: [{ fn: sum, field: amount }] }"
            .into()
    }

    fn write(transaction: Transaction, change: &join::Change) -> Transaction {
        match change {
            join::Change::Order(order) => transaction.insert("orders", order),
            join::Change::Customer(customer) => transaction.insert("customers", customer),
        }
    }

    fn read(&self, row: &Row, tally: &mut Tally, weight: i64) {
        tally.add(row.deserialize::<(i64, i64)>().unwrap(), weight);
    }
}

impl Piped for Top {
    fn document(&self) -> String {
        "
        datasets:
          entries: { key: [id], columns: { id: int, group: int, score: int } }
        from: entries
        pipe:
          - { op: topPerGroup, n: 10, by: [{ field: score, dir: desc }], partitionBy: [group] }"
            .into()
    }

    fn write(transaction: Transaction, entry: &Entry) -> Transaction {
        transaction.insert("entries", entry)
    }

    fn read(&self, row: &Row, tally: &mut Tally, weight: i64) {
        tally.add(row.deserialize::<(i64, i64, i64)>().unwrap(), weight);
    }
}

impl Piped for Lag {
    fn document(&self) -> String {
        "
        datasets:
          readings: { key: [id], columns: { id: int, at: int, x: int } }
        from: readings
        pipe:
          - { op: window, fn: lag, field: x, orderBy: at, as: before }"
            .into()
    }

    fn write(transaction: Transaction, (id, reading): &lag::Change) -> Transaction {
        match reading {
            Some(reading) => transaction.insert("readings", reading),
            None => transaction.delete("readings", id),
        }
    }

    fn read(&self, row: &Row, tally: &mut Tally, weight: i64) {
        tally.add(row.deserialize::<(i64, i64, i64, Option<i64>)>().unwrap(), weight);
    }
}
