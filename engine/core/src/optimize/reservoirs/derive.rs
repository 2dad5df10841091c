//! Works out [derivations](Derivation), by which the parts of two definitions are known to be the same.
//!
//! They are compared only within one process.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};

use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::join::Matched;
use tallyflow_operators::ops::reduce::{Aggregate, Phase};
use tallyflow_operators::ops::window::Source;
use tallyflow_operators::value::SortKey;

use crate::logical::{Barrier, Boundary, ColumnId, Columns, Derivation, Get, KeptColumn, Op, Step};

/// A host's function counts by its name, as it does in the text that this is a hash of.
pub(super) fn hash(parts: impl Debug) -> u64 {
    let mut hasher = DefaultHasher::new();
    format!("{parts:?}").hash(&mut hasher);
    hasher.finish()
}

/// The derivations of a relation's rows so far, and of the columns that those can still be asked for.
#[derive(Clone)]
pub(super) struct Derivations {
    pub rows: Derivation,
    columns: BTreeMap<ColumnId, Derivation>,
}

impl Derivations {
    pub fn of(get: &Get, all: &Columns) -> Derivations {
        let derivation = |column: ColumnId| {
            let is_arrival = get.identity().next() == Some(column);
            hash((&get.source, &all.labels[column], is_arrival))
        };
        Derivations {
            rows: hash(&get.source),
            columns: get.columns().map(|column| (column, derivation(column))).collect(),
        }
    }

    /// Forgets the columns that nothing after a boundary can read.
    pub fn cross(&mut self, boundary: &Boundary) {
        let readable = BTreeSet::from_iter(&boundary.columns);
        self.columns.retain(|column, _| *column >= boundary.first_column || readable.contains(column));
    }

    pub fn column_ids(&self) -> Vec<ColumnId> {
        self.columns.keys().copied().collect()
    }

    pub fn kept_columns(&self, all: &Columns) -> Vec<KeptColumn> {
        let kept = |(&id, &derivation): (&ColumnId, &Derivation)| KeptColumn {
            id,
            derivation,
            label: all.labels[id].clone(),
            kind: all.kinds[id],
        };
        self.columns.iter().map(kept).collect()
    }

    fn column(&self, column: ColumnId) -> Derivation {
        self.columns.get(&column).copied().unwrap_or_default()
    }

    fn expr(&self, expr: &Expr) -> Derivation {
        hash(expr.substitute(&mut |column| Expr::Column(self.column(column) as usize)))
    }

    /// Goes past a step, given what is known of its second input.
    pub fn follow(&mut self, op: &Op, right: Option<Derivations>, all: &Columns) {
        match op {
            Op::Map(column, expr) => {
                let derivation = self.expr(expr);
                self.columns.insert(*column, derivation);
                if op.can_fail(all) {
                    self.rows = hash((self.rows, "computes", derivation));
                }
            }
            Op::Filter(condition) => self.rows = hash((self.rows, "filters", self.expr(condition))),
            Op::FlatMap(flat_map) => {
                self.rows =
                    hash((self.rows, "flattens", self.column(flat_map.list), flat_map.preserve_empty));
                self.add_from_rows(op.adds());
            }
            Op::Sheet(sheet) => {
                for level in &sheet.levels {
                    for cell in level.cells.iter().chain(&level.inputs) {
                        let derivation = hash((self.expr(&cell.expr), sheet.blank_failures));
                        self.columns.insert(cell.column, derivation);
                        self.rows = hash((self.rows, "computes", derivation));
                    }
                    for (new, old) in &level.narrowed {
                        self.columns.insert(*new, self.column(*old));
                    }
                }
            }
            Op::Union(union) => {
                let sides = [
                    std::mem::replace(self, Derivations { rows: 0, columns: BTreeMap::new() }),
                    right.expect(RIGHT),
                ];
                self.rows = hash((sides[0].rows, "unites", sides[1].rows));
                self.add_from_rows([union.side]);
                for (column, sources) in &union.columns {
                    let derivations =
                        [0, 1].map(|side| sources[side].map(|source| sides[side].column(source)));
                    self.columns.insert(*column, hash(derivations));
                }
            }
            Op::Join(join) => {
                let right = right.expect(RIGHT);
                self.columns
                    .extend(right.columns.iter().map(|(column, theirs)| (*column, hash(("right", theirs)))));
                self.rows = hash((self.rows, right.rows, describe(op, &|column| self.column(column))));
                if join.matched.only_chooses() {
                    self.columns.retain(|column, _| !right.columns.contains_key(column));
                }
                self.add_from_rows(op.adds());
            }
            _ => {
                self.rows = hash((self.rows, describe(op, &|column| self.column(column))));
                if let Op::Reduce(_) = op {
                    self.columns.clear();
                }
                self.add_from_rows(op.adds());
            }
        }
    }

