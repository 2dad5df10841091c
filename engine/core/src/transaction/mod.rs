//! Transactions, as a host builds them.
//!
//! A transaction knows no dataset's columns. It packs each change's values as they come, and names
//! them in a *header* that changes of the same form share, so the engine looks a name up only once.

mod json;
mod load;
mod serialize;

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;
use tallyflow_operators::value::{Datum, Packed, RowBuf};

use self::load::Origin;
pub use self::load::{Load, ValueRef};
use crate::{Error, Value};

/// A list of changes to any datasets, applied in order and seen all at once.
///
/// A row is any serde struct or map. A `serde_json::value::RawValue` is read as the JSON that it holds,
/// with every digit. Whatever is wrong with a change is reported by [`Engine::commit`](crate::Engine::commit).
///
/// ```
/// # use tallyflow::Transaction;
/// use serde_json::json;
///
/// let transaction = Transaction::new()
///     .insert("sales", &json!({"id": 7, "region": "north", "revenue": 120}))
///     .update("sales", &json!({"id": 7, "revenue": 130}))
///     .delete("sales", 3);
/// assert_eq!(transaction.len(), 3);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Transaction(Box<Draft>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Draft {
    pub headers: Vec<Header>,
    pub changes: Vec<Entry>,
    cells: RowBuf,
    /// Where in `cells` there is text that is really a number, kept as spelt until its column is known.
    spelt: Vec<usize>,
    pub loads: Vec<Origin>,
    pub positions: Vec<(String, Value)>,
    /// Its idempotency key.
    pub key: Option<String>,
    /// Whether it moves every watermark past all time.
    pub ends_streams: bool,
    /// The first change that could not be packed.
    pub error: Option<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Insert,
    Update,
    Delete,
    Advance,
    Clear,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Header {
    pub op: Op,
    pub dataset: String,
    /// `None` if the values are a key's, in its order, or the time to advance to.
    pub columns: Option<Vec<Cow<'static, str>>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub header: usize,
    /// Where its cells end; they start where the last change's end.
    end: usize,
    /// How deeply its values nest.
    pub depth: usize,
}

/// A value as it was given.
#[derive(Clone, Copy)]
pub(crate) enum Cell<'a> {
    Typed(Datum<'a>),
    /// A number from JSON text, whose type depends on its column.
    Spelt(&'a str),
}

impl Transaction {
    /// A transaction with no changes.
    pub fn new() -> Self {
        Transaction::default()
    }

    /// Adds a row. In a keyed dataset it replaces the whole row that has its key.
    pub fn insert(self, dataset: &str, row: impl Serialize) -> Self {
        self.with(Op::Insert, dataset, row)
    }

    /// Sets the columns given, in the row that has their key. It does nothing if there is no such row.
    pub fn update(self, dataset: &str, patch: impl Serialize) -> Self {
        self.with(Op::Update, dataset, patch)
    }

    /// Removes the row with this key, given as a value, a tuple or a row. From a bag, the oldest equal row.
    pub fn delete(self, dataset: &str, key: impl Serialize) -> Self {
        self.with(Op::Delete, dataset, key)
    }

    /// Removes every row of a dataset. One that the transaction then inserts again, with the same key and values, is no change.
    pub fn clear(self, dataset: &str) -> Self {
        self.with(Op::Clear, dataset, ())
    }

    /// Raises the watermark of a quiet stream to a time, so that the rows before it are final. In a dataset that
    /// expires, it counts as a time that has been seen.
    pub fn advance(self, dataset: &str, to: impl Serialize) -> Self {
        self.with(Op::Advance, dataset, to)
    }

    /// Moves every watermark past all time. Each final view sends the rest of its rows, and every later row is late.
    pub fn end_streams(mut self) -> Self {
        self.0.ends_streams = true;
        self
    }

    /// Notes how far a producer has got, such as its offset in a log. That is committed with the changes or
    /// not at all, and [`Engine::position`](crate::Engine::position) gives it back. A null forgets the producer.
    pub fn position(mut self, producer: &str, position: impl Into<Value>) -> Self {
        self.0.positions.push((producer.into(), position.into()));
        self
    }

    /// Makes it safe to send again. If one with this key was committed [lately](crate::Limits::idempotency_seconds),
    /// even before a restart, a commit returns that one's version and applies nothing.
    pub fn idempotency_key(mut self, key: &str) -> Self {
        self.0.key = Some(key.into());
        self
    }

    /// Starts to insert rows that come from the file or table called `origin`.
    pub fn load(&mut self, dataset: &str, origin: &str) -> Load<'_> {
        Load::new(&mut self.0, dataset, origin)
    }

    /// How many changes it has.
    pub fn len(&self) -> usize {
        self.0.changes.len()
    }

    /// Whether it has no changes. Committing it still takes a version.
    pub fn is_empty(&self) -> bool {
        self.0.changes.is_empty()
    }

    /// The datasets that its changes name, perhaps with repeats.
    pub fn datasets(&self) -> impl Iterator<Item = &str> {
        self.0.headers.iter().map(|header| &*header.dataset)
    }

    /// Adds all of another transaction, and takes its idempotency key if this has none.
    pub fn then(mut self, later: Transaction) -> Self {
        let (ours, mut theirs) = (&mut *self.0, *later.0);
        theirs.ends_streams |= ours.ends_streams;
        theirs.key = ours.key.take().or(theirs.key);
        if ours.headers.is_empty() && ours.loads.is_empty() && ours.error.is_none() {
            let positions = std::mem::replace(ours, theirs).positions;
            ours.positions.splice(..0, positions);
        } else if ours.error.is_none() {
            let (headers, changes, bytes) =
                (ours.headers.len(), ours.changes.len(), ours.cells.as_bytes().len());
            ours.headers.extend(theirs.headers);
            ours.changes.extend(theirs.changes.iter().map(|change| Entry {
                header: headers + change.header,
                end: bytes + change.end,
                ..*change
            }));
            Packed::new(theirs.cells.as_bytes()).for_each(|datum| ours.cells.push(datum));
            ours.spelt.extend(theirs.spelt.iter().map(|offset| bytes + offset));
            ours.loads
                .extend(theirs.loads.into_iter().map(|load| Origin { first: changes + load.first, ..load }));
            ours.positions.extend(theirs.positions);
            (ours.ends_streams, ours.key, ours.error) = (theirs.ends_streams, theirs.key, theirs.error);
        }
        self
    }

    fn with(mut self, op: Op, dataset: &str, row: impl Serialize) -> Self {
        self.0.push(op, dataset, &row);
        self
    }

    pub(crate) fn draft(&self) -> &Draft {
        &self.0
    }

    pub(crate) fn into_positions(self) -> Vec<(String, Value)> {
        self.0.positions
    }
}

