//! What a database is asked to do, and that it never changes an answer.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use tallyflow::extend::{Aggregate, Failure};
use tallyflow::source::{Database, Dialect, Notice, Opened, Request, Source, Table};
use tallyflow::{Engine, Pipeline, Transaction, Type, Value};
use tallyflow_sources::{Files, Postgres, Sqlite};
use tempfile::TempDir;

use crate::server::Server;
use crate::support::lines;

type Queries = Arc<Mutex<Vec<String>>>;

/// A source or a database, whose queries are noted. It calls `between` after each.
struct Spy<T> {
    inner: T,
    queries: Queries,
    between: Arc<dyn Fn() + Send + Sync>,
}

impl<S: Source> Source for Spy<S> {
    fn keys(&self) -> &[&str] {
        self.inner.keys()
    }

    fn open(&self, request: Request) -> Result<Opened, Failure> {
        let Opened::Database(inner) = self.inner.open(request)? else { unreachable!() };
        Ok(Opened::Database(Box::new(Spy {
            inner,
            queries: self.queries.clone(),
            between: self.between.clone(),
        })))
    }
}

impl Database for Spy<Box<dyn Database>> {
    fn dialect(&self) -> Dialect {
        self.inner.dialect()
    }

    fn table(&mut self, name: &str) -> Result<Table, Failure> {
        self.inner.table(name)
    }

    fn is_plain(&mut self, table: &Table, column: usize) -> Result<bool, Failure> {
        self.inner.is_plain(table, column)
    }

    fn query(
        &mut self,
        sql: &str,
        values: &[Value],
        types: &[Type],
        visit: &mut dyn FnMut(&mut [Value]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.queries.lock().unwrap().push(sql.into());
        let outcome = self.inner.query(sql, values, types, visit);
        (self.between)();
        outcome
    }
}

#[derive(Debug)]
struct Run {
    /// The columns and the rows, or the errors' codes.
    answer: String,
    /// Past the one that counts the rows.
    queries: Vec<String>,
    plan: String,
    warnings: Vec<String>,
}

fn run(source: &str, keys: &str, pipe: &str, delegates: bool) -> Run {
    run_between(source, keys, pipe, delegates, Arc::new(|| ()))
}

fn run_between(
    source: &str,
    keys: &str,
    pipe: &str,
    delegates: bool,
    between: Arc<dyn Fn() + Send + Sync>,
) -> Run {
    let document = format!("{{datasets: {{t: {{source: {{{source}}}, {keys}}}}}, from: t, pipe: [{pipe}]}}");
    let (pipeline, queries, warnings) =
        (Pipeline::from_yaml(&document).unwrap(), Queries::default(), Queries::default());
    let total = |sql_name| {
        Aggregate::over_ints(|ints| Ok(ints.iter().sum::<i64>())).returns(Type::Int).sql_name(sql_name)
    };
    let engine = Engine::builder()
        .source("file", Files)
        .source("sqlite", Spy { inner: Sqlite, queries: queries.clone(), between: between.clone() })
        .source("postgres", Spy { inner: Postgres, queries: queries.clone(), between })
        .aggregate("known_total", total("sum"))
        .aggregate("unknown_total", total("no_such_function"))
        .build_inline()
        .unwrap();
    let heard = warnings.clone();
    let answer = engine.install(&pipeline).and_then(|()| {
        let intake = engine.intake(&pipeline).on_notice(move |notice| {
            if let Notice::Warning(warning) = notice {
                heard.lock().unwrap().push(warning);
            }
        });
        if delegates { intake.once(Transaction::new()) } else { intake.load(Transaction::new()) }?;
        let snapshot = engine.view("main")?.snapshot()?;
        Ok(format!(
            "{:?}\n{}",
            Vec::from_iter(snapshot.columns.iter().map(|column| &column.name)),
            lines(&snapshot)
        ))
    });
    let answer = answer.unwrap_or_else(|error| {
        format!("{} {:?}", error.code(), error.view_errors().map(|errors| errors.first()[0].code))
    });
    let [queries, warnings] = [queries, warnings].map(|heard| heard.lock().unwrap().clone());
    Run {
        answer,
        queries: queries.into_iter().skip(1).collect(),
        plan: engine.explain("main").unwrap_or_default(),
        warnings,
    }
}

/// The same rows as SQL and as CSV, out of the order of their keys.
struct Data {
    folder: TempDir,
    sql: String,
}

const TEXTS: [&str; 7] = ["a", "B", "b", "é", "it's", "10", "z z"];

impl Data {
    fn new(rng: &mut Rng) -> Data {
        let (mut csv, mut rows) = (Vec::new(), Vec::new());
        for id in 1..=24 {
            let cells = [
                rng.choice(TEXTS).unwrap().to_string(),
                rng.i64(-3..6).to_string(),
                rng.choice([1, 2, i64::MAX, -7]).unwrap().to_string(),
                rng.choice(["0.1", "-2.5", "1e300", "3"]).unwrap().into(),
                format!("{}.{}", rng.i32(1..4), rng.choice(["00", "25", "10"]).unwrap()),
                format!("2026-03-0{}", rng.u8(1..4)),
                rng.bool().to_string(),
            ];
            let cells = cells.map(|cell| Some(cell).filter(|_| id == 1 || rng.u8(..5) > 0));
            csv.push(format!("{id},{}\n", cells.clone().map(Option::unwrap_or_default).join(",")));
            let literal = |cell: String| {
                if cell.parse::<bool>().is_ok() { cell } else { format!("'{}'", cell.replace('\'', "''")) }
            };
            rows.push(format!(
                "({id}, {})",
                cells.map(|cell| cell.map_or("null".into(), literal)).join(", ")
            ));
        }
        rng.shuffle(&mut rows);
        let sql = format!(
            "create table t (id integer primary key, g text collate nocase, n int, big bigint, f double precision, d decimal(9, 2), day date, b boolean);
             insert into t values {}",
            rows.join(", ")
        );
        let data = Data { folder: TempDir::new().unwrap(), sql };
        std::fs::write(data.path("t.csv"), format!("id,g,n,big,f,d,day,b\n{}", csv.concat())).unwrap();
        data.connect().execute_batch(&format!("pragma journal_mode = wal; {}", data.sql)).unwrap();
        data
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn connect(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("db")).unwrap()
    }

