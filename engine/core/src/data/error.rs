//! Refusals and evaluation errors, and their stable codes.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::ser::{Serialize, SerializeMap, Serializer};
use tallyflow_operators::value::fault::Cause;

use super::abridge::{LONGEST_MESSAGE, abridged};
use crate::data::{Row, Stale};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why host code could not give a value. Any error converts to it, and so does text.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// What kind of thing went wrong. A code keeps its name and meaning in every release.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[$doc])* $variant,)*
        }

        impl Code {
            /// The code as events and messages spell it, such as `division_by_zero`.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Code::$variant => $name,)*
                }
            }
        }
    };
}

codes! {
    /// A document, an expression or a change does not parse.
    Syntax = "syntax",
    /// A key that has no meaning there.
    UnknownKey = "unknown_key",
    /// A key that must be given is not.
    MissingKey = "missing_key",
    /// A key has a value that it cannot take, or a function the wrong number of arguments.
    InvalidParameter = "invalid_parameter",
    /// No stage, condition or change has this op.
    UnknownOp = "unknown_op",
    /// No function or aggregate has this name.
    UnknownFunction = "unknown_function",
    /// No column has this name.
    UnknownColumn = "unknown_column",
    /// No dataset has this name.
    UnknownDataset = "unknown_dataset",
    /// No view has this name.
    UnknownView = "unknown_view",
    /// Two things would have one name.
    NameClash = "name_clash",
    /// Views or formulas read each other in a circle.
    Cycle = "cycle",
    /// An aggregate or a window function is where it cannot be, or a column is outside one.
    MisplacedAggregate = "misplaced_aggregate",
    /// What a view reads cannot be dropped, nor a dataset that has rows be declared otherwise, nor a view
    /// be built over rows that were not kept, nor a dataset be written to that follows a database or a topic.
    InUse = "in_use",
    /// SQL that PostgreSQL runs and this engine does not.
    Unsupported = "unsupported",
    /// A change is not a row, lacks its key, or has an op that its dataset does not take.
    InvalidChange = "invalid_change",
    /// A key occurs twice in one load, or SQL would insert one that is there.
    DuplicateKey = "duplicate_key",
    /// An idempotency key was used before, for other changes.
    KeyReused = "key_reused",
    /// An earlier transaction of the same producer was refused, and the host had not yet been told.
    ProducerBlocked = "producer_blocked",
    /// Something is larger than one of the [`Limits`](crate::Limits).
    Limit = "limit",
    /// A write, a read or a view would take more memory than `memory_bytes` allows.
    MemoryLimit = "memory_limit",
    /// A value has a type that its column, function or Rust type does not take.
    WrongType = "wrong_type",
    /// A value has the right type and makes no sense, as in `sqrt(-1)`.
    InvalidValue = "invalid_value",
    /// A divisor is zero.
    DivisionByZero = "division_by_zero",
    /// A result does not fit its type.
    Overflow = "overflow",
    /// An `assert` does not hold for a row.
    AssertionFailed = "assertion_failed",
    /// A registered function or aggregate gave an error, or panicked.
    FunctionFailed = "function_failed",
    /// A typed column could not be written to its temporary file, or read back.
    SpillFailed = "spill_failed",
    /// This engine was built without the stage or the function.
    Unavailable = "unavailable",
    /// The view has evaluation errors, which [`Error::view_errors`] gives.
    ViewFailed = "view_failed",
    /// A view with `emit: final` has a stage whose rows could change for ever, or is asked for rows that it does not keep.
    NotFinal = "not_final",
    /// A final view no longer has the rows that came after the version to resume from.
    HistoryGone = "history_gone",
    /// A durable engine could not read or write its folder. If it was running, it has stopped.
    Storage = "storage",
    /// The disk has no room for it. Nothing was changed, and the engine goes on.
    DiskFull = "disk_full",
    /// Another engine has the folder open.
    Locked = "locked",
    /// The stored data is cut off, or is not as it was written.
    Damaged = "damaged",
    /// The stored data is in a later format than this release reads.
    UnknownFormat = "unknown_format",
    /// A source could not be read, or has stopped.
    SourceFailed = "source_failed",
    /// A process of a cluster cannot be reached, is not like the others, or was lost.
    Cluster = "cluster",
    /// A view is still being built, and the call was not to wait for that.
    Building = "building",
    /// A one-off run or a build was cancelled.
    Cancelled = "cancelled",
    /// The engine's threads could not start or have stopped, or a subscription's view has gone.
    Stopped = "stopped",
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Code {
    pub(crate) fn of(cause: Cause) -> Code {
        match cause {
            Cause::DivisionByZero => Code::DivisionByZero,
            Cause::Overflow => Code::Overflow,
            Cause::WrongType => Code::WrongType,
            Cause::InvalidValue => Code::InvalidValue,
            Cause::Limit => Code::Limit,
            Cause::Assertion => Code::AssertionFailed,
            Cause::Host => Code::FunctionFailed,
            Cause::Spill => Code::SpillFailed,
        }
    }
}

/// Why the engine refused to do something. A refusal leaves no trace.
///
/// ```
/// use tallyflow::{Code, Pipeline};
///
/// let error = Pipeline::from_yaml("from: sales\npipe: [{ op: fliter }]").unwrap_err();
/// assert_eq!((error.code(), error.line_and_column()), (Code::UnknownOp, Some((2, 14))));
/// assert!(error.message().contains("did you mean `filter`?"));
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    code: Code,
    message: String,
    span: Option<Range<usize>>,
    line_and_column: Option<(usize, usize)>,
    view_errors: Option<ViewErrors>,
    stale: Vec<Stale>,
    /// Whether it is about a value in a document, and has yet to say which key has that value.
    lacks_key: bool,
}

