//! How a Reduce folds rows into a group, and reads its results. Aggregates of one column share their state.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::Rc;

use super::column::{Column, Element};
use super::group::{Accumulators, AggregateState, AggregateStates};
use super::{Aggregate, AggregateFn, OnFault, Phase, ReduceSpec};
use crate::expr::hosted::{Hosted, Start};
use crate::ops::operator::{Context, Failure};
use crate::state::spill::{Lease, SpillPool};
use crate::value::exact::{Moments, Power};
use crate::value::fault::Fault;
use crate::value::{Datum, Key, KeyBuf, Row, RowBuf};

/// A column's values, or its distinct values.
#[derive(Clone, Copy, PartialEq)]
struct Argument {
    column: usize,
    distinct: bool,
}

/// What one of a group's aggregate states keeps.
#[derive(PartialEq)]
enum StateKind {
    /// The value that compares so with the others.
    Extreme(Ordering),
    /// The value whose row's position compares so with the others.
    Outermost(Ordering),
    Multiset,
    Sequence,
    Column(Element),
    Accumulator(Hosted<Start>),
}

/// One aggregate state that every group has.
struct StateSpec {
    input: Argument,
    kind: StateKind,
    /// The functions that read it, if it is a typed column.
    readers: Vec<AggregateFn>,
}

/// Where an aggregate's result comes from.
pub(super) enum ResultSource {
    Rows,
    Moments(usize),
    /// The position of a state, and that of the aggregate among its readers.
    AggregateState(usize, usize),
}

/// Says which moments and states a group has, and which of them each aggregate reads.
///
/// For `sum(x), variance(x), min(x), max(x)`, a group has one set of moments and one multiset.
pub(super) struct AggregateLayout {
    pub spec: ReduceSpec,
    /// The columns that are read at all.
    pub columns: Vec<usize>,
    pub pool: Option<Rc<RefCell<SpillPool>>>,
    /// What each of a group's moments is taken of, and how much of it is kept.
    moments: Vec<(Argument, Power)>,
    states: Vec<StateSpec>,
    /// One for each aggregate.
    pub sources: Vec<ResultSource>,
    row_bytes: usize,
}

impl AggregateLayout {
    pub fn new(spec: ReduceSpec, context: &Context) -> Self {
        let mut columns = match spec.phase {
            Phase::Second(partials) => vec![partials],
            _ => Vec::from_iter(spec.aggregates.iter().filter_map(|aggregate| aggregate.column)),
        };
        columns.extend(spec.keys.iter().copied().chain(spec.order.iter().map(|key| key.column)));
        columns.sort_unstable();
        columns.dedup();
        let mut layout = AggregateLayout {
            spec: spec.clone(),
            columns,
            pool: spec.budget.map(|budget| context.spill_pool(budget)),
            moments: Vec::new(),
            states: Vec::new(),
            sources: Vec::with_capacity(spec.aggregates.len()),
            row_bytes: context.settings.row_bytes,
        };
        for aggregate in &spec.aggregates {
            let source = layout.add(aggregate);
            layout.sources.push(source);
        }
        layout
    }

    /// Adds whatever an aggregate needs that no earlier one did, and returns where its result will be.
    fn add(&mut self, aggregate: &Aggregate) -> ResultSource {
        use AggregateFn::*;
        let Some(column) = aggregate.column else { return ResultSource::Rows };
        let input = Argument { column, distinct: aggregate.distinct };
        let every = Argument { column, distinct: false };
        // A multiset of all the values tells when a distinct one comes or goes.
        if input.distinct && !aggregate.function.follows_row_order() {
            self.keep(every, StateKind::Multiset);
        }
        let at = match &aggregate.function {
            function @ (Count | Sum | Avg | DecimalAvg | Variance | Stddev | VarPop | StddevPop) => {
                return self.keep_moments(input, function.power().expect("these come from moments"));
            }
            Min | BoolAnd if self.spec.only_grows => self.keep(every, StateKind::Extreme(Ordering::Less)),
            Max | BoolOr if self.spec.only_grows => self.keep(every, StateKind::Extreme(Ordering::Greater)),
            First if self.spec.only_grows => self.keep(every, StateKind::Outermost(Ordering::Less)),
            Last if self.spec.only_grows => self.keep(every, StateKind::Outermost(Ordering::Greater)),
            Min | Max | BoolAnd | BoolOr => self.keep(every, StateKind::Multiset),
            First | Last | List | StringAgg(_) => self.keep(every, StateKind::Sequence),
            Median | Percentile(_) | FloatKernel(..) => self.keep(input, StateKind::Column(Element::Float)),
            IntKernel(..) => self.keep(input, StateKind::Column(Element::Int)),
            Accumulator(code, _) => self.keep(input, StateKind::Accumulator(code.clone())),
        };
        let readers = &mut self.states[at].readers;
        readers.push(aggregate.function.clone());
        ResultSource::AggregateState(at, readers.len() - 1)
    }

