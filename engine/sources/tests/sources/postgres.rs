//! PostgreSQL's types, and its tables as they change.

mod addresses;
mod definitions;
mod harmless;
mod random;
mod restarts;

use tempfile::TempDir;

use crate::budget::{assert_source_too_large, small_engine};
use crate::server::{PASSWORD, Server};
use crate::support::{Live, eventually, lines, once};

fn document(url: &str, keys: &str) -> String {
    format!("{{datasets: {{t: {{source: {{postgres: {url:?}, table: t}}, {keys}}}}}, from: t}}")
}

fn follow(server: &Server, keys: &str) -> Live {
    Live::start(&document(&server.url(), keys), None).unwrap()
}

/// A document whose datasets each have a name, a table and other keys. `main` shows the first.
fn document_of(server: &Server, datasets: &[(&str, &str, &str)]) -> String {
    let declare = |(name, table, keys): &(&str, &str, &str)| {
        format!("{name}: {{source: {{postgres: {:?}, table: {table}}}, {keys}}}", server.url())
    };
    let view = |(name, ..): &(&str, &str, &str)| format!("all_{name}: {{from: {name}}}");
    let datasets_text = Vec::from_iter(datasets.iter().map(declare)).join(", ");
    let views = Vec::from_iter(datasets.iter().map(view)).join(", ");
    format!("{{datasets: {{{datasets_text}}}, views: {{main: {{from: {}}}, {views}}}}}", datasets[0].0)
}

/// A view's rows as [`Server::sql`] gives them but sorted, and then why it is stale, if it is.
fn state(live: &Live, view: &str) -> String {
    let snapshot = match live.engine.view(view).unwrap().snapshot() {
        Ok(snapshot) => snapshot,
        Err(error) => return format!("failed: {error}"),
    };
    let spell = |row: &tallyflow::Row| Vec::from_iter(row.values().map(|value| value.to_string())).join(",");
    let mut parts = Vec::from_iter(snapshot.rows.iter().map(spell));
    parts.sort();
    parts.extend(snapshot.stale.iter().map(|stale| format!("stale: {}", stale.reason)));
    parts.join(" ")
}

fn sorted_rows(server: &Server, table: &str) -> String {
    let rows = server.sql(&format!("set datestyle = iso; select * from {table}"));
    let mut rows = Vec::from_iter(rows.split(' '));
    rows.sort_unstable();
    rows.join(" ")
}

/// Waits for a view to be current, and equal to a table.
#[track_caller]
fn equals(live: &Live, view: &str, server: &Server, table: &str) {
    eventually(|| state(live, view), sorted_rows(server, table));
}

/// Waits for the [`state`] of a view to have these words.
#[track_caller]
fn shows(live: &Live, view: &str, words: &str) {
    eventually(|| Some(state(live, view)).filter(|state| !state.contains(words)), None);
}

