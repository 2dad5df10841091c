//! Checks a whole transaction, and turns it into writes for the workers that own its rows.
//!
//! It reads no stored row and changes nothing, so a refusal leaves no trace.

mod batch;
mod fit;
mod load;
mod plain;
mod resolve;
mod survey;
mod time;

use smallvec::{SmallVec, smallvec};
use tallyflow_operators::expr::Scratch;

use tallyflow_operators::state::table::{Addressing, Write, Writes};
use tallyflow_operators::value::{self as packed, Datum, Datums, Key, KeyBuf, RowBuf, SortKey};

pub(super) use self::batch::Batch;
use self::batch::{BatchBuilder, owner_of};
pub(super) use self::fit::{as_declared, time_of};
use self::plain::PlainForm;
pub(super) use self::survey::ColumnSurvey;
pub(super) use self::time::{DropCause, TimeVerdict};
use super::catalog::Catalog;
use super::dataset::DatasetColumn;

use crate::data::error::quoted_list;
use crate::data::transaction::{Cell, Draft, Header, Op};
use crate::data::{Code, Error, Inferred, Limits, Name, Result, Spread, Transaction, Type, Value};
use crate::front::document::ColumnType;
use crate::logical::Slot;

/// A header with its names looked up.
struct Resolved {
    target: usize,
    /// `None` for a column that the dataset lacks, which a delete does not add.
    fields: Vec<Option<DatasetColumn>>,
    /// The slot that names a row's producer, if the dataset has `time.by`.
    author: Option<Slot>,
    /// How its changes take the fast path, if they can.
    plain: Option<PlainForm>,
    /// The slots that it must leave without a null.
    required: Vec<SortKey>,
}

/// Goes through a transaction's changes in order, and gathers the writes for each dataset.
struct Checker<'a> {
    draft: &'a Draft,
    catalog: &'a Catalog,
    limits: &'a Limits,
    workers: usize,
    targets: Vec<BatchBuilder<'a>>,
    /// Each header that has been resolved, by its position. They are looked up again whenever a dataset's
    /// columns change.
    resolved: Vec<Option<Resolved>>,
    /// The keys of the current load, if none may come twice, each with its change.
    loaded: Vec<(Key, usize)>,
    /// The slots whose types are those that the current load gave, in order.
    typed_by_load: Vec<Slot>,
    /// The slots that hold text, though the current load gives them another type.
    as_text: Vec<Slot>,
    /// The inserts that put dropped rows in the bags that `time.late` names.
    late: Option<Transaction>,
    packer: RowBuf,
    rearranged: RowBuf,
    keys: KeyBuf,
}

/// Checks a transaction, and returns a batch for each dataset that it changes.
///
/// `surveys` say what is stored in the columns that its loads would give their first types.
pub(super) fn check(
    draft: &Draft,
    surveys: &[(Name, Vec<ColumnSurvey>)],
    catalog: &Catalog,
    limits: &Limits,
    workers: usize,
) -> Result<Vec<Batch>> {
    // Most write to one dataset, and the room for four that a first push would make is slow to allocate.
    let mut checker = Checker::new(draft, catalog, limits, workers, Vec::with_capacity(1));
    let mut next = 0;
    for load in &draft.loads {
        checker.changes(next..load.first, false)?;
        let surveyed = surveys.iter().find(|(name, _)| **name == *load.dataset);
        checker.load(load, surveyed.map_or(&[], |(_, surveys)| surveys))?;
        next = draft.end_of(load);
    }
    checker.changes(next..draft.changes.len(), false)?;
    if let Some(error) = &draft.error {
        return Err(error.clone());
    }
    checker.positions()?;
    if draft.ends_streams {
        for (name, _) in catalog.datasets.iter().filter(|(_, dataset)| dataset.schema.lateness().is_some()) {
            let target = checker.target(name)?;
            checker.targets[target].progress.watermark = i64::MAX;
        }
    }
    let Some(late) = checker.late.take() else { return Ok(checker.finish()) };
    // The dropped rows are checked like any other inserts, and join the same batches.
    let mut checker = Checker::new(late.draft(), catalog, limits, workers, checker.targets);
    for at in 0..late.len() {
        checker.change(at, false).map_err(|error| error.about("a dropped row cannot go to `time.late`"))?;
    }
    Ok(checker.finish())
}

impl<'a> Checker<'a> {
    fn new(
        draft: &'a Draft,
        catalog: &'a Catalog,
        limits: &'a Limits,
        workers: usize,
        targets: Vec<BatchBuilder<'a>>,
    ) -> Self {
        Checker {
            draft,
            catalog,
            limits,
            workers,
            targets,
            resolved: Vec::new(),
            loaded: Vec::new(),
            typed_by_load: Vec::new(),
            as_text: Vec::new(),
            late: None,
            packer: RowBuf::default(),
            rearranged: RowBuf::default(),
            keys: KeyBuf::default(),
        }
    }

