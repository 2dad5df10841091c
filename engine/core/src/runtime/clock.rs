//! The clock that `now()` reads: a dataset of one row, which is stored and changed like any other.
//!
//! A host sets it by a call. Until one does, it takes the machine's time whenever it gains its first reader. An engine
//! that follows the machine's clock also sets it each second, for as long as a view reads it.

use std::time::{Duration, Instant};

use tallyflow_operators::state::table::{Write, Writes};
use tallyflow_operators::value::{Datum, Row};

use super::check::Batch;
use super::dataset::Dataset;
use super::install::Revision;
use super::progress::Progress;
use super::{Coordinator, Occasion, Work, wall_clock};
use crate::data::{CLOCK, Result, Timestamp};

const TICK: Duration = Duration::from_secs(1);

/// The key of the clock's one row.
const KEY: Datum<'static> = Datum::Int(0);

/// What the clock's row says.
#[derive(Clone, Copy)]
struct Reading {
    time: Timestamp,
    is_from_host: bool,
}

impl Reading {
    fn of_machine() -> Reading {
        let time =
            Timestamp::from_micros(wall_clock()).expect("the machine's clock is before the year 10000");
        Reading { time, is_from_host: false }
    }
}

impl Coordinator {
    pub(crate) fn follow_machine_clock(&mut self) {
        self.next_tick = Some(Instant::now());
    }

    /// Moves the clock, and returns the version that this takes.
    pub(crate) fn set_now(&mut self, time: Timestamp) -> Result<u64> {
        self.require_unsealed()?;
        self.set_clock(Reading { time, is_from_host: true }, Occasion::Version)?;
        Ok(self.version)
    }

    /// The value of `now()` in a statement.
    pub(crate) fn now(&mut self) -> Result<Timestamp> {
        Ok(self.set_by_host()?.unwrap_or_else(Reading::of_machine).time)
    }

    /// Brings the clock up to date for a view that is to read it. With no other reader, that needs no version.
    pub(super) fn start_clock(&mut self) -> Result<()> {
        if !self.is_clock_read() && self.set_by_host()?.is_none() {
            self.set_clock(Reading::of_machine(), Occasion::Aside)?;
        }
        Ok(())
    }

    /// When the clock is next to take the machine's time.
    #[inline]
    pub(super) fn next_tick(&self) -> Option<Instant> {
        self.next_tick.filter(|_| self.catalog.readers.contains_key(CLOCK))
    }

    /// Has the clock take the machine's time, if that is due.
    pub(super) fn tick_clock(&mut self) -> Result<()> {
        if self.next_tick().is_none_or(|due| due > Instant::now()) {
            return Ok(());
        }
        self.next_tick = Some(Instant::now() + TICK);
        if self.is_clock_read() { self.set_clock(Reading::of_machine(), Occasion::Version) } else { Ok(()) }
    }

    /// A view may list the clock among its inputs and yet not read it, so this goes by the plans.
    fn is_clock_read(&self) -> bool {
        let mut readers = self.catalog.readers.get(CLOCK).into_iter().flat_map(|readers| readers.all());
        readers.any(|name| self.catalog.views[name].plan.dataflow.reads(CLOCK))
    }

    /// The clock's row, if the host has set it and the machine is not followed.
    fn set_by_host(&mut self) -> Result<Option<Reading>> {
        if self.next_tick.is_some() || !self.catalog.datasets.contains_key(CLOCK) {
            return Ok(None);
        }
        let row = self.workers.find(vec![(CLOCK.into(), Row::pack([KEY]))])?.remove(0);
        Ok(row.and_then(|row| match (row.get(1), row.get(2)) {
            (Datum::Bool(true), Datum::Timestamp(time)) => Some(Reading { time, is_from_host: true }),
            _ => None,
        }))
    }

    fn set_clock(&mut self, Reading { time, is_from_host }: Reading, occasion: Occasion) -> Result<()> {
        let row = Row::pack([KEY, Datum::Bool(is_from_host), Datum::Timestamp(time)]);
        self.require_disk_room(std::iter::once(&row), false)?;
        if !self.catalog.datasets.contains_key(CLOCK) {
            let created = vec![(CLOCK.into(), Dataset::clock(&self.language))];
            self.advance(Work::installing(Revision::of_datasets(created)))?;
        }
        let clock = &self.catalog.datasets[CLOCK];
        let progress = Progress { arrivals: clock.progress.arrivals + 1, ..clock.progress };
        let writes = Writes::from(vec![Write::Insert(row)]);
        let batch = Batch::routed(CLOCK.into(), progress, writes, clock.addressing(), self.workers.size());
        if occasion == Occasion::Version {
            self.take_version();
        }
        self.advance(Work { batches: vec![batch], occasion, ..Work::default() })
    }
}
