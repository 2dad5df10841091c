//! From a view's definition to its plan: bind, rewrite, and lay out.

use std::sync::Arc;

use crate::data::{Code, Error, Result};
use crate::front::bind::bind;
use crate::front::document::Definition;
use crate::front::language::Language;
use crate::logical::Shape;
use crate::optimize::{optimize, rewrite_names};
use crate::physical::{self, Options, Plan};

/// The rewrite that works on the physical plan.
const SHARE: &str = "share";

/// How one engine plans its views.
#[derive(Clone, Debug, Default)]
pub(crate) struct Planning {
    /// Whether there is more than one worker.
    pub is_parallel: bool,
    /// The rewrites that are switched off, for tests and benchmarks to compare with.
    pub rewrites_off: Vec<String>,
}

impl Planning {
    /// Refuses a name that is no rewrite's.
    pub fn validate(&self) -> Result<()> {
        let known = || rewrite_names().chain([SHARE]);
        match self.rewrites_off.iter().find(|off| !known().any(|name| name == *off)) {
            Some(unknown) => Err(Error::unknown(Code::InvalidParameter, "rewrite", unknown, known())),
            None => Ok(()),
        }
    }

    /// Plans a view, given the shape of whatever it reads. The columns that reads have `matched` are not deferred.
    pub fn plan(
        &self,
        view: &Definition,
        matched: &[String],
        shape_of: &dyn Fn(&str) -> Arc<Shape>,
        language: &Language,
    ) -> Result<Plan> {
        let mut logical = bind(view, shape_of, language)?;
        optimize(&mut logical, &self.rewrites_off);
        // Without it, every column is carried.
        if self.rewrites_off.iter().any(|off| off == "prune") {
            logical.names = None;
        }
        let shares = !self.rewrites_off.iter().any(|off| off == SHARE);
        Ok(physical::plan(
            logical,
            Options { is_parallel: self.is_parallel, shares, matched, text: &view.text },
        ))
    }
}
