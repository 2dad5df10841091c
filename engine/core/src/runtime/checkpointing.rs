//! A checkpoint that is being taken, and one that is being loaded.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::pace::Pace;
use crate::storage::chunks::ChunkReader;
use crate::storage::manifest::{Chunk, FileId, SavedMember, SavedName};
use crate::storage::scribe::Scribe;
use crate::storage::store::Debts;
use crate::worker::{Member, Owner, StateId};

pub(super) struct Checkpoint {
    pub number: u64,
    pub scribe: Scribe,
    pub pace: Pace,
    /// The earlier files in which it may leave the blocks that have not changed.
    pub kept_files: Vec<FileId>,
    /// Each owner that it has listed, and those of their members that it has yet to begin, the next one last.
    pub listed: IndexMap<Owner, Listed>,
    pub to_begin: Vec<StateId>,
    pub bodies: HashMap<StateId, Body>,
    /// Whether the last of those has blocks left to scan.
    pub is_scanning: bool,
    /// The caches that it leaves out.
    pub left_out: HashSet<Owner>,
    /// What it has taken over from the store, and gives back if it fails.
    pub debts: Debts,
    /// From the cut on, the length of the old journal up to which the new one has its groups.
    pub copied: Option<u64>,
}

/// Some state that a checkpoint is to have.
pub(super) struct Listed {
    pub name: SavedName,
    pub members: Vec<Member>,
}

pub(super) struct Body {
    pub rows: usize,
    /// Those of the blocks that are left where they are.
    pub kept: Vec<Chunk>,
}

/// What the drafts of an engine that is opening are loaded from.
pub(super) struct Opening {
    pub checkpoint: u64,
    pub reader: ChunkReader,
    pub states: HashMap<SavedName, Stored>,
}

pub(super) struct Stored {
    pub members: Vec<SavedMember>,
    /// How many workers saved it, and whether another build did.
    pub workers: usize,
    pub is_foreign: bool,
    /// Whether the checkpoint has it, and not the journal since.
    pub is_in_checkpoint: bool,
}
