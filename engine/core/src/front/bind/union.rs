//! Binds `union`. Its columns are: which side a row is from, the left's order, the right's, and then the named ones.

use std::sync::Arc;

use tallyflow_operators::expr::Kind;
use tallyflow_operators::value::SortKey;

use super::binder::{Binder, Rows};
use crate::data::Result;
use crate::front::document::Relation;
use crate::logical::{Heading, Op, Union};

impl Binder<'_> {
    pub(super) fn union(&mut self, input: &Relation) -> Result<()> {
        self.enter_input(input)?;
        let Rows { rel, heading: right, .. } = self.leave_input();
        let left = Arc::clone(&self.rows.heading);

        let mut heading = Heading {
            is_fixed: left.is_fixed && right.is_fixed,
            only_grows: left.only_grows && right.only_grows,
            expires: left.expires || right.expires,
            is_always_identified: true,
            ..Heading::default()
        };
        let side = self.columns.add("side", Kind::INT);
        heading.identify_also_by(side);
        let mut columns = Vec::new();
        for (at, ours) in [&left, &right].into_iter().enumerate() {
            for key in &ours.order {
                let mut sources = [None, None];
                sources[at] = Some(key.column);
                let label = self.columns.labels[key.column].clone();
                let column = self.columns.add_for_both(&label, sources);
                heading.order.push(SortKey { column, ..*key });
                if ours.identity.contains(&key.column) {
                    heading.identity.push(column);
                }
                columns.push((column, sources));
            }
        }
        for name in left.names().chain(right.names().filter(|name| left.find(name).is_none())) {
            let sources = [left.find(name), right.find(name)];
            let column = self.columns.add_for_both(name, sources);
            heading.named.push((name.into(), column));
            columns.push((column, sources));
        }

        let identity = heading.identity.clone();
        self.rows.heading = Arc::new(heading);
        self.rows.helpers.clear();
        self.push(Op::Union(Union { right: rel, side, columns, identity }.into()), None);
        Ok(())
    }
}
