//! How many rows the next slice of a long job takes.

use std::time::Duration;

/// About how long a slice should keep a transaction waiting.
const TARGET: Duration = Duration::from_millis(3);

/// One row can be any amount of work, so a job starts with few.
const FEWEST: usize = 16;

/// Larger slices would gain nothing.
const MOST: usize = 16_384;

/// Has slices grow while they are quick, and shrink when they are slow.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    rows: usize,
    most: usize,
    /// The quickest slice so far, which shows what one costs whatever its size, as on a slow network.
    quickest: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Pace::up_to(MOST)
    }
}

impl Pace {
    /// One whose slices never have more rows than this.
    pub fn up_to(most: usize) -> Pace {
        Pace { rows: FEWEST.min(most), most, quickest: Duration::MAX }
    }

    pub fn rows(self) -> usize {
        self.rows
    }

    /// Takes in how long the last slice took.
    pub fn follow(&mut self, time: Duration) {
        self.quickest = self.quickest.min(time);
        let share = time.div_duration_f64(TARGET + 2 * self.quickest);
        let rows = (self.rows as f64 / share.max(0.5)) as usize;
        self.rows = rows.max(FEWEST).min(self.most);
    }

    /// Has the next slice take at least so many rows, however long that takes.
    pub fn raise_to(&mut self, rows: usize) {
        self.rows = self.rows.max(rows);
    }

    /// The pace at which to start on other rows.
    pub fn afresh(self) -> Pace {
        Pace::up_to(self.most)
    }

    /// A pace whose slices stay much smaller than the last, unless that was as small as can be.
    pub fn slower(self) -> Option<Pace> {
        (self.most > 1).then(|| Pace::up_to(self.rows.min(self.most).div_ceil(16)))
    }
}
