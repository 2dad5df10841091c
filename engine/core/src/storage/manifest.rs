//! What a checkpoint has saved, and where.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tallyflow_operators::ops::operator::Section;

use super::chunks::{Chunk, FileId};
use crate::data::Name;
use crate::logical::ReservoirId;
use crate::physical::Fingerprint;
use crate::worker::Member;

/// A file that is smaller than this is always written again, so that there are never many.
const SMALL_FILE: u64 = 1 << 20;

/// What some saved state is known by. Like the fields of the types below, its variants are part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum SavedName {
    Table(Name),
    Reservoir(ReservoirId),
    Segment(Fingerprint),
    Tail(Fingerprint),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedMember {
    pub member: Member,
    /// About how many rows its body has.
    pub rows: usize,
    /// For each block of that, whether its chunks are out of date without the changes. If this is empty, all are.
    pub stale: Vec<bool>,
    /// In the order in which they are loaded.
    pub chunks: Vec<Chunk>,
}

/// What saved some state. Another can load only that of tables and reservoirs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Maker {
    /// The build of the program, and whatever else decides what a plan computes.
    pub build: String,
    pub workers: usize,
}

#[derive(Default)]
pub(crate) struct Manifest {
    /// It is 0 until there has been a checkpoint.
    pub number: u64,
    pub states: HashMap<SavedName, Vec<SavedMember>>,
    /// The length of each file that has any of their chunks.
    pub files: BTreeMap<FileId, u64>,
}

impl SavedName {
    /// Whether it can be built again.
    pub fn is_cache(&self) -> bool {
        matches!(self, SavedName::Segment(_) | SavedName::Tail(_))
    }
}

impl SavedMember {
    pub fn bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.len).sum()
    }

    pub fn body(&self) -> impl Iterator<Item = &Chunk> {
        self.chunks.iter().filter(|chunk| chunk.section == Section::Body)
    }
}

impl Manifest {
    pub fn member(&self, name: &SavedName, member: Member) -> Option<&SavedMember> {
        self.states.get(name)?.iter().find(|saved| saved.member == member)
    }

    pub fn bytes_of(&self, name: &SavedName) -> u64 {
        self.states.get(name).map_or(0, |members| members.iter().map(SavedMember::bytes).sum())
    }

    /// The bytes of its files.
    pub fn bytes(&self) -> u64 {
        self.files.values().sum()
    }

    /// How many bytes of each file its states have.
    pub fn bytes_in_use(&self) -> BTreeMap<FileId, u64> {
        let mut in_use = BTreeMap::new();
        for chunk in self.states.values().flatten().flat_map(|member| &member.chunks) {
            *in_use.entry(chunk.file).or_default() += chunk.len;
        }
        in_use
    }

    /// The files whose chunks the next checkpoint may leave where they are: those that are large, and at least half in use.
    pub fn files_worth_keeping(&self) -> Vec<FileId> {
        let is_worth_it = |(file, bytes): &(FileId, u64)| {
            self.files.get(file).is_some_and(|len| *len >= SMALL_FILE && 2 * bytes >= *len)
        };
        self.bytes_in_use().into_iter().filter(is_worth_it).map(|(file, _)| file).collect()
    }
}
