//! Sorts changing rows a slice at a time, so that a tree can be filled in order, which is several times as fast.
//!
//! It holds the rows in sorted runs, and releases them by merging those. A row that goes is noted in a run of removals,
//! and the two cancel when the merge comes to them. A change to a row that it has released is passed straight on.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use crate::state::debris::Debris;
use crate::state::edit::Edit;
use crate::state::hash::KeyHash;
use crate::state::memory::HeapSize;
use crate::value::{Key, KeyBuf, Row, SortKey};

/// So many rows are sorted at once, within the processor's cache.
const RUN: usize = 8_192;

/// A row with its position.
type Placed = (Key, Row);

/// Holds rows until it is asked for them in order.
pub struct Sorter {
    order: Vec<SortKey>,
    /// The rows that have come and gone since the last runs were made.
    added: Vec<Placed>,
    removed: Vec<Placed>,
    runs: BinaryHeap<Run>,
    released: Released,
    /// Those of its runs, and of the long rows and positions in all its lists.
    bytes: usize,
    keys: KeyBuf,
}

enum Released {
    None,
    UpTo(Placed),
    All,
}

/// Rows that all came (`diff` 1) or all went (-1), from the last to the first. It is never empty.
struct Run {
    rows: Vec<Placed>,
    diff: i64,
}

/// The run with the earliest row is the greatest, and so is at the top of the heap.
impl Ord for Run {
    fn cmp(&self, other: &Run) -> Ordering {
        other.rows.last().cmp(&self.rows.last())
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Run) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Run) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Run {}

impl Sorter {
    /// One for rows in this order. With none, they come in the order of their hashes.
    pub fn new(order: Vec<SortKey>) -> Sorter {
        Sorter {
            order,
            added: Vec::new(),
            removed: Vec::new(),
            runs: BinaryHeap::new(),
            released: Released::None,
            bytes: 0,
            keys: KeyBuf::default(),
        }
    }

    /// Whether it has released everything, and holds nothing back any more.
    pub fn is_open(&self) -> bool {
        matches!(self.released, Released::All)
    }

    /// Takes an edit, and returns as much of it as concerns the rows that have been released.
    pub fn sift(&mut self, Edit { old, new }: Edit) -> Option<Edit> {
        let old = old.and_then(|row| self.hold(row, -1));
        let new = new.and_then(|row| self.hold(row, 1));
        Edit::between(old, new)
    }

    /// Holds a row that comes or goes, or gives it back if its turn has been.
    fn hold(&mut self, row: Row, diff: i64) -> Option<Row> {
        let position = match self.order[..] {
            [] => KeyHash::of_row(&row).to_key(),
            _ => self.keys.position(&row, &self.order),
        };
        let placed = (position, row);
        match &self.released {
            Released::All => return Some(placed.1),
            Released::UpTo(last) if placed <= *last => return Some(placed.1),
            _ => {}
        }
        self.bytes += placed.heap_size();
        let list = if diff > 0 { &mut self.added } else { &mut self.removed };
        list.push(placed);
        if list.len() >= RUN {
            self.make_runs();
        }
        None
    }

    fn make_runs(&mut self) {
        for (mut rows, diff) in
            [(std::mem::take(&mut self.added), 1), (std::mem::take(&mut self.removed), -1)]
        {
            if !rows.is_empty() {
                rows.sort_unstable_by(|left, right| right.cmp(left));
                self.bytes += rows.capacity() * size_of::<Placed>();
                self.runs.push(Run { rows, diff });
            }
        }
    }

    /// Goes through the next `limit` rows, and adds those that are still there.
    pub fn release(&mut self, limit: usize) -> Vec<Edit> {
        self.make_runs();
        let mut edits = Vec::new();
        for _ in 0..limit {
            let Some((placed, mut count)) = self.pop() else { break };
            while self.runs.peek().is_some_and(|run| run.rows.last() == Some(&placed)) {
                count += self.pop().map_or(0, |(_, diff)| diff);
            }
            if count > 0 {
                edits.push(Edit::add(placed.1.clone()));
            }
            self.released = Released::UpTo(placed);
        }
        if self.runs.is_empty() {
            self.released = Released::All;
        }
        edits
    }

    fn pop(&mut self) -> Option<(Placed, i64)> {
        let mut run = self.runs.peek_mut()?;
        let (placed, diff) = (run.rows.pop()?, run.diff);
        self.bytes -= placed.heap_size();
        // The runs drain side by side, and whatever takes their rows needs the memory.
        let spare = run.rows.capacity() - run.rows.len();
        if spare >= RUN / 8 || run.rows.is_empty() {
            run.rows.shrink_to_fit();
            self.bytes -= spare * size_of::<Placed>();
        }
        if run.rows.is_empty() {
            PeekMut::pop(run);
        }
        Some((placed, diff))
    }

    /// Takes all that it holds, after which it must only be dropped.
    pub fn crumble(&mut self) -> Debris {
        Box::new(std::mem::take(&mut self.runs).into_iter().map(|run| run.rows.len()))
    }
}

impl HeapSize for Sorter {
    fn heap_size(&self) -> usize {
        self.bytes + (self.added.capacity() + self.removed.capacity()) * size_of::<Placed>()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::value::Datum;

    #[test]
    fn what_it_releases_and_passes_on_adds_up_to_the_rows_and_it_ends_up_holding_nothing() {
        let mut rng = fastrand::Rng::with_seed(1);
        let row = |id: usize, x: i64| Row::pack([Datum::Int(id as i64), Datum::Int(x)]);
        for order in [vec![], vec![SortKey::ascending(1), SortKey::ascending(0)]] {
            let mut values = Vec::from_iter((0..20_000).map(|_| rng.i64(0..50)));
            let mut sorter = Sorter::new(order.clone());
            for (id, x) in values.iter().enumerate() {
                assert_eq!(sorter.sift(Edit::add(row(id, *x))), None);
            }
            let mut given = BTreeSet::new();
            while !sorter.is_open() {
                let mut edits = sorter.release(rng.usize(1..200));
                let released =
                    edits.iter().map(|edit| KeyBuf::default().position(edit.new.as_ref().unwrap(), &order));
                assert!(released.is_sorted());
                for _ in 0..20 {
                    let id = rng.usize(..values.len());
                    let old = std::mem::replace(&mut values[id], rng.i64(0..50));
                    edits.extend(
                        Edit::between(Some(row(id, old)), Some(row(id, values[id])))
                            .and_then(|edit| sorter.sift(edit)),
                    );
                }
                for (row, diff) in edits.iter().flat_map(Edit::sides) {
                    assert!(if diff > 0 { given.insert(row.clone()) } else { given.remove(row) });
                }
            }
            assert_eq!(given, values.iter().enumerate().map(|(id, x)| row(id, *x)).collect());
            assert_eq!(sorter.heap_size(), 0);
        }
    }
}
