//! A window over a stream, ordered by time, whose functions look back a bounded way. It gives each row out once.
//!
//! State: the rows that the frontier has yet to pass, and those that a later row may still look back at.
//! A partition goes with the last of them.
//! Cost: that of appending to a [`Window`].
//!
//! Rows enter the window only once their time is final. So each comes after all that are there, together
//! with its peers, and changes none of their cells.
//!
//! If the time is a key of the partition, as a bucket is, a partition comes whole and goes at once. Any function will then do.

use super::{Lookback, Source, Window, WindowSpec};
use crate::ops::operator::{
    Context, Edit, Failure, Failures, HeapSize, Measure, Operator, Persist, Piece, Refusal, STRIDE, Section,
    Site, Tick,
};
use crate::ops::watermark_buffer::{Frontier, Lapsing, Pending, timed};
use crate::state::hash::KeyHash;
use crate::state::persist::shard_by;
use crate::value::{Key, KeyBuf, Row};

/// Fills in the window columns of each row once its time is final. Every row of a partition must come to the
/// same worker.
pub struct StreamWindow {
    window: Window,
    /// The position of a row's time.
    column: usize,
    lookback: Lookback,
    waiting: Pending,
    /// The partition of each row in the window, by the last time that can look back at it.
    leaving: Lapsing,
    frontier: Frontier,
    failures: Failures,
}

impl StreamWindow {
    /// The operator for one worker, given the position of the time: the first key of the order, or one of the partition.
    pub fn new(spec: WindowSpec, column: usize, context: &Context) -> Self {
        let is_within_bucket = spec.partition.iter().any(|key| key.column == column);
        let lookbacks =
            spec.columns.iter().filter(|_| !is_within_bucket).filter_map(|column| match &column.source {
                Source::Partition(function, _) => function.lookback(),
                Source::Row(_) => None,
            });
        let lookback = lookbacks.fold(Lookback::default(), |most, next| Lookback {
            rows: most.rows.max(next.rows),
            micros: most.micros.max(next.micros),
        });
        // The window has an outbox of its own, since the errors of rows that are only context are not real.
        let window = Window::new(spec, &Context::new(context.settings.clone()));
        StreamWindow {
            column,
            window,
            lookback,
            waiting: Pending::default(),
            leaving: Lapsing::default(),
            frontier: Frontier::default(),
            failures: context.failures.clone(),
        }
    }

    /// Forgets the rows at the start of a partition that no later row can see.
    fn shed(&mut self, partition: &Key) {
        let column = self.column;
        let oldest = self.frontier.until.saturating_sub(self.lookback.micros);
        let Window { partitions, calculators, len, .. } = &mut self.window;
        let Some(spot) = partitions.find_key(KeyHash::of(partition), partition) else { return };
        partitions.update(spot, |(_, partition)| {
            while partition.rows.len() > self.lookback.rows
                && let Some((_, first)) =
                    partition.rows.pop_first_if(|(_, first)| first.row.time(column) < Some(oldest))
            {
                for calculator in calculators.iter_mut() {
                    calculator.shed(partition, &first.row);
                }
                *len -= 1;
            }
        });
        if partitions[spot].1.rows.is_empty() {
            partitions.remove(spot);
        }
    }
}

impl Operator for StreamWindow {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        match port {
            0 => self.waiting.extend(timed(edits, self.column)),
            _ => self.frontier.follow(edits),
        }
    }

    fn settle(&mut self, tick: Tick, out: &mut Vec<Edit>) {
        let Frontier { since, until } = self.frontier;
        let column = self.column;
        let mut ready = Vec::new();
        for (time, row) in self.waiting.take_before(until) {
            let partition = self.window.keys.position(&row, &self.window.spec.partition);
            self.leaving.push(time.saturating_add(self.lookback.micros), partition);
            ready.push(Edit::add(row));
        }
        self.window.absorb(0, &mut ready, out);
        self.window.settle(tick, out);

        // Rows before `since` were given out already, and are here only for later rows to look back at.
        let is_due = |row: &Row| row.time(column) >= Some(since);
        out.retain(|edit| edit.new.as_ref().is_some_and(is_due));
        for (Failure { site, row, fault }, diff) in self.window.failures.take() {
            if is_due(&row) {
                self.failures.record(site, row, fault, diff);
            }
        }
        let lapsed = Vec::from_iter(std::iter::from_fn(|| self.leaving.pop_before(until)));
        for stride in lapsed.chunks(STRIDE) {
            self.window.warm(stride.iter().map(|(_, partition)| partition));
            for (_, partition) in stride {
                self.shed(partition);
            }
        }
    }

    fn measure(&self, sites: &mut [Measure]) {
        self.window.measure(sites);
        sites[self.window.spec.site].bytes += (self.waiting.heap_size() + self.leaving.heap_size()) as u64;
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.window.spec.site, self.window.len + self.waiting.len()))
    }
}

/// Its lists are the rows that wait, and those in the window with their cells.
impl Persist for StreamWindow {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        let in_window = self.window.partitions.iter().flat_map(|(_, partition)| partition.rows.iter());
        Ok(vec![self.waiting.rows(), in_window.map(|(_, stored)| stored.row.clone()).collect()])
    }

    fn load(&mut self, mut piece: Piece) -> Result<(), Refusal> {
        let column = self.column;
        let rows = Vec::from_iter(timed(&mut piece.edits, column));
        if piece.section == Section::List(0) {
            self.waiting.extend(rows);
            return Ok(());
        }
        for (time, row) in &rows {
            let partition = self.window.keys.position(row, &self.window.spec.partition);
            self.leaving.push(time.saturating_add(self.lookback.micros), partition);
        }
        self.window.restore(rows.into_iter().map(|(_, row)| row));
        Ok(())
    }

    fn shard_of_saved(&self, _section: Section, row: &Row, keys: &mut KeyBuf) -> Option<u64> {
        Some(shard_by(row, &self.window.spec.partition, keys))
    }
}
