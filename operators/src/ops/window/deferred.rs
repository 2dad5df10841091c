//! Columns that are evaluated only where they are seen: ranks, and aggregates from the start of a partition.
//!
//! One row at the front changes such a column in all the others. But the tree knows the sizes and the sums of its
//! subtrees, so any one cell can be had in O(log rows). The rows are therefore given out with a null there, and a tick
//! only says from which position on each partition's cells have [shifted](Shifts).
//!
//! An expression such as `x / total` can fail only under a *hazard*, here `total = 0`, which one row tells for all.
//!
//! A sum can overflow in a row that nobody sees. That takes values whose magnitudes add up to more than an int holds,
//! and for as long as a partition has those, its sums are evaluated to find their errors.

use serde::{Deserialize, Serialize};

use super::calculator::Calculator;
use super::partition::{Partition, Reader, Touch};
use super::{End, Source, WindowFn, WindowSpec};
use crate::expr::{Expr, Scope, Scratch};
use crate::ops::operator::Context;
use crate::ops::reduce::AggregateFn;
use crate::value::digits::power_of_ten;
use crate::value::{Datum, Datums, Key, Row, RowBuf};

/// The greatest magnitude at which no sum can fail. An int holds it, and so does a decimal of the finest scale.
const SAFE_MAGNITUDE: u128 = i64::MAX as u128;
const FINEST_SAFE_SCALE: u8 = 18;

/// A tick that changes more partitions than this does not list them.
const MOST_LISTED: usize = 1_024;

/// A row's partition, and its position in that.
pub type WindowPlace = (Key, Key);

/// Where a tick may have changed a window's deferred cells.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Shifts {
    /// From each of these places to the end of its partition.
    From(Vec<WindowPlace>),
    /// Anywhere.
    Everywhere,
}

impl Default for Shifts {
    fn default() -> Self {
        Shifts::From(Vec::new())
    }
}

impl Shifts {
    /// Whether it has changed none.
    pub fn is_empty(&self) -> bool {
        matches!(self, Shifts::From(places) if places.is_empty())
    }

    pub(super) fn push(&mut self, place: WindowPlace) {
        match self {
            Shifts::From(places) if places.len() < MOST_LISTED => places.push(place),
            _ => *self = Shifts::Everywhere,
        }
    }
}

impl WindowFn {
    /// Whether a change can reach all the rows after it, and yet any one value takes only O(log rows).
    pub fn can_be_deferred(&self) -> bool {
        match self {
            WindowFn::RowNumber | WindowFn::Rank => true,
            WindowFn::Aggregate(function, false, frame) => {
                function.power().is_some() && frame.preceding == End::Unbounded
            }
            _ => false,
        }
    }
}

/// The position of a column's input, if it is a sum, and so can overflow.
fn summed_by(calculator: &Calculator) -> Option<usize> {
    match calculator.column.source {
        Source::Partition(WindowFn::Aggregate(AggregateFn::Sum, ..), input) => input,
        _ => None,
    }
}

/// At least how much a value could add to an exact sum's distance from zero. A sum of floats cannot fail.
fn magnitude(value: Datum<'_>) -> u128 {
    const UNSAFE: u128 = SAFE_MAGNITUDE + 1;
    match value {
        Datum::Int(int) => int.unsigned_abs().into(),
        Datum::Decimal(decimal) if decimal.scale() <= FINEST_SAFE_SCALE => {
            let unit = power_of_ten(decimal.scale().into()).expect("the scale is small");
            decimal.units().unsigned_abs().div_ceil(unit).min(UNSAFE)
        }
        Datum::Decimal(_) => UNSAFE,
        _ => 0,
    }
}

/// The deferred columns of one window.
pub(super) struct DeferredColumns {
    pub calculators: Vec<Calculator>,
    packer: RowBuf,
    scratch: Scratch,
}

impl DeferredColumns {
    pub fn new(calculators: Vec<Calculator>, context: &Context) -> Self {
        let scratch = Scratch::new(context.settings.row_bytes);
        DeferredColumns { calculators, packer: RowBuf::default(), scratch }
    }

