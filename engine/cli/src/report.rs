//! What `run` writes to standard output: a view's events or rows as they come, or its rows at the end.

use std::io::{self, BufWriter, Stdout, Write};

use tallyflow::{Change, Event, Host, Query, Snapshot, Subscription};

use crate::args::{Emit, Format, Run};
use crate::output::{self, Printer};
use crate::stop::Stop;

/// The output of a run, and the view that it reports on.
pub struct Report<H: Host> {
    pub out: BufWriter<Stdout>,
    pub query: Query<H>,
    /// The view's events, or `None` if only its rows at the end are wanted.
    pub events: Option<Subscription>,
    printer: Printer,
    emit: Emit,
    format: Format,
}

impl<H: Host> Report<H> {
    /// A final view's rows are reported from just after the version at which the run `started`.
    pub fn new(query: Query<H>, started: u64, options: &Run, format: Format) -> Result<Self, Stop> {
        let events = match options.after.or(query.is_final().then_some(started)) {
            Some(version) => Some(query.clone().after(version).subscribe()?),
            None if options.printing.emit == Emit::Changes => Some(query.subscribe()?),
            None => None,
        };
        let out = BufWriter::new(io::stdout());
        let printer = Printer::new(format, options.printing.raw_text);
        Ok(Report { out, query, events, printer, emit: options.printing.emit, format })
    }

    /// Prints the events that are waiting.
    pub fn catch_up(&mut self) -> Result<(), Stop> {
        while let Some(event) = self.events.as_ref().and_then(Subscription::try_recv) {
            self.print(&event)?;
        }
        Ok(())
    }

    pub fn print(&mut self, event: &Event) -> Result<(), Stop> {
        match self.emit {
            // The subscription has fallen behind, so another carries on from where it got to.
            _ if event.is_lagged() && self.query.is_final() => {
                self.events = Some(self.query.clone().after(event.version()).subscribe()?)
            }
            // Any other view starts again with a snapshot.
            _ if event.is_lagged() => self.events = Some(self.query.subscribe()?),
            Emit::Changes => output::event(event, self.format, &mut self.out)?,
            Emit::Rows => {
                self.printer.rows(&Vec::from_iter(event.changes().iter().map(Change::row)), &mut self.out)?
            }
        }
        Ok(())
    }

    /// Ends the output, given the view as it is at the end unless it is failed or the run is refused.
    pub fn finish(mut self, last: Option<&Snapshot>) -> io::Result<()> {
        match (self.emit, last) {
            (Emit::Rows, Some(snapshot)) => self.printer.all(snapshot, &mut self.out)?,
            (Emit::Rows, None) if self.events.is_some() => self.printer.finish(&[], &mut self.out)?,
            _ => {}
        }
        self.out.flush()
    }
}
