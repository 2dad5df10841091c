//! What SQL has made is there after a restart, and what it only asked is not.

use serde_json::json;
use tempfile::tempdir;

use crate::story::tell;
use crate::{checkpoint, journal, open};

#[test]
fn tables_views_and_writes_come_back() {
    tell(|story| {
        story.sql("create table staff (id int primary key, boss int, pay numeric not null, notice interval)");
        story.sql("insert into staff values (1, null, 9.5, '3 months'), (2, 1, 4, '1 day 02:00'), (3, 2, 1.25, null)");
        story.sql(
            "create view teams (boss, pay) as
             with recursive below (top, id) as (select id, id from staff union select top, s.id from below b, staff s where boss = b.id)
             select top, sum(pay) from below join staff using (id) group by top order by 1",
        );
        story.sql("create view longest as select max(notice), (select count(*) from teams t where t.pay > min(s.pay)) from staff s");
        story.shows("teams", "1 14.75; 2 5.25; 3 1.25").shows("longest", "3 mons 2");
        story.sql("update staff set boss = 1 where id = 3").shows("teams", "1 14.75; 2 4; 3 1.25");
        story.sql("delete from staff where boss is null").shows("longest", "1 day 02:00:00 1");
        assert!(story.engine().sql("insert into staff (id) values (4)", &[]).is_err());
        story.sql("drop table staff cascade");
        assert!(story.engine().list().unwrap().views.is_empty());
    });
}

#[test]
fn view_of_a_stream_keeps_its_totals_when_its_later_clauses_change() {
    tell(|story| {
        story.install("datasets: {t: {columns: {g: text, x: int}, closed: true, keepRows: false}}");
        story.sql("create view main as select g, sum(x) from t where x > 0 group by g");
        story.insert("t", json!([{"g": "a", "x": 1}, {"g": "b", "x": 5}, {"g": "a", "x": -9}]));
        story.insert("t", json!([{"g": "a", "x": 2}])).shows("main", "a 3; b 5");
        story.sql("create or replace view main as select g, 2 * sum(x) from t where x > 0 group by g order by 2 desc");
        story.shows("main", "b 10; a 6");
    });
}

#[test]
fn query_that_is_run_or_watched_is_never_stored() {
    let folder = tempdir().unwrap();
    let engine = open(folder.path()).unwrap();
    engine.sql("create table t (x int)", &[]).unwrap();
    engine.sql("insert into t values (1)", &[]).unwrap();
    let _watching = engine.watch("select sum(x) as unstored from t", &[]).unwrap();
    engine.sql("select max(x) as unstored from t", &[]).unwrap();
    let is_in_journal =
        || std::fs::read(journal(folder.path())).unwrap().windows(8).any(|word| word == b"unstored");
    assert!(!is_in_journal());
    checkpoint(&engine);
    assert!(!is_in_journal());
    drop(engine);
    assert!(open(folder.path()).unwrap().stats().unwrap().views.is_empty());
}
