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
use super::error::Lines;
use super::options::{KEYS, Options};
use super::rotation::{Rotation, identity};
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
    /// The CRC-32 of its options as they are written.
    checksum: u32,
    /// Why its last lines are being waited for, if they are.
    waiting: Option<String>,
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
        let (mut options, mut checksum) = (Options::default(), crc32fast::Hasher::new());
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
        let (path, name) = (request.path(), request.path().display().to_string());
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
        self.waiting.iter().filter(|_| !self.request.follows()).for_each(|why| self.request.warn(why));
        *transaction = std::mem::take(transaction).then(changes);
        Ok(())
    }

    fn follow(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        // The stamps as they were last seen and since when, and when a change was first seen that is not yet taken.
        let (mut seen, mut since, mut pending) = (None, Instant::now(), None::<Instant>);
        let (mut pause, mut warned) = (POLL, None);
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
                let gone = stamps[0].is_none().then(|| format!("{} is gone, and is waited for", self.name));
                let trouble = gone.or(self.waiting.clone());
                if since.elapsed() > PATIENCE && warned != trouble {
                    trouble.iter().for_each(|trouble| self.request.warn(trouble));
                    warned = trouble;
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
        let is_reread = |tail: &Tail| tail.taken.options.is_some_and(|options| options != self.checksum);
        let (steps, is_current) = match &self.tail {
            None => (vec![taking.first(&content)?], true),
            Some(tail) if is_reread(tail) && tail.taken.identity == identity && taking.can_revise(tail) => {
                (vec![taking.anew(tail, &content, false)?], true)
            }
            Some(tail) if tail.taken.identity == identity && tail.leads_to(&content) => {
                (vec![taking.growth(tail, &content)?], true)
            }
            Some(_) if !is_settled => return Ok(None),
            Some(tail) => self.replacement(&taking, tail, &content, tail.taken.identity != identity)?,
        };
        if self.tail.as_ref().is_some_and(|tail| {
            is_reread(tail) && !(tail.taken.identity == identity && taking.can_revise(tail))
        }) {
            self.request.warn("its options have changed, but any rows that it keeps stay as they were read");
        }

        let (before, mut changes) = (self.tail.as_ref().map(|tail| tail.taken.clone()), Transaction::new());
        for Step { transaction, report, tail } in steps {
            report.warnings.iter().for_each(|warning| self.request.warn(warning));
            let dataset = self.request.datasets()[0].name();
            report.bad_rows.iter().try_for_each(|row| self.request.bad_record(dataset, row))?;
            (changes, self.tail) = (changes.then(transaction), Some(tail));
        }
        let taken = &mut self.tail.as_mut().expect("every look takes a step").taken;
        taken.options = Some(self.checksum);
        if is_current {
            (taken.identity, self.handle) = (identity, Some(file));
            self.waiting = waiting(&self.name, content.bytes(), taken.length);
        }
        if before.is_none_or(|before| before != *taken) {
            changes = self.request.remember(changes, serde_json::to_string(taken)?);
        }
        Ok(Some(changes))
    }

    /// The steps to content that does not simply go on from the tail, and whether they have come to it yet.
    fn replacement(
        &self,
        taking: &Taking<'_>,
        tail: &Tail,
        content: &Content,
        is_another_file: bool,
    ) -> Result<(Vec<Step>, bool), Failure> {
        let rotation =
            tail.taken.identity.filter(|_| is_another_file).and_then(|old| Rotation::find(&self.path, old));
        let appends = self.options.appends.unwrap_or(rotation.is_some());
        let former = rotation.as_ref().map(|rotation| &rotation.file).or(self.handle.as_ref());
        let last =
            former.filter(|_| appends && is_another_file).map(|file| self.content(file)).transpose()?;
        let rest =
            last.filter(|last| tail.leads_to(last)).map(|last| taking.growth(tail, &last)).transpose()?;
        if rotation.is_none() && tail.leads_to(content) && rest.iter().all(|step| step.transaction.is_empty())
        {
            return Ok((vec![taking.growth(tail, content)?], true));
        }

        let mut next = taking.anew(tail, content, appends)?;
        // The old file's writer goes on with it until told to open the new one.
        if rest.is_some() && next.transaction.is_empty() && next.report.bad_rows.is_empty() {
            return Ok((Vec::from_iter(rest), false));
        }
        let (name, warnings) = (&self.name, &mut next.report.warnings);
        if appends && is_another_file && rest.is_none() {
            warnings
                .push(format!("the file that was {name} cannot be read, so any last lines of it are missed"));
        }
        if let Some(Rotation { name: renamed, passed, .. }) = rotation.as_ref().filter(|_| appends) {
            if self.options.appends.is_none() && !tail.taken.has_older_rows {
                warnings.push(format!("{name} has become {renamed}, so it is taken for a log and keeps its rows; the option `onReplace` settles it"));
            }
            warnings.extend(passed.iter().map(|passed| {
                format!(
                    "{passed} is newer than {renamed}, but is not read; {name} may have been rotated twice"
                )
            }));
        }
        Ok((rest.into_iter().chain([next]).collect(), true))
    }
}

/// Why the content after what was `taken` must wait, if there is any.
fn waiting(name: &str, content: &[u8], taken: usize) -> Option<String> {
    let rest = content[taken..].trim_ascii_start();
    if rest.is_empty() {
        return None;
    }
    let line = Lines::new(content).at(content.len() - rest.len());
    Some(match rest.contains(&b'\n') {
        true => format!(
            "{name}, line {line}: a quote or a bracket is still open, so the rows from here on wait for it to close"
        ),
        false => format!("the last line of {name} waits for its line end"),
    })
}

fn stamp(about: &Metadata) -> Stamp {
    Some((identity(about), about.len(), about.modified().ok()))
}
