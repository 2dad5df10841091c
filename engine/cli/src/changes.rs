//! Applies a file of changes, a transaction to a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use tallyflow::{Code, Engine, Host, Transaction};

use crate::args::Run;
use crate::screen::say;
use crate::stop::Stop;

/// The producer whose position is the last line that a durable engine has applied.
pub const PRODUCER: &str = "--changes";

pub struct Changes {
    name: String,
    reader: BufReader<Box<dyn Read + Send>>,
    line: Vec<u8>,
    number: u64,
    longest: usize,
    skips_bad: bool,
    is_durable: bool,
}

/// Why a line is refused.
struct Refusal(Code, String);

impl Refusal {
    /// Whether the line is at fault, and not the engine, so that the next may fare better.
    fn is_of_the_line(&self) -> bool {
        !matches!(self.0, Code::Storage | Code::Damaged | Code::Cluster | Code::Stopped)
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
            number: 0,
            longest,
            skips_bad: options.skip_bad,
            is_durable: options.engine.dir.is_some(),
        })
    }

    /// Commits the next line that is accepted, and returns the datasets that it names. It flushes `out` before it waits for input.
    pub fn apply_next(
        &mut self,
        engine: &Engine<impl Host>,
        out: &mut impl Write,
    ) -> Result<Option<Vec<String>>, Stop> {
        loop {
            if !self.is_ready() {
                out.flush()?;
            }
            let Some(line) = self.next()? else { return Ok(None) };
            let outcome = line.and_then(|transaction| {
                let datasets = transaction.datasets().map(String::from).collect();
                engine.commit(if self.is_durable {
                    transaction.position(PRODUCER, self.number as i64)
                } else {
                    transaction
                })?;
                Ok(datasets)
            });
            match outcome {
                Ok(datasets) => return Ok(Some(datasets)),
                Err(refusal) if self.skips_bad && refusal.is_of_the_line() => {
                    say(self.report("skipped", refusal))
                }
                Err(refusal) => return Err(Stop::Refused(self.report("error", refusal))),
            }
        }
    }

    /// Whether the next transaction can be read without waiting for more input.
    fn is_ready(&self) -> bool {
        self.reader.buffer().trim_ascii_start().contains(&b'\n')
    }

    /// The next line that is not blank, as a transaction or as the reason why it is not one.
    fn next(&mut self) -> Result<Option<Result<Transaction, Refusal>>, Stop> {
        loop {
            let unreadable = |error| Stop::refused(format_args!("{}: {error}", self.name));
            // The rest of a line that was too long is passed over only now, so that refusing it was quick.
            if self.line.len() > self.longest && !self.line.ends_with(b"\n") {
                self.reader.skip_until(b'\n').map_err(unreadable)?;
            }
            self.line.clear();
            self.number += 1;
            let mut bounded = (&mut self.reader).take((self.longest as u64).saturating_add(1));
            if bounded.read_until(b'\n', &mut self.line).map_err(unreadable)? == 0 {
                return Ok(None);
            }
            if !self.line.trim_ascii().is_empty() || self.line.len() > self.longest {
                return Ok(Some(self.parse()));
            }
        }
    }

    fn parse(&self) -> Result<Transaction, Refusal> {
        let line = self.line.strip_suffix(b"\n").unwrap_or(&self.line);
        if line.len() > self.longest {
            let message = format!("its length is past the limit `line_bytes`, which is {}", self.longest);
            return Err(Refusal(Code::Limit, message));
        }
        let text =
            str::from_utf8(line).map_err(|_| Refusal(Code::Syntax, "this is not UTF-8 text".into()))?;
        Ok(Transaction::from_json(text.trim_start_matches('\u{feff}'))?)
    }

    /// A report on the line that was read last.
    fn report(&self, level: &str, Refusal(code, message): Refusal) -> String {
        format!("{level}[{code}]: {}, line {}: {message}", self.name, self.number)
    }
}
