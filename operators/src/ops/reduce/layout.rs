//! How a Reduce folds rows into a group, and reads its results. Aggregates of one column share their state.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::Rc;

use super::column::{Column, Element};
use super::group::{Accumulators, AggregateState, AggregateStates};
use super::{Aggregate, AggregateFn, OnFault, ReduceSpec};
use crate::expr::hosted::{Hosted, Start};
use crate::ops::operator::{Context, Failure};
use crate::state::spill::{Lease, SpillPool};
use crate::value::exact::{Moments, Power};
use crate::value::fault::Fault;
use crate::value::{Datum, Key, KeyBuf, Row, RowBuf};

/// A column's values, or its distinct values.
#[derive(Clone, Copy, PartialEq)]
struct Input {
    column: usize,
    distinct: bool,
}

/// What one of a group's holdings is.
#[derive(PartialEq)]
enum Keep {
    /// The value that compares so with the others.
    Extreme(Ordering),
    /// The value whose row does.
    Outermost(Ordering),
    Multiset,
    Sequence,
    Column(Element),
    Accumulator(Hosted<Start>),
}

struct Kept {
    input: Input,
    keep: Keep,
    /// The functions that read it, if it is a typed column.
    readers: Vec<AggregateFn>,
}

/// Where an aggregate's result comes from.
enum Source {
    Rows,
    Moments(usize),
    /// A holding, and which of its readers.
    AggregateState(usize, usize),
}

pub(super) struct AggregateLayout {
    pub spec: ReduceSpec,
    /// The columns that are read at all.
    pub columns: Vec<usize>,
    pub pool: Option<Rc<RefCell<SpillPool>>>,
    tallies: Vec<(Input, Power)>,
    kept: Vec<Kept>,
    sources: Vec<Source>,
    row_bytes: usize,
}

impl AggregateLayout {
    pub fn new(spec: ReduceSpec, context: &Context) -> Self {
        let inputs = spec.aggregates.iter().filter_map(|aggregate| aggregate.column);
        let mut columns: Vec<usize> =
            inputs.chain(spec.keys.clone()).chain(spec.order.iter().map(|key| key.column)).collect();
        columns.sort_unstable();
        columns.dedup();
        let (tallies, kept, sources) = Default::default();
        let (pool, row_bytes) =
            (spec.budget.map(|budget| context.spill_pool(budget)), context.settings.row_bytes);
        let mut recipe =
            AggregateLayout { spec: spec.clone(), columns, pool, tallies, kept, sources, row_bytes };
        recipe.sources = spec.aggregates.iter().map(|aggregate| recipe.source(aggregate)).collect();
        recipe
    }

    fn source(&mut self, aggregate: &Aggregate) -> Source {
        use AggregateFn::*;
        let Some(column) = aggregate.column else { return Source::Rows };
        let (input, every) =
            (Input { column, distinct: aggregate.distinct }, Input { column, distinct: false });
        if input.distinct && !aggregate.function.follows_row_order() {
            self.keep(every, Keep::Multiset);
        }
        let at = match &aggregate.function {
            function @ (Count | Sum | Avg | Variance | Stddev | VarPop | StddevPop) => {
                return self.tally(input, function.power().expect("these come from moments"));
            }
            Min | BoolAnd if self.spec.only_grows => self.keep(every, Keep::Extreme(Ordering::Less)),
            Max | BoolOr if self.spec.only_grows => self.keep(every, Keep::Extreme(Ordering::Greater)),
            First if self.spec.only_grows => self.keep(every, Keep::Outermost(Ordering::Less)),
            Last if self.spec.only_grows => self.keep(every, Keep::Outermost(Ordering::Greater)),
            Min | Max | BoolAnd | BoolOr => self.keep(every, Keep::Multiset),
            First | Last | List | StringAgg(_) => self.keep(every, Keep::Sequence),
            Median | Percentile(_) | FloatKernel(..) => self.keep(input, Keep::Column(Element::Float)),
            IntKernel(..) => self.keep(input, Keep::Column(Element::Int)),
            Accumulator(code, _) => self.keep(input, Keep::Accumulator(code.clone())),
        };
        self.kept[at].readers.push(aggregate.function.clone());
        Source::AggregateState(at, self.kept[at].readers.len() - 1)
    }

