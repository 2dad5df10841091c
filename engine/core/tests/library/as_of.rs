//! `lookup` with `asOf`.

use serde_json::json;
use tallyflow::build::{Link, View};
use tallyflow::{Code, Pipeline, Transaction};

use crate::support::{Fixture, document, linked, refusal};

fn lookup(as_of: &str) -> Fixture {
    linked(&format!(
        "{{op: lookup, dataset: u, on: {{left: g, right: g}}, select: uid, asOf: {{left: at, right: at{as_of}}}}}, {{op: project, select: [id, uid]}}"
    ))
}

#[test]
fn iso_text_is_compared_as_a_time() {
    let fixture = lookup("");
    fixture.insert_into("u", r#"[{"uid": 1, "g": 1, "at": "2026-03-01T10:00:00+02:00"}, {"uid": 2, "g": 1, "at": "2026-03-01T09:00:00.5Z"}]"#);
    fixture.insert(r#"[{"id": 1, "g": 1, "at": "2026-03-01T09:00:00Z"}, {"id": 2, "g": 1, "at": "2026-03-02"}, {"id": 3, "g": 1, "at": 5}]"#);
    assert_eq!(fixture.rows(), "1 1; 2 2; 3 null");
}

#[test]
fn tolerance_takes_in_its_own_edge() {
    let fixture = lookup(", tolerance: 0.1");
    fixture.insert_into("u", r#"{"uid": 1, "g": 1, "at": 0.7}"#);
    fixture.insert(
        r#"[{"id": 1, "g": 1, "at": 0.8}, {"id": 2, "g": 1, "at": 0.8000001}, {"id": 3, "g": 1, "at": 0.6}]"#,
    );
    assert_eq!(fixture.rows(), "1 1; 2 null; 3 null");
    assert_eq!(fixture.insert(r#"{"id": 4, "g": 1, "at": "soon"}"#).rows(), "error wrong_type");
}

#[test]
fn right_row_reaches_only_the_left_rows_up_to_the_next() {
    let fixture = lookup("");
    fixture.fill_in("u", 1_000, |uid| json!({"uid": uid, "g": 1, "at": uid * 10}));
    fixture.fill(10_000, |id| json!({"id": id, "g": 1, "at": id}));
    let rows_out =
        |row: &str| fixture.counted(1, |stage| stage.rows_out, |fixture| fixture.insert_into("u", row));
    assert_eq!(rows_out(r#"{"uid": 5000, "g": 1, "at": 4007}"#), 3);
    assert_eq!(rows_out(r#"{"uid": 5000, "g": 1, "at": 4008}"#), 1);
    let gone = (0..1_000).chain([5_000]).fold(Transaction::new(), |all, uid| all.delete("u", uid));
    fixture.engine.commit(gone).unwrap();
    fixture.delete(0..10_000);
    assert!(fixture.engine.stats().unwrap().indexes.iter().all(|index| index.bytes < 4_000));
}

#[test]
fn moments_that_can_never_be_compared_are_refused() {
    let with = |as_of: &str| {
        refusal(&format!(
            "{{datasets: {{t: {{columns: {{n: int, ts: timestamp}}}}}}, from: t,
              pipe: {{op: lookup, dataset: t, on: {{left: n, right: n}}, prefix: r, asOf: {{{as_of}}}}}}}"
        ))
    };
    for (as_of, code, words) in [
        ("left: n, right: ts", Code::WrongType, "can never match"),
        ("left: ts, right: ts, tolerance: 5", Code::WrongType, "needs a duration"),
        ("left: n, right: n, tolerance: 5m", Code::WrongType, "needs a time"),
        ("left: ts, right: ts, tolerance: 1mo", Code::InvalidParameter, "fixed duration"),
        ("left: ts", Code::MissingKey, "`right`"),
    ] {
        let error = with(as_of);
        assert!(error.code() == code && error.message().contains(words), "{error}");
    }
}

#[test]
fn as_of_can_be_built_in_code() {
    let link = Link::to("u").on("g", "g").select(["v"]).as_of("at", "at", Some(2.into()));
    let fixture = document(
        &Pipeline::builder().view("main", View::over("t").lookup(link)).build().unwrap().to_string(),
    );
    fixture
        .insert_into("u", r#"{"g": 1, "at": 1, "v": "x"}"#)
        .insert(r#"[{"g": 1, "at": 3}, {"g": 1, "at": 4}]"#);
    assert_eq!(fixture.rows(), "1 3 x; 1 4 null");
}
