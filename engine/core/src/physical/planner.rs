//! A physical plan under construction, and the ways to turn a frame's waiting work into nodes.

use std::collections::BTreeSet;
use std::sync::Arc;

use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::cells::{CellsSpec, Formula};
use tallyflow_operators::ops::map::{self, Action, MapSpec};
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::value::SortKey;

use super::dataflow::{Part, SharedIndex};
use super::error_row::{ErrorRow, Reporter, key_slots};
use super::frame::Frame;
use super::node::{Node, NodeId, NodeOp};
use crate::data::error::quoted_list;
use crate::logical::{ColumnId, Columns, Get, Heading, Reservoir, SiteInfo, Slot, Timeline, ids};

pub(super) struct Planner<'a> {
    pub columns: Columns,
    pub sites: Vec<SiteInfo>,
    /// Every source of rows in the view.
    pub gets: Vec<&'a Get>,
    /// Whether there is more than one worker.
    pub is_parallel: bool,
    /// Whether they are in more than one process.
    pub is_networked: bool,
    pub has_delta_joins: bool,
    /// Whether a lazy view has all its groups from the start.
    pub has_all_groups: bool,
    pub is_final: bool,
    /// Whether the view shows only the columns that it has now, whatever its inputs gain.
    pub is_fixed: bool,

    /// The window columns that are filled only where they are seen.
    pub deferred_ranks: BTreeSet<ColumnId>,

    pub nodes: Vec<Node>,
    /// For each node, what it does, in words.
    pub notes: Vec<String>,
    /// The node that gives each set of scalars.
    pub scalars: Vec<NodeId>,
    /// The indexes of datasets and views, which are parts from the start.
    pub indexes: Vec<(Part, SharedIndex)>,
    /// The nodes whose reader, when it is new, need not be fed the rows that they have already.
    pub read_only_by_key: BTreeSet<NodeId>,
    /// The joins that are likely to keep most of their left rows, and so are worth running again to recall those.
    pub repeatable_joins: BTreeSet<NodeId>,
    /// The joins whose pairs only ever come. One that passes `stage_rows` takes some back, but it can never shrink again, so
    /// an extreme that outlasts those is not seen.
    pub growing_joins: BTreeSet<NodeId>,
    /// The site of each domain so far, and the node that has its values.
    pub domains: Vec<(Site, NodeId)>,
    pub timeline: Option<Timeline>,
    pub reservoirs: Vec<Reservoir>,
    /// How to show a row that fails at each site that can have one.
    pub error_rows: Vec<(Site, Arc<ErrorRow>)>,
    /// The sources so far that may gain columns.
    pub open_gets: Vec<&'a Get>,
    /// Whether a new column of one of those would have to be carried, or its key would, for a failing row to show it.
    pub carries_new_columns: bool,
    /// The last of those, with the heading, the node and the reporter that it was made for.
    last_shown: Option<(Arc<Heading>, NodeId, Reporter)>,
    /// For each stage that has steps, the sites that count the edits which come to its first and leave its last.
    pub stage_ends: Vec<Option<[Site; 2]>>,
}

impl<'a> Planner<'a> {
    pub fn new(columns: Columns, sites: Vec<SiteInfo>, gets: Vec<&'a Get>, stages: usize) -> Self {
        Planner {
            columns,
            sites,
            gets,
            is_parallel: false,
            is_networked: false,
            has_delta_joins: false,
            has_all_groups: false,
            is_final: false,
            is_fixed: false,
            deferred_ranks: BTreeSet::new(),
            nodes: Vec::new(),
            notes: Vec::new(),
            scalars: Vec::new(),
            indexes: Vec::new(),
            read_only_by_key: BTreeSet::new(),
            repeatable_joins: BTreeSet::new(),
            growing_joins: BTreeSet::new(),
            domains: Vec::new(),
            timeline: None,
            reservoirs: Vec::new(),
            error_rows: Vec::new(),
            open_gets: Vec::new(),
            carries_new_columns: false,
            last_shown: None,
            stage_ends: vec![None; stages + 1],
        }
    }

    pub fn node(&mut self, op: NodeOp, inputs: impl IntoIterator<Item = NodeId>, note: String) -> NodeId {
        let mut node = Node::new(op, inputs);
        node.borrows_at = node.op.holds_input_at().filter(|_| self.lends_rows(node.inputs[0]));
        self.nodes.push(node);
        self.notes.push(note);
        self.nodes.len() - 1
    }

