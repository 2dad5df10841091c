//! A host's invertible aggregate in one group, kept exact even when its code fails.

use std::collections::BTreeMap;

use crate::expr::hosted::{Accumulate, Hosted, Start};
use crate::value::Row;
use crate::value::fault::Fault;

#[derive(Default)]
pub(super) struct Accumulator {
    state: Option<Box<dyn Accumulate>>,
    values: i64,
    /// Updates that the state has refused. Each is tried again until it is taken, or its opposite comes.
    refused: BTreeMap<Row, i64>,
}

impl Accumulator {
    pub fn update(&mut self, code: &Hosted<Start>, value: Row, diff: i64) {
        self.values += diff;
        if self.values == 0 {
            *self = Accumulator::default();
        } else if self.refused.contains_key(&value) || self.offer(code, &value, diff).is_err() {
            self.owe(value, diff);
        }
    }

    /// The result, or why the state still refuses an update.
    pub fn value(&mut self, code: &Hosted<Start>) -> Result<Row, Fault> {
        while let Some((value, diff)) =
            self.refused.first_key_value().map(|(value, owed)| (value.clone(), owed.signum()))
        {
            self.offer(code, &value, diff)?;
            self.owe(value, -diff);
        }
        self.state.as_ref().map_or(Ok(Row::default()), |state| code.run(|_| state.value()))
    }

    fn offer(&mut self, code: &Hosted<Start>, value: &Row, diff: i64) -> Result<(), Fault> {
        code.run(|start| self.state.get_or_insert_with(start).update(value.get(0), diff))
    }

    fn owe(&mut self, value: Row, diff: i64) {
        let owed = self.refused.remove(&value).unwrap_or(0) + diff;
        self.refused.extend((owed != 0).then_some((value, owed)));
    }

    pub fn heap_size(&self) -> usize {
        self.state.as_deref().map_or(0, size_of_val) + self.refused.len() * size_of::<(Row, i64)>()
    }
}
