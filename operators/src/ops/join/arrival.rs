//! A lookup that gives each row of a stream the partner that it has in a table as it arrives, whatever becomes of that.
//!
//! State: none.
//! Cost: O(1) for a left row, and nothing for a change to the table.

use super::buffers::Buffers;
use super::spec::{JoinSpec, LEFT, RIGHT};
use crate::ops::circuit::SharedOperator;
use crate::ops::operator::{Context, Edit, Failures, Keyed, Measure, Operator};
use crate::value::Row;

/// Its left rows only ever come, each to the worker that has its key in the table.
pub struct ArrivalLookup {
    spec: JoinSpec,
    table: SharedOperator,
    failures: Failures,
    buffers: Buffers,
    rows_out: u64,
}

impl ArrivalLookup {
    /// The operator for one worker, given what reads the table by its key.
    pub fn new(spec: JoinSpec, table: SharedOperator, context: &Context) -> Self {
        ArrivalLookup {
            spec,
            table,
            failures: context.failures.clone(),
            buffers: Buffers::new(context),
            rows_out: 0,
        }
    }

    /// The row that a left row gives, if any. One whose match fails gives none.
    fn output(&mut self, left: &Row, table: &dyn Keyed) -> Option<Row> {
        let ArrivalLookup { spec, buffers, failures, .. } = self;
        let key = buffers.keys.position(left, &spec.sides[LEFT].keys);
        let mut partner = spec.find_partner(table, &key, buffers);
        if let Some(right) = partner.as_ref().filter(|_| spec.residual.is_some()) {
            let left = spec.sides[LEFT].part(left, buffers);
            match spec.is_match([&left, right], buffers) {
                Ok(true) => {}
                Ok(false) => partner = None,
                Err(fault) => {
                    failures.record(spec.site, spec.joined(&left, right, buffers), fault, 1);
                    return None;
                }
            }
        }
        spec.with_partner(left, partner.as_ref(), buffers)
    }
}

impl Operator for ArrivalLookup {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        if port == RIGHT {
            return edits.clear();
        }
        let table = self.table.clone();
        let table = table.borrow();
        let table = table.keyed().expect("a table is read by key");
        for left in edits.drain(..).filter_map(|edit| edit.new) {
            if let Some(row) = self.output(&left, table) {
                self.rows_out += 1;
                out.push(Edit::add(row));
            }
        }
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.spec.site].rows_out += self.rows_out;
    }
}
