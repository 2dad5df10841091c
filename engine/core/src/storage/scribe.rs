//! Writes a checkpoint and the journal that starts from it, on a thread of its own unless the engine has none.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::chunks::ChunkWriter;
use super::folder::Folder;
use super::journal::Journal;
use super::manifest::{Chunk, FileId, Manifest};
use crate::data::{Code, Error, Result};
use crate::worker::StateId;

type Job = Box<dyn FnOnce(&mut Draft) -> Result<()> + Send>;

/// What a job is given.
pub(crate) struct Draft {
    pub folder: Folder,
    pub journal: Journal,
    pub state: ChunkWriter,
    pub cache: ChunkWriter,
    /// The chunks that have been written of each state.
    pub chunks: HashMap<StateId, Vec<Chunk>>,
    /// It has its states from the cut on.
    pub manifest: Manifest,
    is_abandoned: Arc<AtomicBool>,
}

impl Draft {
    /// Fails if the draft is no longer wanted. A long job asks now and then.
    pub fn require_wanted(&self) -> Result<()> {
        if self.is_abandoned.load(Ordering::Relaxed) {
            return Err(Error::new(Code::Cancelled, "the draft is no longer wanted"));
        }
        Ok(())
    }
}

/// Does jobs on a draft in order. After one has failed, it does no more.
pub(crate) struct Scribe {
    draft: Arc<Mutex<Result<Draft>>>,
    is_abandoned: Arc<AtomicBool>,
    thread: Option<Thread>,
}

struct Thread {
    jobs: Sender<Job>,
    /// It has a message for each job that has been done.
    done: Receiver<()>,
    unfinished: usize,
    handle: JoinHandle<()>,
}

impl Scribe {
    /// That of the checkpoint with this number. It does each job at once unless it `wants_thread`, and one can be had.
    pub fn new(folder: &Folder, number: u64, wants_thread: bool) -> Result<Scribe> {
        let is_abandoned = Arc::<AtomicBool>::default();
        let draft = Arc::new(Mutex::new(Ok(Draft {
            folder: folder.clone(),
            journal: folder.draft()?,
            state: ChunkWriter::new(FileId::State(number)),
            cache: ChunkWriter::new(FileId::Cache(number)),
            chunks: HashMap::new(),
            manifest: Manifest { number, ..Manifest::default() },
            is_abandoned: Arc::clone(&is_abandoned),
        })));
        let thread = if wants_thread { Thread::start(Arc::clone(&draft)) } else { None };
        Ok(Scribe { draft, is_abandoned, thread })
    }

    pub fn give(&mut self, job: impl FnOnce(&mut Draft) -> Result<()> + Send + 'static) {
        match &mut self.thread {
            Some(thread) => thread.unfinished += usize::from(thread.jobs.send(Box::new(job)).is_ok()),
            None => run(&self.draft, Box::new(job)),
        }
    }

    /// Waits very briefly until at most so many jobs are unfinished, and returns whether they are.
    pub fn has_at_most(&mut self, jobs: usize) -> bool {
        let Some(thread) = &mut self.thread else { return true };
        while thread.unfinished > jobs && thread.done.recv_timeout(Duration::from_micros(200)).is_ok() {
            thread.unfinished -= 1;
        }
        thread.unfinished <= jobs
    }

    /// Whether a job has failed, as far as can be told without waiting.
    pub fn has_failed(&self) -> bool {
        self.draft.try_lock().is_ok_and(|draft| draft.is_err())
    }

    /// Gives up the draft, or the error of the job that failed. No job may be unfinished.
    pub fn take(&mut self) -> Result<Draft> {
        let taken = Err(Error::new(Code::Cancelled, "the draft has been taken"));
        let mut draft = self.draft.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *draft, taken)
    }
}

impl Thread {
    fn start(draft: Arc<Mutex<Result<Draft>>>) -> Option<Thread> {
        let (jobs, inbox) = crossbeam_channel::unbounded();
        let (finished, done) = crossbeam_channel::unbounded();
        let work = move || {
            for job in inbox {
                run(&draft, job);
                _ = finished.send(());
            }
        };
        let handle = std::thread::Builder::new().name("tallyflow checkpoint".into()).spawn(work).ok()?;
        Some(Thread { jobs, done, unfinished: 0, handle })
    }
}

fn run(draft: &Mutex<Result<Draft>>, job: Job) {
    let mut state = draft.lock().unwrap_or_else(PoisonError::into_inner);
    if let Ok(draft) = &mut *state
        && let Err(error) = draft.require_wanted().and_then(|()| job(draft))
    {
        *state = Err(error);
    }
}

impl Drop for Scribe {
    fn drop(&mut self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
        if let Some(Thread { jobs, handle, .. }) = self.thread.take() {
            drop(jobs);
            _ = handle.join();
        }
    }
}
