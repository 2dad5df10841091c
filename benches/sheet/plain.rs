//! The sheets as plain loops over typed columns, which reuse their buffers and recompute every cell.

use crate::Sale;

pub struct Columns {
    revenue: Vec<i64>,
    cost: Vec<i64>,
    x: Vec<f64>,
}

impl Columns {
    pub fn new(rows: usize) -> Self {
        Columns { revenue: vec![0; rows], cost: vec![0; rows], x: vec![0.0; rows] }
    }

    pub fn len(&self) -> usize {
        self.x.len()
    }

    pub fn set(&mut self, sale: &Sale) {
        (self.revenue[sale.id], self.cost[sale.id], self.x[sale.id]) = (sale.revenue, sale.cost, sale.x);
    }
}

#[derive(Default)]
pub struct Results {
    profit: Vec<i64>,
    cells: Vec<f64>,
    /// The ids of the rows with the greatest cells, if only those are wanted.
    top: Option<Vec<usize>>,
}

impl Results {
    /// Each row's id and cell, in the view's order.
    pub fn iter(&self) -> impl Iterator<Item = (usize, f64)> {
        self.top
            .clone()
            .unwrap_or_else(|| (0..self.cells.len()).collect())
            .into_iter()
            .map(|id| (id, self.cells[id]))
    }

    /// Both sheets' cells rise with the column that ranks them.
    fn rank(&mut self, top: Option<usize>) {
        self.top = top.map(|count| {
            let (mut best, mut least) = (Vec::with_capacity(count + 1), f64::NEG_INFINITY);
            for (id, &cell) in self.cells.iter().enumerate() {
                if cell > least {
                    best.insert(best.partition_point(|other| self.cells[*other] >= cell), id);
                    best.truncate(count);
                    least = best.get(count - 1).map_or(least, |last| self.cells[*last]);
                }
            }
            best
        });
    }
}

pub fn shares(columns: &Columns, top: Option<usize>, results: &mut Results) {
    results.profit.clear();
    results.profit.extend(columns.revenue.iter().zip(&columns.cost).map(|(revenue, cost)| revenue - cost));
    let total = results.profit.iter().sum::<i64>() as f64;
    results.cells.clear();
    results.cells.extend(results.profit.iter().map(|profit| *profit as f64 / total));
    results.rank(top);
}

pub fn z_scores(columns: &Columns, top: Option<usize>, results: &mut Results) {
    let count = columns.len() as f64;
    let mean = sum(&columns.x, |x| x) / count;
    let sd = (sum(&columns.x, |x| (x - mean) * (x - mean)) / (count - 1.0)).sqrt();
    results.cells.clear();
    results.cells.extend(columns.x.iter().map(|x| (x - mean) / sd));
    results.rank(top);
}

/// In several lanes, since the compiler may not reorder a float sum to vectorise it.
fn sum(values: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let (chunks, rest) = values.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(lane, value)| *lane += term(*value));
    }
    lanes.iter().sum::<f64>() + rest.iter().map(|value| term(*value)).sum::<f64>()
}
