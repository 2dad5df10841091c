//! How the row that an operator reports with a failure becomes the row that an error shows: its stage's input.

use std::sync::{Arc, OnceLock};

use tallyflow_operators::expr::{Expr, Scope, Scratch};
use tallyflow_operators::ops::failing::FailingSpec;
use tallyflow_operators::ops::map::failed_values;
use tallyflow_operators::value::{self as packed, Datum, Datums, RowBuf, SortKey};

use super::frame::{Deferred, Frame};
use super::output::layout;
use super::ranks::Ranking;
use crate::data::abridge::abridged;
use crate::data::limits::LARGEST_ROW;
use crate::data::row::Layout;
use crate::data::{Name, Row};
use crate::logical::{ColumnId, Columns, Get, Heading, Holder, Slot, ids};

/// The most bytes of one value that an error shows, and of all the values of its row. A wide row's are cut shorter.
const LONGEST_VALUE: usize = 1 << 10;
const LONGEST_ROW: usize = 16 << 10;
/// A value of up to this length is shown whole, however wide its row.
const SHORT_VALUE: usize = 64;

/// The kind of operator that reports a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reporter {
    /// A Map or a Flatten, whose failures have their own form.
    Map,
    /// One that reports the row as the frame has it.
    Other,
}

/// A plan has one for each stage that can fail, with an entry for each of that stage's columns, so it is kept small.
#[derive(Debug)]
pub(crate) struct ErrorRow {
    /// If a Map reports it, how many slots that one's input has.
    map_width: Option<usize>,
    width: usize,
    /// The order in which failing rows are shown.
    order: Vec<SortKey>,
    heading: Arc<Heading>,
    /// Where the value of each of the heading's names is. A window that shares a step with an earlier one may lack
    /// the columns of those between.
    cells: Vec<Option<Shown>>,
    pub fetches: Vec<Fetch>,
    pub rankings: Vec<Ranking>,
    pub scalar_set: Option<usize>,
    /// It is made when the first row is shown.
    layout: OnceLock<Arc<Layout>>,
}

#[derive(Debug)]
enum Shown {
    Stored(Slot),
    /// From the slots and the scalars.
    Deferred(Box<Expr>),
    /// From a slot of the row that one of the fetches finds.
    Fetched(usize, Slot),
}

/// A row of a keyed dataset, some of whose columns were not carried as far as the failure.
#[derive(Debug, PartialEq)]
pub(crate) struct Fetch {
    pub dataset: Name,
    /// The slots in which the failing row has its key.
    key: Vec<Slot>,
}

impl ErrorRow {
    pub(super) fn new(heading: &Arc<Heading>, frame: &Frame, reporter: Reporter, gets: &[&Get]) -> Self {
        let mut fetches = Vec::new();
        let mut cells = Vec::with_capacity(heading.named.len());
        for (_, column) in &heading.named {
            cells.push(find(*column, frame, gets, &mut fetches));
        }
        // A key that is deferred, or has yet to be filled, is left to the later ones, which have the identity.
        let in_slot = |key: &SortKey| Some(SortKey { column: frame.find_slot(key.column)?, ..*key });
        ErrorRow {
            map_width: (reporter == Reporter::Map).then_some(frame.node_width),
            width: frame.width(),
            order: heading.order.iter().filter_map(in_slot).collect(),
            heading: Arc::clone(heading),
            cells,
            fetches,
            rankings: frame.rankings_for(heading),
            scalar_set: frame.scalar_set,
            layout: OnceLock::new(),
        }
    }

    fn make_layout(&self, columns: &Columns) -> Arc<Layout> {
        let mut shown = Heading::default();
        let mut shown_columns = Columns::default();
        for ((name, column), cell) in self.heading.named.iter().zip(&self.cells) {
            if cell.is_some() {
                shown.named.push((name.clone(), shown_columns.len()));
                shown_columns.import(columns, [*column]);
            }
        }
        Arc::new(layout(&shown, &shown_columns, shown_columns.len()))
    }

    /// A row that failed, with each value in its slot.
    pub fn in_slots(&self, failure: &packed::Row) -> packed::Row {
        match self.map_width {
            Some(width) => packed::Row::pack(failed_values(failure, width)),
            None => failure.clone(),
        }
    }

