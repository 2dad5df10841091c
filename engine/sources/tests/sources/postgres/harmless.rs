//! Following does not make an application's statements fail, and leaves nothing behind.

use tempfile::TempDir;

use super::{INSERTS_ONLY, KEYED, PUBLICATIONS, SLOTS, document, document_of, equals, follow, shows, state};
use crate::server::{PASSWORD, Server};
use crate::support::{Live, eventually};

fn refusal(server: &Server, keys: &str) -> String {
    Live::start(&document(&server.url(), keys), None).err().expect("it is refused")
}

/// Runs each statement that a refusal gives.
fn mend(server: &Server, refusal: &str) {
    let statements = refusal.split("run `").skip(1).map(|rest| rest.split('`').next().unwrap());
    server.sql(&Vec::from_iter(statements).join("; "));
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_generated_column_does_not_stop_updates_and_is_followed_where_it_can_be_sent() {
    let server = Server::start();
    server.sql("create table t (x int, twice int generated always as (2 * x) stored); alter table t replica identity full; insert into t values (1)");
    let live = follow(&server, "");
    for sql in ["update t set x = 2", "insert into t values (5)", "delete from t where x = 2"] {
        server.sql(sql);
        equals(&live, "main", &server, if server.version() >= 18 { "t" } else { "(select x from t) t" });
    }
    assert!(!live.notices().contains("snapshot"), "{}", live.notices());
    if server.version() < 18 {
        live.says("`twice` is a generated column");
        assert!(refusal(&server, "columns: {twice: int}").contains("compute it in a view"));
        return;
    }

    server.sql("create publication theirs for table t with (publish_generated_columns = stored)");
    let named =
        Live::start(&document(&server.url(), "").replace("table: t", "table: t, publication: theirs"), None)
            .unwrap();
    server.sql("update t set x = 6");
    named.becomes("6,12");
    assert!(!named.notices().contains("snapshot"), "{}", named.notices());
    drop(named);

    server.sql("drop publication theirs; alter table t add thrice int generated always as (3 * x) virtual");
    eventually(|| server.try_sql("update t set x = 7"), Ok(String::new()));
    shows(&live, "main", "virtual generated column `thrice`");
    mend(&server, &refusal(&server, ""));
    let keyed = follow(&server, "key: row_id");
    server.sql("update t set x = 8");
    keyed.becomes("8,16,1");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_partitioned_table_with_no_key_is_refused_until_it_is_mended() {
    let server = Server::start();
    server.sql(
        "create table t (g int, x int) partition by list (g); create table one partition of t for values in (1);
         alter table t replica identity full; alter table one replica identity full; insert into t values (1, 1)",
    );
    let refusal = refusal(&server, "");
    assert!(
        refusal.contains("a new partition") && refusal.contains("declare `key: [row_id, g]`"),
        "{refusal}"
    );
    assert_eq!(server.sql(PUBLICATIONS), "0");

    mend(&server, &refusal);
    let live = follow(&server, "key: [row_id, g]");
    server.sql("create table two partition of t for values in (2); insert into t values (2, 2); update t set x = x + 1");
    equals(&live, "main", &server, "t");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn it_withdraws_from_a_table_that_loses_its_identity_and_comes_back() {
    let (server, store) = (Server::start(), TempDir::new().unwrap());
    server.sql(KEYED);
    let lives = [None, Some(store.path())]
        .map(|store| Live::start(&document(&server.url(), "key: id"), store).unwrap());
    for (harm, mending, advice) in [
        ("alter table t drop constraint t_pkey", "alter table t add primary key (id)", "CREATE UNIQUE INDEX"),
        (
            "alter table t replica identity nothing",
            "alter table t replica identity default",
            "REPLICA IDENTITY FULL",
        ),
    ] {
        server.sql(harm);
        eventually(|| server.try_sql("update t set x = x || 'b'"), Ok(String::new()));
        lives.iter().for_each(|live| shows(live, "main", advice));
        eventually(|| [SLOTS, PUBLICATIONS].map(|count| server.sql(count)), ["0", "0"]);
        server.sql(mending);
        lives.iter().for_each(|live| equals(live, "main", &server, "t"));
    }
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_stream_of_inserts_goes_on_when_its_table_loses_its_identity() {
    let server = Server::start();
    server.sql("create table t (at date primary key)");
    let live = follow(&server, INSERTS_ONLY);
    server.sql("alter table t drop constraint t_pkey");
    eventually(|| server.try_sql("delete from t"), Ok(String::new()));
    server.sql("insert into t values ('2026-01-01')");
    eventually(|| state(&live, "main"), "2026-01-01");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn an_engine_that_is_not_durable_leaves_nothing_and_takes_nothing_from_another() {
    let (server, store) = (Server::start(), TempDir::new().unwrap());
    server.sql(KEYED);
    let durable = || Live::start(&document(&server.url(), "key: id"), Some(store.path())).unwrap();
    drop(follow(&server, "key: id"));
    assert_eq!(server.sql(PUBLICATIONS), "0");
    assert!(refusal(&server, "key: id, columns: {x: int}").contains("does not fit"));
    assert!(
        Live::start(
            &document(&server.url(), "key: id, columns: {x: int}"),
            Some(TempDir::new().unwrap().path())
        )
        .is_err()
    );
    eventually(|| [SLOTS, PUBLICATIONS].map(|count| server.sql(count)), ["0", "0"]);

    drop(durable());
    let staying = follow(&server, "key: id");
    drop(follow(&server, "key: id"));
    server.sql("update t set x = 'b'");
    for live in [staying, durable()] {
        equals(&live, "main", &server, "t");
        assert_eq!(live.notices(), "");
    }
    eventually(|| [SLOTS, PUBLICATIONS].map(|count| server.sql(count)), ["1", "1"]);
    eventually(
        || server.sql("select count(*) from pg_stat_activity where application_name = 'tallyflow'"),
        "0",
    );
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_publication_that_the_owner_has_made_is_used_and_left() {
    let server = Server::start();
    server.sql(&format!(
        "{KEYED} create role guest login replication password '{PASSWORD}'; grant select on t to guest"
    ));
    let start = || Live::start(&document(&server.url().replace("tester", "guest"), "key: id"), None);
    mend(&server, &start().err().unwrap());
    let live = start().unwrap();
    drop(follow(&server, "key: id"));
    server.sql("update t set x = 'b'");
    equals(&live, "main", &server, "t");
    drop(live);
    assert_eq!(server.sql(PUBLICATIONS), "1");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_snapshot_gives_way_to_a_migration_that_locks_its_tables_in_another_order() {
    let server = Server::with("wal_level = logical\ndeadlock_timeout = 2s");
    server.sql(&format!(
        "{KEYED} create table u (like t including all); create publication theirs for table t, u"
    ));
    let document = document_of(
        &server,
        &[("t", "t, publication: theirs", "key: id"), ("u", "u, publication: theirs", "key: id")],
    );
    // An exclusive lock gives the migration an ID, which a new slot waits for. So it takes its first just after the slot is made.
    let migration = "do $$ begin
          set deadlock_timeout = '1s';
          while not exists (select from pg_replication_slots where confirmed_flush_lsn is not null) loop end loop;
        end $$; lock table u; select pg_sleep(0.1); alter table t add y int default 1";
    std::thread::scope(|scope| {
        let migration = scope.spawn(|| server.try_sql(migration));
        eventually(|| server.sql("select count(*) from pg_stat_activity where query like 'do $$%'"), "1");
        let live = Live::start(&document, None).unwrap();
        assert_eq!(migration.join().unwrap(), Ok(String::new()));
        equals(&live, "main", &server, "t");
    });
}
