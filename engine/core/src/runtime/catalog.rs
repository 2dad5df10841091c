//! The installed datasets and views, and which reads which.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::dataset::Dataset;
use super::view::{Input, View};
use crate::error::quoted_list;
use crate::pipeline::Definition;
use crate::plan::{Name, Plan};
use crate::worker::Team;
use crate::{Code, Error, Result};

#[derive(Default)]
pub(super) struct Catalog {
    pub datasets: IndexMap<Name, Dataset, RandomState>,
    pub views: IndexMap<Name, View, RandomState>,
    /// The views that read each dataset or view. No list is empty.
    readers: HashMap<Name, Vec<Name>, RandomState>,
}

impl Catalog {
    pub fn find_view(&self, name: &str) -> Result<usize> {
        let known = self.views.keys().map(|name| &**name);
        self.views.get_index_of(name).ok_or_else(|| Error::unknown(Code::UnknownView, "view", name, known))
    }

    /// Adds a view or replaces it, to be built in the next tick. Its input must be in place.
    pub fn put_view(&mut self, definition: Arc<Definition>, plan: Plan, team: &mut Team) -> Result<Name> {
        let (name, from) = (Name::from(&*definition.name.value), Name::from(&*definition.from.value));
        let depth = self.views.get(&from).map_or(0, |input| input.depth + 1);
        let mut view = View::new(name.clone(), definition, plan, depth);
        if let Some(old) = self.views.get_mut(&name) {
            view.succeed(old, team)?;
            let old = Arc::clone(&old.definition);
            self.unlink(&old);
        }
        self.readers.entry(from).or_default().push(name.clone());
        self.views.insert(name.clone(), view);
        Ok(name)
    }

    pub fn remove_view(&mut self, name: &str) -> Result<Name> {
        let at = self.find_view(name)?;
        if let Some(readers) = self.readers.get(name) {
            let message = format!(
                "view `{name}` is read by {}, which must be dropped first",
                quoted_list(readers, "and")
            );
            return Err(Error::new(Code::InUse, message));
        }
        let (name, view) = self.views.shift_remove_index(at).expect("it was just found");
        self.unlink(&view.definition);
        Ok(name)
    }

    fn unlink(&mut self, view: &Definition) {
        let readers = self.readers.get_mut(&*view.from.value).expect("a view is among its input's readers");
        readers.retain(|reader| **reader != view.name.value);
        if readers.is_empty() {
            self.readers.remove(&*view.from.value);
        }
    }

    pub fn remove_unused_datasets(&mut self) -> Vec<Name> {
        let unused = |name: &Name, dataset: &mut Dataset| {
            !dataset.declared && dataset.arrivals == 0 && !self.readers.contains_key(name)
        };
        self.datasets.extract_if(.., unused).map(|(name, _)| name).collect()
    }

    /// The positions of `views` and of every view that depends on them or on `datasets`, each after its input.
    pub fn downstream(&self, datasets: &[Name], views: &[Name]) -> Vec<usize> {
        let readers = |name: &Name| self.readers.get(name).into_iter().flatten();
        let position = |name: &Name| self.views.get_index_of(name);
        let mut found: Vec<usize> =
            datasets.iter().flat_map(readers).chain(views).filter_map(position).collect();
        let mut seen = std::collections::HashSet::<usize, RandomState>::default();
        let mut next = 0;
        while let Some(&at) = found.get(next) {
            let mut readers = readers(&self.views[at].name).peekable();
            if readers.peek().is_some() && seen.insert(at) {
                found.extend(readers.filter_map(position));
            }
            next += 1;
        }
        found.sort_unstable_by_key(|at| (self.views[*at].depth, *at));
        found.dedup();
        found
    }

    /// What a view needs to know of what it reads, once that is up to date.
    pub fn input_of(&self, view: usize) -> Input {
        let from = &*self.views[view].definition.from.value;
        match self.datasets.get(from) {
            Some(dataset) => Input { has_data: dataset.rows > 0, has_stand_ins: false, failed: None },
            None => self.views[from].as_input(),
        }
    }
}
