//! Filters rows by comparing one column with bounds that move, as in `x > mean`.
//!
//! State: every row, in order of that column.
//! Cost: O(log rows) for a change. When a bound moves, one test for each row that it passes.
//!
//! With `x` at 1, 4, 5 and 9, a mean that goes from 3 to 4.5 can change the answer only for the 4.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::expr::{Expr, Scope, Scratch};
use crate::ops::operator::{
    Context, Cursor, Debris, Edit, Failures, HeapSize, Measure, Operator, Persist, Piece, Place, Refusal,
    Scan, Section, Site, Tick,
};
use crate::state::edit::move_edits;
use crate::state::tree::Tree;
use crate::value::fault::Fault;
use crate::value::{Datum, Datums, Key, KeyBuf, Row, SortKey};

/// The plan of a [`Threshold`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThresholdSpec {
    /// A total order of the input, which starts with the compared column, ascending.
    pub order: Vec<SortKey>,
    /// The condition. It reads the scalars only within `bounds`, and only compares those with the column.
    pub condition: Expr,
    /// Expressions of the scalars alone.
    pub bounds: Vec<Expr>,
    /// Where its errors and work are attributed.
    pub site: Site,
}

/// Keeps the rows for which the condition is true. Its inputs are the rows, and the row of scalars.
pub struct Threshold {
    spec: ThresholdSpec,
    /// How many columns must be unpacked for the condition.
    width: usize,
    rows: Tree<(Key, Row)>,
    scalars: Row,
    /// What the open tick has brought.
    waiting: Vec<Edit>,
    next_scalars: Option<Row>,
    failures: Failures,
    row_bytes: usize,
    scratch: Scratch,
    keys: KeyBuf,
    measure: Measure,
}

impl Threshold {
    /// The operator for one worker.
    pub fn new(spec: ThresholdSpec, context: &Context) -> Self {
        Threshold {
            width: spec.condition.columns().max().map_or(0, |last| last + 1),
            spec,
            rows: Tree::default(),
            scalars: Row::default(),
            waiting: Vec::new(),
            next_scalars: None,
            failures: context.failures.clone(),
            row_bytes: context.settings.row_bytes,
            scratch: Scratch::new(context.settings.row_bytes),
            keys: KeyBuf::default(),
            measure: Measure::default(),
        }
    }

    fn test(&self, row: &Row, scalars: &[Datum<'_>], scratch: &Scratch) -> Result<bool, Fault> {
        let mut columns = Datums::new();
        row.unpack_into(self.width, &mut columns);
        self.spec.condition.holds(&Scope { columns: &columns, scalars, scratch })
    }

    fn scan_input(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        if let Some(next) = &cursor.next {
            let stop =
                self.rows.scan_from(&next.position, 0..self.rows.len(), limit, |row| visit(row.clone()));
            cursor.next = stop.next.map(Place::at);
        }
    }

    /// The row if it passes. Its failure comes (`diff` 1) or goes (-1) with it.
    fn admit(&self, row: Option<&Row>, scalars: &[Datum<'_>], diff: i64) -> Option<Row> {
        let row = row?;
        match self.test(row, scalars, &self.scratch) {
            Ok(passes) => passes.then(|| row.clone()),
            Err(fault) => {
                self.failures.record(self.spec.site, row.clone(), fault, diff);
                None
            }
        }
    }

    /// The ranks of the rows whose outcome may differ under two sets of scalars. No two ranges overlap.
    fn affected(&self, before: &[Datum<'_>], after: &[Datum<'_>]) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        for bound in &self.spec.bounds {
            let [old, new] = [before, after]
                .map(|scalars| bound.eval(&Scope { columns: &[], scalars, scratch: &self.scratch }));
            match (old, new) {
                (Ok(old), Ok(new)) if old.is_identical(new) => {}
                (Err(old), Err(new)) if old == new => {}
                (Ok(old), Ok(new)) if !old.is_null() && old.rank() == new.rank() && is_scalar(old) => {
                    ranges.extend(self.passed_by(old.min(new), old.max(new)));
                }
                // A bound that is null, fails or changes its type does so for every row.
                _ => ranges.push(0..self.rows.len()),
            }
        }
        ranges.sort_unstable_by_key(|range| range.start);
        let mut covered = 0;
        for range in &mut ranges {
            range.start = range.start.max(covered);
            range.end = range.end.max(range.start);
            covered = range.end;
        }
        ranges
    }

    /// The ranks of the rows from `low` to `high`, and of those of other types on either side. Those are not in the
    /// bound's order, and a failure to compare one names the bound.
    fn passed_by(&self, low: Datum<'_>, high: Datum<'_>) -> [Range<usize>; 3] {
        let mut keys = KeyBuf::default();
        let [from, to, null] = [low, high, Datum::Null].map(|value| Key::new(keys.encode([value])));
        let start = self.rows.rank(|position| *position < from);
        let end = self.rows.rank(|position| position.is_up_to(&to));
        let first_null = self.rows.rank(|position| *position < null);

        let is_foreign = |(_, row): &&(Key, Row)| row.get(self.spec.order[0].column).rank() != low.rank();
        let below = self.rows.range(0..start).take_while(is_foreign).count();
        let above = self.rows.before(first_null).take(first_null - end).take_while(is_foreign).count();
        [0..below, start..end, first_null - above..first_null]
    }
}

fn is_scalar(value: Datum<'_>) -> bool {
    !matches!(value, Datum::List(_) | Datum::Object(_))
}

impl Operator for Threshold {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        match port {
            0 => move_edits(edits, &mut self.waiting),
            _ => self.next_scalars = edits.pop().map(|edit| edit.new.unwrap_or_default()),
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let old_scalars = self.scalars.clone();
        let new_scalars = self.next_scalars.take().unwrap_or_else(|| old_scalars.clone());
        let before: Datums<'_> = old_scalars.datums().collect();
        let after: Datums<'_> = new_scalars.datums().collect();

