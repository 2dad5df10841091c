//! Looks at the catalog every second, on a thread of its own, so that a change shows even if no row follows it.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use tallyflow::source::Request;

use super::fingerprint::{Fingerprint, Verdict};
use super::plan::Plan;
use super::position::Position;
use super::publication::{Guard, Publication};
use super::server::Server;
use super::slot;
use crate::postgres::error::{Error, Result};

const INTERVAL: Duration = Duration::from_secs(1);

/// The size of a page of the log.
const PAGE: u64 = 8 << 10;
/// How far before a page's end a record that crosses it is taken to start.
const LONG_RECORD: u64 = 1 << 20;

/// What one look at the catalog has found.
pub(super) enum Observation {
    /// At this time, the log ended at `lsn` and the tables were as planned.
    Unchanged { time: Instant, lsn: u64, fingerprints: Vec<Fingerprint> },
    /// The datasets cannot simply go on.
    Changed,
}

struct Watcher {
    server: Server,
    guard: Option<Guard>,
    position: Position,
    request: Request,
    /// Which transactions had ended at the last look.
    transactions: String,
}

/// Starts the watcher's thread. It ends after a change or a failure, or once the receiver has been dropped.
pub(super) fn start(
    server: Server,
    guard: Option<Guard>,
    position: &Position,
    request: &Request,
) -> Result<Receiver<Result<Observation>>> {
    let watcher = Watcher {
        server,
        guard,
        position: position.clone(),
        request: request.clone(),
        transactions: String::new(),
    };
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new().name("tallyflow catalog".into());
    thread.spawn(move || watcher.run(&sender)).map_err(Error::new)?;
    Ok(receiver)
}

impl Watcher {
    fn run(mut self, sender: &Sender<Result<Observation>>) {
        loop {
            let observation = self.look();
            let goes_on = matches!(observation, Ok(Observation::Unchanged { .. }));
            if sender.send(observation).is_err() || !goes_on || !self.request.wait(INTERVAL) {
                return;
            }
        }
    }

    fn look(&mut self) -> Result<Observation> {
        let mut lsn = self.server.end_of_log()?;
        // The log may have been flushed to the middle of a record, which the stream cannot reach until the rest follows.
        if lsn.is_multiple_of(PAGE) {
            lsn = lsn.saturating_sub(LONG_RECORD);
        }
        // The catalog is as it was unless a transaction has ended.
        let [transactions] = self.server.client.row("select pg_current_snapshot()", &[])?;
        if transactions != self.transactions && !self.are_tables_the_same()? {
            return Ok(Observation::Changed);
        }
        self.transactions = transactions;
        if let Some(guard) = &mut self.guard {
            guard.keep_running(&mut self.server, &self.request)?;
        }
        match slot::drop_idle(&mut self.server.client, &self.position.replaces) {
            Ok(()) => self.position.replaces.clear(),
            Err(error) if error.is_contention() => {}
            Err(error) => return Err(error),
        }
        let fingerprints =
            self.position.datasets.iter().map(|followed| followed.fingerprint.clone()).collect();
        Ok(Observation::Unchanged { time: Instant::now(), lsn, fingerprints })
    }

    fn are_tables_the_same(&mut self) -> Result<bool> {
        for followed in &mut self.position.datasets {
            let dataset = self.request.datasets().iter().find(|dataset| dataset.name() == followed.name);
            let dataset = dataset.expect("the position is this request's");
            let plan = match Plan::make(&mut self.server, dataset, followed.has_old_forms) {
                Ok(plan) => plan,
                Err(error) if error.is_transient() => return Err(error),
                Err(_) => return Ok(false),
            };
            match Publication::find(&mut self.server, &followed.publication, &plan.table)? {
                // What does not matter by itself is kept up to date, so as not to be mistaken for part of a later change.
                Some(found) if followed.fingerprint.judge(&plan, Some(&found)) == Verdict::Same => {
                    followed.fingerprint = Fingerprint::of(&plan, &found);
                }
                _ => return Ok(false),
            }
        }
        Ok(true)
    }
}