const PUBLICATIONS: &str = "select count(*) from pg_publication";
/// The keys of a dataset that takes inserts only.
const INSERTS_ONLY: &str = "time: {field: at, lateness: 1000d}, columns: {at: date}";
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
        r#"{"id":1,"b":true,"r":0.1,"f":0.30000000000000004,"d":12.50,"n":1.500,"day":"2026-03-01","at":"2026-03-01T09:30:00.25Z","z":"2026-03-01T08:30:00Z","j":{"k":[1.5]},"a":[1,2],"m":"ok","y":"\\x00ff","c":"é "}"#,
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
fn a_bad_change_is_counted_or_stops_the_source_until_it_is_corrected() {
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
    shows(&stopping, "main", "stale: ");
    assert_eq!(stopping.rows(), "");

    server.sql("update t set x = '1' where id = 1");
    equals(&stopping, "main", &server, "t");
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
fn an_array_is_a_list_of_its_items_types_and_an_enum_has_its_order() {
    let server = Server::start();
    server.sql(
        "create type size as enum ('small', 'medium', 'large'); create domain prices as numeric(9, 2)[];
         create table t (id int primary key, s size, labels text[], p prices, grid int[], days date[], boxes box[])",
    );
    let document =
        |pipe| document(&server.url(), "key: id").replace("from: t", &format!("from: t, pipe: [{pipe}]"));
    let documents = [
        document("{op: filter, where: id = 1}, {op: drop, columns: [id, s]}"),
        document(
            "{op: sort, by: s}, {op: compute, as: x, expr: 'labels[0]'}, {op: compute, as: y, expr: 'p[0] * 3'}, {op: project, select: [s, x, y]}",
        ),
    ];
    let streamed = documents.each_ref().map(|document| Live::start(document, None).unwrap());
    server.sql(
        r#"insert into t values (1, 'large', array['a "b", \', null, 'NULL', '', '{'], '{0.10}', '[0:1][1:1]={{1},{2}}', '{2026-03-01}', '{(1,1),(0,0);(2,2),(0,0)}');
           insert into t (id, s, labels) values (2, 'small', '{x}'), (3, 'medium', '{}')"#,
    );
    let expected = [
        r#"{"labels":["a \"b\", \\",null,"NULL","","{"],"p":[0.10],"grid":[[1],[2]],"days":["2026-03-01"],"boxes":["(1,1),(0,0)","(2,2),(0,0)"]}"#.into(),
        [r#"{"s":"small","x":"x","y":null}"#, r#"{"s":"medium","x":null,"y":null}"#, r#"{"s":"large","x":"a \"b\", \\","y":0.30}"#].join("\n"),
    ];
    for ((document, streamed), expected) in documents.iter().zip(&streamed).zip(expected) {
        assert_eq!(once(document).unwrap(), expected);
        for live in [streamed, &Live::start(document, None).unwrap()] {
            eventually(|| lines(&live.engine.view("main").unwrap().snapshot().unwrap()), &*expected);
        }
    }

    server.sql("alter type size add value 'tiny' before 'small'");
    server.sql("update t set s = 'tiny' where id = 3");
    streamed[1].becomes(r#"tiny,null,null small,x,null large,a "b", \,0.30"#);
    let declared = document("{op: filter, where: id = 2}, {op: project, select: labels}")
        .replace("key: id", "columns: {labels: text}");
    assert_eq!(once(&declared).unwrap(), r#"{"labels":"{x}"}"#);
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn a_column_has_the_servers_type_and_only_the_server_writes_to_it() {
    let server = Server::start();
    server.sql("create table t (id int primary key, price numeric(9, 2), day date); insert into t values (1, 12.5, '2026-03-01')");
    let filtered = document(&server.url(), "key: id")
        .replace("from: t", "from: t, pipe: {op: filter, where: \"id = '1'\"}");
    let live = Live::start(&filtered, None).unwrap();
    let columns = live.engine.view("main").unwrap().snapshot().unwrap().columns;
    assert_eq!(
        Vec::from_iter(columns.iter().map(|column| column.ty.to_string())),
        ["int", "decimal(2)", "date"]
    );
    assert!(live.engine.commit(tallyflow::Transaction::new().delete("t", 1)).is_err());
    equals(&live, "main", &server, "t");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn text_takes_the_type_of_a_numeric_that_has_no_scale() {
    let server = Server::start();
    server.sql("create table t (id int primary key, n numeric); insert into t values (1, 1.5), (2, 2.25)");
    let filtered = document(&server.url(), "key: id")
        .replace("from: t", "from: t, pipe: {op: filter, where: \"n = '1.50'\"}");
    assert_eq!(Live::start(&filtered, None).unwrap().rows(), "1,1.5");
    assert_eq!(once(&filtered).unwrap(), r#"{"id":1,"n":1.5}"#);
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn it_is_stale_while_the_server_is_away_or_silent() {
    let server = Server::start();
    server.sql(KEYED);
    let live = follow(&server, "key: id");
    assert_eq!(state(&live, "main"), "1,a");
    server.control("stop");
    shows(&live, "main", "1,a stale: cannot reach");
    server.control("start");
    server.sql("insert into t values (2, 'b')");
    equals(&live, "main", &server, "t");

    let sender = server.sql("select pid from pg_stat_replication");
    let signal = |name| {
        assert!(
            std::process::Command::new("sh")
                .arg("-c")
                .arg(format!("kill -{name} {sender}"))
                .status()
                .unwrap()
                .success()
        )
    };
    signal("STOP");
    server.sql("insert into t values (3, 'c')");
    let start = std::time::Instant::now();
    while !state(&live, "main").contains("stale") && start.elapsed().as_secs() < 40 {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    let frozen = state(&live, "main");
    signal("CONT");
    assert_eq!(frozen, "1,a 2,b stale: it is catching up with the server");
    equals(&live, "main", &server, "t");
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn skipping_bad_changes_leaves_the_rows_that_a_fresh_start_would() {
    let server = Server::start();
    server.sql("create table t (id int primary key, x text); alter table t replica identity full");
    let lives = ["key: id, columns: {id: int, x: int}", "columns: {id: int, x: int}"].map(|keys| {
        Live::start(&document_of(&server, &[("t", "t, onBadRecord: skip", keys)]), None).unwrap()
    });
    server.sql(
        "insert into t values (1, '1'), (2, 'two'); update t set x = case id when 1 then 'one' else '2' end",
    );
    lives.iter().for_each(|live| live.becomes("2,2"));
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn table_or_transaction_that_is_too_large_for_the_memory_is_refused_and_the_source_heals() {
    let server = Server::start();
    let fill = "insert into t select n, repeat('x', 1000) from generate_series(2, 10000) n";
    let document = document(&server.url(), "key: id");
    server.sql(&format!("{KEYED} {fill}"));
    for follows in [false, true] {
        assert_source_too_large(&document, "table `t`, row ", follows);
    }

    server.sql("delete from t where id > 1");
    let engine = small_engine();
    let pipeline = tallyflow::Pipeline::from_yaml(&document).unwrap();
    engine.install(&pipeline).unwrap();
    let _following = engine.intake(&pipeline).follow(tallyflow::Transaction::new()).unwrap();
    let snapshot = || engine.view("main").unwrap().snapshot().unwrap();
    server.sql(fill);
    eventually(|| snapshot().stale.iter().any(|stale| stale.reason.contains("`memory_bytes`")), true);
    server.sql("delete from t where id > 2");
    eventually(|| (snapshot().rows.len(), snapshot().stale.len()), (2, 0));
}
