//! One worker's share of a view's rows, for reads and for filling the views built on it.
//!
//! If the view's last operator keeps its output anyway, as a Reduce does, reads use that one copy. Otherwise the rows are
//! in a plain set, for as long as there is no index to hold them. An index is made for a page or a match, and is filled
//! in slices from whatever has the rows already.

use std::rc::Rc;

use tallyflow_operators::ops::circuit::SharedOperator;
use tallyflow_operators::ops::operator::{Cursor, Edit, Keyed, Rows, Scan};
use tallyflow_operators::state::edit::growth;
use tallyflow_operators::state::index::IndexSpec;
use tallyflow_operators::state::ledger::{Entry, Ledger};
use tallyflow_operators::state::row_set::RowSet;
use tallyflow_operators::state::tracker::SharedTracker;
use tallyflow_operators::state::tree::Tree;
use tallyflow_operators::value::{Key, KeyBuf, Row, SortKey};

use super::copy::{RowCopy, SavedCopy};
use super::garbage::Garbage;
use super::operators::Output;
use super::protocol::Scanned;
use super::scans::Scans;
use super::{Range, Selection};
use crate::logical::{INPUT, Slot};
use crate::physical::Dataflow;

/// So many rows go into an index at once, when it cannot wait.
const BATCH: usize = 16_384;

pub(super) struct ViewRows {
    /// The operator that keeps the rows, if one does.
    keeper: Option<SharedOperator>,
    /// Without a keeper, at least one of these is complete. That of a final view stays empty.
    copies: Vec<RowCopy>,
    scans: Scans,
    pub tracker: SharedTracker,
    /// The copy that a checkpoint is saving.
    being_saved: Option<SavedCopy>,
    is_final: bool,
    order: Vec<SortKey>,
    identity: Vec<Slot>,
    len: usize,
    /// Whether something else counts the bytes of the long rows, which all the copies have in common.
    borrows_rows: bool,
    entry: Entry,
    ledger: Ledger,
    /// The copies that it has dropped.
    pub garbage: Garbage,
}

