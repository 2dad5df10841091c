//! Commits the server's transactions as they come, and says whether the datasets are up to date.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use postgres_protocol::message::frontend::CopyData;
use tallyflow::Transaction;
use tallyflow::source::{Feed, Request};

use super::changes::{self, Changes};
use super::decoder::{Decoded, Decoder, Route};
use super::link::{Link, Replication};
use super::pgoutput::{self, Commit, Packet};
use super::plan::Plan;
use super::position::Position;
use super::server::PATIENCE;
use super::session::Session;
use super::watch::{self, Observation};
use super::{catch_up, slot};
use crate::postgres::connection::Client;
use crate::postgres::error::{Error, Result};

/// How often the server is told the position.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The datasets are stale unless they are known to have all that was committed this long ago.
const LONGEST_LAG: Duration = Duration::from_secs(5);

/// Why the datasets need a new snapshot.
pub(super) enum End {
    Changed,
    /// One of them has refused a change. The row may have been corrected since.
    Refused(Error),
}

struct Stream<'a> {
    request: &'a Request,
    feed: &'a Feed<'a>,
    plans: &'a [Plan],
    /// The position that the engine has.
    stored: &'a mut Position,
    /// The stored position, or a later one up to which there was nothing for the datasets.
    reached: Position,
    /// Ends of the log that have not been reached yet, with the times when they were seen.
    ahead: VecDeque<(u64, Instant)>,
    /// The latest time up to which the datasets are known to have everything.
    complete_at: Option<Instant>,
    /// Whether the engine was last told that the datasets are current, or `None` if it must be told anew.
    is_current: Option<bool>,
}

/// Follows from a session's position, and keeps `stored` as the one that was last committed.
pub(super) fn run(
    session: Session,
    stored: &mut Position,
    request: &Request,
    feed: &Feed<'_>,
) -> Result<(End, Replication)> {
    let Session { link: Link { mut replication, server, guard, plans, .. }, position, end_of_log, .. } =
        session;
    replication.client.patience = PATIENCE;
    slot::start_replication(&mut replication.client, &position)?;
    let observations = watch::start(server, guard, &position, request)?;
    let mut stream = Stream {
        request,
        feed,
        plans: &plans,
        stored,
        reached: position,
        ahead: VecDeque::from([end_of_log]),
        complete_at: None,
        is_current: None,
    };
    let end = stream.run(&mut replication.client, &observations)?;
    Ok((end, replication))
}

/// Marks each dataset stale if it has a gap or there is a `reason`, and otherwise current.
pub(super) fn mark(position: &Position, reason: Option<&str>, feed: &Feed<'_>) -> Result<()> {
    for followed in &position.datasets {
        match followed.gap.as_deref().or(reason) {
            Some(reason) => feed.mark_stale(&followed.name, reason)?,
            None => feed.mark_current(&followed.name)?,
        }
    }
    Ok(())
}

pub(super) const CATCHING_UP: &str = "it is catching up with the server";

