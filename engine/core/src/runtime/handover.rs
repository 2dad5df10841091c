//! Starts the reservoirs of a view that is being installed, with what they inherit from the view that it replaces.
//!
//! A reservoir whose plan is the same just runs on. Otherwise its state is saved and loaded between two transactions.

use std::sync::Arc;

use tallyflow_operators::expr::Kind;
use tallyflow_operators::ops::operator::Section;
use tallyflow_operators::value::{Datum, Row, RowBuf, convert};

use super::Coordinator;
use super::backlogs::owner_of;
use super::catalog::Catalog;
use super::install::Revision;
use super::view::{Handover, View};
use crate::data::{Code, Error, Name, Result};
use crate::front::document::Definition;
use crate::logical::{ColumnId, Entry, Inheritance, KeptColumn, Origin, Reservoir, Source};
use crate::physical::Plan;
use crate::worker::{Loading, Member, ReservoirStart, SavedPiece, SavingCommand};

impl Catalog {
    /// Whether a plan for a view inherits state that must be moved, and so is built within one tick.
    pub fn must_move_state(&self, name: &str, plan: &Plan) -> bool {
        let Some(old) = self.views.get(name) else { return false };
        plan.reservoirs
            .iter()
            .any(|reservoir| reservoir.inheritance != Inheritance::Nothing && !runs_on(old, plan, reservoir))
    }

    /// Whether a plan for a view would lose some of the state that the view has of a stream.
    pub fn would_start_anew(&self, view: &Definition, plan: &Plan) -> bool {
        let has_state = self.views.get(&*view.name.value).is_some_and(|old| self.has_lost_rows(old));
        view.starts_now.is_some()
            && has_state
            && plan.reservoirs.iter().any(|new| new.inheritance.is_partial())
    }

    /// Whether a revision gives the rows that a final view has kept another try, which may send some.
    pub fn resumes_final_view(&self, revision: &Revision) -> bool {
        revision.views.iter().any(|(view, plan)| {
            let name = &*view.name.value;
            view.is_final && self.must_move_state(name, plan) && !self.views[name].backlogs.is_empty()
        })
    }

    /// For each dataset under a reservoir, the last arrival so far.
    pub fn arrivals_under(&self, reservoir: &Reservoir) -> Vec<(Name, i64)> {
        let arrivals = |name: &Name| self.datasets.get(name).map_or(0, |dataset| dataset.progress.arrivals);
        reservoir.sources.iter().map(|source| (source.dataset.clone(), arrivals(&source.dataset))).collect()
    }

    /// The arrivals whose rows a reservoir would not need again if it were saved now.
    #[cfg(feature = "durable")]
    pub fn saved_up_to(&self, reservoir: &Reservoir, origin: &Origin) -> Vec<(Name, i64)> {
        if reservoir.can_be_saved { self.arrivals_under(reservoir) } else { origin.missed.clone() }
    }

    /// The origin of a reservoir that starts with no rows but those that its datasets still have.
    fn fresh_origin(&self, reservoir: &Reservoir) -> Origin {
        let mut missed = self.arrivals_under(reservoir);
        missed.retain(|(name, _)| {
            reservoir.sources.iter().any(|source| source.is_stream && source.dataset == *name)
        });
        let floor =
            self.datasets.get(&reservoir.sources[0].dataset).map_or(i64::MIN, |dataset| dataset.whole_from());
        Origin {
            started_late: missed.iter().any(|(_, rows)| *rows > 0),
            missed,
            floors: vec![floor; reservoir.keepers.len()],
        }
    }
}

/// Whether the workers already run a reservoir just as it is planned.
fn runs_on(old: &View, plan: &Plan, reservoir: &Reservoir) -> bool {
    old.plan.reservoirs.iter().any(|theirs| owner_of(&old.plan, theirs) == owner_of(plan, reservoir))
}

