//! Proves that an expression cannot fail in any row, so long as the scalars behave.
//!
//! `profit / total` over numbers can fail only while `total = 0`. That *hazard* reads no column, so
//! testing it once stands in for evaluating every row, which is what lets a sheet defer the cell.

use super::{Arithmetic, Comparison, Expr, Function, Kind, Kinds, Op};
use crate::value::Datum;

impl Expr {
    /// Conditions on the scalars alone, of which one is true whenever this expression fails in some row.
    /// `None` if failure may depend on the row.
    pub fn hazards(&self, known: Kinds<'_>) -> Option<Vec<Expr>> {
        let mut hazards = Vec::new();
        self.collect_hazards(known, &mut hazards).map(|()| hazards)
    }

    /// Takes out the part that is evaluated first, if it computes something from the row alone, and puts
    /// `Column(slot)` in its place: `100 * x` from `round(100 * x / total, 1)`. Whatever is wrong with that
    /// part is the first thing wrong with the whole, so storing it apart changes no error.
    pub fn take_leading_row_part(&mut self, slot: usize) -> Option<Expr> {
        let reads_no_scalar = |expr: &Expr| expr.scalars().next().is_none();
        if reads_no_scalar(self) {
            let computes = matches!(self, Expr::Call(..)) && !self.reads_no_column();
            return computes.then(|| std::mem::replace(self, Expr::Column(slot)));
        }
        match self {
            Expr::Call(Op::Arithmetic(operators), operands) => {
                let leading = operands.iter().take_while(|operand| reads_no_scalar(operand)).count();
                if leading > 1 {
                    let part = Expr::Call(
                        Op::Arithmetic(operators.drain(..leading - 1).collect()),
                        operands.drain(..leading).collect(),
                    );
                    operands.insert(0, part);
                }
                operands[0].take_leading_row_part(slot)
            }
            Expr::Call(Op::Apply(Function::Negate | Function::Abs | Function::Round), operands) => {
                operands[0].take_leading_row_part(slot)
            }
            _ => None,
        }
    }

    fn reads_no_column(&self) -> bool {
        self.columns().next().is_none()
    }

    /// The hazards of a column over a scalar, in ints or decimals, which may be rounded. It can overflow only if the
    /// divisor is small, since it is otherwise shorter than the dividend.
    fn hazards_of_quotient(&self, known: Kinds<'_>) -> Option<Vec<Expr>> {
        let (quotient, places) = match self {
            Expr::Call(Op::Apply(Function::Round), operands) => match operands.get(1).map(Expr::as_literal) {
                None => (&operands[0], 0),
                Some(Some(Datum::Int(places @ 0..=12))) => (&operands[0], places as u32),
                Some(_) => return None,
            },
            _ => (self, 0),
        };
        let Expr::Call(Op::Arithmetic(operators), operands) = quotient else { return None };
        let ([Arithmetic::Quotient | Arithmetic::DecimalQuotient], [dividend @ Expr::Column(_), divisor]) =
            (&operators[..], &operands[..])
        else {
            return None;
        };
        let are_numbers = dividend.kind(known).is_number() && divisor.kind(known).is_number();
        if !are_numbers || !divisor.reads_no_column() {
            return None;
        }
        let [least, most] = [-1, 1].map(|sign| Expr::literal(Datum::Int(sign * 10i64.pow(places))));
        let is_small = Expr::call(Op::Between, [divisor.clone(), least, most]);
        Some(vec![Expr::call(Op::Fails, [divisor.clone()]), is_small])
    }

    fn collect_hazards(&self, known: Kinds<'_>, hazards: &mut Vec<Expr>) -> Option<()> {
        let (op, operands) = match self {
            Expr::Call(op, operands) if !matches!(op, Op::OrNull | Op::Fails | Op::TrueOrFails) => {
                (op, operands)
            }
            _ => return Some(()),
        };
        if self.reads_no_column() {
            hazards.push(Expr::call(Op::Fails, [self.clone()]));
            return Some(());
        }
        if let Some(found) = self.hazards_of_quotient(known) {
            hazards.extend(found);
            return Some(());
        }
        operands.iter().try_for_each(|operand| operand.collect_hazards(known, hazards))?;

        let kinds: Vec<Kind> = operands.iter().map(|operand| operand.kind(known)).collect();
        let is_bool = |kind: &Kind| matches!(*kind, Kind::BOOL | Kind::Null);
        let all_numbers = kinds.iter().all(|kind| kind.is_number());
        use Function::*;
        let safe = match op {
            Op::Arithmetic(operators) => {
                all_numbers && arithmetic_is_safe(operators, operands, &kinds, hazards)
            }
            Op::Coalesce | Op::In | Op::Switch | Op::Compare(Comparison::Equal | Comparison::NotEqual) => {
                true
            }
            Op::Apply(IsNull | IsDistinct | NullIf | TryCast(_) | Place(_)) => true,
            Op::Compare(_) | Op::Between | Op::Apply(Least | Greatest | Sign | Exp) => all_numbers,
            Op::And | Op::Or | Op::Apply(Not) => kinds.iter().all(is_bool),
            Op::Case => kinds.as_chunks().0.iter().all(|[condition, _]| is_bool(condition)),
            Op::Apply(Negate | Abs | Floor | Ceil | Round) => {
                matches!(kinds[..], [Kind::FLOAT] | [Kind::FLOAT, Kind::INT])
            }
            _ => false,
        };
        safe.then_some(())
    }
}

/// Floats never overflow to an error, so only a zero divisor can fail, and it must be the same in every row.
fn arithmetic_is_safe(
    operators: &[Arithmetic],
    operands: &[Expr],
    kinds: &[Kind],
    hazards: &mut Vec<Expr>,
) -> bool {
    let mut result = kinds[0];
    operators.iter().zip(&operands[1..]).zip(&kinds[1..]).all(|((operator, operand), kind)| {
        result = result.combine(*operator, *kind);
        if operator.divides() && operand.reads_no_column() {
            hazards.push(Expr::call(
                Op::Compare(Comparison::Equal),
                [operand.clone(), Expr::literal(Datum::Int(0))],
            ));
        }
        result == Kind::FLOAT && (!operator.divides() || operand.reads_no_column())
    })
}
