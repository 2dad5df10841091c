//! Has a frame's rows by key, in an index of its source wherever that will do, and gates them on demand.

use std::sync::Arc;

use tallyflow_operators::ops::failing::FailingSpec;
use tallyflow_operators::ops::gate::GateSpec;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::state::index::IndexSpec;
use tallyflow_operators::value::SortKey;

use super::dataflow::{Part, Segment, SharedIndex, fingerprint};
use super::frame::Frame;
use super::node::{Fingerprint, Inlet, Node, NodeId, NodeOp};
use super::planner::Planner;
use crate::logical::{ColumnId, Get, Holder, ascending, ids, total_order};

/// The node whose rows ask a gate for keys, and the slots in which they have those.
#[derive(Clone)]
pub(super) struct Parents {
    pub node: NodeId,
    pub keys: Vec<SortKey>,
}

/// What a reader needs of an index.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub keys: &'a [ColumnId],
    /// What the order of a key's rows must start with. With none, they have no order.
    pub order: &'a [SortKey],
    /// Whether a new reader must be fed the rows that are there already, and not only find them by key.
    pub filled: bool,
    /// The step that reads it.
    pub site: Site,
}

impl<'a> Planner<'a> {
    /// Makes a frame's node one that has its rows by key.
    pub(super) fn index(&mut self, frame: &mut Frame, wanted: Wanted<'_>) {
        self.store(frame, wanted.keys.iter().copied().chain(ids(wanted.order)), wanted.site);
        if let Some(get) = self.plain_source(frame) {
            return self.index_source(frame, get, wanted);
        }
        self.flush(frame);
        let keys = frame.keys(wanted.keys);
        let order = frame.order(&order_within_key(wanted.order, &ascending(&frame.identity)));
        let by = self.describe_slots(frame, &frame.slots_of(wanted.keys));
        let note = format!("{}: by {by}", self.sites[wanted.site]);
        let rows = self.exchanged(frame.node, &keys);
        let site = self.site_beside(wanted.site);
        frame.node = self.node(NodeOp::Index(IndexSpec { keys, order, site }), [rows], note);
    }

    /// Has a frame read its rows from their table, and returns true, if that has them just as they are wanted.
    pub(super) fn read_table(&mut self, frame: &Frame, wanted: Wanted<'_>) -> bool {
        let Some(get) = self.plain_source(frame) else { return false };
        if !wanted.order.is_empty() || !get.is_table_by(&frame.slots_of(wanted.keys)) {
            return false;
        }
        self.notes[frame.node] = format!("`{}` by its key", get.source);
        let inlet = Inlet::Table { name: get.source.clone(), filled: wanted.filled };
        self.nodes[frame.node].op = NodeOp::Input(inlet, Some(get.site));
        true
    }

