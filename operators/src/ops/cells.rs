//! Keeps a layer of a sheet's cells: formulas over each row and the scalars.
//!
//! State: every input row, with its stored cells, unless the input only grows.
//! Cost: a change evaluates, in its own row, the formulas whose inputs changed, and stops where a
//! result is unchanged. When a scalar moves, the stored formulas that read it run in every row.
//!
//! A *deferred* formula is evaluated wherever its cell is seen, not here. But its errors must still be
//! found in rows that nobody sees, so it is evaluated here for as long as its hazard holds.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::expr::{Expr, Scope, Scratch};
use crate::ops::operator::{
    Context, Cursor, Debris, Edit, Failures, HeapSize, Measure, Operator, Persist, Piece, Place, Refusal,
    Scan, Section, Site, Tick,
};
use crate::state::edit::move_edits;
use crate::state::hash::KeyHash;
use crate::state::partitioned::Partitioned;
use crate::value::fault::Fault;
use crate::value::{Datum, Datums, KeyBuf, Row, RowBuf, allowance};

/// The plan of a [`Cells`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CellsSpec {
    /// How many columns the input has. Stored cells follow them, in order.
    pub width: usize,
    /// Each reads only the input and the stored cells before it.
    pub formulas: Vec<Formula>,
    /// The positions of the columns to give out.
    pub keep: Vec<usize>,
    /// Whether a row goes on with null in its failing cells. Otherwise it stops at its first error.
    pub blank_failures: bool,
    /// Whether no row ever changes or goes, and no scalar is read, so that nothing need be kept.
    pub only_grows: bool,
    /// The site that the rows are attributed to.
    pub site: Site,
}

/// One formula of a layer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Formula {
    /// Its value in a row.
    pub expr: Expr,
    /// If it is deferred, the condition on the scalars without which it cannot fail.
    pub hazard: Option<Expr>,
    /// The site that its errors and evaluations are attributed to.
    pub site: Site,
}

/// Evaluates a layer's formulas in each row, and gives out the rows that changed. Its first input is the rows,
/// and its second, if it has one, the row of scalars.
pub struct Cells {
    rows: Partitioned<(Row, StoredCells)>,
    /// Edits that wait for the tick's scalars; `None` if there are no scalars to wait for.
    waiting: Option<Vec<Edit>>,
    next_scalars: Option<Row>,
    evaluator: RowEvaluator,
    rows_out: u64,
}

/// What is kept beside an input row.
#[derive(Clone, Default)]
struct StoredCells {
    cells: Row,
    /// The formulas that fail, in order.
    faults: Box<[(usize, Fault)]>,
}

impl HeapSize for StoredCells {
    fn heap_size(&self) -> usize {
        self.cells.heap_size() + self.faults.heap_size()
    }
}

/// Evaluates the formulas of one row at a time.
struct RowEvaluator {
    spec: CellsSpec,
    states: Vec<FormulaState>,
    stored_cells: usize,
    scalars: Row,
    failures: Failures,
    scratch: Scratch,
    packer: RowBuf,
}

struct FormulaState {
    columns: Vec<usize>,
    scalars: Vec<usize>,
    /// Whether a scalar that it reads moved in this tick.
    moved: bool,
    /// Whether it is evaluated at all: it is stored, or its hazard holds.
    live: bool,
    evaluations: u64,
}

impl Cells {
    /// The operator for one worker.
    pub fn new(spec: CellsSpec, reads_scalars: bool, context: &Context) -> Self {
        let states = spec.formulas.iter().map(|formula| FormulaState {
            columns: formula.expr.columns().collect(),
            scalars: formula.expr.scalars().collect(),
            moved: false,
            live: true,
            evaluations: 0,
        });
        let mut evaluator = RowEvaluator {
            states: states.collect(),
            stored_cells: spec.formulas.iter().filter(|formula| formula.hazard.is_none()).count(),
            spec,
            scalars: Row::default(),
            failures: context.failures.clone(),
            scratch: Scratch::new(context.settings.row_bytes),
            packer: RowBuf::default(),
        };
        evaluator.move_scalars(Row::default());
        let waiting = reads_scalars.then(Vec::new);
        Cells { rows: Partitioned::default(), waiting, next_scalars: None, evaluator, rows_out: 0 }
    }

    /// Applies an edit, and returns its new row for the caller to keep.
    fn apply(&mut self, edit: Edit, out: &mut Vec<Edit>) -> Option<(Row, StoredCells)> {
        if allowance::is_spent() {
            return None;
        }
        let removed = self.remove(edit.old);
        let old = removed.as_ref().map(|(row, stored)| (row, stored));
        let Some(row) = edit.new else {
            self.rows_out += self.evaluator.emit(old, None, out);
            return None;
        };
        let stored = self.evaluator.calculate(&row, old);
        self.rows_out += self.evaluator.emit(old, Some((&row, &stored)), out);
        Some((row, stored))
    }

