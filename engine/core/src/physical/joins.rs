//! Plans the steps that have a second input: joins and unions.
//!
//! If a join's right side ends with a lazy Reduce, as that of `related` does, the left side's rows gate it:
//!
//! ```text
//! children, shared ─ gate ─ where ─ reduce ─┐
//! parents ─ index ────┴──────────────────── join
//! ```

use tallyflow_operators::expr::{Expr, Kind};
use tallyflow_operators::ops::join::{AsOf, Band, BandTest, JoinSpec, Matched, Residual, Side, Within};
use tallyflow_operators::ops::map::Action;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::value::{Datum, SortKey};

use super::error_row::Reporter;
use super::frame::Frame;
use super::keyed::{Parents, Wanted};
use super::node::{NodeId, NodeOp};
use super::planner::Planner;
use super::recall::Recall;
use crate::logical::{ColumnId, Join, Step, Union, ids, total_order};

impl<'a> Planner<'a> {
    pub(super) fn join(&mut self, left: &mut Frame, join: &Join, step: &Step) {
        let site = step.site;
        // A deferred cell would have a value even in a row that has no left side.
        if join.outer[1] {
            self.store_all(left, site);
        }
        let tested = self.tested_columns(join, site);
        self.store(left, tested.iter().copied(), site);
        let order = match &join.matched {
            Matched::AsOf(as_of) => vec![SortKey::ascending(as_of.columns[0])],
            _ => band_order(join, 0),
        };
        let wanted = Wanted { keys: &join.keys[0], order: &order, filled: true, site };
        let is_streamed = step.waits.is_some() || join.is_at_arrival();
        let mut recall = None;
        if is_streamed {
            self.stream_side(left, wanted)
        } else {
            recall = self.ready_left(left, join, wanted)
        }
        let parents = join.is_lazy().then(|| Parents { node: left.node, keys: left.keys(&join.keys[0]) });
        let mut right = self.rel(&join.right, parents);
        self.ready_right(&mut right, join, step);

        let within = join.within.map(|(Within { times, reach }, _)| Within {
            times: [left.slot(times[0]), right.slot(times[1])],
            reach,
        });
        let right_only_grows = right.only_grows;
        let mut inputs = vec![left.node, right.node];
        inputs.extend(step.waits.map(|wait| self.frontier(wait)));
        let (spec, note) = self.join_frames(left, right, join, step, &tested);
        let is_inner = join.matched == Matched::Pairs && join.outer == [false; 2];
        let pairs_only_come = is_inner && left.only_grows && right_only_grows;
        left.only_grows &= is_streamed;
        if is_streamed {
            let op = match within {
                Some(within) => NodeOp::StreamJoin(spec, within),
                None if join.is_at_arrival() => NodeOp::ArrivalLookup(spec),
                None => NodeOp::StreamAsOfJoin(spec),
            };
            if let Some((_, due)) = join.within {
                left.append(due);
            }
            return left.moved_to(self.node(op, inputs, note));
        }

        if let Some(way) = recall {
            let recalled = self.recall(way, inputs[1], &spec.sides[1], site);
            inputs.push(self.exchanged(recalled, &spec.sides[0].keys));
        }
        let op = if self.needs_only_partner(join) { NodeOp::LookupJoin(spec) } else { NodeOp::Join(spec) };
        let node = self.node(op, inputs, note);
        if !join.matched.only_chooses() && !join.is_lazy() && (join.outer[0] || !join.is_filtered()) {
            self.repeatable_joins.insert(node);
        }
        if pairs_only_come {
            self.growing_joins.insert(node);
        }
        left.moved_to(node);
        self.pair(left);
    }

    /// The columns of either side that a pair must have to be tested, chosen among others, or shown if it fails.
    fn tested_columns(&self, join: &Join, site: Site) -> Vec<ColumnId> {
        let mut tested = Vec::from_iter(join.residual.iter().flat_map(Expr::columns));
        tested.extend(join.band.0.iter().flat_map(|test| test.columns));
        if let Matched::Last(order) = &join.matched
            && join.tests_pairs()
        {
            tested.extend(ids(order));
        }
        if let Some(shown) = self.sites[site].input.as_ref().filter(|_| join.residual_can_fail(&self.columns))
        {
            tested.extend(shown.columns());
        }
        tested
    }

