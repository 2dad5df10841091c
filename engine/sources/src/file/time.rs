//! Dates and times as people write them: `2026/03/01`, `1.3.2026`, `03/01/26 9:30 PM` and `Sun, 1 Mar 2026`.

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use tallyflow::{Date, Timestamp};

/// The order of the day, the month and the year, where a date does not show it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Order {
    Dmy,
    Mdy,
    Ymd,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// What a cell says, before any time zone is applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Time {
    Date(Date),
    /// A time with no offset, as if it were in UTC.
    Local(Timestamp),
    Instant(Timestamp),
}

/// Reads a date or a time in ISO 8601.
#[inline]
pub(super) fn iso(cell: &str) -> Option<Time> {
    if cell.len() == 10 {
        return Date::parse(cell).map(Time::Date);
    }
    let timestamp = Timestamp::parse(cell)?;
    let has_offset = cell.bytes().skip(10).any(|byte| matches!(byte, b'Z' | b'z' | b'+' | b'-'));
    Some(if has_offset { Time::Instant(timestamp) } else { Time::Local(timestamp) })
}

/// Reads a date, perhaps with a time. An order that `is_guessed` is tried only on spellings that some people
/// use it in.
pub(super) fn read(cell: &str, order: Order, is_guessed: bool) -> Option<Time> {
    iso(cell).or_else(|| {
        let (date, clock) = split_at_clock(cell);
        assemble(calendar(date, order, is_guessed)?, clock)
    })
}

/// A date with nothing between its parts, such as `20260701`, `20260701 09:30` or `20260701T093000Z`.
/// Its year comes first, unless that makes no date and another order is given.
pub(super) fn compact(cell: &str, given: Option<Order>) -> Option<Time> {
    let (date, rest) = cell.split_at_checked(8)?;
    if !date.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let rest = rest.trim_start_matches(['T', ' ']);
    let clock = match rest.bytes().take_while(u8::is_ascii_digit).count() {
        6 => format!("{}:{}:{}", &rest[..2], &rest[2..4], &rest[4..]),
        4 => format!("{}:{}", &rest[..2], &rest[2..]),
        _ if rest == "UTC" => String::new(),
        _ => rest.into(),
    };
    let with = |year: &str, month: &str, day: &str| {
        let year = number(year, 4).filter(|year| *year >= 1_000)?;
        assemble((year, number(month, 2)?, number(day, 2)?), &clock)
    };
    with(&date[..4], &date[4..6], &date[6..]).or_else(|| match given? {
        Order::Dmy => with(&date[4..], &date[2..4], &date[..2]),
        Order::Mdy => with(&date[4..], &date[..2], &date[2..4]),
        Order::Ymd => None,
    })
}

/// The instant at which a zone's clocks show a time, and whether they show it exactly once. If they skip or
/// repeat it, it is read by the offset from before they changed.
pub(super) fn in_zone(local: Timestamp, zone: &TimeZone) -> Option<(Timestamp, bool)> {
    let clock = Offset::UTC.to_datetime(jiff::Timestamp::from_microsecond(local.micros()).ok()?);
    let (offset, is_certain) = match zone.to_ambiguous_timestamp(clock).offset() {
        AmbiguousOffset::Unambiguous { offset } => (offset, true),
        AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => (before, false),
    };
    Some((Timestamp::from_micros(local.micros() - i64::from(offset.seconds()) * 1_000_000)?, is_certain))
}

/// A cell's date, and its time of day if it has one.
fn split_at_clock(cell: &str) -> (&str, &str) {
    let Some(colon) = cell.find(':') else { return (cell.trim_end_matches(" UTC"), "") };
    let hour = cell[..colon].trim_end_matches(|digit: char| digit.is_ascii_digit()).len();
    let (date, clock) = cell.split_at(hour);
    (date.trim_end_matches([' ', ',', 'T']).trim_end_matches(" at"), clock)
}

fn assemble((year, month, day): (u16, u16, u16), clock: &str) -> Option<Time> {
    let clock = if clock.is_empty() { String::new() } else { iso_clock(clock)? };
    iso(&format!("{year:04}-{month:02}-{day:02}{clock}"))
}

