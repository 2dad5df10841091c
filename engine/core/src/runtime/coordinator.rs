//! The coordinator's state. Each of the files beside this one adds the methods for one kind of job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use tallyflow_operators::ops::operator::Tick;

use super::builds::Builds;
use super::catalog::Catalog;
#[cfg(feature = "durable")]
use super::checkpointing::{Checkpoint, Opening};
use super::gathering::Gathering;
use super::idempotency::IdempotencyKeys;
use super::stopwatch::Stopwatch;
use super::swelling::Swelling;
use super::system::random;
use super::tasks::Tasks;
use super::warnings::Warnings;
use crate::compile::Planning;
use crate::connector::Registry;
use crate::data::{Error, Result, Value};
use crate::front::capabilities::Capabilities;
use crate::front::document::Definition;
use crate::front::language::Language;
use crate::physical::Plan;
use crate::publish::Outbox;
#[cfg(feature = "durable")]
use crate::storage::store::Store;
use crate::worker::Workers;

/// A read that must go through more rows than this takes them in slices.
const MOST_AT_ONCE: usize = 16_384;

// Public only so that the sealed `Host` trait may name it; the module is not.
pub struct Coordinator {
    pub(super) workers: Workers,
    pub(super) language: Language,
    pub(crate) sources: Registry,
    pub(super) catalog: Catalog,
    pub(crate) outbox: Outbox,
    pub(super) version: u64,
    pub(super) tick: Tick,
    pub(super) builds: Builds,
    /// The large reads that are under way, by their numbers.
    pub(super) gatherings: BTreeMap<u64, Gathering>,
    pub(super) tasks: Tasks,
    /// For tests: the most rows in a slice. No task then gets a head start.
    pub(super) most_in_slice: Option<usize>,
    /// When something that reads have left behind may next be idle, or a suspended view be worth trying again.
    pub(super) next_review: Option<Instant>,
    pub(super) swelling: Swelling,
    /// The memory that it held when it refused the last write for that, unless it has taken one since.
    pub(super) refused_at: Option<usize>,
    /// Whether it is still reading its journal.
    pub(super) is_opening: bool,
    /// How far each producer has got.
    pub(super) positions: BTreeMap<String, Value>,
    pub(super) keys: IdempotencyKeys,
    pub(crate) warnings: Warnings,
    /// The clock on which producers' silences are measured.
    pub(super) stopwatch: Stopwatch,
    /// When a silence may next be long enough to make a producer idle, or to move a dataset's time on.
    pub(super) next_look: Option<Instant>,
    /// If it follows the machine's clock, when it next does.
    pub(super) next_tick: Option<Instant>,
    /// Whether it has a thread of its own, which looks at silences when they are due. Otherwise each commit does.
    pub(crate) has_thread: bool,
    /// Whether it has taken a version since it was started.
    pub(super) has_epoch: bool,
    /// Before the store, so that it has ended when the folder is let go.
    #[cfg(feature = "durable")]
    pub(super) checkpoint: Option<Checkpoint>,
    #[cfg(feature = "durable")]
    pub(super) opening: Option<Opening>,
    #[cfg(feature = "durable")]
    pub(super) store: Option<Store>,
    /// Whether it has stopped with some work not on disk, which must then never be acknowledged.
    #[cfg(feature = "durable")]
    pub(super) has_lost_work: bool,
    /// Whether it has made a one-off run, after which it can only be read.
    pub(super) is_sealed: bool,
    /// Why it takes no more work: it was halted, or what is in memory could not be stored.
    pub(super) failure: Option<Error>,
}

impl Coordinator {
    pub(crate) fn new(workers: Workers, language: Language, planning: Planning) -> Self {
        let planning =
            Planning { is_parallel: workers.size() > 1, is_networked: workers.is_networked(), ..planning };
        Coordinator {
            outbox: Outbox::new(&language.limits, workers.ledger()),
            workers,
            language,
            sources: Registry::default(),
            catalog: Catalog { planning, most_at_once: MOST_AT_ONCE, ..Catalog::default() },
            version: 0,
            tick: 0,
            builds: Builds::default(),
            gatherings: BTreeMap::new(),
            tasks: Tasks::default(),
            most_in_slice: None,
            next_review: None,
            swelling: Swelling::default(),
            refused_at: None,
            is_opening: false,
            positions: BTreeMap::new(),
            keys: IdempotencyKeys::default(),
            warnings: Warnings::default(),
            stopwatch: Stopwatch::start(),
            next_look: None,
            next_tick: None,
            has_thread: false,
            has_epoch: false,
            #[cfg(feature = "durable")]
            store: None,
            #[cfg(feature = "durable")]
            has_lost_work: false,
            #[cfg(feature = "durable")]
            checkpoint: None,
            #[cfg(feature = "durable")]
            opening: None,
            is_sealed: false,
            failure: None,
        }
    }

    /// Has every long job go in slices of at most so many rows, for tests.
    pub(crate) fn set_slice_rows(&mut self, rows: usize) {
        self.most_in_slice = Some(rows);
        self.catalog.most_at_once = rows;
    }

    /// Ends every subscription, and refuses all later work with this error, unless there was an earlier one.
    pub(super) fn fail(&mut self, error: Error) -> Error {
        self.catalog.views.clear();
        self.builds = Builds::default();
        self.gatherings.clear();
        self.tasks.queue.clear();
        self.tasks.ring();
        self.failure.get_or_insert(error).clone()
    }

    pub(crate) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn position(&self, producer: &str) -> Option<Value> {
        self.positions.get(producer).cloned()
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.language.capabilities(self.sources.names())
    }

    pub(crate) fn language(&self) -> &Language {
        &self.language
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.storage_stats().is_some()
    }

    /// Moves to the next version. The first one that this run of the engine takes begins a new epoch.
    #[inline]
    pub(super) fn take_version(&mut self) {
        self.version += 1;
        if !self.has_epoch {
            self.has_epoch = true;
            let id = random();
            self.outbox.log.borrow_mut().begin_epoch(self.version, id);
            self.record_epoch(id);
        }
    }

    /// Refuses a name that is no view's, and otherwise returns whether the view is final.
    pub(crate) fn is_final(&self, name: &str) -> Result<bool> {
        match self.being_installed(name) {
            Some((view, _)) if !self.catalog.views.contains_key(name) => Ok(view.is_final),
            _ => Ok(self.catalog.views[self.find_view(name)?].outflow.is_some()),
        }
    }

    /// The definition that an install is building under a name, with its plan.
    pub(super) fn being_installed(&self, name: &str) -> Option<&(Arc<Definition>, Plan)> {
        self.builds.being_installed().find(|(view, _)| view.name.value == name)
    }

    /// The position of an installed view. One whose first install is under way is refused as being built.
    pub(super) fn find_view(&self, name: &str) -> Result<usize> {
        match self.catalog.views.get_index_of(name) {
            Some(at) => Ok(at),
            None if self.builds.pending.values().any(|build| build.writes(name)) => {
                Err(Error::building(name))
            }
            None => self.catalog.find_view(name),
        }
    }
}
