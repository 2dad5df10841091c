//! Comparisons with columns whose types are known, by declaration or from a source.
//!
//! Text takes the column's type if it fits, so `zip = '98101'` finds the int. Two types that can never be equal are an
//! error, and not a condition that is silently false in every row.

use tallyflow_operators::expr::{Comparison, Expr, Function, Kind, Op};
use tallyflow_operators::value::Datum;

use super::binder::Binder;
use crate::data::{Code, Error, Result, Type};
use crate::front::expression::Parsed;
use crate::front::text::Text;
use crate::logical::{ColumnId, family, never_equal, spelt};

impl Binder<'_> {
    /// Gives the literals in an expression's comparisons their types, and fails the view if one can never hold.
    /// `unbound` is the same part of `parsed`, before its names were bound.
    pub(super) fn type_comparisons(&mut self, expr: &mut Expr, unbound: &Expr, parsed: &Parsed) {
        let (Expr::Call(op, operands), Expr::Call(_, written)) = (expr, unbound) else { return };
        for (operand, written) in operands.iter_mut().zip(written) {
            self.type_comparisons(operand, written, parsed);
        }
        // Each compares its first operand with some of the others.
        let (others, is_equality) = match op {
            Op::Compare(comparison) => {
                (Vec::from([1]), matches!(comparison, Comparison::Equal | Comparison::NotEqual))
            }
            Op::Between => (Vec::from([1, 2]), false),
            Op::Apply(Function::IsDistinct | Function::NullIf) => (Vec::from([1]), true),
            Op::In => (Vec::from_iter(1..operands.len()), true),
            Op::Switch => (Vec::from_iter((1..operands.len() - 1).step_by(2)), true),
            _ => return,
        };
        for other in others {
            for (literal, column) in [(other, 0), (0, other)] {
                if let Some(Datum::Text(text)) = operands[literal].as_literal()
                    && let Some(value) = self.columns.typed_like(text, &operands[column])
                {
                    operands[literal] = Expr::literal(value);
                }
            }
            // Ordering values of different families is already an error, in each row.
            if is_equality {
                let sides = [0, other].map(|at| (&operands[at], parsed.name_of(&written[at])));
                self.require_may_be_equal(sides);
            }
        }
    }

    /// Each side is an expression, and its name if it is a column.
    fn require_may_be_equal(&mut self, sides: [(&Expr, Option<&Text>); 2]) {
        let known = sides.map(|(side, _)| self.columns.compared_kind(side));
        let kinds = [0, 1].map(|at| sides[at].0.as_literal().map_or(known[at], Kind::of));
        // ISO text is read as a time wherever one is needed, so a column of it may equal a time.
        let may_be_iso =
            known.contains(&Kind::Of(Type::Text)) && kinds.map(family).contains(&Some(Type::Timestamp));
        if known == [Kind::ANY; 2] || may_be_iso || !never_equal(kinds[0], kinds[1]) {
            return;
        }
        let [left, right] = [0, 1].map(|at| match (sides[at].0.as_literal(), sides[at].1) {
            (Some(value), _) => format!("`{:.60}` is {}", value.to_string(), spelt(kinds[at])),
            (None, Some(name)) => format!("`{}` is {}", name.value, spelt(kinds[at])),
            (None, None) => format!("one side is {}", spelt(kinds[at])),
        });
        let message = format!("{left} and {right}, so they can never be equal; `cast` one of them first");
        self.fail_with_data(&Error::new(Code::WrongType, message));
    }

    /// The keys of one side of a join, ready to meet `theirs`.
    pub(super) fn keys_to_meet(&mut self, ours: &[ColumnId], theirs: &[ColumnId]) -> Vec<ColumnId> {
        let mut keys = ours.to_vec();
        for (key, theirs) in keys.iter_mut().zip(theirs) {
            if let Some(met) = self.columns.key_to_meet(*key, *theirs) {
                let label = self.columns.labels[*key].clone();
                *key = self.column_for(met, &label);
            }
        }
        keys
    }

    /// Requires that a left and a right column of a join can match.
    ///
    /// Declared types are refused. Inferred ones come with the data and may yet change, so they only fail the view.
    pub(super) fn require_comparable(&mut self, names: [&Text; 2], columns: [ColumnId; 2]) -> Result<()> {
        let mismatch = |kinds: [Kind; 2]| {
            let [ours, theirs] = kinds.map(spelt);
            let [left, right] = names.map(|name| &name.value);
            let message = format!(
                "`{left}` is {ours} and `{right}` is {theirs}, so they can never match; `cast` one of them first"
            );
            Error::new(Code::WrongType, message).at(&names[0].span)
        };
        let declared = columns.map(|column| Kind::Of(self.columns.kinds[column].type_of()));
        if never_equal(declared[0], declared[1]) {
            return Err(mismatch(declared));
        }
        let inferred = columns.map(|column| self.columns.kind_of_column(column));
        if never_equal(inferred[0], inferred[1]) {
            self.fail_with_data(&mismatch(inferred));
        }
        Ok(())
    }
}
