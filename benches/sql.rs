//! What SQL alone brings: a recursion under deletes, the planning of many joins, and statements that need no scan.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tallyflow::{Engine, Inline, Transaction, Value};
use tallyflow_benches::{is_quick, median, rounds, time};

const CLOSURE: &str = "create view closure as
    with recursive above (id, ancestor) as (
        select id, parent from tree
        union
        select above.id, tree.parent from above join tree on tree.id = above.ancestor
    )
    select * from above";

fn size(full: i64) -> i64 {
    if is_quick() { full / 100 } else { full }
}

fn run(engine: &Engine<Inline>, statement: &str, params: &[Value]) -> u64 {
    engine.sql(statement, params).unwrap().count
}

fn report(work: &str, beside: &str, [cost, other]: [Duration; 2]) {
    let ratio = cost.as_secs_f64() / other.as_secs_f64();
    println!("| {work} | {cost:.1?} | {beside} | {other:.1?} | {ratio:.5}x |");
}

/// Each node has four children, and node 0 is the root.
fn parent_of(node: i64) -> i64 {
    (node - 1) / 4
}

fn tree(nodes: i64) -> Engine<Inline> {
    let engine = Engine::builder().build_inline().unwrap();
    run(&engine, "create table tree (id int primary key, parent int)", &[]);
    let edges = (1..nodes).map(|id| json!({"id": id, "parent": parent_of(id)}));
    engine.commit(edges.fold(Transaction::new(), |all, edge| all.insert("tree", edge))).unwrap();
    engine
}

/// The pairs of a node and an ancestor, in a tree that has lost the edges from some nodes.
fn pairs(nodes: i64, cut: &[i64]) -> u64 {
    let mut depths = vec![0; nodes as usize];
    for node in (1..nodes).filter(|node| !cut.contains(node)) {
        depths[node as usize] = depths[parent_of(node) as usize] + 1;
    }
    depths.iter().sum()
}

fn recursion() {
    let nodes = size(100_000);
    let engine = tree(nodes);
    let whole = time(|| _ = run(&engine, CLOSURE, &[]));
    // The children of these nodes are leaves.
    let cut = Vec::from_iter((1..=100).map(|place| nodes / 4 - place));
    let removals =
        cut.iter().map(|node| time(|| _ = engine.commit(Transaction::new().delete("tree", node)).unwrap()));
    let removals = Vec::from_iter(removals);
    assert_eq!(run(&engine, "select * from closure", &[]), pairs(nodes, &cut));
    let slowest = *removals.iter().max().unwrap();
    report(
        "removing an edge near a leaf of a tree of 100,000 nodes",
        "computing its closure",
        [median(removals), whole],
    );
    report("the slowest of 100 such", "the same", [slowest, whole]);
}

/// A chain of tables, whose names and conditions are written in any order.
fn chain(tables: usize, rng: &mut Rng) -> String {
    let mut names = Vec::from_iter((0..tables).map(|table| format!("t{table}")));
    let mut tests = Vec::from_iter((1..tables).map(|table| format!("t{}.next = t{table}.id", table - 1)));
    rng.shuffle(&mut names);
    rng.shuffle(&mut tests);
    format!("select * from {} where {}", names.join(", "), tests.join(" and "))
}

fn many_joins() {
    let engine = Engine::builder().build_inline().unwrap();
    for table in 0..64 {
        run(&engine, &format!("create table t{table} (id int primary key, next int)"), &[]);
        run(
            &engine,
            &format!("insert into t{table} select n, (n + 1) % 10 from generate_series(0, 9) n"),
            &[],
        );
    }
    let mut rng = Rng::with_seed(1);
    let costs = [64, 8].map(|tables| {
        let queries = (0..rounds(9)).map(|_| chain(tables, &mut rng));
        median(queries.map(|query| time(|| assert_eq!(run(&engine, &query, &[]), 10))).collect())
    });
    report("planning and running a join of 64 tables of ten rows", "of 8", costs);
}

fn reads_by_key() {
    let mut rng = Rng::with_seed(2);
    let costs = [1_000_000, 10_000].map(|nodes| {
        let engine = tree(size(nodes));
        let query = "select parent from tree where id = $1";
        let keys = (0..rounds(999)).map(|_| rng.i64(1..size(nodes)));
        median(keys.map(|key| time(|| assert_eq!(run(&engine, query, &[key.into()]), 1))).collect())
    });
    report("a `select` by key, among 1,000,000 rows", "among 10,000", costs);
}

fn main() {
    println!("| work | cost | beside | cost | ratio |\n|---|--:|---|--:|--:|");
    recursion();
    many_joins();
    reads_by_key();
}