    /// Follows a tick's changes to a partition, whose stored columns are up to date. It brings the errors up to date, and
    /// returns the first position whose cells may have changed.
    pub fn follow(
        &mut self,
        partition: &mut Partition,
        touched: &mut Vec<Touch>,
        spec: &WindowSpec,
    ) -> Option<Key> {
        let could_fail = partition.magnitude > SAFE_MAGNITUDE;
        self.weigh(partition, touched);
        if let Some(hazard) = &spec.hazard {
            self.check_expressions(hazard, partition, touched, spec);
        }
        let reached =
            self.calculators.iter_mut().filter_map(|column| column.first_reached(partition, touched, spec));
        let first = reached.min()?;

        if could_fail || partition.magnitude > SAFE_MAGNITUDE {
            for calculator in self.calculators.iter_mut().filter(|column| summed_by(column).is_some()) {
                // Only the faults are kept.
                let mut faults = calculator.refresh(partition, touched, spec);
                for value in faults.iter_mut().filter_map(|(_, cell)| cell.as_mut().ok()) {
                    *value = Row::default();
                }
                let mut reader = Reader::new(&partition.rows);
                faults.retain(|(rank, cell)| !reader.entry(*rank).1.has(&calculator.column, cell));
                partition.write(&calculator.column, faults, touched, &mut self.packer);
            }
        }
        partition.rows.get(first).map(|(position, _)| position.clone())
    }

    /// Brings the faults of the expressions up to date, which takes every row while the hazard holds.
    fn check_expressions(
        &mut self,
        hazard: &Expr,
        partition: &mut Partition,
        touched: &mut Vec<Touch>,
        spec: &WindowSpec,
    ) {
        if partition.rows.is_empty() {
            return;
        }
        let first = self.fill(partition, &[0], spec).remove(0);
        let mut columns = Datums::new();
        first.unpack_into(hazard.columns().max().map_or(0, |last| last + 1), &mut columns);
        self.scratch.clear();
        let holds =
            hazard.holds(&Scope { columns: &columns, scalars: &[], scratch: &self.scratch }).unwrap_or(true);
        if !std::mem::replace(&mut partition.is_hazardous, holds) && !holds {
            return;
        }
        let rows = self.fill(partition, &Vec::from_iter(0..partition.rows.len()), spec);
        for calculator in
            self.calculators.iter_mut().filter(|column| matches!(column.column.source, Source::Row(_)))
        {
            let mut reader = Reader::new(&partition.rows);
            let mut faults = Vec::new();
            for (rank, row) in rows.iter().enumerate() {
                let fault = calculator.evaluate_in(row).map(|_| Row::default());
                if !reader.entry(rank).1.has(&calculator.column, &fault) {
                    faults.push((rank, fault));
                }
            }
            partition.write(&calculator.column, faults, touched, &mut self.packer);
        }
    }

    /// Brings up to date the sum of the magnitudes of all that a partition's sums take.
    fn weigh(&self, partition: &mut Partition, touched: &[Touch]) {
        let mut reader = Reader::new(&partition.rows);
        if self.calculators.iter().find_map(summed_by).is_none() {
            return;
        }
        for Touch { rank, is_there, old } in touched {
            if let Some(old) = old {
                partition.magnitude -= self.magnitude_of(&old.row);
            }
            if *is_there {
                partition.magnitude += self.magnitude_of(reader.row(*rank));
            }
        }
    }

    /// That of all the values which the sums take from one row.
    pub fn magnitude_of(&self, row: &Row) -> u128 {
        self.calculators.iter().filter_map(summed_by).map(|input| magnitude(row.get(input))).sum()
    }

    /// The rows of these ranks, which ascend, with their cells filled in. A cell that fails is null.
    pub fn fill(&mut self, partition: &Partition, ranks: &[usize], spec: &WindowSpec) -> Vec<Row> {
        let mut reader = Reader::new(&partition.rows);
        let mut rows = Vec::from_iter(ranks.iter().map(|rank| reader.row(*rank).clone()));
        for calculator in &mut self.calculators {
            let cells = match calculator.column.source {
                Source::Row(_) => rows.iter().map(|row| calculator.evaluate_in(row)).collect(),
                Source::Partition(..) => calculator.evaluate(partition, ranks, spec),
            };
            for (row, cell) in rows.iter_mut().zip(cells) {
                *row = self.packer.replaced(row, calculator.column.slot, cell.unwrap_or_default().get(0));
            }
        }
        rows
    }
}
