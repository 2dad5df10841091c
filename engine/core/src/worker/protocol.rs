//! What the coordinator and the workers say to each other. It is all plain data, so that it can cross processes.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tallyflow_operators::ops::operator::{Edit, Failure, Measure, Site, Tick};
use tallyflow_operators::ops::watermark_buffer::Frontier;
use tallyflow_operators::ops::window::{Shifts, WindowPlace};
use tallyflow_operators::state::expiry::Cutoff;
use tallyflow_operators::state::table::{Addressing, Writes};
use tallyflow_operators::value::{Key, Row, SortKey};

use super::saved::{ReservoirStart, Saved, SavingCommand, Survey};
use crate::data::Name;
use crate::logical::{Entry, ReservoirId, Slot};
use crate::physical::{Dataflow, Fingerprint};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Command {
    Tick(TickWork),
    /// Starts a view that is to be filled in slices, with an index by each of these sets of slots.
    Draft(ViewId, Arc<Dataflow>, Vec<Vec<SortKey>>),
    /// Lets about so many more rows through a draft's first valve, in a tick of their own.
    Slice(ViewId, Tick, usize),
    /// Moves on to a draft's next valve, now that the first is open on every worker.
    NextValve(ViewId),
    /// Has a view keep just the indexes by these sets of slots, and gives about so many more rows to those that are new.
    Index(ViewId, Vec<Vec<SortKey>>, usize),
    /// Frees about so many rows of what has been dropped.
    Free(usize),
    Read(ViewId, Selection, Range),
    /// How many rows of a view a read of a selection must go through.
    Len(ViewId, Selection),
    /// Takes about so many more rows for the large read with this number, or with `None` ends it.
    Gather(ViewId, u64, Selection, Option<usize>),
    /// The row that each of these datasets has at an address.
    Find(Vec<(Name, Row)>),
    /// The rows at some places in one of a view's windows, with their deferred cells.
    Fill(ViewId, Site, Vec<WindowPlace>),
    /// Takes about so many more of a dataset's rows for the scan with this number, or with `None` ends it.
    Dump(Name, u64, Option<usize>),
    /// The first so many failures at some of a view's sites.
    Failures(ViewId, Vec<Site>, usize),
    Measure(ViewId),
    MeasureSegment(Fingerprint),
    /// What these datasets and views hold.
    Count(Vec<Name>, Vec<ViewId>),
    Saving(SavingCommand),
}

/// A view is known by its plan, so that a new definition can be filled while the old one serves.
pub(crate) type ViewId = Fingerprint;

/// One tick. Every worker gets the same one but for its writes, and does these things in this order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct TickWork {
    pub tick: Tick,
    pub dropped_tables: Vec<Name>,
    pub dropped_views: Vec<ViewId>,
    pub tables: Vec<TableWork>,
    /// In order of depth.
    pub views: Vec<ViewWork>,
    /// Whether it only writes the tables. A second step then names the views, which depend on the keys that were touched.
    pub is_first_half: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TableWork {
    pub name: Name,
    /// Starts the dataset afresh.
    pub create: Option<Keeping>,
    pub writes: Writes,
    /// If its rows expire.
    pub cutoff: Option<Cutoff>,
    /// The slots by whose keys its views are found.
    pub routed: Vec<Slot>,
}

/// How a dataset keeps its rows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Keeping {
    By(Addressing),
    None,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ViewWork {
    pub id: ViewId,
    /// How many views lie between it and a dataset. Those of one depth run side by side.
    pub depth: usize,
    /// Starts it with this dataflow, filled from its input within the tick. Otherwise it is fed the tick's edits.
    pub build: Option<Arc<Dataflow>>,
    /// Whether the coordinator has yet to hear of any of its errors and its scalars.
    pub is_new: bool,
    /// Whether it must not be stopped for its memory.
    pub is_pinned: bool,
    /// Whether the coordinator wants its edits.
    pub watched: bool,
    pub asks: Asks,
    /// For each barrier of a final view. With none, they all hold their rows.
    pub frontiers: Vec<Frontier>,
    /// In its first tick, one for each of its reservoirs that is new.
    pub starts: Vec<Arc<ReservoirStart>>,
}

