//! Buckets: of time, on the clock of a zone, and of numbers.

use std::sync::LazyLock;

use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};
use serde::{Deserialize, Serialize};

use super::arguments::Arguments;
use super::calendar::{FIRST_MONDAY, checked_time};
use super::{Arithmetic, Kind, Period};
use crate::value::fault::Fault;
use crate::value::time::{DAY, SECOND, clock_at};
use crate::value::{Datum, Interval, Timestamp, Type};

/// The rules are compiled in, so that answers are the same on every machine.
static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// A time zone of the IANA database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Zone(TimeZone);

impl Zone {
    /// The zone with a name such as `Europe/Paris`.
    pub fn named(name: &str) -> Option<Zone> {
        ZONES.get(name).ok().filter(|zone| !zone.is_unknown()).map(Zone)
    }

    /// The name of every zone.
    pub fn names() -> Vec<String> {
        ZONES.available().map(|name| name.to_string()).collect()
    }

    /// What its clock shows at an instant, as the instant at which the UTC clock shows the same.
    pub(super) fn clock_at(&self, instant: Timestamp) -> Option<Timestamp> {
        let offset = self.0.to_offset(for_jiff(instant.micros()));
        Timestamp::from_micros(instant.micros() + length(offset))
    }

    /// The instant at which its clock shows a time. If it does so twice or never, that is the later reading.
    pub(super) fn instant_at(&self, clock: Timestamp) -> Option<Timestamp> {
        let offset = match self.0.to_ambiguous_timestamp(clock_at(clock)).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } => before,
            AmbiguousOffset::Fold { after, .. } => after,
        };
        Timestamp::from_micros(clock.micros() - length(offset))
    }

    /// A time as its clock shows it. A date is the same in every zone.
    pub(super) fn clock(&self, arguments: Arguments<'_, '_>) -> Result<Datum<'static>, Fault> {
        match arguments.date(0) {
            Some(date) => checked_time(Some(date.midnight())),
            None => checked_time(self.clock_at(arguments.time(0)?)),
        }
    }
}

impl Default for Zone {
    fn default() -> Self {
        Zone(TimeZone::UTC)
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> String {
        zone.0.iana_name().unwrap_or("UTC").into()
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Zone, String> {
        Zone::named(&name).ok_or(name)
    }
}

fn length(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND
}

/// jiff's range ends about a day before the year 9999 does.
fn for_jiff(micros: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(micros.div_euclid(SECOND)).unwrap_or(jiff::Timestamp::MAX)
}

/// A division of a zone's clock or calendar into equal periods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeBucket {
    period: Period,
    origin: i64,
    /// How much later on the clock each starts, in months and then in microseconds.
    months_later: i64,
    offset: i64,
    zone: Zone,
}

impl TimeBucket {
    /// Buckets as long as `interval`, counted from 1970-01-01, or from the Monday after if it is in weeks.
    pub fn new(interval: &str, zone: Zone) -> Result<TimeBucket, String> {
        let period = Period::of(Interval::parse(interval)?);
        let period =
            period.ok_or("`interval` must be above zero, and not mix months or years with shorter units")?;
        let mut units = interval.split(|next: char| !next.is_alphabetic()).filter(|unit| !unit.is_empty());
        let in_weeks = units.all(|unit| Period::named(unit) == Period::named("week"));
        Ok(TimeBucket {
            period,
            origin: if in_weeks { FIRST_MONDAY } else { 0 },
            months_later: 0,
            offset: 0,
            zone,
        })
    }

    /// Buckets of one unit, as `date_trunc` has them.
    pub fn of_unit(period: Period, zone: Zone) -> TimeBucket {
        TimeBucket { period, origin: FIRST_MONDAY, months_later: 0, offset: 0, zone }
    }

    /// Buckets of a period on the clock of UTC. Fixed ones are counted from `origin`.
    pub fn counted_from(period: Period, origin: i64) -> TimeBucket {
        TimeBucket { period, origin, months_later: 0, offset: 0, zone: Zone::default() }
    }

    /// The same buckets, but starting so many microseconds later on their clock.
    pub fn with_offset(self, offset: i64) -> TimeBucket {
        TimeBucket { offset, ..self }
    }

    /// Likewise by an interval, which can have months only if they are months or years themselves.
    pub fn later_by(self, offset: Interval) -> Result<TimeBucket, String> {
        if offset.months() != 0 && self.fixed_length().is_some() {
            return Err("an offset can have months or years only if the buckets are months or years".into());
        }
        let rest = Interval::new(0, offset.days(), offset.micros()).fixed_micros();
        Ok(TimeBucket {
            months_later: offset.months().into(),
            offset: rest.ok_or("this offset is too long")?,
            ..self
        })
    }

    /// Buckets of a fixed length, one of which starts where one of these does.
    pub(super) fn cut_into(&self, micros: i64) -> TimeBucket {
        TimeBucket { period: Period::Micros(micros), ..self.clone() }
    }

    /// The length of each, if all have the same.
    pub fn fixed_length(&self) -> Option<i64> {
        if let Period::Micros(length) = self.period { Some(length) } else { None }
    }

