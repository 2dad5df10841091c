//! How the cells of one column become values.

use jiff::tz::TimeZone;
use tallyflow::{Date, Type, Value};

use super::amount::{Amount, PERCENT};
use super::codes::{self, Doubt, Places};
use super::number::{self, Extent, Mark};
use super::options::Options;
use super::target::Expectation;
use super::time::{self, Order, Time};

/// How a column's cells are turned into values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reading {
    /// No cell has had a value.
    Blank,
    Text,
    /// The column is declared, and is left to take or refuse each cell's text.
    AsWritten,
    /// A worksheet's cells are of several types, and each keeps its own.
    Mixed,
    Bool,
    Json,
    Number(Numbers),
    Time(Times),
}

/// How a column of numbers is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Numbers {
    pub ty: Type,
    /// The decimal mark. With none, it takes only cells that read the same by either.
    pub mark: Option<Mark>,
    /// The one currency, or the percent sign, that a cell may have.
    pub unit: Option<&'static str>,
    /// Whether `007` is seven.
    pub takes_codes: bool,
    pub takes_exponents: bool,
    /// Whether a fraction may have more digits than a float keeps.
    pub may_round: bool,
}

/// How a column of dates or timestamps is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Times {
    pub ty: Type,
    /// The order of day, month and year. With none, it takes only cells that read the same day first and
    /// month first.
    pub order: Option<Order>,
    pub expectation: Expectation,
}