    fn finish(self) -> Vec<Batch> {
        self.targets.into_iter().map(BatchBuilder::into_batch).collect()
    }

    fn changes(&mut self, changes: std::ops::Range<usize>, is_strict: bool) -> Result<()> {
        for at in changes {
            self.change(at, is_strict).map_err(|error| error.about(self.draft.place(at)))?;
        }
        Ok(())
    }

    /// Checks one change, and routes its write. If it `is_strict`, its key must not have come before in its load.
    #[inline]
    fn change(&mut self, at: usize, is_strict: bool) -> Result<()> {
        let entry = self.draft.changes[at];
        let (cells, bytes) = self.draft.cells(at);
        let header = &self.draft.headers[entry.header];
        match header.op {
            Op::Advance => return self.advance(at, header, cells.collect()),
            Op::Clear => return self.clear(&header.dataset),
            _ => {}
        }
        if self.resolved.get(entry.header).is_none_or(Option::is_none) {
            let resolved = self.resolve(header)?;
            self.resolved.resize_with(self.resolved.len().max(entry.header + 1), || None);
            self.resolved[entry.header] = Some(resolved);
        }
        if bytes > self.limits.row_bytes {
            return Err(Error::limit("the row's size", "row_bytes", self.limits.row_bytes));
        }
        if entry.depth > self.limits.json_depth {
            return Err(Error::limit("a value's nesting", "json_depth", self.limits.json_depth));
        }

        let Resolved { target, fields, author, plain, required } =
            self.resolved[entry.header].as_ref().expect("it was just resolved");
        let at_target = *target;
        let target = &mut self.targets[at_target];

        if let Some(plain) = plain
            && let Some(packed) = self.draft.packed(at)
            && let Some(values) = plain.values(packed, &mut self.rearranged)
        {
            target.progress.arrivals += 1;
            let row = if target.dataset.schema.key.is_empty() {
                self.packer.push(Datum::Int(target.progress.arrivals));
                self.packer.extend(values);
                self.packer.finish()
            } else {
                packed::Row::of(values)
            };
            if !required.is_empty() && row.has_null(required) {
                return Err(target.dataset.missing_value(|slot| row.get(slot).is_null()));
            }
            self.route(at_target, Write::Insert(row), at, is_strict);
            return Ok(());
        }

        // Otherwise each cell is fitted to its column, and put in its slot.
        let key = &target.dataset.schema.key;
        let addressing = target.dataset.addressing();
        let texts = Scratch::new(usize::MAX);
        let mut row: Datums<'_> = smallvec![Datum::Null; target.dataset.width];
        let mut given = 0;
        let mut has_stray_value = false;
        let mut widened = SmallVec::<[(Slot, Inferred); 2]>::new();
        for (index, cell) in cells.enumerate() {
            let name = || header.columns.as_ref().map_or_else(|| &*key[index], |columns| &*columns[index]);
            match fields.get(index) {
                Some(Some(field)) if let Some(value) = fit::usual(cell, field) => row[field.slot] = value,
                Some(Some(field)) => {
                    let cell = match cell {
                        // The column has shown itself to be text, whatever this load's cells look like.
                        Cell::Typed(value) if self.as_text.contains(&field.slot) && !value.is_null() => {
                            Cell::Typed(texts.text(&value.to_string()).expect("it has no limit"))
                        }
                        cell => cell,
                    };
                    let is_typed_by_load = self.typed_by_load.binary_search(&field.slot).is_ok();
                    let fitted =
                        if is_typed_by_load { fit::keep(cell, field) } else { fit::fit(cell, field) };
                    let (value, wider) =
                        fitted.map_err(|error| error.about(format_args!("column `{}`", name())))?;
                    row[field.slot] = value;
                    // A column that is mixed already says nothing that could become untrue.
                    if let Some((wider, now)) = wider.zip(field.inferred)
                        && wider != now
                        && now.spread != Spread::Mixed
                    {
                        widened.push((field.slot, wider));
                    }
                }
                _ => has_stray_value |= !matches!(cell, Cell::Typed(Datum::Null)),
            }
            given += 1;
        }
        if given != fields.len() {
            let message = format!(
                "the key of `{}` is {}, but {given} values are given",
                target.name,
                quoted_list(key, "and")
            );
            return Err(Error::new(Code::InvalidChange, message));
        }
        if let Some(missing) = row[..key.len()].iter().position(|datum| datum.is_null()) {
            let message = format!("the key `{}` of `{}` is missing or null", key[missing], target.name);
            return Err(Error::new(Code::InvalidChange, message));
        }

        if let Some(null) = required.iter().find(|key| row[key.column].is_null()) {
            return Err(target.dataset.missing_value(|slot| slot == null.column));
        }

        // A dataset with a clock may drop the row for its time.
        if header.op != Op::Delete
            && let Some(judge) = &mut target.judge
        {
            let time = target.dataset.time_slot().map_or(Datum::Null, |slot| row[slot]);
            let time =
                time_of(time).map_err(|error| error.about(format_args!("column `{}`", judge.column())))?;
            let is_admitted = match header.op {
                Op::Insert => {
                    let author = author.map_or(Datum::Null, |slot| row[slot]);
                    judge.admits_insert(at, time, author, &mut target.progress)
                }
                _ => judge.admits_update(at, time, &mut target.progress),
            };
            if !is_admitted {
                if let Some(bag) = target.dataset.schema.late() {
                    let values = target.dataset.columns.iter().map(|(name, field)| (name, row[field.slot]));
                    let values = indexmap::IndexMap::<_, _>::from_iter(values);
                    let late = self.late.take().unwrap_or_default();
                    self.late = Some(late.insert(bag, values));
                }
                return Ok(());
            }
        }

        let key = row[..key.len()].iter().copied();
        let write = match (header.op, addressing) {
            (Op::Insert, _) => {
                target.progress.arrivals += 1;
                // A bag's row starts with its arrival, and a keyed one with its key.
                let first =
                    if addressing == Addressing::Bag { Datum::Int(target.progress.arrivals) } else { row[0] };
                self.packer.push(first);
                Write::Insert(self.packer.pack(row[1..].iter().copied()))
            }
            (Op::Update, _) => {
                // A patch is the key, and then a slot and a value for each column that is set.
                let set = fields.iter().flatten();
                let patch = set.flat_map(|field| [Datum::Int(field.slot as i64), row[field.slot]]);
                Write::Patch(self.packer.pack(key.chain(patch)))
            }
            // No row of a bag equals one with a value in a column that it has never had.
            (Op::Delete, Addressing::Bag) if has_stray_value => return Ok(()),
            (Op::Delete, Addressing::Bag) => Write::Delete(self.packer.pack(row.iter().copied())),
            (Op::Delete, Addressing::Key(_)) => Write::Delete(self.packer.pack(key)),
            (Op::Advance | Op::Clear, _) => unreachable!("these returned early"),
        };
        if !widened.is_empty() && header.op != Op::Delete {
            target.dataset.to_mut().widen(&widened);
            self.resolved.clear();
        }
        self.route(at_target, write, at, is_strict);
        Ok(())
    }

