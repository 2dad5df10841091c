//! What can be known of an expression's values before any row is seen.

use serde::{Deserialize, Serialize};

use super::math::rounded_scale;
use super::{Arithmetic, Expr, Function, Op};
use crate::value::decimal::MAX_DIGITS;
use crate::value::{Datum, Type};

/// A bound on the values that an expression gives when it does not fail. Null is always within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Only null.
    Null,
    /// Numbers of any type.
    Number,
    /// Values of one type, or of any if it is `Type::Any`.
    Of(Type),
}

/// The kinds of the columns and scalars that an expression can see.
#[derive(Clone, Copy)]
pub struct Kinds<'a> {
    /// By position in the row.
    pub columns: &'a [Kind],
    /// By position among the scalars.
    pub scalars: &'a [Kind],
}

/// What an operation's input must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Need {
    Numbers,
    Ints,
    Bools,
    Text,
}

impl Need {
    /// The values of a kind that meet it.
    pub fn narrow(self, kind: Kind) -> Kind {
        match self {
            _ if kind == Kind::Null => kind,
            Need::Numbers if kind.is_number() => kind,
            Need::Numbers => Kind::Number,
            Need::Ints => Kind::INT,
            Need::Bools => Kind::BOOL,
            Need::Text => Kind::Of(Type::Text),
        }
    }

    /// Whether all the values of a kind meet it.
    pub fn is_met_by(self, kind: Kind) -> bool {
        self.narrow(kind) == kind
    }

    pub(super) fn describe(self) -> &'static str {
        ["numbers", "ints", "true or false", "text"][self as usize]
    }
}

impl Kind {
    /// Nothing is known.
    pub const ANY: Kind = Kind::Of(Type::Any);
    /// Bools.
    pub const BOOL: Kind = Kind::Of(Type::Bool);
    /// Ints.
    pub const INT: Kind = Kind::Of(Type::Int);
    /// Floats.
    pub const FLOAT: Kind = Kind::Of(Type::Float);

    /// The kind of one value.
    pub fn of(value: Datum<'_>) -> Kind {
        if value.is_null() { Kind::Null } else { Kind::Of(value.type_of()) }
    }

    /// The type to show for a column of this kind.
    pub fn type_of(self) -> Type {
        if let Kind::Of(ty) = self { ty } else { Type::Any }
    }

    /// Whether every value is a number or null.
    pub fn is_number(self) -> bool {
        matches!(self, Kind::Null | Kind::Number | Kind::Of(Type::Int | Type::Float | Type::Decimal(_)))
    }

    /// Whether equal values are always identical, unlike `1` and `1.0`, or `0.0` and `-0.0`.
    pub fn has_one_form(self) -> bool {
        !matches!(self, Kind::Number | Kind::Of(Type::Any | Type::Float | Type::Json))
    }

    fn numbers(self) -> Kind {
        Need::Numbers.narrow(self)
    }

    /// The values of both.
    pub fn or(self, other: Kind) -> Kind {
        match (self, other) {
            (Kind::Null, kind) | (kind, Kind::Null) => kind,
            _ if self == other => self,
            _ if self.is_number() && other.is_number() => Kind::Number,
            _ => Kind::ANY,
        }
    }

    fn scale(self) -> Option<u8> {
        match self {
            Kind::INT => Some(0),
            Kind::Of(Type::Decimal(scale)) => Some(scale),
            _ => None,
        }
    }

    /// The kind of `self operator right`.
    pub(super) fn combine(self, operator: Arithmetic, right: Kind) -> Kind {
        let decimal = |scale: u8| Kind::Of(Type::Decimal(scale.min(MAX_DIGITS)));
        match (self.scale(), right.scale()) {
            _ if operator == Arithmetic::Divide || self == Kind::FLOAT || right == Kind::FLOAT => Kind::FLOAT,
            _ if self == Kind::INT && right == Kind::INT => Kind::INT,
            (Some(left), Some(right)) if operator == Arithmetic::Multiply => decimal(left + right),
            (Some(left), Some(right)) => decimal(left.max(right)),
            _ => Kind::Number,
        }
    }

    /// The kind after rounding to a scale, which may not be known.
    fn rounded(self, scale: Option<u8>) -> Kind {
        match self {
            Kind::Of(Type::Decimal(_)) => scale.map_or(Kind::Number, |scale| Kind::Of(Type::Decimal(scale))),
            _ => self.numbers(),
        }
    }
}

impl Expr {
    /// The kind of this expression's values.
    pub fn kind(&self, known: Kinds<'_>) -> Kind {
        let (op, operands) = match self {
            Expr::Column(at) => return known.columns[*at],
            Expr::Scalar(at) => return known.scalars[*at],
            Expr::Literal(row) => return Kind::of(row.get(0)),
            Expr::Call(op, operands) => (op, operands),
        };
        let first = || operands[0].kind(known);
        let any_of = |results: &mut dyn Iterator<Item = &Expr>| {
            results.fold(Kind::Null, |kind, result| kind.or(result.kind(known)))
        };
        let branches = |branches: &[Expr]| any_of(&mut branches.chunks(2).filter_map(<[Expr]>::last));
        use Function::*;
        match op {
            Op::And | Op::Or | Op::In | Op::Between | Op::Compare(_) | Op::Fails => Kind::BOOL,
            Op::Case => branches(operands),
            Op::Switch => branches(&operands[1..]),
            Op::Coalesce | Op::Apply(Least | Greatest) => any_of(&mut operands.iter()),
            Op::Arithmetic(operators) => (operators.iter().zip(&operands[1..]))
                .fold(first(), |left, (operator, right)| left.combine(*operator, right.kind(known))),
            Op::OrNull | Op::Apply(NullIf) => first(),
            Op::Apply(Negate | Abs) => first().numbers(),
            Op::Apply(Require(need, _)) => need.narrow(first()),
            Op::Apply(Sign | Floor | Ceil) => first().rounded(Some(0)),
            Op::Apply(Round) => first().rounded(match operands.get(1).map(Expr::as_literal) {
                None => Some(0),
                Some(Some(Datum::Int(places))) => Some(rounded_scale(places)),
                Some(_) => None,
            }),
            Op::Apply(Not | IsNull | IsDistinct | StartsWith | EndsWith | Contains | Matches(..)) => {
                Kind::BOOL
            }
            Op::Apply(Sqrt | Power | Exp | Ln | Log10) => Kind::FLOAT,
            Op::Apply(Length) => Kind::INT,
            Op::Apply(Lower | Upper | Trim | Substr | Replace | Concat | Append | SplitPart) => {
                Kind::Of(Type::Text)
            }
            Op::Apply(DateTrunc | Shift(_) | Clock(..)) => Kind::Of(Type::Timestamp),
            Op::Apply(TimeBucket(buckets)) => buckets.kind(first()),
            Op::Apply(LowerEdge) => first().combine(Arithmetic::Subtract, operands[1].kind(known)),
            Op::Apply(Extract(part)) => Kind::Of(part.type_of()),
            Op::Apply(ExtractNamed) => Kind::Number,
            Op::Apply(Cast(to) | TryCast(to)) => Kind::Of(*to),
            Op::Apply(Element | Hosted(_) | Place(_)) => Kind::ANY,
            Op::Apply(Raise) => Kind::Null,
        }
    }
}
