//! Binds the `sheet` stage, a level at a time. For profit, total and share, profit is in the first level with the
//! total of it, and share is in the second.

mod formulas;
mod levels;
mod others;
mod partitions;
mod totals;

use tallyflow_operators::ops::reduce::Budget;

use self::formulas::Formulas;
use self::levels::Levels;
use super::binder::Binder;
use crate::data::Result;
use crate::front::document::{self, Formula};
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
        if written.formulas.iter().any(|formula| formula.over.is_some()) {
            self.note_that_rows_change();
        }
        self.show_rows();
        let mut binding = Levels::new(self, &formulas, blank_failures);
        binding.totals_of_other_inputs()?;
        // The levels that follow each other make one step, and windows come between those.
        let mut steps = Vec::new();
        for number in 0..=formulas.top_level() {
            let mut level = binding.level(number)?;
            steps.extend(binding.windows.drain(..).map(Op::Window));
            let partitioned = binding.gather_by_partition(number, &mut level)?;
            binding.add_totals(formulas.at_level(number + 1, Formula::is_total), &mut level)?;
            match steps.last_mut() {
                Some(Op::Sheet(sheet)) => sheet.levels.push(level),
                _ => steps.push(Op::Sheet(Sheet { levels: vec![level], blank_failures, budget })),
            }
            for reduces in partitioned {
                binding.add_window(reduces);
            }
        }
        let columns = binding.columns;
        let is_idle = |step: &Op| matches!(step, Op::Sheet(sheet) if sheet.cells().next().is_none());
        let has_windows = steps.len() > 1;
        for step in steps.into_iter().filter(|step| !(has_windows && is_idle(step))) {
            self.push(step, None);
        }
        for (at, column) in columns.into_iter().enumerate() {
            self.heading_mut().set(formulas.name(at), column.expect("every formula is in some level"));
        }
        self.rows.under.extend(written.other_sources().map(|source| source.value.as_str().into()));
        Ok(())
    }
}
