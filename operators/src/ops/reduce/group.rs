//! What is kept for one group.

use smallvec::SmallVec;

use super::AggregateFn;
use super::accumulator::Accumulator;
use super::best::Best;
use super::column::Column;
use super::multiset::Multiset;
use super::sequence::Sequence;
use crate::ops::operator::{Failure, HeapSize};
use crate::value::exact::Moments;
use crate::value::{Datum, Packed, Row, RowBuf};

/// The part of a group that is small and can be packed. This is what is arranged.
#[derive(Debug, Default)]
pub(super) struct Accumulators {
    /// The forms in which the key occurs, such as `1` and `1.0`, each with its number of rows.
    pub forms: SmallVec<[(Row, i64); 1]>,
    pub moments: SmallVec<[Moments; 1]>,
}

/// The rest of a group.
#[derive(Default)]
pub(super) struct Unpackable {
    pub states: AggregateStates,
    /// What it last gave out beside its row, or in place of one.
    pub failure: Option<Box<Failure>>,
}

/// What grows with a group's rows, or belongs to the host.
pub(super) type AggregateStates = Box<[AggregateState]>;

pub(super) enum AggregateState {
    Best(Best),
    Multiset(Multiset),
    Sequence(Sequence),
    Column(Column),
    Accumulator(Accumulator),
}

impl Accumulators {
    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    pub fn rows(&self) -> i64 {
        self.forms.iter().map(|(_, rows)| rows).sum()
    }

    /// The key as it is shown: of several equal forms, always the same one.
    pub fn key(&self) -> Option<&Row> {
        self.forms.iter().map(|(form, _)| form).min()
    }

    /// Counts rows in or out. Their key's form need only be given if the key may have several.
    #[inline]
    pub fn count_rows(&mut self, has_one_form: bool, form: impl FnOnce() -> Row, diff: i64) {
        let at = if has_one_form && !self.forms.is_empty() {
            0
        } else {
            let form = form();
            match self.forms.iter().position(|(held, _)| *held == form) {
                Some(at) => at,
                None => {
                    self.forms.push((form, 0));
                    self.forms.len() - 1
                }
            }
        };
        self.forms[at].1 += diff;
        if self.forms[at].1 == 0 {
            self.forms.swap_remove(at);
        }
    }

    /// Appends the moments, and then each form and its count.
    pub fn pack(&self, packer: &mut RowBuf) {
        for moments in &self.moments {
            moments.pack(packer);
        }
        for (form, rows) in &self.forms {
            packer.push(Datum::List(form.datums()));
            packer.push(Datum::Int(*rows));
        }
    }

    /// Takes up what was packed. It must have no rows, and as many moments as those.
    pub fn unpack(&mut self, mut values: Packed<'_>) {
        for moments in &mut self.moments {
            moments.merge_packed(&mut values, 1);
        }
        while let Some(Datum::List(form)) = values.next() {
            self.forms.push((Row::of(form), values.next_int()));
        }
    }
}

impl HeapSize for Accumulators {
    #[inline]
    fn heap_size(&self) -> usize {
        let mut bytes = 0;
        if self.forms.spilled() {
            bytes += self.forms.capacity() * size_of::<(Row, i64)>();
        }
        if self.moments.spilled() {
            bytes += self.moments.capacity() * size_of::<Moments>();
        }
        let forms = self.forms.iter().map(|(form, _)| form.heap_size());
        bytes + forms.chain(self.moments.iter().map(Moments::heap_size)).sum::<usize>()
    }
}

impl Unpackable {
    pub fn is_empty(&self) -> bool {
        self.states.is_empty() && self.failure.is_none()
    }

    /// The bytes of its typed columns' values.
    #[inline]
    pub fn column_bytes(&self) -> usize {
        let columns = self.states.iter().map(|state| match state {
            AggregateState::Column(column) => column.value_bytes(),
            _ => 0,
        });
        columns.sum()
    }
}

impl HeapSize for Unpackable {
    #[inline]
    fn heap_size(&self) -> usize {
        self.states.heap_size() + self.failure.heap_size()
    }
}

impl AggregateState {
    /// The result of a function that picks one value, from the state that it reads.
    pub fn extreme(&self, function: &AggregateFn) -> Datum<'_> {
        match (self, function) {
            (AggregateState::Best(best), _) => best.value(),
            (AggregateState::Multiset(values), AggregateFn::Min | AggregateFn::BoolAnd) => values.min(),
            (AggregateState::Multiset(values), _) => values.max(),
            _ => unreachable!("no other state has an extreme"),
        }
    }
}

impl HeapSize for AggregateState {
    fn heap_size(&self) -> usize {
        match self {
            AggregateState::Best(best) => best.heap_size(),
            AggregateState::Multiset(values) => values.heap_size(),
            AggregateState::Sequence(values) => values.heap_size(),
            AggregateState::Column(column) => column.heap_size(),
            AggregateState::Accumulator(state) => state.heap_size(),
        }
    }
}
