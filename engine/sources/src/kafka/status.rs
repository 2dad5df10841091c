//! Tells the engine when a dataset may be behind its topic, and which partitions have unread messages.

use tallyflow::extend::Failure;
use tallyflow::source::Feed;

use super::topic::{PATIENCE, Topic};

impl Topic {
    pub(super) fn begin_outage(&mut self, reason: String) {
        if self.outage.is_none() {
            self.request.warn(format_args!("{reason}; trying again"));
            self.outage = Some(reason);
        }
    }

    /// Tells the engine which partitions may have unread messages, so that the watermark waits for them.
    pub(super) fn report_unread(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        let unread: Vec<(i32, bool)> = match &self.partitions {
            Some(partitions) if self.outage.is_none() => partitions.unread(&self.position).collect(),
            _ => self.position.offsets.keys().map(|id| (*id, true)).collect(),
        };
        if unread != self.reported_unread {
            let producers = unread.iter().map(|(id, has_unread)| (self.producer(*id), *has_unread));
            feed.producers(&producers.collect::<Vec<_>>())?;
            self.reported_unread = unread;
        }
        Ok(())
    }

    /// Says why the dataset may be behind the topic, if it may be.
    fn reason_to_be_stale(&mut self) -> Option<String> {
        if self.outage.is_some() {
            return self.outage.clone();
        }
        if self.has_backlog() {
            return Some(format!("it is reading the backlog of the topic `{}`", self.name));
        }
        let stalled = self.partitions.as_mut()?.stalled(&self.position, PATIENCE)?;
        Some(format!("partition {stalled} of the topic `{}` has messages that it has yet to give", self.name))
    }

    pub(super) fn report_if_stale(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        match self.reason_to_be_stale() {
            Some(reason) => self.mark_stale(reason, feed),
            None => Ok(()),
        }
    }

    pub(super) fn mark_stale(&mut self, reason: String, feed: &Feed<'_>) -> Result<(), Failure> {
        if self.reported_stale.as_ref() != Some(&reason) {
            feed.mark_stale(self.decoder.dataset.name(), &reason)?;
            self.reported_stale = Some(reason);
        }
        Ok(())
    }

    pub(super) fn report_if_current(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        if self.reported_stale.is_some() && self.reason_to_be_stale().is_none() {
            feed.mark_current(self.decoder.dataset.name())?;
            self.reported_stale = None;
        }
        Ok(())
    }
}
