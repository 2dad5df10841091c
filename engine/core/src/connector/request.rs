//! What a source is asked for, and how it speaks to the host. No secret gets into what it says.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::Cancel;
use crate::data::error::quoted_list;
use crate::data::producer::source_producer;
use crate::data::{Budget, Code, Error, Failure, Name, Result, Transaction, Value};
use crate::front::document::Declaration;
use crate::front::text::Text;

/// Something that a source has to tell the host, which [`Intake::on_notice`](crate::source::Intake::on_notice) receives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Notice {
    /// It goes on, but someone should know: rows were clipped, or a connection was lost.
    Warning(String),
    /// It has passed over a record, under `onBadRecord: skip`.
    #[non_exhaustive]
    Skipped {
        /// The record's place, and what is wrong with it.
        message: String,
        /// How many it has passed over in all.
        count: u64,
    },
    /// A load is going on.
    #[non_exhaustive]
    Progress {
        /// What is being loaded.
        source: String,
        /// How much is done, in a unit of the source's own.
        done: u64,
        /// Out of how much, if that is known.
        total: Option<u64>,
    },
    /// A source that was being followed has failed. Its datasets are stale while it is tried again.
    Stopped(Error),
}

/// What all the sources of an intake share.
#[derive(Clone)]
pub(crate) struct Context {
    pub folder: PathBuf,
    pub notify: Arc<dyn Fn(Notice) + Send + Sync>,
    pub cancel: Cancel,
    pub follows: bool,
    pub is_durable: bool,
    pub budget: Budget,
}

impl Default for Context {
    fn default() -> Self {
        Context {
            folder: PathBuf::new(),
            notify: Arc::new(drop),
            cancel: Cancel::new(),
            follows: false,
            is_durable: false,
            budget: Budget::default(),
        }
    }
}

/// A dataset, and the keys of its `source` with each `${NAME}` read from the environment.
#[derive(Clone)]
pub struct Binding {
    declaration: Declaration,
    options: Vec<(String, String)>,
    /// Each value that came from the environment, and how it was written.
    secrets: Vec<(String, String)>,
    pub(crate) position: Option<Value>,
}

/// What a [`Source`](super::Source) is opened for. Clones are alike.
#[derive(Clone)]
pub struct Request {
    pub(crate) kind: String,
    pub(crate) datasets: Vec<Binding>,
    pub(crate) context: Context,
    skipped: Arc<AtomicU64>,
}

impl Binding {
    pub(crate) fn new(declaration: &Declaration) -> Result<Binding> {
        let mut binding = Binding {
            declaration: declaration.clone(),
            options: Vec::new(),
            secrets: Vec::new(),
            position: None,
        };
        for (key, value) in &declaration.source {
            let value = binding.expand(value)?;
            binding.options.push((key.value.clone(), value));
        }
        Ok(binding)
    }

    /// One for a dataset that had a source at this address, of which nothing else is known.
    pub(crate) fn of_address(dataset: &str, kind: &str, address: &str) -> Result<Binding> {
        let text = |value: &str| Text { value: value.into(), span: 0..0 };
        Binding::new(&Declaration {
            name: text(dataset),
            schema: Default::default(),
            text: "{}".into(),
            source: vec![(text(kind), text(address))],
        })
    }

    /// The text with each `${NAME}` read from the environment. It notes those values as secrets.
    fn expand(&mut self, written: &Text) -> Result<String> {
        let mut expanded = String::new();
        let mut rest = &*written.value;
        while let Some((before, opened)) = rest.split_once("${")
            && let Some((name, after)) = opened.split_once('}')
        {
            let unset = |_| {
                Error::new(Code::SourceFailed, format!("the environment has no `{name}`")).at(&written.span)
            };
            let value = std::env::var(name).map_err(unset)?;
            expanded.extend([before, &value]);
            self.secrets.push((value, format!("${{{name}}}")));
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// The dataset's name.
    pub fn name(&self) -> &str {
        self.declaration.name()
    }

    /// What else is declared about it.
    pub fn declaration(&self) -> &Declaration {
        &self.declaration
    }

    /// The value of a key of its `source`.
    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.iter().find(|(known, _)| known == key).map(|(_, value)| &**value)
    }

    /// The position that this kind of source last committed for it, with whichever other datasets it then had.
    pub fn position(&self) -> Option<&Value> {
        self.position.as_ref()
    }

    /// Whether its `source` has `onBadRecord: skip`.
    pub fn skips_bad_records(&self) -> bool {
        self.option("onBadRecord") == Some("skip")
    }

    /// The value of a key that must be there.
    pub fn required(&self, key: &str) -> Result<&str, Failure> {
        Ok(self.option(key).ok_or_else(|| format!("it needs `{key}`"))?)
    }
}

impl Request {
    pub(crate) fn new(kind: &str, dataset: Binding, context: &Context) -> Request {
        Request {
            kind: kind.into(),
            datasets: vec![dataset],
            context: context.clone(),
            skipped: Arc::default(),
        }
    }

    /// The value of the key that names the source, such as a path or a URL.
    pub fn target(&self) -> &str {
        self.datasets[0].option(&self.kind).unwrap_or_default()
    }

