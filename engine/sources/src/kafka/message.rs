//! The changes that one message makes.

use serde::Deserialize;
use serde_json::value::RawValue;
use tallyflow::source::Binding;
use tallyflow::{Declaration, Transaction, Type};

use super::connect::{Cell, Row, Schema, unwrap};
use crate::typed::Entries;

/// What Debezium sends for a large value that an update left as it was, alone or in a list: as text, in base64, as bytes
/// are read, in an array of ints, in one of UUIDs, and as an `hstore`.
const UNAVAILABLE: [&str; 6] = [
    "__debezium_unavailable_value",
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "x5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    "95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101",
    "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
    "__debezium_unavailable_value:__debezium_unavailable_value",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Json,
    Changes,
    Debezium,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    op: String,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
}

impl Format {
    pub fn named(name: &str) -> Result<Format, String> {
        match name {
            "json" => Ok(Format::Json),
            "changes" => Ok(Format::Changes),
            "debezium" => Ok(Format::Debezium),
            _ => Err(format!("`format` must be `json`, `changes` or `debezium`, not `{name}`")),
        }
    }

    pub fn of(dataset: &Binding) -> Result<Format, String> {
        match Format::named(dataset.option("format").unwrap_or("json"))? {
            Format::Debezium if dataset.declaration().key().is_empty() => {
                Err("`format: debezium` needs the dataset to have a `key`, as a message can come twice"
                    .into())
            }
            format => Ok(format),
        }
    }

    pub fn changes(
        self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        dataset: &Declaration,
    ) -> Result<Transaction, String> {
        let value = value.map(text).transpose()?.filter(|value| !value.is_empty());
        if self == Format::Changes {
            return value
                .map_or(Ok(Transaction::new()), Transaction::from_json)
                .map_err(|error| error.to_string());
        }
        match value.map(unwrap).transpose()?.filter(|(payload, _)| payload.get() != "null") {
            Some((payload, schema)) if self == Format::Debezium => {
                debezium(payload, schema.as_ref(), key, dataset)
            }
            Some((payload, None)) if payload.get().starts_with('{') => {
                Ok(Transaction::new().insert(dataset.name(), payload))
            }
            Some((payload, schema)) => {
                Ok(Transaction::new().insert(dataset.name(), Row::new(payload, schema.as_ref())?.entries()))
            }
            // A tombstone.
            None => key
                .filter(|_| !dataset.key().is_empty())
                .map_or(Ok(Transaction::new()), |key| delete(key, dataset)),
        }
    }
}

fn text(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| "this is not UTF-8 text, and so not JSON".into())
}

/// Deletes by a message's key: an object, or the one value as JSON or as plain text.
fn delete(key: &[u8], dataset: &Declaration) -> Result<Transaction, String> {
    let (key, is_text) = (text(key)?, dataset.column_type(&dataset.key()[0]) == Type::Text);
    Ok(match unwrap(key) {
        Ok((key, schema)) if key.get().starts_with('{') => {
            let key = Row::new(key, schema.as_ref())?;
            Transaction::new().delete(
                dataset.name(),
                Entries(identity(&key, dataset).ok_or("its key is not the dataset's")?.into_iter()),
            )
        }
        Ok((key, _)) if !is_text || key.get().starts_with('"') => {
            Transaction::new().delete(dataset.name(), Entries([(&dataset.key()[0], key)].into_iter()))
        }
        _ => Transaction::new().delete(dataset.name(), key),
    })
}

/// The dataset's key in a row, unless some of that is missing.
fn identity<'a>(row: &'a Row<'a>, dataset: &'a Declaration) -> Option<Vec<(&'a String, &'a Cell<'a>)>> {
    dataset.key().iter().map(|name| Some((name, row.get(name).filter(|cell| !cell.is_null())?))).collect()
}

fn debezium(
    payload: &RawValue,
    schema: Option<&Schema>,
    key: Option<&[u8]>,
    dataset: &Declaration,
) -> Result<Transaction, String> {
    let Envelope { op, before, after } = serde_json::from_str(payload.get())
        .map_err(|_| "this is not a Debezium envelope, with `op`, `before` and `after`")?;
    let [before, after] = [("before", before), ("after", after)].map(|(side, row)| {
        row.map(|row| Row::new(row, schema.and_then(|schema| schema.field(side)))).transpose()
    });
    let (before, after, name) = (before?, after?, dataset.name());
    let old_key = before.as_ref().and_then(|before| identity(before, dataset));
    let without_old = |old_key: Vec<_>| Transaction::new().delete(name, Entries(old_key.into_iter()));
    match (&*op, after) {
        ("c" | "r" | "u", Some(mut after)) => {
            let is_unavailable = |cell: &Cell<'_>| cell.spells_one_of(&UNAVAILABLE);
            let mut is_whole = true;
            after.0.retain_mut(|(column, cell)| {
                if is_unavailable(cell) {
                    let known = before.as_ref().and_then(|before| before.get(column));
                    let Some(known) = known.filter(|known| !known.is_null() && !is_unavailable(known)) else {
                        is_whole = false;
                        return false;
                    };
                    *cell = known.clone();
                }
                true
            });
            match old_key.filter(|old_key| Some(old_key) != identity(&after, dataset).as_ref()) {
                None if is_whole => Ok(Transaction::new().insert(name, after.entries())),
                Some(old_key) if is_whole => Ok(without_old(old_key).insert(name, after.entries())),
                None if op == "u" => Ok(Transaction::new().update(name, after.entries())),
                _ => Err(
                    "a row has a new key, but not its large values; give its table `REPLICA IDENTITY FULL`"
                        .into(),
                ),
            }
        }
        ("d", _) => match old_key {
            Some(old_key) => Ok(without_old(old_key)),
            None => delete(key.ok_or("a delete has neither `before` nor a key")?, dataset),
        },
        ("t", _) => Ok(Transaction::new().clear(name)),
        // A message that the database's user put in its log.
        ("m", _) => Ok(Transaction::new()),
        ("c" | "r" | "u", None) => Err("it has no `after`".into()),
        _ => Err(format!("`{op:.20}` is not one of Debezium's ops")),
    }
}
