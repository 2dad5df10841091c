//! Holds rows until their time is final, and then gives each out once.
//!
//! State: the rows that the frontier has yet to pass.
//! Cost: O(log of those) for a row.
//!
//! Every operator of a final view that waits is like this one: its rows only ever come, its last input
//! is its [`Frontier`], and what it gives out never changes.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::ops::operator::{
    Edit, HeapSize, Measure, Operator, Persist, Piece, Refusal, Site, Tick, is_sparse,
};
use crate::state::tree::Tree;
use crate::value::{Datum, Key, Row};

/// The times, in microseconds, of the rows that an operator is to give out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    /// Earlier rows were given out before the dataflow was built. Only some of their input is there, as context.
    pub since: i64,
    /// No more input will come with an earlier time.
    pub until: i64,
}

impl Frontier {
    /// The edit that tells an operator of it.
    pub fn edit(self) -> Edit {
        Edit::add(Row::pack([Datum::Int(self.since), Datum::Int(self.until)]))
    }

    /// Moves to where such edits say.
    pub(crate) fn follow(&mut self, edits: &[Edit]) {
        for row in edits.iter().flat_map(|edit| &edit.new) {
            if let [Datum::Int(since), Datum::Int(until)] = [row.get(0), row.get(1)] {
                *self = Frontier { since, until };
            }
        }
    }
}

/// The rows that these edits add, each with its time in `column`.
pub(crate) fn timed(edits: &mut Vec<Edit>, column: usize) -> impl Iterator<Item = (i64, Row)> {
    edits.drain(..).filter_map(move |edit| {
        let row = edit.new?;
        let time = row.time(column)?;
        Some((time, row))
    })
}

/// Rows that wait for their time.
#[derive(Default)]
pub(crate) struct Pending(Tree<((i64, Row), ())>);

impl Pending {
    pub fn extend(&mut self, rows: impl IntoIterator<Item = (i64, Row)>) {
        for timed in rows {
            self.0.insert((timed, ()));
        }
    }

    /// Takes out those that are before `until`, in order.
    pub fn take_before(&mut self, until: i64) -> impl Iterator<Item = (i64, Row)> + use<> {
        self.0.take_while(|((time, _), ())| *time < until).into_iter().map(|(timed, ())| timed)
    }

    pub fn rows(&self) -> Vec<Row> {
        self.0.iter().map(|((_, row), ())| row.clone()).collect()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl HeapSize for Pending {
    fn heap_size(&self) -> usize {
        self.0.heap_size()
    }
}

/// Keys whose state may be let go after some time. They come in order of that, so they need no tree.
#[derive(Default)]
pub(crate) struct Lapsing {
    keys: VecDeque<(i64, Key)>,
    /// Those that are loaded come in any order, and are sorted once.
    is_unsorted: bool,
    /// The bytes that the keys hold outside themselves.
    key_bytes: usize,
}

impl Lapsing {
    pub fn push(&mut self, last: i64, key: Key) {
        self.key_bytes += key.heap_size();
        // The last instant is left for the end of the stream to pass.
        let last = last.min(i64::MAX - 1);
        self.is_unsorted |= self.keys.back().is_some_and(|(before, _)| *before > last);
        self.keys.push_back((last, key));
    }

    pub fn pop_before(&mut self, until: i64) -> Option<(i64, Key)> {
        if std::mem::take(&mut self.is_unsorted) {
            self.keys.make_contiguous().sort_unstable_by_key(|(last, _)| *last);
        }
        let next = self.keys.pop_front_if(|(last, _)| *last < until);
        self.key_bytes -= next.heap_size();
        if next.is_none() && (self.keys.is_empty() || is_sparse(self.keys.len(), self.keys.capacity())) {
            self.keys.shrink_to(2 * self.keys.len());
        }
        next
    }
}

impl HeapSize for Lapsing {
    fn heap_size(&self) -> usize {
        self.keys.capacity() * size_of::<(i64, Key)>() + self.key_bytes
    }
}

/// Holds rows until the frontier passes their time, and gives them out in order of time.
pub struct WatermarkBuffer {
    column: usize,
    site: Site,
    pending: Pending,
    frontier: Frontier,
}

impl WatermarkBuffer {
    /// The operator for one worker, given the position of a row's time and the site that its state is attributed to.
    pub fn new(column: usize, site: Site) -> Self {
        WatermarkBuffer { column, site, pending: Pending::default(), frontier: Frontier::default() }
    }
}

/// Its list is the rows that wait.
impl Persist for WatermarkBuffer {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        Ok(vec![self.pending.rows()])
    }

    fn load(&mut self, mut piece: Piece) -> Result<(), Refusal> {
        self.pending.extend(timed(&mut piece.edits, self.column));
        Ok(())
    }
}

impl Operator for WatermarkBuffer {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        match port {
            0 => self.pending.extend(timed(edits, self.column)),
            _ => self.frontier.follow(edits),
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        for (time, row) in self.pending.take_before(self.frontier.until) {
            if time >= self.frontier.since {
                out.push(Edit::add(row));
            }
        }
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.site].bytes += self.pending.heap_size() as u64;
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.site, self.pending.len()))
    }
}
