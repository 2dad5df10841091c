//! A host's invertible aggregate in one group, kept exact even when its code fails.

use std::collections::BTreeMap;

use crate::expr::hosted::{Accumulate, Hosted, Start};
use crate::value::Row;
use crate::value::fault::Fault;

#[derive(Default)]
pub(super) struct Accumulator {
    state: Option<Box<dyn Accumulate>>,
    /// How many values the group has, whether or not the state has taken them.
    values: i64,
    /// Updates that the state has refused. Each is tried again until it is taken, or its opposite comes.
    refused: BTreeMap<Row, i64>,
}

impl Accumulator {
    pub fn update(&mut self, code: &Hosted<Start>, value: Row, diff: i64) {
        self.values += diff;
        if self.values == 0 {
            *self = Accumulator::default();
            return;
        }
        // An update of a value that is owed already joins that debt, and may cancel it.
        if self.refused.contains_key(&value) {
            self.owe(value, diff);
            return;
        }
        let offered = self.offer(code, &value, diff);
        if offered.is_err() {
            self.owe(value, diff);
        }
    }

    /// The result, or why the state still refuses an update.
    pub fn value(&mut self, code: &Hosted<Start>) -> Result<Row, Fault> {
        while let Some((value, owed)) = self.refused.first_key_value() {
            let value = value.clone();
            let diff = owed.signum();
            self.offer(code, &value, diff)?;
            self.owe(value, -diff);
        }
        match &self.state {
            Some(state) => code.run(|_| state.value()),
            None => Ok(Row::default()),
        }
    }

    fn offer(&mut self, code: &Hosted<Start>, value: &Row, diff: i64) -> Result<(), Fault> {
        code.run(|start| self.state.get_or_insert_with(start).update(value.get(0), diff))
    }

    fn owe(&mut self, value: Row, diff: i64) {
        let owed = self.refused.remove(&value).unwrap_or(0) + diff;
        if owed != 0 {
            self.refused.insert(value, owed);
        }
    }

    pub fn heap_size(&self) -> usize {
        self.state.as_deref().map_or(0, size_of_val) + self.refused.len() * size_of::<(Row, i64)>()
    }
}
