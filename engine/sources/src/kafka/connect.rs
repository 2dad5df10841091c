//! Kafka Connect's JSON, in which a schema may come with each payload and say what its numbers and text mean.

use std::collections::HashMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use tallyflow::{Date, Timestamp, Value};

use crate::typed::{self, Entries};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Schema {
    #[serde(rename = "type")]
    ty: String,
    /// Its logical type.
    name: Option<String>,
    /// What it is called in the struct that has it.
    field: String,
    fields: Vec<Schema>,
    parameters: HashMap<String, String>,
}

/// The payload of a message, and its schema if it has one.
pub(super) fn unwrap(text: &str) -> Result<(&RawValue, Option<Schema>), String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Wrapped<'a> {
        #[serde(deserialize_with = "Option::deserialize")]
        schema: Option<Schema>,
        #[serde(borrow)]
        payload: &'a RawValue,
    }
    match serde_json::from_str(text) {
        Ok(Wrapped { schema, payload }) if text.trim_start().starts_with('{') => Ok((payload, schema)),
        _ => Ok((serde_json::from_str(text).map_err(|error| format!("not JSON: {error}"))?, None)),
    }
}

/// An object's fields, in order.
pub(super) struct Row<'a>(pub Vec<(String, Cell<'a>)>);

#[derive(Clone)]
pub(super) enum Cell<'a> {
    /// As it is written, so that a number keeps every digit.
    Json(&'a RawValue),
    Typed(Value),
}

impl Schema {
    pub fn field(&self, name: &str) -> Option<&Schema> {
        self.fields.iter().find(|field| field.field == name)
    }

    /// `None` if the JSON is not what the schema says.
    fn read<'a>(&self, json: &'a RawValue) -> Option<Cell<'a>> {
        #[derive(Deserialize)]
        struct Scaled {
            scale: i64,
            value: String,
        }
        let (int, text) =
            (|| json.get().parse::<i64>().ok(), || serde_json::from_str::<String>(json.get()).ok());
        let instant = |micros: i64| Timestamp::from_micros(micros).map(Value::from);
        let decimal = |base64: &str, scale| typed::decimal(&BASE64_STANDARD.decode(base64).ok()?, scale);
        let name = self.name.as_deref().unwrap_or_default();
        let logical = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."]
            .iter()
            .find_map(|package| name.strip_prefix(package));
        let value = match (logical.unwrap_or_default(), &*self.ty) {
            _ if json.get() == "null" => Value::Null,
            ("Decimal", _) if json.get().starts_with('"') => {
                decimal(&text()?, self.parameters.get("scale")?.parse().ok()?)?
            }
            ("Decimal", _) => tallyflow::Decimal::parse(json.get())?.into(),
            ("VariableScaleDecimal", _) => {
                let Scaled { scale, value } = serde_json::from_str(json.get()).ok()?;
                decimal(&value, scale)?
            }
            ("Date", _) => Date::from_days(int()?.try_into().ok()?)?.into(),
            ("Timestamp", _) => instant(int()?.checked_mul(1_000)?)?,
            ("MicroTimestamp", _) => instant(int()?)?,
            ("NanoTimestamp", _) => instant(int()?.div_euclid(1_000))?,
            ("ZonedTimestamp" | "IsoTimestamp", _) => Timestamp::parse(&text()?)?.into(),
            ("Time", _) => typed::clock(int()?.checked_mul(1_000)?),
            ("MicroTime", _) => typed::clock(int()?),
            ("NanoTime", _) => typed::clock(int()? / 1_000),
            ("Json", _) => text().map(|text| Value::from_json(&text).unwrap_or(text.into()))?,
            (_, "float" | "double") => Value::Float(json.get().trim_matches('"').parse().ok()?),
            (_, "bytes") => typed::binary(&BASE64_STANDARD.decode(text()?).ok()?),
            _ => return Some(Cell::Json(json)),
        };
        Some(Cell::Typed(value))
    }
}

impl<'a> Row<'a> {
    pub fn new(json: &'a RawValue, schema: Option<&Schema>) -> Result<Row<'a>, String> {
        let fields = serde_json::Deserializer::from_str(json.get()).deserialize_map(Fields);
        let fields = fields.map_err(|_| format!("a row must be an object, not `{:.40}`", json.get()))?;
        let cells =
            fields.into_iter().map(|(name, json)| match schema.and_then(|schema| schema.field(&name)) {
                None => Ok((name, Cell::Json(json))),
                Some(schema) => match schema.read(json) {
                    Some(cell) => Ok((name, cell)),
                    None => {
                        let ty = schema.name.as_ref().unwrap_or(&schema.ty);
                        Err(format!(
                            "column `{name}`: `{:.60}` is not a `{ty}`, or is out of range",
                            json.get()
                        ))
                    }
                },
            });
        cells.collect::<Result<_, _>>().map(Row)
    }

    pub fn get(&self, column: &str) -> Option<&Cell<'a>> {
        self.0.iter().find(|(name, _)| name == column).map(|(_, cell)| cell)
    }

    pub fn entries(&self) -> impl Serialize {
        Entries(self.0.iter().map(|(name, cell)| (name, cell)))
    }
}

impl Cell<'_> {
    pub fn is_null(&self) -> bool {
        matches!(self, Cell::Typed(Value::Null)) || matches!(self, Cell::Json(json) if json.get() == "null")
    }

    /// Whether it is one of these words, but for JSON's brackets, quotes, escapes and spaces.
    pub fn spells_one_of(&self, words: &[&str]) -> bool {
        let text = match self {
            Cell::Json(json) => json.get(),
            Cell::Typed(Value::Text(text)) => text,
            Cell::Typed(Value::Json(json)) => &json.to_string(),
            Cell::Typed(_) => return false,
        };
        words.iter().any(|word| text.bytes().filter(|byte| !br#"[]{}"\ "#.contains(byte)).eq(word.bytes()))
    }
}

impl PartialEq for Cell<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Cell::Json(one), Cell::Json(other)) => one.get() == other.get(),
            (Cell::Typed(one), Cell::Typed(other)) => one == other,
            _ => false,
        }
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Cell::Json(json) => json.serialize(serializer),
            Cell::Typed(value) => value.serialize(serializer),
        }
    }
}

struct Fields;

impl<'a> Visitor<'a> for Fields {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
