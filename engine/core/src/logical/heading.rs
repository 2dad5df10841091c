//! The rows at one point of a pipeline, as its author sees them: their named columns, identity and order.

use std::collections::HashSet;

use foldhash::fast::RandomState;
use tallyflow_operators::value::SortKey;

use super::columns::ColumnId;
use crate::data::Name;

#[derive(Clone, Debug, Default)]
pub(crate) struct Heading {
    /// Two names may have the same column.
    pub named: Vec<(Name, ColumnId)>,
    pub identity: Vec<ColumnId>,
    /// Whether no row is null in all of its identity.
    pub is_always_identified: bool,
    /// A total order: it has all of the identity.
    pub order: Vec<SortKey>,
    /// Whether the names are all known, so that no data can add one.
    pub is_fixed: bool,
    /// Whether no row ever changes or goes.
    pub only_grows: bool,
    /// Whether they do go after all, as they expire. A final view takes no notice of that.
    pub expires: bool,
    /// Whether its last name is not shown, and is that of the values which a subscriber has asked for.
    pub is_asked: bool,
}

impl Heading {
    /// That name.
    pub const ASKED: &str = "\0";

    /// Whether a view never sees a row change or go.
    pub fn never_retracts(&self, is_final: bool) -> bool {
        self.only_grows && (is_final || !self.expires)
    }

    /// Where a name is among the others.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.named.iter().position(|(known, _)| **known == *name)
    }

    pub fn find(&self, name: &str) -> Option<ColumnId> {
        self.position(name).map(|at| self.named[at].1)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.named.iter().map(|(name, _)| &**name)
    }

    /// Adds a name at the end, or gives it another column in place.
    pub fn set(&mut self, name: &str, column: ColumnId) {
        match self.position(name) {
            Some(at) => self.named[at].1 = column,
            None => self.named.push((name.into(), column)),
        }
    }

    /// Makes a column the last part of the identity, and of the order.
    pub fn identify_also_by(&mut self, column: ColumnId) {
        self.identity.push(column);
        self.order.push(SortKey::ascending(column));
    }

    /// The columns that it takes to show the rows in order.
    pub fn columns(&self) -> impl Iterator<Item = ColumnId> {
        self.named.iter().map(|(_, column)| *column).chain(ids(&self.order))
    }

    /// The same, with each column renumbered.
    pub fn mapped(&self, moved: impl Fn(ColumnId) -> ColumnId) -> Heading {
        Heading {
            named: self.named.iter().map(|(name, column)| (name.clone(), moved(*column))).collect(),
            identity: self.identity.iter().map(|column| moved(*column)).collect(),
            order: self.order.iter().map(|key| SortKey { column: moved(key.column), ..*key }).collect(),
            ..*self
        }
    }
}

/// The order that `keys` start. Ties fall to the order `so_far`, and a column that comes again can break none.
pub(crate) fn total_order(keys: &[SortKey], so_far: &[SortKey]) -> Vec<SortKey> {
    let mut seen = HashSet::<ColumnId, RandomState>::default();
    let mut order = Vec::new();
    for key in keys.iter().chain(so_far) {
        if seen.insert(key.column) {
            order.push(*key);
        }
    }
    order
}

pub(crate) fn ascending(columns: &[usize]) -> Vec<SortKey> {
    columns.iter().copied().map(SortKey::ascending).collect()
}

/// The columns of some sort keys.
pub(crate) fn ids(keys: &[SortKey]) -> impl Iterator<Item = ColumnId> {
    keys.iter().map(|key| key.column)
}
