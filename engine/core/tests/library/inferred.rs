//! Types that a source has given: they count as declared ones do, but widen where those would refuse.

use tallyflow::{Code, Transaction, Type, Value};

use crate::support::{Fixture, document, linked, pipe, typed};

fn load(fixture: &Fixture, mut transaction: Transaction, dataset: &str, columns: &[(&str, Type, &str)]) {
    let mut load = transaction.load(dataset, "a file");
    let mut values = Vec::new();
    for (name, ty, text) in columns {
        load.column(name, *ty);
        values.push(match ty {
            Type::Int => Value::Int(text.parse().unwrap()),
            Type::Decimal(_) => tallyflow::Decimal::parse(text).unwrap().into(),
            Type::Date => tallyflow::Date::parse(text).unwrap().into(),
            _ => Value::from(*text),
        });
    }
    load.push(1, values.iter().map(Into::into));
    fixture.engine.commit(transaction).unwrap();
}

fn loaded(stages: &str) -> Fixture {
    let fixture = pipe(stages);
    let columns = [
        ("id", Type::Int, "1"),
        ("p", Type::Decimal(2), "2.50"),
        ("d", Type::Date, "2026-03-01"),
        ("s", Type::Text, "7"),
    ];
    load(&fixture, Transaction::new(), "t", &columns);
    fixture
}

fn types(fixture: &Fixture) -> String {
    let columns = fixture.main().snapshot().unwrap().columns;
    Vec::from_iter(columns.iter().map(|column| column.ty.to_string())).join(" ")
}

