//! Plans the stages that order rows, or that keep some by their place in an order.

use tallyflow_operators::expr::{Expr, Kind};
use tallyflow_operators::ops::take::TakeSpec;
use tallyflow_operators::value::SortKey;

use super::flow::Flow;
use super::{NodeOp, Slot};
use crate::data::Result;
use crate::front::document::Text;
use crate::front::expression::Parsed;

impl Flow<'_> {
    pub(super) fn sort(&mut self, keys: &[(Text, bool)]) -> Result<()> {
        self.begin(keys.iter().map(|(name, _)| name));
        let keys = self.sort_keys(keys)?;
        self.sort_by(&keys);
        Ok(())
    }

    fn sort_by(&mut self, keys: &[SortKey]) {
        let keys = self.intrinsic(keys);
        self.shape.order = self.shape.ordered_by(&keys);
    }

    /// Has an order that is just the identity's heed the intrinsic orders of its columns.
    pub(super) fn heed_intrinsic_orders(&mut self) {
        if self.shape.identity.iter().any(|slot| self.shape.traits[*slot].order.is_some()) {
            self.begin([]);
            self.sort_by(&self.shape.identity_keys());
        }
    }

    /// The slot of a column that is not deferred. One that has yet to arrive has a slot of nulls, the same each time.
    pub(super) fn slot_of(&mut self, name: &Text) -> Result<Slot> {
        let expr = self.bind(&Parsed::name(name))?;
        let stands_in =
            |slot: &Slot| self.shape.kinds[*slot] == Kind::Null && self.shape.labels[*slot] == name.value;
        let stand_in = (0..self.shape.width()).find(stands_in).filter(|_| expr == Expr::null());
        Ok(stand_in.unwrap_or_else(|| self.slot_for(expr, &name.value)))
    }

    pub(super) fn sort_keys(&mut self, keys: &[(Text, bool)]) -> Result<Vec<SortKey>> {
        keys.iter()
            .map(|(name, descending)| Ok(SortKey { column: self.slot_of(name)?, descending: *descending }))
            .collect()
    }

    pub(super) fn partition_keys(&mut self, names: &[Text]) -> Result<Vec<SortKey>> {
        names.iter().map(|name| self.slot_of(name).map(SortKey::ascending)).collect()
    }

    /// The keys without repeats, and with a hidden slot for what each column that has an intrinsic order sorts by.
    pub(super) fn intrinsic(&mut self, keys: &[SortKey]) -> Vec<SortKey> {
        let firsts = keys
            .iter()
            .enumerate()
            .filter(|(at, key)| keys[..*at].iter().all(|other| other.column != key.column));
        let keys = firsts.map(|(_, key)| match self.shape.traits[key.column].order.clone() {
            Some(order) => {
                let label = format!("order of {}", self.shape.labels[key.column]);
                SortKey {
                    column: self.slot_for(Expr::apply(order, [Expr::Column(key.column)]), &label),
                    ..*key
                }
            }
            None => *key,
        });
        keys.collect()
    }

    pub(super) fn take(&mut self, skip: usize, limit: usize) {
        let previous = self.stages.last().map(|(op, _)| *op);
        if let (Some("skip" | "limit"), NodeOp::Take(spec)) = (previous, &mut self.nodes[self.rows].op) {
            (spec.skip, spec.limit) = (
                spec.skip.saturating_add(skip),
                match spec.limit {
                    usize::MAX => limit,
                    earlier => earlier.saturating_sub(skip).min(limit),
                },
            );
            self.notes[self.rows] += &format!(", {}", self.current.describe());
            return;
        }
        self.flush();
        self.outlet = self.site(None);
        let (order, identity, site) = (self.shape.order.clone(), self.shape.identity_keys(), self.outlet);
        let (partition, only_grows) = (Vec::new(), std::mem::take(&mut self.shape.only_grows));
        self.take_node(TakeSpec { partition, order, ties: None, identity, skip, limit, only_grows, site });
    }

    pub(super) fn top_per_group(
        &mut self,
        limit: usize,
        keys: &[(Text, bool)],
        partition: &[Text],
    ) -> Result<()> {
        self.begin(partition.iter().chain(keys.iter().map(|(name, _)| name)));
        self.flush();
        self.begin([]);
        let (partition, keys) = (self.partition_keys(partition)?, self.sort_keys(keys)?);
        let keys = self.intrinsic(&keys);
        self.run_steps();
        self.outlet = self.site(None);
        let (order, identity, site) = (self.shape.ordered_by(&keys), self.shape.identity_keys(), self.outlet);
        let only_grows = std::mem::take(&mut self.shape.only_grows);
        self.take_node(TakeSpec { partition, order, ties: None, identity, skip: 0, limit, only_grows, site });
        Ok(())
    }

    pub(super) fn take_node(&mut self, spec: TakeSpec) {
        let order = self.shape.describe_order(&spec.partition, &spec.order);
        let note = format!("{order}; {}", self.sites[spec.site].describe());
        self.rows = self.node(NodeOp::Take(spec), [self.rows], note);
    }
}
