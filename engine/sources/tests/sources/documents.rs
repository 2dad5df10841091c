//! A durable engine whose document changes between runs. Each dataset equals its source, and nothing is loaded twice.

use std::fs;

use serde_json::json;
use tallyflow::{Code, Engine, Pipeline, Transaction};
use tempfile::TempDir;

const A: &str = "a: {source: {sqlite: shop.db, table: a}}";
const B: &str = "b: {source: {sqlite: shop.db, table: b}}";

struct Shop(TempDir);

impl Shop {
    fn new() -> Shop {
        let shop = Shop(TempDir::new().unwrap());
        shop.execute("create table a (x int); insert into a values (1), (2); create table b (y int); insert into b values (3)");
        fs::write(shop.0.path().join("a.csv"), "z\n7\n").unwrap();
        shop
    }

    fn execute(&self, sql: &str) {
        rusqlite::Connection::open(self.0.path().join("shop.db")).unwrap().execute_batch(sql).unwrap();
    }

    fn open(&self) -> Engine {
        tallyflow_sources::register(Engine::builder()).dir(self.0.path().join("data")).build().unwrap()
    }

    /// Opens the folder, and loads these datasets.
    fn run(&self, datasets: &[&str]) -> tallyflow::Result<Engine> {
        let (engine, pipeline) =
            (self.open(), Pipeline::from_yaml(&format!("datasets: {{{}}}", datasets.join(", ")))?);
        engine.install(&pipeline)?;
        engine.intake(&pipeline).relative_to(self.0.path()).load(Transaction::new())?;
        Ok(engine)
    }
}

fn rows(engine: &Engine, dataset: &str) -> String {
    engine.install(&Pipeline::from_yaml(&format!("views: {{look: {{from: {dataset}}}}}")).unwrap()).unwrap();
    let rows = engine.view("look").unwrap().snapshot().unwrap().rows;
    engine.drop_view("look").unwrap();
    format!("{rows:?}")
}

