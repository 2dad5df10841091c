//! Keeps a run of rows by their place in the order of their partition: `skip`, `limit` and every top-k.
//!
//! State: every row, ordered within its partition, because a delete must find the next one. If the input
//! only grows, none past the run.
//! Cost: O(log rows) for a change, and at most three changes out, unless a tie crosses the edge.

use std::ops::Range;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::ops::operator::{
    Cursor, Debris, Edit, HeapSize, Measure, Operator, Persist, Piece, Place, Refusal, STRIDE, Scan, Section,
    Site, Tick,
};
use crate::state::hash::KeyHash;
use crate::state::partitioned::KeyMap;
use crate::state::persist::shard_by;
use crate::state::tree::{Tree, follow};
use crate::value::{Key, KeyBuf, Row, SortKey};

/// The plan of a [`Take`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakeSpec {
    /// The columns that divide the rows into partitions, if any do.
    pub partition: Vec<SortKey>,
    /// A total order of the input.
    pub order: Vec<SortKey>,
    /// If rows that tie with the last one are kept too, how many of the order's keys make a tie.
    pub ties: Option<usize>,
    /// The columns of a row's identity.
    pub identity: Vec<SortKey>,
    /// How many rows to pass over.
    pub skip: usize,
    /// How many rows to keep; `usize::MAX` for all the rest.
    pub limit: usize,
    /// Whether no row of the input ever changes or goes.
    pub only_grows: bool,
    /// The site that its work is attributed to.
    pub site: Site,
}

/// The part that one [`Take`] plays. With many workers, each shortlists its own rows and one chooses among those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Sees every row of its partitions.
    Alone,
    /// Keeps those of one worker's rows that could be in the run.
    Shortlist,
    /// Sees the shortlists.
    Final,
}

/// Keeps each partition in order, and gives out the rows that enter and leave its run.
pub struct Take {
    spec: TakeSpec,
    role: Role,
    partitions: KeyMap<RankedRows>,
    /// The partitions whose runs may have the wrong edges until the tick settles.
    unsettled: Vec<(KeyHash, Key)>,
    net: RunEdits,
    keys: KeyBuf,
    len: usize,
    rows_out: u64,
}

#[derive(Default)]
struct RankedRows {
    rows: Tree<(Key, Row)>,
    /// The ranks of the rows that have been given out.
    run: Range<usize>,
    is_unsettled: bool,
}

impl HeapSize for RankedRows {
    fn heap_size(&self) -> usize {
        self.rows.heap_size()
    }
}

/// Where one side of an edit goes.
struct Target {
    hash: KeyHash,
    partition: Key,
    position: Key,
}

/// This tick's changes to the runs, by identity.
struct RunEdits {
    identity: Vec<SortKey>,
    edits: IndexMap<Key, Edit, RandomState>,
    keys: KeyBuf,
}

impl RunEdits {
    fn enter(&mut self, row: &Row) {
        let identity = self.keys.position(row, &self.identity);
        let edit = self.edits.entry(identity).or_insert(Edit { old: None, new: None });
        edit.new = Some(row.clone());
    }

    /// A row that changes partition may enter its new run before it leaves its old one.
    fn leave(&mut self, row: &Row) {
        let identity = self.keys.position(row, &self.identity);
        let edit = self.edits.entry(identity).or_insert(Edit { old: None, new: None });
        if edit.new.as_ref() == Some(row) {
            // It entered in this same tick, so the two cancel.
            edit.new = None;
        } else {
            edit.old = Some(row.clone());
        }
    }
}

impl Take {
    /// The operator for one worker.
    pub fn new(mut spec: TakeSpec, role: Role) -> Self {
        if role == Role::Shortlist {
            // One worker cannot tell which of its rows will be skipped, so it lists those too.
            spec.limit = spec.limit.saturating_add(spec.skip);
            spec.skip = 0;
        }
        // Rows drop off the shortlists.
        spec.only_grows &= role != Role::Final;
        let net =
            RunEdits { identity: spec.identity.clone(), edits: IndexMap::default(), keys: KeyBuf::default() };
        Take {
            spec,
            role,
            partitions: KeyMap::default(),
            unsettled: Vec::new(),
            net,
            keys: KeyBuf::default(),
            len: 0,
            rows_out: 0,
        }
    }

    /// Adds (`diff` 1) or removes (-1) a row. The run stays on the same other rows until the tick settles.
    fn update(&mut self, Target { hash, partition, position }: Target, row: &Row, diff: i64) {
        let spot = self.partitions.find_or_insert(hash, &partition, RankedRows::default);
        self.len = self.len.strict_add_signed(diff as isize);
        self.partitions.update(spot, |(_, RankedRows { rows, run, is_unsettled })| {
            let rank = if diff > 0 {
                rows.insert((position, row.clone()))
            } else {
                let (rank, _) = rows.remove(&position).expect("a row that leaves was there");
                rank
            };
            if run.contains(&rank) {
                if diff > 0 { self.net.enter(row) } else { self.net.leave(row) }
            }
            follow(run, rank, diff as isize);
            // Most changes are well past the run, and then there is nothing more to do.
            let is_past_run = rank > run.end && !self.spec.only_grows;
            if !*is_unsettled && !is_past_run {
                *is_unsettled = true;
                self.unsettled.push((hash, partition));
            }
        });
    }

