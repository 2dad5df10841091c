//! The source `file`: it loads a file, and then watches it grow, be rotated or be saved anew.
//!
//! It polls, which works on every file system. A look that finds a change reads the whole file,
//! as only a checksum can tell rows that were added from a longer file saved in the same place.

use std::fs::{self, Metadata};
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use tallyflow::extend::Failure;
use tallyflow::source::{Feed, Opened, Reader, Request, Source};
use tallyflow::{Transaction, Value};

use super::content::Content;
use super::options::{KEYS, Options};
use super::tail::{Step, Tail, Taking};

const POLL: Duration = Duration::from_millis(50);
/// How long a file that makes no sense must be still before that is held against it.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a file that is being saved anew must be still, and how long that is waited for.
const SETTLING: (Duration, Duration) = (Duration::from_millis(150), Duration::from_secs(5));

/// The source of `{file: PATH}`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Files;

struct Follower {
    request: Request,
    options: Options,
    path: PathBuf,
    name: String,
    /// `None` until the file has been read.
    tail: Option<Tail>,
    /// The file that the tail is of, whatever it is called by now.
    handle: Option<fs::File>,
    /// Whether its last line has no end, and is being waited for.
    is_waiting: bool,
}

/// Changes if a file does.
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
        for key in KEYS {
            request.datasets()[0].option(key).map_or(Ok(()), |value| options.set(key, value))?;
        }
        let tail = match request.position() {
            Some(Value::Text(taken)) => Some(Tail::new(serde_json::from_str(taken)?)),
            _ => None,
        };
        let (path, name) = (request.path(), request.path().display().to_string());
        Ok(Opened::Reader(Box::new(Follower {
            request,
            options,
            path,
            name,
            tail,
            handle: None,
            is_waiting: false,
        })))
    }
}

impl Reader for Follower {
    fn load(&mut self, feed: &Feed<'_>, transaction: &mut Transaction) -> Result<(), Failure> {
        let changes = self.look(feed, true)?.unwrap_or_default();
        *transaction = std::mem::take(transaction).then(changes);
        Ok(())
    }

    fn follow(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        // The stamps as they were last seen and since when, and when a change was first seen that is not yet taken.
        let (mut seen, mut since, mut pending) = (None, Instant::now(), None::<Instant>);
        let (mut pause, mut has_warned) = (POLL, false);
        while self.request.wait(pause) {
            let (start, stamps) =
                (Instant::now(), [fs::metadata(&self.path).ok(), self.held()].map(|about| stamp(&about?)));
            // A write in the same tick of the file system's clock as the last look leaves the stamp as it was.
            let is_fresh =
                stamps[0].and_then(|(.., time)| time?.elapsed().ok()).is_some_and(|age| age < 2 * POLL);
            if seen.replace(stamps) != Some(stamps) {
                (since, pending) = (start, pending.or(Some(start)));
            }
            let Some(first) = pending.filter(|_| stamps[0].is_some()) else {
                if self.is_waiting && since.elapsed() > PATIENCE && !std::mem::replace(&mut has_warned, true)
                {
                    self.request.warn(format_args!("the last line of {} waits for its line end", self.name));
                }
                continue;
            };
            let outcome = self.look(feed, since.elapsed() >= SETTLING.0 || first.elapsed() >= SETTLING.1);
            pause = POLL.max(start.elapsed());
            match outcome {
                Ok(Some(changes)) => {
                    feed.commit(changes)?;
                    pending = is_fresh.then_some(start);
                }
                Err(failure) if since.elapsed() > PATIENCE || first.elapsed() > SETTLING.1 => {
                    return Err(failure);
                }
                Ok(None) | Err(_) => {}
            }
        }
        Ok(())
    }
}

impl Follower {
    fn held(&self) -> Option<Metadata> {
        self.handle.as_ref()?.metadata().ok()
    }

    fn content(&self, mut file: &fs::File) -> Result<Content, Failure> {
        let mut bytes = Vec::new();
        // A pipe cannot be rewound, and is read only once.
        _ = file.rewind();
        file.read_to_end(&mut bytes).map_err(|error| self.unreadable(error))?;
        let content = Content::new(&self.name, bytes, &self.options, self.request.follows());
        Ok(content.map_err(|problem| problem.in_file(&self.name))?)
    }

