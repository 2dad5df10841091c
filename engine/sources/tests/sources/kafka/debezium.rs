//! Debezium's envelopes, and the values in them.

use serde_json::{Value as Json, json};

use super::Topic;
use crate::support::{Live, damage, once};

#[test]
fn debezium_envelopes_may_come_twice_and_without_a_before_image() {
    let topic = Topic::new();
    let live = Live::start(&topic.document("key: id", "format: debezium"), None).unwrap();
    let row = |id, n, big| json!({"id": id, "n": n, "text": big});
    let envelope =
        |op, before, after| json!({"op": op, "before": before, "after": after, "source": {}}).to_string();
    let (none, unavailable) = (|| json!(null), "__debezium_unavailable_value");
    let snapshot = [1, 2, 3].map(|id| ("", envelope("r", none(), row(id, 0, "a"))));
    let update = ("", envelope("u", none(), row(1, 5, unavailable)));
    topic.send(0, &[&snapshot[..], &snapshot, &[update.clone(), update]].concat());
    live.becomes("1,5,a 2,0,a 3,0,a");
    let hstore = json!({unavailable: unavailable});
    let uuids = json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]);
    let shape = json!({"wkb": "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==", "srid": null});
    let floats = json!(Vec::from_iter(unavailable.bytes().map(f64::from)));
    let marks = [
        json!([unavailable]),
        json!(unavailable.as_bytes()),
        uuids,
        json!(hstore.to_string()),
        hstore,
        shape,
        floats,
    ];
    for (mark, n) in marks.into_iter().zip(6..) {
        topic.send(0, &[("", envelope("u", none(), json!({"id": 1, "n": n, "text": mark})))]);
        live.becomes(&format!("1,{n},a 2,0,a 3,0,a"));
    }
    topic.send(0, &[(r#"{"id": 2}"#, envelope("d", none(), none())), (r#"{"id": 2}"#, String::new())]);
    topic.send(
        0,
        &[
            ("", envelope("u", row(3, 0, "a"), row(1003, 1, unavailable))),
            ("", envelope("d", json!({"id": 1, "n": null}), none())),
        ],
    );
    live.becomes("1003,1,a");
    topic.send(0, &[("", envelope("t", none(), none()))]);
    live.becomes("");
}

fn with_schema() -> String {
    let field = |name, ty, logical: &str| json!({"field": name, "type": ty, "name": logical, "optional": true, "parameters": {"scale": "2"}});
    let fields = json!([
        {"field": "id", "type": "int32"},
        field("d", "bytes", "org.apache.kafka.connect.data.Decimal"),
        field("day", "int32", "io.debezium.time.Date"),
        field("j", "string", "io.debezium.data.Json"),
        field("t", "int64", "io.debezium.time.MicroTimestamp"),
        field("v", "struct", "io.debezium.data.VariableScaleDecimal"),
        {"field": "x", "type": "double"},
    ]);
    let after = json!({"id": 1, "d": "+x4=", "day": 1, "j": "[1]", "t": 1_500_000, "v": {"scale": 1, "value": "AIA="}, "x": 2});
    let schema =
        json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
    json!({"schema": schema, "payload": {"op": "c", "before": null, "after": after}}).to_string()
}

#[test]
fn a_schema_gives_values_their_types() {
    let topic = Topic::new();
    topic.send(0, &[("", with_schema())]);
    let live = Live::start(&topic.document("key: id", "format: debezium"), None).unwrap();
    assert_eq!(live.rows(), "-12.50,1970-01-02,1,[1],1970-01-01T00:00:01.5Z,12.8,2.0");
    // Text takes the types that the schema has given.
    let query = live.engine.view("main").unwrap().matching("day", "1970-01-02").matching("d", "-12.5");
    assert_eq!(query.snapshot().unwrap().rows.len(), 1);
    topic.send(
        0,
        &[(
            r#"{"schema": {"type": "struct"}, "payload": {"id": 1}}"#,
            r#"{"schema": null, "payload": null}"#,
        )],
    );
    live.becomes("");
}

#[test]
fn damaged_messages_are_taken_or_counted() {
    let (topic, sample, mut rng) = (Topic::new(), with_schema(), fastrand::Rng::with_seed(4));
    topic.send(0, &Vec::from_iter((0..1_000).map(|_| ("1", damage(sample.as_bytes(), &mut rng)))));
    let live = Live::start(&topic.document("key: id", "format: debezium, onBadRecord: skip"), None).unwrap();
    assert!((100..950).contains(&live.notices().matches("skipped").count()), "{}", live.notices());
}

/// Checks the JSON that each value is read as, given its schema.
#[track_caller]
fn assert_read_as(cases: &[(Json, Json, &str)]) {
    let topic = Topic::new();
    let mut messages = Vec::new();
    let mut expected = Vec::new();
    for (id, (schema, value, read_as)) in cases.iter().enumerate() {
        let mut field = schema.clone();
        field["field"] = json!("x");
        let schema = json!({"fields": [{"field": "after", "fields": [field]}]});
        let payload = json!({"op": "c", "after": {"id": id, "x": value}});
        messages.push(("", json!({"schema": schema, "payload": payload}).to_string()));
        expected.push(format!(r#"{{"id":{id},"x":{read_as}}}"#));
    }
    topic.send(0, &messages);
    let rows = once(&topic.document("key: id", "format: debezium")).unwrap();
    assert_eq!(Vec::from_iter(rows.lines()), expected);
}

fn time(name: &str) -> Json {
    json!({"name": format!("io.debezium.time.{name}")})
}

fn decimal() -> Json {
    json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}})
}

#[test]
fn values_within_arrays_structs_and_maps_are_decoded() {
    let array = |items| json!({"type": "array", "items": items});
    assert_read_as(&[
        (array(decimal()), json!(["+x4=", null]), "[-12.50,null]"),
        (array(array(time("Date"))), json!([[1], []]), r#"[["1970-01-02"],[]]"#),
        (
            json!({"type": "struct", "fields": [{"field": "wkb", "type": "bytes"}]}),
            json!({"wkb": "AP8=", "srid": 4326}),
            r#"{"srid":4326,"wkb":"\\x00ff"}"#,
        ),
        (json!({"type": "map", "values": decimal()}), json!({"a": "+x4="}), r#"{"a":-12.50}"#),
        (json!({"type": "map", "keys": time("Date")}), json!([[1, "a"]]), r#"[["1970-01-02","a"]]"#),
    ]);
}

#[test]
fn dates_and_times_are_read_in_every_form_and_to_any_year() {
    assert_read_as(&[
        (time("IsoDate"), json!("2026-03-01Z"), r#""2026-03-01""#),
        (time("IsoTime"), json!("09:30:00.5Z"), r#""09:30:00.5""#),
        (time("IsoTimestamp"), json!("2026-03-01T09:30:00.000Z"), r#""2026-03-01T09:30:00Z""#),
        (time("MicroTime"), json!(-3_723_500_000_i64), r#""-01:02:03.5""#),
        (time("Time"), json!(-500), r#""-00:00:00.5""#),
        (time("Date"), json!(2_932_897), r#""10000-01-01""#),
        (time("Date"), json!(-735_160), r#""0044-03-15 BC""#),
        (time("Timestamp"), json!(253_402_300_800_500_i64), r#""10000-01-01 00:00:00.5+00""#),
        (time("Date"), json!(-2_147_472_692), r#""infinity""#),
        (time("Date"), json!(-2_147_472_691), r#""-infinity""#),
        (time("IsoDate"), json!("-5877611-06-21Z"), r#""infinity""#),
        (time("ZonedTimestamp"), json!("-infinity"), r#""-infinity""#),
        (time("Timestamp"), json!(9_223_372_036_825_200_000_i64), r#""infinity""#),
        (time("MicroTimestamp"), json!(-9_223_372_036_832_400_000_i64), r#""-infinity""#),
        (time("NanoTimestamp"), json!(i64::MAX), r#""infinity""#),
    ]);
}

#[test]
fn numbers_that_a_decimal_cannot_hold_are_floats_or_text() {
    let bits = json!({"type": "bytes", "name": "io.debezium.data.Bits", "parameters": {"length": "12"}});
    assert_read_as(&[
        (decimal(), json!("NAN"), r#""NaN""#),
        (
            json!({"name": "io.debezium.data.VariableScaleDecimal"}),
            json!("NEGATIVE_INFINITY"),
            r#""-Infinity""#,
        ),
        (json!({"type": "double"}), json!("POSITIVE_INFINITY"), r#""Infinity""#),
        // It is 2 to the power of 136.
        (decimal(), json!("AQAAAAAAAAAAAAAAAAAAAAAA"), r#""871122859317602466466238995025326621327.36""#),
        (bits, json!("BQE="), r#""000100000101""#),
    ]);
}

#[test]
fn with_no_schema_a_value_is_decoded_by_its_declared_type() {
    let topic = Topic::new();
    let after = json!({"day": 20_513, "iso": "2026-03-01Z", "x": "NAN", "d": {"scale": 1, "value": "AIA="}, "name": "NAN"});
    let gone = json!({"day": 1});
    let envelopes = [
        json!({"op": "c", "after": after}),
        json!({"op": "c", "after": gone}),
        json!({"op": "d", "before": gone}),
    ];
    topic.send(0, &envelopes.map(|envelope| ("", envelope.to_string())));
    let columns = "key: day, columns: {day: date, iso: date, x: float, d: decimal(2), name: text}";
    assert_eq!(
        once(&topic.document(columns, "format: debezium")).unwrap(),
        r#"{"day":"2026-03-01","iso":"2026-03-01","x":"NaN","d":12.80,"name":"NAN"}"#
    );
}
