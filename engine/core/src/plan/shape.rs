//! What is known about the rows at some point of a pipeline: their columns, identity and order.
//!
//! A packed row has *slots*. A column names a slot, or is deferred; a slot that no column names is
//! hidden. So renaming, dropping and sorting change only the shape, and cost nothing for a row.

use std::sync::Arc;

use tallyflow_operators::expr::{Expr, Function, Kind, Kinds};
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::value::SortKey;

use super::{INPUT, Time};
use crate::data::row::Layout;
use crate::data::{Column, Type};

#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    pub columns: Vec<Binding>,
    /// The kind of each slot.
    pub kinds: Vec<Kind>,
    /// The same, but going by inferred types too. Those may have been widened over older values, so operators must not
    /// rely on these. They are what readers are shown, and what comparisons are checked by.
    pub apparent: Vec<Kind>,
    /// What `explain` calls each slot.
    pub labels: Vec<String>,
    pub traits: Vec<Traits>,
    /// The kind of each scalar, its apparent kind, and which of the dataflow's sets has them.
    pub scalars: Vec<Kind>,
    pub apparent_scalars: Vec<Kind>,
    pub scalar_set: Option<usize>,
    /// The slots of a row's identity.
    pub identity: Vec<usize>,
    /// Whether no row is null in all of them.
    pub is_always_identified: bool,
    /// A total order: it has all of the identity.
    pub order: Vec<SortKey>,
    /// Whether the columns are all known, so that no data can add one.
    pub fixed: bool,
    /// Whether the rows are as a dataset stores them, so that `order` has yet to heed intrinsic orders.
    pub is_dataset: bool,
    /// Whether no row ever changes or goes.
    pub only_grows: bool,
    /// Whether they are a final view's, which keeps none.
    pub is_final: bool,
    /// The slot of the time, for as long as a final view has yet to wait for it.
    pub awaited: Option<Slot>,
}

/// What stays with a slot's values through renames, copies, group keys and joins.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traits {
    /// Their intrinsic order, as the function that gives what a value sorts by.
    pub order: Option<Function>,
    /// The type that they have wherever it could hold them, even if the slot's kind does not say so.
    pub usual: Option<Type>,
    /// If they are timestamps that are written as counts since 1970, the unit of those: `10^-places` seconds.
    pub epoch_places: Option<u8>,
    /// How they follow from a time that has a watermark, if they do.
    pub time: Option<Time>,
}

impl Traits {
    /// Those of a slot that has the values of both.
    pub fn or(&self, other: &Traits) -> Traits {
        Traits {
            order: self.order.clone().or(other.order.clone()),
            usual: self.usual.or(other.usual),
            epoch_places: self.epoch_places.or(other.epoch_places),
            time: None,
        }
    }
}

/// A column, and where its value comes from.
#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub name: String,
    /// A slot, or else a deferred expression over the slots and the scalars that cannot fail.
    pub value: Expr,
    /// Where evaluations of a deferred expression are put down.
    pub site: Site,
}

pub(crate) type Slot = usize;

/// How a stored row becomes the row that a reader sees.
#[derive(Clone, Debug)]
pub(crate) struct Finish {
    /// The order of the stored rows, and how many slots they have.
    pub order: Vec<SortKey>,
    pub width: usize,
    /// The cells that take the slots after those, and the scalars that they read.
    pub deferred: Vec<(Expr, Site)>,
    pub scalar_set: Option<usize>,
    pub scalar_count: usize,
    /// The slots that are kept, if there are any such cells.
    pub keep: Vec<Slot>,
    /// The finished rows.
    pub layout: Arc<Layout>,
}

impl Finish {
    /// The same, but for the columns whose stored slots are `hidden`.
    pub fn without(&self, hidden: impl Fn(Slot) -> bool) -> Arc<Finish> {
        let mut layout = Layout::clone(&self.layout);
        for at in (0..layout.slots.len()).rev() {
            let slot = if self.deferred.is_empty() { layout.slots[at] } else { self.keep[layout.slots[at]] };
            if slot < self.width && hidden(slot) {
                layout.shown[layout.slots.remove(at)] = false;
                layout.columns.remove(at);
                layout.orders.remove(at);
                layout.epoch_places.remove(at);
            }
        }
        Arc::new(Finish { layout: Arc::new(layout), ..self.clone() })
    }
}

impl Binding {
    pub fn of_slot(name: &str, slot: Slot) -> Binding {
        Binding { name: name.into(), value: Expr::Column(slot), site: INPUT }
    }

    /// `None` if it is deferred.
    pub fn slot(&self) -> Option<Slot> {
        if let Expr::Column(slot) = self.value { Some(slot) } else { None }
    }
}

impl Shape {
    pub fn width(&self) -> usize {
        self.kinds.len()
    }

