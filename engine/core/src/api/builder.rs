//! An engine's settings, what its host adds to it, and the ways to start it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tallyflow_operators::ops::operator::Settings;

use crate::api::Engine;
use crate::api::group_commit::OnStop;
use crate::api::host::{Inline, Threaded};
use crate::cluster::Cluster;
use crate::compile::Planning;
use crate::connector::{Cancel, Registry, Source};
use crate::data::{Code, Error, Failure, Limits, Result, Snapshot, Transaction, Value};
use crate::front::document::{self, Pipeline};
use crate::front::extension::{self, Aggregate, Compiler};
use crate::front::language::{Language, Sheets};
use crate::publish::Change;
use crate::runtime::{Coordinator, Warnings};
#[cfg(feature = "durable")]
use crate::storage::{files::FileSystem, files::Native, folder::Folder};
use crate::worker::{Halt, Workers};

/// An engine's settings, and what its host adds to it. [`Engine::builder`] makes one.
///
/// ```
/// # use tallyflow::Engine;
/// let shared = Engine::builder().workers(4).queue(10_000).build()?;
/// let on_this_thread = Engine::builder().build_inline()?;
/// assert_eq!((shared.version()?, on_this_thread.version()?), (0, 0));
/// # Ok::<(), tallyflow::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineBuilder {
    workers: usize,
    queue: usize,
    language: Language,
    planning: Planning,
    sources: Registry,
    cache_bytes: usize,
    cached_groups: usize,
    most_in_slice: Option<usize>,
    spill_dir: Option<PathBuf>,
    #[cfg(feature = "durable")]
    folder: Option<Folder>,
    #[cfg(feature = "durable")]
    checkpoint_bytes: Option<u64>,
    cluster: Cluster,
    on_stop: OnStop,
    warnings: Warnings,
    follows_machine_clock: bool,
}

impl Engine {
    /// Starts to configure an engine.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::new()
    }
}

impl EngineBuilder {
    fn new() -> Self {
        EngineBuilder {
            workers: 1,
            queue: 1_024,
            language: Language::default(),
            planning: Planning::default(),
            sources: Registry::default(),
            cache_bytes: 128 << 20,
            cached_groups: usize::MAX,
            most_in_slice: None,
            spill_dir: None,
            #[cfg(feature = "durable")]
            folder: None,
            #[cfg(feature = "durable")]
            checkpoint_bytes: None,
            cluster: Cluster { addresses: Vec::new(), timeout: Duration::from_secs(60) },
            on_stop: OnStop::default(),
            warnings: Warnings::default(),
            follows_machine_clock: false,
        }
    }

    /// How many threads share the rows and the work: 1 unless set, and at most 256. In a cluster, each process has
    /// as many.
    pub fn workers(self, workers: usize) -> Self {
        EngineBuilder { workers, ..self }
    }

    /// How many transactions and other calls may wait for the engine's threads: 1,024 unless set, and at most a
    /// million.
    pub fn queue(self, queue: usize) -> Self {
        EngineBuilder { queue, ..self }
    }

