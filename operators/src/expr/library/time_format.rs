//! Writes and reads times by PostgreSQL's templates, such as `Dy DD Mon YYYY HH24:MI`.

use jiff::civil::{ISOWeekDate, Weekday};

use crate::expr::calendar::calendar_date;
use crate::value::fault::Fault;
use crate::value::time::MONTHS;
use crate::value::time::{DAY, HOUR, MINUTE, SECOND, clock_at, micros_of};
use crate::value::{Interval, Timestamp};

const DAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Each pattern, before any that it starts with, and how many digits it has. One with none is a word.
const PATTERNS: [(&str, usize); 38] = [
    ("HH24", 2),
    ("HH12", 2),
    ("HH", 2),
    ("MI", 2),
    ("SSSS", 1),
    ("SS", 2),
    ("MS", 3),
    ("US", 6),
    ("FF1", 1),
    ("FF2", 2),
    ("FF3", 3),
    ("FF4", 4),
    ("FF5", 5),
    ("FF6", 6),
    ("YYYY", 4),
    ("YY", 2),
    ("IYYY", 4),
    ("IW", 2),
    ("ID", 1),
    ("MONTH", 0),
    ("MON", 0),
    ("MM", 2),
    ("DAY", 0),
    ("DY", 0),
    ("DDD", 3),
    ("DD", 2),
    ("D", 1),
    ("WW", 2),
    ("W", 1),
    ("Q", 1),
    ("CC", 2),
    ("J", 1),
    ("AM", 0),
    ("PM", 0),
    ("TZH", 0),
    ("TZM", 0),
    ("TZ", 0),
    ("OF", 0),
];

enum Piece<'t> {
    Text(&'t str),
    Field(Field<'t>),
}

struct Field<'t> {
    pattern: &'static str,
    digits: usize,
    /// The pattern in the template's own case, which a word takes.
    written: &'t str,
    /// Whether it lacks `FM` before it.
    is_padded: bool,
    /// The `th` after it, if it has one.
    ordinal: Option<&'t str>,
}

/// The text after a prefix in any case, and that prefix as it is written.
fn after<'t>(text: &'t str, prefix: &str) -> Option<(&'t str, &'t str)> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix))
}

/// How the patterns start that PostgreSQL has and this lacks.
const UNSUPPORTED: [&str; 11] = ["TM", "RM", "FX", "BC", "AD", "A.M.", "P.M.", "A.D.", "B.C.", "Y", "I"];

fn pieces(mut template: &str) -> Result<Vec<Piece<'_>>, Fault> {
    let whole = template;
    let mut pieces = Vec::new();
    while let Some(first) = template.chars().next() {
        let unpadded = after(template, "FM").map(|(_, rest)| rest);
        let start = unpadded.unwrap_or(template);
        let found = PATTERNS
            .into_iter()
            .find_map(|(pattern, digits)| Some((pattern, digits, after(start, pattern)?)));
        if let Some((pattern, digits, (written, rest))) = found {
            let ordinal = after(rest, "th").filter(|_| digits > 0);
            template = ordinal.map_or(rest, |(_, rest)| rest);
            let ordinal = ordinal.map(|(suffix, _)| suffix);
            pieces.push(Piece::Field(Field {
                pattern,
                digits,
                written,
                is_padded: unpadded.is_none(),
                ordinal,
            }));
            continue;
        }
        if UNSUPPORTED.iter().any(|pattern| after(start, pattern).is_some()) {
            return Err(Fault::invalid(format!(
                "the template `{whole:.60}` has a pattern that is not supported, at `{start:.8}`; put plain text in double quotes"
            )));
        }
        let (text, rest) = match template.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => template.split_at(first.len_utf8()),
        };
        pieces.push(Piece::Text(text));
        template = rest;
    }
    Ok(pieces)
}