    /// The target as the document has it, before the environment is read.
    pub(crate) fn written_target(&self) -> &str {
        let mut options = self.datasets[0].declaration.source.iter();
        options.find(|(key, _)| key.value == self.kind).map_or("", |(_, value)| &value.value)
    }

    /// The target as a path, which is relative to the document.
    pub fn path(&self) -> PathBuf {
        self.context.folder.join(self.target())
    }

    /// The datasets: one, unless the source [shares targets](super::Source::shares_targets).
    pub fn datasets(&self) -> &[Binding] {
        &self.datasets
    }

    pub(crate) fn names(&self) -> Vec<Name> {
        self.datasets.iter().map(|dataset| dataset.name().into()).collect()
    }

    /// Whether its later changes are wanted too.
    pub fn follows(&self) -> bool {
        self.context.follows
    }

    /// Whether its position will outlast the process.
    pub fn is_durable(&self) -> bool {
        self.context.is_durable
    }

    /// The memory that it shares with the engine's other input. The transaction of a [load](super::Reader::load) is
    /// [within](Transaction::within) it already.
    pub fn budget(&self) -> &Budget {
        &self.context.budget
    }

    /// The position that was last committed when it was opened, if all its datasets have been read up to the same one.
    pub fn position(&self) -> Option<&Value> {
        let first = self.datasets[0].position();
        let all_agree = self.datasets.iter().all(|dataset| dataset.position() == first);
        if all_agree { first } else { None }
    }

    /// Puts its position in a transaction.
    pub fn remember(&self, transaction: Transaction, position: impl Into<Value>) -> Transaction {
        transaction.position(&self.producer(), position)
    }

    pub(crate) fn producer(&self) -> String {
        source_producer(&self.kind, self.datasets.iter().map(Binding::name).collect())
    }

    /// Whether the host wants it to give up.
    pub fn is_stopped(&self) -> bool {
        self.context.cancel.is_given()
    }

    /// Waits so long, and returns true; or returns false as soon as it is stopped.
    pub fn wait(&self, duration: Duration) -> bool {
        let start = Instant::now();
        while let Some(left) = duration.checked_sub(start.elapsed())
            && !self.is_stopped()
        {
            std::thread::sleep(left.min(Duration::from_millis(20)));
        }
        !self.is_stopped()
    }

    /// Gives the host a [warning](Notice::Warning).
    pub fn warn(&self, message: impl Display) {
        (self.context.notify)(Notice::Warning(self.say(message)));
    }

    /// Tells the host how far a load has got. It fails if the source is stopped.
    pub fn progress(&self, done: u64, total: Option<u64>) -> Result<(), Failure> {
        (self.context.notify)(Notice::Progress { source: self.to_string(), done, total });
        if self.is_stopped() { Err("it was stopped".into()) } else { Ok(()) }
    }

    /// Reports a record that a dataset cannot take, with its place. It fails, to stop the source, unless that has `onBadRecord: skip`.
    pub fn bad_record(&self, dataset: &str, message: impl Display) -> Result<(), Failure> {
        if !self.datasets.iter().any(|bound| bound.name() == dataset && bound.skips_bad_records()) {
            return Err(format!("{message}; `onBadRecord: skip` passes over such a record").into());
        }
        let count = self.skipped.fetch_add(1, Ordering::Relaxed) + 1;
        (self.context.notify)(Notice::Skipped { message: self.say(message), count });
        Ok(())
    }

    /// A message that names the source.
    fn say(&self, message: impl Display) -> String {
        format!("{self}: {}", self.without_secrets(message))
    }

    /// A message with each value from the environment put back as it was written.
    pub(crate) fn without_secrets(&self, message: impl Display) -> String {
        // Shorter ones, such as a port, are no secrets and would turn up everywhere.
        const SHORTEST: usize = 4;
        let mut message = message.to_string();
        for (value, written) in self.datasets.iter().flat_map(|dataset| &dataset.secrets) {
            if value.len() >= SHORTEST {
                message = message.replace(value, written);
            }
        }
        message
    }

    /// Runs the source's code, and words whatever goes wrong in it.
    pub(crate) fn guard<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
            .unwrap_or_else(|_| Err("it panicked".into()));
        outcome.map_err(|failure| {
            let code = match &failure {
                _ if self.is_stopped() => Code::Cancelled,
                failure if is_for_want_of_memory(&**failure) => Code::MemoryLimit,
                _ => Code::SourceFailed,
            };
            Error::new(code, self.say(failure))
        })
    }
}

/// Whether a failure is a refusal for memory, or was caused by one.
fn is_for_want_of_memory(failure: &(dyn std::error::Error + 'static)) -> bool {
    let is_refusal = failure.downcast_ref::<Error>().is_some_and(|error| error.code() == Code::MemoryLimit);
    is_refusal || failure.source().is_some_and(is_for_want_of_memory)
}

/// Its datasets, and not its target, which may have a password in it.
impl Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.datasets.iter().map(Binding::name));
        write!(f, "the source of {}", quoted_list(&names, "and"))
    }
}
