//! Refuses a transaction that would take the engine past `memory_bytes`, before anything has changed.

use tallyflow_operators::state::table::Write;

use super::Coordinator;
use super::check::Batch;
use crate::data::transaction::{Draft, Op};
use crate::data::{Error, Name, Result};

/// About the bytes that a row takes in its table, and on its way there and to the views, apart from a long row's own.
const STORED_ROW: usize = 48;
const ROW_IN_FLIGHT: usize = 128;

/// About the most that one row adds to a pinned view, whatever those before it have.
const MOST_SWELLING: usize = 256;

/// There is always room to check a transaction of so few bytes.
const SMALL: usize = 1 << 20;

/// About what a transaction needs.
#[derive(Default)]
struct Need {
    /// The bytes that it adds to its tables, and those that it frees.
    stored: usize,
    freed: usize,
    /// How many rows it inserts or updates, and how many of those go to pinned views.
    rows: usize,
    pinned_rows: usize,
}

impl Coordinator {
    /// Refuses a transaction of so many rows that there is no room even to make their writes.
    #[inline]
    pub(super) fn require_room_to_check(&mut self, draft: &Draft) -> Result<()> {
        let need = draft.bytes() + draft.changes.len() * size_of::<Write>();
        let ledger = self.workers.ledger();
        // The input has a budget of its own, of half the limit.
        let most = ledger.limit().saturating_add(ledger.limit() / 2);
        if need < SMALL
            || self.workers.memory() + need <= most
            || draft.headers.iter().all(|header| header.op == Op::Delete)
        {
            return Ok(());
        }
        if self.free_garbage()? {
            return self.require_room_to_check(draft);
        }
        Err(self.refusal())
    }

    fn refusal(&self) -> Error {
        let what = format_args!("the engine holds {} bytes, and this transaction", self.workers.memory());
        Error::memory(what, self.workers.ledger().limit())
    }

    /// Refuses a transaction that would take the engine past its limit. Returns how many rows it gives pinned views.
    #[inline]
    pub(super) fn require_room(&mut self, batches: &[Batch]) -> Result<usize> {
        let need = self.need_of(batches);
        if need.rows > 0 && !self.has_room_for(&need) {
            self.make_room_for(batches, &need)
                .inspect_err(|_| self.refused_at = Some(self.workers.memory()))?;
        }
        if need.rows > 0 {
            self.refused_at = None;
        }
        Ok(need.pinned_rows)
    }

    /// Whether it is close to its limit, and has freed nothing since it last refused a transaction for that.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        let limit = self.workers.ledger().limit();
        self.refused_at.is_some_and(|refused_at| self.workers.memory() >= refused_at.max(limit - limit / 4))
    }

    #[inline]
    fn need_of(&self, batches: &[Batch]) -> Need {
        let mut need = Need::default();
        for Batch { name, writes, .. } in batches {
            let (mut rows, mut bytes) = (0, 0);
            for write in writes
                .iter()
                .flat_map(|writes| &writes.list)
                .filter(|write| !matches!(write, Write::Delete(_)))
            {
                rows += 1;
                bytes += STORED_ROW + write.row().heap_size();
            }
            let dataset = &self.catalog.datasets[name];
            need.rows += rows;
            need.stored += if dataset.keeps_rows() { bytes } else { 0 };
            need.freed += if writes.iter().any(|writes| writes.clears) { dataset.bytes } else { 0 };
            need.pinned_rows += if self.catalog.pinned.contains(name) { rows } else { 0 };
        }
        need
    }

    /// Writes stop a little short of the limit, so that a view which grows with them is not suspended for their sake.
    #[inline]
    fn has_room_for(&self, need: &Need) -> bool {
        let ledger = self.workers.ledger();
        let memory = self.workers.memory();
        let growth = need.stored + self.swelling.expected_of(need.pinned_rows);
        let at_rest = (memory + growth).saturating_sub(need.freed);
        let most = if growth > need.freed { ledger.limit() - ledger.limit() / 32 } else { ledger.limit() };
        let stays_within = at_rest <= most || (need.pinned_rows == 0 && growth <= need.freed);

        let in_flight =
            if need.stored > 0 { need.rows * ROW_IN_FLIGHT } else { need.pinned_rows * MOST_SWELLING };
        stays_within && (memory + need.stored + in_flight).saturating_sub(need.freed) <= ledger.ceiling()
    }

    #[cold]
    fn make_room_for(&mut self, batches: &[Batch], estimate: &Need) -> Result<()> {
        let need = Need { freed: estimate.freed + self.bytes_replaced(batches)?, ..*estimate };
        while !self.has_room_for(&need) {
            if !self.shed_something()? {
                return Err(self.refusal());
            }
        }
        Ok(())
    }

    /// The bytes of the stored rows that a transaction replaces or deletes, other than by clearing their datasets.
    fn bytes_replaced(&mut self, batches: &[Batch]) -> Result<usize> {
        let mut bytes = 0;
        for Batch { name, writes, .. } in batches {
            let dataset = &self.catalog.datasets[name];
            if dataset.rows == 0 || writes.iter().any(|writes| writes.clears) {
                continue;
            }
            let is_keyed = dataset.is_keyed();
            let mut replaced = 0;
            for writes in writes.iter().flat_map(|writes| writes.list.chunks(4_096)) {
                let replacing = writes.iter().filter(|write| is_keyed || matches!(write, Write::Delete(_)));
                let found = self
                    .workers
                    .find(replacing.map(|write| (name.clone(), write.row().clone())).collect())?;
                replaced += found.iter().flatten().map(|row| STORED_ROW + row.heap_size()).sum::<usize>();
            }
            bytes += replaced;
        }
        Ok(bytes)
    }

    /// Has a transaction drop whole the tables that it clears, if there is no room for an edit of each of their rows.
    /// Their views are suspended, and are built again over whatever it writes.
    pub(super) fn drop_large_cleared(&mut self, batches: &[Batch]) -> Result<Vec<Name>> {
        let mut dropped = Vec::new();
        for Batch { name, .. } in
            batches.iter().filter(|batch| batch.writes.iter().any(|writes| writes.clears))
        {
            let need = self.workers.memory() + self.catalog.datasets[name].rows * ROW_IN_FLIGHT;
            if need <= self.workers.ledger().ceiling() || self.catalog.pinned.contains(name) {
                continue;
            }
            self.reset_drafts(0)?;
            for at in self.catalog.downstream(std::slice::from_ref(name), &[]) {
                self.follow_suspended(at, None)?;
            }
            let views = std::mem::take(&mut self.catalog.dropped_views);
            self.drop_views(views)?;
            self.workers.free_all()?;
            dropped.push(name.clone());
        }
        Ok(dropped)
    }
}
