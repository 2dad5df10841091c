//! Scans of a dataset or a view that go on from tick to tick, for a large read or a dataset that is declared again.

use std::rc::Rc;

use tallyflow_operators::ops::operator::{Edit, Scan};
use tallyflow_operators::state::valve::Valve;

use super::protocol::Scanned;

/// The open scans of some rows on one worker, each by the number that the coordinator has given it.
#[derive(Default)]
pub(super) struct Scans(Vec<OpenScan>);

struct OpenScan {
    number: u64,
    valve: Valve,
    /// The changes, since its last slice, to the rows that it has passed.
    edits: Vec<Edit>,
}

impl Scans {
    #[inline]
    pub fn follow(&mut self, edits: &[Edit]) {
        for scan in &mut self.0 {
            scan.edits.extend(scan.valve.filter(edits));
        }
    }

    /// The next slice of a scan of `rows`, which is started if it is new. With no `limit` it is ended.
    pub fn next(&mut self, number: u64, rows: Rc<dyn Scan>, limit: Option<usize>) -> Scanned {
        let mut scan = match self.0.iter().position(|scan| scan.number == number) {
            Some(at) => self.0.swap_remove(at),
            None => OpenScan { number, valve: Valve::new(rows), edits: Vec::new() },
        };
        let mut scanned = Scanned { edits: std::mem::take(&mut scan.edits), ..Scanned::default() };
        if let Some(limit) = limit {
            scan.valve.open_further(limit, &mut |row| scanned.rows.push(row));
            scanned.is_done = scan.valve.is_open();
            self.0.push(scan);
        }
        scanned
    }
}
