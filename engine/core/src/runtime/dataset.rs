//! A dataset as the coordinator knows it: its columns so far, and where each lies in a row.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tallyflow_operators::expr::{Function, Kind};
use tallyflow_operators::state::expiry::Cutoff;
use tallyflow_operators::state::table::Addressing;
use tallyflow_operators::value::SortKey;

use super::progress::Progress;
use crate::data::{
    CLOCK, Code, Column, DatasetStats, Error, Inferred, Limits, Result, Spread, Timestamp, Type,
};
use crate::front::document::{ColumnType, Schema, Timing, label_order};
use crate::front::document::{Declaration, Pipeline};
use crate::front::language::Language;
use crate::logical::{Holder, Shape, Slot, SqlType, Time};
use crate::worker::Keeping;

#[derive(Clone, Debug)]
pub(crate) struct Dataset {
    pub schema: Schema,
    /// Its declaration as one line, unless a pipeline only read it.
    pub declaration: Option<String>,
    /// The declared columns, and then the others in the order first seen.
    pub columns: IndexMap<String, DatasetColumn, RandomState>,
    /// The columns that are declared with an intrinsic order.
    pub orders: Vec<(String, Function)>,
    /// How often its rows have been converted to other types since the engine started.
    pub generation: u64,
    /// The columns that a source has given a list of labels to sort by.
    pub labels: BTreeMap<String, Vec<String>>,
    /// The slot of its time. Once it has one that never moves, since expiry finds old rows by it.
    time_slot: Option<Slot>,
    /// How many slots are taken. The first hold the key, or a bag's arrival.
    pub width: usize,
    /// How many rows it holds.
    pub rows: usize,
    /// The memory that those take.
    pub bytes: usize,
    /// If they expire, the earliest time that any has.
    pub earliest: i64,
    /// If it has a watermark, the time before which earlier declarations have had rows expire.
    pub expired_before: i64,
    pub progress: Progress,
    /// The version at which it was created. Another of its name may have been dropped by then.
    pub born: u64,
    /// Whether it had rows when the engine was opened.
    pub had_rows_before: bool,
    /// In a one-off run, if its rows only flow through the views: whether its source has any.
    pub read_once: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DatasetColumn {
    pub slot: Slot,
    pub declared: ColumnType,
    pub inferred: Option<Inferred>,
}

impl DatasetColumn {
    /// The type of the values that it takes just as they are.
    pub fn usual_type(self) -> Type {
        self.inferred.map_or(self.declared.ty, |inferred| inferred.ty)
    }

    /// The kind that all its values have, or have been widened to.
    pub fn apparent_kind(self) -> Kind {
        match self.inferred.map(|inferred| inferred.spread) {
            None => self.declared.kind(),
            Some(Spread::None) => Kind::Of(self.usual_type()),
            Some(Spread::Numbers) => Kind::Number,
            Some(Spread::Mixed) => Kind::ANY,
        }
    }

    /// The type that a listing shows. Text stays text among other values, so that later rows are still read as text.
    fn listed_type(self) -> Type {
        if self.usual_type() == Type::Text { Type::Text } else { self.apparent_kind().type_of() }
    }
}

impl Dataset {
    pub fn declared(Declaration { schema, text, .. }: &Declaration, language: &Language) -> Result<Dataset> {
        let declaration = Some(text.clone());
        let width = schema.key.len().max(1);
        let mut dataset = Dataset { schema: schema.clone(), declaration, width, ..Dataset::open_bag() };
        for (name, ty) in &schema.columns {
            dataset.add_column(name, *ty);
        }
        dataset.orders = orders_of(schema, language)?;
        Ok(dataset)
    }

    /// Whether another schema would be taken up in place, and not start it afresh.
    pub fn is_redeclared_by(&self, schema: &Schema) -> bool {
        let has_producers_to_keep = self.schema.clock.is_some()
            && self.schema.has_columns_of(schema)
            && self.schema.fixed_difference(schema).is_none();
        self.schema != *schema
            && (self.has_data() || self.progress.watermark > i64::MIN || has_producers_to_keep)
    }

