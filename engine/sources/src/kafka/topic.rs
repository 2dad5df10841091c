//! Loads a topic and follows it, and says when the dataset may differ from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use tallyflow::extend::Failure;
use tallyflow::source::{Feed, Reader, Request};
use tallyflow::{Transaction, Value};

use super::batch::Taken;
use super::client;
use super::message::{Decoder, Format};
use super::partitions::{Batch, Interruption, Partitions};
use super::position::{Fingerprint, Position};
use super::survey::{Identity, Survey, Surveyor, Unanswered};

/// How long the brokers may give nothing before a load fails, or a dataset that is followed is stale.
const PATIENCE: Duration = Duration::from_secs(15);
/// How often it asks for the partitions and their ends, and how often it checks that the topic is the same one.
const SURVEY_EVERY: Duration = Duration::from_secs(1);
const VERIFY_EVERY: Duration = Duration::from_secs(5);
/// The most messages in a load that will be followed. The rest of a backlog comes in batches.
const LOAD: usize = 1_000_000;

pub(super) struct Topic {
    pub request: Request,
    pub name: String,
    pub config: ClientConfig,
    pub decoder: Decoder,
    pub surveyor: Arc<Surveyor>,
    /// `None` until the brokers have first answered.
    pub partitions: Option<Partitions>,
    pub position: Position,
    /// The offsets of the last position that was put in a transaction. `None` if more than those has changed.
    pub stored_offsets: Option<BTreeMap<i32, i64>>,
    /// It becomes the position's fingerprint once the topic is seen to be the same after it was read.
    pub last_read: Option<Fingerprint>,
    pub is_log_truncated: bool,
    /// Why the topic cannot be read just now. It lasts until a survey that began later is answered.
    outage: Option<String>,
    /// What the engine was last told: why the dataset is stale, and which partitions have unread messages.
    told_stale: Option<String>,
    told_unread: Vec<(i32, bool)>,
}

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
                self.tell_unread(feed)?;
            }
            Err(unanswered) => return Err(unanswered.reason.into()),
        }
        self.tell_if_stale(feed)
    }

    fn follow(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        let mut pending: Option<PendingSurvey> = None;
        let mut next_survey = Instant::now() + SURVEY_EVERY;
        let mut next_verification = Instant::now() + VERIFY_EVERY;
        while !self.request.is_stopped() {
            if let Some(survey) = pending.take_if(|survey| survey.thread.is_finished()) {
                self.act_on(survey, feed)?;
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
                Some(Interruption::Hiccup) => next_verification = Instant::now(),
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
            self.tell_if_stale(feed)?;
            feed.commit(self.with_position(changes))?;
            if let Some(failure) = failure {
                return Err(failure);
            }
            self.tell_unread(feed)?;
            self.tell_if_current(feed)?;
        }
        Ok(())
    }
}

impl Topic {
    pub fn open(request: Request) -> Result<Topic, Failure> {
        let dataset = &request.datasets()[0];
        let name = dataset.required("topic")?.to_owned();
        let decoder = Decoder::new(dataset)?;
        let config = client::config(request.target(), dataset.option("config").unwrap_or_default())?;
        let mut position = Position::new(&name, decoder.format);
        let mut stored_offsets = None;
        if let Some(Value::Text(stored)) = request.position() {
            position = serde_json::from_str(stored)?;
            // The first release did not store which datasets its messages had changed.
            position.wrote_elsewhere |= position.format.is_none() && decoder.format == Format::Changes;
            stored_offsets = Some(position.offsets.clone());
        }
        Ok(Topic {
            surveyor: Arc::new(Surveyor::new(&name, request.target(), &config)?),
            request,
            name,
            config,
            decoder,
            partitions: None,
            position,
            stored_offsets,
            last_read: None,
            is_log_truncated: false,
            outage: None,
            told_stale: None,
            told_unread: Vec::new(),
        })
    }

    /// A partition's name as a producer of the dataset's watermark.
    pub fn producer(&self, partition: i32) -> String {
        format!("{}-{partition}", self.name)
    }

    fn first_survey(&self, patience: Duration) -> Result<Survey, Unanswered> {
        let start = Instant::now();
        loop {
            match self.surveyor.survey(&self.position, true) {
                Err(unanswered) if unanswered.is_refusal || start.elapsed() >= patience => {
                    return Err(unanswered);
                }
                Err(unanswered) if !self.request.wait(Duration::from_millis(200)) => return Err(unanswered),
                Err(_) => {}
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
        self.tell_unread(feed)?;
        let mut count = 0;
        let mut last_message = Instant::now();
        while self.has_backlog() && !(self.request.follows() && count >= LOAD) {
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

    fn has_backlog(&self) -> bool {
        self.partitions.as_ref().is_none_or(|partitions| partitions.has_backlog(&self.position))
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
        let (surveyor, position) = (Arc::clone(&self.surveyor), self.position.clone());
        let thread = std::thread::Builder::new().name("tallyflow kafka".into());
        Ok(PendingSurvey {
            thread: thread.spawn(move || surveyor.survey(&position, verifies))?,
            began_in_outage: self.outage.is_some(),
            last_read: self.last_read,
        })
    }

    fn act_on(&mut self, pending: PendingSurvey, feed: &Feed<'_>) -> Result<(), Failure> {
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
        self.tell_unread(feed)
    }

    fn begin_outage(&mut self, reason: String) {
        if self.outage.is_none() {
            self.request.warn(format_args!("{reason}; trying again"));
            self.outage = Some(reason);
        }
    }

    /// Tells the engine which partitions may have unread messages, so that the watermark waits for them.
    fn tell_unread(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        let unread: Vec<(i32, bool)> = match &self.partitions {
            Some(partitions) if self.outage.is_none() => partitions.unread(&self.position).collect(),
            _ => self.position.offsets.keys().map(|id| (*id, true)).collect(),
        };
        if unread != self.told_unread {
            let producers = unread.iter().map(|(id, has_unread)| (self.producer(*id), *has_unread));
            feed.producers(&producers.collect::<Vec<_>>())?;
            self.told_unread = unread;
        }
        Ok(())
    }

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

    fn tell_if_stale(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        match self.reason_to_be_stale() {
            Some(reason) => self.mark_stale(reason, feed),
            None => Ok(()),
        }
    }

    fn mark_stale(&mut self, reason: String, feed: &Feed<'_>) -> Result<(), Failure> {
        if self.told_stale.as_ref() != Some(&reason) {
            feed.mark_stale(self.decoder.dataset.name(), &reason)?;
            self.told_stale = Some(reason);
        }
        Ok(())
    }

    fn tell_if_current(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        if self.told_stale.is_some() && self.reason_to_be_stale().is_none() {
            feed.mark_current(self.decoder.dataset.name())?;
            self.told_stale = None;
        }
        Ok(())
    }
}
