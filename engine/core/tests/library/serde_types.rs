//! Any serde type goes in, and comes out again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tallyflow::{Code, Date, Decimal, Timestamp, Transaction, Value};

use crate::support::*;

#[derive(Serialize, Deserialize, Debug, PartialEq)]
enum State {
    Open,
    Held(u8),
    Moved(i32, i32),
    Closed { by: String },
}

#[derive(Serialize, Deserialize, Debug, PartialEq)]
struct Id(u32);

#[derive(Serialize, Deserialize, Debug, PartialEq)]
struct Order {
    id: Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    price: Decimal,
    day: Date,
    at: Timestamp,
    big: u64,
    ratio: f32,
    states: Vec<State>,
    state: State,
    #[serde(rename = "line items")]
    items: BTreeMap<String, (bool, char)>,
}

#[test]
fn a_struct_comes_back_as_it_went_in() {
    let order = |id: u32| Order {
        id: Id(id),
        note: id.is_multiple_of(2).then(|| "é".repeat(200)),
        price: Decimal::parse("12345678901234567890.10").unwrap(),
        day: Date::parse("2026-03-01").unwrap(),
        at: Timestamp::parse("2026-03-01T09:30:00.5Z").unwrap(),
        big: u64::MAX,
        ratio: 0.1,
        states: vec![State::Open, State::Held(1), State::Moved(-1, 2)],
        state: State::Closed { by: "me".into() },
        items: [("b".into(), (true, 'x')), ("a".into(), (false, 'y'))].into(),
    };
    let fixture = pipe("");
    fixture
        .engine
        .commit((0..4).fold(Transaction::new(), |transaction, id| transaction.insert("t", order(id))))
        .unwrap();
    let view = fixture.engine.view("main").unwrap();
    assert_eq!(view.read::<Order>().unwrap(), [0, 1, 2, 3].map(order));
    let row = &view.snapshot().unwrap().rows[0];
    assert!(matches!((row.get("price"), row.get("day")), (Some(Value::Decimal(_)), Some(Value::Date(_)))));
    assert_eq!((row.get("ratio"), row.get("absent")), (Some(Value::Float(0.1)), None));
}

