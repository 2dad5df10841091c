//! Runs stages that work row by row, fused into one pass.
//!
//! State: none. A row that leaves is evaluated again, which also retracts its error.
//! Cost: each step once for each side of an edit. An edit that changes no kept column stops here.

use serde::{Deserialize, Serialize};

use crate::expr::{Expr, Scope, Scratch};
use crate::ops::operator::{Context, Edit, Failures, Measure, Operator, Site};
use crate::value::{Datums, Row, RowBuf};

/// The plan of a [`Map`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapSpec {
    /// How many columns the input has.
    pub width: usize,
    /// Run in order.
    pub steps: Vec<Step>,
    /// The positions of the columns to give out.
    pub keep: Vec<usize>,
}

/// One thing to do to a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// What becomes of the value.
    pub action: Action,
    /// Over the input's columns and those appended so far.
    pub expr: Expr,
    /// Where its errors and work are put down.
    pub site: Site,
}

/// What a [`Step`] does with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Keeps the row only if it is true.
    Filter,
    /// Appends it to the row.
    Append,
}

/// The operator.
pub struct Map {
    spec: MapSpec,
    /// Whether each of the input's columns is read. The others are not unpacked.
    reads: Vec<bool>,
    failures: Failures,
    scratch: Scratch,
    packer: RowBuf,
    measures: Vec<Measure>,
}

impl Map {
    /// The operator for one worker.
    pub fn new(spec: MapSpec, context: &Context) -> Self {
        let read = || spec.steps.iter().flat_map(|step| step.expr.columns()).chain(spec.keep.iter().copied());
        let mut reads = vec![false; spec.width];
        read().filter(|at| *at < spec.width).for_each(|at| reads[at] = true);
        Map {
            reads,
            measures: vec![Measure::default(); spec.steps.len()],
            spec,
            failures: context.failures.clone(),
            scratch: Scratch::new(context.settings.row_bytes),
            packer: RowBuf::default(),
        }
    }

    /// How many steps the row passes, and what is left of it after the last.
    fn run(&mut self, row: Option<&Row>, diff: i64) -> (usize, Option<Row>) {
        let Some(row) = row else { return (0, None) };
        self.scratch.clear();
        let mut columns = Datums::new();
        row.unpack_some(&self.reads, &mut columns);
        for (passed, step) in self.spec.steps.iter().enumerate() {
            let scope = Scope { columns: &columns, scalars: &[], scratch: &self.scratch };
            let goes_on = match step.action {
                Action::Filter => step.expr.holds(&scope),
                Action::Append => {
                    self.measures[passed].cells += 1;
                    step.expr.eval(&scope).map(|value| columns.push(value)).map(|()| true)
                }
            };
            match goes_on {
                Ok(true) => continue,
                Ok(false) => {}
                Err(fault) => {
                    row.unpack_over(&mut columns[..self.spec.width]);
                    self.failures.record(step.site, self.packer.pack(columns), fault, diff);
                }
            }
            return (passed, None);
        }
        (self.spec.steps.len(), Some(self.packer.pack(self.spec.keep.iter().map(|at| columns[*at]))))
    }
}

impl Operator for Map {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        out.reserve(edits.len());
        for edit in edits.drain(..) {
            let (old_passed, old) = self.run(edit.old.as_ref(), -1);
            let (new_passed, new) = self.run(edit.new.as_ref(), 1);
            self.measures[..old_passed.max(new_passed)].iter_mut().for_each(|step| step.rows_out += 1);
            out.extend(Edit::between(old, new));
        }
    }

    fn measure(&self, sites: &mut [Measure]) {
        for (step, measure) in self.spec.steps.iter().zip(&self.measures) {
            sites[step.site] += *measure;
        }
    }
}
