//! The plan of a Reduce, as plain data.

use serde::{Deserialize, Serialize};

use super::Aggregate;
use crate::ops::operator::Site;
use crate::state::spill::Budget;
use crate::value::SortKey;

/// The plan of a [`Reduce`](super::Reduce). Its output is the keys, and then the aggregates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReduceSpec {
    /// The positions of the group's key. With none there is one group, which never goes.
    pub keys: Vec<usize>,
    /// Whether equal keys are always identical, so that their forms need no counting.
    pub keys_have_one_form: bool,
    /// What to compute for each group.
    pub aggregates: Vec<Aggregate>,
    /// The order of the input's rows, if an aggregate follows it.
    pub order: Vec<SortKey>,
    /// Whether no row of the input ever changes or goes, unless the view has failed for good.
    pub only_grows: bool,
    /// Whether it takes partials, or gives them.
    pub phase: Phase,
    /// A cap on the typed columns in memory. Only a Reduce with no keys may have one.
    pub budget: Option<Budget>,
    /// What becomes of a group when an aggregate has no result, as when a sum overflows.
    pub on_fault: OnFault,
    /// The site that its work is attributed to.
    pub site: Site,
}

/// The part that one Reduce plays in an aggregate.
///
/// A *partial* is one value that stands for some rows: how many they are, their moments, and their extremes. Partials
/// add up exactly, so the results do not depend on how the rows were divided among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// It takes rows and gives results.
    Only,
    /// It gives each group's key and partial. That cannot fail, and a group with no keys goes with its last row.
    First,
    /// It takes the partials in this column. Its aggregates' columns only say which of them have the same input.
    Second(usize),
}

impl ReduceSpec {
    /// Whether it has one group, which is there even with no rows.
    pub(super) fn has_lasting_group(&self) -> bool {
        self.keys.is_empty() && self.phase != Phase::First
    }

    /// Whether its aggregates can be had from partials.
    pub fn can_be_split(&self) -> bool {
        self.phase == Phase::Only && self.aggregates.iter().all(Aggregate::has_partials)
    }

    /// Whether rows that leave can be summed up as well as those that come, for a [`Combiner`](super::Combiner).
    pub fn can_be_combined(&self) -> bool {
        self.aggregates.iter().all(Aggregate::is_from_moments)
    }
}

/// What becomes of a group whose aggregate fails.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OnFault {
    /// It gives no row, and its key is reported at the aggregate's site in this list.
    Report(Vec<Site>),
    /// Its key is reported likewise, but it gives its row, in which the aggregate is null.
    Blank(Vec<Site>),
    /// The aggregate is null, and the row ends with a column for each aggregate that holds its packed fault.
    Append,
}
