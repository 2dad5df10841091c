//! Functions, queries and writes that the generator does not make, each held to PostgreSQL's answer.

use crate::answers::Expected;
use crate::failures;
use crate::reference::Reference;
use crate::subject::Subject;

/// Runs each statement on both sides. A line that starts with `!` must fail on both.
fn check(statements: impl Iterator<Item = String>) {
    let mut reference = Reference::start();
    let subject = Subject::new(2);
    let mut failures = Vec::new();
    let mut checked = 0;
    for line in statements {
        let (statement, must_fail) = line.strip_prefix('!').map_or((&*line, false), |rest| (rest, true));
        let outcome = match (reference.query(statement), subject.sql(statement)) {
            (Err(_), Err(problem)) if must_fail && problem.starts_with("error") => Ok(()),
            (Ok(rows), Ok(actual)) if !must_fail => {
                let is_ordered = statement.rsplit(')').next().is_some_and(|end| end.contains("order by"));
                let columns = Vec::from_iter(0..rows.first().filter(|_| is_ordered).map_or(0, Vec::len));
                Expected { rows: &rows, ordered_columns: &columns, limit: None }.check(&actual)
            }
            (theirs, ours) => Err(format!("{:?}\n{ours:?}", theirs.map(|rows| rows.len()))),
        };
        failures.extend(outcome.err().map(|problem| format!("{statement}\n{problem}")));
        checked += 1;
    }
    failures::assert_none(&failures, 60, checked);
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with("--"))
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn functions_equal_postgresql() {
    check(lines(include_str!("samples/functions.txt")).map(|line| match line.strip_prefix('!') {
        Some(values) => format!("!select {values}"),
        None => format!("select {line}"),
    }));
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn statements_equal_postgresql() {
    check(lines(include_str!("samples/statements.txt")).map(String::from));
}
