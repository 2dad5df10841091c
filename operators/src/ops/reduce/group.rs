//! What is kept for one group.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::accumulator::Accumulator;
use super::best::Best;
use super::column::Column;
use super::multiset::Multiset;
use super::sequence::Sequence;
use crate::value::Row;
use crate::value::exact::Moments;

/// The part of a group that is small and can be packed. This is what is arranged.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Accumulators {
    /// The forms in which the key occurs, such as `1` and `1.0`, each with its number of rows.
    pub forms: SmallVec<[(Row, i64); 1]>,
    pub moments: SmallVec<[Moments; 1]>,
}

/// The rest of a group: what grows with its rows, or belongs to the host.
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

    /// Counts a row in or out. Its key's form need only be given if the key may have several.
    #[inline]
    pub fn count_row(&mut self, has_one_form: bool, form: impl FnOnce() -> Row, diff: i64) {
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

    /// Reads a word from each of its cache lines.
    #[inline]
    pub fn warm(&self) -> i64 {
        self.forms.first().map_or(0, |(_, rows)| *rows) + self.moments.first().map_or(0, Moments::count)
    }

    pub fn heap_size(&self) -> usize {
        let spilled = if self.moments.spilled() { self.moments.capacity() * size_of::<Moments>() } else { 0 };
        let forms = self.forms.iter().map(|(form, _)| form.heap_size());
        spilled + forms.chain(self.moments.iter().map(Moments::heap_size)).sum::<usize>()
    }
}

impl AggregateState {
    pub fn heap_size(&self) -> usize {
        match self {
            AggregateState::Best(best) => best.heap_size(),
            AggregateState::Multiset(values) => values.heap_size(),
            AggregateState::Sequence(values) => values.heap_size(),
            AggregateState::Column(column) => column.heap_size(),
            AggregateState::Accumulator(state) => state.heap_size(),
        }
    }
}
