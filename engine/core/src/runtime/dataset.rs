//! A dataset as the coordinator knows it: its columns so far, and where each lies in a row.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tallyflow_operators::expiry::Cutoff;
use tallyflow_operators::expr::{Function, Kind};
use tallyflow_operators::table::Addressing;

use super::progress::Progress;
use crate::extend::Language;
use crate::pipeline::{ColumnType, Schema, Timing};
use crate::plan::{Binding, Shape, Slot, Time};
use crate::worker::Keeping;
use crate::{Code, Column, DatasetStats, Declaration, Error, Result, Timestamp, Type};

#[derive(Clone, Debug)]
pub(super) struct Dataset {
    pub schema: Schema,
    /// Its declaration as one line, unless a pipeline only read it.
    pub declaration: Option<String>,
    /// The declared ones, and then the others in the order first seen.
    pub columns: IndexMap<String, Field, RandomState>,
    /// The slots that have an intrinsic order.
    pub orders: Vec<(Slot, Function)>,
    /// How many slots are taken. The first hold the key, or a bag's arrival.
    pub width: usize,
    /// How many rows it holds.
    pub rows: usize,
    pub progress: Progress,
    /// The version at which it was created. Another of its name may have been dropped by then.
    pub born: u64,
    /// In a one-off run, if its rows only flow through the views: whether its source has any.
    pub read_once: Option<bool>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    pub slot: Slot,
    pub declared: ColumnType,
    /// The type that a source inferred, which values take if they fit it.
    pub inferred: Option<Type>,
}

impl Field {
    /// The type of the values that it takes just as they are.
    pub fn usual_type(self) -> Type {
        self.inferred.filter(|_| self.declared.ty == Type::Any).unwrap_or(self.declared.ty)
    }
}

impl Dataset {
    pub fn declared(Declaration { schema, text, .. }: &Declaration, language: &Language) -> Result<Dataset> {
        let (declaration, width) = (Some(text.clone()), schema.key.len().max(1));
        let mut dataset = Dataset { schema: schema.clone(), declaration, width, ..Dataset::open_bag() };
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
        Dataset {
            schema,
            declaration: None,
            columns,
            orders,
            width: 1,
            rows: 0,
            progress: Progress::START,
            born: 0,
            read_once: None,
        }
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

    /// Refuses to do something to its rows, if it takes only inserts.
    pub fn require_changeable(&self, name: &str, verb: &str) -> Result<()> {
        if !self.schema.only_grows() {
            return Ok(());
        }
        let key = if self.schema.passes_rows { "keepRows: false" } else { "time" };
        Err(Error::new(
            Code::InvalidChange,
            format!("cannot {verb} `{name}`, which has `{key}` and so takes inserts only"),
        ))
    }

    pub fn keeping(&self) -> Keeping {
        if self.schema.passes_rows || self.read_once.is_some() {
            Keeping::None
        } else {
            Keeping::By(self.addressing())
        }
    }

    /// Whether rows have flowed through it that it has not kept.
    pub fn has_passed_rows(&self) -> bool {
        self.schema.passes_rows && self.progress.arrivals > 0
    }

    pub fn has_data(&self) -> bool {
        self.rows > 0 || self.has_passed_rows() || self.read_once == Some(true)
    }

    /// The slot of its time, once it has that column.
    pub fn time_slot(&self) -> Option<Slot> {
        Some(self.columns.get(&self.schema.clock.as_ref()?.field)?.slot)
    }

    /// Which rows have expired, if any can.
    #[inline]
    pub fn cutoff(&self) -> Option<Cutoff> {
        let Timing::Expiry { after } = self.schema.clock.as_ref()?.timing else { return None };
        Some(Cutoff { column: self.time_slot()?, after, greatest: self.progress.greatest })
    }

    pub fn listed_columns(&self) -> Vec<Column> {
        self.columns
            .iter()
            .map(|(name, field)| Column { name: name.clone(), ty: field.usual_type() })
            .collect()
    }

    pub fn stats(&self, name: &str, bytes: u64) -> DatasetStats {
        let Progress { watermark, late, untimed, ahead, .. } = self.progress;
        DatasetStats {
            name: name.into(),
            rows: self.rows as u64,
            bytes,
            watermark: Timestamp::from_micros(watermark),
            dropped_late: late,
            dropped_untimed: untimed,
            dropped_ahead: ahead,
        }
    }

    /// The rows, as the views see them that read it by this name.
    pub fn shape(&self, name: &str) -> Shape {
        let mut shape = Shape {
            fixed: self.schema.closed,
            is_dataset: true,
            is_always_identified: true,
            only_grows: self.schema.only_grows(),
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
        if let Some(slot) = self.schema.lateness().and(self.time_slot()) {
            shape.traits[slot].time = Some(Time { dataset: name.into(), buckets: Vec::new() });
        }
        shape
    }
}
