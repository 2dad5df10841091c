//! Decodes the rows and keys in a topic's messages, for one dataset.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tallyflow::source::Binding;
use tallyflow::{Declaration, Transaction, Type, Value};

use super::connect::{self, Cell, Fields, Schema};
use super::truncate::Order;

/// How a topic's messages are written.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Json,
    Changes,
    Debezium,
}

/// A decoded message.
#[derive(Default)]
pub(super) struct Content {
    pub changes: Transaction,
    /// Where it comes among its table's changes, if it is an envelope of Debezium's.
    pub order: Option<Order>,
    pub is_truncate: bool,
    /// The row's columns, if its schema gives a type that has not yet been declared to the dataset. Otherwise
    /// empty.
    pub columns: Vec<(String, Type)>,
}

/// Turns fields of JSON into the rows and keys of one dataset.
pub(super) struct Decoder {
    pub format: Format,
    pub dataset: Declaration,
    /// The columns whose types have been declared to the dataset.
    pub typed_columns: HashSet<String>,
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
}

impl From<Transaction> for Content {
    fn from(changes: Transaction) -> Content {
        Content { changes, ..Content::default() }
    }
}

impl Decoder {
    pub fn new(dataset: &Binding) -> Result<Decoder, String> {
        let format = Format::named(dataset.option("format").unwrap_or("json"))?;
        if format == Format::Debezium && dataset.declaration().key().is_empty() {
            return Err(
                "`format: debezium` needs the dataset to have a `key`, as a message can come twice".into()
            );
        }
        Ok(Decoder { format, dataset: dataset.declaration().clone(), typed_columns: HashSet::new() })
    }

    /// Returns all of a row's columns if the schema gives any of them a type that is not yet declared.
    pub fn columns_to_declare(&self, fields: &Fields<'_>, schema: Option<&Schema>) -> Vec<(String, Type)> {
        let Some(schema) = schema else { return Vec::new() };
        let type_of = |name: &str| schema.field(name).map_or(Type::Any, Schema::column_type);
        if !fields.iter().any(|(name, _)| self.is_undeclared(name, type_of(name))) {
            return Vec::new();
        }
        fields.iter().map(|(name, _)| (name.clone(), type_of(name))).collect()
    }

    /// Declares these columns' types to the dataset, so that text which is matched with one takes its type.
    pub fn declare_types(&mut self, columns: &[(String, Type)], transaction: &mut Transaction) {
        if !columns.iter().any(|(name, ty)| self.is_undeclared(name, *ty)) {
            return;
        }
        let mut load = transaction.load(self.dataset.name(), "a message's schema");
        for (name, ty) in columns {
            load.column(name, *ty);
            if *ty != Type::Any {
                self.typed_columns.insert(name.clone());
            }
        }
    }

    fn is_undeclared(&self, column: &str, ty: Type) -> bool {
        ty != Type::Any && !self.typed_columns.contains(column)
    }

    /// Decodes each field by the row's schema.
    pub fn row<'a>(&self, fields: Fields<'a>, schema: Option<&Schema>) -> Result<Cell<'a>, String> {
        let mut cells = Vec::with_capacity(fields.len());
        for (column, json) in fields {
            let cell = self.cell(&column, json, schema.and_then(|schema| schema.field(&column)))?;
            cells.push((column, cell));
        }
        Ok(Cell::Object(cells))
    }

    fn cell<'a>(
        &self,
        column: &str,
        json: &'a RawValue,
        schema: Option<&Schema>,
    ) -> Result<Cell<'a>, String> {
        match schema {
            Some(schema) if !schema.is_plain_string() => {
                schema.read(json).map_err(|cause| format!("column `{column}`: {cause}"))
            }
            None if self.format != Format::Debezium => Ok(Cell::Json(json)),
            _ => Ok(connect::by_declared_type(json, self.dataset.column_type(column))),
        }
    }

    /// Picks the dataset's key out of a row's fields, or returns `None` if any of it is missing or null.
    pub fn key_of<'a>(&self, fields: &Fields<'a>) -> Option<Fields<'a>> {
        let field =
            |column: &String| fields.iter().find(|(name, json)| name == column && json.get() != "null");
        self.dataset.key().iter().map(|column| field(column).cloned()).collect()
    }

    /// Deletes by a message's key: an object, or the one value as JSON or as plain text.
    pub fn delete(&self, key: &[u8]) -> Result<Transaction, String> {
        let key = unframed(key).map_err(|cause| format!("its key: {cause}"))?;
        let column = &self.dataset.key()[0];
        let delete = |key: Cell<'_>| {
            Transaction::new().delete(self.dataset.name(), Cell::Object(vec![(column.clone(), key)]))
        };
        let parsed = connect::unwrap(key).ok().filter(|(json, _)| json.get() != "null");
        if let Some((json, schema)) = &parsed
            && json.get().starts_with('{')
        {
            let key = self.key_of(&connect::fields(json)?).ok_or("its key is not the dataset's")?;
            return Ok(Transaction::new().delete(self.dataset.name(), self.row(key, schema.as_ref())?));
        }
        if self.dataset.key().len() > 1 {
            return Err("its key is one value, but the dataset's has several columns".into());
        }
        let Some((json, schema)) = parsed else { return Ok(delete(Cell::Typed(key.into()))) };
        let json = match self.cell(column, json, schema.as_ref())? {
            Cell::Json(json) => json,
            decoded => return Ok(delete(decoded)),
        };

        let spelling = connect::text(json).unwrap_or_else(|| json.get().into());
        let as_text = delete(Cell::Typed(spelling.as_str().into()));
        Ok(match self.dataset.column_type(column) {
            Type::Text => as_text,
            // A producer may write `42` or `"42"` for either the number or the text, so both rows go.
            Type::Any => match Value::from_json(&spelling) {
                Ok(Value::Null) | Err(_) => as_text,
                Ok(value) => as_text.then(delete(Cell::Typed(value))),
            },
            _ => delete(Cell::Json(json)),
        })
    }
}

/// Returns the text of a key or a value, without Schema Registry's framing: a zero, and a schema's id in four
/// bytes.
pub(super) fn unframed(bytes: &[u8]) -> Result<&str, String> {
    if let [0, a, b, c, d, framed @ ..] = bytes
        && !framed.is_empty()
    {
        let json = str::from_utf8(framed).ok().filter(|text| serde_json::from_str::<&RawValue>(text).is_ok());
        return json.ok_or_else(|| {
            format!(
                "this has Schema Registry's framing, for schema {}, but no JSON after it; \
                 Avro and Protobuf cannot be read",
                u32::from_be_bytes([*a, *b, *c, *d])
            )
        });
    }
    // The control characters tell a binary integer, which may well be UTF-8, from text.
    let is_binary =
        |text: &&str| text.starts_with(|first: char| first.is_control() && !first.is_whitespace());
    let text = str::from_utf8(bytes).ok().filter(|text| !is_binary(text));
    text.ok_or_else(|| "this is not UTF-8 text, and so not JSON".into())
}
