//! Plans the fences of a [reservoir](crate::logical::Reservoir), with a backlog wherever its rows can fail.

use super::frame::Frame;
use super::node::{NodeId, NodeOp, Role};
use super::planner::Planner;
use crate::logical::{Entry, Fence, FenceSide, Get, SiteInfo};
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::take;

impl Planner<'_> {
    /// Marks a frame's node as a source, if that is what reads it.
    pub(super) fn mark_source(&mut self, frame: &mut Frame, get: &Get) {
        let mut sources = self.reservoirs.iter().flat_map(|reservoir| reservoir.sources.iter().enumerate());
        let Some((number, source)) = sources.find(|(_, source)| source.site == get.site) else { return };
        self.nodes[frame.node].role =
            Some(Role::Source { number, dataset: source.dataset.clone(), arrival: source.arrival });
        frame.entries = vec![(Entry::Source(number), frame.node)];
    }

    pub(super) fn fence(&mut self, frame: &mut Frame, fence: &Fence, site: Site) {
        frame.live = fence.columns.iter().copied().collect();
        match fence.side {
            FenceSide::Before { keeper, holds_rows, can_fail } => {
                if holds_rows {
                    self.narrow_to_live(frame);
                    self.reservoirs[fence.reservoir].keepers[keeper].layouts.push(frame.stored.clone());
                } else {
                    frame.identity.clear();
                }
                if can_fail {
                    self.add_backlogs(frame, site);
                }
                frame.is_reserved = true;
            }
            FenceSide::After { keeper: number } => {
                let node =
                    self.nodes.iter().rposition(|node| is_keeper(&node.op)).expect("a keeper is just before");
                let reservoir = &mut self.reservoirs[fence.reservoir];
                self.nodes[node].role = Some(Role::Keeper { reservoir: reservoir.id, number });
                let keeper = &mut reservoir.keepers[number];
                keeper.output.clone_from(&frame.stored);
                match self.nodes[node].op {
                    NodeOp::StreamWindow(..) => keeper.layouts.push(frame.stored.clone()),
                    // It has three lists for each side.
                    NodeOp::StreamJoin(..) => keeper.layouts = [&keeper.layouts[..]; 3].concat(),
                    _ => {}
                }
                frame.entries = vec![(Entry::Keeper(number), node)];
                frame.is_reserved = false;
            }
            FenceSide::End => self.add_backlogs(frame, site),
        }
    }

    /// Gives the rows just the slots of their live columns, whatever their source may gain.
    fn narrow_to_live(&mut self, frame: &mut Frame) {
        let needed = frame.needed_slots();
        if frame.has_waiting_work() || needed.len() < frame.width() || frame.may_widen {
            self.narrow(frame, &needed);
        }
    }

    fn add_backlogs(&mut self, frame: &mut Frame, site: Site) {
        if frame.has_waiting_work() {
            self.narrow_to_live(frame);
        }
        let entries = std::mem::take(&mut frame.entries);
        let alarms = self.is_parallel.then(|| self.alarms(frame.node, &entries));
        self.sites.push(SiteInfo {
            stage: self.sites[site].stage,
            op: self.sites[site].op,
            ..SiteInfo::default()
        });
        let site = self.sites.len() - 1;
        for (entry, before) in entries {
            let inputs = [frame.node, before].into_iter().chain(alarms);
            frame.node =
                self.node(NodeOp::Backlog(entry, site), inputs, "keeps the rows once one has failed".into());
        }
    }

    /// A node that tells every worker when a row has failed on any.
    fn alarms(&mut self, rows: NodeId, entries: &[(Entry, NodeId)]) -> NodeId {
        // It must be woken even if no row gets as far as it.
        let waker = |(entry, node): &(Entry, NodeId)| match entry {
            Entry::Source(_) => *node,
            Entry::Keeper(_) => *self.nodes[*node].inputs.last().expect("a barrier has a frontier"),
        };
        let inputs = Vec::from_iter([rows].into_iter().chain(entries.iter().map(waker)));
        let alarm = self.node(NodeOp::Alarm, inputs, "when a row has failed".into());
        self.node(NodeOp::Broadcast, [alarm], "to every worker".into())
    }
}

fn is_keeper(op: &NodeOp) -> bool {
    match op {
        NodeOp::Take(_, role) => *role != take::Role::Final,
        NodeOp::Keep(..) | NodeOp::Reduce(_) => true,
        _ => op.is_barrier(),
    }
}
