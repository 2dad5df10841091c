//! Gathers what sources have into one transaction, and commits it with where each dataset's rows came from.
//!
//! A source either carries on from a dataset's position or gives all its rows again. In the second case the
//! rows that the dataset has are replaced, so that nothing is loaded on top of itself.

use std::sync::Arc;

use crate::api::intake::table::{Delegation, TableReader};
use crate::api::{Engine, Host};
use crate::connector::{
    Binding, Context, Database, Feed, Mode, Notice, Opened, Provenance, Reader, Request, Source, Standing,
    TableIdentity, without_passwords,
};
use crate::data::{Code, Error, Name, Result, Transaction};
use crate::front::language::Language;
use crate::runtime::{Delegated, Loaded};

pub(super) struct Loading<'a, H: Host> {
    engine: &'a Engine<H>,
    language: Language,
    delegation: Delegation,
    /// What goes ahead of the sources' rows: the clearing of datasets, and positions that pass to another producer.
    opening: Transaction,
    rows: Transaction,
    /// What goes after them.
    data: Transaction,
    provenances: Vec<(Name, Option<Provenance>)>,
    /// The datasets that equal their sources once this is committed.
    current: Vec<Name>,
    delegated: Vec<Delegated>,
}

/// A reader that has loaded, and can go on to follow its source.
pub(super) struct OpenReader {
    pub request: Request,
    pub source: Arc<dyn Source>,
    pub reader: Box<dyn Reader>,
    /// The datasets that it has marked stale.
    pub stale: Vec<Name>,
}

impl<'a, H: Host> Loading<'a, H> {
    pub fn new(engine: &'a Engine<H>, language: Language, data: Transaction, delegation: Delegation) -> Self {
        Loading {
            engine,
            language,
            delegation,
            opening: Transaction::new(),
            rows: Transaction::new().within(&engine.budget),
            data,
            provenances: Vec::new(),
            current: Vec::new(),
            delegated: Vec::new(),
        }
    }

    /// Notes that a dataset is declared with no source, so that any that it had is forgotten.
    pub fn add_plain(&mut self, dataset: &str) {
        self.provenances.push((dataset.into(), None));
        self.current.push(dataset.into());
    }

    /// Opens a source, and adds what it has that its datasets lack.
    pub fn add(&mut self, mut request: Request, source: Arc<dyn Source>) -> Result<Option<OpenReader>> {
        let standings = self.standings(&request)?;
        for (dataset, standing) in request.datasets.iter_mut().zip(&standings) {
            let was_read_so = standing.provenance.as_ref().is_some_and(|provenance| {
                provenance.kind == request.kind && matches!(provenance.mode, Mode::Reader { .. })
            });
            dataset.position = standing.position.clone().filter(|_| was_read_so);
        }
        match request.guard(|| source.open(request.clone()))? {
            Opened::Reader(_) if self.delegation == Delegation::Planned => Ok(None),
            Opened::Reader(reader) => {
                let mut open = OpenReader { request, source, reader, stale: Vec::new() };
                self.add_reader(&mut open, &standings)?;
                Ok(Some(open))
            }
            Opened::Database(mut database) => {
                self.add_tables(&request, &mut *database, &standings)?;
                Ok(None)
            }
        }
    }

    /// As [`Loading::add`], but if the source fails nothing of it is added, and the others can still be committed.
    pub fn add_or_leave_out(
        &mut self,
        request: Request,
        source: Arc<dyn Source>,
    ) -> Result<Option<OpenReader>> {
        // The rows so far are set aside, and the rest is noted, so that a failure can be undone.
        let earlier_rows = self.take_rows();
        let opening = self.opening.clone();
        let provenance_count = self.provenances.len();
        let current_count = self.current.len();

        let outcome = self.add_and_check(&request, source);
        let added_rows = self.take_rows();
        if outcome.is_ok() {
            self.rows = earlier_rows.then(added_rows);
        } else {
            self.rows = earlier_rows;
            self.opening = opening;
            self.provenances.truncate(provenance_count);
            self.current.truncate(current_count);
        }
        outcome
    }

    /// Adds a source, and checks its rows at once, since a refusal at the commit would be one of all the sources.
    fn add_and_check(&mut self, request: &Request, source: Arc<dyn Source>) -> Result<Option<OpenReader>> {
        let open = self.add(request.clone(), source)?;
        // The rows are lent to the engine, and not copied, unless a change has to go ahead of them.
        let is_lent = self.opening.is_empty();
        let alone = if is_lent { self.take_rows() } else { self.opening.clone().then(self.rows.clone()) };
        let alone = alone.sent_by_source_of(self.provenances.iter().map(|(name, _)| name.clone()).collect());
        let (checked, alone) = self.engine.host.run(move |engine| Ok((engine.check(&alone), alone)))?;
        if is_lent {
            self.rows = alone;
        }
        request.guard(|| Ok(checked?))?;
        Ok(open)
    }

