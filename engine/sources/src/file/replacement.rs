//! What to take when a followed file does not go on from what was read: it has been saved anew, or rotated.

use std::fs;
use std::path::Path;

use tallyflow::extend::Failure;

use super::content::Content;
use super::rotation::Generation;
use super::tail::{Loader, Step, Tail, unended};

/// By how many microseconds a copy's time may be behind its original's, as some programs keep only seconds.
const CLOCK_SLACK: u64 = 2_000_000;

/// A followed file whose path no longer has the content that was read.
pub(super) struct Replacement<'a> {
    pub loader: &'a Loader<'a>,
    pub tail: &'a Tail,
    pub path: &'a Path,
    /// The file that the tail is of, if it is still open and is no longer the one at the path.
    pub handle: Option<&'a fs::File>,
    /// Whether the file at the path is not the one that was read, by its device and inode.
    pub is_another_file: bool,
    /// Whether the document names another file than it did.
    pub is_renamed: bool,
}

/// The changes that a look has found.
pub(super) struct Steps {
    pub steps: Vec<Step>,
    /// Whether the steps end in the file at the path. If not, they end in a rotated file, which may still be
    /// written to.
    pub reach_path: bool,
}

/// The file that was being read, where it is now.
struct Former {
    generation: Generation,
    /// `None` if it cannot be read, or no longer starts as it did.
    content: Option<Content>,
}

impl Replacement<'_> {
    /// Works out the changes that lead from the tail to `content`, which is that of the file now at the path.
    /// For a log, they take the rest of the old file, then any later rotated files, and then the new one.
    pub fn steps(&self, content: &Content) -> Result<Steps, Failure> {
        let Replacement { loader, tail, .. } = *self;
        let generations = if self.is_renamed { Vec::new() } else { Generation::all(self.path) };
        let former = self.former(&generations);
        let appends = loader.options.appends.unwrap_or(former.is_some());
        let was_renamed =
            former.as_ref().is_some_and(|former| former.generation.identity == tail.taken.identity);
        let (generation, mut last) = match former {
            Some(Former { generation, content }) => (Some(generation), content),
            None => (None, None),
        };
        if appends && last.is_none() {
            last = self.handle.and_then(|file| self.continuation(file));
        }

        // An editor saves a longer file under the same name, and nothing is left over in the old one.
        let has_all_of_former = last.as_ref().is_none_or(|last| content.bytes().starts_with(last.bytes()));
        if tail.leads_to(content) && !was_renamed && has_all_of_former {
            return Ok(Steps { steps: vec![loader.growth(tail, content)?], reach_path: true });
        }
        if !appends {
            return Ok(Steps { steps: vec![loader.anew(tail, content, false)?], reach_path: true });
        }

        let name = loader.name;
        let mut warnings = Vec::new();
        if last.is_none() && (self.is_another_file || generation.is_some()) {
            warnings
                .push(format!("the file that was {name} cannot be read, so any last lines of it are missed"));
        }
        let mut successors = Vec::new();
        if let Some(generation) = &generation {
            if loader.options.appends.is_none() && !tail.taken.has_older_rows {
                warnings.push(format!(
                    "{name} has become {}, so it is taken for a log and keeps its rows; the option `onReplace` settles it",
                    generation.name()
                ));
            }
            successors = generation.successors(&generations, tail.taken.modified);
        }
        for unreadable in successors.extract_if(.., |successor| !successor.can_be_read()) {
            warnings.push(format!("{} cannot be unpacked, so its lines are missed", unreadable.name()));
        }

        // The old file's writer goes on with it until told to open the new one.
        let next = loader.anew(tail, content, true)?;
        let has_old_file = last.is_some() || !successors.is_empty();
        let reach_path = !has_old_file || !next.transaction.is_empty() || !next.report.bad_rows.is_empty();

        let mut steps = Vec::<Step>::new();
        if let Some(last) = last {
            let name = generation.map_or(name.into(), |generation| generation.path.display().to_string());
            let is_finished = reach_path || !successors.is_empty();
            steps.push(self.take(&name, last, is_finished, |loader, last| loader.growth(tail, last))?);
        }
        for (at, successor) in successors.iter().enumerate() {
            let name = successor.path.display().to_string();
            let file = fs::File::open(&successor.path).map_err(|error| format!("{name}: {error}"))?;
            let content = Loader { name: &name, ..*loader }.content(&file, None)?;
            let before = steps.last().map_or(tail, |step| &step.tail);
            let is_finished = reach_path || at + 1 < successors.len();
            let mut step =
                self.take(&name, content, is_finished, |loader, content| loader.anew(before, content, true))?;
            step.tail.taken.identity = successor.identity;
            steps.push(step);
        }
        if reach_path {
            // The older files may have shown more columns to be text.
            let next = match steps.last() {
                Some(step) if step.tail.taken.text_columns != tail.taken.text_columns => {
                    loader.anew(&step.tail, content, true)?
                }
                _ => next,
            };
            steps.push(next);
        }
        if reach_path || !successors.is_empty() {
            steps[0].report.warnings.append(&mut warnings);
        }
        Ok(Steps { steps, reach_path })
    }

    /// Takes a rotated file's rows. If the file `is_finished`, its last line is taken even without a line
    /// end.
    fn take(
        &self,
        name: &str,
        mut content: Content,
        is_finished: bool,
        step: impl FnOnce(&Loader<'_>, &Content) -> Result<Step, Failure>,
    ) -> Result<Step, Failure> {
        if is_finished {
            content.end_last_line();
        }
        let mut step = step(&Loader { name, ..*self.loader }, &content)?;
        if is_finished && let Some((line, _)) = unended(content.bytes(), step.tail.taken.length) {
            step.report.bad_rows.push(format!("{name}, line {line}: a quote or a bracket is never closed"));
        }
        Ok(step)
    }

    /// Finds the file that was being read among the rotated ones.
    fn former(&self, generations: &[Generation]) -> Option<Former> {
        let taken = &self.tail.taken;
        let read = |generation: &Generation| {
            let content = self.continuation(&fs::File::open(&generation.path).ok()?)?;
            Some(Former { generation: generation.clone(), content: Some(content) })
        };
        let is_same_file = |generation: &&Generation| {
            self.is_another_file && taken.identity.is_some() && generation.identity == taken.identity
        };
        let renamed = generations.iter().find(is_same_file);
        if let Some(former) = renamed.and_then(read) {
            return Some(former);
        }

        // A log that was packed or copied is known by how it starts. A copy of any other file is just a backup.
        let is_log = taken.has_older_rows || self.loader.options.appends == Some(true);
        let seen = taken.modified.unwrap_or(0);
        let mut copies = Vec::from_iter(generations.iter().filter(|generation| {
            (is_log || generation.is_archive()) && generation.modified.saturating_add(CLOCK_SLACK) >= seen
        }));
        copies.sort_by_key(|generation| generation.modified < seen);
        if let Some(former) = copies.iter().copied().filter(|copy| copy.can_be_read()).find_map(read) {
            return Some(former);
        }
        let is_recent = |copy: &Generation| taken.modified.is_some_and(|seen| copy.modified >= seen);
        let packed = copies.into_iter().find(|copy| !copy.can_be_read() && is_recent(copy));
        Some(Former { generation: renamed.or(packed)?.clone(), content: None })
    }

    /// Reads a file's content, if that goes on from the tail.
    fn continuation(&self, file: &fs::File) -> Option<Content> {
        self.loader.content(file, Some(self.tail)).ok().filter(|content| self.tail.leads_to(content))
    }
}
