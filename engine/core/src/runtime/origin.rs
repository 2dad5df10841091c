//! Where each of a view's reservoirs began, and what it has kept since a row failed.

use serde::{Deserialize, Serialize};

use super::dataset::Dataset;
use crate::data::Name;
use crate::logical::{Entry, OldReservoir, Reservoir, ReservoirId};
use crate::physical::Plan;
use crate::worker::Owner;

/// Its fields are part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// For each dataset, how many rows had come and gone before it.
    pub missed: Vec<(Name, i64)>,
    /// Whether any of its keepers has missed rows of a stream.
    pub started_late: bool,
    /// For each keeper, the time from which it has had every row.
    pub floors: Vec<i64>,
}

/// How many rows each backlog has, in a view's reservoirs that have been halted. Each worker adds its own.
#[derive(Default)]
pub(super) struct Backlogs(pub Vec<(ReservoirId, Entry, usize)>);

impl Origin {
    fn missed_of(&self, dataset: &Name) -> i64 {
        self.missed.iter().find(|(name, _)| name == dataset).map_or(0, |(_, rows)| *rows)
    }
}

impl Backlogs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_halted(&self, reservoir: ReservoirId) -> bool {
        self.0.iter().any(|(id, ..)| *id == reservoir)
    }

    /// A reservoir, as the next definition finds it.
    pub fn describe<'d>(&self, plan: &Reservoir, origin: &Origin, dataset: impl Fn(&Name) -> &'d Dataset) -> OldReservoir {
        let has_all = |(number, source): (usize, &crate::logical::Source)| {
            let ours = self.0.iter().filter(|(id, entry, _)| (*id, *entry) == (plan.id, Entry::Source(number)));
            let came = dataset(&source.dataset).progress.arrivals - origin.missed_of(&source.dataset);
            ours.map(|(.., rows)| *rows as i64).sum::<i64>() == came
        };
        let is_halted = self.is_halted(plan.id);
        let mut streams = plan.sources.iter().enumerate().filter(|(_, source)| source.is_stream).peekable();
        let has_only_backlog = is_halted && streams.peek().is_some() && streams.all(has_all);
        OldReservoir { plan: plan.clone(), started_late: origin.started_late, is_halted, has_only_backlog }
    }
}

/// What the workers know one of a plan's reservoirs by.
pub(super) fn owner_of(plan: &Plan, reservoir: &Reservoir) -> Owner {
    if plan.dataflow.is_final {
        Owner::Tail(plan.fingerprint)
    } else {
        Owner::Segment(plan.dataflow.reservoir(reservoir.id).id)
    }
}
