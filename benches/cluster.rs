//! The memory and the speed of two processes on loopback, beside one alone. It needs Linux.
//!
//! It fails unless each of the two holds at most 65% of what one alone does.

use std::net::TcpListener;

use serde::Serialize;
use tallyflow::{Engine, Pipeline, Transaction};
use tallyflow_benches::{again, is_quick, measure, measuring, memory_of, time};

const DOCUMENT: &str = "
datasets:
  orders: { key: [id], columns: { id: int, customer: int, note: text, amount: int } }
views:
  main:
    from: orders
    pipe: { op: aggregate, keys: customer, aggs: [{ fn: count }, { fn: sum, field: amount }] }
";
const CUSTOMERS: u64 = 100_000;
const BATCH: u64 = 10_000;
const SMALL_COMMITS: u64 = 2_000;

#[derive(Serialize)]
struct Order {
    id: u64,
    customer: u64,
    note: String,
    amount: u64,
}

fn orders(ids: impl Iterator<Item = u64>) -> Transaction {
    let order = |id| Order {
        id,
        customer: id % CUSTOMERS,
        note: format!("the order numbered {id}"),
        amount: id % 97,
    };
    ids.fold(Transaction::new(), |transaction, id| transaction.insert("orders", order(id)))
}

/// Prints rows a second, the microseconds of a small commit, and each process's resident and peak bytes.
fn run(rows: u64, is_cluster: bool) {
    let free = || TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
    let addresses = [free(), free()].map(|listener| listener.local_addr().expect("it is bound").to_string());
    let mut worker = is_cluster.then(|| again(&addresses.join(",")).spawn().expect("the worker starts"));
    let engine =
        Engine::builder().cluster(addresses.iter().filter(|_| is_cluster)).build().expect("it starts");
    engine.install(&Pipeline::from_yaml(DOCUMENT).expect("it reads")).expect("it installs");

    let commit = |first, count| _ = engine.commit(orders(first..first + count)).expect("it commits");
    let load = time(|| (0..rows).step_by(BATCH as usize).for_each(|first| commit(first, BATCH)));
    let small = time(|| (rows..rows + SMALL_COMMITS).for_each(|id| commit(id, 1)));
    println!("{} {}", rows as f64 / load.as_secs_f64(), small.as_secs_f64() * 1e6 / SMALL_COMMITS as f64);
    for process in [std::process::id()].into_iter().chain(worker.as_ref().map(|worker| worker.id())) {
        ["VmRSS:", "VmHWM:"]
            .iter()
            .for_each(|heading| println!("{}", memory_of(process, heading).expect("this is Linux")));
    }

    let totals: Vec<(u64, u64, u64)> = engine.view("main").and_then(|view| view.read()).expect("it reads");
    assert_eq!(
        totals.iter().map(|(.., sum)| sum).sum::<u64>(),
        (0..rows + SMALL_COMMITS).map(|id| id % 97).sum::<u64>()
    );
    drop(engine);
    assert!(worker.as_mut().is_none_or(|worker| worker.wait().is_ok_and(|status| status.success())));
}

fn main() {
    let rows = if is_quick() { 20_000 } else { 2_000_000 };
    match measuring().as_deref() {
        Some(name @ ("alone" | "cluster")) => return run(rows, name == "cluster"),
        Some(addresses) => return Engine::builder().cluster(addresses.split(',')).work(1).expect("it works"),
        None => {}
    }
    let (alone, cluster) = (measure("alone"), measure("cluster"));
    println!(
        "| {rows} rows | resident, MB | peak, MB | thousands of rows a second | one upsert, µs |\n|---|--:|--:|--:|--:|"
    );
    for (name, figures, at) in
        [("one process", &alone, 2), ("process 0 of two", &cluster, 2), ("process 1 of two", &cluster, 4)]
    {
        let [resident, peak] = [0, 1].map(|which| {
            format!(
                "{:.0} ({:.0}%)",
                figures[at + which] / 1e6,
                100.0 * figures[at + which] / alone[2 + which]
            )
        });
        println!("| {name} | {resident} | {peak} | {:.0} | {:.0} |", figures[0] / 1e3, figures[1]);
    }
    assert!(
        is_quick() || cluster[2].max(cluster[4]) <= 0.65 * alone[2],
        "a process holds more than its share"
    );
}
