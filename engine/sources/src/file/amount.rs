//! Numbers with what people write around them: `$1,200.50`, `(30,00 €)`, `12.50-`, `+5` and `45.5%`.

use std::borrow::Cow;

use super::number::{self, Mark};

pub(super) const PERCENT: &str = "%";

/// Currencies that may touch their number.
const SIGNS: &[&str] = &[
    "$", "€", "£", "¥", "₹", "₩", "₽", "₺", "₪", "₫", "₴", "₦", "₱", "฿", "₡", "₲", "₵", "₸", "₼", "₾", "₿",
    "₭", "₮", "₨", "৳", "֏", "¢", "￥", "＄", "￡", "￦", "円", "元", "US$", "A$", "AU$", "C$", "CA$", "HK$",
    "MX$", "NT$", "NZ$", "R$", "S$", "CN¥", "JP¥", "zł", "Kč",
];
/// Currencies that are spelt in plain letters. They need a space, since `EUR100` may well be a code.
const WORDS: &[&str] = &["kr", "kr.", "Fr.", "Ft", "lei", "Rs", "Rs.", "Rp", "руб.", "грн"];
/// The codes of ISO 4217 for countries' currencies, in order. They too need a space.
const CODES: &[&str] = &[
    "AED", "AFN", "ALL", "AMD", "ANG", "AOA", "ARS", "AUD", "AWG", "AZN", "BAM", "BBD", "BDT", "BGN", "BHD",
    "BIF", "BMD", "BND", "BOB", "BRL", "BSD", "BTN", "BWP", "BYN", "BZD", "CAD", "CDF", "CHF", "CLP", "CNY",
    "COP", "CRC", "CUP", "CVE", "CZK", "DJF", "DKK", "DOP", "DZD", "EGP", "ERN", "ETB", "EUR", "FJD", "FKP",
    "GBP", "GEL", "GHS", "GIP", "GMD", "GNF", "GTQ", "GYD", "HKD", "HNL", "HRK", "HTG", "HUF", "IDR", "ILS",
    "INR", "IQD", "IRR", "ISK", "JMD", "JOD", "JPY", "KES", "KGS", "KHR", "KMF", "KPW", "KRW", "KWD", "KYD",
    "KZT", "LAK", "LBP", "LKR", "LRD", "LSL", "LYD", "MAD", "MDL", "MGA", "MKD", "MMK", "MNT", "MOP", "MRU",
    "MUR", "MVR", "MWK", "MXN", "MYR", "MZN", "NAD", "NGN", "NIO", "NOK", "NPR", "NZD", "OMR", "PAB", "PEN",
    "PGK", "PHP", "PKR", "PLN", "PYG", "QAR", "RON", "RSD", "RUB", "RWF", "SAR", "SBD", "SCR", "SDG", "SEK",
    "SGD", "SHP", "SLE", "SOS", "SRD", "SSP", "STN", "SVC", "SYP", "SZL", "THB", "TJS", "TMT", "TND", "TOP",
    "TRY", "TTD", "TWD", "TZS", "UAH", "UGX", "USD", "UYU", "UZS", "VES", "VND", "VUV", "WST", "XAF", "XCD",
    "XCG", "XOF", "XPF", "YER", "ZAR", "ZMW", "ZWG",
];
/// Those that are also words or names, as in `TOP 10` and `PHP 8.1`.
const WORDLIKE_CODES: &[&str] =
    &["ALL", "AMD", "BOB", "COP", "CRC", "CUP", "CVE", "GEL", "MOP", "PEN", "PHP", "SOS", "SVC", "TOP"];
const MINUSES: [char; 3] = ['-', '−', '–'];

/// A plus before so many digits is how a telephone number starts.
const TELEPHONE_DIGITS: usize = 7;

/// A number that has been read from a cell, with its unit.
#[derive(Debug, PartialEq)]
pub(super) struct Amount<'a> {
    /// The number, with a point, no groups, and no sign but a leading minus. A percentage is divided by 100.
    pub number: Cow<'a, str>,
    /// Its currency, or [`PERCENT`].
    pub unit: Option<&'static str>,
    /// Whether it is more likely to be a code, as `007`, `18+` and `+442079460000` are.
    pub is_code: bool,
}

impl Amount<'_> {
    /// The amount that a cell spells with this decimal mark.
    pub fn read(cell: &str, mark: Mark) -> Option<Amount<'_>> {
        let bare = match cell {
            "Infinity" | "inf" | "Inf" => Some("Infinity".into()),
            "-Infinity" | "-inf" | "-Inf" => Some("-Infinity".into()),
            _ => number::plain(cell, mark),
        };
        match bare {
            Some(number) => Some(Amount { is_code: has_leading_zero(&number), number, unit: None }),
            None => decorated(cell, mark),
        }
    }
}