    fn tally(&mut self, input: Input, power: Power) -> Source {
        let at = self.tallies.iter().position(|tally| tally.0 == input).unwrap_or_else(|| {
            self.tallies.push((input, power));
            self.tallies.len() - 1
        });
        self.tallies[at].1 = self.tallies[at].1.max(power);
        Source::Moments(at)
    }

    fn keep(&mut self, input: Input, keep: Keep) -> usize {
        self.kept.iter().position(|kept| kept.input == input && kept.keep == keep).unwrap_or_else(|| {
            self.kept.push(Kept { input, keep, readers: Vec::new() });
            self.kept.len() - 1
        })
    }

    /// How many of the input's columns must be unpacked.
    pub fn width(&self) -> usize {
        self.columns.last().map_or(0, |last| last + 1)
    }

    pub fn no_accumulators(&self) -> Accumulators {
        Accumulators {
            moments: self.tallies.iter().map(|_| Moments::default()).collect(),
            ..Default::default()
        }
    }

    pub fn no_holdings(&self) -> AggregateStates {
        let holdings = self.kept.iter().map(|kept| match kept.keep {
            Keep::Extreme(_) | Keep::Outermost(_) => AggregateState::Best(Default::default()),
            Keep::Multiset => AggregateState::Multiset(Default::default()),
            Keep::Sequence => AggregateState::Sequence(Default::default()),
            Keep::Column(_) => AggregateState::Column(Column::new(self.pool.as_ref().map(Lease::new))),
            Keep::Accumulator(_) => AggregateState::Accumulator(Default::default()),
        });
        holdings.collect()
    }

