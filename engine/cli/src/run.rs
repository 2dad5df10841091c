//! `tallyflow run` and `tallyflow sql`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::Path;

use tallyflow::{Budget, Declaration, Engine, Host, Query, Snapshot, Stats, Threaded, Transaction};
use tallyflow_sources::File;

use crate::args::{Emit, Format, Run, Sql};
use crate::bookmark::{self, Bookmark};
use crate::changes::Changes;
use crate::document::Document;
use crate::follow::Inputs;
use crate::limits::Limits;
use crate::report::Report;
use crate::screen::{self, say};
use crate::stop::Stop;
use crate::{output, stats};

pub fn run(options: &Run, limits: &Limits) -> Result<(), Stop> {
    run_document(&Document::open(&options.document, limits)?, options, limits)
}

pub fn sql(options: &Sql, limits: &Limits) -> Result<(), Stop> {
    let run = options.as_run();
    run_document(
        &Document::of_query(&run.document, &options.query, &options.data_option, limits)?,
        &run,
        limits,
    )
}

fn run_document(document: &Document, options: &Run, limits: &Limits) -> Result<(), Stop> {
    let format = match (options.printing.emit, options.printing.format) {
        (Emit::Changes, Some(Format::Csv | Format::Json)) => {
            return Err(Stop::refused("`--emit changes` prints as `ndjson` or as `table`"));
        }
        (_, Some(format)) => format,
        (Emit::Changes, None) => Format::Ndjson,
        (Emit::Rows, None) if io::stdout().is_terminal() => Format::Table,
        (Emit::Rows, None) => Format::Csv,
    };
    let paths = options.data.iter().map(|(_, path)| path).chain(&options.changes);
    if paths.filter(|path| *path == "-").count() > 1 {
        return Err(Stop::refused("standard input can be read only once, but `-` is given twice"));
    }

    let changes = match &options.changes {
        Some(path) => Some(Changes::open(path, options, limits.line_bytes)?),
        None => None,
    };
    let mut builder = options
        .engine
        .apply(document.builder())
        .on_warning(|warning| say(format_args!("warning: {warning}")));
    let is_alone = options.engine.cluster.cluster.is_empty();
    if !is_alone {
        // The run may be waiting for input, and would not hear that a process is lost.
        builder = builder.on_stop(|error| Stop::from(error.clone()).exit_now());
    }
    // While it waits for a line, a producer may fall idle, and the rows that it held back become final.
    let has_producers = document.pipeline.datasets().iter().any(Declaration::has_producers);
    let may_wait = changes.as_ref().is_some_and(|changes| !changes.is_file());
    match options.engine.workers {
        _ if options.follow => {
            Session::start(builder.follow_machine_clock().build()?, document, options, format)?
                .follow(changes)
        }
        _ if has_producers && may_wait => {
            Session::start(builder.build()?, document, options, format)?.watch(changes)
        }
        1 if is_alone => Session::start(builder.build_inline()?, document, options, format)?.run(changes),
        _ => Session::start(builder.build()?, document, options, format)?.run(changes),
    }
}

/// One run of a document on an engine.
struct Session<'a, H: Host> {
    engine: Engine<H>,
    document: &'a Document,
    options: &'a Run,
    format: Format,
    view: &'a str,
    /// The engine's statistics at the start of the run.
    before: Stats,
    /// The datasets that have been given rows.
    supplied: BTreeSet<String>,
}

impl<'a, H: Host> Session<'a, H> {
    /// Installs the document, but only once the flags are known to suit it, since a durable engine would keep it.
    fn start(
        engine: Engine<H>,
        document: &'a Document,
        options: &'a Run,
        format: Format,
    ) -> Result<Self, Stop> {
        let before = engine.stats()?;
        let views = || document.pipeline.views();
        let view = options.view.as_deref().or(views().find(|view| *view == "main")).or(views().last());
        let view =
            view.ok_or_else(|| Stop::refused("the document has no view to print; add `from` and `pipe`"))?;
        let stored = before.datasets.iter().filter(|dataset| dataset.rows > 0).map(|dataset| &dataset.name);
        let supplied = options.data.iter().map(|(name, _)| name).chain(stored).cloned().collect();
        let session = Session { engine, document, options, format, view, before, supplied };
        if options.engine.dir.is_some() {
            session.dry_run()?;
        }
        document.install(&session.engine)?;
        if options.changes.is_none() {
            session.require_inputs()?;
        }
        Ok(session)
    }

