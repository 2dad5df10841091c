//! Adds up the work and the state on one worker. Every operator knows its own, so nothing is scanned.

use tallyflow_operators::ops::operator::Measure;

use super::protocol::{Holding, Holdings};
use super::segment::Running;
use super::shard::Shard;
use crate::data::Name;
use crate::logical::INPUT;

impl Shard {
    /// The work and the state of a dataset or a view, by site.
    pub(super) fn measure(&mut self, name: &str) -> Vec<Measure> {
        if let Some(table) = self.tables.get(name) {
            return vec![Measure { bytes: table.bytes() as u64, ..Measure::default() }];
        }
        let view = self.view(name);
        let mut sites = vec![Measure::default(); view.plan.sites];
        for (part, running) in
            view.plan.all_parts().zip(&view.parts).filter(|(part, _)| !part.segment.is_index)
        {
            for (site, measure) in part.sites.iter().zip(running.measure()) {
                sites[*site] += measure;
            }
        }
        sites[INPUT].bytes += view.store.bytes();
        sites
    }

    /// What each of some datasets and views holds, and the bytes of all that there is.
    pub(super) fn holdings(&self, names: &[Name]) -> Holdings {
        let tables = self.tables.values().map(|table| table.bytes() as u64);
        let segments = self.segments.values().map(|segment| bytes_of(&segment.running));
        let tails = self
            .views
            .values()
            .map(|view| view.store.bytes() + view.parts.last().map_or(0, |tail| bytes_of(tail)));
        Holdings {
            bytes: tables.chain(segments).chain(tails).sum(),
            each: names.iter().map(|name| self.holding(name)).collect(),
        }
    }

    fn holding(&self, name: &str) -> Holding {
        if let Some(dataset) = self.tables.get(name) {
            return Holding { rows: dataset.table.borrow().len() as u64, bytes: dataset.bytes() as u64 };
        }
        let view = &self.views[name];
        // A view may read one segment in several places.
        let mut parts = Vec::from_iter(&view.parts);
        parts.sort_unstable_by_key(|part| part.id);
        parts.dedup_by_key(|part| part.id);
        let in_parts: u64 = parts.into_iter().map(|part| bytes_of(part)).sum();
        Holding { rows: view.store.len() as u64, bytes: view.store.bytes() + in_parts }
    }
}

fn bytes_of(segment: &Running) -> u64 {
    segment.measure().iter().map(|site| site.bytes).sum()
}
