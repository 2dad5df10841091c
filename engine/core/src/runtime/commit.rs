//! Applies a transaction: checks all of it, and only then changes anything.

use std::sync::Arc;
use std::time::Instant;

use tallyflow_operators::state::table::Write;

use super::check::{self, Batch};
use super::idempotency::Use;
use super::install::Revision;
use super::{Committed, Coordinator, Occasion, Work, wall_clock};
use crate::data::{Dropped, Result, Row, Transaction, Value};
use crate::physical::layout;

impl Coordinator {
    /// Refuses what a commit would, and changes nothing.
    pub(crate) fn check(&self, transaction: &Transaction) -> Result<()> {
        check::check(transaction.draft(), &[], &self.catalog, &self.language.limits, 1).map(drop)
    }

    /// The row that a transaction of one delete would remove.
    pub(crate) fn find(&mut self, delete: &Transaction) -> Result<Option<Row>> {
        let batches = check::check(delete.draft(), &[], &self.catalog, &self.language.limits, 1)?;
        let Some(Batch { name, writes, .. }) = batches.first() else { return Ok(None) };
        let Some(write) = writes[0].list.first() else { return Ok(None) };
        let shape = self.catalog.datasets[name].shape(name);
        let layout = Arc::new(layout(&shape.heading, &shape.columns, shape.width));
        let found = self.workers.find(vec![(name.clone(), write.row().clone())])?.remove(0);
        Ok(found.map(|row| Row::new(&layout, row)))
    }

    pub(crate) fn commit(&mut self, transaction: Transaction) -> Result<Committed> {
        self.require_unsealed()?;
        let draft = transaction.draft();
        // A transaction whose idempotency key has been seen gets the earlier answer, and is not applied again.
        let mut key = None;
        if let Some(name) = &draft.key
            && draft.error.is_none()
        {
            let checksum = draft.checksum();
            let time = wall_clock() as u64 / 1_000_000;
            if let Some(earlier) = self.keys.find(name, checksum, time, &self.language.limits)? {
                return Ok(earlier);
            }
            key = Some((name, checksum, time));
        }
        if !self.builds.is_empty() {
            let streams = self
                .catalog
                .datasets
                .iter()
                .filter(|(_, dataset)| dataset.schema.passes_rows && !dataset.has_passed_rows());
            let written = streams
                .map(|(name, _)| name.clone())
                .filter(|name| draft.headers.iter().any(|header| *header.dataset == **name));
            for stream in Vec::from_iter(written) {
                self.finish_builds_over(&stream)?;
            }
        }
        self.require_room_to_check(draft)?;
        let surveys = self.survey_loads(draft)?;
        let mut batches =
            check::check(draft, &surveys, &self.catalog, &self.language.limits, self.workers.size())?;
        let mut changed = Vec::new();
        for batch in &mut batches {
            if let Some(dataset) = batch.changed.take() {
                changed.push((batch.name.clone(), dataset));
            }
        }
        let mut revision = Revision::widening(changed, &self.catalog, &self.language)?;
        self.prepare_handovers(&mut revision)?;

        let pinned_rows = self.require_room(&batches)?;
        let writes = || batches.iter().flat_map(|batch| &batch.writes).flat_map(|writes| &writes.list);
        let clears = batches.iter().flat_map(|batch| &batch.writes).any(|writes| writes.clears);
        let only_deletes =
            writes().all(|write| matches!(write, Write::Delete(_))) && (clears || writes().next().is_some());
        self.require_disk_room(writes().map(Write::row), only_deletes)?;

        // Nothing is refused from here on.
        let emptied = self.drop_large_cleared(&batches)?;
        self.take_version();
        let dropped = self.report_drops(&batches);
        let committed = Committed { version: self.version, dropped };
        if let Some((name, checksum, time)) = key {
            let used = Use { committed, time, checksum: Some(checksum) };
            self.record_key(name, used);
            self.keys.add(name, used, &self.language.limits);
        }
        for batch in batches.iter().filter(|batch| !draft.is_from_source_of(&batch.name)) {
            self.note_edit(&batch.name);
        }
        self.stopwatch.set_running(!draft.has_more_waiting);
        self.hear_producers(&mut batches);
        self.end_silences(&batches);
        let positions = transaction.into_positions();
        for (producer, position) in &positions {
            // A null position says that its producer has ended.
            if matches!(position, Value::Null) {
                self.add_ended_producer(producer, &mut batches);
            }
        }
        self.move_positions(positions);
        if !self.has_thread && self.next_look.is_some_and(|look| look <= Instant::now()) {
            self.add_idle_producers(self.moment(), &mut batches);
        }
        let memory = self.workers.memory();
        self.advance(Work { revision, batches, emptied, occasion: Occasion::Version, ..Work::default() })?;
        if pinned_rows > 0 {
            self.swelling.note(pinned_rows, self.workers.memory().saturating_sub(memory));
        }
        Ok(committed)
    }

    /// Warns of the rows that a transaction drops, and counts them.
    fn report_drops(&mut self, batches: &[Batch]) -> Dropped {
        let mut dropped = Dropped::default();
        for batch in batches {
            if let Some(verdict) = &batch.time {
                dropped.add(verdict.dropped);
                self.warnings.report(&batch.name, &self.catalog.datasets[&batch.name], verdict);
            }
        }
        dropped
    }

    pub(super) fn move_positions(&mut self, positions: Vec<(String, Value)>) {
        for (producer, position) in positions {
            self.record_position(&producer, &position);
            self.set_position(producer, position);
        }
    }

    pub(super) fn set_position(&mut self, producer: String, position: Value) {
        match position {
            Value::Null => self.positions.remove(&producer),
            _ => self.positions.insert(producer, position),
        };
    }

    /// Stores a position apart from any transaction.
    pub(crate) fn note_position(&mut self, producer: String, position: Value) -> Result<()> {
        self.require_unsealed()?;
        self.check(&Transaction::new().position(&producer, position.clone()))?;
        self.require_disk_room(std::iter::empty(), false)?;
        self.move_positions(vec![(producer, position)]);
        Ok(())
    }
}
