//! Gives the long jobs their slices.

use std::time::{Duration, Instant};

use super::Coordinator;
use super::builds::Purpose;
use super::pace::Pace;
use super::tasks::{Task, Wakeup};
use crate::data::Result;

/// A new task is given this long at once, so that a small one is done within the call that starts it.
const HEAD_START: Duration = Duration::from_millis(3);

/// How many rows a slice frees.
const FREED_AT_ONCE: usize = 16_384;

impl Coordinator {
    #[inline]
    pub(crate) fn has_tasks(&self) -> bool {
        !self.tasks.queue.is_empty()
    }

    pub(crate) fn wakeup(&self) -> Wakeup {
        self.tasks.wakeup()
    }

    /// Does a slice of the task whose turn it is.
    pub(crate) fn work_on_tasks(&mut self) -> Result<()> {
        let Some(task) = self.tasks.queue.front().cloned() else { return Ok(()) };
        self.tasks.queue.rotate_left(1);
        self.slice(&task).map(drop)
    }

    /// Does what an engine with no thread of its own must do before a call returns. An install gets only a slice,
    /// since its caller may want to watch it or to cancel it.
    pub(crate) fn catch_up_on_tasks(&mut self) -> Result<()> {
        while self.most_in_slice.is_none()
            && let Some(task) = self.tasks.queue.iter().find(|task| !self.is_install(task)).cloned()
        {
            self.finish_task(&task)?;
        }
        self.work_on_tasks()
    }

    fn is_install(&self, task: &Task) -> bool {
        let Task::Build(number) = task else { return false };
        self.builds.pending.get(number).is_some_and(|build| matches!(build.purpose, Purpose::Install { .. }))
    }

    /// Gives a new task its head start.
    pub(super) fn hurry(&mut self, task: &Task) -> Result<()> {
        let start = Instant::now();
        while self.most_in_slice.is_none() && !self.slice(task)? && start.elapsed() < HEAD_START {}
        Ok(())
    }

    pub(super) fn finish_task(&mut self, task: &Task) -> Result<()> {
        while !self.slice(task)? {}
        Ok(())
    }

    /// Does a slice of a task, and returns whether that has ended. If the workers fail, the engine stops.
    fn slice(&mut self, task: &Task) -> Result<bool> {
        let outcome = self.workers.halt().check().and_then(|()| match task {
            Task::Build(number) => self.build_slice(*number),
            Task::Index(view) => self.index_slice(view),
            Task::Gather(number) => self.gather_slice(*number),
            Task::Free => self.workers.free(FREED_AT_ONCE).map(|()| !self.workers.has_garbage()),
            #[cfg(feature = "durable")]
            Task::Checkpoint => self.checkpoint_slice(),
        });
        let has_ended = outcome.map_err(|error| self.fail(error))?;
        if has_ended {
            self.tasks.queue.retain(|other| other != task);
            self.tasks.ring();
        }
        Ok(has_ended)
    }

    /// How many rows a slice at this pace takes on each worker.
    pub(super) fn slice_rows(&self, pace: Pace) -> usize {
        pace.rows().min(self.most_in_slice.unwrap_or(usize::MAX))
    }
}
