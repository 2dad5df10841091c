//! What a view's reservoirs have kept since a row failed.

use super::dataset::Dataset;
use crate::data::Name;
use crate::logical::{Entry, OldReservoir, Origin, Reservoir, ReservoirId, Source};
use crate::physical::Plan;
use crate::worker::Owner;

/// How many rows each backlog has, in a view's reservoirs that have been halted. Each worker adds its own.
#[derive(Default)]
pub(super) struct Backlogs(pub Vec<(ReservoirId, Entry, usize)>);

impl Backlogs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_halted(&self, reservoir: ReservoirId) -> bool {
        self.0.iter().any(|(id, ..)| *id == reservoir)
    }

    /// A reservoir, as the next definition finds it.
    pub fn describe<'d>(
        &self,
        plan: &Reservoir,
        origin: &Origin,
        dataset: impl Fn(&Name) -> &'d Dataset,
    ) -> OldReservoir {
        let has_all = |(number, source): (usize, &Source)| {
            let ours =
                self.0.iter().filter(|(id, entry, _)| (*id, *entry) == (plan.id, Entry::Source(number)));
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
        Owner::Segment(plan.dataflow.reservoir(reservoir).id)
    }
}