impl Stream<'_> {
    fn run(&mut self, replication: &mut Client, observations: &Receiver<Result<Observation>>) -> Result<End> {
        let mut decoder = Decoder::new(self.plans.iter().map(Route::whole).collect(), self.request.budget());
        let mut next_heartbeat = Instant::now();
        loop {
            if !self.take_observations(observations)? {
                return Ok(End::Changed);
            }
            self.report_lag()?;
            if Instant::now() >= next_heartbeat {
                self.confirm(replication)?;
                next_heartbeat = Instant::now() + HEARTBEAT;
            }
            let body = match replication.receive()? {
                Some((b'd', body)) => body,
                Some(_) => return Err(Error::lost("the server ended the replication")),
                None => continue,
            };
            match Packet::parse(&body)? {
                Packet::Keepalive { lsn, wants_answer } => {
                    if !decoder.is_in_transaction() {
                        self.reached.lsn = self.reached.lsn.max(lsn);
                    }
                    if wants_answer {
                        next_heartbeat = Instant::now();
                    }
                }
                Packet::Message(message) => {
                    if let Some((commit, decoded)) = decoder.take(message)?
                        && let Some(end) = self.apply(commit, decoded)?
                    {
                        return Ok(end);
                    }
                }
            }
        }
    }

    /// Takes in what the watcher has seen, and returns whether the tables are still as planned.
    fn take_observations(&mut self, observations: &Receiver<Result<Observation>>) -> Result<bool> {
        loop {
            match observations.try_recv() {
                Ok(Ok(Observation::Unchanged { time, lsn, fingerprints })) => {
                    self.ahead.push_back((lsn, time));
                    for (followed, fingerprint) in self.reached.datasets.iter_mut().zip(fingerprints) {
                        followed.fingerprint = fingerprint;
                    }
                }
                Ok(Ok(Observation::Changed)) => return Ok(false),
                Ok(Err(error)) => return Err(error),
                Err(TryRecvError::Empty) => return Ok(true),
                Err(TryRecvError::Disconnected) => return Err(Error::new("it was stopped")),
            }
        }
    }

    /// Marks the datasets stale or current, by how lately they are known to have had every change.
    fn report_lag(&mut self) -> Result<()> {
        while let Some((_, time)) = self.ahead.pop_front_if(|(lsn, _)| *lsn <= self.reached.lsn) {
            self.complete_at = Some(time);
        }
        let is_current = self.complete_at.is_some_and(|time| time.elapsed() < LONGEST_LAG);
        if self.is_current != Some(is_current) {
            let reason =
                if self.ahead.is_empty() { "the server has not answered lately" } else { CATCHING_UP };
            mark(&self.reached, (!is_current).then_some(reason), self.feed)?;
            self.is_current = Some(is_current);
        }
        Ok(())
    }

    /// Tells the server how far the engine has stored. Without this, writes to other tables would pile up behind the slot.
    fn confirm(&mut self, replication: &mut Client) -> Result<()> {
        if self.reached.lsn > self.stored.lsn {
            self.commit(&Changes::default())?;
        }
        let status = CopyData::new(bytes::Bytes::from(pgoutput::status(self.stored.lsn)))?;
        replication.send(|out| {
            status.write(out);
            Ok(())
        })
    }

    /// Commits some changes with the position that has been reached.
    fn commit(&mut self, changes: &Changes) -> tallyflow::Result<()> {
        // A temporary slot cannot be gone back to, so there is no use in its position.
        let start = if self.request.is_durable() {
            self.reached.to_transaction(self.request)
        } else {
            Transaction::new()
        };
        self.feed.commit(changes.add_to(start.within(self.request.budget()))?)?;
        self.stored.clone_from(&self.reached);
        Ok(())
    }

    /// Commits one of the server's transactions as one version, unless it shows that a new snapshot is needed.
    fn apply(&mut self, commit: Commit, decoded: Decoded) -> Result<Option<End>> {
        let Decoded { mut changes, has_changes, has_unrouted_changes, mismatched, truncated } = decoded;
        // The follower's own publications have no other tables, so an unrouted change is of a new partition.
        let has_new_partition =
            has_unrouted_changes && self.plans.iter().all(|plan| plan.publication.is_none());
        if has_new_partition || !mismatched.is_empty() {
            return Ok(Some(End::Changed));
        }
        self.reached.lsn = commit.end;
        if has_changes {
            self.reached.last = Some(commit);
        }
        if !truncated.is_empty() {
            for followed in
                self.reached.datasets.iter_mut().filter(|followed| truncated.contains(&followed.name))
            {
                catch_up::note_gap(&mut followed.gap, &followed.name, catch_up::TRUNCATED, self.request);
            }
            self.is_current = None;
        }
        if changes.is_empty() {
            return Ok(None);
        }

        changes.complete(self.feed)?;
        match self.commit(&changes) {
            Ok(()) => return Ok(None),
            Err(error) if changes::is_engine_failure(&error) => return Err(error.into()),
            Err(_) => {}
        }
        // Some change was refused. The rest are committed without it, if its dataset skips bad records.
        for refusal in changes.remove_refused(self.feed)? {
            let dataset = &refusal.dataset;
            let end = pgoutput::format_lsn(commit.end);
            let message =
                format!("a change to `{dataset}` in the transaction that ends at {end}: {}", refusal.cause);
            if let Err(failure) = self.request.bad_record(dataset, message) {
                let can_be_loaded_again =
                    self.plans.iter().any(|plan| plan.name() == dataset && !plan.takes_inserts_only());
                return if can_be_loaded_again {
                    Ok(Some(End::Refused(failure.into())))
                } else {
                    Err(failure.into())
                };
            }
        }
        self.commit(&changes)?;
        Ok(None)
    }
}
