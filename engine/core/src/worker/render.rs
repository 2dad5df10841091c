//! Renders a plan as a timely dataflow on one worker.

use std::cell::RefCell;
use std::rc::Rc;

use tallyflow_operators::cells::Cells;
use tallyflow_operators::dataflow::{Edits, Shared, attach, broadcast, gather, shuffle};
use tallyflow_operators::map::Map;
use tallyflow_operators::operator::{Context, Edit, Operator, Tick};
use tallyflow_operators::reduce::Reduce;
use tallyflow_operators::take::{Role, Take};
use tallyflow_operators::value::Row;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Input as _;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::{InputHandleVec, Scope};
use timely::worker::Worker;

use crate::plan::{Dataflow, Name, NodeOp};

/// The handles by which a worker drives a dataflow.
pub(super) struct Rendered {
    pub id: usize,
    pub inputs: Vec<Input>,
    pub operators: Vec<Shared>,
    /// The operator that gives the view's rows, unless they come straight from its input.
    pub last: Option<Shared>,
    pub outflow: Rc<RefCell<Outflow>>,
}

pub(super) struct Input {
    pub source: Name,
    pub is_scalars: bool,
    pub handle: InputHandleVec<Tick, Edit>,
}

/// What has come out of a dataflow on this worker.
#[derive(Default)]
pub(super) struct Outflow {
    pub edits: Vec<Edit>,
    pub scalars: Option<Row>,
    /// The first tick that some worker has yet to finish.
    pub frontier: Tick,
}

pub(super) fn render(worker: &mut Worker, plan: &Dataflow, start: Tick, context: &Context) -> Rendered {
    let id = worker.next_dataflow_index();
    let rendered =
        Rendered { id, inputs: Vec::new(), operators: Vec::new(), last: None, outflow: Rc::default() };
    let mut renderer = Renderer { rendered, start, context };
    worker.dataflow(|scope| {
        let mut streams: Vec<Edits<'_>> = Vec::new();
        for (at, node) in plan.nodes.iter().enumerate() {
            let inputs = node.inputs.iter().map(|input| streams[*input].clone()).collect();
            streams.push(renderer.node(scope, &node.op, inputs));
            if at == plan.rows && !node.inputs.is_empty() {
                renderer.rendered.last = renderer.rendered.operators.last().cloned();
            }
        }
        drain(scope, plan, streams, Rc::clone(&renderer.rendered.outflow));
    });
    renderer.rendered
}

struct Renderer<'a> {
    rendered: Rendered,
    start: Tick,
    context: &'a Context,
}

impl Renderer<'_> {
    fn node<'s>(&mut self, scope: Scope<'s, Tick>, op: &NodeOp, mut inputs: Vec<Edits<'s>>) -> Edits<'s> {
        match op {
            NodeOp::Rows(source) | NodeOp::Scalars(source) => {
                let (handle, stream) = scope.new_input();
                let is_scalars = matches!(op, NodeOp::Scalars(_));
                self.rendered.inputs.push(Input { source: source.clone(), is_scalars, handle });
                stream
            }
            NodeOp::Map(spec) => self.attach(Map::new(spec.clone(), self.context), inputs),
            NodeOp::Cells(spec) => {
                self.attach(Cells::new(spec.clone(), inputs.len() > 1, self.context), inputs)
            }
            NodeOp::Broadcast => broadcast(inputs.remove(0)),
            NodeOp::Reduce(spec) => {
                let rows = inputs.remove(0);
                let grouped =
                    if spec.keys.is_empty() { gather(rows) } else { shuffle(rows, spec.sharding()) };
                self.attach(Reduce::new(spec.clone(), scope.index() == 0, self.context), vec![grouped])
            }
            NodeOp::Take(spec) if scope.peers() > 1 && spec.limit != usize::MAX => {
                let shortlists = self.attach(Take::new(spec.clone(), Role::Shortlist), inputs);
                self.attach(Take::new(spec.clone(), Role::Final), vec![gather(shortlists)])
            }
            NodeOp::Take(spec) => {
                self.attach(Take::new(spec.clone(), Role::Alone), vec![gather(inputs.remove(0))])
            }
        }
    }

    fn attach<'s>(&mut self, operator: impl Operator, inputs: Vec<Edits<'s>>) -> Edits<'s> {
        let operator: Shared = Rc::new(RefCell::new(operator));
        self.rendered.operators.push(Rc::clone(&operator));
        attach(operator, inputs, self.start)
    }
}

/// Ends a dataflow. It waits for every node that nothing reads too, since those may still find errors.
fn drain<'s>(
    scope: Scope<'s, Tick>,
    plan: &Dataflow,
    streams: Vec<Edits<'s>>,
    outflow: Rc<RefCell<Outflow>>,
) {
    let (rows, scalars) = (plan.rows, plan.scalars);
    let is_end = |at: usize| {
        at == rows || Some(at) == scalars || plan.nodes.iter().all(|node| !node.inputs.contains(&at))
    };
    let mut builder = OperatorBuilder::new("outflow".into(), scope);
    let ends = streams.into_iter().enumerate().filter(|(at, _)| is_end(*at));
    let mut ends: Vec<_> = ends.map(|(at, stream)| (at, builder.new_input(stream, Pipeline))).collect();
    builder.build(move |_| {
        move |frontiers| {
            let mut outflow = outflow.borrow_mut();
            for (at, input) in &mut ends {
                input.for_each(|_, edits| match *at {
                    at if at == rows && outflow.edits.is_empty() => std::mem::swap(&mut outflow.edits, edits),
                    at if at == rows => outflow.edits.append(edits),
                    at if Some(at) == scalars => {
                        outflow.scalars = edits.pop().map(|edit| edit.new.unwrap_or_default())
                    }
                    _ => {}
                });
            }
            let open = frontiers.iter().filter_map(|input| input.frontier().first().copied());
            outflow.frontier = open.min().unwrap_or(Tick::MAX);
        }
    });
}
