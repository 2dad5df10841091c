//! The source `postgres`: tables that are read once, or followed through logical replication.

mod address;
mod catalog;
mod changes;
mod client;
mod error;
mod live;
mod once;
mod pgoutput;
mod ready;
mod socket;
mod wire;

use tallyflow::extend::Failure;
use tallyflow::source::{Opened, Request, Source};

use self::address::Address;
use self::client::Client;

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

    fn open(&self, request: Request) -> Result<Opened, Failure> {
        let address = Address::parse(request.target())?;
        Ok(match request.follows() {
            true => Opened::Reader(Box::new(live::Follower::new(address, request)?)),
            false => {
                Opened::Database(Box::new(once::Snapshot::new(Client::connect(&address, false, &request)?)?))
            }
        })
    }
}
