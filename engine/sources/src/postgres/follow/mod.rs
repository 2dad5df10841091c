//! Tables that are followed: a snapshot, and then every transaction after it.
//!
//! A `Session` starts from the stored position if its slot has the changes since and the tables are as they
//! were. Otherwise it takes a new snapshot. `stream` then commits each transaction, until the connection is
//! lost or a table is altered.

mod catch_up;
mod changes;
mod decoder;
mod fingerprint;
mod link;
mod pgoutput;
mod plan;
mod position;
mod publication;
mod release;
mod server;
mod session;
mod slot;
mod snapshot;
mod stream;
mod watch;

use std::time::{Duration, Instant};

use tallyflow::Transaction;
use tallyflow::extend::Failure;
use tallyflow::source::{Feed, Reader, Request};

use self::link::{Link, Replication};
use self::position::Position;
pub(super) use self::release::release;
use self::session::{Past, Session};
use self::stream::End;
use super::connection::{Address, Client};
use super::error::{Error, Result};

/// The first and the longest wait before connecting again.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How long a table may be refused before the source fails, as a migration may take several statements.
const GRACE: Duration = Duration::from_secs(2);
/// How long a first load waits for other sessions that are in its way.
const LONGEST_CONTENTION: Duration = Duration::from_secs(90);

const NEW_SNAPSHOT: &str = "it is taking a new snapshot";

/// Follows the tables of one request, and connects again after a failure that may pass.
pub(super) struct Follower {
    address: Address,
    request: Request,
    /// Each dataset's position, as the engine has it.
    stored: Vec<Option<Position>>,
    /// The session that `load` has opened for `follow`.
    session: Option<Session>,
}

impl Reader for Follower {
    fn owns_datasets(&self) -> bool {
        true
    }

    fn load(&mut self, feed: &Feed<'_>, transaction: &mut Transaction) -> std::result::Result<(), Failure> {
        let start = Instant::now();
        let (session, rows) = loop {
            match self.open_session(None, true, feed) {
                Err(error) if error.is_contention() && start.elapsed() < LONGEST_CONTENTION => {
                    self.request.wait(5 * FIRST_PAUSE);
                }
                outcome => break outcome?,
            }
        };
        let is_behind = session.position.lsn < session.end_of_log.0;
        for followed in &session.position.datasets {
            if let Some(reason) = followed.gap.as_deref().or(is_behind.then_some(stream::CATCHING_UP)) {
                feed.mark_stale(&followed.name, reason)?;
            }
        }
        *transaction = std::mem::take(transaction).then(rows);
        self.session = Some(session);
        Ok(())
    }

    fn follow(&mut self, feed: &Feed<'_>) -> std::result::Result<(), Failure> {
        let outcome = self.keep_following(feed);
        if self.request.is_stopped() {
            return Ok(());
        }
        // There is no telling how long it will fail, and the server would keep its log for all that time.
        if let Some(Some(position)) = self.stored.first()
            && self.request.is_durable()
            && position.can_be_loaded_again()
        {
            let freed = Client::connect_to_finish(&self.address)
                .and_then(|mut client| release::free(&mut client, position));
            if let Err(error) = freed {
                self.request.warn(format_args!("the slot `{}` could not be dropped: {error}", position.slot));
            }
        }
        Ok(outcome?)
    }
}

impl Follower {
    pub fn new(address: Address, request: Request) -> Result<Follower> {
        let stored = request
            .datasets()
            .iter()
            .map(|dataset| Position::read(dataset.position()))
            .collect::<Result<_>>()?;
        Ok(Follower { address, request, stored, session: None })
    }

    /// Connects, and returns a session with the transaction that brings the datasets to its position.
    ///
    /// It carries on from the stored position if `may_resume` is set and nothing has changed. Otherwise it takes a
    /// new snapshot.
    fn open_session(
        &self,
        slot_owner: Option<&mut Client>,
        may_resume: bool,
        feed: &Feed<'_>,
    ) -> Result<(Session, Transaction)> {
        let mut link = Link::connect(&self.address, &self.request, &self.stored)?;
        if may_resume
            && let [Some(position), others @ ..] = &self.stored[..]
            && others.iter().all(|other| other.as_ref() == Some(position))
            && link.can_resume(position)?
        {
            return Ok((Session::resume(link, position)?, Transaction::new()));
        }
        snapshot::take(link, &self.request, Past { stored: &self.stored, slot_owner }, feed)
    }

