//! Readies each join that takes its match as a row arrives. In a final view, that is any whose right side has no time.
//!
//! Such a join keeps nothing, so its right side must be a table that it reads by key: nothing else is sure to be as it was
//! when the journal is replayed. What the binder has put on that side becomes a test of each pair.

use tallyflow_operators::expr::{self, Comparison, Expr};
use tallyflow_operators::ops::join::Matched;

use crate::data::error::quoted_list;
use crate::data::{Code, Error, Result};
use crate::front::document::{Body, Definition};
use crate::logical::{ColumnId, Columns, Get, Holder, Join, Logical, Op, Rel, SiteInfo, Step};

pub(super) fn rewrite(view: &mut Logical, definition: &Definition) -> Result<()> {
    if view.rel.get.at_arrival {
        let message = format!(
            "`{}` can be read at arrival only as the right side of a join, by its key",
            view.rel.get.source
        );
        return Err(Error::new(Code::InvalidParameter, message).at(definition.place_of_stage(0)));
    }
    if matches!(definition.body, Body::Sql(_)) && !view.unresolved.is_empty() {
        stand_in_for_keys(view, definition.is_final);
    }
    ready(&mut view.rel, &view.columns, &view.sites, definition)
}

/// In SQL, a column that has yet to arrive leaves no key in its join. So until it does, nulls meet each table's key.
fn stand_in_for_keys(view: &mut Logical, is_final: bool) {
    view.rel.rewrite_each(&mut |rel| {
        for mut step in std::mem::take(&mut rel.steps) {
            if let Op::Join(join) = &mut step.op
                && join.right.get.shape.holder == Holder::KeyedDataset
                && (is_final || join.is_at_arrival())
            {
                let missing =
                    Vec::from_iter(join.right.get.identity().filter(|key| !join.keys[1].contains(key)));
                for key in missing {
                    let null = view.columns.add_for("key", &Expr::null());
                    view.sites.push(view.sites[step.site].clone());
                    rel.steps.push(Step::new(Op::Map(null, Expr::null()), view.sites.len() - 1));
                    join.keys[0].push(null);
                    join.keys[1].push(key);
                }
            }
            rel.steps.push(step);
        }
    });
}

fn ready(rel: &mut Rel, columns: &Columns, sites: &[SiteInfo], definition: &Definition) -> Result<()> {
    for mut step in std::mem::take(&mut rel.steps) {
        let mut later = Vec::new();
        if let Op::Join(join) = &mut step.op {
            let Get { shape, source, .. } = &join.right.get;
            let is_table = !source.is_empty() && shape.time().is_none();
            join.right.get.at_arrival |=
                definition.is_final && is_table && !matches!(join.matched, Matched::AsOf(_));
        }
        match &mut step.op {
            Op::Join(join) if join.is_at_arrival() => {
                let SiteInfo { op, stage, .. } = sites[step.site];
                later = read_by_key(rel, join, columns, definition.is_final).map_err(|lack| {
                    let (code, what) = match definition.is_final {
                        true => (Code::NotFinal, format!("in a view with `emit: final`, `{op}` takes its match as a row arrives unless both sides have `time`, and so")),
                        false => (Code::InvalidParameter, format!("a `{op}` at arrival")),
                    };
                    Error::new(code, format!("{what} {lack}")).at(definition.place_of_stage(stage))
                })?;
            }
            op => op.right_mut().map_or(Ok(()), |right| ready(right, columns, sites, definition))?,
        }
        rel.steps.push(step);
        rel.steps.extend(later);
    }
    Ok(())
}

/// Leaves a join with just a table on its right, and returns the steps that must then follow it. Or says what it lacks.
fn read_by_key(left: &Rel, join: &mut Join, columns: &Columns, is_final: bool) -> Result<Vec<Step>, String> {
    let heading = &left.get.shape.heading;
    let only_grows =
        heading.never_retracts(false) && left.steps.iter().all(|step| step.op.works_row_by_row());
    if !is_final && !only_grows {
        return Err("needs rows that never change or go: those of a dataset with `keepRows: false`, or with `time` and no `expire`, before any stage that keeps rows".into());
    }
    let table = &join.right.get;
    if table.shape.holder != Holder::KeyedDataset || join.outer[1] {
        return Err(format!(
            "needs `{}` to be a dataset that has a `key`, and cannot be `right` or `full`",
            table.source
        ));
    }
    let mut pairs = Vec::from_iter(std::iter::zip(join.keys[0].clone(), join.keys[1].clone()));
    join.keys = Default::default();
    for key in table.identity() {
        // Until an open table has rows, a column of nulls stands for that of its key.
        let stands_for_key = |column: ColumnId| {
            let is_null = |step: &Step| matches!(&step.op, Op::Map(own, value) if *own == column && *value == Expr::null());
            columns.labels[column] == columns.labels[key] && join.right.steps.iter().any(is_null)
        };
        let Some(at) = pairs.iter().position(|(_, theirs)| *theirs == key || stands_for_key(*theirs)) else {
            let key = Vec::from_iter(
                table.shape.heading.identity.iter().map(|slot| &table.shape.columns.labels[*slot]),
            );
            return Err(format!(
                "must be on the whole key of `{}`, which is {}",
                table.source,
                quoted_list(&key, "and")
            ));
        };
        join.keys[0].push(pairs.remove(at).0);
        join.keys[1].push(key);
    }

    let equal = |(ours, theirs)| {
        Expr::call(expr::Op::Compare(Comparison::Equal), [Expr::Column(ours), Expr::Column(theirs)])
    };
    let mut tests = Vec::from_iter(pairs.into_iter().map(equal));
    let mut later = Vec::new();
    for step in std::mem::take(&mut join.right.steps) {
        match step.op {
            Op::Filter(test) => tests.push(test),
            // It stands for a column that the table has yet to get.
            Op::Map(_, ref value) if *value == Expr::null() => later.push(step),
            _ => {
                return Err(format!(
                    "can only filter `{}`; compute the rest after it",
                    join.right.get.source
                ));
            }
        }
    }
    tests.extend(join.filter.take().into_iter().chain(join.residual.take()));
    let mut as_read = |column| {
        if later.iter().any(|step| step.op.brings(column)) { Expr::null() } else { Expr::Column(column) }
    };
    join.residual = (!tests.is_empty()).then(|| Expr::call(expr::Op::And, tests).substitute(&mut as_read));
    Ok(later)
}
