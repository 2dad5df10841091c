//! Upserts under an aggregate: with far more groups than its cache holds, and with fewer groups than workers.

use std::sync::mpsc;
use std::thread::JoinHandle;

use fastrand::Rng;
use serde::Serialize;
use tallyflow::{Engine, Host, Pipeline, Transaction};
use tallyflow_benches::time;
use tallyflow_server::{Options, Server};
use tokio::task::spawn_blocking;

use crate::{compare, print_row, scaled, total_of_sums};

const BATCH: usize = 1_000;

#[derive(Serialize)]
struct Sale {
    id: usize,
    group: usize,
    amount: i64,
}

/// Seeded upserts of so many rows in so many groups: first each row in turn, and then any.
struct Sales {
    rng: Rng,
    amounts: Vec<i64>,
    rows: usize,
    groups: usize,
}

impl Sales {
    fn new(rows: usize, groups: usize) -> Sales {
        Sales { rng: Rng::with_seed(1), amounts: Vec::new(), rows, groups }
    }

    fn batch(&mut self, count: usize) -> Vec<Sale> {
        (0..count).map(|_| self.next()).collect()
    }

    fn next(&mut self) -> Sale {
        let id =
            if self.amounts.len() < self.rows { self.amounts.len() } else { self.rng.usize(..self.rows) };
        self.amounts.resize(self.amounts.len().max(id + 1), 0);
        self.amounts[id] = self.rng.i64(0..100_000);
        Sale { id, group: id % self.groups, amount: self.amounts[id] }
    }

    /// The view's sums must add up to that of the rows.
    fn check(&self, engine: &Engine<impl Host>) {
        let rows = engine.view("main").unwrap().snapshot().unwrap().rows;
        assert_eq!((rows.len(), total_of_sums(&rows)), (self.groups, self.amounts.iter().sum()));
    }
}

fn install(engine: &Engine<impl Host>, keys: &str, more_aggs: &str) {
    let aggs = format!("[{{fn: count}}, {{fn: sum, field: amount}}, {{fn: avg, field: amount}}{more_aggs}]");
    let document = format!(
        "datasets: {{sales: {{key: id, columns: {{id: int, group: int, amount: int}}}}}}
from: sales
pipe: {{op: aggregate, keys: {keys}, aggs: {aggs}}}"
    );
    engine.install(&Pipeline::from_yaml(&document).unwrap()).unwrap();
}

fn transaction(sales: &[Sale]) -> Transaction {
    sales.iter().fold(Transaction::new(), |all, sale| all.insert("sales", sale))
}

/// A server on loopback, which runs until `stop` is dropped.
struct Served {
    engine: Engine,
    url: String,
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Served {
    fn start() -> Served {
        let engine = Engine::builder().build().unwrap();
        install(&engine, "group", "");
        let server = Server::bind("127.0.0.1:0", Options::default()).unwrap();
        let url = format!("http://{}/v1/transactions", server.address());
        let (stop, stopped) = mpsc::channel::<()>();
        let served = engine.clone();
        let thread = std::thread::spawn(move || {
            let stopping = async { spawn_blocking(move || stopped.recv()).await };
            _ = tokio::runtime::Runtime::new().unwrap().block_on(server.serve(served, stopping)).unwrap();
        });
        Served { engine, url, stop, thread }
    }
}

fn body(sales: &[Sale]) -> String {
    let upsert = |sale| format!(r#"{{"op":"upsert","dataset":"sales","row":{}}}"#, serde_json::json!(sale));
    format!("[{}]", Vec::from_iter(sales.iter().map(upsert)).join(","))
}

pub fn through_the_server() {
    let rows = scaled(600_000);
    let client = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let mut sides = [rows, 1_000].map(|groups| (Served::start(), Sales::new(rows, groups)));
    let mut post = |side: usize, count: usize| {
        let (served, sales) = &mut sides[side];
        let bodies = Vec::from_iter((0..count / BATCH).map(|_| body(&sales.batch(BATCH))));
        time(|| {
            for body in bodies {
                client.post(&served.url).send(body).unwrap().body_mut().read_to_string().unwrap();
            }
        })
    };
    let loads = [0, 1].map(|side| post(side, rows).as_secs_f64() * 1e6 / rows as f64);
    print_row(
        "through the server, with a group for each of 600,000 rows: a new row",
        "in 1,000 groups",
        loads,
        "µs",
    );
    let count = scaled(200_000);
    print_row("the same: an upsert", "in 1,000 groups", compare(count, |side| post(side, count)), "µs");

    drop(client);
    for (Served { engine, stop, thread, .. }, sales) in sides {
        sales.check(&engine);
        drop(stop);
        thread.join().unwrap();
    }
}

/// The microseconds for an upsert in each of two engines, in transactions of so many.
fn upserts<H: Host>(engines: [Engine<H>; 2], rows: usize, groups: usize, batch: usize) -> [f64; 2] {
    let mut sales = [0; 2].map(|_| Sales::new(rows, groups));
    let mut commit = |side: usize, count: usize| {
        let transactions = Vec::from_iter((0..count / batch).map(|_| transaction(&sales[side].batch(batch))));
        time(|| transactions.into_iter().for_each(|changes| _ = engines[side].commit(changes).unwrap()))
    };
    for side in [0, 1] {
        commit(side, rows);
    }
    let count = scaled(200_000).max(batch);
    let costs = compare(count, |side| commit(side, count));
    for (sales, engine) in sales.iter().zip(&engines) {
        sales.check(engine);
    }
    costs
}

pub fn past_the_cache() {
    let rows = scaled(2_000_000);
    for (share, bytes) in [("an eighth", 64 << 20), ("a five-hundredth", 1 << 20)] {
        let engines = [scaled(bytes), usize::MAX].map(|bytes| {
            let engine = Engine::builder().cache_bytes(bytes).build_inline().unwrap();
            install(&engine, "group", "");
            engine
        });
        let work = format!("an upsert among 2,000,000 groups, with {share} of them cached");
        print_row(&work, "with all", upserts(engines, rows, rows, BATCH), "µs");
    }
}

pub fn on_two_workers() {
    let cases = [("one hot key", "group", ""), ("no keys, and a `max`", "[]", ", {fn: max, field: amount}")];
    for (name, keys, more_aggs) in cases {
        let engines = [2, 1].map(|workers| {
            let engine = Engine::builder().workers(workers).build().unwrap();
            install(&engine, keys, more_aggs);
            engine
        });
        let costs = upserts(engines, scaled(1_000_000), 1, 10 * BATCH);
        print_row(&format!("an upsert with {name}, on two workers"), "on one", costs, "µs");
    }
}
