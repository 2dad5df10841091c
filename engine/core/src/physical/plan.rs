//! All that planning a view gives.

use std::sync::Arc;

use tallyflow_operators::ops::operator::Site;

use super::dataflow::{Dataflow, SharedIndex};
use super::error_row::ErrorRow;
use super::node::Fingerprint;
use super::output::Finish;
use super::ranks::Watched;
use crate::logical::{Columns, Lazy, Names, Reservoir, Shape, SiteInfo, Timeline, Unresolved};

#[derive(Debug)]
pub(crate) struct Plan {
    pub dataflow: Arc<Dataflow>,
    /// The same for two plans only if one can take the other's place while its dataflow runs on.
    /// The workers know the view by it.
    pub fingerprint: Fingerprint,
    /// The rows as the dataflow gives them, for views built on this one.
    pub shape: Arc<Shape>,
    pub output: Arc<Finish>,
    pub sites: Vec<SiteInfo>,
    /// By site, how to show a row that fails there.
    pub error_rows: Vec<Option<Arc<ErrorRow>>>,
    /// Every column that those may show.
    pub columns: Columns,
    pub stages: Vec<StagePlan>,
    pub indexes: Vec<SharedIndex>,
    pub unresolved: Vec<Unresolved>,
    pub warnings: Vec<String>,
    /// If a new column of its datasets would change nothing, so long as it could not be taken for one of these.
    pub names_that_matter: Option<Names>,
    pub lazy: Option<Lazy>,
    /// Whether it is lazy, and yet was planned to have all its groups in demand from the start.
    pub has_all_groups: bool,
    /// The columns that it was planned not to defer.
    pub matched: Vec<String>,
    /// Whether it was planned without delta joins.
    pub stores_joins: bool,
    /// How much of the view was watched when it was planned, and the most rows that it can have.
    pub watched: Watched,
    pub most_rows: usize,
    /// Whether it defers any window column, if only for an error to show.
    pub defers_ranks: bool,
    /// If it is final.
    pub timeline: Option<Timeline>,
    pub reservoirs: Vec<Reservoir>,
    /// A line for each node, as `explain` shows it.
    pub lines: String,
}

#[derive(Debug)]
pub(crate) struct StagePlan {
    pub op: &'static str,
    /// The sites that count the edits which come to it and leave it, unless it has no work to do.
    pub ends: Option<[Site; 2]>,
}

impl Plan {
    /// Whether a column is evaluated only where it is seen, as a sheet's cell or as a window's.
    pub fn defers(&self, name: &str) -> bool {
        self.shape.defers(name) || self.shape.slot_of(name).is_some_and(|slot| self.output.is_ranked(slot))
    }
}
