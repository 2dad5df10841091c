//! A mistake in a document is refused at its place, with the nearest name.

use serde_json::json;
use tallyflow::Code::{self, *};

use crate::support::*;

/// The refusal must point at the `^`, which is taken out first.
#[track_caller]
fn assert_refused(marked: &str, code: Code, words: &str) {
    let before = &marked[..marked.find('^').unwrap()];
    let place = (before.split('\n').count(), before.rsplit('\n').next().unwrap().chars().count() + 1);
    let error = refusal(&marked.replace('^', ""));
    assert!(
        error.code() == code && error.message().contains(words) && error.line_and_column() == Some(place),
        "{marked}\n{error:?}"
    );
}

#[test]
fn mistakes_in_a_stage_are_shown_where_they_are() {
    let mistakes = [
        ("{op: ^fliter}", UnknownOp, "did you mean `filter`?"),
        ("{op: filter, ^wehre: x}", UnknownKey, "did you mean `where`?"),
        ("{^op: filter}", MissingKey, "`filter` needs `where`"),
        ("{op: limit, n: ^-1}", InvalidParameter, "0 or more"),
        ("{op: sort, by: {field: cost, dir: ^down}}", InvalidParameter, "expected `asc` or `desc`"),
        ("{op: sort, by: [cost, ^Revenue]}", UnknownColumn, "did you mean `revenue`?"),
        ("{op: filter, where: \"'é' < ^cots\"}", UnknownColumn, "did you mean `cost`?"),
        ("{op: filter, where: cost + ^* 2}", Syntax, "expected an expression, but found `*`"),
        ("{op: filter, where: cost > 1 ^revenue}", Syntax, "the end of the expression"),
        ("{op: filter, where: cost +^}", Syntax, "the expression ends"),
        ("{op: filter, where: ^lenght(cost) > 1}", UnknownFunction, "did you mean `length`?"),
        ("{op: filter, where: \"1 < ^abs(1, 2)\"}", InvalidParameter, "takes 1 argument, not 2"),
        ("{op: filter, where: \"^regexp_like(cost, '(')\"}", InvalidParameter, "bad pattern: unclosed group"),
        ("{op: filter, where: \"^date_trunc('fortnight', cost)\"}", InvalidParameter, "not a unit of time"),
        ("{op: filter, where: cost < ^sum(cost)}", MisplacedAggregate, "`sum(cost)` is an aggregate"),
        ("{op: filter, where: {field: cost, op: ^=>, value: 1}}", UnknownOp, "unknown op `=>`"),
        ("{op: filter, where: {field: cost, op: between, value: ^[1]}}", InvalidParameter, "the two ends"),
        (
            "{op: project, select: [cost, {field: revenue, as: ^cost}]}",
            NameClash,
            "two columns are called `cost`",
        ),
        ("{op: rename, map: {cost: ^revenue}}", NameClash, "two columns would be called `revenue`"),
        ("{op: aggregate, aggs: [{fn: ^summ, field: cost}]}", UnknownFunction, "did you mean `sum`?"),
        ("{op: aggregate, aggs: [{fn: ^sum}]}", InvalidParameter, "needs a column"),
        (
            "{op: aggregate, aggs: [{fn: ^percentile, field: cost, args: [1.5]}]}",
            InvalidParameter,
            "from 0 to 1",
        ),
        ("{op: aggregate, aggs: [{fn: ^string_agg, field: cost}]}", InvalidParameter, "the separator"),
        ("{op: filter, where: ^! cost > 1}", Syntax, "negate with `not`"),
        ("{op: filter, where: {field: cost, op: ^!= , value: 1}}", Syntax, "put the value in quotes"),
        ("{op: compute, as: x, expr: round(cost, ^2)}", UnknownKey, "put the whole expression in quotes"),
        (
            "{op: compute, as: x, expr: ^cast(cost as numeric(10))}",
            InvalidParameter,
            "digits after the point",
        ),
        ("{op: sheet, formulas: ^[]}", InvalidParameter, "at least one formula"),
        ("{op: sheet, formulas: [{as: ^a}]}", InvalidParameter, "exactly one of `expr` and `reduce`"),
        (
            "{op: sheet, formulas: [{as: a, expr: 1}, {as: ^a, expr: 2}]}",
            NameClash,
            "two formulas are called `a`",
        ),
        ("{op: sheet, formulas: [{as: a, expr: cost ^2}]}", Syntax, "formula `a`: expected an operator"),
        (
            "{op: sheet, formulas: [{as: c, expr: a}, {as: ^a, expr: b}, {as: b, reduce: sum(a)}]}",
            Cycle,
            "cycle: `a` -> `b` -> `a`",
        ),
        ("{op: sheet, formulas: [{as: ^cost, expr: cost + 1}]}", Cycle, "`cost` -> `cost`"),
        (
            "{op: sheet, formulas: [{as: total, reduce: sum(cost)}, {as: a, reduce: ^totl}]}",
            MisplacedAggregate,
            "did you mean `total`?",
        ),
        (
            "{op: sheet, formulas: [{as: a, expr: cost / ^sum(cost)}]}",
            MisplacedAggregate,
            r#"{as: the_sum, reduce: "sum(cost)"}"#,
        ),
        (
            "{op: sheet, formulas: [{as: a, reduce: max(^sum(cost))}]}",
            MisplacedAggregate,
            "inside another aggregate",
        ),
        (
            "{op: sheet, formulas: [{as: a, reduce: sum(cost) ^over ()}]}",
            MisplacedAggregate,
            "`window` stage",
        ),
        (
            "{op: sheet, formulas: [{as: a, reduce: \"^percentile(cost, cost)\"}]}",
            InvalidParameter,
            "one constant",
        ),
        (
            "{op: sheet, onError: ^skip, formulas: [{as: a, expr: 1}]}",
            InvalidParameter,
            "expected `fail` or `null`",
        ),
        ("{op: ^groupBy, keys: cost}", InvalidParameter, "followed by `aggregate`"),
    ];
    for (stage, code, words) in mistakes {
        let head = "datasets:\n  t: {columns: {revenue: int, cost: int}, closed: true}\nfrom: t\npipe:\n  - ";
        assert_refused(&format!("{head}{stage}"), code, words);
    }
}

