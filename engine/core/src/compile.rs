//! From a view's definition to its plan: bind, rewrite, and lay out.

use std::sync::Arc;

use crate::data::{Code, Error, Result};
use crate::front::bind::bind;
use crate::front::document::Definition;
use crate::front::language::Language;
use crate::logical::{Past, Shape};
use crate::optimize::{optimize, reservoirs, rewrite_names, settle};
use crate::physical::{self, Options, Plan, Watched};

/// The rewrites that work on the physical plan.
const SHARE: &str = "share";
const DELTA_JOIN: &str = "delta_join";
const DEFER_RANKS: &str = "defer_ranks";

/// How one engine plans its views.
#[derive(Clone, Debug, Default)]
pub(crate) struct Planning {
    /// Whether there is more than one worker.
    pub is_parallel: bool,
    /// Whether they are in more than one process.
    pub is_networked: bool,
    /// The rewrites that are switched off, for tests and benchmarks to compare with.
    pub rewrites_off: Vec<String>,
}

/// What a view's use has shown that it must store.
#[derive(Default)]
pub(crate) struct Usage {
    /// The columns that reads have matched on, which are not deferred.
    pub matched: Vec<String>,
    /// Ranks are not deferred if this is much.
    pub watched: Watched,
    /// Whether its joins keep their left rows, since recalling those has been wasteful.
    pub stores_joins: bool,
    /// Whether it is to have all its groups from the start, if it is lazy.
    pub has_all_groups: bool,
    pub past: Past,
}

impl Planning {
    /// Refuses a name that is no rewrite's.
    pub fn validate(&self) -> Result<()> {
        let known = || rewrite_names().chain([SHARE, DELTA_JOIN, DEFER_RANKS]);
        match self.rewrites_off.iter().find(|off| !known().any(|name| name == *off)) {
            Some(unknown) => Err(Error::unknown(Code::InvalidParameter, "rewrite", unknown, known())),
            None => Ok(()),
        }
    }

    /// Plans a view, given the shape of whatever it reads.
    pub fn plan(
        &self,
        view: &Definition,
        Usage { matched, watched, stores_joins, has_all_groups, past }: Usage,
        shape_of: &dyn Fn(&str) -> Arc<Shape>,
        language: &Language,
    ) -> Result<Plan> {
        let mut logical = bind(view, shape_of, language)?;
        settle(&mut logical, view)?;
        reservoirs::place(&mut logical, view, &past)?;
        optimize(&mut logical, &self.rewrites_off);
        let is_on = |rewrite: &str| !self.rewrites_off.iter().any(|off| off == rewrite);
        // Without it, every column is carried.
        if !is_on("prune") {
            logical.names = None;
        }
        let options = Options {
            is_parallel: self.is_parallel,
            is_networked: self.is_networked,
            shares: is_on(SHARE),
            has_delta_joins: is_on(DELTA_JOIN) && !stores_joins,
            has_all_groups,
            matched: &matched,
            watched: if is_on(DEFER_RANKS) { watched } else { Watched::ALL },
            name: &view.name.value,
            text: &view.text,
        };
        Ok(physical::plan(logical, options))
    }
}
