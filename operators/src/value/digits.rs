//! Numbers as decimal digits: the common ground of ints, decimals, floats and written numbers.

use std::cmp::Ordering;

use num_bigint::{BigInt, Sign};
use serde::{Deserialize, Serialize};

/// The most digits that a decimal holds, and so its greatest scale.
pub const MAX_DIGITS: u8 = 38;

/// The least number that has more digits than that.
pub(super) const SIGNIFICAND_LIMIT: u128 = 10u128.pow(MAX_DIGITS as u32);

/// The finite number `±significand × 10^exponent`.
///
/// The significand has at most 38 digits and no trailing zero, so equal numbers have equal fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digits {
    /// Whether the number is below zero.
    pub negative: bool,
    /// The digits.
    pub significand: u128,
    /// The power of ten of the last digit.
    pub exponent: i32,
}

/// What to do with digits that do not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// Refuse to lose any.
    Exact,
    /// To the nearest, with halves away from zero.
    Nearest,
    /// Towards negative infinity.
    Floor,
    /// Towards positive infinity.
    Ceiling,
}

/// Past any float or decimal, and small enough that sums of exponents cannot overflow.
const FARTHEST_EXPONENT: i64 = 1 << 29;

impl Digits {
    pub(super) fn new(negative: bool, mut significand: u128, mut exponent: i32) -> Self {
        if significand == 0 {
            return Digits { negative: false, significand, exponent: 0 };
        }
        while significand.is_multiple_of(10) {
            significand /= 10;
            exponent += 1;
        }
        Digits { negative, significand, exponent }
    }

    /// The shortest decimal that prints a float, or `None` if it is not finite.
    pub fn of_float(float: f64) -> Option<Self> {
        if !float.is_finite() {
            return None;
        }
        Digits::parse(zmij::Buffer::new().format_finite(float))
    }

    /// The digits by which a float is rounded to `places`: its first 15, unless the result keeps that many.
    ///
    /// The later ones are the noise of binary arithmetic, which makes `1.5 * 0.15` just under 0.225.
    pub fn of_float_to_round(float: f64, places: i32) -> Option<Self> {
        const TRUSTED: i32 = 15;
        let printed = Digits::of_float(float)?;
        let before_point = printed.count() + printed.exponent;
        if printed.count() <= TRUSTED || before_point + places >= TRUSTED {
            return Some(printed);
        }
        // The printed digits are themselves rounded, so they cannot say which way a half goes.
        if printed.count() == TRUSTED + 1 && printed.significand % 10 == 5 {
            return Digits::parse(&format!("{float:.14e}"));
        }
        Some(printed.rounded(TRUSTED - before_point, Rounding::Nearest))
    }

