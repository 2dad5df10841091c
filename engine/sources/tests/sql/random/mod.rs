//! Random queries as live views, which must equal PostgreSQL's answers at every version of random tables.
//!
//! Each seed has ten queries. `TALLYFLOW_SEEDS=0..1000` chooses the seeds, and leaves out the last number.

mod aggregates;
mod data;
mod expressions;
mod generator;
mod queries;
mod scope;
mod sources;
mod subqueries;
mod trial;
mod windows;
mod with;

use std::ops::Range;

use self::trial::Trial;
use crate::answers::has_values;
use crate::failures;
use crate::reference::Reference;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("TALLYFLOW_SEEDS") else { return 0..30 };
    let (start, end) = range.split_once("..").expect("TALLYFLOW_SEEDS is a range, such as 0..1000");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
#[ignore = "needs PostgreSQL's programs"]
fn random_queries_equal_postgresql_at_every_version() {
    let mut reference = Reference::start();
    let mut failures = Vec::new();
    let (mut queries, mut with_rows, mut changing) = (0, 0, 0);
    for seed in seeds() {
        let trial = Trial::generate(seed, &mut reference, &mut failures);
        failures.extend(trial.run());
        for case in &trial.cases {
            let answers = &case.answers[1..];
            queries += 1;
            with_rows +=
                usize::from(answers.iter().filter(|rows| has_values(rows)).count() * 2 > answers.len());
            changing += usize::from(answers.iter().any(|rows| *rows != answers[0]));
        }
        // With `--nocapture`, this shows where a run is stuck.
        eprint!("{seed} ");
    }
    println!("\nOf {queries} queries, {with_rows} mostly had rows and {changing} changed their answers.\n");

    failures.sort_by_key(|failure| failure.sql.len());
    let reports = Vec::from_iter(failures.into_iter().map(|failure| failure.report));
    failures::assert_none(&reports, 10, queries);
    // A few seeds, run to look into a failure, may well fall short.
    if seeds().count() >= 10 {
        assert!(with_rows * 2 >= queries, "too few queries had rows");
        assert!(changing * 2 >= queries, "too few answers changed");
    }
    assert!(queries > 0, "no query was run");
}
