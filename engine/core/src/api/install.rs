//! An install whose views are being built.

use std::fmt;
use std::time::{Duration, Instant};

use crate::api::host::{Host, Threaded};
use crate::connector::Cancel;
use crate::data::{Code, Error, Result};
use crate::runtime::{Ticket, Wakeup};

/// An install that has been accepted. [`Engine::start_install`](crate::Engine::start_install) gives it.
///
/// Dropping it before its views are ready cancels the install, unless it has been [detached](Install::detach).
///
/// ```
/// # use std::time::Duration;
/// # let engine = tallyflow::Engine::builder().build()?;
/// # let pipeline = tallyflow::Pipeline::from_yaml("from: sales")?;
/// let install = engine.start_install(&pipeline)?;
/// while !install.wait_timeout(Duration::from_secs(1))? {
///     println!("{:.0}%", 100.0 * install.progress());
/// }
/// assert_eq!(install.progress(), 1.0);
/// # Ok::<(), tallyflow::Error>(())
/// ```
#[must_use = "dropping it cancels the install"]
pub struct Install<H: Host = Threaded> {
    host: H,
    ticket: Ticket,
    /// Whether it had ended, and was on disk, by the time that it was accepted.
    has_ended: bool,
}

impl<H: Host> Install<H> {
    pub(crate) fn new(host: H, ticket: Ticket, has_ended: bool) -> Self {
        Install { host, ticket, has_ended }
    }

    /// About how much of the work has been done, from 0 to 1.
    pub fn progress(&self) -> f64 {
        self.ticket.progress()
    }

    /// Waits until its views are ready.
    pub fn wait(self) -> Result<()> {
        self.wait_timeout(Duration::MAX).map(drop)
    }

    /// Waits likewise, but cancels the install if the signal is given first.
    pub fn wait_unless(self, cancel: &Cancel) -> Result<()> {
        while !self.wait_timeout(Wakeup::PATIENCE)? {
            if cancel.is_given() {
                return Err(Error::new(Code::Cancelled, "the install was cancelled"));
            }
        }
        Ok(())
    }

    /// Waits for at most `timeout`, and returns whether its views are ready. An error means that they never will be.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        if self.has_ended {
            return self.ticket.outcome().transpose().map(|ended| ended.is_some());
        }
        loop {
            // Whatever a job has seen is on disk by the time that it answers.
            let ticket = self.ticket.clone();
            let (outcome, wakeup) = self.host.run(move |engine| Ok((ticket.outcome(), engine.wakeup())))?;
            if let Some(outcome) = outcome {
                return outcome.map(|()| true);
            }
            let Some(left) = timeout.checked_sub(start.elapsed()) else { return Ok(false) };
            self.host.wait(&wakeup, left.min(Wakeup::PATIENCE))?;
        }
    }

    /// Lets the install go on with nobody waiting. If it fails, that is a [warning](crate::EngineBuilder::on_warning).
    pub fn detach(self) {
        self.ticket.detach();
    }
}

impl<H: Host> fmt::Debug for Install<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Install").field("progress", &self.progress()).finish_non_exhaustive()
    }
}
