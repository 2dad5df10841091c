//! The engine, as a source sees it.

use serde::Serialize;

use crate::{Engine, Host, Result, Row, Transaction};

/// Where a [`Reader`](super::Reader) sends its changes.
pub struct Feed<'a>(pub(super) &'a dyn Port);

/// An engine on any host.
pub(super) trait Port {
    fn commit(&self, transaction: Transaction) -> Result<u64>;
    fn check(&self, transaction: Transaction) -> Result<()>;
    fn find(&self, delete: Transaction) -> Result<Option<Row>>;
}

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
}

impl Feed<'_> {
    /// As [`Engine::commit`]. Once it returns, a durable engine has the transaction on disk. One that has no changes and no position takes no version.
    pub fn commit(&self, transaction: Transaction) -> Result<u64> {
        self.0.commit(transaction)
    }

    /// Refuses a transaction that a commit would refuse, and applies nothing.
    pub fn check(&self, transaction: Transaction) -> Result<()> {
        self.0.check(transaction)
    }

    /// The row that a dataset has for a key, which is given as to [`Transaction::delete`].
    pub fn row(&self, dataset: &str, key: impl Serialize) -> Result<Option<Row>> {
        self.0.find(Transaction::new().delete(dataset, key))
    }
}
