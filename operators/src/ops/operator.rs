//! What every operator takes, gives and reports.
//!
//! Operators pass [`Edit`]s, and keep two rules that let those after them skip all sorting and pairing:
//!
//! - a tick has at most one edit for an identity;
//! - all the edits of an identity leave from the same worker.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

pub use crate::state::debris::Debris;
pub use crate::state::edit::Edit;
pub use crate::state::failure::{Failure, Failures};
use crate::state::index::Index;
pub use crate::state::measure::{Measure, Site};
pub(crate) use crate::state::memory::STRIDE;
pub use crate::state::memory::{HeapSize, is_sparse};
pub use crate::state::persist::{Persist, Piece, Refusal, Section};
pub use crate::state::read::{Keyed, Rows};
pub use crate::state::scan::{Cursor, Place, Scan};
use crate::state::spill::{Budget, SpillPool};

/// The dataflow's time. The runtime finishes one tick before it starts the next.
pub type Tick = u64;

/// The settings that operators need.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// The longest value that an expression may make.
    pub row_bytes: usize,
    /// The most rows that a stage may hold.
    pub stage_rows: usize,
    /// The most rounds of a recursion.
    pub recursion_depth: usize,
    /// The most bytes of state that each process may hold between ticks.
    pub memory_bytes: usize,
    /// The most bytes of groups that each Reduce keeps unpacked in front of its arrangement.
    pub cache_bytes: usize,
    /// The most groups, likewise.
    pub cached_groups: usize,
    /// Where typed columns spill, if not in the system's temporary folder. Each process has its own.
    #[serde(skip)]
    pub spill_dir: Option<PathBuf>,
    /// Whether the engine is stopping, so that a long computation is no longer wanted.
    #[serde(skip)]
    pub is_halted: Arc<AtomicBool>,
}

/// What the operators of one dataflow share on one worker.
#[derive(Clone, Debug)]
pub struct Context {
    /// The engine's settings.
    pub settings: Settings,
    /// Where evaluation errors go.
    pub failures: Failures,
    /// The typed columns under each budget, by its site.
    pub(crate) pools: RefCell<HashMap<Site, Rc<RefCell<SpillPool>>>>,
}

impl Context {
    /// The context of a new dataflow.
    pub fn new(settings: Settings) -> Self {
        Context { settings, failures: Failures::default(), pools: RefCell::default() }
    }

    /// The pool that all the operators with this budget's site share. The first to ask makes it.
    pub(crate) fn spill_pool(&self, budget: Budget) -> Rc<RefCell<SpillPool>> {
        let mut pools = self.pools.borrow_mut();
        let pool = pools.entry(budget.site).or_insert_with(|| {
            let folder = self.settings.spill_dir.clone().unwrap_or_else(std::env::temp_dir);
            Rc::new(RefCell::new(SpillPool::new(budget, folder, self.failures.clone())))
        });
        Rc::clone(pool)
    }
}

/// The logic of a dataflow operator on one worker. A [`Circuit`](crate::ops::circuit::Circuit) gives it its place in a graph.
pub trait Operator: Any {
    /// Takes some of a tick's edits from the input numbered `port`, and may give edits out at once.
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>);

    /// Gives out the rest of a tick's edits. Called for the first tick, and for every one that had input.
    fn settle(&mut self, _tick: Tick, _out: &mut Vec<Edit>) {}

    /// Whether it has left some of them for another call to `settle`, once those after it have taken these.
    fn has_more(&self) -> bool {
        false
    }

    /// If it keeps a tick's edits until it settles, about how many bytes it needs for each by then, beside its state.
    fn bytes_to_settle(&self) -> usize {
        0
    }

    /// Adds its work and state to the measures of its sites.
    fn measure(&self, sites: &mut [Measure]);

    /// The site that holds rows, and how many, for the limit on them.
    fn held(&self) -> Option<(Site, usize)> {
        None
    }

    /// Its part in a delta join's waste so far: the rows that were fetched, less a fair price for those that reached the join.
    fn waste(&self) -> i64 {
        0
    }

    /// Takes its state, if that can be large, to be freed a little at a time. It must then only be dropped.
    fn crumble(&mut self) -> Option<Debris> {
        None
    }

    /// Its present output, if it keeps that anyway, so that a view need not keep a copy.
    fn output(&self) -> Option<&dyn Scan> {
        None
    }

    /// Its present output, if that can be read by key. An operator after it may do so as a tick settles.
    fn keyed(&self) -> Option<&dyn Keyed> {
        None
    }

    /// Its state, if it keeps any between ticks and that can be saved.
    fn state(&mut self) -> Option<&mut dyn Persist> {
        None
    }

    /// Itself, if it is an index.
    fn as_index(&self) -> Option<&Index> {
        None
    }
}
