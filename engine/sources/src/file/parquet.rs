//! Parquet, a record at a time. Its values have their types already.
//!
//! The library's records drop some logical types, so each field is read beside its part of the schema.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::serialized_reader::ReadOptionsBuilder;
use parquet::record::Field;
use parquet::schema::types::{SchemaDescriptor, Type as Node};
use serde::ser::{Error as _, Serialize, Serializer};
use tallyflow::{Type, Value};

use super::error::Problem;
use super::rows::Rows;
use crate::typed;

pub(super) fn read(bytes: &[u8], rows: &mut Rows<'_>) -> Result<(), Problem> {
    let damaged = |error| Problem::whole(format_args!("this is not a Parquet file, or is damaged: {error}"));
    let _for_copy = rows.budget.reserve(bytes.len())?;
    let bytes = Bytes::copy_from_slice(bytes);
    let as_written = SerializedFileReader::new(bytes.clone()).map_err(damaged)?;
    let mut chunks = as_written.metadata().row_groups().iter().flat_map(|group| group.columns());
    if chunks.any(|chunk| chunk.compression() == Compression::LZO) {
        return Err(Problem::whole(
            "it is compressed with LZO, which cannot be read; write it with zstd or Snappy",
        ));
    }
    let groups = as_written.metadata().row_groups();
    let _for_pages = rows.budget.reserve(groups.iter().map(reading_bytes).max().unwrap_or(0))?;
    let about = as_written.metadata().file_metadata();
    let names = column_names(about.schema(), rows)?;
    let mut shapes = Vec::new();
    for (name, column) in names.iter().zip(about.schema().get_fields()) {
        rows.column(name, type_of(column));
        shapes.push(Shape::of(column));
    }
    rows.count_rows();

    let schema = SchemaDescriptor::new(with_raw_bytes(about.schema()).map_err(damaged)?);
    let options = ReadOptionsBuilder::new().with_parquet_schema(Arc::new(schema)).build();
    let file = SerializedFileReader::new_with_options(bytes, options).map_err(damaged)?;
    for (at, record) in file.get_row_iter(None).map_err(damaged)?.enumerate() {
        let record = record.map_err(damaged)?.into_columns();
        let cells = record.iter().zip(&shapes).map(|((_, field), shape)| Cell { field, shape });
        let progress = (at, about.num_rows() as usize);
        rows.insert(at as u64 + 1, typed::Entries(names.iter().zip(cells)), progress)?;
    }
    Ok(())
}

/// About what it takes to read a group of rows: its pages unpacked, and the values of one row.
fn reading_bytes(group: &RowGroupMetaData) -> usize {
    // A list of fields doubles as it grows.
    const VALUE_BYTES: i64 = 2 * size_of::<Field>() as i64;
    let mut bytes: i64 = 0;
    for chunk in group.columns() {
        let values_in_row = chunk.num_values() / group.num_rows().max(1);
        let row_bytes = values_in_row.saturating_mul(VALUE_BYTES);
        bytes = bytes.saturating_add(chunk.uncompressed_size()).saturating_add(row_bytes);
    }
    usize::try_from(bytes.max(0)).unwrap_or(usize::MAX)
}

/// The names that the dataset has for the file's columns, which are matched as a header's are.
fn column_names(schema: &Node, rows: &mut Rows<'_>) -> Result<Vec<String>, Problem> {
    let written: Vec<String> = schema.get_fields().iter().map(|column| column.name().to_owned()).collect();
    // The library finds a column's values by its name, and would give the same ones for both.
    let mut seen = HashSet::new();
    for name in &written {
        if !seen.insert(name) {
            return Err(Problem::whole(format_args!("it has two columns that are called `{name}`")));
        }
    }
    let names = rows.target.names_for_header(&written, 1)?;
    let lacking = rows.target.lacking(&names);
    if !lacking.is_empty() {
        let noun = if lacking.len() == 1 { "column" } else { "columns" };
        let message = format!("it lacks the declared {noun} `{}`", lacking.join("`, `"));
        if rows.target.declaration.is_some_and(|declaration| declaration.is_closed()) {
            return Err(Problem::whole(format_args!("{message}, and the dataset is closed")));
        }
        rows.warn(None, format_args!("{message}, which will be null"));
    }
    Ok(names)
}

/// The schema with each `INT96` and `INTERVAL` as 12 plain bytes, which is how both are stored. The library
/// would cut the first to milliseconds, and cannot read the second.
fn with_raw_bytes(node: &Node) -> Result<Arc<Node>, ParquetError> {
    let info = node.get_basic_info();
    let changed = if node.is_group() {
        let fields = node.get_fields().iter().map(|field| with_raw_bytes(field));
        Node::GroupType { basic_info: info.clone(), fields: fields.collect::<Result<_, _>>()? }
    } else if matches!(Leaf::of(node), Leaf::Int96 | Leaf::Interval) {
        let bytes = Node::primitive_type_builder(node.name(), Physical::FIXED_LEN_BYTE_ARRAY);
        bytes.with_length(12).with_repetition(info.repetition()).build()?
    } else {
        node.clone()
    };
    Ok(Arc::new(changed))
}

