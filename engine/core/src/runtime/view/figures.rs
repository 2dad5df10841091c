//! A view's counters and statistics.

use tallyflow_operators::ops::operator::Measure;

use super::View;
use crate::data::stats::{StageStats, ViewStats};
use crate::data::{Result, ViewCounters};
use crate::logical::INPUT;
use crate::worker::{Holding, Workers};

impl View {
    /// The bytes of the rows that a final view keeps for subscribers who resume.
    pub fn history_bytes(&self) -> u64 {
        self.outflow.as_ref().map_or(0, |outflow| outflow.history.bytes())
    }

    /// Its counters at a version, given what the workers hold for it.
    pub fn counters(&self, held: Holding, version: u64) -> ViewCounters {
        ViewCounters {
            name: self.name.to_string(),
            rows: held.rows,
            bytes: held.bytes + self.history_bytes(),
            subscribers: self.publishers.subscribers(),
            lag: self.publishers.first_waiting().map_or(0, |first| version + 1 - first),
            time: self.build_time + self.effort.time,
        }
    }

    pub fn stats(&self, workers: &mut Workers) -> Result<ViewStats> {
        let mut sites = match self.suspension {
            Some(_) => vec![Measure::default(); self.plan.sites.len()],
            None => workers.measure(self.id())?,
        };
        self.finisher.measure(&mut sites);
        // Stages count from 1, and entry 0 has what belongs to the view as a whole.
        let mut totals = vec![Measure::default(); self.plan.stages.len() + 1];
        let mut regimes = vec![None; totals.len()];
        for (site, measure) in self.plan.sites.iter().zip(&sites) {
            totals[site.stage] += *measure;
            if site.regime.is_some() {
                regimes[site.stage] = site.regime.clone();
            }
        }

        let mut stages = Vec::new();
        let mut rows_out = sites[INPUT].rows_out;
        for (stage, planned) in (1..).zip(&self.plan.stages) {
            // A stage that has no work to do passes on what the one before it gave.
            let mut rows_in = rows_out;
            if let Some([entry, exit]) = planned.ends {
                rows_in = sites[entry].rows_out;
                rows_out = sites[exit].rows_out;
            }
            let total = totals[stage];
            stages.push(StageStats {
                stage,
                op: planned.op,
                regime: regimes[stage].take(),
                rows_in,
                rows_out,
                cells_evaluated: total.cells,
                rows_touched: total.touched,
                accumulator_updates: total.folds,
                arrangement_reads: total.loads,
                // Every group of a lazy stage has a slot, unless all the groups are in demand.
                groups: total.groups.max(total.slots),
                bytes: total.bytes,
                column_bytes: total.column_bytes,
                spilled_bytes: total.spilled_bytes,
                blanked: self.tolerated(stage..stage + 1, workers)?,
            });
        }
        Ok(ViewStats {
            name: self.name.to_string(),
            stages,
            bytes: totals[0].bytes + self.history_bytes(),
            subscribers: self.publishers.subscribers(),
            ticks: self.ticks,
        })
    }
}
