//! The engine's order of rows, for hosts.

use std::cmp::Ordering;

use tallyflow_operators::expr::{Expr, Scope, Scratch};
use tallyflow_operators::value::{self as packed, Datum};

use crate::data::Row;
use crate::data::limits::LARGEST_ROW;

/// Orders a view's rows as a `sort` stage would: by intrinsic orders, with nulls last both ways, and with
/// ties in the view's own order. A column that a row lacks is null, as is a value whose registered order fails.
///
/// ```
/// # let engine = tallyflow::Engine::builder().build()?;
/// # engine.install(&tallyflow::Pipeline::from_yaml("{views: {customers: {from: t}}}")?)?;
/// let by = tallyflow::Comparator::new().ascending("tier").descending("revenue");
/// let mut rows = engine.view("customers")?.snapshot()?.rows;
/// rows.sort_by(|left, right| by.compare(left, right));
/// # Ok::<(), tallyflow::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Comparator {
    /// Columns, and whether each descends.
    keys: Vec<(String, bool)>,
}

impl Comparator {
    /// The view's own order.
    pub fn new() -> Self {
        Comparator::default()
    }

    /// Breaks the ties so far by a column, smallest first.
    pub fn ascending(mut self, column: &str) -> Self {
        self.keys.push((column.into(), false));
        self
    }

    /// Breaks the ties so far by a column, greatest first.
    pub fn descending(mut self, column: &str) -> Self {
        self.keys.push((column.into(), true));
        self
    }

    /// Which of two rows of one view comes first.
    pub fn compare(&self, left: &Row, right: &Row) -> Ordering {
        let mut by_keys = self.keys.iter().map(|(column, descending)| {
            let (left, right) = (sorts_by(left, column), sorts_by(right, column));
            let (left, right) = (left.get(0), right.get(0));
            if *descending && !left.is_null() && !right.is_null() {
                right.cmp(&left)
            } else {
                left.cmp(&right)
            }
        });
        by_keys.find(|order| order.is_ne()).unwrap_or_else(|| left.order_key().cmp(&right.order_key()))
    }
}

fn sorts_by(row: &Row, column: &str) -> packed::Row {
    let (value, order) = row.cell(column).unwrap_or((Datum::Null, None));
    let Some(order) = order else { return packed::Row::pack([value]) };
    let (expr, scratch) = (Expr::apply(order.clone(), [Expr::Column(0)]), Scratch::new(LARGEST_ROW));
    packed::Row::pack(expr.eval(&Scope { columns: &[value], scalars: &[], scratch: &scratch }))
}
