//! A server under 2,000 subscribers, of which one never reads, and 8 writers, on loopback.
//!
//! It fails unless every other subscriber ends equal to a read, and the server's memory is level. A row has
//! the time at which it was sent, so its event says how long it took. The server is a process of its own.

mod client;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde::Deserialize;
use tallyflow::{Engine, Pipeline};
use tallyflow_benches::{again, is_quick, measuring};
use tallyflow_server::{Options, Server};
use tokio::task::{JoinSet, LocalSet, spawn_blocking};

use crate::client::Connection;

const DOCUMENT: &str = "
datasets:
  orders: { key: [id], columns: { id: int, account: int, amount: int, sent: int } }
views:
  everything: { from: orders }
  totals:
    from: orders
    pipe:
      - op: aggregate
        keys: account
        aggs: [{ fn: sum, field: amount, as: total }, { fn: max, field: sent, as: sent }]
";
const ORDERS: u64 = 20_000;
/// Two subscribers match each account, and the rest but one share a page.
const ACCOUNTS: u64 = 900;
const ON_THE_PAGE: usize = 199;
const PAGE: &str = "limit=20";
const WRITERS: u64 = 8;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
struct Total {
    account: u64,
    total: u64,
    sent: u64,
}

#[derive(Deserialize)]
struct Event {
    version: u64,
    #[serde(default)]
    changes: Vec<Change>,
}

#[derive(Deserialize)]
struct Change {
    old: Option<Total>,
    row: Total,
}

struct Load {
    address: String,
    start: Instant,
    /// The microseconds from a write to each of its events, in this round.
    delays: RefCell<Vec<u64>>,
}

impl Load {
    fn now(&self) -> u64 {
        self.start.elapsed().as_micros() as u64
    }

