//! Hands some rows to a new reader a slice at a time, while they go on changing.
//!
//! The reader is given the rows that a cursor has passed, and the changes to those alone. So at every tick it is exact
//! over a part of the rows, and once the valve is fully open, over them all.
//!
//! ```text
//! rows     a  b  c | d  e        the cursor is after c
//! edits       b'     d'          b' is let through; d' is not, since a later slice will find it
//! ```

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use crate::state::edit::Edit;
use crate::state::scan::{Cursor, Scan};
use crate::value::Row;

/// Stands between some rows and one reader. It starts closed.
pub struct Valve {
    rows: Rc<dyn Scan>,
    cursor: RefCell<Cursor>,
}

impl Valve {
    /// A closed valve on these rows.
    pub fn new(rows: Rc<dyn Scan>) -> Valve {
        Valve { rows, cursor: RefCell::default() }
    }

    /// Whether it lets everything through.
    pub fn is_open(&self) -> bool {
        self.cursor.borrow().is_done()
    }

    /// Opens past about `limit` more rows, and visits those. The reader must have had all the edits so far.
    pub fn open_further(&self, limit: usize, visit: &mut dyn FnMut(Row)) {
        self.rows.scan(&mut self.cursor.borrow_mut(), limit, visit);
    }

    /// Whether the reader has this row, if it is there.
    pub fn admits(&self, row: &Row) -> bool {
        let cursor = self.cursor.borrow();
        cursor.is_done() || (cursor.has_begun() && cursor.has_passed(&self.rows.place(row)))
    }

    /// What the reader is to have of some edits.
    pub fn filter<'e>(&self, edits: impl IntoIterator<Item = &'e Edit>) -> Vec<Edit> {
        let admitted = |row: &Option<Row>| row.as_ref().filter(|row| self.admits(row)).cloned();
        edits.into_iter().filter_map(|edit| Edit::between(admitted(&edit.old), admitted(&edit.new))).collect()
    }
}

/// Hides the rows that a valve has yet to let through, from a reader that also finds them by key.
///
/// It holds its valve weakly, so that dropping that once it is open ends the hiding.
#[derive(Clone, Default)]
pub struct Mask(Option<Weak<Valve>>);

impl Mask {
    /// The mask of a valve.
    pub fn of(valve: &Rc<Valve>) -> Mask {
        Mask(Some(Rc::downgrade(valve)))
    }

    /// Whether the reader may see this row.
    #[inline]
    pub(crate) fn shows(&self, row: &Row) -> bool {
        self.0.as_ref().and_then(Weak::upgrade).is_none_or(|valve| valve.admits(row))
    }
}