    /// Runs one session after another, until it is stopped or meets a failure that will not pass.
    fn keep_following(&mut self, feed: &Feed<'_>) -> Result<()> {
        let mut session = self.session.take().expect("it has been loaded");
        let mut pause = FIRST_PAUSE;
        loop {
            let start = Instant::now();
            let outcome = self.stream(session, feed);
            if start.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            session = match outcome {
                _ if self.request.is_stopped() => return Ok(()),
                Ok((end, replication)) => {
                    self.mark_stale(NEW_SNAPSHOT, feed)?;
                    let kept = self.keep_if_needed(replication);
                    match (self.reopen(false, kept, &mut pause, feed), end) {
                        (Err(_), End::Refused(refusal)) => return Err(refusal),
                        (outcome, _) => outcome?,
                    }
                }
                Err(error) if error.is_loss_of_changes() => {
                    self.wait_after(&error, &mut pause, feed)?;
                    self.reopen(false, None, &mut pause, feed)?
                }
                Err(error) if error.is_transient() => {
                    self.wait_after(&error, &mut pause, feed)?;
                    self.reopen(true, None, &mut pause, feed)?
                }
                Err(error) => return Err(error),
            };
        }
    }

    /// Runs a session until it ends, and records the last position that it committed.
    fn stream(&mut self, mut session: Session, feed: &Feed<'_>) -> Result<(End, Replication)> {
        let mut stored = session.position.clone();
        let outcome =
            session.finish_handover().and_then(|()| stream::run(session, &mut stored, &self.request, feed));
        self.stored.fill(Some(stored));
        outcome
    }

    /// Keeps a temporary slot for a dataset that takes inserts only, which must catch up from it to the next snapshot.
    fn keep_if_needed(&self, mut replication: Replication) -> Option<Replication> {
        let datasets = self.request.datasets();
        if self.request.is_durable()
            || !datasets.iter().any(|dataset| dataset.declaration().takes_inserts_only())
        {
            return None;
        }
        replication.client.end_replication().ok()?;
        Some(replication)
    }

    /// Opens the next session, and commits its snapshot if it has one.
    fn reopen(
        &self,
        may_resume: bool,
        mut kept: Option<Replication>,
        pause: &mut Duration,
        feed: &Feed<'_>,
    ) -> Result<Session> {
        let mut first_refused = None;
        loop {
            // A kept connection that has been lost has taken its temporary slot with it.
            if let Some(replication) = &mut kept
                && replication.client.execute("select").is_err()
            {
                kept = None;
            }
            let slot_owner = kept.as_mut().map(|kept| &mut kept.client);
            match self.open_session(slot_owner, may_resume, feed) {
                Ok((session, rows)) => {
                    feed.commit(rows)?;
                    return Ok(session);
                }
                Err(error) if self.request.is_stopped() => return Err(error),
                Err(Error::Altered) => _ = self.request.wait(FIRST_PAUSE),
                Err(error) if error.is_transient() => self.wait_after(&error, pause, feed)?,
                Err(error) => {
                    let refused_since = first_refused.get_or_insert_with(Instant::now);
                    if refused_since.elapsed() >= GRACE {
                        return Err(error);
                    }
                    self.mark_stale(&error.to_string(), feed)?;
                    self.request.wait(GRACE / 4);
                }
            }
        }
    }

    /// Says why it is cut off, and waits, for longer each time.
    fn wait_after(&self, error: &Error, pause: &mut Duration, feed: &Feed<'_>) -> Result<()> {
        self.mark_stale(&error.to_string(), feed)?;
        if *pause < LONGEST_PAUSE {
            self.request.warn(format_args!("{error}; connecting again"));
        }
        self.request.wait(*pause);
        *pause = LONGEST_PAUSE.min(2 * *pause);
        Ok(())
    }

    fn mark_stale(&self, reason: &str, feed: &Feed<'_>) -> Result<()> {
        match self.stored.first() {
            Some(Some(position)) => stream::mark(position, Some(reason), feed),
            _ => Ok(()),
        }
    }
}
