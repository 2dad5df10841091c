//! Relations: a source of rows, and the steps that those go through.
//!
//! The operators' own types appear here with column ids where the operators have positions.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::join::{Band, Matched, Within};
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::{Aggregate, OnFault, Phase, Sessions};
use tallyflow_operators::ops::window::WindowColumn;
use tallyflow_operators::value::{Key, SortKey};

use super::columns::{ColumnId, Columns};
use super::reservoir::{Boundary, Fence};
use super::shape::{Holder, Shape, Slot};
use super::sheet::Sheet;
use crate::data::Name;

/// The steps are a list, and only a second input nests, so that a long pipeline needs no deep recursion.
#[derive(Clone, Debug)]
pub(crate) struct Rel {
    pub get: Get,
    pub steps: Vec<Step>,
}

/// The rows of a dataset or a view.
#[derive(Clone, Debug)]
pub(crate) struct Get {
    pub source: Name,
    pub shape: Arc<Shape>,
    /// The id here of the shape's first column. The others follow it.
    pub first: ColumnId,
    /// The only rows that can pass the steps, or fail in them.
    pub route: Option<Route>,
    /// Whether it is the right side of a join, and is read just as each left row arrives.
    pub at_arrival: bool,
    /// The columns that nothing reads.
    pub drops: Vec<ColumnId>,
    pub site: Site,
    /// The place before each stage that its rows go through, and after the last, if they only ever come.
    pub boundaries: Vec<Boundary>,
}

/// The rows of a dataset that have one of some values in a slot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Route {
    pub slot: Slot,
    /// In order, and each once.
    pub keys: Vec<Key>,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub op: Op,
    pub site: Site,
    /// In a final view, what it waits for, if it does.
    pub waits: Option<Wait>,
    /// The columns that nothing reads after it. Rows keep their identity even so.
    pub drops: Vec<ColumnId>,
}

/// What makes a step a barrier.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    /// Its position in the view's timeline.
    pub barrier: usize,
    /// The column that its frontier is of.
    pub time: ColumnId,
    /// Whether all the rows that have one such time make a whole, which may have been seen only in part.
    pub is_bucket: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    /// Adds a column.
    Map(ColumnId, Expr),
    /// Keeps the rows for which a condition is true.
    Filter(Expr),
    Threshold(Threshold),
    FlatMap(FlatMap),
    Join(Box<Join>),
    Reduce(Reduce),
    Window(Window),
    TopK(TopK),
    Union(Box<Union>),
    Sheet(Sheet),
    Scalars(Box<Scalars>),
    Recursion(Box<Recursion>),
    /// Changes no row. It offers the distinct values of a column to the second inputs of later steps.
    Domain(ColumnId),
    /// Changes no row. From here on, these columns are what identifies one.
    Identify(Vec<ColumnId>),
    /// Holds each row until the watermark passes the time in this column.
    Buffer(ColumnId),
    /// Stores every row of a stream.
    Keep,
    Fence(Fence),
}

/// A filter that reads a sheet's totals only to compare them with one column.
#[derive(Clone, Debug)]
pub(crate) struct Threshold {
    pub condition: Expr,
    pub column: ColumnId,
    /// What the column is compared with.
    pub bounds: Vec<Expr>,
}

/// Gives a row for each element of a list.
#[derive(Clone, Debug)]
pub(crate) struct FlatMap {
    pub list: ColumnId,
    pub index: ColumnId,
    pub element: ColumnId,
    /// What later errors show in place of the list, so that a long one is not carried in each row for their sake.
    pub abridged: ColumnId,
    /// Whether a null or an empty list gives one row, with a null index.
    pub preserve_empty: bool,
    /// Whether the elements are in ascending order and each once. An element is then its own index.
    pub is_set: bool,
}

/// Matches the rows so far, which are its left side, with those of `right`. Each pair here is the left's and the right's.
#[derive(Clone, Debug)]
pub(crate) struct Join {
    pub right: Rel,
    pub keys: [Vec<ColumnId>; 2],
    /// Right rows for which this is not true are as good as absent.
    pub filter: Option<Expr>,
    /// Comparisons of a column on each side, which must be true of a pair.
    pub band: Band,
    /// What must also be true of a pair for it to match.
    pub residual: Option<Expr>,
    pub matched: Matched,
    /// Whether a row that has no match is given out alone.
    pub outer: [bool; 2],
    /// A column that is true where a side has a row, if its identity would not tell that from padding.
    pub presence: [Option<ColumnId>; 2],
    /// In a final view, how near in time its matches are, and the column that has the time at which each row was due.
    pub within: Option<(Within, ColumnId)>,
}

/// Gives a row for each group.
#[derive(Clone, Debug)]
pub(crate) struct Reduce {
    /// The columns of the key in the input.
    pub keys: Vec<ColumnId>,
    pub aggregates: Vec<Aggregate>,
    /// Its own columns: the key's, and then the aggregates'.
    pub outputs: Vec<ColumnId>,
    /// The order of the rows, if an aggregate follows it.
    pub order: Vec<SortKey>,
    pub on_fault: OnFault,
    /// A first phase has its keys, with the ids that they had, and then its partial.
    pub phase: Phase,
    pub demand: Demand,
    /// In a final view, which of the keys is the bucket of time that closes a group.
    pub bucket: Option<usize>,
    /// Or else its sessions. Its last column is then the time of the latest row in each.
    pub session: Option<Sessions>,
}

