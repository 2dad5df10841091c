//! What a dataset has taken from a file, and the changes that bring it up to date with new content.

use serde::{Deserialize, Serialize};
use tallyflow::Transaction;
use tallyflow::extend::Failure;
use tallyflow::source::{Feed, Request};

use super::content::Content;
use super::error::Problem;
use super::options::Options;
use super::read::{self, Reached};
use super::rows::{Report, Rows};
use super::table::Table;

/// It is stored, as JSON, as the source's position.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Taken {
    /// The file's device and inode.
    pub identity: Option<(u64, u64)>,
    /// How much of its content, and the CRC-32 of that.
    pub length: usize,
    checksum: u32,
    /// Whether the last row that was taken had no line end, so that it may yet turn out to be half written.
    is_open: bool,
    /// Whether the dataset has rows from files that had this one's name before it.
    pub has_older_rows: bool,
    /// The CRC-32 of the options that it was read with.
    #[serde(default)]
    pub options: Option<u32>,
}

#[derive(Clone, Default)]
pub(super) struct Tail {
    pub taken: Taken,
    table: Option<Table>,
}

/// Everything that stays the same from one look at a file to the next.
pub(super) struct Taking<'a> {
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

impl Tail {
    pub fn new(taken: Taken) -> Tail {
        Tail { taken, table: None }
    }

    /// Whether some content is what has been taken, perhaps with more after it.
    pub fn leads_to(&self, content: &Content) -> bool {
        let Some((before, after)) = content.bytes().split_at_checked(self.taken.length) else { return false };
        (before.is_empty() || after.is_empty() || content.is_lines())
            && crc32fast::hash(before) == self.taken.checksum
    }
}

impl Taking<'_> {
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
        let (Taken { length, is_open, .. }, can_be_revised) = (tail.taken.clone(), self.can_revise(tail));
        if length == content.bytes().len() {
            return Ok(Step {
                transaction: Transaction::new(),
                report: Report::default(),
                tail: tail.clone(),
            });
        }
        if length == 0 {
            return self.whole(tail, content, false, self.request.follows());
        }
        if is_open && !b"\r\n".contains(&content.bytes()[length]) {
            if !can_be_revised {
                let cause = "was half written when it was taken, and its row cannot be taken back";
                return Err(format!("the last line of {} {cause}", self.name).into());
            }
            return self.whole(tail, content, true, false);
        }
        // Whoever leaves the last line open is saving whole files, and so is anyone whose file is not being followed.
        let is_saved =
            (is_open || !self.request.follows()) && !self.is_log(tail) && !content.bytes().ends_with(b"\n");
        if !(is_saved && can_be_revised) {
            let earlier = (length, tail.table.as_ref());
            let read = |rows: &mut Rows<'_>| read::rest(content, earlier, can_be_revised, self.options, rows);
            if let Some(step) = self.step(tail, content, Transaction::new(), true, read)? {
                return Ok(step);
            }
        }
        let read = |rows: &mut Rows<'_>| read::all(content, !is_saved, self.options, rows).map(Some);
        Ok(self.step(tail, content, self.cleared(), true, read)?.expect("the whole is always read"))
    }

    /// Takes a file that was saved anew, or that has taken the name of another.
    pub fn anew(&self, tail: &Tail, content: &Content, appends: bool) -> Result<Step, Failure> {
        if !appends && !self.can_clear() {
            let message =
                "was saved anew, but the dataset takes inserts only; `onReplace: append` adds its rows";
            return Err(format!("{} {message}", self.name).into());
        }
        let tail = Tail::new(Taken { has_older_rows: appends, ..tail.taken.clone() });
        self.whole(&tail, content, !appends, false)
    }

    /// The first rows of all.
    pub fn first(&self, content: &Content) -> Result<Step, Failure> {
        self.whole(&Tail::default(), content, false, self.request.follows() && !self.can_clear())
    }

    /// Unless it `waits`, it takes a last line that has no end if that makes a row, and corrects it if it was half written.
    fn whole(&self, tail: &Tail, content: &Content, clears: bool, waits: bool) -> Result<Step, Failure> {
        let attempt = |waits: bool| {
            let start = if clears { self.cleared() } else { Transaction::new() };
            let read = |rows: &mut Rows<'_>| read::all(content, waits, self.options, rows).map(Some);
            Ok::<_, Failure>(
                self.step(tail, content, start, tail.taken.has_older_rows, read)?
                    .expect("the whole is always read"),
            )
        };
        let waits = waits || self.is_log(tail);
        if waits || !self.request.follows() || !content.is_lines() || content.bytes().ends_with(b"\n") {
            return attempt(waits);
        }
        let is_sound = |step: &Step| {
            step.report.bad_rows.is_empty() && self.feed.check(step.transaction.clone()).is_ok()
        };
        // A header alone is no row, and its last name may be cut short.
        attempt(false)
            .ok()
            .filter(|step| step.transaction.len() > usize::from(clears) && is_sound(step))
            .map_or_else(|| attempt(true), Ok)
    }

    fn cleared(&self) -> Transaction {
        Transaction::new().clear(self.request.datasets()[0].name())
    }

    /// If the file `is_logged`, a row replaces an earlier one that has its key.
    fn step(
        &self,
        tail: &Tail,
        content: &Content,
        mut transaction: Transaction,
        is_logged: bool,
        read: impl FnOnce(&mut Rows<'_>) -> Result<Option<Reached>, Problem>,
    ) -> Result<Option<Step>, Failure> {
        let dataset = &self.request.datasets()[0];
        let mut progress = |done, total| self.request.progress(done, Some(total)).map_err(Problem::whole);
        let mut load = transaction.load(dataset.name(), self.name);
        if is_logged {
            load.allow_repeats();
        }
        let sieve = dataset.skips_bad_records().then_some(self.feed);
        let mut rows =
            Rows::new(load, self.name, Some(dataset.declaration()), &mut progress).sifted_by(sieve);
        let Some((length, table)) = read(&mut rows).map_err(|problem| problem.in_file(self.name))? else {
            return Ok(None);
        };
        let (report, taken) = (rows.report, &content.bytes()[..length]);
        let is_open = table.is_some() && !taken.ends_with(b"\n") && !taken.ends_with(b"\r");
        let taken = Taken { length, checksum: crc32fast::hash(taken), is_open, ..tail.taken.clone() };
        Ok(Some(Step { transaction, report, tail: Tail { taken, table } }))
    }
}
