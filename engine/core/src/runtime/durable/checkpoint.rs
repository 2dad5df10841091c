//! Takes a checkpoint, and starts the journal anew from it. Commits go on meanwhile.
//!
//! 1. The blocks that have changed of each body are scanned in slices, and written with the changes that follow.
//! 2. At the *cut*, all of those are as of one version. The new journal starts with all else that the engine has then.
//! 3. It gets the groups that the old journal has gained since, as they are, and takes that one's place.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use tallyflow_operators::ops::operator::Section;

use super::retention::Retention;
use super::savable::maker_of;
use crate::data::{Code, Error, Result};
use crate::runtime::Coordinator;
use crate::runtime::checkpointing::{Body, Checkpoint, Listed};
use crate::runtime::pace::Pace;
use crate::runtime::tasks::Task;
use crate::storage::manifest::{SavedMember, SavedName};
use crate::storage::record::Record;
use crate::storage::scribe::{Draft, Scribe};
use crate::storage::store::Store;
use crate::worker::{HAS_GONE, Owner, Saved, SavingCommand, StateId};

/// So many bytes are written within a few milliseconds, and so need neither slices nor a thread.
const SMALL: u64 = 2 << 20;

/// The most slices that may wait to be written.
const MOST_WAITING: usize = 4;

/// About how many rows a block has, and the most blocks that a body has.
const BLOCK: usize = 8_192;
const MOST_BLOCKS: usize = 4_096;

/// A slice goes on from one small body to the next for about this long.
const PATIENCE: Duration = Duration::from_millis(2);

const IS_UNDER_WAY: &str = "a checkpoint is under way";

impl Coordinator {
    /// Starts a checkpoint if one is due.
    pub(crate) fn compact(&mut self) {
        let rows = self.catalog.datasets.iter().map(|(name, dataset)| (name.clone(), dataset.rows));
        let is_due = |store: &Store| store.is_due(self.workers.memory(), rows);
        if self.checkpoint.is_some() || !self.store.as_ref().is_some_and(is_due) {
            return;
        }
        let is_small = self.workers.memory() as u64 <= SMALL && self.store().journal.base() <= SMALL;
        if self.start_checkpoint(self.has_thread && !is_small)
            && self.most_in_slice.is_none()
            && (is_small || !self.has_thread)
        {
            // If this fails the engine has stopped, which the next job is told.
            _ = self.finish_task(&Task::Checkpoint);
        }
    }

    /// Takes a last checkpoint, if one is due as the engine stops. Nothing is lost if that fails.
    pub(crate) fn close(&mut self) {
        self.most_in_slice = None;
        if self.checkpoint.is_some() {
            _ = self.finish_task(&Task::Checkpoint);
        }
        if self.store.as_ref().is_some_and(Store::is_due_at_stop) && self.start_checkpoint(self.has_thread) {
            _ = self.finish_task(&Task::Checkpoint);
        }
    }

    fn store(&mut self) -> &mut Store {
        self.store.as_mut().expect("only a durable engine takes checkpoints")
    }

    /// Returns whether it has started.
    fn start_checkpoint(&mut self, wants_thread: bool) -> bool {
        if self.failure.is_some() {
            return false;
        }
        let (memory, store) = (self.workers.memory(), self.store());
        store.prepare_to_retry(memory);
        store.last_number += 1;
        let scribe = match Scribe::new(&store.folder, store.last_number, wants_thread) {
            Ok(scribe) => scribe,
            Err(error) => {
                // If this fails the engine has stopped, which the next job is told.
                _ = self.give_up_checkpoint(error);
                return false;
            }
        };
        let debts = std::mem::take(&mut store.debts);
        let mut checkpoint = Checkpoint {
            number: store.last_number,
            scribe,
            pace: Pace::default(),
            kept_files: if debts.has_dropped_data {
                Vec::new()
            } else {
                store.manifest.files_worth_keeping()
            },
            listed: IndexMap::new(),
            to_begin: Vec::new(),
            bodies: HashMap::new(),
            is_scanning: false,
            left_out: HashSet::new(),
            debts,
            copied: None,
        };
        checkpoint.list(self.list_savable(true));
        self.checkpoint = Some(checkpoint);
        self.tasks.add(Task::Checkpoint);
        true
    }

