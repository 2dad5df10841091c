//! Saves state as rows, and loads it again.
//!
//! State is saved in three kinds of [`Section`]. Its *body* is what may be large, and is scanned in slices while it goes on
//! changing. The *changes* bring the rows that were scanned up to the checkpoint's version. Its *lists* are taken whole,
//! at that version.

use serde::{Deserialize, Serialize};

use crate::state::edit::Edit;
use crate::state::hash::shard_of;
use crate::state::scan::{Cursor, Place, Scan};
use crate::value::{Datum, Key, KeyBuf, Packed, Row, RowBuf, SortKey};

/// A part of some saved state. They are loaded in this order. Their numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Section {
    /// The list with this number.
    List(u8),
    /// Some of the body.
    Body,
    /// Edits from the port with this number, in order.
    Changes(u8),
}

/// Some of one worker's saved state. Outside [`Section::Changes`], every edit is an add.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    /// What they are part of.
    pub section: Section,
    /// Its rows.
    pub edits: Vec<Edit>,
}

/// Why some state cannot be saved or loaded.
pub type Refusal = String;

/// State that can be saved. Nothing is given out while it is loaded.
pub trait Persist {
    /// About how many rows its body has, if it has one. It is 0 if they have no hashes to be divided by.
    fn body_len(&self) -> Option<usize> {
        None
    }

    /// Its body, if that is rows which can be scanned as they are.
    fn body(&self) -> Option<&dyn Scan> {
        None
    }

    /// Visits a slice of its body, as [`Scan::scan`] does.
    fn scan_body(
        &self,
        cursor: &mut Cursor,
        limit: usize,
        visit: &mut dyn FnMut(Row),
    ) -> Result<(), Refusal> {
        match self.body() {
            Some(body) => body.scan(cursor, limit, visit),
            None => cursor.finish(),
        }
        Ok(())
    }

    /// Whether its body is its output. Otherwise it follows from its input.
    fn body_is_output(&self) -> bool {
        false
    }

    /// The place in its body that a row on a port changes, if it changes any.
    fn place_of_change(&self, _port: usize, _row: &Row, _keys: &mut KeyBuf) -> Option<Place> {
        None
    }

    /// Such a row as it is saved.
    fn saved_change(&self, _port: usize, row: &Row) -> Row {
        row.clone()
    }

    /// Its lists.
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        Ok(Vec::new())
    }

    /// Takes in a piece that it has saved.
    fn load(&mut self, piece: Piece) -> Result<(), Refusal>;

    /// The number that picks the worker for a saved row, unless any worker may have it.
    fn shard_of_saved(&self, _section: Section, _row: &Row, _keys: &mut KeyBuf) -> Option<u64> {
        None
    }
}

impl Piece {
    /// One that has these rows.
    pub fn of(section: Section, rows: impl IntoIterator<Item = Row>) -> Piece {
        Piece { section, edits: rows.into_iter().map(Edit::add).collect() }
    }

    /// The rows that it adds.
    pub fn into_rows(self) -> impl Iterator<Item = Row> {
        self.edits.into_iter().filter_map(|edit| edit.new)
    }
}

/// The number by which an exchange on some columns picks a row's worker.
pub(crate) fn shard_by(row: &Row, columns: &[SortKey], keys: &mut KeyBuf) -> u64 {
    if columns.is_empty() { 0 } else { shard_of(keys.position(row, columns).as_bytes()) }
}

impl RowBuf {
    /// Appends a key as a list: its length, and then its bytes as ints, eight to each.
    pub(crate) fn push_key(&mut self, key: &Key) {
        let list = self.start_list();
        self.push(Datum::Int(key.as_bytes().len() as i64));
        for bytes in key.as_bytes().chunks(8) {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            self.push(Datum::Int(i64::from_le_bytes(word)));
        }
        self.end_list(list);
    }
}

impl<'a> Packed<'a> {
    /// Takes the next value, which was saved as a list.
    pub(crate) fn next_list(&mut self) -> Packed<'a> {
        let Datum::List(list) = self.next_or_null() else { unreachable!("state is as it was saved") };
        list
    }

    /// Takes what [`RowBuf::push_key`] appended.
    pub(crate) fn next_key(&mut self) -> Key {
        let mut words = self.next_list();
        let len = words.next_int() as usize;
        let bytes = Vec::from_iter((0..len.div_ceil(8)).flat_map(|_| words.next_int().to_le_bytes()));
        Key::new(&bytes[..len])
    }

    /// Whether no value is left.
    pub(crate) fn is_spent(&self) -> bool {
        self.as_bytes().is_empty()
    }
}
