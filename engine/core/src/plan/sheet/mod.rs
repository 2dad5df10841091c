//! Plans the `sheet` stage, a level at a time.
//!
//! A level has a layer of cells over the rows. If the next level has reduces, one global Reduce
//! aggregates that layer, the reduces are worked out as cells of its one row, and that row is
//! broadcast as the scalars. For profit, total and share:
//!
//! ```text
//! rows ─ cells: profit ─┬────────────────────────────────────── cells: check share ─ rows
//!                       └─ reduce: sum ─ cells: total ─ broadcast ─┴──────────────── scalars
//! ```
//!
//! A formula that reads a scalar is deferred if its failures can be told from the scalars alone.

mod formulas;
mod reduces;

use tallyflow_operators::expr::{Expr, Kinds, Op};
use tallyflow_operators::ops::cells::Formula;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::Budget;

use self::formulas::Formulas;
use super::flow::Flow;
use super::{Binding, INPUT, Slot};
use crate::data::Result;
use crate::data::error::quoted_list;
use crate::front::document::{Sheet, Text};
use crate::front::expression::Parsed;

/// Whatever reads a deferred formula takes a copy of it, so chains of them could double at every link.
const LARGEST_DEFERRED: usize = 64;

struct Planner<'p, 'a> {
    flow: &'p mut Flow<'a>,
    formulas: &'p Formulas<'p>,
    blank_failures: bool,
    budget: Option<Budget>,
    /// The column of each formula that has been planned.
    columns: Vec<Option<Binding>>,
    /// The cells of the level being planned, and the names of those that are only checked.
    layer: Vec<Formula>,
    checked: Vec<&'p str>,
}

impl Flow<'_> {
    pub(super) fn sheet(&mut self, sheet: &Sheet) -> Result<()> {
        let formulas = &Formulas::new(sheet, self.language)?;
        self.flush();
        // A failure to spill is in no row, and fails the view whatever `onError` says.
        self.current.tolerated = false;
        let budget = sheet.column_budget.map(|bytes| Budget { bytes, site: self.site(None) });
        self.begin([]);
        let (blank_failures, columns) =
            (sheet.blank_failures || self.skips_errors, vec![None; sheet.formulas.len()]);
        self.current.tolerated = blank_failures;
        self.shape.only_grows &= !sheet.has_reduces();
        let mut planner = Planner {
            flow: self,
            formulas,
            blank_failures,
            budget,
            columns,
            layer: Vec::new(),
            checked: Vec::new(),
        };
        for level in 0..=formulas.top_level() {
            planner.level(level)?;
        }
        for column in planner.columns.into_iter().flatten() {
            self.shape.set(column);
        }
        Ok(())
    }
}

impl Planner<'_, '_> {
    fn level(&mut self, level: usize) -> Result<()> {
        let width = self.flow.shape.width();
        for at in self.formulas.at_level(level, false) {
            self.row_formula(at)?;
        }
        let reduces = self.gather(self.formulas.at_level(level + 1, true))?;
        self.flow.current.formula = None;

        if !self.layer.is_empty() {
            let stored = &self.flow.shape.labels[width..];
            let stores = (!stored.is_empty()).then(|| format!("stores {}", quoted_list(stored, "and")));
            let checks = (!self.checked.is_empty()).then(|| {
                format!("evaluates {} only when a scalar could fail it", quoted_list(&self.checked, "and"))
            });
            let note = stores.into_iter().chain(checks).collect::<Vec<_>>().join("; ");
            self.checked.clear();
            self.flow.outlet =
                self.flow.cells(width, std::mem::take(&mut self.layer), self.blank_failures, note);
        }
        self.reduce(reduces)
    }

    fn row_formula(&mut self, at: usize) -> Result<()> {
        let name = self.formulas.name(at);
        self.flow.current.formula = Some(name.into());
        let expr = self.bind(&self.formulas.parsed[at])?;
        let site = self.flow.site(Some(name));
        let value = match self.deferrable(&expr, name, site) {
            None => Expr::Column(self.store(expr, name, site)),
            Some((expr, hazards)) if hazards.is_empty() => expr,
            Some((expr, hazards)) => {
                self.layer.push(Formula {
                    expr: expr.clone(),
                    hazard: Some(Expr::call(Op::Or, hazards)),
                    site,
                });
                self.checked.push(name);
                // The check reports the failures, so wherever else it is evaluated it has none.
                Expr::call(Op::OrNull, [expr])
            }
        };
        let site = if matches!(value, Expr::Call(..)) { site } else { INPUT };
        self.columns[at] = Some(Binding { name: name.into(), value, site });
        Ok(())
    }

    /// The formula as it can be deferred, with its hazards. That may take storing a part that reads only the row.
    fn deferrable(&mut self, expr: &Expr, name: &str, site: Site) -> Option<(Expr, Vec<Expr>)> {
        if expr.scalars().next().is_none() || expr.nodes().nth(LARGEST_DEFERRED).is_some() {
            return None;
        }
        let known = self.flow.shape.known();
        if let Some(hazards) = expr.hazards(known) {
            return Some((expr.clone(), hazards));
        }
        let mut rest = expr.clone();
        let part = rest.take_leading_row_part(known.columns.len())?;
        let hazards =
            rest.hazards(Kinds { columns: &[known.columns, &[part.kind(known)]].concat(), ..known })?;
        self.store(part, &format!("part of {name}"), site);
        Some((rest, hazards))
    }

    /// The slot that holds an expression's value, making it a cell of this layer if need be.
    fn store(&mut self, expr: Expr, label: &str, site: Site) -> Slot {
        if let Expr::Column(slot) = expr {
            return slot;
        }
        let slot = self.flow.shape.add_slot_for(label, &expr);
        self.layer.push(Formula { expr, hazard: None, site });
        slot
    }

    fn bind(&mut self, parsed: &Parsed) -> Result<Expr> {
        let mut expr = parsed.bind_names(|name| self.resolve(name))?;
        self.flow.type_comparisons(&mut expr, parsed);
        Ok(expr)
    }

    /// A formula hides the input column of its name.
    fn resolve(&mut self, name: &Text) -> Result<Expr> {
        let input = || self.flow.shape.find(&name.value).map(|at| &self.flow.shape.columns[at]);
        if let Some(column) = self.formulas.find(name).map_or_else(input, |at| self.columns[at].as_ref()) {
            return Ok(column.value.clone());
        }
        let own = self.flow.current.formula.clone();
        let others = self
            .formulas
            .written
            .iter()
            .map(|formula| &*formula.name.value)
            .filter(|name| Some(*name) != own.as_deref());
        self.flow.unknown_column(name, others)?;
        Ok(Expr::null())
    }
}
