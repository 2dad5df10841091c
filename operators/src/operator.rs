//! What every operator takes, gives and reports.
//!
//! Operators pass [`Edit`]s, and keep two rules that let those after them skip all sorting and pairing:
//!
//! - a tick has at most one edit for an identity;
//! - all the edits of an identity leave from the same worker.

use std::array::IntoIter;
use std::cell::RefCell;
use std::collections::HashMap;
use std::iter::Flatten;
use std::ops::AddAssign;
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::index::Index;
use crate::reduce::Pool;
use crate::tree::Tree;
use crate::value::{Key, KeyBuf, Row, SortKey};

/// The dataflow's time. The runtime finishes one tick before it starts the next.
pub type Tick = u64;

/// A place in a plan, such as one formula of one stage, to which errors and work are put down.
pub type Site = usize;

/// How many changes have their state fetched together, in a loop of its own, so that the cache misses overlap.
pub(crate) const STRIDE: usize = 32;

/// The net change to one identity: an add, a remove, or a row's old and new forms, which differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    /// The row before, if there was one.
    pub old: Option<Row>,
    /// The row after, if there is one.
    pub new: Option<Row>,
}

impl Edit {
    /// The change from `old` to `new`, unless they are the same.
    #[inline]
    pub fn between(old: Option<Row>, new: Option<Row>) -> Option<Edit> {
        (old != new).then_some(Edit { old, new })
    }

    /// A row that was not there before.
    #[inline]
    pub fn add(row: Row) -> Edit {
        Edit { old: None, new: Some(row) }
    }

    /// A row that has gone.
    #[inline]
    pub fn remove(row: Row) -> Edit {
        Edit { old: Some(row), new: None }
    }

    /// The old row with -1, then the new row with 1.
    #[inline]
    pub fn sides(&self) -> impl Iterator<Item = (&Row, i64)> {
        self.old.iter().map(|row| (row, -1)).chain(self.new.iter().map(|row| (row, 1)))
    }

    /// The edit under its key, or if it changes that, each of its halves under its own.
    #[inline]
    pub fn by_key(self, columns: &[SortKey], keys: &mut KeyBuf) -> impl Iterator<Item = (Key, Edit)> + use<> {
        self.split_by(|row| keys.position(row, columns))
    }

    /// As [`Edit::by_key`], for any function of a row.
    #[inline]
    pub fn split_by<K: PartialEq>(
        self,
        mut key: impl FnMut(&Row) -> K,
    ) -> Flatten<IntoIter<Option<(K, Edit)>, 2>> {
        match (self.old.as_ref().map(&mut key), self.new.as_ref().map(&mut key)) {
            (Some(from), Some(to)) if from == to => [Some((to, self)), None],
            (from, to) => [from.zip(self.old.map(Edit::remove)), to.zip(self.new.map(Edit::add))],
        }
        .into_iter()
        .flatten()
    }
}

/// An evaluation error in one row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Failure {
    /// Where it happened.
    pub site: Site,
    /// The row as the operator had it there.
    pub row: Row,
    /// What went wrong.
    pub fault: Fault,
}

/// The failures that came (1) and went (-1) in one dataflow on one worker, since they were last taken.
#[derive(Clone, Debug, Default)]
pub struct Failures(Rc<RefCell<Vec<(Failure, i64)>>>);

impl Failures {
    /// Notes that a failure came or went.
    #[cold]
    pub fn record(&self, site: Site, row: Row, fault: Fault, diff: i64) {
        self.0.borrow_mut().push((Failure { site, row, fault }, diff));
    }

    /// Takes what has been noted.
    pub fn take(&self) -> Vec<(Failure, i64)> {
        self.0.take()
    }
}

/// The settings that operators need.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The longest value that an expression may make.
    pub row_bytes: usize,
    /// The most rows that a stage may hold.
    pub stage_rows: usize,
    /// How many groups each Reduce keeps unpacked in front of its arrangement.
    pub cached_groups: usize,
    /// Where typed columns spill, if not in the system's temporary folder. Each process has its own.
    #[serde(skip)]
    pub spill_dir: Option<PathBuf>,
}

/// What the operators of one dataflow share on one worker.
#[derive(Clone, Debug)]
pub struct Context {
    /// The engine's settings.
    pub settings: Settings,
    /// Where evaluation errors go.
    pub failures: Failures,
    /// The typed columns under each budget, by its site.
    pub(crate) pools: RefCell<HashMap<Site, Rc<RefCell<Pool>>>>,
}

