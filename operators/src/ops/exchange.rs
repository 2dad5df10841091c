//! Moves edits between workers.

use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Exchange;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::{Broadcast, Map};
use timely::progress::operate::FrontierInterest;

use crate::ops::operator::{Context, Edit, Tick};
use crate::ops::reduce::{Combiner, ReduceSpec};
use crate::state::hash::shard_of;
use crate::value::{KeyBuf, Row};

/// A changing set of rows.
pub type Edits<'scope> = Stream<'scope, Tick, Vec<Edit>>;

/// Sends each row to the worker that owns its values in `columns`, or to the first if there are no columns.
/// An edit that changes those values is split in two.
pub fn shuffle(edits: Edits<'_>, columns: Vec<usize>) -> Edits<'_> {
    if columns.is_empty() {
        return edits.exchange(|_| 0);
    }
    let mut keys = KeyBuf::default();
    let mut shard = move |row: &Row| {
        let mut reader = row.reader();
        shard_of(keys.encode(columns.iter().map(|at| reader.get(*at))))
    };
    let addressed = edits.flat_map(move |edit: Edit| edit.split_by(&mut shard));
    addressed.exchange(|(shard, _)| *shard).map(|(_, edit)| edit)
}

/// Sends rows to the workers of their groups, as the two inputs of a Reduce: most as they are, and those of hot groups
/// as partials.
pub fn combine_and_shuffle<'s>(edits: Edits<'s>, spec: &ReduceSpec, context: &Context) -> [Edits<'s>; 2] {
    let mut combiner = Combiner::new(spec.clone(), context);
    let mut builder = OperatorBuilder::new("combine".into(), edits.scope());
    let mut input = builder.new_input(edits, Pipeline);
    builder.set_notify_for(0, FrontierInterest::Never);
    let (mut rows_out, rows) = builder.new_output();
    let (mut partials_out, partials) = builder.new_output();
    builder.build(move |_| {
        move |_| {
            input.for_each(|capability, edits| {
                let mut partials = combiner.combine(edits);
                for (output, edits) in [(&mut rows_out, edits), (&mut partials_out, &mut partials)] {
                    if !edits.is_empty() {
                        output.activate().give(&capability, edits);
                    }
                }
            });
        }
    });
    [shuffle(rows, spec.keys.clone()), shuffle(partials, (0..spec.keys.len()).collect())]
}

/// Sends every edit to every worker.
pub fn broadcast(edits: Edits<'_>) -> Edits<'_> {
    edits.broadcast()
}