    pub fn known(&self) -> Kinds<'_> {
        Kinds { columns: &self.kinds, scalars: &self.scalars }
    }

    pub fn apparently(&self) -> Kinds<'_> {
        Kinds { columns: &self.apparent, scalars: &self.apparent_scalars }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn add_slot(&mut self, label: &str, kind: Kind) -> Slot {
        self.kinds.push(kind);
        self.apparent.push(kind);
        self.labels.push(label.into());
        self.traits.push(Traits::default());
        self.width() - 1
    }

    /// Adds a slot for the values of an expression over the others.
    pub fn add_slot_for(&mut self, label: &str, expr: &Expr) -> Slot {
        let slot = self.add_slot(label, expr.kind(self.known()));
        self.apparent[slot] = expr.kind(self.apparently());
        slot
    }

    /// Adds a slot like one of another shape.
    pub fn add_slot_like(&mut self, other: &Shape, slot: Slot) -> Slot {
        let new = self.add_slot(&other.labels[slot], other.kinds[slot]);
        self.apparent[new] = other.apparent[slot];
        self.traits[new] = Traits { time: None, ..other.traits[slot].clone() };
        new
    }

    /// Makes a slot the last part of the identity, and of the order.
    pub fn identify_also_by(&mut self, slot: Slot) {
        self.identity.push(slot);
        self.order.push(SortKey::ascending(slot));
    }

    /// Adds a column at the end, or replaces the one with its name in place.
    pub fn set(&mut self, column: Binding) {
        match self.find(&column.name) {
            Some(at) => self.columns[at] = column,
            None => self.columns.push(column),
        }
    }

    /// Makes the first `len` slots the identity, and their ascending order the order.
    pub fn identify_by_first(&mut self, len: usize) {
        self.identity = (0..len).collect();
        self.order = (0..len).map(SortKey::ascending).collect();
    }

    pub fn identity_keys(&self) -> Vec<SortKey> {
        self.identity.iter().copied().map(SortKey::ascending).collect()
    }

    /// The total order that `keys` start. Ties fall to the order so far, and a slot that comes again can break none.
    pub fn ordered_by(&self, keys: &[SortKey]) -> Vec<SortKey> {
        let mut order = Vec::<SortKey>::new();
        for key in keys.iter().chain(&self.order) {
            if order.iter().all(|earlier| earlier.column != key.column) {
                order.push(*key);
            }
        }
        order
    }

    /// The slots that anything still needs, in order.
    pub fn live_slots(&self) -> Vec<Slot> {
        let read = self.columns.iter().flat_map(|column| column.value.columns());
        let mut slots: Vec<Slot> =
            read.chain(self.order.iter().map(|key| key.column)).chain(self.awaited).collect();
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    /// Renumbers everything for rows that have only the slots `kept`, which must be in order and include the live ones.
    pub fn narrow(&mut self, kept: &[Slot]) {
        let moved = |slot: Slot| kept.binary_search(&slot).expect("a live slot is kept");
        for column in &mut self.columns {
            column.value = column.value.substitute(&mut |slot| Expr::Column(moved(slot)));
        }
        self.identity.iter_mut().chain(&mut self.awaited).for_each(|slot| *slot = moved(*slot));
        self.order.iter_mut().for_each(|key| key.column = moved(key.column));
        self.kinds = kept.iter().map(|slot| self.kinds[*slot]).collect();
        self.apparent = kept.iter().map(|slot| self.apparent[*slot]).collect();
        self.labels = kept.iter().map(|slot| self.labels[*slot].clone()).collect();
        self.traits = kept.iter().map(|slot| self.traits[*slot].clone()).collect();
    }

    pub fn finish(&self) -> Arc<Finish> {
        let mut shown = self.clone();
        let (deferred, keep) = (shown.make_real(|_| true), shown.live_slots());
        if !deferred.is_empty() {
            shown.narrow(&keep);
        }
        Arc::new(Finish {
            order: self.order.clone(),
            width: self.width(),
            scalar_set: self.scalar_set.filter(|_| !deferred.is_empty()),
            deferred,
            scalar_count: self.scalars.len(),
            keep,
            layout: Arc::new(shown.layout()),
        })
    }

    /// The layout of the columns that have slots.
    fn layout(&self) -> Layout {
        let real = || self.columns.iter().filter_map(|column| Some((&column.name, column.slot()?)));
        let mut shown = vec![false; self.width()];
        real().for_each(|(_, slot)| shown[slot] = true);
        let name_of = |slot: &Slot| real().find(|(_, shown)| shown == slot).map(|(name, _)| name.clone());
        Layout {
            columns: real()
                .map(|(name, slot)| Column { name: name.clone(), ty: self.apparent[slot].type_of() })
                .collect(),
            slots: real().map(|(_, slot)| slot).collect(),
            orders: real().map(|(_, slot)| self.traits[slot].order.clone()).collect(),
            epoch_places: real().map(|(_, slot)| self.traits[slot].epoch_places).collect(),
            shown,
            identity: self.identity_keys(),
            order: self.order.clone(),
            key: self.identity.iter().map(name_of).collect(),
        }
    }

    /// Gives each deferred column that `wanted` picks a new slot, and returns what must be put in those slots.
    pub fn make_real(&mut self, wanted: impl Fn(&Binding) -> bool) -> Vec<(Expr, Site)> {
        let mut cells = Vec::new();
        for at in 0..self.columns.len() {
            if self.columns[at].slot().is_none() && wanted(&self.columns[at]) {
                let Binding { name, value, site } = self.columns[at].clone();
                self.columns[at] = Binding::of_slot(&name, self.add_slot_for(&name, &value));
                cells.push((value, site));
            }
        }
        cells
    }
}
