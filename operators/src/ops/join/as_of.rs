//! What a tick's changes to one key do to a `lookup` with `asOf`.
//!
//! A right row is the partner of the left rows from its own moment up to that of the next right row. So a
//! change to it reaches only those, and stops at the next *steady* row, which the tick has not changed:
//!
//! ```text
//! right   9:00        [9:30]         10:00
//! left         9:10           9:40          10:20      only 9:40 is looked at
//! ```

use std::ops::Range;

use super::buffers::Buffers;
use super::spec::{AsOf, JoinSpec, LEFT, RIGHT};
use crate::ops::operator::{Edit, Keyed, Rows};
use crate::ops::window::End;
use crate::state::index::Index;
use crate::state::tree::Tree;
use crate::state::valve::Mask;
use crate::value::{Datum, Key, KeyBuf, Row, allowance};

/// The right rows of one key, as they are and as they were before the tick.
struct Rights<'a> {
    now: &'a Tree<(Key, Row)>,
    /// The ranks of those that the tick brought, in runs that do not touch.
    new: Vec<Range<usize>>,
    /// Those that it took away, in order.
    old: Vec<(Key, Row)>,
}

impl Rights<'_> {
    /// The run of new rows that has this rank, if any does.
    fn run_at(&self, rank: usize) -> Option<&Range<usize>> {
        let at = self.new.partition_point(|run| run.end <= rank);
        self.new.get(at).filter(|run| run.contains(&rank))
    }

    /// The last row up to a moment, before the tick and after it.
    fn latest(&self, moment: &Key) -> [Option<&Row>; 2] {
        let last = self.now.rank(|position| position.is_up_to(moment)).checked_sub(1);
        let steady = last.and_then(|last| match self.run_at(last) {
            Some(run) => run.start.checked_sub(1),
            None => Some(last),
        });
        let gone_count = self.old.partition_point(|(position, _)| position.is_up_to(moment));
        let gone = self.old[..gone_count].last();
        // Before the tick, the last row was either the last steady one or the last that has gone.
        let before = steady.and_then(|rank| self.now.get(rank)).max(gone);
        let after = last.and_then(|rank| self.now.get(rank));
        [before, after].map(|entry| entry.map(|(_, row)| row))
    }

    /// The first steady row from a position on.
    fn next_steady(&self, position: &Key) -> Option<&Row> {
        let rank = self.now.rank(|other| other < position);
        let steady = self.run_at(rank).map_or(rank, |run| run.end);
        self.now.get(steady).map(|(_, row)| row)
    }
}

impl AsOf {
    /// Gives out the changes for a key, which is `None` if it has a null.
    pub(super) fn join_key<'a>(
        &self,
        spec: &JoinSpec,
        key: Option<&Key>,
        (indexes, left_mask): ([&Index; 2], &Mask),
        [left_edits, right_edits]: [impl Iterator<Item = &'a Edit>; 2],
        buffers: &mut Buffers,
        out: &mut Vec<Edit>,
    ) {
        let none = Tree::default();
        let [lefts, now] = indexes.map(|index| match key.map(|key| index.rows(key)) {
            Some(Rows::Ordered(rows)) => rows,
            _ => &none,
        });
        let mut rights = Rights { now, new: Vec::new(), old: Vec::new() };
        let mut changed = Vec::new();
        // A right row with a null in its key is nobody's partner.
        for (row, diff) in right_edits.flat_map(Edit::sides).filter(|_| key.is_some()) {
            let position = indexes[RIGHT].position(row, &mut buffers.keys);
            if diff > 0 {
                let rank = now.rank(|other| *other < position);
                rights.new.push(rank..rank + 1);
            } else {
                rights.old.push((position.clone(), row.clone()));
            }
            changed.push((position, row));
        }
        rights.new = merged(rights.new);
        rights.old.sort_unstable();

        // Gives out the change to one left row's output, given that row's old form and its new one.
        let mut give = |[old, new]: [Option<&Row>; 2], buffers: &mut Buffers| {
            if !allowance::take(Edit::IN_A_LIST) {
                return;
            }
            let old = old.and_then(|left| {
                let [partner, _] = rights.latest(&self.moment(LEFT, left, &mut buffers.keys));
                self.output(spec, left, partner, buffers)
            });
            let new = new.and_then(|left| {
                let [_, partner] = rights.latest(&self.moment(LEFT, left, &mut buffers.keys));
                self.output(spec, left, partner, buffers)
            });
            out.extend(Edit::between(old, new));
        };
        let mut edited = Vec::new();
        for edit in left_edits {
            give([edit.old.as_ref(), edit.new.as_ref()], buffers);
            edited.extend(&edit.new);
        }
        edited.sort_unstable();

        // The other left rows change only if a changed right row reaches them.
        let mut reached = Vec::with_capacity(changed.len());
        for (position, row) in &changed {
            reached.push(self.reach(row, rights.next_steady(position), lefts, &mut buffers.keys));
        }
        for (_, left) in merged(reached).into_iter().flat_map(|ranks| lefts.range(ranks)) {
            if edited.binary_search(&left).is_err() && left_mask.shows(left) {
                give([Some(left); 2], buffers);
            }
        }
    }