impl Field<'_> {
    fn number(&self, number: i64) -> String {
        let is_fraction = self.unit_of_fraction().is_some();
        let width = if self.is_padded || is_fraction { self.digits + usize::from(number < 0) } else { 0 };
        let suffix = match (self.ordinal, number % 100, number % 10) {
            (None, ..) => "",
            (_, 11..=13, _) => "th",
            (_, _, 1) => "st",
            (_, _, 2) => "nd",
            (_, _, 3) => "rd",
            _ => "th",
        };
        format!(
            "{number:0width$}{}",
            if self.ordinal == Some("TH") { suffix.to_uppercase() } else { suffix.into() }
        )
    }

    fn word(&self, word: &str, width: usize) -> String {
        let word = match self.written.as_bytes() {
            [b'a'..=b'z', ..] => word.to_lowercase(),
            [_, b'A'..=b'Z', ..] => word.to_uppercase(),
            _ => word.into(),
        };
        format!("{word:0$}", if self.is_padded { width } else { 0 })
    }

    /// Its number, if it is a field of the clock, in so many microseconds.
    fn of_clock(&self, micros: i64) -> Option<i64> {
        Some(match self.pattern {
            "HH24" => micros / HOUR,
            "HH12" | "HH" => (micros / HOUR + 11) % 12 + 1,
            "MI" => micros / MINUTE % 60,
            "SS" => micros / SECOND % 60,
            "SSSS" => micros / SECOND,
            _ => micros % SECOND / self.unit_of_fraction()?,
        })
    }

    /// The microseconds in its last digit, if it is a fraction of a second.
    fn unit_of_fraction(&self) -> Option<i64> {
        let is_fraction = matches!(self.pattern, "MS" | "US") || self.pattern.starts_with("FF");
        is_fraction.then(|| SECOND / 10i64.pow(self.digits as u32))
    }

    fn of_time(&self, time: Timestamp) -> String {
        let clock = clock_at(time);
        let month = MONTHS[clock.month() as usize - 1];
        let day = DAYS[clock.weekday().to_sunday_zero_offset() as usize];
        self.number(match self.pattern {
            "MONTH" => return self.word(month, 9),
            "MON" => return self.word(&month[..3], 0),
            "DAY" => return self.word(day, 9),
            "DY" => return self.word(&day[..3], 0),
            "AM" | "PM" => return self.word(if clock.hour() < 12 { "AM" } else { "PM" }, 0),
            "TZ" => return self.word("UTC", 0),
            "TZH" | "OF" => return "+00".into(),
            "TZM" => return "00".into(),
            "YYYY" => clock.year().into(),
            "YY" => (clock.year() % 100).into(),
            "CC" => ((clock.year() + 99) / 100).into(),
            "IYYY" => clock.date().iso_week_date().year().into(),
            "IW" => clock.date().iso_week_date().week().into(),
            "ID" => clock.weekday().to_monday_one_offset().into(),
            "Q" => ((clock.month() + 2) / 3).into(),
            "MM" => clock.month().into(),
            "WW" => ((clock.day_of_year() + 6) / 7).into(),
            "W" => ((clock.day() + 6) / 7).into(),
            "DDD" => clock.day_of_year().into(),
            "DD" => clock.day().into(),
            "D" => clock.weekday().to_sunday_one_offset().into(),
            "J" => i64::from(time.date().days()) + JULIAN_DAY_OF_1970,
            _ => self.of_clock(time.micros().rem_euclid(DAY)).expect("every other field is the clock's"),
        })
    }
}

const JULIAN_DAY_OF_1970: i64 = 2_440_588;

pub(super) fn write(time: Timestamp, template: &str) -> Result<String, Fault> {
    Ok(String::from_iter(pieces(template)?.iter().map(|piece| match piece {
        Piece::Text(text) => text.to_string(),
        Piece::Field(field) => field.of_time(time),
    })))
}

pub(super) fn write_interval(length: Interval, template: &str) -> Result<String, Fault> {
    let mut text = String::new();
    for piece in pieces(template)? {
        match piece {
            Piece::Text(piece) => text += piece,
            Piece::Field(field) => {
                let number = match field.pattern {
                    "YYYY" | "YY" => Some((length.months() / 12).into()),
                    "MM" => Some((length.months() % 12).into()),
                    "DD" => Some(length.days().into()),
                    _ => field.of_clock(length.micros()),
                };
                let lacks = || Fault::invalid(format!("an interval has no `{}`", field.written));
                text += &field.number(number.ok_or_else(lacks)?);
            }
        }
    }
    Ok(text)
}

/// What some text has said of a time so far.
#[derive(Default)]
struct Reading {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    /// The ISO week, and the day in it.
    week: Option<i64>,
    weekday: Option<i64>,
    hour: i64,
    /// Whether the hour is one of twelve, and after noon.
    is_afternoon: Option<bool>,
    micros: i64,
    /// How far its clock is ahead of UTC, and whether it is behind.
    offset: i64,
    is_west: bool,
}

pub(super) fn read(text: &str, template: &str) -> Result<Timestamp, Fault> {
    let pieces = pieces(template)?;
    let mut reading = Reading::default();
    let mut rest = text;
    for (at, piece) in pieces.iter().enumerate() {
        if rest.is_empty() {
            break;
        }
        match piece {
            // Letters pass over as many characters. Any other passes over one that is no letter or digit.
            Piece::Text(text) => {
                for ours in text.chars() {
                    let can_pass = |theirs: char| ours.is_alphanumeric() || !theirs.is_alphanumeric();
                    let keeps_sign =
                        matches!(pieces.get(at + 1), Some(Piece::Field(next)) if next.digits == 0);
                    if !(keeps_sign && ours == ' ') {
                        rest = rest.strip_prefix(can_pass).unwrap_or(rest);
                    }
                }
            }
            Piece::Field(field) => {
                let is_crowded = matches!(pieces.get(at + 1), Some(Piece::Field(next)) if next.digits > 0);
                rest = reading.take(field, rest.trim_start(), is_crowded).ok_or_else(|| {
                    Fault::invalid(format!(
                        "`{text:.60}` has no `{}` where `{template:.60}` has",
                        field.written
                    ))
                })?;
            }
        }
    }
    reading.time()?.ok_or_else(|| Fault::invalid(format!("`{text:.60}` is no time by `{template:.60}`")))
}