        // The edited rows stay out of the pass over the others, so that each changes only once.
        let edits = std::mem::take(&mut self.waiting);
        for edit in &edits {
            if let Some(old) = &edit.old {
                self.rows.remove(&self.keys.position(old, &self.spec.order));
            }
            self.scratch.clear();
            let old = self.admit(edit.old.as_ref(), &before, -1);
            let new = self.admit(edit.new.as_ref(), &after, 1);
            out.extend(Edit::between(old, new));
        }
        self.scratch.clear();
        for ranks in self.affected(&before, &after) {
            self.measure.cells += ranks.len() as u64;
            for (_, row) in self.rows.range(ranks) {
                self.scratch.clear();
                let old = self.admit(Some(row), &before, -1);
                let new = self.admit(Some(row), &after, 1);
                out.extend(Edit::between(old, new));
            }
        }
        for row in edits.into_iter().filter_map(|edit| edit.new) {
            self.rows.insert((self.keys.position(&row, &self.spec.order), row));
        }
        self.scalars = new_scalars.clone();
        self.measure.rows_out += out.len() as u64;
    }

    fn crumble(&mut self) -> Option<Debris> {
        Some(Box::new(std::mem::take(&mut self.rows).crumble()))
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.spec.site] += Measure { bytes: self.rows.heap_size() as u64, ..self.measure };
    }

    fn bytes_to_settle(&self) -> usize {
        4 * size_of::<Edit>()
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.spec.site, self.rows.len()))
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn output(&self) -> Option<&dyn Scan> {
        Some(self)
    }
}

/// Its body is its input, and its list has the scalars.
impl Persist for Threshold {
    fn body_len(&self) -> Option<usize> {
        Some(0)
    }

    fn scan_body(
        &self,
        cursor: &mut Cursor,
        limit: usize,
        visit: &mut dyn FnMut(Row),
    ) -> Result<(), Refusal> {
        self.scan_input(cursor, limit, visit);
        Ok(())
    }

    fn place_of_change(&self, port: usize, row: &Row, keys: &mut KeyBuf) -> Option<Place> {
        (port == 0).then(|| Place::at(keys.position(row, &self.spec.order)))
    }

    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        Ok(vec![vec![self.scalars.clone()]])
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        if let Section::List(_) = piece.section {
            self.scalars = piece.into_rows().next().unwrap_or_default();
            return Ok(());
        }
        for (row, diff) in piece.edits.iter().flat_map(Edit::sides) {
            let position = self.keys.position(row, &self.spec.order);
            if diff > 0 {
                self.rows.insert((position, row.clone()));
            } else {
                self.rows.remove(&position);
            }
        }
        Ok(())
    }
}

impl Scan for Threshold {
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        let scalars: Datums<'_> = self.scalars.datums().collect();
        let mut rows = Vec::new();
        self.scan_input(cursor, limit, &mut |row| rows.push(row));
        let mut scratch = Scratch::new(self.row_bytes);
        for row in rows {
            scratch.clear();
            if self.test(&row, &scalars, &scratch) == Ok(true) {
                visit(row);
            }
        }
    }

    fn place(&self, row: &Row) -> Place {
        Place::at(KeyBuf::default().position(row, &self.spec.order))
    }
}
