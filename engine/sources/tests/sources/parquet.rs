//! Parquet's types.

use std::sync::Arc;

use parquet::data_type::{ByteArrayType, DataType, FloatType, Int32Type, Int64Type};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};

use crate::support::{damage, load};

fn write<T: DataType>(
    group: &mut SerializedRowGroupWriter<'_, &mut Vec<u8>>,
    values: &[T::T],
    levels: [Option<&[i16]>; 2],
) {
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, levels[0], levels[1]).unwrap();
    column.close().unwrap();
}

fn sample() -> Vec<u8> {
    let schema = "message t {
        required int64 id (INTEGER(64, false)); optional binary name (STRING); required int64 total (DECIMAL(12, 2));
        required int32 day (DATE); required int64 at (TIMESTAMP(NANOS, true)); required float ratio;
        required group tags (LIST) { repeated group list { required int32 element; } }
    }";
    let (schema, mut bytes) = (parquet::schema::parser::parse_message_type(schema).unwrap(), Vec::new());
    let mut file = SerializedFileWriter::new(&mut bytes, Arc::new(schema), Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    write::<Int64Type>(&mut group, &[1, -1], [None; 2]);
    write::<ByteArrayType>(&mut group, &["Café".into()], [Some(&[1, 0]), None]);
    write::<Int64Type>(&mut group, &[123_450, -25], [None; 2]);
    write::<Int32Type>(&mut group, &[0, -1], [None; 2]);
    write::<Int64Type>(&mut group, &[1_500_000_999, -1], [None; 2]);
    write::<FloatType>(&mut group, &[0.1, 2.0], [None; 2]);
    write::<Int32Type>(&mut group, &[1, 2], [Some(&[1, 1, 0]), Some(&[0, 1, 0])]);
    group.close().unwrap();
    file.close().unwrap();
    bytes
}

#[test]
fn each_type_has_its_nearest_exact_one() {
    let rows = [
        r#"{"id":1,"name":"Café","total":1234.50,"day":"1970-01-01","at":"1970-01-01T00:00:01.5Z","ratio":0.1,"tags":[1,2]}"#,
        r#"{"id":18446744073709551615,"name":null,"total":-0.25,"day":"1969-12-31","at":"1969-12-31T23:59:59.999999Z","ratio":2.0,"tags":[]}"#,
    ];
    assert_eq!(load("", "t", sample()).unwrap(), rows.join("\n"));
}

#[test]
fn a_damaged_file_is_loaded_or_refused_by_name() {
    let (sample, mut rng) = (sample(), fastrand::Rng::with_seed(3));
    let refusals =
        Vec::from_iter((0..1_000).filter_map(|_| load("", "t.parquet", damage(&sample, &mut rng)).err()));
    assert!(
        refusals.len() > 300 && refusals.iter().all(|refusal| refusal.starts_with("t.parquet")),
        "{refusals:?}"
    );
}
