//! Loads a checkpoint's state into the tables and the drafts of an engine that is opening.

use tallyflow_operators::state::table::Writes;

use super::savable::parts_of;
use crate::data::{Code, Error, Name, Result};
use crate::runtime::Coordinator;
use crate::runtime::checkpointing::{Opening, Stored};
use crate::storage::chunks::ChunkReader;
use crate::storage::manifest::{Chunk, SavedMember};
use crate::worker::{Loading, Member, Owner, SavingCommand, ViewId};

/// About how many bytes of chunks the workers are given at once.
const BATCH: u64 = 1 << 17;

/// Each body that can be the base of the next checkpoint by so many workers, with its number of blocks.
fn bases(stored: &Stored, workers: usize) -> Vec<(Member, usize)> {
    let is_base = |saved: &&SavedMember| {
        stored.is_in_checkpoint && stored.workers == workers && !saved.stale.is_empty()
    };
    stored.members.iter().filter(is_base).map(|saved| (saved.member, saved.stale.len())).collect()
}

fn chunks_of(stored: &Stored) -> impl Iterator<Item = (Member, &Chunk)> {
    stored.members.iter().flat_map(|saved| saved.chunks.iter().map(|chunk| (saved.member, chunk)))
}

impl Coordinator {
    /// Gives a dataset the rows that a checkpoint has.
    pub(super) fn load_table(
        &mut self,
        name: &Name,
        stored: &Stored,
        checkpoint: u64,
        reader: &mut ChunkReader,
    ) -> Result<()> {
        let owner = Owner::Table(name.clone());
        let rows: usize = stored.members.iter().map(|saved| saved.rows).sum();
        self.workers.save(SavingCommand::Prepare(name.clone(), rows / self.workers.size()))?;
        let mut chunks = chunks_of(stored);
        while self.load_batch(&owner, stored, &mut chunks, reader)? {}
        self.replay(name, Writes::default(), self.catalog.datasets[name].progress)?;
        self.workers
            .save(SavingCommand::Loaded(owner, checkpoint, bases(stored, self.workers.size())))
            .map(drop)
    }

    /// Loads the parts of a new draft that have been saved. Returns false if it has had to give the draft up, or to
    /// start it again without a cache that is damaged.
    pub(in crate::runtime) fn load_draft(&mut self, id: ViewId) -> Result<bool> {
        let Some(mut opening) = self.opening.take() else { return Ok(true) };
        let outcome = self.load_parts(id, &mut opening);
        self.opening = Some(opening);
        match outcome? {
            Outcome::Loaded => return Ok(true),
            Outcome::TooLarge => self.give_up_draft(id, None)?,
            Outcome::Unusable => self.restart_draft(id)?,
        }
        Ok(false)
    }

    fn load_parts(
        &mut self,
        id: ViewId,
        Opening { checkpoint, reader, states }: &mut Opening,
    ) -> Result<Outcome> {
        let mut revisions = self.builds.pending.values().map(|build| &build.revision);
        let planned = revisions.find_map(|revision| {
            Some((revision, revision.views.iter().find(|(_, plan)| plan.fingerprint == id)?))
        });
        let (revision, (view, plan)) = planned.expect("a build has planned it");
        let view = view.name.value.clone();
        let starts =
            revision.handovers.get(&*view).map(|handover| handover.starts.clone()).unwrap_or_default();
        for (owner, part) in Vec::from_iter(parts_of(plan)) {
            let Some(stored) = states.get(&part.name) else { continue };
            if !self.workers.survey(&(owner.clone(), Member::Failures), 0)?.is_empty {
                continue;
            }
            match self.load_part(&owner, stored, reader) {
                Ok(true) => {}
                Ok(false) => return Ok(Outcome::TooLarge),
                Err(error) if part.name.is_cache() => {
                    // What a damaged file's error goes on to advise is not needed here.
                    let cause = error.message().split("; ").next().unwrap_or_default();
                    self.warnings.tell(&format!(
                        "view `{view}` is built again, since its cache cannot be used: {cause}"
                    ));
                    states.remove(&part.name);
                    return Ok(Outcome::Unusable);
                }
                Err(error) => return Err(error.about(format_args!("view `{view}`"))),
            }
            if let Some((_, start)) = starts.iter().find(|(_, start)| start.owner == owner) {
                self.workers.save(SavingCommand::Resume(owner.clone(), start.after.clone()))?;
            }
            let bases = bases(stored, self.workers.size());
            self.workers.save(SavingCommand::Loaded(owner, *checkpoint, bases))?;
        }
        Ok(Outcome::Loaded)
    }

    /// Returns whether it has had room.
    fn load_part(&mut self, owner: &Owner, stored: &Stored, reader: &mut ChunkReader) -> Result<bool> {
        let mut chunks = chunks_of(stored);
        while self.load_batch(owner, stored, &mut chunks, reader)? {
            if self.is_too_full_to_build()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives the workers the next few chunks, and returns whether there were any.
    fn load_batch<'c>(
        &mut self,
        owner: &Owner,
        stored: &Stored,
        chunks: &mut impl Iterator<Item = (Member, &'c Chunk)>,
        reader: &mut ChunkReader,
    ) -> Result<bool> {
        let mut loading =
            Loading { pieces: Vec::new(), workers: stored.workers, is_foreign: stored.is_foreign };
        let mut bytes = 0;
        while bytes < BATCH
            && let Some((member, chunk)) = chunks.next()
        {
            bytes += chunk.len;
            loading.pieces.push(reader.read(member, chunk)?);
        }
        if loading.pieces.is_empty() {
            return Ok(false);
        }
        match self.workers.load(owner, loading)?.refusals.first() {
            Some((_, refusal)) => {
                Err(Error::new(Code::Storage, format!("its saved state cannot be loaded: {refusal}")))
            }
            None => Ok(true),
        }
    }
}

enum Outcome {
    Loaded,
    TooLarge,
    Unusable,
}
