//! What a dataset has taken from a file, and the changes that bring it up to date with new content.

use std::fs;
use std::io::Seek;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use serde::{Deserialize, Serialize};
use tallyflow::extend::Failure;
use tallyflow::source::{Feed, Request};
use tallyflow::{Transaction, Type};

use super::buffer::Buffer;
use super::content::Content;
use super::error::{Lines, Problem};
use super::options::Options;
use super::read::{self, Earlier, Layout, Reached};
use super::rows::{Report, Rows};
use super::stored;
use super::target::Target;

/// How much of a file a dataset has taken. It is stored, as JSON, as the source's position.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Taken {
    /// The file's device and inode.
    pub identity: Option<(u64, u64)>,
    /// How many bytes of its content have been taken.
    pub length: usize,
    /// The CRC-32 of those bytes.
    checksum: u32,
    /// Whether the last row that was taken had no line end, so that it may yet turn out to be half written.
    is_open: bool,
    /// Whether the dataset has rows from files that had this one's name before it.
    pub has_older_rows: bool,
    /// The CRC-32 of the options that it was read with.
    #[serde(default)]
    pub options: Option<u32>,
    /// The CRC-32 of the file's name in the document, without its folder.
    #[serde(default)]
    pub name: Option<u32>,
    /// When the file had last been written to, in microseconds since 1970.
    #[serde(default)]
    pub modified: Option<u64>,
    /// The last encoding other than UTF-8 that was guessed for it.
    #[serde(default)]
    encoding: Option<String>,
    /// The columns that are text in the dataset's rows, and so in any that are added to them.
    #[serde(default)]
    pub text_columns: Option<Vec<String>>,
    /// Whether the dataset has rows that version 0.1.0 misread.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_misread: bool,
}

/// The place that the reading of a file has reached, and how its rows were read if that is known.
#[derive(Clone, Default)]
pub(super) struct Tail {
    pub taken: Taken,
    layout: Option<Layout>,
}

/// Turns a file's content into steps. It has everything that stays the same from one look to the next.
#[derive(Clone, Copy)]
pub(super) struct Loader<'a> {
    pub request: &'a Request,
    pub options: &'a Options,
    pub name: &'a str,
    pub feed: &'a Feed<'a>,
}

/// Changes that are yet to be committed, and where they leave the file.
pub(super) struct Step {
    pub transaction: Transaction,
    pub report: Report,
    pub tail: Tail,
}

/// How a file is read from its start.
#[derive(Clone, Copy)]
struct Whole {
    /// Whether its rows replace the dataset's.
    clears: bool,
    /// Whether a row replaces an earlier one that has its key, as it did when the file grew.
    allows_repeats: bool,
    /// Whether a last line that has no end is left for later.
    waits: bool,
}

impl Tail {
    pub fn new(taken: Taken) -> Tail {
        Tail { taken, layout: None }
    }

    /// Whether some content is what has been taken, perhaps with more after it.
    pub fn leads_to(&self, content: &Content) -> bool {
        let length = self.taken.length;
        (length == 0 || length == content.bytes().len() || content.is_lines()) && self.starts(content.bytes())
    }

    fn starts(&self, bytes: &[u8]) -> bool {
        bytes.get(..self.taken.length).is_some_and(|start| crc32fast::hash(start) == self.taken.checksum)
    }
}

/// If there is content after what was `taken`, returns the line on which it starts and whether it goes on
/// past that line.
pub(super) fn unended(content: &[u8], taken: usize) -> Option<(u64, bool)> {
    let rest = content[taken..].trim_ascii_start();
    if rest.is_empty() {
        return None;
    }
    Some((Lines::new(content).at(content.len() - rest.len()), rest.contains(&b'\n')))
}