    /// Brings the rows around some targets into the processor's cache.
    fn warm(&self, targets: &[Target]) {
        let guesses = self.partitions.guess(targets.iter().map(|target| target.hash));
        let searches = guesses.iter().zip(targets).filter_map(|(guess, target)| {
            let (_, partition) = self.partitions.peek(*guess)?;
            Some((&partition.rows, &target.position))
        });

        Tree::warm_paths(searches);
    }
}

impl RankedRows {
    /// Moves the edges of its run to where they belong.
    ///
    /// With a limit of 2 over `b c d`, adding `a` stretches the run to `a b c`. Here `c` leaves it.
    fn realign(&mut self, spec: &TakeSpec, net: &mut RunEdits, keys: &mut KeyBuf) {
        let TakeSpec { order, ties, skip, limit, only_grows, .. } = spec;
        let RankedRows { rows, run, is_unsettled } = self;
        let mut wanted = rows.len().min(*skip)..rows.len().min(skip.saturating_add(*limit));
        if let Some(ties) = ties
            && !wanted.is_empty()
        {
            let (_, last) = rows.get(wanted.end - 1).expect("the run is in range");
            let tie = keys.position(last, &order[..*ties]);
            wanted.end = rows.rank(|position| position.is_up_to(&tie));
        }
        // The rows that are in one run and not in the other.
        let outside = |one: &Range<usize>, other: &Range<usize>| {
            let before = one.start..one.end.min(other.start);
            let after = one.start.max(other.end)..one.end;
            rows.range(before).chain(rows.range(after))
        };
        outside(run, &wanted).for_each(|(_, row)| net.leave(row));
        outside(&wanted, run).for_each(|(_, row)| net.enter(row));
        *run = wanted;
        *is_unsettled = false;
        // If no row ever goes, those past the run can never enter it.
        while *only_grows && let Some((beyond, _)) = rows.get(run.end).cloned() {
            rows.remove(&beyond);
        }
    }
}

impl Operator for Take {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        let mut targets = Vec::new();
        for edits in edits.chunks(STRIDE) {
            let sides = || edits.iter().flat_map(Edit::sides);
            for (row, _) in sides() {
                let partition = self.keys.position(row, &self.spec.partition);
                let position = self.keys.position(row, &self.spec.order);
                targets.push(Target { hash: KeyHash::of(&partition), partition, position });
            }
            self.warm(&targets);
            for (target, (row, diff)) in targets.drain(..).zip(sides()) {
                self.update(target, row, diff);
            }
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        for (hash, key) in std::mem::take(&mut self.unsettled) {
            let spot = self.partitions.find_key(hash, &key).expect("a partition stays until it settles");
            self.partitions.update(spot, |(_, partition)| {
                self.len -= partition.rows.len();
                partition.realign(&self.spec, &mut self.net, &mut self.keys);
                self.len += partition.rows.len();
            });
            if self.partitions[spot].1.rows.is_empty() {
                self.partitions.remove(spot);
            }
        }
        let edits = std::mem::take(&mut self.net.edits);
        out.extend(edits.into_values().filter(|edit| edit.old != edit.new));
        self.rows_out += out.len() as u64;
    }

    fn crumble(&mut self) -> Option<Debris> {
        Some(self.partitions.crumble_each(|(_, partition)| partition.rows.crumble()))
    }

    fn measure(&self, sites: &mut [Measure]) {
        let site = &mut sites[self.spec.site];
        site.bytes += self.partitions.heap_size() as u64;
        if self.role != Role::Shortlist {
            site.rows_out += self.rows_out;
        }
    }

    fn held(&self) -> Option<(Site, usize)> {
        (self.role != Role::Final).then_some((self.spec.site, self.len))
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn output(&self) -> Option<&dyn Scan> {
        Some(self)
    }
}

/// Its body is all the rows that it holds.
impl Persist for Take {
    fn body_len(&self) -> Option<usize> {
        Some(self.len)
    }

    fn scan_body(
        &self,
        cursor: &mut Cursor,
        limit: usize,
        visit: &mut dyn FnMut(Row),
    ) -> Result<(), Refusal> {
        self.partitions.scan_keys(cursor, limit, |RankedRows { rows, .. }, start, limit| {
            rows.scan_from(start, 0..rows.len(), limit, |row| visit(row.clone()))
        });
        Ok(())
    }

    fn place_of_change(&self, _port: usize, row: &Row, keys: &mut KeyBuf) -> Option<Place> {
        Some(Place::within(keys.position(row, &self.spec.partition), keys.position(row, &self.spec.order)))
    }

    fn load(&mut self, mut piece: Piece) -> Result<(), Refusal> {
        let rows_out = self.rows_out;
        self.absorb(0, &mut piece.edits, &mut Vec::new());
        self.settle(0, &mut Vec::new());
        self.rows_out = rows_out;
        Ok(())
    }

    fn shard_of_saved(&self, _section: Section, row: &Row, keys: &mut KeyBuf) -> Option<u64> {
        (self.role != Role::Shortlist).then(|| shard_by(row, &self.spec.partition, keys))
    }
}

impl Scan for Take {
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        self.partitions.scan_keys(cursor, limit, |RankedRows { rows, run, .. }, start, limit| {
            rows.scan_from(start, run.clone(), limit, |row| visit(row.clone()))
        });
    }

    fn place(&self, row: &Row) -> Place {
        let mut keys = KeyBuf::default();
        Place::within(keys.position(row, &self.spec.partition), keys.position(row, &self.spec.order))
    }
}
