//! Sites: the places in a pipeline to which errors and work are attributed. Every step keeps its own through every rewrite.

use std::fmt;
use std::sync::Arc;

use tallyflow_operators::ops::operator::Site;

use super::heading::Heading;
use crate::data::abridge::{LONGEST_MESSAGE, abridged};
use crate::data::{Code, EvalError};

/// The site of a view's input, and of work that belongs to no stage.
pub(crate) const INPUT: Site = 0;

#[derive(Clone, Debug, Default)]
pub(crate) struct SiteInfo {
    /// Counting from 1; 0 for [`INPUT`]. The stages of an inline input have the number of the one that reads it.
    pub stage: usize,
    /// Which of the stage's phases it is in. Errors are shown in order of stage and then phase.
    pub phase: usize,
    pub op: &'static str,
    pub formula: Option<String>,
    /// If its stage keeps groups.
    pub regime: Option<String>,
    /// The columns that are shown of a row that fails here, if it means anything to a reader.
    pub input: Option<Arc<Heading>>,
    /// Whether a failure here only leaves a null or leaves its row out, and does not fail the view.
    pub tolerated: bool,
    /// Whether a failure here never goes, because the rows only ever come.
    pub is_lasting: bool,
    /// Whether a failure here stops no row, and leaves a null that later phases may trip over.
    pub stands_in: bool,
    /// Whether it is a filter for which a guard has been sent ahead already.
    pub is_guarded: bool,
}

impl SiteInfo {
    /// An error here, in no particular row.
    pub fn error(&self, code: Code, message: &str) -> EvalError {
        EvalError {
            code,
            view: None,
            stage: self.stage,
            op: self.op,
            formula: self.formula.clone(),
            message: abridged(message, LONGEST_MESSAGE).into(),
            row: None,
        }
    }
}

/// As in ``stage 2 compute `price` ``.
impl fmt::Display for SiteInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stage {} {}", self.stage, self.op)?;
        match &self.formula {
            Some(formula) => write!(f, " `{formula}`"),
            None => Ok(()),
        }
    }
}
