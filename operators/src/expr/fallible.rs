//! What the kinds of its inputs say about an expression's failures: that it has none, or that it can only fail.

use super::{Arithmetic, Comparison, Expr, Function, Kind, Kinds, Op, Scope, Scratch};
use crate::value::fault::{Cause, Fault};
use crate::value::{Datum, Interval, Timestamp, Type, convert};

/// The longest text that may be made while a constant is tried.
const TRIAL_BYTES: usize = 64;

impl Expr {
    /// Whether it may fail in some row. It errs towards yes.
    pub fn can_fail(&self, known: Kinds<'_>) -> bool {
        let Expr::Call(op, operands) = self else { return false };
        if matches!(op, Op::OrNull | Op::Fails | Op::TrueOrFails) {
            return false;
        }
        if operands.iter().any(|operand| operand.can_fail(known)) {
            return true;
        }
        let kinds: Vec<Kind> = operands.iter().map(|operand| operand.kind(known)).collect();
        if is_total(op, operands, &kinds) {
            return false;
        }
        let is_constant = self.columns().chain(self.scalars()).next().is_none() && !self.calls_host();
        !is_constant || self.trial().is_err()
    }

    /// As [`Expr::can_fail`], for a condition, which also fails if its value is not true, false or null.
    pub fn can_fail_as_condition(&self, known: Kinds<'_>) -> bool {
        self.can_fail(known) || !matches!(self.kind(known), Kind::BOOL | Kind::Null)
    }

    /// Whether a condition is true of a row of nulls. It must call no host's function.
    pub fn holds_of_nulls(&self) -> bool {
        let scratch = Scratch::new(TRIAL_BYTES);
        let of_nulls = self.substitute(&mut |_| Expr::null());
        of_nulls.holds(&Scope { columns: &[], scalars: &[], scratch: &scratch }).unwrap_or(true)
    }

    /// The fault of an operation within it that no values of its operands' kinds could satisfy, as in `'a' - 1`.
    pub fn certain_fault(&self, known: Kinds<'_>) -> Option<Fault> {
        let Expr::Call(op, operands) = self else { return None };
        if let Some(fault) = operands.iter().find_map(|operand| operand.certain_fault(known)) {
            return Some(fault);
        }
        if !goes_by_type(op) {
            return None;
        }
        // Text is also tried as a time and as an interval, since it is read as one wherever one is needed.
        let [as_text, as_time, as_interval] = ["text", "2000-01-01", "1 day"].map(|text| {
            let samples = operands.iter().map(|operand| sample(operand, known, text));
            let fault = Expr::Call(op.clone(), samples.collect::<Option<_>>()?).trial().err()?;
            (fault.cause() == Cause::WrongType).then_some(fault)
        });
        as_time.and(as_interval).and(as_text)
    }

    /// The value of an expression that reads nothing, as a literal.
    pub fn folded(&self, most_bytes: usize) -> Result<Expr, Fault> {
        let scratch = Scratch::new(most_bytes);
        self.eval(&Scope { columns: &[], scalars: &[], scratch: &scratch }).map(Expr::literal)
    }

    /// A copy in which each part that reads nothing has been worked out, unless it fails or is long.
    pub(crate) fn with_constants_folded(&self, row_bytes: usize) -> Expr {
        let Expr::Call(op, operands) = self else { return self.clone() };
        let operands =
            Vec::from_iter(operands.iter().map(|operand| operand.with_constants_folded(row_bytes)));
        let is_constant = operands.iter().all(|operand| operand.as_literal().is_some());
        let call = Expr::Call(op.clone(), operands);
        if is_constant && !call.calls_host() {
            call.folded(TRIAL_BYTES.min(row_bytes)).unwrap_or(call)
        } else {
            call
        }
    }

    /// Evaluates a constant.
    fn trial(&self) -> Result<(), Fault> {
        self.folded(TRIAL_BYTES).map(drop)
    }
}

