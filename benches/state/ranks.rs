//! An insert at the front of a partition, which changes the rank and the running sum of every row on a watched page.

use serde_json::json;
use tallyflow::{Engine, Inline, Pipeline, Subscription, Transaction};
use tallyflow_benches::time;

use crate::{compare, print_row, scaled};

const DOCUMENT: &str = "
datasets:
  scores: {key: id, columns: {id: int, at: int, x: int}}
from: scores
pipe:
  - {op: window, fn: rank, orderBy: at, as: rank}
  - {op: window, fn: running_sum, field: x, orderBy: at, as: so_far}";
const PAGE: usize = 50;

struct Board {
    engine: Engine<Inline>,
    page: Subscription,
    /// The rows that it started with, and those that have been put in front of them.
    rows: i64,
    in_front: i64,
}

impl Board {
    /// Rows in the order of their ids, or else scattered so that the page's rows are all over the window.
    fn new(rows: usize, is_scattered: bool) -> Board {
        let engine = Engine::builder().build_inline().unwrap();
        engine.install(&Pipeline::from_yaml(DOCUMENT).unwrap()).unwrap();
        let rows = rows as i64;
        // A prime that divides no number of rows makes this a permutation.
        let at = |id: i64| if is_scattered { id * 618_041 % rows } else { id };
        let load = (0..rows).fold(Transaction::new(), |all, id| {
            all.insert("scores", json!({"id": id, "at": at(id), "x": 2}))
        });
        engine.commit(load).unwrap();
        let page = engine.view("main").unwrap().offset(rows as usize / 2).limit(PAGE).subscribe().unwrap();
        page.try_recv();
        Board { engine, page, rows, in_front: 0 }
    }

    fn insert(&mut self) {
        self.in_front += 1;
        let row = json!({"id": self.rows + self.in_front, "at": -self.in_front, "x": 2});
        self.engine.commit(Transaction::new().insert("scores", row)).unwrap();
        let event = self.page.try_recv().unwrap();
        let (_, at, _, rank, so_far): (i64, i64, i64, i64, i64) =
            event.changes()[0].row().deserialize().unwrap();
        assert_eq!((event.changes().len(), rank, so_far), (PAGE, self.in_front + at + 1, 2 * rank));
    }
}

pub fn front_insert() {
    for (page, is_scattered) in [("50 neighbours", false), ("50 scattered rows", true)] {
        let mut boards = [1_000_000, 100_000].map(|rows| Board::new(scaled(rows), is_scattered));
        let count = scaled(1_000);
        let costs = compare(count, |side| time(|| (0..count).for_each(|_| boards[side].insert())));
        let work =
            format!("a front insert under `rank` and `running_sum`, with {page} watched, at 1,000,000 rows");
        print_row(&work, "at 100,000", costs, "µs");
    }
}
