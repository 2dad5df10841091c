//! Random changes to followed tables' rows and definitions, with restarts and other documents between them.

use fastrand::Rng;
use tempfile::TempDir;

use super::{INSERTS_ONLY, KILL, PUBLICATIONS, document_of, equals, shows};
use crate::server::Server;
use crate::support::{Live, eventually};

const STEPS: usize = 25;

const SCHEMA: &str = "drop schema public cascade; create schema public; create type mood as enum ('m');
    create table t (id int primary key, n int, m mood default 'm');
    create table bag (n int); alter table bag replica identity full;
    create table p (id int primary key, n int) partition by range (id);
    create table low partition of p for values from (0) to (5); create table high partition of p for values from (5) to (10);
    create table log (at date, n int)";

const OTHER_CLIENTS: &str = "select count(*) from pg_stat_activity
    where backend_type in ('client backend', 'walsender') and pid <> pg_backend_pid()";

/// SQL that the server may well refuse, as when it names a column that is not there.
fn change(rng: &mut Rng) -> String {
    let (id, n) = (rng.u8(..10), rng.u8(..100));
    let table = rng.choice(["t", "t", "p", "bag"]).unwrap();
    let [column, other] = [(); 2].map(|()| rng.choice(["a", "b"]).unwrap());
    match rng.u8(..24) {
        0..=3 => format!(
            "insert into t (id, n) values ({id}, {n}) on conflict do nothing; insert into bag (n) values ({id}), ({id});
             insert into log values ('2026-01-01', {n})"
        ),
        4 | 5 => format!("insert into p (id, n) values ({id}, {n})"),
        6 => format!("update {table} set n = n + 1"),
        7 => format!("update {table} set id = 9 - id where id = (select min(id) from {table})"),
        8 => format!("delete from {table} where n = (select min(n) from {table})"),
        9 => format!("truncate {}", rng.choice([table, "low"]).unwrap()),
        10 | 11 => format!("alter table {table} add {column} int default {n}"),
        12 => format!("alter table {table} drop {column}"),
        13 => format!("alter table {table} drop if exists {other}; alter table {table} rename {column} to {other}"),
        14 => format!("alter table {table} alter n type {} using n + 1", rng.choice(["int", "bigint"]).unwrap()),
        15 => format!(
            "do $$ begin execute format('alter type mood rename value %L to %L', enum_first(null::mood), 'm{n}'); end $$"
        ),
        16 => "alter table p detach partition high".into(),
        17 => "update high set n = n + 1; alter table p attach partition high for values from (5) to (10)".into(),
        18 => "create table next (like t including all); insert into next select * from t where id % 2 = 0;
               drop table t; alter table next rename to t".into(),
        19 => format!("alter table t replica identity {}", rng.choice(["nothing", "full", "default"]).unwrap()),
        20 => "alter table t replica identity default".into(),
        21 => "do $$ declare name text; begin
                 for name in select pubname from pg_publication_tables where tablename = 't' loop execute 'drop publication ' || name; end loop;
               end $$; update t set n = n + 1".into(),
        22 => format!("vacuum full {table}"),
        _ => KILL.into(),
    }
}

/// Some of the tables, and always the one whose dataset takes inserts only.
fn datasets(rng: &mut Rng) -> Vec<(&'static str, &'static str, &'static str)> {
    let mut datasets = vec![("p", "p", "key: id"), ("bag", "bag", ""), ("low", "low", "key: id")];
    rng.shuffle(&mut datasets);
    datasets.truncate(rng.usize(..=3));
    datasets.extend([("t", "t", "key: id"), ("log", "log", INSERTS_ONLY)]);
    datasets
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn each_dataset_equals_its_table_unless_a_fresh_start_is_refused_and_then_it_is_stale() {
    let server = Server::start();
    let seeds = std::env::var("TALLYFLOW_SEEDS").unwrap_or("0..3".into());
    let (first, last) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..last.parse().unwrap() {
        let (rng, store) = (&mut Rng::with_seed(seed), TempDir::new().unwrap());
        server.sql(SCHEMA);
        let mut followed = datasets(rng);
        let start = |followed: &[_]| Live::start(&document_of(&server, followed), Some(store.path()));
        let mut live = Some(start(&followed).unwrap());
        for step in 0..STEPS {
            if rng.u8(..3) == 0 {
                live = None;
            }
            for _ in 0..rng.u8(1..5) {
                let sql = change(rng);
                println!(
                    "seed {seed}, step {step}, running {}: {sql}: {:?}",
                    live.is_some(),
                    server.try_sql(&sql)
                );
            }
            let fresh = Live::start(&document_of(&server, &followed), None).map(drop);
            match (&live, fresh) {
                (Some(live), Err(refusal)) => {
                    assert!(refusal.contains("REPLICA IDENTITY FULL"), "{refusal}");
                    shows(live, "all_t", "stale: ");
                    eventually(|| server.try_sql("update t set n = n + 1"), Ok(String::new()));
                    continue;
                }
                (None, Err(_)) => {
                    assert!(start(&followed).is_err());
                    continue;
                }
                (None, Ok(())) if rng.bool() => followed = datasets(rng),
                (_, Ok(())) => {}
            }
            let live = live.get_or_insert_with(|| start(&followed).unwrap());
            for (name, ..) in &followed {
                equals(live, &format!("all_{name}"), &server, name);
            }
            eventually(|| server.sql("select active from pg_replication_slots"), "t");
            eventually(|| server.sql(PUBLICATIONS), followed.len().to_string());
        }
        drop(live);
        eventually(
            || server.try_sql("select count(pg_drop_replication_slot(slot_name)) from pg_replication_slots"),
            Ok("0".into()),
        );
        // A statement that the follower has abandoned could deadlock with the next seed's schema.
        eventually(|| server.sql(OTHER_CLIENTS), "0");
    }
}
