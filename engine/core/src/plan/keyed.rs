//! Has the rows so far by key, in an index that is shared wherever it can be, and gates them on demand.

use tallyflow_operators::ops::gate::GateSpec;
use tallyflow_operators::ops::map::Action;
use tallyflow_operators::state::index::IndexSpec;
use tallyflow_operators::value::SortKey;

use super::flow::Flow;
use super::{INPUT, Inlet, NodeId, NodeOp, SharedIndex, Slot};

/// Who asks a gate for keys.
pub(super) enum Askers {
    /// The rows of a node, by these columns.
    Parents(NodeId, Vec<SortKey>),
    /// The view's reads and subscribers.
    Readers,
}

impl Flow<'_> {
    /// Sheds dead slots, unless the rows are still just as their source has them, and can share its index.
    pub(super) fn flush_for_index(&mut self) {
        let is_source = matches!(self.nodes[self.rows].op, NodeOp::Input(_));
        if !(is_source && self.steps.is_empty() && self.windows.is_empty()) {
            self.flush();
        }
        self.begin([]);
    }

    /// Makes the last node one that has the rows by key. A new dataflow is fed the rows of a shared one only if it is to be `filled`.
    /// The rows of a key are in order of the slot `first`, if there is one.
    pub(super) fn index(&mut self, keys: &[SortKey], first: Option<Slot>, filled: bool) {
        self.run_steps();
        let (keys, by) = (keys.to_vec(), self.shape.describe_keys(keys));
        let first = Vec::from_iter(first.map(SortKey::ascending));
        let NodeOp::Input(Inlet::Rows(source)) = &self.nodes[self.rows].op else {
            let spec = IndexSpec { keys, order: self.shape.ordered_by(&first), site: self.site(None) };
            self.rows =
                self.node(NodeOp::Index(spec), [self.rows], format!("{}: by {by}", self.current.describe()));
            return;
        };
        let (source, shape) = (source.clone(), (self.shape_of)(source));
        let columns = Vec::from_iter(keys.iter().chain(&first).map(|key| shape.describe_slot(key.column)));
        let spec = IndexSpec { keys, order: shape.ordered_by(&first), site: INPUT };
        self.notes[self.rows] = format!("`{source}` by {}, shared", columns.join(", "));
        let index = SharedIndex { name: format!("\0{source}\0{spec:?}").into(), source, spec, columns };
        self.nodes[self.rows].op = NodeOp::Input(Inlet::Index(index, filled));
    }

    /// Lets through only the rows whose key is asked for. Waiting steps run after that, unless they make the key.
    pub(super) fn gate(&mut self, keys: &[SortKey], askers: Askers) {
        let width =
            self.shape.width() - self.steps.iter().filter(|step| step.action == Action::Append).count();
        let steps = if keys.iter().all(|key| key.column < width) {
            std::mem::take(&mut self.steps)
        } else {
            Vec::new()
        };
        // The index has only the slots that there are so far, so it cannot be put in an order that the steps make.
        let order = std::mem::take(&mut self.shape.order);
        self.shape.order = self.shape.identity_keys();
        self.index(keys, None, false);
        (self.shape.order, self.steps) = (order, steps);

        let (inputs, asked, nulls_match) = match askers {
            Askers::Parents(parents, asked) => (vec![self.rows, parents], asked, false),
            Askers::Readers => {
                let keyed =
                    self.node(NodeOp::Input(Inlet::Keys), [], "from readers that match every key".into());
                let whole = self.node(NodeOp::Input(Inlet::Everything), [], "from any other".into());
                (vec![self.rows, keyed, whole], (0..keys.len()).map(SortKey::ascending).collect(), true)
            }
        };
        let spec = GateSpec { keys: keys.to_vec(), asked, nulls_match, site: self.site(None) };
        self.rows = self.node(
            NodeOp::Gate(spec),
            inputs,
            format!("{}: only the keys in demand", self.current.describe()),
        );
    }
}
