//! Loads a topic and follows it.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tallyflow::Transaction;
use tallyflow::extend::Failure;
use tallyflow::source::{Feed, Reader};

use super::batch::Taken;
use super::partitions::{Batch, Interruption};
use super::position::Fingerprint;
use super::survey::{Identity, Survey, Unanswered};
use super::topic::{PATIENCE, Topic};

/// How often it asks for the partitions and their ends, and how often it checks that the topic is the same one.
const SURVEY_EVERY: Duration = Duration::from_secs(1);
const VERIFY_EVERY: Duration = Duration::from_secs(5);
/// The most messages in a load that will be followed. The rest of a backlog comes in batches.
const LOAD: usize = 1_000_000;

/// A survey that is going on, on a thread of its own.
struct PendingSurvey {
    thread: JoinHandle<Result<Survey, Unanswered>>,
    began_in_outage: bool,
    /// The last message that had been read when it began.
    last_read: Option<Fingerprint>,
}

impl Reader for Topic {
    fn owns_datasets(&self) -> bool {
        true
    }

    fn load(&mut self, feed: &Feed<'_>, transaction: &mut Transaction) -> Result<(), Failure> {
        // A dataset that has its rows from an earlier run can be served, as stale, while the brokers are away.
        let can_wait = self.request.follows() && self.request.position().is_some();
        match self.first_survey(if can_wait { Duration::ZERO } else { PATIENCE }) {
            Ok(survey) => {
                let mut changes = Transaction::new();
                if let Some(reason) = self.reason_to_start_over(&survey, true) {
                    changes = self.start_over(&reason)?;
                }
                let changes = self.read_backlog(&survey, changes, feed)?;
                *transaction = std::mem::take(transaction).then(changes);
            }
            Err(unanswered) if can_wait => {
                self.begin_outage(unanswered.reason);
                self.report_unread(feed)?;
            }
            Err(unanswered) => return Err(unanswered.reason.into()),
        }
        self.report_if_stale(feed)
    }

    fn follow(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        let mut pending: Option<PendingSurvey> = None;
        let mut next_survey = Instant::now() + SURVEY_EVERY;
        let mut next_verification = Instant::now() + VERIFY_EVERY;
        while !self.request.is_stopped() {
            if let Some(survey) = pending.take_if(|survey| survey.thread.is_finished()) {
                self.finish_survey(survey, feed)?;
                next_survey = Instant::now() + SURVEY_EVERY;
            }
            if pending.is_none() && Instant::now() >= next_survey {
                let verifies = self.outage.is_some() || Instant::now() >= next_verification;
                if verifies {
                    next_verification = Instant::now() + VERIFY_EVERY;
                }
                pending = Some(self.begin_survey(verifies)?);
            }

            let mut batch = self.poll()?;
            match batch.interruption.take() {
                None => {}
                Some(Interruption::Transient) => next_verification = Instant::now(),
                Some(Interruption::BrokersDown(cause)) => {
                    self.begin_outage(format!("cannot reach the brokers {}: {cause}", self.request.target()));
                }
                Some(lost @ (Interruption::OutOfRange | Interruption::LogTruncated)) => {
                    self.is_log_truncated |= matches!(lost, Interruption::LogTruncated);
                    self.begin_outage(format!("the brokers do not have the next offset of `{}`", self.name));
                }
            }
            let Taken { changes, failure } = self.take(batch, feed)?;
            // The dataset is stale ahead of a commit that leaves it behind, and current only after one.
            self.report_if_stale(feed)?;
            feed.commit(self.with_position(changes))?;
            if let Some(failure) = failure {
                return Err(failure);
            }
            self.report_unread(feed)?;
            self.report_if_current(feed)?;
        }
        Ok(())
    }
}

impl Topic {
    /// Surveys the topic on this thread, and tries again for as long as `patience` unless the brokers refuse.
    fn first_survey(&self, patience: Duration) -> Result<Survey, Unanswered> {
        let start = Instant::now();
        loop {
            match self.surveyor.survey(&self.position, true) {
                Err(unanswered) => {
                    if unanswered.is_refusal || start.elapsed() >= patience {
                        return Err(unanswered);
                    }
                    let goes_on = self.request.wait(Duration::from_millis(200));
                    if !goes_on {
                        return Err(unanswered);
                    }
                }
                Ok(survey) => return Ok(survey),
            }
        }
    }