impl Draft {
    /// Whether committing it would only take a version.
    pub fn is_idle(&self) -> bool {
        self.changes.is_empty() && self.positions.is_empty() && !self.ends_streams && self.error.is_none()
    }

    /// How many rows a dataset is given, if all its changes are those of one load.
    pub fn loaded_alone(&self, dataset: &str) -> Option<usize> {
        let [load] = Vec::from_iter(self.loads.iter().filter(|load| load.dataset == dataset))[..] else {
            return None;
        };
        let changes = self.changes.iter().filter(|change| self.headers[change.header].dataset == dataset);
        Some(load.lines.len()).filter(|rows| load.is_strict && *rows == changes.count())
    }

    fn push(&mut self, op: Op, dataset: &str, row: &impl Serialize) {
        if self.error.is_some() {
            return;
        }
        match serialize::pack(self, op, dataset, row) {
            Ok((header, depth)) => {
                self.changes.push(Entry { header, end: self.cells.as_bytes().len(), depth })
            }
            Err(error) => self.error = Some(error.about(self.place(self.changes.len()))),
        }
    }

    /// The values of a change as they are packed, unless some change has a number that is kept as it is spelt.
    #[inline]
    pub fn packed(&self, change: usize) -> Option<Packed<'_>> {
        let start = change.checked_sub(1).map_or(0, |previous| self.changes[previous].end);
        self.spelt.is_empty().then(|| Packed::new(&self.cells.as_bytes()[start..self.changes[change].end]))
    }

    /// The values of a change, in the order of its header, and the bytes that they take.
    #[inline]
    pub fn cells(&self, change: usize) -> (impl Iterator<Item = Cell<'_>>, usize) {
        let start = change.checked_sub(1).map_or(0, |previous| self.changes[previous].end);
        let end = self.changes[change].end;
        let mut spelt = &self.spelt[self.spelt.partition_point(|offset| *offset < start)..];
        let mut packed = Packed::new(&self.cells.as_bytes()[start..end]);
        let cells = std::iter::from_fn(move || {
            let offset = end - packed.as_bytes().len();
            Some(match packed.next()? {
                Datum::Text(number) if spelt.first() == Some(&offset) => {
                    spelt = &spelt[1..];
                    Cell::Spelt(number)
                }
                datum => Cell::Typed(datum),
            })
        });
        (cells, end - start)
    }

    /// Names a change in a message.
    pub fn place(&self, change: usize) -> impl fmt::Display + use<> {
        let in_load =
            self.loads.iter().find_map(|load| Some((load, load.lines.get(change.checked_sub(load.first)?)?)));
        match in_load {
            Some((load, line)) => format!("{}, {} {line}", load.name, load.unit),
            None => format!("change {}", change + 1),
        }
    }
}