    /// Whether the very rows that a node gives out are kept, and so counted, by it or by something before it.
    pub fn lends_rows(&self, at: NodeId) -> bool {
        let node = &self.nodes[at];
        match &node.op {
            NodeOp::Input(_, site) => {
                self.gets.iter().any(|get| Some(get.site) == *site && get.shape.lends_rows)
            }
            // A row that goes to another process is copied.
            NodeOp::Exchange(_) => !self.is_networked && self.lends_rows(node.inputs[0]),
            NodeOp::Pair(_) | NodeOp::Gate(_) => self.lends_rows(node.inputs[0]),
            NodeOp::Cells(_) => false,
            op => op.keeps_rows(),
        }
    }

    /// Whether a node gives the pairs of one of the `growing_joins`, with nothing between that keeps state.
    pub fn follows_growing_join(&self, at: NodeId) -> bool {
        let node = &self.nodes[at];
        match node.op {
            NodeOp::Map(_) | NodeOp::Exchange(_) | NodeOp::Pair(_) => {
                self.follows_growing_join(node.inputs[0])
            }
            _ => self.growing_joins.contains(&at),
        }
    }

    /// A new site in the same stage as another, for a node whose counts must not be added to that one's.
    pub fn site_beside(&mut self, site: Site) -> Site {
        self.sites.push(SiteInfo { formula: None, input: None, ..self.sites[site].clone() });
        self.sites.len() - 1
    }

    /// A node's rows, each on the worker that owns its values in these keys.
    pub fn exchanged(&mut self, node: NodeId, keys: &[SortKey]) -> NodeId {
        if !self.is_parallel {
            return node;
        }
        let note = if keys.is_empty() { "to the first worker" } else { "to the worker that has the key" };
        self.node(NodeOp::Exchange(ids(keys).collect()), [node], note.into())
    }

    /// Follows a node from which the halves of an edit may leave on different workers.
    pub fn pair(&mut self, frame: &mut Frame) {
        if self.is_parallel {
            let identity = frame.keys(&frame.identity);
            let halves = self.exchanged(frame.node, &identity);
            frame.node = self.node(NodeOp::Pair(identity), [halves], "by identity".into());
        }
    }

    /// Takes back a [`Planner::pair`] that has only just been added, for a reader that takes the halves in any order.
    pub fn unpair(&mut self, frame: &mut Frame) {
        let is_last = frame.node + 1 == self.nodes.len();
        let has_other_readers = self.domains.iter().any(|(_, node)| *node == frame.node);
        if is_last && !has_other_readers && matches!(self.nodes[frame.node].op, NodeOp::Pair(_)) {
            let exchange = self.nodes[frame.node].inputs[0];
            frame.node = self.nodes[exchange].inputs[0];
            self.nodes.truncate(exchange);
            self.notes.truncate(exchange);
            self.last_shown = None;
        }
    }

    /// Notes how to show the rows that fail at a site, which `reporter` has as the frame has them now.
    pub fn show_failures(&mut self, site: Site, frame: &Frame, reporter: Reporter) {
        let Some(heading) = self.sites[site].input.clone() else { return };
        if !heading.is_fixed && !frame.may_widen {
            self.carries_new_columns |= self.open_gets.iter().any(|get| key_slots(get, frame).is_none());
        }
        let is_as_last = self.last_shown.as_ref().is_some_and(|(last, node, by)| {
            Arc::ptr_eq(last, &heading) && *node == frame.node && *by == reporter
        });
        let shown = match self.error_rows.last() {
            Some((_, last)) if is_as_last => Arc::clone(last),
            _ => Arc::new(ErrorRow::new(&heading, frame, reporter, &self.gets)),
        };
        self.error_rows.push((site, shown));
        self.last_shown = Some((heading, frame.node, reporter));
    }

    /// Adds a step to those that wait. It must read only stored columns.
    pub fn step(&mut self, frame: &mut Frame, action: Action, expr: &Expr, site: Site) {
        frame.steps.push(map::Step { action, expr: frame.in_slots(expr), site });
        frame.outlet = site;
    }

    /// Turns the waiting work into a node that gives only the slots `keep`. The frame's slots are the caller's to mend.
    pub fn map(&mut self, frame: &mut Frame, mut keep: Vec<Slot>) -> NodeId {
        let mut steps = std::mem::take(&mut frame.steps);
        let mut parts = Vec::from_iter(frame.flatten.iter().map(|spec| self.sites[spec.site].to_string()));
        parts.extend(steps.iter().map(|step| self.sites[step.site].to_string()));
        parts.push(format!("gives {}", self.describe_slots(frame, &keep)));

        // It names no more of the input than it reads, so that it stays the same when the input gains a column.
        let read = steps.iter().flat_map(|step| step.expr.columns()).chain(keep.iter().copied());
        let width = read.filter(|slot| *slot < frame.node_width).max().map_or(0, |last| last + 1);
        let unread = frame.node_width - width;
        let moved = |slot: Slot| if slot < width { slot } else { slot - unread };
        for step in &mut steps {
            step.expr = step.expr.substitute(&mut |slot| Expr::Column(moved(slot)));
        }
        for slot in &mut keep {
            *slot = moved(*slot);
        }

        let spec = MapSpec { width, steps, keep };
        let op = match frame.flatten.take() {
            Some(mut flatten) => {
                flatten.then = spec;
                NodeOp::Flatten(flatten)
            }
            None => NodeOp::Map(spec),
        };
        self.node(op, [frame.node], parts.join("; "))
    }

