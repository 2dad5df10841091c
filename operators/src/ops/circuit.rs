//! Runs operators that need no exchange between them as one timely operator.
//!
//! Tracking progress costs timely a microsecond or two for each operator and tick, which is more than most
//! of them spend on a small change. Within a circuit, order of addition is all the scheduling there is.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use timely::dataflow::Scope;

use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::operate::FrontierInterest;

use crate::ops::exchange::Edits;
use crate::ops::guard::Guard;
use crate::ops::inbox::{Inbox, Queue, Sender, Waker};
use crate::ops::operator::{Edit, HeapSize, Operator, Tick};
pub use crate::state::edit::{copy_warm, drop_cold, move_edits};
use crate::state::tracker::SharedTracker;
use crate::value::allowance;

/// An operator that the dataflow runs, and that the worker can read between ticks.
pub type SharedOperator = Rc<RefCell<dyn Operator>>;

/// An input of a circuit, or the output of one of its operators.
pub type Wire = usize;

/// A buffer that a large tick has grown past this many edits is let go.
const KEPT: usize = 2048;

/// The most edits that an operator is given at once.
const MOST_ABSORBED: usize = 16_384;

/// Operators, each of which reads only wires that were there before it.
#[derive(Default)]
pub struct Circuit<'scope> {
    inputs: Vec<(Edits<'scope>, Wire)>,
    queues: Vec<(Rc<Queue>, Wire)>,
    waker: Rc<Waker>,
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
    /// What the guard knows it by.
    label: usize,
    /// What follows the changes to its state.
    tracker: Option<SharedTracker>,
    /// Its [`Operator::bytes_to_settle`], and what that comes to for the edits that it has waiting.
    bytes_to_settle: usize,
    waiting: usize,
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

    /// Adds an input that the worker hands its edits to directly. The circuit must then have no outputs.
    pub fn inbox(&mut self) -> (Inbox, Wire) {
        let (queue, wire) = (Rc::<Queue>::default(), self.board.new_wire());
        self.queues.push((Rc::clone(&queue), wire));
        (Inbox::Direct(Sender::new(queue, Rc::clone(&self.waker))), wire)
    }

    /// Adds an operator, and returns its output. A guard that stops at it gives its `label`.
    pub fn add(
        &mut self,
        operator: SharedOperator,
        tracker: Option<SharedTracker>,
        inputs: Vec<Wire>,
        label: usize,
    ) -> Wire {
        for wire in &inputs {
            self.board.wires[*wire].readers += 1;
        }
        let output = self.board.new_wire();
        let bytes_to_settle = operator.borrow().bytes_to_settle();
        let part = WiredOperator {
            operator,
            inputs,
            output,
            unsettled: true,
            label,
            tracker,
            bytes_to_settle,
            waiting: 0,
        };
        self.board.parts.push(part);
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
        guard: Rc<Guard>,
    ) -> Vec<Edits<'scope>> {
        let mut builder = OperatorBuilder::new("circuit".into(), scope);
        let Circuit { inputs: incoming, queues, waker, mut board } = self;
        assert!(
            queues.is_empty() || outputs.is_empty(),
            "timely must hear of whatever can lead to an output"
        );
        waker.activator.get_or_init(|| scope.activator_for(builder.operator_info().address));
        for part in &mut board.parts {
            part.unsettled = first_tick.is_some();
        }
        let mut inputs = Vec::with_capacity(incoming.len());
        for (stream, wire) in incoming {
            inputs.push((stream.into_input(&mut builder), wire));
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
            streams.push(stream.into());
        }

        builder.build_reschedule(move |initial| {
            // The tick that has yet to settle. There is only ever one, since ticks do not overlap.
            let mut open = first_tick;
            let mut capabilities: Vec<Capability<Tick>> = match first_tick {
                Some(tick) => initial.iter().map(|output| output.delayed(&tick)).collect(),
                None => Vec::new(),
            };
            move |frontiers| {
                waker.is_woken.set(false);
                for (queue, wire) in &queues {
                    let tick = queue.take(&mut board.wires[*wire].edits);
                    open = open.or(tick);
                }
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
                let first_queued =
                    queues.iter().map(|(queue, _)| queue.frontier()).min().unwrap_or(Tick::MAX);
                let first_open = input_ticks.fold(first_queued, Tick::min);
                let complete = open.take_if(|tick| *tick < first_open);
                let mut has_more = true;
                while has_more {
                    has_more = board.run(complete, &guard);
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
                // Timely knows nothing of the queues, and must keep it until they have ended.
                first_queued < Tick::MAX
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
    fn run(&mut self, complete: Option<Tick>, guard: &Guard) -> bool {
        let mut has_more = false;
        for part in &mut self.parts {
            let (earlier, [output, ..]) = self.wires.split_at_mut(part.output) else {
                unreachable!("a part has a wire")
            };
            for port in 0..part.inputs.len() {
                earlier[part.inputs[port]].serve(|edits| part.absorb(port, edits, &mut output.edits, guard));
            }
            if let Some(tick) = complete
                && part.unsettled
                && !has_more
            {
                has_more = part.settle(tick, &mut output.edits, guard);
            }
            if guard.stopped_at().is_some() {
                output.edits = Vec::new();
            }
        }
        has_more
    }
}

impl WiredOperator {
    #[inline]
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>, guard: &Guard) {
        if edits.len() > MOST_ABSORBED {
            return self.absorb_in_parts(port, std::mem::take(edits), out, guard);
        }
        self.unsettled = true;
        if self.bytes_to_settle > 0 {
            let long_rows: usize = edits.iter().map(|edit| edit.new.heap_size()).sum();
            let bytes = edits.len() * self.bytes_to_settle + long_rows;
            self.waiting += bytes;
            guard.note_waiting(bytes as isize);
        }
        self.track(port, edits, false);
        let taken = edits.len();
        self.run_guarded(taken, out, guard, |operator, out| operator.absorb(port, edits, out));
    }

    /// Lets the guard look between one part and the next.
    #[cold]
    fn absorb_in_parts(&mut self, port: usize, edits: Vec<Edit>, out: &mut Vec<Edit>, guard: &Guard) {
        let mut edits = edits.into_iter();
        while edits.len() > 0 {
            self.absorb(port, &mut edits.by_ref().take(MOST_ABSORBED).collect(), out, guard);
        }
    }

    /// Returns whether it has more to give.
    #[inline]
    fn settle(&mut self, tick: Tick, out: &mut Vec<Edit>, guard: &Guard) -> bool {
        guard.note_waiting(-(std::mem::take(&mut self.waiting) as isize));
        let mut has_more = false;
        self.run_guarded(0, out, guard, |operator, out| {
            operator.settle(tick, out);
            has_more = operator.has_more();
        });
        self.track(0, out, true);
        self.unsettled = has_more;
        has_more
    }

    /// Tells its tracker of its input or its output, if that is what its state follows.
    #[inline]
    fn track(&self, port: usize, edits: &[Edit], is_output: bool) {
        if let Some(tracker) = self.tracker.as_ref().filter(|tracker| tracker.borrow().is_following())
            && let Some(state) = self.operator.borrow_mut().state()
            && state.body_is_output() == is_output
        {
            tracker.borrow_mut().follow(state, port, edits);
        }
    }

    /// Has the operator do some work on so many edits, within its allowance, unless the dataflow has been stopped.
    #[inline]
    fn run_guarded(
        &self,
        taken: usize,
        out: &mut Vec<Edit>,
        guard: &Guard,
        work: impl FnOnce(&mut dyn Operator, &mut Vec<Edit>),
    ) {
        if guard.stopped_at().is_some() {
            return;
        }
        let given = out.len();
        let made = allowance::within(guard.allowance(), || work(&mut *self.operator.borrow_mut(), out));
        match made {
            Some(made) => guard.note_traffic(self.label, taken + out.len().saturating_sub(given), made),
            None => guard.stop(self.label),
        }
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
