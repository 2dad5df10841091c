//! The values of one column in one group, in row order: what `first`, `last`, `list` and `string_agg` need.

use std::collections::BTreeSet;

use super::{Aggregate, AggregateFn};
use crate::state::memory::HeapSize;
use crate::state::tree::Tree;
use crate::value::fault::Fault;
use crate::value::{Datum, Key, Packed, Row, RowBuf};

/// Values by the positions of their rows. A change is O(log values), and so are `first` and `last`.
#[derive(Debug, Default)]
pub(super) struct Sequence(Tree<(Key, Row)>);

impl Sequence {
    pub fn update(&mut self, position: Key, value: Row, diff: i64) {
        if diff > 0 {
            self.0.insert((position, value));
        } else {
            self.0.remove(&position);
        }
    }

    /// Appends an aggregate's result, unless it would be longer than `row_bytes`.
    pub fn write<'a>(
        &'a self,
        aggregate: &Aggregate,
        row_bytes: usize,
        out: &mut RowBuf,
    ) -> Result<(), Fault> {
        let mut values = self.0.iter().map(|(_, value)| value.get(0));
        let mut seen = BTreeSet::new();
        let mut is_repeat = |value: Datum<'a>| aggregate.distinct && !seen.insert(value);
        match &aggregate.function {
            _ if self.0.is_empty() => out.push(Datum::Null),
            AggregateFn::First => out.push(values.next().unwrap_or(Datum::Null)),
            AggregateFn::Last => out.push(self.0.last().map_or(Datum::Null, |(_, value)| value.get(0))),
            AggregateFn::StringAgg(separator) => {
                let mut joined = String::new();
                for (at, value) in values.enumerate() {
                    if is_repeat(value) {
                        continue;
                    }
                    if at > 0 {
                        joined.push_str(separator);
                    }
                    if let Datum::Text(text) = value {
                        joined.push_str(text);
                    }
                    Fault::unless_within(joined.len(), row_bytes)?;
                }
                out.push(Datum::Text(&joined));
            }
            _ => {
                let mut items = RowBuf::default();
                for value in values {
                    if is_repeat(value) {
                        continue;
                    }
                    items.push(value);
                    Fault::unless_within(items.as_bytes().len(), row_bytes)?;
                }
                out.push(Datum::List(Packed::new(items.as_bytes())));
            }
        }
        Ok(())
    }

    /// Appends each value and its position, in order.
    pub fn save(&self, packer: &mut RowBuf) {
        for (position, value) in self.0.iter() {
            packer.push(value.get(0));
            packer.push_key(position);
        }
    }

    pub fn load(&mut self, mut values: Packed<'_>) {
        self.0 = Tree::from_sorted(std::iter::from_fn(|| {
            let value = Row::pack([values.next()?]);
            Some((values.next_key(), value))
        }));
    }

    pub fn heap_size(&self) -> usize {
        self.0.heap_size()
    }
}
