//! Plans a sheet, a level at a time.
//!
//! A level has a layer of cells over the rows. If it has totals, one global Reduce aggregates that layer, the totals are
//! worked out as cells of its one row, and every worker gets that row as the scalars. For profit, total and share:
//!
//! ```text
//! rows ─ cells: profit ─┬────────────────────────────── cells: check share ─ rows
//!                       └─ reduce: sum ─ cells: total ──┴─────────────────── scalars
//! ```
//!
//! A formula that reads a scalar is deferred if its failures can be told from the scalars alone.

use tallyflow_operators::expr::{self, Expr, Kinds};
use tallyflow_operators::ops::cells::{CellsSpec, Formula};
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::{Aggregate, OnFault, Phase, ReduceSpec};
use tallyflow_operators::state::index::IndexSpec;

use super::error_row::Reporter;
use super::frame::Frame;
use super::node::{NodeId, NodeOp};
use super::planner::Planner;
use super::stateful::aggregates_in;
use crate::data::Name;
use crate::data::error::quoted_list;
use crate::logical::{Cell, ColumnId, INPUT, Level, Sheet, Totals, ids};

/// Whatever reads a deferred formula takes a copy of it, so chains of them could double at every link.
const LARGEST_DEFERRED: usize = 64;

/// The cells of the level being planned.
#[derive(Default)]
struct Layer {
    formulas: Vec<Formula>,
    /// The names of those that are only checked.
    checked: Vec<Name>,
}

