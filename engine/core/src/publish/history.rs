//! The rows that a final view has sent lately, for subscribers who resume.

use std::collections::VecDeque;
use std::sync::Arc;

use tallyflow_operators::value as packed;

use super::event::Body;
use super::outbox::EventSender;
use super::resume::Log;
use super::{Moment, Subscribing};
use crate::data::row::Layout;
use crate::data::{Code, Error, Limits, Result, Row};
use crate::logical::Shape;
use crate::publish::Change;

#[derive(Default)]
pub(crate) struct History {
    /// Oldest first.
    pub sendings: VecDeque<Sending>,
    /// The version of the last one that has been forgotten.
    pub forgotten: u64,
    rows: usize,
    /// The bytes that those hold outside themselves.
    row_bytes: usize,
}

/// The rows of one version, in order.
pub(crate) struct Sending {
    pub version: u64,
    pub layout: Arc<Layout>,
    pub rows: Box<[packed::Row]>,
}

impl Sending {
    fn row_bytes(&self) -> usize {
        self.rows.iter().map(packed::Row::heap_size).sum()
    }
}

impl History {
    /// Adds the latest. It forgets the oldest for as long as that leaves `history_rows`, or there are too many bytes.
    pub fn push(&mut self, sending: Sending, limits: &Limits) {
        self.rows += sending.rows.len();
        self.row_bytes += sending.row_bytes();
        while let Some(oldest) = self.sendings.front() {
            let is_needed = self.rows - oldest.rows.len() < limits.history_rows;
            if is_needed && self.bytes_with(self.sendings.len()) <= limits.history_bytes() {
                break;
            }
            self.rows -= oldest.rows.len();
            self.row_bytes -= oldest.row_bytes();
            self.forgotten = oldest.version;
            self.sendings.pop_front();
        }
        self.sendings.push_back(sending);
    }

    /// Forgets every version up to this one.
    #[cfg(feature = "durable")]
    pub fn forget(&mut self, version: u64) {
        self.forgotten = self.forgotten.max(version);
        while let Some(oldest) = self.sendings.pop_front_if(|oldest| oldest.version <= version) {
            self.rows -= oldest.rows.len();
            self.row_bytes -= oldest.row_bytes();
        }
    }

    /// Refuses a version that it does not have everything after.
    pub fn require(&self, after: u64, now: u64) -> Result<()> {
        if after > now {
            let message = format!("cannot resume after version {after}, since the engine is only at {now}");
            return Err(Error::new(Code::InvalidParameter, message));
        }
        if after < self.forgotten {
            let message = format!(
                "the rows after version {after} are past the limit `history_rows`, or the bytes that a history may have; the earliest to resume after is {}",
                self.forgotten
            );
            return Err(Error::new(Code::HistoryGone, message));
        }
        Ok(())
    }

    /// Sends a new subscriber what it asks to carry on from, if anything. After a version, the first event is a snapshot.
    pub fn replay(
        &self,
        asked: &Subscribing,
        sender: &EventSender,
        now: &Moment<'_>,
        log: &Log,
        shape: &Shape,
    ) {
        let checksum = now.lineage.checksum;
        let last =
            asked.last.filter(|id| log.knows(*id, checksum, now.version) && id.version >= self.forgotten);
        let Some(version) = last.map(|id| id.version).or(asked.after) else { return };
        // A row that was sent under another definition may lack a column that says whose it is.
        let has_columns = |row: &Row| asked.matching.0.keys().all(|column| row.cell(column).is_some());
        let admits =
            |row: &Row| asked.matching.admits(row, shape) && (!asked.window.is_confined || has_columns(row));
        let event = |version, body| {
            let id = asked.window.is_resumable.then(|| log.id(checksum, version));
            now.event(version, id, asked.window, body)
        };
        let mut events = Vec::new();
        // The layout of the last rows that went into an event.
        let mut told: Option<&Arc<Layout>> = None;
        for sending in self.sendings.iter().filter(|sending| sending.version > version) {
            let layout = &sending.layout;
            let rows = sending.rows.iter().map(|row| Row::new(layout, row.clone())).filter(admits);
            let changes = Vec::from_iter(rows.map(|row| Change::Add { row }));
            if changes.is_empty() {
                continue;
            }
            let snapshot = told.is_none() && last.is_none();
            let has_new_columns = told.is_none_or(|told| !told.looks_like(layout));
            told = Some(layout);
            let layout = has_new_columns.then(|| Arc::clone(layout));
            events.push(event(sending.version, Body::Changed { snapshot, layout, changes }));
        }
        // The view's columns may have changed again since it last sent rows.
        let layout = &now.finisher.plan.layout;
        if told.is_some_and(|told| !told.looks_like(layout)) {
            let body =
                Body::Changed { snapshot: false, layout: Some(Arc::clone(layout)), changes: Vec::new() };
            events.push(event(now.version, body));
        }
        if last.is_some() || !events.is_empty() {
            sender.replay(events);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes_with(self.sendings.capacity()) as u64
    }

    /// The bytes of its rows, and of a list that has room for so many versions.
    fn bytes_with(&self, versions: usize) -> usize {
        versions * size_of::<Sending>() + self.rows * size_of::<packed::Row>() + self.row_bytes
    }
}
