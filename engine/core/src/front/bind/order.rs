//! Binds the stages that order rows, or that keep some by their place in an order.

use tallyflow_operators::expr::Expr;
use tallyflow_operators::value::SortKey;

use super::binder::Binder;
use crate::data::{Code, Error, Result};
use crate::front::document::SortBy;
use crate::front::text::Text;
use crate::logical::{Op, TopK, ascending, total_order};

impl Binder<'_> {
    pub(super) fn sort(&mut self, keys: &[SortBy]) -> Result<()> {
        if self.is_final {
            let message =
                "in a view with `emit: final`, `sort` cannot be used, since rows are sent in order of time";
            return Err(Error::new(Code::NotFinal, message).at(&self.span));
        }
        let keys = self.sort_keys(keys)?;
        let keys = self.intrinsic(&keys);
        let plain = self.rows.rel.without_ranks(&keys);

        self.heading_mut().order = total_order(&plain, &self.heading().order);
        Ok(())
    }

    /// The total order that `keys` start, heeding the intrinsic orders of their columns.
    fn order_from(&mut self, keys: &[SortKey]) -> Vec<SortKey> {
        total_order(&self.intrinsic(keys), &self.heading().order)
    }

    /// Has an order that is just the identity's heed the intrinsic orders of its columns.
    pub(super) fn order_by_identity(&mut self) {
        let identity = &self.heading().identity;
        if identity.iter().any(|column| self.columns.traits[*column].order.is_some()) {
            let keys = ascending(identity);
            self.show_rows();
            self.heading_mut().order = self.order_from(&keys);
        }
    }

    pub(super) fn sort_keys(&mut self, keys: &[SortBy]) -> Result<Vec<SortKey>> {
        let mut bound = Vec::new();
        for &SortBy { ref field, descending, nulls_first } in keys {
            bound.push(SortKey { column: self.column(field)?, descending, nulls_first });
        }
        Ok(bound)
    }

    /// The keys without repeats, and with a hidden column for what each that has an intrinsic order sorts by.
    pub(super) fn intrinsic(&mut self, keys: &[SortKey]) -> Vec<SortKey> {
        let mut keys = total_order(keys, &[]);
        for key in &mut keys {
            if let Some(order) = self.columns.traits[key.column].order.clone() {
                let label = format!("order of {}", self.columns.labels[key.column]);
                key.column = self.helper_for(Expr::apply(order, [Expr::Column(key.column)]), &label);
            }
        }
        keys
    }

    /// Binds `skip` or `limit`. A run of them is one step.
    pub(super) fn take(&mut self, skip: usize, limit: usize) {
        if let Some(last) = self.rows.rel.steps.last_mut()
            && let Op::TopK(top) = &mut last.op
            && top.partition.is_empty()
            && top.order == self.rows.heading.order
        {
            let left = if top.limit == usize::MAX { usize::MAX } else { top.limit.saturating_sub(skip) };
            top.skip = top.skip.saturating_add(skip);
            top.limit = left.min(limit);
            return;
        }
        let order = self.heading().order.clone();
        self.top_k(TopK { partition: Vec::new(), order, ties: None, skip, limit });
    }

    pub(super) fn top_per_group(&mut self, limit: usize, keys: &[SortBy], partition: &[Text]) -> Result<()> {
        let partition = self.columns_of(partition)?;
        let keys = self.sort_keys(keys)?;
        let order = self.order_from(&keys);
        self.top_k(TopK { partition, order, ties: None, skip: 0, limit });
        Ok(())
    }

    /// Binds a `distinct` of whole rows.
    pub(super) fn distinct(&mut self) -> Result<()> {
        if !self.heading().is_fixed {
            self.names = None;
        }
        self.top_per_group(1, &[], &self.column_names())
    }

    fn top_k(&mut self, top: TopK) {
        self.push(Op::TopK(top), None);
        self.note_that_rows_change();
    }
}
