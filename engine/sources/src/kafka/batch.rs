//! Turns a batch of messages into one transaction, and moves the position past them.

use std::ops::Range;

use rdkafka::Message;
use tallyflow::Transaction;
use tallyflow::extend::Failure;
use tallyflow::source::Feed;

use super::decoder::{Content, Format};
use super::message;
use super::partitions::{Batch, Record};
use super::position::Fingerprint;
use super::survey::{Identity, Survey};
use super::topic::Topic;
use super::truncate::Truncate;
use crate::typed;

/// The changes of a batch's messages, up to a bad one that stops the source.
pub(super) struct Taken {
    pub changes: Transaction,
    pub failure: Option<Failure>,
}

impl Topic {
    /// Gathers a batch's changes, and moves the position past its messages.
    pub(super) fn take(&mut self, batch: Batch, feed: &Feed<'_>) -> Result<Taken, Failure> {
        let mut taken = Taken { changes: Transaction::new(), failure: None };
        if batch.records.is_empty() && !batch.met_end {
            return Ok(taken);
        }
        // Checking them all at once is far quicker. Only if that fails is each one checked.
        let mut all = Transaction::new();
        for content in batch.records.iter().filter_map(|record| record.content.as_ref().ok()) {
            all = all.then(content.changes.clone());
        }
        let are_valid = feed.check(all).is_ok();

        let mut producer = None;
        let mut has_truncated = false;
        for Record { fingerprint, content } in batch.records {
            let Fingerprint { partition, offset, .. } = fingerprint;
            // librdkafka lets a message through twice if a broker has it twice in one response.
            if offset < self.position.offsets[&partition] {
                continue;
            }
            let mut content = content.and_then(|content| self.unless_truncated(partition, content));
            if !are_valid
                && let Ok(Content { changes, .. }) = &content
                && let Err(refusal) = feed.check(changes.clone())
            {
                content = Err(typed::cause(&refusal));
            }
            match content {
                Ok(content) => {
                    has_truncated |= content.is_truncate;
                    self.record_in_position(partition, &content);
                    self.decoder.declare_types(&content.columns, &mut taken.changes);
                    if producer != Some(partition) {
                        producer = Some(partition);
                        taken.changes = taken.changes.produced_by(&self.producer(partition));
                    }
                    taken.changes = taken.changes.then(content.changes);
                }
                Err(cause) => {
                    let message =
                        format!("topic `{}`, partition {partition}, offset {offset}: {cause}", self.name);
                    taken.failure = self.request.bad_record(self.decoder.dataset.name(), message).err();
                    if taken.failure.is_some() {
                        break;
                    }
                }
            }
            self.position.offsets.insert(partition, offset + 1);
            self.position.fingerprint.get_or_insert(fingerprint);
            self.last_read = Some(fingerprint);
        }

        if let Some(partitions) = &self.partitions
            && taken.failure.is_none()
        {
            partitions.pass_markers(&mut self.position)?;
        }
        if has_truncated {
            self.rewind_to_truncate()?;
        }
        Ok(taken)
    }

    /// Returns a message's content, or empty content if the change was made before the last truncate.
    fn unless_truncated(&self, partition: i32, content: Content) -> Result<Content, String> {
        let Some((truncate, order)) = self.position.truncate.zip(content.order) else { return Ok(content) };
        match truncate.undoes(partition, &order) {
            Some(false) => Ok(content),
            Some(true) => Ok(Content::default()),
            // It is the same truncate again.
            None if content.is_truncate => Ok(Content::default()),
            None => Err(format!(
                "its `source` does not tell whether it is from before the truncate in partition {}, or after",
                truncate.partition
            )),
        }
    }

    /// Records what a later run must know of a message: that it truncates, or that it changes another
    /// dataset.
    fn record_in_position(&mut self, partition: i32, content: &Content) {
        if content.is_truncate
            && let Some(order) = content.order
        {
            self.position.truncate = Some(Truncate { partition, order });
        }
        if self.decoder.format == Format::Changes {
            let own = self.decoder.dataset.name();
            self.position.wrote_elsewhere |= content.changes.datasets().any(|dataset| dataset != own);
        }
    }

    /// Goes back in the other partitions, so as to read again the changes that were made after the last truncate
    /// but taken before it.
    fn rewind_to_truncate(&mut self) -> Result<(), Failure> {
        let (Some(truncate), Some(partitions)) = (self.position.truncate, &self.partitions) else {
            return Ok(());
        };
        let known = partitions.known_offsets(&self.position);
        let before = self.position.offsets.clone();
        for (id, offsets) in known.iter().filter(|(id, _)| **id != truncate.partition) {
            let offset = self.offset_before(&truncate, *id, offsets);
            self.position.offsets.insert(*id, offset);
        }
        if self.position.offsets != before {
            self.assign(&Survey { partitions: known, identity: Identity::Unchecked })?;
        }
        Ok(())
    }

    /// Finds an offset of a partition before which every change predates a truncate. It looks eight times
    /// further back at each step, so that what is read again is in proportion to what must be.
    fn offset_before(&self, truncate: &Truncate, partition: i32, offsets: &Range<i64>) -> i64 {
        let next = self.position.offsets[&partition];
        let mut distance = 1;
        while next - distance >= offsets.start {
            // If the brokers do not answer, the start is always far enough back.
            let Ok(message) = self.surveyor.message_from(partition, offsets, next - distance) else { break };
            if let Some(message) = message
                && let Ok(Content { order: Some(order), .. }) = message::read(&self.decoder, &message)
                && truncate.undoes(partition, &order) == Some(true)
            {
                return if message.offset() + 1 >= next { next } else { message.offset() };
            }
            distance *= 8;
        }
        offsets.start.min(next)
    }
}
