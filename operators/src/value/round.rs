//! Rounds exact quotients and square roots to the nearest float, with ties to even.

use std::ops::{Add, Mul, Sub};

use ethnum::I256;
use num_bigint::{BigInt, BigUint, Sign};

/// Floats hold every integer up to this one.
pub(super) const EXACT_FLOAT_LIMIT: u64 = 1 << f64::MANTISSA_DIGITS;

/// The power of two of the smallest float.
pub(super) const LEAST_EXPONENT: i32 = -1074;

/// The float nearest to `mantissa × 2^exponent`, or to a number just above that if `inexact`.
/// An inexact mantissa must have more bits than a float keeps.
pub(super) fn nearest(mantissa: u128, exponent: i32, inexact: bool) -> f64 {
    let bits = (u128::BITS - mantissa.leading_zeros()) as i32;
    let spare = bits - f64::MANTISSA_DIGITS as i32;
    // A subnormal float keeps fewer bits: none below the least exponent.
    let dropped = spare.max(LEAST_EXPONENT - exponent).max(0) as u32;
    let kept = mantissa.unbounded_shr(dropped);
    let rest = mantissa - kept.unbounded_shl(dropped);
    // Half of the last bit that is kept. Without one, nothing was dropped, or far less than a half.
    let half = dropped.checked_sub(1).and_then(|bit| 1u128.checked_shl(bit));
    let round_up = half.is_some_and(|half| {
        let tie_goes_up = inexact || kept % 2 == 1;
        rest > half || (rest == half && tie_goes_up)
    });
    let rounded = kept as u64 + u64::from(round_up);
    libm::scalbn(rounded as f64, exponent + dropped as i32)
}

/// The quotient of two integers. The divisor must not be zero.
#[inline]
pub(super) fn quotient(dividend: I256, divisor: I256) -> f64 {
    let small = |int: I256| i64::try_from(int).ok().filter(|int| int.unsigned_abs() <= EXACT_FLOAT_LIMIT);
    match (small(dividend), small(divisor)) {
        (Some(0), _) => 0.0,
        // Both are exact as floats, so the processor's division rounds only once.
        (Some(dividend), Some(divisor)) => dividend as f64 / divisor as f64,
        _ => large_quotient(dividend, divisor),
    }
}

fn large_quotient(dividend: I256, divisor: I256) -> f64 {
    let big = |int: I256| BigInt::from_signed_bytes_le(&int.to_le_bytes());
    Dyadic::from(big(dividend * divisor.signum())).over(big(divisor).magnitude())
}

/// The exact number `mantissa × 2^exponent`.
#[derive(Clone, Debug, Default)]
pub(super) struct Dyadic {
    pub mantissa: BigInt,
    pub exponent: i32,
}

impl Dyadic {
    /// The float nearest to this over `divisor`.
    pub fn over(&self, divisor: &BigUint) -> f64 {
        let (quotient, exponent, inexact) = self.divide(divisor);
        let magnitude = nearest(quotient, exponent, inexact);
        if self.mantissa.sign() == Sign::Minus { -magnitude } else { magnitude }
    }

    /// The float nearest to the square root of this over `divisor`. This must not be negative.
    pub fn root_over(&self, divisor: &BigUint) -> f64 {
        let (quotient, exponent, inexact) = self.divide(divisor);
        let root = quotient.isqrt();
        nearest(root, exponent / 2, inexact || root * root != quotient)
    }

    /// The number as a count of `2^exponent`, which must be no more than its own unit.
    pub fn in_units_of(self, exponent: i32) -> BigInt {
        self.mantissa << (self.exponent - exponent)
    }

    /// The leading 120 to 122 bits of the quotient's magnitude, their even exponent, and whether more follow.
    fn divide(&self, divisor: &BigUint) -> (u128, i32, bool) {
        let magnitude = self.mantissa.magnitude();
        let mut shift = 120 + divisor.bits() as i32 - magnitude.bits() as i32;
        // A square root halves the exponent, so it must be even.
        shift += (self.exponent - shift) & 1;
        let dividend = magnitude << shift.max(0);
        let divisor = divisor << (-shift).max(0);
        let quotient = &dividend / &divisor;
        let inexact = &quotient * divisor != dividend;
        (quotient.try_into().expect("the shift leaves at most 122 bits"), self.exponent - shift, inexact)
    }
}

impl From<BigInt> for Dyadic {
    fn from(mantissa: BigInt) -> Self {
        Dyadic { mantissa, exponent: 0 }
    }
}

impl Add for Dyadic {
    type Output = Dyadic;

    fn add(self, other: Dyadic) -> Dyadic {
        let exponent = self.exponent.min(other.exponent);
        Dyadic { mantissa: self.in_units_of(exponent) + other.in_units_of(exponent), exponent }
    }
}

impl Sub for Dyadic {
    type Output = Dyadic;

    fn sub(self, other: Dyadic) -> Dyadic {
        self + Dyadic { mantissa: -other.mantissa, ..other }
    }
}

impl Mul for &Dyadic {
    type Output = Dyadic;

    fn mul(self, other: &Dyadic) -> Dyadic {
        Dyadic { mantissa: &self.mantissa * &other.mantissa, exponent: self.exponent + other.exponent }
    }
}