impl Loader<'_> {
    /// Reads a file. If it goes on from a tail, it keeps the encoding that was guessed for that.
    pub fn content(&self, mut file: &fs::File, tail: Option<&Tail>) -> Result<Content, Failure> {
        let budget = self.request.budget();
        let mut read = || {
            // A pipe cannot be rewound, and is read only once.
            _ = file.rewind();
            Buffer::of_file(file, budget).map_err(|problem| problem.in_file(self.name))
        };
        let decode = |buffer, encoding| {
            let options = Options { encoding, ..self.options.clone() };
            let content = Content::new(self.name, buffer, &options, self.request.follows(), budget);
            Ok::<_, Failure>(content.map_err(|problem| problem.in_file(self.name))?)
        };
        let content = decode(read()?, self.options.encoding)?;
        let Some(tail) = tail.filter(|tail| content.guess().is_some() && !tail.leads_to(&content)) else {
            return Ok(content);
        };

        // More text can change the guess, and then the same bytes would pass for another file.
        let buffer = read()?;
        if tail.starts(&buffer.bytes) {
            return decode(buffer, Some(UTF_8));
        }
        let earlier = tail.taken.encoding.as_ref().and_then(|name| Encoding::for_label(name.as_bytes()));
        let as_before = decode(buffer, earlier.or(Some(WINDOWS_1252))).ok();
        Ok(as_before.filter(|content| tail.leads_to(content)).unwrap_or(content))
    }

    fn can_clear(&self) -> bool {
        !self.request.datasets()[0].declaration().takes_inserts_only()
    }

    /// Whether a file's rows can be taken back, which takes all the dataset's.
    pub fn can_revise(&self, tail: &Tail) -> bool {
        self.can_clear() && !tail.taken.has_older_rows
    }

    /// Whether it is a log that will be looked at again. A line of one waits for its end, since it could not be corrected.
    fn is_log(&self, tail: &Tail) -> bool {
        (self.request.follows() || self.request.is_durable())
            && (tail.taken.has_older_rows || self.options.appends == Some(true))
    }

    /// Adds the rows that a file has gained.
    pub fn growth(&self, tail: &Tail, content: &Content) -> Result<Step, Failure> {
        let Taken { length, is_open, .. } = tail.taken;
        let can_be_revised = self.can_revise(tail);
        if length == content.bytes().len() {
            let mut tail = tail.clone();
            tail.taken.text_columns = Some(self.text_columns(&tail, content));
            return Ok(Step { transaction: Transaction::new(), report: Report::default(), tail });
        }
        if length == 0 {
            let waits = self.request.follows();
            return self.whole(tail, content, Whole { clears: false, allows_repeats: waits, waits });
        }
        if is_open && !b"\r\n".contains(&content.bytes()[length]) {
            if !can_be_revised {
                let cause = "was half written when it was taken, and its row cannot be taken back";
                return Err(format!("the last line of {} {cause}", self.name).into());
            }
            return self.again(tail, content);
        }
        // Whoever leaves the last line open is saving whole files, and so is anyone whose file is not being followed.
        let is_saved =
            (is_open || !self.request.follows()) && !self.is_log(tail) && !content.bytes().ends_with(b"\n");
        let how = Whole { clears: false, allows_repeats: true, waits: !is_saved };
        if !(is_saved && can_be_revised) {
            let earlier = Earlier { length, layout: tail.layout.as_ref(), can_be_revised };
            let read = |rows: &mut Rows<'_>| read::rest(content, &earlier, self.options, rows);
            if let Some(step) = self.step(tail, content, how, read)? {
                return Ok(step);
            }
        }
        self.attempt(tail, content, Whole { clears: true, ..how })
    }

    /// Takes the same file again from its start, in place of its rows.
    pub fn again(&self, tail: &Tail, content: &Content) -> Result<Step, Failure> {
        self.whole(
            tail,
            content,
            Whole { clears: true, allows_repeats: tail.leads_to(content), waits: false },
        )
    }

    /// Takes a file that was saved anew, or that has taken the name of another.
    pub fn anew(&self, tail: &Tail, content: &Content, appends: bool) -> Result<Step, Failure> {
        if !appends && !self.can_clear() {
            let message =
                "was saved anew, but the dataset takes inserts only; `onReplace: append` adds its rows";
            return Err(format!("{} {message}", self.name).into());
        }
        let tail = Tail::new(Taken { has_older_rows: appends, length: 0, ..tail.taken.clone() });
        self.whole(&tail, content, Whole { clears: !appends, allows_repeats: appends, waits: false })
    }

    /// Takes a file of which nothing has been read before.
    pub fn first(&self, content: &Content) -> Result<Step, Failure> {
        let waits = self.request.follows() && !self.can_clear();
        self.whole(&Tail::default(), content, Whole { clears: false, allows_repeats: false, waits })
    }

    /// Reads a file from its start. Unless it must wait, it takes a last line that has no end if that makes a
    /// row. A later look corrects the row if it was half written.
    fn whole(&self, tail: &Tail, content: &Content, mut how: Whole) -> Result<Step, Failure> {
        how.waits |= self.is_log(tail);
        how.allows_repeats |= self.options.appends == Some(true);
        if how.waits || !self.request.follows() || !content.is_lines() || content.bytes().ends_with(b"\n") {
            return self.attempt(tail, content, how);
        }
        let is_sound = |step: &Step| {
            step.report.bad_rows.is_empty() && self.feed.check(step.transaction.clone()).is_ok()
        };
        // A header alone is no row, and its last name may be cut short.
        match self.attempt(tail, content, how) {
            Ok(step) if step.transaction.len() > usize::from(how.clears) && is_sound(&step) => Ok(step),
            _ => self.attempt(tail, content, Whole { waits: true, ..how }),
        }
    }

    /// Reads a file from its start, just as `how` says.
    fn attempt(&self, tail: &Tail, content: &Content, how: Whole) -> Result<Step, Failure> {
        let read = |rows: &mut Rows<'_>| {
            // A file that is followed may well start empty.
            if !self.request.follows() {
                read::warn_if_empty(content, rows);
            }
            read::all(content, how.waits, self.options, rows).map(Some)
        };
        Ok(self.step(tail, content, how, read)?.expect("the whole is always read"))
    }

    /// The columns that are text in the rows that the dataset has from a tail.
    fn text_columns(&self, tail: &Tail, content: &Content) -> Vec<String> {
        if let Some(columns) = &tail.taken.text_columns {
            return columns.clone();
        }
        self.dry_run(|rows| stored::text_columns(content, tail.taken.length, self.options, rows))
    }

    /// Whether version 0.1.0 took the start of this content, and made other rows of it than it now gives.
    pub fn was_read_otherwise(&self, tail: &Tail, content: &Content) -> bool {
        tail.taken.text_columns.is_none()
            && tail.leads_to(content)
            && self.dry_run(|rows| stored::is_read_otherwise(content, tail.taken.length, self.options, rows))
    }

    /// Reads rows into a transaction that is then thrown away.
    fn dry_run<T>(&self, read: impl FnOnce(&mut Rows<'_>) -> T) -> T {
        let dataset = &self.request.datasets()[0];
        let target = Target::new(Some(dataset.declaration()), &[]);
        let budget = self.request.budget();
        let mut unused = Transaction::new().within(budget);
        let mut progress = |_, _| Ok(());
        let rows =
            Rows::new(unused.load(dataset.name(), self.name), self.name, &target, budget, &mut progress);
        let mut rows = rows.checked_by(dataset.skips_bad_records().then_some(self.feed));
        read(&mut rows)
    }

    /// Makes a step of the rows that `read` gives, or returns `None` if `read` does.
    fn step(
        &self,
        tail: &Tail,
        content: &Content,
        how: Whole,
        read: impl FnOnce(&mut Rows<'_>) -> Result<Option<Reached>, Problem>,
    ) -> Result<Option<Step>, Failure> {
        let dataset = &self.request.datasets()[0];
        let budget = self.request.budget();
        let mut transaction = Transaction::new().within(budget);
        let mut text_columns = Vec::new();
        if how.clears {
            transaction = transaction.clear(dataset.name());
        } else {
            text_columns = self.text_columns(tail, content);
        }
        let known = Vec::from_iter(text_columns.iter().map(|name| (name.clone(), Type::Text)));
        let target = Target::new(Some(dataset.declaration()), &known);

        let mut progress = |done, total| self.request.progress(done, Some(total)).map_err(Problem::whole);
        let mut load = transaction.load(dataset.name(), self.name);
        if how.allows_repeats {
            load.allow_repeats();
        }
        let checker = dataset.skips_bad_records().then_some(self.feed);
        let mut rows = Rows::new(load, self.name, &target, budget, &mut progress).checked_by(checker);
        let Some((length, layout)) = read(&mut rows).map_err(|problem| problem.in_file(self.name))? else {
            return Ok(None);
        };
        let mut report = rows.into_report();
        text_columns.append(&mut report.text_columns);
        text_columns.sort_unstable();
        text_columns.dedup();

        let bytes = &content.bytes()[..length];
        let is_table = matches!(layout, Some(Layout::Table(_)));
        let taken = Taken {
            length,
            checksum: crc32fast::hash(bytes),
            is_open: is_table && !bytes.ends_with(b"\n") && !bytes.ends_with(b"\r"),
            encoding: content.guess().map(|guess| guess.name().into()).or(tail.taken.encoding.clone()),
            text_columns: Some(text_columns),
            is_misread: tail.taken.is_misread && !how.clears,
            ..tail.taken.clone()
        };
        Ok(Some(Step { transaction, report, tail: Tail { taken, layout } }))
    }
}
