//! Keeps a run of rows by their place in the order of their partition: `skip`, `limit` and every top-k.
//!
//! State: every row, ordered within its partition, because a delete must find the next one. If the input
//! only grows, none past the run.
//! Cost: O(log rows) for a change, and at most three changes out, unless a tie crosses the edge.

use std::ops::Range;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::ops::operator::{Edit, Measure, Operator, STRIDE, Scan, Site, Tick, is_sparse};
use crate::state::index::warm_groups;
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
    partitions: IndexMap<Key, RankedRows, RandomState>,
    /// The partitions whose runs may have the wrong edges until the tick settles.
    unsettled: Vec<usize>,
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
            partitions: IndexMap::default(),
            unsettled: Vec::new(),
            net,
            keys: KeyBuf::default(),
            len: 0,
            rows_out: 0,
        }
    }

    /// Adds (`diff` 1) or removes (-1) a row. The run stays on the same other rows until the tick settles.
    fn update(&mut self, partition: Key, row: &Row, diff: i64) {
        let entry = self.partitions.entry(partition);
        let at = entry.index();
        let position = self.keys.position(row, &self.spec.order);
        let RankedRows { rows, run, is_unsettled } = entry.or_default();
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
        self.len = self.len.strict_add_signed(diff as isize);
        if !*is_unsettled {
            *is_unsettled = true;
            self.unsettled.push(at);
        }
    }

    /// Moves the edges of a partition's run to where they belong.
    ///
    /// With a limit of 2 over `b c d`, adding `a` stretches the run to `a b c`. Here `c` leaves it.
    fn realign(&mut self, at: usize) {
        let TakeSpec { order, ties, skip, limit, only_grows, .. } = &self.spec;
        let RankedRows { rows, run, is_unsettled } = &mut self.partitions[at];
        let mut wanted = rows.len().min(*skip)..rows.len().min(skip.saturating_add(*limit));
        if let Some(ties) = ties
            && !wanted.is_empty()
        {
            let (_, last) = rows.get(wanted.end - 1).expect("the run is in range");
            let tie = self.keys.position(last, &order[..*ties]);
            wanted.end = rows.rank(|position| position.is_up_to(&tie));
        }
        // The rows that are in one run and not in the other.
        let outside = |one: &Range<usize>, other: &Range<usize>| {
            let before = one.start..one.end.min(other.start);
            let after = one.start.max(other.end)..one.end;
            rows.range(before).chain(rows.range(after))
        };
        outside(run, &wanted).for_each(|(_, row)| self.net.leave(row));
        outside(&wanted, run).for_each(|(_, row)| self.net.enter(row));
        *run = wanted;
        *is_unsettled = false;
        // If no row ever goes, those past the run can never enter it.
        while *only_grows && let Some((beyond, _)) = rows.get(run.end).cloned() {
            rows.remove(&beyond);
            self.len -= 1;
        }
    }
}

impl Operator for Take {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        let mut keys = Vec::new();
        for edits in edits.chunks(STRIDE) {
            let sides = || edits.iter().flat_map(Edit::sides);
            keys.extend(sides().map(|(row, _)| self.keys.position(row, &self.spec.partition)));
            warm_groups(&self.partitions, keys.iter(), |partition| &partition.rows);
            keys.drain(..).zip(sides()).for_each(|(key, (row, diff))| self.update(key, row, diff));
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        // From the back, so that no removal moves a partition that has yet to be seen to.
        self.unsettled.sort_unstable();
        while let Some(at) = self.unsettled.pop() {
            self.realign(at);
            if self.partitions[at].rows.is_empty() {
                self.partitions.swap_remove_index(at);
            }
        }
        if is_sparse(self.partitions.len(), self.partitions.capacity()) {
            self.partitions.shrink_to_fit();
            self.unsettled.shrink_to_fit();
        }
        let edits = std::mem::take(&mut self.net.edits);
        out.extend(edits.into_values().filter(|edit| edit.old != edit.new));
        self.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        let partitions =
            self.partitions.iter().map(|(key, partition)| key.heap_size() + partition.rows.deep_size());
        let slots = self.partitions.capacity() * size_of::<(u64, usize, Key, RankedRows)>();
        let site = &mut sites[self.spec.site];
        site.bytes += (slots + partitions.sum::<usize>()) as u64;
        if self.role != Role::Shortlist {
            site.rows_out += self.rows_out;
        }
    }

    fn held(&self) -> Option<(Site, usize)> {
        (self.role != Role::Final).then_some((self.spec.site, self.len))
    }

    fn output(&mut self) -> Option<&mut dyn Scan> {
        Some(self)
    }
}

impl Scan for Take {
    fn scan(&mut self, visit: &mut dyn FnMut(Row)) {
        let runs = self.partitions.values().flat_map(|RankedRows { rows, run, .. }| rows.range(run.clone()));
        runs.for_each(|(_, row)| visit(row.clone()));
    }
}
