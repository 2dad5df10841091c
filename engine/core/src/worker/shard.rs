//! All that one worker holds: its share of each dataset, and of each view and segment.

use std::cell::RefMut;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::fast::RandomState;
use tallyflow_operators::ops::operator::{Cursor, Edit, Settings, Site};
use tallyflow_operators::ops::window::Window;
use tallyflow_operators::value::Row;
use timely::worker::Worker;

use super::dataset::DatasetShard;
use super::halt::Halt;
use super::laps::Laps;
use super::render::{Changes, Flow};
use super::segment::Running;
use super::store::ViewRows;
use crate::data::{Name, Result};
use crate::physical::{Dataflow, Fingerprint};

pub(super) type Tables = HashMap<Name, DatasetShard, RandomState>;

pub(super) struct Shard {
    pub worker: Worker,
    pub halt: Halt,
    pub settings: Settings,
    pub tables: Tables,
    pub views: HashMap<Name, ViewShard, RandomState>,
    pub segments: HashMap<Fingerprint, Registered, RandomState>,
    pub tick: OpenTick,
    pub laps: Laps,
    /// The dataset that is being dumped, and how far that has got.
    pub dump: Option<(Name, Cursor)>,
}

/// What has happened so far in the open tick. Which datasets, views and segments are here is the same on every worker.
#[derive(Default)]
pub(super) struct OpenTick {
    pub changes: HashMap<Name, Changes, RandomState>,
    /// The edits of each segment that has run in a dataflow of its own.
    pub segments: HashMap<Fingerprint, Vec<Edit>, RandomState>,
    /// The segments that have failures to report.
    pub failing: Vec<Rc<Running>>,
}

pub(super) struct ViewShard {
    pub plan: Arc<Dataflow>,
    /// One for each of the plan's parts, and then for its tail.
    pub parts: Vec<Rc<Running>>,
    /// It runs the tail, and the parts that no other view reads. It is taken out while it is being driven.
    pub flow: Option<Flow>,
    /// The other parts, in order.
    pub apart: Vec<Fingerprint>,
    pub store: ViewRows,
    /// By set.
    pub scalars: Vec<Row>,
}

impl ViewShard {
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
    pub uses: HashMap<Name, usize, RandomState>,
    pub home: Home,
}

impl Registered {
    /// The view in whose dataflow it can run, if it is a single part of a single view.
    pub fn sole_reader(&self) -> Option<&Name> {
        // An index is always apart, since a join need not be fed all its rows.
        if self.uses.len() > 1 || self.running.plan.is_index {
            return None;
        }
        self.uses.iter().find(|(_, count)| **count == 1).map(|(view, _)| view)
    }
}

/// Which dataflow runs a segment.
pub(super) enum Home {
    /// None yet.
    New,
    /// That of the one view that reads it.
    View(Name),
    Own(Flow),
}

impl Shard {
    pub fn new(worker: Worker, settings: Settings, halt: Halt) -> Self {
        Shard {
            worker,
            halt,
            settings,
            tables: HashMap::default(),
            views: HashMap::default(),
            segments: HashMap::default(),
            tick: OpenTick::default(),
            laps: Laps::start(),
            dump: None,
        }
    }

    /// Runs dataflows, and sleeps when they wait for other workers, until `ready` gives something.
    pub fn wait<T>(&mut self, mut ready: impl FnMut(&Self) -> Option<T>) -> Result<T> {
        loop {
            if let Some(result) = ready(self) {
                return Ok(result);
            }
            self.halt.check()?;
            self.worker.step_or_park(None);
        }
    }

    pub fn table(&mut self, name: &str) -> &mut DatasetShard {
        self.tables.get_mut(name).expect("the coordinator names only created datasets")
    }

    pub fn view(&mut self, name: &str) -> &mut ViewShard {
        self.views.get_mut(name).expect("the coordinator names only installed views")
    }

    pub fn segment(&mut self, id: Fingerprint) -> &mut Registered {
        self.segments.get_mut(&id).expect("a segment stays for as long as a view has it")
    }
}