    /// The same rows under another declaration. Each column keeps its slot, so only one whose type differs need be
    /// converted. If it is closed, it loses those that it does not declare.
    pub fn redeclared(
        &self,
        Declaration { schema, text, .. }: &Declaration,
        language: &Language,
    ) -> Result<Dataset> {
        let mut dataset = Dataset {
            schema: schema.clone(),
            declaration: Some(text.clone()),
            columns: IndexMap::default(),
            orders: orders_of(schema, language)?,
            expired_before: if self.has_final_rows() { self.whole_from() } else { i64::MIN },
            time_slot: self.time_slot.filter(|_| {
                self.schema.clock.as_ref().map(|clock| &clock.field)
                    == schema.clock.as_ref().map(|clock| &clock.field)
            }),
            ..self.clone()
        };
        let mut unused = self.width..;
        for (name, declared) in &schema.columns {
            let old = self.columns.get(name);
            let reserved = dataset.key_slot(name).or(dataset.time_slot.filter(|_| dataset.is_time(name)));
            let slot =
                old.map(|old| old.slot).or(reserved).or_else(|| unused.next()).expect("slots never end");
            let inferred = old.and_then(|old| old.inferred).filter(|_| !declared.has_type());
            dataset.put_column(name, DatasetColumn { slot, declared: *declared, inferred });
        }
        for (name, old) in self.columns.iter().filter(|_| !schema.closed) {
            if !dataset.columns.contains_key(name) {
                dataset.put_column(name, DatasetColumn { declared: ColumnType::ANY, ..*old });
            }
        }
        dataset.labels.retain(|name, _| dataset.columns.contains_key(name));
        Ok(dataset)
    }

    /// A dataset that is read but not declared. It has no key, and takes any column.
    pub fn open_bag() -> Dataset {
        Dataset {
            schema: Schema::default(),
            declaration: None,
            columns: IndexMap::default(),
            orders: Vec::new(),
            generation: 0,
            labels: BTreeMap::new(),
            time_slot: None,
            width: 1,
            rows: 0,
            bytes: 0,
            earliest: i64::MAX,
            expired_before: i64::MIN,
            progress: Progress::START,
            born: 0,
            had_rows_before: false,
            read_once: None,
        }
    }

    /// The dataset that `now()` reads. Plans take the time from its last column.
    pub fn clock(language: &Language) -> Dataset {
        const DECLARATION: &str =
            "{key: [id], columns: {id: int, isFromHost: bool, time: timestamp}, closed: true}";
        let pipeline = Pipeline::of_dataset(CLOCK, DECLARATION, &Limits::loosest());
        let dataset = pipeline.and_then(|pipeline| Dataset::declared(&pipeline.datasets[0], language));
        dataset.expect("the declaration is sound")
    }

    /// Marks it as part of a one-off run, where its rows only flow through the views.
    pub fn read_once(self, has_rows: bool) -> Dataset {
        Dataset { read_once: Some(has_rows), ..self }
    }

    pub fn add_column(&mut self, name: &str, declared: ColumnType) -> DatasetColumn {
        // The key's columns and the time have slots reserved for them.
        let time_slot = if self.is_time(name) { self.time_slot } else { None };
        let reserved_slot = self.key_slot(name).or(time_slot);
        let slot = reserved_slot.unwrap_or_else(|| self.free_slot());
        let field = DatasetColumn { slot, declared, inferred: None };
        self.put_column(name, field);
        field
    }

    /// Adds a column in the slot that it names.
    pub fn put_column(&mut self, name: &str, field: DatasetColumn) {
        self.width = self.width.max(field.slot + 1);
        if self.is_time(name) {
            self.time_slot = Some(field.slot);
        }
        self.columns.insert(name.into(), field);
    }

    fn is_time(&self, column: &str) -> bool {
        self.schema.clock.as_ref().is_some_and(|clock| clock.field == column)
    }

    /// The first slot after those of the key and the other columns, that is not the time's.
    fn free_slot(&self) -> Slot {
        let first = self.schema.key.len().max(1);
        let others = self.columns.values().map(|field| field.slot);
        let last = others.filter(|slot| *slot >= first && Some(*slot) != self.time_slot).max();
        let next = last.map_or(first, |last| last + 1);
        if Some(next) == self.time_slot { next + 1 } else { next }
    }

    /// Makes its columns those of a new dataset. It must be about to lose all its rows.
    pub fn forget_undeclared_columns(&mut self) {
        self.columns.truncate(self.schema.columns.len());
        self.labels.clear();
        for field in self.columns.values_mut() {
            field.inferred = None;
        }
        let slots = self.columns.values().map(|field| field.slot).chain(self.time_slot);
        self.width = slots.map(|slot| slot + 1).fold(self.schema.key.len().max(1), usize::max);
    }

    /// The form in which it can keep an inferred type. A closed dataset's columns never change, so there the type is
    /// mixed from the start: it converts the values that fit it, and promises nothing about the others.
    pub fn lasting(&self, inferred: Inferred) -> Inferred {
        let never_changes = self.schema.closed && self.read_once.is_none();
        if never_changes { Inferred { spread: Spread::Mixed, ..inferred } } else { inferred }
    }