    /// Does a slice of the checkpoint, and returns whether that has ended.
    pub(in crate::runtime) fn checkpoint_slice(&mut self) -> Result<bool> {
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(true) };
        let outcome = if checkpoint.scribe.has_failed() {
            checkpoint.scribe.take().map(drop)
        } else if checkpoint.copied.is_some() {
            if checkpoint.scribe.has_at_most(0) { self.catch_up() } else { Ok(()) }
        } else if checkpoint.scribe.has_at_most(MOST_WAITING) {
            self.save_more()
        } else {
            Ok(())
        };
        if let Err(error) = outcome {
            self.give_up_checkpoint(error)?;
        }
        Ok(self.checkpoint.is_none())
    }

    fn save_more(&mut self) -> Result<()> {
        let start = Instant::now();
        loop {
            let checkpoint = self.checkpoint.as_mut().expect(IS_UNDER_WAY);
            if checkpoint.is_scanning {
                self.scan_slice()?;
            } else if let Some(state) = checkpoint.to_begin.pop() {
                self.begin_body(state)?;
            } else {
                // Any cache that has come since it began is left for the next.
                let needed = self.list_savable(false);
                if !self.checkpoint.as_mut().expect(IS_UNDER_WAY).list(needed) {
                    return self.cut();
                }
            }
            let is_scanning = self.checkpoint.as_ref().expect(IS_UNDER_WAY).is_scanning;
            if start.elapsed() > PATIENCE || (is_scanning && self.most_in_slice.is_some()) {
                return Ok(());
            }
        }
    }

    /// Works out which blocks of a member's body must be saved, if it has one, and starts on those.
    fn begin_body(&mut self, state: StateId) -> Result<()> {
        let manifest = &self.store.as_ref().expect("it is durable").manifest;
        let checkpoint = self.checkpoint.as_mut().expect(IS_UNDER_WAY);
        if checkpoint.left_out.contains(&state.0) {
            return Ok(());
        }
        let survey = self.workers.survey(&state, manifest.number)?;
        if survey.is_unwanted {
            checkpoint.left_out.insert(state.0);
            return Ok(());
        }
        let Some(rows) = survey.rows else { return Ok(()) };

        let blocks = (rows / BLOCK).next_power_of_two().min(MOST_BLOCKS);
        let is_about_right = |old: &&SavedMember| {
            (blocks / 2..=blocks * 2).contains(&old.stale.len()) && (rows > 0 || old.stale.len() == 1)
        };
        let old = manifest.member(&checkpoint.listed[&state.0].name, state.1).filter(is_about_right);
        let mut wanted = vec![true; blocks];
        let mut kept = Vec::new();
        if let Some((old, changed)) =
            old.zip(survey.changed).filter(|(old, changed)| old.stale.len() == changed.len())
        {
            wanted =
                changed.iter().zip(&old.stale).map(|(is_changed, is_stale)| is_changed | is_stale).collect();
            for chunk in old.body() {
                wanted[chunk.block] |= !checkpoint.kept_files.contains(&chunk.file);
            }
            kept.extend(old.body().filter(|chunk| !wanted[chunk.block]).cloned());
        }
        checkpoint.is_scanning = wanted.contains(&true);
        checkpoint.bodies.insert(state.clone(), Body { rows, kept });
        self.workers.save(SavingCommand::Begin(state, checkpoint.number, wanted)).map(drop)
    }

    fn scan_slice(&mut self) -> Result<()> {
        let rows = self.slice_rows(self.checkpoint.as_ref().expect(IS_UNDER_WAY).pace);
        let start = Instant::now();
        let saved = self.workers.save(SavingCommand::Slice(rows))?;
        let checkpoint = self.checkpoint.as_mut().expect(IS_UNDER_WAY);
        checkpoint.is_scanning = saved.has_more;
        // The last slice of a body may have had few rows, and so says nothing of the next body's.
        if saved.has_more {
            checkpoint.pace.follow(start.elapsed());
        }
        checkpoint.write(saved)
    }

    /// Takes the last changes and the lists, and has the new journal start with all that the engine has now.
    fn cut(&mut self) -> Result<()> {
        self.sync()?;
        if let Some(view) = self
            .catalog
            .views
            .values()
            .find(|view| view.suspension.is_some() && self.catalog.has_lost_rows(view))
        {
            let message = format!("view `{}` is suspended, and needs the journal as it is", view.name);
            return Err(Error::new(Code::MemoryLimit, message));
        }
        let states = self.end_bodies()?;
        let (before, after) = (self.records_of_datasets(), self.records_of_views());
        let starts = self.starts_of_reservoirs();
        let retention = Retention::of(&self.catalog);

        let workers = self.workers.size();
        let store = self.store.as_mut().expect("it is durable");
        let maker = maker_of(&store.program, &self.language, workers);
        let (old, old_files) = (store.journal.records(), store.manifest.files.clone());
        let checkpoint = self.checkpoint.as_mut().expect(IS_UNDER_WAY);
        checkpoint.copied = Some(old.len());
        checkpoint.scribe.give(move |draft| {
            draft.state.sync(&draft.folder)?;
            list_states(draft, states);
            let sizes = old_files.into_iter().chain(draft.state.size()).chain(draft.cache.size());
            let in_use = draft.manifest.bytes_in_use();
            draft.manifest.files = sizes.filter(|(file, _)| in_use.contains_key(file)).collect();

            let maker = maker();
            let files = draft.manifest.files.clone().into_iter().collect();
            draft.journal.append_all(before);
            draft.journal.append(&Record::Checkpoint {
                number: draft.manifest.number,
                maker: maker.clone(),
                files,
            });
            for (reservoir, after) in starts {
                draft.journal.append(&Record::Start { reservoir, after, maker: maker.clone() });
            }
            for (name, members) in &draft.manifest.states {
                draft.journal.append(&Record::Saved { name: name.clone(), members: members.clone() });
            }
            retention.copy(&old, draft)?;
            draft.journal.append_all(after);
            draft.journal.complete()
        });
        Ok(())
    }

    /// Ends the saving of every body. Returns the states that are whole, with the chunks that they keep from before.
    fn end_bodies(&mut self) -> Result<Vec<(Owner, SavedName, Vec<SavedMember>)>> {
        let mut present = self.list_savable(true);
        let checkpoint = self.checkpoint.as_mut().expect(IS_UNDER_WAY);
        present
            .retain(|owner, _| checkpoint.listed.contains_key(owner) && !checkpoint.left_out.contains(owner));
        let members = present
            .iter()
            .flat_map(|(owner, listed)| listed.members.iter().map(|member| (owner.clone(), *member)));
        let saved = self.workers.save(SavingCommand::End(checkpoint.number, members.collect()))?;
        checkpoint.listed.retain(|owner, _| present.contains_key(owner));
        checkpoint.write(saved)?;

        let mut states = Vec::new();
        for (owner, Listed { name, members }) in
            present.into_iter().filter(|(owner, _)| !checkpoint.left_out.contains(owner))
        {
            let mut saved = Vec::new();
            for member in members {
                let state = (owner.clone(), member);
                let Body { rows, kept } =
                    checkpoint.bodies.remove(&state).unwrap_or(Body { rows: 0, kept: Vec::new() });
                let stale = self.workers.survey(&state, checkpoint.number)?.changed.unwrap_or_default();
                saved.push(SavedMember { member, rows, stale, chunks: kept });
            }
            states.push((owner, name, saved));
        }
        Ok(states)
    }

    /// Gives the new journal what the old one has gained. If that is little, the new one then takes its place.
    fn catch_up(&mut self) -> Result<()> {
        self.sync()?;
        let store = self.store.as_mut().expect("it is durable");
        let checkpoint = self.checkpoint.as_mut().expect(IS_UNDER_WAY);
        let old = store.journal.records();
        let offset = checkpoint.copied.replace(old.len()).expect("it has been cut");
        if old.len() - offset > SMALL {
            checkpoint.scribe.give(move |draft| draft.journal.copy_groups(&old, offset));
            return Ok(());
        }
        let Draft { mut journal, manifest, .. } = checkpoint.scribe.take()?;
        journal.copy_groups(&old, offset)?;
        journal.seal()?;
        drop(old);
        self.checkpoint = None;
        store.adopt(journal, manifest, self.has_thread).map_err(|error| self.stop(error))
    }

    /// Ends a checkpoint that has failed. The engine stops, unless the old journal is as good as ever.
    fn give_up_checkpoint(&mut self, error: Error) -> Result<()> {
        let debts = self.checkpoint.take().map(|checkpoint| checkpoint.debts);
        let Some(store) = &mut self.store else { return Err(error) };
        store.abandon_checkpoint(debts.unwrap_or_default());
        if !store.folder.has_journal() {
            return Err(self.stop(error));
        }
        self.workers.save(SavingCommand::End(0, Vec::new()))?;
        // What has been built again in the middle of one is simply saved by the next.
        if error.code() != Code::Cancelled {
            let memory = self.workers.memory();
            if self.store().note_failure(&error, memory) {
                self.warnings.tell(&format!(
                    "a checkpoint has failed, and will be tried again; nothing is lost: {error}"
                ));
            }
            let retry = self.store().retry.as_ref().expect("it has just failed").at;
            self.review_at(retry);
        }
        Ok(())
    }
}

