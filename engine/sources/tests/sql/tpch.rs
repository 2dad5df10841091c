//! TPC-H's 22 queries as live views, which must equal PostgreSQL's answers after each round of random changes.

mod data;
mod queries;

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::answers::{Expected, has_values};
use crate::failures;
use crate::reference::Reference;
use crate::subject::{Rows, Subject};
use crate::tables::{Changes, Table};

const ROUNDS: usize = 6;

/// What PostgreSQL needs beyond the primary keys to answer quickly.
const INDEXES: &str = "
    create index on lineitem (l_partkey, l_suppkey);
    create index on orders (o_custkey);
    analyze
";

/// Changes about one row in twenty. Deleted rows go to `spare`, and inserted ones come from there.
fn change(table: &mut Table, spare: &mut Rows, rng: &mut Rng, changes: &mut Changes) {
    // Rounding at random lets even the five regions change now and then.
    let count = (table.rows.len() + rng.usize(..20)) / 20;
    for _ in 0..count {
        let index = rng.usize(..table.rows.len());
        match rng.u8(..4) {
            0 => spare.push(table.delete(index, changes)),
            1 if !spare.is_empty() => {
                let row = spare.swap_remove(rng.usize(..spare.len()));
                table.insert(vec![row], changes);
            }
            _ => {
                let columns = Vec::from_iter((0..table.columns.len()).filter(|at| !table.key.contains(at)));
                let column = rng.choice(columns).unwrap();
                let value = rng.choice(&table.rows).unwrap()[column].clone();
                table.update(index, column, value, changes);
            }
        }
    }
}

/// Loads the tables, and gives each with the rows that were kept back for later inserts.
fn load(subject: &Subject, reference: &mut Reference, rng: &mut Rng) -> Vec<(Table, Rows)> {
    let mut tables = data::generate();
    let mut changes = Changes::default();
    for (table, rows) in &mut tables {
        subject.sql(&table.definition()).unwrap();
        reference.run(&table.definition());
        rng.shuffle(rows);
        let kept_back = rows.len() / 50;
        table.insert(rows.split_off(kept_back), &mut changes);
    }
    subject.commit(&changes).unwrap();
    reference.run(&changes.sql);
    reference.run(INDEXES);
    tables
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn the_queries_equal_postgresql_under_random_changes() {
    let mut rng = Rng::with_seed(1);
    let mut reference = Reference::start();
    let subject = Subject::new(2);
    let mut tables = load(&subject, &mut reference, &mut rng);

    let queries = queries::all();
    // Only the first failure of each query is kept.
    let mut failures = BTreeMap::new();
    for (index, query) in queries.iter().enumerate() {
        if let Some(view) = &query.view {
            reference.run(view);
        }
        let prepared = query.view.as_deref().map(|view| subject.sql(view)).transpose();
        if let Err(problem) = prepared.and_then(|_| subject.install(&query.name, &query.text())) {
            failures.insert(index, format!("{} cannot be installed: {problem}", query.name));
        }
    }

    let mut answers = vec![Vec::new(); queries.len()];
    for round in 0..=ROUNDS {
        if round > 0 {
            let mut changes = Changes::default();
            for (table, spare) in &mut tables {
                change(table, spare, &mut rng, &mut changes);
            }
            subject.commit(&changes).unwrap();
            reference.run(&changes.sql);
        }
        for (index, query) in queries.iter().enumerate() {
            let rows = reference.query(&query.text_with_ties()).unwrap();
            let expected =
                Expected { rows: &rows, ordered_columns: query.ordered_columns, limit: query.limit };
            if let Err(problem) = subject.read(&query.name).and_then(|actual| expected.check(&actual)) {
                failures.entry(index).or_insert(format!("{} in round {round}: {problem}", query.name));
            }
            answers[index].push(rows);
        }
    }

    let mut empty = Vec::new();
    let mut unchanged = Vec::new();
    for (query, answers) in queries.iter().zip(&answers) {
        if answers.iter().filter(|rows| has_values(rows)).count() <= ROUNDS / 2 {
            empty.push(&query.name);
        }
        if answers.iter().all(|rows| *rows == answers[0]) {
            unchanged.push(&query.name);
        }
    }
    assert!(empty.is_empty(), "these seldom have rows: {empty:?}");
    assert!(unchanged.len() <= 2, "the changes never reached these: {unchanged:?}");
    failures::assert_none(&Vec::from_iter(failures.into_values()), queries.len(), queries.len());
}
