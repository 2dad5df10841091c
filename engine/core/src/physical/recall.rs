//! Plans a delta join's way back to its left rows, so that they need not be stored.
//!
//! The rows of a key are fetched from an index of the source that has the key, and taken through the same steps again.
//! That costs about as much as the join gives out, so long as no step on the way leaves rows out or multiplies them.
//! A join may yet find few partners. The runtime sees that, and plans the view again without this.

use tallyflow_operators::ops::join::Side;
use tallyflow_operators::ops::map::Action;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::value::SortKey;

use super::node::{Inlet, NodeId, NodeOp};
use super::planner::Planner;
use crate::logical::{Get, Holder, Slot, ascending, ids};

/// The most earlier joins that one recall repeats. A chain's nodes grow with the square of this.
const MOST_REJOINS: usize = 4;

/// How to come by the rows of a node that have some key.
pub(super) enum Recall<'a> {
    /// From an index of the source that this input node reads, by these slots.
    Fetch(NodeId, &'a Get, Vec<Slot>),
    /// By running a map or a join again, over the rows of its first input.
    Repeat(NodeId, Box<Recall<'a>>),
    /// The key is in a join's right side. So the right rows are fetched first, and the left ones by their keys.
    ByPartner { partners: Box<Recall<'a>>, join: NodeId, left: Box<Recall<'a>> },
}

/// Rows that ask for keys, and the slots in which they have those.
struct Askers {
    node: NodeId,
    keys: Vec<SortKey>,
}

impl<'a> Planner<'a> {
    /// The way to a node's rows by their values in some slots, if there is one.
    pub(super) fn find_recall(&self, node: NodeId, slots: &[Slot]) -> Option<Recall<'a>> {
        self.trace_back(node, slots, MOST_REJOINS)
    }

    fn trace_back(&self, at: NodeId, slots: &[Slot], rejoins: usize) -> Option<Recall<'a>> {
        let node = &self.nodes[at];
        let repeat = |slots: &[Slot], rejoins| {
            let earlier = self.trace_back(node.inputs[0], slots, rejoins)?;
            Some(Recall::Repeat(at, Box::new(earlier)))
        };
        match &node.op {
            NodeOp::Input(_, Some(site)) => {
                let get = self.gets.iter().find(|get| get.site == *site)?;
                let keeps_rows = !matches!(get.shape.holder, Holder::Stream | Holder::ReadOnce);
                (keeps_rows && get.route.is_none()).then(|| Recall::Fetch(at, get, slots.to_vec()))
            }
            NodeOp::Exchange(_) | NodeOp::Pair(_) => self.trace_back(node.inputs[0], slots, rejoins),
            NodeOp::Map(spec) if spec.steps.iter().all(|step| step.action == Action::Append) => {
                let slots = kept_from(&spec.keep, slots, 0)
                    .filter(|slots| slots.iter().all(|slot| *slot < spec.width));
                repeat(&slots?, rejoins)
            }
            NodeOp::LookupJoin(spec) if self.repeatable_joins.contains(&at) => {
                let rejoins = rejoins.checked_sub(1)?;
                let [left, right] = &spec.sides;
                if let Some(slots) = kept_from(&left.keep, slots, 0) {
                    return repeat(&slots, rejoins);
                }
                let partners =
                    self.trace_back(node.inputs[1], &kept_from(&right.keep, slots, left.width())?, 0)?;
                let left = self.trace_back(node.inputs[0], &Vec::from_iter(ids(&left.keys)), rejoins)?;
                Some(Recall::ByPartner { partners: Box::new(partners), join: at, left: Box::new(left) })
            }
            _ => None,
        }
    }

    /// Adds the nodes that give a join, at `site`, the left rows of each key whose row in its `right` node has changed.
    pub(super) fn recall(&mut self, way: Recall<'a>, right: NodeId, side: &Side, site: Site) -> NodeId {
        let note = format!("{}: the right rows that have changed", self.sites[site]);
        let node = self.node(NodeOp::ChangedPartners(side.clone()), [right], note);
        self.follow(way, Askers { node, keys: side.keys.clone() }, site)
    }

    fn follow(&mut self, way: Recall<'a>, askers: Askers, site: Site) -> NodeId {
        match way {
            Recall::Fetch(input, get, slots) => self.fetch(input, get, &slots, askers, site),
            Recall::Repeat(node, earlier) => {
                let rows = self.follow(*earlier, askers, site);
                self.repeat(node, rows)
            }
            Recall::ByPartner { partners, join, left } => {
                let NodeOp::LookupJoin(spec) = &self.nodes[join].op else {
                    unreachable!("only a join has partners")
                };
                let keys = spec.sides[1].keys.clone();
                let node = self.follow(*partners, askers, site);
                let rows = self.follow(*left, Askers { node, keys }, site);
                self.repeat(join, rows)
            }
        }
    }

    fn fetch(
        &mut self,
        input: NodeId,
        get: &Get,
        slots: &[Slot],
        Askers { mut node, keys }: Askers,
        site: Site,
    ) -> NodeId {
        let by = ascending(slots);
        let source = if get.is_table_by(slots) {
            node = self.exchanged(node, &keys);
            Inlet::Table { name: get.source.clone(), filled: false }
        } else {
            // The index lies beside its source, whose valve can then tell which rows a new join has had.
            // So any worker may have rows of a key.
            if self.is_parallel {
                node = self.node(NodeOp::Broadcast, [node], "to every worker".into());
            }
            let id = if get.shape.is_dataset() {
                self.share_table_index(get, by)
            } else {
                self.share_index(get, by, Vec::new(), false)
            };
            Inlet::Segment { id, filled: false }
        };
        let columns = Vec::from_iter(slots.iter().map(|slot| get.shape.describe(*slot)));
        let note = format!("`{}` by {}, shared", get.source, columns.join(", "));
        let site = self.site_beside(site);
        self.node(NodeOp::Fetch { source, asked: keys, site }, [node, input], note)
    }

    /// Adds a node that does to some recalled rows what an earlier one does.
    fn repeat(&mut self, earlier: NodeId, rows: NodeId) -> NodeId {
        let note = format!("as #{earlier} does");
        match self.nodes[earlier].op.clone() {
            NodeOp::Map(spec) => self.node(NodeOp::Remap(spec), [rows], note),
            NodeOp::LookupJoin(spec) => {
                let rows = self.exchanged(rows, &spec.sides[0].keys);
                self.node(NodeOp::Rejoin(spec), [rows, self.nodes[earlier].inputs[1]], note)
            }
            _ => unreachable!("no other node is repeated"),
        }
    }
}

/// Where some slots of a node's output were in its input, if they are all among those that it keeps from `first` on.
fn kept_from(keep: &[Slot], slots: &[Slot], first: Slot) -> Option<Vec<Slot>> {
    slots.iter().map(|slot| keep.get(slot.checked_sub(first)?).copied()).collect()
}
