//! Keeps the rows of a stream from the tick in which one fails, so that another definition can carry on with them.
//!
//! Such a failure *halts* its dataflow, on every worker. Nothing of that tick or of a later one then gets past a
//! [`Backlog`], which keeps the rows as they were before the steps that can fail. No [`Barrier`] gives out any more.
//!
//! ```text
//! stream ─┬─ steps that can fail ─┬────────────────────── backlog ─ aggregate
//!         │                       └─ alarm ─ broadcast ─────┘ │
//!         └───────────────────────────────────────────────────┘
//! ```
//!
//! State: none until it is halted, and then every row.
//! Cost: a tick's rows wait until it settles.

use std::cell::RefCell;
use std::rc::Rc;

use crate::ops::operator::{Context, Edit, Failures, Measure, Operator, Persist, Piece, Refusal, Site, Tick};
use crate::state::edit::{growth_in_bytes, move_edits};
use crate::value::Row;

/// Rows from an earlier definition's backlog, which wait to go through the steps again.
pub type Reentry = Rc<RefCell<Vec<Edit>>>;

/// Its inputs are the rows after the steps, the rows before them, and on many workers the alarms.
pub struct Backlog {
    after: Vec<Edit>,
    before: Vec<Edit>,
    kept: Vec<Row>,
    long_row_bytes: usize,
    failures: Failures,
    site: Site,
}

impl Backlog {
    /// The operator for one worker, whose state is attributed to `site`.
    pub fn new(site: Site, context: &Context) -> Self {
        let failures = context.failures.clone();
        Backlog { after: Vec::new(), before: Vec::new(), kept: Vec::new(), long_row_bytes: 0, failures, site }
    }

    /// How many rows it has kept.
    pub fn kept(&self) -> usize {
        self.kept.len()
    }

    fn keep(&mut self, edits: Vec<Edit>) {
        self.long_row_bytes = self.long_row_bytes.strict_add_signed(growth_in_bytes(&edits));
        self.kept.extend(edits.into_iter().filter_map(|edit| edit.new));
    }
}

impl Operator for Backlog {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        match port {
            0 => move_edits(edits, &mut self.after),
            1 => move_edits(edits, &mut self.before),
            _ => self.failures.halt(),
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        if self.failures.is_halted() {
            self.after = Vec::new();
            let before = std::mem::take(&mut self.before);
            self.keep(before);
        } else {
            move_edits(&mut self.after, out);
            self.before.clear();
            self.before.shrink_to(1_024);
        }
    }

    fn bytes_to_settle(&self) -> usize {
        Edit::IN_A_LIST
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.site].bytes += (self.kept.capacity() * size_of::<Row>() + self.long_row_bytes) as u64;
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }
}

impl Persist for Backlog {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        Ok(vec![self.kept.clone()])
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        self.keep(piece.edits);
        Ok(())
    }
}

/// Gives out one empty row when its worker has been halted, for the others to hear of that. Its inputs only wake it.
pub struct Alarm {
    failures: Failures,
    has_rung: bool,
}

impl Alarm {
    /// The operator for one worker.
    pub fn new(context: &Context) -> Self {
        Alarm { failures: context.failures.clone(), has_rung: false }
    }
}

impl Operator for Alarm {
    fn absorb(&mut self, _port: usize, _edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {}

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        if self.failures.is_halted() && !self.has_rung {
            self.has_rung = true;
            out.push(Edit::add(Row::default()));
        }
    }

    fn measure(&self, _sites: &mut [Measure]) {}
}

/// An operator that waits for a watermark, in a dataflow that can be halted. It then holds all that it has.
pub struct Barrier<O> {
    operator: O,
    failures: Failures,
    /// Rows that it gave out under an earlier definition, and gives again.
    reentry: Reentry,
}

impl<O> Barrier<O> {
    /// Wraps the operator of one worker.
    pub fn new(operator: O, reentry: Reentry, context: &Context) -> Self {
        Barrier { operator, failures: context.failures.clone(), reentry }
    }
}

impl<O: Operator> Operator for Barrier<O> {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        self.operator.absorb(port, edits, out);
    }

    fn settle(&mut self, tick: Tick, out: &mut Vec<Edit>) {
        if !self.failures.is_halted() {
            self.operator.settle(tick, out);
        }
        out.extend(self.reentry.take());
    }

    fn measure(&self, sites: &mut [Measure]) {
        self.operator.measure(sites);
    }

    fn held(&self) -> Option<(Site, usize)> {
        self.operator.held()
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        self.operator.state()
    }
}
