//! Works out again the left rows that a [`LookupJoin`](super::LookupJoin) needs, as they are after a tick. That makes it
//! a *delta join*, which keeps no intermediate rows.
//!
//! For orders joined to customers and then to products, the orders of a product that changes are fetched from an index
//! of the orders, and joined to their customers once more:
//!
//! ```text
//! orders ── join customers ─────────────────────────── join products
//!                                                         │     │
//! products ─┬─ changed ── fetch orders ── rejoin customers┘     │
//!           └───────────────────────────────────────────────────┘
//! ```
//!
//! These operators pass rows that are only asked for, each as an add. None has any state between ticks.

use std::collections::HashSet;

use foldhash::fast::RandomState;

use super::buffers::Buffers;
use super::spec::{JoinSpec, LEFT, Side};
use crate::ops::circuit::SharedOperator;
use crate::ops::operator::{Context, Edit, Measure, Operator, STRIDE, Site, Tick};
use crate::state::edit::move_edits;
use crate::state::valve::Mask;
use crate::value::{Key, KeyBuf, SortKey, allowance};

/// Gives out a right row for each key whose partner may have changed in what the join keeps of it.
pub struct ChangedPartners {
    side: Side,
    /// In a join's first tick every left row is new, so none need be recalled.
    is_first_tick: bool,
    buffers: Buffers,
}

impl ChangedPartners {
    /// The operator for one worker, given the join's right side.
    pub fn new(side: Side, context: &Context) -> Self {
        ChangedPartners { side, is_first_tick: true, buffers: Buffers::new(context) }
    }
}

impl Operator for ChangedPartners {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        if self.is_first_tick {
            return;
        }
        for edit in edits.drain(..) {
            for (_, Edit { old, new }) in edit.by_key(&self.side.keys, &mut self.buffers.keys) {
                let [before, after] =
                    [&old, &new].map(|row| self.side.partner(row.as_ref()?, &mut self.buffers));
                if before != after {
                    out.extend(new.or(old).map(Edit::add));
                }
            }
        }
    }

    fn settle(&mut self, _tick: Tick, _out: &mut Vec<Edit>) {
        self.is_first_tick = false;
    }

    fn measure(&self, _sites: &mut [Measure]) {}
}

/// Gives out, once, the rows that have the key of any row that comes in.
pub struct Fetch {
    /// The key's columns in the rows that come in.
    asked: Vec<SortKey>,
    /// It has taken the whole tick only by the time that this operator settles.
    source: SharedOperator,
    mask: Mask,
    wanted: HashSet<Key, RandomState>,
    keys: KeyBuf,
    site: Site,
    rows_fetched: u64,
}

impl Fetch {
    /// The operator for one worker, given the one that has the rows by key.
    pub fn new(asked: Vec<SortKey>, site: Site, source: SharedOperator, mask: Mask) -> Self {
        Fetch {
            asked,
            source,
            mask,
            wanted: HashSet::default(),
            keys: KeyBuf::default(),
            site,
            rows_fetched: 0,
        }
    }
}

impl Operator for Fetch {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        for asking in edits.iter().flat_map(|edit| &edit.new).filter(|row| !row.has_null(&self.asked)) {
            self.wanted.insert(self.keys.position(asking, &self.asked));
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let operator = self.source.borrow();
        let source = operator.keyed().expect("rows are fetched from an operator that is keyed");
        for key in std::mem::take(&mut self.wanted) {
            let rows = source.rows(&key);
            self.rows_fetched += rows.count() as u64;
            rows.for_each(|row| {
                if self.mask.shows(row) && allowance::take(Edit::IN_A_LIST) {
                    out.push(Edit::add(row.clone()));
                }
            });
        }
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.site].touched += self.rows_fetched;
    }

    fn waste(&self) -> i64 {
        self.rows_fetched as i64
    }
}

/// Gives each row that comes in what an earlier join now gives it. Its second input is that join's right side, whose
/// edits it only waits for.
pub struct Rejoin {
    spec: JoinSpec,
    right: SharedOperator,
    waiting: Vec<Edit>,
    buffers: Buffers,
}

impl Rejoin {
    /// The operator for one worker, given the one that has the right rows, of which each key has at most one.
    pub fn new(spec: JoinSpec, right: SharedOperator, context: &Context) -> Self {
        Rejoin { spec, right, waiting: Vec::new(), buffers: Buffers::new(context) }
    }
}

impl Operator for Rejoin {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        if port == LEFT {
            move_edits(edits, &mut self.waiting);
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let operator = self.right.borrow();
        let right = operator.keyed().expect("a join reads an operator that is keyed");
        let mut keys = Vec::new();
        for stride in std::mem::take(&mut self.waiting).chunks(STRIDE) {
            let rows = || stride.iter().flat_map(|edit| &edit.new);
            keys.extend(rows().map(|row| self.buffers.keys.position(row, &self.spec.sides[LEFT].keys)));
            right.warm_keys(keys.iter());
            for (row, key) in rows().zip(keys.drain(..)) {
                let partner = self.spec.find_partner(right, &key, &mut self.buffers);
                out.extend(self.spec.with_partner(row, partner.as_ref(), &mut self.buffers).map(Edit::add));
            }
        }
    }

    fn bytes_to_settle(&self) -> usize {
        Edit::IN_A_LIST
    }

    fn measure(&self, _sites: &mut [Measure]) {}
}