impl ViewRows {
    /// No rows, given the view's last operator.
    pub fn new(last: Option<SharedOperator>, plan: &Dataflow, ledger: &Ledger) -> Self {
        let keeper = last.filter(|operator| !plan.is_final && operator.borrow().output().is_some());
        let plain = keeper.is_none().then(|| RowCopy::plain(None));
        ViewRows {
            keeper,
            copies: Vec::from_iter(plain),
            scans: Scans::default(),
            tracker: SharedTracker::default(),
            being_saved: None,
            is_final: plan.is_final,
            order: plan.order.clone(),
            identity: plan.identity.clone(),
            len: 0,
            borrows_rows: plan.borrows_rows,
            entry: ledger.entry(),
            ledger: ledger.clone(),
            garbage: Garbage::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn keeps_rows(&self) -> bool {
        !self.is_final
    }

    /// All the rows, for a scan.
    pub fn scannable(&self) -> Rc<dyn Scan> {
        if let Some(keeper) = &self.keeper {
            return Rc::new(Output(Rc::clone(keeper)));
        }
        let complete = self.copies.iter().filter(|copy| copy.is_complete());
        complete.max_by_key(|copy| copy.is_wanted).expect("something has the rows").scannable()
    }

    #[inline]
    pub fn apply(&mut self, edits: &[Edit]) {
        if self.is_final || edits.is_empty() {
            return;
        }
        self.len = self.len.strict_add_signed(growth(edits));
        self.scans.follow(edits);
        if self.tracker.borrow().is_following() {
            match &self.being_saved {
                Some(copy) => self.tracker.borrow_mut().follow(&*copy.borrow(), 0, edits),
                // Only a plain set is saved in blocks, and any one puts a row in the same block.
                None => self.tracker.borrow_mut().follow(&RowSet::default(), 0, edits),
            }
        }
        if !self.copies.is_empty() {
            if self.copies.iter().any(|copy| !copy.is_wanted) {
                self.drop_unwanted();
            }
            for copy in &mut self.copies {
                copy.follow(edits);
            }
            self.entry.set(self.bytes());
        }
    }

    /// The copy to save, unless its keeper has the rows.
    pub fn saved_copy(&self) -> Option<SavedCopy> {
        self.being_saved.clone().or_else(|| Some(self.best_to_save()?.savable()))
    }

    fn best_to_save(&self) -> Option<&RowCopy> {
        let complete = self.copies.iter().filter(|copy| copy.is_complete() && self.keeper.is_none());
        complete.max_by_key(|copy| copy.is_wanted)
    }

    pub fn would_save_plain_set(&self) -> bool {
        self.best_to_save().is_some_and(|copy| copy.index().is_none())
    }

    /// Goes on saving the same copy, and keeps that, until it is released.
    pub fn hold_saved_copy(&mut self) {
        self.being_saved = self.saved_copy();
    }

    pub fn release_saved_copy(&mut self) {
        self.being_saved = None;
    }

    /// Whether it has long rows that something else has too.
    pub fn shares_rows(&self) -> bool {
        self.borrows_rows && self.keeper.is_none() && self.copies.iter().any(|copy| copy.long_row_bytes > 0)
    }

    /// Takes in saved rows, whose number is saved apart.
    pub fn load(&mut self, edits: &[Edit]) {
        for copy in &mut self.copies {
            copy.follow(edits);
        }
        self.entry.set(self.bytes());
    }

    pub fn set_len(&mut self, len: usize) {
        self.len = len;
    }

    /// Keeps just the indexes by these sets of slots, and gives about `limit` more rows to one that is not complete.
    /// Returns whether they all are.
    pub fn keep_indexes(&mut self, wanted: &[Vec<SortKey>], limit: usize) -> bool {
        let wanted = Vec::from_iter(wanted.iter().filter(|slots| !self.is_kept_by(slots)));
        for slots in &wanted {
            self.index_by(slots);
        }
        let wants_plain = wanted.is_empty() && self.keeper.is_none();
        if wants_plain && self.copies.iter().all(|copy| copy.index().is_some()) {
            self.copies.push(RowCopy::plain(Some(self.scannable())));
        }
        for copy in &mut self.copies {
            copy.is_wanted = match copy.index() {
                None => wants_plain,
                Some(_) => wanted.iter().any(|slots| copy.is_index_by(slots)),
            };
        }

        let is_unfinished = |copy: &RowCopy| copy.is_wanted && !copy.is_complete();
        if let Some(copy) = self.copies.iter_mut().find(|copy| is_unfinished(copy)) {
            copy.fill(limit);
        }
        self.drop_unwanted();
        self.entry.set(self.bytes());
        !self.copies.iter().any(is_unfinished)
    }

    /// Whether its keeper can find rows by these slots.
    fn is_kept_by(&self, slots: &[SortKey]) -> bool {
        let Some(keeper) = &self.keeper else { return false };
        keeper.borrow().keyed().is_some_and(|keyed| keyed.is_keyed_by(slots))
    }

    /// The position among its copies of the index by some slots, which is started if there is none.
    fn index_by(&mut self, slots: &[SortKey]) -> usize {
        if let Some(at) = self.copies.iter().position(|copy| copy.is_index_by(slots)) {
            return at;
        }
        let is_unique = self.identity.iter().all(|slot| slots.iter().any(|key| key.column == *slot));
        let order = if is_unique { Vec::new() } else { self.order.clone() };
        let source = (self.len > 0).then(|| self.scannable());
        self.copies.push(RowCopy::indexed(IndexSpec { keys: slots.to_vec(), order, site: INPUT }, source));
        self.copies.len() - 1
    }

    /// Drops the copies that are not wanted, unless one is being scanned, or nothing else has all the rows yet.
    fn drop_unwanted(&mut self) {
        let has_successor =
            self.keeper.is_some() || self.copies.iter().any(|copy| copy.is_wanted && copy.is_complete());
        let is_needed = |copy: &RowCopy| copy.is_being_scanned() || (copy.is_complete() && !has_successor);
        for copy in self.copies.extract_if(.., |copy| !copy.is_wanted && !is_needed(copy)) {
            copy.discard(&mut self.garbage, &self.ledger);
        }
    }

    /// Gives up all its copies.
    pub fn discard(mut self) -> Garbage {
        for copy in self.copies {
            copy.discard(&mut self.garbage, &self.ledger);
        }
        self.garbage
    }

    /// Shows `read` the rows of a selection, from their keeper or from an index, which is completed first if need be.
    fn with_rows<T>(
        &mut self,
        Selection { slots, key }: &Selection,
        read: impl FnOnce(&Self, Rows<'_>) -> T,
    ) -> T {
        if let Some(keeper) = self.keeper.as_ref().filter(|_| self.is_kept_by(slots)) {
            return read(self, keeper.borrow().keyed().expect("it is keyed by those").rows(key));
        }
        let at = self.index_by(slots);
        while !self.copies[at].is_complete() {
            self.copies[at].fill(BATCH);
            self.entry.set(self.bytes());
        }
        let index = self.copies[at].index().expect("it is an index").borrow();
        read(self, index.rows(key))
    }

    /// How many rows are selected.
    pub fn count(&mut self, selection: &Selection) -> usize {
        if selection.slots.is_empty() || self.is_final {
            return self.len;
        }
        self.with_rows(selection, |_, rows| rows.count())
    }

    /// The selected rows that are in a range, in order, with their positions.
    pub fn read(&mut self, selection: &Selection, range: &Range) -> Vec<(Key, Row)> {
        let has_order = self.copies.iter().any(|copy| copy.is_complete() && copy.is_index_by(&[]));
        if self.is_final || (selection.slots.is_empty() && matches!(range, Range::All) && !has_order) {
            let mut keys = KeyBuf::default();
            let mut rows = Vec::with_capacity(self.len);
            let mut add = |row| rows.push((keys.position(&row, &self.order), row));
            self.scannable().scan(&mut Cursor::default(), usize::MAX, &mut add);
            return sorted(rows);
        }
        self.with_rows(selection, |store, rows| store.within(rows, range))
    }

    /// The next slice of a large read, as [`Scans::next`] gives it, with only the rows that are selected.
    pub fn gather(
        &mut self,
        number: u64,
        Selection { slots, key }: &Selection,
        limit: Option<usize>,
    ) -> Scanned {
        let mut scanned = self.scans.next(number, self.scannable(), limit);
        if !slots.is_empty() {
            let mut keys = KeyBuf::default();
            scanned.rows.retain(|row| keys.position(row, slots) == *key);
            let halves = scanned.edits.into_iter().flat_map(|edit| edit.by_key(slots, &mut keys));
            scanned.edits = halves.filter(|(of_half, _)| of_half == key).map(|(_, edit)| edit).collect();
        }
        scanned
    }

    /// Those of one key's rows that are in a range.
    fn within(&self, rows: Rows<'_>, range: &Range) -> Vec<(Key, Row)> {
        if let Rows::Ordered(rows) = rows {
            return in_range(rows, range);
        }
        let mut keys = KeyBuf::default();
        let mut unordered = Vec::new();
        rows.for_each(|row| unordered.push((keys.position(row, &self.order), row.clone())));
        in_range(&Tree::from_sorted(sorted(unordered)), range)
    }

    pub fn bytes(&self) -> usize {
        let long_rows =
            self.copies.iter().map(|copy| copy.long_row_bytes).max().filter(|_| !self.borrows_rows);
        self.copies.iter().map(RowCopy::bytes).sum::<usize>() + long_rows.unwrap_or(0)
    }
}

fn sorted(mut rows: Vec<(Key, Row)>) -> Vec<(Key, Row)> {
    rows.sort_unstable_by(|left, right| left.0.cmp(&right.0));
    rows
}

fn in_range(rows: &Tree<(Key, Row)>, range: &Range) -> Vec<(Key, Row)> {
    let from =
        |first: usize, count: usize| first.min(rows.len())..first.saturating_add(count).min(rows.len());
    let ranks = match range {
        Range::All => 0..rows.len(),
        Range::At(first, count) => from(*first, *count),
        Range::From(start, count) => from(rows.rank(|position| position < start), *count),
        Range::Before(end, count) => {
            let end = rows.rank(|position| position < end);
            end.saturating_sub(*count)..end
        }
    };
    rows.range(ranks).cloned().collect()
}
