//! Parquet's types.

use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{
    ByteArrayType, DataType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type, Int96, Int96Type,
};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};

use crate::budget::assert_too_large;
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

/// A file of one row group.
fn file(
    schema: &str,
    compression: Compression,
    fill: impl FnOnce(&mut SerializedRowGroupWriter<'_, &mut Vec<u8>>),
) -> Vec<u8> {
    let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
    let properties = Arc::new(WriterProperties::builder().set_compression(compression).build());
    let mut bytes = Vec::new();
    let mut file = SerializedFileWriter::new(&mut bytes, schema, properties).unwrap();
    let mut group = file.next_row_group().unwrap();
    fill(&mut group);
    group.close().unwrap();
    file.close().unwrap();
    bytes
}

fn sample() -> Vec<u8> {
    let schema = "message t {
        required int64 id (INTEGER(64, false)); optional binary name (STRING); required int64 total (DECIMAL(12, 2));
        required int32 day (DATE); required int64 at (TIMESTAMP(NANOS, true)); required float ratio;
        required group tags (LIST) { repeated group list { required int32 element; } }
    }";
    file(schema, Compression::UNCOMPRESSED, |group| {
        write::<Int64Type>(group, &[1, -1], [None; 2]);
        write::<ByteArrayType>(group, &["Café".into()], [Some(&[1, 0]), None]);
        write::<Int64Type>(group, &[123_450, -25], [None; 2]);
        write::<Int32Type>(group, &[0, -1], [None; 2]);
        write::<Int64Type>(group, &[1_500_000_999, -1], [None; 2]);
        write::<FloatType>(group, &[0.1, 2.0], [None; 2]);
        write::<Int32Type>(group, &[1, 2], [Some(&[1, 1, 0]), Some(&[0, 1, 0])]);
    })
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

#[test]
fn values_within_structs_lists_and_maps_keep_their_types() {
    let schema = "message t {
        required group s { required int64 at (TIMESTAMP(NANOS, true)); required fixed_len_byte_array(16) id (UUID); }
        required group times (LIST) { repeated group list { required int64 element (TIME(NANOS, true)); } }
        required group m (MAP) { repeated group key_value { required int32 key (DATE); required binary value (JSON); } }
        repeated int64 bare (TIMESTAMP(NANOS, true));
    }";
    let bytes = file(schema, Compression::UNCOMPRESSED, |group| {
        let once = [Some(&[1][..]), Some(&[0][..])];
        write::<Int64Type>(group, &[1_500_000_999], [None; 2]);
        write::<FixedLenByteArrayType>(group, &[Vec::from_iter(0..16).into()], [None; 2]);
        write::<Int64Type>(group, &[61_000_000_000], once);
        write::<Int32Type>(group, &[1], once);
        write::<ByteArrayType>(group, &["[1]".into()], once);
        write::<Int64Type>(group, &[0], once);
    });
    let row = [
        r#"{"s":{"at":"1970-01-01T00:00:01.5Z","id":"00010203-0405-0607-0809-0a0b0c0d0e0f"},"#,
        r#""times":["00:01:01"],"m":{"1970-01-02":[1]},"bare":["1970-01-01T00:00:00Z"]}"#,
    ];
    assert_eq!(load("", "t", bytes).unwrap(), row.concat());
}

#[test]
fn lists_of_two_levels_are_not_nested_twice() {
    let schema = "message t {
        required group ints (LIST) { repeated int32 array; }
        required group structs (LIST) { repeated group array { required int32 x; } }
        required group lists (LIST) { repeated group array (LIST) { repeated int32 array; } }
    }";
    let bytes = file(schema, Compression::UNCOMPRESSED, |group| {
        write::<Int32Type>(group, &[1, 2], [Some(&[1, 1, 0]), Some(&[0, 1, 0])]);
        write::<Int32Type>(group, &[3, 4], [Some(&[1, 1, 0]), Some(&[0, 1, 0])]);
        write::<Int32Type>(group, &[5, 6, 7], [Some(&[2, 2, 2, 0]), Some(&[0, 2, 1, 0])]);
    });
    let rows = [
        r#"{"ints":[1,2],"structs":[{"x":3},{"x":4}],"lists":[[5,6],[7]]}"#,
        r#"{"ints":[],"structs":[],"lists":[]}"#,
    ];
    assert_eq!(load("", "t", bytes).unwrap(), rows.join("\n"));
}

