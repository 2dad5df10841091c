//! Finishes a view's stored rows: evaluates their deferred cells, just where they are seen.

use std::sync::Arc;

use tallyflow_operators::expr::{Expr, Scope, Scratch};
use tallyflow_operators::operator::{Measure, Site};
use tallyflow_operators::value::{self as packed, Datum, Datums, RowBuf, SortKey};

use crate::Row;
use crate::limits::LARGEST_ROW;
use crate::plan::Plan;
use crate::row::Layout;

pub(crate) struct Finisher {
    pub layout: Arc<Layout>,
    /// The order of the stored rows, and how many slots they have.
    pub order: Vec<SortKey>,
    width: usize,
    keep: Vec<usize>,
    deferred: Vec<(Expr, Site)>,
    scalars: packed::Row,
    scalar_count: usize,
    rows_finished: u64,
    scratch: Scratch,
    packer: RowBuf,
}

impl Finisher {
    pub fn new(plan: &Plan) -> Self {
        Finisher {
            layout: Arc::clone(&plan.layout),
            order: plan.shape.order.clone(),
            width: plan.shape.width(),
            keep: plan.finished.clone(),
            deferred: plan.deferred.clone(),
            scalars: packed::Row::default(),
            scalar_count: plan.shape.scalars.len(),
            rows_finished: 0,
            scratch: Scratch::new(LARGEST_ROW),
            packer: RowBuf::default(),
        }
    }

    /// Whether a finished row can change while the stored one does not.
    pub fn defers(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub fn set_scalars(&mut self, scalars: packed::Row) {
        self.scalars = scalars;
    }

    #[inline]
    pub fn finish(&mut self, stored: &packed::Row) -> Row {
        let finished = if self.defers() { self.evaluate(stored) } else { stored.clone() };
        Row::new(&self.layout, finished)
    }

    fn evaluate(&mut self, stored: &packed::Row) -> packed::Row {
        self.rows_finished += 1;
        self.scratch.clear();
        let (mut columns, mut scalars) = (Datums::new(), Datums::new());
        stored.unpack_into(self.width, &mut columns);
        self.scalars.unpack_into(self.scalar_count, &mut scalars);
        let scope = Scope { columns: &columns, scalars: &scalars, scratch: &self.scratch };
        for slot in &self.keep {
            match slot.checked_sub(self.width) {
                None => self.packer.push(columns[*slot]),
                Some(cell) => self.packer.push(self.deferred[cell].0.eval(&scope).unwrap_or(Datum::Null)),
            }
        }
        self.packer.finish()
    }

    pub fn measure(&self, sites: &mut [Measure]) {
        self.deferred.iter().for_each(|(_, site)| sites[*site].cells += self.rows_finished);
    }
}
