//! What a read or a subscription asks its rows to equal.

use std::collections::BTreeMap;

use tallyflow_operators::expr::{Expr, Kind};
use tallyflow_operators::value::{Datum, Key, KeyBuf, Row, SortKey, convert};

use crate::data::{Code, Error, Result, Value};
use crate::logical::{Shape, Slot, never_equal, spelt};
use crate::physical::Plan;
use crate::worker::Selection;

/// Values, by column. Null equals null.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Match(pub BTreeMap<String, Value>);

impl Match {
    fn by_slot(&self, shape: &Shape) -> Vec<(Slot, Datum<'_>)> {
        let mut values = Vec::from_iter(self.0.iter().map(|(name, value)| in_slot(name, value, shape)));
        values.sort_by_key(|(slot, _)| *slot);
        values
    }

    /// The rows that match, in a view that defers none of the columns.
    pub fn selection(&self, shape: &Shape) -> Selection {
        let (slots, values): (_, Vec<_>) =
            self.by_slot(shape).into_iter().map(|(slot, value)| (SortKey::ascending(slot), value)).unzip();
        Selection { slots, key: Key::new(KeyBuf::default().encode(values)) }
    }

    /// The slots by which a view must be indexed, if it must, for the rows that match, or a page of them.
    pub fn index(&self, is_paged: bool, shape: &Shape) -> Option<Vec<SortKey>> {
        (is_paged || !self.0.is_empty()).then(|| self.selection(shape).slots)
    }

    /// The most rows that a page of those that match can have, given its limit.
    pub fn most_rows(&self, limit: usize, shape: &Shape) -> usize {
        let is_matched = |slot: &Slot| self.0.keys().any(|name| shape.slot_of(name) == Some(*slot));
        if shape.heading.identity.iter().all(is_matched) { 1 } else { limit }
    }

    /// Refuses a value that no row could have, since its column's type is known to be another.
    pub fn require_possible(&self, shape: &Shape) -> Result<()> {
        for (name, value) in &self.0 {
            let (slot, value) = in_slot(name, value, shape);
            let kind = if slot < shape.width { shape.columns.kind_of_column(slot) } else { Kind::Null };
            if never_equal(kind, Kind::of(value)) {
                let ty = spelt(kind);
                let theirs = value.type_of();
                let value = value.to_string();
                let message =
                    format!("`{name}` is {ty} and `{value:.60}` is {theirs}, so they can never match");
                return Err(Error::new(Code::WrongType, message));
            }
        }
        Ok(())
    }

    /// The first of its columns that a view lacks, among those that `wanted` picks by their names and values.
    pub fn missing(&self, shape: &Shape, wanted: impl Fn(&str, &Value) -> bool) -> Option<&str> {
        let mut missing = self.0.iter().filter(|(name, _)| !shape.has(name));
        missing.find(|(name, value)| wanted(name, value)).map(|(name, _)| &**name)
    }

    /// Whether a finished row matches, even if it is from before the view took this shape.
    pub fn admits(&self, row: &crate::data::Row, shape: &Shape) -> bool {
        self.0.iter().all(|(name, value)| {
            let held = row.cell(name).map_or(Datum::Null, |(held, _)| held);
            let (_, wanted) = in_slot(name, value, shape);
            held == wanted
        })
    }

    /// The key of the one group of a lazy view that has all the rows that match, if it gives every part of that.
    pub fn group(&self, plan: &Plan) -> Option<Row> {
        let values = self.by_slot(&plan.shape);
        let value = |wanted: &Slot| values.iter().find(|(slot, _)| slot == wanted).map(|(_, value)| *value);
        let key_slots = &plan.shape.heading.identity[..plan.lazy?.keys];
        let key = key_slots.iter().map(value).collect::<Option<Vec<_>>>()?;
        Some(Row::pack(key))
    }
}

/// A column's slot, and a value as that would hold it. A column that the view lacks is null, as is a slot past the end.
fn in_slot<'a>(name: &str, value: &'a Value, shape: &Shape) -> (Slot, Datum<'a>) {
    let Some(slot) = shape.slot_of(name) else {
        return (shape.width, value.datum());
    };
    let typed = match value {
        Value::Text(text) => shape.columns.typed_like(text, &Expr::Column(slot)),
        _ => convert::losslessly(value.datum(), shape.columns.kinds[slot].type_of()),
    };
    (slot, typed.unwrap_or(value.datum()))
}
