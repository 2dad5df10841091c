//! A `lookup` with `asOf` of one stream in another. It gives each left row out once, when both have passed its time.
//!
//! State: the rows of both sides that the frontier has yet to pass, and the latest right row of each key,
//! for as long as that is within the tolerance.
//! Cost: O(log of the waiting rows) for a row.

use super::buffers::Buffers;
use super::spec::{AsOf, JoinSpec, LEFT, Matched, RIGHT};
use crate::ops::operator::{
    Context, Edit, HeapSize, Measure, Operator, Persist, Piece, Refusal, Section, Site, Tick,
};
use crate::ops::watermark_buffer::{Frontier, Lapsing, Pending, timed};
use crate::ops::window::End;
use crate::state::partitioned::KeyMap;
use crate::state::persist::shard_by;
use crate::value::{Key, KeyBuf, Row};

/// Gives each left row the latest right row of its key as of its time. Every row of a key must come to the
/// same worker.
pub struct StreamAsOfJoin {
    spec: JoinSpec,
    as_of: AsOf,
    waiting: [Pending; 2],
    /// The latest right row of each key, with its position in the right side's order.
    latest: KeyMap<(Key, Row)>,
    /// With a tolerance, each key that has had a row, by the last time that can take that row.
    lapsing: Lapsing,
    frontier: Frontier,
    buffers: Buffers,
    rows_out: u64,
}

impl StreamAsOfJoin {
    /// The operator for one worker, given the plan of a join that is [`Matched::AsOf`].
    pub fn new(spec: JoinSpec, context: &Context) -> Self {
        let Matched::AsOf(as_of) = spec.matched.clone() else { unreachable!("a stream join has `asOf`") };
        StreamAsOfJoin {
            spec,
            as_of,
            waiting: Default::default(),
            latest: KeyMap::default(),
            lapsing: Lapsing::default(),
            frontier: Frontier::default(),
            buffers: Buffers::new(context),
            rows_out: 0,
        }
    }

    /// The last time that can take a right row of this time, unless all can.
    fn lapses(&self, time: i64) -> Option<i64> {
        match self.as_of.tolerance {
            End::Unbounded => None,
            End::Micros(tolerance) => time.checked_add(tolerance),
            _ => Some(time),
        }
    }

    /// Takes in the right rows before a time.
    fn catch_up(&mut self, until: i64) {
        for (time, row) in self.waiting[RIGHT].take_before(until) {
            let columns = &self.spec.sides[RIGHT].keys;
            let key = self.buffers.keys.position(&row, columns);
            let position = self.buffers.keys.position(&row, &self.as_of.order);
            if !row.has_null(columns) && self.latest.value(&key).is_none_or(|(held, _)| *held < position) {
                if let Some(last) = self.lapses(time) {
                    self.lapsing.push(last, key.clone());
                }
                self.latest.set(key, (position, row));
            }
        }
    }
}

impl Operator for StreamAsOfJoin {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        match port {
            LEFT | RIGHT => self.waiting[port].extend(timed(edits, self.as_of.columns[port])),
            _ => self.frontier.follow(edits),
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let Frontier { since, until } = self.frontier;
        for (time, left) in self.waiting[LEFT].take_before(until) {
            // A right row of the very same time counts too.
            self.catch_up(time + 1);
            if time >= since {
                let key = self.buffers.keys.position(&left, &self.spec.sides[LEFT].keys);
                let latest = self.latest.value(&key).map(|(_, row)| row);
                let row = self.as_of.output(&self.spec, &left, latest, &mut self.buffers);
                out.extend(row.map(Edit::add));
            }
        }
        self.catch_up(until);
        while let Some((last, key)) = self.lapsing.pop_before(until) {
            // The key stays if it has had a later row since.
            let time = self.latest.value(&key).and_then(|(_, row)| row.time(self.as_of.columns[RIGHT]));
            if time.and_then(|time| self.lapses(time)) == Some(last) {
                self.latest.remove_key(&key);
            }
        }
        self.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        let waiting: usize = self.waiting.iter().map(Pending::heap_size).sum();
        let bytes = (waiting + self.latest.heap_size() + self.lapsing.heap_size()) as u64;
        let groups = self.latest.len() as u64;
        sites[self.spec.site] += Measure { rows_out: self.rows_out, groups, bytes, ..Measure::default() };
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.spec.site, self.latest.len() + self.waiting.iter().map(Pending::len).sum::<usize>()))
    }
}

/// It has a list for each side. The latest right rows are saved with those that wait, and are found again among them.
impl Persist for StreamAsOfJoin {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        let mut lists = Vec::from(self.waiting.each_ref().map(Pending::rows));
        lists[RIGHT].extend(self.latest.iter().map(|(_, (_, row))| row.clone()));
        Ok(lists)
    }

    fn load(&mut self, mut piece: Piece) -> Result<(), Refusal> {
        self.absorb(side_of(piece.section), &mut piece.edits, &mut Vec::new());
        Ok(())
    }

    fn shard_of_saved(&self, section: Section, row: &Row, keys: &mut KeyBuf) -> Option<u64> {
        Some(shard_by(row, &self.spec.sides[side_of(section)].keys, keys))
    }
}

fn side_of(section: Section) -> usize {
    if section == Section::List(0) { LEFT } else { RIGHT }
}
