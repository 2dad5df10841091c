//! The engine's handle.

use std::fmt;
use std::sync::Arc;

use crate::api::host::{Host, Threaded};
use crate::api::refusals::Refusals;
use crate::api::{Health, Install, Query, Receipt};
use crate::connector::{Context, Registry, Retired};
use crate::data::{Budget, Counters, Limits, Result, Stats, Timestamp, Transaction, Value};
use crate::front::capabilities::Capabilities;
use crate::front::document::Pipeline;
use crate::front::language::Language;
use crate::front::sql::{Parsed, Shapes};
use crate::front::syntax::{Sql, may_read_clock};
use crate::publish::Subscription;
use crate::runtime::{DatasetInfo, Listing, ViewInfo};
#[cfg(feature = "durable")]
use crate::storage::backup::Backup;

/// A handle to an engine, which holds datasets and keeps views over them exact.
///
/// Clones share the engine. `Engine` is `Send + Sync` and has its own threads; `Engine<Inline>` has the
/// same methods and runs on the thread that made it. The [crate's front page](crate) has an example.
#[derive(Clone)]
pub struct Engine<H: Host = Threaded> {
    pub(crate) host: H,
    /// The kinds of source that the host has registered. They run on the threads that use this handle.
    pub(crate) sources: Arc<Registry>,
    pub(crate) budget: Budget,
    pub(crate) limits: Limits,
    refusals: Refusals,
}

impl<H: Host> Engine<H> {
    pub(crate) fn on(host: H, sources: Registry, limits: Limits) -> Self {
        Engine {
            host,
            sources: Arc::new(sources),
            budget: Budget::new(&limits),
            limits,
            refusals: Refusals::default(),
        }
    }

    /// The shapes of the tables that a statement names, and the language to bind it in.
    pub(super) fn context_of(&self, sql: &Sql) -> Result<(Shapes, Language)> {
        let own = sql.clone();
        let context =
            self.host.run(move |engine| Ok((engine.shapes_for(&own)?, engine.language().installing())));
        context.map_err(|error| error.located_in(&sql.text.value))
    }

    /// A statement in which `now()` has one value, as it does in one that is run once.
    pub(super) fn at_present(&self, parsed: &Arc<Parsed>) -> Result<Arc<Parsed>> {
        if !may_read_clock(&parsed.sql.text.value) {
            return Ok(Arc::clone(parsed));
        }
        let mut parsed = Parsed::clone(parsed);
        parsed.sql.now = Some(self.host.run(|engine| engine.now())?);
        Ok(Arc::new(parsed))
    }

    pub(crate) fn host_language(&self) -> Result<Language> {
        self.host.run(|engine| Ok(engine.language().clone()))
    }

    /// Installs a pipeline's datasets and views, all or none.
    ///
    /// A view replaces the one that has its name, whose subscribers and dependants carry on, unless it is
    /// the same, which changes nothing. A dataset may be declared differently, if its rows fit that. A
    /// name that is read but never defined becomes an open bag.
    ///
    /// It returns when its views are ready. Until then writes go on, and any old definitions serve.
    pub fn install(&self, pipeline: &Pipeline) -> Result<()> {
        self.start_install(pipeline)?.wait()
    }

    /// As [`Engine::install`], but it returns once the pipeline has been checked, while its views are being built.
    pub fn start_install(&self, pipeline: &Pipeline) -> Result<Install<H>> {
        let pipeline = pipeline.clone();
        let (has_ended, ticket) = self.host.run(move |engine| {
            let ticket = engine.install(&pipeline)?;
            Ok((ticket.outcome().is_some(), ticket))
        })?;
        Ok(Install::new(self.host.clone(), ticket, has_ended))
    }

    /// Refuses what [`Engine::install`] would, and changes nothing.
    pub fn check(&self, pipeline: &Pipeline) -> Result<()> {
        let pipeline = pipeline.clone();
        self.host.run(move |engine| engine.check_install(&pipeline))
    }

    /// Drops a dataset that no view reads, with its rows. That takes a version, which it returns.
    pub fn drop_dataset(&self, name: &str) -> Result<u64> {
        let name = name.to_owned();
        let (version, retired) = self.host.run(move |engine| engine.drop_dataset(&name))?;

        retired.map_or(Ok(()), |retired| self.release(retired))?;
        Ok(version)
    }

    /// Lets go of the source of a dataset that has been dropped. If that fails, the next intake tries again, and can warn.
    pub(super) fn release(&self, retired: Retired) -> Result<()> {
        if self.sources.release(&retired, &Context::default()).is_err() {
            return Ok(());
        }
        self.host.run(move |engine| {
            engine.forget_source(&retired.dataset);
            Ok(())
        })
    }

    /// Drops a view that no other reads, frees its state, and ends its subscriptions. Any install of it is cancelled.
    pub fn drop_view(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.host.run(move |engine| engine.drop_view(&name))
    }

