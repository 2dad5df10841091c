//! Saves a window's rows with their cells, so that none need be evaluated as they are loaded.
//!
//! The faults of its cells are not saved. What it has remembered of its frames is worked out again when it is needed.

use super::Window;
use super::partition::{Partition, Stored};
use crate::ops::operator::{Edit, Persist, Piece, Place, Refusal, Scan};
use crate::state::hash::KeyHash;
use crate::state::tree::Tree;
use crate::value::{Key, KeyBuf, Row};

impl Window {
    /// Puts rows in as they are. Those of a partition are best given together, and in order.
    pub(super) fn restore(&mut self, rows: impl Iterator<Item = Row>) {
        let mut run = Vec::new();
        let mut of_run = Key::default();
        for row in rows {
            let (partition, position) = self.locate(&row);
            if partition != of_run {
                self.restore_run(&of_run, &mut run);
                of_run = partition;
            }
            run.push((position, Stored::faultless(row)));
        }
        self.restore_run(&of_run, &mut run);
    }

    fn restore_run(&mut self, key: &Key, run: &mut Vec<(Key, Stored)>) {
        if run.is_empty() {
            return;
        }
        self.len += run.len();
        let spot = self.partitions.find_or_insert(KeyHash::of(key), key, Partition::default);
        self.partitions.update(spot, |(_, partition)| {
            partition.magnitude +=
                run.iter().map(|(_, stored)| self.deferred.magnitude_of(&stored.row)).sum::<u128>();
            if partition.rows.is_empty() && run.is_sorted_by_key(|(position, _)| position) {
                partition.rows = Tree::from_sorted(run.drain(..));
            }
            for entry in run.drain(..) {
                partition.rows.insert(entry);
            }
        });
    }

    fn forget(&mut self, row: &Row) {
        let (key, position) = self.locate(row);
        let spot = self.partitions.find_key(KeyHash::of(&key), &key).expect("a row that leaves was there");
        self.len -= 1;
        self.partitions.update(spot, |(_, partition)| {
            partition.magnitude -= self.deferred.magnitude_of(row);
            partition.rows.remove(&position);
        });
        if self.partitions[spot].1.rows.is_empty() {
            self.partitions.remove(spot);
        }
    }
}

impl Persist for Window {
    fn body_len(&self) -> Option<usize> {
        Some(self.len)
    }

    fn body(&self) -> Option<&dyn Scan> {
        Some(self)
    }

    fn body_is_output(&self) -> bool {
        true
    }

    fn place_of_change(&self, _port: usize, row: &Row, keys: &mut KeyBuf) -> Option<Place> {
        Some(Place::within(keys.position(row, &self.spec.partition), keys.position(row, &self.spec.order)))
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        if piece.edits.iter().all(|edit| edit.old.is_none()) {
            self.restore(piece.into_rows());
            return Ok(());
        }
        for Edit { old, new } in piece.edits {
            if let Some(row) = &old {
                self.forget(row);
            }
            self.restore(new.into_iter());
        }
        Ok(())
    }
}
