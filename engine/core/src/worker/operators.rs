//! Makes the operator of each kind of node.

use std::cell::RefCell;
use std::rc::Rc;

use tallyflow_operators::ops::backlog::{Alarm, Backlog, Barrier};
use tallyflow_operators::ops::cells::Cells;
use tallyflow_operators::ops::circuit::SharedOperator;
use tallyflow_operators::ops::flatten::Flatten;
use tallyflow_operators::ops::gate::Gate;
use tallyflow_operators::ops::identify::Identify;
use tallyflow_operators::ops::join::{
    ArrivalLookup, ChangedPartners, Fetch, Join, LookupJoin, Rejoin, StreamAsOfJoin, StreamJoin,
};
use tallyflow_operators::ops::keep::Keep;
use tallyflow_operators::ops::map::{Map, Remap};
use tallyflow_operators::ops::operator::{Context, Cursor, Operator, Place, Scan};
use tallyflow_operators::ops::pair::Pair;
use tallyflow_operators::ops::recursion::Recursion;
use tallyflow_operators::ops::reduce::{Reduce, SessionAggregate, TumblingAggregate};
use tallyflow_operators::ops::stream_take::StreamTake;
use tallyflow_operators::ops::table::{SharedTable, TableIndex, TableReader};
use tallyflow_operators::ops::take::Take;
use tallyflow_operators::ops::threshold::Threshold;
use tallyflow_operators::ops::union::Union;
use tallyflow_operators::ops::watermark_buffer::WatermarkBuffer;
use tallyflow_operators::ops::window::{StreamWindow, Window};
use tallyflow_operators::state::index::Index;
use tallyflow_operators::state::valve::Mask;
use tallyflow_operators::value::Row;

use super::inflow::Inflow;
use crate::physical::{Fingerprint, Inlet, Node, NodeId, NodeOp};

/// The state outside a segment that its operators can read.
pub(super) struct Sources<'s> {
    /// The last operator of another segment.
    pub segment: &'s dyn Fn(Fingerprint) -> SharedOperator,
    pub table: &'s dyn Fn(&str) -> SharedTable,
    /// The rows that a new reader of an inlet must be given, if there are any.
    pub rows: &'s dyn Fn(&Inlet) -> Option<Rc<dyn Scan>>,
}

/// The rows that an operator keeps of its output.
pub(super) struct Output(pub SharedOperator);

impl Scan for Output {
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        self.0.borrow().output().expect("it keeps its rows").scan(cursor, limit, visit);
    }

    fn place(&self, row: &Row) -> Place {
        self.0.borrow().output().expect("it keeps its rows").place(row)
    }
}

impl Sources<'_> {
    /// What has an inlet's rows, if an operator can read them there.
    fn keeper_of(&self, inlet: &Inlet) -> Option<SharedOperator> {
        match inlet {
            Inlet::Segment { id, .. } => Some((self.segment)(*id)),
            Inlet::Table { name, .. } => Some(shared(TableReader((self.table)(name)))),
            _ => None,
        }
    }
}

