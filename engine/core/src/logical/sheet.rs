//! A sheet, as levels: cells over each row, then totals of those, then cells that read the totals, and so on.

use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::{Aggregate, Budget};
use tallyflow_operators::value::SortKey;

use super::columns::ColumnId;

#[derive(Clone, Debug)]
pub(crate) struct Sheet {
    pub levels: Vec<Level>,
    /// Whether a row goes on with null in its failing cells.
    pub blank_failures: bool,
    pub budget: Option<Budget>,
}

#[derive(Clone, Debug)]
pub(crate) struct Level {
    /// The formulas, each after all that it reads.
    pub cells: Vec<Cell>,
    /// The inputs of the totals' aggregates, which every row must store.
    pub inputs: Vec<Cell>,
    /// Pairs of a new column and an old one with the same values. Only rows in which the old one is a number pass the
    /// level, so the new one is known to be a number.
    pub narrowed: Vec<(ColumnId, ColumnId)>,
    pub totals: Option<Totals>,
    /// Where its rows are attributed.
    pub site: Site,
}

#[derive(Clone, Debug)]
pub(crate) struct Cell {
    pub column: ColumnId,
    pub expr: Expr,
    pub site: Site,
}

/// Aggregates of all the rows, and formulas over those. Each formula is then a column of every row.
#[derive(Clone, Debug)]
pub(crate) struct Totals {
    pub aggregates: Vec<Aggregate>,
    /// The order of the rows, if an aggregate follows it.
    pub order: Vec<SortKey>,
    /// The column of each aggregate's result, and of its fault if it has no result. Only the formulas read them.
    pub results: Vec<ColumnId>,
    pub faults: Vec<ColumnId>,
    /// Each reads those, and earlier totals.
    pub formulas: Vec<Cell>,
    /// For each formula, which of the aggregates each of its calls is, in the order written.
    pub calls: Vec<Vec<usize>>,
    pub site: Site,
}

impl Sheet {
    /// Every formula and every input of an aggregate.
    pub fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.levels.iter().flat_map(|level| {
            let totals = level.totals.iter().flat_map(|totals| &totals.formulas);
            level.cells.iter().chain(&level.inputs).chain(totals)
        })
    }

    /// The sites at which a row can fail. They all show the sheet's input row.
    pub fn row_sites(&self) -> impl Iterator<Item = Site> {
        self.levels.iter().flat_map(|level| level.cells.iter().chain(&level.inputs)).map(|cell| cell.site)
    }

    pub fn totals(&self) -> impl Iterator<Item = &Totals> {
        self.levels.iter().filter_map(|level| level.totals.as_ref())
    }
}