impl Error {
    #[cold]
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Error(Box::new(Details {
            code,
            message: abridged(&message.into(), LONGEST_MESSAGE).into(),
            span: None,
            line_and_column: None,
            view_errors: None,
            stale: Vec::new(),
            lacks_key: false,
        }))
    }

    /// A value in a document is not what was `wanted`.
    pub(crate) fn expected(wanted: impl fmt::Display) -> Self {
        let mut error = Error::new(Code::InvalidParameter, format!("expected {wanted}"));
        error.0.lacks_key = true;
        error
    }

    /// Names the key whose value was not as [expected](Error::expected), unless an inner one has been named.
    pub(crate) fn under(mut self, key: &str) -> Self {
        if std::mem::take(&mut self.0.lacks_key) { self.about(format_args!("`{key}`")) } else { self }
    }

    /// `what` is past the limit called `name`.
    pub(crate) fn limit(what: &str, name: &str, limit: usize) -> Self {
        Error::new(Code::Limit, format!("{what} is past the limit `{name}`, which is {limit}"))
    }

    /// `what` would take the engine past its `memory_bytes`.
    pub(crate) fn memory(what: impl fmt::Display, limit: usize) -> Self {
        Error::new(Code::MemoryLimit, format!("{what} would pass the limit `memory_bytes`, which is {limit}"))
    }

    /// `name` is no `noun`. Suggests the nearest of those `known`, or lists them if they are few.
    pub(crate) fn unknown<'a>(
        code: Code,
        noun: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        const FEW: usize = 16;
        let known: Vec<&str> = known.into_iter().collect();
        let hint = match did_you_mean(name, &known) {
            Some(hint) => hint,
            None if known.is_empty() || known.len() > FEW => String::new(),
            None => format!("; expected {}", quoted_list(&known, "or")),
        };
        Error::new(code, format!("unknown {noun} `{name:.100}`{hint}"))
    }

    pub(crate) fn building(view: &str) -> Self {
        Error::new(Code::Building, format!("view `{view}` is still being built"))
    }

    pub(crate) fn owned_by_source(dataset: &str) -> Self {
        let message = format!(
            "`{dataset}` follows its source and must stay equal to it, so write to the source instead"
        );
        Error::new(Code::InUse, message)
    }

    pub(crate) fn view_failed(view: &str, errors: ViewErrors, stale: Vec<Stale>) -> Self {
        let others =
            if errors.count > 1 { format!(" (and {} more)", errors.count - 1) } else { String::new() };
        let first = &errors.first[0];
        let mut error = match first.code {
            Code::MemoryLimit => Error::new(first.code, format!("view `{view}` is suspended: {first}")),
            _ => Error::new(Code::ViewFailed, format!("view `{view}` is failed: {first}{others}")),
        };
        error.0.view_errors = Some(errors);
        error.0.stale = stale;
        error
    }

    /// The failure of the view that answers a query, as that query's own.
    pub(crate) fn of_query(mut self) -> Self {
        if let Some(errors) = &self.0.view_errors {
            let first = &errors.first[0];
            let others =
                if errors.count > 1 { format!(" (and {} more)", errors.count - 1) } else { String::new() };
            self.0.code = first.code;
            self.0.message = format!("{first}{others}");
        }
        self
    }

    /// Points at some bytes of a document.
    pub(crate) fn at(mut self, span: &Range<usize>) -> Self {
        self.0.span = Some(span.clone());
        self
    }

    /// Likewise, unless it points somewhere already.
    pub(crate) fn or_at(self, span: impl FnOnce() -> Range<usize>) -> Self {
        if self.0.span.is_some() { self } else { self.at(&span()) }
    }

    /// Works out the line and column, given the document that it points into.
    pub(crate) fn located_in(mut self, document: &str) -> Self {
        let before = self.0.span.as_ref().and_then(|span| document.get(..span.start));
        self.0.line_and_column = before.map(|before| {
            let line = before.rsplit('\n').next().unwrap_or(before);
            (before.matches('\n').count() + 1, line.chars().count() + 1)
        });
        self
    }

    /// Says in front of the message what it is about.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{}: {}", abridged(&subject.to_string(), LONGEST_MESSAGE), self.0.message);
        self
    }

    /// What kind of error it is.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What is wrong, without the line and column.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The bytes of the pipeline document that it is about.
    pub fn span(&self) -> Option<Range<usize>> {
        self.0.span.clone()
    }

    /// Where in the pipeline document it is, counting from 1.
    pub fn line_and_column(&self) -> Option<(usize, usize)> {
        self.0.line_and_column
    }

    /// Why the view is failed, if the code is [`Code::ViewFailed`].
    pub fn view_errors(&self) -> Option<&ViewErrors> {
        self.0.view_errors.as_ref()
    }

    /// The stale datasets under the view, if the code is [`Code::ViewFailed`].
    pub fn stale(&self) -> &[Stale] {
        &self.0.stale
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((line, column)) = self.line_and_column() {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(self.message())
    }
}

