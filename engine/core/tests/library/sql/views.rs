//! Views that are written in SQL, among the others.

use serde_json::json;
use tallyflow::{Code, Pipeline, Transaction};

use super::after;
use crate::support::{at, document, drain, refusal};

#[test]
fn sql_and_pipelines_read_each_other() {
    let fixture = document(
        "datasets: {t: {key: id}}
views:
  big: {from: t, pipe: [{op: filter, where: x > 1}, {op: sort, by: [{field: x, dir: desc}]}]}
  doubled: {sql: 'select id, x * 2 as y from big'}
  main: {from: doubled, pipe: [{op: limit, n: 2}]}",
    );
    fixture.insert(r#"[{"id": 1, "x": 1}, {"id": 2, "x": 2}, {"id": 3, "x": 4}, {"id": 4, "x": 3}]"#);
    assert_eq!(fixture.rows(), "3 8; 4 6");
    fixture.delete([3]);
    assert_eq!(fixture.rows(), "4 6; 2 4");
}

#[test]
fn a_built_pipeline_takes_sql_and_a_listing_gives_it_back() {
    let fixture = after("create table t (id int primary key)");
    let query = "select count(*) as \"n: all\"\nfrom t -- every row";
    fixture.engine.install(&Pipeline::builder().sql("main", query).build().unwrap()).unwrap();
    assert_eq!(fixture.rows(), "0");
    let info = fixture.engine.view_info("main").unwrap().unwrap();
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&info.definition.to_json()).unwrap(),
        json!({"sql": query})
    );
    assert_eq!(info.inputs, ["t"]);
}

