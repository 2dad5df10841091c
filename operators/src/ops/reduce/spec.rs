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
    /// Whether no row of the input ever changes or goes.
    pub only_grows: bool,
    /// A cap on the typed columns in memory. Only a Reduce with no keys may have one.
    pub budget: Option<Budget>,
    /// What becomes of a group when an aggregate has no result, as when a sum overflows.
    pub on_fault: OnFault,
    /// The site that its work is attributed to.
    pub site: Site,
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
