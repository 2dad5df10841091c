//! The state that a worker has dropped and has yet to free.

use tallyflow_operators::ops::operator::Debris;
use tallyflow_operators::state::ledger::{Entry, Ledger};

/// So few bytes are freed at once.
const FEW: usize = 1 << 20;

/// Each lot stays in the ledger until all of it has been freed.
#[derive(Default)]
pub(super) struct Garbage(Vec<(Debris, Entry)>);

impl Garbage {
    /// Takes over some state of so many bytes.
    pub fn add(&mut self, debris: Debris, bytes: usize, ledger: &Ledger) {
        if bytes > FEW {
            let entry = ledger.entry();
            entry.set(bytes);
            self.0.push((debris, entry));
        }
    }

    pub fn append(&mut self, other: &mut Garbage) {
        self.0.append(&mut other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Frees about so many rows.
    pub fn clear(&mut self, mut rows: usize) {
        while rows > 0
            && let Some((debris, _)) = self.0.last_mut()
        {
            match debris.next() {
                Some(freed) => rows = rows.saturating_sub(freed),
                None => drop(self.0.pop()),
            }
        }
    }
}