/// The type of a column's values.
fn type_of(column: &Node) -> Type {
    use ConvertedType::*;
    let info = column.get_basic_info();
    if column.is_group() || info.repetition() == Repetition::REPEATED {
        return Type::Json;
    }
    match (Leaf::of(column), info.converted_type(), column.get_physical_type()) {
        (Leaf::NanoTimestamp | Leaf::Int96, ..) | (_, TIMESTAMP_MILLIS | TIMESTAMP_MICROS, _) => {
            Type::Timestamp
        }
        (Leaf::NanoTime, ..) | (_, TIME_MILLIS | TIME_MICROS, _) => Type::Text,
        // A JSON value may be of any type, and the other kind has only nulls.
        (Leaf::Json, ..) => Type::Any,
        _ if info.logical_type_ref() == Some(&LogicalType::Unknown) => Type::Any,
        (_, DATE, _) => Type::Date,
        (_, DECIMAL, _) if column.get_scale() <= 38 => Type::Decimal(column.get_scale() as u8),
        (.., Physical::BOOLEAN) => Type::Bool,
        (.., Physical::INT32 | Physical::INT64) => Type::Int,
        (.., Physical::FLOAT | Physical::DOUBLE) => Type::Float,
        _ if info.logical_type_ref() == Some(&LogicalType::Float16) => Type::Float,
        _ => Type::Text,
    }
}

/// A part of the schema, in the form that the library gives its values.
enum Shape {
    Leaf(Leaf),
    Struct(Vec<Shape>),
    List(Box<Shape>),
    /// A list as older writers laid it out, with two levels. The library gives it within a list of one.
    TwoLevelList(Box<Shape>),
    Map(Box<Shape>, Box<Shape>),
}

/// What a value means, where its field does not show that.
#[derive(Clone, Copy)]
enum Leaf {
    Plain,
    NanoTimestamp,
    NanoTime,
    Int96,
    Interval,
    Json,
    Uuid,
}

impl Shape {
    fn of(node: &Node) -> Shape {
        let info = node.get_basic_info();
        let children = if node.is_group() { node.get_fields() } else { &[] };
        let single = match (info.converted_type(), children) {
            (ConvertedType::LIST, [repeated]) if is_element(repeated) => {
                return Shape::TwoLevelList(Box::new(Shape::of(repeated)));
            }
            (ConvertedType::LIST | ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [repeated])
                if repeated.is_group() =>
            {
                return match repeated.get_fields() {
                    [key, value] => Shape::Map(Box::new(Shape::of(key)), Box::new(Shape::of(value))),
                    [element] => Shape::List(Box::new(Shape::of(element))),
                    _ => Shape::Leaf(Leaf::Plain),
                };
            }
            _ if node.is_group() => Shape::Struct(children.iter().map(|child| Shape::of(child)).collect()),
            _ => Shape::Leaf(Leaf::of(node)),
        };
        if info.repetition() == Repetition::REPEATED { Shape::List(Box::new(single)) } else { single }
    }
}

/// Whether the repeated field of a list is itself the element, by the format's rules for older files.
fn is_element(repeated: &Node) -> bool {
    if repeated.is_primitive() {
        return true;
    }
    let [only] = repeated.get_fields() else { return true };
    let is_list_of_lists = repeated.get_basic_info().converted_type() == ConvertedType::LIST
        || only.get_basic_info().repetition() == Repetition::REPEATED;
    !is_list_of_lists && (repeated.name() == "array" || repeated.name().ends_with("_tuple"))
}

