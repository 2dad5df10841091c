//! Plans the steps that have a second input: joins and unions.
//!
//! If a join's right side ends with a lazy Reduce, as that of `related` does, the left side's rows gate it:
//!
//! ```text
//! children, shared ─ gate ─ where ─ reduce ─┐
//! parents ─ index ────┴──────────────────── join
//! ```

use tallyflow_operators::expr::{Expr, Kind};
use tallyflow_operators::ops::join::{AsOf, JoinSpec, Matched, Residual, Side};
use tallyflow_operators::ops::map::Action;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::value::{Datum, SortKey};

use super::error_row::Reporter;
use super::frame::Frame;
use super::keyed::{Parents, Wanted};
use super::node::{NodeId, NodeOp};
use super::planner::Planner;
use super::recall::Recall;
use crate::logical::{ColumnId, Join, Step, Union};

impl<'a> Planner<'a> {
    pub(super) fn join(&mut self, left: &mut Frame, join: &Join, step: &Step) {
        let site = step.site;
        // A deferred cell would have a value even in a row that has no left side.
        if join.outer[1] {
            self.store_all(left, site);
        }
        let tested = Vec::from_iter(join.residual.iter().flat_map(Expr::columns));
        self.store(left, tested.iter().copied(), site);
        let moment = match &join.matched {
            Matched::AsOf(as_of) => vec![SortKey::ascending(as_of.columns[0])],
            _ => Vec::new(),
        };
        let recall =
            self.ready_left(left, join, Wanted { keys: &join.keys[0], order: &moment, filled: true, site });
        let parents = join.is_lazy().then(|| Parents { node: left.node, keys: left.keys(&join.keys[0]) });
        let mut right = self.rel(&join.right, parents);
        self.ready_right(&mut right, join, site);

        let matched = match &join.matched {
            Matched::Last(order) => Matched::Last(right.order(order)),
            Matched::AsOf(AsOf { columns, tolerance, order }) => Matched::AsOf(AsOf {
                columns: [left.slot(columns[0]), right.slot(columns[1])],
                tolerance: *tolerance,
                order: right.order(order),
            }),
            other => other.clone(),
        };
        let filter = join.filter.as_ref().map(|filter| {
            let filter = right.in_slots(filter);
            let width = filter.columns().max().map_or(0, |last| last + 1);
            (filter, width)
        });
        let mut inputs = vec![left.node, right.node];
        if let (Some(stream), Matched::AsOf(as_of)) = (&join.stream, &join.matched) {
            inputs.push(self.barrier(as_of.columns[0], 0, Some(stream.clone())));
        }

        // From here on each frame is what the join keeps of its side.
        match join.matched {
            Matched::Pairs => {}
            Matched::Last(_) | Matched::AsOf(_) => right.identity.clear(),
            Matched::Alone | Matched::Nothing => {
                right.identity.clear();
                right.live.retain(|column| tested.contains(column));
            }
        }
        let drops = Vec::from_iter(step.drops.iter().copied().filter(|column| !tested.contains(column)));
        let sides =
            [kept_side(left, join, 0, &drops), Side { filter, ..kept_side(&mut right, join, 1, &drops) }];
        left.identity.extend(&right.identity);
        let kept = self.describe_slots(&right, &Vec::from_iter(0..right.width()));
        left.extend(right);
        left.only_grows &= join.stream.is_some();
        left.outlet = site;

        let tests = if join.residual.is_some() { ", testing each pair" } else { "" };
        let note = format!("{}: {}{tests}; takes {kept}", self.sites[site], describe(join));
        let can_fail = join.residual_can_fail(&self.columns);
        let residual =
            join.residual.as_ref().map(|residual| Residual { condition: left.in_slots(residual), can_fail });
        if can_fail {
            self.show_failures(site, left, Reporter::Other);
        }
        let spec = JoinSpec { sides, matched, residual, identity: left.keys(&left.identity), site };
        if join.stream.is_some() {
            return left.moved_to(self.node(NodeOp::StreamAsOfJoin(spec), inputs, note));
        }
        if let Some(way) = recall {
            let recalled = self.recall(way, inputs[1], &spec.sides[1], site);
            inputs.push(self.exchanged(recalled, &spec.sides[0].keys));
        }
        let op = if self.needs_only_partner(join) { NodeOp::LookupJoin(spec) } else { NodeOp::Join(spec) };
        let node = self.node(op, inputs, note);
        let only_chooses = matches!(join.matched, Matched::Alone | Matched::Nothing);
        if !only_chooses && !join.is_lazy() && (join.outer[0] || !join.is_filtered()) {
            self.repeatable_joins.insert(node);
        }
        left.moved_to(node);
        self.pair(left);
    }

    /// Whether all that a join does follows from each left row and its one partner.
    fn needs_only_partner(&self, join: &Join) -> bool {
        let is_plain = !matches!(join.matched, Matched::AsOf(_)) && !join.outer[1] && join.residual.is_none();
        is_plain && join.has_unique_right() && !join.filter_can_fail(&self.columns)
    }

