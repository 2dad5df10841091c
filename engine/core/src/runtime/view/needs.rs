//! What a view's readers need of it: the cells that it must store, and its indexes.

use std::time::{Duration, Instant};

use tallyflow_operators::value::SortKey;

use super::leftovers::{IndexState, LastUse, ReadIndex, StoredCells};
use super::{Recalls, View};
use crate::compile::Usage;
use crate::data::{Code, Error, Result, Value};
use crate::logical::Shape;
use crate::physical::Watched;
use crate::publish::{Match, PageRequest};

impl View {
    /// What the next plan under its name must store. What reads have needed counts only if it `is_same` definition.
    /// Over few rows, a lazy view can let in all its groups within a tick.
    pub fn usage(&self, is_same: bool, is_large: bool) -> Usage {
        let stored = self.stored.as_ref().filter(|_| is_same);
        let mut matched = self.publishers.columns();
        matched.extend(stored.iter().flat_map(|stored| &stored.columns));
        let coming_page = stored.and_then(|stored| stored.coming_page);
        Usage {
            matched: matched.into_iter().cloned().collect(),
            watched: coming_page.into_iter().fold(self.watched(), Watched::and_page),
            has_all_groups: stored.is_some_and(|stored| stored.has_all_groups)
                || (self.plan.lazy.is_some() && is_large && self.is_watched_whole()),
            stores_joins: is_same && self.recalls == Recalls::GivenUp,
            ..Usage::default()
        }
    }

    fn watched(&self) -> Watched {
        self.publishers.watched(&self.plan.shape)
    }

    /// Whether it is lazy, and a subscriber needs all its groups.
    fn is_watched_whole(&self) -> bool {
        self.publishers.matches().any(|matching| matching.group(&self.plan).is_none())
    }

    /// Notes that a reader needs all its groups, if it is lazy, and returns whether it must be built again for that.
    pub fn want_all_groups(&mut self, can_wait: bool) -> bool {
        let must_be_built = self.is_lazy() && !self.plan.has_all_groups && can_wait;
        if must_be_built || self.plan.has_all_groups {
            self.use_stored().has_all_groups = true;
        }
        must_be_built
    }

    /// Refuses a match that it can never meet.
    pub fn require_matchable(&self, matching: &Match, window: PageRequest) -> Result<()> {
        let shape = &self.plan.shape;
        // A column that may yet come is null until then, which would let a confined reader see every row.
        let is_needed = |_: &str, value: &Value| {
            shape.heading.is_fixed
                || self.has_all_data
                || (window.is_confined && matches!(value, Value::Null))
        };
        let outcome = match matching.missing(shape, is_needed) {
            Some(name) => Err(Error::unknown(Code::UnknownColumn, "column", name, shape.heading.names())),
            None => matching.require_possible(shape),
        };
        outcome.map_err(|error| error.about(format_args!("view `{}`", self.name)))
    }

    /// Notes the columns that a read matches, and returns whether it must be built again to store any.
    pub fn want_columns(&mut self, matching: &Match) -> bool {
        let deferred = Vec::from_iter(matching.0.keys().filter(|name| self.plan.defers(name)));
        let is_stored = |stored: &StoredCells| matching.0.keys().any(|name| stored.columns.contains(name));
        if !deferred.is_empty() || self.stored.as_ref().is_some_and(is_stored) {
            let columns = &mut self.use_stored().columns;
            columns.retain(|name| !deferred.contains(&name));
            columns.extend(deferred.iter().copied().cloned());
        }
        !deferred.is_empty()
    }

    /// Notes a new subscriber's page, and returns whether it must be built again, since it would then be watched too
    /// much to go on deferring its ranks.
    pub fn want_page(&mut self, matching: &Match, window: PageRequest) -> bool {
        if !self.plan.defers_ranks || self.publishers.has(matching, window, &self.plan.shape) {
            return false;
        }
        let rows = matching.most_rows(window.limit, &self.plan.shape);
        let is_too_much = !self.watched().and_page(rows).is_little(self.plan.most_rows);
        if is_too_much {
            let stored = self.use_stored();
            stored.coming_page = stored.coming_page.max(Some(rows));
        }
        is_too_much
    }

