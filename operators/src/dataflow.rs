//! Places an [`Operator`] in a timely dataflow.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::quality::FixedState;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Capability, Exchange};
use timely::progress::operate::FrontierInterest;

use crate::operator::{Edit, Operator, Tick};
use crate::value::Row;

/// A changing set of rows.
pub type Edits<'scope> = Stream<'scope, Tick, Vec<Edit>>;

/// An operator that the dataflow runs, and that the worker can read between ticks.
pub type Shared = Rc<RefCell<dyn Operator>>;

/// Runs an operator over its inputs, from the tick `start` on.
pub fn attach<'scope>(operator: Shared, inputs: Vec<Edits<'scope>>, start: Tick) -> Edits<'scope> {
    let settles = operator.borrow().settles();
    let mut builder = OperatorBuilder::new("tallyflow".into(), inputs[0].scope());
    let mut inputs: Vec<_> = inputs.into_iter().map(|input| builder.new_input(input, Pipeline)).collect();
    for port in 0..inputs.len() {
        builder.set_notify_for(
            port,
            if settles { FrontierInterest::IfCapability } else { FrontierInterest::Never },
        );
    }
    let (mut output, stream) = builder.new_output();

    builder.build(move |capabilities| {
        // The tick that has yet to settle. There is only ever one, since ticks do not overlap.
        let mut open: Option<Capability<Tick>> = settles.then(|| capabilities[0].delayed(&start));
        let mut out = Vec::new();
        move |frontiers| {
            let (mut operator, mut output) = (operator.borrow_mut(), output.activate());
            for (port, input) in inputs.iter_mut().enumerate() {
                input.for_each(|capability, edits| {
                    operator.absorb(port, edits, &mut out);
                    output.give(&capability, &mut out);
                    out.clear();
                    if settles && open.is_none() {
                        open = capability.retain_least(0);
                    }
                });
            }
            let complete =
                |tick: &mut Capability<Tick>| frontiers.iter().all(|input| !input.less_equal(tick.time()));
            if let Some(tick) = open.take_if(complete) {
                operator.settle(*tick.time(), &mut out);
                output.give(&tick, &mut out);
                out.clear();
            }
        }
    });
    stream
}

/// The number that picks the worker for a key. It is stable only within one build, so never store it.
#[inline]
pub fn shard_of(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

/// Sends each row to the worker that `shard` picks. An edit that moves between workers is split in two.
pub fn shuffle<'scope>(edits: Edits<'scope>, mut shard: impl FnMut(&Row) -> u64 + 'static) -> Edits<'scope> {
    if edits.scope().peers() == 1 {
        return edits;
    }
    let addressed = edits.flat_map(move |edit: Edit| {
        match (edit.old.as_ref().map(&mut shard), edit.new.as_ref().map(&mut shard)) {
            (Some(from), Some(to)) if from == to => [Some((to, edit)), None],
            (from, to) => [from.zip(edit.old.map(Edit::remove)), to.zip(edit.new.map(Edit::add))],
        }
        .into_iter()
        .flatten()
    });
    addressed.exchange(|(shard, _)| *shard).map(|(_, edit)| edit)
}

/// Sends every edit to the first worker.
pub fn gather(edits: Edits<'_>) -> Edits<'_> {
    if edits.scope().peers() == 1 { edits } else { edits.exchange(|_| 0) }
}

/// Sends every edit to every worker.
pub fn broadcast(edits: Edits<'_>) -> Edits<'_> {
    use timely::dataflow::operators::vec::Broadcast;
    if edits.scope().peers() == 1 { edits } else { edits.broadcast() }
}
