//! Finishes stored rows: evaluates their deferred cells, just where they are seen.

use std::sync::Arc;

use tallyflow_operators::expr::{Scope, Scratch};
use tallyflow_operators::ops::operator::Measure;
use tallyflow_operators::value::{self as packed, Datum, Datums, RowBuf};

use super::PageRequest;
use crate::data::Row;
use crate::data::limits::LARGEST_ROW;
use crate::physical::Finish;

pub(crate) struct Finisher {
    pub plan: Arc<Finish>,
    scalars: packed::Row,
    rows_finished: u64,
    scratch: Scratch,
    packer: RowBuf,
}

impl Finisher {
    /// `scalars` has the row of each of the view's sets.
    pub fn new(plan: &Arc<Finish>, scalars: &[packed::Row]) -> Self {
        let mut finisher = Finisher {
            plan: Arc::clone(plan),
            scalars: packed::Row::default(),
            rows_finished: 0,
            scratch: Scratch::new(LARGEST_ROW),
            packer: RowBuf::default(),
        };
        finisher.follow(scalars);
        finisher
    }

    /// One with the same scalars, for another thread to finish so many rows with. They are counted here.
    pub fn lend(&mut self, rows: usize) -> Finisher {
        self.rows_finished += rows as u64;
        Finisher {
            plan: Arc::clone(&self.plan),
            scalars: self.scalars.clone(),
            rows_finished: 0,
            scratch: Scratch::new(LARGEST_ROW),
            packer: RowBuf::default(),
        }
    }

    /// Whether the subscribers of a window need its rows kept, as a page, to tell what changes.
    pub fn needs_page(&self, window: PageRequest) -> bool {
        !window.is_whole() || self.defers()
    }

    /// Whether a finished row can change while the stored one does not.
    fn defers(&self) -> bool {
        !(self.plan.deferred.is_empty() && self.plan.rankings.is_empty())
    }

    /// Takes the present scalars, and returns whether those that it reads have moved.
    pub fn follow(&mut self, scalars: &[packed::Row]) -> bool {
        let Some(set) = self.plan.scalar_set else { return false };
        let moved = scalars[set] != self.scalars;
        if moved {
            self.scalars = scalars[set].clone();
        }
        moved
    }

    /// Its windows must have filled it in.
    #[inline]
    pub fn finish(&mut self, stored: &packed::Row) -> Row {
        let finished = if self.plan.deferred.is_empty() { stored.clone() } else { self.evaluate(stored) };
        Row::new(&self.plan.layout, finished)
    }

    fn evaluate(&mut self, stored: &packed::Row) -> packed::Row {
        self.rows_finished += 1;
        self.scratch.clear();
        let Finish { width, scalar_count, deferred, keep, .. } = &*self.plan;
        let mut columns = Datums::new();
        stored.unpack_into(*width, &mut columns);
        let mut scalars = Datums::new();
        self.scalars.unpack_into(*scalar_count, &mut scalars);
        let scope = Scope { columns: &columns, scalars: &scalars, scratch: &self.scratch };
        // The slots past the stored ones are the deferred cells. Their errors are reported by the dataflow.
        for slot in keep {
            match slot.checked_sub(*width) {
                None => self.packer.push(columns[*slot]),
                Some(cell) => self.packer.push(deferred[cell].0.eval(&scope).unwrap_or(Datum::Null)),
            }
        }
        self.packer.finish()
    }

    pub fn measure(&self, sites: &mut [Measure]) {
        for (_, site) in &self.plan.deferred {
            sites[*site].cells += self.rows_finished;
        }
    }
}
