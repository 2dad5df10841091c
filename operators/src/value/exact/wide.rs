//! A binary fixed-point accumulator as wide as its terms need.
//!
//! A term is cut into 64-bit digits, and each is added to its own 128-bit limb, so nothing carries
//! until the total is read. Removing a term subtracts the same digits from the same limbs: a limb
//! returns to zero when its terms have left, and only the span still in use is kept.
//!
//! With decimal digits in place of 64-bit ones:
//!
//! ```text
//!              tens  ones  tenths
//! add 47          4     7
//! add 8.5         4    15       5     read as 55.5
//! remove 47             8       5
//! ```

use num_bigint::BigInt;
use smallvec::SmallVec;

use crate::value::round::{Dyadic, nearest};
use crate::value::{Datum, Packed, RowBuf};

const DIGIT: i32 = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Wide {
    /// The first limb counts units of `2^(64 × low)`.
    low: i32,
    limbs: SmallVec<[i128; 3]>,
}

impl Wide {
    /// Adds or subtracts `magnitude × 2^exponent`.
    pub fn add(&mut self, magnitude: u128, exponent: i32, subtract: bool) {
        let first = exponent.div_euclid(DIGIT);
        let shift = exponent.rem_euclid(DIGIT) as u32;
        // Once it is lined up with the limbs, a term spans at most three of them.
        let shifted = magnitude << shift;
        let digits = [shifted as u64, (shifted >> DIGIT) as u64, magnitude.unbounded_shr(128 - shift) as u64];
        for (place, digit) in (first..).zip(digits).filter(|(_, digit)| *digit != 0) {
            *self.limb(place) += if subtract { -i128::from(digit) } else { i128::from(digit) };
        }
        self.trim();
    }

    /// Adds the sum of some whole terms of one digit each.
    pub fn add_short_terms(&mut self, sum: i128) {
        *self.limb(0) += sum;
        self.trim();
    }

    /// Adds all the terms of another.
    pub fn merge(&mut self, other: &Wide) {
        for (place, limb) in (other.low..).zip(&other.limbs) {
            *self.limb(place) += limb;
        }
        self.trim();
    }

    /// Appends its place, the number of its limbs, and those.
    pub fn pack(&self, packer: &mut RowBuf) {
        packer.push(Datum::Int(self.low.into()));
        packer.push(Datum::Int(self.limbs.len() as i64));
        for limb in &self.limbs {
            packer.push_wide(*limb);
        }
    }

    /// Adds (`diff` 1) or removes (-1) all the terms of one that was packed.
    pub fn merge_packed(&mut self, values: &mut Packed<'_>, diff: i64) {
        let low = values.next_int() as i32;
        for place in low..low + values.next_int() as i32 {
            *self.limb(place) += values.next_wide() * i128::from(diff);
        }
        self.trim();
    }

    /// Drops the zero limbs at both ends.
    fn trim(&mut self) {
        while self.limbs.last() == Some(&0) {
            self.limbs.pop();
        }
        while self.limbs.first() == Some(&0) {
            self.limbs.remove(0);
            self.low += 1;
        }
        // Equal totals are then packed alike.
        if self.limbs.is_empty() {
            self.low = 0;
        }
    }

    /// The limb that counts units of `2^(64 × place)`, which is made if need be.
    fn limb(&mut self, place: i32) -> &mut i128 {
        if self.limbs.is_empty() {
            self.low = place;
        } else if place < self.low {
            self.limbs.insert_many(0, std::iter::repeat_n(0, (self.low - place) as usize));
            self.low = place;
        }
        let at = (place - self.low) as usize;
        if at >= self.limbs.len() {
            self.limbs.resize(at + 1, 0);
        }
        &mut self.limbs[at]
    }

    /// The total, if it is an integer that one limb holds.
    pub fn small_integer(&self) -> Option<i128> {
        match self.limbs[..] {
            [] => Some(0),
            [only] if self.low == 0 => Some(only),
            _ => None,
        }
    }

    /// The total, exactly.
    pub fn exact(&self) -> Dyadic {
        let mantissa = self.limbs.iter().rev().fold(BigInt::ZERO, |above, limb| (above << DIGIT) + limb);
        Dyadic { mantissa, exponent: self.low * DIGIT }
    }

    /// The float nearest to the total over `divisor`.
    pub fn over(&self, divisor: u64) -> f64 {
        let (sign, mut digits) = match self.carried(1) {
            Some(digits) => (1.0, digits),
            None => (-1.0, self.carried(-1).expect("a total is not negative with both signs")),
        };
        while digits.last() == Some(&0) {
            digits.pop();
        }
        let Some(top) = digits.last() else { return 0.0 };
        let zeros = top.leading_zeros();
        let exponent = (self.low + digits.len() as i32 - 2) * DIGIT;

        // The leading 128 bits lie in the top three digits. Of the rest, only whether any is set matters.
        let first = u128::from(digits.pop().unwrap_or(0));
        let second = u128::from(digits.pop().unwrap_or(0));
        let third = u128::from(digits.pop().unwrap_or(0)) << zeros;
        let leading = (first << DIGIT | second) << zeros;
        let mantissa = leading | third >> DIGIT;
        let inexact = third as u64 != 0 || digits.iter().any(|digit| *digit != 0);

        // Dividing 128 bits is slow, and a sum needs none.
        let quotient = if divisor == 1 { mantissa } else { mantissa / u128::from(divisor) };
        let remainder = mantissa - quotient * u128::from(divisor);
        sign * nearest(quotient, exponent - zeros as i32, inexact || remainder != 0)
    }

    /// The digits of `sign` times the total, least first, or `None` if that is negative.
    fn carried(&self, sign: i128) -> Option<SmallVec<[u64; 8]>> {
        let mut digits = SmallVec::new();
        let mut carry = 0;
        // The extra limb takes the last carry. After it, a negative total still carries -1.
        for limb in self.limbs.iter().chain(&[0]) {
            carry += sign * limb;
            digits.push(carry as u64);
            carry >>= DIGIT;
        }
        (carry == 0).then_some(digits)
    }

    pub fn heap_size(&self) -> usize {
        if self.limbs.spilled() { self.limbs.capacity() * size_of::<i128>() } else { 0 }
    }
}
