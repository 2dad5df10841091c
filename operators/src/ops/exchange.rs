//! Moves edits between workers.
//!
//! An exchange is one operator, which sorts edits into a message for each worker, and the channel into whichever operator
//! reads those. The channel cannot do it all: timely tracks progress by counting edits in and out, and sorting splits some.

use std::rc::Rc;

use timely::communication::{Pull, Push};
use timely::dataflow::Stream;
use timely::dataflow::channels::Message;
use timely::dataflow::channels::pact::{DistributorPact, ParallelizationContract, Pipeline};
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::generic::{InputHandleCore, Operator};
use timely::dataflow::operators::vec::Broadcast;
use timely::logging::TimelyLogger;
use timely::progress::Stamp;
use timely::progress::operate::FrontierInterest;
use timely::worker::Worker;

use crate::ops::operator::{Context, Edit, Tick};
use crate::ops::reduce::{Combiner, ReduceSpec};
use crate::state::persist::shard_by;
use crate::value::{KeyBuf, Row, SortKey};

/// The most edits in one message, since the buffers between processes grow to hold the largest.
const MOST_IN_A_MESSAGE: usize = 512;

/// A changing set of rows, whose messages may have yet to go to other workers.
#[derive(Clone)]
pub struct Edits<'scope> {
    stream: Stream<'scope, Tick, Vec<Edit>>,
    /// The columns that say which worker a message is for, unless it stays where it is.
    owner: Option<Vec<SortKey>>,
}

impl<'scope> From<Stream<'scope, Tick, Vec<Edit>>> for Edits<'scope> {
    fn from(stream: Stream<'scope, Tick, Vec<Edit>>) -> Self {
        Edits { stream, owner: None }
    }
}

/// The end of a channel at which an operator takes its edits.
pub(crate) type Input = InputHandleCore<Tick, Vec<Edit>, Box<dyn Pull<Message<Tick, Vec<Edit>>>>>;

impl<'scope> Edits<'scope> {
    /// Makes it an input of an operator.
    pub(crate) fn into_input(self, builder: &mut OperatorBuilder<'scope, Tick>) -> Input {
        builder.new_input(self.stream, ToOwners(self.owner))
    }

    /// Its rows, once they are on their workers.
    fn moved(self) -> Stream<'scope, Tick, Vec<Edit>> {
        if self.owner.is_none() {
            return self.stream;
        }
        self.stream.unary(ToOwners(self.owner), "exchange", |_, _| {
            |input, output| input.for_each(|time, edits| output.session(&time).give_container(edits))
        })
    }
}

/// The contract of a channel that takes each message to the worker which owns its rows by some columns, if there are any.
struct ToOwners(Option<Vec<SortKey>>);

impl ParallelizationContract<Tick, Vec<Edit>> for ToOwners {
    type Pusher = Box<dyn Push<Message<Tick, Vec<Edit>>>>;
    type Puller = Box<dyn Pull<Message<Tick, Vec<Edit>>>>;

    fn connect(
        self,
        worker: &Worker,
        id: usize,
        address: Rc<[usize]>,
        logger: Option<TimelyLogger>,
    ) -> (Self::Pusher, Self::Puller) {
        let Some(columns) = self.0 else {
            let (pusher, puller) =
                ParallelizationContract::<Tick, Vec<Edit>>::connect(Pipeline, worker, id, address, logger);
            return (Box::new(pusher), Box::new(puller));
        };
        let router = |workers| Router::new(columns, workers);
        let (pusher, puller) = DistributorPact(router).connect(worker, id, address, logger);
        (Box::new(pusher), Box::new(puller))
    }
}

/// Finds the worker that owns each row.
struct Router {
    columns: Vec<SortKey>,
    keys: KeyBuf,
    /// The next message for each worker. They are empty between calls.
    messages: Vec<Vec<Edit>>,
}

impl Router {
    fn new(columns: Vec<SortKey>, workers: usize) -> Self {
        Router { columns, keys: KeyBuf::default(), messages: vec![Vec::new(); workers] }
    }

    #[inline]
    fn owner_of(&mut self, row: &Row) -> usize {
        // A shard has 32 bits, and dividing those is the quicker.
        (shard_by(row, &self.columns, &mut self.keys) as u32 % self.messages.len() as u32) as usize
    }

