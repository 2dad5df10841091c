//! Gives a route to each relation that begins with `column = constant` or `column in (...)` over a dataset, so that a
//! write finds the views that it concerns by key.
//!
//! The filter stays, so it is always sound to feed a view more than its route asks for. The route must have every row
//! that can pass or fail, so nothing before that test may be able to fail.
//!
//! ```text
//! orders                         orders where customer is 7
//! filter customer = 7      =>    filter customer = 7
//! ```

use tallyflow_operators::expr::{self, Comparison, Expr};
use tallyflow_operators::value::{Datum, Key, KeyBuf, Timestamp};

use crate::logical::{ColumnId, Columns, Logical, Op, Rel, Route};

pub(super) fn rewrite(view: &mut Logical) {
    // Every write may move a final view's watermark.
    if view.timeline.is_none() {
        view.rel.rewrite_each(&mut |rel| rel.get.route = route(rel, &view.columns));
    }
}

fn route(rel: &Rel, columns: &Columns) -> Option<Route> {
    if !rel.get.shape.is_dataset() {
        return None;
    }
    for step in &rel.steps {
        match &step.op {
            Op::Filter(condition) => {
                let parts = condition.conjuncts();
                let can_fail = |part: &&Expr| part.can_fail_as_condition(columns.known());
                for (at, part) in parts.iter().enumerate() {
                    if can_fail(part) {
                        return None;
                    }
                    if let Some((column, mut values)) = wanted_values(part)
                        && rel.get.columns().contains(&column)
                    {
                        // The parts after one that is null are still evaluated.
                        if parts[at + 1..].iter().any(can_fail) {
                            values.push(Datum::Null);
                        }
                        return Some(Route { slot: column - rel.get.first, keys: keys_of(values) });
                    }
                }
            }
            Op::Map(..) if !step.op.can_fail(columns) => {}
            _ => return None,
        }
    }
    None
}

/// The column that a test compares with constants, and those, if it is false of any other value but null.
fn wanted_values(test: &Expr) -> Option<(ColumnId, Vec<Datum<'_>>)> {
    let Expr::Call(op, operands) = test else { return None };
    let (column, constants) = match (op, &operands[..]) {
        (expr::Op::Compare(Comparison::Equal) | expr::Op::In, [Expr::Column(column), rest @ ..]) => {
            (column, rest)
        }
        (expr::Op::Compare(Comparison::Equal), [_, Expr::Column(column)]) => (column, &operands[..1]),
        _ => return None,
    };
    let values = constants.iter().map(|constant| constant.as_literal().filter(has_one_key));
    Some((*column, values.collect::<Option<_>>()?))
}

/// Whether all the values that equal this one have its key. A time also equals the ISO text for it.
fn has_one_key(value: &Datum<'_>) -> bool {
    match value {
        Datum::Text(text) => Timestamp::parse(text).is_none(),
        Datum::Bool(_) | Datum::Int(_) | Datum::Float(_) | Datum::Decimal(_) => true,
        _ => false,
    }
}

fn keys_of(values: Vec<Datum<'_>>) -> Vec<Key> {
    let mut buffer = KeyBuf::default();
    let mut keys: Vec<Key> = values.into_iter().map(|value| Key::new(buffer.encode([value]))).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}
