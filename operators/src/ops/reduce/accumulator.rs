//! A host's invertible aggregate in one group, kept exact even when its code fails.

use std::collections::BTreeMap;

use crate::expr::hosted::{Accumulate, Hosted, Start};
use crate::state::persist::Refusal;
use crate::value::fault::Fault;
use crate::value::{Datum, Packed, Row, RowBuf};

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

    /// Appends the number of its values, its state as a list of one value or of none, and each refused value with its count.
    pub fn save(&self, code: &Hosted<Start>, packer: &mut RowBuf) -> Result<(), Refusal> {
        packer.push(Datum::Int(self.values));
        let list = packer.start_list();
        if let Some(state) = &self.state {
            let saved =
                code.run(|_| state.save().ok_or_else(|| "its accumulator gave nothing to save".into()));
            packer.push(saved.map_err(|fault| fault.message().to_owned())?.get(0));
        }
        packer.end_list(list);
        for (value, owed) in &self.refused {
            packer.push(value.get(0));
            packer.push(Datum::Int(*owed));
        }
        Ok(())
    }

    pub fn load(&mut self, code: &Hosted<Start>, mut values: Packed<'_>) -> Result<(), Refusal> {
        self.values = values.next_int();
        if let Some(saved) = values.next_list().next() {
            let loaded = code.run(|start| self.state.insert(start()).load(saved));
            loaded.map_err(|fault| fault.message().to_owned())?;
        }
        while let Some(value) = values.next() {
            self.refused.insert(Row::pack([value]), values.next_int());
        }
        Ok(())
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
