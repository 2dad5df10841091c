//! Adds columns whose value in a row depends on the rows around it, in the order of its partition.
//!
//! State: every row with its new columns, in one tree for each partition, which all the functions share.
//! Cost: O(log rows) for a change, plus the rows that it reaches, which each function keeps to
//! about those whose value changes.
//!
//! A tick's changes to a partition are applied first. Then each column in turn is given *marks*, the
//! places where a row came or went or one of its inputs changed, and brings itself up to date around
//! those. So a column may read the ones before it.

mod bounds;
mod calculator;
mod frame;
mod framed;
mod function;
mod lags;
mod partition;
mod pass;
mod ranks;
mod slider;
mod sliding;
mod spec;
mod stream;
mod summary;
mod summing;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

pub use frame::{End, Frame};
pub use function::{Lookback, WindowFn};
pub use spec::{Source, WindowColumn, WindowSpec};
pub use stream::StreamWindow;

use self::calculator::Calculator;
use self::partition::{Change, Partition};
use crate::ops::operator::{Context, Edit, Failures, Measure, Operator, Scan, Site, Tick, is_sparse};
use crate::ops::pair::pair_up;
use crate::value::{Key, KeyBuf, Row, RowBuf};

/// Fills in window columns, and gives out the rows that changed. Every row of a partition must come to the
/// same worker.
pub struct Window {
    spec: WindowSpec,
    partitions: IndexMap<Key, Partition, RandomState>,
    /// The open tick's changes, each with its partition.
    waiting: Vec<(usize, Change)>,
    calculators: Vec<Calculator>,
    failures: Failures,
    keys: KeyBuf,
    packer: RowBuf,
    len: usize,
    rows_out: u64,
}

impl Window {
    /// The operator for one worker.
    pub fn new(spec: WindowSpec, context: &Context) -> Self {
        let calculators = spec.columns.iter().map(|column| Calculator::new(column, &spec, context)).collect();
        Window {
            spec,
            partitions: IndexMap::default(),
            waiting: Vec::new(),
            calculators,
            failures: context.failures.clone(),
            keys: KeyBuf::default(),
            packer: RowBuf::default(),
            len: 0,
            rows_out: 0,
        }
    }

    /// The index of a row's partition, which is made if need be, and the row's position in it.
    fn locate(&mut self, row: &Row) -> (usize, Key) {
        let entry = self.partitions.entry(self.keys.position(row, &self.spec.partition));
        let at = entry.index();
        entry.or_default();
        (at, self.keys.position(row, &self.spec.order))
    }

    /// Applies the changes to one partition, which come in order.
    fn update(&mut self, at: usize, changes: impl Iterator<Item = Change>, out: &mut Vec<Edit>) {
        let partition = &mut self.partitions[at];
        self.len -= partition.rows.len();
        let mut touched = partition.apply(changes, &self.spec.columns, &mut self.packer);
        self.len += partition.rows.len();
        for calculator in &mut self.calculators {
            let cells = calculator.refresh(partition, &touched, &self.spec);
            partition.write(&calculator.column, cells, &mut touched, &mut self.packer);
        }
        partition.emit(touched, &self.failures, out);
        if partition.rows.is_empty() {
            self.partitions.swap_remove_index(at);
        }
    }

    fn compact(&mut self) {
        if is_sparse(self.partitions.len(), self.partitions.capacity()) {
            self.partitions.shrink_to_fit();
        }
    }
}

impl Operator for Window {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        for edit in edits.drain(..) {
            let from = edit.old.as_ref().map(|row| self.locate(row));
            let to = edit.new.as_ref().map(|row| self.locate(row));
            let stays = from == to;
            if !stays && let Some((at, position)) = from {
                self.waiting.push((at, Change::Remove(position)));
            }
            if let Some(((at, position), row)) = to.zip(edit.new) {
                let change =
                    if stays { Change::Replace(position, row) } else { Change::Insert(position, row) };
                self.waiting.push((at, change));
            }
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let mut waiting = std::mem::take(&mut self.waiting);
        // The last partition goes first, so that no removal moves one that has yet to be seen to.
        waiting.sort_unstable_by(|(left_at, left), (right_at, right)| {
            right_at.cmp(left_at).then_with(|| left.position().cmp(right.position()))
        });
        let mut waiting = waiting.into_iter().peekable();
        while let Some(&(at, _)) = waiting.peek() {
            let changes = std::iter::from_fn(|| waiting.next_if(|(next, _)| *next == at));
            self.update(at, changes.map(|(_, change)| change), out);
        }
        self.compact();
        // A row that moved was given out as a remove and an add.
        pair_up(out, &self.spec.identity, &mut self.keys);
        self.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        for calculator in &self.calculators {
            sites[calculator.column.site] += Measure { rows_out: self.rows_out, ..calculator.measure };
        }
        let slots = self.partitions.capacity() * size_of::<(u64, usize, Key, Partition)>();
        let heap = self.partitions.iter().map(|(key, partition)| key.heap_size() + partition.heap_size());
        sites[self.spec.site].bytes += (slots + heap.sum::<usize>()) as u64;
        sites[self.spec.site].groups += self.partitions.len() as u64;
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.spec.site, self.len))
    }

    fn output(&mut self) -> Option<&mut dyn Scan> {
        Some(self)
    }
}

impl Scan for Window {
    fn scan(&mut self, visit: &mut dyn FnMut(Row)) {
        let entries = self.partitions.values().flat_map(|partition| partition.rows.iter());
        entries.for_each(|(_, stored)| visit(stored.row.clone()));
    }
}
