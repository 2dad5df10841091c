//! `+ - * / %`. Ints stay ints and decimals stay exact, until a float or a division comes in.

use serde::{Deserialize, Serialize};

use super::TimeOp;
use crate::value::fault::Fault;
use crate::value::{Datum, Decimal, decimal};

/// An arithmetic operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the first names say it")]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    /// Always gives a float.
    Divide,
    Remainder,
    /// SQL's `/`. Two ints give an int, and otherwise it is the next.
    Quotient,
    /// Gives a decimal, unless either is a float.
    DecimalQuotient,
    /// Like the next two, it drops places from a decimal that would otherwise overflow.
    AddToFit,
    SubtractToFit,
    MultiplyToFit,
    /// One of the two is a time or an interval.
    Time(TimeOp),
}

impl Arithmetic {
    #[inline(always)]
    pub(super) fn apply(self, left: Datum<'_>, right: Datum<'_>) -> Result<Datum<'static>, Fault> {
        match (left, right) {
            (Datum::Null, _) | (_, Datum::Null) => Ok(Datum::Null),
            (Datum::Int(left), Datum::Int(right)) => self.ints(left, right),
            (Datum::Float(left), Datum::Float(right)) => self.floats(left, right),
            _ if let (Some(left), Some(right)) = (left.as_decimal(), right.as_decimal())
                && let Some(exact) = self.exactly(left, right) =>
            {
                Ok(Datum::Decimal(exact))
            }
            _ => self.mixed(left, right),
        }
    }

    /// A sum, a difference or a product that fits with all its places.
    #[inline(always)]
    fn exactly(self, left: Decimal, right: Decimal) -> Option<Decimal> {
        match self {
            Arithmetic::Add | Arithmetic::AddToFit => decimal::add(left, right),
            Arithmetic::Subtract | Arithmetic::SubtractToFit => decimal::add(left, decimal::negate(right)),
            Arithmetic::Multiply | Arithmetic::MultiplyToFit => decimal::multiply(left, right),
            _ => None,
        }
    }

    /// Whether a zero on the right is an error.
    pub fn divides(self) -> bool {
        use Arithmetic::*;
        matches!(self, Divide | Remainder | Quotient | DecimalQuotient)
    }

    fn symbol(self) -> &'static str {
        use Arithmetic::*;
        match self {
            Add | AddToFit => "+",
            Subtract | SubtractToFit => "-",
            Multiply | MultiplyToFit => "*",
            Divide | Quotient | DecimalQuotient => "/",
            Remainder => "%",
            Time(op) => op.symbol(),
        }
    }

    fn mixed(self, left: Datum<'_>, right: Datum<'_>) -> Result<Datum<'static>, Fault> {
        if let (Some(left), Some(right)) = (left.as_decimal(), right.as_decimal()) {
            return self.decimals(left, right);
        }
        if let Arithmetic::Time(op) = self {
            return op.apply(left, right);
        }
        let symbol = self.symbol();
        let float =
            |datum: Datum<'_>| datum.as_float().ok_or_else(|| Fault::wrong_type(symbol, "numbers", datum));
        self.floats(float(left)?, float(right)?)
    }

    #[inline]
    fn ints(self, left: i64, right: i64) -> Result<Datum<'static>, Fault> {
        let result = match self {
            Arithmetic::Add | Arithmetic::AddToFit => left.checked_add(right),
            Arithmetic::Subtract | Arithmetic::SubtractToFit => left.checked_sub(right),
            Arithmetic::Multiply | Arithmetic::MultiplyToFit => left.checked_mul(right),
            Arithmetic::DecimalQuotient | Arithmetic::Time(_) => {
                return self.decimals(left.into(), right.into());
            }
            _ if right == 0 => return Err(Fault::division_by_zero()),
            Arithmetic::Divide => return Ok(Datum::Float(decimal::divide(left.into(), right.into()))),
            Arithmetic::Remainder => Some(left.wrapping_rem(right)),
            Arithmetic::Quotient => left.checked_div(right),
        };
        checked_int(result)
    }

    fn decimals(self, left: Decimal, right: Decimal) -> Result<Datum<'static>, Fault> {
        checked_decimal(match self {
            Arithmetic::Add | Arithmetic::Subtract | Arithmetic::Multiply => self.exactly(left, right),
            Arithmetic::AddToFit => decimal::add_to_fit(left, right),
            Arithmetic::SubtractToFit => decimal::add_to_fit(left, decimal::negate(right)),
            Arithmetic::MultiplyToFit => decimal::multiply_to_fit(left, right),
            Arithmetic::Time(op) => return op.apply(Datum::Decimal(left), Datum::Decimal(right)),
            _ if right.units() == 0 => return Err(Fault::division_by_zero()),
            Arithmetic::Divide => return Ok(Datum::Float(decimal::divide(left, right))),
            Arithmetic::Remainder => decimal::remainder(left, right),
            Arithmetic::Quotient | Arithmetic::DecimalQuotient => decimal::divide_to_places(left, right),
        })
    }

    #[inline]
    fn floats(self, left: f64, right: f64) -> Result<Datum<'static>, Fault> {
        Ok(Datum::Float(match self {
            Arithmetic::Add | Arithmetic::AddToFit => left + right,
            Arithmetic::Subtract | Arithmetic::SubtractToFit => left - right,
            Arithmetic::Multiply | Arithmetic::MultiplyToFit => left * right,
            Arithmetic::Time(op) => return op.apply(Datum::Float(left), Datum::Float(right)),
            _ if right == 0.0 => return Err(Fault::division_by_zero()),
            Arithmetic::Divide | Arithmetic::Quotient | Arithmetic::DecimalQuotient => left / right,
            Arithmetic::Remainder => left % right,
        }))
    }
}

#[inline]
pub(super) fn checked_int(result: Option<i64>) -> Result<Datum<'static>, Fault> {
    result.map(Datum::Int).ok_or_else(|| Fault::overflow("a 64-bit int"))
}

#[inline]
pub(super) fn checked_decimal(result: Option<Decimal>) -> Result<Datum<'static>, Fault> {
    result.map(Datum::Decimal).ok_or_else(|| Fault::overflow("a decimal of 38 digits"))
}