    /// Applies a transaction, all or none, and returns its version once every view and subscriber has it, and
    /// a durable engine has it on disk.
    pub fn commit(&self, transaction: Transaction) -> Result<u64> {
        if transaction.draft().positions.is_empty() {
            return self.host.run(move |engine| Ok(engine.commit(transaction)?.version));
        }
        let refusals = self.refusals.clone();
        let ticket = refusals.ticket(&transaction);
        self.host.run(move |engine| {
            if let Err(refusal) = refusals.require_unblocked(&ticket) {
                // Its caller is waiting, and so is about to be told.
                refusals.tell(&ticket);
                return Err(refusal);
            }
            Ok(engine.commit(transaction)?.version)
        })
    }

    /// Queues a transaction, and returns without waiting for it. While the [queue](crate::EngineBuilder::queue) is
    /// full, it blocks.
    ///
    /// A thread's transactions and other calls take effect in the order in which it made them. If one that has a
    /// [position](Transaction::position) is refused, so is all that its producer sends until the host has been
    /// given that refusal, by its receipt or by [`Engine::flush`]. So a position never passes a transaction that
    /// was lost.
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
        let (promise, receipt) = Receipt::new(&self.refusals, &transaction);
        _ = self.host.send(transaction, promise, true);
        receipt
    }

    /// As [`Engine::send`], but it never blocks: if the queue is full, it gives the transaction back.
    pub fn try_send(&self, transaction: Transaction) -> Result<Receipt, Transaction> {
        let (promise, receipt) = Receipt::new(&self.refusals, &transaction);
        self.host.send(transaction, promise, false)?;
        Ok(receipt)
    }

    /// Waits for all that has been sent, and returns the version. If any was refused since the last flush and its
    /// receipt dropped unread, it returns the first such refusal instead.
    pub fn flush(&self) -> Result<u64> {
        let version = self.version()?;
        match self.refusals.take_unread() {
            Some(refusal) => Err(refusal),
            None => Ok(version),
        }
    }

    /// Sets the clock that `now()` reads, as one transaction, and returns its version.
    ///
    /// Until this is called, a statement has the machine's time, and views have the time at which the first of them
    /// was installed. See also [`EngineBuilder::follow_machine_clock`](crate::EngineBuilder::follow_machine_clock).
    ///
    /// ```
    /// # use tallyflow::{Engine, Timestamp};
    /// # let engine = Engine::builder().build()?;
    /// engine.sql("create table bills (id int primary key, due date)", &[])?;
    /// engine.sql("insert into bills values (1, '2026-03-01'), (2, '2026-04-01')", &[])?;
    /// engine.sql("create view overdue as select id from bills where due < now()", &[])?;
    ///
    /// engine.set_now(Timestamp::parse("2026-03-15T00:00:00Z").unwrap())?;
    /// assert_eq!(engine.view("overdue")?.read::<(i64,)>()?, [(1,)]);
    /// # Ok::<(), tallyflow::Error>(())
    /// ```
    pub fn set_now(&self, time: Timestamp) -> Result<u64> {
        self.host.run(move |engine| engine.set_now(time))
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

    /// Stores a producer's position apart from any transaction, and so takes no version. A null removes it.
    pub fn set_position(&self, producer: &str, position: impl Into<Value>) -> Result<()> {
        let producer = producer.to_owned();
        let position = position.into();
        self.host.run(move |engine| engine.note_position(producer, position))
    }

    /// A consistent copy of a durable engine's folder, with all that has been committed so far. No write waits for it.
    #[cfg(feature = "durable")]
    pub fn backup(&self) -> Result<Backup> {
        Backup::take(&self.host.run(|engine| engine.folder())?)
    }

    /// The stages, functions and aggregates that it has.
    pub fn capabilities(&self) -> Result<Capabilities> {
        self.host.run(|engine| Ok(engine.capabilities()))
    }

    /// The datasets and views that it has. Unlike [`Engine::stats`], this looks at no row.
    pub fn list(&self) -> Result<Listing> {
        self.host.run(|engine| Ok(engine.list()))
    }

    /// One dataset's entry in [`Engine::list`], if there is such a dataset. Its cost does not grow with what else
    /// is installed.
    pub fn dataset_info(&self, name: &str) -> Result<Option<DatasetInfo>> {
        let name = name.to_owned();
        self.host.run(move |engine| Ok(engine.dataset_info(&name)))
    }

    /// One view's entry in [`Engine::list`], if there is such a view. Its cost does not grow with what else is
    /// installed.
    pub fn view_info(&self, name: &str) -> Result<Option<ViewInfo>> {
        let name = name.to_owned();
        self.host.run(move |engine| Ok(engine.view_info(&name)))
    }

    /// A view's plan, for people to read. The wording may change in any release.
    pub fn explain(&self, view: &str) -> Result<String> {
        let view = view.to_owned();
        self.host.run(move |engine| engine.explain(&view))
    }

    /// What every dataset and stage holds and has done.
    pub fn stats(&self) -> Result<Stats> {
        self.host.run(|engine| engine.stats())
    }

    /// How much it holds, and how far behind anything is. It costs the same however many rows there are.
    pub fn counters(&self) -> Result<Counters> {
        let queue_depth = self.host.queue_depth();
        self.host.run(move |engine| engine.counters(queue_depth))
    }
}

impl Engine {
    /// Whether it is keeping up. Unlike every other call, this never waits for it.
    pub fn health(&self) -> Health {
        self.host.health()
    }
}

impl<H: Host> fmt::Debug for Engine<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}