    /// Readies the left side. If its rows need not be kept by key, it returns the way to recall them.
    fn ready_left(&mut self, left: &mut Frame, join: &Join, wanted: Wanted<'_>) -> Option<Recall<'a>> {
        self.store(left, wanted.keys.iter().copied(), wanted.site);
        if self.has_groups_by(left, join, 0) || self.read_table(left, wanted) {
            return None;
        }
        // A lazy right side is asked for its groups by the left side's index.
        if self.has_delta_joins && !join.is_lazy() && self.needs_only_partner(join) {
            if left.has_waiting_work() {
                self.flush(left);
            }
            if let Some(way) = self.find_recall(left.node, &left.slots_of(wanted.keys)) {
                left.node = self.exchanged(left.node, &left.keys(wanted.keys));
                return Some(way);
            }
        }
        self.ready_side(left, join, wanted);
        None
    }

    /// Puts one side's rows where the join reads them: in an index, or in a final view just on the right worker.
    fn ready_side(&mut self, frame: &mut Frame, join: &Join, wanted: Wanted<'_>) {
        if join.stream.is_none() {
            return self.index(frame, wanted);
        }
        self.store(frame, wanted.keys.iter().copied(), wanted.site);
        if frame.has_waiting_work() {
            self.flush(frame);
        }
        frame.node = self.exchanged(frame.node, &frame.keys(wanted.keys));
    }

    fn ready_right(&mut self, right: &mut Frame, join: &Join, site: Site) {
        // The join has only the left side's scalars.
        self.store_all(right, site);
        let keys = &join.keys[1];
        let order = match &join.matched {
            Matched::Last(order) if !join.has_unique_right() => &order[..],
            Matched::AsOf(AsOf { order, .. }) => &order[..],
            _ => &[],
        };
        let filter_can_fail = join.filter_can_fail(&self.columns);
        // Otherwise the rows that are already there matter only as the left side finds them.
        let filled = join.outer[1] || filter_can_fail;
        let wanted = Wanted { keys, order, filled, site };
        if !self.has_groups_by(right, join, 1) && !self.read_table(right, wanted) {
            self.ready_side(right, join, wanted);
        }
        if !filled {
            self.read_only_by_key.insert(right.node);
        }
        if filter_can_fail {
            self.show_failures(site, right, Reporter::Other);
        }
    }

    /// Whether a side's node is a Reduce by the join's key, which can be read by key as it is.
    fn has_groups_by(&self, frame: &Frame, join: &Join, side: usize) -> bool {
        let NodeOp::Reduce(spec) = &self.nodes[frame.node].op else { return false };
        let is_by_key = frame.slots_of(&join.keys[side]).into_iter().eq(0..spec.keys.len());
        is_by_key && !frame.has_waiting_work() && !matches!(join.matched, Matched::AsOf(_))
    }

    pub(super) fn union(&mut self, left: &mut Frame, union: &Union, site: Site) {
        let left_node = self.lay_out(left, union, 0, site);
        let mut right = self.rel(&union.right, None);
        let right_node = self.lay_out(&mut right, union, 1, site);
        let only_grows = left.only_grows && right.only_grows;
        let entries = [&left.entries[..], &right.entries].concat();

        let node = self.node(NodeOp::Union(site), [left_node, right_node], self.sites[site].to_string());
        let columns = [union.side].into_iter().chain(union.columns.iter().map(|(column, _)| *column));
        *left = Frame::of(node, columns, site);
        left.identity.clone_from(&union.identity);
        left.only_grows = only_grows;
        left.entries = entries;
    }

    /// A node that gives one side's rows in the columns of a union.
    fn lay_out(&mut self, frame: &mut Frame, union: &Union, side: usize, site: Site) -> NodeId {
        let sources = || union.columns.iter().map(|(_, sources)| sources[side]);
        self.store(frame, sources().flatten(), site);
        let tag = self.constant(frame, "side", Datum::Int(side as i64), site);
        let null = self.constant(frame, "null", Datum::Null, site);
        let keep = [tag].into_iter().chain(sources().map(|source| source.unwrap_or(null)));
        let keep = keep.map(|column| frame.slot(column)).collect();
        self.map(frame, keep)
    }

    fn constant(&mut self, frame: &mut Frame, label: &str, value: Datum<'_>, site: Site) -> ColumnId {
        let column = self.columns.add(label, Kind::of(value));
        let site = self.site_beside(site);
        self.step(frame, Action::Append, &Expr::literal(value), site);
        frame.append(column);
        column
    }
}

/// Narrows a frame to what a join keeps of that side, and returns the side's plan.
fn kept_side(frame: &mut Frame, join: &Join, side: usize, drops: &[ColumnId]) -> Side {
    let keys = frame.keys(&join.keys[side]);
    frame.drop_columns(drops);
    let keep = frame.needed_slots();
    frame.narrow(&keep);
    if let Some(presence) = join.presence[side] {
        frame.append(presence);
        frame.identity.push(presence);
    }
    Side { keys, filter: None, keep, tagged: join.presence[side].is_some(), outer: join.outer[side] }
}

fn describe(join: &Join) -> &'static str {
    match (&join.matched, join.outer) {
        (Matched::Pairs, [false, false]) => "every match",
        (Matched::Pairs, _) => "every match, or none",
        (Matched::Last(_), [false, _]) => "one match",
        (Matched::Last(_), _) => "at most one match",
        (Matched::AsOf(_), _) => "the latest match",
        (Matched::Alone, _) => "the rows that have a match",
        (Matched::Nothing, _) => "the rows that have none",
    }
}