    /// Gives the columns in these slots other inferred types.
    pub fn widen(&mut self, widened: &[(Slot, Inferred)]) {
        for field in self.columns.values_mut() {
            if let Some((_, wider)) = widened.iter().find(|(slot, _)| *slot == field.slot) {
                field.inferred = Some(*wider);
            }
        }
    }

    /// Whether views would be planned alike over both.
    pub fn has_columns_of(&self, other: &Dataset) -> bool {
        self.columns.iter().eq(&other.columns) && self.labels == other.labels
    }

    /// The names of the columns that it has beyond those of an `old` form, if it differs in nothing else.
    pub fn columns_added_to(&self, old: &Dataset) -> Option<Vec<&str>> {
        let count = old.columns.len();
        let only_adds = self.columns.iter().take(count).eq(&old.columns) && self.labels == old.labels;
        // The slots of the key and the time are there from the start, and views rely on what is known of them.
        let added = self.columns.iter().skip(count);
        let are_plain =
            added.clone().all(|(_, field)| field.slot >= old.width) && self.time_slot == old.time_slot;
        (only_adds && are_plain).then(|| added.map(|(name, _)| &**name).collect())
    }

    pub fn key_slot(&self, name: &str) -> Option<Slot> {
        self.schema.key.iter().position(|key| key == name)
    }

    pub fn is_keyed(&self) -> bool {
        !self.schema.key.is_empty()
    }

    pub fn addressing(&self) -> Addressing {
        if self.is_keyed() { Addressing::Key(self.schema.key.len()) } else { Addressing::Bag }
    }

    /// The slots in which no row may be null, apart from the key's.
    pub fn required_slots(&self) -> Vec<SortKey> {
        let required = self.columns.values().filter(|field| field.declared.is_required);
        required.map(|field| SortKey::ascending(field.slot)).collect()
    }

    /// The refusal of a null in the first required column for whose slot `is_null` holds.
    #[cold]
    pub fn missing_value(&self, is_null: impl Fn(Slot) -> bool) -> Error {
        let mut required = self.columns.iter().filter(|(_, field)| field.declared.is_required);
        let name = required.find(|(_, field)| is_null(field.slot)).map_or("", |(name, _)| name);
        Error::new(Code::InvalidChange, format!("column `{name}` is required, and is missing or null"))
    }

    /// Refuses to do something to its rows, if it takes only inserts.
    pub fn require_changeable(&self, name: &str, verb: &str) -> Result<()> {
        if !self.schema.only_grows() {
            return Ok(());
        }
        let key = if self.schema.passes_rows { "keepRows: false" } else { "time" };
        let message = format!("cannot {verb} `{name}`, which has `{key}` and so takes inserts only");
        Err(Error::new(Code::InvalidChange, message))
    }

    pub fn keeping(&self) -> Keeping {
        if self.keeps_rows() { Keeping::By(self.addressing()) } else { Keeping::None }
    }

    #[inline]
    pub fn keeps_rows(&self) -> bool {
        !self.schema.passes_rows && self.read_once.is_none()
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
        self.time_slot
    }

    /// The column that `time.by` names, if no row has had it.
    pub fn missing_author(&self) -> Option<&str> {
        let Timing::Watermark { by, .. } = &self.schema.clock.as_ref()?.timing else { return None };
        by.as_deref().filter(|by| !self.columns.contains_key(*by))
    }

    /// The slot of `time.by`, once it has that column.
    pub fn author_slot(&self) -> Option<Slot> {
        let Timing::Watermark { by, .. } = &self.schema.clock.as_ref()?.timing else { return None };
        Some(self.columns.get(by.as_ref()?)?.slot)
    }

    /// Which rows have expired, if any can.
    #[inline]
    pub fn cutoff(&self) -> Option<Cutoff> {
        let clock = self.schema.clock.as_ref()?;
        let greatest = self.progress.greatest;
        let after = self.schema.expires_after()?;
        let has_watermark = self.schema.lateness().is_some();
        let credible = match clock.max_ahead {
            // It takes no updates, so the coordinator has seen every time.
            _ if has_watermark => i64::MIN,
            Some(most) => greatest.saturating_add(most),
            None => i64::MAX,
        };
        Some(Cutoff { column: self.time_slot()?, after, greatest, credible, spares_new_rows: has_watermark })
    }

    /// Whether its rows expire otherwise than those of another form.
    pub fn cutoff_differs_from(&self, other: &Dataset) -> bool {
        self.schema.expires_after() != other.schema.expires_after() || self.time_slot != other.time_slot
    }

    /// The time from which no row has come yet.
    pub fn unseen_from(&self) -> i64 {
        if self.progress.arrivals == 0 { i64::MIN } else { self.progress.latest.saturating_add(1) }
    }