/// Readable, because it is what a `main` that returns an error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {self}", self.code())
    }
}

impl std::error::Error for Error {}

/// The end of a message that suggests the nearest of the `known` names, if one is near.
pub(crate) fn did_you_mean(name: &str, known: &[&str]) -> Option<String> {
    const LONGEST: usize = 100;
    let comparable = known.iter().filter(|known| known.len().max(name.len()) <= LONGEST);
    let distances =
        comparable.map(|known| (strsim::osa_distance(&name.to_lowercase(), &known.to_lowercase()), *known));
    let (distance, nearest) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= name.len().div_ceil(3) && distance < name.len())
        .then(|| format!("; did you mean `{nearest}`?"))
}

/// Words such as "`a`, `b` or `c`".
pub(crate) fn quoted_list(names: &[impl AsRef<str>], conjunction: &str) -> String {
    let mut quoted: Vec<String> = names.iter().map(|name| format!("`{}`", name.as_ref())).collect();
    let last = quoted.pop().unwrap_or_default();
    if quoted.is_empty() { last } else { format!("{} {conjunction} {last}", quoted.join(", ")) }
}

/// The evaluation errors that a view has now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ViewErrors {
    pub(crate) first: Arc<[EvalError]>,
    pub(crate) count: u64,
}

impl ViewErrors {
    pub(crate) const SHOWN: usize = 100;

    /// The first hundred, by stage and then in row order.
    pub fn first(&self) -> &[EvalError] {
        &self.first
    }

    /// How many there are in all.
    pub fn count(&self) -> u64 {
        self.count
    }
}

/// An error in evaluating a view, such as a division by zero. It goes when its cause does.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EvalError {
    /// What kind of error it is.
    pub code: Code,
    /// The view that has the stage, if it is one that this view is built on.
    pub view: Option<String>,
    /// The stage, counting from 1.
    pub stage: usize,
    /// The stage's op.
    pub op: &'static str,
    /// The formula, computed column or aggregate, if it is in one.
    pub formula: Option<String>,
    /// What went wrong.
    pub message: String,
    /// The stage's input row, or the key of the group whose aggregate fails. A long value is abridged, as text.
    pub row: Option<Row>,
}

impl fmt::Display for EvalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(view) = &self.view {
            write!(f, "view `{view}`, ")?;
        }
        write!(f, "stage {} ({})", self.stage, self.op)?;
        if let Some(formula) = &self.formula {
            write!(f, ", `{formula}`")?;
        }
        write!(f, ": {}", self.message)?;
        self.row.iter().try_for_each(|row| write!(f, ", in the row {row}"))
    }
}

impl Serialize for EvalError {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("code", self.code.as_str())?;
        self.view.iter().try_for_each(|view| map.serialize_entry("view", view))?;
        map.serialize_entry("stage", &self.stage)?;
        map.serialize_entry("op", self.op)?;
        self.formula.iter().try_for_each(|formula| map.serialize_entry("formula", formula))?;
        map.serialize_entry("message", &self.message)?;
        self.row.iter().try_for_each(|row| map.serialize_entry("row", row))?;
        map.end()
    }
}
