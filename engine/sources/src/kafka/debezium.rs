//! Debezium's envelopes, each of which has one change to a table.

use rdkafka::Message;
use serde::Deserialize;
use serde_json::value::RawValue;
use tallyflow::Transaction;

use super::connect::{self, Cell, Fields, Schema};
use super::decoder::{Content, Decoder};
use super::truncate::Order;

/// What Debezium sends for a large value that an update left as it was.
const PLACEHOLDER: &str = "__debezium_unavailable_value";
const PLACEHOLDER_IN_BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
const PLACEHOLDER_AS_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

#[derive(Deserialize)]
struct Envelope<'a> {
    op: String,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    #[serde(borrow)]
    source: Option<&'a RawValue>,
}

/// Decodes one envelope.
pub(super) fn read(
    decoder: &Decoder,
    payload: &RawValue,
    schema: Option<&Schema>,
    message: &impl Message,
) -> Result<Content, String> {
    let Envelope { op, before, after, source } = serde_json::from_str(payload.get())
        .map_err(|_| "this is not a Debezium envelope, with `op`, `before` and `after`")?;
    // Both images have the same schema.
    let schema = schema.and_then(|schema| schema.field("after").or(schema.field("before")));
    let before = before.map(connect::fields).transpose()?.unwrap_or_default();
    let name = decoder.dataset.name();
    let mut columns = Vec::new();
    let changes = match &*op {
        "c" | "r" | "u" => {
            let after = connect::fields(after.ok_or("it has no `after`")?)?;
            columns = decoder.columns_to_declare(&after, schema);
            write(decoder, &before, after, schema, op == "u")?
        }
        "d" => match decoder.key_of(&before) {
            Some(key) => Transaction::new().delete(name, decoder.row(key, schema)?),
            None => decoder.delete(message.key().ok_or("a delete has neither `before` nor a key")?)?,
        },
        "t" => Transaction::new().clear(name),
        // A message that the database's user put in its log.
        "m" => return Ok(Content::default()),
        _ => return Err(format!("`{op:.20}` is not one of Debezium's ops")),
    };
    let order = Order::new(source, message.timestamp().to_millis());
    Ok(Content { changes, order: Some(order), is_truncate: op == "t", columns })
}

/// Returns the changes that leave the row as `after` has it.
fn write(
    decoder: &Decoder,
    before: &Fields<'_>,
    after: Fields<'_>,
    schema: Option<&Schema>,
    is_update: bool,
) -> Result<Transaction, String> {
    // A value that is unavailable is taken from the old image, or else left out.
    let width = after.len();
    let mut known = Vec::with_capacity(width);
    for (column, json) in after {
        let is_available = |json: &RawValue| !is_placeholder(json, &column, schema);
        if is_available(json) {
            known.push((column, json));
        } else if let Some((_, old)) = before.iter().find(|(name, _)| *name == column)
            && old.get() != "null"
            && is_available(old)
        {
            known.push((column, *old));
        }
    }
    let is_whole = known.len() == width;

    let is_kept = |(column, old): &(String, &RawValue)| {
        known.iter().any(|(name, new)| name == column && new.get() == old.get())
    };
    // The old key matters only if the change gives the row another.
    let former_key = decoder.key_of(before).filter(|key| !key.iter().all(is_kept));
    let name = decoder.dataset.name();
    let row = decoder.row(known, schema)?;
    match former_key {
        None if is_whole => Ok(Transaction::new().insert(name, row)),
        Some(key) if is_whole => {
            Ok(Transaction::new().delete(name, decoder.row(key, schema)?).insert(name, row))
        }
        None if is_update => Ok(Transaction::new().update(name, row)),
        _ => {
            Err("a row has a new key, but not its large values; give its table `REPLICA IDENTITY FULL`"
                .into())
        }
    }
}

/// Whether a value is the placeholder, in the form that it takes for the column's type.
fn is_placeholder(json: &RawValue, column: &str, row_schema: Option<&Schema>) -> bool {
    // No form is longer, so a large value need not be parsed.
    const LONGEST: usize = 2_048;
    if !(PLACEHOLDER.len()..LONGEST).contains(&json.get().len()) {
        return false;
    }
    if json.get().starts_with('[') {
        let schema = row_schema.and_then(|schema| schema.field(column));
        if has_its_bytes(json, None) || (schema.is_some() && has_its_bytes(json, schema)) {
            return true;
        }
    }
    let forms = [PLACEHOLDER, PLACEHOLDER_IN_BASE64, PLACEHOLDER_AS_UUID];
    forms.iter().any(|form| json.get().contains(form))
        && serde_json::from_str(json.get()).is_ok_and(|json| is_only_placeholder(&json))
}

/// Whether a list has a number for each byte of the placeholder, which is its form in an array of numbers.
fn has_its_bytes(list: &RawValue, schema: Option<&Schema>) -> bool {
    let items = match schema.map(|schema| schema.read(list)) {
        Some(Ok(Cell::List(items))) => items,
        Some(_) => return false,
        None => {
            let items: Vec<&RawValue> = serde_json::from_str(list.get()).unwrap_or_default();
            items.into_iter().map(Cell::Json).collect()
        }
    };
    let numbers = items.iter().map(|item| match item {
        Cell::Json(json) => json.get().trim_matches('"').parse().ok(),
        Cell::Typed(value) => value.as_f64(),
        _ => None,
    });
    numbers.eq(PLACEHOLDER.bytes().map(|byte| Some(f64::from(byte))))
}

fn is_only_placeholder(json: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Object, String};
    match json {
        String(text) if text == PLACEHOLDER || text == PLACEHOLDER_IN_BASE64 => true,
        // An `hstore` may come as JSON within a string.
        String(text) if text.starts_with('{') => {
            serde_json::from_str(text).is_ok_and(|json| is_only_placeholder(&json))
        }
        Array(items) => {
            matches!(&items[..], [only] if only == PLACEHOLDER_AS_UUID || is_only_placeholder(only))
        }
        // The bytes of a PostGIS shape, or the only key of an `hstore`.
        Object(fields) => {
            fields.get("wkb").is_some_and(is_only_placeholder)
                || (fields.len() == 1 && fields.contains_key(PLACEHOLDER))
        }
        _ => false,
    }
}
