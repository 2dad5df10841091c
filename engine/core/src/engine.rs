//! The engine's handle, and its builder.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use tallyflow_operators::operator::Settings;

use crate::extend::{self, Aggregate, Capabilities, Compiler, Failure, Language, Sheets};
use crate::host::{Host, Inline, Threaded};
use crate::receipt::Unheard;
use crate::runtime::Coordinator;
use crate::source::{Intake, Source};
use crate::worker::{Halt, Team};
use crate::{
    Change, Code, Error, Limits, Pipeline, Query, Receipt, Result, Snapshot, Stats, Subscription,
    Transaction, Value,
};

/// A handle to an engine, which holds datasets and keeps views over them exact.
///
/// Clones share the engine. `Engine` is `Send + Sync` and has its own threads; `Engine<Inline>` has the
/// same methods and runs on the thread that made it. The [crate's front page](crate) has an example.
#[derive(Clone)]
pub struct Engine<H: Host = Threaded> {
    pub(crate) host: H,
    unheard: Unheard,
}

impl Engine {
    /// Starts to configure an engine.
    pub fn builder() -> EngineBuilder {
        EngineBuilder {
            workers: 1,
            queue: 1_024,
            language: Language::default(),
            cached_groups: 100_000,
            spill_dir: None,
            dir: None,
        }
    }
}

impl<H: Host> Engine<H> {
    /// Installs a pipeline's datasets and views, all or none.
    ///
    /// A view replaces the one that has its name, whose subscribers and dependants carry on, unless it is
    /// the same, which changes nothing. A dataset may be declared again, and differently while it has no rows. A name that is read but never
    /// defined becomes an open bag.
    pub fn install(&self, pipeline: &Pipeline) -> Result<()> {
        let pipeline = pipeline.clone();
        self.host.run(move |engine| engine.install(&pipeline))
    }

    /// Drops a view that no other reads, frees its state, and ends its subscriptions.
    pub fn drop_view(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.host.run(move |engine| engine.drop_view(&name))
    }

    /// Applies a transaction, all or none, and returns its version once every view and subscriber has it, and
    /// a durable engine has it on disk.
    pub fn commit(&self, transaction: Transaction) -> Result<u64> {
        self.host.run(move |engine| engine.commit(transaction))
    }

    /// Queues a transaction, and returns without waiting for it. While the [queue](EngineBuilder::queue) is full, it blocks.
    ///
    /// A thread's transactions and other calls take effect in the order in which it made them.
    ///
    /// ```
    /// # use tallyflow::{Engine, Pipeline, Transaction};
    /// # let engine = Engine::builder().build()?;
    /// # engine.install(&Pipeline::from_yaml("from: clicks")?)?;
    /// for page in 0..100 {
    ///     engine.send(Transaction::new().insert("clicks", serde_json::json!({"page": page})));
    /// }
    /// assert_eq!(engine.flush()?, 100);
    /// # Ok::<(), tallyflow::Error>(())
    /// ```
    pub fn send(&self, transaction: Transaction) -> Receipt {
        let (promise, receipt) = self.unheard.receipt();
        _ = self.host.send(transaction, promise, true);
        receipt
    }

    /// As [`Engine::send`], but it never blocks: if the queue is full, it gives the transaction back.
    pub fn try_send(&self, transaction: Transaction) -> Result<Receipt, Transaction> {
        let (promise, receipt) = self.unheard.receipt();
        self.host.send(transaction, promise, false).and(Ok(receipt))
    }

    /// Waits for all that has been sent, and returns the version. If any was refused since the last flush and its
    /// receipt dropped unread, it returns the first such refusal instead.
    pub fn flush(&self) -> Result<u64> {
        let version = self.version()?;
        self.unheard.take().map_or(Ok(version), Err)
    }

    /// Starts to take in the data of an installed pipeline's [sources](crate::source).
    pub fn intake<'a>(&'a self, pipeline: &'a Pipeline) -> Intake<'a, H> {
        Intake::new(self, pipeline)
    }

    /// Starts a read or a subscription.
    pub fn view(&self, name: &str) -> Result<Query<H>> {
        let name = name.to_owned();
        let (is_final, name) = self.host.run(move |engine| Ok((engine.is_final(&name)?, name)))?;
        Ok(Query::new(self.host.clone(), name, is_final))
    }

    /// Subscribes to the whole of a view.
    pub fn subscribe(&self, view: &str) -> Result<Subscription> {
        self.view(view)?.subscribe()
    }

