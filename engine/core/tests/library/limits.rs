//! Past a limit comes a refusal that names it, and up to it everything works.

use serde_json::json;
use tallyflow::{Code, Engine, Error, Limits, Pipeline, Transaction};

use crate::support::*;

#[track_caller]
fn assert_past(error: Error, limit: &str) {
    assert!(error.code() == Code::Limit && error.message().contains(&format!("`{limit}`")), "{error:?}");
}

fn computing(expr: &str) -> String {
    json!({"from": "t", "pipe": [{"op": "project", "select": [{"as": "y", "expr": expr}]}]}).to_string()
}

fn limited(change: impl FnOnce(&mut Limits), text: &str) -> Fixture {
    let mut limits = Limits::default();
    change(&mut limits);
    built(Engine::builder().limits(limits), text)
}

#[test]
fn a_document_is_bounded_in_length_and_depth_with_its_aliases_written_out() {
    assert_past(refusal(&format!("from: t\n#{}", "x".repeat(4 << 20))), "document_bytes");
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    assert_past(refusal(&format!("a0: &a0 [x]\n{}", String::from_iter(doubling))), "document_bytes");
    let deepening = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1));
    assert_past(refusal(&format!("a0: &a0 [x]\n{}", String::from_iter(deepening))), "json_depth");
    assert_past(refusal(&format!("from: {}", "[".repeat(100_000))), "json_depth");
}

#[test]
fn a_long_run_of_operators_is_bounded_by_tokens_and_not_by_depth() {
    let sum = |terms: usize| computing(&vec!["x"; terms].join(" + "));
    assert_eq!(document(&sum(5_000)).insert(r#"{"x": 2}"#).rows(), "10000");
    assert_past(refusal(&sum(5_001)), "expression_tokens");
    assert_eq!(
        document(&computing(&vec!["x = 1"; 2_000].join(" or "))).insert(r#"{"x": 2}"#).rows(),
        "false"
    );
}

#[test]
fn an_expression_nests_as_deeply_as_the_limit_and_no_further() {
    for (open, close) in
        [("(", ")"), ("abs(", ")"), ("cast(", " as int)"), ("case when true then ", " end"), ("- ", "")]
    {
        let nested = |depth: usize| computing(&format!("{}x{}", open.repeat(depth), close.repeat(depth)));
        assert_eq!(document(&nested(128)).insert(r#"{"x": 2}"#).rows(), "2", "{open}");
        assert_past(refusal(&nested(129)), "expression_depth");
        assert_past(refusal(&nested(1_500)), "expression_depth");
        assert_eq!(refusal(&computing(&open.repeat(100))).code(), Code::Syntax);
    }
    for link in [" = true", " is null", "[0]", ".a", "::int"] {
        assert_past(refusal(&computing(&format!("x{}", link.repeat(3_000)))), "expression_depth");
    }
}

#[test]
fn a_value_nests_as_deeply_as_the_limit_and_no_further() {
    let (fixture, nested) =
        (pipe("{op: sort, by: x}"), |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth)));
    let row = |depth| format!(r#"{{"id": 1, "x": {}}}"#, nested(depth));
    assert_eq!(fixture.insert(&row(128)).rows(), format!("1 {}", nested(128)));
    assert_past(fixture.try_insert(&row(129)).unwrap_err(), "json_depth");
    assert_past(fixture.try_insert(&row(100_000)).unwrap_err(), "json_depth");
    let built = |depth| {
        Transaction::new()
            .insert("t", json!({"id": 1, "x": (1..depth).fold(json!([]), |inner, _| json!([inner]))}))
    };
    fixture.engine.commit(built(128)).unwrap();
    assert_past(fixture.engine.commit(built(129)).unwrap_err(), "json_depth");
}

#[test]
fn rows_and_computed_values_are_bounded_in_size() {
    assert_past(
        pipe("").try_insert(&json!({"id": 1, "x": "x".repeat(16 << 20)}).to_string()).unwrap_err(),
        "row_bytes",
    );
    for growing in ["x || x", "concat(x, x)", "replace(x, 'x', x)"] {
        let fixture = limited(|limits| limits.row_bytes = 100, &computing(growing));
        assert_eq!(fixture.insert(&json!({"x": "x".repeat(60)}).to_string()).rows(), "error limit");
    }
}

#[test]
fn a_dataset_is_bounded_in_columns() {
    let (fixture, wide) = (document("from: t"), |count| {
        serde_json::Map::from_iter((0..count).map(|at| (format!("c{at}"), json!(at))))
    });
    assert_past(fixture.engine.commit(Transaction::new().insert("t", wide(4_097))).unwrap_err(), "columns");
    fixture.engine.commit(Transaction::new().insert("t", wide(4_096))).unwrap();
    assert_past(fixture.try_insert(r#"{"one_more": 1}"#).unwrap_err(), "columns");
}

#[test]
fn a_stage_that_holds_too_many_rows_fails_its_view_until_some_go() {
    let mut limits = Limits::default();
    limits.stage_rows = 10;
    for (workers, stage) in
        [(1, "{op: limit, n: 1}"), (3, "{op: limit, n: 1}"), (3, "{op: aggregate, keys: id}")]
    {
        let engine = Engine::builder().workers(workers).limits(limits).build().unwrap();
        engine
            .install(
                &Pipeline::from_yaml(&format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: [{stage}]}}"))
                    .unwrap(),
            )
            .unwrap();
        engine
            .commit((0..11).fold(Transaction::new(), |rows, id| rows.insert("t", json!({"id": id}))))
            .unwrap();
        assert!(engine.view("main").unwrap().snapshot().unwrap_err().message().contains("`stage_rows`"));
        engine.commit(Transaction::new().delete("t", 4)).unwrap();
        assert_eq!(engine.view("main").unwrap().read::<(i64,)>().unwrap()[0], (0,));
    }
}
