//! Exact decimals of up to 38 digits, and their arithmetic.

use std::cmp::Ordering;
use std::fmt;

use ethnum::I256;

use super::digits::{Digits, MAX_DIGITS, Rounding, SIGNIFICAND_LIMIT, power_of_ten};
use super::round::quotient;

/// An exact decimal number of up to 38 digits. Decimals compare by value: `1.0` equals `1.00`.
///
/// ```
/// # use tallyflow_operators::value::Decimal;
/// let price = Decimal::parse("12.50").unwrap();
/// assert_eq!((price.units(), price.scale()), (1250, 2));
/// assert_eq!(Decimal::new(125, 1), Some(price));
/// ```
#[derive(Clone, Copy)]
// An `i128` would otherwise align every datum to 16 bytes.
#[repr(Rust, packed(8))]
pub struct Decimal {
    units: i128,
    scale: u8,
}

impl Decimal {
    /// The number `units / 10^scale`, or `None` if it needs more than 38 digits.
    #[inline]
    pub fn new(units: i128, scale: u8) -> Option<Self> {
        (units.unsigned_abs() < SIGNIFICAND_LIMIT && scale <= MAX_DIGITS).then_some(Decimal { units, scale })
    }

    /// Reads a number such as `12.50`, whose scale is the number of digits after its point.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = Digits::parse(text)?;
        let scale = match text.split_once('.') {
            _ if text.contains(['e', 'E']) => digits.exponent.min(0).unsigned_abs() as usize,
            Some((_, fraction)) => fraction.len(),
            None => 0,
        };
        digits.to_decimal(scale.try_into().ok()?, Rounding::Exact)
    }

    /// The digits, without the point: 1250 for `12.50`.
    #[inline]
    pub fn units(self) -> i128 {
        self.units
    }

    /// How many of the digits follow the point.
    #[inline]
    pub fn scale(self) -> u8 {
        self.scale
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        divide(self, Decimal::from(1))
    }
}

impl From<i64> for Decimal {
    #[inline]
    fn from(int: i64) -> Self {
        Decimal { units: int.into(), scale: 0 }
    }
}

impl From<Decimal> for Digits {
    fn from(decimal: Decimal) -> Self {
        Digits::new(decimal.units() < 0, decimal.units().unsigned_abs(), -i32::from(decimal.scale()))
    }
}

impl Digits {
    /// The number as a decimal of this scale, if it fits.
    pub fn to_decimal(self, scale: u8, rounding: Rounding) -> Option<Decimal> {
        Decimal::new(self.shifted(scale.into(), rounding)?, scale)
    }
}

/// The units of both at the greater scale, and that scale.
#[inline]
fn aligned(left: Decimal, right: Decimal) -> (I256, I256, u8) {
    let scale = left.scale.max(right.scale);
    let raise = |decimal: Decimal| match scale - decimal.scale {
        0 => I256::new(decimal.units),
        places => {
            I256::new(decimal.units) * I256::from(power_of_ten(places.into()).expect("scales are small"))
        }
    };
    (raise(left), raise(right), scale)
}

#[inline]
fn narrowed(units: I256, scale: u8) -> Option<Decimal> {
    Decimal::new(units.try_into().ok()?, scale)
}

/// The sum at the greater scale, if it fits.
#[inline]
pub fn add(left: Decimal, right: Decimal) -> Option<Decimal> {
    let (left, right, scale) = aligned(left, right);
    narrowed(left + right, scale)
}

/// The same digits with the other sign.
#[inline]
pub fn negate(decimal: Decimal) -> Decimal {
    Decimal { units: -decimal.units, scale: decimal.scale }
}

/// The product at the sum of the scales, if it fits.
#[inline]
pub fn multiply(left: Decimal, right: Decimal) -> Option<Decimal> {
    Decimal::new(left.units().checked_mul(right.units)?, left.scale + right.scale)
}

/// The remainder, with the dividend's sign. The divisor must not be zero.
pub fn remainder(dividend: Decimal, divisor: Decimal) -> Option<Decimal> {
    let (dividend, divisor, scale) = aligned(dividend, divisor);
    narrowed(dividend % divisor, scale)
}

/// The true quotient, rounded once: `0.3 / 0.1` is 3. The divisor must not be zero.
pub fn divide(dividend: Decimal, divisor: Decimal) -> f64 {
    let (dividend, divisor, _) = aligned(dividend, divisor);
    quotient(dividend, divisor)
}

impl Ord for Decimal {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let (left, right, _) = aligned(*self, *other);
        left.cmp(&right)
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = usize::from(self.scale);
        let digits = format!("{:0width$}", self.units().unsigned_abs(), width = scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let sign = if self.units() < 0 { "-" } else { "" };
        let point = if scale > 0 { "." } else { "" };
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