    /// Adds the messages that a survey found to some changes, and then the position.
    fn read_backlog(
        &mut self,
        survey: &Survey,
        mut changes: Transaction,
        feed: &Feed<'_>,
    ) -> Result<Transaction, Failure> {
        self.assign(survey)?;
        self.report_unread(feed)?;
        let mut count = 0;
        let mut last_message = Instant::now();
        let budget = self.request.budget().clone();
        changes = changes.within(&budget);
        // A topic that is followed can leave the rest for later transactions.
        let has_enough = |count| count >= LOAD || (count > 0 && budget.reserved() > budget.size() / 4);
        while self.has_backlog() && !(self.request.follows() && has_enough(count)) {
            let mut batch = self.poll()?;
            let interruption = batch.interruption.take();
            if !batch.records.is_empty() {
                count += batch.records.len();
                last_message = Instant::now();
            }
            let taken = self.take(batch, feed)?;
            if let Some(failure) = taken.failure {
                return Err(failure);
            }
            changes = changes.then(taken.changes);
            changes.require_within_budget()?;
            self.request.progress(count as u64, None)?;

            if last_message.elapsed() > PATIENCE {
                return Err(
                    format!("the brokers {} have stopped giving messages", self.request.target()).into()
                );
            }
            if let Some(lost @ (Interruption::OutOfRange | Interruption::LogTruncated)) = interruption {
                self.is_log_truncated |= matches!(lost, Interruption::LogTruncated);
                let survey = self.first_survey(PATIENCE).map_err(|unanswered| unanswered.reason)?;
                if let Some(reason) = self.reason_to_start_over(&survey, false) {
                    return Err(reason.into());
                }
                self.assign(&survey)?;
            }
        }
        self.position.fingerprint = self.last_read.or(self.position.fingerprint);
        Ok(self.with_position(changes))
    }

    fn poll(&mut self) -> Result<Batch, Failure> {
        if let Some(partitions) = &mut self.partitions {
            return partitions.poll(&self.decoder);
        }
        self.request.wait(Duration::from_millis(100));
        Ok(Batch::default())
    }

    /// Adds the position to some changes, if it has moved.
    fn with_position(&mut self, changes: Transaction) -> Transaction {
        if self.outage.is_none() && !self.has_backlog() {
            self.position.note_caught_up();
        }
        if changes.is_empty() && self.stored_offsets.as_ref() == Some(&self.position.offsets) {
            return changes;
        }
        self.stored_offsets = Some(self.position.offsets.clone());
        self.request.remember(changes, serde_json::to_string(&self.position).expect("it is plain data"))
    }

    fn begin_survey(&self, verifies: bool) -> Result<PendingSurvey, Failure> {
        let surveyor = Arc::clone(&self.surveyor);
        let position = self.position.clone();
        let thread = std::thread::Builder::new().name("tallyflow kafka".into());
        Ok(PendingSurvey {
            thread: thread.spawn(move || surveyor.survey(&position, verifies))?,
            began_in_outage: self.outage.is_some(),
            last_read: self.last_read,
        })
    }

    /// Acts on a survey that has ended: it begins or ends an outage, starts over, or takes up new partitions.
    fn finish_survey(&mut self, pending: PendingSurvey, feed: &Feed<'_>) -> Result<(), Failure> {
        let survey = match pending.thread.join().map_err(|_| "the survey of the topic panicked")? {
            Ok(survey) => survey,
            Err(unanswered) => {
                self.begin_outage(unanswered.reason.clone());
                // Brokers that are back, but refuse, are a newer reason than the one that it began with.
                if unanswered.is_refusal {
                    self.outage = Some(unanswered.reason);
                }
                return Ok(());
            }
        };
        // An answer from before the outage does not show that the outage is over.
        if self.outage.is_some() && !pending.began_in_outage {
            return Ok(());
        }
        let was_away = self.outage.take().is_some();
        if let Some(reason) = self.reason_to_start_over(&survey, was_away) {
            self.mark_stale(reason.clone(), feed)?;
            let clear = self.start_over(&reason)?;
            feed.commit(self.read_backlog(&survey, clear, feed)?)?;
            return Ok(());
        }
        if survey.identity != Identity::Unchecked {
            self.position.fingerprint = pending.last_read.or(self.position.fingerprint);
        }
        // A consumer that has been through an outage may have given up on a partition, so another takes over.
        match &mut self.partitions {
            Some(partitions) if !was_away && partitions.are_those_of(&survey) => {
                partitions.update(&survey, &self.position);
            }
            _ => self.assign(&survey)?,
        }
        self.report_unread(feed)
    }
}