    /// Runs the waiting work, in a node that gives only the slots `keep`, which must be in order.
    pub fn narrow(&mut self, frame: &mut Frame, keep: &[Slot]) {
        let node = self.map(frame, keep.to_vec());
        frame.narrow(keep);
        frame.moved_to(node);
    }

    /// Runs the waiting work and sheds the slots that nothing needs, ahead of a node that stores rows.
    pub fn flush(&mut self, frame: &mut Frame) {
        let needed = frame.needed_slots();
        // Shedding what may yet come keeps the plan the same when it does.
        let may_gain_unread = frame.may_widen && self.is_fixed;
        if frame.has_waiting_work() || needed.len() < frame.width() || may_gain_unread {
            self.narrow(frame, &needed);
        }
    }

    /// Stores those of these columns that are deferred, for a step at `site` to read.
    pub fn store(&mut self, frame: &mut Frame, columns: impl IntoIterator<Item = ColumnId>, site: Site) {
        let mut deferred =
            Vec::from_iter(columns.into_iter().filter(|column| frame.deferred(*column).is_some()));
        deferred.sort_unstable();
        deferred.dedup();
        if deferred.is_empty() {
            return;
        }
        self.flush(frame);
        let width = frame.width();
        let mut formulas = Vec::new();
        for column in &deferred {
            let cell = frame.deferred(*column).expect("a column that is read is live");
            formulas.push(Formula { expr: frame.in_slots(&cell.expr), hazard: None, site: cell.site });
            frame.append(*column);
        }
        let labels = Vec::from_iter(deferred.iter().map(|column| &self.columns.labels[*column]));
        let note = format!("stores {}, which it reads", quoted_list(&labels, "and"));
        let site = self.site_beside(site);
        let keep = (0..frame.width()).collect();
        let spec = CellsSpec { width, formulas, keep, blank_failures: false, only_grows: false, site };
        let node = self.cells(frame.node, frame.scalar_set, spec, note);
        frame.moved_to(node);
    }

    /// Stores every deferred column that is live.
    pub fn store_all(&mut self, frame: &mut Frame, site: Site) {
        self.store(frame, frame.live.clone(), site);
    }

    /// Adds a node of cells, with a set of scalars as its second input if it reads them.
    pub fn cells(
        &mut self,
        rows: NodeId,
        scalar_set: Option<usize>,
        spec: CellsSpec,
        note: String,
    ) -> NodeId {
        let reads_scalars = spec.formulas.iter().any(|formula| formula.expr.scalars().next().is_some());
        let scalars = scalar_set.filter(|_| reads_scalars).map(|set| self.scalars[set]);
        let note = format!("{}: {note}", self.sites[spec.site]);
        self.node(NodeOp::Cells(spec), [rows].into_iter().chain(scalars), note)
    }

    /// Has a node give a frame's scalars from now on. It must give those so far first.
    pub fn set_scalars(&mut self, frame: &mut Frame, node: NodeId) {
        match frame.scalar_set {
            Some(set) => self.scalars[set] = node,
            None => {
                frame.scalar_set = Some(self.scalars.len());
                self.scalars.push(node);
            }
        }
    }

    pub fn describe_slots(&self, frame: &Frame, slots: &[Slot]) -> String {
        list(slots.iter().map(|slot| self.columns.labels[frame.stored[*slot]].to_string()))
    }

    /// How an operator keeps its rows.
    pub fn describe_order(&self, partition: &[ColumnId], order: &[SortKey]) -> String {
        let label = |column: ColumnId| self.columns.labels[column].to_string();
        let order = list(order.iter().map(|key| label(key.column) + direction(key)));
        match partition {
            [] => format!("by {order}"),
            _ => format!("for each {} by {order}", list(partition.iter().copied().map(label))),
        }
    }
}

/// What follows the name of a sort key.
pub(super) fn direction(key: &SortKey) -> &'static str {
    match (key.descending, key.nulls_first) {
        (false, false) => "",
        (false, true) => " nulls first",
        (true, false) => " desc",
        (true, true) => " desc nulls first",
    }
}

pub(super) fn list(items: impl Iterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    if items.is_empty() { "none".into() } else { items.join(", ") }
}