impl Planner<'_> {
    pub(super) fn sheet(&mut self, frame: &mut Frame, sheet: &Sheet, site: Site) {
        self.store(frame, sheet.totals().flat_map(|totals| ids(&totals.order)), site);
        if let Some(first) = sheet.row_sites().next() {
            self.store_order_of_failures(frame, first);
        }
        self.flush(frame);
        // Each layer's rows start with the sheet's input row.
        for site in sheet.row_sites() {
            self.show_failures(site, frame, Reporter::Other);
        }
        frame.only_grows &= sheet.totals().next().is_none();
        for level in &sheet.levels {
            self.level(frame, level, sheet);
        }
    }

    fn level(&mut self, frame: &mut Frame, level: &Level, sheet: &Sheet) {
        let width = frame.width();
        let mut layer = Layer::default();
        for cell in &level.cells {
            self.formula(frame, cell, &mut layer);
        }
        for cell in &level.inputs {
            store_cell(frame, cell.column, &frame.written_out(&cell.expr), cell.site, &mut layer);
        }
        for (new, old) in &level.narrowed {
            frame.alias(*new, *old);
        }
        let aggregates = level.totals.iter().flat_map(|totals| &totals.aggregates);
        let aggregates =
            Vec::from_iter(aggregates.map(|aggregate| self.with_stored_input(frame, aggregate, &mut layer)));

        if !layer.formulas.is_empty() {
            let stored =
                Vec::from_iter(frame.stored[width..].iter().map(|column| &self.columns.labels[*column]));
            let mut notes = Vec::new();
            if !stored.is_empty() {
                notes.push(format!("stores {}", quoted_list(&stored, "and")));
            }
            if !layer.checked.is_empty() {
                notes.push(format!(
                    "evaluates {} only when a scalar could fail it",
                    quoted_list(&layer.checked, "and")
                ));
            }
            let spec = CellsSpec {
                width,
                formulas: layer.formulas,
                keep: (0..frame.width()).collect(),
                blank_failures: sheet.blank_failures,
                only_grows: frame.only_grows,
                site: level.site,
            };
            frame.moved_to(self.cells(frame.node, frame.scalar_set, spec, notes.join("; ")));
            frame.outlet = level.site;
        }
        if let Some(totals) = &level.totals {
            self.totals(frame, totals, &aggregates, sheet);
        }
    }

    fn formula(&mut self, frame: &mut Frame, cell: &Cell, layer: &mut Layer) {
        let expr = frame.written_out(&cell.expr);
        match self.deferrable(frame, &expr, cell, layer) {
            None => store_cell(frame, cell.column, &expr, cell.site, layer),
            Some((expr, hazards)) if hazards.is_empty() => frame.defer(cell.column, expr, cell.site),
            Some((expr, hazards)) => {
                let hazard = Some(Expr::call(expr::Op::Or, hazards));
                layer.formulas.push(Formula { expr: frame.in_slots(&expr), hazard, site: cell.site });
                layer.checked.push(self.columns.labels[cell.column].clone());
                // The check reports the failures, so wherever else it is evaluated it has none.
                frame.defer(cell.column, Expr::call(expr::Op::OrNull, [expr]), cell.site);
            }
        }
    }

    /// A formula as it can be deferred, with its hazards. That may take storing a part that reads only the row.
    fn deferrable(
        &mut self,
        frame: &mut Frame,
        expr: &Expr,
        cell: &Cell,
        layer: &mut Layer,
    ) -> Option<(Expr, Vec<Expr>)> {
        if expr.scalars().next().is_none() || expr.nodes().nth(LARGEST_DEFERRED).is_some() {
            return None;
        }
        if let Some(hazards) = expr.hazards(self.known(frame)) {
            return Some((expr.clone(), hazards));
        }
        let mut rest = expr.clone();
        let part = rest.take_leading_row_part(self.columns.len())?;
        let column = self.columns.add_for(&format!("part of {}", self.columns.labels[cell.column]), &part);
        let hazards = rest.hazards(self.known(frame))?;
        store_cell(frame, column, &part, cell.site, layer);
        // It is kept for as long as the formula is.
        frame.drop_columns(&[column]);
        Some((rest, hazards))
    }

    fn known<'k>(&'k self, frame: &'k Frame) -> Kinds<'k> {
        Kinds { columns: &self.columns.kinds, scalars: &frame.scalars }
    }

    /// An aggregate of a stored column. A deferred input gets a stored copy, and stays deferred for its other readers.
    fn with_stored_input(
        &mut self,
        frame: &mut Frame,
        aggregate: &Aggregate,
        layer: &mut Layer,
    ) -> Aggregate {
        let Some((input, deferred)) =
            aggregate.column.and_then(|input| Some((input, frame.deferred(input)?.clone())))
        else {
            return aggregate.clone();
        };
        let copy = self.columns.add_like(input);
        store_cell(frame, copy, &deferred.expr, deferred.site, layer);
        frame.drop_columns(&[copy]);
        Aggregate { column: Some(copy), ..aggregate.clone() }
    }

    /// Aggregates a frame's rows, works out the totals, and makes them scalars.
    ///
    /// The Reduce's row has the results and then their faults. The scalars so far follow as cells, and then the new ones.
    fn totals(&mut self, frame: &mut Frame, totals: &Totals, aggregates: &[Aggregate], sheet: &Sheet) {
        let spec = ReduceSpec {
            keys: Vec::new(),
            keys_have_one_form: true,
            aggregates: aggregates_in(frame, aggregates),
            order: frame.order(&totals.order),
            only_grows: false,
            phase: Phase::Only,
            budget: sheet.budget,
            on_fault: OnFault::Append,
            site: totals.site,
        };
        let reduced = self.reduce_rows(frame.node, spec, format!("{}: global", self.sites[totals.site]));

        let row = Frame::of(reduced, totals.results.iter().chain(&totals.faults).copied(), totals.site);
        let width = row.width();
        let earlier =
            (0..frame.scalars.len()).map(|at| Formula { expr: Expr::Scalar(at), hazard: None, site: INPUT });
        let mut formulas = Vec::from_iter(earlier);
        for Cell { column, expr, site } in &totals.formulas {
            let expr = expr.substitute(&mut |read| match frame.totals.get(&read) {
                Some(scalar) => Expr::Column(width + scalar),
                None => Expr::Column(row.slot(read)),
            });
            frame.add_scalar(*column, self.columns.kinds[*column]);
            formulas.push(Formula { expr, hazard: None, site: *site });
        }

        let names = Vec::from_iter(totals.formulas.iter().map(|cell| &self.columns.labels[cell.column]));
        let note = format!("works out {}", quoted_list(&names, "and"));
        let spec = CellsSpec {
            width,
            keep: (width..width + formulas.len()).collect(),
            formulas,
            blank_failures: true,
            only_grows: false,
            site: self.site_beside(totals.site),
        };
        let scalars = self.cells(reduced, frame.scalar_set, spec, note);
        let scalars = self.on_every_worker(scalars, totals.site);
        self.set_scalars(frame, scalars);
    }

    /// A node that has the one row of another on every worker, and keeps it there for whatever is built on it later.
    pub(super) fn on_every_worker(&mut self, node: NodeId, site: Site) -> NodeId {
        if !self.is_parallel {
            return node;
        }
        let copies = self.node(NodeOp::Broadcast, [node], "to every worker".into());
        let spec = IndexSpec { keys: Vec::new(), order: Vec::new(), site: self.site_beside(site) };
        self.node(NodeOp::Index(spec), [copies], format!("{}: the scalars", self.sites[site]))
    }
}

/// Makes an expression over stored columns a stored cell of a layer.
fn store_cell(frame: &mut Frame, column: ColumnId, expr: &Expr, site: Site, layer: &mut Layer) {
    layer.formulas.push(Formula { expr: frame.in_slots(expr), hazard: None, site });
    frame.append(column);
}
