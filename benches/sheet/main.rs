//! What one change costs in a sheet whose every row depends on every other, beside a loop that recomputes it.
//!
//! Both get the same seeded rows and changes, and must end with the same cells.

mod plain;

use std::hint::black_box;

use fastrand::Rng;
use serde::Serialize;
use tallyflow::{Engine, Inline, Pipeline, Subscription, Transaction};
use tallyflow_benches::{is_quick, median, rounds, time};

use crate::plain::{Columns, Results};

const ROUNDS: usize = 9;
const TOP: usize = 20;

/// A sheet that ends in `cell`, the column that ranks its rows, and the loop that computes the same.
struct Sheet {
    name: &'static str,
    formulas: &'static str,
    ranked_by: &'static str,
    recompute: fn(&Columns, Option<usize>, &mut Results),
}

const SHEETS: [Sheet; 2] = [
    Sheet {
        name: "share",
        formulas: "{as: profit, expr: revenue - cost}, {as: total, reduce: sum(profit)}, {as: cell, expr: profit / total}",
        ranked_by: "profit",
        recompute: plain::shares,
    },
    Sheet {
        name: "z-score",
        formulas: "{as: mean, reduce: avg(x)}, {as: sd, reduce: stddev(x)}, {as: cell, expr: (x - mean) / sd}",
        ranked_by: "x",
        recompute: plain::z_scores,
    },
];

#[derive(Clone, Copy, Serialize)]
struct Sale {
    id: usize,
    revenue: i64,
    cost: i64,
    x: f64,
}

fn sale(id: usize, rng: &mut Rng) -> Sale {
    Sale { id, revenue: rng.i64(1_000..1_000_000_000), cost: rng.i64(0..1_000), x: rng.f64() * 100.0 }
}

/// One sheet at one size, in the engine and as plain columns.
struct Case {
    engine: Engine<Inline>,
    /// The top twenty is subscribed to; the whole sheet is only read.
    events: Option<Subscription>,
    columns: Columns,
    rng: Rng,
}

impl Case {
    fn new(sheet: &Sheet, top: Option<usize>, rows: usize) -> Case {
        let ranking = top.map(|n| {
            format!("{{op: sort, by: {{field: {}, dir: desc}}}}, {{op: limit, n: {n}}},", sheet.ranked_by)
        });
        let document = format!(
            "
datasets:
  sales: {{key: id, columns: {{id: int, revenue: int, cost: int, x: float}}}}
from: sales
pipe: [{{op: sheet, formulas: [{}]}}, {} {{op: project, select: [id, cell]}}]",
            sheet.formulas,
            ranking.unwrap_or_default(),
        );
        let engine = Engine::builder().build_inline().unwrap();
        engine.install(&Pipeline::from_yaml(&document).unwrap()).unwrap();
        let (mut columns, mut rng) = (Columns::new(rows), Rng::with_seed(1));
        let sales = (0..rows).map(|id| sale(id, &mut rng)).inspect(|sale| columns.set(sale));
        engine.commit(sales.fold(Transaction::new(), |all, sale| all.insert("sales", sale))).unwrap();
        Case { events: top.map(|_| engine.subscribe("main").unwrap()), engine, columns, rng }
    }

    /// The time for each of some changes, one to a transaction, with every event drained.
    fn time_changes(&mut self, count: usize) -> std::time::Duration {
        let sales: Vec<Sale> =
            (0..count).map(|_| sale(self.rng.usize(..self.columns.len()), &mut self.rng)).collect();
        sales.iter().for_each(|sale| self.columns.set(sale));
        let elapsed = time(|| {
            for sale in &sales {
                self.engine.commit(Transaction::new().insert("sales", sale)).unwrap();
                self.events
                    .iter()
                    .flat_map(Subscription::try_iter)
                    .for_each(|event| _ = black_box(event.changes()));
            }
        });
        elapsed / count as u32
    }

    fn require_cells(&self, expected: &Results) {
        let cells: Vec<(usize, f64)> = self.engine.view("main").unwrap().read().unwrap();
        let close = |((id, cell), (wanted_id, wanted)): (&(usize, f64), (usize, f64))| {
            *id == wanted_id && (cell - wanted).abs() < 1e-9 * wanted.abs().max(1e-3)
        };
        assert!(
            cells.len() == expected.iter().count() && cells.iter().zip(expected.iter()).all(close),
            "the cells differ"
        );
    }
}

fn main() {
    let (sizes, changes) = if is_quick() { ([1_000, 10_000], 100) } else { ([10_000, 1_000_000], 10_000) };
    println!("microseconds for one change\n");
    println!("| | {} rows | {} rows | growth | loop, {1} rows | times faster |", sizes[0], sizes[1]);
    println!("|---|--:|--:|--:|--:|--:|");
    for sheet in &SHEETS {
        for top in [Some(TOP), None] {
            let (mut cases, mut results) =
                (sizes.map(|rows| Case::new(sheet, top, rows)), Results::default());
            let mut timings = [Vec::new(), Vec::new(), Vec::new()];
            for _ in 0..rounds(ROUNDS) {
                cases
                    .iter_mut()
                    .zip(&mut timings)
                    .for_each(|(case, timings)| timings.push(case.time_changes(changes)));
                let recompute = || {
                    (0..20).for_each(|_| {
                        (sheet.recompute)(black_box(&cases[1].columns), top, black_box(&mut results))
                    })
                };
                timings[2].push(time(recompute) / 20);
            }
            for case in &cases {
                (sheet.recompute)(&case.columns, top, &mut results);
                case.require_cells(&results);
            }
            let [small, large, plain] = timings.map(|timings| median(timings).as_secs_f64() * 1e6);
            let view = if top.is_some() { "top twenty, subscribed" } else { "whole, read" };
            println!(
                "| {}, {view} | {small:.1} | {large:.1} | {:.2}x | {plain:.0} | {:.0}x |",
                sheet.name,
                large / small,
                plain / large
            );
        }
    }
}
