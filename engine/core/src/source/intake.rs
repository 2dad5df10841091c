//! Opens a pipeline's sources, loads them as one transaction, and follows them.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use super::database::Reading;
use super::request::Context;
use super::{Binding, Feed, Notice, Opened, Reader, Request, Source};
use crate::extend::Language;
use crate::runtime::Delegated;
use crate::{Cancel, Code, Engine, Error, Host, Pipeline, Result, Threaded, Transaction};

/// Takes in the data of a pipeline's sources. [`Engine::intake`] starts one.
///
/// Each way of doing so takes a transaction of other data, which is applied after the sources' rows and with them.
#[must_use]
pub struct Intake<'a, H: Host = Threaded> {
    engine: &'a Engine<H>,
    pipeline: &'a Pipeline,
    context: Context,
}

/// The sources that are being followed. Dropping it stops them, and waits until they have let go of the engine.
#[derive(Debug)]
#[must_use = "the sources stop when this is dropped"]
pub struct Following {
    cancel: Cancel,
    threads: Vec<JoinHandle<()>>,
}

/// How far databases may be left to do a view's work.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delegation {
    Off,
    On,
    /// It is worked out, and nothing is read.
    Planned,
}

#[derive(Default)]
struct Loaded {
    transaction: Transaction,
    readers: Vec<(Request, Box<dyn Reader>)>,
    delegated: Vec<Delegated>,
}

impl<'a, H: Host> Intake<'a, H> {
    pub(crate) fn new(engine: &'a Engine<H>, pipeline: &'a Pipeline) -> Self {
        let context = Context {
            folder: PathBuf::new(),
            notify: Arc::new(drop),
            cancel: Cancel::new(),
            follows: false,
            is_durable: false,
        };
        Intake { engine, pipeline, context }
    }

    /// The folder that paths in the document are relative to, in place of the current one.
    pub fn relative_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.context.folder = folder.into();
        self
    }

    /// Has the sources' warnings, progress and failures go to this function, on any thread.
    pub fn on_notice(mut self, notify: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        self.context.notify = Arc::new(notify);
        self
    }

    /// Has the sources stop on this signal.
    pub fn cancel(mut self, cancel: &Cancel) -> Self {
        self.context.cancel = cancel.clone();
        self
    }

    /// Reads every source, commits all that as one transaction, and returns the version. A source that a durable
    /// engine has read before gives only what is new, and if nothing is, no version is taken.
    pub fn load(mut self, data: Transaction) -> Result<u64> {
        let loaded = self.read(data, Delegation::Off)?;
        self.commit(loaded.transaction)
    }

    /// As [`Intake::load`], for a run after which nothing will change. Databases do what they can of the views' work,
    /// and no dataset keeps its rows. Unless it is durable, the engine can afterwards only be read.
    pub fn once(self, data: Transaction) -> Result<u64> {
        self.seal(data, Delegation::On)
    }

    /// As [`Intake::once`], but it only asks databases about their tables, so that [`Engine::explain`] says what they would do.
    pub fn plan(self) -> Result<()> {
        self.seal(Transaction::new(), Delegation::Planned).map(drop)
    }

    fn seal(mut self, data: Transaction, delegation: Delegation) -> Result<u64> {
        if delegation == Delegation::On && self.engine.host.run(|engine| Ok(engine.is_durable()))? {
            return self.load(data);
        }
        let Loaded { transaction, delegated, .. } = self.read(data, delegation)?;
        self.engine.host.run(|engine| engine.run_once(transaction, delegated))
    }

    fn commit(&self, transaction: Transaction) -> Result<u64> {
        let is_news = !transaction.draft().is_idle();
        self.engine.host.run(move |engine| {
            if is_news || engine.version() == 0 { engine.commit(transaction) } else { Ok(engine.version()) }
        })
    }

    fn requests(&self, language: &Language) -> Result<Vec<(Request, Arc<dyn Source>)>> {
        let mut requests = Vec::<(Request, Arc<dyn Source>)>::new();
        for dataset in &self.pipeline.datasets {
            let Some((kind, source)) = language.sources.find(dataset)? else { continue };
            let binding = Binding::new(dataset)?;
            let is_alike = |request: &Request| {
                request.kind == kind.value && binding.option(&kind.value) == Some(request.target())
            };
            match requests.iter_mut().find(|(request, _)| source.shares_targets() && is_alike(request)) {
                Some((request, _)) => request.datasets.push(binding),
                None => {
                    requests.push((Request::new(&kind.value, binding, &self.context), Arc::clone(source)))
                }
            }
        }
        Ok(requests)
    }

    fn read(&mut self, data: Transaction, delegation: Delegation) -> Result<Loaded> {
        let language;
        (language, self.context.is_durable) =
            self.engine.host.run(|engine| Ok((engine.language().clone(), engine.is_durable())))?;
        let mut loaded = Loaded::default();
        for (mut request, source) in
            self.requests(&language).map_err(|error| error.located_in(&self.pipeline.document))?
        {
            request.position = self.engine.position(&request.producer())?;
            match request.guard(|| source.open(request.clone()))? {
                Opened::Reader(_) if delegation == Delegation::Planned => {}
                Opened::Reader(mut reader) => {
                    request.guard(|| reader.load(&Feed(self.engine), &mut loaded.transaction))?;
                    loaded.readers.push((request, reader));
                }
                Opened::Database(_) if request.position.is_some() => {
                    request.warn("it was read before, so its rows stay as they were stored")
                }
                Opened::Database(mut database) => {
                    for dataset in &request.datasets {
                        let (name, is_alone) =
                            (dataset.name().to_owned(), data.datasets().all(|name| name != dataset.name()));
                        let view = self.engine.host.run(move |engine| Ok(engine.sole_reader(&name)))?;
                        let view = view.filter(|_| is_alone && delegation != Delegation::Off);
                        let reading = Reading {
                            database: &mut *database,
                            request: &request,
                            dataset,
                            language: &language,
                            delegation,
                        };
                        loaded.delegated.extend(
                            request.guard(|| reading.read(view.as_deref(), &mut loaded.transaction))?,
                        );
                    }
                    loaded.transaction = request.remember(loaded.transaction, true);
                }
            }
        }
        loaded.transaction = loaded.transaction.then(data);
        Ok(loaded)
    }
}

impl Intake<'_> {
    /// As [`Intake::load`], and then keeps committing the sources' changes, each on a thread of its own.
    pub fn follow(mut self, data: Transaction) -> Result<Following> {
        self.context.follows = true;
        let Loaded { transaction, readers, .. } = self.read(data, Delegation::Off)?;
        self.commit(transaction)?;
        let mut following = Following { cancel: self.context.cancel.clone(), threads: Vec::new() };
        for (request, mut reader) in readers {
            let engine = self.engine.clone();
            let follow = move || match request.guard(|| reader.follow(&Feed(&engine))) {
                Err(error) if !request.is_stopped() => (request.context.notify)(Notice::Stopped(error)),
                _ => {}
            };
            let thread = std::thread::Builder::new().name("tallyflow source".into()).spawn(follow);
            following.threads.push(
                thread
                    .map_err(|cause| Error::new(Code::Stopped, format!("cannot start a source: {cause}")))?,
            );
        }
        Ok(following)
    }
}

impl Following {
    /// Whether any source may still have changes to give.
    pub fn is_running(&self) -> bool {
        self.threads.iter().any(|thread| !thread.is_finished())
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.cancel.cancel();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