    fn sqlite(&self) -> String {
        format!("sqlite: {:?}, table: t", self.path("db"))
    }

    fn postgres(&self, server: &Server) -> String {
        let collation = "create collation if not exists nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";
        server.sql(&format!("{collation}; drop table if exists t; {}", self.sql));
        format!("postgres: {:?}, table: t", server.url())
    }
}

fn constant(column: &str, rng: &mut Rng) -> String {
    let choices: &[&str] = match column {
        _ if rng.u8(..25) == 0 => &["null", "'b'", "2", "true"],
        "g" => &["'b'", "'B'", "'it''s'", "'é'", "'2'"],
        "day" => &["'2026-03-02'", "date '2026-03-01'", "timestamp '2026-03-02 10:00:00'"],
        "b" => &["true", "false"],
        _ => &["2", "-1", "2.25", "0.1", "1e0", "9223372036854775807", "1.10", "1 + 1"],
    };
    rng.choice(choices).unwrap().to_string()
}

fn condition(columns: &[String], depth: u8, rng: &mut Rng) -> String {
    let column = rng.choice(columns).unwrap();
    let sign = rng.choice(["=", "!=", "<", "<=", ">", ">="]).unwrap();
    match rng.u8(..if depth > 0 { 13 } else { 10 }) {
        0 => format!("{column} is {}null", if rng.bool() { "not " } else { "" }),
        1 => format!("{column} in ({}, {})", constant(column, rng), constant(column, rng)),
        2 => format!("{column} between {} and {}", constant(column, rng), constant(column, rng)),
        3 if rng.bool() => format!("{column} {sign} {}", rng.choice(columns).unwrap()),
        4 if rng.u8(..3) == 0 => format!("6 / {column} > 1"),
        10 => format!("not ({})", condition(columns, depth - 1, rng)),
        11 | 12 => {
            let [left, right] = [(); 2].map(|()| condition(columns, depth - 1, rng));
            format!("({left} {} {right})", rng.choice(["and", "or"]).unwrap())
        }
        _ => format!("{column} {sign} {}", constant(column, rng)),
    }
}

/// A function and its column.
fn aggregate<'a>(columns: &'a [String], rng: &mut Rng) -> (&'static str, &'a str) {
    let column = rng.choice(columns).unwrap();
    let functions: &[&str] = match &**column {
        "g" | "day" => &["count", "min", "max"],
        "b" => &["count", "bool_and", "bool_or"],
        _ => &["count", "sum", "sum", "min", "max", "avg"],
    };
    (rng.choice(functions).unwrap(), column)
}

