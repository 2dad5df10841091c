//! What the coordinator and the workers say to each other. It is all plain data, so that it can cross processes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tallyflow_operators::ops::operator::{Edit, Failure, Measure, Site, Tick};
use tallyflow_operators::ops::watermark_buffer::Frontier;
use tallyflow_operators::state::expiry::Cutoff;
use tallyflow_operators::state::table::{Addressing, Writes};
use tallyflow_operators::value::{Key, Row, SortKey};

use crate::data::Name;
use crate::plan::Dataflow;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Command {
    Step(Step),
    Read(Name, Selection, Range),
    /// The row of a dataset that has an address.
    Find(Name, Row),
    /// The first of a dataset's rows, or with no name the next of them.
    Dump(Option<Name>),
    Measure(Name),
}

/// One tick. Every worker gets the same one but for its writes, and does these things in this order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Step {
    pub tick: Tick,
    /// Datasets and views to forget.
    pub dropped: Vec<Name>,
    pub tables: Vec<TableWork>,
    /// In order of depth.
    pub views: Vec<ViewWork>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TableWork {
    pub name: Name,
    /// Starts the dataset afresh.
    pub create: Option<Keeping>,
    pub writes: Writes,
    /// If its rows expire.
    pub cutoff: Option<Cutoff>,
}

/// How a dataset keeps its rows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Keeping {
    By(Addressing),
    None,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ViewWork {
    pub name: Name,
    /// How many views lie between it and a dataset. Those of one depth run side by side.
    pub depth: usize,
    /// Replaces its dataflow with this one, filled from its input. Otherwise it is fed the tick's edits.
    pub build: Option<Arc<Dataflow>>,
    /// Whether the coordinator wants its edits.
    pub watched: bool,
    pub asks: Asks,
    /// For each barrier of a final view.
    pub frontiers: Vec<Frontier>,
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
    /// The first so many from a position on.
    From(Key, usize),
    /// The last so many before a position.
    Before(Key, usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Reply {
    Step(Report),
    /// In order.
    Read(Vec<(Key, Row)>),
    Rows(Vec<Row>),
    /// For each site. The input's has the bytes of the dataset or of the view's own store.
    Measure(Vec<Measure>),
}

/// What came of a step, in the order of its tables and its views.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub tables: Vec<TableReport>,
    pub views: Vec<ViewReport>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct TableReport {
    pub rows: usize,
    /// If they expire, the greatest time that any has had, and the earliest that one has now.
    pub greatest: i64,
    pub earliest: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ViewReport {
    pub edits: Vec<Edit>,
    /// The new row of each set of scalars that moved.
    pub scalars: Vec<(usize, Row)>,
    pub failures: Vec<(Failure, i64)>,
    /// The rows held at each site that holds any.
    pub held: Vec<(Site, usize)>,
}

impl Reply {
    /// Takes in another worker's reply to the same command.
    pub fn merge(&mut self, other: Reply) {
        match (self, other) {
            (Reply::Step(ours), Reply::Step(theirs)) => {
                ours.tables.iter_mut().zip(theirs.tables).for_each(|(ours, theirs)| ours.merge(theirs));
                ours.views.iter_mut().zip(theirs.views).for_each(|(ours, theirs)| ours.merge(theirs));
            }
            (Reply::Read(ours), Reply::Read(theirs)) => {
                ours.extend(theirs);
                // The stable sort finds the two runs and only merges them.
                ours.sort_by(|left, right| left.0.cmp(&right.0));
            }
            (Reply::Rows(ours), Reply::Rows(theirs)) => ours.extend(theirs),
            (Reply::Measure(ours), Reply::Measure(theirs)) => {
                ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours += theirs);
            }
            _ => unreachable!("workers answer a command alike"),
        }
    }
}

impl TableReport {
    fn merge(&mut self, other: TableReport) {
        self.rows += other.rows;
        (self.greatest, self.earliest) =
            (self.greatest.max(other.greatest), self.earliest.min(other.earliest));
    }
}

impl ViewReport {
    /// Every worker has the same scalars, so those need no merging.
    fn merge(&mut self, other: ViewReport) {
        self.edits.extend(other.edits);
        self.failures.extend(other.failures);
        for (site, rows) in other.held {
            match self.held.iter_mut().find(|(ours, _)| *ours == site) {
                Some((_, ours)) => *ours = ours.saturating_add(rows),
                None => self.held.push((site, rows)),
            }
        }
    }
}
