//! Runs operators that need no exchange between them as one timely operator.
//!
//! Tracking progress costs timely a microsecond or two for each operator and tick, which is more than most
//! of them spend on a small change. Within a circuit, order of addition is all the scheduling there is.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use timely::dataflow::Scope;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::operate::FrontierInterest;

use crate::ops::exchange::Edits;
use crate::ops::operator::{Edit, Operator, Tick};
pub use crate::state::edit::move_edits;

/// An operator that the dataflow runs, and that the worker can read between ticks.
pub type SharedOperator = Rc<RefCell<dyn Operator>>;

/// An input of a circuit, or the output of one of its operators.
pub type Wire = usize;

/// A buffer that a large tick has grown past this many edits is let go.
const KEPT: usize = 2048;

/// Operators, each of which reads only wires that were there before it.
#[derive(Default)]
pub struct Circuit<'scope> {
    inputs: Vec<(Edits<'scope>, Wire)>,
    board: Board,
}

/// A circuit's operators, in the order in which they run, and the buffer of each wire.
#[derive(Default)]
struct Board {
    parts: Vec<WiredOperator>,
    wires: Vec<Buffer>,
}

struct WiredOperator {
    operator: SharedOperator,
    inputs: Vec<Wire>,
    output: Wire,
    /// Whether it has had input since it last settled, or has never settled.
    unsettled: bool,
}

/// The edits on one wire, which wait there until each of its readers has had them.
#[derive(Default)]
struct Buffer {
    edits: Vec<Edit>,
    readers: usize,
    /// How many of them have had these edits.
    served: usize,
}

impl<'scope> Circuit<'scope> {
    /// Brings a stream in.
    pub fn input(&mut self, stream: Edits<'scope>) -> Wire {
        let wire = self.board.new_wire();
        self.inputs.push((stream, wire));
        wire
    }

    /// Adds an operator, and returns its output.
    pub fn add(&mut self, operator: SharedOperator, inputs: Vec<Wire>) -> Wire {
        for wire in &inputs {
            self.board.wires[*wire].readers += 1;
        }
        let output = self.board.new_wire();
        self.board.parts.push(WiredOperator { operator, inputs, output, unsettled: true });
        output
    }

    /// Places it in a dataflow, with a stream for each of `outputs`. New operators have a `first_tick`, which they
    /// settle even if it brings them nothing. Those that have run in another dataflow have none.
    ///
    /// A circuit with no `outputs` ends the dataflow, and keeps `frontier` at the first tick that it has yet to finish.
    pub fn build(
        self,
        scope: Scope<'scope, Tick>,
        outputs: Vec<Wire>,
        first_tick: Option<Tick>,
        frontier: Rc<Cell<Tick>>,
    ) -> Vec<Edits<'scope>> {
        let mut builder = OperatorBuilder::new("circuit".into(), scope);
        let mut board = self.board;
        for part in &mut board.parts {
            part.unsettled = first_tick.is_some();
        }
        let mut inputs = Vec::with_capacity(self.inputs.len());
        for (stream, wire) in self.inputs {
            inputs.push((builder.new_input(stream, Pipeline), wire));
        }
        // Unless it must keep `frontier`, it needs to hear of progress only while it has a tick open.
        if !outputs.is_empty() {
            for port in 0..inputs.len() {
                builder.set_notify_for(port, FrontierInterest::IfCapability);
            }
        }
        let mut handles = Vec::with_capacity(outputs.len());
        let mut streams = Vec::with_capacity(outputs.len());
        for wire in &outputs {
            board.wires[*wire].readers += 1;
            let (handle, stream) = builder.new_output();
            handles.push(handle);
            streams.push(stream);
        }

        builder.build(move |initial| {
            // The tick that has yet to settle. There is only ever one, since ticks do not overlap.
            let mut open = first_tick;
            let mut capabilities: Vec<Capability<Tick>> = match first_tick {
                Some(tick) => initial.iter().map(|output| output.delayed(&tick)).collect(),
                None => Vec::new(),
            };
            move |frontiers| {
                for (input, wire) in &mut inputs {
                    input.for_each(|capability, edits| {
                        if open.is_none() {
                            open = capability.least().copied();
                            for port in 0..outputs.len() {
                                capabilities.extend(capability.retain_least(port));
                            }
                        }
                        move_edits(edits, &mut board.wires[*wire].edits);
                    });
                }
                // The open tick is complete once every input's frontier has passed it.
                let input_ticks = frontiers.iter().filter_map(|input| input.frontier().first().copied());
                let first_open = input_ticks.min().unwrap_or(Tick::MAX);
                let complete = open.take_if(|tick| *tick < first_open);
                let mut has_more = true;
                while has_more {
                    has_more = board.run(complete);
                    for ((handle, wire), capability) in handles.iter_mut().zip(&outputs).zip(&capabilities) {
                        board.wires[*wire].serve(|edits| handle.activate().give(capability, edits));
                    }
                }
                if open.is_none() {
                    capabilities.clear();
                }
                if outputs.is_empty() {
                    frontier.set(first_open);
                }
            }
        });
        streams
    }
}

impl Board {
    fn new_wire(&mut self) -> Wire {
        self.wires.push(Buffer::default());
        self.wires.len() - 1
    }

    /// Has each operator take what is on its wires, and then settle if a tick is `complete`.
    /// Returns whether one has more to give, in which case those after it have yet to settle.
    fn run(&mut self, complete: Option<Tick>) -> bool {
        let mut has_more = false;
        for part in &mut self.parts {
            let (earlier, [output, ..]) = self.wires.split_at_mut(part.output) else {
                unreachable!("a part has a wire")
            };
            let mut operator = part.operator.borrow_mut();
            for (port, wire) in part.inputs.iter().enumerate() {
                part.unsettled |= !earlier[*wire].edits.is_empty();
                earlier[*wire].serve(|edits| operator.absorb(port, edits, &mut output.edits));
            }
            if let Some(tick) = complete
                && part.unsettled
                && !has_more
            {
                operator.settle(tick, &mut output.edits);
                has_more = operator.has_more();
                part.unsettled = has_more;
            }
        }
        has_more
    }
}

impl Buffer {
    /// Gives the edits, if there are any, to one reader: a copy, unless it is the last.
    fn serve(&mut self, read: impl FnOnce(&mut Vec<Edit>)) {
        if self.edits.is_empty() {
            return;
        }
        self.served = (self.served + 1) % self.readers;
        let is_last_reader = self.served == 0;
        if !is_last_reader {
            read(&mut self.edits.clone());
            return;
        }
        read(&mut self.edits);
        self.edits.clear();
        if self.edits.capacity() > KEPT {
            self.edits = Vec::new();
        }
    }
}