    /// Checks the flags on a scratch engine, if the document can be installed without what is stored.
    fn dry_run(&self) -> Result<(), Stop> {
        let trial = self.document.builder().build_inline()?;
        let is_written = self.document.pipeline.views().any(|view| view == self.view);
        let is_stored = self.before.views.iter().any(|view| view.name == self.view);
        if self.document.install(&trial).is_ok() && (is_written || !is_stored) {
            let query = trial.view(self.view)?;
            if self.options.after.is_some() {
                // This fails if the view is not one that `--after` can resume.
                query.after(0).subscribe()?;
            }
        }
        if self.options.changes.is_none() { self.require_inputs() } else { Ok(()) }
    }

    /// The view to print. A final view's rows are lost if the output falls too far behind, so its buffer is given about a
    /// sixteenth of the memory.
    fn query(&self) -> Result<Query<H>, Stop> {
        const EVENT_BYTES: usize = 4 << 10;
        let query = self.engine.view(self.view)?;
        let events = (self.document.limits.memory_bytes / 16 / EVENT_BYTES).clamp(1 << 10, 1 << 16);
        Ok(if query.is_final() { query.buffer(events) } else { query })
    }

    /// Loads the data, applies the changes on this thread, and prints the result.
    fn run(mut self, changes: Option<Changes>) -> Result<(), Stop> {
        let options = self.options;
        let query = self.query()?;
        let data = self.data()?;
        let intake = self.document.intake(&self.engine);
        let is_once = changes.is_none() && options.printing.emit == Emit::Rows && !query.is_final();
        let loaded = if is_once { intake.once(data) } else { intake.load(data) };
        screen::end_progress();
        loaded?;
        self.document.require_sound_query(&self.engine)?;
        let mut report = Report::new(query, self.before.version, options, self.format)?;
        let outcome = self.apply_changes(changes, &mut report);
        self.finish(report, outcome)
    }

    /// Prints the events of the load, and then applies each line of changes and prints its events.
    fn apply_changes(&mut self, changes: Option<Changes>, report: &mut Report<H>) -> Result<(), Stop> {
        report.catch_up()?;
        let Some(mut changes) = changes else { return Ok(()) };
        changes.resume(&self.engine)?;
        while let Some(datasets) = changes.apply_next(&self.engine, &mut report.out)? {
            self.supplied.extend(datasets);
            report.catch_up()?;
        }
        self.require_inputs()
    }

    /// Ends the output, gives the warnings, and fails if the view is failed.
    fn finish(self, mut report: Report<H>, outcome: Result<(), Stop>) -> Result<(), Stop> {
        let Session { engine, options, view, before, .. } = self;
        if let Err(stop) = outcome {
            _ = report.finish(None);
            return Err(stop);
        }
        if report.query.is_final() && options.engine.dir.is_none() {
            engine.commit(Transaction::new().end_streams())?;
            report.catch_up()?;
        }

        // If the rows are out already, the last read is only to learn whether the view is failed.
        let is_printed = report.events.is_some() || options.follow;
        let limit = if is_printed { 0 } else { usize::MAX };
        let outcome = report.query.clone().limit(limit).snapshot();
        let has_ending = report.events.is_some() || !options.follow;
        report.finish(outcome.as_ref().ok().filter(|_| has_ending))?;
        let after = engine.stats()?;
        for warning in stats::drops(&before, &after) {
            say(warning);
        }
        if let Ok(Snapshot { errors, .. }) = &outcome
            && errors.count() > 0
        {
            say(format_args!(
                "warning: errors that view `{view}` passed over: {}\n{}",
                errors.count(),
                output::errors(errors)
            ));
        }
        // A source that was followed has said what became of it.
        if !options.follow {
            let stale = outcome.as_ref().map_or_else(|error| error.stale(), |snapshot| &snapshot.stale);
            for stale in stale {
                say(format_args!("warning: {stale}"));
            }
        }
        if options.stats {
            say(stats::report(&after));
        }
        outcome.map(drop).map_err(|error| match error.view_errors() {
            Some(errors) => {
                Stop::Failed(format!("error: view `{view}` is failed\n{}", output::errors(errors)))
            }
            None => error.into(),
        })
    }

