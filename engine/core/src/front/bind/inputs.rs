//! Binds a stage's second input: a name, or an inline `{from, pipe}`.

use super::binder::{Binder, Rows};
use crate::data::Result;
use crate::front::document::Relation;
use crate::logical::SiteInfo;

impl Binder<'_> {
    /// Sets the rows so far aside, and makes them those of another input until [`Binder::leave_input`].
    pub(super) fn enter_input(&mut self, input: &Relation) -> Result<()> {
        let site = self.site(None);
        let shape = (self.shape_of)(&input.from.value);
        let rows = Rows::of(&input.from, shape, site, &mut self.columns)?;
        self.waiting.push(std::mem::replace(&mut self.rows, rows));
        self.start_rows();
        self.note_boundary();

        let outer = self.current.clone();
        let span = self.span.clone();
        for (at, stage) in input.stages.iter().enumerate() {
            self.current.phase += 1;
            self.stage(stage, &input.stages[at + 1..])?;
        }
        // The errors of the stage itself come after those of its input.
        let phase = self.current.phase + usize::from(!input.stages.is_empty());
        self.current = SiteInfo { phase, ..outer };
        self.span = span;
        self.show_rows();
        Ok(())
    }

    /// Goes back to the rows that were set aside, and returns those of the input.
    pub(super) fn leave_input(&mut self) -> Rows {
        let resumed = self.waiting.pop().expect("an input has been entered");
        let input = std::mem::replace(&mut self.rows, resumed);
        self.rows.under.extend_from_slice(&input.under);
        self.current.formula = None;
        self.show_rows();
        // Only the watermark of the view's own input says when its rows are final.
        for traits in &mut self.columns.traits[input.rel.get.first..] {
            traits.time = None;
        }
        input
    }

    /// Whether the rows so far are those of some stage's second input.
    pub(super) fn is_in_input(&self) -> bool {
        !self.waiting.is_empty()
    }
}