/// The operator of the next of some nodes, given those of the `earlier` ones. An exchange has none, and an input has
/// whatever keeps its rows. The first worker has the group of a Reduce with no keys.
pub(super) fn operator_for(
    nodes: &[Node],
    earlier: &[Option<SharedOperator>],
    sources: &Sources<'_>,
    mask_of: impl Fn(NodeId) -> Mask,
    inflow: &Inflow,
    is_first_worker: bool,
    context: &Context,
) -> Option<SharedOperator> {
    let node = &nodes[earlier.len()];
    let keyed =
        |port: usize| earlier[node.inputs[port]].clone().expect("a node that is read by key has an operator");
    let mask = |port: usize| mask_of(node.inputs[port]);
    let reentry = || inflow.reentry(earlier.len());
    Some(match node.op.clone() {
        NodeOp::Input(inlet, _) => return sources.keeper_of(&inlet),
        NodeOp::Exchange(_) | NodeOp::Combine(_) | NodeOp::Broadcast => return None,
        NodeOp::Pair(identity) => shared(Pair::new(identity)),
        NodeOp::Identify(identity) => shared(Identify::new(identity)),
        NodeOp::Index(spec) => shared(Index::new(spec)),
        NodeOp::Join(spec) => shared(Join::new(spec, [keyed(0), keyed(1)], [mask(0), mask(1)], context)),
        NodeOp::TableIndex(spec) => {
            let NodeOp::Input(Inlet::Table { name, .. }, _) = &nodes[node.inputs[0]].op else {
                unreachable!("it reads its table")
            };
            shared(TableIndex::new(spec, (sources.table)(name)))
        }
        NodeOp::LookupJoin(spec) => {
            let left = (node.inputs.len() == 2).then(|| keyed(0));
            shared(LookupJoin::new(spec, left, mask(0), keyed(1), context))
        }
        NodeOp::ArrivalLookup(spec) => shared(ArrivalLookup::new(spec, keyed(1), context)),
        NodeOp::ChangedPartners(side) => shared(ChangedPartners::new(side, context)),
        NodeOp::Fetch { source, asked, site } => shared(Fetch::new(
            asked,
            site,
            sources.keeper_of(&source).expect("it fetches from a table or an index"),
            mask(1),
        )),
        NodeOp::Remap(spec) => shared(Remap::new(spec, context)),
        NodeOp::Rejoin(spec) => shared(Rejoin::new(spec, keyed(1), context)),
        NodeOp::Gate(spec) => shared(Gate::new(spec, keyed(0))),
        NodeOp::Flatten(spec) => shared(Flatten::new(spec, context)),
        NodeOp::Union(site) => shared(Union::new(site)),
        NodeOp::Map(spec) => shared(Map::new(spec, context)),
        NodeOp::Reduce(spec) => shared(Reduce::new(spec, is_first_worker, context)),
        NodeOp::Take(spec, role) => shared(Take::new(spec, role)),
        NodeOp::Window(spec) => shared(Window::new(spec, context)),
        NodeOp::Cells(spec) => shared(Cells::new(spec, node.inputs.len() > 1, context)),
        NodeOp::Threshold(spec) => shared(Threshold::new(spec, context)),
        NodeOp::Recursion(spec) => shared(Recursion::new(spec, context)),
        NodeOp::Keep(identity, site) => shared(Keep::new(identity, site)),
        NodeOp::Backlog(_, site) => shared(Backlog::new(site, context)),
        NodeOp::Alarm => shared(Alarm::new(context)),
        NodeOp::WatermarkBuffer(slot, site) => {
            shared(Barrier::new(WatermarkBuffer::new(slot, site), reentry(), context))
        }
        NodeOp::TumblingAggregate(spec, bucket) => {
            shared(Barrier::new(TumblingAggregate::new(spec, bucket, context), reentry(), context))
        }
        NodeOp::SessionAggregate(spec, sessions) => {
            shared(Barrier::new(SessionAggregate::new(spec, sessions, context), reentry(), context))
        }
        NodeOp::StreamTake(spec, time) => {
            shared(Barrier::new(StreamTake::new(spec, time), reentry(), context))
        }
        NodeOp::StreamWindow(spec, time) => {
            shared(Barrier::new(StreamWindow::new(spec, time, context), reentry(), context))
        }
        NodeOp::StreamJoin(spec, within) => {
            shared(Barrier::new(StreamJoin::new(spec, within, context), reentry(), context))
        }
        NodeOp::StreamAsOfJoin(spec) => {
            shared(Barrier::new(StreamAsOfJoin::new(spec, context), reentry(), context))
        }
    })
}

pub(super) fn shared(operator: impl Operator) -> SharedOperator {
    Rc::new(RefCell::new(operator))
}
