//! `tallyflow run`.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::path::Path;

use tallyflow::{Change, Engine, Host, Snapshot, Subscription, Transaction};
use tallyflow_sources::File;

use crate::args::{Emit, Format, Limits, Run};
use crate::changes::Changes;
use crate::document::Document;
use crate::output::Printer;
use crate::stop::{Stop, say};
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
    let changes = options.changes.as_ref().map(|path| Changes::open(path, limits.line_bytes)).transpose()?;
    let mut builder = Engine::builder().workers(options.workers).limits(limits.engine);
    if let Some(folder) = &options.dir {
        builder = builder.dir(folder);
    }
    match options.workers {
        1 => Session { engine: builder.build_inline()?, document, options, format }.run(changes),
        _ => Session { engine: builder.build()?, document, options, format }.run(changes),
    }
}

struct Session<'a, H: Host> {
    engine: Engine<H>,
    document: &'a Document,
    options: &'a Run,
    format: Format,
}

impl<H: Host> Session<'_, H> {
    fn run(&self, changes: Option<Changes>) -> Result<(), Stop> {
        let Session { engine, document, options, .. } = self;
        document.install(engine)?;
        let view = self.view()?;
        let query = engine.view(view)?;
        let before = engine.stats()?;
        let stored = before.datasets.iter().filter(|dataset| dataset.rows > 0).map(|dataset| &dataset.name);
        let mut supplied: BTreeSet<String> =
            options.data.iter().map(|(name, _)| name).chain(stored).cloned().collect();
        if changes.is_none() {
            self.require_inputs(&supplied)?;
        }
        if before.version == 0 {
            engine.commit(self.load()?)?;
        } else if !options.data.is_empty() {
            say(format_args!(
                "warning: `--data` is not loaded, since `--dir` carries on from version {}",
                before.version
            ));
        }

        let after = options.after.or(query.is_final().then_some(before.version));
        let events = match after {
            Some(version) => Some(query.clone().after(version).subscribe()?),
            None => (options.emit == Emit::Changes).then(|| query.subscribe()).transpose()?,
        };
        let (out, printer) =
            (BufWriter::new(io::stdout().lock()), Printer::new(self.format, options.raw_text));
        let mut output = Output { out, printer, events, emit: options.emit, format: self.format };
        output.catch_up()?;
        if let Some(mut changes) = changes {
            while let Some(datasets) = self.apply_next(&mut changes, &mut output.out)? {
                supplied.extend(datasets);
                output.catch_up()?;
            }
            self.require_inputs(&supplied)?;
        }
        if query.is_final() && options.dir.is_none() {
            engine.commit(Transaction::new().end_streams())?;
            output.catch_up()?;
        }

        // With events, the last read is only to learn whether the view is failed.
        let outcome = if output.events.is_some() { query.limit(0).snapshot() } else { query.snapshot() };
        output.finish(outcome.as_ref().ok())?;
        let after = engine.stats()?;
        stats::drops(&before, &after).into_iter().for_each(say);
        if let Some(Snapshot { errors, .. }) =
            outcome.as_ref().ok().filter(|snapshot| snapshot.errors.count() > 0)
        {
            let count = errors.count();
            say(format_args!(
                "warning: errors that view `{view}` passed over: {count}\n{}",
                output::errors(errors)
            ));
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

    fn view(&self) -> Result<&str, Stop> {
        let views = || self.document.pipeline.views();
        let view = self.options.view.as_deref().or(views().find(|view| *view == "main")).or(views().last());
        view.ok_or_else(|| Stop::refused("the document has no view to print; add `from` and `pipe`"))
    }

    fn require_inputs(&self, supplied: &BTreeSet<String>) -> Result<(), Stop> {
        let help = "declare it under `datasets`, or give it data with `--data NAME=FILE`";
        let supplied: Vec<&str> = supplied.iter().map(String::as_str).collect();
        self.document
            .pipeline
            .require_inputs(&supplied)
            .map_err(|error| self.document.refusal(&error, Some(help)))
    }

    /// Version 1: every `source`, and then every `--data`.
    fn load(&self) -> Result<Transaction, Stop> {
        let (pipeline, data) = (&self.document.pipeline, &self.options.data);
        let mut transaction = Transaction::new();
        for dataset in pipeline.datasets() {
            let Some(path) = dataset.source_file() else { continue };
            let mut file = File::open(self.document.resolve(path))?;
            if let Some(format) = dataset.source_format().and_then(tallyflow_sources::Format::named) {
                file = file.format(format);
            }
            file.load(pipeline, dataset.name(), &mut transaction)?;
        }
        for (dataset, path) in data {
            open(path)?.load(pipeline, dataset, &mut transaction)?;
        }
        Ok(transaction)
    }

    /// Commits the next line that is accepted, and returns the datasets that it names.
    fn apply_next(&self, changes: &mut Changes, out: &mut impl Write) -> Result<Option<Vec<String>>, Stop> {
        loop {
            if !changes.is_ready() {
                out.flush()?;
            }
            let Some(line) = changes.next()? else { return Ok(None) };
            let outcome = line.and_then(|transaction| {
                let datasets = transaction.datasets().map(String::from).collect();
                self.engine.commit(transaction)?;
                Ok(datasets)
            });
            match outcome {
                Ok(datasets) => return Ok(Some(datasets)),
                Err(refusal) if self.options.skip_bad && refusal.is_of_the_line() => {
                    say(changes.report("skipped", refusal))
                }
                Err(refusal) => return Err(Stop::Refused(changes.report("error", refusal))),
            }
        }
    }
}

/// Standard output, and the events that go there as they come.
struct Output {
    out: BufWriter<StdoutLock<'static>>,
    printer: Printer,
    events: Option<Subscription>,
    emit: Emit,
    format: Format,
}

impl Output {
    fn catch_up(&mut self) -> io::Result<()> {
        self.events.iter().flat_map(Subscription::try_iter).try_for_each(|event| match self.emit {
            Emit::Changes => output::event(&event, self.format, &mut self.out),
            Emit::Rows => {
                self.printer.rows(&Vec::from_iter(event.changes().iter().map(Change::row)), &mut self.out)
            }
        })
    }

    /// Ends the output, given the view as it is at the end unless it is failed.
    fn finish(mut self, last: Option<&Snapshot>) -> io::Result<()> {
        if let (Emit::Rows, Some(snapshot)) = (self.emit, last) {
            self.printer.rows(&Vec::from_iter(&snapshot.rows), &mut self.out)?;
            self.printer.finish(&snapshot.columns, &mut self.out)?;
        }
        self.out.flush()
    }
}

fn open(path: &Path) -> Result<File, tallyflow_sources::Error> {
    if path == "-" { File::read("standard input", io::stdin()) } else { File::open(path) }
}
