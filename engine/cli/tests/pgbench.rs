//! The binary follows pgbench's tables, through killed connections and its own deaths.
#![cfg(unix)]

#[path = "../../sources/tests/sources/server.rs"]
mod server;

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use server::Server;

/// pgbench adds the same amount to an account and to the history, so no whole transaction sets them apart.
const DOCUMENT: &str = "
datasets:
  accounts: {key: aid, source: {postgres: '${DATABASE}', table: pgbench_accounts}}
  history: {source: {postgres: '${DATABASE}', table: pgbench_history}}
views:
  moved: {from: history, pipe: {op: aggregate, keys: bid, aggs: [{fn: count, as: moves}, {fn: sum, field: delta, as: moved}]}}
  main:
    from: accounts
    pipe:
      - {op: aggregate, keys: bid, aggs: [{fn: sum, field: abalance, as: total}, {fn: max, field: abalance, as: top}]}
      - {op: lookup, dataset: moved, on: {left: bid, right: bid}, select: [moves, moved]}
";
const QUERY: &str = "select * from (select bid, sum(abalance), max(abalance) from pgbench_accounts group by bid) a \
                     join (select bid, count(*), sum(delta) from pgbench_history group by bid) h using (bid)";

/// A process that is killed when it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn under_pgbench_a_live_view_ends_equal_to_the_servers_own_answer() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    assert!(server.command("pgbench").arg("-iq").output().unwrap().status.success());
    server.sql(
        "alter table pgbench_history replica identity full; delete from pgbench_accounts where aid > 2000",
    );
    let script = "\\set aid random(1, 2000)\n\\set delta random(-5000, 5000)\nbegin;
        update pgbench_accounts set abalance = abalance + :delta where aid = :aid;
        insert into pgbench_history (tid, bid, aid, delta, mtime) values (1, 1, :aid, :delta, now());\nend;\n";
    fs::write(server.folder.path().join("script"), script).unwrap();
    fs::write(folder.path().join("doc.yaml"), DOCUMENT).unwrap();
    let [output, errors] = ["output", "errors"].map(|name| folder.path().join(name));
    let start = || {
        let [output, errors] =
            [&output, &errors].map(|path| fs::File::options().create(true).append(true).open(path).unwrap());
        let mut command = Command::new(env!("CARGO_BIN_EXE_tallyflow"));
        command
            .args("run doc.yaml --follow --dir store".split(' '))
            .current_dir(&folder)
            .env("DATABASE", server.url());
        Running(command.stdout(output).stderr(errors).spawn().unwrap())
    };
    let rows = || {
        Vec::from_iter(
            fs::read_to_string(&output)
                .unwrap()
                .lines()
                .filter(|line| line.starts_with("1,"))
                .map(String::from),
        )
    };
    let wait_until = |is_done: &dyn Fn() -> bool| {
        let start = Instant::now();
        while !is_done() {
            assert!(
                start.elapsed().as_secs() < 90,
                "{:?}\n{}",
                rows().last(),
                fs::read_to_string(&errors).unwrap()
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    let goes_on = || {
        let before = rows().len();
        wait_until(&|| rows().len() > before + 5);
    };

    let mut pgbench = server.command("pgbench");
    let writer = Running(
        pgbench.args("-n -c3 -R300 -T600 -fscript".split(' ')).stdout(Stdio::null()).spawn().unwrap(),
    );
    let mut engine = start();
    for round in 0..6 {
        goes_on();
        if round % 2 == 0 {
            let killed = server.sql("select pg_terminate_backend(pid) from pg_stat_replication");
            assert_eq!(killed, "t");
        } else {
            drop(engine);
            engine = start();
        }
    }
    goes_on();
    drop(writer);
    wait_until(&|| rows().last() == Some(&server.sql(QUERY)));

    for row in rows() {
        let [_, total, _, _, moved] = Vec::from_iter(row.split(','))[..] else { panic!("{row}") };
        assert!(total == moved || moved.is_empty(), "{row}");
    }
    let errors = fs::read_to_string(&errors).unwrap();
    assert!(!errors.contains("snapshot") && !errors.contains(server::PASSWORD), "{errors}");
    assert_eq!(server.sql("select count(*) from pg_replication_slots"), "1");
    drop(engine);
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn an_engine_that_is_not_durable_leaves_nothing_in_postgres_even_if_it_is_killed() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    server.sql("create table t (id int primary key)");
    let document = "{datasets: {t: {key: id, source: {postgres: '${DATABASE}', table: t}}}, from: t}";
    fs::write(folder.path().join("doc.yaml"), document).unwrap();
    let await_traces = |expected: &str| {
        let traces = "select (select count(*) from pg_publication), (select count(*) from pg_replication_slots), \
                      exists (select from pg_stat_activity where application_name = 'tallyflow')";
        let start = Instant::now();
        while server.sql(traces) != expected {
            assert!(start.elapsed().as_secs() < 40, "{}", server.sql(traces));
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    let mut command = Command::new(env!("CARGO_BIN_EXE_tallyflow"));
    command.args(["run", "doc.yaml", "--follow"]).current_dir(&folder).env("DATABASE", server.url());
    let engine = Running(command.stdout(Stdio::null()).spawn().unwrap());
    await_traces("1,1,t");
    drop(engine);
    await_traces("0,0,f");
}