    fn take_rows(&mut self) -> Transaction {
        std::mem::replace(&mut self.rows, Transaction::new().within(&self.engine.budget))
    }

    /// Whether all of a request's datasets were last followed, from its kind of source.
    pub fn has_followed(&self, request: &Request) -> Result<bool> {
        let was_followed = |old: &Provenance| old.kind == request.kind && old.mode.is_followed();
        let standings = self.standings(request)?;
        Ok(standings.iter().all(|standing| standing.provenance.as_ref().is_some_and(was_followed)))
    }

    fn standings(&self, request: &Request) -> Result<Vec<Standing>> {
        let names = request.names();
        self.engine.host.run(move |engine| Ok(names.iter().map(|name| engine.standing(name)).collect()))
    }

    fn add_reader(&mut self, open: &mut OpenReader, standings: &[Standing]) -> Result<()> {
        let request = &open.request;
        let producer = request.producer();
        let is_owner = open.reader.owns_datasets() && (request.follows() || request.is_durable());
        if is_owner && let Some(dataset) = request.datasets.iter().find(|it| self.is_given_data(it)) {
            return Err(Error::owned_by_source(dataset.name()));
        }
        let feed = Feed::new(self.engine, request);
        request.guard(|| open.reader.load(&feed, &mut self.rows))?;
        request.guard(|| Ok(self.rows.require_within_budget()?))?;
        self.rows.end_producer();
        let has_remembered = self.rows.draft().positions.iter().any(|(name, _)| *name == producer);

        // If the datasets are grouped differently now, the position passes to the new group's producer.
        let is_regrouped = |standing: &Standing| {
            standing.position.is_some()
                && standing.provenance.as_ref().is_some_and(|it| it.producer != producer)
        };
        if standings.iter().any(is_regrouped) {
            self.opening = request.remember(std::mem::take(&mut self.opening), request.position().cloned());
        }
        for (dataset, standing) in request.datasets.iter().zip(standings) {
            let position =
                if open.source.resumes_each_dataset() { dataset.position() } else { request.position() };
            let starts_again = match &standing.provenance {
                _ if position.is_some() => false,
                // A reader that has never had a position gives only new rows.
                Some(old) if old.kind == request.kind && matches!(old.mode, Mode::Reader { .. }) => {
                    standing.position.is_some()
                }
                Some(old) if old.mode != Mode::Dropped => true,
                _ => has_remembered && (is_owner || standing.had_rows_before),
            };
            if starts_again && standing.has_rows {
                self.replace_rows(request, dataset)?;
            }

            let was_followed = standing.provenance.as_ref().is_some_and(|old| old.mode.is_followed());
            let provenance = Provenance {
                kind: request.kind.clone(),
                producer: producer.clone(),
                mode: Mode::Reader { is_followed: request.follows() || was_followed, is_owner },
                address: is_owner.then(|| without_passwords(request.written_target())),
            };
            self.provenances.push((dataset.name().into(), Some(provenance)));
            if feed.has_marked_stale(dataset.name()) {
                open.stale.push(dataset.name().into());
            } else {
                self.current.push(dataset.name().into());
            }
        }
        Ok(())
    }

    /// Reads the tables that have not been read before. So that all are of one snapshot, it then reads the others
    /// again too, unless that would lose what has been written to them.
    fn add_tables(
        &mut self,
        request: &Request,
        database: &mut dyn Database,
        standings: &[Standing],
    ) -> Result<()> {
        let mut earlier = Vec::new();
        for (dataset, standing) in request.datasets.iter().zip(standings) {
            earlier.push(earlier_mode(request, dataset, standing));
        }
        let has_new_table = earlier.contains(&None);

        for ((dataset, standing), mode) in request.datasets.iter().zip(standings).zip(earlier) {
            let can_be_read_again = matches!(mode, Some(Mode::Table { is_edited: false, .. }))
                && !dataset.declaration().takes_inserts_only();
            let is_read = mode.is_none() || (has_new_table && can_be_read_again);
            let mut is_edited = self.is_given_data(dataset);
            if is_read {
                let has_had_source =
                    standing.provenance.as_ref().is_some_and(|old| old.mode != Mode::Dropped);
                if standing.has_rows && (has_had_source || standing.had_rows_before) {
                    self.replace_rows(request, dataset)?;
                } else {
                    is_edited |= standing.has_rows;
                }
                self.read_table(request, database, dataset)?;
            } else {
                let name = dataset.name();
                request.warn(format_args!("`{name}` was read before, so its rows stay as they were stored"));
                match mode {
                    Some(Mode::Table { is_edited: was_edited, .. }) => is_edited |= was_edited,
                    // It was followed, and can be again from its position.
                    _ => continue,
                }
            }
            let provenance = Provenance {
                kind: request.kind.clone(),
                producer: request.producer(),
                mode: Mode::Table { identity: Some(identify(request, dataset)), is_edited },
                address: None,
            };
            self.provenances.push((dataset.name().into(), Some(provenance)));
            self.current.push(dataset.name().into());
        }
        Ok(())
    }

