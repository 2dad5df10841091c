//! Renders a plan as a timely dataflow on one worker.
//!
//! Nodes go into one circuit until rows must change workers, which closes it and starts the next.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tallyflow_operators::ops::cells::Cells;
use tallyflow_operators::ops::circuit::{Circuit, Shared, Wire, move_edits};
use tallyflow_operators::ops::exchange::{Edits, broadcast, shuffle};
use tallyflow_operators::ops::flatten::Flatten;
use tallyflow_operators::ops::gate::Gate;
use tallyflow_operators::ops::join::{Join, StreamAsOfJoin};
use tallyflow_operators::ops::map::Map;
use tallyflow_operators::ops::operator::{Context, Edit, Measure, Operator, Tick};
use tallyflow_operators::ops::pair::Pair;
use tallyflow_operators::ops::reduce::{Reduce, TumblingAggregate};
use tallyflow_operators::ops::take::{Role, Take};
use tallyflow_operators::ops::union::Union;
use tallyflow_operators::ops::watermark_buffer::WatermarkBuffer;
use tallyflow_operators::ops::window::{StreamWindow, Window};
use tallyflow_operators::state::index::Index;
use tallyflow_operators::value::{Row, SortKey};
use timely::dataflow::operators::Input as _;
use timely::dataflow::{InputHandleVec, Scope};
use timely::worker::Worker;

use crate::plan::{Dataflow, Inlet, NodeId, NodeOp, SharedIndex};

/// The handles by which a worker drives a dataflow.
#[derive(Default)]
pub(super) struct Rendered {
    pub id: usize,
    pub inputs: Vec<(Inlet, InputHandleVec<Tick, Edit>)>,
    pub operators: Vec<Shared>,
    /// The operator that gives the view's rows, unless they come straight from its input.
    pub last: Option<Shared>,
    pub outflow: Rc<RefCell<Changes>>,
    /// The first tick that is not finished.
    pub frontier: Rc<Cell<Tick>>,
}

/// How a dataset or a view has changed on this worker.
#[derive(Default)]
pub(super) struct Changes {
    pub edits: Vec<Edit>,
    /// The new row of each set that moved.
    pub scalars: Vec<(usize, Row)>,
}

/// It ends a dataflow. Its inputs are the plan's [`ends`].
struct Outflow {
    changes: Rc<RefCell<Changes>>,
}

impl Operator for Outflow {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        let mut changes = self.changes.borrow_mut();
        match port {
            0 => move_edits(edits, &mut changes.edits),
            _ => changes.scalars.extend(edits.pop().map(|edit| (port - 1, edit.new.unwrap_or_default()))),
        }
    }

    fn measure(&self, _sites: &mut [Measure]) {}
}

/// `shared` gives the operator that has a shared index's rows.
pub(super) fn render(
    worker: &mut Worker,
    plan: &Dataflow,
    start: Tick,
    context: &Context,
    shared: &dyn Fn(&SharedIndex) -> Shared,
) -> Rendered {
    let rendered = Rendered { id: worker.next_dataflow_index(), ..Rendered::default() };

    worker.dataflow(|scope| {
        let mut renderer = Renderer {
            scope,
            plan,
            start,
            context,
            shared,
            rendered,
            circuit: Circuit::default(),
            places: Vec::new(),
            last_readers: last_readers(plan),
            next_reader: 0,
        };
        (0..plan.nodes.len()).for_each(|at| renderer.node(at));
        renderer.finish()
    })
}

/// The nodes that give a view's rows, and then each set of its scalars. Every other node leads to one of them.
fn ends(plan: &Dataflow) -> impl Iterator<Item = NodeId> {
    [plan.rows].into_iter().chain(plan.scalars.iter().copied())
}

/// The last node that reads each; for an end, past them all.
fn last_readers(plan: &Dataflow) -> Vec<NodeId> {
    let mut last_readers = vec![0; plan.nodes.len()];
    for (at, node) in plan.nodes.iter().enumerate() {
        node.inputs.iter().for_each(|input| last_readers[*input] = at);
    }
    ends(plan).for_each(|end| last_readers[end] = plan.nodes.len());
    last_readers
}

fn columns(keys: &[SortKey]) -> Vec<usize> {
    keys.iter().map(|key| key.column).collect()
}

