//! From a view's edits to its subscribers' events.

mod event;
mod feed;
mod feeds;
mod finish;
mod history;
mod matching;
mod net;
mod page;
mod post;
mod resume;
mod subscription;

pub use event::{Change, Event};
pub(crate) use feeds::Feeds;
pub(crate) use finish::Finisher;
pub(crate) use history::{History, Sending};
pub(crate) use matching::Match;
pub(crate) use post::Post;
pub(crate) use resume::{Id, Lineage};
pub use subscription::{EventStream, Subscription};

use tallyflow_operators::value::{self as packed, Key};

use crate::plan::Name;
use crate::worker::{Range, Selection, Team};
use crate::{Result, Row, ViewErrors};

/// The part of the matching rows that a read or a subscription asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub offset: usize,
    /// `usize::MAX` for no limit.
    pub limit: usize,
    /// Whether a row that only moves is a change.
    pub positions: bool,
    /// Whether its events have ids, and are kept for a while.
    pub is_resumable: bool,
}

impl Window {
    pub const WHOLE: Window = Window { offset: 0, limit: usize::MAX, positions: false, is_resumable: false };

    pub fn is_whole(self) -> bool {
        self.offset == 0 && self.limit == usize::MAX
    }
}

/// What a subscriber asks for.
#[derive(Clone)]
pub(crate) struct Subscribing {
    pub matching: Match,
    pub window: Window,
    /// How many events may wait for it.
    pub buffer: usize,
    /// The last version of a final view that it has handled.
    pub after: Option<u64>,
    /// The last event of any view that it has handled.
    pub last: Option<Id>,
}

/// A view as it stands between two ticks.
pub(crate) struct Moment<'a> {
    pub view: &'a Name,
    pub lineage: Lineage,
    pub version: u64,
    pub errors: Option<&'a ViewErrors>,
    /// Whether its version has more to come, so that nothing may be sent yet.
    pub is_interim: bool,
    pub finisher: &'a mut Finisher,
    pub team: &'a mut Team,
}

impl Moment<'_> {
    fn fetch(&mut self, selection: &Selection, range: Range) -> Result<Vec<(Key, packed::Row)>> {
        self.team.read(self.view, selection, range)
    }

    /// The finished rows of a window, in order.
    pub fn read(&mut self, selection: &Selection, window: Window) -> Result<Vec<Row>> {
        let range = match window.limit {
            0 => return Ok(Vec::new()),
            usize::MAX => Range::All,
            limit => Range::From(Key::default(), window.offset.saturating_add(limit)),
        };
        Ok(self
            .fetch(selection, range)?
            .iter()
            .skip(window.offset)
            .map(|(_, row)| self.finisher.finish(row))
            .collect())
    }
}