impl Coordinator {
    /// Gives each of a revision's views its handover, unless it has one. If this fails, nothing has changed.
    pub(super) fn prepare_handovers(&mut self, revision: &mut Revision) -> Result<()> {
        for (view, plan) in &revision.views {
            let name = Name::from(&*view.name.value);
            if plan.reservoirs.is_empty() || revision.handovers.contains_key(&name) {
                continue;
            }
            let mut handover = Handover::default();
            for reservoir in &plan.reservoirs {
                let (origin, start) = self.hand_over(&name, plan, reservoir)?;
                handover.origins.push(origin);
                handover.starts.extend(start.map(|start| (reservoir.id, Arc::new(start))));
            }
            let pieces = handover.starts.iter().flat_map(|(_, start)| &start.inherited.pieces);
            self.require_disk_room(
                pieces.flat_map(|saved| &saved.piece.edits).flat_map(|edit| &edit.new),
                false,
            )?;
            revision.handovers.insert(name, handover);
        }
        Ok(())
    }

    /// A reservoir's origin, and how to start it, unless it is running.
    fn hand_over(
        &mut self,
        name: &Name,
        plan: &Plan,
        new: &Reservoir,
    ) -> Result<(Origin, Option<ReservoirStart>)> {
        let fresh = self.catalog.fresh_origin(new);
        let mut start = ReservoirStart {
            owner: owner_of(plan, new),
            after: fresh.missed.clone(),
            inherited: Loading::default(),
        };
        let (Inheritance::State { from, .. } | Inheritance::Backlog { from }) = new.inheritance else {
            return Ok((fresh, Some(start)));
        };
        let view = &self.catalog.views[name];
        let (old, mut origin) = (&view.plan.reservoirs[from], view.origins[from].clone());
        if runs_on(view, plan, new) {
            return Ok((origin, None));
        }

        let mut members =
            Member::all_of(&view.plan.dataflow.reservoir(old).segment).expect("a reservoir is saved");
        if let Inheritance::State { keepers, .. } = &new.inheritance {
            let from_now = self.catalog.datasets[&new.sources[0].dataset].unseen_from();
            origin.floors =
                keepers.iter().map(|old| old.map_or(from_now, |old| origin.floors[old])).collect();
            origin.started_late |= keepers.contains(&None);
            start.after = self.catalog.arrivals_under(new);
            // A source that no old keeper has read starts like that of a new reservoir.
            let is_carried_on = |name: &Name| {
                new.sources.iter().any(|source| source.dataset == *name && keepers[source.keeper].is_some())
            };
            start.after.retain(|(name, _)| {
                is_carried_on(name) || fresh.missed.iter().any(|(stream, _)| stream == name)
            });
        } else {
            let floor = if new.sources[0].is_stream { origin.floors[0] } else { fresh.floors[0] };
            origin.floors = vec![floor; new.keepers.len()];
            members.retain(|member| matches!(member, Member::Backlog(_)));
        }

        let owner = owner_of(&view.plan, old);
        let saved = self.workers.save(SavingCommand::Whole(
            members.into_iter().map(|member| (owner.clone(), member)).collect(),
        ))?;
        if let Some((_, refusal)) = saved.refusals.first() {
            return Err(Error::new(
                Code::InUse,
                format!("the state of view `{name}` cannot be carried over: {refusal}"),
            ));
        }
        let pieces = saved.pieces.into_iter().flat_map(|(_, piece)| inherited(piece, old, new));
        start.inherited = Loading {
            pieces: pieces.collect(),
            workers: self.workers.size(),
            is_foreign: !has_same_steps(old, new),
        };
        Ok((origin, Some(start)))
    }
}

/// Whether the same rows would fail in the same form on the way to each keeper.
fn has_same_steps(old: &Reservoir, new: &Reservoir) -> bool {
    let width =
        |reservoir: &Reservoir| Vec::from_iter(reservoir.sources.iter().map(|source| source.columns.len()));
    old.id == new.id && width(old) == width(new)
}

