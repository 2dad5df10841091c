//! The traits that a kind of source implements.

use super::{Database, Feed, Request};
use crate::data::{Failure, Transaction, Value};

/// A kind of source, such as files or one make of database.
pub trait Source: Send + Sync + 'static {
    /// The keys that a `source` of this kind may have, besides its own name and `onBadRecord`.
    fn keys(&self) -> &[&str] {
        &[]
    }

    /// Refuses a key's value when the document is installed, so that the mistake is shown in its place.
    fn check(&self, _key: &str, _value: &str) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether the datasets that have the same target are opened together, as the tables of one database must be.
    fn shares_targets(&self) -> bool {
        false
    }

    /// Whether its readers carry on from each dataset's [own position](super::Binding::position), and load only the datasets
    /// that have none. Such a reader must [remember](Request::remember) a position in its load.
    fn resumes_each_dataset(&self) -> bool {
        false
    }

    /// Opens it for some datasets.
    fn open(&self, request: Request) -> Result<Opened, Failure>;

    /// Frees what was held for a reader that [owned its datasets](Reader::owns_datasets), once they have been dropped,
    /// grouped otherwise or given another source.
    ///
    /// `former` has that reader's last position, and its target without any password that was written in it. It has no other
    /// option. `in_use` has the positions that the engine still keeps for this kind of source, whose needs must be spared.
    fn release(&self, _former: &Request, _in_use: &[Value]) -> Result<(), Failure> {
        Ok(())
    }
}

/// A source that is open.
#[non_exhaustive]
pub enum Opened {
    /// One that gives its own changes.
    Reader(Box<dyn Reader>),
    /// One that the engine reads once, in SQL, and that may do some of a view's work. Its keys are `table` and `maxRows`.
    Database(Box<dyn Database>),
}

/// Gives the rows and the changes of an open source.
///
/// To carry on after a restart or a failure, it puts its [position](Request::remember) in each transaction. If it is opened with
/// no position for datasets that have had one, the engine clears them ahead of its load.
pub trait Reader: Send {
    /// Whether its datasets must equal the source, and so refuse writes from elsewhere once it is followed or its position is stored.
    fn owns_datasets(&self) -> bool {
        false
    }

    /// Adds what the source has now, or has gained since its [last position](Request::position), to the transaction that all sources share.
    fn load(&mut self, feed: &Feed<'_>, transaction: &mut Transaction) -> Result<(), Failure>;

    /// Commits the source's later changes until it [is stopped](Request::is_stopped). It is called on a thread of
    /// its own, once the load is committed, and only if the request [follows](Request::follows).
    ///
    /// If it fails, its datasets are stale, and after a pause the source is opened again at its last position. If it has none,
    /// this is called again.
    fn follow(&mut self, _feed: &Feed<'_>) -> Result<(), Failure> {
        Ok(())
    }
}
