//! The engine, as a source sees it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::Request;

use crate::data::{Name, Result, Row, Transaction};

/// Where a [`Reader`](super::Reader) sends its changes.
pub struct Feed<'a> {
    port: &'a dyn Port,
    request: &'a Request,
    /// The request's datasets.
    datasets: Arc<[Name]>,
    /// Those that the reader has marked stale, and not current since.
    stale: RefCell<BTreeSet<String>>,
}

/// An engine on any host.
pub(crate) trait Port {
    fn commit(&self, transaction: Transaction) -> Result<u64>;
    fn check(&self, transaction: Transaction) -> Result<()>;
    fn find(&self, delete: Transaction) -> Result<Option<Row>>;
    fn set_stale(&self, dataset: &str, reason: Option<String>) -> Result<()>;
    fn set_backlog(&self, datasets: Arc<[Name]>, producers: Vec<(Name, bool)>) -> Result<()>;
}

impl<'a> Feed<'a> {
    pub(crate) fn new(port: &'a dyn Port, request: &'a Request) -> Self {
        Feed { port, request, datasets: request.names().into(), stale: RefCell::default() }
    }

    /// As [`Engine::commit`](crate::Engine::commit). Once it returns, a durable engine has the transaction on disk. One that has no changes and no position takes no version.
    pub fn commit(&self, transaction: Transaction) -> Result<u64> {
        self.port.commit(self.own(transaction))
    }

    /// Refuses a transaction that a commit would refuse, and applies nothing.
    pub fn check(&self, transaction: Transaction) -> Result<()> {
        self.port.check(self.own(transaction))
    }

    /// The row that a dataset has for a key, which is given as to [`Transaction::delete`].
    pub fn row(&self, dataset: &str, key: impl Serialize) -> Result<Option<Row>> {
        self.port.find(self.own(Transaction::new().delete(dataset, key)))
    }

    /// Says that a dataset may differ from the source, as it does while that is cut off. Every view over it is then
    /// [stale](crate::Stale), until the dataset is [marked current](Feed::mark_current).
    pub fn mark_stale(&self, dataset: &str, reason: impl std::fmt::Display) -> Result<()> {
        self.stale.borrow_mut().insert(dataset.into());
        self.port.set_stale(dataset, Some(self.request.without_secrets(reason)))
    }

    /// Says that a dataset has caught up with the source. It costs nothing unless the dataset was marked stale.
    pub fn mark_current(&self, dataset: &str) -> Result<()> {
        let was_stale = self.stale.borrow_mut().remove(dataset);
        if was_stale { self.port.set_stale(dataset, None) } else { Ok(()) }
    }

    /// Names the source's [producers](Transaction::produced_by), so that a watermark waits for each of them, and says
    /// which have input that is still unread. Such a one is never idle.
    pub fn producers(&self, producers: &[(impl AsRef<str>, bool)]) -> Result<()> {
        let producers = producers.iter().map(|(name, has_unread)| (name.as_ref().into(), *has_unread));
        self.port.set_backlog(Arc::clone(&self.datasets), producers.collect())
    }

    pub(crate) fn has_marked_stale(&self, dataset: &str) -> bool {
        self.stale.borrow().contains(dataset)
    }

    /// Carries on from the feed of the load, through which these datasets were marked stale.
    pub(crate) fn take_over_stale(&self, datasets: &[Name]) {
        self.stale.borrow_mut().extend(datasets.iter().map(ToString::to_string));
    }

    fn own(&self, transaction: Transaction) -> Transaction {
        transaction.sent_by_source_of(Arc::clone(&self.datasets))
    }
}