/// Whether a cell is an amount with either decimal mark.
pub(super) fn is_amount(cell: &str) -> bool {
    Amount::read(cell, Mark::Point).is_some() || Amount::read(cell, Mark::Comma).is_some()
}

/// The currency of which this is the sign, the word or the code.
pub(super) fn currency(name: &str) -> Option<&'static str> {
    match CODES.binary_search(&name) {
        Ok(at) => Some(CODES[at]),
        Err(_) => SIGNS.iter().chain(WORDS).copied().find(|currency| *currency == name),
    }
}

/// Whether those who write this currency's sign mostly write a decimal point, so that `$1,200` has thousands.
pub(super) fn goes_with_point(currency: &str) -> bool {
    ["$", "US$", "A$", "AU$", "NZ$", "HK$", "S$", "£", "¥", "￥", "円", "₹", "₩"].contains(&currency)
}

/// Reads a number that has a sign, brackets or a unit around it.
fn decorated(cell: &str, mark: Mark) -> Option<Amount<'static>> {
    let (before, digits, after) = split(cell)?;
    let (signs_before, unit_before) = side(before)?;
    let (signs_after, unit_after) = side(after)?;
    let unit = match (unit_before, unit_after) {
        (Some(_), Some(_)) => return None,
        (unit, None) | (None, unit) => unit,
    };
    let unsigned = number::plain(digits, mark)?;
    let (whole, places) = unsigned.split_once('.').unwrap_or((&unsigned, ""));
    let (is_negative, is_code) = match (signs_before.as_str(), signs_after.as_str()) {
        ("", "") => (false, false),
        ("-", "") | ("", "-") | ("(", ")") => (true, false),
        // Cents show that it is money, and so they are not counted.
        ("+", "") if places.len() == 2 => (false, whole.len() >= TELEPHONE_DIGITS),
        ("+", "") => (false, whole.len() + places.len() >= TELEPHONE_DIGITS),
        ("", "+") => (false, places.is_empty()),
        _ => return None,
    };
    let is_code = match unit {
        None => is_code || has_leading_zero(&unsigned),
        Some(unit) => {
            let has_groups = digits.len() > unsigned.len();
            places.len() < 2 && !has_groups && WORDLIKE_CODES.contains(&unit)
        }
    };
    let unsigned = if unit == Some(PERCENT) { hundredth(&unsigned)? } else { unsigned.into_owned() };
    let number = if is_negative { format!("-{unsigned}") } else { unsigned };
    Some(Amount { number: number.into(), unit, is_code })
}

/// Splits a cell into what comes before its digits, the digits with their marks, and what comes after them.
fn split(cell: &str) -> Option<(&str, &str, &str)> {
    let is_digit = |character: char| character.is_ascii_digit();
    let Some(mut start) = cell.find(is_digit) else {
        // A spreadsheet's accounting format shows zero as `$ -`.
        let currency = cell.strip_suffix('-')?.trim_end();
        return SIGNS.contains(&currency).then_some((currency, "0", ""));
    };
    // As in `$.50`.
    if cell[..start].ends_with(['.', ',']) {
        start -= 1;
    }
    let end = cell.rfind(is_digit)? + 1;
    Some((&cell[..start], &cell[start..end], &cell[end..]))
}

/// The signs and brackets on one side of a number, and the unit there. It is `None` if there is anything else.
fn side(text: &str) -> Option<(String, Option<&'static str>)> {
    let is_sign = |character: char| "+()".contains(character) || MINUSES.contains(&character);
    let unit = match text.trim_matches(|character: char| is_sign(character) || character.is_whitespace()) {
        "" => None,
        PERCENT => Some(PERCENT),
        name if text.contains(char::is_whitespace) => Some(currency(name)?),
        name => Some(*SIGNS.iter().find(|sign| **sign == name)?),
    };
    let signs = String::from_iter(text.chars().filter(|character| is_sign(*character)));
    Some((signs.replace(MINUSES, "-"), unit))
}

fn has_leading_zero(number: &str) -> bool {
    matches!(number.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..])
}

/// Moves the point two places to the left, which is exact.
fn hundredth(unsigned: &str) -> Option<String> {
    if unsigned.contains(['e', 'E']) {
        return None;
    }
    let (whole, places) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let padded = format!("{whole:0>3}");
    let (whole, moved) = padded.split_at(padded.len() - 2);
    Some(format!("{whole}.{moved}{places}"))
}
