//! Distinct rows in no order: those of one key in an index, or all those of a view.

use smallvec::SmallVec;

use crate::state::debris::Debris;
use crate::state::edit::Edit;
use crate::state::hash::KeyHash;
use crate::state::memory::{HeapSize, reserve_one};
use crate::state::partitioned::{HashRange, Lookahead, Partitioned};
use crate::state::persist::{Persist, Piece, Refusal};
use crate::state::scan::{Cursor, Place, Scan, Stop};
use crate::value::{Key, KeyBuf, Row};

/// The most rows that are searched one by one.
const FEW: usize = 16;

const ABSENT: &str = "a row that leaves was there";

/// Adds and removes a row in O(1). A single row takes no allocation.
pub struct RowSet(Form);

enum Form {
    One(Row),
    Few(Vec<Row>),
    Many(Box<Partitioned<Row>>),
}

impl Default for RowSet {
    fn default() -> Self {
        RowSet(Form::Few(Vec::new()))
    }
}

impl RowSet {
    /// How many rows it has.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::One(_) => 1,
            Form::Few(rows) => rows.len(),
            Form::Many(rows) => rows.len(),
        }
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every row.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Row> {
        let many = if let Form::Many(rows) = &self.0 { Some(rows) } else { None };
        self.listed().iter().chain(many.into_iter().flat_map(|rows| rows.iter()))
    }

    /// Its rows, if there are only a few.
    #[inline]
    pub(crate) fn listed(&self) -> &[Row] {
        match &self.0 {
            Form::One(row) => std::slice::from_ref(row),
            Form::Few(rows) => rows,
            Form::Many(_) => &[],
        }
    }

    /// Applies edits.
    pub fn apply(&mut self, mut edits: &[Edit]) {
        // A few rows are in the cache anyway.
        while !matches!(self.0, Form::Many(_))
            && let Some(edit) = edits.split_off_first()
        {
            self.replace(edit.old.as_ref(), edit.new.as_ref());
        }
        let Form::Many(rows) = &mut self.0 else { return };
        let sides = || edits.iter().flat_map(Edit::sides);
        let hashes = SmallVec::<[_; 2]>::from_iter(sides().map(|(row, _)| KeyHash::of_row(row)));
        let mut lookahead = Lookahead::new(&hashes, rows, Row::prefetch);
        for (row, diff) in sides() {
            let (hash, guess) = lookahead.next(rows, Row::prefetch);
            if diff > 0 {
                rows.insert(hash, row.clone());
            } else {
                let is_it = |held: &Row| held == row;
                rows.remove(rows.confirm(guess, is_it).or_else(|| rows.find(hash, is_it)).expect(ABSENT));
            }
        }
        self.shrink();
    }

    /// Takes out a row that it has, and adds one that it does not, or does just one of those.
    #[inline]
    pub(crate) fn replace(&mut self, old: Option<&Row>, new: Option<&Row>) {
        if let (Some(old), Some(new), Form::Few(rows)) = (old, new, &mut self.0) {
            *rows.iter_mut().find(|held| *held == old).expect(ABSENT) = new.clone();
            return;
        }
        if let Some(old) = old {
            self.remove(old);
        }
        if let Some(new) = new {
            self.insert(new.clone());
        }
    }

    /// Goes back to a list, if it has only a few rows left.
    fn shrink(&mut self) {
        if let Form::Many(rows) = &mut self.0
            && rows.len() <= FEW / 2
        {
            self.0 = Form::Few(rows.drain().collect());
        }
    }

    /// Adds a row that it does not have.
    #[inline]
    pub(crate) fn insert(&mut self, row: Row) {
        match &mut self.0 {
            Form::One(only) => self.0 = Form::Few(vec![std::mem::take(only), row]),
            Form::Few(rows) if rows.is_empty() => self.0 = Form::One(row),
            Form::Few(rows) if rows.len() < FEW => {
                reserve_one(rows);
                rows.push(row);
            }
            Form::Few(rows) => {
                let mut many = Partitioned::default();
                for row in rows.drain(..).chain([row]) {
                    many.insert(KeyHash::of_row(&row), row);
                }
                self.0 = Form::Many(Box::new(many));
            }
            Form::Many(rows) => _ = rows.insert(KeyHash::of_row(&row), row),
        }
    }

    /// Takes out a row that it has.
    #[inline]
    fn remove(&mut self, row: &Row) {
        match &mut self.0 {
            Form::One(_) => *self = RowSet::default(),
            Form::Few(rows) => {
                rows.swap_remove(rows.iter().position(|held| held == row).expect(ABSENT));
                if rows.len() == 1 {
                    self.0 = Form::One(rows.swap_remove(0));
                }
            }
            Form::Many(rows) => {
                rows.remove(rows.find(KeyHash::of_row(row), |held| held == row).expect(ABSENT));
                self.shrink();
            }
        }
    }

    /// Takes all its rows.
    pub fn crumble(&mut self) -> Debris {
        match std::mem::take(self).0 {
            Form::Many(mut rows) => rows.crumble(),
            _ => Box::new(std::iter::once(1)),
        }
    }

    /// A row's position, for a scan of one key's rows.
    pub(crate) fn position(row: &Row) -> Key {
        KeyHash::of_row(row).to_key()
    }

    /// Visits about `limit` rows, from a position on.
    pub(crate) fn scan_from(&self, start: &Key, limit: usize, visit: &mut dyn FnMut(Row)) -> Stop {
        let mut cursor = Cursor { next: Some(Place::of_hash(KeyHash::from_key(start))), end: None };
        let visited = self.slice(&mut cursor, limit, visit);
        Stop { visited, next: cursor.next.map(|next| next.hash.to_key()) }
    }

    /// Scans a slice, and returns how many rows that had. A few rows go all at once.
    fn slice(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) -> usize {
        let mut visited = 0;
        let mut visit = |row: &Row| {
            visited += 1;
            visit(row.clone());
        };
        if let Form::Many(rows) = &self.0 {
            rows.scan_entries(cursor, limit, visit);
        } else if let Some(Place { hash: start, .. }) = cursor.next.take() {
            // There may have been many when the scan began.
            let ahead = HashRange { start, end: cursor.end };
            let is_all = start == KeyHash::default() && cursor.end.is_none();
            let is_ahead = |row: &&Row| is_all || ahead.contains(KeyHash::of_row(row));
            self.listed().iter().filter(is_ahead).for_each(&mut visit);
        }
        visited
    }
}

impl HeapSize for RowSet {
    #[inline]
    fn heap_size(&self) -> usize {
        match &self.0 {
            Form::One(row) => row.heap_size(),
            Form::Few(rows) => {
                rows.capacity() * size_of::<Row>() + rows.iter().map(Row::heap_size).sum::<usize>()
            }
            Form::Many(rows) => rows.heap_size(),
        }
    }
}

impl Persist for RowSet {
    fn body_len(&self) -> Option<usize> {
        Some(self.len())
    }

    fn body(&self) -> Option<&dyn Scan> {
        Some(self)
    }

    fn place_of_change(&self, _port: usize, row: &Row, _keys: &mut KeyBuf) -> Option<Place> {
        Some(self.place(row))
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        self.apply(&piece.edits);
        Ok(())
    }
}

impl Scan for RowSet {
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        self.slice(cursor, limit, visit);
    }

    fn place(&self, row: &Row) -> Place {
        Place::of_hash(KeyHash::of_row(row))
    }
}
