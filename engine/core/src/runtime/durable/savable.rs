//! Which state a checkpoint saves, and under what names.

use std::collections::HashSet;

use indexmap::IndexMap;

use crate::data::{Limits, Program};
use crate::front::document::Definition;
use crate::front::language::Language;
use crate::physical::Plan;
use crate::runtime::checkpointing::Listed;
use crate::runtime::{Coordinator, random};
use crate::storage::manifest::{Maker, SavedName};
use crate::worker::{Member, Owner};

/// The parts of a plan that could be saved, each after those that it reads.
pub(super) fn parts_of(plan: &Plan) -> impl Iterator<Item = (Owner, Listed)> {
    let parts =
        plan.dataflow.parts.iter().map(|part| (part, Owner::Segment(part.id), SavedName::Segment(part.id)));
    let tail = (&plan.dataflow.tail, Owner::Tail(plan.fingerprint), SavedName::Tail(plan.fingerprint));
    parts.chain([tail]).filter_map(|(part, owner, name)| {
        let mut members = Member::all_of(&part.segment)?;
        let name = part.segment.reservoir().map_or(name, SavedName::Reservoir);
        if let SavedName::Tail(_) = name {
            members.push(Member::Rows);
        }
        part.segment.can_be_saved().then_some((owner, Listed { name, members }))
    })
}

/// Works out what is saving, which may take reading all of the program.
pub(super) fn maker_of(
    program: &Program,
    language: &Language,
    workers: usize,
) -> impl FnOnce() -> Maker + Send + use<> {
    let Limits { row_bytes, stage_rows, .. } = language.limits;
    let (program, version) = (program.clone(), language.functions_version.clone().unwrap_or_default());
    move || {
        // A program that cannot be read is taken to be like no other.
        let build = program.build().map_or_else(|_| random().to_string(), str::to_owned);
        Maker { build: format!("{build} {row_bytes} {stage_rows} {version}"), workers }
    }
}

impl Coordinator {
    /// Every table and reservoir that can be saved, and if asked, every cache too.
    pub(super) fn list_savable(&self, with_caches: bool) -> IndexMap<Owner, Listed> {
        let mut listed = IndexMap::new();
        for (name, _) in self.catalog.datasets.iter().filter(|(_, dataset)| dataset.keeps_rows()) {
            listed.insert(
                Owner::Table(name.clone()),
                Listed { name: SavedName::Table(name.clone()), members: vec![Member::Rows] },
            );
        }
        let mut names = HashSet::new();
        let mut uncached = HashSet::new();
        for at in self.catalog.downstream(&Vec::from_iter(self.catalog.datasets.keys().cloned()), &[]) {
            let view = &self.catalog.views[at];
            if view.definition.is_transient {
                continue;
            }
            let is_lost = view.outflow.is_some() && view.error_count() > 0;
            let has_cache =
                self.note_cache(&view.definition, &view.plan, &mut uncached) && with_caches && !is_lost;
            for (owner, part) in parts_of(&view.plan).filter(|_| view.suspension.is_none()) {
                if (has_cache || !part.name.is_cache()) && names.insert(part.name.clone()) {
                    listed.insert(owner, part);
                }
            }
        }
        listed
    }

    /// Whether a view's state would be the same if it were built again at the next opening, given the views so far for
    /// whose readers that is not so. It adds the view to those if need be.
    pub(super) fn note_cache(&self, view: &Definition, plan: &Plan, uncached: &mut HashSet<String>) -> bool {
        let is_uncertain = |text: &str| self.language.may_call_unversioned_code(text);
        let reads_uncertain = view.inputs().into_iter().any(|input| {
            let declaration =
                self.catalog.datasets.get(&*input.value).and_then(|dataset| dataset.declaration.as_deref());
            uncached.contains(&input.value) || declaration.is_some_and(is_uncertain)
        });
        // A reservoir that is not saved starts empty, and so must all that reads it.
        let has_cache = !reads_uncertain
            && !is_uncertain(&view.text)
            && plan.reservoirs.iter().all(|reservoir| reservoir.can_be_saved);
        // A lazy view starts with no groups.
        if !has_cache || plan.lazy.is_some() {
            uncached.insert(view.name.value.clone());
        }
        has_cache
    }
}