    /// Adds columns that the last step has made.
    fn add_from_rows(&mut self, columns: impl IntoIterator<Item = ColumnId>) {
        for (at, column) in columns.into_iter().enumerate() {
            self.columns.insert(column, hash((self.rows, at)));
        }
    }
}

const RIGHT: &str = "the second input has been followed";

/// A hash of a keeper's step, given one for each column that it reads.
pub(super) fn describe(op: &Op, of_column: &dyn Fn(ColumnId) -> u64) -> u64 {
    let list = |columns: &[ColumnId]| Vec::from_iter(columns.iter().copied().map(of_column));
    let order = |keys: &[SortKey]| {
        Vec::from_iter(keys.iter().map(|key| (of_column(key.column), key.descending, key.nulls_first)))
    };
    match op {
        Op::Reduce(reduce) => {
            // Aggregates that have the same column share their state.
            let aggregates = Vec::from_iter(reduce.aggregates.iter().map(|aggregate| {
                let first = reduce.aggregates.iter().position(|other| other.column == aggregate.column);
                (&aggregate.function, aggregate.distinct, aggregate.column.map(|_| first))
            }));
            let input = |aggregate: &Aggregate| match reduce.phase {
                Phase::Second(partial) => Some(of_column(partial)),
                _ => aggregate.column.map(of_column),
            };
            let inputs = Vec::from_iter(reduce.aggregates.iter().map(input));
            hash((
                list(&reduce.keys),
                aggregates,
                inputs,
                order(&reduce.order),
                reduce.bucket,
                reduce.session.as_ref().map(|sessions| (of_column(sessions.time), &sessions.keys)),
                reduce.phase == Phase::First,
            ))
        }
        Op::TopK(top) => hash((list(&top.partition), order(&top.order), top.ties, top.skip, top.limit)),
        Op::Window(window) => {
            let mut own = BTreeMap::<ColumnId, u64>::new();
            for column in &window.columns {
                let input = |input| own.get(&input).copied().unwrap_or_else(|| of_column(input));
                let source = match &column.source {
                    Source::Row(expr) => {
                        hash(expr.substitute(&mut |read| Expr::Column(input(read) as usize)))
                    }
                    Source::Partition(function, read) => hash((function, read.map(input))),
                };
                own.insert(column.slot, source);
            }
            hash((list(&window.partition), order(&window.order), window.peers, Vec::from_iter(own.values())))
        }
        Op::Join(join) => {
            let matched = match &join.matched {
                Matched::AsOf(as_of) => hash((list(&as_of.columns), as_of.tolerance)),
                other => hash(std::mem::discriminant(other)),
            };
            let band = Vec::from_iter(join.band.0.iter().map(|test| (list(&test.columns), test.comparison)));
            let residual = join
                .residual
                .as_ref()
                .map(|test| test.substitute(&mut |read| Expr::Column(of_column(read) as usize)));
            let within = join.within.map(|(within, _)| (list(&within.times), within.reach));
            hash((join.keys.each_ref().map(|keys| list(keys)), matched, join.outer, band, residual, within))
        }
        Op::Buffer(time) => hash(("waits", of_column(*time))),
        _ => hash("keeps"),
    }
}

/// A keeper's [form](crate::logical::Keeper::form).
pub(super) fn form(Step { op, waits, .. }: &Step, all: &Columns, barriers: &[Barrier]) -> u64 {
    let label = |column: ColumnId| hash(&all.labels[column]);
    let outputs = Vec::from_iter(op.adds().into_iter().map(label));
    match op {
        // A correction may compute an aggregate's input where it had only read that, or the reverse.
        Op::Reduce(_) => {
            let feeds = waits.iter().flat_map(|wait| &barriers[wait.barrier].feeds);
            hash((describe(op, &|_| 0), outputs, Vec::from_iter(feeds.map(|feed| &feed.forward))))
        }
        _ => hash((describe(op, &label), outputs)),
    }
}