/// How the demand for a lazy view's groups has changed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Asks {
    /// A group's key is added for each reader that comes, and removed for each that goes.
    pub keys: Vec<Edit>,
    /// Likewise an empty row, for readers of every group.
    pub everything: Vec<Edit>,
}

/// The rows of a view that have these values in these slots: all of them, if there are no slots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Selection {
    pub slots: Vec<SortKey>,
    pub key: Key,
}

/// Some rows of a view, by their positions.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Range {
    All,
    /// So many from a rank on.
    At(usize, usize),
    /// The first so many from a position on.
    From(Key, usize),
    /// The last so many before a position.
    Before(Key, usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Reply {
    Tick(Report),
    /// In order.
    Read(Vec<(Key, Row)>),
    Slice(SliceReport),
    /// How many valves a draft has yet to open.
    Valves(usize),
    Len(usize),
    Scanned(Scanned),
    /// One for each address or place.
    Found(Vec<Option<Row>>),
    /// With their positions, in no particular order, and perhaps more than were asked for.
    Failures(Vec<(Key, Failure)>),
    /// For each site. The input's has the bytes of the view's own store.
    Measure(Vec<Measure>),
    Count(Holdings),
    Survey(Survey),
    Saved(Saved),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Holdings {
    /// Those of all the datasets and views, with what they share counted once.
    pub bytes: u64,
    /// For each that was named.
    pub each: Vec<Holding>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub rows: u64,
    pub bytes: u64,
}

/// What came of a step, in the order of its tables and its views.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub tables: Vec<TableReport>,
    pub views: Vec<ViewReport>,
    /// The bytes that the fullest process holds.
    pub memory: usize,
    /// Whether any of those are of something that has been dropped.
    pub has_garbage: bool,
}

/// What came of a slice of some long job.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct SliceReport {
    /// Whether every worker has been through all its rows.
    pub is_done: bool,
    /// How many it took, and how many that it had given out earlier it changed.
    pub rows: usize,
    pub rewritten: usize,
    /// Where it was stopped for its memory, if it was.
    pub stopped_at: Option<Site>,
    /// The bytes that the fullest process holds.
    pub memory: usize,
    /// Whether any of those are of something that has been dropped.
    pub has_garbage: bool,
}

