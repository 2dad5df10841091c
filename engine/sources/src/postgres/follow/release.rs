//! Drops the slots and publications of a position that is no longer needed.

use tallyflow::Value;
use tallyflow::source::Request;

use super::position::Position;
use super::{publication, slot};
use crate::postgres::connection::{Address, Client};
use crate::postgres::error::{Error, Result};

/// Drops a position's slot, and the publications that only it needed.
pub(super) fn free(client: &mut Client, position: &Position) -> Result<()> {
    slot::drop_all(client, &position.slots())?;
    if !client.holds("current_setting('transaction_read_only')::bool")? {
        publication::drop_shared(client, &position.shared_publications(), &position.slot)?;
        publication::drop_unused(client)?;
    }
    Ok(())
}

/// Frees a position that its datasets have left, unless one that is still in use has or replaces its slot.
pub(crate) fn release(former: &Request, in_use: &[Value]) -> Result<()> {
    let Some(position) = Position::read(former.position())?.filter(|_| former.is_durable()) else {
        return Ok(());
    };
    for other in in_use {
        if Position::read(Some(other))?.is_some_and(|other| other.slots().contains(&position.slot)) {
            return Ok(());
        }
    }
    let address = Address::parse(former.target()).map_err(Error::new)?;
    let outcome = Client::connect_to_finish(&address).and_then(|mut client| free(&mut client, &position));
    outcome.map_err(|error| {
        let slot = &position.slot;
        Error::new(format!(
            "its slot is no longer needed, but {error}; run `select pg_drop_replication_slot('{slot}')`"
        ))
    })
}
