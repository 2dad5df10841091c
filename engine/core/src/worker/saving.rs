//! Saves one worker's state for a checkpoint or for the next definition.

use std::any::Any;

use tallyflow_operators::ops::borrowed::BorrowedRows;
use tallyflow_operators::ops::operator::{Cursor, Persist, Piece, Refusal, Section};
use tallyflow_operators::state::tracker::SharedTracker;
use tallyflow_operators::value::{Datum, Row};

use super::protocol::Reply;
use super::saved::{Member, Owner, Saved, SavedPiece, SavingCommand, StateId, Survey};
use super::segment::Running;
use super::shard::Shard;
use crate::physical::NodeOp;

/// The most rows in one piece of a list.
const PIECE: usize = 8_192;

/// Failing rows are saved at once, so a segment that has more than this is built again instead.
const MOST_FAILURES: usize = 16_384;

impl Shard {
    pub(super) fn execute_saving(&mut self, command: SavingCommand) -> Reply {
        let mut saved = Saved::default();
        match command {
            SavingCommand::Survey(state, checkpoint) => {
                return Reply::Survey(self.survey(&state, checkpoint));
            }
            SavingCommand::Begin(state, checkpoint, wanted) => {
                if let (Owner::Tail(id), Member::Rows) = state {
                    self.view(id).store.hold_saved_copy();
                }
                let tracker = self.tracker(&state).expect("it has been surveyed");
                tracker.borrow_mut().begin(checkpoint, wanted);
                self.being_saved.push((state, tracker));
            }
            SavingCommand::Slice(limit) => {
                self.scan_slice(limit, &mut saved);
                self.take_changes(&mut saved);
            }
            SavingCommand::End(checkpoint, states) => self.end_checkpoint(checkpoint, &states, &mut saved),
            SavingCommand::Whole(states) => {
                for state in &states {
                    self.save_body(state, &mut saved);
                    self.save_lists(state, &mut saved);
                }
            }
            SavingCommand::Load(owner, loading) => {
                saved.refusals.extend(self.load(&owner, loading).err().map(|refusal| (owner, refusal)));
            }
            SavingCommand::Prepare(name, rows) => {
                self.tables.get_mut(&name).expect("it is declared").prepare_for(rows)
            }
            SavingCommand::Resume(owner, after) => _ = self.owner(&owner).inflow.start(&after),
            SavingCommand::Loaded(owner, checkpoint, bodies) => {
                self.finish_loading(&owner, checkpoint, &bodies)
            }
        }
        Reply::Saved(saved)
    }

    /// The operators of an owner, unless it is a table or has gone.
    pub(super) fn running(&self, owner: &Owner) -> Option<&Running> {
        match owner {
            Owner::Table(_) => None,
            Owner::Segment(id) => Some(&self.segments.get(id)?.running),
            Owner::Tail(id) => Some(self.views.get(id)?.tail()),
        }
    }

    pub(super) fn tracker(&self, (owner, member): &StateId) -> Option<SharedTracker> {
        match (owner, member) {
            (Owner::Table(name), _) => Some(self.tables.get(name)?.tracker.clone()),
            (Owner::Tail(id), Member::Rows) => Some(self.views.get(id)?.store.tracker.clone()),
            _ => {
                let running = self.running(owner)?;
                running.trackers[member.node_in(&running.plan)?].clone()
            }
        }
    }

    /// Lends some state to `work`, if it is there and is an operator's, a table's or a store's.
    pub(super) fn with_state<T>(
        &self,
        (owner, member): &StateId,
        work: impl FnOnce(&mut dyn Persist) -> T,
    ) -> Option<T> {
        match (owner, member) {
            (Owner::Table(name), _) => Some(work(&mut *self.tables.get(name)?.table.borrow_mut())),
            (Owner::Tail(id), Member::Rows) => {
                Some(work(&mut *self.views.get(id)?.store.saved_copy()?.borrow_mut()))
            }
            _ => {
                let running = self.running(owner)?;
                Some(work(running.operator(member.node_in(&running.plan)?)?.borrow_mut().state()?))
            }
        }
    }

    fn survey(&self, state: &StateId, checkpoint: u64) -> Survey {
        let mut rows = self.with_state(state, |state| state.body_len()).flatten();
        if let (Owner::Tail(id), Member::Rows) = state
            && !self.views.get(id).is_some_and(|view| view.store.would_save_plain_set())
        {
            // Its blocks would not be those of the plain set into which it is loaded.
            rows = rows.map(|_| 0);
        }
        let changed = self
            .tracker(state)
            .and_then(|tracker| Some(tracker.borrow().changed_since(checkpoint)?.to_vec()));
        let is_empty = self
            .running(&state.0)
            .is_some_and(|running| running.is_dormant.get() && !running.is_loaded.get());
        Survey { rows, changed, is_unwanted: self.is_better_built(&state.0), is_empty }
    }