    fn read_table(
        &mut self,
        request: &Request,
        database: &mut dyn Database,
        dataset: &Binding,
    ) -> Result<()> {
        let name = dataset.name().to_owned();
        let view = self.engine.host.run(move |engine| Ok(engine.sole_reader(&name)))?;
        let view = view.filter(|_| !self.is_given_data(dataset) && self.delegation != Delegation::Off);
        let reader =
            TableReader { database, request, dataset, language: &self.language, delegation: self.delegation };
        let delegated = request.guard(|| reader.read(view.as_deref(), &mut self.rows))?;
        self.delegated.extend(delegated);
        Ok(())
    }

    fn replace_rows(&mut self, request: &Request, dataset: &Binding) -> Result<()> {
        let name = dataset.name();
        if dataset.declaration().takes_inserts_only() {
            let message = format!(
                "{request}: `{name}` has rows that this source cannot carry on from, and takes inserts only, \
                 so they cannot be replaced; use another name"
            );
            return Err(Error::new(Code::InUse, message));
        }
        request.warn(format_args!("it is read from its start, and replaces the rows that `{name}` had"));
        self.opening = std::mem::take(&mut self.opening).clear(name);
        Ok(())
    }

    fn is_given_data(&self, dataset: &Binding) -> bool {
        self.data.writes_to(dataset.name())
    }

    /// Commits it all, and returns the version.
    pub fn commit(self, context: &Context) -> Result<u64> {
        let Loading { engine, opening, rows, data, provenances, current, .. } = self;
        let sourced = provenances.iter().map(|(name, _)| name.clone()).collect();
        let transaction = opening.then(rows).then(data).sent_by_source_of(sourced);
        transaction.require_within_budget()?;
        let loaded = Loaded { transaction, provenances, current };
        let (version, retired) = engine.host.run(move |engine| engine.commit_load(loaded))?;
        for retired in retired {
            if let Err(error) = engine.sources.release(&retired, context) {
                (context.notify)(Notice::Warning(error.to_string()));
            }
        }
        Ok(version)
    }

    /// Makes a one-off run of it, and returns the version.
    pub fn seal(self) -> Result<u64> {
        let Loading { engine, opening, rows, data, delegated, .. } = self;
        let transaction = opening.then(rows).then(data);
        transaction.require_within_budget()?;
        engine.host.run(move |engine| engine.run_once(transaction, delegated))
    }
}

/// How a dataset was last read from the table that it now names, or `None` if that table is new to it.
fn earlier_mode(request: &Request, dataset: &Binding, standing: &Standing) -> Option<Mode> {
    let provenance = standing.provenance.as_ref()?;
    if provenance.kind != request.kind {
        return None;
    }
    let is_same_table = match provenance.mode {
        Mode::Table { identity: Some(old), is_edited } => {
            let new = identify(request, dataset);
            // Another address may be another spelling, which is no reason to lose what has been written.
            old.table == new.table && (old.database == new.database || is_edited)
        }
        Mode::Table { identity: None, .. } | Mode::Reader { .. } => true,
        Mode::Dropped => false,
    };
    is_same_table.then_some(provenance.mode)
}

/// Checksums that tell one table from another. A new password does not make it another table.
fn identify(request: &Request, dataset: &Binding) -> TableIdentity {
    let [table, most] = ["table", "maxRows"].map(|key| dataset.option(key).unwrap_or_default());
    TableIdentity {
        database: crc32fast::hash(without_passwords(request.target()).as_bytes()),
        table: crc32fast::hash(format!("{table}\n{most}").as_bytes()),
    }
}
