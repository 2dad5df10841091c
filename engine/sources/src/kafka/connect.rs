//! Kafka Connect's JSON, in which a schema may come with each payload and say what its numbers and text mean.

use std::collections::HashMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use tallyflow::{Date, Decimal, Timestamp, Type, Value};

use crate::typed;

/// The schema of a value, as Kafka Connect's JSON converter writes it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Schema {
    #[serde(rename = "type")]
    ty: String,
    /// The name of the logical type, such as `io.debezium.time.Date`.
    name: Option<String>,
    /// What it is called in the struct that has it.
    field: String,
    /// The schemas of a struct's fields.
    fields: Vec<Schema>,
    /// The schema of an array's items.
    items: Option<Box<Schema>>,
    /// The schema of a map's keys.
    keys: Option<Box<Schema>>,
    /// The schema of a map's values.
    values: Option<Box<Schema>>,
    parameters: HashMap<String, String>,
}

/// A value, with as much of it decoded as its schema explains.
pub(super) enum Cell<'a> {
    /// JSON that is left as it is written, so that a number keeps every digit.
    Json(&'a RawValue),
    Typed(Value),
    List(Vec<Cell<'a>>),
    Object(Vec<(String, Cell<'a>)>),
}

/// An object's fields, in order and as they are written.
pub(super) type Fields<'a> = Vec<(String, &'a RawValue)>;

/// Splits a message into its payload and, if it has one, its schema.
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

pub(super) fn fields(json: &RawValue) -> Result<Fields<'_>, String> {
    let fields = serde_json::Deserializer::from_str(json.get()).deserialize_map(FieldsVisitor);
    fields.map_err(|_| format!("a row must be an object, not `{:.40}`", json.get()))
}

impl Schema {
    pub fn field(&self, name: &str) -> Option<&Schema> {
        self.fields.iter().find(|field| field.field == name)
    }

    /// Whether it is a string with no logical type, as a decimal is under `decimal.handling.mode=string`.
    pub fn is_plain_string(&self) -> bool {
        self.name.is_none() && self.ty == "string"
    }

    /// Returns the type of its values if that is one that JSON lacks, and otherwise [`Type::Any`].
    pub fn column_type(&self) -> Type {
        match self.logical_type() {
            "Date" | "IsoDate" => Type::Date,
            "Timestamp" | "MicroTimestamp" | "NanoTimestamp" | "ZonedTimestamp" | "IsoTimestamp" => {
                Type::Timestamp
            }
            "Decimal" => {
                let scale = self.parameters.get("scale").and_then(|scale| scale.parse().ok());
                scale.filter(|scale| *scale <= 38).map_or(Type::Any, Type::Decimal)
            }
            _ => Type::Any,
        }
    }

    /// Returns the short name of one of Debezium's or Kafka Connect's own types, and an empty name for any
    /// other.
    fn logical_type(&self) -> &str {
        const PACKAGES: [&str; 3] =
            ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
        let name = self.name.as_deref().unwrap_or_default();
        PACKAGES.iter().find_map(|package| name.strip_prefix(package)).unwrap_or_default()
    }

    pub fn read<'a>(&self, json: &'a RawValue) -> Result<Cell<'a>, String> {
        self.decode(json).ok_or_else(|| {
            let ty = self.name.as_ref().unwrap_or(&self.ty);
            format!("`{:.60}` is not a `{ty}`, or is out of range", json.get())
        })
    }

    /// Decodes a value, or returns `None` if the JSON is not what the schema says.
    fn decode<'a>(&self, json: &'a RawValue) -> Option<Cell<'a>> {
        let int = || json.get().parse::<i64>().ok();
        let value = match (self.logical_type(), &*self.ty) {
            _ if json.get() == "null" => Value::Null,
            ("Decimal", _) => not_finite(json).or_else(|| self.decimal(json))?,
            ("VariableScaleDecimal", _) => not_finite(json).or_else(|| scaled_decimal(json))?,
            ("Date" | "IsoDate", _) => date(json)?,
            ("Timestamp", _) => timestamp(json, 1_000_000)?,
            ("MicroTimestamp" | "ZonedTimestamp" | "IsoTimestamp", _) => timestamp(json, 1_000)?,
            ("NanoTimestamp", _) => timestamp(json, 1)?,
            ("Time", _) => typed::clock(int()?.checked_mul(1_000)?).into(),
            ("MicroTime", _) => typed::clock(int()?).into(),
            ("NanoTime", _) => typed::clock(int()? / 1_000).into(),
            // It has no zone, though it is written with a `Z`.
            ("IsoTime", _) => text(json)?.trim_end_matches('Z').into(),
            ("Json", _) => text(json).map(|text| Value::from_json(&text).unwrap_or(text.into()))?,
            ("Bits", _) => self.bits(json)?,
            (_, "float" | "double") => not_finite(json).or_else(|| float(json))?,
            (_, "bytes") => typed::binary(&bytes(json)?),
            (_, "array") => return self.array(json),
            (_, "struct") => return self.object(json),
            (_, "map") => return self.map(json),
            _ => return Some(Cell::Json(json)),
        };
        Some(Cell::Typed(value))
    }

    /// Decodes a decimal: its unscaled value in base64, or a number under the converter's
    /// `decimal.format=NUMERIC`.
    fn decimal(&self, json: &RawValue) -> Option<Value> {
        if json.get().starts_with('"') {
            let scale = self.parameters.get("scale")?.parse().ok()?;
            return typed::decimal(&bytes(json)?, scale);
        }
        // It must be a number. One that has too many digits for a decimal is kept as text.
        float(json)?;
        Some(Decimal::parse(json.get()).map_or_else(|| json.get().into(), Value::from))
    }

    /// Decodes a bit string, whose lowest byte comes first, into text of its binary digits.
    fn bits(&self, json: &RawValue) -> Option<Value> {
        // A `bit varying` with no limit gives the greatest length, and loses its leading zeros on the way.
        const LONGEST_PADDING: usize = 4_096;
        let digits: String = bytes(json)?.iter().rev().map(|byte| format!("{byte:08b}")).collect();
        let length = self.parameters.get("length").and_then(|length| length.parse().ok());
        let length: usize = length.filter(|length| *length <= LONGEST_PADDING).unwrap_or(1);
        Some(format!("{:0>length$}", digits.trim_start_matches('0')).into())
    }

    fn array<'a>(&self, json: &'a RawValue) -> Option<Cell<'a>> {
        let items: Vec<&RawValue> = serde_json::from_str(json.get()).ok()?;
        let items = items.into_iter().map(|item| decode_by(self.items.as_deref(), item));
        Some(Cell::List(items.collect::<Option<_>>()?))
    }

    fn object<'a>(&self, json: &'a RawValue) -> Option<Cell<'a>> {
        let mut cells = Vec::new();
        for (name, json) in fields(json).ok()? {
            let cell = decode_by(self.field(&name), json)?;
            cells.push((name, cell));
        }
        Some(Cell::Object(cells))
    }

    /// A map is an object if its keys are strings, and otherwise a list of pairs.
    fn map<'a>(&self, json: &'a RawValue) -> Option<Cell<'a>> {
        let keys = self.keys.as_deref();
        let values = self.values.as_deref();
        if let Ok(entries) = fields(json) {
            let entries = entries.into_iter().map(|(key, value)| Some((key, decode_by(values, value)?)));
            return Some(Cell::Object(entries.collect::<Option<_>>()?));
        }
        let mut pairs = Vec::new();
        for (key, value) in serde_json::from_str::<Vec<(&RawValue, &RawValue)>>(json.get()).ok()? {
            pairs.push(Cell::List(vec![decode_by(keys, key)?, decode_by(values, value)?]));
        }
        Some(Cell::List(pairs))
    }
}

