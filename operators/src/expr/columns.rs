//! Evaluates an expression over many rows at once, an operation at a time.
//!
//! That pays for each node of the tree once for a batch, and not once for a row. It never reports an error: at the first
//! one it gives up, and its caller takes the rows one at a time. So it must evaluate all that a row alone would, and
//! may evaluate more.

use smallvec::SmallVec;

use super::logic::{ternary, truth};
use super::{Comparison, Expr, Function, Op, Scope, Scratch};
use crate::value::Datum;
use crate::value::fault::Fault;

/// It also gives up once its values take this much, since one row's would be freed before the next.
const MOST_SCRATCH: usize = 1 << 20;

/// Some unpacked rows, one after another.
pub(crate) struct Batch<'a> {
    pub values: Vec<Datum<'a>>,
    /// How many values each row has.
    pub width: usize,
    pub scratch: &'a Scratch,
}

/// A value for each of the rows that were asked for, in their order.
type Column<'a> = Vec<Datum<'a>>;

impl<'a> Batch<'a> {
    /// The values of the row with this number.
    #[inline]
    pub fn row(&self, row: usize) -> &[Datum<'a>] {
        &self.values[row * self.width..][..self.width]
    }

    /// An expression's value in each of the `rows` with these numbers, unless it gives up.
    pub fn eval(&self, expr: &'a Expr, rows: &[usize]) -> Option<Column<'a>> {
        match expr {
            Expr::Column(at) => Some(rows.iter().map(|row| self.values[row * self.width + at]).collect()),
            Expr::Literal(value) => Some(vec![value.get(0); rows.len()]),
            Expr::Call(Op::Arithmetic(operators), operands) => {
                let mut results = self.eval(&operands[0], rows)?;
                for (operator, operand) in operators.iter().zip(&operands[1..]) {
                    self.combine(&mut results, operand, rows, |left, right| operator.apply(left, right))?;
                }
                Some(results)
            }
            Expr::Call(Op::Compare(comparison), operands) => {
                self.compare(self.eval(&operands[0], rows)?, *comparison, &operands[1], rows)
            }
            Expr::Call(Op::Between, operands) => self.between(operands, rows),
            Expr::Call(Op::And, operands) => self.until(false, operands, rows),
            Expr::Call(Op::Or, operands) => self.until(true, operands, rows),
            Expr::Call(Op::Apply(function), operands) => self.apply(function, operands, rows),
            _ => self.each_alone(expr, rows),
        }
    }

    /// Replaces each value with what `operation` makes of it and of an operand.
    #[inline(always)]
    fn combine(
        &self,
        values: &mut Column<'a>,
        operand: &'a Expr,
        rows: &[usize],
        operation: impl Fn(Datum<'a>, Datum<'a>) -> Result<Datum<'a>, Fault>,
    ) -> Option<()> {
        for (left, right) in values.iter_mut().zip(&self.eval(operand, rows)?) {
            *left = operation(*left, *right).ok()?;
        }
        Some(())
    }

    fn compare(
        &self,
        mut values: Column<'a>,
        comparison: Comparison,
        operand: &'a Expr,
        rows: &[usize],
    ) -> Option<Column<'a>> {
        self.combine(&mut values, operand, rows, |left, right| comparison.test(left, right).map(ternary))?;
        Some(values)
    }

    fn between(&self, operands: &'a [Expr], rows: &[usize]) -> Option<Column<'a>> {
        let subjects = self.eval(&operands[0], rows)?;
        let mut results = self.compare(subjects.clone(), Comparison::GreaterOrEqual, &operands[1], rows)?;
        let are_below = self.compare(subjects, Comparison::LessOrEqual, &operands[2], rows)?;
        for (result, is_below) in results.iter_mut().zip(are_below) {
            if !matches!(result, Datum::Bool(false)) && !matches!(is_below, Datum::Bool(true)) {
                *result = is_below;
            }
        }
        Some(results)
    }

    /// `and` and `or`. Each operand sees only the rows for which no earlier one was `decisive`.
    fn until(&self, decisive: bool, operands: &'a [Expr], rows: &[usize]) -> Option<Column<'a>> {
        let mut results = vec![Datum::Bool(!decisive); rows.len()];
        // The places among the results of the rows that are undecided.
        let mut open = Vec::from_iter(0..rows.len());
        for operand in operands {
            let values = self.eval(operand, &Vec::from_iter(open.iter().map(|at| rows[*at])))?;
            let mut still_open = Vec::with_capacity(open.len());
            for (at, value) in open.into_iter().zip(values) {
                match truth("and", value).ok()? {
                    Some(truth) if truth == decisive => {
                        results[at] = Datum::Bool(decisive);
                        continue;
                    }
                    Some(_) => {}
                    None => results[at] = Datum::Null,
                }
                still_open.push(at);
            }
            open = still_open;
        }
        Some(results)
    }

    fn apply(&self, function: &Function, operands: &'a [Expr], rows: &[usize]) -> Option<Column<'a>> {
        let columns: SmallVec<[_; 4]> =
            operands.iter().map(|operand| self.eval(operand, rows)).collect::<Option<_>>()?;
        let mut arguments = vec![Datum::Null; columns.len()];
        self.collect(rows.len(), |at| {
            for (argument, column) in arguments.iter_mut().zip(&columns) {
                *argument = column[at];
            }
            function.apply(&arguments, self.scratch)
        })
    }

    /// For an operation that chooses row by row which of its operands to evaluate.
    fn each_alone(&self, expr: &'a Expr, rows: &[usize]) -> Option<Column<'a>> {
        self.collect(rows.len(), |at| {
            expr.eval(&Scope { columns: self.row(rows[at]), scalars: &[], scratch: self.scratch })
        })
    }

    /// So many values, which may take room in the scratch.
    #[inline(always)]
    fn collect(
        &self,
        len: usize,
        mut value: impl FnMut(usize) -> Result<Datum<'a>, Fault>,
    ) -> Option<Column<'a>> {
        let mut values = Vec::with_capacity(len);
        for at in 0..len {
            values.push(value(at).ok()?);
            if self.scratch.bytes() > MOST_SCRATCH {
                return None;
            }
        }
        Some(values)
    }
}
