//! `tallyflow run`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use tallyflow::{Declaration, Engine, Host, Stats, Threaded, Transaction};
use tallyflow_sources::File;

use crate::args::{Emit, Format, Run};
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
    let format = match (options.emit, options.format) {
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

    let document = &Document::open(&options.document, limits)?;
    let changes =
        options.changes.as_ref().map(|path| Changes::open(path, options, limits.line_bytes)).transpose()?;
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
        _ if options.follow => Session::start(builder.build()?, document, options, format)?.follow(changes),
        _ if has_producers && may_wait => {
            Session::start(builder.build()?, document, options, format)?.watch(changes)
        }
        1 if is_alone => Session::start(builder.build_inline()?, document, options, format)?.run(changes),
        _ => Session::start(builder.build()?, document, options, format)?.run(changes),
    }
}

pub struct Session<'a, H: Host> {
    pub engine: Engine<H>,
    pub document: &'a Document,
    options: &'a Run,
    format: Format,
    view: &'a str,
    /// The engine as the run found it.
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
        let (before, views) = (engine.stats()?, || document.pipeline.views());
        let view = options.view.as_deref().or(views().find(|view| *view == "main")).or(views().last());
        let view =
            view.ok_or_else(|| Stop::refused("the document has no view to print; add `from` and `pipe`"))?;
        let stored = before.datasets.iter().filter(|dataset| dataset.rows > 0).map(|dataset| &dataset.name);
        let supplied = options.data.iter().map(|(name, _)| name).chain(stored).cloned().collect();
        let session = Session { engine, document, options, format, view, before, supplied };
        if options.engine.dir.is_some() {
            session.rehearse()?;
        }
        document.install(&session.engine)?;
        if options.changes.is_none() {
            session.require_inputs()?;
        }
        Ok(session)
    }

    /// Tries the flags on the document alone, if that stands without what is stored.
    fn rehearse(&self) -> Result<(), Stop> {
        let (trial, is_written) = (
            self.document.builder().build_inline()?,
            self.document.pipeline.views().any(|view| view == self.view),
        );
        let is_stored = self.before.views.iter().any(|view| view.name == self.view);
        if self.document.install(&trial).is_ok() && (is_written || !is_stored) {
            let query = trial.view(self.view)?;
            self.options.after.map(|_| query.after(0).subscribe()).transpose()?;
        }
        if self.options.changes.is_none() { self.require_inputs() } else { Ok(()) }
    }

    fn run(mut self, changes: Option<Changes>) -> Result<(), Stop> {
        let (query, options) = (self.engine.view(self.view)?, self.options);
        let (data, intake) = (self.data()?, self.document.intake(&self.engine));
        let is_once = changes.is_none() && options.emit == Emit::Rows && !query.is_final();
        let loaded = if is_once { intake.once(data) } else { intake.load(data) };
        screen::end_progress();
        loaded?;
        let mut report = Report::new(query, self.before.version, options, self.format)?;
        let outcome = report.catch_up().and_then(|()| {
            let Some(mut changes) = changes else { return Ok(()) };
            changes.resume(&self.engine)?;
            while let Some(datasets) = changes.apply_next(&self.engine, &mut report.out)? {
                self.supplied.extend(datasets);
                report.catch_up()?;
            }
            self.require_inputs()
        });
        self.finish(report, outcome)
    }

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
        let outcome = report.query.clone().limit(if is_printed { 0 } else { usize::MAX }).snapshot();
        let has_ending = report.events.is_some() || !options.follow;
        report.finish(outcome.as_ref().ok().filter(|_| has_ending))?;
        let after = engine.stats()?;
        stats::drops(&before, &after).into_iter().for_each(say);
        if let Some(errors) =
            outcome.as_ref().ok().map(|snapshot| &snapshot.errors).filter(|errors| errors.count() > 0)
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
        let help = "declare it under `datasets`, or give it data with `--data NAME=FILE`";
        let supplied: Vec<&str> = self.supplied.iter().map(String::as_str).collect();
        self.document
            .pipeline
            .require_inputs(&supplied)
            .map_err(|error| self.document.refusal(&error, Some(help)))
    }

    /// The rows of every `--data`, unless an earlier run has given its dataset rows.
    fn data(&self) -> Result<Transaction, Stop> {
        let (mut transaction, version) = (Transaction::new(), self.before.version);
        if version > 0 {
            let line = self.engine.position(bookmark::PRODUCER)?;
            let line = line.map(|position| {
                let line = Bookmark::of(&position)
                    .map_or(position.to_string(), |bookmark| bookmark.line.to_string());
                format!("; the last line of `--changes` to be applied was line {line} of its input")
            });
            say(format_args!("note: `--dir` carries on from version {version}{}", line.unwrap_or_default()));
        }
        for (dataset, path) in &self.options.data {
            if self.before.datasets.iter().any(|stored| stored.name == *dataset && stored.inserted > 0) {
                say(format_args!(
                    "warning: `{dataset}` has had rows in an earlier run, so its `--data` is not loaded"
                ));
                continue;
            }
            let file = if path == "-" { File::read("standard input", io::stdin()) } else { File::open(path) };
            let name = path.display().to_string();
            let file = file?.on_progress(move |done, total| screen::progress(&name, done, Some(total)));
            let file = self
                .options
                .data_option
                .iter()
                .try_fold(file, |file, (key, value)| file.option(key, value))?;
            let warnings =
                file.load(&self.document.pipeline, dataset, &mut transaction).map_err(|error| {
                    let has_remedy = error.to_string().contains("the option `");
                    Stop::refused(format_args!(
                        "{error}{}",
                        if has_remedy { "\nhelp: give an option as `--data-option KEY=VALUE`" } else { "" }
                    ))
                })?;
            warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
        }
        Ok(transaction)
    }
}

impl Session<'_, Threaded> {
    /// As [`Session::run`], but it also prints the events that come between two lines of changes.
    fn watch(self, changes: Option<Changes>) -> Result<(), Stop> {
        let has_events = self.options.emit == Emit::Changes || self.engine.view(self.view)?.is_final();
        if has_events { self.follow(changes) } else { self.run(changes) }
    }

    fn follow(self, changes: Option<Changes>) -> Result<(), Stop> {
        let inputs = Inputs::load(&self, self.data()?, self.options.follow);
        screen::end_progress();
        let mut inputs = inputs?;
        let mut report =
            Report::new(self.engine.view(self.view)?, self.before.version, self.options, self.format)?;
        if let Some(mut changes) = changes {
            changes.resume(&self.engine)?;
            inputs.apply(changes, self.engine.clone());
        }
        let outcome = inputs.print(&mut report, self.format, self.options.raw_text);
        self.finish(report, outcome)
    }
}