    /// The time from which it has every row that has come.
    pub fn whole_from(&self) -> i64 {
        if self.schema.passes_rows {
            return self.unseen_from();
        }
        let cutoff = self.cutoff().filter(|_| self.progress.arrivals > self.rows as i64);
        let kept_from = cutoff.map_or(i64::MIN, |cutoff| cutoff.greatest.saturating_sub(cutoff.after));
        kept_from.min(self.unseen_from()).max(self.expired_before)
    }

    /// Whether it stores rows that a final view could read.
    fn has_final_rows(&self) -> bool {
        !self.schema.passes_rows && self.schema.lateness().is_some()
    }

    /// Whether its rows expire, or some have that a final view may have read.
    fn expires(&self) -> bool {
        self.schema.expires_after().is_some() || self.expired_before > i64::MIN
    }

    /// Whether a view may have had rows that it no longer has.
    pub fn may_have_lost_rows(&self) -> bool {
        self.progress.arrivals > 0 && (self.schema.passes_rows || self.expires())
    }

    /// Whether some rows that have expired are still to be deleted.
    pub fn has_expired_rows(&self) -> bool {
        self.cutoff().is_some_and(|cutoff| self.earliest < cutoff.greatest.saturating_sub(cutoff.after))
    }

    pub fn listed_columns(&self) -> Vec<Column> {
        self.columns
            .iter()
            .map(|(name, field)| Column { name: name.clone(), ty: field.listed_type() })
            .collect()
    }

    pub fn stats(&self, name: &str) -> DatasetStats {
        let Progress { watermark, dropped, .. } = self.progress;
        DatasetStats {
            name: name.into(),
            rows: self.rows as u64,
            inserted: self.progress.arrivals as u64,
            bytes: self.bytes as u64,
            watermark: Timestamp::from_micros(watermark),
            dropped_late: dropped.late,
            dropped_untimed: dropped.untimed,
            dropped_ahead: dropped.ahead,
        }
    }

    /// The rows, as the views see them that read it by this name.
    pub fn shape(&self, name: &str) -> Shape {
        let mut shape = Shape {
            width: self.width,
            holder: self.holder(),
            generation: self.generation,
            ..Shape::default()
        };
        shape.lends_rows = self.keeps_rows();
        let Shape { columns, heading, .. } = &mut shape;
        heading.is_fixed = self.schema.closed;
        heading.is_always_identified = true;
        heading.only_grows = self.schema.only_grows();
        heading.expires = self.expires();
        if self.schema.key.is_empty() {
            heading.identify_also_by(columns.add("arrival", Kind::INT));
        }
        for name in &self.schema.key {
            heading.identify_also_by(columns.add(name, Kind::ANY));
        }
        // Each slot gets a column first, and then its name and its kinds.
        while columns.len() < self.width {
            columns.add("", Kind::ANY);
        }
        for (name, field) in &self.columns {
            columns.labels[field.slot] = name.as_str().into();
            columns.kinds[field.slot] = field.declared.kind();
            columns.apparent[field.slot] = field.apparent_kind();
            let traits = &mut columns.traits[field.slot];
            traits.usual = field.inferred.map(|inferred| inferred.ty);
            traits.sql_type = match field.declared {
                ColumnType { is_numeric: true, .. } => Some(SqlType::Numeric),
                ColumnType { is_wall_clock: true, .. } => Some(SqlType::WallClock),
                ColumnType { elements, .. } => elements.map(|ty| SqlType::Array(Kind::Of(ty))),
            };
            traits.epoch_places = field.declared.epoch_places;
            traits.order = self.labels.get(name).map(label_order);
            heading.named.push((columns.labels[field.slot].clone(), field.slot));
        }
        for (name, order) in &self.orders {
            columns.traits[self.columns[name].slot].order = Some(order.clone());
        }
        if self.schema.lateness().is_some()
            && let Some(slot) = self.time_slot()
        {
            columns.traits[slot].time = Some(Time { dataset: name.into(), buckets: Vec::new() });
        }
        shape
    }

    fn holder(&self) -> Holder {
        match self.keeping() {
            Keeping::By(Addressing::Key(_)) => Holder::KeyedDataset,
            Keeping::By(Addressing::Bag) => Holder::Bag,
            Keeping::None if self.read_once.is_some() => Holder::ReadOnce,
            Keeping::None => Holder::Stream,
        }
    }
}

fn orders_of(schema: &Schema, language: &Language) -> Result<Vec<(String, Function)>> {
    schema.orders.iter().map(|(name, order)| Ok((name.clone(), language.order(order)?))).collect()
}
