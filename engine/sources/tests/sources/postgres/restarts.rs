//! A durable engine that is started again, after its document or its server has changed.

use tallyflow::{Engine, Pipeline, Transaction};
use tempfile::TempDir;

use super::{INSERTS_ONLY, KEYED, PUBLICATIONS, SLOTS, document, document_of, equals, shows, state};
use crate::server::Server;
use crate::support::{Live, eventually};

const TABLES: &str =
    "create table bag (x int); alter table bag replica identity full; insert into bag values (1), (1), (2);
                      create table log (at date); insert into log values ('2026-01-01');";
const BAG: (&str, &str, &str) = ("bag", "bag", "");
const LOG: (&str, &str, &str) = ("log", "log", INSERTS_ONLY);
const T: (&str, &str, &str) = ("t", "t", "key: id");

fn start(server: &Server, store: &TempDir, datasets: &[(&str, &str, &str)]) -> Live {
    Live::start(&document_of(server, datasets), Some(store.path())).unwrap()
}

#[track_caller]
fn all_equal(live: &Live, server: &Server, datasets: &[(&str, &str, &str)]) {
    for (name, ..) in datasets {
        equals(live, &format!("all_{name}"), server, name);
    }
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn tables_come_and_go_in_the_document_with_nothing_doubled_and_no_idle_slot() {
    let (server, store) = (Server::start(), TempDir::new().unwrap());
    server.sql(&format!("{KEYED} {TABLES}"));
    let documents: [&[_]; 5] = [&[BAG], &[BAG, LOG], &[T, LOG, BAG], &[LOG, T], &[BAG, LOG]];
    for (round, datasets) in (10..).zip(documents) {
        let write = format!(
            "insert into log values ('2026-01-{round}'); insert into bag values ({round}); update t set x = x || 'b';
             delete from bag where x = (select min(x) from bag)"
        );
        server.sql(&write);
        let live = start(&server, &store, datasets);
        all_equal(&live, &server, datasets);
        server.sql(&write);
        all_equal(&live, &server, datasets);
        eventually(|| server.sql("select active from pg_replication_slots"), "t");
        eventually(|| server.sql(PUBLICATIONS), datasets.len().to_string());
    }

    let split = document_of(&server, &[BAG, LOG]).replacen(&server.url(), &server.socket(), 1);
    server.sql("insert into log values ('2026-02-01'); insert into bag values (0)");
    all_equal(&Live::start(&split, Some(store.path())).unwrap(), &server, &[BAG, LOG]);
    assert_eq!(server.sql(SLOTS), "2");
    server.sql("insert into log values ('2026-02-02'); insert into bag values (0)");
    all_equal(&start(&server, &store, &[BAG, LOG]), &server, &[BAG, LOG]);
    assert_eq!(server.sql(SLOTS), "1");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn the_slot_goes_when_no_dataset_has_the_source_any_more() {
    let (server, store) = (Server::start(), TempDir::new().unwrap());
    server.sql(KEYED);
    let follow_and_leave = |address: &str| {
        drop(Live::start(&document(address, "key: id"), Some(store.path())).unwrap());
        Live::start("{datasets: {t: {key: id}}, from: t}", Some(store.path())).unwrap().notices()
    };
    assert_eq!(follow_and_leave(&server.socket()), "");
    assert_eq!([SLOTS, PUBLICATIONS].map(|count| server.sql(count)), ["0", "0"]);

    // The folder keeps no password, so it cannot log in.
    let warning = follow_and_leave(&server.url());
    server.sql(warning.rsplit('`').nth(1).unwrap());
    assert_eq!(server.sql(SLOTS), "0");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn changes_that_a_publication_missed_are_not_lost() {
    let (server, store) = (Server::start(), TempDir::new().unwrap());
    server.sql(&format!("{KEYED} {TABLES} create publication theirs for table t"));
    for table in ["t, publication: theirs", "t"] {
        let datasets = [("t", table, "key: id"), LOG];
        for (before, after) in [
            ("drop publication NAME", "create publication NAME for table t"),
            ("alter publication NAME drop table t", "alter publication NAME add table t"),
            (
                "alter publication NAME set (publish = 'insert')",
                "alter publication NAME set (publish = 'insert, update, delete, truncate')",
            ),
            ("drop publication NAME", "select"),
        ] {
            drop(start(&server, &store, &datasets));
            eventually(
                || server.sql("select count(*) from pg_publication_tables where tablename = 't'"),
                "1",
            );
            let name = server.sql("select pubname from pg_publication_tables where tablename = 't'");
            for sql in [before, "update t set x = x || 'b'; insert into log values ('2026-01-02')", after] {
                server.sql(&sql.replace("NAME", &name));
            }
            all_equal(&start(&server, &store, &datasets), &server, &datasets);
        }
    }

    let name = server.sql("select pubname from pg_publication_tables where tablename = 'log'");
    server.sql(&format!(
        "drop publication {name}; insert into log values ('2026-01-03'); update t set x = 'c'"
    ));
    let live = start(&server, &store, &[T, LOG]);
    shows(&live, "all_log", "stale: its publication was dropped or changed");
    all_equal(&live, &server, &[T]);
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_server_that_was_restored_is_told_from_one_that_crashed() {
    let (server, store) = (Server::start(), TempDir::new().unwrap());
    server.sql(&format!("{KEYED} {TABLES} create table other (x int)"));
    let datasets = [T, LOG];
    let write_and_follow = |sql| {
        let live = start(&server, &store, &datasets);
        server.sql(sql);
        all_equal(&live, &server, &datasets);
        live.notices()
    };
    write_and_follow("select");
    let backup = server.back_up();
    write_and_follow("insert into t values (2, 'b'); insert into log values ('2026-01-02')");

    // The slot goes back to where it was last saved.
    assert!(
        server
            .command("pg_ctl")
            .args(["-D.", "-llog", "-w", "-mimmediate", "restart"])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(write_and_follow("insert into log values ('2026-01-03')"), "");

    server.restore(&backup);
    server.sql("insert into t values (3, 'c')");
    server.sql("insert into other select generate_series(1, 50000)");
    let live = start(&server, &store, &datasets);
    all_equal(&live, &server, &[T]);
    shows(&live, "all_log", "stale: the server no longer has the changes");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_standby_is_followed_across_a_restart_where_it_can_be() {
    let (primary, store) = (Server::start(), TempDir::new().unwrap());
    primary.sql(KEYED);
    let standby = primary.standby();
    let start = || Live::start(&document(&standby.url(), "key: id"), Some(store.path()));
    let refusal = start().err().unwrap();
    assert!(refusal.ends_with("` on the primary"), "{refusal}");
    primary.sql(refusal.rsplit('`').nth(1).unwrap());
    eventually(|| standby.sql(PUBLICATIONS), "1");
    if primary.version() < 16 {
        assert!(start().err().unwrap().contains("logical decoding cannot be used while in recovery"));
        return;
    }

    // A new slot on a standby waits for the primary to say which transactions are running.
    std::thread::scope(|scope| {
        let first = scope.spawn(start);
        while !first.is_finished() {
            primary.sql("select pg_log_standby_snapshot()");
        }
        drop(first.join().unwrap().unwrap());
    });
    primary.sql("insert into t values (2, 'b')");
    let live = start().unwrap();
    equals(&live, "main", &primary, "t");
    assert_eq!(live.notices(), "");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_position_of_the_first_release_carries_on_with_nothing_doubled() {
    let (server, store) = (Server::start(), TempDir::new().unwrap());
    server.sql(&format!("{TABLES} alter table log add tags text[] default '{{a}}'"));
    let [bag, log] = ["bag", "log"].map(|table| server.sql(&format!("select '{table}'::regclass::oid")));
    server.sql(&format!(
        "create publication tallyflow_{bag} for table bag with (publish_via_partition_root = true);
         create publication tallyflow_{log}_inserts for table log with (publish_via_partition_root = true, publish = 'insert')"
    ));
    let slot = "tallyflow_0123456789abcdef";
    let lsn = server
        .sql(&format!("select lsn - '0/0' from pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    let system = server.sql("select system_identifier from pg_control_system()");
    let position =
        format!(r#"{{"system":"{system}","tables":[{bag},{log}],"columns":1,"slot":"{slot}","lsn":{lsn}}}"#);

    let engine = tallyflow_sources::register(Engine::builder()).dir(store.path()).build().unwrap();
    engine.install(&Pipeline::from_yaml(&document_of(&server, &[BAG, LOG])).unwrap()).unwrap();
    let mut rows = Transaction::new().insert("log", serde_json::json!({"at": "2026-01-01", "tags": "{a}"}));
    for x in [1, 1, 2] {
        rows = rows.insert("bag", serde_json::json!({"x": x}));
    }
    engine.commit(rows.position(r#"source postgres of ["bag", "log"]"#, position)).unwrap();
    drop(engine);
    // The journal's header has its magic, its format, and the checksum of those.
    let path = store.path().join("tallyflow.journal");
    let mut journal = std::fs::read(&path).unwrap();
    journal[12..16].copy_from_slice(&1u32.to_le_bytes());
    let checksum = crc32fast::hash(&journal[..16]);
    journal[16..20].copy_from_slice(&checksum.to_le_bytes());
    std::fs::write(&path, journal).unwrap();

    for day in 2..4 {
        let write = format!("insert into log values ('2026-01-0{day}'); insert into bag values ({day})");
        server.sql(&write);
        let live = start(&server, &store, &[BAG, LOG]);
        server.sql(&write);
        all_equal(&live, &server, &[BAG, LOG]);
        assert!(state(&live, "all_log").ends_with(",{a}"));
    }
    assert_eq!([SLOTS, PUBLICATIONS].map(|count| server.sql(count)), ["1", "2"]);
}
