//! What a subtree remembers of its rows, for an aggregate whose state over two runs follows from that over each.

use std::cmp::Ordering;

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
