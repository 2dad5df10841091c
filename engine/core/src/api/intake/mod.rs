//! Opens a pipeline's sources, loads them as one transaction, and follows them.

mod following;
mod loading;
mod port;
mod table;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::following::Following;
use self::following::SourceState;
use self::loading::Loading;
use self::table::Delegation;
use crate::api::{Engine, Host, Threaded};
use crate::connector::{Binding, Cancel, Context, Notice, Request, Source};
use crate::data::{Budget, Result, Transaction};

use crate::front::document::Pipeline;

/// Takes in the data of a pipeline's sources. [`Engine::intake`] starts one.
///
/// Each way of doing so takes a transaction of other data, which is applied after the sources' rows and with them.
#[must_use]
pub struct Intake<'a, H: Host = Threaded> {
    engine: &'a Engine<H>,
    pipeline: &'a Pipeline,
    context: Context,
    starts_stale: bool,
}

impl<H: Host> Engine<H> {
    /// Starts to take in the data of an installed pipeline's [sources](crate::source).
    pub fn intake<'a>(&'a self, pipeline: &'a Pipeline) -> Intake<'a, H> {
        let context = Context { budget: self.budget.clone(), ..Context::default() };
        Intake { engine: self, pipeline, context, starts_stale: false }
    }

    /// The memory that all input shares on its way here. A host that reads input of its own can draw on it too.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }
}

impl<'a, H: Host> Intake<'a, H> {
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
        let (loading, _) = self.read(data, Delegation::Off)?;
        loading.commit(&self.context)
    }

    /// As [`Intake::load`], for a run after which nothing will change. Databases do what they can of the views' work,
    /// and no dataset keeps its rows. Unless it is durable, the engine can afterwards only be read.
    pub fn once(self, data: Transaction) -> Result<u64> {
        self.seal(data, Delegation::On)
    }

    /// As [`Intake::once`], but it only asks databases about their tables, so that [`Engine::explain`] says what
    /// they would do.
    pub fn plan(self) -> Result<()> {
        self.seal(Transaction::new(), Delegation::Planned).map(drop)
    }

    fn seal(mut self, data: Transaction, delegation: Delegation) -> Result<u64> {
        if delegation == Delegation::On && self.engine.host.run(|engine| Ok(engine.is_durable()))? {
            return self.load(data);
        }
        let (loading, _) = self.read(data, delegation)?;
        loading.seal()
    }

    /// Makes a request for each dataset that has a source. Datasets with one target share a request, if the source
    /// allows.
    fn requests(&self) -> Result<Vec<(Request, Arc<dyn Source>)>> {
        let mut requests = Vec::<(Request, Arc<dyn Source>)>::new();
        for dataset in &self.pipeline.datasets {
            let Some((kind, source)) = self.engine.sources.find(dataset)? else { continue };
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

    /// Reads every source. Returns what is to be committed, and the sources that could then be followed.
    fn read(
        &mut self,
        data: Transaction,
        delegation: Delegation,
    ) -> Result<(Loading<'a, H>, Vec<SourceState>)> {
        self.context.is_durable = self.engine.host.run(|engine| Ok(engine.is_durable()))?;
        let language = self.engine.host_language()?;
        let requests = self.requests().map_err(|error| error.located_in(&self.pipeline.document))?;
        let mut loading = Loading::new(self.engine, language, data, delegation);
        for dataset in self.pipeline.datasets.iter().filter(|dataset| !dataset.has_source()) {
            loading.add_plain(dataset.name());
        }
        let mut starts = Vec::new();
        for (request, source) in requests {
            let may_start_stale = self.starts_stale && request.follows() && loading.has_followed(&request)?;
            if !may_start_stale {
                if let Some(open) = loading.add(request, source)? {
                    starts.push(SourceState::Open(open));
                }
                continue;
            }
            match loading.add_or_leave_out(request.clone(), Arc::clone(&source)) {
                Ok(Some(open)) => starts.push(SourceState::Open(open)),
                Ok(None) => {}
                Err(error) if request.is_stopped() => return Err(error),
                Err(error) => starts.push(SourceState::Failed(request, source, error)),
            }
        }
        Ok((loading, starts))
    }
}

impl Intake<'_> {
    /// Has [`Intake::follow`] start even if a source fails that the engine has followed before. Its datasets then stay
    /// [stale](crate::Stale) while it is tried again, as they would after any later failure.
    pub fn start_stale(mut self) -> Self {
        self.starts_stale = true;
        self
    }

    /// As [`Intake::load`], and then keeps committing the sources' changes, each on a thread of its own.
    ///
    /// A source that fails is tried again until it works, and meanwhile its datasets are [stale](crate::Stale).
    pub fn follow(mut self, data: Transaction) -> Result<Following> {
        self.context.follows = true;
        let (loading, starts) = self.read(data, Delegation::Off)?;
        loading.commit(&self.context)?;
        Following::start(self.engine, starts, self.context.cancel.clone())
    }
}
