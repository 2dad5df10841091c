//! Sheets, built in code.

use super::yaml::{names, quoted};

/// Named formulas, which may read each other in any order.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sheet {
    pub(super) formulas: Vec<String>,
    pub(super) options: String,
}

impl Sheet {
    /// A sheet with no formulas yet.
    pub fn new() -> Self {
        Sheet::default()
    }

    /// Adds a value for each row.
    pub fn expr(self, name: &str, expr: &str) -> Self {
        self.formula(name, format!("expr: {}", quoted(expr)))
    }

    /// Adds one value for the whole input, such as `sum(profit)`.
    pub fn reduce(self, name: &str, expr: &str) -> Self {
        self.formula(name, format!("reduce: {}", quoted(expr)))
    }

    /// Adds one value for each set of rows that agree in some columns.
    pub fn reduce_by<'a>(self, name: &str, expr: &str, partition: impl IntoIterator<Item = &'a str>) -> Self {
        self.formula(name, format!("reduce: {}, partitionBy: {}", quoted(expr), names(partition)))
    }

    /// Adds one value for all the rows of another dataset or view.
    pub fn reduce_from(self, name: &str, expr: &str, dataset: &str) -> Self {
        self.formula(name, format!("reduce: {}, from: {}", quoted(expr), quoted(dataset)))
    }

    /// Puts null in a cell that fails, instead of failing the view.
    pub fn null_on_error(mut self) -> Self {
        self.options += ", onError: null";
        self
    }

    /// Caps the typed columns that stay in memory. Past it, the least recently used spill to a temporary file.
    pub fn column_budget_bytes(mut self, bytes: usize) -> Self {
        self.options += &format!(", columnBudgetBytes: {bytes}");
        self
    }

    fn formula(mut self, name: &str, keys: String) -> Self {
        self.formulas.push(format!("{{as: {}, {keys}}}", quoted(name)));
        self
    }
}
