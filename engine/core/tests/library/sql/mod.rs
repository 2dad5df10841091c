//! SQL as a host uses it. Its answers are held to PostgreSQL's among the tests of the sources.

mod mistakes;
mod recursion;
mod statements;
mod views;
mod watching;
mod work;

use tallyflow::{Engine, Error, Row, StageStats, Value};

use crate::support::Fixture;

/// An engine that has run some statements, which are separated by `;`.
fn after(statements: &str) -> Fixture {
    let fixture = Fixture { engine: Engine::builder().build_inline().unwrap() };
    fixture.run(statements);
    fixture
}

/// Values as text, such as `a 1; b 2`.
fn shown<'r>(rows: impl IntoIterator<Item = &'r Row>) -> String {
    let line = |row: &Row| Vec::from_iter(row.values().map(|value| value.to_string())).join(" ");
    Vec::from_iter(rows.into_iter().map(line)).join("; ")
}

impl Fixture {
    fn run(&self, statements: &str) -> &Self {
        for statement in statements.split(';') {
            self.engine.sql(statement, &[]).unwrap_or_else(|error| panic!("{statement}: {error}"));
        }
        self
    }

    fn select(&self, query: &str) -> String {
        self.select_with(query, &[])
    }

    fn select_with(&self, query: &str, params: &[Value]) -> String {
        shown(&self.engine.sql(query, params).unwrap().rows)
    }

    fn refusal(&self, statement: &str) -> Error {
        self.engine.sql(statement, &[]).expect_err(statement)
    }

    /// How much a counter grows during `work`, over all the stages of all the views.
    fn growth(&self, counter: fn(&StageStats) -> u64, work: impl FnOnce(&Self) -> &Self) -> u64 {
        let total = |fixture: &Self| -> u64 {
            fixture.engine.stats().unwrap().views.iter().flat_map(|view| &view.stages).map(counter).sum()
        };
        let before = total(self);
        total(work(self)) - before
    }
}