impl Checkpoint {
    /// Adds those of some owners that it does not have yet, and returns whether there were any.
    fn list(&mut self, owners: IndexMap<Owner, Listed>) -> bool {
        let count = self.listed.len();
        for (owner, listed) in owners.into_iter().rev() {
            if !self.listed.contains_key(&owner) {
                self.to_begin.extend(listed.members.iter().rev().map(|member| (owner.clone(), *member)));
                self.listed.insert(owner, listed);
            }
        }
        self.listed.len() > count
    }

    /// Has the scribe write what the workers have saved. A cache that they refuse is left out.
    fn write(&mut self, Saved { mut pieces, refusals, .. }: Saved) -> Result<()> {
        for (owner, refusal) in refusals {
            if self.listed[&owner].name.is_cache() {
                self.left_out.insert(owner);
            } else {
                let code = if refusal == HAS_GONE { Code::Cancelled } else { Code::Storage };
                return Err(Error::new(code, format!("a stream's state cannot be saved: {refusal}")));
            }
        }
        pieces.retain(|(owner, _)| self.listed.contains_key(owner) && !self.left_out.contains(owner));
        let are_caches = Vec::from_iter(pieces.iter().map(|(owner, _)| self.listed[owner].name.is_cache()));
        self.scribe.give(move |draft| {
            for ((owner, saved), is_cache) in pieces.into_iter().zip(are_caches) {
                let writer = if is_cache { &mut draft.cache } else { &mut draft.state };
                let chunk = writer.write(&draft.folder, &saved)?;
                draft.chunks.entry((owner, saved.member)).or_default().push(chunk);
            }
            Ok(())
        });
        Ok(())
    }
}

/// Gives a draft's manifest its states, with the chunks that have been written of each.
fn list_states(draft: &mut Draft, states: Vec<(Owner, SavedName, Vec<SavedMember>)>) {
    for (owner, name, mut members) in states {
        for saved in &mut members {
            saved.chunks.extend(draft.chunks.remove(&(owner.clone(), saved.member)).unwrap_or_default());
            // The sort is stable, so the changes stay in order, whatever their ports.
            saved.chunks.sort_by_key(|chunk| (chunk.section.min(Section::Changes(0)), chunk.block));
        }
        draft.manifest.states.insert(name, members);
    }
}