#[test]
fn intervals_old_timestamps_and_distant_values_are_read_whole() {
    let schema = "message t {
        required fixed_len_byte_array(12) span (INTERVAL); required int96 at; required int32 day (DATE);
        required int64 until (TIMESTAMP(MICROS, true)); required fixed_len_byte_array(18) wide (DECIMAL(42, 2));
    }";
    let bytes = file(schema, Compression::UNCOMPRESSED, |group| {
        let spans = [[14, 3, 14_706_789], [0; 3]].map(|parts| parts.map(u32::to_le_bytes).concat().into());
        write::<FixedLenByteArrayType>(group, &spans, [None; 2]);
        let times = [vec![1_234_567, 0, 2_440_588], vec![0, 0, 5_373_484]].map(Int96::from);
        write::<Int96Type>(group, &times, [None; 2]);
        write::<Int32Type>(group, &[i32::MAX, 2_932_897], [None; 2]);
        write::<Int64Type>(group, &[i64::MAX, -i64::MAX], [None; 2]);
        let wide = [[&[1][..], &[0; 17]].concat().into(), vec![255; 18].into()];
        write::<FixedLenByteArrayType>(group, &wide, [None; 2]);
    });
    let rows = [
        r#"{"span":"1 year 2 mons 3 days 04:05:06.789","at":"1970-01-01T00:00:00.001234Z","day":"infinity","#,
        r#""until":"infinity","wide":"871122859317602466466238995025326621327.36"}"#,
        "\n",
        r#"{"span":"00:00:00","at":"9999-12-31T00:00:00Z","day":"10000-01-01","until":"-infinity","wide":-0.01}"#,
    ];
    assert_eq!(load("", "t", bytes).unwrap(), rows.concat());
}

#[test]
fn every_compression_is_read() {
    use Compression::*;
    let codecs = [
        SNAPPY,
        GZIP(Default::default()),
        BROTLI(Default::default()),
        LZ4,
        LZ4_RAW,
        ZSTD(Default::default()),
    ];
    for codec in codecs {
        let bytes = file("message t { required int32 n; }", codec, |group| {
            write::<Int32Type>(group, &[7], [None; 2])
        });
        assert_eq!(load("", "t", bytes).unwrap(), r#"{"n":7}"#, "{codec}");
    }
}

#[test]
fn text_takes_a_columns_type() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("t.parquet");
    std::fs::write(&path, sample()).unwrap();
    let pipe = "[{op: filter, where: \"total = '1234.5'\"}, {op: project, select: name}]";
    let document = format!("{{datasets: {{t: {{source: {{file: {path:?}}}}}}}, from: t, pipe: {pipe}}}");
    assert_eq!(crate::support::once(&document).unwrap(), r#"{"name":"Café"}"#);
}

#[test]
fn names_match_declared_columns_in_any_case() {
    let two_ints = |schema| {
        file(schema, Compression::UNCOMPRESSED, |group| {
            write::<Int32Type>(group, &[1], [None; 2]);
            write::<Int32Type>(group, &[2], [None; 2]);
        })
    };
    let bytes = two_ints("message t { required int32 ID; required int32 Total; }");
    let declared = "key: id, columns: {id: int, total: decimal(2)}, closed: true";
    assert_eq!(load(declared, "t", &bytes).unwrap(), r#"{"id":1,"total":2.00}"#);
    let refusal = load(&declared.replace("id: int", "id: int, day: date"), "t", &bytes).unwrap_err();
    assert!(refusal.contains("lacks the declared column `day`"), "{refusal}");
    let repeated = two_ints("message t { required int32 x; required int32 x; }");
    assert!(load("", "t", repeated).unwrap_err().contains("two columns that are called `x`"));
}

#[test]
fn file_that_swells_is_refused() {
    let repeated = file("message t { required binary text (STRING); }", Compression::SNAPPY, |group| {
        write::<ByteArrayType>(group, &vec!["x".repeat(50_000).as_str().into(); 500], [None; 2]);
    });
    assert_too_large("repeated.parquet", repeated);

    let one_long_list = file("message t { repeated int32 list; }", Compression::SNAPPY, |group| {
        let mut repetitions = vec![1; 200_000];
        repetitions[0] = 0;
        write::<Int32Type>(group, &vec![7; 200_000], [Some(&vec![1; 200_000]), Some(&repetitions)]);
    });
    assert_too_large("list.parquet", one_long_list);
}
