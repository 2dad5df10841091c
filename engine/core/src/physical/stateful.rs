//! Plans the steps with one input that keep rows or groups, and the barriers that they are in a final view.

use super::ranks;
use indexmap::IndexSet;
use tallyflow_operators::expr::{self, Expr};
use tallyflow_operators::ops::reduce::{Aggregate, OnFault, Phase, ReduceSpec, Sessions};
use tallyflow_operators::ops::take::{Role, TakeSpec};
use tallyflow_operators::ops::threshold::ThresholdSpec;
use tallyflow_operators::ops::window::{Source, WindowColumn, WindowSpec};
use tallyflow_operators::value::SortKey;

use super::error_row::Reporter;
use super::frame::Frame;
use super::node::{Inlet, NodeId, NodeOp};
use super::phases::of_partials;
use super::planner::Planner;
use super::ranks::Ranking;
use crate::data::error::quoted_list;
use crate::logical::{ColumnId, Reduce, Step, Threshold, TopK, Wait, Window, ascending, total_order};

impl Planner<'_> {
    pub(super) fn reduce(&mut self, frame: &mut Frame, reduce: &Reduce, step: &Step) {
        let site = step.site;
        let reads = step.op.reads();
        self.store(frame, reads.iter().copied(), site);
        if step.waits.is_none() && !frame.is_reserved && reduce.aggregates.iter().all(Aggregate::has_partials)
        {
            self.unpair(frame);
        }
        // It reads its columns where they lie, so a node goes before it only if there is work to run.
        if frame.has_waiting_work() {
            let mut keep = frame.slots_of(&reads);
            keep.sort_unstable();
            keep.dedup();
            self.narrow(frame, &keep);
        }
        let (phase, aggregates) = match reduce.phase {
            Phase::Second(partial) => (Phase::Second(frame.slot(partial)), of_partials(&reduce.aggregates)),
            phase => (phase, aggregates_in(frame, &reduce.aggregates)),
        };
        let spec = ReduceSpec {
            keys: frame.slots_of(&reduce.keys),
            keys_have_one_form: reduce.keys.iter().all(|key| self.columns.kinds[*key].has_one_form()),
            aggregates,
            order: frame.order(&reduce.order),
            only_grows: (frame.only_grows || self.follows_growing_join(frame.node))
                && !matches!(phase, Phase::Second(_)),
            phase,
            budget: None,
            on_fault: reduce.on_fault.clone(),
            site,
        };
        let keys = &reduce.outputs[..reduce.keys.len()];
        let regime = match phase {
            Phase::First => "partials",
            _ => self.sites[site].regime.as_deref().unwrap_or("eager"),
        };
        let mut note = format!("{}: {regime}", self.sites[site]);
        if !keys.is_empty() {
            let kept = if step.waits.is_some() { "grouped" } else { "arranged" };
            let labels = Vec::from_iter(keys.iter().map(|key| &self.columns.labels[*key]));
            note += &format!(", {kept} by {}", quoted_list(&labels, "and"));
        }
        let node = match step.waits {
            Some(wait) => {
                let sharded_by = match &reduce.session {
                    Some(sessions) => sessions.keys.iter().map(|at| spec.keys[*at]).collect(),
                    None => spec.keys.clone(),
                };
                let rows = self.exchanged(frame.node, &ascending(&sharded_by));
                let op = match reduce.session.clone() {
                    Some(sessions) => NodeOp::SessionAggregate(
                        spec,
                        Sessions { time: frame.slot(sessions.time), ..sessions },
                    ),
                    None => NodeOp::TumblingAggregate(
                        spec,
                        reduce.bucket.expect("a group closes by its session or its bucket"),
                    ),
                };
                let frontier = self.frontier(wait);
                self.node(op, [rows, frontier], note)
            }
            // A keeper has each group whole on one worker, however many workers there are.
            None if frame.is_reserved && !spec.can_be_combined() => {
                let rows = self.exchanged(frame.node, &ascending(&spec.keys));
                self.node(NodeOp::Reduce(spec), [rows], note)
            }
            None => self.reduce_rows(frame.node, spec, note),
        };

        *frame = Frame::of(node, reduce.outputs.iter().copied(), site);
        frame.identity = keys.to_vec();
        frame.only_grows = step.waits.is_some();
        if let OnFault::Report(sites) | OnFault::Blank(sites) = &reduce.on_fault {
            for site in sites {
                self.show_failures(*site, frame, Reporter::Other);
            }
        }
    }

    pub(super) fn top_k(&mut self, frame: &mut Frame, top: &TopK, step: &Step) {
        self.store(frame, step.op.reads(), step.site);
        self.flush(frame);
        let spec = TakeSpec {
            partition: frame.keys(&top.partition),
            order: frame.order(&top.order),
            ties: top.ties,
            identity: frame.keys(&frame.identity),
            skip: top.skip,
            limit: top.limit,
            only_grows: frame.only_grows,
            site: step.site,
        };
        let note = format!("{}: {}", self.sites[step.site], self.describe_order(&top.partition, &top.order));
        if let Some(wait) = step.waits {
            let inputs = [self.exchanged(frame.node, &spec.partition), self.frontier(wait)];
            frame.node = self.node(NodeOp::StreamTake(spec, frame.slot(wait.time)), inputs, note);
            frame.outlet = step.site;
            return;
        }
        let mut role = Role::Alone;
        if self.is_parallel && top.partition.is_empty() && top.limit != usize::MAX {
            let shortlist = NodeOp::Take(spec.clone(), Role::Shortlist);
            frame.node = self.node(shortlist, [frame.node], format!("{note}, on each worker"));
            role = Role::Final;
        }
        let rows = self.exchanged(frame.node, &spec.partition);
        frame.node = self.node(NodeOp::Take(spec, role), [rows], note);
        frame.only_grows = false;
        frame.outlet = step.site;
        self.pair_across(frame, &top.partition);
    }

    /// Follows a node that has each partition on one worker, if a row can change its partition.
    fn pair_across(&mut self, frame: &mut Frame, partition: &[ColumnId]) {
        if partition.iter().any(|column| !frame.identity.contains(column)) {
            self.pair(frame);
        }
    }

    pub(super) fn window(&mut self, frame: &mut Frame, window: &Window, step: &Step) {
        self.store(frame, step.op.reads(), step.site);
        let failing = window.columns.iter().filter(|column| self.columns.can_fail_in_window(column));
        let failing = Vec::from_iter(failing.map(|column| column.site));
        for site in &failing {
            self.store_order_of_failures(frame, *site);
        }
        self.flush(frame);

        let mut columns = Vec::new();
        let mut deferred = Vec::new();
        let mut cells = Vec::new();
        for WindowColumn { slot: column, source, site } in &window.columns {
            let source = match source {
                Source::Row(expr) => Source::Row(frame.in_slots(expr)),
                Source::Partition(function, input) => {
                    Source::Partition(function.clone(), input.map(|input| frame.slot(input)))
                }
            };
            let slot = frame.append(*column);
            if self.deferred_ranks.contains(column) {
                deferred.push(WindowColumn { slot, source, site: *site });
                cells.push((slot, *column));
            } else {
                columns.push(WindowColumn { slot, source, site: *site });
            }
            frame.outlet = *site;
        }
        if let Some(first) = deferred.first() {
            let partition = ascending(&window.partition);
            frame.rankings.push(Ranking {
                window: first.site,
                partition,
                order: window.order.clone(),
                cells,
            });
        }
        let hazards = ranks::hazards(window, &self.deferred_ranks, &self.columns);
        let spec = WindowSpec {
            hazard: (!hazards.is_empty()).then(|| frame.in_slots(&Expr::call(expr::Op::Or, hazards))),
            partition: frame.keys(&window.partition),
            order: frame.order(&window.order),
            peers: window.peers,
            identity: frame.keys(&frame.identity),
            columns,
            deferred,
            site: step.site,
        };
        let mut parts =
            Vec::from_iter(window.columns.iter().map(|column| self.sites[column.site].to_string()));
        parts.dedup();
        let mut note =
            format!("{}: {}", parts.join("; "), self.describe_order(&window.partition, &window.order));
        let mut labels = Vec::from_iter(
            spec.deferred.iter().map(|column| &self.columns.labels[frame.stored[column.slot]]),
        );
        labels.dedup();
        if !labels.is_empty() {
            note += &format!("; evaluates {} only where it is seen", quoted_list(&labels, "and"));
        }
        let rows = self.exchanged(frame.node, &spec.partition);
        if let Some(wait) = step.waits {
            let frontier = self.frontier(wait);
            frame.moved_to(self.node(
                NodeOp::StreamWindow(spec, frame.slot(wait.time)),
                [rows, frontier],
                note,
            ));
        } else {
            frame.moved_to(self.node(NodeOp::Window(spec), [rows], note));
            frame.only_grows = false;
            self.pair_across(frame, &window.partition);
        }
        for site in failing {
            self.show_failures(site, frame, Reporter::Other);
        }
    }

    pub(super) fn threshold(&mut self, frame: &mut Frame, threshold: &Threshold, step: &Step) {
        let site = step.site;
        let in_bounds =
            |column: &ColumnId| threshold.bounds.iter().flat_map(Expr::columns).any(|read| read == *column);
        self.store(frame, threshold.condition.columns().filter(|column| !in_bounds(column)), site);
        self.store_order_of_failures(frame, site);
        let bounds = Vec::from_iter(threshold.bounds.iter().map(|bound| frame.written_out(bound)));
        // An earlier step may have stored the totals in the rows, and then they are columns like any other.
        let are_scalars = bounds.iter().all(|bound| bound.columns().next().is_none());
        let Some(set) = frame.scalar_set.filter(|_| are_scalars) else {
            return self.filter(frame, &threshold.condition, step);
        };
        self.flush(frame);

        let order = total_order(&[SortKey::ascending(threshold.column)], &ascending(&frame.identity));
        let condition = frame.in_slots(&frame.written_out(&threshold.condition));
        let note = format!("{}: {}", self.sites[site], self.describe_order(&[], &order));
        let spec = ThresholdSpec { order: frame.order(&order), condition, bounds, site };
        frame.node = self.node(NodeOp::Threshold(spec), [frame.node, self.scalars[set]], note);
        frame.only_grows = false;
        frame.outlet = site;
        if step.op.can_fail(&self.columns) {
            self.show_failures(site, frame, Reporter::Other);
        }
    }

    pub(super) fn buffer(&mut self, frame: &mut Frame, time: ColumnId, step: &Step) {
        self.flush(frame);
        let frontier = self.frontier(step.waits.expect("a buffer waits"));
        let buffer = NodeOp::WatermarkBuffer(frame.slot(time), self.site_beside(step.site));
        frame.node = self.node(buffer, [frame.node, frontier], "until each row is final".into());
    }

    /// Adds the node that gives a barrier its frontier.
    pub(super) fn frontier(&mut self, wait: Wait) -> NodeId {
        let timeline = self.timeline.as_ref().expect("only a final view waits");
        let datasets = IndexSet::<_>::from_iter(timeline.datasets_under(wait.barrier));
        let watermarks =
            Vec::from_iter(datasets.iter().map(|dataset| format!("`{dataset}`"))).join(" and of ");
        let note = format!("of {}, from the watermark of {watermarks}", self.columns.labels[wait.time]);
        self.node(NodeOp::Input(Inlet::Frontier(wait.barrier), None), [], note)
    }
}

/// Some aggregates, with the slots of their inputs.
pub(super) fn aggregates_in(frame: &Frame, aggregates: &[Aggregate]) -> Vec<Aggregate> {
    let in_slot = |aggregate: &Aggregate| Aggregate {
        column: aggregate.column.map(|column| frame.slot(column)),
        ..aggregate.clone()
    };
    aggregates.iter().map(in_slot).collect()
}
