//! The source `postgres`: tables that are read once, or followed through logical replication.

mod catalog;
mod connection;
mod error;
mod follow;
mod format;
mod once;
mod wire;

use tallyflow::Value;
use tallyflow::extend::Failure;
use tallyflow::source::{Opened, Request, Source};

use self::connection::Address;

/// The source of `{postgres: URL, table, maxRows, publication}`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Postgres;

impl Source for Postgres {
    fn keys(&self) -> &[&str] {
        &["table", "maxRows", "publication"]
    }

    fn shares_targets(&self) -> bool {
        true
    }

    fn resumes_each_dataset(&self) -> bool {
        true
    }

    fn open(&self, request: Request) -> Result<Opened, Failure> {
        let address = Address::parse(request.target())?;
        if request.follows() {
            Ok(Opened::Reader(Box::new(follow::Follower::new(address, request)?)))
        } else {
            Ok(Opened::Database(Box::new(once::Snapshot::take(&address, request)?)))
        }
    }

    fn release(&self, former: &Request, in_use: &[Value]) -> Result<(), Failure> {
        Ok(follow::release(former, in_use)?)
    }
}
