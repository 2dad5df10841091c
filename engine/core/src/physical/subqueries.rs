//! Plans the scalars that come from another relation, the domains of subqueries, and the sources that are no dataset or view.
//!
//! ```text
//! rows ─┬──────────────────────────────── join
//!       └─ domain ─ the subquery's steps ──┘
//! ```

use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::cells::{CellsSpec, Formula};
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::{OnFault, Phase, ReduceSpec};

use super::frame::Frame;
use super::node::{Inlet, NodeOp};
use super::planner::Planner;
use crate::logical::{ColumnId, Get, Holder, INPUT, Scalars};

impl Planner<'_> {
    /// The frame of a source, unless it is a dataset or a view.
    pub(super) fn get_within_view(&mut self, get: &Get) -> Option<Frame> {
        let node = match get.shape.holder {
            Holder::Nothing => self.node(NodeOp::Input(Inlet::Nothing, None), [], "no rows".into()),
            Holder::Askers => {
                self.node(NodeOp::Input(Inlet::Keys, None), [], "the values that are watched".into())
            }
            Holder::Domain(site) => {
                self.domains
                    .iter()
                    .find(|(known, _)| *known == site)
                    .expect("a domain comes before its readers")
                    .1
            }
            _ => return None,
        };
        let mut frame = Frame::of(node, get.columns(), get.site);
        frame.identity = get.identity().collect();
        frame.drop_columns(&get.drops);
        Some(frame)
    }

    pub(super) fn domain(&mut self, frame: &mut Frame, column: ColumnId, site: Site) {
        self.store(frame, [column], site);
        if frame.has_waiting_work() {
            self.flush(frame);
        }
        let spec = ReduceSpec {
            keys: vec![frame.slot(column)],
            keys_have_one_form: false,
            aggregates: Vec::new(),
            order: Vec::new(),
            only_grows: false,
            phase: Phase::Only,
            budget: None,
            on_fault: OnFault::Report(Vec::new()),
            site,
        };
        let note = format!("{}: the values that a subquery is run for", self.sites[site]);
        let node = self.reduce_rows(frame.node, spec, note);
        self.domains.push((site, node));
    }

    /// Makes the values of another relation's one row scalars, after those that a frame has so far.
    pub(super) fn scalars_of(&mut self, frame: &mut Frame, scalars: &Scalars, site: Site) {
        let mut right = self.rel(&scalars.right, None);
        self.store_all(&mut right, site);
        let keep = scalars.columns.iter().map(|(_, theirs)| right.slot(*theirs)).collect();
        let row = self.map(&mut right, keep);

        let mut values = Vec::from_iter((0..frame.scalars.len()).map(Expr::Scalar));
        for (slot, (ours, _)) in scalars.columns.iter().enumerate() {
            frame.add_scalar(*ours, self.columns.kinds[*ours]);
            values.push(Expr::Column(slot));
        }
        let width = scalars.columns.len();
        let spec = CellsSpec {
            width,
            keep: (width..width + values.len()).collect(),
            formulas: values.into_iter().map(|expr| Formula { expr, hazard: None, site: INPUT }).collect(),
            blank_failures: true,
            only_grows: false,
            site,
        };
        let all =
            self.cells(row, frame.scalar_set, spec, format!("{}: values for every row", self.sites[site]));
        let all = self.on_every_worker(all, site);
        self.set_scalars(frame, all);
        frame.only_grows = false;
    }
}
