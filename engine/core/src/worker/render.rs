//! Wires the operators of some segments into one timely dataflow, on one worker.
//!
//! Operators go into one circuit until rows must change workers, which closes it and starts the next.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use tallyflow_operators::ops::circuit::{Circuit, SharedOperator, Wire, move_edits};
use tallyflow_operators::ops::exchange::{Edits, broadcast, combine_and_shuffle, shuffle};
use tallyflow_operators::ops::guard::Guard;
use tallyflow_operators::ops::inbox::Inbox;
use tallyflow_operators::ops::operator::{Edit, Measure, Operator, Tick};
use tallyflow_operators::state::ledger::Ledger;
use tallyflow_operators::value::Row;
use timely::dataflow::Scope;
use timely::dataflow::operators::Input as _;
use timely::worker::Worker;

use super::segment::{Running, Stopped};
use crate::physical::{Inlet, NodeId, NodeOp};

/// The handles by which a worker drives a dataflow.
pub(super) struct Flow {
    pub inputs: Vec<InletHandle>,
    /// For each node that has a staging, where the rows that it releases come back in.
    pub releases: Vec<(NodeId, Inbox)>,
    /// Each after those that it reads.
    pub segments: Vec<Rc<Running>>,
    pub changes: Rc<RefCell<Changes>>,
    /// The first tick that is not finished. The dataflow holds a copy for as long as it runs.
    pub frontier: Rc<Cell<Tick>>,
    /// Whether its operators have yet to be filled.
    pub is_new: bool,
    pub guard: Rc<Guard>,
    /// The guard knows an operator by how many of these there are up to it.
    nodes: Rc<[Linked]>,
}

impl Flow {
    /// Marks its segments as stopped, if its guard has stopped it, and returns whether it has.
    #[inline]
    pub fn note_stop(&self) -> bool {
        let Some(label) = self.guard.stopped_at() else { return false };
        for segment in &self.segments {
            segment.stopped.set(Some(Stopped::ByAnother));
        }
        // A node that has no site only passes on the rows of those before it.
        for Linked { segment, node, .. } in self.nodes.iter().take(label).rev() {
            let segment = &self.segments[*segment];
            if let Some(site) = segment.plan.nodes[*node].site() {
                segment.stopped.set(Some(Stopped::At(site)));
                break;
            }
        }
        true
    }
}

/// Where the edits of one inlet enter a dataflow.
pub(super) struct InletHandle {
    pub inlet: Inlet,
    pub inbox: Inbox,
    /// Its segment, by its position in the flow's, and its node in that.
    pub segment: usize,
    pub node: NodeId,
}

/// How a dataset, a view or a segment has changed on this worker.
#[derive(Default)]
pub(super) struct Changes {
    pub edits: Vec<Edit>,
    /// The new row of each set that moved.
    pub scalars: Vec<(usize, Row)>,
}

/// Ends a dataflow. Its inputs are the rows, and then each set of scalars.
struct Collector {
    changes: Rc<RefCell<Changes>>,
}

impl Operator for Collector {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        let mut changes = self.changes.borrow_mut();
        if port == 0 {
            move_edits(edits, &mut changes.edits);
        } else if let Some(edit) = edits.pop() {
            changes.scalars.push((port - 1, edit.new.unwrap_or_default()));
        }
    }

    /// It waits here, and then goes into the view's store.
    fn bytes_to_settle(&self) -> usize {
        3 * size_of::<Edit>()
    }

    fn measure(&self, _sites: &mut [Measure]) {}
}