/// Which groups a [`Reduce`] folds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Demand {
    All,
    /// Those that the view's reads and subscribers ask for.
    Readers,
    /// Those that have a row on the left of the join whose right side it ends.
    Parents,
}

/// Adds columns whose value in a row depends on the rows around it.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub partition: Vec<ColumnId>,
    /// A total order of a partition, and how many of its keys rows must agree on to be peers.
    pub order: Vec<SortKey>,
    pub peers: usize,
    /// Each reads only the input and the columns before it.
    pub columns: Vec<WindowColumn>,
}

/// Keeps a run of each partition's rows, by their place in a total order.
#[derive(Clone, Debug)]
pub(crate) struct TopK {
    pub partition: Vec<ColumnId>,
    pub order: Vec<SortKey>,
    /// If rows that tie with the last one are kept too, how many of the order's keys make a tie.
    pub ties: Option<usize>,
    pub skip: usize,
    /// `usize::MAX` for all the rest.
    pub limit: usize,
}

/// Gives the rows so far, and those of `right`, in new columns.
#[derive(Clone, Debug)]
pub(crate) struct Union {
    pub right: Rel,
    /// The column that is 0 in a left row and 1 in a right one.
    pub side: ColumnId,
    /// Each other column, and where each side has its value. It is null on a side that has none.
    pub columns: Vec<(ColumnId, [Option<ColumnId>; 2])>,
    pub identity: Vec<ColumnId>,
}

/// Gives every row the values of the one row of `right`, which has that row always, and under one identity.
#[derive(Clone, Debug)]
pub(crate) struct Scalars {
    pub right: Rel,
    /// Each new column, and the right side's column that it has the value of.
    pub columns: Vec<(ColumnId, ColumnId)>,
}

/// Gives the rows so far, those that `round` makes of them, those that it makes of these, and so on.
#[derive(Clone, Debug)]
pub(crate) struct Recursion {
    /// The columns of the rows so far that it starts from.
    pub start: Vec<ColumnId>,
    /// Its source is the rows of the last round. Its steps work row by row, or join.
    pub round: Rel,
    /// The columns in which that gives the next rows.
    pub results: Vec<ColumnId>,
    pub is_distinct: bool,
    /// Its own columns: a row's number among those that equal it, and then its values. Together they identify it.
    pub outputs: Vec<ColumnId>,
}

impl Get {
    /// Reads all of a source, whose columns are added to `columns`.
    pub fn new(source: &str, shape: Arc<Shape>, site: Site, columns: &mut Columns) -> Get {
        let first = columns.len();
        columns.import(&shape.columns, 0..shape.columns.len());
        Get {
            source: source.into(),
            shape,
            first,
            route: None,
            at_arrival: false,
            drops: Vec::new(),
            site,
            boundaries: Vec::new(),
        }
    }

    pub fn columns(&self) -> Range<ColumnId> {
        self.first..self.first + self.shape.columns.len()
    }

    /// Whether it is a dataset whose key is these slots, in this order, so that its table has its rows by them.
    pub fn is_table_by(&self, slots: &[Slot]) -> bool {
        self.shape.holder == Holder::KeyedDataset && self.shape.heading.identity == slots
    }

    pub fn identity(&self) -> impl Iterator<Item = ColumnId> {
        self.shape.heading.identity.iter().map(|slot| self.first + slot)
    }
}

impl Step {
    pub fn new(op: Op, site: Site) -> Step {
        Step { op, site, waits: None, drops: Vec::new() }
    }
}

impl Op {
    /// Its second input, if it has one.
    pub fn right(&self) -> Option<&Rel> {
        match self {
            Op::Join(join) => Some(&join.right),
            Op::Union(union) => Some(&union.right),
            Op::Scalars(scalars) => Some(&scalars.right),
            Op::Recursion(recursion) => Some(&recursion.round),
            _ => None,
        }
    }

    pub fn right_mut(&mut self) -> Option<&mut Rel> {
        match self {
            Op::Join(join) => Some(&mut join.right),
            Op::Union(union) => Some(&mut union.right),
            Op::Scalars(scalars) => Some(&mut scalars.right),
            Op::Recursion(recursion) => Some(&mut recursion.round),
            _ => None,
        }
    }
}

impl Rel {
    pub fn of(get: Get) -> Rel {
        Rel { get, steps: Vec::new() }
    }

    /// Has `rewrite` change each relation within this one, and then this one.
    pub fn rewrite_each(&mut self, rewrite: &mut impl FnMut(&mut Rel)) {
        for right in self.steps.iter_mut().filter_map(|step| step.op.right_mut()) {
            right.rewrite_each(rewrite);
        }
        rewrite(self);
    }

    /// Its own source, and those of the relations within it.
    pub fn gets(&self) -> Vec<&Get> {
        let within = self.steps.iter().filter_map(|step| step.op.right()).flat_map(Rel::gets);
        [&self.get].into_iter().chain(within).collect()
    }
}

impl Join {
    /// One that gives every pair of rows with equal keys.
    pub fn on(right: Rel, keys: [Vec<ColumnId>; 2]) -> Join {
        Join {
            right,
            keys,
            filter: None,
            band: Band::default(),
            residual: None,
            matched: Matched::Pairs,
            outer: [false; 2],
            presence: [None; 2],
            within: None,
        }
    }
}

impl Window {
    /// Whether another window divides and orders its rows in the same way.
    pub fn has_keys_of(&self, other: &Window) -> bool {
        self.partition == other.partition && self.order == other.order && self.peers == other.peers
    }
}