impl Reading {
    /// Reads a field, and returns the text after it. One that `is_crowded` by the next has only its own digits.
    fn take<'t>(&mut self, field: &Field<'_>, text: &'t str, is_crowded: bool) -> Option<&'t str> {
        if field.digits == 0 {
            return self.take_word(field.pattern, text);
        }
        let (digits, rest) = leading_digits(text, if is_crowded { field.digits } else { 9 });
        let number: i64 = digits.parse().ok()?;
        match (field.pattern, number) {
            ("YY", 0..70) => self.year = Some(2000 + number),
            ("YY", 70..100) => self.year = Some(1900 + number),
            ("YYYY" | "IYYY" | "YY", _) => self.year = Some(number),
            ("MM", _) => self.month = Some(number),
            ("DD", _) => self.day = Some(number),
            ("DDD", 1..=366) => self.day_of_year = Some(number),
            ("IW", _) => self.week = Some(number),
            ("ID", _) => self.weekday = Some(number),
            ("D" | "Q", _) => {}
            ("HH24", 0..24) => self.hour = number,
            ("HH12" | "HH", 1..=12) => {
                self.hour = number;
                self.is_afternoon.get_or_insert(false);
            }
            ("MI", 0..60) => self.micros += number * MINUTE,
            ("SS", 0..60) | ("SSSS", 0..86_400) => self.micros += number * SECOND,
            _ => {
                field.unit_of_fraction()?;
                self.micros += number * SECOND / 10i64.pow(digits.len() as u32);
            }
        }
        Some(if field.ordinal.is_some() { rest.get(2..)? } else { rest })
    }

    fn take_word<'t>(&mut self, pattern: &str, text: &'t str) -> Option<&'t str> {
        let among = |words: &[&str], len: usize| {
            (0..).zip(words).find_map(|(at, word)| Some((at, after(text, &word[..len.min(word.len())])?.1)))
        };
        match pattern {
            "MONTH" | "MON" => {
                let (month, rest) = among(&MONTHS, if pattern == "MON" { 3 } else { usize::MAX })?;
                self.month = Some(month + 1);
                Some(rest)
            }
            "DAY" | "DY" => Some(among(&DAYS, if pattern == "DY" { 3 } else { usize::MAX })?.1),
            "AM" | "PM" => {
                let (half, rest) = among(&["AM", "PM"], 2)?;
                self.is_afternoon = Some(half == 1);
                Some(rest)
            }
            "TZ" => Some(among(&["UTC", "GMT", "Z"], 3)?.1),
            "TZM" => self.take_offset(text, MINUTE),
            _ => {
                self.is_west = text.starts_with('-');
                let rest = self.take_offset(text.trim_start_matches(['+', '-']), HOUR)?;
                match rest.strip_prefix(':').filter(|_| pattern == "OF") {
                    Some(minutes) => self.take_offset(minutes, MINUTE),
                    None => Some(rest),
                }
            }
        }
    }

    fn take_offset<'t>(&mut self, text: &'t str, unit: i64) -> Option<&'t str> {
        let (digits, rest) = leading_digits(text, 2);
        self.offset += digits.parse::<i64>().ok()? * unit;
        Some(rest)
    }

    fn time(&self) -> Result<Option<Timestamp>, Fault> {
        let year = self.year.unwrap_or(1);
        let mut midnight =
            calendar_date(year, self.month.unwrap_or(1), self.day.unwrap_or(1))?.midnight().micros();
        midnight += self.day_of_year.map_or(0, |day| (day - 1) * DAY);
        if let Some(week) = self.week {
            let Some(start) = start_of_iso_day(year, week, self.weekday.unwrap_or(1)) else {
                return Ok(None);
            };
            midnight = start;
        }
        let hour =
            self.is_afternoon.map_or(self.hour, |is_afternoon| self.hour % 12 + 12 * i64::from(is_afternoon));
        let offset = if self.is_west { -self.offset } else { self.offset };
        Ok(Timestamp::from_micros(midnight + hour * HOUR + self.micros - offset))
    }
}

fn start_of_iso_day(year: i64, week: i64, weekday: i64) -> Option<i64> {
    let weekday = Weekday::from_monday_one_offset(weekday.try_into().ok()?).ok()?;
    let date = ISOWeekDate::new(year.try_into().ok()?, week.try_into().ok()?, weekday).ok()?.date();
    Some(micros_of(date.into()))
}

/// At most so many digits from the start of some text, and the rest.
fn leading_digits(text: &str, most: usize) -> (&str, &str) {
    text.split_at(text.bytes().take(most).take_while(u8::is_ascii_digit).count())
}
