//! Lets operators read a dataset's table: by its own key, or by other columns through an [`AddressIndex`].
//!
//! A worker writes its tables before it runs any dataflow, so they have a tick's edits before their readers do.

use std::cell::RefCell;
use std::rc::Rc;

use crate::ops::operator::{
    Debris, Edit, HeapSize, Keyed, Measure, Operator, Persist, Piece, Refusal, Rows, Site,
};
use crate::state::address_index::AddressIndex;
use crate::state::edit::move_edits;
use crate::state::hash::KeyHash;
use crate::state::index::IndexSpec;
use crate::state::scan::{Cursor, Place, Scan};
use crate::state::table::{Addressing, Table};
use crate::value::{Key, Row, SortKey};

/// A table that its worker writes, and that operators read as a tick settles.
pub type SharedTable = Rc<RefCell<Table>>;

/// Stands for a table wherever an index by its key would be read. It has no state, and no dataflow runs it.
pub struct TableReader(pub SharedTable);

impl Operator for TableReader {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        move_edits(edits, out);
    }

    fn measure(&self, _sites: &mut [Measure]) {}

    fn keyed(&self) -> Option<&dyn Keyed> {
        Some(self)
    }
}

/// The rows of a table that have some keys. A new reader that wants no others is filled from these, with no scan.
pub struct RowsWithKeys(pub SharedTable, pub Vec<Key>);

impl Scan for RowsWithKeys {
    fn scan(&self, cursor: &mut Cursor, _limit: usize, visit: &mut dyn FnMut(Row)) {
        if !cursor.is_done() {
            let table = self.0.borrow();
            self.1.iter().filter_map(|key| table.by_key(key)).cloned().for_each(visit);
            cursor.finish();
        }
    }

    fn place(&self, row: &Row) -> Place {
        self.0.borrow().place(row)
    }
}

impl Keyed for TableReader {
    fn is_keyed_by(&self, columns: &[SortKey]) -> bool {
        let Addressing::Key(len) = self.0.borrow().addressing() else { return false };
        columns.iter().map(|key| key.column).eq(0..len)
    }

    fn warm(&self, hashes: &[KeyHash]) {
        self.0.borrow().warm(hashes.iter().copied());
    }

    fn rows(&self, key: &Key) -> Rows<'_> {
        Rows::AtMostOne(self.0.borrow().by_key(key).cloned())
    }
}

/// Keeps an [`AddressIndex`] of a table, whose edits are its input. It gives out none.
pub struct TableIndex {
    index: AddressIndex,
    table: SharedTable,
    site: Site,
}

impl TableIndex {
    /// The operator for one worker. The rows of a key have no order.
    pub fn new(spec: IndexSpec, table: SharedTable) -> Self {
        TableIndex { index: AddressIndex::new(spec.keys), table, site: spec.site }
    }
}

impl Operator for TableIndex {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        self.index.apply(edits, &self.table.borrow());
    }

    fn crumble(&mut self) -> Option<Debris> {
        Some(self.index.crumble())
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.site].bytes += self.index.heap_size() as u64;
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn keyed(&self) -> Option<&dyn Keyed> {
        Some(self)
    }
}

/// Hashes differ from one process to the next, so it saves only an empty row. On loading that, it reads its table.
impl Persist for TableIndex {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        Ok(vec![vec![Row::default()]])
    }

    fn load(&mut self, _piece: Piece) -> Result<(), Refusal> {
        self.index.fill(&self.table.borrow());
        Ok(())
    }
}

impl Keyed for TableIndex {
    fn is_keyed_by(&self, columns: &[SortKey]) -> bool {
        self.index.columns() == columns
    }

    fn rows(&self, key: &Key) -> Rows<'_> {
        Rows::Gathered(self.index.rows(key, &self.table.borrow()))
    }
}
