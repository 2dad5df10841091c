//! Adds columns whose value in a row depends on the rows around it, in the order of its partition.
//!
//! State: every row with its new columns, in one tree for each partition, which all the functions share.
//! Cost: O(log rows) for a change, plus the rows that it reaches, which each function keeps to
//! about those whose value changes.
//!
//! A tick's changes to a partition are applied first. Then each column in turn is given *marks*, the
//! places where a row came or went or one of its inputs changed, and brings itself up to date around
//! those. So a column may read the ones before it. Ranks and running totals can instead be deferred.

mod bounds;
mod calculator;
mod carry;
mod carrying;
mod deferred;
mod extent;
mod frame;
mod framed;
mod function;
mod irregular;
mod lags;
mod partition;
mod pass;
mod ranks;
mod saved;
mod slider;
mod sliding;
mod spec;
mod stream;
mod summary;
mod summing;

use std::vec::Drain;

use smallvec::SmallVec;

pub use carry::Carry;
pub use deferred::{Shifts, WindowPlace};
pub use extent::{Bound, Distance, Exclusion, Extent};
pub use frame::{End, Frame};
pub use function::FrameFn;
pub use function::{Lookback, WindowFn};
pub use spec::{Source, WindowColumn, WindowSpec};
pub use stream::StreamWindow;

use self::calculator::Calculator;
use self::deferred::DeferredColumns;
use self::partition::{Change, Partition};
use crate::ops::operator::{
    Context, Cursor, Debris, Edit, Failures, HeapSize, Measure, Operator, Persist, Place, STRIDE, Scan, Site,
    Tick,
};
use crate::ops::pair::pair_up;
use crate::state::hash::KeyHash;
use crate::state::partitioned::KeyMap;
use crate::value::{Key, KeyBuf, Row, RowBuf, allowance};

/// Fills in window columns, and gives out the rows that changed. Every row of a partition must come to the
/// same worker.
pub struct Window {
    spec: WindowSpec,
    partitions: KeyMap<Partition>,
    /// The open tick's changes, each with its partition.
    waiting: Vec<(Key, Change)>,
    calculators: Vec<Calculator>,
    deferred: DeferredColumns,
    /// The last tick that it settled, and what that did to the deferred cells.
    shifts: (Tick, Shifts),
    failures: Failures,
    keys: KeyBuf,
    packer: RowBuf,
    len: usize,
    rows_out: u64,
}

impl Window {
    /// The operator for one worker.
    pub fn new(spec: WindowSpec, context: &Context) -> Self {
        let [calculators, deferred] = [&spec.columns, &spec.deferred]
            .map(|columns| columns.iter().map(|column| Calculator::new(column, &spec, context)).collect());
        Window {
            spec,
            partitions: KeyMap::default(),
            waiting: Vec::new(),
            calculators,
            deferred: DeferredColumns::new(deferred, context),
            shifts: Default::default(),
            failures: context.failures.clone(),
            keys: KeyBuf::default(),
            packer: RowBuf::default(),
            len: 0,
            rows_out: 0,
        }
    }

    /// Where a tick has changed its deferred cells, if it has.
    pub fn shifts(&self, tick: Tick) -> Option<&Shifts> {
        let (settled, shifts) = &self.shifts;
        (*settled == tick && !shifts.is_empty()).then_some(shifts)
    }

    /// The row at each of some places with its deferred cells filled in, if this worker has it.
    pub fn fill(&mut self, places: &[WindowPlace]) -> Vec<Option<Row>> {
        let mut filled = vec![None; places.len()];
        // In order, each sum follows from the one before it.
        let mut order = Vec::from_iter(0..places.len());
        order.sort_unstable_by_key(|at| &places[*at]);
        for asked in order.chunk_by(|left, right| places[*left].0 == places[*right].0) {
            let Some(partition) = self.partitions.value(&places[asked[0]].0) else { continue };
            let rank_of = |at: &usize| partition.rows.rank(|position| *position < places[*at].1);
            let ranks = Vec::from_iter(asked.iter().map(rank_of));
            for (at, row) in asked.iter().zip(self.deferred.fill(partition, &ranks, &self.spec)) {
                filled[*at] = Some(row);
            }
        }
        filled
    }

    /// A row's partition, and its position in that.
    fn locate(&mut self, row: &Row) -> WindowPlace {
        let partition = self.keys.position(row, &self.spec.partition);
        (partition, self.keys.position(row, &self.spec.order))
    }

