//! Plans a recursion. The steps of its round become stages within one node, and the right sides of their joins its inputs.

use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::join::Matched;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::recursion::{Action, JoinStage, RecursionSpec, Stage};

use super::frame::Frame;
use super::node::{NodeId, NodeOp};
use super::planner::Planner;
use crate::logical::{ColumnId, Op, Recursion, Rel, Step, Threshold};

impl Planner<'_> {
    pub(super) fn recursion(&mut self, frame: &mut Frame, recursion: &Recursion, site: Site) {
        let mut inputs = vec![self.gathered(frame, &recursion.start, site)];
        // A row starts with its round, in place of which this has the column that numbers the output.
        let columns = [recursion.outputs[0]].into_iter().chain(recursion.round.get.columns());
        let mut row = Frame::of(0, columns, site);
        let mut stages = Vec::new();
        for step in &recursion.round.steps {
            let width = row.width();
            stages.push(Stage { width, action: self.stage_of(step, &mut row, &mut inputs), site: step.site });
        }
        let results = row.slots_of(&recursion.results);
        let spec = RecursionSpec { stages, results, is_distinct: recursion.is_distinct, site };
        let note = format!("{}: until a round gives nothing new", self.sites[site]);
        let node = self.node(NodeOp::Recursion(spec), inputs, note);
        *frame = Frame::of(node, recursion.outputs.iter().copied(), site);
        frame.identity.clone_from(&recursion.outputs);
    }

    /// What a step does to a round's row, which it gives any new slots.
    fn stage_of(&mut self, step: &Step, row: &mut Frame, inputs: &mut Vec<NodeId>) -> Action {
        match &step.op {
            Op::Filter(condition) | Op::Threshold(Threshold { condition, .. }) => {
                Action::Filter(row.in_slots(condition))
            }
            Op::Map(column, expr) => {
                let action = Action::Append(row.in_slots(expr));
                row.append(*column);
                action
            }
            Op::FlatMap(flat_map) => {
                row.append(flat_map.index);
                row.append(flat_map.element);
                Action::Flatten(row.slot(flat_map.list))
            }
            Op::Scalars(scalars) => {
                let theirs = Vec::from_iter(scalars.columns.iter().map(|(_, theirs)| *theirs));
                let mut right = self.rel(&scalars.right, None);
                inputs.push(self.gathered(&mut right, &theirs, step.site));
                for (ours, _) in &scalars.columns {
                    row.append(*ours);
                }
                Action::Join(JoinStage {
                    keys: Default::default(),
                    residual: None,
                    gives_pairs: true,
                    gives_alone: [false; 2],
                })
            }
            Op::Join(join) => {
                let right = self.right_of_round(&join.right, inputs, step.site);
                let keys = [row.keys(&join.keys[0]), right.keys(&join.keys[1])];
                row.extend(right);
                let in_slots = |residual: &Expr| (row.in_slots(residual), row.width());
                Action::Join(JoinStage {
                    keys,
                    residual: join.residual.as_ref().map(in_slots),
                    gives_pairs: !join.matched.only_chooses(),
                    gives_alone: [join.matched == Matched::Alone, join.outer[0]],
                })
            }
            _ => unreachable!("the binder has refused every other step in a round"),
        }
    }

    /// Adds an input for a right side, and returns where that has its columns.
    fn right_of_round(&mut self, right: &Rel, inputs: &mut Vec<NodeId>, site: Site) -> Frame {
        let mut frame = self.rel(right, None);
        let columns = Vec::from_iter(frame.live.iter().copied());
        inputs.push(self.gathered(&mut frame, &columns, site));
        Frame::of(0, columns, site)
    }

    /// A node that gives just these columns of a frame's rows, on the first worker.
    fn gathered(&mut self, frame: &mut Frame, columns: &[ColumnId], site: Site) -> NodeId {
        self.store(frame, columns.iter().copied(), site);
        let rows = self.map(frame, frame.slots_of(columns));
        self.exchanged(rows, &[])
    }
}