struct Renderer<'a, 's> {
    scope: Scope<'s, Tick>,
    plan: &'a Dataflow,
    start: Tick,
    context: &'a Context,
    shared: &'a dyn Fn(&SharedIndex) -> Shared,
    rendered: Rendered,
    circuit: Circuit<'s>,
    /// For each node so far.
    places: Vec<Place<'s>>,
    last_readers: Vec<NodeId>,
    /// The first node that has yet to take its inputs.
    next_reader: NodeId,
}

/// Where a node's output can be had: between circuits, in the open one, or both.
#[derive(Default)]
struct Place<'s> {
    stream: Option<Edits<'s>>,
    wire: Option<Wire>,
    /// The operator that gives it.
    operator: Option<Shared>,
}

impl<'s> Renderer<'_, 's> {
    fn node(&mut self, at: NodeId) {
        let (node, context) = (&self.plan.nodes[at], self.context);
        self.places.push(Place::default());
        self.next_reader = at;
        match &node.op {
            NodeOp::Input(inlet) => {
                let (handle, stream) = self.scope.new_input();
                self.rendered.inputs.push((inlet.clone(), handle));
                let operator =
                    if let Inlet::Index(index, _) = inlet { Some((self.shared)(index)) } else { None };
                self.places[at] = Place { stream: Some(stream), wire: None, operator };
            }
            NodeOp::Index(spec) => {
                let rows = self.exchanged(node.inputs[0], columns(&spec.keys));
                self.add(at, Index::new(spec.clone()), vec![rows]);
            }
            NodeOp::Join(spec) => {
                self.local(
                    at,
                    Join::new(spec.clone(), [0, 1].map(|side| self.operator(node.inputs[side])), context),
                );
                self.pair(at, &spec.identity);
            }
            NodeOp::Gate(spec) => {
                let inputs = self.inputs(at, [(1, columns(&spec.asked))]);
                self.add(at, Gate::new(spec.clone(), self.operator(node.inputs[0])), inputs);
            }
            NodeOp::Flatten(spec) => self.local(at, Flatten::new(spec.clone(), context)),
            NodeOp::Union(site) => self.local(at, Union::new(*site)),
            NodeOp::Map(spec) => self.local(at, Map::new(spec.clone(), context)),
            NodeOp::Cells(spec) => self.local(at, Cells::new(spec.clone(), node.inputs.len() > 1, context)),
            NodeOp::Broadcast if self.scope.peers() == 1 => {
                self.places[at].wire = Some(self.wire(node.inputs[0]))
            }
            NodeOp::Broadcast => self.places[at].stream = Some(broadcast(self.stream(node.inputs[0]))),
            NodeOp::Reduce(spec) => {
                let rows = self.exchanged(node.inputs[0], spec.keys.clone());
                self.add(at, Reduce::new(spec.clone(), self.scope.index() == 0, context), vec![rows]);
            }
            NodeOp::Take(spec)
                if self.scope.peers() > 1 && spec.partition.is_empty() && spec.limit != usize::MAX =>
            {
                self.local(at, Take::new(spec.clone(), Role::Shortlist));
                let rows = self.exchanged(at, Vec::new());
                self.add(at, Take::new(spec.clone(), Role::Final), vec![rows]);
            }
            NodeOp::Take(spec) => {
                self.partitioned(at, Take::new(spec.clone(), Role::Alone), &spec.partition, &spec.identity)
            }
            NodeOp::Window(spec) => {
                self.partitioned(at, Window::new(spec.clone(), context), &spec.partition, &spec.identity)
            }
            NodeOp::WatermarkBuffer(column, site) => self.local(at, WatermarkBuffer::new(*column, *site)),
            NodeOp::TumblingAggregate(spec, bucket) => {
                let inputs = self.inputs(at, [(0, spec.keys.clone())]);
                self.add(at, TumblingAggregate::new(spec.clone(), *bucket, context), inputs);
            }
            NodeOp::StreamWindow(spec) => {
                let inputs = self.inputs(at, [(0, columns(&spec.partition))]);
                self.add(at, StreamWindow::new(spec.clone(), context), inputs);
            }
            NodeOp::StreamAsOfJoin(spec) => {
                let inputs = self.inputs(at, [0, 1].map(|side| (side, columns(&spec.sides[side].keys))));
                self.add(at, StreamAsOfJoin::new(spec.clone(), context), inputs);
            }
        }
    }

    /// A node's inputs, with those at some ports exchanged by these columns.
    fn inputs<const N: usize>(&mut self, at: NodeId, keyed: [(usize, Vec<usize>); N]) -> Vec<Wire> {
        let inputs = &self.plan.nodes[at].inputs;
        // An exchange may close the circuit, which must happen before any wire is taken.
        if self.scope.peers() > 1 {
            keyed.iter().for_each(|(port, _)| drop(self.stream(inputs[*port])));
        }
        let wires =
            inputs.iter().enumerate().map(|(port, input)| match keyed.iter().find(|keyed| keyed.0 == port) {
                Some((_, columns)) => self.exchanged(*input, columns.clone()),
                None => self.wire(*input),
            });
        wires.collect()
    }

    /// Renders a node as an operator that has each partition on one worker.
    fn partitioned(
        &mut self,
        at: NodeId,
        operator: impl Operator,
        partition: &[SortKey],
        identity: &[SortKey],
    ) {
        let rows = self.exchanged(self.plan.nodes[at].inputs[0], columns(partition));
        self.add(at, operator, vec![rows]);
        if partition.iter().any(|key| !identity.contains(key)) {
            self.pair(at, identity);
        }
    }

    /// Follows a node from which the halves of an edit may leave on different workers.
    fn pair(&mut self, at: NodeId, identity: &[SortKey]) {
        if self.scope.peers() > 1 {
            let halves = self.exchanged(at, columns(identity));
            self.add(at, Pair::new(identity.to_vec()), vec![halves]);
        }
    }

    /// Renders a node as an operator that takes its inputs where they are.
    fn local(&mut self, at: NodeId, operator: impl Operator) {
        let inputs = self.inputs(at, []);
        self.add(at, operator, inputs);
    }

    fn add(&mut self, at: NodeId, operator: impl Operator, inputs: Vec<Wire>) {
        let operator: Shared = Rc::new(RefCell::new(operator));
        self.rendered.operators.push(Rc::clone(&operator));
        if at == self.plan.rows {
            self.rendered.last = Some(Rc::clone(&operator));
        }
        self.next_reader = at + 1;
        let wire = self.circuit.add(Rc::clone(&operator), inputs);
        self.places[at] = Place { stream: None, wire: Some(wire), operator: Some(operator) };
    }

    fn operator(&self, at: NodeId) -> Shared {
        self.places[at].operator.clone().expect("a node that is read by key has an operator")
    }

    /// A node's output, with each row on the worker that owns its values in `columns`.
    fn exchanged(&mut self, at: NodeId, columns: Vec<usize>) -> Wire {
        if self.scope.peers() == 1 {
            return self.wire(at);
        }
        let routed = shuffle(self.stream(at), columns);
        self.circuit.input(routed)
    }

    fn wire(&mut self, at: NodeId) -> Wire {
        let Place { stream, wire, .. } = &mut self.places[at];
        *wire.get_or_insert_with(|| {
            self.circuit.input(stream.clone().expect("a node that is still read has a place"))
        })
    }

    /// A node's output as a stream. If it is only in the open circuit, that is closed.
    fn stream(&mut self, wanted: NodeId) -> Edits<'s> {
        if self.places[wanted].stream.is_none() {
            let is_needed = |at: &NodeId| *at == wanted || self.last_readers[*at] >= self.next_reader;
            let inside =
                (0..self.places.len()).filter(|at| self.places[*at].stream.is_none()).filter(is_needed);
            let (nodes, wires): (Vec<_>, _) =
                inside.filter_map(|at| Some((at, self.places[at].wire?))).unzip();
            let streams = self.close(wires);
            self.places.iter_mut().for_each(|place| place.wire = None);
            nodes.into_iter().zip(streams).for_each(|(at, stream)| self.places[at].stream = Some(stream));
        }
        self.places[wanted].stream.clone().expect("it has just left its circuit")
    }

    fn close(&mut self, outputs: Vec<Wire>) -> Vec<Edits<'s>> {
        std::mem::take(&mut self.circuit).build(
            self.scope,
            outputs,
            self.start,
            Rc::clone(&self.rendered.frontier),
        )
    }

    fn finish(mut self) -> Rendered {
        let outflow = Outflow { changes: Rc::clone(&self.rendered.outflow) };
        let ends = ends(self.plan).map(|at| self.wire(at)).collect();
        self.circuit.add(Rc::new(RefCell::new(outflow)), ends);
        self.close(Vec::new());
        self.rendered
    }
}
