//! The plan of a window, as plain data.

use serde::{Deserialize, Serialize};

use super::WindowFn;
use crate::expr::Expr;
use crate::ops::operator::Site;
use crate::value::SortKey;

/// The plan of a [`Window`](super::Window).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WindowSpec {
    /// The columns that divide the rows into partitions, if any do.
    pub partition: Vec<SortKey>,
    /// A total order of a partition.
    pub order: Vec<SortKey>,
    /// How many of its keys rows must agree on to be peers.
    pub peers: usize,
    /// The columns of a row's identity.
    pub identity: Vec<SortKey>,
    /// Each reads only the input and the columns before it.
    pub columns: Vec<WindowColumn>,
    /// The columns that it leaves null, and [fills](super::Window::fill) only where they are seen. Each is a function
    /// that [can be deferred](WindowFn::can_be_deferred), or an expression that can fail only under the `hazard`. Only the latter read these.
    pub deferred: Vec<WindowColumn>,
    /// A condition that is the same in every row of a partition, and true if a deferred expression fails in any.
    pub hazard: Option<Expr>,
    /// The site that its state is attributed to.
    pub site: Site,
}

/// A column that a [`Window`](super::Window) fills. Where it fails it is null, and the row goes on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WindowColumn {
    /// Its position, which is null in the input.
    pub slot: usize,
    /// Its value.
    pub source: Source,
    /// The site that its errors and work are attributed to.
    pub site: Site,
}

/// Where a [`WindowColumn`] gets its value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// From its own row.
    Row(Expr),
    /// From its partition, and the values at this position if the function takes any.
    Partition(WindowFn, Option<usize>),
}

impl WindowSpec {
    /// How many rows from a change it can alter a cell or read one, if that has a bound.
    pub(super) fn reach(&self) -> Option<usize> {
        let reach = |column: &WindowColumn| match &column.source {
            Source::Row(_) => Some(0),
            Source::Partition(WindowFn::Offset(offset, _), _) => Some(offset.unsigned_abs()),
            Source::Partition(WindowFn::Weighted(weights, _), _) => Some(weights.len()),
            Source::Partition(..) => None,
        };
        let none = self.deferred.is_empty().then_some(0usize)?;
        self.columns.iter().try_fold(none, |sum, column| sum.checked_add(reach(column)?))
    }
}

impl Source {
    /// The positions that it reads, apart from the window's keys.
    pub fn inputs(&self) -> Vec<usize> {
        match self {
            Source::Row(expr) => expr.columns().collect(),
            Source::Partition(_, input) => Vec::from_iter(*input),
        }
    }
}
