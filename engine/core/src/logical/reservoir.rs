//! Reservoirs: the parts of a view that cannot be built again, because the rows that filled them are gone.
//!
//! A reservoir runs from its *sources*, through steps that work row by row, to its *keepers*: the first step that has
//! state, or in a final view every barrier. Whatever comes after it is built from it, like any other view.
//!
//! ```text
//! payments ─ filter ─ compute fee ─ sum by card ─┃─ compute share ─ sort
//! source                            keeper       ┃  can be built again
//! ```
//!
//! No rewrite sees across its fences, so what a keeper holds depends only on the stages up to it.

use serde::{Deserialize, Serialize};
use tallyflow_operators::expr::Kind;
use tallyflow_operators::ops::operator::Site;

use super::columns::ColumnId;
use super::shape::Slot;
use crate::data::Name;

/// Names a reservoir's state, in memory and on disk. Two that have the same one have had the same rows.
pub(crate) type ReservoirId = u64;

/// A hash of how some rows, or the values of a column, follow from the sources. Names do not count.
pub(crate) type Derivation = u64;

#[derive(Clone, Debug)]
pub(crate) struct Reservoir {
    pub id: ReservoirId,
    /// If its keeper only keeps rows, the number of stages that those have been through.
    #[cfg_attr(not(feature = "durable"), expect(dead_code, reason = "only the journal needs it"))]
    pub boundary: Option<usize>,
    pub sources: Vec<Source>,
    pub keepers: Vec<Keeper>,
    /// The tables in which it looks its rows up as they arrive, each with the names of its columns.
    pub lookups: Vec<(Name, Vec<Name>)>,
    pub inheritance: Inheritance,
    /// Whether its state can be saved, as it can unless a host's accumulator has no way to.
    pub can_be_saved: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Source {
    /// The site of the [`Get`](super::Get) that reads it.
    pub site: Site,
    /// The dataset or the view that is read, and the dataset whose arrivals its rows have, in this slot.
    pub input: Name,
    pub dataset: Name,
    pub arrival: Slot,
    /// Whether that dataset keeps no rows.
    pub is_stream: bool,
    /// The first keeper that its rows come to.
    pub keeper: usize,
    pub columns: Vec<KeptColumn>,
}

#[derive(Clone, Debug)]
pub(crate) struct Keeper {
    /// The site of the step that needs the rows.
    pub site: Site,
    /// Two keepers with the same one hold the same rows or groups.
    pub derivation: Derivation,
    /// A hash of its own step alone, by the names of its columns. Two with the same one can hold each other's state.
    pub form: u64,
    /// Whether it totals buckets of time, which it may have seen only in part.
    pub has_buckets: bool,
    /// The columns that it takes or gives.
    pub columns: Vec<KeptColumn>,
    /// The column in each slot of the rows in each of its lists, and of the rows that it gives. The planner sets these.
    pub layouts: Vec<Vec<ColumnId>>,
    pub output: Vec<ColumnId>,
}

#[derive(Clone, Debug)]
pub(crate) struct KeptColumn {
    pub id: ColumnId,
    pub derivation: Derivation,
    pub label: Name,
    pub kind: Kind,
}

/// What a reservoir takes from those of the definition that it replaces, which are known by their positions.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Inheritance {
    Nothing,
    /// For each keeper, any old one whose state it takes. The backlogs that lead to those come too.
    State {
        from: usize,
        keepers: Vec<Option<usize>>,
    },
    /// The backlog of one that was halted by its first rows, and so has all that it ever had.
    Backlog {
        from: usize,
    },
}

/// Where rows enter steps that can fail, and so where a backlog keeps them. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Entry {
    Source(usize),
    Keeper(usize),
}

/// A step that changes no row, and that rewrites do not pass.
#[derive(Clone, Debug)]
pub(crate) struct Fence {
    /// The columns that must be there.
    pub columns: Vec<ColumnId>,
    pub reservoir: usize,
    pub side: FenceSide,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum FenceSide {
    /// Ahead of a keeper, which `holds_rows` as they come. The steps that lead here may be ones that `can_fail`.
    Before {
        keeper: usize,
        holds_rows: bool,
        can_fail: bool,
    },
    After {
        keeper: usize,
    },
    /// At the end of a final view, if its last steps can fail.
    End,
}

/// The place between two stages.
#[derive(Clone, Debug)]
pub(crate) struct Boundary {
    /// The first site and the first column that later stages have.
    pub first_site: Site,
    pub first_column: ColumnId,
    /// The earlier columns that those can read.
    pub columns: Vec<ColumnId>,
}

/// All that decides what a view's reservoirs can take over.
#[derive(Clone, Default)]
pub(crate) enum Past {
    /// None of its datasets has lost a row.
    #[default]
    Nothing,
    Running {
        /// The datasets that have, or may have.
        lost: Vec<Name>,
        /// Those of the definition that it replaces.
        old: Vec<OldReservoir>,
        has_same_text: bool,
        /// Whether a column sorts otherwise, so that the same text no longer means the same.
        is_reordered: bool,
        has_same_on_error: bool,
    },
    /// It is being opened, and had reservoirs with these ids and boundaries.
    #[cfg(feature = "durable")]
    Stored(Vec<(ReservoirId, Option<usize>)>),
}

#[derive(Clone)]
pub(crate) struct OldReservoir {
    pub plan: Reservoir,
    /// Whether some rows had gone before it started.
    pub started_late: bool,
    pub is_halted: bool,
    /// Whether its backlogs have every row that has come since it started.
    pub has_only_backlog: bool,
}

/// Where a reservoir began. Its fields are part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// For each dataset, how many rows had come and gone before it.
    pub missed: Vec<(Name, i64)>,
    /// Whether any of its keepers has missed rows of a stream.
    pub started_late: bool,
    /// For each keeper, the time from which it has had every row.
    pub floors: Vec<i64>,
}

impl Inheritance {
    /// Whether some keeper starts empty.
    pub fn is_partial(&self) -> bool {
        match self {
            Inheritance::Nothing => true,
            Inheritance::State { keepers, .. } => keepers.contains(&None),
            Inheritance::Backlog { .. } => false,
        }
    }
}

impl Origin {
    pub fn missed_of(&self, dataset: &Name) -> i64 {
        self.missed.iter().find(|(name, _)| name == dataset).map_or(0, |(_, rows)| *rows)
    }
}
