//! Where the columns are at one point of a dataflow: which slot each has, or what it is deferred as.

use std::collections::{BTreeSet, HashMap};

use foldhash::fast::RandomState;
use tallyflow_operators::expr::{Expr, Kind};
use tallyflow_operators::ops::flatten::FlattenSpec;
use tallyflow_operators::ops::map;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::value::SortKey;

use super::node::NodeId;
use super::ranks::Ranking;
use crate::logical::{ColumnId, Entry, Heading, INPUT, Slot, ids};

#[derive(Default)]
pub(super) struct Frame {
    /// The node that gives the rows, and how many slots those have.
    pub node: NodeId,
    pub node_width: usize,
    /// Row-by-row work on them that waits to be fused into one node: perhaps a flatten, and then steps.
    pub flatten: Option<FlattenSpec>,
    pub steps: Vec<map::Step>,
    /// The column in each slot, once that work is done.
    pub stored: Vec<ColumnId>,
    /// The other way round. Two columns with the same values may have one slot.
    slots: HashMap<ColumnId, Slot, RandomState>,
    deferred: HashMap<ColumnId, Deferred, RandomState>,
    /// The windows that leave some of the columns null, by ids in place of this frame's slots.
    pub rankings: Vec<Ranking>,
    /// The columns that something later reads.
    pub live: BTreeSet<ColumnId>,
    pub identity: Vec<ColumnId>,
    /// The kind of each scalar that a deferred column can read, and which of the dataflow's sets has them.
    pub scalars: Vec<Kind>,
    pub scalar_set: Option<usize>,
    /// Which of them each total is, whether or not the rows have since stored it.
    pub totals: HashMap<ColumnId, usize, RandomState>,
    /// Whether no row ever changes or goes.
    pub only_grows: bool,
    /// Whether the rows may one day have more slots than these, since they are as an open input has them.
    pub may_widen: bool,
    /// In a reservoir, the nodes at which the rows left their sources or the last keeper.
    pub entries: Vec<(Entry, NodeId)>,
    /// Whether the next step is a keeper.
    pub is_reserved: bool,
    /// The site that counts the edits which have come this far.
    pub outlet: Site,
}

/// A column that is evaluated wherever it is seen, and not stored.
#[derive(Clone)]
pub(super) struct Deferred {
    /// Over stored columns and the scalars. It cannot fail.
    pub expr: Expr,
    /// Where its evaluations are attributed.
    pub site: Site,
}

impl Frame {
    /// The rows of a node that has these columns, all of them live.
    pub fn of(node: NodeId, columns: impl IntoIterator<Item = ColumnId>, outlet: Site) -> Frame {
        let mut frame = Frame { outlet, ..Frame::default() };
        for column in columns {
            frame.append(column);
        }
        frame.moved_to(node);
        frame
    }

    pub fn width(&self) -> usize {
        self.stored.len()
    }

    pub fn has_waiting_work(&self) -> bool {
        self.flatten.is_some() || !self.steps.is_empty()
    }

    /// Notes that a new node gives the rows, with the slots that they have now.
    pub fn moved_to(&mut self, node: NodeId) {
        self.node = node;
        self.node_width = self.width();
    }

    /// Gives a column the next slot.
    pub fn append(&mut self, column: ColumnId) -> Slot {
        self.deferred.remove(&column);
        self.slots.insert(column, self.width());
        self.stored.push(column);
        self.live.insert(column);
        self.width() - 1
    }

    pub fn defer(&mut self, column: ColumnId, expr: Expr, site: Site) {
        self.deferred.insert(column, Deferred { expr, site });
        self.live.insert(column);
    }

    /// Makes a column the next scalar.
    pub fn add_scalar(&mut self, column: ColumnId, kind: Kind) {
        self.defer(column, Expr::Scalar(self.scalars.len()), INPUT);
        self.totals.insert(column, self.scalars.len());
        self.scalars.push(kind);
    }

    /// Has a new column be wherever an old one with the same values is.
    pub fn alias(&mut self, new: ColumnId, old: ColumnId) {
        if let Some(&scalar) = self.totals.get(&old) {
            self.totals.insert(new, scalar);
        }
        match self.deferred.get(&old).cloned() {
            Some(deferred) => self.defer(new, deferred.expr, deferred.site),
            None => {
                let slot = self.slot(old);
                self.slots.insert(new, slot);
                self.stored[slot] = new;
                self.live.insert(new);
            }
        }
    }

