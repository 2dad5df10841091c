//! Runs stages that work row by row, fused into one pass.
//!
//! State: none. A row that leaves is evaluated again, which also retracts its error.
//! Cost: each step once for each side of an edit. An edit that changes no kept column stops here.
//!
//! Many edits are taken by columns. If a row among them fails, they are taken again by rows, so the errors are the same.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::expr::{Batch, Expr, Scope, Scratch};
use crate::ops::operator::{Context, Edit, Failures, Measure, Operator, Site};
use crate::value::fault::Fault;
use crate::value::{Datum, Datums, Row, RowBuf, allowance};

/// The fewest edits that are worth taking by columns, and the most that are taken at once.
const LEAST_BATCH: usize = 6;
const MOST_BATCH: usize = 64;

/// Wide rows go in smaller batches, of about so many values for each side, which stay in the processor's cache.
const BATCH_VALUES: usize = 2_048;

/// The plan of a [`Map`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MapSpec {
    /// How many of the input's columns it can read. Appended values take the positions after those.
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
    /// Where its errors and work are attributed.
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

/// Runs the steps over each row.
///
/// A row that fails is reported as how many values have been appended, those values, and then the whole input row.
/// The input comes last so that it can gain columns while the operator runs. [`failed_values`] reads such a row.
pub struct Map {
    spec: MapSpec,
    /// Whether each of the input's columns is read. The others are not unpacked.
    reads: Vec<bool>,
    /// How many edits it takes by columns at once.
    batch: usize,
    failures: Failures,
    scratch: Scratch,
    packer: RowBuf,
    measures: Vec<Measure>,
}

/// What the steps made of one row.
#[derive(Default)]
pub(super) struct Outcome {
    /// How many steps it passed.
    passed: usize,
    /// What is left of it, if it passed them all.
    row: Option<Row>,
}

/// The values that a row had when it failed in a [`Map`]: the first `width` of its input, and then those appended.
pub fn failed_values(failure: &Row, width: usize) -> Datums<'_> {
    let mut values = failure.datums();
    let Datum::Int(count) = values.next_or_null() else { unreachable!("a failure starts with a count") };
    let appended: Datums<'_> = (0..count).map(|_| values.next_or_null()).collect();
    (0..width).map(|_| values.next_or_null()).chain(appended).collect()
}

impl Map {
    /// The operator for one worker.
    pub fn new(mut spec: MapSpec, context: &Context) -> Self {
        // A binder leaves a constant as it is written if its value would not tell its type.
        for step in &mut spec.steps {
            step.expr = step.expr.with_constants_folded(context.settings.row_bytes);
        }
        let mut reads = vec![false; spec.width];
        let in_steps = spec.steps.iter().flat_map(|step| step.expr.columns());
        for position in in_steps.chain(spec.keep.iter().copied()).filter(|at| *at < spec.width) {
            reads[position] = true;
        }
        // A host's function must not be called twice for a row, as it would be if a batch were given up.
        let calls_host = spec.steps.iter().any(|step| step.expr.calls_host());
        let fitting = BATCH_VALUES / (spec.width + spec.steps.len()).max(1);
        Map {
            reads,
            batch: if calls_host { 1 } else { fitting.clamp(1, MOST_BATCH) },
            measures: vec![Measure::default(); spec.steps.len()],
            spec,
            failures: context.failures.clone(),
            scratch: Scratch::new(context.settings.row_bytes),
            packer: RowBuf::default(),
        }
    }

