//! The names of the state that workers save and load, and the form in which that goes to and from them.

use serde::{Deserialize, Serialize};
use tallyflow_operators::ops::operator::{Piece, Refusal};

use crate::data::Name;
use crate::logical::Entry;
use crate::physical::{Fingerprint, Inlet, NodeId, NodeOp, Role, Segment};

/// What has some state on the workers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Owner {
    Table(Name),
    Segment(Fingerprint),
    /// A view's tail and its store.
    Tail(Fingerprint),
}

/// One piece of an owner's state. The numbers of the variants are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Member {
    /// Those of a table, or of a view's store.
    Rows,
    Failures,
    /// An operator, outside any reservoir.
    Node(NodeId),
    Keeper(usize),
    Backlog(Entry),
    /// A backlog that is to go through the steps again. It is only ever loaded.
    Reentry(Entry),
}

pub(crate) type StateId = (Owner, Member);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedPiece {
    pub member: Member,
    /// The worker that had it.
    pub worker: usize,
    /// Its block, if it is of a body.
    pub block: usize,
    pub piece: Piece,
}

/// What workers have saved.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub pieces: Vec<(Owner, SavedPiece)>,
    /// Those whose state cannot be saved or loaded, and why.
    pub refusals: Vec<(Owner, Refusal)>,
    /// Whether any block is left to scan.
    pub has_more: bool,
}

/// What a checkpoint needs to know of a body before it saves that.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Survey {
    /// How many rows it has, if it has a body at all.
    pub rows: Option<usize>,
    /// Which blocks have changed since the checkpoint that was named, if every worker knows.
    pub changed: Option<Vec<bool>>,
    /// Whether its owner is better built again than saved.
    pub is_unwanted: bool,
    /// Whether that has been neither filled nor loaded.
    pub is_empty: bool,
}

/// Some saved state on its way to an owner.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Loading {
    pub pieces: Vec<SavedPiece>,
    /// How many workers saved it.
    pub workers: usize,
    /// Whether another plan did, whose failing rows this one cannot read.
    pub is_foreign: bool,
}

/// Has a reservoir begin to take rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReservoirStart {
    pub owner: Owner,
    /// For each dataset, the last arrival that it must leave out.
    pub after: Vec<(Name, i64)>,
    pub inherited: Loading,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum SavingCommand {
    /// With the number of the checkpoint that last saved it.
    Survey(StateId, u64),
    /// Starts to save some of a body's blocks, for the checkpoint with this number.
    Begin(StateId, u64, Vec<bool>),
    /// Scans about so many more rows of the body that was begun last, and takes the changes to all that have been begun.
    Slice(usize),
    /// Ends a checkpoint, and takes the last changes and the lists of these.
    End(u64, Vec<StateId>),
    /// Takes all of these at once.
    Whole(Vec<StateId>),
    Load(Owner, Loading),
    /// Makes each worker's share of an empty table ready to load about so many rows.
    Prepare(Name, usize),
    /// Tells a reservoir that is being drafted the last arrivals that its loaded state has.
    Resume(Owner, Vec<(Name, i64)>),
    /// Has an owner that is being drafted count as filled, or a table as loaded. The members that are listed are just as
    /// a checkpoint has them, in so many blocks.
    Loaded(Owner, u64, Vec<(Member, usize)>),
}

impl Saved {
    pub fn merge(&mut self, other: Saved) {
        self.pieces.extend(other.pieces);
        self.refusals.extend(other.refusals);
        self.has_more |= other.has_more;
    }
}

impl Survey {
    pub fn merge(&mut self, other: Survey) {
        self.rows = self.rows.zip(other.rows).map(|(ours, theirs)| ours + theirs);
        let either =
            |(ours, theirs): (Vec<bool>, Vec<bool>)| ours.iter().zip(theirs).map(|(a, b)| a | b).collect();
        self.changed = self.changed.take().zip(other.changed).map(either);
        self.is_unwanted |= other.is_unwanted;
    }
}

impl Member {
    /// All that is saved of a segment, or `None` if it can only be built.
    pub fn all_of(segment: &Segment) -> Option<Vec<Member>> {
        let mut members = vec![Member::Failures];
        for (at, node) in segment.nodes.iter().enumerate() {
            match (&node.role, &node.op) {
                (Some(Role::Keeper { number, .. }), _) => members.push(Member::Keeper(*number)),
                (_, NodeOp::Backlog(entry, _)) => members.push(Member::Backlog(*entry)),
                // Demand is never saved, nor are the traces of a recursion.
                (_, NodeOp::Gate(_) | NodeOp::Recursion(_) | NodeOp::Input(Inlet::Keys, _)) => return None,
                (_, op)
                    if op.keeps_rows()
                        || op.is_barrier()
                        || matches!(op, NodeOp::Join(_) | NodeOp::LookupJoin(_) | NodeOp::TableIndex(_)) =>
                {
                    members.push(Member::Node(at));
                }
                _ => {}
            }
        }
        Some(members)
    }

    /// Its node in a segment, if it has one.
    pub(super) fn node_in(self, segment: &Segment) -> Option<NodeId> {
        segment.nodes.iter().enumerate().position(|(at, node)| match (self, &node.role, &node.op) {
            (Member::Node(ours), ..) => ours == at,
            (Member::Backlog(ours), _, NodeOp::Backlog(entry, _)) => ours == *entry,
            (
                Member::Keeper(ours) | Member::Reentry(Entry::Keeper(ours)),
                Some(Role::Keeper { number, .. }),
                _,
            )
            | (Member::Reentry(Entry::Source(ours)), Some(Role::Source { number, .. }), _) => ours == *number,
            _ => false,
        })
    }
}
