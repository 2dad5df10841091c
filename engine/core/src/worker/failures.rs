//! The rows that fail in one segment, on one worker. The coordinator hears only how many they are, until it shows some.

use std::collections::BTreeMap;

use tallyflow_operators::ops::failing::FailingRows;
use tallyflow_operators::ops::operator::{Failure, HeapSize, Measure, Piece, Site};
use tallyflow_operators::value::fault::Fault;
use tallyflow_operators::value::{Datum, Key, Row, RowBuf};

use crate::physical::{NodeOp, Segment};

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

    pub fn has_any_at(&self, site: Site) -> bool {
        self.by_site.contains_key(&site)
    }

    /// How many failing rows it holds, without those that it only counts.
    pub fn kept(&self) -> usize {
        self.by_site.values().map(FailingRows::kept).sum()
    }

    /// A row for each failure: its site, whether that halts, its fault and its row. Those that are only counted have one
    /// row for each site, with their number in place of a fault.
    pub fn save(&self, plan: &Segment) -> Vec<Row> {
        // A Reduce finds its own again as it is loaded.
        let reduces = plan.nodes.iter().filter(|node| matches!(node.op, NodeOp::Reduce(_)));
        let mut of_reduces = Vec::new();
        for node in reduces {
            of_reduces.extend(node.clone().sites_mut().map(|site| *site));
        }
        let mut saved = Vec::new();
        let mut packer = RowBuf::default();
        for (site, rows) in self.by_site.iter().filter(|(site, _)| !of_reduces.contains(site)) {
            let place = [Datum::Int(*site as i64), Datum::Bool(plan.failing[*site].halts)];
            for (_, row, fault) in rows.iter() {
                place.into_iter().for_each(|value| packer.push(value));
                fault.pack(&mut packer);
                saved.push(packer.pack([Datum::List(row.datums())]));
            }
            if rows.count() > rows.kept() {
                saved.push(
                    packer.pack(place.into_iter().chain([Datum::Int((rows.count() - rows.kept()) as i64)])),
                );
            }
        }
        saved
    }

    /// Takes in what was saved. If another plan saved it, the rows are left out, and a site that this one does not have
    /// is taken for the first like it.
    pub fn load(&mut self, piece: Piece, plan: &Segment, is_foreign: bool) {
        for saved in piece.into_rows() {
            let [Datum::Int(site), Datum::Bool(halts), fault, row] = [0, 1, 2, 3].map(|at| saved.get(at))
            else {
                unreachable!("a failure is as it was saved")
            };
            let can_have_it = |site: &Site| {
                !is_foreign
                    || plan
                        .failing
                        .get(*site)
                        .is_some_and(|spec| spec.halts == halts && spec.most_kept.is_some())
            };
            let Some(site) = [site as Site].into_iter().chain(0..plan.sites).find(can_have_it) else {
                continue;
            };
            let rows =
                self.by_site.entry(site).or_insert_with(|| FailingRows::new(plan.failing[site].clone()));
            match (fault, row) {
                (Datum::Int(count), _) => rows.count_more(count as usize),
                (_, Datum::List(row)) if !is_foreign => rows.insert(Row::of(row), Fault::unpack(fault)),
                _ if rows.kept() == 0 => rows.insert(Row::default(), Fault::unpack(fault)),
                _ => rows.count_more(1),
            }
        }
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
