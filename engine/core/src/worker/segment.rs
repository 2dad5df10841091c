//! One worker's operators for one segment of a plan. They outlive any dataflow that runs them, so a segment can move from
//! one view's dataflow to its own when a second view comes to read it.

use std::any::Any;
use std::cell::{Cell, RefCell, RefMut};
use std::sync::Arc;

use tallyflow_operators::ops::backlog::Backlog;
use tallyflow_operators::ops::borrowed::BorrowedRows;
use tallyflow_operators::ops::circuit::SharedOperator;
use tallyflow_operators::ops::operator::{
    Context, Failures, Measure, Operator, Piece, Section, Settings, Site, Tick,
};
use tallyflow_operators::ops::window::Window;
use tallyflow_operators::state::ledger::{Entry, Ledger};
use tallyflow_operators::state::tracker::SharedTracker;
use tallyflow_operators::state::valve::Mask;

use super::failures::SegmentFailures;
use super::garbage::Garbage;
use super::inflow::Inflow;
use super::operators::{Sources, operator_for, shared};
use super::protocol::ViewReport;
use super::valves::Valves;
use crate::physical::{Fingerprint, Inlet, Node, NodeId, NodeOp, Part, Segment};

pub(super) struct Running {
    pub id: Fingerprint,
    pub plan: Arc<Segment>,
    /// By node. An input that is another segment's rows has that one's last operator, so that it can be read by key.
    operators: Vec<Option<SharedOperator>>,
    /// By node, what counts the rows that it borrows, if it does.
    pub meters: Vec<Option<SharedOperator>>,
    /// By node, what follows the changes to its state, if that has a body.
    pub trackers: Vec<Option<SharedTracker>>,
    pub inflow: Inflow,
    /// Whether a checkpoint has filled it.
    pub is_loaded: Cell<bool>,
    /// By node, the edits that an input has been fed.
    rows_in: Vec<Cell<u64>>,
    pub context: Context,
    pub failures: RefCell<SegmentFailures>,
    pub valves: RefCell<Valves>,
    /// Whether it waits for its turn to be filled. Until then no dataflow runs it.
    pub is_dormant: Cell<bool>,
    /// The last tick in which a pinned view read it.
    pub pinned_in: Cell<Tick>,
    pub stopped: Cell<Option<Stopped>>,
    entry: Entry,
}

/// Why a segment has been stopped in the middle of a tick, which leaves its operators fit only to be dropped.
#[derive(Clone, Copy)]
pub(super) enum Stopped {
    /// It took too much memory at this site.
    At(Site),
    /// Another did, which it reads or runs with.
    ByAnother,
}

/// How a new segment gets the rows that are there already.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Filling {
    /// In its first tick.
    AtOnce,
    InSlices,
}

impl Running {
    /// New operators for a part.
    pub fn new(
        part: &Part,
        filling: Filling,
        is_first_worker: bool,
        settings: Settings,
        sources: &Sources<'_>,
        ledger: &Ledger,
    ) -> Running {
        let nodes = &part.segment.nodes;
        let mut context = Context::new(settings);
        context.failures = Failures::halting_at(part.segment.failing.iter().map(|site| site.halts).collect());
        let inflow = Inflow::default();
        let is_sliced = filling == Filling::InSlices;
        let valves = if is_sliced { Valves::closed(nodes, sources) } else { Valves::default() };
        let mask_of = |input| valves.of_inlet(input).as_ref().map(Mask::of).unwrap_or_default();
        let mut operators = Vec::new();
        while operators.len() < nodes.len() {
            operators.push(operator_for(
                nodes,
                &operators,
                sources,
                mask_of,
                &inflow,
                is_first_worker,
                &context,
            ));
        }
        let tracker_for = |(node, operator): (&Node, &Option<SharedOperator>)| {
            let operator = operator.as_ref().filter(|_| !matches!(node.op, NodeOp::Input(..)))?;
            operator.borrow_mut().state()?.body_len().map(|_| SharedTracker::default())
        };
        Running {
            id: part.id,
            plan: Arc::clone(&part.segment),
            rows_in: vec![Cell::new(0); operators.len()],
            trackers: nodes.iter().zip(&operators).map(tracker_for).collect(),
            inflow,
            is_loaded: Cell::new(false),
            operators,
            meters: nodes.iter().map(|node| node.borrows_at.map(BorrowedRows::new).map(shared)).collect(),
            context,
            failures: RefCell::default(),
            valves: RefCell::new(valves),
            is_dormant: Cell::new(is_sliced),
            pinned_in: Cell::new(0),
            stopped: Cell::new(None),
            entry: ledger.entry(),
        }
    }

    /// Notes that it has all its state, but for any stored rows that have reached a reservoir's sources since.
    pub fn finish_loading(&self) {
        for operator in self.own_operators() {
            // A group that is there with no rows must not be given out as if it were new.
            if let Some(state) = operator.borrow_mut().state().filter(|state| state.body_len().is_some()) {
                _ = state.load(Piece::of(Section::Body, []));
            }
        }
        self.is_loaded.set(true);
        let is_source = |node: NodeId| self.inflow.intake(&self.plan.nodes[node]).is_some();
        self.valves.borrow_mut().open_all_but(is_source);
    }

