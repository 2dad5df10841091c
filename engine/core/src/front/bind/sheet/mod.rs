//! Binds the `sheet` stage, a level at a time. For profit, total and share, profit is in the first level with the
//! total of it, and share is in the second.

mod formulas;
mod levels;
mod totals;

use tallyflow_operators::ops::reduce::Budget;

use self::formulas::Formulas;
use self::levels::Levels;
use super::binder::Binder;
use crate::data::Result;
use crate::front::document;
use crate::logical::{Op, Sheet};

impl Binder<'_> {
    pub(super) fn sheet(&mut self, written: &document::Sheet) -> Result<()> {
        let formulas = Formulas::new(written, self.language)?;
        self.count_stages(formulas.top_level())?;

        // A failure to spill is in no row, and fails the view whatever `onError` says.
        self.current.tolerated = false;
        self.current.input = None;
        let budget = written.column_budget.map(|bytes| Budget { bytes, site: self.site(None) });

        let blank_failures = written.blank_failures || self.skips_errors;
        self.current.tolerated = blank_failures;
        self.heading_mut().only_grows &= !written.has_reduces();
        self.show_rows();
        let mut binding = Levels::new(self, &formulas, blank_failures);
        let mut levels = Vec::new();
        for level in 0..=formulas.top_level() {
            levels.push(binding.level(level)?);
        }
        let columns = binding.columns;

        self.push(Op::Sheet(Sheet { levels, blank_failures, budget }), None);
        for (at, column) in columns.into_iter().enumerate() {
            self.heading_mut().set(formulas.name(at), column.expect("every formula is in some level"));
        }
        Ok(())
    }
}
