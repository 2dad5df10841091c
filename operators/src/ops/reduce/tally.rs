//! One aggregate of one group, outside any Reduce: what a window's frame is, as rows enter and leave it.

use super::group::{Accumulators, AggregateState, AggregateStates};
use super::layout::AggregateLayout;
use super::{Aggregate, OnFault, ReduceSpec};
use crate::ops::operator::Context;
use crate::value::fault::Fault;
use crate::value::{Datums, Row, RowBuf, SortKey};

/// Makes tallies, and works on them.
pub(crate) struct Tallier {
    recipe: AggregateLayout,
    packer: RowBuf,
}

/// The state of the aggregate over some rows.
pub(crate) struct Tally(pub(super) Accumulators, pub(super) AggregateStates);

impl Tallier {
    /// For an aggregate of rows that are in this order.
    pub fn new(aggregate: Aggregate, order: &[SortKey], context: &Context) -> Self {
        let spec = ReduceSpec {
            keys: Vec::new(),
            keys_have_one_form: true,
            order: if aggregate.function.follows_row_order() { order.to_vec() } else { Vec::new() },
            aggregates: vec![aggregate],
            only_grows: false,
            budget: None,
            on_fault: OnFault::Report(vec![0]),
            site: 0,
        };
        Tallier { recipe: AggregateLayout::new(spec, context), packer: RowBuf::default() }
    }

    pub fn empty(&self) -> Tally {
        Tally(self.recipe.no_accumulators(), self.recipe.no_holdings())
    }

    /// Adds (`diff` 1) or removes (-1) a row.
    pub fn fold(&mut self, tally: &mut Tally, row: &Row, diff: i64) {
        let mut values = Datums::new();
        row.unpack_into(self.recipe.width(), &mut values);
        self.recipe.fold(&values, diff, (&mut tally.0, &mut tally.1), &mut self.packer);
    }

    /// A row of the result.
    pub fn result(&mut self, tally: &mut Tally) -> Result<Row, Fault> {
        let (row, failure) = self.recipe.finish(&tally.0, &mut tally.1, &mut self.packer);
        failure.map_or(Ok(row.unwrap_or_default()), |failure| Err(failure.fault))
    }
}

impl Tally {
    pub fn heap_size(&self) -> usize {
        self.0.heap_size()
            + self.1.iter().map(|held| size_of::<AggregateState>() + held.heap_size()).sum::<usize>()
    }
}
