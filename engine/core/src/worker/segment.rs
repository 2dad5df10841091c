//! One worker's operators for one segment of a plan. They outlive any dataflow that runs them, so a segment can move from
//! one view's dataflow to its own when a second view comes to read it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tallyflow_operators::ops::cells::Cells;
use tallyflow_operators::ops::circuit::SharedOperator;
use tallyflow_operators::ops::flatten::Flatten;
use tallyflow_operators::ops::gate::Gate;
use tallyflow_operators::ops::join::{Join, StreamAsOfJoin};
use tallyflow_operators::ops::map::Map;
use tallyflow_operators::ops::operator::{
    Context, Edit, Failure, Failures, Measure, Operator, Settings, Site,
};
use tallyflow_operators::ops::pair::Pair;
use tallyflow_operators::ops::reduce::{Reduce, TumblingAggregate};
use tallyflow_operators::ops::take::Take;
use tallyflow_operators::ops::threshold::Threshold;
use tallyflow_operators::ops::union::Union;
use tallyflow_operators::ops::watermark_buffer::WatermarkBuffer;
use tallyflow_operators::ops::window::{StreamWindow, Window};
use tallyflow_operators::state::index::Index;

use crate::physical::{Fingerprint, Inlet, Node, NodeId, NodeOp, Part, Segment};

pub(super) struct Running {
    pub id: Fingerprint,
    pub plan: Arc<Segment>,
    /// By node. An input that is another segment's rows has that one's last operator, so that it can be read by key.
    operators: Vec<Option<SharedOperator>>,
    /// By node, the edits that an input has been fed.
    rows_in: Vec<Cell<u64>>,
    outbox: Failures,
    /// The failures that came and went in the open tick.
    news: RefCell<Vec<(Failure, i64)>>,
    /// All that it has now, if a view may yet start to read it and so need them.
    standing: Option<RefCell<BTreeMap<Failure, i64>>>,
}

impl Running {
    /// New operators for a part. `segment` gives one that it reads. The first worker has the group of a global Reduce.
    pub fn new<'s>(
        part: &Part,
        is_shareable: bool,
        is_first_worker: bool,
        settings: &Settings,
        segment: impl Fn(Fingerprint) -> &'s Running,
    ) -> Running {
        let context = Context::new(settings.clone());
        let mut operators = Vec::new();
        for node in &part.segment.nodes {
            operators.push(match &node.op {
                NodeOp::Input(Inlet::Segment { id, .. }, _) => Some(Rc::clone(segment(*id).last())),
                _ => operator_for(node, &operators, is_first_worker, &context),
            });
        }
        Running {
            id: part.id,
            plan: Arc::clone(&part.segment),
            rows_in: vec![Cell::new(0); operators.len()],
            operators,
            outbox: context.failures,
            news: RefCell::default(),
            standing: is_shareable.then(RefCell::default),
        }
    }

    pub fn operator(&self, node: NodeId) -> Option<&SharedOperator> {
        self.operators[node].as_ref()
    }

    /// The operator that keeps its rows.
    pub fn last(&self) -> &SharedOperator {
        self.operator(self.operators.len() - 1).expect("a segment that is read ends with an operator")
    }

    /// All its rows, as if they had just arrived.
    pub fn everything(&self) -> Vec<Edit> {
        let mut edits = Vec::new();
        let mut last = self.last().borrow_mut();
        last.output()
            .expect("a segment that is read keeps its rows")
            .scan(&mut |row| edits.push(Edit::add(row)));
        edits
    }

    /// Its own operators, and not those of the segments that it reads.
    fn own_operators(&self) -> impl Iterator<Item = &SharedOperator> {
        let nodes = self.plan.nodes.iter().zip(&self.operators);
        nodes
            .filter(|(node, _)| !matches!(node.op, NodeOp::Input(..)))
            .filter_map(|(_, operator)| operator.as_ref())
    }

    pub fn count_in(&self, node: NodeId, edits: usize) {
        self.rows_in[node].set(self.rows_in[node].get() + edits as u64);
    }

    /// Takes in the failures of a tick that it has just finished, and returns whether there are any.
    pub fn take_failures(&self) -> bool {
        let news = self.outbox.take();
        if news.is_empty() {
            return false;
        }
        if let Some(standing) = &self.standing {
            let mut standing = standing.borrow_mut();
            for (failure, diff) in &news {
                if self.plan.lasting_sites.contains(&failure.site) {
                    continue;
                }
                let count = standing.remove(failure).unwrap_or(0) + diff;
                if count != 0 {
                    standing.insert(failure.clone(), count);
                }
            }
        }
        self.news.replace(news);
        true
    }

    pub fn end_tick(&self) {
        self.news.take();
    }

    /// Adds what a view must hear of its failures, at the view's own `sites`: all of them if the view `is_new`.
    pub fn report_failures(&self, sites: &[Site], is_new: bool, report: &mut Vec<(Failure, i64)>) {
        let at_site = |failure: &Failure| Failure { site: sites[failure.site], ..failure.clone() };
        match &self.standing {
            Some(standing) if is_new => {
                report.extend(standing.borrow().iter().map(|(failure, count)| (at_site(failure), *count)));
            }
            _ => report.extend(self.news.borrow().iter().map(|(failure, diff)| (at_site(failure), *diff))),
        }
    }

    /// Adds how many rows each of its operators holds, at a view's own `sites`.
    pub fn report_held(&self, sites: &[Site], report: &mut Vec<(Site, usize)>) {
        let held = self.own_operators().filter_map(|operator| operator.borrow().held());
        report.extend(held.map(|(site, rows)| (sites[site], rows)));
    }

    /// By its own sites.
    pub fn measure(&self) -> Vec<Measure> {
        let mut sites = vec![Measure::default(); self.plan.sites];
        for operator in self.own_operators() {
            operator.borrow().measure(&mut sites);
        }
        for (node, rows_in) in self.plan.nodes.iter().zip(&self.rows_in) {
            if let NodeOp::Input(_, Some(site)) = node.op {
                sites[site].rows_out += rows_in.get();
            }
        }
        sites
    }
}

