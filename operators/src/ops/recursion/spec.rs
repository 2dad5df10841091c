//! The plan of a recursion, as plain data.

use serde::{Deserialize, Serialize};

use crate::expr::Expr;
use crate::ops::operator::Site;
use crate::value::SortKey;

/// The plan of a [`Recursion`](super::Recursion).
///
/// Its first input is the rows to start from, and each later one is the right side of the next join among its stages.
/// A row that goes through the stages has its round first, and then its values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecursionSpec {
    /// What each round does to the rows of the one before.
    pub stages: Vec<Stage>,
    /// Where the new row's values then are.
    pub results: Vec<usize>,
    /// Whether equal rows count once, as under `union`.
    pub is_distinct: bool,
    /// The site that its state and its limits are attributed to.
    pub site: Site,
}

/// One thing that a round does to rows that have so many slots.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the type's own line says it")]
pub struct Stage {
    pub width: usize,
    pub action: Action,
    pub site: Site,
}

/// What a [`Stage`] does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Appends a value.
    Append(Expr),
    /// Keeps the rows for which this is true.
    Filter(Expr),
    /// Appends the index and the value of each element of the list in a slot.
    Flatten(usize),
    /// Appends each right row that matches.
    Join(JoinStage),
}

/// Which right rows match, and what becomes of a left row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinStage {
    /// The columns of each side's key. A key that has a null matches nothing.
    pub keys: [Vec<SortKey>; 2],
    /// What must also be true of the pair, and how many slots that has.
    pub residual: Option<(Expr, usize)>,
    /// Whether each pair is given out.
    pub gives_pairs: bool,
    /// Whether a left row is given out alone if it has a match, and if it has none.
    pub gives_alone: [bool; 2],
}
