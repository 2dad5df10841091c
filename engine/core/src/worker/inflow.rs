//! Which rows a reservoir takes from its sources, on one worker.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use tallyflow_operators::ops::backlog::Reentry;
use tallyflow_operators::ops::operator::Edit;
use tallyflow_operators::state::table::Write;
use tallyflow_operators::value::{Datum, Row};

use crate::data::Name;
use crate::logical::Slot;
use crate::physical::{Node, NodeId, Role};

#[derive(Default)]
pub(super) struct Inflow {
    /// For each dataset, the last arrival to leave out. Until this is set, all the rows of a stream are left out.
    after: OnceCell<Vec<(Name, i64)>>,
    reentries: RefCell<BTreeMap<NodeId, Reentry>>,
}

/// What one source lets through.
#[derive(Clone, Copy)]
pub(super) struct Intake {
    arrival: Slot,
    after: Option<i64>,
}

impl Inflow {
    /// Starts it, and returns true, unless it has been started.
    pub fn start(&self, after: &[(Name, i64)]) -> bool {
        self.after.set(after.to_vec()).is_ok()
    }

    /// That of a node, if it is a source.
    #[inline]
    pub fn intake(&self, node: &Node) -> Option<Intake> {
        let Some(Role::Source { dataset, arrival, .. }) = &node.role else { return None };
        let of_dataset = |after: &Vec<(Name, i64)>| {
            after.iter().find(|(name, _)| name == dataset).map_or(0, |(_, last)| *last)
        };
        Some(Intake { arrival: *arrival, after: self.after.get().map(of_dataset) })
    }

    /// Where the rows wait that a node is to give out again.
    pub fn reentry(&self, node: NodeId) -> Reentry {
        self.reentries.borrow_mut().entry(node).or_default().clone()
    }

    /// Takes those of a source.
    #[inline]
    pub fn take_reentry(&self, node: NodeId) -> Vec<Edit> {
        self.reentries.borrow().get(&node).map(|rows| rows.take()).unwrap_or_default()
    }
}

impl Intake {
    /// Whether it takes an edit. A row that expires has been taken already, and so its removal is not.
    pub fn admits(self, edit: &Edit) -> bool {
        edit.new.as_ref().is_some_and(|row| self.is_later(row))
    }

    /// Those that it takes of a stream's rows, which are in order of arrival.
    #[inline]
    pub fn of_passing(self, rows: &[Write]) -> &[Write] {
        match rows.first() {
            _ if self.after.is_none() => &[],
            Some(first) if !self.is_later(first.row()) => {
                &rows[rows.partition_point(|write| !self.is_later(write.row()))..]
            }
            _ => rows,
        }
    }

    /// Whether it has yet to be started.
    pub fn is_closed(self) -> bool {
        self.after.is_none()
    }

    fn is_later(self, row: &Row) -> bool {
        matches!(row.get(self.arrival), Datum::Int(arrival) if arrival > self.after.unwrap_or(0))
    }
}