    fn unreadable(&self, error: io::Error) -> Failure {
        format!("{}: {error}", self.name).into()
    }

    /// The changes since the last look. It gives `None` for a file that is being saved anew, until that `is_settled`.
    fn look(&mut self, feed: &Feed<'_>, is_settled: bool) -> Result<Option<Transaction>, Failure> {
        let file = fs::File::open(&self.path).map_err(|error| self.unreadable(error))?;
        let (identity, content) = (identity(&file.metadata()?), self.content(&file)?);
        let taking = Taking { request: &self.request, options: &self.options, name: &self.name, feed };
        let (mut steps, mut is_current) = (Vec::new(), true);
        match &self.tail {
            None => steps.push(taking.first(&content)?),
            Some(tail) if tail.taken.identity == identity && tail.leads_to(&content) => {
                steps.push(taking.growth(tail, &content)?)
            }
            Some(_) if !is_settled => return Ok(None),
            Some(tail) => {
                let rotated = self.rotated(tail).filter(|_| tail.taken.identity != identity);
                let appends = self.options.appends.unwrap_or(rotated.is_some());
                let former = rotated
                    .as_ref()
                    .or(self.handle.as_ref())
                    .filter(|_| appends && tail.taken.identity != identity);
                if let Some(last) =
                    former.map(|file| self.content(file)).transpose()?.filter(|last| tail.leads_to(last))
                {
                    steps.push(taking.growth(tail, &last)?);
                    // Its writer goes on with it until told to open the new one.
                    is_current = !content.bytes().is_empty();
                }
                if is_current
                    && rotated.is_none()
                    && tail.leads_to(&content)
                    && steps.iter().all(|step| step.transaction.is_empty())
                {
                    steps = vec![taking.growth(tail, &content)?];
                } else if is_current {
                    steps.push(taking.anew(tail, &content, appends)?);
                }
            }
        }

        let (before, mut changes) = (self.tail.as_ref().map(|tail| tail.taken.clone()), Transaction::new());
        for Step { transaction, report, tail } in steps {
            report.warnings.iter().for_each(|warning| self.request.warn(warning));
            let dataset = self.request.datasets()[0].name();
            report.bad_rows.iter().try_for_each(|row| self.request.bad_record(dataset, row))?;
            (changes, self.tail) = (changes.then(transaction), Some(tail));
        }
        let taken = &mut self.tail.as_mut().expect("every look takes a step").taken;
        if is_current {
            (taken.identity, self.handle) = (identity, Some(file));
            self.is_waiting = !content.bytes()[taken.length..].trim_ascii().is_empty();
        }
        if before.is_none_or(|before| before != *taken) {
            changes = self.request.remember(changes, serde_json::to_string(taken)?);
        }
        Ok(Some(changes))
    }

    /// The file that was being read, if it is now beside its old place under a name like `app.log.1` or `app-2026.log`.
    fn rotated(&self, tail: &Tail) -> Option<fs::File> {
        let (stem, wanted) = (self.path.file_stem()?.to_str()?, tail.taken.identity?);
        let is_rotated = |name: &str| {
            name.starts_with(stem)
                && !["~", ".bak", ".orig", ".swp", ".tmp"].iter().any(|backup| name.ends_with(backup))
        };
        let folder = self.path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
        let found = fs::read_dir(folder).ok()?.flatten().find(|entry| {
            entry.file_name().to_str().is_some_and(is_rotated)
                && entry.metadata().is_ok_and(|about| identity(&about) == Some(wanted))
        });
        fs::File::open(found?.path()).ok()
    }
}

fn stamp(about: &Metadata) -> Stamp {
    Some((identity(about), about.len(), about.modified().ok()))
}

#[cfg(unix)]
fn identity(about: &Metadata) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    Some((about.dev(), about.ino()))
}

#[cfg(not(unix))]
fn identity(_about: &Metadata) -> Option<(u64, u64)> {
    None
}