fn decode_by<'a>(schema: Option<&Schema>, json: &'a RawValue) -> Option<Cell<'a>> {
    schema.map_or(Some(Cell::Json(json)), |schema| schema.decode(json))
}

/// Decodes a value of Debezium's that no schema explains, by the type that its column is declared with.
pub(super) fn by_declared_type(json: &RawValue, declared: Type) -> Cell<'_> {
    let value = match declared {
        // Anything else is left to the column, which may read it otherwise: `20260701` is no count of days.
        Type::Date => date(json).filter(|date| matches!(date, Value::Date(_))),
        Type::Float | Type::Decimal(_) | Type::Int => not_finite(json).or_else(|| scaled_decimal(json)),
        Type::Json => text(json).and_then(|text| Value::from_json(&text).ok()),
        _ => None,
    };
    value.map_or(Cell::Json(json), Cell::Typed)
}

pub(super) fn text(json: &RawValue) -> Option<String> {
    serde_json::from_str(json.get()).ok()
}

fn bytes(json: &RawValue) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text(json)?).ok()
}

fn float(json: &RawValue) -> Option<Value> {
    json.get().trim_matches('"').parse().ok().map(Value::Float)
}

/// Decodes Debezium's words for NaN and the infinities of a `numeric`.
fn not_finite(json: &RawValue) -> Option<Value> {
    match json.get() {
        r#""NAN""# | r#""NaN""# => Some(Value::Float(f64::NAN)),
        r#""POSITIVE_INFINITY""# => Some(Value::Float(f64::INFINITY)),
        r#""NEGATIVE_INFINITY""# => Some(Value::Float(f64::NEG_INFINITY)),
        _ => None,
    }
}

