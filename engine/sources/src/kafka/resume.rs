//! Whether the reading of a topic can carry on from its position, and what is done if it cannot.

use std::collections::BTreeMap;
use std::ops::Range;

use tallyflow::Transaction;
use tallyflow::extend::Failure;

use super::decoder::Format;
use super::partitions::Partitions;
use super::position::{Fingerprint, Position};
use super::survey::{Cleanup, Identity, Survey};
use super::topic::Topic;

impl Topic {
    /// Says why the dataset would come to differ from the topic if the reading carried on. `was_away` is set
    /// if there has been a restart or an outage since the topic was last read.
    pub(super) fn reason_to_start_over(&self, survey: &Survey, was_away: bool) -> Option<String> {
        let Position { topic, format, .. } = &self.position;
        if *topic != self.name {
            return Some(format!("it has read the topic `{topic}`, and is now given `{}`", self.name));
        }
        if format.is_some_and(|format| format != self.decoder.format) {
            return Some("it has read the topic in another `format`".into());
        }
        let is_replaced = match survey.identity {
            Identity::Different => true,
            Identity::Doubtful => self.surveyor.cleanup().is_some_and(|cleanup| !cleanup.compacts),
            Identity::Same | Identity::Unchecked => false,
        };
        if is_replaced || self.is_log_truncated {
            return Some(format!(
                "the topic `{topic}` no longer has the messages that were read, as when it is deleted and made again"
            ));
        }
        if was_away && self.may_have_missed_tombstones(survey) {
            return Some(format!(
                "compaction may have removed tombstones from `{topic}` before they were read"
            ));
        }
        None
    }

    /// Compaction keeps a tombstone only for a while, and leaves no sign of one that it has removed.
    fn may_have_missed_tombstones(&self, survey: &Survey) -> bool {
        let takes_tombstones =
            self.decoder.format != Format::Changes && !self.decoder.dataset.key().is_empty();
        let has_grown = survey
            .partitions
            .iter()
            .any(|(id, offsets)| self.position.next(*id, offsets.start) < offsets.end);
        if !takes_tombstones || !has_grown {
            return false;
        }
        let Some(time_away) = self.position.time_since_caught_up() else { return false };
        match self.surveyor.cleanup() {
            Some(cleanup) => cleanup.compacts && time_away > cleanup.tombstone_life,
            // It may be compacted. If nothing has expired, reading it again can do no harm.
            None => {
                let is_whole = survey.partitions.values().all(|offsets| offsets.start == 0);
                is_whole
                    && (time_away > Cleanup::USUAL_TOMBSTONE_LIFE || survey.identity == Identity::Doubtful)
            }
        }
    }

    /// Forgets the position, and returns the change that empties the dataset. It fails if that would not undo
    /// all that the messages have done.
    pub(super) fn start_over(&mut self, reason: &str) -> Result<Transaction, Failure> {
        let dataset = &self.decoder.dataset;
        let has_read =
            self.position.fingerprint.is_some() || self.position.offsets.values().any(|next| *next > 0);
        let mut clear = Transaction::new();
        if has_read {
            let obstacle = if dataset.takes_inserts_only() {
                Some("the dataset takes inserts only")
            } else {
                self.position.wrote_elsewhere.then_some("its messages have changed other datasets")
            };
            if let Some(obstacle) = obstacle {
                return Err(format!(
                    "{reason}; it cannot start over, since {obstacle}, so drop the dataset or give it another name"
                )
                .into());
            }
            self.request.warn(format_args!("{reason}; the dataset is read again from the start"));
            clear = clear.clear(dataset.name());
            // A load straight after a clear takes the earlier columns away too.
            clear.load(dataset.name(), &self.name);
        }
        self.position = Position::new(&self.name, self.decoder.format);
        self.stored_offsets = None;
        self.last_read = None;
        self.decoder.typed_columns.clear();
        self.is_log_truncated = false;
        Ok(clear)
    }

    /// Starts to read every partition from the position. It fails if messages have expired unread.
    pub(super) fn assign(&mut self, survey: &Survey) -> Result<(), Failure> {
        let mut offsets = BTreeMap::new();
        for (id, available) in &survey.partitions {
            let next = self.position.next(*id, available.start);
            if next < available.start {
                self.report_expired(*id, next..available.start)?;
            }
            offsets.insert(*id, next.max(available.start));
        }
        self.position.offsets = offsets;
        if self.position.format.is_none() {
            self.complete_position(survey);
        }
        self.partitions = Some(Partitions::assign(&self.config, &self.position, survey)?);
        Ok(())
    }

    /// Fails because messages have expired unread, or only warns under `onExpired: skip`.
    fn report_expired(&self, partition: i32, missed: Range<i64>) -> Result<(), Failure> {
        let message = format!(
            "the topic `{}` no longer has the offsets {} to {} of partition {partition}, which expired before they were read",
            self.name,
            missed.start,
            missed.end - 1
        );
        if self.request.datasets()[0].option("onExpired") != Some("skip") {
            return Err(format!("{message}; `onExpired: skip` carries on without them").into());
        }
        self.request.warn(message);
        Ok(())
    }

    /// Adds the format and a fingerprint to a position that was stored without them.
    fn complete_position(&mut self, survey: &Survey) {
        self.position.format = Some(self.decoder.format);
        self.stored_offsets = None;
        // Its offsets are each one past a message that was read.
        for (id, next) in &self.position.offsets {
            let offsets = &survey.partitions[id];
            if *next > offsets.start
                && let Ok(Some(message)) = self.surveyor.message_from(*id, offsets, next - 1)
            {
                self.position.fingerprint = Some(Fingerprint::of(&message));
                return;
            }
        }
    }
}