    /// Sees that groups keep an input's moments, up to at least this power.
    fn keep_moments(&mut self, input: Argument, power: Power) -> ResultSource {
        if let Some(at) = self.moments.iter().position(|(held, _)| *held == input) {
            let (_, highest) = &mut self.moments[at];
            *highest = power.max(*highest);
            return ResultSource::Moments(at);
        }
        self.moments.push((input, power));
        ResultSource::Moments(self.moments.len() - 1)
    }

    /// Sees that groups keep this kind of state for an input, and returns its position.
    fn keep(&mut self, input: Argument, kind: StateKind) -> usize {
        if let Some(at) = self.states.iter().position(|state| state.input == input && state.kind == kind) {
            return at;
        }
        self.states.push(StateSpec { input, kind, readers: Vec::new() });
        self.states.len() - 1
    }

    /// The host's code for the state at a position, which must be an accumulator.
    pub fn code_of(&self, state: usize) -> &Hosted<Start> {
        let StateKind::Accumulator(code) = &self.states[state].kind else {
            unreachable!("it is an accumulator")
        };
        code
    }

    /// How many of the input's columns must be unpacked.
    pub fn width(&self) -> usize {
        self.columns.last().map_or(0, |last| last + 1)
    }

    /// Whether each of those is read.
    pub fn reads_by_position(&self) -> Vec<bool> {
        (0..self.width()).map(|at| self.columns.contains(&at)).collect()
    }

    pub fn no_accumulators(&self) -> Accumulators {
        Accumulators {
            moments: self.moments.iter().map(|_| Moments::default()).collect(),
            ..Default::default()
        }
    }

    pub fn no_states(&self) -> AggregateStates {
        let states = self.states.iter().map(|state| match state.kind {
            StateKind::Extreme(_) | StateKind::Outermost(_) => AggregateState::Best(Default::default()),
            StateKind::Multiset => AggregateState::Multiset(Default::default()),
            StateKind::Sequence => AggregateState::Sequence(Default::default()),
            StateKind::Column(_) => AggregateState::Column(Column::new(self.pool.as_ref().map(Lease::new))),
            StateKind::Accumulator(_) => AggregateState::Accumulator(Default::default()),
        });
        states.collect()
    }

