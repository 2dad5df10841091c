//! The builds that are under way, and their drafts.
//!
//! A *build* is a revision of the catalog that waits for its views to be filled. Each view that it needs anew is a
//! *draft* on the workers. The catalog has none of this until the *swap*, so the old definitions serve till then.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::install::Revision;
use super::pace::Pace;
use super::suspension::Suspension;
use super::ticket::Ticket;
use crate::data::{Error, Name};
use crate::front::document::Definition;
use crate::physical::Plan;
use crate::worker::ViewId;

#[derive(Default)]
pub(super) struct Builds {
    /// By their numbers, which are in the order in which they began.
    pub pending: BTreeMap<u64, Build>,
    /// Each after those that it reads. Builds that need the same one share it.
    pub drafts: IndexMap<ViewId, Draft, RandomState>,
}

pub(super) struct Build {
    pub purpose: Purpose,
    /// It has views alone. It is planned again whenever the catalog changes.
    pub revision: Revision,
    pub drafts: Vec<ViewId>,
    /// The views that have none, since they or some under them must have their state moved at the swap.
    pub undrafted: Vec<Name>,
    /// How many drafts are known to need no more slices.
    pub finished: usize,
    /// The time that its slices have taken.
    pub time: Duration,
    /// Why it cannot go on. It ends at its next turn.
    pub failure: Option<Error>,
}

pub(super) enum Purpose {
    /// To install these views. It has created some datasets for them already.
    Install { written: Vec<Arc<Definition>>, created: Vec<Name>, ticket: Ticket },
    /// To build an installed view again, with another plan or after it was suspended.
    Again(Name),
    /// Likewise, to store what a read needs. That last asked when the build had taken this long.
    Read(Name, Duration),
}

pub(super) struct Draft {
    pub name: Name,
    /// How many valves it had to open, and how many it still has.
    pub valves: usize,
    pub valves_left: usize,
    /// The rows that the present one has let through, and about how many it will.
    pub rows_passed: usize,
    pub rows: usize,
    pub pace: Pace,
    pub time: Duration,
    pub state: DraftState,
    /// Whether it has had a slice since the workers were last given it.
    pub has_begun: bool,
}

pub(super) enum DraftState {
    /// The workers have yet to be given it.
    Planned,
    Started,
    /// It took too much memory, and the workers have dropped it. Its view is to be installed as suspended.
    Unfit(Box<Suspension>),
}

impl Draft {
    pub fn new(name: Name, rows: usize) -> Draft {
        let (pace, time) = (Pace::default(), Duration::ZERO);
        Draft {
            name,
            valves: 0,
            valves_left: 0,
            rows_passed: 0,
            rows,
            pace,
            time,
            state: DraftState::Planned,
            has_begun: false,
        }
    }

    pub fn is_started(&self) -> bool {
        matches!(self.state, DraftState::Started)
    }

    pub fn needs_slices(&self) -> bool {
        self.is_started() && self.valves_left > 0
    }

    /// How many valves it has opened, with a part for the present one.
    fn valves_done(&self) -> f64 {
        if !self.needs_slices() {
            return self.valves as f64;
        }
        let part = self.rows_passed as f64 / (self.rows.max(self.rows_passed) + 1) as f64;
        (self.valves - self.valves_left) as f64 + part
    }
}

impl Build {
    /// The definitions that it would install.
    pub fn written(&self) -> &[Arc<Definition>] {
        match &self.purpose {
            Purpose::Install { written, .. } if self.failure.is_none() => written,
            _ => &[],
        }
    }

    pub fn writes(&self, name: &str) -> bool {
        self.written().iter().any(|view| view.name.value == name)
    }

    /// Whether any view that it plans reads a dataset or a view.
    pub fn reads(&self, name: &str) -> bool {
        self.revision.views.iter().flat_map(|(view, _)| view.inputs()).any(|input| input.value == name)
    }

    /// Whether any view that it plans must have a stream's rows from the first.
    pub fn needs_all_of(&self, stream: &str) -> bool {
        let mut views =
            self.revision.views.iter().map(|(view, _)| view).filter(|view| view.starts_now.is_none());
        views.any(|view| view.inputs().iter().any(|input| input.value == stream))
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.revision = Revision::default();
    }
}

impl Builds {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// The drafts that the workers have, in order.
    #[inline]
    pub fn started(&self) -> impl Iterator<Item = ViewId> {
        self.drafts.iter().filter(|(_, draft)| draft.is_started()).map(|(id, _)| *id)
    }

    /// The definitions that the builds before a number would install, if `views` read any of theirs.
    pub fn awaited_by(&self, views: &[Arc<Definition>], before: u64) -> Vec<Arc<Definition>> {
        let mut awaited = Vec::<Arc<Definition>>::new();
        // A later build can await only an earlier one.
        for (_, build) in self.pending.range(..before).rev() {
            let mut inputs = views.iter().chain(&awaited).flat_map(|view| view.inputs());
            if inputs.any(|input| build.writes(&input.value)) {
                for view in build.written() {
                    if views.iter().chain(&awaited).all(|known| known.name.value != view.name.value) {
                        awaited.push(Arc::clone(view));
                    }
                }
            }
        }
        awaited
    }

    /// Each view that an install is waiting for, with its plan.
    pub fn being_installed(&self) -> impl Iterator<Item = &(Arc<Definition>, Plan)> {
        self.pending
            .values()
            .flat_map(|build| build.revision.views.iter().filter(|(view, _)| build.writes(&view.name.value)))
    }

    /// The number of the build that is to build an installed view again, if there is one.
    pub fn again(&self, view: &str) -> Option<u64> {
        let is_of_view = |build: &Build| match &build.purpose {
            Purpose::Again(name) | Purpose::Read(name, _) => **name == *view && build.failure.is_none(),
            Purpose::Install { .. } => false,
        };
        self.pending.iter().find(|(_, build)| is_of_view(build)).map(|(number, _)| *number)
    }

    /// How far a build has got, from 0 to 1.
    pub fn progress(&self, build: &Build) -> f64 {
        let drafts = || build.drafts.iter().filter_map(|id| self.drafts.get(id));
        let valves: usize = drafts().map(|draft| draft.valves).sum();
        drafts().map(Draft::valves_done).sum::<f64>() / valves.max(1) as f64
    }

    /// For each view that is being built, how far that build has got.
    pub fn progress_by_view(&self) -> BTreeMap<&str, f64> {
        let mut by_view = BTreeMap::new();
        for build in self.pending.values() {
            let progress = self.progress(build);
            let drafts = build.drafts.iter().filter_map(|id| self.drafts.get(id)).map(|draft| &*draft.name);
            for name in drafts.chain(build.written().iter().map(|view| &*view.name.value)) {
                by_view.entry(name).or_insert(progress);
            }
        }
        by_view
    }
}
