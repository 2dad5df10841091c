//! A top-k over a stream, whose partitions have a time among their keys. It gives out each one's rows once that has passed.
//!
//! State: the best rows so far of each open partition.
//! Cost: O(log k) for a row.

use std::collections::BTreeMap;

use crate::ops::operator::{Edit, HeapSize, Measure, Operator, Persist, Piece, Refusal, Section, Site, Tick};
use crate::ops::take::TakeSpec;
use crate::ops::watermark_buffer::{Frontier, timed};
use crate::state::hash::KeyHash;
use crate::state::partitioned::KeyMap;
use crate::state::persist::shard_by;
use crate::state::tree::Tree;
use crate::value::{Key, KeyBuf, Row};

/// Each partition's rows, by their positions.
type Partitions = KeyMap<Tree<(Key, Row)>>;

/// Every row of a partition must come to the same worker.
pub struct StreamTake {
    spec: TakeSpec,
    /// The position of the time.
    column: usize,
    open: BTreeMap<i64, Partitions>,
    frontier: Frontier,
    keys: KeyBuf,
    len: usize,
    measure: Measure,
}

impl StreamTake {
    /// The operator for one worker, given the position of the time.
    pub fn new(spec: TakeSpec, column: usize) -> Self {
        let (open, frontier, keys, measure) = Default::default();
        StreamTake { spec, column, open, frontier, keys, len: 0, measure }
    }

    fn insert(&mut self, time: i64, row: Row) {
        let StreamTake { spec, keys, len, .. } = self;
        let partitions = self.open.entry(time).or_default();
        let key = keys.position(&row, &spec.partition);
        let hash = KeyHash::of(&key);
        let found = partitions.find_key(hash, &key);
        if found.is_some_and(|spot| is_beaten(&row, &partitions[spot].1, spec, keys)) {
            return;
        }
        self.measure.bytes -= bytes_of(partitions);
        let spot = found.unwrap_or_else(|| partitions.insert(hash, (key, Tree::default())));
        partitions.update(spot, |(_, rows)| {
            *len -= rows.len();
            rows.insert((keys.position(&row, &spec.order), row));
            shed_worst(rows, spec, keys);
            *len += rows.len();
        });
        self.measure.bytes += bytes_of(partitions);
    }
}

fn bytes_of(partitions: &Partitions) -> u64 {
    if partitions.is_empty() { 0 } else { (size_of::<(i64, Partitions)>() + partitions.heap_size()) as u64 }
}

/// Whether a row comes after all those of a full partition, and ties with none. Most rows do.
fn is_beaten(row: &Row, rows: &Tree<(Key, Row)>, spec: &TakeSpec, keys: &mut KeyBuf) -> bool {
    let deciding = &spec.order[..spec.ties.unwrap_or(spec.order.len())];
    rows.len() >= spec.skip.saturating_add(spec.limit)
        && rows.last().is_some_and(|(last, _)| *last < keys.position(row, deciding))
}

/// Removes the rows that are past the limit, unless they tie with the last that is not.
fn shed_worst(rows: &mut Tree<(Key, Row)>, spec: &TakeSpec, keys: &mut KeyBuf) {
    let kept = spec.skip.saturating_add(spec.limit);
    while let Some((position, worst)) = rows.last().filter(|_| rows.len() > kept) {
        let last_kept = kept.checked_sub(1).and_then(|rank| rows.get(rank));
        if let Some((ties, (_, last))) = spec.ties.zip(last_kept)
            && keys.position(worst, &spec.order[..ties]) == keys.position(last, &spec.order[..ties])
        {
            return;
        }
        rows.remove(&position.clone());
    }
}

impl Operator for StreamTake {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        if port > 0 {
            return self.frontier.follow(edits);
        }
        for (time, row) in timed(edits, self.column) {
            self.insert(time, row);
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        while let Some(first) = self.open.first_entry().filter(|first| *first.key() < self.frontier.until) {
            let (time, partitions) = first.remove_entry();
            self.measure.bytes -= bytes_of(&partitions);
            for (_, rows) in partitions.iter() {
                self.len -= rows.len();
                if time >= self.frontier.since {
                    out.extend(rows.iter().skip(self.spec.skip).map(|(_, row)| Edit::add(row.clone())));
                }
            }
        }
        self.measure.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.spec.site] += self.measure;
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.spec.site, self.len))
    }
}

/// Its list is the rows that it keeps.
impl Persist for StreamTake {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        let rows = self.open.values().flat_map(KeyMap::iter).flat_map(|(_, rows)| rows.iter());
        Ok(vec![rows.map(|(_, row)| row.clone()).collect()])
    }

    fn load(&mut self, mut piece: Piece) -> Result<(), Refusal> {
        self.absorb(0, &mut piece.edits, &mut Vec::new());
        Ok(())
    }

    fn shard_of_saved(&self, _section: Section, row: &Row, keys: &mut KeyBuf) -> Option<u64> {
        Some(shard_by(row, &self.spec.partition, keys))
    }
}
