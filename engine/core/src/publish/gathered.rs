//! The rows of a large read. The coordinator gathers them in slices, and the reader's own thread puts them in order.

use tallyflow_operators::ops::operator::Tick;
use tallyflow_operators::value::{self as packed, Key, KeyBuf, SortKey};

use super::event::Body;
use super::{Change, Finisher, PageRequest, Subscription};
use crate::data::Row;
use crate::worker::Scanned;

/// So many rows have their ranks filled in by one call.
const FILLED_AT_ONCE: usize = 2_048;

/// Every row that a scan has come to, with its position, and those of them that have gone since.
pub(crate) struct Unsorted {
    added: Vec<(Key, packed::Row)>,
    removed: Vec<(Key, packed::Row)>,
}

impl Unsorted {
    /// The memory that each row takes while it is read.
    pub const BYTES_OF_A_ROW: usize = size_of::<(Key, packed::Row)>();

    /// With room for about so many rows.
    pub fn new(rows: usize) -> Unsorted {
        Unsorted { added: Vec::with_capacity(rows + rows / 32), removed: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.added.len() - self.removed.len()
    }

    pub fn add(&mut self, Scanned { edits, rows, .. }: Scanned, order: &[SortKey]) {
        let mut keys = KeyBuf::default();
        let mut placed = |row: packed::Row| (keys.position(&row, order), row);
        for edit in edits {
            self.removed.extend(edit.old.map(&mut placed));
            self.added.extend(edit.new.map(&mut placed));
        }
        self.added.extend(rows.into_iter().map(placed));
    }

    /// The rows that are left, in order.
    fn sort(self) -> Vec<(Key, packed::Row)> {
        let Unsorted { mut added, mut removed } = self;
        added.sort_unstable();
        removed.sort_unstable();
        let mut removed = removed.into_iter().peekable();
        added.retain(|row| removed.next_if_eq(row).is_none());
        added
    }
}

/// All the rows that match, as of one version.
pub(crate) struct Gathered {
    pub version: u64,
    /// The last that the view had had.
    pub tick: Tick,
    pub rows: Unsorted,
    pub window: PageRequest,
    pub finisher: Finisher,
}

impl Gathered {
    /// The finished rows of its window, in order.
    ///
    /// If any cells are a window's to fill in, `fill` is given the rows a few at a time. If it fails to, there are none.
    pub fn into_rows(
        self,
        mut fill: impl FnMut(Vec<packed::Row>) -> Option<Vec<packed::Row>>,
    ) -> Option<Vec<Row>> {
        let Gathered { rows, window, mut finisher, .. } = self;
        let mut rows = rows.sort();
        rows.truncate(window.offset.saturating_add(window.limit));
        rows.drain(..window.offset.min(rows.len()));
        if !finisher.plan.rankings.is_empty() {
            for some in rows.chunks_mut(FILLED_AT_ONCE) {
                let filled = fill(some.iter().map(|(_, row)| row.clone()).collect())?;
                for ((_, row), filled) in some.iter_mut().zip(filled) {
                    *row = filled;
                }
            }
        }
        let mut rows = Vec::from_iter(rows.into_iter().map(|(_, row)| finisher.finish(&row)));
        rows.shrink_to_fit();
        Some(rows)
    }

    /// Puts its rows in a new subscription's snapshot, which the engine has left empty.
    pub fn complete_snapshot(self, subscription: &Subscription) {
        let Some(first) = subscription.try_recv() else { return };
        // The view may have been suspended and built again since, and then has sent a whole one.
        if !first.is_snapshot() || first.version() != self.version {
            return subscription.put_back(first);
        }
        let layout = Some(self.finisher.plan.layout.clone());
        let rows = self.into_rows(|_| None).expect("a subscriber of deferred cells has a page instead");
        let changes = rows.into_iter().map(|row| Change::Add { row }).collect();
        subscription.put_back(first.with_body(Body::Changed { snapshot: true, layout, changes }));
    }
}