    fn use_stored(&mut self) -> &mut StoredCells {
        let last_use = LastUse::now(self.effort);
        let stored = self.stored.get_or_insert(StoredCells {
            columns: Vec::new(),
            coming_page: None,
            has_all_groups: false,
            last_use,
        });
        stored.last_use = last_use;
        stored
    }

    /// Forgets what reads have wanted and it has not come to store.
    pub fn want_only_what_is_stored(&mut self) {
        if let Some(stored) = &mut self.stored {
            stored.columns.retain(|name| !self.plan.defers(name));
            stored.has_all_groups &= self.plan.has_all_groups;
            stored.coming_page.take_if(|_| self.plan.defers_ranks);
        }
    }

    /// Why it could not be built again to store something, if that was found just now, and so holds for every waiting read.
    pub fn refusal_to_store(&self) -> Option<Error> {
        let (refusal, found) = self.refusal_to_store.as_ref()?;
        (found.elapsed() < Duration::from_secs(5)).then(|| refusal.clone())
    }

    /// Notes that a read needs an index, and returns its state.
    pub fn want_index(&mut self, slots: Vec<SortKey>) -> IndexState {
        let last_use = LastUse::now(self.effort);
        if let Some(index) = self.indexes.list.iter_mut().find(|index| index.slots == slots) {
            // One that did not fit is tried again once it has been forgotten.
            if index.state != IndexState::Unfit {
                index.last_use = last_use;
            }
            return index.state;
        }
        self.indexes.list.push(ReadIndex { slots, state: IndexState::Filling, last_use });
        IndexState::Filling
    }

    /// The indexes that its subscribers need, of rows that have this shape.
    pub fn subscribers_indexes(&self, shape: &Shape) -> Vec<Vec<SortKey>> {
        self.publishers.indexes(shape)
    }

    /// Whether anything that reads have left behind has cost more than it is worth.
    #[inline]
    pub fn has_costly_leftovers(&self) -> bool {
        self.indexes.list.iter().any(|index| index.is_costly(self.effort, self.rows))
            || self
                .stored
                .as_ref()
                .is_some_and(|stored| stored.is_costly(self.effort, self.rows, self.build_time))
            || (self.has_failing_groups() && self.demand.oldest_read().is_some())
            || !self.publishers.wasted.is_empty()
    }

    /// Forgets the indexes that `is_unwanted` picks, unless subscribers need them. Returns whether there were any.
    pub fn give_up_indexes(&mut self, is_unwanted: impl Fn(&ReadIndex) -> bool) -> bool {
        if !self.indexes.list.iter().any(&is_unwanted) {
            return false;
        }
        let needed = self.subscribers_indexes(&self.plan.shape);
        for slots in &needed {
            self.want_index(slots.clone());
        }
        let count = self.indexes.list.len();
        self.indexes.list.retain(|index| needed.contains(&index.slots) || !is_unwanted(index));
        self.indexes.list.len() < count
    }

    /// Takes what it stores for reads, if that is costly or was last used before a time, and no subscriber needs it.
    pub fn give_up_stored(&mut self, idle_before: Option<Instant>) -> Option<StoredCells> {
        let stored = self.stored.as_ref()?;
        let is_idle = Some(stored.last_use.at) <= idle_before;
        if !is_idle && !stored.is_costly(self.effort, self.rows, self.build_time) {
            return None;
        }
        let matched = self.publishers.columns();
        let needs_ranks = stored.coming_page.is_some() && !self.watched().is_little(self.plan.most_rows);
        let needs_groups = stored.has_all_groups && self.is_watched_whole();
        if needs_ranks || needs_groups || stored.columns.iter().any(|name| matched.contains(name)) {
            self.use_stored();
            return None;
        }
        self.stored.take()
    }

    /// When the least recently used of the things that reads have left behind was last used.
    pub fn oldest_use(&self) -> Option<Instant> {
        let indexes = self.indexes.list.iter().map(|index| index.last_use.at);
        indexes
            .chain(self.stored.as_ref().map(|stored| stored.last_use.at))
            .chain(self.demand.oldest_read())
            .min()
    }
}
