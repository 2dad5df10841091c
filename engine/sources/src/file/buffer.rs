//! A file's bytes, read into memory within a budget.

use std::fs;
use std::io::{self, Read};

use tallyflow::{Budget, Reservation};

use super::error::Problem;

/// The most that is read between two looks at the budget.
const STEP: usize = 1 << 16;

/// Some bytes, and the memory that is reserved for them.
pub(super) struct Buffer {
    pub bytes: Vec<u8>,
    pub reservation: Reservation,
}

impl Buffer {
    /// Reads the rest of a file. One that is too long is refused before any of it is read.
    pub fn of_file(file: &fs::File, budget: &Budget) -> Result<Buffer, Problem> {
        let length = file.metadata().map_err(Problem::whole)?.len();
        Buffer::read(file, usize::try_from(length).unwrap_or(usize::MAX), budget, Problem::whole)
    }

    /// Reads a stream to its end, which is `expected` after so many bytes. `unreadable` words its failure.
    pub fn read(
        mut stream: impl Read,
        expected: usize,
        budget: &Budget,
        unreadable: impl Fn(io::Error) -> Problem,
    ) -> Result<Buffer, Problem> {
        let mut bytes = Vec::new();
        let mut reservation = budget.empty_reservation();
        reservation.make_room(&mut bytes, expected.saturating_add(STEP))?;
        // A step that comes up short has met the end.
        while stream.by_ref().take(STEP as u64).read_to_end(&mut bytes).map_err(&unreadable)? == STEP {
            reservation.make_room(&mut bytes, STEP)?;
        }
        bytes.shrink_to_fit();
        reservation.resize(bytes.capacity())?;
        Ok(Buffer { bytes, reservation })
    }
}
