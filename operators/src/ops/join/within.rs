//! A join of two streams whose matches are near each other in time. It gives each row out once.
//!
//! Rows are taken in order of time, once both sides have passed that. Each meets the other side's rows that are *held*, and
//! is then held itself for as long as a later row could match it. So a pair is due with the later of its rows, and a row
//! that has no match when it is let go.
//!
//! State: the rows that the frontier has yet to pass, and those that are held.
//! Cost: O(log of those) for a row, plus the held rows of its key. In a semi or an anti join, a left row has done with its
//! first match, and is held only until then.

use serde::{Deserialize, Serialize};

use super::buffers::Buffers;
use super::spec::{JoinSpec, LEFT, Matched, RIGHT, in_order};
use crate::ops::operator::{
    Context, Edit, Failures, HeapSize, Measure, Operator, Persist, Piece, Refusal, Section, Site, Tick,
};
use crate::ops::watermark_buffer::{Frontier, Lapsing, Pending, timed};
use crate::state::hash::KeyHash;
use crate::state::partitioned::KeyMap;
use crate::state::persist::shard_by;
use crate::state::tree::Tree;
use crate::value::{Datum, Key, KeyBuf, Row, Timestamp, allowance};

/// How near in time the rows of a pair must be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Within {
    /// The position of each side's time.
    pub times: [usize; 2],
    /// For each side, by how many microseconds a match can be later than its row.
    pub reach: [i64; 2],
}

/// Its output ends with the time at which each row was due. Every row of a key must come to the same worker.
pub struct StreamJoin {
    spec: JoinSpec,
    within: Within,
    waiting: [Pending; 2],
    held: [Held; 2],
    frontier: Frontier,
    failures: Failures,
    buffers: Buffers,
    measure: Measure,
}

/// One side's rows that a later row may match.
#[derive(Default)]
struct Held {
    /// By key and time, each with whether it has had a match.
    rows: KeyMap<Tree<((i64, Row), bool)>>,
    /// The key of each, by the last time that can match it.
    lapsing: Lapsing,
    len: usize,
}

impl Held {
    fn insert(&mut self, key: Key, timed: (i64, Row), is_matched: bool, reach: i64) {
        let last = timed.0.saturating_add(reach);
        let spot = self.rows.find_or_insert(KeyHash::of(&key), &key, Tree::default);
        self.rows.update(spot, |(_, rows)| rows.insert((timed, is_matched)));
        self.lapsing.push(last, key);
        self.len += 1;
    }

    /// Takes out a row that nothing from `until` on can match, with the last time that could and whether any did.
    fn pop_before(&mut self, until: i64, reach: i64) -> Option<(i64, Row, bool)> {
        loop {
            let (last, key) = self.lapsing.pop_before(until)?;
            // The row may have been taken out already.
            let Some(spot) = self.rows.find_key(KeyHash::of(&key), &key) else { continue };
            let has_lapsed = |((time, _), _): &((i64, Row), bool)| time.saturating_add(reach) <= last;
            if let Some(((_, row), is_matched)) =
                self.rows.update(spot, |(_, rows)| rows.pop_first_if(has_lapsed))
            {
                self.note_removed(&key, 1);
                return Some((last, row, is_matched));
            }
        }
    }

    /// Counts some rows that a key has lost, and forgets it if it has no more.
    fn note_removed(&mut self, key: &Key, count: usize) {
        self.len -= count;
        if let Some(spot) =
            self.rows.find_key(KeyHash::of(key), key).filter(|spot| self.rows[*spot].1.is_empty())
        {
            self.rows.remove(spot);
        }
    }

    fn rows(&self, are_matched: bool) -> Vec<Row> {
        let all = self.rows.iter().flat_map(|(_, rows)| rows.iter());
        all.filter(|(_, is_matched)| *is_matched == are_matched).map(|((_, row), _)| row.clone()).collect()
    }
}

impl StreamJoin {
    /// The operator for one worker. A `Last` must have at most one match.
    pub fn new(spec: JoinSpec, within: Within, context: &Context) -> Self {
        StreamJoin {
            spec,
            within,
            waiting: Default::default(),
            held: Default::default(),
            frontier: Frontier::default(),
            failures: context.failures.clone(),
            buffers: Buffers::new(context),
            measure: Measure::default(),
        }
    }

    /// Has a row meet those that the other side holds, and holds it.
    fn take(&mut self, side: usize, (time, row): (i64, Row), out: &mut Vec<Edit>) {
        let keys = &self.spec.sides[side].keys;
        let key = self.buffers.keys.position(&row, keys);
        let is_matched = !row.has_null(keys) && self.meet(side, &key, time, &row, out);
        if !(is_matched && self.needs_one_match(side)) {
            self.held[side].insert(key, (time, row), is_matched, self.within.reach[side]);
        }
    }

    fn needs_one_match(&self, side: usize) -> bool {
        side == LEFT && self.spec.matched.only_chooses()
    }

