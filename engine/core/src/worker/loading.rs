//! Loads saved state on one worker, however many workers saved it.

use tallyflow_operators::ops::operator::{Edit, Piece, Refusal, Section};
use tallyflow_operators::value::{Datum, KeyBuf};

use super::saved::{Loading, Member, Owner, ReservoirStart, SavedPiece};
use super::segment::Running;
use super::shard::Shard;
use crate::data::{Code, Error, Result};

impl Shard {
    /// Starts a reservoir with what it inherits, unless another view has started it.
    pub(super) fn start_reservoir(&mut self, start: &ReservoirStart) -> Result<()> {
        let running = self.running(&start.owner).expect("its view has been installed");
        if running.inflow.start(&start.after) {
            self.load(&start.owner, start.inherited.clone()).map_err(|refusal| {
                Error::new(Code::Storage, format!("a stream's state cannot be loaded: {refusal}"))
            })?;
        }
        Ok(())
    }

    /// Takes this worker's share of some pieces.
    pub(super) fn load(
        &mut self,
        owner: &Owner,
        Loading { pieces, workers, is_foreign }: Loading,
    ) -> Result<(), Refusal> {
        let (index, peers) = (self.worker.index(), self.worker.peers());
        for SavedPiece { member, worker, mut piece, .. } in pieces {
            let state = (owner.clone(), member);
            let mut is_ours = worker % peers == index;
            if workers != peers {
                self.with_state(&state, |body| {
                    let mut keys = KeyBuf::default();
                    let section = piece.section;
                    let was_ours = std::mem::replace(&mut is_ours, true);
                    piece.edits.retain(|edit| {
                        let (row, _) = edit.sides().next().expect("an edit has a side");
                        let shard = body.shard_of_saved(section, row, &mut keys);
                        shard.map_or(was_ours, |shard| shard % peers as u64 == index as u64)
                    });
                });
            }
            match state {
                (_, Member::Failures) if piece.section == Section::List(1) => {
                    self.owner(owner).context.failures.halt()
                }
                _ if !is_ours => {}
                (_, Member::Failures) => {
                    let running = self.owner(owner);
                    running.failures.borrow_mut().load(piece, &running.plan, is_foreign);
                }
                (Owner::Tail(id), Member::Rows) => self.load_rows(id, piece),
                (_, Member::Reentry(_)) => self.reenter(owner, member, piece.edits),
                (_, Member::Backlog(entry)) if member.node_in(&self.owner(owner).plan).is_none() => {
                    self.reenter(owner, Member::Reentry(entry), piece.edits);
                }
                _ => self
                    .with_state(&state, |state| state.load(piece))
                    .ok_or("it is not that of this plan")??,
            }
        }
        if let Some(running) = self.running(owner) {
            running.enter_bytes();
        }
        Ok(())
    }

    pub(super) fn owner(&self, owner: &Owner) -> &Running {
        self.running(owner).expect("it has been made, to be loaded")
    }

    fn reenter(&self, owner: &Owner, member: Member, rows: Vec<Edit>) {
        let running = self.owner(owner);
        let node = member.node_in(&running.plan).expect("a backlog is inherited only where it has an entry");
        running.inflow.reentry(node).borrow_mut().extend(rows);
    }

    fn load_rows(&mut self, id: super::ViewId, piece: Piece) {
        let view = self.view(id);
        match piece.section {
            Section::List(0) => {
                let lens = piece
                    .into_rows()
                    .filter_map(|row| if let Datum::Int(len) = row.get(0) { Some(len) } else { None });
                view.store.set_len(lens.sum::<i64>() as usize);
            }
            Section::List(_) => view.scalars = piece.into_rows().collect(),
            _ => view.store.load(&piece.edits),
        }
    }

    pub(super) fn finish_loading(&mut self, owner: &Owner, checkpoint: u64, bodies: &[(Member, usize)]) {
        if let Some(running) = self.running(owner) {
            running.finish_loading();
        }
        for (member, blocks) in bodies {
            if let Some(tracker) = self.tracker(&(owner.clone(), *member)) {
                tracker.borrow_mut().start_from(checkpoint, *blocks);
            }
        }
    }
}
