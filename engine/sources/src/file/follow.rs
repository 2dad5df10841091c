//! The source `file`: it loads a file, and then watches it grow, be rotated or be saved anew.
//!
//! It polls, which works on every file system. A look that finds a change reads the whole file,
//! as only a checksum can tell rows that were added from a longer file saved in the same place.

use std::fs::{self, Metadata};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use tallyflow::extend::Failure;
use tallyflow::source::{Feed, Opened, Reader, Request, Source};
use tallyflow::{Transaction, Value};

use super::options::{KEYS, Options};
use super::replacement::{Replacement, Steps};
use super::rotation::{identity, modified};
use super::tail::{Loader, Step, Tail, unended};

const POLL: Duration = Duration::from_millis(50);
/// How long a file that makes no sense must be still before that is held against it.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a file that is being saved anew must be still.
const SETTLING: Duration = Duration::from_millis(150);
/// How long a file that is never still is waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

const MISREAD: &str = "an earlier version stored its totals or footers as rows, or its header in another letter case; \
                       to have the dataset's rows replaced, give the source another option, such as its `format`";

/// The source of `{file: PATH}`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Files;

/// Loads one file into its dataset, and then polls it.
struct Follower {
    request: Request,
    options: Options,
    path: PathBuf,
    name: String,
    /// `None` until the file has been read.
    tail: Option<Tail>,
    /// The file that the tail is of, whatever it is called by now.
    handle: Option<fs::File>,
    /// The CRC-32 of its options as they are written.
    checksum: u32,
    /// Why its last lines are being waited for, if they are.
    waiting: Option<Waiting>,
}

/// Content at the end of a file that makes no row yet.
struct Waiting {
    reason: String,
    /// Since when nothing has been taken.
    since: Instant,
}

/// A file's identity, length and time of modification. The stamp changes if the file does.
type Stamp = Option<(Option<(u64, u64)>, u64, Option<SystemTime>)>;

impl Source for Files {
    fn keys(&self) -> &[&str] {
        KEYS
    }

    fn check(&self, key: &str, value: &str) -> Result<(), Failure> {
        Ok(Options::default().set(key, value)?)
    }

    fn open(&self, request: Request) -> Result<Opened, Failure> {
        let mut options = Options::default();
        let mut checksum = crc32fast::Hasher::new();
        for (key, value) in KEYS.iter().filter_map(|key| Some((*key, request.datasets()[0].option(key)?))) {
            options.set(key, value)?;
            if key != "onReplace" {
                checksum.update(format!("{key}={value}\n").as_bytes());
            }
        }
        let tail = match request.position() {
            Some(Value::Text(taken)) => Some(Tail::new(serde_json::from_str(taken)?)),
            _ => None,
        };
        let path = request.path();
        let name = path.display().to_string();
        Ok(Opened::Reader(Box::new(Follower {
            request,
            options,
            path,
            name,
            tail,
            handle: None,
            checksum: checksum.finalize(),
            waiting: None,
        })))
    }
}

impl Reader for Follower {
    fn load(&mut self, feed: &Feed<'_>, transaction: &mut Transaction) -> Result<(), Failure> {
        let changes = self.look(feed, true)?.unwrap_or_default();
        if self.is_misread() {
            feed.mark_stale(self.dataset(), MISREAD)?;
            self.request.warn(MISREAD);
        } else if let Some(Waiting { reason, .. }) = &self.waiting {
            feed.mark_stale(self.dataset(), reason)?;
            if !self.request.follows() {
                self.request.warn(reason);
            }
        }
        *transaction = std::mem::take(transaction).then(changes);
        Ok(())
    }

    fn follow(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        let started = Instant::now();
        let mut last_stamps = None;
        let mut still_since = started;
        // When a change was first seen that is not yet taken.
        let mut pending_since = None;
        let mut pause = POLL;
        let mut last_reported = None;
        while self.request.wait(pause) {
            let now = Instant::now();
            let stamps = [fs::metadata(&self.path).ok(), self.handle_metadata()].map(|about| stamp(&about?));
            if last_stamps != Some(stamps) {
                last_stamps = Some(stamps);
                still_since = now;
                pending_since = pending_since.or(Some(now));
            }
            let Some((.., written)) = stamps[0] else {
                // A file that is being replaced is gone for a moment.
                if pending_since.is_some_and(|since| now - since > PATIENCE) {
                    self.report_stale(
                        feed,
                        &mut last_reported,
                        format!("{} is gone, and is waited for", self.name),
                    )?;
                }
                continue;
            };

            if let Some(since) = pending_since {
                let is_overdue = now - since >= LONGEST_WAIT;
                // A write in the same tick of the file system's clock as this look leaves the stamp as it was.
                let is_fresh = written.and_then(|time| time.elapsed().ok()).is_some_and(|age| age < 2 * POLL);
                let outcome = self.look(feed, now - still_since >= SETTLING || is_overdue);
                pause = POLL.max(now.elapsed());
                match outcome {
                    Ok(Some(changes)) => {
                        feed.commit(changes)?;
                        pending_since = is_fresh.then_some(now);
                    }
                    Err(failure) if now - still_since > PATIENCE || is_overdue => return Err(failure),
                    Ok(None) | Err(_) => continue,
                }
            }
            match &self.waiting {
                Some(Waiting { reason, since }) if since.elapsed() > PATIENCE => {
                    self.report_stale(feed, &mut last_reported, reason.clone())?;
                }
                _ if self.is_misread() => feed.mark_stale(self.dataset(), MISREAD)?,
                // What the load found waiting is still there.
                Some(Waiting { since, .. }) if *since < started => {}
                _ => {
                    last_reported = None;
                    feed.mark_current(self.dataset())?;
                }
            }
        }
        Ok(())
    }
}

