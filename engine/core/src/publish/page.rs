//! Keeps one page of a view up to date, for its subscribers.
//!
//! State: the page's rows, and a count of those before it.
//! Cost: O(log page) for each edit of the view. Rows that slide into the page are fetched from the
//! workers, by position. When the scalars move, the page's deferred cells are evaluated, and no others.
//! Likewise when a window's deferred cells shift, for those of its rows that the shift reaches.

use std::collections::BTreeMap;

use tallyflow_operators::ops::operator::Edit;
use tallyflow_operators::state::ledger::{Entry, Ledger};
use tallyflow_operators::value::{self as packed, Key, KeyBuf};

use super::net::NetChanges;
use super::ranked::RankedRows;
use super::{Finisher, Moment, PageRequest};
use crate::data::{Result, Row};
use crate::physical::Finish;
use crate::publish::Change;
use crate::worker::{Range, Selection};

/// About what a page of so many rows takes, along with its events if each changes every row. A small one does not count.
pub(crate) fn bytes_of_a_page(rows: usize) -> usize {
    const UNCOUNTED_ROWS: usize = 1_024;
    const BYTES_OF_A_ROW: usize = 400;
    rows.saturating_sub(UNCOUNTED_ROWS) * BYTES_OF_A_ROW
}

/// Holds the rows of one page of a view, and works out what each tick changes on it.
///
/// A page with offset 2 and limit 2 over `a b c d e` has `c d`, and counts 2 before it. When `a` goes, it fetches
/// `e`, and then lets `c` go, which brings the count back to 2.
pub(super) struct Page {
    selection: Selection,
    window: PageRequest,
    /// How many of the view's rows lie before `start`.
    before: usize,
    /// `rows` has exactly the view's rows from `start` up to `end`, or to the last if there is no `end`.
    start: Key,
    end: Option<Key>,
    rows: BTreeMap<Key, packed::Row>,
    ranked: RankedRows,
    /// The rows as they were last given out, and the positions at which that is out of date.
    shown: BTreeMap<Key, Row>,
    stale: Vec<Key>,
    keys: KeyBuf,
    memory: Entry,
}

impl Page {
    /// A page that is empty until its first update.
    pub fn new(selection: Selection, window: PageRequest, plan: &Finish, ledger: &Ledger) -> Page {
        Page {
            selection,
            window,
            before: 0,
            start: Key::default(),
            end: Some(Key::default()),
            rows: BTreeMap::new(),
            ranked: RankedRows::new(&plan.rankings),
            shown: BTreeMap::new(),
            stale: Vec::new(),
            keys: KeyBuf::default(),
            memory: ledger.entry(),
        }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn shown(&self) -> Vec<Row> {
        self.shown.values().cloned().collect()
    }

    /// Follows a tick, and returns what changed on the page.
    pub fn update(
        &mut self,
        edits: &[Edit],
        scalars_moved: bool,
        moment: &mut Moment<'_>,
    ) -> Result<Vec<Change>> {
        for (row, diff) in edits.iter().flat_map(Edit::sides) {
            let position = self.keys.position(row, &moment.finisher.plan.order);
            if position < self.start {
                self.before = self.before.wrapping_add_signed(diff as isize);
            } else if self.end.as_ref().is_none_or(|end| position < *end) {
                self.set(position, (diff > 0).then(|| row.clone()));
            }
        }
        self.extend(moment)?;
        self.trim();
        self.memory.set(bytes_of_a_page(self.rows.len()));
        self.stale.extend(self.ranked.reached_by(moment.shifts));
        self.stale.sort();
        self.stale.dedup();
        if !moment.finisher.plan.rankings.is_empty() {
            self.fill(moment)?;
        }
        Ok(self.show(scalars_moved, moment.finisher))
    }

    /// Has the windows fill in the deferred cells of the rows that are out of date.
    fn fill(&mut self, moment: &mut Moment<'_>) -> Result<()> {
        let held = self
            .stale
            .iter()
            .filter_map(|position| Some((position.clone(), self.rows.get(position)?.clone())));
        let (positions, mut rows): (Vec<_>, Vec<_>) = held.unzip();
        moment.fill(&mut rows)?;
        self.rows.extend(positions.into_iter().zip(rows));
        Ok(())
    }

    /// Brings `shown` up to date. The stale positions must be in order, and each there once.
    fn show(&mut self, scalars_moved: bool, finisher: &mut Finisher) -> Vec<Change> {
        let stale = std::mem::take(&mut self.stale);
        // All removals go first, since a row may have moved to an earlier position.
        let mut net = NetChanges::default();
        for position in &stale {
            if let Some(row) = self.shown.remove(position) {
                net.remove(row);
            }
        }

        let mut changes = Vec::new();
        if scalars_moved {
            changes.reserve(self.rows.len());
            // With the stale positions gone from `shown`, it has just these rows, in the same order.
            let unmoved = self.rows.iter().filter(|(position, _)| stale.binary_search(position).is_err());
            for ((_, stored), shown) in unmoved.zip(self.shown.values_mut()) {
                let row = finisher.finish(stored);
                let old = std::mem::replace(shown, row.clone());
                changes.extend(Change::between(Some(old), Some(row), false));
            }
        }
        for position in stale {
            if let Some(stored) = self.rows.get(&position) {
                let row = finisher.finish(stored);
                net.add(row.clone());
                self.shown.insert(position, row);
            }
        }
        changes.extend(net.take(self.window.positions));
        changes
    }

    fn set(&mut self, position: Key, row: Option<packed::Row>) {
        if let Some(old) = self.rows.remove(&position) {
            self.ranked.remove(&position, &old);
        }
        if let Some(row) = row {
            self.ranked.insert(&position, &row);
            self.rows.insert(position.clone(), row);
        }
        self.stale.push(position);
    }

    /// Fetches the rows that the page now needs at either end.
    fn extend(&mut self, moment: &mut Moment<'_>) -> Result<()> {
        let PageRequest { offset, limit, .. } = self.window;
        if self.before > offset {
            let range = Range::Before(self.start.clone(), self.before - offset);
            let rows = moment.fetch(&self.selection, range)?;
            for (position, row) in rows.into_iter().rev() {
                self.start = position.clone();
                self.set(position, Some(row));
            }
            self.before = offset;
        }
        let missing = offset.saturating_add(limit).saturating_sub(self.before + self.rows.len());
        if missing > 0
            && let Some(end) = self.end.clone()
        {
            // A page that is the whole view never needs more, and so needs no ordered index.
            let range = if self.window.is_whole() { Range::All } else { Range::From(end, missing) };
            let rows = moment.fetch(&self.selection, range)?;
            // If fewer came than were asked for, the page reaches the view's last row, and has no `end`.
            self.end = rows.get(missing - 1).map(|(last, _)| last.successor());
            for (position, row) in rows {
                self.set(position, Some(row));
            }
        }
        Ok(())
    }

    /// Lets go of the rows that have slid out at either end.
    fn trim(&mut self) {
        while self.before < self.window.offset
            && let Some(position) = self.rows.keys().next().cloned()
        {
            self.before += 1;
            self.start = position.successor();
            self.set(position, None);
        }
        while self.rows.len() > self.window.limit
            && let Some(position) = self.rows.keys().next_back().cloned()
        {
            self.end = Some(position.clone());
            self.set(position, None);
        }
    }
}