/// A slice of a scan. Those so far add up to all the rows that its cursors have passed, as they are now.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Scanned {
    /// What has become of the rows of earlier slices since the last, in order.
    pub edits: Vec<Edit>,
    pub rows: Vec<Row>,
    pub is_done: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TableReport {
    pub rows: usize,
    pub bytes: usize,
    /// If they expire, the greatest time that any has had, and the earliest that one has now.
    pub greatest: i64,
    pub earliest: i64,
    /// The keys that the changed rows had or have in the routed slots.
    pub touched: Vec<(Slot, Key)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ViewReport {
    pub edits: Vec<Edit>,
    /// The new row of each set of scalars that moved.
    pub scalars: Vec<(usize, Row)>,
    /// Where deferred window cells have changed, by the number of their ranking, if the view is watched.
    pub shifts: Vec<(usize, Shifts)>,
    /// How many more rows fail, at each site where any has come, gone or changed.
    pub failures: Vec<(Site, i64)>,
    /// The rows held at each site that holds any.
    pub held: Vec<(Site, usize)>,
    /// How many rows each backlog has, in the reservoirs that have been halted.
    pub backlogs: Vec<(ReservoirId, Entry, usize)>,
    /// How many more rows its delta joins have fetched than they had use for, since they were built.
    pub waste: i64,
    /// How many rows it has, and how many have changed.
    pub rows: usize,
    pub edited: usize,
    /// Where it was stopped for its memory, if it was. Nothing else that is said of it then holds.
    pub stopped_at: Option<Site>,
    /// How long the first worker took over it, which includes waiting for the others.
    pub time: Duration,
}

impl Reply {
    /// Takes in another worker's reply to the same command.
    pub fn merge(&mut self, other: Reply) {
        match (self, other) {
            (Reply::Tick(ours), Reply::Tick(theirs)) => {
                for (ours, theirs) in ours.tables.iter_mut().zip(theirs.tables) {
                    ours.merge(theirs);
                }
                for (ours, theirs) in ours.views.iter_mut().zip(theirs.views) {
                    ours.merge(theirs);
                }
                ours.memory = ours.memory.max(theirs.memory);
                ours.has_garbage |= theirs.has_garbage;
            }
            (Reply::Read(ours), Reply::Read(theirs)) => {
                ours.extend(theirs);
                // The stable sort finds the two runs and only merges them.
                ours.sort_by(|left, right| left.0.cmp(&right.0));
            }
            (Reply::Slice(ours), Reply::Slice(theirs)) => ours.merge(theirs),
            (Reply::Valves(_), Reply::Valves(_)) => {}
            (Reply::Len(ours), Reply::Len(theirs)) => *ours += theirs,
            (Reply::Scanned(ours), Reply::Scanned(theirs)) => {
                ours.edits.extend(theirs.edits);
                ours.rows.extend(theirs.rows);
                ours.is_done &= theirs.is_done;
            }
            (Reply::Failures(ours), Reply::Failures(theirs)) => ours.extend(theirs),
            (Reply::Found(ours), Reply::Found(theirs)) => {
                for (ours, theirs) in ours.iter_mut().zip(theirs) {
                    *ours = ours.take().or(theirs);
                }
            }
            (Reply::Measure(ours), Reply::Measure(theirs)) => {
                for (ours, theirs) in ours.iter_mut().zip(theirs) {
                    *ours += theirs;
                }
            }
            (Reply::Count(ours), Reply::Count(theirs)) => {
                ours.bytes += theirs.bytes;
                for (ours, theirs) in ours.each.iter_mut().zip(theirs.each) {
                    ours.rows += theirs.rows;
                    ours.bytes += theirs.bytes;
                }
            }
            (Reply::Survey(ours), Reply::Survey(theirs)) => ours.merge(theirs),
            (Reply::Saved(ours), Reply::Saved(theirs)) => ours.merge(theirs),
            _ => unreachable!("workers answer a command alike"),
        }
    }
}

impl SliceReport {
    fn merge(&mut self, other: SliceReport) {
        self.is_done &= other.is_done;
        self.rows += other.rows;
        self.rewritten += other.rewritten;
        self.stopped_at = self.stopped_at.max(other.stopped_at);
        self.memory = self.memory.max(other.memory);
        self.has_garbage |= other.has_garbage;
    }
}

impl TableReport {
    fn merge(&mut self, other: TableReport) {
        self.rows += other.rows;
        self.bytes += other.bytes;
        self.greatest = self.greatest.max(other.greatest);
        self.earliest = self.earliest.min(other.earliest);
        self.touched.extend(other.touched);
    }
}

impl ViewReport {
    /// Every worker has the same scalars, so those need no merging.
    fn merge(&mut self, other: ViewReport) {
        self.edits.extend(other.edits);
        self.shifts.extend(other.shifts);
        self.failures.extend(other.failures);
        self.backlogs.extend(other.backlogs);
        self.waste += other.waste;
        self.rows += other.rows;
        self.edited += other.edited;
        self.stopped_at = self.stopped_at.max(other.stopped_at);
        for (site, rows) in other.held {
            match self.held.iter_mut().find(|(ours, _)| *ours == site) {
                Some((_, ours)) => *ours = ours.saturating_add(rows),
                None => self.held.push((site, rows)),
            }
        }
    }
}
