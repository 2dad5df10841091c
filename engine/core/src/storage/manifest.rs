//! What a checkpoint has saved, and where.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tallyflow_operators::ops::operator::Section;

use crate::data::Name;
use crate::logical::ReservoirId;
use crate::physical::Fingerprint;
use crate::worker::Member;

pub(super) const JOURNAL: &str = "tallyflow.journal";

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

/// The numbers are those of the checkpoints that wrote them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum FileId {
    Journal,
    /// Datasets' rows and streams' state, of which there is no other copy.
    State(u64),
    /// State that can be built again.
    Cache(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub file: FileId,
    pub offset: u64,
    pub len: u64,
    pub checksum: u32,
    pub section: Section,
    pub block: usize,
    pub worker: usize,
}

impl FileId {
    pub fn name(self) -> String {
        match self {
            FileId::Journal => JOURNAL.into(),
            FileId::State(number) => format!("tallyflow.{number}.state"),
            FileId::Cache(number) => format!("tallyflow.{number}.cache"),
        }
    }

    /// The file of a checkpoint that has this name, if any does.
    pub fn named(name: &str) -> Option<FileId> {
        let number = name.split('.').nth(1)?.parse().ok()?;
        [FileId::State(number), FileId::Cache(number)].into_iter().find(|file| file.name() == name)
    }
}

impl Chunk {
    pub fn of(bytes: &[u8], file: FileId, offset: u64, section: Section, worker: usize) -> Chunk {
        Chunk {
            file,
            offset,
            len: bytes.len() as u64,
            checksum: crc32fast::hash(bytes),
            section,
            block: 0,
            worker,
        }
    }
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