#[test]
fn mistakes_in_the_frame_are_shown_where_they_are() {
    assert_refused("from: t\n^pipes: []", UnknownKey, "did you mean `pipe`?");
    assert_refused("from: t\n^from: u", NameClash, "given twice");
    assert_refused("from: t\n  pipe^: []", Syntax, "not YAML");
    assert_refused("^from: t\nviews: {}", InvalidParameter, "either `from` and `pipe`, or `views`");
    assert_refused("datasets: {t: {columns: {x: ^integer}}}", InvalidParameter, "unknown type `integer`");
    assert_refused("datasets: {t: {columns: {x: ^decimal(39)}}}", InvalidParameter, "from 0 to 38");
    assert_refused("datasets: {t: {closed: ^yes}}", InvalidParameter, "true or false");
    assert_refused(
        "datasets: {t: {closed: true, key: ^di, columns: {id: int}}}",
        UnknownColumn,
        "did you mean `id`?",
    );
    assert_refused("views: {c: {from: a}, ^a: {from: b}, b: {from: a}}", Cycle, "cycle: `a` -> `b` -> `a`");
    assert_eq!(refusal("# nothing").message(), "the document is empty");
}

#[test]
fn json_anchors_and_a_byte_order_mark_are_all_read() {
    let stages = json!([{"op": "filter", "where": {"field": "x", "op": "in", "value": ["😀", "no"]}}]);
    let tabbed =
        serde_json::to_string_pretty(&json!({"from": "t", "pipe": stages})).unwrap().replace("  ", "\t");
    let anchored = "views: {other: &v {from: t, pipe: [{op: filter, where: {field: x, op: in, value: [😀, no]}}]}, main: *v}";
    for text in [&tabbed.replace('😀', r"\ud83d\ude00"), anchored, &format!("\u{feff}{anchored}")] {
        assert_eq!(document(text).insert(r#"[{"x": "😀"}, {"x": false}, {"x": "no"}]"#).rows(), "😀; no");
    }
}

#[test]
fn damaged_documents_are_refused_or_installed_but_never_panic() {
    let sample = include_str!("../../../../examples/sales/sales.yaml").chars().collect::<Vec<_>>();
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
    let fixture = document("from: t");
    for _ in 0..1_500 {
        let mut text = sample.clone();
        for _ in 0..rng.u32(1..4) {
            let at = rng.usize(..text.len() - 4);
            text.splice(
                at..at + rng.usize(..3),
                rng.choice(Vec::from_iter("[]{}()'\",:-*&!#|>.\n\t é0".chars())),
            );
        }
        if let Err(error) = fixture.install(&String::from_iter(&text)) {
            assert!(
                error.span().is_none_or(|span| String::from_iter(&text).get(span).is_some()),
                "{error:?}"
            );
            refused += 1;
        }
    }
    assert!((500..1_450).contains(&refused), "{refused}");
}