    fn upsert(&self, id: u64, amount: u64) -> String {
        let row =
            format!(r#"{{"id":{id},"account":{},"amount":{amount},"sent":{}}}"#, id % ACCOUNTS, self.now());
        format!(r#"{{"op":"upsert","dataset":"orders","row":{row}}}"#)
    }

    async fn call(&self, request: &str, body: &str) -> Vec<u8> {
        Connection::open(&self.address).await.call(request, body).await
    }

    /// Sets the first so many orders in one transaction.
    async fn write_all(&self, orders: u64) {
        let changes = Vec::from_iter((0..orders).map(|id| self.upsert(id, 1))).join(",");
        self.call("POST /v1/transactions", &format!("[{changes}]")).await;
    }

    /// Each write waits for the answer to the one before, and for its turn if there is a `rate` in writes a second.
    async fn write(self: Rc<Self>, seed: u64, count: u64, rate: Option<u64>) {
        let (mut connection, mut rng) = (Connection::open(&self.address).await, Rng::with_seed(seed));
        let mut turns = rate.map(|rate| {
            let gap = Duration::from_secs(1) / rate as u32;
            tokio::time::interval_at(
                (Instant::now() + gap * (seed % WRITERS) as u32).into(),
                gap * WRITERS as u32,
            )
        });
        for _ in 0..count {
            if let Some(turns) = &mut turns {
                turns.tick().await;
            }
            connection.call("POST /v1/transactions", &self.upsert(rng.u64(..ORDERS), rng.u64(..1_000))).await;
        }
    }

    /// Keeps a copy of some totals up to the last version, and then holds it to a read.
    async fn follow(self: Rc<Self>, mut connection: Connection, query: String, last_version: u64) {
        #[derive(Deserialize)]
        struct Read {
            rows: Vec<Total>,
        }
        let (mut copy, mut version) = (BTreeMap::new(), 0);
        while version < last_version {
            let event: Event = serde_json::from_str(connection.next_data().await).expect("it is an event");
            version = event.version;
            for Change { old, row } in event.changes {
                assert_eq!(copy.insert(row.account, row), old, "a gap or a repeat");
                self.delays
                    .borrow_mut()
                    .extend(old.filter(|old| old.sent < row.sent).map(|_| self.now() - row.sent));
            }
        }
        drop(connection);
        let read = self.call(&format!("GET /v1/views/totals/rows?{query}"), "").await;
        assert_eq!(
            Vec::from_iter(copy.into_values()),
            serde_json::from_slice::<Read>(&read).expect("it is a read").rows
        );
    }

    async fn metric(&self, name: &str) -> f64 {
        let text = String::from_utf8(self.call("GET /metrics", "").await).expect("it is text");
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
            .expect("there is such a metric")
    }

    /// Prints a line of the table, and returns the server's resident bytes.
    async fn round(self: &Rc<Self>, number: u64, writes: u64, rate: Option<u64>) -> f64 {
        let (start, mut writers) = (Instant::now(), JoinSet::new());
        for writer in 0..WRITERS {
            writers.spawn_local(Rc::clone(self).write(number * WRITERS + writer, writes / WRITERS, rate));
        }
        writers.join_all().await;
        let (seconds, resident) =
            (start.elapsed().as_secs_f64(), self.metric("tallyflow_resident_bytes").await);
        let mut delays = self.delays.take();
        delays.sort_unstable();
        let [p50, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100] as f64 / 1e3);
        let (pace, events) =
            (if rate.is_some() { "paced" } else { "flat out" }, delays.len() as f64 / seconds);
        println!(
            "| {pace} | {:.0} | {events:.0} | {p50:.2} | {p99:.2} | {:.1} |",
            writes as f64 / seconds,
            resident / 1e6
        );
        resident
    }

    async fn run(self: Rc<Self>) {
        const ROUNDS: u64 = 6;
        let (writes, paced) = if is_quick() { (800, 400) } else { (100_000, 10_000) };
        let last_version = 1 + ROUNDS * writes + paced + 1;
        self.write_all(ORDERS).await;
        let mut stalled = Connection::open(&self.address).await;
        stalled.start("GET /v1/views/everything/changes", "").await;
        let matches = (0..2 * ACCOUNTS).map(|at| format!("match=%7B%22account%22:{}%7D", at % ACCOUNTS));
        let mut subscribers = JoinSet::new();
        for query in matches.chain(std::iter::repeat_n(PAGE.to_owned(), ON_THE_PAGE)) {
            let mut connection = Connection::open(&self.address).await;
            connection.start(&format!("GET /v1/views/totals/changes?{query}"), "").await;
            subscribers.spawn_local(Rc::clone(&self).follow(connection, query, last_version));
        }

        println!(
            "| writers | writes a second | events a second | p50, ms | p99, ms | server's resident MB |\n|---|--:|--:|--:|--:|--:|"
        );
        let mut resident = Vec::new();
        for number in 0..ROUNDS {
            resident.push(self.round(number, writes, None).await);
        }
        resident.push(self.round(ROUNDS, paced, Some(1_000)).await);
        assert_eq!(self.metric("tallyflow_subscribers").await, 2_000.0);
        self.write_all(ACCOUNTS).await;
        subscribers.join_all().await;
        // The first round fills the stalled subscriber's backlog, and the events that are kept for resuming.
        let growth = resident[ROUNDS as usize] / resident[1];
        println!("memory at the end, over that after the second round: {growth:.2}x");
        assert!(is_quick() || growth <= 1.1, "memory is not level");
    }
}

/// Prints its address, and serves until its standard input closes.
fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let (engine, server) = (Engine::builder().build()?, Server::bind("127.0.0.1:0", Options::default())?);
    engine.install(&Pipeline::from_yaml(DOCUMENT)?)?;
    println!("{}", server.address());
    let closed = async { spawn_blocking(|| std::io::stdin().lines().count()).await };
    tokio::runtime::Runtime::new()?.block_on(server.serve(engine, closed))??;
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    if measuring().is_some() {
        return serve();
    }
    let mut server = again("server").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let address = BufReader::new(server.stdout.take().expect("it is piped"))
        .lines()
        .next()
        .ok_or("the server did not start")??;
    let load = Load { address, start: Instant::now(), delays: RefCell::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let limited = async { tokio::time::timeout(Duration::from_secs(600), Rc::new(load).run()).await };
    LocalSet::new().block_on(&runtime, limited)?;
    drop(server.stdin.take());
    assert!(server.wait()?.success());
    Ok(())
}