    /// Adds (`diff` 1) or removes (-1) a row.
    #[inline]
    pub fn fold(
        &self,
        row: &[Datum<'_>],
        diff: i64,
        group: (&mut Accumulators, &mut AggregateStates),
        packer: &mut RowBuf,
    ) {
        let (accumulators, holdings) = group;
        let form = || packer.pack(self.spec.keys.iter().map(|at| row[*at]));
        accumulators.count_row(self.spec.keys_have_one_form, form, diff);
        for ((input, power), moments) in self.tallies.iter().zip(&mut accumulators.moments) {
            if !input.distinct && !row[input.column].is_null() {
                moments.take(*power, row[input.column], diff);
            }
        }
        for (at, Kept { input, keep, .. }) in self.kept.iter().enumerate() {
            let value = row[input.column];
            let position = || KeyBuf::default().position_of(row, &self.spec.order);
            match (&mut holdings[at], keep) {
                _ if input.distinct || value.is_null() => {}
                (AggregateState::Best(best), Keep::Extreme(wanted)) => {
                    best.offer(Key::default(), packer.pack([value]), *wanted)
                }
                (AggregateState::Best(best), Keep::Outermost(wanted)) => {
                    best.offer(position(), packer.pack([value]), *wanted)
                }
                (AggregateState::Sequence(values), _) => {
                    values.update(position(), packer.pack([value]), diff)
                }
                (AggregateState::Multiset(values), _) => {
                    let (form, distinct) = (packer.pack([value]), Input { distinct: true, ..*input });
                    if values.update(form.clone(), diff)
                        && self.takes(distinct)
                        && let Some(displaced) = values.displaced_by(&form)
                    {
                        let changes =
                            [(form, diff)].into_iter().chain(displaced.map(|displaced| (displaced, -diff)));
                        changes.for_each(|(value, diff)| {
                            self.fold_distinct(distinct, &value, diff, accumulators, holdings)
                        });
                    }
                }
                (other, _) => keep.update(other, value, diff),
            }
        }
    }

    fn takes(&self, input: Input) -> bool {
        self.tallies.iter().any(|tally| tally.0 == input) || self.kept.iter().any(|kept| kept.input == input)
    }

    fn fold_distinct(
        &self,
        input: Input,
        value: &Row,
        diff: i64,
        accumulators: &mut Accumulators,
        holdings: &mut AggregateStates,
    ) {
        let tallies =
            self.tallies.iter().zip(&mut accumulators.moments).filter(|(tally, _)| tally.0 == input);
        tallies.for_each(|((_, power), moments)| moments.take(*power, value.get(0), diff));
        let kept = self.kept.iter().zip(holdings).filter(|(kept, _)| kept.input == input);
        kept.for_each(|(kept, holding)| kept.keep.update(holding, value.get(0), diff));
    }

    /// The group's output row: its key and then its aggregates. And the failure that it gives, instead or as well.
    #[inline]
    pub fn finish(
        &self,
        accumulators: &Accumulators,
        holdings: &mut AggregateStates,
        packer: &mut RowBuf,
    ) -> (Option<Row>, Option<Box<Failure>>) {
        if let Some(key) = accumulators.key() {
            packer.push_row(key, self.spec.keys.len());
        }
        let mut faults = Vec::new();
        for (at, (aggregate, source)) in self.spec.aggregates.iter().zip(&self.sources).enumerate() {
            let written = match *source {
                Source::Rows => {
                    packer.push(Datum::Int(accumulators.rows()));
                    Ok(())
                }
                Source::Moments(at) => {
                    aggregate.function.of_moments(&accumulators.moments[at]).map(|value| packer.push(value))
                }
                Source::AggregateState(at, reader) => {
                    self.write(aggregate, &self.kept[at], reader, &mut holdings[at], packer)
                }
            };
            if let Err(fault) = written {
                faults.push((at, fault));
                packer.push(Datum::Null);
            }
        }
        let mut written = 0;
        for (at, fault) in faults {
            if let OnFault::Report(sites) | OnFault::Blank(sites) = &self.spec.on_fault {
                let row = Some(packer.finish()).filter(|_| matches!(self.spec.on_fault, OnFault::Blank(_)));
                let key = accumulators.key().cloned().unwrap_or_default();
                return (row, Some(Box::new(Failure { site: sites[at], row: key, fault })));
            }
            (written..at).for_each(|_| packer.push(Datum::Null));
            fault.pack(packer);
            written = at + 1;
        }
        (Some(packer.finish()), None)
    }

    /// Appends the result of an aggregate that reads a holding.
    fn write(
        &self,
        aggregate: &Aggregate,
        kept: &Kept,
        reader: usize,
        holding: &mut AggregateState,
        out: &mut RowBuf,
    ) -> Result<(), Fault> {
        match (holding, &aggregate.function) {
            (AggregateState::Best(best), _) => out.push(best.value()),
            (AggregateState::Multiset(values), AggregateFn::Min | AggregateFn::BoolAnd) => {
                out.push(values.min())
            }
            (AggregateState::Multiset(values), _) => out.push(values.max()),
            (AggregateState::Sequence(values), _) => values.write(aggregate, self.row_bytes, out)?,
            (AggregateState::Column(column), _) => {
                column.refresh(&kept.readers);
                out.push(column.result(reader)?);
            }
            (AggregateState::Accumulator(state), AggregateFn::Accumulator(code, _)) => {
                let value = state.value(code)?;
                Fault::unless_within(value.datums().as_bytes().len(), self.row_bytes)?;
                out.push(value.get(0));
            }
            (AggregateState::Accumulator(_), _) => unreachable!("only its own function reads an accumulator"),
        }
        Ok(())
    }
}

impl Keep {
    /// Updates a holding that needs nothing but the value.
    fn update(&self, holding: &mut AggregateState, value: Datum<'_>, diff: i64) {
        match (self, holding) {
            (Keep::Column(element), AggregateState::Column(column)) => column.update(*element, value, diff),
            (Keep::Accumulator(code), AggregateState::Accumulator(state)) => {
                state.update(code, Row::pack([value]), diff)
            }
            _ => unreachable!("a holding is made from its keep"),
        }
    }
}
