//! The count, sum and sum of squares of some numbers: all that `sum`, `avg` and `variance` need.

mod results;

use ethnum::U256;
use thin_vec::ThinVec;

use super::wide::Wide;
use crate::value::round::LEAST_EXPONENT;
use crate::value::{Datum, Packed, RowBuf};

/// An invertible accumulator over numbers of any mix of types. Its size does not depend on how many.
///
/// Each kind of number is kept apart, so that the type of a sum depends only on the values still in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Moments {
    count: i64,
    /// When squares are not kept, the sum of the ints, or of the units of the decimals if there is a `sole_scale`. Each term
    /// has 64 bits, so it cannot overflow before the count does.
    short: ShortSum,
    /// Set while all the values are decimals of this one scale, which then need no parts.
    sole_scale: Option<u8>,
    /// Sorted by kind, and none is empty.
    parts: ThinVec<KindMoments>,
}

/// An `i128` would otherwise align every group to 16 bytes, and pad it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(Rust, packed(8))]
struct ShortSum(i128);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum NumberKind {
    Int,
    Decimal(u8),
    Float,
    NegativeInfinity,
    Infinity,
    NaN,
}

/// The moments of the values of one kind.
#[derive(Clone, Debug, PartialEq)]
struct KindMoments {
    kind: NumberKind,
    count: i64,
    /// In units of the kind's scale.
    sum: Wide,
    squares: Wide,
}

impl NumberKind {
    /// The kinds that have no scale. Each is packed as its position here, and a decimal as its scale past them all.
    const PLAIN: [NumberKind; 5] = [
        NumberKind::Int,
        NumberKind::Float,
        NumberKind::NegativeInfinity,
        NumberKind::Infinity,
        NumberKind::NaN,
    ];

    fn code(self) -> usize {
        let plain = NumberKind::PLAIN.iter().position(|kind| *kind == self);
        plain.unwrap_or(NumberKind::PLAIN.len() + self.scale() as usize)
    }

    fn from_code(code: usize) -> NumberKind {
        match code.checked_sub(NumberKind::PLAIN.len()) {
            Some(scale) => NumberKind::Decimal(scale as u8),
            None => NumberKind::PLAIN[code],
        }
    }

    fn scale(self) -> u32 {
        if let NumberKind::Decimal(scale) = self { scale.into() } else { 0 }
    }
}

/// How much of the moments is kept. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Power {
    Count,
    Sum,
    Squares,
}

impl Moments {
    /// Adds (`diff` 1) or removes (-1) a value. `power` must be the same in every call.
    #[inline]
    pub fn take(&mut self, power: Power, value: Datum<'_>, diff: i64) {
        match power {
            Power::Count => self.count += diff,
            _ => self.update(value, diff, power == Power::Squares),
        }
    }

    /// Adds all the values of another.
    pub fn merge(&mut self, other: &Moments) {
        if other.count > 0 {
            self.add_short(other.sole_scale, other.short.0, other.count - other.count_of_parts());
        }
        for theirs in &other.parts {
            self.spill();
            self.count += theirs.count;
            let at = self.part(theirs.kind);
            let ours = &mut self.parts[at];
            ours.count += theirs.count;
            ours.sum.merge(&theirs.sum);
            ours.squares.merge(&theirs.squares);
        }
    }

    /// Appends values from which [`Moments::merge_packed`] can have it again.
    #[inline]
    pub fn pack(&self, packer: &mut RowBuf) {
        if self.sole_scale.is_some() {
            let mut in_parts = self.clone();
            in_parts.spill();
            return in_parts.pack(packer);
        }
        packer.push(Datum::Int(self.count));
        packer.push_wide(self.short.0);
        packer.push(Datum::Int(self.parts.len() as i64));
        for part in &self.parts {
            packer.push(Datum::Int(part.kind.code() as i64));
            packer.push(Datum::Int(part.count));
            part.sum.pack(packer);
            part.squares.pack(packer);
        }
    }

    /// Adds (`diff` 1) or removes (-1) all the values of one that was packed.
    #[inline]
    pub fn merge_packed(&mut self, values: &mut Packed<'_>, diff: i64) {
        self.spill();
        self.count += values.next_int() * diff;
        self.short.0 += values.next_wide() * i128::from(diff);
        for _ in 0..values.next_int() {
            let at = self.part(NumberKind::from_code(values.next_int() as usize));
            let part = &mut self.parts[at];
            part.count += values.next_int() * diff;
            part.sum.merge_packed(values, diff);
            part.squares.merge_packed(values, diff);
            if part.count == 0 {
                self.parts.remove(at);
            }
        }
    }

