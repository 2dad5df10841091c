//! One aggregate of one group, outside any Reduce: what a window's frame is, as rows enter and leave it.

use super::group::{Accumulators, AggregateStates};
use super::layout::AggregateLayout;
use super::{Aggregate, OnFault, Phase, ReduceSpec};
use crate::ops::operator::{Context, HeapSize};
use crate::value::fault::Fault;
use crate::value::{Datums, Row, RowBuf, SortKey};

/// Makes the tallies of one aggregate, folds rows into them, and reads their results.
pub(crate) struct Tallier {
    layout: AggregateLayout,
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
            phase: Phase::Only,
            budget: None,
            on_fault: OnFault::Report(vec![0]),
            site: 0,
        };
        Tallier { layout: AggregateLayout::new(spec, context), packer: RowBuf::default() }
    }

    pub fn empty(&self) -> Tally {
        Tally(self.layout.no_accumulators(), self.layout.no_states())
    }

    /// Adds (`diff` 1) or removes (-1) a row.
    pub fn fold(&mut self, tally: &mut Tally, row: &Row, diff: i64) {
        let mut values = Datums::new();
        row.unpack_into(self.layout.width(), &mut values);
        let Tally(accumulators, states) = tally;
        self.layout.fold(&values, diff, (accumulators, states), &mut self.packer);
    }

    /// The result, packed as a row of one value.
    pub fn result(&mut self, tally: &mut Tally) -> Result<Row, Fault> {
        let Tally(accumulators, states) = tally;
        let (row, failure) = self.layout.finish(accumulators, states, &mut self.packer);
        match failure {
            Some(failure) => Err(failure.fault),
            None => Ok(row.unwrap_or_default()),
        }
    }
}

impl HeapSize for Tally {
    fn heap_size(&self) -> usize {
        let Tally(accumulators, states) = self;
        accumulators.heap_size() + states.heap_size()
    }
}
