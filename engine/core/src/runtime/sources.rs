//! What the coordinator knows of datasets' sources: where their rows came from, and which are stale.

use std::collections::BTreeSet;

use super::check::Batch;
use super::{Coordinator, Work, wall_clock};
use crate::connector::{Mode, Provenance, Retired, Standing};
use crate::data::producer::is_source_producer;
use crate::data::{Name, Result, Stale, Timestamp, Transaction, Value};

/// Why a dataset is stale when nobody is even trying to follow its source.
pub(crate) const NOT_FOLLOWED: &str = "its source is no longer followed";

/// What an intake has read from its sources.
pub(crate) struct Loaded {
    pub transaction: Transaction,
    /// Where each dataset's rows come from once that is committed, if they come from a source.
    pub provenances: Vec<(Name, Option<Provenance>)>,
    /// The datasets that are then not stale.
    pub current: Vec<Name>,
}

impl Coordinator {
    pub(crate) fn standing(&self, name: &str) -> Standing {
        let Some(dataset) = self.catalog.datasets.get(name) else { return Standing::default() };
        let provenance = self.catalog.provenances.get(name).cloned();
        Standing {
            position: provenance.as_ref().and_then(|provenance| self.position(&provenance.producer)),
            provenance,
            has_rows: dataset.has_data(),
            had_rows_before: dataset.had_rows_before,
        }
    }

    /// Commits a load, which takes no version if it brings nothing new. It returns the version, and the sources to
    /// release.
    pub(crate) fn commit_load(&mut self, loaded: Loaded) -> Result<(u64, Vec<Retired>)> {
        let Loaded { transaction, mut provenances, current } = loaded;
        // A dropped dataset's source is still listed if releasing it failed at the time, so it is retired now.
        for (name, provenance) in &self.catalog.provenances {
            if provenance.mode == Mode::Dropped && provenances.iter().all(|(loaded, _)| loaded != name) {
                provenances.push((name.clone(), None));
            }
        }
        // The old sources are noted first, since the commit may move their positions.
        let earlier = Vec::from_iter(provenances.iter().map(|(name, _)| self.retired(name)));
        if !transaction.draft().is_idle() || self.version == 0 {
            self.commit(transaction)?;
        }

        let mut retired = Vec::<Retired>::new();
        for ((name, provenance), earlier) in provenances.into_iter().zip(earlier) {
            let is_carried_on = |old: &Provenance| {
                let is_alike = |new: &Provenance| new.producer == old.producer && new.address == old.address;
                old.mode != Mode::Dropped && provenance.as_ref().is_some_and(is_alike)
            };
            if let Some(earlier) = earlier
                && !is_carried_on(&earlier.provenance)
                && retired.iter().all(|other| other.provenance != earlier.provenance)
            {
                retired.push(earlier);
            }
            self.set_provenance(name, provenance);
        }
        self.forget_unused_positions();
        for retired in &mut retired {
            retired.in_use = self.positions_in_use(&retired.provenance.kind);
        }
        self.set_stale(&current, None)?;
        Ok((self.version, retired))
    }

    /// Notes that a dataset has gone, and returns the source that it had, which is to be released.
    pub(super) fn retire_source(&mut self, name: &Name) -> Option<Retired> {
        self.catalog.stale.remove(name);
        let mut retired = self.retired(name)?;
        let dropped = Provenance { mode: Mode::Dropped, ..retired.provenance.clone() };
        self.set_provenance(name.clone(), Some(dropped));
        retired.in_use = self.positions_in_use(&retired.provenance.kind);
        Some(retired)
    }

    /// Forgets the source of a dropped dataset, now that it has been released.
    pub(crate) fn forget_source(&mut self, name: &str) {
        if self.catalog.provenances.get(name).is_some_and(|provenance| provenance.mode == Mode::Dropped) {
            self.set_provenance(name.into(), None);
            self.forget_unused_positions();
        }
    }

    fn retired(&self, name: &str) -> Option<Retired> {
        let provenance = self.catalog.provenances.get(name)?.clone();
        let position = self.position(&provenance.producer);
        Some(Retired { dataset: name.into(), provenance, position, in_use: Vec::new() })
    }

    fn positions_in_use(&self, kind: &str) -> Vec<Value> {
        let provenances = self.catalog.provenances.values();
        let in_use =
            provenances.filter(|provenance| provenance.kind == kind && provenance.mode != Mode::Dropped);
        let producers = BTreeSet::from_iter(in_use.map(|provenance| &provenance.producer));
        producers.into_iter().filter_map(|producer| self.position(producer)).collect()
    }

    fn forget_unused_positions(&mut self) {
        // A table is read whole, so it has no use for a position.
        let provenances = self.catalog.provenances.values();
        let read = provenances.filter(|provenance| !matches!(provenance.mode, Mode::Table { .. }));
        let used = BTreeSet::from_iter(read.map(|provenance| &provenance.producer));
        let unused = self.positions.keys().filter(|name| is_source_producer(name) && !used.contains(name));
        self.move_positions(unused.map(|producer| (producer.clone(), Value::Null)).collect());
    }

    pub(super) fn set_provenance(&mut self, name: Name, provenance: Option<Provenance>) {
        if self.catalog.provenances.get(&name) == provenance.as_ref() {
            return;
        }
        self.record_provenance(&name, provenance.as_ref());
        match provenance {
            Some(provenance) => self.catalog.provenances.insert(name, provenance),
            None => self.catalog.provenances.remove(&name),
        };
    }

    /// Notes that someone other than its source has written to a dataset, so that reading its table again would
    /// lose that.
    pub(super) fn note_edit(&mut self, name: &Name) {
        if let Some(provenance) = self.catalog.provenances.get(name)
            && let Mode::Table { identity, is_edited: false } = provenance.mode
        {
            let mode = Mode::Table { identity, is_edited: true };
            self.set_provenance(name.clone(), Some(Provenance { mode, ..provenance.clone() }));
        }
    }

    /// Marks datasets as stale, or as current if there is no `reason`, and tells the subscribers of the views over
    /// them.
    pub(crate) fn set_stale(&mut self, datasets: &[Name], reason: Option<&str>) -> Result<()> {
        let mut batches = Vec::new();
        for name in datasets {
            let Some(dataset) = self.catalog.datasets.get(name) else { continue };
            let earlier = self.catalog.stale.get(name);
            if earlier.map(|stale| &*stale.reason) == reason {
                continue;
            }
            if let Some(reason) = reason {
                let now = Timestamp::from_micros(wall_clock()).expect("the clock is before the year 10000");
                let since = earlier.map_or(now, |stale| stale.since);
                let stale = Stale { dataset: name.to_string(), since, reason: reason.into() };
                self.catalog.stale.insert(name.clone(), stale);
            } else {
                self.catalog.stale.remove(name);
            }
            batches.push(Batch::empty(name.clone(), dataset.progress));
        }
        if batches.is_empty() { Ok(()) } else { self.advance(Work { batches, ..Work::default() }) }
    }
}
