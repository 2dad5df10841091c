//! Makes one transaction of the rows of an `insert`, an `update` or a `delete`, and commits it.
//!
//! The rows were read at the present version, and nothing else happens meanwhile.

use std::collections::HashSet;

use indexmap::IndexMap;
use tallyflow_operators::value::{Key, KeyBuf, Row as Packed};

use super::{Committed, Coordinator, check};
use crate::data::{Code, Dropped, Error, Result, Row, Transaction, Value};
use crate::direct::Program;
use crate::front::sql::{Conflict, Verb, Write};

/// A value for each of the table's columns.
type Values = Vec<Value>;

/// A write, with the programs of its clauses.
pub(crate) struct Writing {
    pub write: Write,
    on_conflict: Option<Program>,
    pub returning: Option<Program>,
}

/// One row of the table, as it was and as it is to be.
struct Change {
    old: Option<Values>,
    new: Option<Values>,
}

impl Writing {
    pub fn new(write: Write) -> Writing {
        let on_conflict =
            if let Conflict::Update(plan, _) = &write.conflict { Some(Program::of(plan)) } else { None };
        Writing { on_conflict, returning: write.returning.as_ref().map(Program::of), write }
    }

    fn change_of(&self, row: &Row) -> Change {
        let Write { verb, columns, old_width, assigned, .. } = &self.write;
        let mut values = row.values();
        let mut old =
            Values::from_iter(values.by_ref().take(if *verb == Verb::Insert { 0 } else { *old_width }));
        old.resize(columns.len(), Value::Null);
        let new = (*verb != Verb::Delete).then(|| with_values(&old, assigned, values));
        Change { old: (*verb != Verb::Insert).then_some(old), new }
    }

    /// The values at some positions by their names, as a transaction takes a row.
    fn named<'v>(
        &'v self,
        values: &'v [Value],
        positions: impl Iterator<Item = usize>,
    ) -> IndexMap<&'v str, &'v Value> {
        positions.map(|at| (&*self.write.columns[at], &values[at])).collect()
    }
}

fn with_values(old: &[Value], positions: &[usize], values: impl Iterator<Item = Value>) -> Values {
    let mut new = old.to_vec();
    for (at, value) in positions.iter().zip(values) {
        new[*at] = value;
    }
    new
}

impl Coordinator {
    /// Returns the commit, how many rows were changed, and the rows of any `returning`.
    pub(crate) fn write(&mut self, writing: &Writing, rows: &[Row]) -> Result<(Committed, usize, Vec<Row>)> {
        let Write { verb, table, columns, .. } = &writing.write;
        let dataset = &self.catalog.datasets[&**table];
        if *verb != Verb::Insert {
            dataset
                .require_changeable(table, if *verb == Verb::Update { "update" } else { "delete from" })?;
        }
        let position = |part: &String| columns.iter().position(|column| column == part);
        let key = dataset.schema.key.iter().map(position).collect::<Option<Vec<_>>>();
        let key =
            key.ok_or_else(|| Error::new(Code::InvalidChange, format!("the key of `{table}` is missing")))?;

        let mut changes = Vec::from_iter(rows.iter().map(|row| writing.change_of(row)));
        if !key.is_empty() && *verb == Verb::Insert {
            changes = self.without_conflicts(writing, &key, changes)?;
        }
        let key_of = |values: &Values| Values::from_iter(key.iter().map(|at| values[*at].clone()));
        let keeps_key = |change: &Change| {
            !key.is_empty() && change.old.as_ref().map(key_of) == change.new.as_ref().map(key_of)
        };
        let moved = Vec::from_iter(
            changes.iter().filter(|change| change.old.is_some() && !key.is_empty() && !keeps_key(change)),
        );
        if *verb != Verb::Delete && !moved.is_empty() {
            self.require_free_keys(writing, &key, &changes, &moved)?;
        }

        let mut transaction = Transaction::new();
        for old in changes.iter().filter(|change| !keeps_key(change)).filter_map(|change| change.old.as_ref())
        {
            let named = if key.is_empty() {
                writing.named(old, 0..columns.len())
            } else {
                writing.named(old, key.iter().copied())
            };
            transaction = transaction.delete(table, named);
        }
        for new in changes.iter().filter_map(|change| change.new.as_ref()) {
            transaction = transaction.insert(table, writing.named(new, 0..columns.len()));
        }
        let mut returned = Vec::new();
        if let Some(program) = &writing.returning {
            let rows = changes.iter().filter_map(|change| change.new.as_ref().or(change.old.as_ref()));
            returned =
                program.run(rows.map(|row| row.iter().map(Value::datum)), self.language.limits.row_bytes)?;
        }
        let unchanged = Committed { version: self.version, dropped: Dropped::default() };
        let committed = if changes.is_empty() { unchanged } else { self.commit(transaction)? };
        Ok((committed, changes.len(), returned))
    }

