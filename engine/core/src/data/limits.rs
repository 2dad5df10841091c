//! The sizes past which input is refused.

use tallyflow_operators::value::json;

use super::machine::SAFE_SHARE;
use crate::data::{Code, Error, Result};

/// How large input may be. Past a limit comes a refusal that names it.
///
/// ```
/// let mut limits = tallyflow::Limits::default();
/// limits.columns = 10_000;
/// let engine = tallyflow::Engine::builder().limits(limits).build()?;
/// # Ok::<(), tallyflow::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The length of a pipeline document, with its aliases written out: 4 MiB.
    pub document_bytes: usize,
    /// Tokens in one expression: 10,000.
    pub expression_tokens: usize,
    /// How deeply an expression nests: 128, and at most 256. A run such as `a + b + c` is one level.
    pub expression_depth: usize,
    /// How deeply a JSON value or a document nests: 128, and at most 256.
    pub json_depth: usize,
    /// The size of a row that is written, or of a value that is computed: 16 MiB, and at most 1 GiB.
    pub row_bytes: usize,
    /// Columns in a dataset or a view, and those that identify a view's row: 4,096.
    pub columns: usize,
    /// Stages in a view that is installed, with those of its inline inputs and each further level of its sheets: 1,000.
    pub stages: usize,
    /// The memory that a document's large patterns take once compiled: 64 MiB. One of under 64 KiB does not count.
    pub pattern_bytes: usize,
    /// The memory of the datasets and views in each process: a little over half of the least of the machine's memory,
    /// the cgroup's limit, and the process's own limits. A transaction may use a third as much again while it is applied.
    pub memory_bytes: usize,
    /// Rows or groups held by one stage: 100 million. More is an evaluation error of its view.
    pub stage_rows: usize,
    /// The rounds of a `with recursive`. More is an evaluation error.
    pub recursion_depth: usize,
    /// The latest rows that each final view keeps for subscribers who [resume](crate::Query::after): 100,000.
    /// It keeps whole events, and always the last. All the [resumable](crate::Query::resumable) subscribers of other
    /// views share as many changes. Either also holds at most 64 MB, or a sixteenth of `memory_bytes` if that is less.
    pub history_rows: usize,
    /// For how long an index, a stored cell or a lazy group that a read has left behind is kept unused: a minute.
    pub idle_seconds: usize,
    /// For how long an [idempotency key](crate::Transaction::idempotency_key) is remembered: a day.
    pub idempotency_seconds: usize,
    /// The most such keys, past which the oldest are forgotten sooner: a million.
    pub idempotency_keys: usize,
}

/// The most that `row_bytes` can be. Packed values give their length in 32 bits.
pub(crate) const LARGEST_ROW: usize = 1 << 30;

impl Default for Limits {
    fn default() -> Self {
        Limits {
            document_bytes: 4 << 20,
            expression_tokens: 10_000,
            expression_depth: 128,
            json_depth: 128,
            row_bytes: 16 << 20,
            columns: 4_096,
            stages: 1_000,
            pattern_bytes: 64 << 20,
            memory_bytes: *SAFE_SHARE,
            stage_rows: 100_000_000,
            recursion_depth: 10_000,
            history_rows: 100_000,
            idle_seconds: 60,
            idempotency_seconds: 86_400,
            idempotency_keys: 1_000_000,
        }
    }
}

impl Limits {
    /// For reading a definition again, which was within the limits when it was installed.
    pub(crate) fn loosest() -> Limits {
        Limits {
            document_bytes: usize::MAX,
            json_depth: json::DEEPEST,
            columns: usize::MAX,
            ..Limits::default()
        }
    }

    /// The bytes that the resume log may hold, and so may the history of each final view.
    pub(crate) fn history_bytes(&self) -> usize {
        (self.memory_bytes / 16).clamp(1_000_000, 64_000_000)
    }

    /// Refuses settings that the stack or the row format could not honour.
    pub(crate) fn validate(&self) -> Result<()> {
        let ceilings = [
            ("expression_depth", self.expression_depth, json::DEEPEST),
            ("json_depth", self.json_depth, json::DEEPEST),
            ("row_bytes", self.row_bytes, LARGEST_ROW),
        ];
        match ceilings.into_iter().find(|(_, limit, ceiling)| limit > ceiling) {
            Some((name, _, most)) => {
                Err(Error::new(Code::InvalidParameter, format!("the limit `{name}` can be at most {most}")))
            }
            None => Ok(()),
        }
    }
}