/// Which of these names a word is, in full or from three letters up, counting from 1.
fn named(word: &str, names: &[&str]) -> Option<u16> {
    let is_start =
        |name: &&str| name.get(..word.len().max(3)).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(is_start).map(|at| at as u16 + 1)
}

fn number(word: &str, most_digits: usize) -> Option<u16> {
    let is_digits = word.len() <= most_digits && word.bytes().all(|byte| byte.is_ascii_digit());
    if is_digits { word.parse().ok() } else { None }
}

/// Reads the year, the month and the day of a date.
fn calendar(date: &str, order: Order, is_guessed: bool) -> Option<(u16, u16, u16)> {
    let mut words = date.split(['/', '.', '-', ' ', ',']).filter(|word| !word.is_empty()).peekable();
    // A weekday says nothing more, and is skipped.
    words.next_if(|word| named(word, &WEEKDAYS).is_some());
    let (Some(first), Some(second), Some(third), None) =
        (words.next(), words.next(), words.next(), words.next())
    else {
        return None;
    };
    let gap = date.chars().find(|character| !character.is_ascii_digit())?;
    let is_padded = first.len() == 2 && second.len() == 2;
    let [year, month, day] = match order {
        _ if named(first, &MONTHS).is_some() => [third, first, second],
        _ if named(second, &MONTHS).is_some() && first.len() == 4 && number(first, 4).is_some() => {
            [first, second, third]
        }
        _ if named(second, &MONTHS).is_some() => [third, second, first],
        _ if !"/.-".contains(gap) || date.matches(gap).count() != 2 || !date.ends_with(third) => return None,
        _ if first.len() == 4 => [first, second, third],
        // `1.2.26` is more often a version, and `1-2-26` a code.
        _ if is_guessed && third.len() == 2 && gap != '/' && !is_padded => return None,
        Order::Mdy if is_guessed && gap == '.' => return None,
        Order::Ymd if is_guessed && gap != '-' => return None,
        Order::Dmy => [third, second, first],
        Order::Mdy => [third, first, second],
        Order::Ymd => [first, second, third],
    };
    let year = match (year.len(), number(year, 4)?) {
        (4, year) => year,
        // As POSIX has it.
        (2, year) => year + if year < 69 { 2000 } else { 1900 },
        _ => return None,
    };
    let day = ["st", "nd", "rd", "th"].iter().find_map(|ending| day.strip_suffix(ending)).unwrap_or(day);
    let month = named(month, &MONTHS).or_else(|| number(month, 2))?;
    Some((year, month, number(day, 2)?))
}

/// Rewrites a time of day and its offset as they follow a date in ISO 8601.
fn iso_clock(clock: &str) -> Option<String> {
    let (hour, rest) = clock.split_once(':')?;
    let is_of_clock = |character: char| matches!(character, '0'..='9' | ':' | '.' | ',');
    let (minutes, rest) = rest.split_at(rest.len() - rest.trim_start_matches(is_of_clock).len());
    let hour = number(hour, 2)?;
    let rest = rest.trim_start().to_ascii_uppercase();
    let (hour, zone) = match (rest.strip_prefix("AM"), rest.strip_prefix("PM")) {
        (None, None) => (hour, &*rest),
        _ if hour > 12 => return None,
        (Some(zone), _) => (hour % 12, zone),
        (_, Some(zone)) => (hour % 12 + 12, zone),
    };
    Some(format!("T{hour:02}:{minutes}{}", iso_offset(zone.trim_start())))
}

/// The offset in `UTC`, `GMT+0100` or `+0100 CET`.
fn iso_offset(zone: &str) -> &str {
    if zone == "UTC" || zone == "GMT" {
        return "Z";
    }
    let zone = zone.trim_start_matches("UTC").trim_start_matches("GMT").trim_start();
    match zone.split_once(' ') {
        // A name after an offset adds nothing to it.
        Some((offset, name)) if name.bytes().all(|byte| byte.is_ascii_alphabetic()) => offset,
        _ => zone,
    }
}
