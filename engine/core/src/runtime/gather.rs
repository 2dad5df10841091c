//! Gathers the rows of a large read in slices, so that writes go on meanwhile.

use std::time::Instant;

use super::Coordinator;
use super::gathering::Gathering;
use super::pace::Pace;
use super::tasks::Task;
use crate::data::{Error, Result};
use crate::publish::Unsorted;
use crate::worker::{Selection, ViewId};

impl Coordinator {
    /// Starts to gather the selected rows of a view, which are at most so many, and returns the read's number. If other
    /// large reads have the memory that it needs, it returns none, and can be tried again when they are done.
    pub(super) fn start_gathering(
        &mut self,
        at: usize,
        selection: Selection,
        rows: usize,
        bytes: usize,
    ) -> Result<Option<u64>> {
        if self.workers.memory().saturating_add(bytes) > self.workers.ledger().limit() {
            self.free_garbage()?;
        }
        let view = &self.catalog.views[at];
        // Readers have their rows only briefly, and may go a little further than a tick does.
        let limit = self.workers.ledger().limit();
        let room = limit.saturating_add(limit / 2).saturating_sub(self.workers.memory());
        if bytes > room {
            return Err(Error::memory(
                format_args!("reading {rows} rows of view `{}` at once", view.name),
                limit,
            ));
        }
        if self.gatherings.values().map(|other| other.bytes).sum::<usize>() > room - bytes {
            return Ok(None);
        }
        let gathering = Gathering {
            view: view.name.clone(),
            id: view.id(),
            selection,
            rows: Unsorted::new(rows),
            bytes,
            pace: Pace::default(),
            is_done: false,
        };
        let number = self.tasks.number();
        self.gatherings.insert(number, gathering);
        self.tasks.add(Task::Gather(number));
        Ok(Some(number))
    }

    /// Does a slice of a large read, and returns whether that has all its rows.
    pub(super) fn gather_slice(&mut self, number: u64) -> Result<bool> {
        let Some(gathering) = self.gatherings.get(&number) else { return Ok(true) };
        let rows = self.slice_rows(gathering.pace);
        let start = Instant::now();
        let gathering = self.take_slice(number, Some(rows))?;
        gathering.pace.follow(start.elapsed());
        Ok(gathering.is_done)
    }

    fn take_slice(&mut self, number: u64, rows: Option<usize>) -> Result<&mut Gathering> {
        let gathering = self.gatherings.get_mut(&number).expect("it is under way");
        let scanned = self.workers.gather(gathering.id, number, &gathering.selection, rows)?;
        gathering.is_done |= scanned.is_done;
        gathering.rows.add(scanned, &self.catalog.views[&gathering.view].plan.output.order);
        Ok(gathering)
    }

    /// Whether the large read with this number, if there is one, still lacks some rows.
    pub(super) fn is_gathering(&self, number: Option<u64>) -> bool {
        number.and_then(|number| self.gatherings.get(&number)).is_some_and(|gathering| !gathering.is_done)
    }

    /// Ends it, if it is still there, and returns its rows as they are now.
    pub(super) fn end_gathering(&mut self, number: Option<u64>) -> Result<Option<Unsorted>> {
        let Some(number) = number.filter(|number| self.gatherings.contains_key(number)) else {
            return Ok(None);
        };
        self.take_slice(number, None)?;
        self.tasks.ring();
        Ok(self.gatherings.remove(&number).map(|gathering| gathering.rows))
    }

    /// Forgets the large reads of some views that the workers are to drop. Their readers start again.
    pub(super) fn forget_gatherings(&mut self, views: &[ViewId]) {
        self.gatherings.retain(|_, gathering| !views.contains(&gathering.id));
    }
}
