//! The fast path for inserts: values that have their columns' types already are copied as they are packed.

use std::ops::Range;

use tallyflow_operators::value::{Packed, RowBuf};

use crate::data::Type;
use crate::runtime::dataset::{Dataset, DatasetColumn};

/// How the values of a header's changes become rows.
pub(super) struct PlainForm {
    /// The type that each must have, in the order of the slots.
    types: Vec<Type>,
    key_len: usize,
    /// The positions of the values in that order, in runs. It is empty if they come so.
    runs: Vec<Range<usize>>,
}

impl PlainForm {
    /// The form of inserts that give these fields, unless those leave a gap among the slots or need more than a copy.
    pub fn of(fields: &[Option<DatasetColumn>], dataset: &Dataset) -> Option<PlainForm> {
        let key_len = dataset.schema.key.len();
        let mut fields: Vec<_> =
            fields.iter().enumerate().map(|(at, field)| Some((at, (*field)?))).collect::<Option<_>>()?;
        fields.sort_unstable_by_key(|(_, field)| field.slot);

        // A bag's slots start after the arrival.
        let has_no_gap =
            fields.iter().zip(usize::from(key_len == 0)..).all(|((_, field), slot)| field.slot == slot);
        let needs_look = |(_, field): &(usize, DatasetColumn)| {
            field.declared.is_numeric || field.declared.elements.is_some()
        };
        if !has_no_gap
            || fields.len() < key_len
            || dataset.schema.clock.is_some()
            || fields.iter().any(needs_look)
        {
            return None;
        }
        let mut runs = Vec::new();
        if !fields.is_sorted_by_key(|(at, _)| at) {
            let adjacent = fields.chunk_by(|(left, _), (right, _)| left + 1 == *right);
            runs.extend(adjacent.map(|run| run[0].0..run[0].0 + run.len()));
        }
        Some(PlainForm { types: fields.iter().map(|(_, field)| field.usual_type()).collect(), key_len, runs })
    }

    /// The values of a row but for a bag's arrival, if each is as it must be. They may be put in order in the `buffer`.
    #[inline]
    pub fn values<'a>(&self, mut given: Packed<'a>, buffer: &'a mut RowBuf) -> Option<Packed<'a>> {
        if !self.runs.is_empty() {
            buffer.truncate(0);
            buffer.push_rearranged(given, &self.runs);
            given = buffer.values();
        }
        given.as_row_of(&self.types, self.key_len)
    }
}