#[test]
fn table_that_is_added_is_read_in_one_snapshot_with_the_others() {
    let shop = Shop::new();
    shop.run(&[A]).unwrap();
    shop.execute("delete from a where x = 1");
    for datasets in [&[A, B][..], &[B, A], &[A], &[A, B]] {
        let engine = shop.run(datasets).unwrap();
        assert_eq!([rows(&engine, "a"), rows(&engine, "b")], [r#"[{"x":2}]"#, r#"[{"y":3}]"#]);
        assert_eq!(engine.version().unwrap(), 2);
    }
}

#[test]
fn table_that_has_been_written_to_keeps_its_rows_when_another_is_added_or_its_path_is_spelt_otherwise() {
    let shop = Shop::new();
    shop.run(&[A]).unwrap().commit(Transaction::new().insert("a", json!({"x": 9}))).unwrap();
    for datasets in [&[A, B][..], &["a: {source: {sqlite: ./shop.db, table: a}}"]] {
        assert_eq!(rows(&shop.run(datasets).unwrap(), "a"), r#"[{"x":1}, {"x":2}, {"x":9}]"#);
    }
}

#[test]
fn dataset_that_is_given_another_source_has_only_that_ones_rows() {
    let shop = Shop::new();
    shop.run(&["a: {}"]).unwrap().commit(Transaction::new().insert("a", json!({"w": 0}))).unwrap();
    for (dataset, wanted) in [
        ("a: {source: {file: a.csv}}", r#"[{"z":7}]"#),
        (A, r#"[{"x":1}, {"x":2}]"#),
        ("a: {source: {sqlite: shop.db, table: b}}", r#"[{"y":3}]"#),
        ("a: {source: {file: a.csv}}", r#"[{"z":7}]"#),
        ("a: {}", r#"[{"z":7}]"#),
        ("a: {source: {file: a.csv}}", r#"[{"z":7}]"#),
    ] {
        assert_eq!(rows(&shop.run(&[dataset]).unwrap(), "a"), wanted, "{dataset}");
    }
}

#[test]
fn stream_that_is_given_another_source_is_refused_and_not_doubled() {
    let shop = Shop::new();
    let stream = |source: &str| {
        format!("a: {{columns: {{x: int}}, closed: true, keepRows: false, source: {{{source}}}}}")
    };
    fs::write(shop.0.path().join("a.csv"), "x\n1\n").unwrap();
    shop.run(&[&stream("file: a.csv")]).unwrap();
    assert_eq!(shop.run(&[&stream("sqlite: shop.db, table: a")]).unwrap_err().code(), Code::InUse);
}

#[test]
fn dataset_that_has_ever_been_followed_opens_stale() {
    let (shop, file) = (Shop::new(), "a: {source: {file: a.csv}}");
    let is_stale = || shop.open().list().unwrap().datasets[0].stale.is_some();
    let engine = shop.run(&[file]).unwrap();
    let pipeline = Pipeline::from_yaml(&format!("datasets: {{{file}}}")).unwrap();
    drop(engine.intake(&pipeline).relative_to(shop.0.path()).follow(Transaction::new()).unwrap());
    drop(engine);
    assert!(is_stale());
    assert!(shop.run(&[file]).unwrap().list().unwrap().datasets[0].stale.is_none());
    assert!(is_stale());
}

#[test]
fn numeric_column_with_no_scale_takes_text_that_spells_a_number() {
    let shop = Shop::new();
    shop.execute("create table prices (p numeric); insert into prices values (12.5), (3)");
    let engine = shop.run(&["prices: {source: {sqlite: shop.db, table: prices}}"]).unwrap();
    engine.commit(Transaction::new().insert("prices", json!({"p": "12.50"}))).unwrap();
    assert_eq!(rows(&engine, "prices"), r#"[{"p":12.5}, {"p":3}, {"p":12.50}]"#);
}

#[test]
fn dropping_a_dataset_starts_it_afresh_and_leaves_the_others_of_its_database_alone() {
    let shop = Shop::new();
    shop.run(&[A, B]).unwrap().drop_dataset("b").unwrap();
    assert_eq!(rows(&shop.run(&[A]).unwrap(), "a"), r#"[{"x":1}, {"x":2}]"#);
    assert_eq!(rows(&shop.run(&[A, B]).unwrap(), "b"), r#"[{"y":3}]"#);
}

/// The journal was written by the release of format 1, from `t.csv` and both tables, and then given a row with the code `x`.
#[test]
fn folder_of_format_1_carries_on_with_nothing_doubled() {
    let shop = Shop::new();
    fs::create_dir(shop.0.path().join("data")).unwrap();
    fs::write(shop.0.path().join("data/tallyflow.journal"), include_bytes!("format-1-sources.journal"))
        .unwrap();
    fs::write(shop.0.path().join("t.csv"), "code,price\n1,2.50\n2,1.00\n").unwrap();
    let read = shop.open().view("odd").unwrap().snapshot().unwrap();
    assert_eq!((read.rows.len(), &*read.stale[0].dataset), (1, "t"));

    shop.execute("create table c (v int); insert into c values (4)");
    let file = "t: {source: {file: t.csv}}";
    for datasets in [&[file, A, B][..], &[file, A, B, "c: {source: {sqlite: shop.db, table: c}}"]] {
        let engine = shop.run(datasets).unwrap();
        assert_eq!(
            rows(&engine, "t"),
            r#"[{"code":1,"price":2.50}, {"code":"x","price":null}, {"code":2,"price":1.00}]"#
        );
        assert_eq!([rows(&engine, "a"), rows(&engine, "b")], [r#"[{"x":1}, {"x":2}]"#, r#"[{"y":3}]"#]);
        assert_eq!(engine.view("main").unwrap().snapshot().unwrap().stale, []);
    }
}