    /// Whether an owner's state would take more memory loaded than built, or has failures that cannot be saved.
    fn is_better_built(&self, owner: &Owner) -> bool {
        let Some(running) = self.running(owner).filter(|running| running.plan.reservoir().is_none()) else {
            return false;
        };
        let shares_rows =
            running.meters.iter().flatten().any(|meter| {
                (&*meter.borrow() as &dyn Any).downcast_ref().is_some_and(BorrowedRows::has_any)
            });
        let failures = running.failures.borrow();
        let has_failing_window = running.plan.nodes.iter().any(|node| {
            matches!(node.op, NodeOp::Window(_))
                && node.clone().sites_mut().any(|site| failures.has_any_at(*site))
        });
        let store_shares_rows = matches!(owner, Owner::Tail(id) if self.views[id].store.shares_rows());
        shares_rows || store_shares_rows || has_failing_window || failures.kept() > MOST_FAILURES
    }

    fn add(&self, (owner, member): &StateId, block: usize, piece: Piece, saved: &mut Saved) {
        saved
            .pieces
            .push((owner.clone(), SavedPiece { member: *member, worker: self.worker.index(), block, piece }));
    }

    fn scan_slice(&self, limit: usize, saved: &mut Saved) {
        let Some((state, tracker)) = self.being_saved.last() else { return };
        let is_same = self.tracker(state).is_some_and(|present| SharedTracker::ptr_eq(&present, tracker));
        let scanned =
            self.with_state(state, |body| tracker.borrow_mut().scan(body, limit)).filter(|_| is_same);
        match scanned.unwrap_or_else(|| Err(HAS_GONE.into())) {
            Ok(pieces) => {
                for (block, piece) in pieces {
                    self.add(state, block, piece, saved);
                }
                saved.has_more = !tracker.borrow().is_scanned();
            }
            Err(refusal) => saved.refusals.push((state.0.clone(), refusal)),
        }
    }

    fn take_changes(&self, saved: &mut Saved) {
        for (state, tracker) in &self.being_saved {
            for piece in tracker.borrow_mut().take_changes() {
                self.add(state, 0, piece, saved);
            }
        }
    }

    fn end_checkpoint(&mut self, checkpoint: u64, states: &[StateId], saved: &mut Saved) {
        self.take_changes(saved);
        for state in states {
            let has_body = self.with_state(state, |state| state.body_len()).flatten().is_some();
            if has_body && !self.tracker(state).is_some_and(|tracker| tracker.borrow().is_saving(checkpoint))
            {
                saved.refusals.push((state.0.clone(), HAS_GONE.into()));
            } else if state.1 == Member::Failures && self.is_better_built(&state.0) {
                saved.refusals.push((state.0.clone(), "it is better built again".into()));
            } else {
                self.save_lists(state, saved);
            }
        }
        for ((owner, member), tracker) in std::mem::take(&mut self.being_saved) {
            tracker.borrow_mut().end();
            if let (Owner::Tail(id), Member::Rows) = (owner, member)
                && let Some(view) = self.views.get_mut(&id)
            {
                view.store.release_saved_copy();
            }
        }
    }

    fn save_body(&self, state: &StateId, saved: &mut Saved) {
        let mut cursor = Cursor::default();
        while !cursor.is_done() {
            let mut rows = Vec::new();
            match self.with_state(state, |body| body.scan_body(&mut cursor, PIECE, &mut |row| rows.push(row)))
            {
                None => return,
                Some(Err(refusal)) => return saved.refusals.push((state.0.clone(), refusal)),
                Some(Ok(())) if rows.is_empty() => {}
                Some(Ok(())) => self.add(state, 0, Piece::of(Section::Body, rows), saved),
            }
        }
    }

    fn save_lists(&self, state: &StateId, saved: &mut Saved) {
        match self.lists(state) {
            Ok(lists) => {
                for (number, list) in (0..).zip(&lists) {
                    for rows in list.chunks(PIECE) {
                        self.add(state, 0, Piece::of(Section::List(number), rows.iter().cloned()), saved);
                    }
                }
            }
            Err(refusal) => saved.refusals.push((state.0.clone(), refusal)),
        }
    }

    fn lists(&self, state: &StateId) -> Result<Vec<Vec<Row>>, Refusal> {
        match state {
            (owner, Member::Failures) => {
                let running = self.running(owner).ok_or(HAS_GONE)?;
                let halt = running.context.failures.is_halted().then(Row::default);
                Ok(vec![running.failures.borrow().save(&running.plan), Vec::from_iter(halt)])
            }
            (Owner::Tail(id), Member::Rows) => {
                let view = self.views.get(id).ok_or(HAS_GONE)?;
                Ok(vec![vec![Row::pack([Datum::Int(view.store.len() as i64)])], view.scalars.clone()])
            }
            _ => self.with_state(state, |state| state.lists()).unwrap_or(Ok(Vec::new())),
        }
    }
}

/// The refusal of state that has been dropped or built again since its checkpoint began.
pub(crate) const HAS_GONE: &str = "it has gone";
