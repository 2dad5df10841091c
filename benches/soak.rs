//! Ten million changes over a constant number of rows, with subscribers and views coming and going.
//!
//! Issues are opened and the oldest deleted, each with its comments, so that no key is ever used again.
//! It fails unless the heap ends within a tenth of what it was a fifth of the way in. The resident set is
//! shown beside it, but depends on the allocator, and differs from run to run.

use std::collections::VecDeque;

use cap::Cap;
use fastrand::Rng;
use serde::Serialize;
use tallyflow::{Engine, Pipeline, Subscription, Transaction};
use tallyflow_benches::{is_quick, resident};

#[global_allocator]
static HEAP: Cap<std::alloc::System> = Cap::new(std::alloc::System, usize::MAX);

const COMMENTS_EACH: i64 = 10;
const SUBSCRIBERS: usize = 1_000;

const DOCUMENT: &str = "
datasets:
  issues: {key: id, columns: {id: int, team: int}}
  comments: {key: id, columns: {id: int, issue: int, likes: int}}
views:
  newest:
    from: issues
    pipe:
      - {op: sort, by: {field: id, dir: desc}}
      - {op: limit, n: 50}
      - {op: related, dataset: comments, on: {left: id, right: issue}, aggs: [{fn: count}, {fn: max, field: likes}]}
  likes:
    from: comments
    pipe: {op: aggregate, keys: issue, aggs: {fn: sum, field: likes}, regime: lazy, maxGroups: 200}
  teams:
    from: comments
    pipe:
      - {op: join, dataset: issues, on: {left: issue, right: id}}
      - {op: aggregate, keys: team, aggs: {fn: count}}
";

/// The views that come and go.
const VISITORS: [&str; 3] = [
    "{from: issues, pipe: {op: join, dataset: teams, on: {left: team, right: team}, mode: semi}}",
    "{from: issues, pipe: {op: window, fn: lag, field: id, as: before, partitionBy: team, orderBy: id}}",
    "{from: likes, pipe: [{op: sort, by: sum}, {op: limit, n: 10}]}",
];

#[derive(Serialize)]
struct Issue {
    id: i64,
    team: i64,
}

#[derive(Serialize)]
struct Comment {
    id: i64,
    issue: i64,
    likes: i64,
}

fn comment(id: i64, rng: &mut Rng) -> Comment {
    Comment { id, issue: id / COMMENTS_EACH, likes: rng.i64(0..100) }
}

fn open(transaction: Transaction, issue: i64, rng: &mut Rng) -> Transaction {
    let opened = transaction.insert("issues", Issue { id: issue, team: rng.i64(0..100) });
    (0..COMMENTS_EACH)
        .fold(opened, |all, nth| all.insert("comments", comment(issue * COMMENTS_EACH + nth, rng)))
}

fn main() {
    let (total, issues) = if is_quick() { (200_000, 1_000) } else { (10_000_000, 20_000) };
    let (engine, rng) = (Engine::builder().build().unwrap(), &mut Rng::with_seed(1));
    engine.install(&Pipeline::from_yaml(DOCUMENT).unwrap()).unwrap();
    (0..issues).for_each(|issue| _ = engine.send(open(Transaction::new(), issue, rng)));
    let _stalled = engine.subscribe("newest").unwrap();

    println!("| changes | heap, MB | resident, MB |\n|--:|--:|--:|");
    let (mut subscribers, mut changes, mut readings) = (VecDeque::<Subscription>::new(), 0, Vec::new());
    for oldest in 0.. {
        let live = oldest + 1..oldest + issues + 1;
        let closed = (0..COMMENTS_EACH)
            .fold(Transaction::new(), |all, nth| all.delete("comments", oldest * COMMENTS_EACH + nth));
        let mut transaction = open(closed.delete("issues", oldest), oldest + issues, rng);
        for _ in 0..rng.usize(..50) {
            let id = rng.i64(live.start * COMMENTS_EACH..live.end * COMMENTS_EACH);
            transaction = transaction.insert("comments", comment(id, rng));
        }
        changes += transaction.len();
        engine.send(transaction);

        let query = match oldest % 4 {
            0 => engine.view("newest").unwrap().offset(rng.usize(..40)).limit(10),
            _ => engine.view("likes").unwrap().matching("issue", rng.i64(live)),
        };
        if oldest % 4 == 1 {
            query.snapshot().unwrap();
        } else if rng.u8(..10) == 0 {
            subscribers.push_back(query.buffer(16).subscribe().unwrap());
            subscribers.drain(..subscribers.len().saturating_sub(SUBSCRIBERS));
        }
        if !subscribers.is_empty() {
            subscribers[rng.usize(..subscribers.len())].try_iter().for_each(drop);
        }
        match (oldest % 1_000, VISITORS[(oldest / 1_000) as usize % VISITORS.len()]) {
            (0, view) => {
                engine
                    .install(&Pipeline::from_yaml(&format!("views: {{visitor{oldest}: {view}}}")).unwrap())
                    .unwrap();
                subscribers.push_back(
                    engine.view(&format!("visitor{oldest}")).unwrap().limit(10).subscribe().unwrap(),
                );
            }
            (500, _) => engine.drop_view(&format!("visitor{}", oldest - 500)).unwrap(),
            _ => {}
        }

        // Memory is read only before the visitor to `likes`, so that the readings are alike. That one leaves all the groups
        // behind, until keeping them up has cost as much as building them.
        if oldest % 3_000 == 1_999 && changes >= (readings.len() + 1) * total / 5 {
            engine.flush().unwrap();
            let [heap, resident] = [HEAP.allocated(), resident()].map(|bytes| bytes as f64 / 1e6);
            println!("| {changes} | {heap:.1} | {resident:.1} |");
            readings.push([heap, resident]);
            if readings.len() == 5 {
                break;
            }
        }
    }
    let teams: Vec<(i64, i64)> = engine.view("teams").unwrap().read().unwrap();
    assert_eq!(teams.iter().map(|(_, comments)| comments).sum::<i64>(), issues * COMMENTS_EACH);
    let [heap, resident] = [0, 1].map(|measure| readings[4][measure] / readings[0][measure]);
    println!("| the last over the first | {heap:.2}x | {resident:.2}x |");
    // A quick run ends before all the subscribers have come.
    assert!(is_quick() || heap <= 1.1, "memory has grown");
}