    /// The start of the bucket that holds a time on their clock.
    fn start_on_clock(&self, clock: Timestamp) -> Option<Timestamp> {
        let moved = |time: Timestamp, micros: i64| Timestamp::from_micros(time.micros().checked_add(micros)?);
        if self.offset == 0 && self.months_later == 0 {
            return self.period.start(clock, self.origin);
        }
        let months = Period::Months(self.months_later);
        let start = self.period.start(months.after(moved(clock, -self.offset)?, -1)?, self.origin)?;
        moved(months.after(start, 1)?, self.offset)
    }

    /// Whether each starts at midnight.
    pub fn is_whole_days(&self) -> bool {
        self.offset % DAY == 0 && self.fixed_length().is_none_or(|length| length % DAY == 0)
    }

    pub(super) fn kind(&self, input: Kind) -> Kind {
        match input {
            _ if !self.is_whole_days() => Kind::Of(Type::Timestamp),
            Kind::Of(Type::Date | Type::Timestamp) => input,
            _ => Kind::ANY,
        }
    }

    /// The start of the bucket that holds a time.
    pub(super) fn start(&self, arguments: Arguments<'_, '_>) -> Result<Datum<'static>, Fault> {
        let Some(date) = arguments.date(0) else {
            return checked_time(self.start_in_zone(arguments.time(0)?));
        };
        match self.start_on_clock(date.midnight()) {
            Some(start) if self.is_whole_days() => Ok(Datum::Date(start.date())),
            start => checked_time(start),
        }
    }

    /// The same buckets as dates fall into them, which ignore the zone.
    pub fn of_dates(&self) -> TimeBucket {
        TimeBucket { zone: Zone::default(), ..*self }
    }

    /// The earliest start of a bucket that holds this time or any later one. All are in microseconds.
    ///
    /// That is not always its own. With `90m`, a clock that goes back from 2:00 to 1:00 leaves the
    /// bucket of 1:30, and enters that of 0:00 again.
    pub fn earliest_from(&self, micros: i64) -> i64 {
        let Some(instant) = Timestamp::from_micros(micros) else { return micros };
        let own = self.start_in_zone(instant).map_or(i64::MIN, Timestamp::micros);
        let next_change = self.next_clock_change(micros).and_then(Timestamp::from_micros);
        match next_change.and_then(|change| self.start_in_zone(change)) {
            Some(after_change) => own.min(after_change.micros()),
            None => own,
        }
    }

    /// The most microseconds that a bucket can span. A clock may go back by up to a day.
    pub fn longest(&self) -> i64 {
        self.period.longest().saturating_add(if self.zone.0 == TimeZone::UTC { 0 } else { DAY })
    }

    /// When the zone's clock next changes after a time. Both are in microseconds.
    fn next_clock_change(&self, micros: i64) -> Option<i64> {
        let change = self.zone.0.following(for_jiff(micros)).next()?;
        Some(change.timestamp().as_second() * SECOND)
    }

    /// The instant at which an instant's bucket starts: it is found on the zone's clock, and then converted back.
    pub(super) fn start_in_zone(&self, instant: Timestamp) -> Option<Timestamp> {
        if self.zone.0 == TimeZone::UTC {
            return self.start_on_clock(instant);
        }
        let start = self.start_on_clock(self.zone.clock_at(instant)?)?;
        let at = |offset| start.micros() - length(offset);
        Timestamp::from_micros(match self.zone.0.to_ambiguous_timestamp(clock_at(start)).offset() {
            AmbiguousOffset::Unambiguous { offset } => at(offset),
            // The clock shows the start twice. An hour then has two buckets, but a day has only one.
            AmbiguousOffset::Fold { after, .. }
                if self.fixed_length().is_some_and(|length| length % DAY != 0)
                    && at(after) <= instant.micros() =>
            {
                at(after)
            }
            AmbiguousOffset::Fold { before, .. } => at(before),
            // The clock jumps over the start, so the bucket begins with the jump.
            AmbiguousOffset::Gap { after, .. } => self.next_clock_change(at(after))?,
        })
    }
}

/// The greatest multiple of a width that is at most a number. A float is judged by its printed digits.
pub(super) fn lower_edge(arguments: Arguments<'_, '_>) -> Result<Datum<'static>, Fault> {
    let number = arguments.values[0];
    let width = arguments.values[1];
    if number.as_decimal().is_some() && width.as_decimal().is_some() {
        return exact_edge(number, width);
    }
    let as_printed = |number: Datum<'_>| number.as_printed().map(Datum::Decimal);
    let exact = match (as_printed(number), as_printed(width)) {
        (Some(number), Some(width)) => exact_edge(number, width).ok().and_then(Datum::as_float),
        _ => None,
    };
    // Numbers that no decimal holds fall back on float arithmetic.
    let number = arguments.float(0)?;
    let width = arguments.float(1)?;
    let rough = Some((number / width).floor() * width).filter(|edge| edge.is_finite());
    Ok(Datum::Float(exact.or(rough).unwrap_or(number)))
}

fn exact_edge(number: Datum<'_>, width: Datum<'_>) -> Result<Datum<'static>, Fault> {
    let rest = Arithmetic::Remainder.apply(number, width)?;
    let nearer_zero = Arithmetic::Subtract.apply(number, rest)?;
    if rest < Datum::Int(0) { Arithmetic::Subtract.apply(nearer_zero, width) } else { Ok(nearer_zero) }
}
