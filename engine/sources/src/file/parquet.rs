//! Parquet, a record at a time. Its values have their types already.

use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde::ser::{Error as _, Serialize, Serializer};
use tallyflow::{Date, Timestamp, Type, Value};

use super::error::Problem;
use super::rows::Rows;
use crate::typed;

pub(super) fn read(bytes: &[u8], rows: &mut Rows<'_>) -> Result<(), Problem> {
    let damaged = |error| Problem::whole(format_args!("this is not a Parquet file, or is damaged: {error}"));
    let file = SerializedFileReader::new(bytes::Bytes::copy_from_slice(bytes)).map_err(damaged)?;
    let about = file.metadata().file_metadata();
    let columns = about.schema().get_fields();
    let logical = Vec::from_iter(columns.iter().map(|column| column.get_basic_info().logical_type_ref()));
    columns.iter().for_each(|column| rows.column(column.name(), Type::Any));
    rows.count_rows();
    for (at, record) in file.get_row_iter(None).map_err(damaged)?.enumerate() {
        let record = record.map_err(damaged)?.into_columns();
        let cells = record.iter().zip(&logical).map(|((name, field), logical)| (name, Cell(field, *logical)));
        rows.insert(at as u64 + 1, typed::Entries(cells), (at, about.num_rows() as usize))?;
    }
    Ok(())
}

/// A field, with its logical type where the record does not show that.
struct Cell<'a>(&'a Field, Option<&'a LogicalType>);

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let instant = |micros: Option<i64>| micros.and_then(Timestamp::from_micros).map(Value::from);
        let value = match (self.0, self.1) {
            (Field::Group(group), _) => {
                return serializer
                    .collect_map(group.get_column_iter().map(|(name, field)| (name, Cell(field, None))));
            }
            (Field::ListInternal(list), _) => {
                return serializer.collect_seq(list.elements().iter().map(|field| Cell(field, None)));
            }
            (Field::MapInternal(map), _) => {
                let name =
                    |key: &Field| if let Field::Str(name) = key { name.clone() } else { key.to_string() };
                return serializer
                    .collect_map(map.entries().iter().map(|(key, field)| (name(key), Cell(field, None))));
            }
            (Field::Null, _) => Some(Value::Null),
            (Field::Bool(truth), _) => Some((*truth).into()),
            (Field::Long(nanos), Some(LogicalType::Timestamp(time))) if time.unit == TimeUnit::NANOS => {
                instant(Some(nanos.div_euclid(1_000)))
            }
            (Field::Long(nanos), Some(LogicalType::Time(_))) => Some(typed::clock(nanos / 1_000)),
            (Field::Byte(int), _) => Some(i64::from(*int).into()),
            (Field::Short(int), _) => Some(i64::from(*int).into()),
            (Field::Int(int), _) => Some((*int).into()),
            (Field::Long(int), _) => Some((*int).into()),
            (Field::UByte(int), _) => Some(i64::from(*int).into()),
            (Field::UShort(int), _) => Some(i64::from(*int).into()),
            (Field::UInt(int), _) => Some(i64::from(*int).into()),
            (Field::ULong(int), _) => return int.serialize(serializer),
            (Field::Float16(float), _) => Some(typed::single(float.to_f32())),
            (Field::Float(float), _) => Some(typed::single(*float)),
            (Field::Double(float), _) => Some((*float).into()),
            (Field::Decimal(decimal), _) => typed::decimal(decimal.data(), decimal.scale().into()),
            (Field::Str(text), Some(LogicalType::Json)) => Value::from_json(text).ok(),
            (Field::Str(text), _) => return text.serialize(serializer),
            (Field::Bytes(bytes), Some(LogicalType::Uuid)) if bytes.len() == 16 => {
                let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| typed::hex(&bytes.data()[part]));
                Some(parts.join("-").into())
            }
            (Field::Bytes(bytes), _) => Some(typed::binary(bytes.data())),
            (Field::Date(days), _) => Date::from_days(*days).map(Value::from),
            (Field::TimeMillis(millis), _) => Some(typed::clock(i64::from(*millis) * 1_000)),
            (Field::TimeMicros(micros), _) => Some(typed::clock(*micros)),
            (Field::TimestampMillis(millis), _) => instant(millis.checked_mul(1_000)),
            (Field::TimestampMicros(micros), _) => instant(Some(*micros)),
        };
        value
            .ok_or_else(|| S::Error::custom(format_args!("{:?} is out of range", self.0)))?
            .serialize(serializer)
    }
}
