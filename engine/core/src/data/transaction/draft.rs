//! The packed contents of a transaction, as the engine reads them.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use tallyflow_operators::value::{Datum, Packed, RowBuf};

use super::lines::LineNumbers;
use crate::data::producer::is_source_producer;
use crate::data::{Error, Name, Reservation, Result, Type, Value};

/// All that a transaction has been given, with the values of its changes packed end to end.
#[derive(Clone, Debug, Default)]
pub(crate) struct Draft {
    pub headers: Vec<Header>,
    pub changes: Vec<Entry>,
    pub(super) cells: RowBuf,
    /// Where in `cells` there is text that is really a number, kept as spelt until its column is known.
    pub(super) spelt: Vec<usize>,
    pub loads: Vec<Origin>,
    pub positions: Vec<(String, Value)>,
    /// The first change of each run that has one producer, in order. `None` is no producer in particular.
    pub(super) producers: Vec<(usize, Option<String>)>,
    /// If a source sends it, the datasets that have that source.
    pub(super) sourced: Option<Arc<[Name]>>,
    /// Whether its sender has more input that is unread.
    pub has_more_waiting: bool,
    /// Its idempotency key.
    pub key: Option<String>,
    /// The checksum of what it was made from, if that stands for its changes.
    pub(super) content_checksum: Option<u32>,
    /// Whether it moves every watermark past all time.
    pub ends_streams: bool,
    /// The first change that could not be packed.
    pub error: Option<Error>,
    /// What its headers and its loads' line numbers take.
    pub(super) other_bytes: usize,
    pub(super) charge: Charge,
}

/// What a draft has reserved, if it has a budget. A clone has the same budget, and has yet to reserve anything.
#[derive(Debug, Default)]
pub(super) struct Charge(pub Option<Reservation>);

impl Clone for Charge {
    fn clone(&self) -> Self {
        Charge(self.0.as_ref().map(|reservation| reservation.budget().empty_reservation()))
    }
}

/// What a change does. The variants' numbers go into a stored checksum, so a new one must come last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Insert,
    Update,
    Delete,
    Advance,
    Clear,
}

/// What changes of the same form share: the operation, the dataset, and the names of the values.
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
    pub(super) end: usize,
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

/// The run of changes that a [`Load`](super::Load) made.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub name: String,
    pub dataset: String,
    /// What its lines are called.
    pub unit: &'static str,
    pub first: usize,
    /// Whether a key that occurs twice is refused.
    pub is_strict: bool,
    /// The line of each of its changes.
    pub lines: LineNumbers,
    pub columns: Vec<(String, Type)>,
    /// The columns that sort by a list of labels.
    pub orders: Vec<(String, Vec<String>)>,
    /// Those that have numbers of any scale.
    pub numbers: Vec<String>,
}

impl Draft {
    /// Whether committing it would only take a version.
    pub fn is_idle(&self) -> bool {
        let has_orders = self.loads.iter().any(|load| !load.orders.is_empty());
        self.changes.is_empty()
            && self.positions.is_empty()
            && !has_orders
            && !self.ends_streams
            && self.error.is_none()
    }

    pub fn is_from_source_of(&self, dataset: &str) -> bool {
        self.sourced.as_ref().is_some_and(|sourced| sourced.iter().any(|name| **name == *dataset))
    }

    /// The producers that a change is from, and the first later change that may be from others.
    pub fn senders(&self, change: usize) -> (SmallVec<[&str; 2]>, usize) {
        let next = self.producers.partition_point(|(first, _)| *first <= change);
        let end = self.producers.get(next).map_or(usize::MAX, |(first, _)| *first);
        if let Some((_, Some(producer))) = self.producers[..next].last() {
            return (SmallVec::from_slice(&[producer.as_str()]), end);
        }
        // A source's own position says nothing of time: one that has several producers names them.
        let named = self.positions.iter().map(|(name, _)| &**name).filter(|name| !is_source_producer(name));
        (named.collect(), end)
    }

