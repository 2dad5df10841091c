//! Packs a group as a [partial](super::Phase), and folds one into a group.
//!
//! A partial is a list: the number of rows, each set of moments, and then the result of each aggregate that is an extreme.

use super::group::{Accumulators, AggregateState};
use super::layout::{AggregateLayout, ResultSource};
use crate::value::{Datum, Row, RowBuf};

impl AggregateLayout {
    /// A group's key and then its partial. It must have rows.
    pub fn partial(
        &self,
        accumulators: &Accumulators,
        states: &[AggregateState],
        packer: &mut RowBuf,
    ) -> Row {
        packer.push_row(accumulators.key().expect("the group has rows"), self.spec.keys.len());
        let list = packer.start_list();
        packer.push(Datum::Int(accumulators.rows()));
        for moments in &accumulators.moments {
            moments.pack(packer);
        }
        for (aggregate, source) in self.spec.aggregates.iter().zip(&self.sources) {
            if let ResultSource::AggregateState(at, _) = source {
                packer.push(states[*at].extreme(&aggregate.function));
            }
        }
        packer.end_list(list);
        packer.finish()
    }

    /// Adds (`diff` 1) or removes (-1) the rows of a partial, which have this key. Returns how many they are.
    #[inline]
    pub fn merge<'a>(
        &self,
        key: impl Iterator<Item = Datum<'a>>,
        partial: Datum<'_>,
        diff: i64,
        (accumulators, states): (&mut Accumulators, &mut [AggregateState]),
        packer: &mut RowBuf,
    ) -> i64 {
        let Datum::List(mut values) = partial else { unreachable!("a partial is a list") };
        let rows = values.next_int();
        accumulators.count_rows(self.spec.keys_have_one_form, || packer.pack(key), rows * diff);
        for moments in &mut accumulators.moments {
            moments.merge_packed(&mut values, diff);
        }
        // The least of all the values is the least of the partials' least, and so on.
        for source in &self.sources {
            let ResultSource::AggregateState(at, _) = source else { continue };
            let AggregateState::Multiset(extremes) = &mut states[*at] else {
                unreachable!("partials come and go, so their extremes are all kept")
            };
            let extreme = values.next_or_null();
            if !extreme.is_null() {
                extremes.update(packer.pack([extreme]), diff);
            }
        }
        rows
    }
}
