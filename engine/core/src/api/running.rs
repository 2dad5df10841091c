//! Takes a statement through its steps, none of which holds up the engine for long.
//!
//! A statement is bound on its caller's thread. If its rows are not [at hand](crate::direct), a view is built for it in
//! slices like any other, and read once. A write then reads its rows and commits in one job, so no other comes between.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tallyflow_operators::expr::Kind;
use tallyflow_operators::value::{self as packed, Datum};

use super::engine::Engine;
use super::host::{Host, Threaded};
use super::install::Install;
use super::statement::{Answer, Statement};
use crate::data::{Code, Error, Name, Result, Row, Snapshot, Transaction};
use crate::direct::{Direct, Program, Source};
use crate::front::sql::{Action, Bound, Parsed, Shapes, Verb};
use crate::front::text::Text;
use crate::logical::{Columns, Heading};
use crate::physical::layout;
use crate::publish::Lease;
use crate::runtime::{Committed, Coordinator, Writing};

/// A statement that is under way. [`Engine::start_sql`] gives it, and dropping it cancels whatever is left to do.
#[must_use = "a statement does nothing unless it is waited for"]
pub struct Running<H: Host = Threaded> {
    engine: Engine<H>,
    parsed: Arc<Parsed>,
    state: State<H>,
}

enum State<H: Host> {
    Unbound,
    Creating(Install<H>, &'static str),
    /// It reads a view that is there.
    Reading(Direct),
    /// It has a view of its own, and may write the rows of that.
    Building(Install<H>, Lease, Option<Arc<Target>>),
    Done(Answer),
}

/// What a statement writes, and the tables as they were when it was bound.
struct Target {
    writing: Writing,
    shapes: Shapes,
}

impl Target {
    /// Writes the rows that `read` gives, unless the table has other columns by now.
    fn write(
        &self,
        engine: &mut Coordinator,
        read: impl FnOnce(&mut Coordinator) -> Result<Vec<Row>>,
    ) -> Result<Option<Answer>> {
        let Writing { write, returning, .. } = &self.writing;
        if !engine.is_unchanged(&write.table, &self.shapes) {
            return Ok(None);
        }
        let rows = read(engine)?;
        let (Committed { version, dropped }, count, rows) = engine.write(&self.writing, &rows)?;
        let command = match write.verb {
            Verb::Insert => "insert",
            Verb::Update => "update",
            Verb::Delete => "delete",
        };
        let columns = returning.as_ref().map(|program| program.layout.columns.clone()).unwrap_or_default();
        Ok(Some(Answer { count: count as u64, columns, rows, dropped, ..Answer::done(command, version) }))
    }
}

impl<H: Host> Running<H> {
    pub(super) fn new(engine: Engine<H>, statement: Statement) -> Self {
        Running { engine, parsed: statement.0, state: State::Unbound }
    }

    /// Waits for its answer.
    pub fn wait(mut self) -> Result<Answer> {
        Ok(self.advance(true)?.expect("it was waited for"))
    }

    /// Its answer, unless that must wait for a view to be built. That goes on for as long as this is called again at
    /// least every quarter of a second. Once it has given an answer or an error, another call runs the statement again.
    pub fn try_wait(&mut self) -> Result<Option<Answer>> {
        self.advance(false)
    }

    fn advance(&mut self, waits: bool) -> Result<Option<Answer>> {
        loop {
            let state = std::mem::replace(&mut self.state, State::Unbound);
            match self.after(&state, waits) {
                Ok(State::Done(answer)) => return Ok(Some(answer)),
                Ok(next) => self.state = next,
                Err(error) if error.code() == Code::Building && !waits => {
                    self.state = state;
                    return Ok(None);
                }
                Err(error) => return Err(error.located_in(&self.parsed.sql.text.value)),
            }
        }
    }

