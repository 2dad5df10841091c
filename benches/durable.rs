//! Durable upserts under a live aggregate, beside SQLite storing the same rows.
//!
//! Each waits for the disk once for each transaction. Times are totals, so that the pauses count in which
//! tallyflow and SQLite take checkpoints.

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use rusqlite::Connection;
use serde::Serialize;
use tallyflow::{Engine, Host, Pipeline, Subscription, Transaction};
use tallyflow_benches::{is_quick, rounds, time};

const DOCUMENT: &str = "
datasets: {t: {key: id, columns: {id: int, g: int, x: int}, closed: true}}
from: t
pipe: {op: aggregate, keys: g, aggs: [{fn: count}, {fn: sum, field: x}]}
";
const ROUNDS: usize = 10;

#[derive(Serialize)]
struct Row {
    id: i64,
    g: i64,
    x: i64,
}

trait Contender {
    /// Stores each transaction, and returns once all are on disk.
    fn store(&mut self, transactions: &[Vec<Row>]);

    fn totals(&self) -> Vec<(i64, i64, i64)>;
}

struct Tallyflow<H: Host> {
    engine: Engine<H>,
    events: Subscription,
    /// Whether it waits for each commit before the next.
    waits: bool,
}

impl<H: Host> Tallyflow<H> {
    fn new(engine: Engine<H>, waits: bool) -> Box<Self> {
        engine.install(&Pipeline::from_yaml(DOCUMENT).unwrap()).unwrap();
        Box::new(Tallyflow { events: engine.subscribe("main").unwrap(), engine, waits })
    }
}

impl<H: Host> Contender for Tallyflow<H> {
    fn store(&mut self, transactions: &[Vec<Row>]) {
        for rows in transactions {
            let transaction = rows.iter().fold(Transaction::new(), |all, row| all.insert("t", row));
            if self.waits {
                self.engine.commit(transaction).unwrap();
            } else {
                self.engine.send(transaction);
            }
            self.events.try_iter().for_each(drop);
        }
        self.engine.flush().unwrap();
        self.events.try_iter().for_each(drop);
    }

    fn totals(&self) -> Vec<(i64, i64, i64)> {
        self.engine.view("main").unwrap().read().unwrap()
    }
}

/// Its cache holds the whole table, as tallyflow's memory does.
fn sqlite(path: &Path) -> Box<Connection> {
    let connection = Connection::open(path).unwrap();
    let setup = "pragma journal_mode = wal; pragma synchronous = full; pragma cache_size = -200000;
                 create table t (id integer primary key, g integer, x integer)";
    connection.execute_batch(setup).unwrap();
    Box::new(connection)
}

impl Contender for Connection {
    fn store(&mut self, transactions: &[Vec<Row>]) {
        let upsert =
            "insert into t values (?, ?, ?) on conflict (id) do update set g = excluded.g, x = excluded.x";
        let [mut begin, mut upsert, mut commit] =
            ["begin", upsert, "commit"].map(|sql| self.prepare_cached(sql).unwrap());
        for rows in transactions {
            begin.execute(()).unwrap();
            rows.iter().for_each(|row| _ = upsert.execute((row.id, row.g, row.x)).unwrap());
            commit.execute(()).unwrap();
        }
    }

    fn totals(&self) -> Vec<(i64, i64, i64)> {
        let mut query = self.prepare("select g, count(*), sum(x) from t group by g order by g").unwrap();
        query.query_map((), |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    }
}

fn main() {
    // The upserts in a transaction, and the transactions in a round.
    let (rows, sizes) = match is_quick() {
        true => (10_000, [(1, 10), (100, 3), (10_000, 1)]),
        false => (1_000_000, [(1, 2_000), (100, 300), (10_000, 30)]),
    };
    let (folder, rng) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), &mut Rng::with_seed(1));
    let durable = |name| Engine::builder().dir(folder.path().join(name));
    let mut contenders: [(&str, Box<dyn Contender>); 4] = [
        ("SQLite", sqlite(&folder.path().join("sqlite"))),
        ("tallyflow, inline", Tallyflow::new(durable("inline").build_inline().unwrap(), true)),
        ("tallyflow, own thread", Tallyflow::new(durable("threaded").build().unwrap(), true)),
        (
            "tallyflow, own thread, sent without waiting",
            Tallyflow::new(durable("sent").build().unwrap(), false),
        ),
    ];
    let row = |id, rng: &mut Rng| Row { id, g: rng.i64(0..rows / 100), x: rng.i64(0..1_000) };
    let load = [Vec::from_iter((0..rows).map(|id| row(id, rng)))];
    contenders.iter_mut().for_each(|(_, contender)| contender.store(&load));

    let rates = sizes.map(|(size, count)| {
        let mut totals = [Duration::ZERO; 4];
        for _ in 0..rounds(ROUNDS) {
            let transactions = Vec::from_iter(
                (0..count).map(|_| Vec::from_iter((0..size).map(|_| row(rng.i64(0..rows), rng)))),
            );
            for (total, (_, contender)) in totals.iter_mut().zip(&mut contenders) {
                *total += time(|| contender.store(&transactions));
            }
        }
        totals.map(|total| (size * count * rounds(ROUNDS)) as f64 / total.as_secs_f64())
    });

    let expected = contenders[0].1.totals();
    println!("| thousand upserts a second | 1 | 100 | 10,000 |\n|---|--:|--:|--:|");
    for (at, (name, contender)) in contenders.iter().enumerate() {
        assert!(contender.totals() == expected, "{name} has other totals");
        let cells = rates.map(|rates| format!("{:.1} ({:.2}x)", rates[at] / 1e3, rates[at] / rates[0]));
        println!("| {name} | {} |", cells.join(" | "));
    }
}