/// A dataflow of some segments, which gives out the nodes `ends` of the last. New operators have a `first_tick`.
pub(super) fn render(
    worker: &mut Worker,
    segments: Vec<Rc<Running>>,
    ends: &[NodeId],
    first_tick: Option<Tick>,
    ledger: &Ledger,
) -> Flow {
    let (nodes, last_segment) = link(&segments);
    let ends = Vec::from_iter(ends.iter().map(|end| last_segment[*end]));
    let mut last_readers = vec![0; nodes.len()];
    for (at, node) in nodes.iter().enumerate() {
        for input in &node.inputs {
            last_readers[*input] = at;
        }
    }
    for end in &ends {
        last_readers[*end] = nodes.len();
    }

    let is_exchange = |node: &Linked| segments[node.segment].plan.nodes[node.node].op.is_exchange();
    let last_circuit = nodes.iter().rposition(is_exchange).map_or(0, |last| last + 1);
    let counted = segments.clone();
    let count = move || counted.iter().map(|segment| segment.enter_bytes()).sum();
    let nodes = Rc::<[Linked]>::from(nodes);
    let flow = Flow {
        inputs: Vec::new(),
        releases: Vec::new(),
        segments,
        changes: Rc::default(),
        frontier: Rc::default(),
        is_new: first_tick.is_some(),
        guard: Rc::new(Guard::new(ledger, nodes.len(), count)),
        nodes: Rc::clone(&nodes),
    };
    // Another worker's edits may come before this one has been told of their tick.
    flow.guard.begin_tick(flow.segments.iter().any(|segment| segment.pinned_in.get() > 0));
    worker.dataflow(|scope| {
        let circuit = Circuit::default();
        let mut renderer =
            Renderer { scope, flow, first_tick, circuit, places: Vec::new(), last_readers, last_circuit };
        for node in nodes.iter() {
            let place = renderer.node(node);
            renderer.places.push(place);
        }
        renderer.finish(&ends)
    })
}

/// A node of one of a flow's segments, with its inputs as positions among all the flow's nodes.
struct Linked {
    segment: usize,
    node: NodeId,
    inputs: Vec<usize>,
}

/// The nodes of some segments as one list, and where each of the last one's is in that. An input from another of these
/// segments is left out, since its readers can read that one's last node.
fn link(segments: &[Rc<Running>]) -> (Vec<Linked>, Vec<usize>) {
    let mut nodes = Vec::new();
    let mut last_nodes = HashMap::new();
    let mut positions = Vec::<usize>::new();
    for (segment, running) in segments.iter().enumerate() {
        positions.clear();
        for (node, planned) in running.plan.nodes.iter().enumerate() {
            if let NodeOp::Input(Inlet::Segment { id, .. }, _) = &planned.op
                && let Some(last) = last_nodes.get(id)
            {
                positions.push(*last);
                continue;
            }
            nodes.push(Linked {
                segment,
                node,
                inputs: planned.fed_by().iter().map(|input| positions[*input]).collect(),
            });
            positions.push(nodes.len() - 1);
        }
        last_nodes.extend(positions.last().map(|last| (running.id, *last)));
    }
    (nodes, positions)
}

struct Renderer<'s> {
    scope: Scope<'s, Tick>,
    flow: Flow,
    first_tick: Option<Tick>,
    circuit: Circuit<'s>,
    /// For each node so far.
    places: Vec<NodeOutput<'s>>,
    /// The last node that reads each; for an end, one past them all.
    last_readers: Vec<usize>,
    /// The first node after the last exchange.
    last_circuit: usize,
}

/// Where a node's output can be had: between circuits, in the open one, or both.
#[derive(Default)]
struct NodeOutput<'s> {
    stream: Option<Edits<'s>>,
    wire: Option<Wire>,
    /// If the node combines rows, the second input of the Reduce that reads it.
    partials: Option<Edits<'s>>,
}

impl<'s> NodeOutput<'s> {
    /// Its wire in the open circuit, into which it is brought if need be.
    fn wire_in(&mut self, circuit: &mut Circuit<'s>) -> Wire {
        let stream = || self.stream.clone().expect("a node that is still read has a place");
        *self.wire.get_or_insert_with(|| circuit.input(stream()))
    }
}

