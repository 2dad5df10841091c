//! The from-scratch evaluator's values. They share no code with the engine's: every number is a fraction.

use std::cmp::Ordering;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{ToPrimitive, Zero};

#[derive(Clone, Debug, PartialEq)]
pub enum Val {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Units and scale.
    Dec(i128, u32),
    Text(String),
    /// Of text.
    List(Vec<String>),
}

/// An error's code.
pub type Outcome = Result<Val, &'static str>;

pub fn ten_to(exponent: i32) -> BigRational {
    BigRational::from(BigInt::from(10)).pow(exponent)
}

impl Val {
    pub fn from_engine(value: tallyflow::Value) -> Val {
        use tallyflow::Value::*;
        match value {
            Null => Val::Null,
            Bool(truth) => Val::Bool(truth),
            Int(int) => Val::Int(int),
            Float(float) => Val::Float(float),
            Decimal(decimal) => Val::Dec(decimal.units(), decimal.scale().into()),
            Text(text) => Val::Text(text),
            Json(list) => Val::List(list.deserialize().unwrap()),
            other => unreachable!("{other}"),
        }
    }

    pub fn to_engine(&self) -> tallyflow::Value {
        match self {
            Val::Null => tallyflow::Value::Null,
            Val::Bool(truth) => (*truth).into(),
            Val::Int(int) => (*int).into(),
            Val::Float(float) => (*float).into(),
            Val::Dec(units, scale) => tallyflow::Decimal::new(*units, *scale as u8).unwrap().into(),
            Val::Text(text) => text.as_str().into(),
            Val::List(_) => unreachable!("lists are only computed"),
        }
    }

    pub fn is_extreme(&self) -> bool {
        match self {
            Val::Int(int) => int.unsigned_abs() > 1 << 40,
            Val::Dec(digits, _) => digits.unsigned_abs() > 1 << 40,
            _ => false,
        }
    }

    pub fn is_null(&self) -> bool {
        *self == Val::Null
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Val::Int(_) | Val::Float(_) | Val::Dec(..))
    }

    /// The exact value of a finite number.
    pub fn fraction(&self) -> Option<BigRational> {
        match self {
            Val::Int(int) => Some(BigInt::from(*int).into()),
            Val::Float(float) => BigRational::from_float(*float),
            Val::Dec(units, scale) => Some(ten_to(-(*scale as i32)) * BigInt::from(*units)),
            _ => None,
        }
    }

    pub fn float(&self) -> f64 {
        if let Val::Float(float) = self { *float } else { self.fraction().unwrap().to_f64().unwrap() }
    }

    /// An exact result, as a decimal if it has a scale and otherwise as an int.
    pub fn exact(value: BigRational, scale: Option<u32>) -> Outcome {
        let units = (value * ten_to(scale.unwrap_or(0) as i32)).to_integer();
        let fits = match scale {
            None => units.to_i64().map(Val::Int),
            Some(scale) => units
                .to_i128()
                .filter(|units| units.unsigned_abs() < 10u128.pow(38) && scale <= 38)
                .map(|units| Val::Dec(units, scale)),
        };
        fits.ok_or("overflow")
    }

    pub fn scale(&self) -> Option<u32> {
        if let Val::Dec(_, scale) = self { Some(*scale) } else { None }
    }

    pub fn is_zero(&self) -> bool {
        self.fraction().is_some_and(|fraction| fraction.is_zero())
    }

    pub fn kind(&self) -> u8 {
        match self {
            Val::Bool(_) => 0,
            Val::Text(_) => 2,
            Val::List(_) => 3,
            Val::Null => 4,
            _ => 1,
        }
    }

    /// A float counts as the shortest decimal that prints it.
    pub fn as_printed(&self) -> (i8, BigRational) {
        let Val::Float(float) = self else { return (0, self.fraction().unwrap()) };
        if !float.is_finite() {
            return (if float.is_nan() { 2 } else { float.signum() as i8 }, BigRational::zero());
        }
        let printed = format!("{float:e}");
        let (digits, exponent) = printed.split_once('e').unwrap();
        let places = digits.split_once('.').map_or(0, |(_, places)| places.len() as i32);
        (
            0,
            ten_to(exponent.parse::<i32>().unwrap() - places)
                * digits.replace('.', "").parse::<BigInt>().unwrap(),
        )
    }

    /// The one comparator.
    pub fn compare(&self, other: &Val) -> Ordering {
        match (self, other) {
            _ if self == other => Ordering::Equal,
            (Val::Bool(left), Val::Bool(right)) => left.cmp(right),
            (Val::Int(left), Val::Int(right)) => left.cmp(right),
            (Val::Text(left), Val::Text(right)) => left.cmp(right),
            (Val::List(left), Val::List(right)) => left.cmp(right),
            _ if self.is_number() && other.is_number() => self.as_printed().cmp(&other.as_printed()),
            _ => self.kind().cmp(&other.kind()),
        }
    }

    /// Tells equal values apart. The contract leaves open which of them is shown, so this follows the engine.
    pub fn form(&self) -> (u8, u32) {
        match self {
            Val::Float(float) => (1, (float.is_sign_negative() && !float.is_nan()).into()),
            Val::Dec(units, scale) => (
                2 + u8::from(i32::try_from(*units).is_err()) + u8::from(i64::try_from(*units).is_err()),
                *scale,
            ),
            _ => (0, 0),
        }
    }
}

pub fn compare_all(left: &[Val], right: &[Val]) -> Ordering {
    left.iter()
        .zip(right)
        .map(|(left, right)| left.compare(right))
        .find(|order| order.is_ne())
        .unwrap_or(Ordering::Equal)
}