#[test]
fn a_name_without_quotes_finds_the_one_column_in_another_case() {
    let fixture = document("sql: select region, SUM(revenue), sum(cost), \"Revenue\" from t group by 1, 4");
    fixture.insert(r#"{"Region": "north", "Revenue": 3, "COST": 1}"#);
    let columns = fixture.main().snapshot().unwrap().columns;
    assert_eq!(
        Vec::from_iter(columns.iter().map(|column| &*column.name)),
        ["Region", "sum", "sum_2", "Revenue"]
    );

    assert_eq!(fixture.select("select count(*) from t natural join (values ('south')) other (region)"), "0");

    fixture.insert(r#"{"Region": "south", "REGION": "s"}"#);
    let message = &fixture.errors().first()[0].message.clone();
    assert!(message.ends_with("`region` is ambiguous; write \"Region\" or \"REGION\""), "{message}");
}

#[test]
fn a_column_that_has_yet_to_come_is_an_error_only_while_its_table_has_rows() {
    let fixture = document("{datasets: {t: {key: id}}, sql: 'select id, y from t left join u on t.k = u.k'}");
    fixture.insert(r#"{"id": 1, "k": 5}"#);
    assert_eq!(fixture.rows(), "1 null");
    fixture.insert_into("u", r#"{"k": 5, "yy": 1}"#);
    let errors = fixture.errors();
    assert_eq!(
        errors.first()[0].message,
        "line 1, column 12 of the query: unknown column `y`; expected `id`, `k` or `yy`"
    );
    fixture.insert_into("u", r#"{"k": 5, "y": 2}"#);
    assert_eq!(fixture.rows(), "1 null; 1 2");
}

#[test]
fn a_star_follows_the_columns_of_an_open_table_and_never_refuses_a_write() {
    let fixture = document("sql: select * from t union all select 1, 2");
    fixture.insert(r#"{"a": 5}"#);
    assert_eq!(fixture.rows(), "error invalid_parameter");
    fixture.insert(r#"{"a": 6, "b": 7}"#);
    assert_eq!(fixture.rows(), "5 null; 6 7; 1 2");
    fixture.insert(r#"{"c": 8}"#);
    assert_eq!(fixture.rows(), "error invalid_parameter");
}

#[test]
fn an_error_shows_its_clause_its_column_and_its_row_and_heals() {
    let fixture = after(
        "create table t (id int primary key, x int, note text);
         create view main as select id, 60 / x as q from t;
         insert into t values (1, 0, 'unread'), (2, 3, null)",
    );
    let error = fixture.errors().first()[0].to_string();
    assert_eq!(error, r#"stage 2 (select), `q`: division by zero, in the row {"id":1,"x":0}"#);
    assert_eq!(fixture.run("update t set x = 6 where id = 1").rows(), "1 10; 2 20");
}

#[test]
fn on_error_skip_leaves_the_failing_rows_out() {
    let fixture = document("{sql: 'select 6 / x from t', onError: skip}");
    fixture.insert(r#"[{"x": 0}, {"x": 2}]"#);
    assert_eq!((fixture.rows(), fixture.main().snapshot().unwrap().errors.count()), ("3".into(), 1));
}

#[test]
fn a_subquery_fails_only_for_the_rows_that_ask() {
    let fixture = after(
        "create table t (id int primary key); create table u (k int, v int);
         insert into t values (1); insert into u values (1, 2), (2, 0), (3, 1), (3, 1)",
    );
    for subquery in [
        "select sum(6 / v) from u where k = id",
        "select 6 / v from u where k = id",
        "select 6 / v from u where k = id order by 1 limit 1",
        "select 3 where exists (select from u where k = id and 6 / v = 3)",
        "select case when false then (select v from u) else 3 end",
    ] {
        assert_eq!(fixture.select(&format!("select ({subquery}) from t")), "3", "{subquery}");
    }
    fixture.run("create view main as select (select v from u where k = id) from t; insert into t values (3)");
    assert!(fixture.errors().first()[0].message.contains("more than one row"));
}

#[test]
fn a_row_keeps_its_identity_through_joins_and_groups() {
    let fixture = after(
        "create table c (id int primary key, name text); create table o (id int primary key, c int, x int);
         insert into c values (1, 'a'); insert into o values (7, 1, 5);
         create view main as select c.id, name, sum(x) from c join o on c.id = o.c group by c.id",
    );
    let events = fixture.main().subscribe().unwrap();
    assert_eq!(events.try_recv().unwrap().key().unwrap(), ["id"]);
    fixture.run("update c set name = 'b'");
    assert!(drain(&events)[0].contains(r#""op":"edit""#));
}

#[test]
fn a_view_of_a_stream_keeps_its_groups_or_its_chosen_rows_and_no_more() {
    let fixture = document(
        "datasets: {t: {keepRows: false, closed: true, time: {field: at}, columns: {at: timestamp, k: int, x: int, pad: text}}}
views:
  main: {sql: 'select k, sum(x) from (select * from t union all select * from t) both_ways group by k'}
  rare: {sql: 'select x, rank() over (order by x desc) from t where x >= 9998'}",
    );
    fixture.fill(10_000, |x| json!({"at": at(x), "k": x % 2, "x": x, "pad": "p".repeat(100)}));
    assert_eq!(
        (fixture.rows(), fixture.shows("rare")),
        ("0 49990000; 1 50000000".into(), "9998 2; 9999 1".into())
    );
    assert!(fixture.engine.counters().unwrap().bytes < 50_000);
    assert_eq!(fixture.refusal("select count(*) from t").code(), Code::InUse);
    assert_eq!(fixture.select("select sum(sum) from main"), "99990000");
}

#[test]
fn a_document_refuses_a_table_in_the_wrong_case_and_a_file() {
    let error = refusal("{datasets: {Sales: {}}, sql: select * from Sales}");
    assert!(error.message().ends_with("write \"Sales\""), "{error}");
    let error = refusal("sql: select * from 'sales.csv'");
    assert!(error.message().contains("only `tallyflow sql` reads a file"), "{error}");
    assert_eq!(refusal("{sql: select 1, from: t}").code(), Code::InvalidParameter);
    assert_eq!(refusal("{sql: select 1, emit: final}").code(), Code::NotFinal);
    assert_eq!(refusal("sql: drop table t").code(), Code::Syntax);
}

#[test]
fn a_required_column_refuses_null_from_any_writer_and_a_numeric_keeps_its_places() {
    let fixture = document(
        "{datasets: {t: {key: id, columns: {id: int, x: {type: numeric, required: true}}}}, from: t}",
    );
    fixture.insert(
        r#"[{"id": 1, "x": 1.50}, {"id": 2, "x": 3}, {"id": 3, "x": "0.125"}, {"id": 4, "x": 1e-2}]"#,
    );
    assert_eq!(fixture.select("select x, x / 2 = 1.5 from t"), "1.50 false; 3 true; 0.125 false; 0.01 false");
    for row in [r#"{"id": 5}"#, r#"{"id": 5, "x": null}"#, r#"{"id": 5, "x": "many"}"#] {
        assert!(fixture.try_insert(row).unwrap_err().message().contains("column `x`"), "{row}");
    }
    assert!(fixture.engine.commit(Transaction::new().update("t", json!({"id": 1, "x": null}))).is_err());
    fixture.update(r#"{"id": 1, "note": "x is left as it is"}"#);

    let error = fixture
        .install("datasets: {t: {key: id, columns: {note: {type: text, required: true}}}}")
        .unwrap_err();
    assert!(error.message().contains("it is null, but would be required"), "{error}");
}

#[test]
fn a_word_that_only_other_dialects_reserve_is_a_name() {
    for word in
        ["top", "open", "settings", "directory", "interval", "exists", "trim", "cube", "unnest", "semi"]
    {
        let statements = "create table W (id int, W int, wait interval); insert into W (W) values (7)";
        let fixture = after(&statements.replace('W', word));
        let query = "select W, W + 1, W.W, W::text as t from W where W = 7 group by W order by W";
        assert_eq!(fixture.select(&query.replace('W', word)), "7 8 7 7", "{word}");
    }
    let fixture = after("create table if not exists t (x int)");
    assert_eq!(fixture.refusal("select 1 from t anti join t u on true").code(), Code::Unsupported);
}