/// What a new reservoir has of a piece that an old one has saved.
fn inherited(mut saved: SavedPiece, old: &Reservoir, new: &Reservoir) -> Vec<SavedPiece> {
    let is_kept = |keeper: usize| match &new.inheritance {
        Inheritance::State { keepers, .. } => keepers.get(keeper).is_some_and(Option::is_some),
        _ => false,
    };
    match saved.member {
        Member::Failures if saved.piece.section == Section::List(0) => {
            // The rows that halted it are in its backlogs, and will fail again unless they have been corrected.
            saved
                .piece
                .edits
                .retain(|edit| edit.new.as_ref().is_some_and(|row| row.get(1) == Datum::Bool(false)));
            vec![saved]
        }
        Member::Keeper(at) if is_kept(at) => {
            let list = if let Section::List(list) = saved.piece.section { list.into() } else { 0 };
            let [theirs, ours] = [old, new].map(|reservoir| {
                let keeper = &reservoir.keepers[at];
                keeper.layouts.get(list).map(|layout| in_slots(layout, &keeper.columns))
            });
            vec![match theirs.zip(ours) {
                Some((theirs, ours)) => relaid(saved, &theirs, &ours),
                None => saved,
            }]
        }
        Member::Backlog(entry @ Entry::Keeper(at))
            if is_kept(at) && (is_kept(at + 1) || at + 1 == new.keepers.len()) =>
        {
            let [theirs, ours] = [old, new]
                .map(|reservoir| in_slots(&reservoir.keepers[at].output, &reservoir.keepers[at].columns));
            vec![SavedPiece { member: Member::Reentry(entry), ..relaid(saved, &theirs, &ours) }]
        }
        Member::Backlog(Entry::Source(at)) => {
            let theirs = &old.sources[at];
            let is_first_of_input =
                old.sources.iter().position(|source| source.input == theirs.input) == Some(at);
            let takers = new.sources.iter().enumerate().filter(|(number, ours)| match new.inheritance {
                Inheritance::Backlog { .. } => {
                    ours.is_stream && ours.input == theirs.input && is_first_of_input
                }
                _ => *number == at && is_kept(ours.keeper),
            });
            let reentry = |(number, ours): (usize, &Source)| {
                let [theirs, ours] = [theirs, ours].map(|source| Vec::from_iter(&source.columns));
                SavedPiece {
                    member: Member::Reentry(Entry::Source(number)),
                    ..relaid(saved.clone(), &theirs, &ours)
                }
            };
            takers.map(reentry).collect()
        }
        _ => Vec::new(),
    }
}

fn in_slots<'c>(layout: &[ColumnId], columns: &'c [KeptColumn]) -> Vec<&'c KeptColumn> {
    let column =
        |id: &ColumnId| columns.iter().find(|column| column.id == *id).expect("a keeper knows its columns");
    layout.iter().map(column).collect()
}

/// A piece with the columns of its rows moved from one layout to another, and converted to their new types.
fn relaid(mut saved: SavedPiece, old: &[&KeptColumn], new: &[&KeptColumn]) -> SavedPiece {
    let source_of = |(slot, column): (usize, &&KeptColumn)| {
        let namesakes = new[..slot].iter().filter(|earlier| earlier.label == column.label).count();
        let by_label = || (0..old.len()).filter(|at| old[*at].label == column.label).nth(namesakes);
        old.iter().position(|kept| kept.derivation == column.derivation).or_else(by_label)
    };
    let sources = Vec::from_iter(new.iter().enumerate().map(source_of));
    let mut packer = RowBuf::default();
    for row in saved.piece.edits.iter_mut().filter_map(|edit| edit.new.as_mut()) {
        *row = relaid_row(row, &sources, new, &mut packer);
    }
    saved
}

fn relaid_row(row: &Row, sources: &[Option<usize>], columns: &[&KeptColumn], packer: &mut RowBuf) -> Row {
    let mut reader = row.reader();
    packer.pack(sources.iter().zip(columns).map(|(source, column)| {
        let value = source.map_or(Datum::Null, |slot| reader.get(slot));
        match column.kind {
            Kind::Of(ty) => convert::losslessly(value, ty).unwrap_or(value),
            _ => value,
        }
    }))
}
