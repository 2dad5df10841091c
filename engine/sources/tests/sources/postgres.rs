//! PostgreSQL's types, and its tables as they change.

use tempfile::TempDir;

use crate::server::{PASSWORD, Server};
use crate::support::{Live, eventually, lines, once};

fn document(url: &str, keys: &str) -> String {
    format!("{{datasets: {{t: {{source: {{postgres: {url:?}, table: t}}, {keys}}}}}, from: t}}")
}

fn follow(server: &Server, keys: &str) -> Live {
    Live::start(&document(&server.url(), keys), None).unwrap()
}

const KEYED: &str = "create table t (id int primary key, x text); insert into t values (1, 'a');";
const SLOTS: &str = "select count(*) from pg_replication_slots";
const KILL: &str =
    "select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'tallyflow'";

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_value_is_the_same_read_once_in_a_snapshot_and_in_a_change() {
    let server = Server::start();
    server.sql(
        "create domain cents as numeric(9, 2); create type mood as enum ('ok');
         create table t (id bigint primary key, b bool, r real, f float8, d cents, n numeric, day date, at timestamp, z timestamptz,
                         j jsonb, a int[], m mood, y bytea, c char(2))",
    );
    let streamed = follow(&server, "key: id");
    server.sql(
        r#"insert into t values (1, true, 0.1, 0.30000000000000004, 12.5, 1.500, '2026-03-01', '2026-03-01 09:30:00.25',
                                 '2026-03-01 09:30+01', '{"k": [1.50]}', '{1,2}', 'ok', '\x00ff', 'é');
           insert into t (id, f, d, n, day, z) values (2, '-Infinity', 'NaN', 1e40, 'infinity', '0001-01-01 00:00Z BC')"#,
    );
    let rows = [
        r#"{"id":1,"b":true,"r":0.1,"f":0.30000000000000004,"d":12.50,"n":1.500,"day":"2026-03-01","at":"2026-03-01T09:30:00.25Z","z":"2026-03-01T08:30:00Z","j":{"k":[1.5]},"a":"{1,2}","m":"ok","y":"\\x00ff","c":"é "}"#,
        r#"{"id":2,"b":null,"r":null,"f":"-Infinity","d":"NaN","n":"10000000000000000000000000000000000000000","day":"infinity","at":null,"z":"0001-01-01 00:00:00+00 BC","j":null,"a":null,"m":null,"y":null,"c":null}"#,
    ];
    assert_eq!(once(&document(&server.url(), "")).unwrap(), rows.join("\n"));
    for live in [streamed, follow(&server, "key: id")] {
        eventually(|| lines(&live.engine.view("main").unwrap().snapshot().unwrap()), rows.join("\n"));
    }
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_transaction_is_one_version_across_tables() {
    let server = Server::start();
    server.sql(&format!("{KEYED} create table u (like t including all); create table other (x int)"));
    let source =
        |table| format!("{table}: {{key: id, source: {{postgres: {:?}, table: {table}}}}}", server.url());
    let document = format!(
        "{{datasets: {{{}, {}}}, from: t, pipe: {{op: union, dataset: u}}}}",
        source("t"),
        source("u")
    );
    let live = Live::start(&document, None).unwrap();
    server.sql("insert into other values (1)");
    server.sql("begin; insert into t values (9, 'never'); rollback");
    server.sql("insert into u select * from t; update t set id = 1001, x = 'b'");
    live.becomes("1001,b 1,a");
    server.sql("truncate t, u; insert into u values (3, 'c')");
    live.becomes("3,c");
    assert_eq!((live.engine.version().unwrap(), &*server.sql(SLOTS)), (3, "1"));
    drop(live);
    eventually(|| server.sql(SLOTS), "0");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_large_value_stays_through_updates_and_changes_of_key() {
    let server = Server::start();
    server.sql(
        "create table t (id int primary key, n int, big text); alter table t alter big set storage external;
         insert into t values (1, 0, repeat('a', 9000)), (2, 0, repeat('b', 9001))",
    );
    let document = document(&server.url(), "key: id")
        .replace("from: t", "from: t, pipe: {op: compute, as: big, expr: length(big)}");
    let live = Live::start(&document, None).unwrap();
    for sql in [
        "update t set n = 1",
        "insert into t values (3, 0, repeat('c', 9002)); update t set n = 2 where id = 3",
        "update t set id = id + 10",
        "update t set n = 5; update t set id = id + 10; update t set id = id + 10, n = null",
        "insert into t values (4, 0, repeat('d', 9003)); update t set n = 7 where id = 4; update t set id = 5 where id = 4",
        "alter table t replica identity full; update t set n = 8; update t set id = id + 100",
    ] {
        server.sql(sql);
        live.becomes(&server.sql("select id, coalesce(n::text, 'null'), length(big) from t order by id"));
    }
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_table_with_no_key_counts_equal_rows() {
    let server = Server::start();
    server.sql("create table t (x int, y text); alter table t replica identity full");
    let live = follow(&server, "");
    for (sql, rows) in [
        ("insert into t values (1), (1)", "1,null 1,null"),
        ("update t set y = 'a'", "1,a 1,a"),
        ("delete from t", ""),
    ] {
        server.sql(sql);
        live.becomes(rows);
    }
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn an_added_column_brings_its_default_to_every_row() {
    let server = Server::start();
    server.sql(KEYED);
    let live = follow(&server, "key: id");
    server.sql(
        "insert into t values (2, 'b'); alter table t add y int default 7; insert into t values (3, 'c', 8)",
    );
    live.becomes("1,a,7 2,b,7 3,c,8");
    server.sql("update t set y = 9 where id = 1");
    live.becomes("1,a,9 2,b,7 3,c,8");
    eventually(|| server.sql(SLOTS), "1");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_partitioned_stream_of_inserts_needs_no_identity_and_goes_on_past_a_new_column() {
    let server = Server::start();
    server.sql("create table t (at date) partition by range (at); create table part partition of t default");
    let live = follow(&server, "columns: {at: date}, time: {field: at}");
    server.sql("insert into t values ('2026-01-01'); alter table t add x int; insert into t values ('2026-01-02', 1); delete from t");
    live.becomes("2026-01-01,null 2026-01-02,1");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_lost_connection_loses_nothing() {
    let (server, store) = (Server::start(), TempDir::new().unwrap());
    server.sql(KEYED);
    let lives = [None, Some(store.path())]
        .map(|store| Live::start(&document(&server.url(), "key: id"), store).unwrap());
    server.sql(&format!("{KILL}; delete from t; insert into t values (2, 'b')"));
    lives.iter().for_each(|live| live.becomes("2,b"));
    server.control("restart");
    server.sql("insert into t values (3, 'c')");
    lives.iter().for_each(|live| live.becomes("2,b 3,c"));
    lives[1].says("connecting again");
    eventually(|| server.sql(SLOTS), "2");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_durable_slot_confirms_what_is_stored_and_moves_while_idle() {
    let (server, store) = (Server::start(), TempDir::new().unwrap());
    server.sql("create table t (x int); alter table t replica identity full; insert into t values (1); create table other (x int)");
    let start = || Live::start(&document(&server.url(), ""), Some(store.path())).unwrap();
    let live = start();
    server.sql("insert into other values (1)");
    let end = server.sql("select pg_current_wal_lsn()");
    eventually(
        || {
            server.sql(&format!(
                "select confirmed_flush_lsn >= '{end}' from pg_replication_slots where not temporary"
            ))
        },
        "t",
    );
    drop(live);

    // A slot that was past the stored position would make it take a new snapshot.
    server.sql("insert into t values (2)");
    let live = start();
    live.becomes("1 2");
    assert!(!live.notices().contains("snapshot"), "{}", live.notices());
    drop(live);

    eventually(|| server.sql("select active from pg_replication_slots"), "f");
    let documented = include_str!("../../../../docs/postgres.md").split("```sql").nth(1).unwrap();
    server.sql(documented.split("```").next().unwrap());
    server.sql("update t set x = 3 where x = 1");
    let live = start();
    live.says("no longer has the changes that it missed");
    server.sql("insert into t values (4)");
    live.becomes("2 3 4");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_bad_change_stops_the_source_or_is_counted() {
    let server = Server::start();
    server.sql("create table t (id int primary key, x text)");
    let stopping = document(&server.url(), "key: id, columns: {x: int}");
    let [stopping, skipping] =
        [stopping.clone(), stopping.replace("table: t", "table: t, onBadRecord: skip")]
            .map(|document| Live::start(&document, None).unwrap());
    server.sql("insert into t values (1, 'one'), (2, '2')");
    skipping.becomes("2,2");
    skipping.says("skipped 1: ");
    stopping.says("stopped: the source of `t`: a change to `t` in the transaction that ends at 0/");
    assert_eq!(stopping.rows(), "");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn what_is_not_ready_is_told_what_to_set() {
    let refusal = |url: &str, keys| Live::start(&document(url, keys), None).err().unwrap();
    assert!(refusal(&Server::with("").url(), "").contains("`ALTER SYSTEM SET wal_level = logical`"));
    let server = Server::with("wal_level = logical\nmax_replication_slots = 1");
    let (url, guest) = (server.url(), server.url().replace("tester", "guest"));
    for (sql, url, keys, advice) in [
        (&*format!("create role guest login password '{PASSWORD}'"), &url, "", "there is no table `t`"),
        ("create table t (id int, x text)", &url, "", r#"run `ALTER TABLE t REPLICA IDENTITY FULL`"#),
        ("update t set x = ''", &url, "key: id", r#"`CREATE UNIQUE INDEX ON "public"."t" ("id")`"#),
        ("alter table t add primary key (id)", &url, "", "declare `key: [id]`"),
        ("grant select on t to guest", &guest, "key: id", "`ALTER ROLE guest REPLICATION`"),
        ("alter role guest replication", &guest, "key: id", "have the table's owner run `CREATE PUBLICATION"),
        ("select pg_create_physical_replication_slot('x')", &url, "key: id", "raise `max_replication_slots`"),
        ("drop table t; create view t as select 1", &url, "", "can be read once but not followed"),
    ] {
        server.sql(sql);
        assert!(refusal(url, keys).contains(advice), "{}", refusal(url, keys));
    }
    let wrong = refusal(&url.replace(PASSWORD, "hunter3"), "");
    assert!(wrong.contains("password authentication failed") && !wrong.contains("hunter"), "{wrong}");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn tls_is_checked_as_far_as_sslmode_asks() {
    let [plain, server] = ["", "wal_level = logical\nssl = on"].map(Server::with);
    let root = |server: &Server| format!("sslrootcert={}/server.crt", server.folder.path().display());
    let read = |url: String| once(&document(&url, "").replace("table: t", "table: secure"));
    server.sql(&format!(
        "{KEYED} create view secure as select ssl from pg_stat_ssl where pid = pg_backend_pid()"
    ));
    let (by_address, by_name) = (server.url(), server.url().replace("127.0.0.1", "localhost"));
    let verified = format!("{by_name}?sslmode=verify-full&{}", root(&server));
    for url in
        [by_address.clone(), format!("{by_address}?sslmode=verify-ca&{}", root(&server)), verified.clone()]
    {
        assert_eq!(read(url).unwrap(), r#"{"ssl":true}"#);
    }
    assert_eq!(read(format!("{by_address}?sslmode=disable")).unwrap(), r#"{"ssl":false}"#);
    for (url, cause) in [
        (format!("{by_address}?sslmode=verify-full&{}", root(&server)), "not valid for name"),
        (format!("{by_name}?sslmode=verify-full&{}", root(&plain)), "TLS failed"),
        (format!("{}?sslmode=require", plain.url()), "set `ssl = on`"),
    ] {
        assert!(read(url.clone()).unwrap_err().contains(cause), "{:?}", read(url));
    }
    let live = Live::start(&document(&verified, "key: id"), None).unwrap();
    server.sql("insert into t values (2, 'b')");
    live.becomes("1,a 2,b");
}
