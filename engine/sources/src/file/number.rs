//! Numbers as people write them: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5` and `1'234.5`.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use tallyflow::{Decimal, Type, Value};

/// A number with more places than this was computed, not counted, so it is a float.
pub(super) const MOST_PLACES: usize = 6;

/// What comes before a number's places. The other one may group its digits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark {
    Point,
    Comma,
}

/// A number with a point and no groups, if the cell is a number with this mark.
pub(super) fn plain(cell: &str, mark: Mark) -> Option<Cow<'_, str>> {
    let (point, other) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    let unsigned = cell.strip_prefix(['-', '−']).unwrap_or(cell);
    let (whole, rest) = unsigned.split_at(unsigned.find([point, 'e', 'E']).unwrap_or(unsigned.len()));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    // `007` is a code, which would lose something as a number.
    if whole.len() > 1 && whole.starts_with('0') {
        return None;
    }
    let gap = whole.chars().find(|character| !character.is_ascii_digit());
    if let Some(gap) = gap {
        let groups = Vec::from_iter(whole.split(gap));
        let [first, middle @ .., last] = &groups[..] else { return None };
        let are_all = |length| middle.iter().all(|group| group.len() == length);
        let is_grouped = (gap == other || " \u{a0}\u{202f}'’".contains(gap))
            && groups.iter().all(|group| is_digits(group))
            && (1..=3).contains(&first.len())
            && last.len() == 3
            // India groups in twos above the thousands.
            && (are_all(3) || (gap == ',' && first.len() < 3 && are_all(2)));
        if !is_grouped || cell.parse::<Ipv4Addr>().is_ok() {
            return None;
        }
    }
    let rest_is_plain =
        rest.chars().skip(1).all(|character| matches!(character, '0'..='9' | 'e' | 'E' | '+' | '-'));
    let is_plain = gap.is_none() && !rest.starts_with(',') && !cell.starts_with('−');
    let number = match is_plain {
        true => Cow::Borrowed(cell),
        false => {
            let sign = if unsigned.len() < cell.len() { "-" } else { "" };
            let digits = whole.chars().filter(char::is_ascii_digit);
            Cow::Owned(format!("{sign}{}{}", String::from_iter(digits), rest.replace(',', ".")))
        }
    };
    (rest_is_plain && !rest.ends_with(',') && number.parse().is_ok_and(f64::is_finite)).then_some(number)
}

/// What some plain numbers have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Extent {
    /// The most digits before and after the point. A whole number past 64 bits has no places, where an int has `None`.
    whole: usize,
    places: Option<usize>,
    is_float: bool,
    /// Whether there is a whole number that a float would change.
    has_long_integer: bool,
}

impl Extent {
    pub fn see(&mut self, number: &str) {
        let (whole, places) =
            number.split_once('.').map_or((number, None), |(whole, places)| (whole, Some(places.len())));
        self.is_float |= number.contains(['e', 'E', 'I']) || places > Some(MOST_PLACES);
        self.whole = self.whole.max(whole.trim_start_matches('-').len());
        self.places = self.places.max(places.or(number.parse::<i64>().is_err().then_some(0)));
        self.has_long_integer |= is_long_integer(number);
    }

    /// The narrowest type that loses nothing of any of them.
    pub fn ty(self) -> Option<Type> {
        match self.places {
            _ if self.is_float => (!self.has_long_integer).then_some(Type::Float),
            Some(places) => (self.whole + places <= 38).then_some(Type::Decimal(places as u8)),
            None => Some(Type::Int),
        }
    }
}

fn is_long_integer(number: &str) -> bool {
    number.len() > f64::DIGITS as usize
        && !number.contains(['.', 'e', 'E'])
        && Decimal::parse(number).map(Value::Decimal) != number.parse().ok().map(Value::Float)
}

/// A plain number as a type, unless that is too narrow for it as it is written.
pub(super) fn value(number: &str, ty: Type) -> Option<Value> {
    match ty {
        Type::Int => number.parse().ok().map(Value::Int),
        Type::Decimal(scale) if !number.contains(['e', 'E']) => {
            let written = Decimal::parse(number)?;
            let units =
                written.units().checked_mul(10i128.pow(scale.checked_sub(written.scale())?.into()))?;
            Decimal::new(units, scale).map(Value::Decimal)
        }
        Type::Float if !is_long_integer(number) => number.parse().ok().map(Value::Float),
        _ => None,
    }
}

/// The units and the places of up to 18 digits, with no groups.
#[inline(always)]
pub(super) fn short(cell: &str, mark: Option<Mark>) -> Option<(i64, u8)> {
    let digits = cell.strip_prefix('-').unwrap_or(cell).as_bytes();
    if digits.len() > 18 || matches!(digits, [] | [.., b'.' | b','] | [b'0', b'0'..=b'9', ..]) {
        return None;
    }
    let (mut units, mut places) = (0i64, 0);
    for (at, byte) in digits.iter().enumerate() {
        match (byte, mark) {
            (b'0'..=b'9', _) => units = units * 10 + i64::from(byte - b'0'),
            (b'.', Some(Mark::Point)) | (b',', Some(Mark::Comma)) if places == 0 => {
                places = (digits.len() - at - 1) as u8
            }
            _ => return None,
        }
    }
    Some((if digits.len() < cell.len() { -units } else { units }, places))
}

#[inline(always)]
pub(super) fn short_decimal(cell: &str, mark: Option<Mark>, scale: u8) -> Option<Decimal> {
    let (units, places) = short(cell, mark)?;
    Decimal::new(i128::from(units) * i128::from(10i64.checked_pow(scale.checked_sub(places)?.into())?), scale)
}

/// A float that has a point, and so is no code and no long whole number.
#[inline]
pub(super) fn fraction(cell: &str) -> Option<f64> {
    let is_usual =
        matches!(cell.strip_prefix('-').unwrap_or(cell).as_bytes(), [b'0', b'.', ..] | [b'1'..=b'9', ..]);
    (is_usual && cell.contains('.')).then(|| cell.parse().ok().filter(|float: &f64| float.is_finite()))?
}