#[test]
fn text_in_a_write_takes_the_type_and_so_finds_its_key() {
    let fixture = loaded("");
    fixture.insert(r#"{"id": "1", "p": "12.5", "d": "2026-03-02", "s": "8"}"#);
    assert_eq!(
        (fixture.rows(), types(&fixture)),
        ("1 12.50 2026-03-02 8".into(), "int decimal(2) date text".into())
    );
    assert_eq!(fixture.update(r#"{"id": "1", "p": 3}"#).rows(), "1 3.00 2026-03-02 8");
    fixture.engine.commit(Transaction::new().delete("t", "1")).unwrap();
    assert_eq!(fixture.rows(), "");
}

#[test]
fn type_widens_where_a_declared_one_would_refuse() {
    let fixture = loaded("");
    fixture.insert(r#"{"id": 1.5, "p": "0.125", "d": "2026-03-02T10:00:00Z", "s": "x"}"#);
    assert_eq!(types(&fixture), "decimal(1) decimal(3) timestamp text");
    fixture.insert(r#"{"id": "007", "p": 1e-30, "d": "soon", "s": 5}"#);
    assert_eq!(types(&fixture), "any any any any");
    // Text that fits is still converted, or it would miss its key.
    fixture.insert(r#"{"id": "1", "p": "9"}"#);
    assert_eq!(fixture.rows(), "1.0 9 null null; 1.5 0.125 2026-03-02T10:00:00Z x; 007 1e-30 soon 5");
}

#[test]
fn views_show_the_types_that_follow_from_inferred_ones() {
    let fixture = loaded(
        "{op: aggregate, keys: [d, s], aggs: {fn: sum, field: p}}, {op: compute, as: twice, expr: 2 * sum}, \
         {op: window, fn: lag, field: sum, as: before, orderBy: d}, {op: sheet, formulas: {as: all, reduce: sum(sum)}}",
    );
    assert_eq!(types(&fixture), "date text decimal(2) decimal(2) decimal(2) decimal(2)");
}

#[test]
fn values_of_json_fix_no_type() {
    let fixture = pipe("{op: filter, where: x = '1'}");
    fixture.insert(r#"[{"id": 1, "x": 1}, {"id": 2, "x": "1"}]"#);
    assert_eq!((fixture.rows(), types(&fixture)), ("2 1".into(), "any any".into()));
}

#[test]
fn literal_takes_the_type_of_the_column_beside_it() {
    for condition in [
        "id = '1'",
        "'1.0' = id",
        "id in ('1', 2)",
        "id between '0.5' and '1'",
        "p > '2.499'",
        "p * 2 = '5'",
        "id is not distinct from '1'",
        "case id when '1' then true else false end",
    ] {
        let stages = format!("{{op: filter, where: \"{condition}\"}}, {{op: project, select: id}}");
        assert_eq!(loaded(&stages).rows(), "1", "{condition}");
        let declared = typed("id: int, p: decimal(2)", &stages);
        assert_eq!(declared.insert(r#"{"id": 1, "p": 2.5}"#).rows(), "1", "{condition}");
    }
}

#[test]
fn comparison_that_can_never_hold_fails_the_view_and_names_both_types() {
    for (condition, words) in [
        ("id = s", "`id` is int and `s` is text"),
        ("s <> 7", "`s` is text and `7` is int"),
        ("id in (1, 'one')", "`id` is int and `one` is text"),
        ("d = 'March'", "`d` is date and `March` is text"),
    ] {
        let errors = loaded(&format!("{{op: filter, where: \"{condition}\"}}")).errors();
        let error = &errors.first()[0];
        assert!(error.code == Code::WrongType && error.message.starts_with(words), "{error}");
    }
}

#[test]
fn join_of_types_that_never_match_fails_until_the_data_changes() {
    let fixture = linked("{op: join, dataset: u, on: {left: zip, right: zip}}");
    load(&fixture, Transaction::new(), "t", &[("id", Type::Int, "1"), ("zip", Type::Int, "98101")]);
    load(&fixture, Transaction::new(), "u", &[("uid", Type::Int, "2"), ("zip", Type::Text, "98101")]);
    assert!(fixture.errors().first()[0].message.starts_with("`zip` is int and `zip` is text"));
    load(
        &fixture,
        Transaction::new().clear("u"),
        "u",
        &[("uid", Type::Int, "2"), ("zip", Type::Int, "98101")],
    );
    assert_eq!(fixture.rows(), "1 98101 2");
}

#[test]
fn match_takes_the_type_and_is_refused_if_it_never_could() {
    let fixture = loaded("");
    let matched =
        |column, value: Value| fixture.main().matching(column, value).snapshot().map(|it| it.rows.len());
    assert_eq!([matched("id", "1".into()), matched("p", "2.5".into())].map(Result::unwrap), [1, 1]);
    assert_eq!([matched("id", 1.5.into()), matched("s", Value::Null)].map(Result::unwrap), [0, 0]);
    for (column, value) in [("id", "one".into()), ("s", 7.into()), ("s", Value::from_iter(["7".into()]))] {
        assert_eq!(matched(column, value).unwrap_err().code(), Code::WrongType);
    }
}

#[test]
fn load_that_replaces_all_the_rows_brings_its_own_columns() {
    let fixture = loaded("");
    fixture.install("views: {sum: {from: t, pipe: {op: aggregate, aggs: {fn: sum, field: p}}}}").unwrap();
    let renamed = [("price", Type::Decimal(1), "1.5"), ("id", Type::Int, "1")];
    load(&fixture, Transaction::new().clear("t"), "t", &renamed);
    assert_eq!((fixture.rows(), fixture.shows("sum")), ("1.5 1".into(), "error unknown_column".into()));
}

#[test]
fn text_that_a_column_held_before_a_load_typed_it_can_still_be_reached() {
    let fixture = pipe("");
    fixture.insert(r#"{"id": "1001", "d": "2026-03-01", "n": 1}"#);
    let columns = [("id", Type::Int, "1002"), ("d", Type::Date, "2026-03-01"), ("n", Type::Int, "2")];
    load(&fixture, Transaction::new(), "t", &columns);
    assert_eq!(types(&fixture), "text text int");
    assert_eq!(fixture.main().matching("d", "2026-03-01").snapshot().unwrap().rows.len(), 2);
    fixture.engine.commit(Transaction::new().delete("t", "1001").delete("t", "1002")).unwrap();
    assert_eq!(fixture.rows(), "");

    fixture.insert_into("t", r#"[{"id": "a", "m": "1"}, {"id": "b", "m": 1}]"#);
    load(&fixture, Transaction::new(), "t", &[("id", Type::Text, "c"), ("m", Type::Int, "1")]);
    assert_eq!(fixture.main().matching("m", "1").snapshot().unwrap().rows.len(), 1);
}

#[test]
fn code_never_matches_the_number_that_it_looks_like() {
    let fixture = loaded("");
    assert_eq!(fixture.main().matching("id", "001").snapshot().unwrap_err().code(), Code::WrongType);
}

#[test]
fn iso_text_of_no_type_joins_with_times_on_either_side() {
    for stage in [
        "op: join, select: []",
        "op: join, mode: semi",
        "op: lookup, mode: inner, select: [], asOf: {left: id, right: uid}",
        "op: related, aggs: {fn: count, as: n}}, {op: filter, where: n = 1",
    ] {
        for (typed, untyped) in [("t", "u"), ("u", "t")] {
            let fixture = linked(&format!(
                "{{dataset: u, on: {{left: d, right: d}}, {stage}}}, {{op: project, select: id}}"
            ));
            let columns = [("id", Type::Int, "1"), ("uid", Type::Int, "1"), ("d", Type::Date, "2026-03-01")];
            load(&fixture, Transaction::new(), typed, &columns);
            fixture.insert_into(
                untyped,
                r#"[{"id": 1, "uid": 1, "d": "2026-03-01"}, {"id": 2, "uid": 0, "d": 5}]"#,
            );
            assert_eq!(fixture.rows(), "1", "{stage} over {typed}");
        }
    }
}

#[test]
fn numbers_of_any_scale_take_text_and_keep_their_scales() {
    let fixture = pipe("");
    let mut transaction = Transaction::new();
    let mut load = transaction.load("t", "a table");
    load.column("id", Type::Int);
    load.column("p", Type::Any);
    load.numbers("p");
    load.push(1, [(&Value::Int(1)).into(), (&Value::Float(12.5)).into()]);
    fixture.engine.commit(transaction).unwrap();
    assert_eq!(
        fixture.insert(r#"[{"id": 2, "p": "12.500"}, {"id": 3, "p": 1}]"#).rows(),
        "1 12.5; 2 12.500; 3 1"
    );
    assert_eq!(fixture.main().matching("p", "12.5").snapshot().unwrap().rows.len(), 2);
    assert_eq!(fixture.main().matching("p", "x").snapshot().unwrap_err().code(), Code::WrongType);
}

#[test]
fn labels_from_a_source_order_a_column() {
    let fixture = document("{from: t, pipe: {op: sort, by: size}}");
    let mut transaction = Transaction::new();
    let mut load = transaction.load("t", "a table");
    load.column("size", Type::Text);
    load.order("size", &["small", "large"]);
    load.push(1, ["large".into()]);
    load.push(2, ["small".into()]);
    fixture.engine.commit(transaction).unwrap();
    assert_eq!(fixture.rows(), "small; large");
}
