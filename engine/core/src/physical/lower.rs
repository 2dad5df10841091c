//! Makes the physical plan of a whole view.

use std::sync::Arc;

use tallyflow_operators::ops::failing::FailingSpec;

use super::dataflow::{Dataflow, fingerprint};
use super::error_row::ErrorRow;
use super::explain;
use super::frame::Frame;
use super::node::NodeOp;
use super::output::output;
use super::plan::{Plan, StagePlan};
use super::planner::Planner;
use super::ranks::{self, Watched};
use super::share::{self, Graph};
use crate::data::ViewErrors;
use crate::logical::{Heading, Holder, INPUT, Logical, SiteInfo, ids};

/// What a plan depends on, besides its view.
#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    /// Whether there is more than one worker.
    pub is_parallel: bool,
    /// Whether they are in more than one process.
    pub is_networked: bool,
    /// Whether other views may share its parts.
    pub shares: bool,
    pub has_delta_joins: bool,
    /// Whether a lazy view has all its groups from the start.
    pub has_all_groups: bool,
    /// The columns that reads have matched on, which must not be deferred.
    pub matched: &'a [String],
    pub watched: Watched,
    /// The view's name and its definition. A plan takes the place of another only under the same ones.
    pub name: &'a str,
    pub text: &'a str,
}

pub(crate) fn plan(view: Logical, options: Options<'_>) -> Plan {
    let Logical {
        rel,
        output: heading,
        columns,
        sites,
        stages,
        unresolved,
        warnings,
        names,
        lazy,
        timeline,
        reservoirs,
    } = view;
    let mut planner = Planner::new(columns, sites, rel.gets(), stages.len());
    planner.reservoirs = reservoirs;
    planner.is_parallel = options.is_parallel;
    planner.is_networked = options.is_networked;
    planner.has_delta_joins = options.has_delta_joins;
    planner.has_all_groups = options.has_all_groups && lazy.is_some();
    planner.is_final = timeline.is_some();
    planner.timeline = timeline;
    planner.is_fixed = heading.is_fixed;
    let most_rows = ranks::most_rows(&rel);
    if options.watched.is_little(most_rows) && !planner.is_final {
        planner.deferred_ranks = ranks::deferrable(&rel, &heading, options.matched, &planner.columns);
    }
    let mut frame = planner.rel(&rel, None);
    planner.end(&mut frame, &heading, options.matched);
    let (mut shape, finish) = output(&heading, &frame, &planner.columns);

    let borrows_rows = planner.lends_rows(frame.node);
    // Otherwise the view's store keeps the rows that it is given.
    shape.lends_rows = borrows_rows || !planner.nodes[frame.node].op.keeps_rows();
    let mut error_rows = vec![None; planner.sites.len()];
    for (site, shown) in planner.error_rows {
        error_rows[site] = Some(shown);
    }

    let has_reservoirs = !planner.reservoirs.is_empty();
    let graph = Graph {
        nodes: &planner.nodes,
        ends: [frame.node].into_iter().chain(planner.scalars.iter().copied()).collect(),
        is_final: planner.is_final,
        is_private: !options.shares,
        read_only_by_key: &planner.read_only_by_key,
        failing: &Vec::from_iter(
            planner
                .sites
                .iter()
                .zip(&error_rows)
                .map(|(site, shown)| failing_at(site, shown.as_deref(), has_reservoirs)),
        ),
    };
    let (parts, tail, ends) = share::cut(&graph);
    let lines = explain::lines(&planner.nodes, &planner.notes);
    let (index_parts, indexes): (Vec<_>, _) = planner.indexes.into_iter().unzip();
    let dataflow = Dataflow {
        parts: index_parts.into_iter().chain(parts).collect(),
        tail,
        rows: ends[0],
        scalars: ends[1..].to_vec(),
        order: finish.order.clone(),
        identity: shape.heading.identity.clone(),
        borrows_rows,
        rankings: finish.rankings.iter().map(|ranking| ranking.window).collect(),
        sites: planner.sites.len(),
        is_final: planner.is_final,
    };

    // A match takes the usual type of its column, so a change to one is a change to the plan.
    let usual = Vec::from_iter(shape.columns.traits.iter().map(|traits| traits.usual));
    let parts = Vec::from_iter(dataflow.all_parts().map(|part| (part.id, &part.sites)));
    let fingerprint =
        fingerprint(&(options.name, options.text, parts, &ends, dataflow.sites, &finish, usual));
    shape.holder = if planner.is_final { Holder::FinalView } else { Holder::View(fingerprint) };

    for site in &mut planner.sites {
        site.input = None;
    }
    let is_settled = heading.is_fixed && unresolved.is_empty() && !planner.carries_new_columns;
    let stages = stages.iter().zip(&planner.stage_ends[1..]);
    Plan {
        dataflow: Arc::new(dataflow),
        fingerprint,
        shape: Arc::new(shape),
        output: Arc::new(finish),
        sites: planner.sites,
        error_rows,
        columns: planner.columns,
        stages: stages.map(|(stage, ends)| StagePlan { op: stage.op, ends: *ends }).collect(),
        indexes,
        unresolved,
        warnings,
        names_that_matter: names.filter(|_| is_settled),
        lazy,
        has_all_groups: planner.has_all_groups,
        matched: options.matched.to_vec(),
        stores_joins: !options.has_delta_joins,
        watched: options.watched,
        most_rows,
        defers_ranks: !planner.deferred_ranks.is_empty(),
        timeline: planner.timeline,
        reservoirs: planner.reservoirs,
        lines,
    }
}

/// How the workers keep the rows that fail at a site, given how they are shown.
fn failing_at(site: &SiteInfo, shown: Option<&ErrorRow>, has_reservoirs: bool) -> FailingSpec {
    FailingSpec {
        most_kept: site.is_lasting.then_some(ViewErrors::SHOWN),
        halts: has_reservoirs && site.is_lasting && !site.tolerated,
        ..shown.map(ErrorRow::ordering).unwrap_or_default()
    }
}

impl Planner<'_> {
    /// Makes a frame's rows those that the view stores.
    fn end(&mut self, frame: &mut Frame, heading: &Heading, matched: &[String]) {
        frame.live = heading.columns().collect();
        let last_site = self.stage_ends.iter().flatten().map(|[_, exit]| *exit).next_back().unwrap_or(INPUT);
        let matched = matched.iter().filter_map(|name| heading.find(name));
        self.store(frame, matched.chain(ids(&heading.order)), last_site);
        // A node that keeps its own rows serves reads too, which is worth more than shedding slots.
        if frame.has_waiting_work() || matches!(self.nodes[frame.node].op, NodeOp::Input(..)) {
            self.flush(frame);
        }
    }
}