    /// Sorts edits into messages that are each for one worker. An edit whose row changes workers is split in two.
    fn sort(&mut self, edits: &mut Vec<Edit>, mut send: impl FnMut(&mut Vec<Edit>)) {
        let room = (2 * edits.len()).min(MOST_IN_A_MESSAGE);
        let mut add = |message: &mut Vec<Edit>, edit: Edit| {
            if message.is_empty() {
                message.reserve_exact(room);
            }
            message.push(edit);
            if message.len() == MOST_IN_A_MESSAGE {
                send(&mut std::mem::take(message));
            }
        };
        for edit in edits.drain(..) {
            let from = edit.old.as_ref().map(|row| self.owner_of(row));
            let to = edit.new.as_ref().map(|row| self.owner_of(row));
            match (from, to) {
                (Some(from), Some(to)) if from != to => {
                    add(&mut self.messages[from], Edit { old: edit.old, new: None });
                    add(&mut self.messages[to], Edit { old: None, new: edit.new });
                }
                _ => add(&mut self.messages[from.or(to).expect("an edit has a row")], edit),
            }
        }
        for message in self.messages.iter_mut().filter(|message| !message.is_empty()) {
            send(&mut std::mem::take(message));
        }
    }
}

/// Delivers messages that have been sorted.
impl Distributor<Vec<Edit>> for Router {
    fn partition<T: Clone, P: Push<Message<T, Vec<Edit>>>>(
        &mut self,
        message: &mut Vec<Edit>,
        stamp: &Stamp<T>,
        pushers: &mut [P],
    ) {
        let Some((row, _)) = message.iter().flat_map(Edit::sides).next() else { return };
        let worker = self.owner_of(row);
        Message::push_at(message, stamp.clone(), &mut pushers[worker]);
    }

    fn flush<T: Clone, P: Push<Message<T, Vec<Edit>>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}

/// Sends each row to the worker that owns its values in `columns`, or to the first if there are no columns.
/// An edit whose row changes workers is split in two.
pub fn shuffle(edits: Edits<'_>, columns: Vec<usize>) -> Edits<'_> {
    let [shuffled] = divide_and_shuffle(edits, [columns], |edits| [std::mem::take(edits)]);
    shuffled
}

/// Sends rows to the workers of their groups, as the two inputs of a Reduce: most as they are, and those of hot groups
/// as partials.
pub fn combine_and_shuffle<'s>(edits: Edits<'s>, spec: &ReduceSpec, context: &Context) -> [Edits<'s>; 2] {
    let mut combiner = Combiner::new(spec.clone(), context);
    divide_and_shuffle(edits, [spec.keys.clone(), (0..spec.keys.len()).collect()], move |edits| {
        let partials = combiner.combine(edits);
        [std::mem::take(edits), partials]
    })
}

/// Has `divide` make some parts of each batch of edits, and sends each part to the workers by its own columns.
fn divide_and_shuffle<const PARTS: usize>(
    edits: Edits<'_>,
    columns: [Vec<usize>; PARTS],
    mut divide: impl FnMut(&mut Vec<Edit>) -> [Vec<Edit>; PARTS] + 'static,
) -> [Edits<'_>; PARTS] {
    let scope = edits.stream.scope();
    let mut builder = OperatorBuilder::new("shuffle".into(), scope);
    let mut input = edits.into_input(&mut builder);
    builder.set_notify_for(0, FrontierInterest::Never);
    let mut outputs = Vec::new();
    let parts = columns.map(|columns| {
        let columns = Vec::from_iter(columns.into_iter().map(SortKey::ascending));
        let (output, stream) = builder.new_output();
        outputs.push((output, Router::new(columns.clone(), scope.peers())));
        Edits { stream, owner: Some(columns) }
    });
    builder.build(move |_| {
        move |_| {
            input.for_each(|capability, edits| {
                for (mut part, (output, router)) in divide(edits).into_iter().zip(&mut outputs) {
                    let mut output = output.activate();
                    router.sort(&mut part, |message| output.give(&capability, message));
                }
            });
        }
    });
    parts
}

/// Sends every edit to every worker.
pub fn broadcast(edits: Edits<'_>) -> Edits<'_> {
    edits.moved().broadcast().into()
}