/// Whether an operation has a value for all operands of these kinds.
fn is_total(op: &Op, operands: &[Expr], kinds: &[Kind]) -> bool {
    use Function::*;
    let all_are = |wanted: fn(Kind) -> bool| kinds.iter().all(|kind| *kind == Kind::Null || wanted(*kind));
    let are_bools = all_are(|kind| kind == Kind::BOOL);
    let are_texts = all_are(|kind| kind == Kind::Of(Type::Text));
    let are_times = all_are(|kind| matches!(kind, Kind::Of(Type::Date | Type::Timestamp)));
    let are_numbers = all_are(Kind::is_number);
    match op {
        Op::Coalesce | Op::In | Op::Switch | Op::Compare(Comparison::Equal | Comparison::NotEqual) => true,
        Op::Apply(IsNull | IsDistinct | NullIf | TryCast(_) | Place(_) | Tuple) => true,
        Op::Compare(_) | Op::Between | Op::Apply(Least | Greatest) => {
            are_numbers || are_texts || are_times || are_bools || all_are(|kind| kind == Kind::INTERVAL)
        }
        Op::And | Op::Or | Op::Apply(Not) => are_bools,
        Op::Case => kinds.as_chunks().0.iter().all(|[test, _]| matches!(*test, Kind::BOOL | Kind::Null)),
        Op::Arithmetic(operators) => are_numbers && stays_in_floats(operators, operands, kinds),
        Op::Apply(Negate | Abs | Floor | Ceil) => kinds == [Kind::FLOAT],
        Op::Apply(Length | StartsWith | EndsWith | Contains | Matches(_, Some(_))) => are_texts,
        Op::Apply(Extract(_)) => are_times,
        Op::Apply(Cast(to)) => kinds[0] == Kind::Of(*to) || (*to == Type::Float && are_numbers),
        Op::Apply(Element) => matches!(kinds[1], Kind::INT | Kind::Of(Type::Text)),
        _ => false,
    }
}

/// Floats do not overflow, so their arithmetic fails only for a divisor of zero.
fn stays_in_floats(operators: &[Arithmetic], operands: &[Expr], kinds: &[Kind]) -> bool {
    let mut result = kinds[0];
    for (at, operator) in (1..).zip(operators) {
        result = result.combine(*operator, kinds[at]);
        if result != Kind::FLOAT || (operator.divides() && may_be_zero(&operands[at])) {
            return false;
        }
    }
    true
}

fn may_be_zero(divisor: &Expr) -> bool {
    let constant = |expr: &Expr| expr.as_literal().and_then(|constant| constant.as_float());
    match divisor {
        Expr::Call(Op::Apply(Function::NullIf), operands) => constant(&operands[1]) != Some(0.0),
        _ => constant(divisor).is_none_or(|divisor| divisor == 0.0),
    }
}

/// Whether an operation's complaints about types hold for every value of those types.
fn goes_by_type(op: &Op) -> bool {
    use Function::*;
    !matches!(op, Op::Apply(Hosted(_) | Raise | Cast(_) | ExtractNamed | Native(_) | Searches(..)))
}

/// A constant of an operand's kind, if that is a single type.
fn sample(operand: &Expr, known: Kinds<'_>, text: &str) -> Option<Expr> {
    let value = match operand.kind(known) {
        _ if operand.as_literal().is_some() => return Some(operand.clone()),
        Kind::Of(Type::Bool) => Datum::Bool(true),
        Kind::Of(Type::Int) => Datum::Int(1),
        Kind::Of(Type::Float) => Datum::Float(1.0),
        Kind::Of(Type::Text) => Datum::Text(text),
        Kind::INTERVAL => Datum::Interval(Interval::default()),
        Kind::Of(Type::Timestamp) => Datum::Timestamp(Timestamp::from_micros(0)?),
        Kind::Of(ty @ Type::Decimal(_)) => convert::losslessly(Datum::Int(0), ty)?,
        Kind::Of(Type::Date) => convert::losslessly(Datum::Text("2000-01-01"), Type::Date)?,
        _ => return None,
    };
    Some(Expr::literal(value))
}
