//! All that one worker holds: its share of each dataset, and of each view and segment.

use std::cell::RefMut;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use tallyflow_operators::ops::operator::{Edit, Settings, Site};
use tallyflow_operators::ops::window::Window;
use tallyflow_operators::state::ledger::Ledger;
use tallyflow_operators::state::tracker::SharedTracker;
use tallyflow_operators::value::Row;
use timely::worker::Worker;

use super::dataset::DatasetShard;
use super::garbage::Garbage;
use super::halt::Halt;
use super::laps::Laps;
use super::protocol::ViewId;
use super::render::{Changes, Flow};
use super::saved::StateId;
use super::segment::{Running, Stopped};
use super::store::ViewRows;
use crate::data::{Name, Result};
use crate::logical::INPUT;
use crate::physical::{Dataflow, Fingerprint, Part};

pub(super) type Tables = HashMap<Name, DatasetShard, RandomState>;

pub(super) struct Shard {
    pub worker: Worker,
    pub halt: Halt,
    pub settings: Settings,
    pub ledger: Ledger,
    pub tables: Tables,
    pub views: HashMap<ViewId, ViewShard, RandomState>,
    pub segments: HashMap<Fingerprint, Registered, RandomState>,
    pub tick: OpenTick,
    pub laps: Laps,
    pub garbage: Garbage,
    /// The bodies that the present checkpoint has begun, in order.
    pub being_saved: Vec<(StateId, SharedTracker)>,
}

/// What has happened so far in the open tick. Which datasets, views and segments are here is the same on every worker.
#[derive(Default)]
pub(super) struct OpenTick {
    pub tables: HashMap<Name, Vec<Edit>, RandomState>,
    pub views: HashMap<ViewId, Changes, RandomState>,
    /// The edits of each segment that has run in a dataflow of its own.
    pub segments: HashMap<Fingerprint, Vec<Edit>, RandomState>,
    /// The segments that have failures to report.
    pub failing: Vec<Rc<Running>>,
    /// Whether this worker has stopped any dataflow for its memory.
    pub has_stopped: bool,
}

pub(super) struct ViewShard {
    pub plan: Arc<Dataflow>,
    /// One for each of the plan's parts, and then for its tail.
    pub parts: Vec<Rc<Running>>,
    /// It runs the tail, and the parts that no other view reads. It is taken out while it is being driven,
    /// and a draft has none until its tail is being filled.
    pub flow: Option<Flow>,
    /// The other parts, in order.
    pub apart: Vec<Fingerprint>,
    pub store: ViewRows,
    /// By set.
    pub scalars: Vec<Row>,
}

impl ViewShard {
    pub fn tail(&self) -> &Rc<Running> {
        self.parts.last().expect("a view has a tail")
    }

    /// Takes in what its dataflow has given.
    #[inline]
    pub fn store(&mut self, changes: &Changes) {
        self.store.apply(&changes.edits);
        for (set, scalars) in &changes.scalars {
            self.scalars[*set] = scalars.clone();
        }
    }

    /// The site at which it took too much memory, if any of its parts has been stopped.
    pub fn stopped_at(&self) -> Option<Site> {
        let site_of = |(part, running): (&Part, &Rc<Running>)| match running.stopped.get()? {
            Stopped::At(site) => Some(part.sites[site]),
            Stopped::ByAnother => Some(INPUT),
        };
        self.plan.all_parts().zip(&self.parts).filter_map(site_of).max()
    }

    /// The window whose first deferred column has this site.
    pub fn window(&self, site: Site) -> RefMut<'_, Window> {
        let mut parts = self.plan.all_parts().zip(&self.parts);
        parts.find_map(|(part, running)| running.window(&part.sites, site)).expect("its plan has the window")
    }
}

/// A segment that views can share.
pub(super) struct Registered {
    pub running: Rc<Running>,
    /// The views that have it, and how many of its parts it is in each.
    pub uses: HashMap<ViewId, usize, RandomState>,
    pub home: Home,
}

impl Registered {
    /// The view in whose dataflow it can run, if it is a single part of a single view.
    pub fn sole_reader(&self) -> Option<ViewId> {
        // An index is always apart, since a join need not be fed all its rows.
        if self.uses.len() > 1 || self.running.plan.is_index {
            return None;
        }
        self.uses.iter().find(|(_, count)| **count == 1).map(|(view, _)| *view)
    }
}

/// Which dataflow runs a segment.
pub(super) enum Home {
    /// None yet. A dormant segment has none until its turn comes.
    New,
    /// That of the one view that reads it.
    View(ViewId),
    Own(Flow),
}

impl Shard {
    pub fn new(worker: Worker, settings: Settings, ledger: Ledger, halt: Halt) -> Self {
        let settings = Settings { is_halted: halt.flag(), ..settings };
        Shard {
            worker,
            halt,
            settings,
            ledger,
            tables: HashMap::default(),
            views: HashMap::default(),
            segments: HashMap::default(),
            tick: OpenTick::default(),
            laps: Laps::start(),
            garbage: Garbage::default(),
            being_saved: Vec::new(),
        }
    }

    /// Runs dataflows, and sleeps when they wait for other workers, until `ready` gives something.
    pub fn wait<T>(&mut self, mut ready: impl FnMut(&Self) -> Option<T>) -> Result<T> {
        // Waking a thread takes longer than a small tick, so a worker that has peers first waits awake.
        const PATIENCE: Duration = Duration::from_micros(50);
        let awake_until = (self.worker.peers() > 1).then(|| Instant::now() + PATIENCE);
        loop {
            if let Some(result) = ready(self) {
                return Ok(result);
            }
            self.halt.check()?;
            if awake_until.is_some_and(|until| Instant::now() < until) {
                self.worker.step();
                if let Some(result) = ready(self) {
                    return Ok(result);
                }
                std::thread::yield_now();
            } else {
                self.worker.step_or_park(None);
            }
        }
    }

    pub fn table(&mut self, name: &str) -> &mut DatasetShard {
        self.tables.get_mut(name).expect("the coordinator names only created datasets")
    }

    pub fn view(&mut self, id: ViewId) -> &mut ViewShard {
        self.views.get_mut(&id).expect("the coordinator names only installed views")
    }

    pub fn segment(&mut self, id: Fingerprint) -> &mut Registered {
        self.segments.get_mut(&id).expect("a segment stays for as long as a view has it")
    }
}
