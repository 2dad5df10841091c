//! A view between two ticks, from which its rows are read and its events are made.

use tallyflow_operators::ops::window::Shifts;
use tallyflow_operators::value::{self as packed, Key};

use super::event::Body;
use super::{Event, Finisher, Id, Lineage, PageRequest};
use crate::data::{Name, Result, Row, Stale, ViewErrors};
use crate::worker::{Range, Selection, ViewId, Workers};

/// A view as it stands between two ticks.
pub(crate) struct Moment<'a> {
    pub view: &'a Name,
    pub id: ViewId,
    pub lineage: Lineage,
    pub version: u64,
    pub errors: Option<&'a ViewErrors>,
    pub stale: &'a [Stale],
    /// Whether the workers have dropped it, so that it has no rows to read.
    pub is_suspended: bool,
    /// Whether its version has more to come, so that nothing may be sent yet.
    pub is_interim: bool,
    /// Where the tick that has just ended changed deferred window cells, by the number of their ranking.
    pub shifts: &'a [(usize, Shifts)],
    pub finisher: &'a mut Finisher,
    pub workers: &'a mut Workers,
}

impl Moment<'_> {
    /// The stale datasets under the view, as the reader of a window is told of them.
    pub fn stale_for(&self, window: PageRequest) -> Vec<Stale> {
        if window.is_confined {
            self.stale.iter().map(Stale::without_reason).collect()
        } else {
            self.stale.to_vec()
        }
    }

    pub(super) fn event(&self, version: u64, id: Option<Id>, window: PageRequest, body: Body) -> Event {
        Event::new(self.view.clone(), version, id, window.positions, self.stale_for(window), body)
    }

    pub(super) fn fetch(&mut self, selection: &Selection, range: Range) -> Result<Vec<(Key, packed::Row)>> {
        self.workers.read(self.id, selection, range)
    }

    /// Has the windows fill in the cells that they have deferred.
    pub(super) fn fill(&mut self, rows: &mut [packed::Row]) -> Result<()> {
        self.workers.fill(self.id, &self.finisher.plan.rankings, rows)
    }

    /// The finished rows of a window, in order.
    pub fn read(&mut self, selection: &Selection, window: PageRequest) -> Result<Vec<Row>> {
        let range = match window.limit {
            0 => return Ok(Vec::new()),
            _ if window.is_whole() => Range::All,
            limit => Range::At(window.offset, limit),
        };
        let mut rows = Vec::from_iter(self.fetch(selection, range)?.into_iter().map(|(_, row)| row));
        self.fill(&mut rows)?;
        Ok(rows.iter().map(|row| self.finisher.finish(row)).collect())
    }
}