    /// The ranks of the left rows that a right row could be the partner of, given the one after it.
    fn reach(
        &self,
        right: &Row,
        next: Option<&Row>,
        lefts: &Tree<(Key, Row)>,
        keys: &mut KeyBuf,
    ) -> Range<usize> {
        let start = self.moment(RIGHT, right, keys);
        let end = match next {
            Some(next) => self.moment(RIGHT, next, keys),
            // Null sorts after every moment.
            None => Key::new(keys.encode([Datum::Null])),
        };
        let furthest = self.bound(right.get(self.columns[RIGHT]), false, keys);
        let is_near = |position: &Key| furthest.as_ref().is_none_or(|furthest| position.is_up_to(furthest));
        let first = lefts.rank(|position| *position < start);
        let past_last = lefts.rank(|position| *position < end && is_near(position));
        first..past_last
    }

    /// A row's moment as a key, which is what its position in the index starts with.
    fn moment(&self, side: usize, row: &Row, keys: &mut KeyBuf) -> Key {
        Key::new(keys.encode([row.get(self.columns[side])]))
    }

    /// The furthest moment within the tolerance, one way or the other, if there is any tolerance.
    fn bound(&self, moment: Datum<'_>, below: bool, keys: &mut KeyBuf) -> Option<Key> {
        let measured = self.tolerance.away_from(moment, below, false, keys);
        measured.or_else(|| (self.tolerance != End::Unbounded).then(|| Key::new(keys.encode([moment]))))
    }

    /// The row that a left row gives, if any, when this is the latest right row as of its moment.
    pub(super) fn output(
        &self,
        spec: &JoinSpec,
        left: &Row,
        latest: Option<&Row>,
        buffers: &mut Buffers,
    ) -> Option<Row> {
        let moment = left.get(self.columns[LEFT]);
        let partner = latest.filter(|right| {
            let is_comparable = !moment.is_null() && moment.rank() == right.get(self.columns[RIGHT]).rank();
            if !is_comparable {
                return false;
            }
            let earliest = self.bound(moment, true, &mut buffers.keys);
            earliest.is_none_or(|earliest| earliest <= self.moment(RIGHT, right, &mut buffers.keys))
        });
        if partner.is_none() && !spec.sides[LEFT].outer {
            return None;
        }
        for (side, row) in spec.sides.iter().zip([left].into_iter().chain(partner)) {
            let mut reader = row.reader();
            for at in &side.keep {
                buffers.packer.push(reader.get(*at));
            }
        }
        Some(buffers.packer.finish())
    }
}

/// The same ranks, in runs that are in order and do not touch.
fn merged(mut runs: Vec<Range<usize>>) -> Vec<Range<usize>> {
    runs.retain(|run| !run.is_empty());
    runs.sort_unstable_by_key(|run| run.start);
    // A run that touches the one before it is dropped, and that one grows to cover it.
    runs.dedup_by(|next, run| {
        let touches = next.start <= run.end;
        if touches {
            run.end = run.end.max(next.end);
        }
        touches
    });
    runs
}
