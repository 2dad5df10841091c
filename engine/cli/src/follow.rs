//! `run --follow`: prints a view as its sources change it, for as long as any of them goes on.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tallyflow::source::Following;
use tallyflow::{Engine, Snapshot, Subscription, Threaded, Transaction};

use crate::args::Format;
use crate::changes::Changes;
use crate::output::{self, Printer};
use crate::report::Report;
use crate::run::Session;
use crate::screen::{self, say};
use crate::stop::Stop;

/// The least time between two printings of the whole view.
const PACE: Duration = Duration::from_millis(100);

/// The sources and the lines of changes, which are applied on other threads.
pub struct Inputs {
    sources: Option<Following>,
    failures: (mpsc::Sender<Stop>, mpsc::Receiver<Stop>),
    changes: Option<std::thread::JoinHandle<()>>,
}

impl Inputs {
    pub fn load(session: &Session<'_, Threaded>, data: Transaction, follows: bool) -> Result<Inputs, Stop> {
        let failures = mpsc::channel();
        let sender = failures.0.clone();
        let notify = move |notice| _ = screen::notice(notice).map(|error| sender.send(error.into()));
        let intake = session.document.intake(&session.engine).on_notice(notify);
        let sources = if follows {
            Some(intake.follow(data)?)
        } else {
            intake.load(data)?;
            None
        };
        Ok(Inputs { sources, failures, changes: None })
    }

    pub fn apply(&mut self, mut changes: Changes, engine: Engine) {
        let failures = self.failures.0.clone();
        self.changes = Some(std::thread::spawn(move || {
            let mut outcomes =
                std::iter::from_fn(|| changes.apply_next(&engine, &mut io::sink()).transpose());
            _ = outcomes.find_map(Result::err).map(|stop| failures.send(stop));
        }));
    }

    /// Calls `show` again and again until the inputs have ended or one has failed, and once more after that.
    fn drive(self, mut show: impl FnMut() -> Result<(), Stop>) -> Result<(), Stop> {
        loop {
            let goes_on = self.sources.as_ref().is_some_and(Following::is_running)
                || self.changes.as_ref().is_some_and(|thread| !thread.is_finished());
            let failure = self.failures.1.try_recv();
            if failure.is_ok() || !goes_on {
                drop(self.sources);
                return show().and(failure.map_or(Ok(()), Err));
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
            if let Some(event) =
                report.events.as_ref().map_or(Ok(None), |events| events.recv_timeout(PACE))?
            {
                report.print(&event)?;
            }
            report.catch_up()?;
            Ok(report.out.flush()?)
        })
    }

    fn print_whole(self, report: &mut Report<Threaded>, format: Format, raw_text: bool) -> Result<(), Stop> {
        let redraws = format == Format::Table && io::stdout().is_terminal();
        // The table's frame takes four lines, and the note below it one.
        let room = || screen::height().saturating_sub(5).max(1);
        let page =
            |query: &tallyflow::Query| if redraws { query.clone().limit(room() + 1) } else { query.clone() };
        let (mut events, mut watched_room): (Subscription, _) =
            (page(&report.query).buffer(1).subscribe()?, room());
        let mut is_first = true;
        self.drive(|| {
            if redraws && std::mem::replace(&mut watched_room, room()) != room() {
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
                    if !std::mem::take(&mut is_first) {
                        writeln!(report.out)?;
                    }
                    Printer::new(format, raw_text).all(&snapshot, &mut report.out)?;
                    report.out.flush()?;
                }
                Err(error) => {
                    let failure = format!(
                        "the view is failed, until a change heals it\n{}",
                        output::errors(error.view_errors().ok_or(error.clone())?)
                    );
                    if redraws { screen::draw(&failure)? } else { say(format_args!("warning: {failure}")) }
                }
            }
            std::thread::sleep(PACE.saturating_sub(start.elapsed()));
            Ok(())
        })
    }
}

fn note(snapshot: &Snapshot, has_more: bool) -> String {
    let more = if has_more { "; there are more rows than fit" } else { "" };
    let stale = snapshot.stale.iter().map(|stale| format!("; {stale}"));
    screen::printable(&format!("version {}{more}{}", snapshot.version, String::from_iter(stale)))
}