    /// Notes that nothing later reads these columns. They keep their slots until the rows are next packed.
    pub fn drop_columns(&mut self, columns: &[ColumnId]) {
        for column in columns {
            self.live.remove(column);
        }
    }

    pub fn deferred(&self, column: ColumnId) -> Option<&Deferred> {
        self.deferred.get(&column)
    }

    pub fn find_slot(&self, column: ColumnId) -> Option<Slot> {
        self.slots.get(&column).copied()
    }

    pub fn slot(&self, column: ColumnId) -> Slot {
        self.find_slot(column).expect("a column that is read has been stored and kept")
    }

    pub fn slots_of(&self, columns: &[ColumnId]) -> Vec<Slot> {
        columns.iter().map(|column| self.slot(*column)).collect()
    }

    /// Some columns as ascending keys, by their slots.
    pub fn keys(&self, columns: &[ColumnId]) -> Vec<SortKey> {
        columns.iter().map(|column| SortKey::ascending(self.slot(*column))).collect()
    }

    pub fn order(&self, order: &[SortKey]) -> Vec<SortKey> {
        order.iter().map(|key| SortKey { column: self.slot(key.column), ..*key }).collect()
    }

    /// An expression with each deferred column written out.
    pub fn written_out(&self, expr: &Expr) -> Expr {
        expr.substitute(&mut |column| match self.deferred.get(&column) {
            Some(deferred) => deferred.expr.clone(),
            None => Expr::Column(column),
        })
    }

    /// An expression over stored columns, by their slots.
    pub fn in_slots(&self, expr: &Expr) -> Expr {
        expr.substitute(&mut |column| Expr::Column(self.slot(column)))
    }

    /// The slots that the live columns need, in order.
    pub fn live_slots(&self) -> BTreeSet<Slot> {
        let mut slots = BTreeSet::new();
        for column in &self.live {
            match self.deferred.get(column) {
                Some(deferred) => slots.extend(deferred.expr.columns().map(|read| self.slot(read))),
                None => _ = slots.insert(self.slot(*column)),
            }
        }
        for ranking in &self.rankings {
            if ranking.cells.iter().any(|(_, column)| self.live.contains(column)) {
                slots.extend(ids(&ranking.partition).chain(ids(&ranking.order)).map(|key| self.slot(key)));
            }
        }
        slots
    }

    /// How to fill in the window columns that are deferred, of those that a heading shows.
    pub fn rankings_for(&self, heading: &Heading) -> Vec<Ranking> {
        let mut rankings = Vec::new();
        for Ranking { window, partition, order, cells } in &self.rankings {
            let is_shown = |column: &ColumnId| heading.named.iter().any(|(_, named)| named == column);
            let shown = cells.iter().filter(|(_, column)| is_shown(column));
            let cells = Vec::from_iter(
                shown.filter_map(|(theirs, column)| Some((*theirs, self.find_slot(*column)?))),
            );
            if !cells.is_empty() {
                rankings.push(Ranking {
                    window: *window,
                    partition: self.order(partition),
                    order: self.order(order),
                    cells,
                });
            }
        }
        rankings
    }

    /// The slots of the live columns and of the identity.
    pub fn needed_slots(&self) -> Vec<Slot> {
        let mut slots = self.live_slots();
        slots.extend(self.slots_of(&self.identity));
        slots.into_iter().collect()
    }

    /// Renumbers the slots for rows that have only those `kept`, which must be in order.
    pub fn narrow(&mut self, kept: &[Slot]) {
        let moved = |(column, slot): (ColumnId, Slot)| Some((column, kept.binary_search(&slot).ok()?));
        self.slots = self.slots.drain().filter_map(moved).collect();
        self.stored = kept.iter().map(|slot| self.stored[*slot]).collect();
        self.deferred.retain(|column, _| self.live.contains(column));
        self.may_widen = false;
    }

    /// Puts the slots of another frame after these. It must defer nothing that is live.
    pub fn extend(&mut self, other: Frame) {
        let first = self.width();
        self.slots.extend(other.slots.into_iter().map(|(column, slot)| (column, first + slot)));
        self.stored.extend(other.stored);
        self.live.extend(other.live);
    }
}
