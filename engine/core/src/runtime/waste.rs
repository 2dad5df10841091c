//! Gives up a view's delta joins if they fetch many rows only to leave them out.
//!
//! That happens when few rows find a partner in an earlier join, which no plan can foresee. Storing the rows costs a
//! pass over the view's datasets. So it is done once about as much has been wasted, and at worst doubles the cost.

use super::Coordinator;
use super::catalog::Catalog;
use super::view::Recalls;
use crate::data::Result;

/// So few wasted rows are not worth planning a view again.
const LEAST_WASTE: i64 = 4_096;

/// About how many rows can be recalled in the time that it takes to build a view over one.
const RECALLS_IN_A_BUILD: i64 = 4;

impl Catalog {
    /// Takes in how many rows a view's delta joins have wasted so far.
    pub fn note_waste(&mut self, at: usize, waste: i64) {
        let view = &self.views[at];
        if waste > LEAST_WASTE
            && view.recalls == Recalls::OnTrial
            && waste > RECALLS_IN_A_BUILD * self.rows_under(&view.definition) as i64
        {
            self.wasteful.insert(view.name.clone());
        }
    }
}

impl Coordinator {
    /// Starts to build the wasteful views again. Their rows stay the same, so their subscribers hear nothing.
    pub(super) fn store_wasteful_joins(&mut self) -> Result<()> {
        while let Some(name) = self.catalog.wasteful.pop() {
            let Some(view) = self.catalog.views.get_mut(&name) else { continue };
            view.recalls = Recalls::GivenUp;
            if !self.build_again(&name)? {
                self.catalog.views[&name].recalls = Recalls::Kept;
            }
        }
        Ok(())
    }
}
