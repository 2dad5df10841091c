//! SQLite's sqllogictest files, as queries that run once and as live views.
//!
//! The files are not part of the project: see [`script::read_all`]. `TALLYFLOW_SQL_EVERY=n` takes every
//! nth query.

mod script;

use std::time::{Duration, Instant};

use fastrand::Rng;
use tallyflow::Value;

use self::script::{Expected, Record, Recorded};
use crate::failures;
use crate::subject::{Rows, Subject};
use crate::tables::{Changes, Table};

const VIEWS_IN_AN_ENGINE: usize = 10;
const TRANSACTIONS: usize = 4;

fn sampling_step(default: usize) -> usize {
    std::env::var("TALLYFLOW_SQL_EVERY").map_or(default, |step| step.parse().unwrap())
}

fn describe(record: &Record, problem: &str) -> String {
    format!("{}\n{}\n{problem}", record.place, record.sql)
}

fn run(subject: &Subject, record: &Record) -> Result<(), String> {
    match (&record.expected, subject.sql(&record.sql)) {
        (Expected::Rows(recorded), Ok(rows)) => recorded.check(&rows),
        (Expected::Success, Ok(_)) => Ok(()),
        (Expected::Refusal, Ok(_)) => Err("it should have been refused".into()),
        (Expected::Refusal, Err(problem)) if problem.starts_with("error") => Ok(()),
        (_, Err(problem)) => Err(problem),
    }
}

#[test]
#[ignore = "needs sqllogictest's files"]
fn queries_give_the_recorded_results() {
    let step = sampling_step(25);
    let mut failures = Vec::new();
    let mut slowest = (Duration::ZERO, String::new());
    let (mut queries, mut checked) = (0, 0);
    for records in script::read_all() {
        let subject = Subject::new(1);
        for record in &records {
            let is_query = matches!(record.expected, Expected::Rows(_));
            queries += usize::from(is_query);
            if is_query && queries % step != 0 {
                continue;
            }
            let start = Instant::now();
            if let Err(problem) = run(&subject, record) {
                failures.push(describe(record, &problem));
            }
            if is_query && start.elapsed() > slowest.0 {
                slowest = (start.elapsed(), describe(record, ""));
            }
            checked += 1;
        }
    }
    println!("The slowest of {} queries took {:?}: {}", queries / step, slowest.0, slowest.1);
    assert!(queries >= step, "no query was run");
    failures::assert_none(&failures, 20, checked);
}

/// A table, by its `create table`, and the rows that a file's statements leave in it.
struct Loaded<'a> {
    definition: &'a str,
    rows: Rows,
}

impl Loaded<'_> {
    fn empty_table(&self) -> Table {
        let (head, columns) = self.definition.split_once('(').unwrap();
        let columns = columns.trim_end().strip_suffix(')').unwrap().replace(",\n", ", ");
        Table::new(head.split_whitespace().last().unwrap(), &columns, &[])
    }

    /// A row whose values each come from a different row, so that it passes the same filters and joins.
    fn made_up_row(&self, rng: &mut Rng) -> Vec<Value> {
        (0..self.rows[0].len()).map(|column| rng.choice(&self.rows).unwrap()[column].clone()).collect()
    }
}

/// Runs the statements that come before a file's queries.
fn load(statements: &[Record]) -> Vec<Loaded<'_>> {
    let subject = Subject::new(0);
    let mut tables = Vec::new();
    for record in statements {
        run(&subject, record).unwrap_or_else(|problem| panic!("{}", describe(record, &problem)));
        if record.sql.to_lowercase().starts_with("create table") {
            tables.push(Loaded { definition: &record.sql, rows: Vec::new() });
        }
    }
    for loaded in &mut tables {
        loaded.rows = subject.sql(&format!("select * from {}", loaded.empty_table().name)).unwrap();
    }
    tables
}

/// Transactions that leave the tables with their rows. A made-up row is deleted after the one that inserts it.
fn history(tables: &[Loaded], rng: &mut Rng) -> Vec<Changes> {
    let mut history = Vec::from_iter((0..=TRANSACTIONS).map(|_| Changes::default()));
    for loaded in tables {
        let mut table = loaded.empty_table();
        let mut inserts = vec![Vec::new(); history.len()];
        let mut deletes = vec![Vec::new(); history.len()];
        for row in &loaded.rows {
            inserts[rng.usize(..TRANSACTIONS)].push(row.clone());
        }
        for _ in 0..loaded.rows.len() / 3 {
            let (row, inserted) = (loaded.made_up_row(rng), rng.usize(..TRANSACTIONS));
            inserts[inserted].push(row.clone());
            deletes[rng.usize(inserted + 1..=TRANSACTIONS)].push(row);
        }
        for ((mut inserts, deletes), changes) in inserts.into_iter().zip(deletes).zip(&mut history) {
            rng.shuffle(&mut inserts);
            table.insert(inserts, changes);
            for row in deletes {
                let index = table.rows.iter().position(|other| *other == row).unwrap();
                table.delete(index, changes);
            }
        }
    }
    history
}

/// Installs the queries over empty tables, fills those, and gives the failures.
fn check_views(tables: &[Loaded], queries: &[(&Record, &Recorded)], rng: &mut Rng) -> Vec<String> {
    let subject = Subject::new(rng.choice([0, 1, 3]).unwrap());
    for loaded in tables {
        subject.sql(loaded.definition).unwrap();
    }
    let mut installs = Vec::new();
    for (index, (record, _)) in queries.iter().enumerate() {
        installs.push(subject.install(&format!("v{index}"), &record.sql));
    }
    let filling = history(tables, rng).iter().try_for_each(|changes| subject.commit(changes));

    let mut failures = Vec::new();
    for (index, ((record, recorded), install)) in queries.iter().zip(installs).enumerate() {
        let rows = install.and(filling.clone()).and_then(|()| subject.read(&format!("v{index}")));
        if let Err(problem) = rows.and_then(|rows| recorded.check(&rows)) {
            failures.push(describe(record, &problem));
        }
    }
    failures
}

#[test]
#[ignore = "needs sqllogictest's files"]
fn live_views_reach_the_recorded_results_whatever_came_and_went() {
    let mut rng = Rng::with_seed(1);
    let mut failures = Vec::new();
    let mut checked = 0;
    for records in script::read_all() {
        let statements = records.iter().take_while(|record| !matches!(record.expected, Expected::Rows(_)));
        let (statements, queries) = records.split_at(statements.count());
        let tables = load(statements);
        // A later statement would change the tables under the queries that follow it.
        let queries = queries.iter().map_while(|record| match &record.expected {
            Expected::Rows(recorded) => Some((record, recorded)),
            _ => None,
        });
        let sample = Vec::from_iter(queries.step_by(sampling_step(47)));
        for batch in sample.chunks(VIEWS_IN_AN_ENGINE) {
            failures.extend(check_views(&tables, batch, &mut rng));
        }
        checked += sample.len();
    }
    assert!(checked > 0, "no view was installed");
    failures::assert_none(&failures, 20, checked);
}