    /// Gives out what is due as a row comes, and returns whether it has a match.
    fn meet(&mut self, side: usize, key: &Key, time: i64, row: &Row, out: &mut Vec<Edit>) -> bool {
        let other = 1 - side;
        let [we_need_one, they_need_one] = [side, other].map(|side| self.needs_one_match(side));
        let StreamJoin { spec, buffers, failures, .. } = self;
        let held = &mut self.held[other].rows;
        let Some(spot) = held.find_key(KeyHash::of(key), key) else { return false };
        let candidates = &held[spot].1;
        let first = candidates.rank(|(theirs, _)| theirs.saturating_add(self.within.reach[other]) < time);
        let ours = spec.sides[side].part(row, buffers);
        let is_due = time >= self.frontier.since;

        let mut has_match = false;
        let mut newly_matched = Vec::new();
        for (rank, ((_, theirs), was_matched)) in (first..).zip(candidates.range(first..candidates.len())) {
            self.measure.touched += 1;
            let theirs = spec.sides[other].part(theirs, buffers);
            let [left, right] = in_order(side, &ours, &theirs);
            match spec.is_match([left, right], buffers) {
                Ok(true) => {}
                Err(fault) if is_due => {
                    failures.record(spec.site, spec.joined(left, right, buffers), fault, 1);
                    continue;
                }
                _ => continue,
            }
            if is_due && spec.matched != Matched::Nothing {
                out.extend(output(spec, [left, right], time, buffers));
            }
            has_match = true;
            if we_need_one {
                break;
            }
            if !was_matched {
                newly_matched.push(rank);
            }
        }
        held.update(spot, |(_, rows)| {
            for rank in newly_matched.iter().copied().rev() {
                if they_need_one {
                    let done = rows.range(rank..rank + 1).next().expect("it has been met").0.clone();
                    rows.remove(&done);
                } else {
                    rows.update_leaf(rank, |leaf, at| leaf.update(at, |(_, is_matched)| *is_matched = true));
                }
            }
        });
        if they_need_one {
            self.held[other].note_removed(key, newly_matched.len());
        }
        has_match
    }

    /// Lets go of the rows that nothing from a time on can match, and gives out those that stand alone.
    fn let_go(&mut self, until: i64, out: &mut Vec<Edit>) {
        for side in [LEFT, RIGHT] {
            while let Some((last, row, is_matched)) =
                self.held[side].pop_before(until, self.within.reach[side])
            {
                if self.spec.sides[side].outer && !is_matched && last >= self.frontier.since {
                    let part = self.spec.sides[side].part(&row, &mut self.buffers);
                    out.extend(output(
                        &self.spec,
                        in_order(side, &part, &Row::default()),
                        last,
                        &mut self.buffers,
                    ));
                }
            }
        }
    }
}

fn output(spec: &JoinSpec, parts: [&Row; 2], due: i64, buffers: &mut Buffers) -> Option<Edit> {
    if !allowance::take(Edit::IN_A_LIST) {
        return None;
    }
    for (part, side) in parts.into_iter().zip(&spec.sides) {
        buffers.packer.push_row(part, side.width());
    }
    buffers.packer.push(Datum::Timestamp(Timestamp::from_micros(due).unwrap_or(Timestamp::MAX)));
    Some(Edit::add(buffers.packer.finish()))
}

impl Operator for StreamJoin {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        match port {
            LEFT | RIGHT => self.waiting[port].extend(timed(edits, self.within.times[port])),
            _ => self.frontier.follow(edits),
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let until = self.frontier.until;
        let mut rights = self.waiting[RIGHT].take_before(until).peekable();
        for left in self.waiting[LEFT].take_before(until) {
            while let Some(right) = rights.next_if(|(time, _)| *time <= left.0) {
                self.take(RIGHT, right, out);
            }
            self.take(LEFT, left, out);
        }
        for right in rights {
            self.take(RIGHT, right, out);
        }
        self.let_go(until, out);
        self.measure.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        let waiting: usize = self.waiting.iter().map(Pending::heap_size).sum();
        let held: usize = self.held.iter().map(|held| held.rows.heap_size() + held.lapsing.heap_size()).sum();
        sites[self.spec.site] += Measure { bytes: (waiting + held) as u64, ..self.measure };
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((
            self.spec.site,
            [LEFT, RIGHT].map(|side| self.waiting[side].len() + self.held[side].len).iter().sum(),
        ))
    }
}

/// Its lists are in pairs, the left and the right: the rows that wait, those held with no match, and those held with one.
impl Persist for StreamJoin {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        let mut lists = Vec::from(self.waiting.each_ref().map(Pending::rows));
        for are_matched in [false, true] {
            lists.extend(self.held.iter().map(|held| held.rows(are_matched)));
        }
        Ok(lists)
    }

    fn load(&mut self, mut piece: Piece) -> Result<(), Refusal> {
        let (pair, side) = place_of(piece.section);
        let rows = timed(&mut piece.edits, self.within.times[side]);
        if pair == 0 {
            self.waiting[side].extend(rows);
            return Ok(());
        }
        for (time, row) in rows {
            let key = self.buffers.keys.position(&row, &self.spec.sides[side].keys);
            self.held[side].insert(key, (time, row), pair == 2, self.within.reach[side]);
        }
        Ok(())
    }

    fn shard_of_saved(&self, section: Section, row: &Row, keys: &mut KeyBuf) -> Option<u64> {
        Some(shard_by(row, &self.spec.sides[place_of(section).1].keys, keys))
    }
}

/// Which pair of lists a section is in, and for which side.
fn place_of(section: Section) -> (usize, usize) {
    let Section::List(list) = section else { unreachable!("it has only lists") };
    (usize::from(list / 2), usize::from(list % 2))
}