    #[inline]
    fn update(&mut self, number: Datum<'_>, diff: i64, squares: bool) {
        match number {
            Datum::Int(int) if !squares => self.add_short(None, i128::from(int) * i128::from(diff), diff),
            Datum::Decimal(decimal) if let Some(units) = decimal.short_units().filter(|_| !squares) => {
                self.add_short(Some(decimal.scale()), i128::from(units) * i128::from(diff), diff);
            }
            _ => self.update_part(number, diff, squares),
        }
    }

    /// Adds the sum of so many ints, or of short decimals with a scale.
    #[inline]
    fn add_short(&mut self, scale: Option<u8>, sum: i128, count: i64) {
        if self.count == 0 {
            self.sole_scale = scale;
        } else if scale != self.sole_scale {
            self.spill();
            if let Some(scale) = scale {
                self.count += count;
                return self.add_to_part(scale, sum, count);
            }
        }
        self.short.0 += sum;
        self.count += count;
        if self.count == 0 {
            self.sole_scale = None;
        }
    }

    /// Moves any decimals that have no part into one, since values of another kind are coming.
    #[inline]
    fn spill(&mut self) {
        if let Some(scale) = self.sole_scale.take() {
            let sum = std::mem::take(&mut self.short).0;
            self.add_to_part(scale, sum, self.count);
        }
    }

    fn add_to_part(&mut self, scale: u8, sum: i128, count: i64) {
        let at = self.part(NumberKind::Decimal(scale));
        let part = &mut self.parts[at];
        part.count += count;
        part.sum.add_short_terms(sum);
        if part.count == 0 {
            self.parts.remove(at);
        }
    }

    fn count_of_parts(&self) -> i64 {
        self.parts.iter().map(|part| part.count).sum()
    }

    /// The position of the part of this kind, which is made if need be.
    fn part(&mut self, kind: NumberKind) -> usize {
        match self.parts.binary_search_by_key(&kind, |part| part.kind) {
            Ok(at) => at,
            Err(at) => {
                self.parts.reserve_exact(1);
                self.parts.insert(
                    at,
                    KindMoments { kind, count: 0, sum: Wide::default(), squares: Wide::default() },
                );
                at
            }
        }
    }

    fn update_part(&mut self, number: Datum<'_>, diff: i64, squares: bool) {
        self.spill();
        self.count += diff;
        let (kind, mantissa, exponent) = split(number);
        let at = self.part(kind);
        let part = &mut self.parts[at];
        part.count += diff;
        let subtract = (mantissa < 0) != (diff < 0);
        part.sum.add(mantissa.unsigned_abs(), exponent, subtract);
        if squares {
            // The square may need 256 bits, so it goes in as two terms.
            let magnitude = U256::new(mantissa.unsigned_abs());
            let (high, low) = (magnitude * magnitude).into_words();
            part.squares.add(low, 2 * exponent, diff < 0);
            part.squares.add(high, 2 * exponent + 128, diff < 0);
        }
        if part.count == 0 {
            self.parts.remove(at);
        }
    }

    /// The bytes held outside the value itself.
    pub fn heap_size(&self) -> usize {
        let limbs = self.parts.iter().map(|part| part.sum.heap_size() + part.squares.heap_size());
        let header = if self.parts.capacity() > 0 { 2 * size_of::<usize>() } else { 0 };
        header + self.parts.capacity() * size_of::<KindMoments>() + limbs.sum::<usize>()
    }
}

/// A number's kind, and its value as `mantissa × 2^exponent` in units of that kind's scale.
fn split(number: Datum<'_>) -> (NumberKind, i128, i32) {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    match number {
        Datum::Int(int) => (NumberKind::Int, int.into(), 0),
        Datum::Decimal(decimal) => (NumberKind::Decimal(decimal.scale()), decimal.units(), 0),
        Datum::Float(f64::INFINITY) => (NumberKind::Infinity, 0, 0),
        Datum::Float(f64::NEG_INFINITY) => (NumberKind::NegativeInfinity, 0, 0),
        Datum::Float(float) if !float.is_nan() => {
            let bits = float.abs().to_bits();
            // A subnormal shares the least normal exponent, and lacks its leading bit.
            let above_least = (bits >> FRACTION_BITS).saturating_sub(1);
            let mantissa = i128::from(bits - (above_least << FRACTION_BITS));
            let signed = if float < 0.0 { -mantissa } else { mantissa };
            (NumberKind::Float, signed, LEAST_EXPONENT + above_least as i32)
        }
        // The plan lets only numbers reach a sum, so this is NaN itself.
        _ => (NumberKind::NaN, 0, 0),
    }
}
