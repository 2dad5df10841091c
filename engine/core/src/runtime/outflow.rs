//! What a final view has sent, and what falls due next.

use std::sync::Arc;

use tallyflow_operators::ops::operator::Edit;
use tallyflow_operators::ops::watermark_buffer::Frontier;
use tallyflow_operators::value::KeyBuf;

use crate::data::row::Layout;
use crate::data::{Limits, Name};
use crate::logical::Timeline;
use crate::publish::{History, Sending};

pub(super) struct Outflow {
    pub timeline: Timeline,
    /// Every row whose time is before this has been sent, and no other.
    pub sent: i64,
    pub history: History,
    /// Where each barrier started when the dataflow was built.
    starts: Vec<i64>,
    /// The last barrier's frontier in the open tick.
    due: i64,
}

impl Outflow {
    pub fn new(timeline: Timeline) -> Self {
        Outflow {
            starts: timeline.starts(i64::MIN),
            timeline,
            sent: i64::MIN,
            history: History::default(),
            due: i64::MIN,
        }
    }

    /// Carries on from where another had got to, before the dataflow is built.
    pub fn succeed(&mut self, old: Outflow) {
        self.resume(self.timeline.taking_over(&old.timeline, old.sent), old.history);
    }

    pub fn resume(&mut self, sent: i64, history: History) {
        self.sent = sent;
        self.starts = self.timeline.starts(sent);
        self.history = history;
    }

    /// Returns each barrier's frontier for the next tick.
    ///
    /// Rows fall due only in a tick that takes a version, so that a version names one event to resume after.
    pub fn frontiers(&mut self, takes_version: bool, watermark: impl Fn(&Name) -> i64) -> Vec<Frontier> {
        let mut frontiers = self.timeline.frontiers(&self.starts, watermark);
        let last = frontiers.last_mut().expect("a final view has a barrier");
        if !takes_version {
            last.until = last.until.min(self.sent);
        }
        self.due = last.until;
        frontiers
    }

    /// Notes that a tick's rows are sent, and puts them in order.
    pub fn send(&mut self, edits: &mut [Edit], version: u64, layout: &Arc<Layout>, limits: &Limits) {
        self.sent = self.sent.max(self.due);
        if !edits.is_empty() {
            let mut keys = KeyBuf::default();
            edits.sort_by_cached_key(|edit| edit.new.as_ref().map(|row| keys.position(row, &layout.order)));
            let rows = edits.iter().filter_map(|edit| edit.new.clone()).collect();
            self.history.push(Sending { version, layout: Arc::clone(layout), rows }, limits);
        }
    }
}
