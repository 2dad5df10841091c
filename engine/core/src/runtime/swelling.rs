//! Predicts how much a transaction will add to the views that cannot be suspended, from what the last ones did.

/// How much the pinned views have grown lately, for how many rows.
#[derive(Default)]
pub(super) struct Swelling {
    bytes: usize,
    rows: usize,
}

impl Swelling {
    /// So many rows are enough to go by, and older ones then count for less.
    const RECENT_ROWS: usize = 100_000;

    pub fn note(&mut self, rows: usize, bytes: usize) {
        if self.rows > Swelling::RECENT_ROWS {
            self.rows /= 2;
            self.bytes /= 2;
        }
        self.rows += rows;
        self.bytes += bytes;
    }

    #[inline]
    pub fn expected_of(&self, rows: usize) -> usize {
        (self.bytes as f64 / self.rows.max(1) as f64 * rows as f64) as usize
    }
}