    /// Brings some partitions into the processor's cache, with the roots of their trees.
    #[inline]
    fn warm<'k>(&self, keys: impl Iterator<Item = &'k Key>) {
        // So few are in the cache already.
        if self.partitions.len() <= STRIDE {
            return;
        }
        let hashes = SmallVec::<[_; STRIDE]>::from_iter(keys.map(KeyHash::of));
        let guesses = self.partitions.guess(hashes.iter().copied());
        for (_, partition) in guesses.iter().filter_map(|guess| self.partitions.peek(*guess)) {
            partition.rows.warm();
        }
    }

    /// Applies the changes to one partition, which come in order.
    fn update(&mut self, key: &Key, mut changes: Drain<'_, Change>, out: &mut Vec<Edit>) {
        let spot = self.partitions.find_or_insert(KeyHash::of(key), key, Partition::default);
        let reach = self.spec.reach();
        self.partitions.update(spot, |(_, partition)| {
            while changes.len() > 0 && !allowance::is_spent() {
                self.len -= partition.rows.len();
                let mut touched = partition.apply(&mut changes, reach, &self.spec.columns, &mut self.packer);
                self.len += partition.rows.len();
                for calculator in &mut self.calculators {
                    let cells = calculator.refresh(partition, &touched, &self.spec);
                    partition.write(&calculator.column, cells, &mut touched, &mut self.packer);
                }
                if let Some(first) = self.deferred.follow(partition, &mut touched, &self.spec) {
                    self.shifts.1.push((key.clone(), first));
                }
                partition.emit(touched, &self.failures, out);
            }
        });
        if self.partitions[spot].1.rows.is_empty() {
            self.partitions.remove(spot);
        }
    }
}

impl Operator for Window {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        for edit in edits.drain(..) {
            let from = edit.old.as_ref().map(|row| self.locate(row));
            let to = edit.new.as_ref().map(|row| self.locate(row));
            let stays = from == to;
            if !stays && let Some((partition, position)) = from {
                self.waiting.push((partition, Change::Remove(position)));
            }
            if let Some(((partition, position), row)) = to.zip(edit.new) {
                let change =
                    if stays { Change::Replace(position, row) } else { Change::Insert(position, row) };
                self.waiting.push((partition, change));
            }
        }
    }

    fn settle(&mut self, tick: Tick, out: &mut Vec<Edit>) {
        self.shifts = (tick, Shifts::default());
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_unstable_by(|(our_partition, ours), (their_partition, theirs)| {
            our_partition.cmp(their_partition).then_with(|| ours.position().cmp(theirs.position()))
        });
        let mut waiting = waiting.into_iter();
        let mut changes = Vec::new();
        for at in 0..waiting.len() {
            if at % STRIDE == 0 {
                self.warm(waiting.as_slice().iter().take(STRIDE).map(|(partition, _)| partition));
            }
            let Some((partition, change)) = waiting.next() else { break };
            if allowance::is_spent() {
                return;
            }
            changes.push(change);
            if waiting.as_slice().first().is_none_or(|(next, _)| *next != partition) {
                self.update(&partition, changes.drain(..), out);
            }
        }
        // A row that moved was given out as a remove and an add.
        pair_up(out, &self.spec.identity, &mut self.keys);
        self.rows_out += out.len() as u64;
    }

    fn crumble(&mut self) -> Option<Debris> {
        Some(self.partitions.crumble_each(|(_, partition)| partition.rows.crumble()))
    }

    fn measure(&self, sites: &mut [Measure]) {
        let calculators = || self.calculators.iter().chain(&self.deferred.calculators);
        for calculator in calculators() {
            sites[calculator.column.site] += Measure { rows_out: self.rows_out, ..calculator.measure };
        }
        let remembered: usize = calculators().map(Calculator::remembered_bytes).sum();
        sites[self.spec.site].bytes += (self.partitions.heap_size() + remembered) as u64;
        sites[self.spec.site].groups += self.partitions.len() as u64;
    }

    /// A change waits, is sorted into its partition, and leaves a touch, a mark, a cell and an edit.
    fn bytes_to_settle(&self) -> usize {
        7 * size_of::<Edit>()
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.spec.site, self.len))
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn output(&self) -> Option<&dyn Scan> {
        Some(self)
    }
}

impl Scan for Window {
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        self.partitions.scan_keys(cursor, limit, |Partition { rows, .. }, start, limit| {
            rows.scan_from(start, 0..rows.len(), limit, |stored| visit(stored.row.clone()))
        });
    }

    fn place(&self, row: &Row) -> Place {
        let mut keys = KeyBuf::default();
        Place::within(keys.position(row, &self.spec.partition), keys.position(row, &self.spec.order))
    }
}
