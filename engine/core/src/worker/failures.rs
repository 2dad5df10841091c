//! The rows that fail in one segment, on one worker. The coordinator hears only how many they are, until it shows some.

use std::collections::BTreeMap;

use tallyflow_operators::ops::failing::FailingRows;
use tallyflow_operators::ops::operator::{Failure, HeapSize, Measure, Site};
use tallyflow_operators::value::Key;

use crate::physical::Segment;

/// All its sites are the segment's own.
#[derive(Default)]
pub(super) struct SegmentFailures {
    /// None is empty.
    by_site: BTreeMap<Site, FailingRows>,
    /// How many more rows fail after the open tick, at each site where it has changed any.
    growth: BTreeMap<Site, i64>,
}

impl SegmentFailures {
    /// Takes in the failures that have gone (-1) in a tick, and then those that have come (1).
    pub fn apply(&mut self, changes: Vec<(Failure, i64)>, plan: &Segment) {
        for (Failure { site, row, fault }, diff) in changes {
            let rows =
                self.by_site.entry(site).or_insert_with(|| FailingRows::new(plan.failing[site].clone()));
            let before = rows.count();
            if diff > 0 {
                rows.insert(row, fault);
            } else {
                rows.remove(row);
            }
            *self.growth.entry(site).or_default() += rows.count() as i64 - before as i64;
        }
        self.by_site.retain(|_, rows| rows.count() > 0);
    }

    pub fn end_tick(&mut self) {
        self.growth.clear();
    }

    /// Adds how many more rows a view must count as failing, at that view's own `sites`: all, if the view `is_new`.
    pub fn report(&self, sites: &[Site], is_new: bool, report: &mut Vec<(Site, i64)>) {
        if is_new {
            report.extend(self.by_site.iter().map(|(site, rows)| (sites[*site], rows.count() as i64)));
        } else {
            report.extend(self.growth.iter().map(|(site, growth)| (sites[*site], *growth)));
        }
    }

    /// The first `count` failures at each of a view's `wanted` sites, with their positions, given its own `sites`.
    pub fn first(&self, sites: &[Site], wanted: &[Site], count: usize) -> Vec<(Key, Failure)> {
        let mut failures = Vec::new();
        for (site, rows) in self.by_site.iter().map(|(site, rows)| (sites[*site], rows)) {
            if wanted.contains(&site) {
                for (position, row, fault) in rows.iter().take(count) {
                    failures
                        .push((position.clone(), Failure { site, row: row.clone(), fault: fault.clone() }));
                }
            }
        }
        failures
    }

    pub fn measure(&self, sites: &mut [Measure]) {
        for (site, rows) in &self.by_site {
            sites[*site].bytes += rows.heap_size() as u64;
        }
    }
}
