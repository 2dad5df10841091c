//! What a dataset or a view offers to whatever reads it.

use super::timeline::Time;
use tallyflow_operators::expr::{Expr, Kind};

use tallyflow_operators::ops::operator::Site;

use super::columns::{ColumnId, Columns};
use super::heading::Heading;
use crate::data::{Code, Error, Result};

/// A position in a packed row.
pub(crate) type Slot = usize;

/// The first `width` columns are the slots of the stored rows, in order. Any after those are deferred.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    pub columns: Columns,
    pub heading: Heading,
    pub width: usize,
    /// The value of each deferred column, over the slots and the scalars. It cannot fail.
    pub deferred: Vec<Expr>,
    /// The kind of each of those scalars, and which of the view's sets has them.
    pub scalars: Vec<Kind>,
    pub scalar_set: Option<usize>,
    pub holder: Holder,
    /// It changes when a dataset's rows are all converted, so that nothing which has read the old ones is kept.
    pub generation: u64,
    /// Whether that keeps the very rows that it gives out, and so counts their bytes.
    pub lends_rows: bool,
}

/// What has the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Holder {
    /// A dataset whose rows can be found by their identity.
    KeyedDataset,
    #[default]
    Bag,
    /// A dataset whose rows only pass through.
    Stream,
    /// Likewise in a one-off run, after which nothing changes.
    ReadOnce,
    /// A view, with the fingerprint of its plan.
    View(u128),
    /// A final view, which keeps no rows.
    FinalView,
    /// Nothing has, since there are never any.
    Nothing,
    /// The view's own subscribers, each of which asks for one key.
    Askers,
    /// The `Op::Domain` at this site.
    Domain(Site),
    /// The recursion whose round it starts.
    LastRound,
}

impl Shape {
    pub fn is_dataset(&self) -> bool {
        matches!(self.holder, Holder::KeyedDataset | Holder::Bag | Holder::Stream | Holder::ReadOnce)
    }

    /// Refuses to be read under a name, if it is a final view.
    pub fn require_rows(&self, name: &str) -> Result<()> {
        if self.holder != Holder::FinalView {
            return Ok(());
        }
        let message = format!(
            "`{name}` has `emit: final`, so it keeps no rows for a view to read; repeat its stages here"
        );
        Err(Error::new(Code::NotFinal, message))
    }

    /// Whether a statement that was bound over another is as good for this.
    pub fn is_like(&self, other: &Shape) -> bool {
        let parts = |shape: &Shape| (shape.holder, shape.generation, shape.heading.is_fixed);
        parts(self) == parts(other)
            && (&self.heading.named, &self.heading.identity)
                == (&other.heading.named, &other.heading.identity)
            && (&self.columns.kinds, &self.columns.apparent)
                == (&other.columns.kinds, &other.columns.apparent)
    }

    /// The time that has a watermark, if its rows only ever come and have one.
    pub fn time(&self) -> Option<&Time> {
        self.columns.traits.iter().find_map(|traits| traits.time.as_ref()).filter(|_| self.heading.only_grows)
    }

    pub fn has(&self, name: &str) -> bool {
        self.heading.find(name).is_some()
    }

    /// The slot of a column that it has and does not defer.
    pub fn slot_of(&self, name: &str) -> Option<Slot> {
        self.heading.find(name).filter(|column| *column < self.width)
    }

    /// The name of a column, or else what it was called before it was hidden.
    pub fn describe(&self, column: ColumnId) -> String {
        match self.heading.named.iter().find(|(_, named)| *named == column) {
            Some((name, _)) => name.to_string(),
            None => format!("{} (hidden)", self.columns.labels[column]),
        }
    }

    pub fn defers(&self, name: &str) -> bool {
        self.heading.find(name).is_some_and(|column| column >= self.width)
    }
}
