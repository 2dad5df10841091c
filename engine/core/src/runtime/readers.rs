//! The views that read one dataset or view, and among them those that a write can find by key.

use std::collections::{BTreeMap, HashMap};

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use tallyflow_operators::value::Key;

use crate::data::Name;
use crate::logical::{Route, Slot};

/// With fewer views than this to find, it is quicker to wake them all than to ask the workers which keys have changed.
const FEWEST_ROUTED: usize = 4;

type ViewNames = IndexSet<Name, RandomState>;

#[derive(Default)]
pub(super) struct Readers {
    /// The views that every change concerns.
    plain: ViewNames,
    /// The views that only a change to certain keys concerns.
    routed: ViewNames,
    /// The routed views, by the slots and the keys of their routes. No map or set in it is empty.
    by_key: BTreeMap<Slot, HashMap<Key, ViewNames, RandomState>>,
}

impl Readers {
    pub fn all(&self) -> impl Iterator<Item = &Name> {
        self.plain.iter().chain(&self.routed)
    }

    pub fn len(&self) -> usize {
        self.plain.len() + self.routed.len()
    }

    /// Adds a view, which reads only by its `routes` if it has any.
    pub fn add(&mut self, view: &Name, routes: Option<Vec<&Route>>) {
        let Some(routes) = routes else {
            self.plain.insert(view.clone());
            return;
        };
        self.routed.insert(view.clone());
        for Route { slot, keys } in routes {
            for key in keys {
                let by_key = self.by_key.entry(*slot).or_default();
                by_key.entry(key.clone()).or_default().insert(view.clone());
            }
        }
    }

    /// Removes a view, given the routes that it was added with.
    pub fn remove(&mut self, view: &Name, routes: Option<Vec<&Route>>) {
        self.plain.swap_remove(view);
        self.routed.swap_remove(view);
        for Route { slot, keys } in routes.into_iter().flatten() {
            let Some(by_key) = self.by_key.get_mut(slot) else { continue };
            for key in keys {
                if let Some(views) = by_key.get_mut(key) {
                    views.swap_remove(view);
                    if views.is_empty() {
                        by_key.remove(key);
                    }
                }
            }
            if by_key.is_empty() {
                self.by_key.remove(slot);
            }
        }
    }

    /// The slots by whose keys a write should find its views: none, unless that is worth it.
    pub fn routed_slots(&self) -> Vec<Slot> {
        if self.routed.len() < FEWEST_ROUTED { Vec::new() } else { self.by_key.keys().copied().collect() }
    }

    /// The views that a write concerns, with repeats, given every key that its rows had or have in those slots.
    pub fn concerned_by<'r>(&'r self, touched: &'r [(Slot, Key)]) -> impl Iterator<Item = &'r Name> {
        let found = touched.iter().filter_map(|(slot, key)| self.by_key.get(slot)?.get(key));
        self.plain.iter().chain(found.flatten())
    }
}