    /// The next state, or [`Code::Building`] if that is not to be waited for.
    fn after(&self, state: &State<H>, waits: bool) -> Result<State<H>> {
        let require_built = |install: &Install<H>| match install.wait_timeout(if waits {
            Duration::MAX
        } else {
            Duration::ZERO
        })? {
            true => Ok(()),
            false => Err(Error::building("of the statement")),
        };
        let rows_of =
            |view: &str| self.engine.view(view).map(|rows| if waits { rows } else { rows.without_waiting() });
        Ok(match state {
            State::Unbound => self.start()?,
            State::Creating(install, command) => {
                require_built(install)?;
                State::Done(Answer::done(command, self.engine.version()?))
            }
            State::Reading(Direct {
                source: Source::View { name, columns, matching, offset, limit },
                program,
            }) => {
                let page = rows_of(name)?.offset(*offset).limit(*limit);
                let page =
                    matching.iter().fold(page, |page, (column, value)| page.matching(column, value.clone()));
                let snapshot = page.snapshot()?;
                let rows = program.run(
                    snapshot.rows.iter().map(|row| row.datums_of(columns)),
                    self.engine.limits.row_bytes,
                )?;
                State::Done(Answer::of_query(Snapshot {
                    columns: program.layout.columns.clone(),
                    rows,
                    ..snapshot
                }))
            }
            State::Building(install, lease, target) => {
                require_built(install)?;
                let (view, target) = (lease.view.clone(), target.clone());
                let snapshot = if target.is_none() {
                    Some(rows_of(&view)?.snapshot().map_err(Error::of_query)?)
                } else {
                    None
                };
                let written = self.engine.host.run(move |engine| {
                    // The view goes first, so that it need not follow the write.
                    let read = |engine: &mut Coordinator| {
                        let snapshot = engine.read_whole(&view);
                        engine.drop_if_unwanted(&view)?;
                        Ok(snapshot.map_err(Error::of_query)?.rows)
                    };
                    let answer = target.map(|target| target.write(engine, read)).transpose()?;
                    engine.drop_if_unwanted(&view)?;
                    Ok(answer.flatten())
                })?;
                written.or(snapshot.map(Answer::of_query)).map_or(State::Unbound, State::Done)
            }
            State::Reading(_) | State::Done(_) => unreachable!("only a view is waited for"),
        })
    }

    fn start(&self) -> Result<State<H>> {
        let Running { engine: Engine { host, .. }, parsed, .. } = self;
        let own = Arc::clone(parsed);
        Ok(match &parsed.action {
            Action::Query | Action::Write => return self.start_rows(),
            Action::Explain => State::Done(self.explain()?),
            Action::Create(pipeline, if_there) => {
                let command = if pipeline.datasets.is_empty() { "create view" } else { "create table" };
                let (pipeline, if_there) = (pipeline.clone(), *if_there);
                match host.run(move |engine| engine.create(&pipeline, if_there))? {
                    Some(ticket) => State::Creating(Install::new(host.clone(), ticket, false), command),
                    None => State::Done(Answer::done(command, self.engine.version()?)),
                }
            }
            // Each view and each read has the indexes that it needs, so there is only the statement to check.
            Action::CreateIndex(table, columns) => {
                let table = table.clone();
                let (shape, version) =
                    host.run(move |engine| Ok((engine.shape_named(&table, &own.sql)?, engine.version())))?;
                let is_missing = |column: &&Text| {
                    !shape.heading.names().any(|name| name.eq_ignore_ascii_case(&column.value))
                };
                if let Some(Text { value, span }) = columns.iter().find(is_missing) {
                    return Err(
                        Error::unknown(Code::UnknownColumn, "column", value, shape.heading.names()).at(span)
                    );
                }
                State::Done(Answer::done("create index", version))
            }
            Action::Drop(dropping) => {
                let command = if dropping.are_tables { "drop table" } else { "drop view" };
                let dropping = dropping.clone();
                let (retired, version) =
                    host.run(move |engine| Ok((engine.drop_all(&dropping, &own.sql)?, engine.version())))?;
                for source in retired {
                    self.engine.release(source)?;
                }
                State::Done(Answer::done(command, version))
            }
            Action::Truncate(tables) => {
                let clears = tables.iter().fold(Transaction::new(), |all, table| all.clear(&table.value));
                State::Done(Answer::done("truncate", self.engine.commit(clears)?))
            }
        })
    }

