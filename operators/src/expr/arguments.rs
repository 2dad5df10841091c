//! Reads the arguments of a call as the types that its function takes.

use crate::value::fault::Fault;
use crate::value::{Date, Datum, Decimal, Interval, Packed, Timestamp};

/// A call's arguments, with the name to blame when one has the wrong type.
#[derive(Clone, Copy)]
pub(super) struct Arguments<'a, 'call> {
    pub name: &'call str,
    pub values: &'call [Datum<'a>],
}

impl<'a> Arguments<'a, '_> {
    pub fn wrong(self, at: usize, wanted: &str) -> Fault {
        Fault::wrong_type(self.name, wanted, self.values[at])
    }

    pub fn float(self, at: usize) -> Result<f64, Fault> {
        self.values[at].as_float().ok_or_else(|| self.wrong(at, "a number"))
    }

    pub fn int(self, at: usize) -> Result<i64, Fault> {
        if let Datum::Int(int) = self.values[at] { Ok(int) } else { Err(self.wrong(at, "an int")) }
    }

    pub fn text(self, at: usize) -> Result<&'a str, Fault> {
        if let Datum::Text(text) = self.values[at] { Ok(text) } else { Err(self.wrong(at, "text")) }
    }

    /// An int or a decimal.
    pub fn exact(self, at: usize) -> Result<Decimal, Fault> {
        self.values[at].as_decimal().ok_or_else(|| self.wrong(at, "an int or a decimal"))
    }

    pub fn list(self, at: usize) -> Result<Packed<'a>, Fault> {
        if let Datum::List(items) = self.values[at] { Ok(items) } else { Err(self.wrong(at, "a list")) }
    }

    /// An interval, or text that spells one.
    pub fn interval(self, at: usize) -> Result<Interval, Fault> {
        match self.values[at] {
            Datum::Interval(interval) => Ok(interval),
            Datum::Text(text) => Interval::parse(text).map_err(Fault::invalid),
            _ => Err(self.wrong(at, "an interval")),
        }
    }

    pub fn two_texts(self) -> Result<(&'a str, &'a str), Fault> {
        Ok((self.text(0)?, self.text(1)?))
    }

    /// An argument that may have been left out.
    pub fn optional<T>(
        self,
        at: usize,
        read: fn(Self, usize) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        (at < self.values.len()).then(|| read(self, at)).transpose()
    }

    /// A date, or ISO text that spells one with no time of day.
    pub fn date(self, at: usize) -> Option<Date> {
        match self.values[at] {
            Datum::Date(date) => Some(date),
            Datum::Text(text) => Date::parse(text),
            _ => None,
        }
    }

    /// A date, a timestamp, or ISO text.
    pub fn time(self, at: usize) -> Result<Timestamp, Fault> {
        let instant = match self.values[at] {
            Datum::Text(text) => Timestamp::parse(text),
            other => other.as_instant(),
        };
        instant.ok_or_else(|| self.wrong(at, "a date or a timestamp"))
    }
}
