//! Sheets, built in code.

use super::yaml::quoted;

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
        self.formula(name, "expr", expr)
    }

    /// Adds one value for the whole input, such as `sum(profit)`.
    pub fn reduce(self, name: &str, expr: &str) -> Self {
        self.formula(name, "reduce", expr)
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

    fn formula(mut self, name: &str, key: &str, expr: &str) -> Self {
        self.formulas.push(format!("{{as: {}, {key}: {}}}", quoted(name), quoted(expr)));
        self
    }
}