    /// Adds how many rows each of its backlogs has, if it has been halted.
    #[inline]
    pub fn report_backlogs(&self, report: &mut ViewReport) {
        if !self.context.failures.is_halted() {
            return;
        }
        // A view may have the same one twice.
        let is_new = |id: &u64| report.backlogs.iter().all(|(reported, ..)| reported != id);
        let Some(reservoir) = self.plan.reservoir().filter(is_new) else { return };
        for (node, operator) in self.plan.nodes.iter().zip(&self.operators) {
            if let (NodeOp::Backlog(entry, _), Some(operator)) = (&node.op, operator) {
                let kept = (&*operator.borrow() as &dyn Any).downcast_ref().map_or(0, Backlog::kept);
                report.backlogs.push((reservoir, *entry, kept));
            }
        }
    }

    pub fn valves_left(&self) -> usize {
        self.valves.borrow().len()
    }

    /// The inlets whose rows it is fed, or reads by key.
    pub fn inlets(&self) -> impl Iterator<Item = &Inlet> {
        self.plan.nodes.iter().filter_map(|node| match &node.op {
            NodeOp::Input(inlet, _) | NodeOp::Fetch { source: inlet, .. } => Some(inlet),
            _ => None,
        })
    }

    pub fn operator(&self, node: NodeId) -> Option<&SharedOperator> {
        self.operators[node].as_ref()
    }

    /// The operator that keeps its rows.
    pub fn last(&self) -> &SharedOperator {
        self.operator(self.operators.len() - 1).expect("a segment that is read ends with an operator")
    }

    /// The window whose first deferred column has this site, given a view's own `sites`.
    pub fn window(&self, sites: &[Site], wanted: Site) -> Option<RefMut<'_, Window>> {
        let node = self.plan.nodes.iter().position(|node| {
            let NodeOp::Window(spec) = &node.op else { return false };
            spec.deferred.first().is_some_and(|column| sites[column.site] == wanted)
        })?;
        RefMut::filter_map(self.operator(node)?.borrow_mut(), |operator| {
            (operator as &mut dyn Any).downcast_mut()
        })
        .ok()
    }

    /// Its own operators, and not those of the segments that it reads.
    fn own_operators(&self) -> impl Iterator<Item = &SharedOperator> {
        let nodes = self.plan.nodes.iter().zip(&self.operators);
        nodes
            .filter(|(node, _)| !matches!(node.op, NodeOp::Input(..)))
            .filter_map(|(_, operator)| operator.as_ref())
    }

    pub fn count_in(&self, node: NodeId, edits: usize) {
        self.rows_in[node].set(self.rows_in[node].get() + edits as u64);
    }

    /// Takes in the failures of a tick that it has just finished, and returns whether there are any.
    pub fn take_failures(&self) -> bool {
        let changes = self.context.failures.take_net();
        if changes.is_empty() {
            return false;
        }
        self.failures.borrow_mut().apply(changes, &self.plan);
        true
    }

    /// Adds how many rows each of its operators holds, at a view's own `sites`, and how many they have wasted.
    pub fn report_rows(&self, sites: &[Site], report: &mut ViewReport) {
        for operator in self.own_operators().map(|operator| operator.borrow()) {
            report.held.extend(operator.held().map(|(site, rows)| (sites[site], rows)));
            report.waste += operator.waste();
        }
    }

    /// Gives up its state, after which it must only be dropped.
    pub fn discard(&self, garbage: &mut Garbage, ledger: &Ledger) {
        let bytes = self.bytes();
        let mut debris =
            Vec::from_iter(self.own_operators().filter_map(|operator| operator.borrow_mut().crumble()));
        debris.extend(
            self.valves.borrow().stagings().filter_map(|(_, staging)| staging.borrow_mut().crumble()),
        );
        garbage.add(Box::new(debris.into_iter().flatten()), bytes, ledger);
    }

    pub fn bytes(&self) -> usize {
        self.measure().iter().map(|site| site.bytes as usize).sum()
    }

    /// Enters its bytes in the ledger, with those of the open tick's failures, and returns them.
    pub fn enter_bytes(&self) -> usize {
        let bytes = self.bytes() + self.context.failures.bytes();
        self.entry.set(bytes);
        bytes
    }

    /// By its own sites.
    pub fn measure(&self) -> Vec<Measure> {
        let mut sites = vec![Measure::default(); self.plan.sites];
        for operator in self.own_operators().chain(self.meters.iter().flatten()) {
            operator.borrow().measure(&mut sites);
        }
        for (_, staging) in self.valves.borrow().stagings() {
            staging.borrow().measure(&mut sites);
        }
        self.failures.borrow().measure(&mut sites);
        for (node, rows_in) in self.plan.nodes.iter().zip(&self.rows_in) {
            if let NodeOp::Input(_, Some(site)) = node.op {
                sites[site].rows_out += rows_in.get();
            }
        }
        sites
    }
}