    /// Hands a change's write to the worker that owns its row.
    #[inline]
    fn route(&mut self, target: usize, write: Write, at: usize, is_strict: bool) {
        let target = &mut self.targets[target];
        let addressing = target.dataset.addressing();
        let must_be_new = is_strict && addressing != Addressing::Bag;
        let mut worker = 0;
        if self.workers > 1 || must_be_new {
            let address = self.keys.key(addressing.address(write.row()));
            worker = owner_of(address.as_bytes(), self.workers);
            if must_be_new {
                self.loaded.push((address, at));
            }
        }
        target.writes[worker].list.push(write);
    }

    fn advance(&mut self, at: usize, header: &Header, cells: Vec<Cell<'_>>) -> Result<()> {
        let target = self.target(&header.dataset)?;
        let BatchBuilder { name, dataset, progress, judge, .. } = &mut self.targets[target];
        let Some(judge) = judge else {
            let message = format!("cannot advance `{name}`, which has no `time`");
            return Err(Error::new(Code::InvalidChange, message));
        };
        // Any time will do, even in a column of dates.
        let column = dataset.columns.get(judge.column()).map_or(ColumnType::ANY, |field| field.declared);
        let to = match cells[..] {
            [cell] if header.columns.is_none() => {
                fit::declared(cell, ColumnType { ty: Type::Timestamp, is_numeric: false, ..column })?
            }
            _ => Datum::Null,
        };
        let to = time_of(to)?
            .ok_or_else(|| Error::new(Code::InvalidChange, "`advance` needs one time to go to"))?;
        judge.advance(at, to, progress);
        Ok(())
    }

    fn clear(&mut self, dataset: &str) -> Result<()> {
        let target = self.target(dataset)?;
        self.require_right_to_write(dataset)?;
        let BatchBuilder { name, dataset, writes, .. } = &mut self.targets[target];
        dataset.require_changeable(name, "clear")?;
        // The writes that came before the clear go too.
        for of_worker in writes {
            *of_worker = Writes { clears: true, list: Vec::new() };
        }
        Ok(())
    }

    /// Refuses a write to a dataset that its source owns, unless the write is from that source.
    fn require_right_to_write(&self, dataset: &str) -> Result<()> {
        let is_owned = self.catalog.provenances.get(dataset).is_some_and(|source| source.mode.is_owner());
        if is_owned && !self.draft.is_from_source_of(dataset) {
            Err(Error::owned_by_source(dataset))
        } else {
            Ok(())
        }
    }

    /// Refuses a producer's position that is too long.
    fn positions(&self) -> Result<()> {
        let most = self.limits.row_bytes;
        for (producer, position) in &self.draft.positions {
            if matches!(position, Value::Text(text) if text.len() > most) {
                return Err(Error::limit(&format!("the position of `{producer}`"), "row_bytes", most));
            }
        }
        Ok(())
    }
}
