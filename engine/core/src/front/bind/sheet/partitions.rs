//! Binds a sheet's reduces that have `partitionBy`. Their aggregates are windows over whole partitions.
//!
//! A cell that reads those and no scalar becomes a column of the same window, where it can be deferred.

use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::window::{Frame, Source, WindowColumn, WindowFn};

use super::levels::{Levels, Results};
use super::totals::{Call, Gathered};
use crate::data::Result;
use crate::front::document::Over;
use crate::front::text::Text;
use crate::logical::{Cell, ColumnId, Level, Window};

/// The reduces that have one `partitionBy`.
pub(super) struct Partitioned {
    keys: Vec<ColumnId>,
    gathered: Gathered,
    /// Each reduce, with its calls.
    reduces: Vec<(usize, Vec<Call>)>,
}

impl Levels<'_, '_> {
    /// Gathers the aggregates of the reduces that follow a level, and gives that the inputs which those need.
    pub(super) fn gather_by_partition(
        &mut self,
        number: usize,
        level: &mut Level,
    ) -> Result<Vec<Partitioned>> {
        let mut all = Vec::<Partitioned>::new();
        for at in self.formulas.at_level(number + 1, |formula| formula.over.is_some()) {
            let Some(Over::Partition(names)) = &self.formulas.written[at].over else { continue };
            self.binder.current.formula = Some(self.formulas.name(at).into());
            let mut keys = Vec::new();
            for name @ Text { value, .. } in names {
                let key = self.resolve(name)?;
                keys.push(self.cell(key, value, &mut level.inputs));
            }
            if all.iter().all(|known| known.keys != keys) {
                all.push(Partitioned {
                    keys: keys.clone(),
                    gathered: Gathered::default(),
                    reduces: Vec::new(),
                });
            }
            let own = all.iter_mut().find(|known| known.keys == keys).expect("it has been added");
            let calls =
                self.formulas.parsed[at].aggregates().map(|call| self.gather(call, &mut own.gathered, level));
            let calls = calls.collect::<Result<_>>()?;
            own.reduces.push((at, calls));
        }
        self.use_narrowed(level);
        self.binder.current.formula = None;
        Ok(all)
    }

    pub(super) fn add_window(&mut self, Partitioned { keys, gathered, reduces }: Partitioned) {
        self.binder.current.phase += 1;
        let mut columns = Vec::new();
        for (number, aggregate) in gathered.aggregates.iter().enumerate() {
            let is_caller = |(_, calls): &&(usize, Vec<Call>)| calls.iter().any(|call| call.result == number);
            let name = self.formulas.name(reduces.iter().find(is_caller).unwrap_or(&reduces[0]).0);
            let function = WindowFn::Aggregate(aggregate.function.clone(), aggregate.distinct, Frame::WHOLE);
            let slot = self.binder.result_of(aggregate, name);
            columns.push(self.window_column(slot, Source::Partition(function, aggregate.column), name));
        }
        self.binder.current.phase += 1;
        for (at, calls) in reduces {
            let results = calls.iter().map(|call| columns[call.result].slot).collect();
            let failures = calls.iter().filter_map(|call| Some(columns[call.failures?].slot)).collect();
            self.results.insert(at, Results { columns: results, failures });
        }
        self.windows.push(Window {
            partition: keys,
            order: self.binder.heading().order.clone(),
            peers: 0,
            columns,
        });
    }

    /// Makes a formula a column of the last window that it reads, unless it reads none, a scalar, or one of the later `cells`.
    pub(super) fn in_window(&mut self, expr: &Expr, name: &str, cells: &[Cell]) -> Option<ColumnId> {
        let is_in = |window: &Window, column: ColumnId| window.columns.iter().any(|own| own.slot == column);
        let at =
            self.windows.iter().rposition(|window| expr.columns().any(|column| is_in(window, column)))?;
        let must_wait = |column: ColumnId| {
            self.binder.columns.traits[column].is_scalar || cells.iter().any(|cell| cell.column == column)
        };
        if matches!(expr, Expr::Column(_)) || expr.columns().any(must_wait) {
            return None;
        }

        // What it computes from the row alone is stored, so that only a total could make the rest fail.
        let mut rest = expr.substitute(&mut |column| {
            if is_in(&self.windows[at], column) { Expr::Scalar(column) } else { Expr::Column(column) }
        });
        let part = rest.take_leading_row_part(self.binder.columns.len());
        let rest = rest.with_scalars_in(&Vec::from_iter(0..self.binder.columns.len()));
        let mut last = None;
        for value in part.into_iter().chain([rest]) {
            let slot = self.binder.columns.add_for(name, &value);
            self.binder.current.phase += 1;
            let column = self.window_column(slot, Source::Row(value), name);
            self.windows[at].columns.push(column);
            last = Some(slot);
        }
        last
    }

    fn window_column(&mut self, slot: ColumnId, source: Source, name: &str) -> WindowColumn {
        let site = self.binder.site(Some(name));
        self.binder.sites[site].stands_in = true;
        WindowColumn { slot, source, site }
    }
}