fn pipe(rng: &mut Rng) -> String {
    let (mut columns, mut stages) =
        (["id", "g", "n", "big", "f", "d", "day", "b"].map(String::from).to_vec(), Vec::new());
    for at in 0..rng.u8(..5) {
        let mut some = columns.clone();
        rng.shuffle(&mut some);
        stages.push(match rng.u8(..12) {
            0..=3 => format!("{{op: filter, where: {:?}}}", condition(&columns, 2, rng)),
            4 | 5 => {
                let keys = some.iter().take(rng.usize(1..3)).map(|key| format!("{}{key}", if rng.bool() { "-" } else { "" }));
                format!("{{op: sort, by: {:?}}}", Vec::from_iter(keys))
            }
            6 => format!("{{op: limit, n: {}}}", rng.u8(..15)),
            7 => format!("{{op: skip, n: {}}}", rng.u8(..8)),
            8 => {
                columns = some[..rng.usize(1..=some.len())].into();
                format!("{{op: project, select: {columns:?}}}")
            }
            9 => format!("{{op: compute, as: c{at}, expr: {} is null}}", some[0]),
            _ => {
                let (keys, (function, field)) = (&some[..rng.usize(..3).min(some.len())], aggregate(&some, rng));
                columns = [keys, &[format!("n{at}")]].concat();
                format!("{{op: aggregate, keys: {keys:?}, aggs: [{{fn: {function}, field: {field}, as: a{at}}}, {{fn: count, as: n{at}}}]}}")
            }
        });
    }
    let formulas = Vec::from_iter((0..rng.u8(..4)).map(|at| {
        let (function, column) = aggregate(&columns, rng);
        let call = match rng.u8(..6) {
            0 => format!("{function}({column}) filter (where {})", condition(&columns, 1, rng)),
            1 => format!("count(distinct {column}) + count(*)"),
            _ => format!("{function}({column})"),
        };
        format!("{{as: r{at}, reduce: {call:?}}}, {{as: e{at}, expr: \"coalesce(r{at}, null)\"}}")
    }));
    stages.extend(
        (!formulas.is_empty()).then(|| format!("{{op: sheet, formulas: [{}]}}", formulas.join(", "))),
    );
    stages.join(", ")
}

fn agree_with_a_file(source_of: impl Fn(&Data) -> String) {
    let seeds = std::env::var("TALLYFLOW_SEEDS").unwrap_or("0..6".into());
    let (first, last) = seeds.split_once("..").unwrap();
    let (mut runs, mut stages, mut reduces, mut answers) = (0, 0, 0, 0);
    for seed in first.parse().unwrap()..last.parse().unwrap() {
        let rng = &mut Rng::with_seed(seed);
        let data = Data::new(rng);
        let (file, database) = (format!("file: {:?}", data.path("t.csv")), source_of(&data));
        for _ in 0..40 {
            let (pipe, keys) = (
                pipe(rng),
                rng.choice(["", "key: id", "key: id, columns: {id: int, g: text, n: int}"]).unwrap(),
            );
            let [expected, local, delegated] = [(&file, false), (&database, false), (&database, true)]
                .map(|(source, delegates)| run(source, keys, &pipe, delegates));
            assert_eq!(local.answer, expected.answer, "seed {seed}: {keys}: {pipe}");
            assert_eq!(
                delegated.answer, expected.answer,
                "seed {seed}: {keys}: {pipe}\n{:#?}",
                delegated.queries
            );
            runs += 1;
            stages += usize::from(delegated.plan.contains("up to stage"));
            reduces += usize::from(delegated.plan.contains("` in the database"));
            answers += usize::from(expected.answer.starts_with('['));
        }
    }
    assert!(
        stages > runs / 5 && reduces > runs / 12 && answers > runs / 2,
        "{stages}, {reduces} and {answers} of {runs}"
    );
}

