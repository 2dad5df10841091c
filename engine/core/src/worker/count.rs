//! Adds up the work and the state on one worker. Every operator knows its own, so nothing is scanned.

use tallyflow_operators::ops::operator::Measure;

use super::protocol::{Holding, Holdings, ViewId};
use super::shard::Shard;
use crate::data::Name;
use crate::logical::INPUT;

impl Shard {
    /// The work and the state of a view, by site.
    pub(super) fn measure(&mut self, id: ViewId) -> Vec<Measure> {
        let view = self.view(id);
        let mut sites = vec![Measure::default(); view.plan.sites];
        for (part, running) in
            view.plan.all_parts().zip(&view.parts).filter(|(part, _)| !part.segment.is_index)
        {
            for (site, measure) in part.sites.iter().zip(running.measure()) {
                sites[*site] += measure;
            }
        }
        sites[INPUT].bytes += view.store.bytes() as u64;
        sites
    }

    /// What each of some datasets and views holds, and the bytes of all that there is.
    pub(super) fn holdings(&self, datasets: &[Name], views: &[ViewId]) -> Holdings {
        let tables = self.tables.values().map(|table| table.bytes());
        let segments = self.segments.values().map(|segment| segment.running.bytes());
        let tails = self.views.values().map(|view| view.store.bytes() + view.tail().bytes());
        let of_datasets = datasets.iter().map(|name| {
            let dataset = &self.tables[name];
            Holding { rows: dataset.table.borrow().len() as u64, bytes: dataset.bytes() as u64 }
        });
        Holdings {
            bytes: tables.chain(segments).chain(tails).sum::<usize>() as u64,
            each: of_datasets.chain(views.iter().map(|id| self.holding(*id))).collect(),
        }
    }

    /// A view that is suspended holds nothing.
    fn holding(&self, id: ViewId) -> Holding {
        let Some(view) = self.views.get(&id) else { return Holding { rows: 0, bytes: 0 } };
        // A view may read one segment in several places.
        let mut parts = Vec::from_iter(&view.parts);
        parts.sort_unstable_by_key(|part| part.id);
        parts.dedup_by_key(|part| part.id);
        let in_parts: usize = parts.into_iter().map(|part| part.bytes()).sum();
        Holding { rows: view.store.len() as u64, bytes: (view.store.bytes() + in_parts) as u64 }
    }
}