    fn remove(&mut self, row: Option<Row>) -> Option<(Row, StoredCells)> {
        let row = row?;
        let spot = self.rows.find(KeyHash::of_row(&row), |(held, _)| *held == row)?;
        Some(self.rows.remove(spot))
    }

    fn recalculate_all(&mut self, out: &mut Vec<Edit>) {
        self.rows.update_each(|(row, stored)| {
            if allowance::is_spent() {
                return;
            }
            let fresh = self.evaluator.calculate(row, Some((row, stored)));
            if fresh.cells != stored.cells || fresh.faults != stored.faults {
                allowance::spend(Edit::IN_A_LIST);
                self.rows_out += self.evaluator.emit(Some((row, stored)), Some((row, &fresh)), out);
                *stored = fresh;
            }
        });
    }

    fn keep(&mut self, rows: impl IntoIterator<Item = (Row, StoredCells)>) {
        for (row, stored) in rows {
            self.rows.insert(KeyHash::of_row(&row), (row, stored));
        }
    }
}

impl RowEvaluator {
    /// Takes new scalars, and returns whether rows that no edit touched must be calculated again.
    fn move_scalars(&mut self, scalars: Row) -> bool {
        let old = std::mem::replace(&mut self.scalars, scalars);
        let old: Datums<'_> = old.datums().collect();
        let new: Datums<'_> = self.scalars.datums().collect();
        let differs = |at: &usize| {
            let [old, new] = [&old, &new].map(|scalars| scalars.get(*at).copied().unwrap_or(Datum::Null));
            !old.is_identical(new)
        };
        self.scratch.clear();
        let scope = Scope { columns: &[], scalars: &new, scratch: &self.scratch };
        let mut stale = false;
        for (formula, state) in self.spec.formulas.iter().zip(&mut self.states) {
            let was_live = state.live;
            state.moved = state.scalars.iter().any(differs);
            state.live = formula.hazard.as_ref().is_none_or(|hazard| hazard.holds(&scope).unwrap_or(true));
            // A formula that has just stopped being live may have errors to withdraw.
            stale |= state.moved && (was_live || state.live);
        }
        stale
    }

    fn end_tick(&mut self) {
        for state in &mut self.states {
            state.moved = false;
        }
    }

    /// The cells of `row`, reusing those of its `previous` form wherever their inputs are the same.
    fn calculate(&mut self, row: &Row, previous: Option<(&Row, &StoredCells)>) -> StoredCells {
        if !self.states.iter().any(|state| state.live) {
            return StoredCells::default();
        }
        self.scratch.clear();
        let scalars: Datums<'_> = self.scalars.datums().collect();
        // The input and then the stored cells: those worked out so far, and all those of the previous form.
        let mut columns = Datums::new();
        let mut before = Datums::new();
        row.unpack_into(self.spec.width, &mut columns);
        if let Some((row, stored)) = previous {
            row.unpack_into(self.spec.width, &mut before);
            stored.cells.unpack_into(self.stored_cells, &mut before);
        }
        let mut faults = Vec::new();
        for (at, (formula, state)) in self.spec.formulas.iter().zip(&mut self.states).enumerate() {
            if !state.live {
                continue;
            }
            let same_input = |at: &usize| columns[*at].is_identical(before[*at]);
            let reusable = previous.filter(|_| !state.moved && state.columns.iter().all(same_input));
            let value = match reusable {
                Some((_, stored)) => match stored.faults.iter().find(|(failed, _)| *failed == at) {
                    Some((_, fault)) => Err(fault.clone()),
                    None => Ok(before.get(columns.len()).copied().unwrap_or(Datum::Null)),
                },
                None => {
                    state.evaluations += 1;
                    formula.expr.eval(&Scope { columns: &columns, scalars: &scalars, scratch: &self.scratch })
                }
            };
            let value = match value {
                Ok(value) => value,
                Err(fault) => {
                    faults.push((at, fault));
                    Datum::Null
                }
            };
            if formula.hazard.is_none() {
                columns.push(value);
            }
        }
        StoredCells {
            cells: self.packer.pack(columns[self.spec.width..].iter().copied()),
            faults: faults.into(),
        }
    }

    /// Gives out the change between two forms of a row, and returns how many edits that took.
    fn emit(
        &mut self,
        old: Option<(&Row, &StoredCells)>,
        new: Option<(&Row, &StoredCells)>,
        out: &mut Vec<Edit>,
    ) -> u64 {
        let old = self.emit_side(old, -1);
        let new = self.emit_side(new, 1);
        let Some(edit) = Edit::between(old, new) else { return 0 };
        out.push(edit);
        1
    }