    /// Makes the left frame that of a join's output, and returns the join's plan and its note.
    fn join_frames(
        &mut self,
        left: &mut Frame,
        mut right: Frame,
        join: &Join,
        step: &Step,
        tested: &[ColumnId],
    ) -> (JoinSpec, String) {
        let site = step.site;
        let mut matched = match &join.matched {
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

        // From here on each frame is what the join keeps of its side.
        if join.matched != Matched::Pairs {
            right.identity.clear();
        }
        if join.matched.only_chooses() {
            right.live.retain(|column| tested.contains(column));
        }
        let drops = Vec::from_iter(step.drops.iter().copied().filter(|column| !tested.contains(column)));
        let sides =
            [kept_side(left, join, 0, &drops), Side { filter, ..kept_side(&mut right, join, 1, &drops) }];
        if let Matched::Last(order) = &join.matched
            && join.tests_pairs()
        {
            matched = Matched::Last(right.order(order));
        }
        let in_parts = |test: &BandTest| BandTest {
            columns: [left.slot(test.columns[0]), right.slot(test.columns[1])],
            ..*test
        };
        let band = Band(join.band.0.iter().map(in_parts).collect());

        left.identity.extend(&right.identity);
        let kept = self.describe_slots(&right, &Vec::from_iter(0..right.width()));
        left.extend(right);
        left.outlet = site;
        let can_fail = join.residual_can_fail(&self.columns);
        if can_fail {
            self.show_failures(site, left, Reporter::Other);
        }
        let condition =
            join.residual.as_ref().map_or(Expr::literal(true.into()), |residual| left.in_slots(residual));
        let residual = join.tests_pairs().then_some(Residual { band, condition, can_fail });
        let note = format!("{}: {}{}; takes {kept}", self.sites[site], describe(join), describe_tests(join));
        (JoinSpec { sides, matched, residual, identity: left.keys(&left.identity), site }, note)
    }

    /// Whether all that a join does follows from each left row and its one partner.
    fn needs_only_partner(&self, join: &Join) -> bool {
        let is_plain = !matches!(join.matched, Matched::AsOf(_)) && !join.outer[1] && !join.tests_pairs();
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
        self.index(left, wanted);
        None
    }

    /// Puts the rows of a side that is in no index on the right worker.
    fn stream_side(&mut self, frame: &mut Frame, wanted: Wanted<'_>) {
        self.store(frame, wanted.keys.iter().copied(), wanted.site);
        if frame.has_waiting_work() {
            self.flush(frame);
        }
        frame.node = self.exchanged(frame.node, &frame.keys(wanted.keys));
    }

    fn ready_right(&mut self, right: &mut Frame, join: &Join, step: &Step) {
        let site = step.site;
        // The join has only the left side's scalars.
        self.store_all(right, site);
        let keys = &join.keys[1];
        let order = match &join.matched {
            Matched::Last(order) if !join.has_unique_right() && !join.tests_pairs() => order.clone(),
            Matched::AsOf(AsOf { order, .. }) => order.clone(),
            _ => band_order(join, 1),
        };
        let filter_can_fail = join.filter_can_fail(&self.columns);
        // Otherwise the rows that are already there matter only as the left side finds them.
        let filled = join.outer[1] || filter_can_fail;
        let wanted = Wanted { keys, order: &order, filled, site };
        if step.waits.is_some() {
            return self.stream_side(right, wanted);
        }
        if !self.has_groups_by(right, join, 1) && !self.read_table(right, wanted) {
            self.index(right, wanted);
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
        is_by_key
            && !frame.has_waiting_work()
            && !matches!(join.matched, Matched::AsOf(_))
            && join.band.0.is_empty()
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

fn band_order(join: &Join, side: usize) -> Vec<SortKey> {
    total_order(&Vec::from_iter(join.band.order(side).map(SortKey::ascending)), &[])
}

fn describe_tests(join: &Join) -> &'static str {
    match (join.band.0.is_empty(), &join.residual) {
        _ if join.is_at_arrival() => ", as each row arrives",
        (false, _) => ", within a band",
        (true, Some(_)) => ", testing each pair",
        (true, None) => "",
    }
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
