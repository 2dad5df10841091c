//! The one value that `min`, `max`, `first` or `last` needs of a group whose rows only ever come.

use std::cmp::Ordering;

use super::form_order;
use crate::value::{Datum, Key, Packed, Row, RowBuf};

/// The value that is winning, with its row's position if it wins by that.
#[derive(Default)]
pub(super) struct Best(Option<(Key, Row)>);

impl Best {
    /// Keeps a value if it compares as `wanted` with the one held: by position, or else by value.
    pub fn offer(&mut self, position: Key, value: Row, wanted: Ordering) {
        let beats =
            |(place, held): &(Key, Row)| position.cmp(place).then_with(|| form_order(&value, held)) == wanted;
        if self.0.as_ref().is_none_or(beats) {
            self.0 = Some((position, value));
        }
    }

    /// Whether the value held plainly beats another, which then need not be packed.
    #[inline]
    pub fn beats(&self, value: Datum<'_>, wanted: Ordering) -> bool {
        self.0.as_ref().is_some_and(|(_, held)| held.get(0).cmp(&value) == wanted)
    }

    pub fn value(&self) -> Datum<'_> {
        self.0.as_ref().map_or(Datum::Null, |(_, value)| value.get(0))
    }

    /// Appends the position and the value, if it has any.
    pub fn save(&self, packer: &mut RowBuf) {
        if let Some((position, value)) = &self.0 {
            packer.push_key(position);
            packer.push(value.get(0));
        }
    }

    pub fn load(&mut self, mut values: Packed<'_>) {
        if !values.is_spent() {
            self.0 = Some((values.next_key(), Row::pack([values.next_or_null()])));
        }
    }

    pub fn heap_size(&self) -> usize {
        self.0.as_ref().map_or(0, |(position, value)| position.heap_size() + value.heap_size())
    }
}
