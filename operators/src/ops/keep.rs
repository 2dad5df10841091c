//! Keeps every row of a stream that comes this far, so that whatever reads them can be built again.
//!
//! Rows only ever come, and nothing looks for one. So those that arrive together are appended to one *page*, which is
//! all that is found by hash. That also leaves few blocks for a checkpoint to save again.
//!
//! State: every row.
//! Cost: O(1) for a row.

use crate::ops::operator::{
    Cursor, Debris, Edit, HeapSize, Measure, Operator, Persist, Piece, Place, Refusal, Scan, Site,
};
use crate::state::edit::move_edits;
use crate::state::hash::KeyHash;
use crate::state::memory::reserve_one;
use crate::state::partitioned::KeyMap;
use crate::value::{Datum, Key, KeyBuf, Row};

/// A page has the rows whose arrivals differ only in so many of the lowest bits.
const PAGE_BITS: u32 = 7;

/// Stores its input, and passes it on.
pub struct Keep {
    /// The positions of a row's identity, which has its arrival.
    identity: Vec<usize>,
    pages: KeyMap<Page>,
    len: usize,
    keys: KeyBuf,
    site: Site,
}

#[derive(Default)]
struct Page {
    rows: Vec<Row>,
    long_row_bytes: usize,
}

impl HeapSize for Page {
    fn heap_size(&self) -> usize {
        self.rows.capacity() * size_of::<Row>() + self.long_row_bytes
    }
}

impl Keep {
    /// The operator for one worker, whose state is attributed to `site`.
    pub fn new(identity: Vec<usize>, site: Site) -> Self {
        Keep { identity, pages: KeyMap::default(), len: 0, keys: KeyBuf::default(), site }
    }

    fn append(&mut self, edits: &[Edit]) {
        let rows = edits.iter().map(|edit| edit.new.as_ref().expect("a stream's rows only come"));
        let mut keyed = rows.map(|row| (page_of(row, &self.identity, &mut self.keys), row)).peekable();
        while let Some((key, _)) = keyed.peek().cloned() {
            let spot = self.pages.find_or_insert(KeyHash::of(&key), &key, Page::default);
            self.pages.update(spot, |(_, page)| {
                while let Some((_, row)) = keyed.next_if(|(next, _)| *next == key) {
                    reserve_one(&mut page.rows);
                    page.rows.push(row.clone());
                    page.long_row_bytes += row.heap_size();
                }
            });
        }
        self.len += edits.len();
    }

    fn place_with(&self, row: &Row, keys: &mut KeyBuf) -> Place {
        Place::of_hash(KeyHash::of(&page_of(row, &self.identity, keys)))
    }
}

fn page_of(row: &Row, identity: &[usize], keys: &mut KeyBuf) -> Key {
    keys.key(identity.iter().map(|at| match row.get(*at) {
        Datum::Int(number) => Datum::Int(number >> PAGE_BITS),
        other => other,
    }))
}

impl Operator for Keep {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        self.append(edits);
        move_edits(edits, out);
    }

    fn crumble(&mut self) -> Option<Debris> {
        Some(self.pages.crumble_each(|(_, page)| std::iter::once(page.rows.len())))
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.site].bytes += self.pages.heap_size() as u64;
    }

    fn output(&self) -> Option<&dyn Scan> {
        Some(self)
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }
}

/// A page goes all at once, and all its rows have its place.
impl Scan for Keep {
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        let rows_in_a_page = self.len.div_ceil(self.pages.len().max(1)).max(1);
        let pages = limit.div_ceil(rows_in_a_page);
        self.pages.scan_entries(cursor, pages, |(_, page)| page.rows.iter().cloned().for_each(&mut *visit));
    }

    fn place(&self, row: &Row) -> Place {
        self.place_with(row, &mut KeyBuf::default())
    }
}

impl Persist for Keep {
    fn body_len(&self) -> Option<usize> {
        Some(self.len)
    }

    fn body(&self) -> Option<&dyn Scan> {
        Some(self)
    }

    fn place_of_change(&self, _port: usize, row: &Row, keys: &mut KeyBuf) -> Option<Place> {
        Some(self.place_with(row, keys))
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        self.append(&piece.edits);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_and_the_rows_that_come_behind_it_give_each_row_once() {
        let row = |arrival: i64| Row::pack([Datum::Text("x"), Datum::Int(arrival)]);
        let mut keep = Keep::new(vec![1], 0);
        keep.append(&Vec::from_iter((0..5_000).map(row).map(Edit::add)));

        let (mut seen, mut cursor, mut next) = (Vec::new(), Cursor::default(), 5_000);
        while !cursor.is_done() {
            let before = seen.len();
            keep.scan(&mut cursor, 300, &mut |row| seen.push(row));
            assert!(seen.len() - before <= 600, "a slice has about its limit");
            for new in (next..next + 50).map(row) {
                keep.append(&[Edit::add(new.clone())]);
                if cursor.has_passed(&keep.place(&new)) {
                    seen.push(new);
                }
            }
            next += 50;
        }
        seen.sort_by_key(|row| row.datums().split_at(1).1.next_int());
        assert_eq!(seen, Vec::from_iter((0..next).map(row)));
        assert!(keep.pages.heap_size() < 40 * seen.len(), "a short row takes little more than its 32 bytes");
    }
}
