//! What a subtree remembers of its rows, for an aggregate whose state over two runs follows from that over each.

use std::cell::Cell;
use std::cmp::Ordering;
use std::rc::Rc;

use crate::ops::reduce::{AggregateFn, form_order};
use crate::value::Row;
use crate::value::exact::{Moments, Power};

/// What is kept of some values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fold {
    Moments(Power),
    /// The one that compares so with the others.
    Extreme(Ordering),
    First,
    Last,
}

/// A [`Fold`] of some values.
#[derive(Clone, Debug, Default)]
pub(super) struct Summary {
    pub moments: Moments,
    /// The value that wins, and at least how many times it occurs: 0 if there are no values.
    pub best: Row,
    pub ties: usize,
}

/// The bytes of one column's memos. A tree drops its memos as it changes, so each counts itself in and out.
pub(super) type MemoBytes = Rc<Cell<usize>>;

/// The summary of a subtree's rows for the column at a slot.
#[derive(Debug)]
pub(super) struct Memo {
    pub slot: usize,
    pub summary: Summary,
    total: MemoBytes,
}

impl Memo {
    pub fn new(slot: usize, summary: Summary, total: &MemoBytes) -> Memo {
        let memo = Memo { slot, summary, total: Rc::clone(total) };
        total.set(total.get() + memo.bytes());
        memo
    }

    fn bytes(&self) -> usize {
        size_of::<Memo>() + self.summary.moments.heap_size() + self.summary.best.heap_size()
    }
}

impl Drop for Memo {
    fn drop(&mut self) {
        self.total.set(self.total.get() - self.bytes());
    }
}

impl Fold {
    /// The fold that gives an aggregate, if one does.
    pub fn of(function: &AggregateFn, distinct: bool) -> Option<Fold> {
        match function {
            AggregateFn::Min | AggregateFn::BoolAnd => Some(Fold::Extreme(Ordering::Less)),
            AggregateFn::Max | AggregateFn::BoolOr => Some(Fold::Extreme(Ordering::Greater)),
            AggregateFn::First => Some(Fold::First),
            AggregateFn::Last => Some(Fold::Last),
            _ => function.power().filter(|_| !distinct).map(Fold::Moments),
        }
    }

    /// Offers the summary a value that comes after its own, and occurs `ties` times.
    pub fn compete(self, summary: &mut Summary, later: &Row, ties: usize) {
        if ties == 0 {
            return;
        }
        let wins = match self {
            _ if summary.ties == 0 => true,
            Fold::Extreme(_) if *later == summary.best => {
                summary.ties += ties;
                return;
            }
            Fold::Extreme(wanted) => form_order(later, &summary.best) == wanted,
            Fold::Last => true,
            Fold::First | Fold::Moments(_) => false,
        };
        if wins {
            summary.best = later.clone();
            summary.ties = ties;
        }
    }
}
