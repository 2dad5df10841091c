//! A dataset as the coordinator knows it: its columns so far, and where each lies in a row.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tallyflow_operators::expr::{Function, Kind};
use tallyflow_operators::table::Addressing;

use crate::extend::Language;
use crate::pipeline::{ColumnType, Schema};
use crate::plan::{Binding, Shape, Slot};
use crate::{Result, Type};

#[derive(Clone, Debug)]
pub(super) struct Dataset {
    pub schema: Schema,
    /// Whether a pipeline declared it, and did not only read it.
    pub declared: bool,
    /// The declared ones, and then the others in the order first seen.
    pub columns: IndexMap<String, Field, RandomState>,
    /// The slots that have an intrinsic order.
    orders: Vec<(Slot, Function)>,
    /// How many slots are taken. The first hold the key, or a bag's arrival.
    pub width: usize,
    pub rows: usize,
    /// How many rows have been inserted, ever.
    pub arrivals: i64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    pub slot: Slot,
    pub declared: ColumnType,
    /// The type that a source inferred, which values take if they fit it.
    pub inferred: Option<Type>,
}

impl Dataset {
    pub fn declared(schema: &Schema, language: &Language) -> Result<Dataset> {
        let width = schema.key.len().max(1);
        let mut dataset = Dataset { schema: schema.clone(), declared: true, width, ..Dataset::open_bag() };
        for (name, ty) in &schema.columns {
            dataset.add_column(name, *ty);
        }
        for (name, order) in &schema.orders {
            dataset.orders.push((dataset.columns[name].slot, language.order(order)?));
        }
        Ok(dataset)
    }

    /// One that is read but not declared.
    pub fn open_bag() -> Dataset {
        let (schema, columns, orders) = Default::default();
        Dataset { schema, declared: false, columns, orders, width: 1, rows: 0, arrivals: 0 }
    }

    pub fn add_column(&mut self, name: &str, declared: ColumnType) -> Field {
        let slot = self.key_slot(name).unwrap_or(self.width);
        self.width = self.width.max(slot + 1);
        let field = Field { slot, declared, inferred: None };
        self.columns.insert(name.into(), field);
        field
    }

    pub fn key_slot(&self, name: &str) -> Option<Slot> {
        self.schema.key.iter().position(|key| key == name)
    }

    pub fn addressing(&self) -> Addressing {
        if self.schema.key.is_empty() { Addressing::Bag } else { Addressing::Key(self.schema.key.len()) }
    }

    pub fn shape(&self) -> Shape {
        let mut shape = Shape {
            fixed: self.schema.closed,
            is_dataset: true,
            is_always_identified: true,
            ..Shape::default()
        };
        if self.schema.key.is_empty() {
            shape.add_slot("arrival", Kind::INT);
        }
        for name in &self.schema.key {
            shape.add_slot(name, Kind::ANY);
        }
        shape.identify_by_first(shape.width());
        for (name, field) in &self.columns {
            if field.slot == shape.width() {
                shape.add_slot(name, Kind::ANY);
            }
            shape.kinds[field.slot] = Kind::Of(field.declared.ty);
            shape.traits[field.slot].are_times = matches!(field.inferred, Some(Type::Date | Type::Timestamp));
            shape.columns.push(Binding::of_slot(name, field.slot));
        }
        self.orders.iter().for_each(|(slot, order)| shape.traits[*slot].order = Some(order.clone()));
        shape
    }
}
