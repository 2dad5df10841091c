//! The workloads, each with its seeded changes and written for each peer.

pub mod aggregate;
mod circuit;
mod dataflow;
pub mod join;
pub mod lag;
pub mod nexmark;
pub mod top;
pub mod tpch;
pub mod wide;

use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;

/// A checksum of the rows that a view has, kept from its output. It costs every contender the same.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub rows: i64,
    sum: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, row: impl Hash, weight: i64) {
        self.rows += weight;
        self.sum = self.sum.wrapping_add(FixedState::default().hash_one(row).wrapping_mul(weight as u64));
    }
}

/// Applies one transaction, and drains its output into a tally.
pub type Contender<Change> = Box<dyn FnMut(&[Change], &mut Tally)>;

pub trait Workload {
    type Change: 'static;

    /// Whether every change is a new row, so that what is stored grows.
    const IS_STREAM: bool = false;

    /// How many changes load the tables, and then the changes: those, and others without end.
    fn changes(&self, rows: usize) -> (usize, impl Iterator<Item = Self::Change>);

    fn dbsp(&self) -> Contender<Self::Change>;

    fn differential(&self) -> Contender<Self::Change>;

    /// Typed maps, with no transactions: the most that any engine could hope for.
    fn plain(&self) -> Contender<Self::Change>;
}

/// Each id in turn, and then random ones, made into changes.
fn upserts<T>(
    rows: usize,
    mut change: impl FnMut(i64, &mut fastrand::Rng) -> T,
) -> (usize, impl Iterator<Item = T>) {
    let mut rng = fastrand::Rng::with_seed(1);
    let changes =
        (0..).map(move |at| change(if at < rows { at } else { rng.usize(..rows) } as i64, &mut rng));
    (rows, changes)
}
