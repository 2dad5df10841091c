//! Transactions, as a host builds them.
//!
//! A transaction knows no dataset's columns. It packs each change's values as they come, and names
//! them in a *header* that changes of the same form share, so the engine looks a name up only once.

mod checksum;
mod draft;
mod json;
mod lines;
mod load;
mod memory;
mod packer;
mod serialize;

use std::sync::Arc;

use serde::Serialize;

use self::draft::Charge;
pub(crate) use self::draft::{Cell, Draft, Header, Op, Origin};
pub use self::load::{Load, ValueRef};
use crate::data::{Budget, Name, Result, Value};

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
#[derive(Debug, Default)]
#[must_use]
pub struct Transaction(Box<Draft>);

impl Clone for Transaction {
    fn clone(&self) -> Self {
        let Some(budget) = self.0.budget() else { return Transaction(self.0.clone()) };
        let draft = match budget.reserve(self.0.bytes()) {
            Ok(reservation) => Draft { charge: Charge(Some(reservation)), ..Draft::clone(&self.0) },
            Err(error) => Draft { error: Some(error), ..Draft::default() },
        };
        Transaction(Box::new(draft))
    }
}

impl Transaction {
    /// A transaction with no changes.
    pub fn new() -> Self {
        Transaction::default()
    }

    /// Has its memory count towards a budget until it is dropped, unless it has one already. That is for changes from
    /// outside, which may be of any size. Once it would outgrow the budget it takes no more changes, and a commit refuses
    /// it with [`Code::MemoryLimit`](crate::Code::MemoryLimit). So it does a clone for which there was no room.
    pub fn within(mut self, budget: &Budget) -> Self {
        self.0.charge.0.get_or_insert_with(|| budget.empty_reservation());
        self
    }

    /// Fails once it has outgrown its [budget](Transaction::within), so that the reading of its input can stop there.
    pub fn require_within_budget(&self) -> Result<()> {
        self.0.require_within_budget()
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
    /// expires, it counts as a time that has been seen. A [producer](Transaction::position) raises only its own.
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
    ///
    /// A dataset's watermark waits for the slowest of the producers that write to it.
    pub fn position(mut self, producer: &str, position: impl Into<Value>) -> Self {
        self.0.positions.push((producer.into(), position.into()));
        self
    }

    /// Says that the changes that are added from here on are one producer's, for a transaction that has those of several.
    pub fn produced_by(mut self, producer: &str) -> Self {
        let first = self.len();
        self.0.producers.push((first, Some(producer.into())));
        self
    }

    /// Says that its sender has more input, which is still unread. No producer is taken to be silent from this
    /// transaction until one that does not say so.
    pub fn more_waiting(mut self) -> Self {
        self.0.has_more_waiting = true;
        self
    }

    /// Makes it safe to send again. If one with this key was committed [lately](crate::Limits::idempotency_seconds),
    /// even before a restart, a commit returns that one's version and applies nothing. If that one had other changes, it is refused.
    pub fn idempotency_key(mut self, key: &str) -> Self {
        self.0.key = Some(key.into());
        self
    }

    /// Has a repeat of its [idempotency key](Transaction::idempotency_key) be judged by the bytes that it was made from, and
    /// not by its changes. That is for rows from a file, whose types depend on what the dataset has by then.
    pub fn made_from(mut self, content: &[&[u8]]) -> Self {
        let checksums = content.iter().flat_map(|part| crc32fast::hash(part).to_le_bytes());
        self.0.content_checksum = Some(crc32fast::hash(&Vec::from_iter(checksums)));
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
        let ours = &mut *self.0;
        let mut theirs = *later.0;
        if ours.error.is_some() {
            return self;
        }
        let offset = ours.changes.len();
        if let Err(error) = ours.append_changes(&mut theirs) {
            ours.error = Some(error);
            return self;
        }
        ours.producers.extend(theirs.producers.into_iter().map(|(first, name)| (offset + first, name)));
        ours.positions.extend(theirs.positions);
        ours.key = ours.key.take().or(theirs.key);
        ours.content_checksum = ours.content_checksum.or(theirs.content_checksum);
        ours.has_more_waiting |= theirs.has_more_waiting;
        ours.ends_streams |= theirs.ends_streams;
        ours.error = theirs.error;
        self
    }

    fn with(mut self, op: Op, dataset: &str, row: impl Serialize) -> Self {
        self.0.push(op, dataset, &row);
        self
    }

    /// Lets it write to datasets that only their source may.
    pub(crate) fn sent_by_source_of(mut self, datasets: Arc<[Name]>) -> Self {
        self.0.sourced = Some(datasets);
        self
    }

    /// Says that the changes that are added from here on are no producer's in particular.
    pub(crate) fn end_producer(&mut self) {
        if !self.0.producers.is_empty() {
            let first = self.len();
            self.0.producers.push((first, None));
        }
    }

    /// Whether it changes any of a dataset's rows.
    pub(crate) fn writes_to(&self, dataset: &str) -> bool {
        self.0.headers.iter().any(|header| header.dataset == dataset && header.op != Op::Advance)
    }

    pub(crate) fn draft(&self) -> &Draft {
        &self.0
    }

    pub(crate) fn into_positions(self) -> Vec<(String, Value)> {
        self.0.positions
    }
}
