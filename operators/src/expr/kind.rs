//! What can be known of an expression's values before any row is seen.

use serde::{Deserialize, Serialize};

use super::{Arithmetic, TimeOp};
use crate::value::digits::MAX_DIGITS;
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

    /// Text.
    pub const TEXT: Kind = Kind::Of(Type::Text);
    /// Dates.
    pub const DATE: Kind = Kind::Of(Type::Date);
    /// Timestamps.
    pub const TIMESTAMP: Kind = Kind::Of(Type::Timestamp);
    /// Intervals.
    pub const INTERVAL: Kind = Kind::Of(Type::Interval);
    /// Lists and objects.
    pub const JSON: Kind = Kind::Of(Type::Json);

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
        !matches!(self, Kind::Number | Kind::Of(Type::Any | Type::Float | Type::Json | Type::Interval))
    }

    pub(super) fn numbers(self) -> Kind {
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
    pub fn combine(self, operator: Arithmetic, right: Kind) -> Kind {
        if let Arithmetic::Time(op) = operator {
            return self.combine_times(op, right);
        }
        let decimal = |scale: u8| Kind::Of(Type::Decimal(scale.min(MAX_DIGITS)));
        match (self.scale(), right.scale()) {
            _ if operator == Arithmetic::Divide || self == Kind::FLOAT || right == Kind::FLOAT => Kind::FLOAT,
            _ if operator == Arithmetic::DecimalQuotient => Kind::Number,
            _ if self == Kind::INT && right == Kind::INT => Kind::INT,
            _ if !matches!(
                operator,
                Arithmetic::Add | Arithmetic::Subtract | Arithmetic::Multiply | Arithmetic::Remainder
            ) =>
            {
                Kind::Number
            }
            (Some(left), Some(right)) if operator == Arithmetic::Multiply => decimal(left + right),
            (Some(left), Some(right)) => decimal(left.max(right)),
            _ => Kind::Number,
        }
    }

    fn combine_times(self, op: TimeOp, right: Kind) -> Kind {
        use TimeOp::*;
        match (op, self, right) {
            (Later | Earlier, ..) => Kind::TIMESTAMP,
            (Multiply | Divide, ..) | (Add | Subtract, Kind::INTERVAL, Kind::INTERVAL) => Kind::INTERVAL,
            (Add, Kind::INT, _) | (Add | Subtract, _, Kind::INT) => Kind::DATE,
            (Subtract, Kind::DATE, Kind::DATE) => Kind::INT,
            (Subtract, Kind::DATE | Kind::TIMESTAMP, Kind::DATE | Kind::TIMESTAMP) => Kind::INTERVAL,
            _ => Kind::ANY,
        }
    }

    /// The kind after rounding to a scale, which may not be known.
    pub(super) fn rounded(self, scale: Option<u8>) -> Kind {
        match self {
            Kind::Of(Type::Decimal(_)) => scale.map_or(Kind::Number, |scale| Kind::Of(Type::Decimal(scale))),
            _ => self.numbers(),
        }
    }
}
