//! Follows the changes to one [body](crate::state::persist) of state, so that a checkpoint saves only what has changed.
//!
//! A body is divided into *blocks* by the first bits of its hashes. Between checkpoints, the tracker notes the blocks
//! that change. During one, it scans those that are wanted, and keeps every change to a row that it will not come to:
//!
//! ```text
//! blocks    0: unchanged   1: scanned   2: a b | c d   3: wanted        the cursor is after b
//! edits        kept           kept         b': kept,      left for
//!                                          d': left       the scan
//! ```
//!
//! State: a flag for each block, and during a checkpoint the changes since its last slice.
//! Cost: a hash for each change, until half the blocks have changed. It then takes them all as changed, and costs nothing.

use std::cell::RefCell;
use std::rc::Rc;

use crate::state::edit::Edit;
use crate::state::hash::KeyHash;
use crate::state::persist::{Persist, Piece, Refusal, Section};
use crate::state::scan::{Cursor, Place};
use crate::value::{KeyBuf, Row};

/// About how many rows could be scanned in the time that it takes to find a block empty.
const COST_OF_A_BLOCK: usize = 256;

/// A tracker that a dataflow tells of changes, and that the worker uses between ticks.
pub type SharedTracker = Rc<RefCell<Tracker>>;

/// It follows nothing until it is first given a checkpoint.
#[derive(Default)]
pub struct Tracker {
    since: Option<Since>,
    saving: Option<Saving>,
    keys: KeyBuf,
}

/// Which blocks have changed since a checkpoint began.
struct Since {
    checkpoint: u64,
    changed: Vec<bool>,
    count: usize,
}

struct Saving {
    checkpoint: u64,
    /// For each block, whether some of it has yet to be scanned.
    wanted: Vec<bool>,
    /// The first of those, and how far its scan has got.
    block: usize,
    cursor: Cursor,
    changes: Vec<Piece>,
}

/// The block of a hash, among so many, which must be a power of two.
fn block_of(hash: KeyHash, blocks: usize) -> usize {
    hash.prefix(blocks.ilog2())
}

impl Tracker {
    /// Whether it needs to hear of changes.
    #[inline]
    pub fn is_following(&self) -> bool {
        self.since.is_some() || self.saving.is_some()
    }

    /// Which blocks have changed since a checkpoint, if it knows.
    pub fn changed_since(&self, checkpoint: u64) -> Option<&[bool]> {
        self.since.as_ref().filter(|since| since.checkpoint == checkpoint).map(|since| &*since.changed)
    }

    /// Notes that a checkpoint has the body as it is now, in so many blocks.
    pub fn start_from(&mut self, checkpoint: u64, blocks: usize) {
        self.since = Some(Since { checkpoint, changed: vec![false; blocks], count: 0 });
    }

    /// Starts to save the blocks that are `wanted`.
    pub fn begin(&mut self, checkpoint: u64, wanted: Vec<bool>) {
        self.start_from(checkpoint, wanted.len());
        let mut saving =
            Saving { checkpoint, wanted, block: 0, cursor: Cursor::default(), changes: Vec::new() };
        saving.find_block();
        self.saving = Some(saving);
    }

    /// Takes in some edits on a port of the `state`.
    pub fn follow(&mut self, state: &dyn Persist, port: usize, edits: &[Edit]) {
        for edit in edits {
            if !self.is_following() {
                return;
            }
            let old = self.follow_row(state, port, edit.old.as_ref());
            let new = self.follow_row(state, port, edit.new.as_ref());
            if let Some(saving) = &mut self.saving
                && let Some(edit) = Edit::between(old, new)
            {
                saving.keep(Section::Changes(port as u8), edit);
            }
        }
    }

    /// Notes one side of an edit, and returns it as it is saved, if the checkpoint must have it.
    fn follow_row(&mut self, state: &dyn Persist, port: usize, row: Option<&Row>) -> Option<Row> {
        let row = row?;
        let place = state.place_of_change(port, row, &mut self.keys)?;
        if let Some(since) = &mut self.since {
            let block = block_of(place.hash, since.changed.len());
            since.count += usize::from(!since.changed[block]);
            since.changed[block] = true;
            if 2 * since.count > since.changed.len() {
                self.since = None;
            }
        }
        let is_needed = self.saving.as_ref().is_some_and(|saving| saving.has_passed(&place));
        is_needed.then(|| state.saved_change(port, row))
    }

    /// Scans about `limit` more rows, and returns them by block.
    pub fn scan(&mut self, state: &dyn Persist, mut limit: usize) -> Result<Vec<(usize, Piece)>, Refusal> {
        let mut pieces = Vec::new();
        while let Some(saving) = self.saving.as_mut().filter(|saving| !saving.is_scanned() && limit > 0) {
            let mut edits = Vec::new();
            state.scan_body(&mut saving.cursor, limit, &mut |row| edits.push(Edit::add(row)))?;
            limit = limit.saturating_sub(edits.len().max(COST_OF_A_BLOCK));
            if !edits.is_empty() {
                pieces.push((saving.block, Piece { section: Section::Body, edits }));
            }
            if saving.cursor.is_done() {
                saving.wanted[saving.block] = false;
                saving.find_block();
            }
        }
        Ok(pieces)
    }

    /// Whether it is saving for this checkpoint.
    pub fn is_saving(&self, checkpoint: u64) -> bool {
        self.saving.as_ref().is_some_and(|saving| saving.checkpoint == checkpoint)
    }

    /// Whether no block is left to scan.
    pub fn is_scanned(&self) -> bool {
        self.saving.as_ref().is_none_or(Saving::is_scanned)
    }

    /// Takes the changes that it has kept.
    pub fn take_changes(&mut self) -> Vec<Piece> {
        self.saving.as_mut().map(|saving| std::mem::take(&mut saving.changes)).unwrap_or_default()
    }

    /// Stops saving.
    pub fn end(&mut self) {
        self.saving = None;
    }
}

impl Saving {
    fn is_scanned(&self) -> bool {
        self.block == self.wanted.len()
    }

    /// Moves on to the start of the next block that is wanted.
    fn find_block(&mut self) {
        self.block += self.wanted[self.block..].iter().take_while(|is_wanted| !**is_wanted).count();
        let bits = self.wanted.len().ilog2();
        if let Some(start) = KeyHash::first_with(self.block, bits) {
            self.cursor =
                Cursor { next: Some(Place::of_hash(start)), end: KeyHash::first_with(self.block + 1, bits) };
        }
    }

    fn has_passed(&self, place: &Place) -> bool {
        let block = block_of(place.hash, self.wanted.len());
        !self.wanted[block] || (block == self.block && self.cursor.has_passed(place))
    }

    fn keep(&mut self, section: Section, edit: Edit) {
        match self.changes.last_mut().filter(|last| last.section == section) {
            Some(last) => last.edits.push(edit),
            None => self.changes.push(Piece { section, edits: vec![edit] }),
        }
    }
}