    /// The version of the last transaction; 0 before the first.
    pub fn version(&self) -> Result<u64> {
        self.host.run(|engine| Ok(engine.version()))
    }

    /// The last [position](Transaction::position) that a producer committed, even before a restart.
    pub fn position(&self, producer: &str) -> Result<Option<Value>> {
        let producer = producer.to_owned();
        self.host.run(move |engine| Ok(engine.position(&producer)))
    }

    /// The stages, functions and aggregates that it has.
    pub fn capabilities(&self) -> Result<Capabilities> {
        self.host.run(|engine| Ok(engine.capabilities()))
    }

    /// A view's plan, for people to read. The wording may change in any release.
    pub fn explain(&self, view: &str) -> Result<String> {
        let view = view.to_owned();
        self.host.run(move |engine| engine.explain(&view))
    }

    /// What every dataset and stage holds and has done. Counting bytes takes a pass over the state.
    pub fn stats(&self) -> Result<Stats> {
        self.host.run(|engine| engine.stats())
    }
}

impl<H: Host> fmt::Debug for Engine<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}

/// An engine's settings, and what its host adds to it.
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineBuilder {
    workers: usize,
    queue: usize,
    language: Language,
    cached_groups: usize,
    spill_dir: Option<PathBuf>,
    dir: Option<PathBuf>,
}

impl EngineBuilder {
    /// How many threads share the rows and the work: 1 unless set, and at most 256.
    pub fn workers(self, workers: usize) -> Self {
        EngineBuilder { workers, ..self }
    }

    /// How many transactions and other calls may wait for the engine's threads: 1,024 unless set, and at most a million.
    pub fn queue(self, queue: usize) -> Self {
        EngineBuilder { queue, ..self }
    }

    /// The sizes past which input is refused.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.language.limits = limits;
        self
    }

    /// How many groups each aggregate keeps unpacked on each worker: 100,000 unless set. The others
    /// stay packed in its arrangement, where they take less memory and are slower to change.
    pub fn cached_groups(self, cached_groups: usize) -> Self {
        EngineBuilder { cached_groups, ..self }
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
        EngineBuilder { dir: Some(folder.into()), ..self }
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
        self.language.add_function(arguments, extend::scalar(name, function));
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
        self.language.add_window_function(extend::framewise(name, function));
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
        self.language.add_order(extend::scalar(name, move |values| match &values[0] {
            Value::Null => Ok(None),
            value => sorts_by(value).map(Some),
        }));
        self
    }

    /// Registers a [source](crate::source), for the datasets whose `source` has `name` as a key.
    pub fn source(mut self, name: &str, source: impl Source) -> Self {
        self.language.add_source(name, Arc::new(source));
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

    /// Starts an engine on threads of its own.
    pub fn build(self) -> Result<Engine> {
        Ok(Engine {
            host: Threaded::start(self.workers, self.queue, self.settings(256)?, self.starter())?,
            unheard: Unheard::default(),
        })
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
            events
                .try_iter()
                .for_each(|event| snapshot.rows.extend(event.changes().iter().map(Change::row).cloned()));
            Ok(snapshot)
        };
        let result = run();
        cancel.0.check().map_err(|_| Error::new(Code::Cancelled, "the run was cancelled")).and(result)
    }

    fn inline(self, halt: Halt) -> Result<Engine<Inline>> {
        Ok(Engine {
            host: Inline::start(self.settings(1)?, self.starter(), halt)?,
            unheard: Unheard::default(),
        })
    }

    /// What makes the coordinator, on its own thread.
    fn starter(self) -> impl FnOnce(Team) -> Result<Coordinator> + Send + 'static {
        move |team| match self.dir {
            #[cfg(feature = "durable")]
            Some(folder) => Coordinator::open(team, self.language, &folder),
            _ => Ok(Coordinator::new(team, self.language)),
        }
    }

    fn settings(&self, most_workers: usize) -> Result<Settings> {
        self.language.validate()?;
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
            cached_groups: self.cached_groups,
            spill_dir: self.spill_dir.clone(),
        })
    }
}

/// Stops a [one-off run](EngineBuilder::run_once) from any thread. Clones share the signal.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Halt);

impl Cancel {
    /// A signal that has not been given.
    pub fn new() -> Self {
        Cancel::default()
    }

    /// Makes every run that was given this signal return [`Code::Cancelled`] soon.
    pub fn cancel(&self) {
        self.0.raise();
    }

    pub(crate) fn is_given(&self) -> bool {
        self.0.check().is_err()
    }
}
