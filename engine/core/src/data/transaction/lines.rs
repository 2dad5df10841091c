//! The line on which each row of a load starts.

/// Most rows are on the line after the last, so only the start of each such run is kept.
#[derive(Clone, Debug, Default)]
pub(crate) struct LineNumbers {
    /// The first row of each run, and its line.
    runs: Vec<(usize, u64)>,
    rows: usize,
    /// The line that would continue the last run.
    next: Option<u64>,
}

impl LineNumbers {
    /// What a run takes, with its share of the list's spare capacity.
    pub(super) const RUN_BYTES: usize = 2 * size_of::<(usize, u64)>();

    /// How many rows there are.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Adds a row, and returns whether that starts a run.
    #[inline]
    pub(super) fn push(&mut self, line: u64) -> bool {
        let starts_run = self.next != Some(line);
        if starts_run {
            self.runs.push((self.rows, line));
        }
        self.rows += 1;
        self.next = line.checked_add(1);
        starts_run
    }

    pub(super) fn get(&self, row: usize) -> Option<u64> {
        if row >= self.rows {
            return None;
        }
        let later = self.runs.partition_point(|(first, _)| *first <= row);
        let (first, line) = self.runs[later - 1];
        Some(line + (row - first) as u64)
    }
}