impl<'s> Renderer<'s> {
    fn node(&mut self, Linked { segment, node, inputs }: &Linked) -> NodeOutput<'s> {
        let running = Rc::clone(&self.flow.segments[*segment]);
        let stream = match &running.plan.nodes[*node].op {
            NodeOp::Input(inlet, _) => {
                let (inbox, output) = self.input();
                self.flow.inputs.push(InletHandle {
                    inlet: inlet.clone(),
                    inbox,
                    segment: *segment,
                    node: *node,
                });
                return output;
            }
            NodeOp::Exchange(slots) => shuffle(self.stream(inputs[0]), slots.clone()),
            NodeOp::Combine(spec) => {
                let [rows, partials] = combine_and_shuffle(self.stream(inputs[0]), spec, &running.context);
                return NodeOutput { stream: Some(rows), wire: None, partials: Some(partials) };
            }
            NodeOp::Broadcast => broadcast(self.stream(inputs[0])),
            _ => {
                let operator = running.operator(*node).expect("every other node has an operator");
                let mut wires = Vec::from_iter(inputs.iter().map(|input| self.wire(*input)));
                if let Some(partials) = self.places[inputs[0]].partials.take() {
                    wires.push(self.circuit.input(partials));
                }
                if let Some((_, staging)) = running.valves.borrow().stagings().find(|(at, _)| at == node) {
                    let (inbox, mut released) = self.input();
                    self.flow.releases.push((*node, inbox));
                    let released = released.wire_in(&mut self.circuit);
                    wires[0] = self.add(staging.clone(), vec![wires[0], released]);
                }
                if let Some(meter) = &running.meters[*node] {
                    wires[0] = self.add(Rc::clone(meter), vec![wires[0]]);
                }
                let tracker = running.trackers[*node].clone();
                let wire = self.circuit.add(Rc::clone(operator), tracker, wires, self.places.len() + 1);
                return NodeOutput { wire: Some(wire), ..NodeOutput::default() };
            }
        };
        NodeOutput { stream: Some(stream), ..NodeOutput::default() }
    }

    /// A new input, for the node that is being rendered.
    fn input(&mut self) -> (Inbox, NodeOutput<'s>) {
        if self.places.len() >= self.last_circuit {
            let (inbox, wire) = self.circuit.inbox();
            (inbox, NodeOutput { wire: Some(wire), ..NodeOutput::default() })
        } else {
            let (handle, stream) = self.scope.new_input();
            (Inbox::Stream(handle), NodeOutput { stream: Some(stream.into()), ..NodeOutput::default() })
        }
    }

    /// Adds an operator for the node that is being rendered to the open circuit.
    fn add(&mut self, operator: SharedOperator, inputs: Vec<Wire>) -> Wire {
        self.circuit.add(operator, None, inputs, self.places.len() + 1)
    }

    /// A node's output in the open circuit.
    fn wire(&mut self, at: usize) -> Wire {
        self.places[at].wire_in(&mut self.circuit)
    }

    /// A node's output as a stream. If it is only in the open circuit, that is closed.
    fn stream(&mut self, wanted: usize) -> Edits<'s> {
        if self.places[wanted].stream.is_none() {
            // Whatever is still to be read must leave the circuit with it.
            let next = self.places.len();
            let mut leaving = Vec::new();
            let mut wires = Vec::new();
            for (at, place) in self.places.iter_mut().enumerate() {
                if let Some(wire) = place.wire.take()
                    && place.stream.is_none()
                    && self.last_readers[at] >= next
                {
                    leaving.push(at);
                    wires.push(wire);
                }
            }
            for (at, stream) in leaving.into_iter().zip(self.close(wires)) {
                self.places[at].stream = Some(stream);
            }
        }
        self.places[wanted].stream.clone().expect("it has just left its circuit")
    }

    fn close(&mut self, outputs: Vec<Wire>) -> Vec<Edits<'s>> {
        let circuit = std::mem::take(&mut self.circuit);
        circuit.build(
            self.scope,
            outputs,
            self.first_tick,
            Rc::clone(&self.flow.frontier),
            Rc::clone(&self.flow.guard),
        )
    }

    fn finish(mut self, ends: &[usize]) -> Flow {
        let collector = Collector { changes: Rc::clone(&self.flow.changes) };
        let wires = ends.iter().map(|end| self.wire(*end)).collect();
        self.add(Rc::new(RefCell::new(collector)), wires);
        self.close(Vec::new());
        self.flow
    }
}