    /// Makes a change of the cells that have been packed since the last.
    #[inline]
    pub(super) fn end_change(&mut self, header: usize, depth: usize) -> Result<()> {
        self.settle()?;
        self.changes.push(Entry { header, end: self.cells.as_bytes().len(), depth });
        Ok(())
    }

    /// Notes why the next change cannot be added. No later one is.
    #[cold]
    pub(super) fn refuse_change(&mut self, error: Error) {
        self.error = Some(error.about(self.place(self.changes.len())));
    }

    /// The first change after a load's own.
    pub fn end_of(&self, load: &Origin) -> usize {
        (load.first + load.lines.len()).min(self.changes.len())
    }

    /// Adds the changes of another draft after its own. It takes on that one's budget if it has none.
    pub(super) fn append_changes(&mut self, later: &mut Draft) -> Result<()> {
        if self.headers.is_empty() && self.loads.is_empty() {
            std::mem::swap(&mut self.headers, &mut later.headers);
            std::mem::swap(&mut self.changes, &mut later.changes);
            std::mem::swap(&mut self.cells, &mut later.cells);
            std::mem::swap(&mut self.spelt, &mut later.spelt);
            std::mem::swap(&mut self.loads, &mut later.loads);
            std::mem::swap(&mut self.other_bytes, &mut later.other_bytes);
            if later.budget().is_some() {
                std::mem::swap(&mut self.charge, &mut later.charge);
            }
            return self.settle();
        }
        if self.budget().is_none() {
            self.charge = later.charge.clone();
        }
        self.make_room(later.changes.len(), later.cells.as_bytes().len(), later.spelt.len())?;
        // Each position in the later draft moves up by what this one has already.
        let headers = self.headers.len();
        let changes = self.changes.len();
        let bytes = self.cells.as_bytes().len();
        self.headers.append(&mut later.headers);
        for change in &later.changes {
            self.changes.push(Entry { header: headers + change.header, end: bytes + change.end, ..*change });
        }
        self.cells.extend(later.cells.values());
        self.spelt.extend(later.spelt.iter().map(|offset| bytes + offset));
        self.loads.extend(later.loads.drain(..).map(|load| Origin { first: changes + load.first, ..load }));
        self.other_bytes += later.other_bytes;
        self.settle()
    }

    /// How many rows a dataset is given, if all its changes are those of one load.
    pub fn loaded_alone(&self, dataset: &str) -> Option<usize> {
        let [load] = Vec::from_iter(self.loads.iter().filter(|load| load.dataset == dataset))[..] else {
            return None;
        };
        let changes = self.changes.iter().filter(|change| self.headers[change.header].dataset == dataset);
        let rows = load.lines.len();
        (load.is_strict && rows == changes.count()).then_some(rows)
    }

    /// The values of a change as they are packed, unless some change has a number that is kept as it is spelt.
    #[inline]
    pub fn packed(&self, change: usize) -> Option<Packed<'_>> {
        if !self.spelt.is_empty() {
            return None;
        }
        Some(self.cells.values_in(self.start_of(change)..self.changes[change].end))
    }

    /// Where the cells of a change start.
    #[inline]
    pub(super) fn start_of(&self, change: usize) -> usize {
        if change == 0 { 0 } else { self.changes[change - 1].end }
    }

    /// The values of a change, in the order of its header, and the bytes that they take.
    #[inline]
    pub fn cells(&self, change: usize) -> (impl Iterator<Item = Cell<'_>>, usize) {
        let start = self.start_of(change);
        let end = self.changes[change].end;
        let mut spelt = &self.spelt[self.spelt.partition_point(|offset| *offset < start)..];
        let mut packed = self.cells.values_in(start..end);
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
        for load in &self.loads {
            if change >= load.first
                && let Some(line) = load.lines.get(change - load.first)
            {
                return format!("{}, {} {line}", load.name, load.unit);
            }
        }
        format!("change {}", change + 1)
    }
}