    /// How to keep the failing rows in order. It names no more of a Map's input than that takes, so that it stays the
    /// same when the input gains a column.
    pub(super) fn ordering(&self) -> FailingSpec {
        let mut spec = FailingSpec { order: self.order.clone(), ..FailingSpec::default() };
        if let Some(width) = self.map_width {
            let read = ids(&spec.order).filter(|slot| *slot < width).max().map_or(0, |last| last + 1);
            for key in spec.order.iter_mut().filter(|key| key.column >= width) {
                key.column -= width - read;
            }
            spec.map_width = Some(read);
        }
        spec
    }

    /// The key of the row that a fetch must find, for a row that is [in its slots](ErrorRow::in_slots).
    pub fn address(&self, fetch: &Fetch, row: &packed::Row) -> packed::Row {
        let mut values = row.reader();
        packed::Row::pack(fetch.key.iter().map(|slot| values.get(*slot)))
    }

    /// What to show of such a row, given the view's columns, its sets of scalars, and the row that each fetch found. A padded
    /// side has none.
    pub fn show(
        &self,
        row: &packed::Row,
        columns: &Columns,
        scalars: &[packed::Row],
        fetched: &[Option<packed::Row>],
    ) -> Row {
        let scalars: Datums<'_> = self.scalar_set.iter().flat_map(|set| scalars[*set].datums()).collect();
        let fetched = Vec::from_iter(
            fetched.iter().map(|row| Datums::from_iter(row.iter().flat_map(|row| row.datums()))),
        );
        let scratch = Scratch::new(LARGEST_ROW);
        let mut slots = Datums::new();
        row.unpack_into(self.width, &mut slots);
        let scope = Scope { columns: &slots, scalars: &scalars, scratch: &scratch };
        let values = self.cells.iter().flatten().map(|cell| match cell {
            Shown::Stored(slot) => scope.columns[*slot],
            Shown::Deferred(expr) => expr.eval(&scope).unwrap_or(Datum::Null),
            Shown::Fetched(fetch, slot) => fetched[*fetch].get(*slot).copied().unwrap_or(Datum::Null),
        });
        let most = (LONGEST_ROW / self.cells.len().max(1)).clamp(SHORT_VALUE, LONGEST_VALUE);
        let mut packer = RowBuf::default();
        for value in values {
            push_abridged(value, most, &mut packer);
        }
        Row::new(self.layout.get_or_init(|| self.make_layout(columns)), packer.finish())
    }
}

/// Packs a value, or an abridgement of its text if it has more than so many bytes.
fn push_abridged(value: Datum<'_>, most: usize, packer: &mut RowBuf) {
    match value {
        Datum::Text(text) => packer.push(Datum::Text(&abridged(text, most))),
        Datum::List(items) | Datum::Object(items) if items.as_bytes().len() > most => {
            packer.push(Datum::Text(&abridged(&value.to_string(), most)));
        }
        _ => packer.push(value),
    }
}

/// Where a column can be had, adding to `fetches` if need be.
fn find(column: ColumnId, frame: &Frame, gets: &[&Get], fetches: &mut Vec<Fetch>) -> Option<Shown> {
    if let Some(Deferred { expr, .. }) = frame.deferred(column) {
        let can_be_evaluated = expr.columns().all(|read| frame.find_slot(read).is_some());
        if can_be_evaluated {
            return Some(Shown::Deferred(Box::new(frame.in_slots(expr))));
        }
    } else if let Some(slot) = frame.find_slot(column) {
        return Some(Shown::Stored(slot));
    }
    let get = gets.iter().find(|get| get.columns().contains(&column))?;
    let fetch = Fetch { dataset: get.source.clone(), key: key_slots(get, frame)? };
    let at = fetches.iter().position(|known| *known == fetch).unwrap_or(fetches.len());
    if at == fetches.len() {
        fetches.push(fetch);
    }
    Some(Shown::Fetched(at, column - get.first))
}

/// The slots by which a source's row can be fetched again, if it is a keyed dataset and a frame's rows have its key.
pub(super) fn key_slots(get: &Get, frame: &Frame) -> Option<Vec<Slot>> {
    if get.shape.holder != Holder::KeyedDataset {
        return None;
    }
    get.identity().map(|column| frame.find_slot(column)).collect()
}
