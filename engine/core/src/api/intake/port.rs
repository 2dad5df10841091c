//! Carries a source's calls to the engine, on whichever host that runs.

use std::sync::Arc;

use crate::api::{Engine, Host};
use crate::connector::Port;
use crate::data::{Name, Result, Row, Transaction};

impl<H: Host> Port for Engine<H> {
    fn commit(&self, transaction: Transaction) -> Result<u64> {
        if transaction.draft().is_idle() { self.version() } else { Engine::commit(self, transaction) }
    }

    fn check(&self, transaction: Transaction) -> Result<()> {
        self.host.run(move |engine| engine.check(&transaction))
    }

    fn find(&self, delete: Transaction) -> Result<Option<Row>> {
        self.host.run(move |engine| engine.find(&delete))
    }

    fn set_stale(&self, dataset: &str, reason: Option<String>) -> Result<()> {
        let dataset = Name::from(dataset);
        self.host.run(move |engine| engine.set_stale(&[dataset], reason.as_deref()))
    }

    fn set_backlog(&self, datasets: Arc<[Name]>, producers: Vec<(Name, bool)>) -> Result<()> {
        self.host.run(move |engine| {
            engine.set_backlog(&datasets, &producers);
            Ok(())
        })
    }
}
