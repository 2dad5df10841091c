//! Follows sources, each on a thread of its own. One that fails leaves its datasets stale, and is tried again.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::loading::{Loading, OpenReader};
use crate::api::Engine;
use crate::api::host::sealed::Run;
use crate::api::intake::table::Delegation;
use crate::connector::{Cancel, Feed, Notice, Request, Source};
use crate::data::{Code, Error, Result, Transaction};
use crate::runtime::NOT_FOLLOWED;

/// The first wait before a source is tried again, and the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A source that has run for this long has got over its last failure.
const RECOVERY: Duration = Duration::from_secs(20);

/// The sources that are being followed. Dropping it stops them, and waits until they have let go of the engine.
/// Their datasets are then [stale](crate::Stale).
#[derive(Debug)]
#[must_use = "the sources stop when this is dropped"]
pub struct Following {
    cancel: Cancel,
    threads: Vec<JoinHandle<()>>,
}

/// How things stand with a source when its thread starts, or starts over.
pub(super) enum SourceState {
    Open(OpenReader),
    Failed(Request, Arc<dyn Source>, Error),
}

impl Following {
    pub(super) fn start(engine: &Engine, starts: Vec<SourceState>, cancel: Cancel) -> Result<Following> {
        let mut following = Following { cancel, threads: Vec::new() };
        for start in starts {
            let (SourceState::Open(OpenReader { request, source, .. })
            | SourceState::Failed(request, source, _)) = &start;
            let supervisor = Supervisor {
                engine: engine.clone(),
                request: request.clone(),
                source: Arc::clone(source),
                pause: FIRST_PAUSE,
                last_failure: None,
            };
            if let SourceState::Failed(.., error) = &start {
                supervisor.set_stale(Some(supervisor.reason(error)))?;
            }
            let thread = std::thread::Builder::new().name("tallyflow source".into());
            let thread = thread
                .spawn(move || supervisor.run(start))
                .map_err(|cause| Error::new(Code::Stopped, format!("cannot start a source: {cause}")))?;
            following.threads.push(thread);
        }
        Ok(following)
    }

    /// Whether any source may still have changes to give. One that has failed may, as it is tried again.
    pub fn is_running(&self) -> bool {
        self.threads.iter().any(|thread| !thread.is_finished())
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.cancel.cancel();
        for thread in self.threads.drain(..) {
            _ = thread.join();
        }
    }
}

/// Follows one source on its own thread, and tries it again whenever it fails.
struct Supervisor {
    engine: Engine,
    request: Request,
    source: Arc<dyn Source>,
    /// How long it waits after the next failure.
    pause: Duration,
    /// What the host was last told, which it is not told again at every try.
    last_failure: Option<String>,
}

impl Supervisor {
    fn run(mut self, start: SourceState) {
        let mut next = match start {
            SourceState::Open(open) => Some(open),
            SourceState::Failed(.., error) => self.reopen(error),
        };
        while let Some(mut open) = next {
            let started = Instant::now();
            let outcome = self.follow(&mut open);
            if self.request.is_stopped() {
                break;
            }
            // A source that ends by itself has given all that it has.
            let Err(error) = outcome else { return };
            if started.elapsed() > RECOVERY {
                self.pause = FIRST_PAUSE;
                self.last_failure = None;
            }
            next = self.recover(open, error);
        }
        _ = self.set_stale(Some(NOT_FOLLOWED.into()));
    }

    fn follow(&self, open: &mut OpenReader) -> Result<()> {
        let feed = Feed::new(&self.engine, &open.request);
        feed.take_over_stale(&std::mem::take(&mut open.stale));
        open.request.guard(|| open.reader.follow(&feed))
    }

    /// Tries until the source can be followed again. It gives up only if it is stopped, or the engine is.
    fn recover(&mut self, failed: OpenReader, error: Error) -> Option<OpenReader> {
        // Opening it again would give any rows twice that came with no position, so then the same reader goes on.
        let datasets = self.request.names();
        let has_unplaced_rows = self.engine.host.run(move |engine| {
            let mut standings = datasets.iter().map(|name| engine.standing(name));
            Ok(standings.any(|standing| standing.has_rows && standing.position.is_none()))
        });
        if has_unplaced_rows.unwrap_or(false) {
            self.wait_after(error)?;
            self.set_stale(None).ok()?;
            return Some(failed);
        }
        // It may hold what the next reader needs, such as a slot.
        drop(failed);
        self.reopen(error)
    }

    fn reopen(&mut self, mut error: Error) -> Option<OpenReader> {
        loop {
            self.wait_after(error)?;
            match self.reload() {
                Ok(open) => return open,
                Err(_) if self.request.is_stopped() => return None,
                Err(next) => error = next,
            }
        }
    }

    fn reload(&self) -> Result<Option<OpenReader>> {
        let language = self.engine.host_language()?;
        let mut loading = Loading::new(&self.engine, language, Transaction::new(), Delegation::Off);
        let open = loading.add(self.request.clone(), Arc::clone(&self.source))?;
        // A refusal is worded as it is while the source is followed.
        self.request.guard(|| Ok(loading.commit(&self.request.context)?))?;
        Ok(open)
    }

    /// A failure's message, without the name of the source.
    fn reason(&self, error: &Error) -> String {
        error.message().strip_prefix(&format!("{}: ", self.request)).unwrap_or(error.message()).into()
    }

    /// Reports a failure, and waits. It gives `None` if there is to be no other try.
    fn wait_after(&mut self, error: Error) -> Option<()> {
        let message = error.to_string();
        let is_engine_running = self.set_stale(Some(self.reason(&error))).is_ok();
        if self.last_failure.as_ref() != Some(&message) {
            self.last_failure = Some(message);
            (self.request.context.notify)(Notice::Stopped(error));
        }
        let goes_on = is_engine_running && self.request.wait(self.pause);
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        goes_on.then_some(())
    }

    fn set_stale(&self, reason: Option<String>) -> Result<()> {
        let datasets = self.request.names();
        self.engine.host.run(move |engine| engine.set_stale(&datasets, reason.as_deref()))
    }
}