/// Decodes a decimal that carries its own scale.
fn scaled_decimal(json: &RawValue) -> Option<Value> {
    #[derive(Deserialize)]
    struct Scaled<'a> {
        scale: i64,
        #[serde(borrow)]
        value: &'a RawValue,
    }
    if !json.get().starts_with('{') {
        return None;
    }
    let Scaled { scale, value } = serde_json::from_str(json.get()).ok()?;
    typed::decimal(&bytes(value)?, scale)
}

/// Decodes a date from days since 1970, or from ISO text such as `2026-03-01Z`.
fn date(json: &RawValue) -> Option<Value> {
    if let Some(text) = text(json) {
        let date = Date::parse(text.trim_end_matches('Z'));
        return date.map(Value::from).or_else(|| distant_time(&text));
    }
    Some(match json.get().parse().ok()? {
        // The JDBC driver's infinities, after their days have overflowed 32 bits.
        -2_147_472_692 => typed::infinity(true),
        -2_147_472_691 => typed::infinity(false),
        days => typed::date(days),
    })
}

/// Decodes a timestamp from ISO text, or from a count since 1970 of units that are `unit` nanoseconds long.
fn timestamp(json: &RawValue, unit: i128) -> Option<Value> {
    if let Some(text) = text(json) {
        return Timestamp::parse(&text).map(Value::from).or_else(|| distant_time(&text));
    }
    Some(match json.get().parse().ok()? {
        i64::MAX | 9_223_372_036_825_200_000 => typed::infinity(true),
        i64::MIN | -9_223_372_036_832_400_000 => typed::infinity(false),
        count => typed::timestamp((i128::from(count) * unit).div_euclid(1_000)),
    })
}

/// Decodes an infinity, or ISO text whose year has a sign because it is not from 0 to 9999. Both stay text.
fn distant_time(text: &str) -> Option<Value> {
    // Where Debezium's infinities fall when it writes them as dates and as timestamps.
    const POSITIVE: [&str; 4] = ["infinity", "-5877611-06-21", "+294247-01-10", "+292278994-"];
    const NEGATIVE: [&str; 4] = ["-infinity", "-5877611-06-22", "-290308-12-21", "-292275055-"];
    let starts_with_any = |starts: [&str; 4]| starts.iter().any(|start| text.starts_with(start));
    if starts_with_any(POSITIVE) {
        Some(typed::infinity(true))
    } else if starts_with_any(NEGATIVE) {
        Some(typed::infinity(false))
    } else {
        text.starts_with(['+', '-']).then(|| text.into())
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Cell::Json(json) => json.serialize(serializer),
            Cell::Typed(value) => value.serialize(serializer),
            Cell::List(items) => serializer.collect_seq(items),
            Cell::Object(cells) => serializer.collect_map(cells.iter().map(|(name, cell)| (name, cell))),
        }
    }
}

struct FieldsVisitor;

impl<'a> Visitor<'a> for FieldsVisitor {
    type Value = Fields<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some(field) = map.next_entry()? {
            fields.push(field);
        }
        Ok(fields)
    }
}
