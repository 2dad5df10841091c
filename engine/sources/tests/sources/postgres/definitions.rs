//! Changes to a followed table's definition and partitions, with no row written afterwards.

use tempfile::TempDir;

use super::{INSERTS_ONLY, KEYED, SLOTS, document, document_of, equals, follow, shows, state};
use crate::server::Server;
use crate::support::{Live, eventually};

const PARTITIONED: &str = "create table t (id int primary key, x text) partition by range (id);
    create table low partition of t for values from (0) to (10); insert into t values (1, 'a');";

/// Makes each change to the table `t` beside an engine that is running, and one that is stopped meanwhile.
fn shows_each(server: &Server, changes: &[&str]) {
    let store = TempDir::new().unwrap();
    let durable = || Live::start(&document(&server.url(), "key: id"), Some(store.path())).unwrap();
    drop(durable());
    let live = follow(server, "key: id");
    for change in changes {
        server.sql(change);
        equals(&live, "main", server, "t");
        equals(&durable(), "main", server, "t");
    }
    eventually(|| server.sql(SLOTS), "2");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_change_to_the_columns_shows() {
    let server = Server::start();
    server.sql(&format!("{KEYED} create type mood as enum ('ok'); create type pair as (m mood); alter table t add m mood default 'ok'"));
    shows_each(
        &server,
        &[
            "alter table t add y int default 7",
            "alter table t add z int default 8; alter table t drop y; alter table t rename z to y",
            "alter table t alter y type int using y * 10",
            "alter type mood rename value 'ok' to 'fine'",
            "alter table t drop m; alter table t add p pair default row('fine')",
            "alter type mood rename value 'fine' to 'good'",
            "alter table t drop x",
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_swap_or_a_change_to_the_partitions_shows() {
    let server = Server::start();
    server.sql(KEYED);
    shows_each(
        &server,
        &[
            "create table u (like t including all); insert into u values (2, 'b'); alter table t rename to old; alter table u rename to t",
            &format!("drop table t; {PARTITIONED}"),
            "create table high (x text, id int primary key); insert into high values ('c', 11);
             alter table t attach partition high for values from (10) to (20)",
            "update t set id = id + 11 where id = 1; insert into t values (2, 'd')",
            "truncate low",
            "alter table high set unlogged; update high set x = 'e'; alter table high set logged",
            "alter table t detach partition high; delete from high where id = 11; alter table t attach partition high for values from (10) to (20)",
            "alter table t detach partition high",
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_partition_that_comes_and_goes_leaves_no_rows() {
    let server = Server::start();
    server.sql(&format!(
        "{PARTITIONED} create publication theirs for table t with (publish_via_partition_root = true)"
    ));
    let lives = ["t", "t, publication: theirs"]
        .map(|table| Live::start(&document_of(&server, &[("t", table, "key: id")]), None).unwrap());
    server.sql(
        "create table high partition of t default; insert into t values (2, 'b'), (11, 'c'); drop table high",
    );
    for live in lives {
        equals(&live, "main", &server, "t");
    }
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_view_of_a_column_that_is_renamed_fails_as_it_would_after_a_fresh_start() {
    let server = Server::start();
    server.sql("create table t (id int primary key, n int); insert into t values (1, 5)");
    let summed = "from: t, pipe: {op: aggregate, aggs: {fn: sum, field: n}}";
    let live = Live::start(&document(&server.url(), "key: id").replace("from: t", summed), None).unwrap();
    server.sql("alter table t rename n to m");
    let code = || Some(live.engine.view("main").unwrap().snapshot().err()?.view_errors()?.first()[0].code);
    eventually(code, Some(tallyflow::Code::UnknownColumn));
    server.sql("alter table t rename m to n");
    eventually(|| state(&live, "main"), "5");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn no_change_is_misread_under_another_identity_or_a_wider_key() {
    let server = Server::start();
    server.sql(&format!("{KEYED} alter table t alter x set not null; create unique index by_x on t (x); insert into t values (2, 'b')"));
    let live = follow(&server, "key: id");
    let widen = "alter table t drop constraint t_pkey, add primary key (id, x)";
    let narrow = "alter table t drop constraint t_pkey, add primary key (id)";
    for change in [
        "alter table t replica identity using index by_x; delete from t where id = 1; update t set id = 3; alter table t replica identity default",
        &format!("{widen}; insert into t values (3, 'c'); delete from t where x = 'c'; {narrow}"),
    ] {
        server.sql(&format!("{change}; insert into t select max(id) + 10, max(x) || 'z' from t"));
        equals(&live, "main", &server, "t");
    }

    let before = state(&live, "main");
    server.sql(&format!("{widen}; insert into t values (3, 'c')"));
    shows(&live, "main", "does not keep the dataset's key unique");
    assert!(state(&live, "main").starts_with(&format!("{before} stale")));
    server.sql(&format!("delete from t where x = 'b'; {narrow}"));
    equals(&live, "main", &server, "t");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_large_value_stays_where_only_the_parent_has_a_full_identity() {
    let server = Server::start();
    server.sql(&format!(
        "{PARTITIONED} alter table t replica identity full; alter table t alter x set storage external; update t set x = repeat('a', 9000);
         create publication theirs for table t with (publish_via_partition_root = true)"
    ));
    let lives = ["t", "t, publication: theirs"]
        .map(|table| Live::start(&document_of(&server, &[("t", table, "key: id")]), None).unwrap());
    server.sql("update t set id = 2");
    for live in lives {
        equals(&live, "main", &server, "t");
        assert_eq!(live.notices(), "");
    }
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_parent_and_its_partition_are_both_followed() {
    let server = Server::start();
    server.sql(&format!(
        "{PARTITIONED} create table high partition of t default; create publication theirs for table t with (publish_via_partition_root = true)"
    ));
    let start = |table| {
        Live::start(&document_of(&server, &[("t", table, "key: id"), ("low", "low", "key: id")]), None)
    };
    assert!(
        start("t, publication: theirs").err().unwrap().contains("SET (publish_via_partition_root = false)")
    );
    let live = start("t").unwrap();
    server.sql("insert into t values (2, 'b'), (12, 'c'); update t set id = 11 where id = 1");
    equals(&live, "all_t", &server, "t");
    equals(&live, "all_low", &server, "low");
    assert_eq!(live.notices(), "");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_stream_of_inserts_takes_a_new_partitions_rows_once_and_is_stale_when_its_rows_are_wrong() {
    let server = Server::start();
    let create = "drop table if exists t; create table t (at date, g int) partition by list (g); create table one partition of t for values in (1);
                  insert into t values ('2026-01-01', 1)";
    server.sql(create);
    let live = follow(&server, INSERTS_ONLY);
    for change in [
        "create table two partition of t for values in (2); insert into t values ('2026-01-02', 2), ('2026-01-03', 1)",
        "create table three (like t); insert into three values ('2026-01-04', 3); alter table t attach partition three for values in (3)",
        "alter table t add x int",
        "vacuum full t",
        "insert into t values ('2026-01-05', 3, 1)",
    ] {
        server.sql(change);
        equals(&live, "main", &server, "t");
    }
    drop(live);

    for (change, reason) in [
        ("alter table t add x int default 1", "filled in the older rows"),
        ("alter table t rename g to h", "columns have changed"),
        ("drop table one; create table one partition of t default", "a partition has left"),
        ("truncate t", "was truncated"),
        (create, "not the same one"),
    ] {
        server.sql(create);
        let live = follow(&server, INSERTS_ONLY);
        server.sql(change);
        shows(&live, "main", reason);
        server.sql("insert into t values ('2026-02-01', 1)");
        shows(&live, "main", "2026-02-01");
        assert!(state(&live, "main").contains(reason));
    }
}