impl Context {
    /// The context of a new dataflow.
    pub fn new(settings: Settings) -> Self {
        Context { settings, failures: Failures::default(), pools: RefCell::default() }
    }
}

/// The work done at a site so far, and the state that it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measure {
    /// Edits that left.
    pub rows_out: u64,
    /// Formulas and computed columns evaluated.
    pub cells: u64,
    /// Rows for which a window function was evaluated.
    pub touched: u64,
    /// Rows added to or taken from a group's accumulators.
    pub folds: u64,
    /// Groups that were read back from an arrangement.
    pub loads: u64,
    /// Groups held.
    pub groups: u64,
    /// Keys in demand.
    pub slots: u64,
    /// Bytes of state.
    pub bytes: u64,
    /// Those of them that are typed columns.
    pub column_bytes: u64,
    /// Bytes of typed columns that are in a file instead.
    pub spilled_bytes: u64,
}

impl AddAssign for Measure {
    fn add_assign(&mut self, other: Measure) {
        self.rows_out += other.rows_out;
        self.cells += other.cells;
        self.touched += other.touched;
        self.folds += other.folds;
        self.loads += other.loads;
        self.groups += other.groups;
        self.slots += other.slots;
        self.bytes += other.bytes;
        self.column_bytes += other.column_bytes;
        self.spilled_bytes += other.spilled_bytes;
    }
}

/// The logic of a dataflow operator on one worker. A [`Circuit`](crate::circuit::Circuit) gives it its place in a graph.
pub trait Operator: 'static {
    /// Takes some of a tick's edits from the input numbered `port`, and may give edits out at once.
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>);

    /// Gives out the rest of a tick's edits. Called for the first tick, and for every one that had input.
    fn settle(&mut self, _tick: Tick, _out: &mut Vec<Edit>) {}

    /// Whether it has left some of them for another call to `settle`, once those after it have taken these.
    fn has_more(&self) -> bool {
        false
    }

    /// Adds its work and state to the measures of its sites.
    fn measure(&self, sites: &mut [Measure]);

    /// The site that holds rows, and how many, for the limit on them.
    fn held(&self) -> Option<(Site, usize)> {
        None
    }

    /// Its present output, if it keeps that anyway, so that a view need not keep a copy.
    fn output(&mut self) -> Option<&mut dyn Scan> {
        None
    }

    /// Its present output, if that can be read by key. An operator after it may do so as a tick settles.
    fn keyed(&self) -> Option<&dyn Keyed> {
        None
    }

    /// Itself, if it is an index.
    fn as_index(&self) -> Option<&Index> {
        None
    }
}

/// Rows that can be found by the values of some of their columns.
pub trait Keyed {
    /// Whether these are the columns, in this order.
    fn is_keyed_by(&self, columns: &[SortKey]) -> bool;

    /// Brings the rows of a few keys into the processor's cache, since they are about to be read.
    fn warm(&self, _keys: &mut dyn Iterator<Item = &Key>) {}

    /// The rows that have this key.
    fn rows(&self, key: &Key) -> Rows<'_>;
}

/// The rows of one key.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// None, or one.
    AtMostOne(Option<&'a Row>),
    /// Any number, by their positions.
    Ordered(&'a Tree<(Key, Row)>),
}

impl<'a> Rows<'a> {
    /// How many there are, in O(1).
    #[inline]
    pub fn count(self) -> usize {
        match self {
            Rows::AtMostOne(row) => usize::from(row.is_some()),
            Rows::Ordered(rows) => rows.len(),
        }
    }

    /// Each, from the last to the first.
    #[inline]
    pub fn backwards(self) -> impl Iterator<Item = &'a Row> {
        let (one, many) = match self {
            Rows::AtMostOne(row) => (row, None),
            Rows::Ordered(rows) => (None, Some(rows)),
        };
        one.into_iter().chain(many.into_iter().flat_map(|rows| rows.before(rows.len())).map(|(_, row)| row))
    }
}

/// Rows that can be read between ticks.
pub trait Scan {
    /// Visits every row, in no particular order.
    fn scan(&mut self, visit: &mut dyn FnMut(Row));
}

/// Whether a collection has so much spare room that it should give some back.
#[inline]
pub fn is_sparse(len: usize, capacity: usize) -> bool {
    capacity > 4 * len + 16
}
