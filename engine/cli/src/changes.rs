//! Applies a file of changes, a transaction to a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use tallyflow::{Budget, Code, Engine, Host, Reservation, Transaction};

use crate::args::Run;
use crate::bookmark::{Bookmark, PRODUCER};
use crate::screen::say;
use crate::stop::Stop;

/// How much of a line is read between two looks at the limits.
const STEP: usize = 1 << 16;

/// A reader of `--changes`, which commits each line as a transaction.
pub struct Changes {
    name: String,
    reader: BufReader<Box<dyn Read + Send>>,
    /// The line that was read last.
    line: Vec<u8>,
    /// The memory that it takes, once that is more than a step.
    reservation: Option<Reservation>,
    /// Why only the start of it was read, if that is so.
    cut_short: Option<Refusal>,
    /// That line's number, from 1.
    number: u64,
    /// The most bytes that a line may have.
    longest: usize,
    skips_bad: bool,
    is_durable: bool,
    /// Whether it is a regular file, all of which is waiting to be read.
    is_file: bool,
    /// The lines that have been read so far.
    read: Bookmark,
    /// The number of the last line that was applied.
    last_applied: Option<u64>,
    /// Where an earlier run stopped, until this one has looked for that place.
    earlier: Option<Bookmark>,
}

/// Why a line is refused.
#[derive(Clone)]
struct Refusal(Code, String);

impl Refusal {
    /// Whether the line is at fault, and not the engine, so that the next may fare better.
    fn is_caused_by_line(&self) -> bool {
        !matches!(self.0, Code::Storage | Code::DiskFull | Code::Damaged | Code::Cluster | Code::Stopped)
    }
}

impl From<tallyflow::Error> for Refusal {
    fn from(error: tallyflow::Error) -> Refusal {
        Refusal(error.code(), error.to_string())
    }
}

impl Changes {
    pub fn open(path: &Path, options: &Run, longest: usize) -> Result<Changes, Stop> {
        let (name, stream): (_, Box<dyn Read + Send>) = if path == "-" {
            ("standard input".into(), Box::new(io::stdin()))
        } else {
            let file = File::open(path)
                .map_err(|error| Stop::refused(format_args!("{}: {error}", path.display())))?;
            (path.display().to_string(), Box::new(file))
        };
        Ok(Changes {
            name,
            reader: BufReader::with_capacity(1 << 16, stream),
            line: Vec::new(),
            reservation: None,
            cut_short: None,
            number: 0,
            longest,
            skips_bad: options.skip_bad,
            is_durable: options.engine.dir.is_some(),
            is_file: path != "-" && path.is_file(),
            read: Bookmark::default(),
            last_applied: None,
            earlier: None,
        })
    }

    pub fn is_file(&self) -> bool {
        self.is_file
    }

    /// Arranges to skip the lines that an earlier run applied, if that run stopped early on the same input.
    pub fn resume(&mut self, engine: &Engine<impl Host>) -> Result<(), Stop> {
        self.earlier = engine.position(PRODUCER)?.as_ref().and_then(Bookmark::of);
        Ok(())
    }

    /// Commits the next line that is accepted, and returns the datasets that it names.
    ///
    /// It flushes `out` before it waits for input.
    pub fn apply_next(
        &mut self,
        engine: &Engine<impl Host>,
        out: &mut impl Write,
    ) -> Result<Option<Vec<String>>, Stop> {
        loop {
            if !self.is_ready() {
                out.flush()?;
            }
            if !self.read_new_line(engine.budget())? {
                // The input is done with, so the next run starts from its own first line.
                if let Some(line) = self.last_applied.take()
                    && self.is_durable
                {
                    engine.set_position(PRODUCER, line as i64)?;
                }
                return Ok(None);
            }
            match self.commit_line(engine) {
                Ok(datasets) => return Ok(Some(datasets)),
                Err(refusal) if self.skips_bad && refusal.is_caused_by_line() => {
                    say(self.report("skipped", refusal))
                }
                Err(refusal) => return Err(Stop::Refused(self.report("error", refusal))),
            }
        }
    }

