//! The values of one column in one group, in row order: what `first`, `last`, `list` and `string_agg` need.

use std::collections::{BTreeMap, BTreeSet};

use super::{Aggregate, AggregateFn};
use crate::value::fault::Fault;
use crate::value::{Datum, Key, Packed, Row, RowBuf};

/// Values by the positions of their rows. A change is O(log values), and so are `first` and `last`.
#[derive(Debug, Default)]
pub(super) struct Sequence(BTreeMap<Key, Row>);

impl Sequence {
    pub fn update(&mut self, position: Key, value: Row, diff: i64) {
        _ = if diff > 0 { self.0.insert(position, value) } else { self.0.remove(&position) };
    }

    /// Appends an aggregate's result, unless it would be longer than `row_bytes`.
    pub fn write<'a>(
        &'a self,
        aggregate: &Aggregate,
        row_bytes: usize,
        out: &mut RowBuf,
    ) -> Result<(), Fault> {
        let (mut values, mut seen) = (self.0.values().map(|value| value.get(0)), BTreeSet::new());
        let mut is_new = |value: Datum<'a>| !aggregate.distinct || seen.insert(value);
        match &aggregate.function {
            _ if self.0.is_empty() => out.push(Datum::Null),
            AggregateFn::First => values.next().into_iter().for_each(|value| out.push(value)),
            AggregateFn::Last => values.next_back().into_iter().for_each(|value| out.push(value)),
            AggregateFn::StringAgg(separator) => {
                let mut joined = String::new();
                for (at, value) in values.filter(|value| is_new(*value)).enumerate() {
                    joined.extend([
                        if at > 0 { separator } else { "" },
                        if let Datum::Text(text) = value { text } else { "" },
                    ]);
                    Fault::unless_within(joined.len(), row_bytes)?;
                }
                out.push(Datum::Text(&joined));
            }
            _ => {
                let mut items = RowBuf::default();
                for value in values.filter(|value| is_new(*value)) {
                    items.push(value);
                    Fault::unless_within(items.as_bytes().len(), row_bytes)?;
                }
                out.push(Datum::List(Packed::new(items.as_bytes())));
            }
        }
        Ok(())
    }

    pub fn heap_size(&self) -> usize {
        // The nodes of a `BTreeMap` are about two-thirds full.
        self.0
            .iter()
            .map(|(key, row)| size_of::<(Key, Row)>() * 3 / 2 + key.heap_size() + row.heap_size())
            .sum()
    }
}
