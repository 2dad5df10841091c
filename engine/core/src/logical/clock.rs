//! How a plan reads `now()`: as a scalar, from the one row of a dataset.

use tallyflow_operators::expr::Kind;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::{Aggregate, AggregateFn, OnFault, Phase};

use super::columns::{ColumnId, Columns};
use super::rel::{Demand, Get, Op, Reduce, Rel, Scalars, Step};

/// What gives every row the time of a `clock`, in a column. Its own work is attributed to a site.
pub(crate) fn clock_into(column: ColumnId, clock: Get, site: Site, columns: &mut Columns) -> Scalars {
    let time = clock.columns().last();
    let latest = columns.add("now", Kind::TIMESTAMP);
    let reduce = Reduce {
        keys: Vec::new(),
        aggregates: vec![Aggregate { function: AggregateFn::Max, column: time, distinct: false }],
        outputs: vec![latest],
        order: Vec::new(),
        on_fault: OnFault::Blank(vec![site]),
        phase: Phase::Only,
        demand: Demand::All,
        bucket: None,
        session: None,
    };
    columns.traits[column].is_scalar = true;
    Scalars {
        right: Rel { get: clock, steps: vec![Step::new(Op::Reduce(reduce), site)] },
        columns: vec![(column, latest)],
    }
}