/// The operator of a node, given those of the nodes before it. Inputs and exchanges have none.
fn operator_for(
    node: &Node,
    earlier: &[Option<SharedOperator>],
    is_first_worker: bool,
    context: &Context,
) -> Option<SharedOperator> {
    let keyed =
        |port: usize| earlier[node.inputs[port]].clone().expect("a node that is read by key has an operator");
    Some(match node.op.clone() {
        NodeOp::Input(..) | NodeOp::Exchange(_) | NodeOp::Broadcast => return None,
        NodeOp::Pair(identity) => shared(Pair::new(identity)),
        NodeOp::Index(spec) => shared(Index::new(spec)),
        NodeOp::Join(spec) => shared(Join::new(spec, [keyed(0), keyed(1)], context)),
        NodeOp::Gate(spec) => shared(Gate::new(spec, keyed(0))),
        NodeOp::Flatten(spec) => shared(Flatten::new(spec, context)),
        NodeOp::Union(site) => shared(Union::new(site)),
        NodeOp::Map(spec) => shared(Map::new(spec, context)),
        NodeOp::Reduce(spec) => shared(Reduce::new(spec, is_first_worker, context)),
        NodeOp::Take(spec, role) => shared(Take::new(spec, role)),
        NodeOp::Window(spec) => shared(Window::new(spec, context)),
        NodeOp::Cells(spec) => shared(Cells::new(spec, node.inputs.len() > 1, context)),
        NodeOp::Threshold(spec) => shared(Threshold::new(spec, context)),
        NodeOp::WatermarkBuffer(slot, site) => shared(WatermarkBuffer::new(slot, site)),
        NodeOp::TumblingAggregate(spec, bucket) => shared(TumblingAggregate::new(spec, bucket, context)),
        NodeOp::StreamWindow(spec) => shared(StreamWindow::new(spec, context)),
        NodeOp::StreamAsOfJoin(spec) => shared(StreamAsOfJoin::new(spec, context)),
    })
}

fn shared(operator: impl Operator) -> SharedOperator {
    Rc::new(RefCell::new(operator))
}
