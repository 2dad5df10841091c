//! Numbers as people write them: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5` and `1'234.5`.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use tallyflow::{Decimal, Type};

/// A number with more places than this was computed, not counted, so it is a float.
pub(super) const MOST_PLACES: usize = 6;

/// The decimal mark. Whichever it is, the other may group the digits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark {
    Point,
    Comma,
}

/// Rewrites a cell as a plain number, which has a point and no groups, if it is a number with this mark.
pub(super) fn plain(cell: &str, mark: Mark) -> Option<Cow<'_, str>> {
    let (point, other) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    let unsigned = cell.strip_prefix(['-', '−']).unwrap_or(cell);
    let (whole, rest) = unsigned.split_at(unsigned.find([point, 'e', 'E']).unwrap_or(unsigned.len()));
    let gap = whole.chars().find(|character| !character.is_ascii_digit());
    if let Some(gap) = gap {
        let is_separator = gap == other || " \u{a0}\u{202f}'’".contains(gap);
        if !is_separator || !is_grouped(whole, gap) || cell.parse::<Ipv4Addr>().is_ok() {
            return None;
        }
    }
    let rest_is_plain =
        rest.chars().skip(1).all(|character| matches!(character, '0'..='9' | 'e' | 'E' | '+' | '-'));
    let is_plain = gap.is_none() && !rest.starts_with(',') && !cell.starts_with('−');
    let number = if is_plain {
        Cow::Borrowed(cell)
    } else {
        let sign = if unsigned.len() < cell.len() { "-" } else { "" };
        let digits = whole.chars().filter(char::is_ascii_digit);
        Cow::Owned(format!("{sign}{}{}", String::from_iter(digits), rest.replace(',', ".")))
    };
    let is_number = rest_is_plain && !rest.ends_with(',') && number.parse().is_ok_and(f64::is_finite);
    is_number.then_some(number)
}

/// Whether `gap` splits the whole part of a number into groups of digits, as in `1,234,567`.
fn is_grouped(whole: &str, gap: char) -> bool {
    // No float has this many, and a long cell could have millions.
    const MOST_GROUPS: usize = 200;
    let groups = Vec::from_iter(whole.splitn(MOST_GROUPS, gap));
    let [first, middle @ .., last] = &groups[..] else { return false };
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let are_all = |length| middle.iter().all(|group| group.len() == length);
    groups.iter().all(|group| is_digits(group))
    && (1..=3).contains(&first.len())
    && !first.starts_with('0')
    && last.len() == 3
    // India groups in twos above the thousands.
    && (are_all(3) || (gap == ',' && first.len() < 3 && are_all(2)))
}

/// How many digits a column's plain numbers need, which decides the column's type.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Extent {
    /// The most digits before the point, once any exponent is worked out.
    whole: usize,
    /// The most after it. A whole number past 64 bits has no places, where an int has `None`.
    places: Option<usize>,
    /// Whether one has an exponent, or is infinite.
    pub has_exponent: bool,
    /// Whether a whole number has more digits than a float keeps.
    has_long_integer: bool,
    /// Whether any other number has.
    pub has_long_fraction: bool,
}

impl Extent {
    pub fn observe(&mut self, number: &str) {
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let (whole, places) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        // An infinity counts as more digits than any decimal has.
        let exponent = if number.ends_with("Infinity") { None } else { exponent.parse::<i16>().ok() };
        let exponent = isize::from(exponent.unwrap_or(i16::MAX));

        self.has_exponent |= number.contains(['e', 'E', 'I']);
        let whole_digits = whole.trim_start_matches(['-', '0']).len().saturating_add_signed(exponent);
        self.whole = self.whole.max(whole_digits);
        if number.parse::<i64>().is_err() {
            self.places = self.places.max(Some(places.len().saturating_add_signed(-exponent)));
        }
        if float_loses_digits(number) {
            self.has_long_integer |= is_integer(number);
            self.has_long_fraction |= !is_integer(number);
        }
    }

    /// The narrowest type that loses nothing of any of them. Failing that, or if `is_float_wanted`, a fraction
    /// may become the nearest float. A whole number is never rounded.
    pub fn ty(self, is_float_wanted: bool) -> Option<Type> {
        let Some(places) = self.places else { return Some(Type::Int) };
        let decimal = (self.whole + places <= 38).then_some(Type::Decimal(places as u8));
        if self.has_long_integer {
            decimal
        } else if self.has_long_fraction {
            if is_float_wanted { Some(Type::Float) } else { decimal.or(Some(Type::Float)) }
        } else if self.has_exponent || places > MOST_PLACES {
            Some(Type::Float)
        } else {
            decimal
        }
    }
}

pub(super) fn is_integer(number: &str) -> bool {
    !number.contains(['.', 'e', 'E'])
}

/// Whether the float that is nearest to a plain number prints as another number.
pub(super) fn float_loses_digits(number: &str) -> bool {
    if number.len() <= f64::DIGITS as usize {
        return false;
    }
    let Ok(float) = number.parse::<f64>() else { return true };
    let digits = significant_digits(number);
    if digits == significant_digits(&format!("{float:e}")) {
        return false;
    }
    // A program may print a float with more digits than it needs, as C's `%.18e` does.
    let places = digits.len().saturating_sub(1).min(100);
    !(number.contains(['e', 'E']) && digits == significant_digits(&format!("{float:.places$e}")))
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    mantissa.replace(['-', '.'], "").trim_matches('0').into()
}

/// Parses a plain number as a decimal of this scale, unless it is written with more places.
pub(super) fn decimal(number: &str, scale: u8) -> Option<Decimal> {
    let written = Decimal::parse(number)?;
    let added_places = scale.checked_sub(written.scale())?;
    let units = written.units().checked_mul(10i128.pow(added_places.into()))?;
    Decimal::new(units, scale)
}

/// Parses up to 18 digits with no groups, into units and places: `12.50` is `(1250, 2)`.
#[inline(always)]
pub(super) fn short(cell: &str, mark: Option<Mark>) -> Option<(i64, u8)> {
    let digits = cell.strip_prefix('-').unwrap_or(cell).as_bytes();
    if digits.len() > 18 || matches!(digits, [] | [.., b'.' | b','] | [b'0', b'0'..=b'9', ..]) {
        return None;
    }
    let mut units = 0i64;
    let mut places = 0;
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

/// Turns what [`short`] gave into a decimal of at least as many places.
#[inline(always)]
pub(super) fn rescaled(units: i64, places: u8, scale: u8) -> Option<Decimal> {
    let added_places = scale.checked_sub(places)?;
    let factor = 10i64.checked_pow(added_places.into())?;
    Decimal::new(i128::from(units) * i128::from(factor), scale)
}

/// Parses a float that has a point, and so is no code and no long whole number. Unless `may_round` is set,
/// the float must keep every digit.
#[inline]
pub(super) fn fraction(cell: &str, may_round: bool) -> Option<f64> {
    let is_usual =
        matches!(cell.strip_prefix('-').unwrap_or(cell).as_bytes(), [b'0', b'.', ..] | [b'1'..=b'9', ..]);
    if !is_usual || !cell.contains('.') {
        return None;
    }
    let float = cell.parse().ok().filter(|float: &f64| float.is_finite())?;
    // A float keeps any 15 digits. Most longer ones were printed from a float, in its shortest form.
    let is_short = cell.len() <= f64::DIGITS as usize + 1;
    (may_round || is_short || zmij::Buffer::new().format_finite(float) == cell).then_some(float)
}