    fn start_rows(&self) -> Result<State<H>> {
        let Engine { host, limits, .. } = &self.engine;
        let parsed = self.engine.at_present(&self.parsed)?;
        let row_bytes = limits.row_bytes;
        let (shapes, language) = self.engine.context_of(&parsed.sql)?;
        let Bound { rows: plan, write, .. } = parsed.bind(&shapes, &language)?;
        let target =
            write.map(|write| Arc::new(Target { writing: Writing::new(write), shapes: shapes.clone() }));
        let answer = match (Direct::of(&plan), target) {
            (Some(direct @ Direct { source: Source::View { .. }, .. }), None) => {
                return Ok(State::Reading(direct));
            }
            (Some(Direct { source: Source::Nothing, program }), target) => {
                let rows = program.run([[]], row_bytes)?;
                match target {
                    Some(target) => host.run(move |engine| target.write(engine, |_| Ok(rows)))?,
                    None => Some(selected(&program, rows, self.engine.version()?)),
                }
            }
            (Some(Direct { source: Source::Key(table, key), program }), target) => {
                host.run(move |engine| {
                    if !engine.is_unchanged(&table, &shapes) {
                        return Ok(None);
                    }
                    let (row, stale) = engine.row_with_key(&table, &key)?;
                    let rows = program.run(row.iter().map(packed::Row::datums), row_bytes)?;
                    match target {
                        Some(target) => target.write(engine, |_| Ok(rows)),
                        None => Ok(Some(Answer {
                            stale: Vec::from_iter(stale),
                            ..selected(&program, rows, engine.version())
                        })),
                    }
                })?
            }
            (_, target) => {
                let sql = parsed.sql.clone();
                let inputs = plan.rel.gets().into_iter().filter(|get| shapes.contains_key(&*get.source));
                let inputs = Vec::<Name>::from_iter(inputs.map(|get| get.source.clone()));
                let (ticket, lease) = host.run(move |engine| engine.start_transient(None, sql, &inputs))?;
                return Ok(State::Building(Install::new(host.clone(), ticket, false), lease, target));
            }
        };
        Ok(answer.map_or(State::Unbound, State::Done))
    }

    /// A row for each line of a query's plan.
    fn explain(&self) -> Result<Answer> {
        let parsed = self.engine.at_present(&self.parsed)?;
        let sql = parsed.sql.clone();
        let (shapes, language) = self.engine.context_of(&sql)?;
        let plan = match Direct::of(&parsed.bind(&shapes, &language)?.rows).map(|direct| direct.source) {
            Some(Source::Nothing) => "evaluates constants".into(),
            Some(Source::Key(table, _)) => format!("finds a row of `{table}` by its key"),
            Some(Source::View { name, matching, .. }) if matching.is_empty() => {
                format!("reads view `{name}`")
            }
            Some(Source::View { name, .. }) => format!("finds rows of view `{name}` by an index"),
            None => self.engine.host.run(move |engine| engine.plan_of(sql, &shapes))?,
        };
        let mut columns = Columns::default();
        let heading =
            Heading { named: vec![("QUERY PLAN".into(), columns.add("", Kind::TEXT))], ..Heading::default() };
        let layout = Arc::new(layout(&heading, &columns, 1));
        let rows = Vec::from_iter(
            plan.lines().map(|line| Row::new(&layout, packed::Row::pack([Datum::Text(line)]))),
        );
        Ok(Answer {
            count: rows.len() as u64,
            columns: layout.columns.clone(),
            rows,
            ..Answer::done("explain", self.engine.version()?)
        })
    }
}

fn selected(program: &Program, rows: Vec<Row>, version: u64) -> Answer {
    Answer {
        count: rows.len() as u64,
        columns: program.layout.columns.clone(),
        rows,
        ..Answer::done("select", version)
    }
}

impl<H: Host> fmt::Debug for Running<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Running").field(&self.parsed.sql.text.value).finish()
    }
}