    /// For each of some rows, its key as the table would store that, and the row that has that key now.
    fn stored<'v>(
        &mut self,
        writing: &Writing,
        key: &[usize],
        rows: impl Iterator<Item = &'v Values>,
    ) -> Result<Vec<(Key, Option<Values>)>> {
        let Write { table, columns, .. } = &writing.write;
        let deletes = rows
            .fold(Transaction::new(), |all, row| all.delete(table, writing.named(row, key.iter().copied())));
        let batches = check::check(deletes.draft(), &[], &self.catalog, &self.language.limits, 1)?;
        let addresses = Vec::from_iter(batches.iter().flat_map(|batch| {
            batch.writes[0].list.iter().map(|write| (batch.name.clone(), write.row().clone()))
        }));
        let found = self.workers.find(addresses.clone())?;
        let dataset = &self.catalog.datasets[&**table];
        let value = |row: &Packed, column: &String| {
            dataset.columns.get(column).map_or(Value::Null, |field| Value::owning(row.get(field.slot)))
        };
        let mut keys = KeyBuf::default();
        let stored = addresses.iter().zip(found).map(|((_, address), row)| {
            (
                Key::new(keys.encode(address.datums())),
                row.map(|row| columns.iter().map(|column| value(&row, column)).collect()),
            )
        });
        Ok(stored.collect())
    }

    /// Some inserts, with each whose key is taken left out, refused, or made an update.
    fn without_conflicts(
        &mut self,
        writing: &Writing,
        key: &[usize],
        inserts: Vec<Change>,
    ) -> Result<Vec<Change>> {
        let rows = Vec::from_iter(inserts.into_iter().filter_map(|insert| insert.new));
        let mut written = HashSet::new();
        let mut changes = Vec::new();
        for ((address, old), new) in self.stored(writing, key, rows.iter())?.into_iter().zip(rows) {
            let is_repeat = written.contains(&address);
            let change = match (old, &writing.write.conflict, &writing.on_conflict) {
                (None, ..) if !is_repeat => Change { old: None, new: Some(new) },
                (_, Conflict::Skip, _) => continue,
                (Some(old), Conflict::Update(_, positions), Some(program)) if !is_repeat => {
                    let both = old.iter().chain(&new).map(Value::datum);
                    let Some(values) = program.run([both], self.language.limits.row_bytes)?.pop() else {
                        continue;
                    };
                    Change { new: Some(with_values(&old, positions, values.values())), old: Some(old) }
                }
                _ => return Err(key_taken(writing, key, &new, is_repeat)),
            };
            written.insert(address);
            changes.push(change);
        }
        Ok(changes)
    }

    /// Refuses some changes if two rows would then have one key. Those that are `moved` give up their old ones.
    fn require_free_keys(
        &mut self,
        writing: &Writing,
        key: &[usize],
        changes: &[Change],
        moved: &[&Change],
    ) -> Result<()> {
        let vacated = self.stored(writing, key, moved.iter().filter_map(|change| change.old.as_ref()))?;
        let vacated = HashSet::<Key>::from_iter(vacated.into_iter().map(|(address, _)| address));
        let mut claimed = HashSet::new();
        let arriving = changes.iter().filter(|change| change.old.is_none()).chain(moved.iter().copied());
        let arriving = Vec::from_iter(arriving.filter_map(|change| change.new.as_ref()));
        for ((address, old), new) in
            self.stored(writing, key, arriving.iter().copied())?.into_iter().zip(arriving)
        {
            let is_taken = old.is_some() && !vacated.contains(&address);
            if is_taken || !claimed.insert(address) {
                return Err(key_taken(writing, key, new, !is_taken));
            }
        }
        Ok(())
    }
}

fn key_taken(writing: &Writing, key: &[usize], row: &[Value], is_repeat: bool) -> Error {
    let parts =
        Vec::from_iter(key.iter().map(|at| format!("{} = {:.60}", writing.write.columns[*at], row[*at])));
    let by = if is_repeat { "is given twice" } else { "is there already" };
    Error::new(
        Code::DuplicateKey,
        format!("the key ({}) of `{}` {by}", parts.join(", "), writing.write.table),
    )
}
