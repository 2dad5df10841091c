//! An inline engine with shorthand for tests.

use serde_json::value::RawValue;
use tallyflow::{
    Engine, EngineBuilder, Error, Inline, Pipeline, Query, StageStats, Subscription, Timestamp, Transaction,
};

pub struct Fixture {
    pub engine: Engine<Inline>,
}

/// The view `main` over `t`, which is keyed by `id` and otherwise undeclared.
pub fn pipe(stages: &str) -> Fixture {
    typed("", stages)
}

/// As `pipe`, with declared columns.
pub fn typed(columns: &str, stages: &str) -> Fixture {
    document(&format!(
        "{{datasets: {{t: {{key: [id], columns: {{{columns}}}}}}}, from: t, pipe: [{stages}]}}"
    ))
}

/// As `pipe`, with a second dataset `u`, which is keyed by `uid`.
pub fn linked(stages: &str) -> Fixture {
    document(&format!("{{datasets: {{t: {{key: id}}, u: {{key: uid}}}}, from: t, pipe: [{stages}]}}"))
}

pub fn document(text: &str) -> Fixture {
    built(Engine::builder(), text)
}

pub fn built(builder: EngineBuilder, text: &str) -> Fixture {
    let fixture = Fixture { engine: builder.build_inline().unwrap() };
    fixture.install(text).unwrap();
    fixture
}

/// Why a document cannot be installed.
pub fn refusal(text: &str) -> Error {
    Fixture { engine: Engine::builder().build_inline().unwrap() }.install(text).expect_err(text)
}

pub fn raw(json: &str) -> Box<RawValue> {
    RawValue::from_string(json.into()).unwrap()
}

/// The time so many seconds after 09:00 on 1 March 2026.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_micros(Timestamp::parse("2026-03-01T09:00:00Z").unwrap().micros() + seconds * 1_000_000)
        .unwrap()
}

/// The waiting events, as JSON.
pub fn drain(subscription: &Subscription) -> Vec<String> {
    subscription.try_iter().map(|event| event.to_string()).collect()
}

impl Fixture {
    pub fn install(&self, text: &str) -> tallyflow::Result<()> {
        self.engine.install(&Pipeline::from_yaml(text)?)
    }

    /// Inserts a JSON object, or a list of them, into `t`.
    pub fn try_insert(&self, rows: &str) -> tallyflow::Result<u64> {
        self.try_insert_into("t", rows)
    }

    pub fn insert_into(&self, dataset: &str, rows: &str) -> &Self {
        self.try_insert_into(dataset, rows).unwrap();
        self
    }

    fn try_insert_into(&self, dataset: &str, rows: &str) -> tallyflow::Result<u64> {
        let rows = if rows.starts_with('[') { serde_json::from_str(rows).unwrap() } else { vec![raw(rows)] };
        self.engine
            .commit(rows.iter().fold(Transaction::new(), |transaction, row| transaction.insert(dataset, row)))
    }

    pub fn insert(&self, rows: &str) -> &Self {
        self.try_insert(rows).unwrap();
        self
    }

    /// Inserts the row that `row` gives for each id up to `count`.
    pub fn fill(&self, count: i64, row: impl Fn(i64) -> serde_json::Value) -> &Self {
        self.fill_in("t", count, row)
    }

    pub fn fill_in(&self, dataset: &str, count: i64, row: impl Fn(i64) -> serde_json::Value) -> &Self {
        self.engine
            .commit(
                (0..count).fold(Transaction::new(), |transaction, id| transaction.insert(dataset, row(id))),
            )
            .unwrap();
        self
    }

    pub fn update(&self, patch: &str) -> &Self {
        self.engine.commit(Transaction::new().update("t", raw(patch))).unwrap();
        self
    }

    pub fn delete(&self, ids: impl IntoIterator<Item = i64>) -> &Self {
        self.engine
            .commit(ids.into_iter().fold(Transaction::new(), |transaction, id| transaction.delete("t", id)))
            .unwrap();
        self
    }

    /// The view's values as text, such as `a 1; b 2`, or its first error's code.
    pub fn shows(&self, view: &str) -> String {
        match self.engine.view(view).unwrap().snapshot() {
            Ok(snapshot) => {
                let line = |row: &tallyflow::Row| {
                    Vec::from_iter(row.values().map(|value| value.to_string())).join(" ")
                };
                Vec::from_iter(snapshot.rows.iter().map(line)).join("; ")
            }
            Err(error) => format!("error {}", error.view_errors().unwrap().first()[0].code),
        }
    }

    pub fn main(&self) -> Query<Inline> {
        self.engine.view("main").unwrap()
    }

    pub fn rows(&self) -> String {
        self.shows("main")
    }

    pub fn errors(&self) -> tallyflow::ViewErrors {
        self.engine.view("main").unwrap().snapshot().unwrap_err().view_errors().unwrap().clone()
    }

    /// The statistics of a stage of `main`, counting from 1.
    pub fn stage(&self, stage: usize) -> StageStats {
        self.engine.stats().unwrap().view("main").unwrap().stages[stage - 1].clone()
    }

    /// How much a counter of a stage grows during `work`.
    pub fn counted(
        &self,
        stage: usize,
        counter: fn(&StageStats) -> u64,
        work: impl FnOnce(&Self) -> &Self,
    ) -> u64 {
        let before = counter(&self.stage(stage));
        counter(&work(self).stage(stage)) - before
    }
}
