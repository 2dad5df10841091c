//! `run --follow`: prints a view as its sources change it, for as long as any of them goes on.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tallyflow::source::Following;
use tallyflow::{Engine, Snapshot, Threaded, Transaction};

use crate::args::Format;
use crate::changes::Changes;
use crate::document::Document;
use crate::output::{self, Printer};
use crate::report::Report;
use crate::screen::{self, say};
use crate::stop::Stop;

/// The least time between two printings of the whole view.
const PACE: Duration = Duration::from_millis(100);

/// The sources and the lines of changes, which are applied on other threads.
pub struct Inputs {
    sources: Option<Following>,
    /// Those threads report a failure through this channel.
    failure_sender: mpsc::Sender<Stop>,
    failures: mpsc::Receiver<Stop>,
    changes: Option<std::thread::JoinHandle<()>>,
}

impl Inputs {
    /// Loads `data` and the document's sources. If `follows` is set, the sources go on being read.
    pub fn load(
        document: &Document,
        engine: &Engine,
        data: Transaction,
        follows: bool,
    ) -> Result<Inputs, Stop> {
        let (failure_sender, failures) = mpsc::channel::<Stop>();
        let sender = failure_sender.clone();
        let intake = document.intake(engine).on_notice(move |notice| {
            if let Some(error) = screen::notice(notice) {
                _ = sender.send(error.into());
            }
        });
        let sources = if follows {
            Some(intake.follow(data)?)
        } else {
            intake.load(data)?;
            None
        };
        Ok(Inputs { sources, failure_sender, failures, changes: None })
    }

    /// Starts a thread that applies the lines of changes, until they end or one fails.
    pub fn apply(&mut self, mut changes: Changes, engine: Engine) {
        let sender = self.failure_sender.clone();
        self.changes = Some(std::thread::spawn(move || {
            loop {
                match changes.apply_next(&engine, &mut io::sink()) {
                    Ok(Some(_)) => {}
                    Ok(None) => return,
                    Err(stop) => {
                        _ = sender.send(stop);
                        return;
                    }
                }
            }
        }));
    }

    /// Calls `show` again and again until the inputs have ended or one has failed, and once more after that.
    fn drive(self, mut show: impl FnMut() -> Result<(), Stop>) -> Result<(), Stop> {
        loop {
            let goes_on = self.sources.as_ref().is_some_and(Following::is_running)
                || self.changes.as_ref().is_some_and(|thread| !thread.is_finished());
            let failure = self.failures.try_recv().ok();
            if failure.is_some() || !goes_on {
                drop(self.sources);
                show()?;
                return failure.map_or(Ok(()), Err);
            }
            show()?;
        }
    }

    /// Prints events as they come or, if there are to be none, the whole view whenever it changes.
    pub fn print(self, report: &mut Report<Threaded>, format: Format, raw_text: bool) -> Result<(), Stop> {
        if report.events.is_none() {
            return self.print_whole(report, format, raw_text);
        }
        self.drive(|| {
            if let Some(events) = &report.events
                && let Some(event) = events.recv_timeout(PACE)?
            {
                report.print(&event)?;
            }
            report.catch_up()?;
            Ok(report.out.flush()?)
        })
    }

    /// Prints the whole view whenever it changes. A table on a terminal is redrawn in place.
    fn print_whole(self, report: &mut Report<Threaded>, format: Format, raw_text: bool) -> Result<(), Stop> {
        let redraws = format == Format::Table && io::stdout().is_terminal();
        // The table's frame takes four lines, and the note below it one.
        let room = || screen::height().saturating_sub(5).max(1);
        // One row more than fits tells whether any are left out.
        let page =
            |query: &tallyflow::Query| if redraws { query.clone().limit(room() + 1) } else { query.clone() };
        // An event only signals that the view has changed. The rows come from a snapshot.
        let mut events = page(&report.query).buffer(1).subscribe()?;
        let mut watched_room = room();
        let mut is_first = true;
        self.drive(|| {
            if redraws && watched_room != room() {
                // The terminal has been resized, so another number of rows must be watched.
                watched_room = room();
                events = page(&report.query).buffer(1).subscribe()?;
            }
            if events.recv_timeout(PACE)?.is_none() {
                return Ok(());
            }
            let start = Instant::now();
            events.try_iter().for_each(drop);
            let mut text = Vec::new();
            match page(&report.query).snapshot() {
                Ok(mut snapshot) if redraws => {
                    let has_more = snapshot.rows.len() > room();
                    snapshot.rows.truncate(room());
                    Printer::new(format, raw_text).all(&snapshot, &mut text)?;
                    writeln!(text, "{}", note(&snapshot, has_more))?;
                    screen::draw(&String::from_utf8_lossy(&text))?;
                }
                Ok(snapshot) => {
                    for stale in &snapshot.stale {
                        say(format_args!("warning: {stale}"));
                    }
                    if !is_first {
                        writeln!(report.out)?;
                    }
                    is_first = false;
                    Printer::new(format, raw_text).all(&snapshot, &mut report.out)?;
                    report.out.flush()?;
                }
                Err(error) => {
                    let Some(errors) = error.view_errors() else { return Err(error.into()) };
                    let failure =
                        format!("the view is failed, until a change heals it\n{}", output::errors(errors));
                    if redraws { screen::draw(&failure)? } else { say(format_args!("warning: {failure}")) }
                }
            }
            std::thread::sleep(PACE.saturating_sub(start.elapsed()));
            Ok(())
        })
    }
}

/// Returns the line that goes below a redrawn table.
fn note(snapshot: &Snapshot, has_more: bool) -> String {
    let more = if has_more { "; there are more rows than fit" } else { "" };
    let stale = snapshot.stale.iter().map(|stale| format!("; {stale}"));
    screen::printable(&format!("version {}{more}{}", snapshot.version, String::from_iter(stale)))
}