    /// The source of a frame's rows, if they are still just as that has them and nothing else reads its node.
    fn plain_source(&self, frame: &Frame) -> Option<&'a Get> {
        let NodeOp::Input(Inlet::Dataset(..) | Inlet::View(..), Some(site)) = &self.nodes[frame.node].op
        else {
            return None;
        };
        let is_read = self.nodes[frame.node..].iter().any(|node| node.inputs.contains(&frame.node));
        self.gets.iter().copied().find(|get| get.site == *site && !frame.has_waiting_work() && !is_read)
    }

    /// Has a frame read its source from the index that all views share for these keys.
    fn index_source(&mut self, frame: &mut Frame, get: &Get, wanted: Wanted<'_>) {
        let keys = frame.keys(wanted.keys);
        let order = order_within_key(&frame.order(wanted.order), &get.shape.heading.order);
        self.notes[frame.node] =
            format!("`{}` by {}, shared", get.source, named(get, &keys, &order).join(", "));
        let id = self.share_index(get, keys, order, true);
        self.nodes[frame.node].op =
            NodeOp::Input(Inlet::Segment { id, filled: wanted.filled }, Some(get.site));
    }

    /// Makes an index of a source one of the view's parts. Unless it `is_exchanged`, each row stays on its worker.
    pub(super) fn share_index(
        &mut self,
        get: &Get,
        keys: Vec<SortKey>,
        order: Vec<SortKey>,
        is_exchanged: bool,
    ) -> Fingerprint {
        let source = match get.shape.holder {
            Holder::View(plan) => Inlet::View(get.source.clone(), plan),
            _ => Inlet::Dataset(get.source.clone(), None),
        };
        let columns = named(get, &keys, &order);
        let mut nodes = vec![Node::new(NodeOp::Input(source, None), [])];
        if self.is_parallel && is_exchanged {
            nodes.push(Node::new(NodeOp::Exchange(ids(&keys).collect()), [0]));
        }
        let is_copied = self.is_networked && is_exchanged;
        let index = Node::new(NodeOp::Index(IndexSpec { keys, order, site: 0 }), [nodes.len() - 1]);
        nodes.push(Node { borrows_at: (get.shape.lends_rows && !is_copied).then_some(0), ..index });
        self.add_shared(get, nodes, columns)
    }

    /// Likewise for an index of a dataset that has only the addresses of its rows.
    pub(super) fn share_table_index(&mut self, get: &Get, keys: Vec<SortKey>) -> Fingerprint {
        let columns = named(get, &keys, &[]);
        let table = NodeOp::Input(Inlet::Table { name: get.source.clone(), filled: true }, None);
        let index = NodeOp::TableIndex(IndexSpec { keys, order: Vec::new(), site: 0 });
        self.add_shared(get, vec![Node::new(table, []), Node::new(index, [0])], columns)
    }

    fn add_shared(&mut self, get: &Get, mut nodes: Vec<Node>, columns: Vec<String>) -> Fingerprint {
        nodes[0].generation = get.shape.generation;
        let segment = Segment { nodes, sites: 1, is_index: true, failing: vec![FailingSpec::default()] };
        let id = fingerprint(&segment);
        let part = Part { id, segment: Arc::new(segment), sites: vec![get.site] };
        self.indexes.push((part, SharedIndex { id, source: get.source.clone(), columns }));
        id
    }

    /// Lets through only the rows whose key is asked for: by `parents`, or else by the view's readers.
    pub(super) fn gate(
        &mut self,
        frame: &mut Frame,
        keys: &[ColumnId],
        parents: Option<Parents>,
        site: Site,
    ) {
        let starts_open = self.has_all_groups && parents.is_none();
        self.index(frame, Wanted { keys, order: &[], filled: starts_open, site });
        if !starts_open {
            self.read_only_by_key.insert(frame.node);
        }
        let nulls_match = parents.is_none();
        let (askers, asked) = match parents {
            // They are in an index by the same key, and so on the right worker.
            Some(Parents { node, keys }) => (vec![node], keys),
            None => {
                let asked = Vec::from_iter((0..keys.len()).map(SortKey::ascending));
                let keyed = self.node(
                    NodeOp::Input(Inlet::Keys, None),
                    [],
                    "from readers that match every key".into(),
                );
                let keyed = self.exchanged(keyed, &asked);
                let whole = self.node(NodeOp::Input(Inlet::Everything, None), [], "from any other".into());
                (vec![keyed, whole], asked)
            }
        };
        let note = format!("{}: only the keys in demand", self.sites[site]);
        let spec = GateSpec {
            keys: frame.keys(keys),
            asked,
            nulls_match,
            starts_open,
            site: self.site_beside(site),
        };
        frame.node = self.node(NodeOp::Gate(spec), [frame.node].into_iter().chain(askers), note);
    }
}

/// The order of a key's rows in an index: none, unless one is `wanted`, whose ties then fall to a total order.
fn order_within_key(wanted: &[SortKey], total: &[SortKey]) -> Vec<SortKey> {
    if wanted.is_empty() { Vec::new() } else { total_order(wanted, total) }
}

/// The columns that people would call an index of a source by. An order of its own is part of that.
fn named(get: &Get, keys: &[SortKey], order: &[SortKey]) -> Vec<String> {
    let first = order.first().filter(|_| order != get.shape.heading.order);
    keys.iter().chain(first).map(|key| get.shape.describe(key.column)).collect()
}