    fn require_inputs(&self) -> Result<(), Stop> {
        let help = match self.document.is_query {
            true => {
                "name a file in single quotes, as in `from 'sales.csv'`, or give one with `--data NAME=FILE`; a name with capitals needs double quotes"
            }
            false => "declare it under `datasets`, or give it data with `--data NAME=FILE`",
        };
        let supplied: Vec<&str> = self.supplied.iter().map(String::as_str).collect();
        self.document
            .pipeline
            .require_inputs(&supplied)
            .map_err(|error| self.document.refusal(&error, Some(help)))
    }

    /// Reads each `--data` into one transaction, except those whose datasets had rows in an earlier run.
    fn data(&self) -> Result<Transaction, Stop> {
        if self.before.version > 0 {
            self.note_earlier_run()?;
        }
        let mut transaction = Transaction::new().within(self.engine.budget());
        for (dataset, path) in &self.options.data {
            if self.before.datasets.iter().any(|stored| stored.name == *dataset && stored.inserted > 0) {
                say(format_args!(
                    "warning: `{dataset}` has had rows in an earlier run, so its `--data` is not loaded"
                ));
                continue;
            }
            self.load_file(dataset, path, &mut transaction)?;
        }
        Ok(transaction)
    }

    /// Says how far the earlier runs on `--dir` got.
    fn note_earlier_run(&self) -> Result<(), Stop> {
        let mut note = format!("note: `--dir` carries on from version {}", self.before.version);
        if let Some(position) = self.engine.position(bookmark::PRODUCER)? {
            let line = match Bookmark::of(&position) {
                Some(bookmark) => bookmark.line.to_string(),
                None => position.to_string(),
            };
            note += &format!("; the last line of `--changes` to be applied was line {line} of its input");
        }
        say(note);
        Ok(())
    }

    /// Adds the rows of one `--data` to a transaction.
    fn load_file(&self, dataset: &str, path: &Path, transaction: &mut Transaction) -> Result<(), Stop> {
        // An engine that is still empty can spare as much again for the file, which goes before its rows are applied.
        let budget = match self.before.version {
            0 => Budget::new(&self.document.limits),
            _ => self.engine.budget().clone(),
        };
        let file = if path == "-" {
            File::read_within("standard input", io::stdin(), &budget)?
        } else {
            File::open_within(path, &budget)?
        };
        let name = path.display().to_string();
        let mut file = file.on_progress(move |done, total| screen::progress(&name, done, Some(total)));
        for (key, value) in &self.options.data_option {
            file = file.option(key, value)?;
        }
        let warnings = file.load(&self.document.pipeline, dataset, transaction).map_err(|error| {
            if error.to_string().contains("the option `") {
                return Stop::refused(format_args!(
                    "{error}\nhelp: give an option as `--data-option KEY=VALUE`"
                ));
            }
            error.into()
        })?;
        for warning in warnings {
            say(format_args!("warning: {warning}"));
        }
        Ok(())
    }
}

impl Session<'_, Threaded> {
    /// Runs as [`Session::run`] does, but also prints the events that come between two lines of changes.
    fn watch(self, changes: Option<Changes>) -> Result<(), Stop> {
        let has_events =
            self.options.printing.emit == Emit::Changes || self.engine.view(self.view)?.is_final();
        if has_events { self.follow(changes) } else { self.run(changes) }
    }

    /// Applies the inputs on other threads, and prints the view on this one as it changes.
    fn follow(self, changes: Option<Changes>) -> Result<(), Stop> {
        let inputs = Inputs::load(self.document, &self.engine, self.data()?, self.options.follow);
        screen::end_progress();
        let mut inputs = inputs?;
        let mut report = Report::new(self.query()?, self.before.version, self.options, self.format)?;
        if let Some(mut changes) = changes {
            changes.resume(&self.engine)?;
            inputs.apply(changes, self.engine.clone());
        }
        let outcome = inputs.print(&mut report, self.format, self.options.printing.raw_text);
        self.finish(report, outcome)
    }
}