    /// The sizes past which input is refused.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.language.limits = limits;
        self
    }

    /// The most bytes of groups that each aggregate keeps unpacked on each worker: 128 MiB unless set, and never more than an
    /// eighth of its share of `memory_bytes`. The others stay packed in its arrangement, where they take a fifth of the memory
    /// and are a little slower to change.
    pub fn cache_bytes(self, cache_bytes: usize) -> Self {
        EngineBuilder { cache_bytes, ..self }
    }

    /// The most groups that each aggregate keeps unpacked, however few [bytes](Self::cache_bytes) they take.
    pub fn cached_groups(self, cached_groups: usize) -> Self {
        EngineBuilder { cached_groups, ..self }
    }

    /// Has an engine with its own threads set `now()` to the machine's time each second, while any view reads it.
    pub fn follow_machine_clock(self) -> Self {
        EngineBuilder { follows_machine_clock: true, ..self }
    }

    /// Plans without one rewrite, for tests and benchmarks to compare with. It is no part of the API.
    #[doc(hidden)]
    pub fn without_rewrite(mut self, name: &str) -> Self {
        self.planning.rewrites_off.push(name.into());
        self
    }

    /// Does every long job in slices of at most so many rows, for tests. It is no part of the API.
    #[doc(hidden)]
    pub fn slice_rows(self, rows: usize) -> Self {
        EngineBuilder { most_in_slice: Some(rows.max(1)), ..self }
    }

    /// The folder in which a sheet's typed columns spill, in place of the system's temporary one.
    pub fn spill_dir(self, folder: impl Into<PathBuf>) -> Self {
        EngineBuilder { spill_dir: Some(folder.into()), ..self }
    }

    /// Makes the engine durable in a folder, which is created if need be. A commit then returns once it is on disk, and
    /// building the engine again restores its datasets, views, version and producers' positions.
    ///
    /// ```
    /// use tallyflow::{Engine, Pipeline, Transaction};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// let engine = Engine::builder().dir(folder.path()).build()?;
    /// engine.install(&Pipeline::from_yaml("from: clicks")?)?;
    /// engine.commit(Transaction::new().insert("clicks", serde_json::json!({"page": 3})).position("log", 41))?;
    /// drop(engine);
    ///
    /// let engine = Engine::builder().dir(folder.path()).build()?;
    /// assert_eq!(engine.position("log")?, Some(41.into()));
    /// assert_eq!(engine.view("main")?.read::<(i64,)>()?, [(3,)]);
    /// # Ok::<(), tallyflow::Error>(())
    /// ```
    #[cfg(feature = "durable")]
    pub fn dir(self, folder: impl Into<PathBuf>) -> Self {
        self.dir_on(Arc::new(Native), folder)
    }

    /// Likewise on a simulated disk, for tests. It is no part of the API.
    #[cfg(feature = "durable")]
    #[doc(hidden)]
    pub fn dir_on(self, files: Arc<dyn FileSystem>, folder: impl Into<PathBuf>) -> Self {
        EngineBuilder { folder: Some(Folder { files, path: folder.into() }), ..self }
    }

    /// Has checkpoints be due after so many bytes of journal, for tests. It is no part of the API.
    #[cfg(feature = "durable")]
    #[doc(hidden)]
    pub fn checkpoint_bytes(self, bytes: u64) -> Self {
        EngineBuilder { checkpoint_bytes: Some(bytes), ..self }
    }

    /// Names the present form of all the functions, aggregates and orders that are registered. Give another whenever
    /// any of them would give other results.
    ///
    /// A durable engine then loads the views that call them from its checkpoint, if that was taken by the same build
    /// under the same version. Without one, it builds those views again each time that it is opened.
    pub fn functions_version(mut self, version: impl Into<String>) -> Self {
        self.language.functions_version = Some(version.into());
        self
    }

    /// Shards rows and state over a process at each of these addresses, such as `10.0.0.1:7172`. The engine that is
    /// [built](EngineBuilder::build) is process 0, and each of the others [works](EngineBuilder::work) for it.
    ///
    /// All must be the same program, with the same code registered. Their connections are neither authenticated nor
    /// encrypted.
    pub fn cluster(mut self, addresses: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.cluster.addresses = addresses.into_iter().map(Into::into).collect();
        self
    }

    /// How long a process of a cluster waits for the others at the start: a minute unless set.
    pub fn cluster_timeout(mut self, timeout: Duration) -> Self {
        self.cluster.timeout = timeout;
        self
    }

    /// Has an engine with its own threads call this if it stops by itself, as when its disk fails or its cluster loses
    /// a process. It is called once, on one of those threads, so it must not use the engine.
    pub fn on_stop(self, tell: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        EngineBuilder { on_stop: OnStop(Some(Arc::new(tell))), ..self }
    }

    /// Has the engine call this with a warning when a view is installed in which something can never work, and when
    /// a dataset drops a row for its time: at once, and then at most every five seconds for each dataset. It is
    /// called on the engine's thread, so it must not use the engine.
    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        EngineBuilder { warnings: Warnings::to(warn), ..self }
    }

    /// Registers a deterministic scalar function of so many `arguments`, which may be null. A name that is
    /// built in or already registered is refused when the engine is built.
    ///
    /// ```
    /// let engine = tallyflow::Engine::builder()
    ///     .function("celsius", 1, |arguments| Ok(arguments[0].as_f64().map(|degrees| (degrees - 32.0) / 1.8)))
    ///     .build()?;
    /// # Ok::<(), tallyflow::Error>(())
    /// ```
    pub fn function<V: Into<Value>>(
        mut self,
        name: &str,
        arguments: usize,
        function: impl Fn(&[Value]) -> Result<V, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.language.add_function(arguments, extension::scalar(name, function));
        self
    }

    /// Registers an aggregate, under the same rule for names.
    pub fn aggregate(mut self, name: &str, aggregate: Aggregate) -> Self {
        self.language.add_aggregate(name, aggregate);
        self
    }

    /// Registers a window function, under the same rule for names. It is given the values of `field` in a row's
    /// `frame`, which is the whole partition unless the stage gives one, and the row's own place among them.
    ///
    /// ```
    /// let engine = tallyflow::Engine::builder()
    ///     .window_function("is_peak", |frame, row| Ok(frame.iter().all(|other| *other <= frame[row])))
    ///     .build()?;
    /// # Ok::<(), tallyflow::Error>(())
    /// ```
    pub fn window_function<V: Into<Value>>(
        mut self,
        name: &str,
        function: impl Fn(&[Value], usize) -> Result<V, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.language.add_window_function(extension::framewise(name, function));
        self
    }

    /// Registers an order that a column can be declared with, as a function from a value that is not null to
    /// what it sorts by. Values that sort by the same thing tie, but are still different groups.
    ///
    /// ```
    /// // name: { type: text, order: caseless }
    /// let engine = tallyflow::Engine::builder()
    ///     .key_order("caseless", |name| Ok(name.to_string().to_lowercase()))
    ///     .build()?;
    /// # Ok::<(), tallyflow::Error>(())
    /// ```
    pub fn key_order<V: Into<Value>>(
        mut self,
        name: &str,
        sorts_by: impl Fn(&Value) -> Result<V, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.language.add_order(extension::scalar(name, move |values| match &values[0] {
            Value::Null => Ok(None),
            value => sorts_by(value).map(Some),
        }));
        self
    }

    /// Registers a [source](crate::source), for the datasets whose `source` has `name` as a key.
    pub fn source(mut self, name: &str, source: impl Source) -> Self {
        self.language.claim_unless(name, self.sources.named(name).is_some());
        self.sources.add(name, Arc::new(source));
        self
    }

    /// Switches off the stage with this op, so that a view that has one is refused.
    pub fn without_stage(mut self, op: &str) -> Self {
        self.language.stages_off.push(op.into());
        self
    }

    /// Switches off a scalar function, an aggregate or a window function, so that a view that names it is refused.
    pub fn without_function(mut self, name: &str) -> Self {
        self.language.functions_off.push(name.into());
        self
    }

    /// Has sheets get their formulas from this compiler. Other stages keep the built-in language.
    pub fn compiler(mut self, compiler: impl Compiler) -> Self {
        self.language.sheets = Sheets::Hosted(Arc::new(compiler));
        self
    }

    /// Leaves sheets with no compiler, so that the engine refuses them.
    pub fn without_compiler(mut self) -> Self {
        self.language.sheets = Sheets::Unavailable;
        self
    }

    /// A JSON Schema of the documents that it would take, with its own sources and functions, for editors to
    /// complete them by.
    pub fn schema(&self) -> String {
        let capabilities = self.language.capabilities(self.sources.names());
        format!("{:#}", document::schema(&capabilities, self.sources.keys()))
    }

    /// Starts an engine on threads of its own.
    pub fn build(self) -> Result<Engine> {
        let crew = self.cluster.crew(0, self.workers, self.settings(256)?, &self.language)?;
        let sources = self.sources.clone();
        let limits = self.language.limits;
        let host = Threaded::start(crew, self.queue, self.on_stop.clone(), self.starter())?;
        Ok(Engine::on(host, sources, limits))
    }

    /// Works as this process of a [cluster](EngineBuilder::cluster), from 1 up, until the engine in process 0 is
    /// dropped.
    /// It takes that engine's workers and limits. If any process is lost, it returns an error.
    pub fn work(self, process: usize) -> Result<()> {
        if process == 0 {
            return Err(Error::new(
                Code::InvalidParameter,
                "process 0 has the engine, so the others count from 1",
            ));
        }
        let crew = self.cluster.crew(process, self.workers, self.settings(256)?, &self.language)?;
        let halt = crew.halt.clone();
        crew.start(Workers::follow)?.join();
        match halt.cause() {
            Some(cause) => Err(cause),
            None => Ok(()),
        }
    }

    /// Makes an engine with one worker that runs on the calling thread, with no hand-off.
    pub fn build_inline(self) -> Result<Engine<Inline>> {
        self.inline(Halt::default())
    }

    /// Runs a pipeline once over its sources and some data, on the calling thread, and gives the rows of one view.
    /// The data is taken to end its streams, so a final view gives all its rows.
    ///
    /// ```
    /// use tallyflow::{Cancel, Engine, Pipeline, Transaction};
    ///
    /// let pipeline = Pipeline::from_yaml("{from: t, pipe: [{op: aggregate, aggs: [{fn: sum, field: x}]}]}")?;
    /// let data = Transaction::new().insert("t", serde_json::json!({"x": 2}));
    /// let result = Engine::builder().run_once(&pipeline, "main", data, &Cancel::new())?;
    /// assert_eq!(result.deserialize::<(i64,)>()?, [(2,)]);
    /// # Ok::<(), tallyflow::Error>(())
    /// ```
    pub fn run_once(
        self,
        pipeline: &Pipeline,
        view: &str,
        data: Transaction,
        cancel: &Cancel,
    ) -> Result<Snapshot> {
        let engine = self.inline(cancel.0.clone())?;
        let run = || {
            engine.install(pipeline)?;
            let view = engine.view(view)?;
            let intake = engine.intake(pipeline).cancel(cancel);
            if !view.is_final() {
                intake.once(data)?;
                return view.snapshot();
            }
            let events = view.subscribe()?;
            intake.once(data.end_streams())?;
            let mut snapshot = view.limit(0).snapshot()?;
            for event in events.try_iter() {
                snapshot.rows.extend(event.changes().iter().map(Change::row).cloned());
            }
            Ok(snapshot)
        };
        let result = run();
        // A cancelled run says so, whatever else became of it.
        if cancel.0.check().is_err() {
            return Err(Error::new(Code::Cancelled, "the run was cancelled"));
        }
        result
    }

    fn inline(self, halt: Halt) -> Result<Engine<Inline>> {
        if !self.cluster.addresses.is_empty() {
            return Err(Error::new(
                Code::InvalidParameter,
                "an engine on the calling thread cannot have a cluster",
            ));
        }
        let sources = self.sources.clone();
        let limits = self.language.limits;
        let host = Inline::start(self.settings(1)?, self.starter(), halt)?;
        Ok(Engine::on(host, sources, limits))
    }

    /// Returns a function that makes the coordinator, to be called on the thread that will run it.
    fn starter(self) -> impl FnOnce(Workers) -> Result<Coordinator> + Send + 'static {
        move |workers| {
            let mut coordinator = Coordinator::new(workers, self.language, self.planning);
            coordinator.warnings = self.warnings;
            #[cfg(feature = "durable")]
            if let Some(folder) = self.folder {
                coordinator = coordinator.open(folder)?;
                if let Some(bytes) = self.checkpoint_bytes {
                    coordinator.set_checkpoint_bytes(bytes);
                }
            }
            coordinator.sources = self.sources;
            if self.follows_machine_clock {
                coordinator.follow_machine_clock();
            }
            if let Some(rows) = self.most_in_slice {
                coordinator.set_slice_rows(rows);
            }
            Ok(coordinator)
        }
    }

    fn settings(&self, most_workers: usize) -> Result<Settings> {
        self.language.validate()?;
        self.planning.validate()?;
        if !(1..=1_000_000).contains(&self.queue) {
            return Err(Error::new(
                Code::InvalidParameter,
                format!("`queue` must be from 1 to 1000000, not {}", self.queue),
            ));
        }
        if !(1..=most_workers).contains(&self.workers) {
            let allowed = if most_workers == 1 {
                "1 on the calling thread".into()
            } else {
                format!("from 1 to {most_workers}")
            };
            return Err(Error::new(
                Code::InvalidParameter,
                format!("`workers` must be {allowed}, not {}", self.workers),
            ));
        }
        Ok(Settings {
            row_bytes: self.language.limits.row_bytes,
            stage_rows: self.language.limits.stage_rows,
            recursion_depth: self.language.limits.recursion_depth,
            memory_bytes: self.language.limits.memory_bytes,
            cache_bytes: self.cache_bytes.min(self.language.limits.memory_bytes / 8 / self.workers),
            cached_groups: self.cached_groups,
            spill_dir: self.spill_dir.clone(),
            is_halted: Arc::default(),
        })
    }
}