#[test]
fn a_row_that_is_read_can_be_inserted_with_its_types() {
    let (from, to) =
        (typed("id: int, d: decimal(2), f: float, day: date", ""), pipe("{op: compute, as: f, expr: f + d}"));
    from.insert(r#"{"id": 1, "d": 1.5, "f": "NaN", "day": "2026-03-01"}"#);
    to.engine
        .commit(
            Transaction::new().insert("t", &from.engine.view("main").unwrap().snapshot().unwrap().rows[0]),
        )
        .unwrap();
    assert_eq!(to.rows(), "1 1.50 NaN 2026-03-01");
}

#[test]
fn a_decimal_is_read_as_a_float_as_text_or_as_a_whole_number_but_never_cut() {
    let fixture = typed("id: int, d: decimal(2)", "{op: drop, columns: id}");
    let view = fixture.insert(r#"{"id": 1, "d": 12}"#).engine.view("main").unwrap();
    assert_eq!(view.read::<(f64,)>().unwrap(), [(12.0,)]);
    assert_eq!(view.read::<(String,)>().unwrap(), [("12.00".into(),)]);
    assert_eq!(view.read::<(u8,)>().unwrap(), [(12,)]);
    fixture.insert(r#"{"id": 1, "d": 12.5}"#);
    assert_eq!(view.read::<serde_json::Value>().unwrap(), [json!({"d": 12.5})]);
    let error = view.read::<BTreeMap<String, i64>>().unwrap_err();
    assert!(error.code() == Code::WrongType && error.message().contains("column `d`"), "{error}");
}

#[test]
fn decimal_keeps_its_digits_in_a_binary_format() {
    let decimal = tallyflow::Decimal::parse("-12345678901234567890.50").unwrap();
    let read: tallyflow::Decimal = bincode::deserialize(&bincode::serialize(&decimal).unwrap()).unwrap();
    assert_eq!(read.to_string(), decimal.to_string());
}

#[test]
fn type_is_serialised_as_a_document_spells_it() {
    assert_eq!(json!(tallyflow::Type::Decimal(2)), "decimal(2)");
    assert_eq!(serde_json::from_value::<tallyflow::Type>(json!("int")).unwrap(), tallyflow::Type::Int);
}

#[test]
fn count_that_is_written_to_a_timestamp_with_a_unit_is_read_back_as_that_count() {
    let fixture = typed(
        "id: int, ms: {type: timestamp, unit: ms}, s: {type: timestamp, unit: s}, ns: {type: timestamp, unit: ns}",
        "{op: rename, map: {ms: at}}, {op: drop, columns: id}",
    );
    fixture.insert(r#"{"id": 1, "ms": 1772355600123, "s": -1.5, "ns": 1772355600123456000}"#);
    let read = fixture.main().read::<(i64, f64, u64)>().unwrap();
    assert_eq!(read, [(1_772_355_600_123, -1.5, 1_772_355_600_123_456_000)]);
    assert_eq!(
        fixture.main().read::<(Timestamp, String, Timestamp)>().unwrap()[0].1,
        "1969-12-31T23:59:58.5Z"
    );
    assert_eq!(
        fixture.main().read::<(i64, i64, i64)>().unwrap_err().code(),
        Code::WrongType,
        "it is never cut"
    );
}

#[test]
fn map_comes_back_whatever_its_keys_are() {
    #[derive(Serialize, Deserialize, Debug, PartialEq, Eq, PartialOrd, Ord)]
    enum Side {
        Left,
    }
    #[derive(Serialize, Deserialize, Debug, PartialEq, Eq, PartialOrd, Ord)]
    struct Shelf(u16);
    #[derive(Serialize, Deserialize, Debug, PartialEq)]
    struct Maps {
        ints: BTreeMap<i64, u8>,
        wide: BTreeMap<u64, u8>,
        flags: BTreeMap<bool, u8>,
        sides: BTreeMap<Side, u8>,
        shelves: BTreeMap<Shelf, u8>,
        days: BTreeMap<Date, u8>,
    }
    let maps = Maps {
        ints: [(-1, 1), (10, 2), (9, 3)].into(),
        wide: [(u64::MAX, 1)].into(),
        flags: [(true, 1)].into(),
        sides: [(Side::Left, 1)].into(),
        shelves: [(Shelf(7), 1)].into(),
        days: [(Date::parse("2026-03-01").unwrap(), 1)].into(),
    };
    let fixture = document("views: {main: {from: t}, other: {from: u}}");
    let row = BTreeMap::from([(1, 2), (3, 4)]);
    fixture.engine.commit(Transaction::new().insert("t", &maps).insert("u", &row)).unwrap();
    assert_eq!(fixture.main().read::<Maps>().unwrap(), [maps]);
    assert_eq!(fixture.engine.view("other").unwrap().read::<BTreeMap<i32, i32>>().unwrap(), [row]);
}

#[test]
fn row_that_is_an_enum_comes_back() {
    let states = [State::Held(1), State::Moved(-1, 2), State::Closed { by: "me".into() }];
    let fixture = document("from: t");
    for state in &states {
        fixture.engine.commit(Transaction::new().insert("t", state)).unwrap();
    }
    assert_eq!(fixture.main().read::<State>().unwrap(), states);
}

#[test]
fn a_map_that_gives_a_key_with_no_value_is_refused() {
    use serde::ser::SerializeMap;

    struct Broken;

    impl Serialize for Broken {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut map = serializer.serialize_map(None)?;
            map.serialize_entry("x", &1)?;
            map.serialize_key("id")?;
            map.end()
        }
    }

    let table = document("{datasets: {t: {key: id, columns: {id: int, x: int}}}, from: t}");
    let error = table.engine.commit(Transaction::new().insert("t", Broken)).unwrap_err();
    assert!(error.to_string().contains("a map must give one value after each key"), "{error}");
}
