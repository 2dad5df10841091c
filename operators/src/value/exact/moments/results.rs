//! The results that moments give, each rounded once.

use ethnum::I256;
use num_bigint::{BigInt, BigUint};

use super::{KindMoments, Moments, NumberKind};
use crate::value::digits::power_of_ten;
use crate::value::exact::wide::Wide;
use crate::value::fault::Fault;
use crate::value::round::{Dyadic, quotient};
use crate::value::{Datum, Decimal, decimal};

impl Moments {
    /// How many values there are.
    #[inline]
    pub fn count(&self) -> i64 {
        self.count
    }

    /// The sum: a float if any value is one, else a decimal if any is, else an int.
    #[inline]
    pub fn sum(&self) -> Result<Datum<'static>, Fault> {
        if self.count == 0 {
            return Ok(Datum::Null);
        }
        let total = || self.small_total().or_else(|| self.large_total());
        match self.widest() {
            NumberKind::Int => {
                let int = total().and_then(|total| total.try_into().ok());
                int.map(Datum::Int).ok_or_else(|| Fault::overflow("a 64-bit int"))
            }
            NumberKind::Decimal(scale) => {
                let decimal = total().and_then(|units| Decimal::new(units, scale));
                decimal.map(Datum::Decimal).ok_or_else(|| Fault::overflow("a decimal of 38 digits"))
            }
            _ => Ok(Datum::Float(self.sum_over(1))),
        }
    }

    /// The mean.
    #[inline]
    pub fn mean(&self) -> Datum<'static> {
        if self.count == 0 { Datum::Null } else { Datum::Float(self.sum_over(self.count as u64)) }
    }

    /// The mean as a decimal, as SQL has it. It is a float if any value is one, or if their sum fits no decimal.
    pub fn decimal_mean(&self) -> Datum<'static> {
        let sum = match self.widest() {
            NumberKind::Int => {
                self.small_total().or_else(|| self.large_total()).and_then(|total| Decimal::new(total, 0))
            }
            _ => self.sum().ok().and_then(Datum::as_decimal),
        };
        let sum = sum.filter(|_| self.count > 0);
        let mean = sum.and_then(|sum| decimal::divide_to_places(sum, self.count.into()));
        mean.map_or_else(|| self.mean(), Datum::Decimal)
    }

    /// The variance of a `sample` or of a population, or with `root` the standard deviation.
    pub fn variance(&self, sample: bool, root: bool) -> Datum<'static> {
        let degrees = self.count - i64::from(sample);
        if degrees <= 0 {
            return Datum::Null;
        }
        if self.non_finite().is_some() {
            return Datum::Float(f64::NAN);
        }
        // The variance is (n Σx² - (Σx)²) / (n × degrees). Both terms are exact, so subtracting loses nothing.
        let sum = self.scaled_sum();
        let squares = self.scaled(2, |part| &part.squares);
        let spread = &squares * &BigInt::from(self.count).into() - &sum * &sum;
        let divisor = ten_to(2 * self.scale()) * self.count as u64 * degrees as u64;
        Datum::Float(if root { spread.root_over(&divisor) } else { spread.over(&divisor) })
    }

    #[inline]
    fn widest(&self) -> NumberKind {
        let short = self.sole_scale.map_or(NumberKind::Int, NumberKind::Decimal);
        self.parts.last().map_or(short, |part| part.kind)
    }

    #[inline]
    fn scale(&self) -> u32 {
        self.parts.iter().map(|part| part.kind.scale()).max().unwrap_or(self.sole_scale.map_or(0, u32::from))
    }

    /// The float nearest to the sum over `divisor`. Only the last of its cases needs big integers for the sum.
    #[inline]
    fn sum_over(&self, divisor: u64) -> f64 {
        match (&self.parts[..], self.small_total()) {
            ([], _) if self.sole_scale.is_none() => quotient(self.short.0.into(), divisor.into()),
            (_, Some(total)) => {
                let unit = power_of_ten(self.scale()).expect("scales are small");
                quotient(total.into(), I256::from(unit) * I256::from(divisor))
            }
            ([only], _) if only.kind == NumberKind::Float && self.short.0 == 0 => only.sum.over(divisor),
            _ => {
                self.non_finite().unwrap_or_else(|| self.scaled_sum().over(&(ten_to(self.scale()) * divisor)))
            }
        }
    }

    /// The sum in units of the scale, in the usual case of one exact type and no giant values.
    #[inline]
    fn small_total(&self) -> Option<i128> {
        match &self.parts[..] {
            [] => Some(self.short.0),
            [only] if only.kind < NumberKind::Float && self.short.0 == 0 => only.sum.small_integer(),
            _ => None,
        }
    }

    /// The sum of ints and decimals in units of the scale, if it fits.
    fn large_total(&self) -> Option<i128> {
        self.scaled_sum().in_units_of(0).try_into().ok()
    }

    /// What NaN and the infinities make of the sum, if there are any.
    fn non_finite(&self) -> Option<f64> {
        let values = self.parts.iter().filter_map(|part| match part.kind {
            NumberKind::NegativeInfinity => Some(f64::NEG_INFINITY),
            NumberKind::Infinity => Some(f64::INFINITY),
            NumberKind::NaN => Some(f64::NAN),
            _ => None,
        });
        values.reduce(|sum, value| sum + value)
    }

    /// The exact sum of the finite values, in units of the greatest scale. There must be no `sole_scale`.
    fn scaled_sum(&self) -> Dyadic {
        let ints = BigInt::from(self.short.0) * BigInt::from(ten_to(self.scale()));
        self.scaled(1, |part| &part.sum) + ints.into()
    }

    /// Adds up one field of the parts, which holds `power`th powers, in units of the greatest scale.
    fn scaled(&self, power: u32, field: impl Fn(&KindMoments) -> &Wide) -> Dyadic {
        let terms = self.parts.iter().map(|part| match self.scale() - part.kind.scale() {
            0 => field(part).exact(),
            places => &field(part).exact() * &BigInt::from(ten_to(power * places)).into(),
        });
        terms.reduce(|sum, term| sum + term).unwrap_or_default()
    }
}