    /// Commits the line that was read last, and returns the datasets that it names.
    fn commit_line(&mut self, engine: &Engine<impl Host>) -> Result<Vec<String>, Refusal> {
        let mut transaction = self.parse(engine.budget())?;
        let datasets = transaction.datasets().map(String::from).collect();
        if self.is_durable {
            transaction = transaction.position(PRODUCER, self.read.to_string());
        }
        if self.is_file || self.is_ready() {
            transaction = transaction.more_waiting();
        }
        engine.commit(transaction)?;
        self.last_applied = Some(self.number);
        Ok(datasets)
    }

    /// Whether the next transaction can be read without waiting for more input.
    fn is_ready(&self) -> bool {
        self.reader.buffer().trim_ascii_start().contains(&b'\n')
    }

    /// Reads the next line that no earlier run has applied, and returns whether there is one.
    fn read_new_line(&mut self, budget: &Budget) -> Result<bool, Stop> {
        let has_line = self.read_line(budget)?;
        let Some(earlier) = self.earlier.take().filter(|_| has_line) else { return Ok(has_line) };
        let name = self.name.clone();
        let last = earlier.line;
        if self.read.first != earlier.first {
            say(format_args!(
                "warning: the last run stopped after line {last} of its input, but {name} starts otherwise, so all of it is applied"
            ));
            return Ok(true);
        }
        // Skip as many lines as the earlier run read, and then check that they were the same lines.
        while self.read.count < earlier.count && self.read_line(budget)? {}
        if self.read.count < earlier.count || self.read.all != earlier.all {
            return Err(Stop::refused(format_args!(
                "{name}: the last run applied it up to line {last} and then stopped, but those lines have changed since; \
                 put them back as they were, or take them out"
            )));
        }
        say(format_args!(
            "note: the last run stopped early, so {name} goes on from line {}",
            self.number + 1
        ));
        self.last_applied = Some(self.number);
        self.read_line(budget)
    }

    /// Reads the next line that is not blank, and returns whether there is one.
    fn read_line(&mut self, budget: &Budget) -> Result<bool, Stop> {
        loop {
            self.number += 1;
            self.fill_line(budget).map_err(|error| Stop::refused(format_args!("{}: {error}", self.name)))?;
            if self.line.is_empty() {
                return Ok(false);
            }
            if !self.line.trim_ascii().is_empty() || self.cut_short.is_some() {
                if self.is_durable {
                    self.read.advance(self.number, &self.line);
                }
                return Ok(true);
            }
        }
    }

    /// Reads the next line, or as much of it as the limits allow.
    fn fill_line(&mut self, budget: &Budget) -> io::Result<()> {
        // The rest of a line that was too long is passed over only now, so that refusing it was quick.
        if self.cut_short.take().is_some() {
            self.reader.skip_until(b'\n')?;
        }
        self.line.clear();
        if self.reservation.take().is_some() {
            self.line.shrink_to(STEP);
        }
        loop {
            // One byte past the limit is enough for the refusal.
            let step = STEP.min((self.longest - self.line.len()).saturating_add(1));
            let read = (&mut self.reader).take(step as u64).read_until(b'\n', &mut self.line)?;
            if read < step || self.line.ends_with(b"\n") {
                return Ok(());
            }
            if let Err(refusal) = self.make_room(budget) {
                self.cut_short = Some(refusal);
                return Ok(());
            }
        }
    }

    /// Makes room for another step of a line that has not ended.
    fn make_room(&mut self, budget: &Budget) -> Result<(), Refusal> {
        if self.line.len() > self.longest {
            let message = format!("its length is past the limit `line_bytes`, which is {}", self.longest);
            return Err(Refusal(Code::Limit, message));
        }
        let reservation = self.reservation.get_or_insert_with(|| budget.empty_reservation());
        Ok(reservation.make_room(&mut self.line, STEP)?)
    }

    fn parse(&self, budget: &Budget) -> Result<Transaction, Refusal> {
        if let Some(refusal) = &self.cut_short {
            return Err(refusal.clone());
        }
        let line = self.line.strip_suffix(b"\n").unwrap_or(&self.line);
        let text =
            str::from_utf8(line).map_err(|_| Refusal(Code::Syntax, "this is not UTF-8 text".into()))?;
        Ok(Transaction::new().within(budget).with_json(text.trim_start_matches('\u{feff}'))?)
    }

    /// Words a refusal of the line that was read last.
    fn report(&self, level: &str, Refusal(code, message): Refusal) -> String {
        format!("{level}[{code}]: {}, line {}: {message}", self.name, self.number)
    }
}