/// Whether a cell of a column that is not text says that it has no value.
#[inline]
pub(super) fn is_missing(cell: &str) -> bool {
    const MARKS: [&str; 11] = ["", "NA", "N/A", "#N/A", "NaN", "null", "\\N", ".", "-", "–", "—"];
    cell.len() <= 4 && MARKS.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

pub(super) fn boolean(cell: &str) -> Option<bool> {
    if cell.eq_ignore_ascii_case("true") {
        Some(true)
    } else if cell.eq_ignore_ascii_case("false") {
        Some(false)
    } else {
        None
    }
}

/// Reads a time in this order. A column that is expected to have times may also take one such as `20260701`.
pub(super) fn time_in(cell: &str, order: Order, expectation: Expectation, options: &Options) -> Option<Time> {
    let time = time::read(cell, order, options.date_order.is_none());
    if time.is_none() && expectation.takes_compact_dates() {
        return time::compact(cell, options.date_order);
    }
    time
}

impl Reading {
    pub fn ty(self) -> Type {
        match self {
            Reading::Blank | Reading::AsWritten | Reading::Mixed => Type::Any,
            Reading::Text => Type::Text,
            Reading::Bool => Type::Bool,
            Reading::Json => Type::Json,
            Reading::Number(Numbers { ty, .. }) | Reading::Time(Times { ty, .. }) => ty,
        }
    }

    /// Sets the value of a short number or an ISO date, and returns whether it did. Returning it would cost a copy.
    #[inline(always)]
    pub fn read_usual(&self, cell: &str, value: &mut Option<Value>, seen: &mut Places) -> bool {
        match *self {
            Reading::Number(Numbers { ty: Type::Int, mark, .. })
                if let Some((units, 0)) = number::short(cell, mark) =>
            {
                *value = Some(Value::Int(units));
            }
            Reading::Number(Numbers { ty: Type::Decimal(scale), mark, unit: None, .. })
                if let Some((units, places)) = number::short(cell, mark)
                    && let Some(decimal) = number::rescaled(units, places, scale) =>
            {
                seen.observe(cell, places);
                *value = Some(Value::Decimal(decimal));
            }
            Reading::Number(Numbers {
                ty: Type::Float,
                mark: Some(Mark::Point),
                unit: None,
                may_round,
                ..
            }) if let Some(float) = number::fraction(cell, may_round) => {
                *value = Some(Value::Float(float));
            }
            Reading::Time(Times { ty: Type::Date, .. }) if let Some(date) = Date::parse(cell) => {
                *value = Some(Value::Date(date));
            }
            _ => return false,
        }
        true
    }

    /// Converts a cell. It returns `None` if the cell stays text, or does not fit this reading.
    ///
    /// It sets `doubt` if the cell may have been meant as something else.
    pub fn value(&self, cell: &str, options: &Options, doubt: &mut Option<Doubt>) -> Option<Value> {
        match self {
            Reading::Blank | Reading::Text | Reading::AsWritten | Reading::Mixed => None,
            Reading::Bool => boolean(cell).map(Value::Bool),
            Reading::Json => Value::from_json(cell).ok(),
            Reading::Number(numbers) => numbers.value(cell, doubt),
            Reading::Time(times) => times.value(cell, options, doubt),
        }
    }

    /// Converts a worksheet's cell that is not text, as [`Reading::value`] does. The file's decimal mark has
    /// no bearing on it.
    pub fn typed_value(&self, cell: &str, options: &Options, doubt: &mut Option<Doubt>) -> Option<Value> {
        match *self {
            Reading::Number(numbers) => Numbers { mark: Some(Mark::Point), ..numbers }.value(cell, &mut None),
            Reading::Mixed => {
                if let Some(time) = time::iso(cell) {
                    let ty = if matches!(time, Time::Date(_)) { Type::Date } else { Type::Timestamp };
                    return time_value(time, ty, options.zone.as_ref(), doubt);
                }
                let mut extent = Extent::default();
                let Some(number) = number::plain(cell, Mark::Point) else {
                    return boolean(cell).map(Value::Bool);
                };
                extent.observe(&number);
                number_value(&number, extent.ty(true)?)
            }
            _ => self.value(cell, options, doubt),
        }
    }
}

impl Numbers {
    fn value(&self, cell: &str, doubt: &mut Option<Doubt>) -> Option<Value> {
        let amount = Amount::read(cell, self.mark.unwrap_or(Mark::Point))?;
        if self.mark.is_none() && Amount::read(cell, Mark::Comma)? != amount {
            return None;
        }
        let Amount { number, unit, is_code } = amount;
        let is_refused = (is_code && !self.takes_codes)
            || (unit.is_some() && unit != self.unit)
            || (!self.takes_exponents && number.contains(['e', 'E']));
        let is_rounded = self.ty == Type::Float && number::float_loses_digits(&number);
        if is_refused || (is_rounded && (!self.may_round || number::is_integer(&number))) {
            return None;
        }

        if codes::is_like_exponent(cell) {
            *doubt = Some(Doubt::Exponent);
        } else if codes::is_in_threes(cell) {
            *doubt = Some(Doubt::Spaces);
        } else if self.unit == Some(PERCENT)
            && unit.is_none()
            && number.parse().is_ok_and(|bare: f64| bare.abs() > 1.0)
        {
            *doubt = Some(Doubt::NoPercentSign);
        }
        number_value(&number, self.ty)
    }
}

fn number_value(number: &str, ty: Type) -> Option<Value> {
    match ty {
        Type::Int => number.parse().ok().map(Value::Int),
        Type::Decimal(scale) => number::decimal(number, scale).map(Value::Decimal),
        _ => number.parse().ok().map(Value::Float),
    }
}

impl Times {
    fn value(&self, cell: &str, options: &Options, doubt: &mut Option<Doubt>) -> Option<Value> {
        let time = match time::iso(cell) {
            Some(time) => time,
            None => {
                let read = |order| time_in(cell, order, self.expectation, options);
                let time = read(self.order.unwrap_or(Order::Dmy))?;
                if self.order.is_none() && read(Order::Mdy)? != time {
                    return None;
                }
                if options.date_order.is_none() && codes::is_like_date(cell) {
                    *doubt = Some(Doubt::Date);
                }
                time
            }
        };
        // A column of dates takes a time at midnight, and no zone must move that.
        let is_declared_date = self.expectation.ty == Type::Date && self.expectation.is_declared;
        let zone = if is_declared_date { None } else { options.zone.as_ref() };
        time_value(time, self.ty, zone, doubt)
    }
}

/// Converts a time to a date or a timestamp. It returns `None` if the type cannot hold it.
#[inline]
pub(super) fn time_value(
    time: Time,
    ty: Type,
    zone: Option<&TimeZone>,
    doubt: &mut Option<Doubt>,
) -> Option<Value> {
    let local = match time {
        Time::Date(date) if ty == Type::Date => return Some(Value::Date(date)),
        _ if ty == Type::Date => return None,
        Time::Instant(instant) => return Some(Value::Timestamp(instant)),
        Time::Date(date) => date.midnight(),
        Time::Local(local) => local,
    };
    let Some(zone) = zone else { return Some(Value::Timestamp(local)) };
    let (instant, is_certain) = time::in_zone(local, zone)?;
    if !is_certain {
        *doubt = Some(Doubt::ClockChange);
    }
    Some(Value::Timestamp(instant))
}
