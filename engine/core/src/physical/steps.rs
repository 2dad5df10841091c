//! Goes through a relation's steps, and plans its source and those that work row by row.

use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::flatten::FlattenSpec;
use tallyflow_operators::ops::map::{Action, MapSpec};
use tallyflow_operators::ops::operator::Site;

use super::error_row::Reporter;
use super::frame::Frame;
use super::keyed::Parents;
use super::node::{Inlet, NodeOp};
use super::planner::Planner;
use crate::logical::{ColumnId, FlatMap, Get, Holder, INPUT, Op, Rel, Step, ids};

impl Planner<'_> {
    /// The frame of a relation's rows. If it ends with a Reduce that `parents` ask for groups, they gate that.
    pub(super) fn rel(&mut self, rel: &Rel, parents: Option<Parents>) -> Frame {
        let mut frame = self.get(&rel.get);
        let gate = rel.gate();
        for (at, step) in rel.steps.iter().enumerate() {
            if let Some((_, keys, site)) = gate.filter(|(before, ..)| *before == at) {
                self.gate(&mut frame, keys, parents.clone(), site);
            }
            // The steps of a second input are part of the stage that reads it, which has its entry by now.
            let stage = self.sites[step.site].stage;
            let entry = self.stage_ends[stage].get_or_insert([frame.outlet; 2])[0];
            self.lower(&mut frame, step);
            frame.drop_columns(&step.drops);
            self.stage_ends[stage] = Some([entry, frame.outlet]);
            // A window may be the work of several stages, each of which gives out what it does.
            if let Op::Window(window) = &step.op {
                for column in &window.columns {
                    let ends = &mut self.stage_ends[self.sites[column.site].stage];
                    *ends = Some([ends.map_or(column.site, |[entry, _]| entry), column.site]);
                }
            }
        }
        frame
    }

    fn get(&mut self, get: &Get) -> Frame {
        if let Some(frame) = self.get_within_view(get) {
            return frame;
        }
        let Get { source, shape, first, route, .. } = get;
        let mut note = format!("`{source}`");
        let inlet = match shape.holder {
            Holder::View(plan) => Inlet::View(source.clone(), plan),
            _ => Inlet::Dataset(source.clone(), route.clone()),
        };
        if let Some(route) = route {
            note += &format!(", found by {}", shape.columns.labels[route.slot]);
        }
        let node = self.node(NodeOp::Input(inlet, Some(get.site)), [], note);
        self.nodes[node].generation = shape.generation;
        let mut frame = Frame::of(node, *first..first + shape.width, get.site);
        for (column, expr) in (first + shape.width..).zip(&shape.deferred) {
            frame.defer(column, expr.substitute(&mut |slot| Expr::Column(first + slot)), INPUT);
        }
        if let (Holder::View(plan), Some(set)) = (shape.holder, shape.scalar_set) {
            let inlet = Inlet::Scalars(source.clone(), plan, set);
            let scalars = self.node(NodeOp::Input(inlet, None), [], format!("of `{source}`"));
            self.set_scalars(&mut frame, scalars);
            frame.scalars.clone_from(&shape.scalars);
        }
        frame.identity = get.identity().collect();
        frame.only_grows = shape.heading.never_retracts(self.is_final);
        self.mark_source(&mut frame, get);
        frame.may_widen = !shape.heading.is_fixed;
        if frame.may_widen {
            self.open_gets.extend(self.gets.iter().find(|known| known.site == get.site));
        }
        frame.drop_columns(&get.drops);
        frame
    }

    fn lower(&mut self, frame: &mut Frame, step: &Step) {
        let site = step.site;
        match &step.op {
            Op::Map(column, expr) => {
                self.prepare_step(frame, step);
                self.step(frame, Action::Append, expr, site);
                frame.append(*column);
            }
            Op::Filter(condition) => self.filter(frame, condition, step),
            Op::FlatMap(flat_map) => self.flat_map(frame, flat_map, step),
            Op::Threshold(threshold) => self.threshold(frame, threshold, step),
            Op::Join(join) => self.join(frame, join, step),
            Op::Union(union) => self.union(frame, union, site),
            Op::Reduce(reduce) => self.reduce(frame, reduce, step),
            Op::Window(window) => self.window(frame, window, step),
            Op::TopK(top) => self.top_k(frame, top, step),
            Op::Sheet(sheet) => self.sheet(frame, sheet, site),
            Op::Scalars(scalars) => self.scalars_of(frame, scalars, site),
            Op::Domain(column) => self.domain(frame, *column, site),
            Op::Recursion(recursion) => self.recursion(frame, recursion, site),
            Op::Identify(identity) => self.identify(frame, identity, site),
            Op::Buffer(time) => self.buffer(frame, *time, step),
            Op::Keep => {
                frame.node = self.node(
                    NodeOp::Keep(frame.slots_of(&frame.identity), site),
                    [frame.node],
                    "every row, since the stream keeps none".into(),
                )
            }
            Op::Fence(fence) => self.fence(frame, fence, site),
        }
    }

    /// Stores the columns by which the rows that fail at a site are put in order.
    pub(super) fn store_order_of_failures(&mut self, frame: &mut Frame, site: Site) {
        if let Some(heading) = self.sites[site].input.clone() {
            self.store(frame, ids(&heading.order), site);
        }
    }

    /// Readies a frame for a step that works row by row.
    fn prepare_step(&mut self, frame: &mut Frame, step: &Step) {
        self.store(frame, step.op.reads(), step.site);
        if step.op.can_fail(&self.columns) {
            self.store_order_of_failures(frame, step.site);
            self.show_failures(step.site, frame, Reporter::Map);
        }
    }

    pub(super) fn filter(&mut self, frame: &mut Frame, condition: &Expr, step: &Step) {
        self.prepare_step(frame, step);
        self.step(frame, Action::Filter, condition, step.site);
    }

    fn identify(&mut self, frame: &mut Frame, identity: &[ColumnId], site: Site) {
        self.store(frame, identity.iter().copied(), site);
        frame.identity = identity.to_vec();
        self.flush(frame);
        let keys = frame.keys(identity);
        let rows = self.exchanged(frame.node, &keys);
        frame.node = self.node(NodeOp::Identify(keys), [rows], "by a new identity".into());
    }

    fn flat_map(&mut self, frame: &mut Frame, flat_map: &FlatMap, step: &Step) {
        if frame.has_waiting_work() {
            self.flush(frame);
        }
        self.prepare_step(frame, step);
        let column = frame.slot(flat_map.list);
        frame.drop_columns(&step.drops);
        frame.flatten = Some(FlattenSpec {
            column,
            is_last_reader: !frame.needed_slots().contains(&column),
            preserve_empty: flat_map.preserve_empty,
            is_set: flat_map.is_set,
            then: MapSpec { width: 0, steps: Vec::new(), keep: Vec::new() },
            site: step.site,
        });
        frame.append(flat_map.index);
        frame.append(flat_map.element);
        frame.append(flat_map.abridged);
        frame.identity.push(flat_map.index);
        frame.outlet = step.site;
    }
}