    /// Adds (`diff` 1) or removes (-1) a row.
    #[inline]
    pub fn fold(
        &self,
        row: &[Datum<'_>],
        diff: i64,
        group: (&mut Accumulators, &mut [AggregateState]),
        packer: &mut RowBuf,
    ) {
        if let Phase::Second(partials) = self.spec.phase {
            self.merge(self.spec.keys.iter().map(|at| row[*at]), row[partials], diff, group, packer);
            return;
        }
        let (accumulators, states) = group;
        let form = || packer.pack(self.spec.keys.iter().map(|at| row[*at]));
        accumulators.count_rows(self.spec.keys_have_one_form, form, diff);
        for ((input, power), moments) in self.moments.iter().zip(&mut accumulators.moments) {
            if !input.distinct && !row[input.column].is_null() {
                moments.take(*power, row[input.column], diff);
            }
        }
        for (at, StateSpec { input, kind, .. }) in self.states.iter().enumerate() {
            let value = row[input.column];
            // A state of distinct values is fed by the multiset of its column, below.
            if input.distinct || value.is_null() {
                continue;
            }
            let position = || KeyBuf::default().position_of(row, &self.spec.order);
            match (&mut states[at], kind) {
                (AggregateState::Best(best), StateKind::Extreme(wanted)) => {
                    if !best.beats(value, *wanted) {
                        best.offer(Key::default(), packer.pack([value]), *wanted);
                    }
                }
                (AggregateState::Best(best), StateKind::Outermost(wanted)) => {
                    best.offer(position(), packer.pack([value]), *wanted)
                }
                (AggregateState::Sequence(values), _) => {
                    values.update(position(), packer.pack([value]), diff)
                }
                (AggregateState::Multiset(values), _) => {
                    let form = packer.pack([value]);
                    let distinct = Argument { distinct: true, ..*input };
                    let came_or_went = values.update(form.clone(), diff);
                    if came_or_went
                        && self.reads(distinct)
                        && let Some(displaced) = values.displaced_by(&form)
                    {
                        self.fold_distinct(distinct, &form, diff, accumulators, states);
                        if let Some(displaced) = displaced {
                            self.fold_distinct(distinct, &displaced, -diff, accumulators, states);
                        }
                    }
                }
                (other, _) => kind.update(other, value, diff),
            }
        }
    }

    /// Whether any moments or states are kept of this input.
    fn reads(&self, input: Argument) -> bool {
        self.moments.iter().any(|(held, _)| *held == input)
            || self.states.iter().any(|state| state.input == input)
    }

    /// Adds (`diff` 1) or removes (-1) a distinct value, in all that is kept of that input.
    fn fold_distinct(
        &self,
        input: Argument,
        value: &Row,
        diff: i64,
        accumulators: &mut Accumulators,
        states: &mut [AggregateState],
    ) {
        for ((held, power), moments) in self.moments.iter().zip(&mut accumulators.moments) {
            if *held == input {
                moments.take(*power, value.get(0), diff);
            }
        }
        for (spec, state) in self.states.iter().zip(states) {
            if spec.input == input {
                spec.kind.update(state, value.get(0), diff);
            }
        }
    }

    /// The group's output row, which is its key and then its aggregates, and its failure. [`OnFault`] says which
    /// of the two a group gives when an aggregate fails.
    #[inline]
    pub fn finish(
        &self,
        accumulators: &Accumulators,
        states: &mut AggregateStates,
        packer: &mut RowBuf,
    ) -> (Option<Row>, Option<Box<Failure>>) {
        if self.spec.phase == Phase::First {
            return (Some(self.partial(accumulators, states, packer)), None);
        }
        // The row of a `distinct` is its key, whose bytes it can share.
        if self.spec.aggregates.is_empty() {
            return (Some(accumulators.key().cloned().unwrap_or_default()), None);
        }
        if let Some(key) = accumulators.key() {
            packer.push_row(key, self.spec.keys.len());
        }
        let mut faults = Vec::new();
        for (at, (aggregate, source)) in self.spec.aggregates.iter().zip(&self.sources).enumerate() {
            let written = match *source {
                ResultSource::Rows => {
                    packer.push(Datum::Int(accumulators.rows()));
                    Ok(())
                }
                ResultSource::Moments(at) => match aggregate.function.of_moments(&accumulators.moments[at]) {
                    Ok(value) => {
                        packer.push(value);
                        Ok(())
                    }
                    Err(fault) => Err(fault),
                },
                ResultSource::AggregateState(at, reader) => {
                    self.write(aggregate, &self.states[at], reader, &mut states[at], packer)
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
                // Only the first fault is reported. The row is finished even if it is not given, to empty the packer.
                let row = packer.finish();
                let row = matches!(self.spec.on_fault, OnFault::Blank(_)).then_some(row);
                let key = accumulators.key().cloned().unwrap_or_default();
                return (row, Some(Box::new(Failure { site: sites[at], row: key, fault })));
            }
            // Each aggregate has a column for its fault, which is null if it has none.
            for _ in written..at {
                packer.push(Datum::Null);
            }
            fault.pack(packer);
            written = at + 1;
        }
        (Some(packer.finish()), None)
    }

    /// Appends the result of an aggregate that reads a state.
    fn write(
        &self,
        aggregate: &Aggregate,
        spec: &StateSpec,
        reader: usize,
        state: &mut AggregateState,
        out: &mut RowBuf,
    ) -> Result<(), Fault> {
        match (state, &aggregate.function) {
            (state @ (AggregateState::Best(_) | AggregateState::Multiset(_)), function) => {
                out.push(state.extreme(function))
            }
            (AggregateState::Sequence(values), _) => values.write(aggregate, self.row_bytes, out)?,
            (AggregateState::Column(column), _) => {
                column.refresh(&spec.readers);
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

impl StateKind {
    /// Updates a state that needs nothing but the value.
    fn update(&self, state: &mut AggregateState, value: Datum<'_>, diff: i64) {
        match (self, state) {
            (StateKind::Column(element), AggregateState::Column(column)) => {
                column.update(*element, value, diff)
            }
            (StateKind::Accumulator(code), AggregateState::Accumulator(state)) => {
                state.update(code, Row::pack([value]), diff)
            }
            _ => unreachable!("a state is made from its kind"),
        }
    }
}