#[test]
fn random_pipelines_agree_over_sqlite_and_a_file() {
    agree_with_a_file(Data::sqlite);
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn random_pipelines_agree_over_postgres_and_a_file() {
    let server = Server::start();
    agree_with_a_file(|data| data.postgres(&server));
}

fn sheet(reduce: &str) -> String {
    format!("{{op: sheet, formulas: [{{as: twice, expr: 2 * n}}, {{as: r, reduce: {reduce:?}}}]}}")
}

fn each_reason_keeps_a_reduce_local(source: &str) {
    let sum = sheet("sum(n)");
    for (options, keys, pipe, reason, queries) in [
        (", maxRows: 5", "", sum.clone(), "clipped by `maxRows`", 1),
        ("", "", format!("{{op: limit, n: 5}}, {sum}"), "clipped by a limit", 1),
        ("", "", format!("{{op: skip, n: 5}}, {sum}"), "has an offset", 1),
        (
            "",
            "",
            format!("{{op: aggregate, keys: g, aggs: {{fn: count, as: n}}}}, {sum}"),
            "already aggregates",
            1,
        ),
        ("", "", format!("{{op: filter, where: n % 2 = 0}}, {sum}"), "a stage runs locally", 1),
        ("", "", format!("{{op: union, dataset: t}}, {sum}"), "not known to be those of a table", 1),
        ("", "columns: {n: float}", sum.clone(), "does not take the table's rows just as they are", 1),
        ("", "", sheet("sum(twice)"), "reads what the sheet has computed", 1),
        ("", "", sheet("sum(f)"), "no SQL spelling", 1),
        ("", "", sheet("unknown_total(n)"), "the delegated query failed", 2),
    ] {
        let [local, delegated] =
            [false, true].map(|delegates| run(&format!("{source}{options}"), keys, &pipe, delegates));
        assert!(delegated.answer == local.answer && local.answer.starts_with('['), "{delegated:?}");
        assert!(
            delegated.plan.contains("`r` locally, since ") && delegated.plan.contains(reason),
            "{}",
            delegated.plan
        );
        assert!(
            delegated.queries.len() == queries && delegated.queries.iter().all(|sql| !sql.contains("sum(")),
            "{delegated:?}"
        );
        assert_eq!(delegated.warnings.len(), usize::from(!options.is_empty()));
    }
}

/// `write` changes the table, and is called between the queries.
fn all_reduces_go_in_one_query_in_the_rows_snapshot(source: &str, write: Arc<dyn Fn() + Send + Sync>) {
    let pipe = "{op: filter, where: n > 0}, {op: sheet, formulas: [{as: a, reduce: sum(n)}, {as: b2, reduce: max(g)}, \
                {as: c, reduce: known_total(id) / count(*)}, {as: e, reduce: sum(f)}]}";
    let (local, delegated) = (run(source, "", pipe, false), run_between(source, "", pipe, true, write));
    assert_eq!(delegated.answer, local.answer);
    let [rows, reduces] = &delegated.queries[..] else { panic!("{delegated:?}") };
    assert!(
        [rows, reduces].iter().all(|sql| sql.contains("where (c2 > ")) && reduces.matches("(c").count() == 4,
        "{reduces}"
    );
    assert_eq!(delegated.plan.matches("` in the database").count(), 3, "{}", delegated.plan);
    assert_ne!(run(source, "", pipe, true).answer, local.answer);
}

fn quotes_stay_text(source: &str, execute: impl Fn(&str)) {
    execute(
        r#"create table "o""dd; --" ("a""b" text); insert into "o""dd; --" values ('x''); drop table t; --'), ('y')"#,
    );
    let source = source.replace("table: t", r#"table: 'o"dd; --'"#);
    let delegated = run(
        &source,
        "",
        r#"{op: filter, where: {field: 'a"b', op: '==', value: "x'); drop table t; --"}}"#,
        true,
    );
    assert_eq!(delegated.answer.lines().skip(1).collect::<Vec<_>>(), [r#"{"a\"b":"x'); drop table t; --"}"#]);
    assert!(
        delegated.queries[0].contains("where") && !delegated.queries[0].contains("drop"),
        "{delegated:?}"
    );
}

const WRITE: &str = "update t set n = n + 1";

#[test]
fn sqlite_is_sent_what_the_rules_allow() {
    let data = Data::new(&mut Rng::with_seed(1));
    each_reason_keeps_a_reduce_local(&data.sqlite());
    quotes_stay_text(&data.sqlite(), |sql| data.connect().execute_batch(sql).unwrap());
    let writer = Mutex::new(data.connect());
    all_reduces_go_in_one_query_in_the_rows_snapshot(
        &data.sqlite(),
        Arc::new(move || writer.lock().unwrap().execute_batch(WRITE).unwrap()),
    );
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn postgres_is_sent_what_the_rules_allow() {
    let server = Server::start();
    let source = Data::new(&mut Rng::with_seed(1)).postgres(&server);
    each_reason_keeps_a_reduce_local(&source);
    quotes_stay_text(&source, |sql| _ = server.sql(sql));
    all_reduces_go_in_one_query_in_the_rows_snapshot(&source, Arc::new(move || _ = server.sql(WRITE)));
}