    /// Reports (`diff` 1) or withdraws (-1) the faults of one form of a row, and returns its output.
    #[inline]
    fn emit_side(&mut self, side: Option<(&Row, &StoredCells)>, diff: i64) -> Option<Row> {
        let (row, stored) = side?;
        let reported = if self.spec.blank_failures { stored.faults.len() } else { 1 };
        let site = |(at, _): &(usize, Fault)| self.spec.formulas[*at].site;
        // A formula that is stored in parts has neighbouring cells with one site, and fails once.
        for faults in stored.faults.chunk_by(|one, next| site(one) == site(next)).take(reported) {
            self.failures.record(site(&faults[0]), row.clone(), faults[0].1.clone(), diff);
        }
        self.spec.output(row, stored, self.stored_cells, &mut self.packer)
    }
}

impl CellsSpec {
    /// The kept columns of a row that has so many stored cells, unless a fault stops it.
    fn output(&self, row: &Row, stored: &StoredCells, count: usize, packer: &mut RowBuf) -> Option<Row> {
        if !self.blank_failures && !stored.faults.is_empty() {
            return None;
        }
        let mut columns = SmallVec::new();
        row.unpack_into(self.width, &mut columns);
        stored.cells.unpack_into(count, &mut columns);
        Some(packer.pack(self.keep.iter().map(|at| columns[*at])))
    }
}

impl Operator for Cells {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        match &mut self.waiting {
            Some(_) if port == 1 => {
                let last = edits.pop();
                self.next_scalars = last.map(|edit| edit.new.unwrap_or_default());
            }
            Some(waiting) => move_edits(edits, waiting),
            None => {
                for edit in edits.drain(..) {
                    let new = self.apply(edit, out);
                    if !self.evaluator.spec.only_grows {
                        self.keep(new);
                    }
                }
            }
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let Some(edits) = self.waiting.as_mut().map(std::mem::take) else { return };
        let stale = match self.next_scalars.take() {
            Some(scalars) => self.evaluator.move_scalars(scalars),
            None => false,
        };

        // The edited rows stay out of the pass over the others, so that each changes only once.
        let mut edited = Vec::new();
        for edit in edits {
            edited.extend(self.apply(edit, out));
        }
        if stale {
            self.recalculate_all(out);
        }
        self.keep(edited);
        self.evaluator.end_tick();
    }

    fn crumble(&mut self) -> Option<Debris> {
        Some(self.rows.crumble())
    }

    fn measure(&self, sites: &mut [Measure]) {
        let RowEvaluator { spec, states, .. } = &self.evaluator;
        for (formula, state) in spec.formulas.iter().zip(states) {
            sites[formula.site].cells += state.evaluations;
        }
        sites[spec.site].bytes += self.rows.heap_size() as u64;
        sites[spec.site].rows_out += self.rows_out;
    }

    fn bytes_to_settle(&self) -> usize {
        if self.waiting.is_some() { 5 * size_of::<Edit>() } else { 0 }
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.evaluator.spec.site, self.rows.len()))
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        if self.evaluator.spec.only_grows { None } else { Some(self) }
    }

    fn output(&self) -> Option<&dyn Scan> {
        (!self.evaluator.spec.only_grows).then_some(self)
    }
}

/// Its body is its input, whose cells are evaluated again as it is loaded. Its list has the scalars.
impl Persist for Cells {
    fn body_len(&self) -> Option<usize> {
        Some(self.rows.len())
    }

    fn scan_body(
        &self,
        cursor: &mut Cursor,
        limit: usize,
        visit: &mut dyn FnMut(Row),
    ) -> Result<(), Refusal> {
        self.rows.scan_entries(cursor, limit, |(row, _)| visit(row.clone()));
        Ok(())
    }

    fn place_of_change(&self, port: usize, row: &Row, _keys: &mut KeyBuf) -> Option<Place> {
        (port == 0).then(|| Place::of_hash(KeyHash::of_row(row)))
    }

    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        Ok(vec![vec![self.evaluator.scalars.clone()]])
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        if let Section::List(_) = piece.section {
            self.evaluator.move_scalars(piece.into_rows().next().unwrap_or_default());
            self.evaluator.end_tick();
            return Ok(());
        }
        for Edit { old, new } in piece.edits {
            self.remove(old);
            if let Some(row) = new {
                let stored = self.evaluator.calculate(&row, None);
                self.keep([(row, stored)]);
            }
        }
        Ok(())
    }
}

impl Scan for Cells {
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        let RowEvaluator { spec, stored_cells, .. } = &self.evaluator;
        let mut packer = RowBuf::default();
        self.rows.scan_entries(cursor, limit, |(row, stored)| {
            if let Some(output) = spec.output(row, stored, *stored_cells, &mut packer) {
                visit(output);
            }
        });
    }

    /// A row starts with its input. That of a sheet's totals does not, but it is alone, and so any place will do.
    fn place(&self, row: &Row) -> Place {
        let mut packer = RowBuf::default();
        packer.push_row(row, self.evaluator.spec.width);
        Place::of_hash(KeyHash::of_row(&packer.finish()))
    }
}
