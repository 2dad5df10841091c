//! A checksum of a transaction's changes, which tells a repeat of it from another that has the same idempotency key.
//!
//! It is stored, so it must be the same in every release.

use tallyflow_operators::value::{Datum, RowBuf};

use super::{Cell, Draft};

impl Draft {
    /// The checksum of its changes, which does not depend on the order in which a row's columns are given.
    pub fn checksum(&self) -> u32 {
        if let Some(checksum) = self.content_checksum {
            return checksum;
        }
        let mut hasher = crc32fast::Hasher::new();
        let mut packed = RowBuf::default();
        let mut values = Vec::new();
        for (at, change) in self.changes.iter().enumerate() {
            let header = &self.headers[change.header];
            let (cells, _) = self.cells(at);
            for (index, cell) in cells.enumerate() {
                let name = header.columns.as_ref().map_or("", |columns| &columns[index]);
                values.push((name, cell));
            }
            values.sort_by_key(|(name, _)| *name);

            packed.push(Datum::Int(header.op as i64));
            packed.push(Datum::Text(&header.dataset));
            for (name, cell) in values.drain(..) {
                packed.push(Datum::Text(name));
                match cell {
                    Cell::Typed(value) => packed.push(value),
                    // The null tells a spelt number from text that has the same digits.
                    Cell::Spelt(number) => {
                        packed.push(Datum::Null);
                        packed.push(Datum::Text(number));
                    }
                }
            }
            hasher.update(packed.as_bytes());
            packed.truncate(0);
        }
        hasher.update(&[u8::from(self.ends_streams)]);
        hasher.finalize()
    }
}