fn ten_to(exponent: u32) -> BigUint {
    BigUint::from(10u8).pow(exponent)
}

#[cfg(test)]
mod tests {
    use num_rational::BigRational;
    use num_traits::ToPrimitive;

    use super::*;
    use crate::testing::decimal;
    use crate::value::RowBuf;

    fn moments(numbers: &[Datum<'_>], squares: bool) -> Moments {
        let mut moments = Moments::default();
        numbers.iter().for_each(|number| moments.update(*number, 1, squares));
        moments
    }

    fn random_float(rng: &mut fastrand::Rng, around: i32) -> f64 {
        libm::scalbn((rng.i64(..) >> rng.u32(11..64)) as f64, (around + rng.i32(-70..70)).min(970))
    }

    fn rational(number: Datum<'_>) -> BigRational {
        match (number, number.as_decimal()) {
            (Datum::Float(float), _) => BigRational::from_float(float).unwrap(),
            (_, exact) => {
                BigRational::new(exact.unwrap().units().into(), ten_to(exact.unwrap().scale().into()).into())
            }
        }
    }

    #[test]
    fn float_sums_are_the_true_sum_rounded_once_whatever_came_and_went() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let around = rng.i32(-1150..1000);
            let kept: Vec<f64> = (0..rng.usize(1..12)).map(|_| random_float(&mut rng, around)).collect();
            let passing = Datum::Float(f64::from_bits(rng.u64(..)));
            let mut sum = moments(&[passing], false);
            kept.iter().for_each(|float| sum.update(Datum::Float(*float), 1, false));
            sum.update(passing, -1, false);
            let exact: BigRational = kept.iter().map(|float| rational(Datum::Float(*float))).sum();
            assert_eq!(sum.sum().unwrap(), Datum::Float(exact.to_f64().unwrap()), "{kept:?}");
        }
    }

    #[test]
    fn mean_variance_and_deviation_are_the_exact_values_rounded_once() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..400 {
            let (around, kinds) = (rng.i32(-600..300), rng.u8(0..3)..=2);
            let numbers: Vec<_> = (0..rng.usize(2..6))
                .map(|_| match rng.u8(kinds.clone()) {
                    0 => Datum::Int(rng.i64(..) >> rng.u32(0..64)),
                    1 => {
                        Datum::Decimal(Decimal::new(rng.i128(..) >> rng.u32(2..128), rng.u8(0..39)).unwrap())
                    }
                    _ => Datum::Float(random_float(&mut rng, around)),
                })
                .collect();
            let count = BigInt::from(numbers.len());
            let mean = numbers.iter().map(|number| rational(*number)).sum::<BigRational>() / &count;
            let variance = numbers.iter().map(|n| (rational(*n) - &mean).pow(2)).sum::<BigRational>()
                / (count - BigInt::from(1));
            assert_eq!(moments(&numbers, false).mean(), Datum::Float(mean.to_f64().unwrap()), "{numbers:?}");
            let held = moments(&numbers, true);
            assert_eq!(held.variance(true, false), Datum::Float(variance.to_f64().unwrap()), "{numbers:?}");

            let root = held.variance(true, true).as_float().unwrap();
            let halfway =
                |next| (rational(Datum::Float(root)) + rational(Datum::Float(next))) / BigInt::from(2);
            assert!(halfway(root.next_down().max(0.0)).pow(2) <= variance, "{numbers:?}");
            assert!(variance <= halfway(root.next_up()).pow(2), "{numbers:?}");
        }
    }

    #[test]
    fn packed_moments_merge_and_unmerge_as_their_values_do() {
        let ours = [Datum::Int(-7), Datum::Float(1e300), decimal("2.50")];
        let theirs = [Datum::Int(i64::MIN), Datum::Int(i64::MIN), Datum::Float(f64::NAN), decimal("-0.125")];
        for squares in [false, true] {
            let mut packer = RowBuf::default();
            moments(&theirs, squares).pack(&mut packer);
            let mut sum = moments(&ours, squares);
            sum.merge_packed(&mut packer.values(), 1);
            assert_eq!(sum, moments(&[&ours[..], &theirs].concat(), squares));
            sum.merge_packed(&mut packer.values(), -1);
            assert_eq!(sum, moments(&ours, squares));
        }
    }

    #[test]
    fn a_sum_takes_the_type_of_the_values_still_in_it() {
        let leaving = [Datum::Float(f64::NAN), Datum::Float(0.5), decimal("0.125"), decimal("2.50")];
        let mut sum = moments(&leaving, false);
        sum.update(Datum::Int(1), 1, false);
        for (number, before) in leaving.into_iter().zip(["NaN", "4.125", "3.625", "3.50"]) {
            assert_eq!(sum.sum().unwrap().to_string(), before);
            sum.update(number, -1, false);
        }
        assert_eq!(sum.sum().unwrap().to_string(), "1");
        sum.update(Datum::Int(1), -1, false);
        assert_eq!(sum, Moments::default());
    }

    #[test]
    fn a_decimal_sum_fails_only_while_its_total_is_out_of_range() {
        let most = decimal("99999999999999999999999999999999999999");
        let mut sum = moments(&[most, most, most], false);
        assert!(sum.sum().is_err());
        sum.update(most, -1, false);
        sum.update(most, -1, false);
        assert_eq!(sum.sum().unwrap(), most);
    }
}
