//! Plans `union`. Each side is laid out as: which side it is, the left's order, the right's, and the columns.

use tallyflow_operators::expr::{Expr, Kind};
use tallyflow_operators::value::{Datum, SortKey};

use super::flow::Flow;
use super::{Binding, NodeOp, Shape, Slot, Traits};
use crate::data::Result;
use crate::front::document::Text;

impl Flow<'_> {
    pub(super) fn union(&mut self, dataset: &Text) -> Result<()> {
        self.begin_all();
        self.run_steps();
        let left = self.shape.clone();
        let (right, _, (output, sources)) = self.branch(dataset, |flow| {
            flow.begin_all();
            let (output, sources) = combined([&left, &flow.shape]);
            flow.lay_out(1, &sources);
            Ok((output, sources))
        })?;
        self.lay_out(0, &sources);
        (self.shape, self.outlet) = (output, self.site(None));
        self.rows = self.node(NodeOp::Union(self.outlet), [self.rows, right], self.current.describe());
        Ok(())
    }

    fn lay_out(&mut self, side: usize, sources: &[[Option<Slot>; 2]]) {
        let tag = self.slot_for(Expr::literal(Datum::Int(side as i64)), "side");
        let null = self.slot_for(Expr::null(), "padding");
        self.map(
            [tag].into_iter().chain(sources.iter().map(|source| source[side].unwrap_or(null))).collect(),
        );
    }
}

/// The shape of the union, and for each slot after the first, where each side has its value.
fn combined(sides: [&Shape; 2]) -> (Shape, Vec<[Option<Slot>; 2]>) {
    let (fixed, only_grows) = (sides.iter().all(|side| side.fixed), sides.iter().all(|side| side.only_grows));
    let (mut output, mut sources) =
        (Shape { fixed, only_grows, is_always_identified: true, ..Shape::default() }, Vec::new());
    output.add_slot("side", Kind::INT);
    output.identify_by_first(1);
    for (at, side) in sides.into_iter().enumerate() {
        for key in &side.order {
            let column = output.add_slot_like(side, key.column);
            output.order.push(SortKey { column, ..*key });
            output.identity.extend(side.identity.contains(&key.column).then_some(column));
            sources.push([0, 1].map(|side| (side == at).then_some(key.column)));
        }
    }
    for Binding { name, .. } in sides.iter().flat_map(|side| &side.columns) {
        if output.find(name).is_none() {
            let source = sides.map(|side| side.columns[side.find(name)?].slot());
            let given = || sides.iter().zip(source).filter_map(|(side, slot)| Some((side, slot?)));
            let slot = output
                .add_slot(name, given().fold(Kind::Null, |kind, (side, slot)| kind.or(side.kinds[slot])));
            output.apparent[slot] =
                given().fold(Kind::Null, |kind, (side, slot)| kind.or(side.apparent[slot]));
            output.traits[slot] =
                given().fold(Traits::default(), |traits, (side, slot)| traits.or(&side.traits[slot]));
            output.columns.push(Binding::of_slot(name, slot));
            sources.push(source);
        }
    }
    (output, sources)
}
