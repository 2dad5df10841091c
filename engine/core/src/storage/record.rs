//! What a journal holds. This is version 2 of the stored format, which `docs/storage.md` describes.
//!
//! Postcard writes a variant as its position and fields in their order, so neither may ever change.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tallyflow_operators::ops::operator::Section;
use tallyflow_operators::state::table::Write;
use tallyflow_operators::value::{Packed, Row, SortKey};

use super::manifest::{FileId, Maker, SavedMember, SavedName};
use crate::connector::Provenance;
use crate::data::row::Layout;
use crate::data::{Column, Dropped, Inferred, Name, Producer, Type};
use crate::logical::{Origin, ReservoirId};
use crate::worker::Member;

/// The most rows in a record, and about the most in a tick while the engine is restored.
pub(crate) const CHUNK: usize = 4_096;

#[derive(Serialize, Deserialize)]
pub(crate) enum Record<'a> {
    Version(u64),
    /// Starts a dataset afresh. An open bag that is only read has no declaration.
    Dataset {
        name: &'a str,
        declaration: Option<&'a str>,
    },
    /// Format 1's [`Record::Columns`]: all its columns in order, each with the type that was inferred for it.
    ColumnNames {
        dataset: &'a str,
        columns: Vec<(&'a str, Option<String>)>,
    },
    View {
        name: &'a str,
        definition: &'a str,
        is_final: bool,
    },
    Drop {
        name: &'a str,
    },
    Writes {
        dataset: &'a str,
        writes: Vec<(Op, Bytes<'a>)>,
    },
    /// Rows of a dataset that keeps none.
    Passed {
        dataset: &'a str,
        rows: Vec<Bytes<'a>>,
    },
    /// Ends what a transaction does to a dataset.
    Progress {
        dataset: &'a str,
        arrivals: i64,
        greatest: i64,
        watermark: i64,
        dropped: [u64; 3],
    },
    /// A row of the one value.
    Position {
        producer: &'a str,
        position: Bytes<'a>,
    },
    /// How to read the rows that a final view sends from here on.
    Layout {
        view: &'a str,
        layout: StoredLayout,
    },
    Sent {
        view: &'a str,
        version: u64,
        rows: Vec<Bytes<'a>>,
    },
    /// The time before which it has sent every row, and the last version that its history has lost.
    Frontier {
        view: &'a str,
        sent: i64,
        forgotten: u64,
    },
    /// Deletes every row, ahead of its transaction's writes.
    Clear {
        dataset: &'a str,
    },
    /// What tells the versions from this one on from those of any copy of the folder.
    Epoch {
        first: u64,
        id: u64,
    },
    /// Format 1's [`Record::Key`], which says nothing of the transaction's changes.
    BareKey {
        key: &'a str,
        version: u64,
        time: u64,
    },
    /// What tells a final view from any earlier one of its name.
    Lineage {
        view: &'a str,
        checksum: u32,
    },
    /// All its columns, in order.
    Columns {
        dataset: &'a str,
        columns: Vec<StoredColumn<'a>>,
    },
    /// An idempotency key, with its time in seconds since 1970, and the checksum of its transaction's changes.
    Key {
        key: &'a str,
        version: u64,
        time: u64,
        checksum: Option<u32>,
        dropped: [u64; 3],
    },
    /// How far some of a dataset's producers have got.
    Producers {
        dataset: &'a str,
        producers: Vec<(&'a str, Producer)>,
    },
    /// Where a dataset's rows come from, if from any source.
    Provenance {
        dataset: &'a str,
        provenance: Option<Provenance>,
    },
    /// Another declaration for a dataset that keeps its rows and its progress.
    Declaration {
        dataset: &'a str,
        declaration: &'a str,
    },
    /// Follows a `Progress` whose greatest time is not that of the latest row.
    Latest {
        dataset: &'a str,
        time: i64,
    },
    /// Comes before a checkpoint's states, with the length of each file that has their chunks.
    Checkpoint {
        number: u64,
        maker: Maker,
        files: Vec<(FileId, u64)>,
    },
    Saved {
        name: SavedName,
        members: Vec<SavedMember>,
    },
    /// Follows a view's definition, if it has any: each one's id, its boundary and its origin.
    Reservoirs {
        view: &'a str,
        reservoirs: Vec<(ReservoirId, Option<usize>, Origin)>,
    },
    /// Empties a reservoir. With the state that follows, it has had each dataset's rows up to this arrival.
    Start {
        reservoir: ReservoirId,
        after: Vec<(Name, i64)>,
        maker: Maker,
    },
    /// A chunk of a reservoir's state, between checkpoints.
    Piece {
        reservoir: ReservoirId,
        member: Member,
        section: Section,
        worker: usize,
        bytes: &'a [u8],
    },
    /// The time before which earlier declarations have had a dataset's rows expire.
    Expired {
        dataset: &'a str,
        before: i64,
    },
    /// The datasets of a reservoir that looks its rows up as they arrive. Their writes must be replayed in their order.
    InOrder {
        datasets: Vec<&'a str>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredColumn<'a> {
    pub name: &'a str,
    pub slot: usize,
    pub inferred: Option<Inferred>,
    /// The labels that a source has it sort by.
    pub labels: Option<Vec<String>>,
}

pub(crate) fn dropped([late, untimed, ahead]: [u64; 3]) -> Dropped {
    Dropped { late, untimed, ahead }
}

pub(crate) fn counts(Dropped { late, untimed, ahead }: Dropped) -> [u64; 3] {
    [late, untimed, ahead]
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Op {
    Insert,
    Patch,
    Delete,
}

/// A packed row.
#[derive(Clone, Copy)]
pub(crate) struct Bytes<'a>(pub Packed<'a>);

/// serde would write a slice a byte at a time.
impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0.as_bytes())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Bytes<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = Packed::checked(<&[u8]>::deserialize(deserializer)?);
        values.map(Bytes).ok_or_else(|| serde::de::Error::custom("a row is not as it was packed"))
    }
}

impl<'a> Bytes<'a> {
    pub fn of(row: &'a Row) -> Self {
        Bytes(row.datums())
    }

    pub fn row(self) -> Row {
        Row::of(self.0)
    }
}

impl Op {
    pub fn of(write: &Write) -> (Op, Bytes<'_>) {
        let op = match write {
            Write::Insert(_) => Op::Insert,
            Write::Patch(_) => Op::Patch,
            Write::Delete(_) => Op::Delete,
        };
        (op, Bytes::of(write.row()))
    }

    pub fn write(self, row: Bytes<'_>) -> Write {
        match self {
            Op::Insert => Write::Insert(row.row()),
            Op::Patch => Write::Patch(row.row()),
            Op::Delete => Write::Delete(row.row()),
        }
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredLayout {
    /// Each one's name, type and slot.
    columns: Vec<(String, String, usize)>,
    identity: Vec<usize>,
    /// Slots, and whether each descends. Nulls come last, as they do in every final view.
    order: Vec<(usize, bool)>,
    key: Option<Vec<String>>,
}

impl From<&Layout> for StoredLayout {
    fn from(layout: &Layout) -> Self {
        let columns = layout.columns.iter().zip(&layout.slots);
        StoredLayout {
            columns: columns
                .map(|(column, slot)| (column.name.clone(), column.ty.to_string(), *slot))
                .collect(),
            identity: layout.identity.iter().map(|key| key.column).collect(),
            order: layout.order.iter().map(|key| (key.column, key.descending)).collect(),
            key: layout.key.clone(),
        }
    }
}

impl From<StoredLayout> for Layout {
    fn from(StoredLayout { columns, identity, order, key }: StoredLayout) -> Self {
        let slots = Vec::from_iter(columns.iter().map(|(.., slot)| *slot));
        let width = slots.iter().max().map_or(0, |last| last + 1);
        Layout {
            orders: vec![None; columns.len()],
            epoch_places: vec![None; columns.len()],
            columns: columns
                .into_iter()
                .map(|(name, ty, _)| Column { name, ty: Type::parse(&ty).unwrap_or(Type::Any) })
                .collect(),
            shown: (0..width).map(|slot| slots.contains(&slot)).collect(),
            slots,
            identity: identity.into_iter().map(SortKey::ascending).collect(),
            order: order
                .into_iter()
                .map(|(column, descending)| SortKey { descending, ..SortKey::ascending(column) })
                .collect(),
            key,
        }
    }
}