impl Leaf {
    fn of(node: &Node) -> Leaf {
        let info = node.get_basic_info();
        match (info.logical_type_ref(), info.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) if time.unit == TimeUnit::NANOS => Leaf::NanoTimestamp,
            (Some(LogicalType::Time(time)), _) if time.unit == TimeUnit::NANOS => Leaf::NanoTime,
            (Some(LogicalType::Uuid), _) => Leaf::Uuid,
            (_, ConvertedType::JSON) => Leaf::Json,
            (_, ConvertedType::INTERVAL) => Leaf::Interval,
            _ if node.get_physical_type() == Physical::INT96 => Leaf::Int96,
            _ => Leaf::Plain,
        }
    }

    /// Converts a field, or returns `None` if it is not a single value of this kind.
    fn value(self, field: &Field) -> Option<Value> {
        Some(match (field, self) {
            (Field::Null, _) => Value::Null,
            (Field::Long(nanos), Leaf::NanoTimestamp) => typed::timestamp(nanos.div_euclid(1_000).into()),
            (Field::Long(nanos), Leaf::NanoTime) => typed::clock(nanos / 1_000).into(),
            (Field::Str(text), Leaf::Json) => Value::from_json(text).ok()?,
            (Field::Bytes(bytes), Leaf::Int96) => int96(bytes.data())?,
            (Field::Bytes(bytes), Leaf::Interval) => interval(bytes.data())?,
            (Field::Bytes(bytes), Leaf::Uuid) if bytes.len() == 16 => {
                let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| typed::hex(&bytes.data()[part]));
                parts.join("-").into()
            }
            (Field::Bool(truth), _) => (*truth).into(),
            (Field::Byte(int), _) => i64::from(*int).into(),
            (Field::Short(int), _) => i64::from(*int).into(),
            (Field::Int(int), _) => (*int).into(),
            (Field::Long(int), _) => (*int).into(),
            (Field::UByte(int), _) => i64::from(*int).into(),
            (Field::UShort(int), _) => i64::from(*int).into(),
            (Field::UInt(int), _) => i64::from(*int).into(),
            (Field::ULong(int), _) => match i64::try_from(*int) {
                Ok(int) => int.into(),
                Err(_) => tallyflow::Decimal::new((*int).into(), 0)?.into(),
            },
            (Field::Float16(float), _) => typed::single(float.to_f32()),
            (Field::Float(float), _) => typed::single(*float),
            (Field::Double(float), _) => (*float).into(),
            (Field::Decimal(decimal), _) => typed::decimal(decimal.data(), decimal.scale().into())?,
            (Field::Str(text), _) => text.as_str().into(),
            (Field::Bytes(bytes), _) => typed::binary(bytes.data()),
            (Field::Date(days), _) => typed::date(*days),
            (Field::TimeMillis(millis), _) => typed::clock(i64::from(*millis) * 1_000).into(),
            (Field::TimeMicros(micros), _) => typed::clock(*micros).into(),
            (Field::TimestampMillis(millis), _) => typed::timestamp(i128::from(*millis) * 1_000),
            (Field::TimestampMicros(micros), _) => typed::timestamp((*micros).into()),
            (Field::Group(_) | Field::ListInternal(_) | Field::MapInternal(_), _) => return None,
        })
    }
}

/// Decodes the timestamp of Impala, Hive and Spark: nanoseconds within a day, and then the Julian day.
fn int96(bytes: &[u8]) -> Option<Value> {
    const JULIAN_DAY_OF_1970: i128 = 2_440_588;
    let (nanos, day) = bytes.split_first_chunk()?;
    let days = i128::from(i32::from_le_bytes(day.try_into().ok()?)) - JULIAN_DAY_OF_1970;
    let micros = i64::from_le_bytes(*nanos).div_euclid(1_000);
    Some(typed::timestamp(days * i128::from(typed::MICROS_IN_A_DAY) + i128::from(micros)))
}

/// Writes months, days and milliseconds as PostgreSQL does: `1 year 2 mons 3 days 04:05:06.789`.
fn interval(bytes: &[u8]) -> Option<Value> {
    let ([months, days, millis], []) = bytes.as_chunks() else { return None };
    let [months, days, millis] = [months, days, millis].map(|count| u32::from_le_bytes(*count));
    let mut parts = Vec::new();
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        match count {
            0 => {}
            1 => parts.push(format!("1 {unit}")),
            _ => parts.push(format!("{count} {unit}s")),
        }
    }
    if millis != 0 || parts.is_empty() {
        parts.push(typed::clock(i64::from(millis) * 1_000));
    }
    Some(parts.join(" ").into())
}

/// A field with its part of the schema, which together serialize as a value.
struct Cell<'a> {
    field: &'a Field,
    shape: &'a Shape,
}

impl Cell<'_> {
    /// The cell as the name of a map's entry.
    fn name(&self) -> String {
        let value = match self.shape {
            Shape::Leaf(leaf) => leaf.value(self.field),
            _ => None,
        };
        match value {
            Some(value) => value.to_string(),
            None => serde_json::to_string(self).unwrap_or_else(|_| self.field.to_string()),
        }
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unfit =
            || S::Error::custom(format_args!("{:.60} is not of its column's type", self.field.to_string()));
        match (self.field, self.shape) {
            (Field::Null, _) => Value::Null.serialize(serializer),
            // It need not be copied.
            (Field::Str(text), Shape::Leaf(Leaf::Plain)) => text.serialize(serializer),
            (field, Shape::Leaf(leaf)) => leaf.value(field).ok_or_else(unfit)?.serialize(serializer),
            (Field::Group(group), Shape::Struct(shapes)) => {
                let fields = group.get_column_iter().zip(shapes);
                serializer.collect_map(fields.map(|((name, field), shape)| (name, Cell { field, shape })))
            }
            (Field::ListInternal(list), Shape::List(shape)) => {
                serializer.collect_seq(list.elements().iter().map(|field| Cell { field, shape }))
            }
            (Field::ListInternal(outer), Shape::TwoLevelList(shape)) => match outer.elements() {
                [] => serializer.collect_seq([(); 0]),
                [field] => Cell { field, shape }.serialize(serializer),
                _ => Err(unfit()),
            },
            (Field::MapInternal(map), Shape::Map(key_shape, shape)) => {
                let entries = map.entries().iter().map(|(key, field)| {
                    let key = Cell { field: key, shape: key_shape };
                    (key.name(), Cell { field, shape })
                });
                serializer.collect_map(entries)
            }
            _ => Err(unfit()),
        }
    }
}