impl Follower {
    fn dataset(&self) -> &str {
        self.request.datasets()[0].name()
    }

    fn is_misread(&self) -> bool {
        self.tail.as_ref().is_some_and(|tail| tail.taken.is_misread)
    }

    fn handle_metadata(&self) -> Option<Metadata> {
        self.handle.as_ref()?.metadata().ok()
    }

    /// Marks the dataset stale and warns, unless the reason is the same as the `last`.
    fn report_stale(
        &self,
        feed: &Feed<'_>,
        last: &mut Option<String>,
        reason: String,
    ) -> Result<(), Failure> {
        if last.as_ref() != Some(&reason) {
            feed.mark_stale(self.dataset(), &reason)?;
            self.request.warn(&reason);
            *last = Some(reason);
        }
        Ok(())
    }

    /// Reports each step's warnings and bad rows, and returns all their changes with the last one's tail.
    fn join_steps(&self, steps: Vec<Step>) -> Result<(Transaction, Tail), Failure> {
        let mut changes = Transaction::new();
        let mut last = None;
        for Step { transaction, report, tail } in steps {
            for warning in &report.warnings {
                self.request.warn(warning);
            }
            for row in &report.bad_rows {
                self.request.bad_record(self.dataset(), row)?;
            }
            changes = changes.then(transaction);
            last = Some(tail);
        }
        Ok((changes, last.expect("every look takes a step")))
    }

    /// Returns the changes since the last look. For a file that is being saved anew it returns `None`, until
    /// that `is_settled`.
    fn look(&mut self, feed: &Feed<'_>, is_settled: bool) -> Result<Option<Transaction>, Failure> {
        let file = fs::File::open(&self.path).map_err(|error| format!("{}: {error}", self.name))?;
        let about = file.metadata()?;
        let identity = identity(&about);
        let file_name = crc32fast::hash(self.path.file_name().unwrap_or_default().as_encoded_bytes());
        let loader = Loader { request: &self.request, options: &self.options, name: &self.name, feed };
        let content = loader.content(&file, self.tail.as_ref())?;

        let before = self.tail.as_ref().map(|tail| tail.taken.clone()).unwrap_or_default();
        let is_same_file = before.identity == identity;
        let is_renamed = before.name.is_some_and(|name| name != file_name);
        let has_new_options = before.options.is_some_and(|options| options != self.checksum);
        if let Some(tail) = &mut self.tail
            && loader.was_read_otherwise(tail, &content)
        {
            tail.taken.is_misread = loader.can_revise(tail);
            if !tail.taken.is_misread {
                self.request
                    .warn("an earlier version read it otherwise, and its rows stay as they were read");
            }
        }
        let only = |step| Steps { steps: vec![step], reach_path: true };
        let Steps { steps, reach_path } = match &self.tail {
            None => only(loader.first(&content)?),
            Some(tail)
                if has_new_options
                    && loader.can_revise(tail)
                    && (is_same_file || tail.leads_to(&content)) =>
            {
                only(loader.again(tail, &content)?)
            }
            Some(tail) if is_same_file && tail.leads_to(&content) => only(loader.growth(tail, &content)?),
            Some(_) if !is_settled => return Ok(None),
            Some(tail) => {
                let handle = self.handle.as_ref().filter(|_| !is_same_file);
                let is_another_file = !is_same_file;
                Replacement { loader: &loader, tail, path: &self.path, handle, is_another_file, is_renamed }
                    .steps(&content)?
            }
        };

        let (mut changes, mut tail) = self.join_steps(steps)?;
        if has_new_options && !loader.can_revise(&tail) {
            self.request.warn("its options have changed, but any rows that it keeps stay as they were read");
        }

        let taken = &mut tail.taken;
        taken.options = Some(self.checksum);
        if reach_path {
            taken.identity = identity;
            self.handle = Some(file);
            // The wait keeps its start for as long as nothing more is taken.
            let earlier = self.waiting.take().filter(|_| *taken == before);
            self.waiting = unended(content.bytes(), taken.length).map(|(line, is_several_lines)| Waiting {
                reason: waiting_reason(&self.name, line, is_several_lines),
                since: earlier.map_or_else(Instant::now, |earlier| earlier.since),
            });
        }
        // A file that has only been touched takes no version.
        if *taken != before || is_renamed {
            taken.name = Some(file_name);
            if reach_path {
                taken.modified = Some(modified(&about));
            }
            changes = self.request.remember(changes, serde_json::to_string(taken)?);
        }
        self.tail = Some(tail);
        Ok(Some(changes))
    }
}

fn waiting_reason(name: &str, line: u64, is_several_lines: bool) -> String {
    if is_several_lines {
        format!(
            "{name}, line {line}: a quote or a bracket is still open, so the rows from here on wait for it to close"
        )
    } else {
        format!("the last line of {name} waits for its line end")
    }
}

fn stamp(about: &Metadata) -> Stamp {
    Some((identity(about), about.len(), about.modified().ok()))
}