    /// Runs the steps over a row that comes (`diff` 1) or goes (-1), with some values `appended` already.
    #[inline]
    pub(super) fn run(&mut self, row: &Row, appended: &[Datum<'_>], diff: i64) -> Outcome {
        self.scratch.clear();
        let mut columns = Datums::new();
        row.unpack_some(&self.reads, &mut columns);
        for value in appended {
            columns.push(*value);
        }
        for (passed, step) in self.spec.steps.iter().enumerate() {
            let scope = Scope { columns: &columns, scalars: &[], scratch: &self.scratch };
            let goes_on = match step.action {
                Action::Filter => step.expr.holds(&scope),
                Action::Append => {
                    self.measures[passed].cells += 1;
                    match step.expr.eval(&scope) {
                        Ok(value) => {
                            columns.push(value);
                            Ok(true)
                        }
                        Err(fault) => Err(fault),
                    }
                }
            };
            match goes_on {
                Ok(true) => continue,
                Ok(false) => {}
                Err(fault) => {
                    let failure = pack_failure(row, &columns[self.spec.width..], &mut self.packer);
                    self.failures.record(step.site, failure, fault, diff);
                }
            }
            return Outcome { passed, row: None };
        }
        let kept = self.packer.pack(self.spec.keep.iter().map(|at| columns[*at]));
        Outcome { passed: self.spec.steps.len(), row: Some(kept) }
    }

    /// Runs the steps over the rows of some edits by columns, and gives the outcome of each row in turn. If any fails, it
    /// gives nothing, and leaves no trace.
    fn run_by_columns(&mut self, edits: &[Edit]) -> Option<Vec<Outcome>> {
        self.scratch.clear();
        let appends = self.spec.steps.iter().filter(|step| step.action == Action::Append).count();
        let width = self.spec.width + appends;
        let count = edits.iter().map(|edit| edit.sides().count()).sum();
        let mut batch = Batch { values: vec![Datum::Null; count * width], width, scratch: &self.scratch };
        for (at, (row, _)) in edits.iter().flat_map(Edit::sides).enumerate() {
            row.unpack_some_over(&self.reads, &mut batch.values[at * width..]);
        }

        let mut outcomes = Vec::from_iter((0..count).map(|_| Outcome::default()));
        // The numbers of the rows that have passed every step so far, and how many came to each.
        let mut rows = Vec::from_iter(0..count);
        let mut reached = SmallVec::<[usize; 8]>::new();
        let mut next_column = self.spec.width;
        for (passed, step) in self.spec.steps.iter().enumerate() {
            reached.push(rows.len());
            let values = batch.eval(&step.expr, &rows)?;
            if step.action == Action::Append {
                for (row, value) in rows.iter().zip(values) {
                    batch.values[row * width + next_column] = value;
                }
                next_column += 1;
                continue;
            }
            let mut kept = Vec::with_capacity(rows.len());
            for (row, value) in rows.into_iter().zip(values) {
                match value {
                    Datum::Bool(true) => kept.push(row),
                    Datum::Bool(false) | Datum::Null => outcomes[row].passed = passed,
                    _ => return None,
                }
            }
            rows = kept;
        }

        for row in rows.into_iter().take_while(|_| !allowance::is_spent()) {
            let values = batch.row(row);
            let kept = self.packer.pack(self.spec.keep.iter().map(|at| values[*at]));
            outcomes[row] = Outcome { passed: self.spec.steps.len(), row: Some(kept) };
        }
        for ((step, measure), rows) in self.spec.steps.iter().zip(&mut self.measures).zip(reached) {
            if step.action == Action::Append {
                measure.cells += rows as u64;
            }
        }
        Some(outcomes)
    }

    /// For a Map that only leaves columns out, and so need not decode any.
    fn absorb_by_copying(&mut self, edits: &[Edit], out: &mut Vec<Edit>) {
        let mut narrowed = |row: &Row| {
            self.packer.push_columns(row, &self.spec.keep);
            self.packer.finish()
        };
        for edit in edits.iter().take_while(|_| !allowance::is_spent()) {
            out.extend(Edit::between(
                edit.old.as_ref().map(&mut narrowed),
                edit.new.as_ref().map(&mut narrowed),
            ));
        }
    }

    fn absorb_by_rows(&mut self, edits: &[Edit], out: &mut Vec<Edit>) {
        for edit in edits.iter().take_while(|_| !allowance::is_spent()) {
            let old = match &edit.old {
                Some(row) => self.run(row, &[], -1),
                None => Outcome::default(),
            };
            let new = match &edit.new {
                Some(row) => self.run(row, &[], 1),
                None => Outcome::default(),
            };
            self.emit(old, new, out);
        }
    }

    /// Gives out the change between the outcomes of a row's two forms, and counts it at each step that either passed.
    #[inline]
    pub(super) fn emit(&mut self, old: Outcome, new: Outcome, out: &mut Vec<Edit>) {
        for step in &mut self.measures[..old.passed.max(new.passed)] {
            step.rows_out += 1;
        }
        out.extend(Edit::between(old.row, new.row));
    }

    /// Reports that a row fails before any step.
    pub(super) fn fail(&mut self, site: Site, row: &Row, fault: Fault, diff: i64) {
        self.failures.record(site, pack_failure(row, &[], &mut self.packer), fault, diff);
    }
}

/// Runs a Map's steps again, over rows that are only [recalled](crate::ops::join::Fetch). The Map has reported their errors.
pub struct Remap(Map);

impl Remap {
    /// The operator for one worker.
    pub fn new(spec: MapSpec, context: &Context) -> Self {
        Remap(Map { failures: Failures::default(), ..Map::new(spec, context) })
    }
}

impl Operator for Remap {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        self.0.absorb(port, edits, out);
        self.0.failures.take();
    }

    fn measure(&self, sites: &mut [Measure]) {
        for (step, measure) in self.0.spec.steps.iter().zip(&self.0.measures) {
            sites[step.site].cells += measure.cells;
        }
    }
}

#[cold]
fn pack_failure(input: &Row, appended: &[Datum<'_>], packer: &mut RowBuf) -> Row {
    packer.push(Datum::Int(appended.len() as i64));
    for value in appended {
        packer.push(*value);
    }
    packer.extend(input.datums());
    packer.finish()
}

impl Operator for Map {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        out.reserve(edits.len());
        if self.spec.steps.is_empty() && self.spec.keep.is_sorted_by(|left, right| left < right) {
            return self.absorb_by_copying(edits, out);
        }
        for edits in edits.chunks(self.batch).take_while(|_| !allowance::is_spent()) {
            let outcomes = if edits.len() < LEAST_BATCH { None } else { self.run_by_columns(edits) };
            let Some(mut outcomes) = outcomes.map(Vec::into_iter) else {
                self.absorb_by_rows(edits, out);
                continue;
            };
            for edit in edits {
                let old = edit.old.as_ref().and_then(|_| outcomes.next()).unwrap_or_default();
                let new = edit.new.as_ref().and_then(|_| outcomes.next()).unwrap_or_default();
                self.emit(old, new, out);
            }
        }
    }

    fn measure(&self, sites: &mut [Measure]) {
        for (step, measure) in self.spec.steps.iter().zip(&self.measures) {
            sites[step.site] += *measure;
        }
    }
}
