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

    /// Those, if they fit an int.
    #[inline]
    pub(crate) fn short_units(self) -> Option<i64> {
        self.units().try_into().ok()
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

/// Likewise, in the usual case that both have at most 18 digits and their scales are near.
#[inline]
fn aligned_if_short(left: Decimal, right: Decimal) -> Option<(i128, i128, u8)> {
    let scale = left.scale.max(right.scale);
    let raise = |decimal: Decimal| {
        let factor = i64::try_from(power_of_ten((scale - decimal.scale).into())?).ok()?;
        Some(i128::from(decimal.short_units()?) * i128::from(factor))
    };
    Some((raise(left)?, raise(right)?, scale))
}

#[inline]
fn narrowed(units: I256, scale: u8) -> Option<Decimal> {
    Decimal::new(units.try_into().ok()?, scale)
}

/// The sum at the greater scale, if it fits.
#[inline]
pub fn add(left: Decimal, right: Decimal) -> Option<Decimal> {
    if let Some((left, right, scale)) = aligned_if_short(left, right) {
        return Decimal::new(left + right, scale);
    }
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
    let product = match (left.short_units(), right.short_units()) {
        (Some(left), Some(right)) => i128::from(left) * i128::from(right),
        _ => left.units().checked_mul(right.units)?,
    };
    Decimal::new(product, left.scale + right.scale)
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

/// The quotient with as many places as PostgreSQL gives it, which is at least 16 significant digits, or with as many of
/// those as fit. The divisor must not be zero.
pub fn divide_to_places(dividend: Decimal, divisor: Decimal) -> Option<Decimal> {
    const SIGNIFICANT_DIGITS: i32 = 16;
    let (our_weight, our_group) = leading_group(dividend);
    let (their_weight, their_group) = leading_group(divisor);
    let weight = our_weight - their_weight - i32::from(our_group <= their_group);
    let wanted = (SIGNIFICANT_DIGITS - 4 * weight).max(dividend.scale.max(divisor.scale).into());
    let most_whole_digits = (whole_digits(dividend) - whole_digits(divisor) + 1).max(0);
    let scale = wanted.min(i32::from(MAX_DIGITS) - most_whole_digits).max(0);

    let shift = scale + i32::from(divisor.scale) - i32::from(dividend.scale);
    let raised = |decimal: Decimal, places: i32| I256::new(decimal.units).checked_mul(ten_to(places.max(0)));
    narrowed(nearest_quotient(raised(dividend, shift)?, raised(divisor, -shift)?), scale as u8)
}

/// How many digits come before the point. It is negative if zeros follow the point.
fn whole_digits(decimal: Decimal) -> i32 {
    let digits = decimal.units().unsigned_abs().checked_ilog10().map_or(0, |log| log as i32 + 1);
    digits - i32::from(decimal.scale)
}

/// In base 10,000, in which PostgreSQL reckons, the place of the first digit and that digit.
fn leading_group(decimal: Decimal) -> (i32, I256) {
    if decimal.units() == 0 {
        return (0, I256::ZERO);
    }
    let weight = (whole_digits(decimal) - 1).div_euclid(4);
    let places = 4 * weight + i32::from(decimal.scale);
    (weight, I256::new(decimal.units().abs()) * ten_to((-places).max(0)) / ten_to(places.max(0)))
}

fn ten_to(exponent: i32) -> I256 {
    I256::new(10).saturating_pow(exponent.unsigned_abs())
}

/// Halves go away from zero.
fn nearest_quotient(dividend: I256, divisor: I256) -> I256 {
    let is_half_or_more = (dividend % divisor).abs() * 2 >= divisor.abs();
    dividend / divisor + if is_half_or_more { dividend.signum() * divisor.signum() } else { I256::ZERO }
}

/// The quotient without its fraction. The divisor must not be zero.
pub fn divide_to_whole(dividend: Decimal, divisor: Decimal) -> Option<Decimal> {
    let (dividend, divisor, _) = aligned(dividend, divisor);
    narrowed(dividend / divisor, 0)
}

/// The sum, with as many of its places as fit.
pub fn add_to_fit(left: Decimal, right: Decimal) -> Option<Decimal> {
    let (left, right, scale) = aligned(left, right);
    fitted(left + right, scale)
}

/// The product, with as many of its places as fit.
pub fn multiply_to_fit(left: Decimal, right: Decimal) -> Option<Decimal> {
    fitted(I256::new(left.units) * I256::new(right.units), left.scale + right.scale)
}

fn fitted(units: I256, scale: u8) -> Option<Decimal> {
    let without = |dropped: u8| narrowed(nearest_quotient(units, ten_to(dropped.into())), scale - dropped);
    narrowed(units, scale).or_else(|| (scale.saturating_sub(MAX_DIGITS)..=scale).find_map(without))
}

impl Ord for Decimal {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if let Some((left, right, _)) = aligned_if_short(*self, *other) {
            return left.cmp(&right);
        }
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
