//! A whole view, once it is bound.

use std::collections::HashSet;
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::columns::Columns;
use super::heading::Heading;
use super::rel::Rel;
use super::reservoir::Reservoir;
use super::site::SiteInfo;
use super::timeline::Timeline;
use crate::data::{EvalError, Name};

#[derive(Debug)]
pub(crate) struct Logical {
    pub rel: Rel,
    /// What the view shows of the rows that `rel` gives.
    pub output: Arc<Heading>,
    pub columns: Columns,
    /// By site.
    pub sites: Vec<SiteInfo>,
    pub stages: Vec<StageInfo>,
    pub unresolved: Vec<Unresolved>,
    /// What can never work, though it fails nothing until a row comes.
    pub warnings: Vec<String>,
    /// Unless some stage reads whatever columns there are.
    pub names: Option<Names>,
    pub lazy: Option<Lazy>,
    /// If it is final, when its rows are due.
    pub timeline: Option<Timeline>,
    pub reservoirs: Vec<Reservoir>,
}

#[derive(Debug)]
pub(crate) struct StageInfo {
    pub op: &'static str,
    pub output: Arc<Heading>,
}

/// The names that a view has for columns at any stage. A new column of an input could be taken for one of them.
#[derive(Debug, Default)]
pub(crate) struct Names {
    pub known: HashSet<Name, RandomState>,
    /// Whether a join puts a prefix before some.
    pub has_prefixes: bool,
    /// How many columns each of its datasets had.
    pub column_counts: Vec<(Name, usize)>,
}

/// A view whose groups are folded only on demand.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lazy {
    /// How many columns at the start of the view's identity are a group's key.
    pub keys: usize,
    /// The most groups that reads may keep.
    pub max_groups: usize,
}

/// A name that an open input lacks or repeats, or a comparison of types that are never equal.
#[derive(Debug, PartialEq)]
pub(crate) struct Unresolved {
    pub error: EvalError,
    /// It is an error while any of these inputs has data.
    pub under: Vec<Name>,
}