    /// Reads a number such as `-12.50` or `1e3`. `None` if it is not one, or has over 38 significant digits.
    pub fn parse(text: &str) -> Option<Self> {
        let negative = text.starts_with('-');
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (body, power) = match unsigned.split_once(['e', 'E']) {
            Some((body, power)) => (body, i64::from(power.parse::<i32>().ok()?)),
            None => (unsigned, 0),
        };
        let (whole, fraction) = body.split_once('.').unwrap_or((body, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let mut significand = 0u128;
        // Zeros are held back until another digit follows, so that trailing ones take no room.
        let mut zeros = 0u32;
        for byte in whole.bytes().chain(fraction.bytes()) {
            match byte {
                b'0' => zeros += u32::from(significand != 0),
                b'1'..=b'9' => {
                    let shifted = significand.checked_mul(power_of_ten(zeros + 1)?)?;
                    significand = shifted.checked_add(u128::from(byte - b'0'))?;
                    zeros = 0;
                }
                _ => return None,
            }
        }
        let exponent = power + i64::from(zeros) - fraction.len() as i64;
        let exponent = exponent.clamp(-FARTHEST_EXPONENT, FARTHEST_EXPONENT) as i32;
        (significand < SIGNIFICAND_LIMIT).then(|| Digits::new(negative, significand, exponent))
    }

    /// How many digits the significand has.
    pub fn count(self) -> i32 {
        self.significand.checked_ilog10().map_or(0, |log| log as i32 + 1)
    }

    /// The number times `10^places`, as an integer. `None` if it is too large, or not exact when it must be.
    pub fn shifted(self, places: i32, rounding: Rounding) -> Option<i128> {
        let exponent = self.exponent + places;
        let magnitude = if self.significand == 0 {
            0
        } else if exponent >= 0 {
            self.significand.checked_mul(power_of_ten(exponent as u32)?)?
        } else {
            // The last digit is not zero, so something is always cut off here.
            let unit = power_of_ten(exponent.unsigned_abs()).unwrap_or(u128::MAX);
            let away = match rounding {
                Rounding::Exact => return None,
                Rounding::Nearest => self.significand % unit >= unit / 2,
                Rounding::Floor => self.negative,
                Rounding::Ceiling => !self.negative,
            };
            self.significand / unit + u128::from(away)
        };
        let magnitude = i128::try_from(magnitude).ok()?;
        Some(if self.negative { -magnitude } else { magnitude })
    }

    /// The number rounded to `places` after the point, or before it if `places` is negative.
    pub fn rounded(self, places: i32, rounding: Rounding) -> Self {
        match self.shifted(places, rounding) {
            Some(units) => Digits::new(units < 0, units.unsigned_abs(), -places),
            None => self,
        }
    }

    /// The farthest number that is at most `step` from this one in that direction: the sum, if it has room.
    ///
    /// A sum of over 38 digits is rounded back towards this number. If there were room for only three, 100
    /// stepped by 1.5 would be 101, and stepped by -0.15 would be 99.9.
    pub fn stepped(self, step: Digits) -> Digits {
        let exponent = self.exponent.min(step.exponent);
        let units = |term: Digits| term.shifted(-exponent, Rounding::Exact);
        let small = units(self).zip(units(step)).and_then(|(units, step)| units.checked_add(step));
        if let Some(sum) = small.filter(|sum| sum.unsigned_abs() < SIGNIFICAND_LIMIT) {
            return Digits::new(sum < 0, sum.unsigned_abs(), exponent);
        }
        // The sum is too long, so it is worked out in full and then cut.
        let ten_to = |places: i32| BigInt::from(10).pow(places as u32);
        let big = |term: Digits| ten_to(term.exponent - exponent) * term.significand * term.signum();
        let sum = big(self) + big(step);
        let sum_digits = sum.magnitude().to_string().len() as i32;
        let spare = (sum_digits - i32::from(MAX_DIGITS)).max(0);
        let kept = &sum / ten_to(spare);
        let negative = sum.sign() == Sign::Minus;
        // Cutting digits off moves it towards zero, which may be further from the start.
        let overshot = negative != step.negative && &kept * ten_to(spare) != sum;
        let kept = u128::try_from(kept.magnitude()).expect("38 digits fit");
        Digits::new(negative, kept + u128::from(overshot), exponent + spare)
    }

    /// The number as an int, if it fits.
    pub fn to_int(self, rounding: Rounding) -> Option<i64> {
        self.shifted(0, rounding)?.try_into().ok()
    }

    /// The nearest float.
    pub fn to_float(self) -> f64 {
        let sign = if self.negative { "-" } else { "" };
        format!("{sign}{}e{}", self.significand, self.exponent).parse().expect("digits spell a float")
    }

    fn signum(self) -> i8 {
        if self.negative { -1 } else { i8::from(self.significand != 0) }
    }

    /// Orders numbers of one sign: by the place of the first digit, then by the digits from the left.
    fn magnitude(self) -> (i32, u128) {
        let padding = (i32::from(MAX_DIGITS) - self.count()) as u32;
        (self.exponent + self.count(), self.significand * 10u128.pow(padding))
    }
}

impl Ord for Digits {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_magnitude = self.magnitude().cmp(&other.magnitude());
        let within_sign = if self.negative { by_magnitude.reverse() } else { by_magnitude };
        self.signum().cmp(&other.signum()).then(within_sign)
    }
}

impl PartialOrd for Digits {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// `10^exponent`, if it fits.
#[inline]
pub fn power_of_ten(exponent: u32) -> Option<u128> {
    const POWERS: [u128; 39] = {
        let mut powers = [1; 39];
        let mut at = 1;
        while at < powers.len() {
            powers[at] = powers[at - 1] * 10;
            at += 1;
        }
        powers
    };
    POWERS.get(exponent as usize).copied()
}
