//! SQLite's tables and its loose types.

use tempfile::TempDir;

use crate::support::{Outcome, once};

fn read(sql: &str, source: &str, pipe: &str) -> Outcome {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("db");
    rusqlite::Connection::open(&path).unwrap().execute_batch(sql).unwrap();
    once(&format!("{{datasets: {{t: {{source: {{sqlite: {path:?}, {source}}}}}}}, from: t, pipe: [{pipe}]}}"))
}

#[test]
fn a_value_takes_its_columns_type_if_it_can_and_is_otherwise_as_stored() {
    let sql = "create table t (n integer, d decimal(9, 2), b boolean, day date, at datetime, j json, x);
               insert into t values (1, 12.5, 1, '2026-03-01', '2026-03-01 09:30:00', '[1]', x'00ff');
               insert into t values ('many', 0.125, 2, 'soon', 5, 'no', cast(x'e9' as text))";
    let rows = [
        r#"{"n":1,"d":12.50,"b":true,"day":"2026-03-01","at":"2026-03-01T09:30:00Z","j":[1],"x":"\\x00ff"}"#,
        r#"{"n":"many","d":0.125,"b":2,"day":"soon","at":5,"j":"no","x":"\\xe9"}"#,
    ];
    assert_eq!(read(sql, "table: t", "").unwrap(), rows.join("\n"));
}

#[test]
fn text_in_a_number_column_is_the_engines_error_and_not_sqlites_zero() {
    let sql = "create table t (n integer); insert into t values (1), ('many')";
    for pipe in [
        "{op: filter, where: n > 0}",
        "{op: aggregate, aggs: {fn: sum, field: n}}",
        "{op: sheet, formulas: {as: s, reduce: sum(n)}}",
    ] {
        assert!(read(sql, "table: t", pipe).unwrap_err().contains("many"), "{pipe}");
    }
}

#[test]
fn views_and_tables_with_no_rowid_or_no_rows_are_read() {
    let sql = "create table t (k text primary key collate nocase, rowid) without rowid; insert into t values ('B', 1), ('a', 2);
               create view v as select k from t where rowid = 1; create table e (x)";
    assert_eq!(read(sql, "table: t", "{op: filter, where: k < 'a'}").unwrap(), r#"{"k":"B","rowid":1}"#);
    assert_eq!(read(sql, "table: v", "{op: limit, n: 1}").unwrap(), r#"{"k":"B"}"#);
    assert_eq!(
        read(sql, "table: e", "{op: aggregate, aggs: {fn: count, field: x, as: n}}").unwrap(),
        r#"{"n":0}"#
    );
    assert_eq!(
        read(sql, "table: w", "").unwrap_err(),
        "the source of `t`: there is no table `w`; the database has `t`, `v`, `e`"
    );
}

#[test]
fn a_missing_file_is_named_and_not_made() {
    let refusal = once("{datasets: {t: {source: {sqlite: no-such.db, table: t}}}, from: t}").unwrap_err();
    assert!(
        refusal.contains("no-such.db: No such file") && !std::path::Path::new("no-such.db").exists(),
        "{refusal}"
    );
}

#[test]
fn reading_a_database_leaves_the_hosts_locks_on_it() {
    // Locks are between processes, so this test runs itself again as the other one.
    if let Some(path) = std::env::var_os("TALLYFLOW_LOCKED_DATABASE") {
        let other = rusqlite::Connection::open(path).unwrap();
        other.busy_timeout(std::time::Duration::ZERO).unwrap();
        println!(
            "the other writer: {:?}",
            other.execute_batch("begin immediate").map_err(|error| error.to_string())
        );
        return;
    }
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("db");
    let host = rusqlite::Connection::open(&path).unwrap();
    host.execute_batch("create table t (n); insert into t values (1); begin immediate").unwrap();
    let document = format!("{{datasets: {{t: {{source: {{sqlite: {path:?}, table: t}}}}}}, from: t}}");
    assert_eq!(once(&document).unwrap(), r#"{"n":1}"#);
    assert_eq!(crate::support::Live::start(&document, None).unwrap().rows(), "1");

    let mut other = std::process::Command::new(std::env::current_exe().unwrap());
    other.args(["--exact", "sqlite::reading_a_database_leaves_the_hosts_locks_on_it", "--nocapture"]);
    let said =
        String::from_utf8(other.env("TALLYFLOW_LOCKED_DATABASE", &path).output().unwrap().stdout).unwrap();
    assert!(said.contains(r#"the other writer: Err("database is locked")"#), "{said}");
}
