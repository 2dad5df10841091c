//! Joins of dozens of tables, written in an order that is no help to a planner.
//!
//! Each table has ten rows, and its column `b` holds the key `a` of the next table's row. One table is
//! filtered by a constant. No join that follows the equalities can give more than ten rows, while a
//! cross product of four tables is over the limit.

use fastrand::Rng;
use tallyflow::{Engine, Limits, Value};

use crate::answers::listed;
use crate::failures;
use crate::subject::Subject;

const TABLES: usize = 64;
const ROWS: usize = 10;

/// For each table, the `b` of each row, at the place of its `a`.
type Links = Vec<Vec<usize>>;

fn shuffled(count: usize, rng: &mut Rng) -> Vec<usize> {
    let mut numbers = Vec::from_iter(0..count);
    rng.shuffle(&mut numbers);
    numbers
}

fn label(table: usize, row: usize) -> String {
    format!("table {table} row {row}")
}

fn load(links: &Links) -> Subject {
    let mut limits = Limits::default();
    limits.stage_rows = 1_000;
    let subject = Subject::Inline(Engine::builder().limits(limits).build_inline().unwrap());
    for (table, targets) in links.iter().enumerate() {
        let columns = format!("a{table} integer primary key, b{table} integer, x{table} varchar(40)");
        subject.sql(&format!("create table t{table} ({columns})")).unwrap();
        let rows = targets.iter().enumerate().map(|(a, b)| format!("({a}, {b}, '{}')", label(table, a)));
        subject.sql(&format!("insert into t{table} values {}", listed(rows))).unwrap();
    }
    subject
}

/// A query over a chain of `length` tables, and the one row of its answer.
fn chain(links: &Links, length: usize, rng: &mut Rng) -> (String, Vec<Value>) {
    let tables = &shuffled(TABLES, rng)[..length];
    let mut rows = vec![rng.usize(..ROWS)];
    let mut conditions = Vec::new();
    for place in 1..length {
        rows.push(links[tables[place - 1]][rows[place - 1]]);
        let mut sides = [format!("b{}", tables[place - 1]), format!("a{}", tables[place])];
        rng.shuffle(&mut sides);
        conditions.push(sides.join(" = "));
    }
    // Each `b` is a permutation of the keys, so fixing any one row fixes the whole chain.
    let fixed = rng.usize(..length);
    conditions.push(format!("a{} = {}", tables[fixed], rows[fixed]));
    rng.shuffle(&mut conditions);

    let shown = shuffled(length, rng);
    let columns = listed(shown.iter().map(|&place| format!("x{}", tables[place])));
    let from = listed(shuffled(length, rng).iter().map(|&place| format!("t{}", tables[place])));
    let answer = shown.iter().map(|&place| label(tables[place], rows[place]).into()).collect();
    (format!("select {columns} from {from} where {}", conditions.join(" and ")), answer)
}

fn check_chains(lengths: &[usize], run: impl Fn(&Subject, &str) -> Result<Vec<Vec<Value>>, String>) {
    let mut rng = Rng::with_seed(5);
    let links = Vec::from_iter((0..TABLES).map(|_| shuffled(ROWS, &mut rng)));
    let subject = load(&links);
    let mut failures = Vec::new();
    for &length in lengths {
        let (query, row) = chain(&links, length, &mut rng);
        let (expected, actual) = (Ok(vec![row]), run(&subject, &query));
        if actual != expected {
            failures.push(format!("{length} tables: {query}\nexpected: {expected:?}\nactual: {actual:?}"));
        }
    }
    failures::assert_none(&failures, 5, lengths.len());
}

#[test]
fn a_query_over_a_shuffled_chain_of_tables_makes_no_cross_product() {
    check_chains(&Vec::from_iter(4..=TABLES), Subject::sql);
}

#[test]
fn a_view_of_a_shuffled_chain_of_tables_makes_no_cross_product() {
    check_chains(&[4, 5, 8, 13, 21, 34, 55, TABLES], |subject, query| {
        subject.install("chain", query)?;
        let rows = subject.read("chain");
        subject.sql("drop view chain")?;
        rows
    });
}
