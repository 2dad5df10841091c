//! Totals the two sides of a union apart, if only one of them is a stream. The stream's rows then need not be kept.
//!
//! ```text
//! live ── union ─ sum by card              live ──── partials by card ─ union ─ sum by card
//! history ──┘                      =>      history ─ partials by card ────┘
//! ```

use tallyflow_operators::expr::{Expr, Kind};
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::{Aggregate, OnFault, Phase};
use tallyflow_operators::value::Datum;

use crate::logical::{
    ColumnId, Columns, Demand, Get, Holder, Logical, Op, Reduce, Rel, SiteInfo, Step, Union,
};

pub(super) fn rewrite(view: &mut Logical) {
    view.rel.rewrite_each(&mut |rel| {
        if let Some([union, reduce]) = find(rel) {
            split(rel, union, reduce, &mut view.columns, &mut view.sites);
        }
    });
}

/// Whether some steps give rows of a stream that nothing has kept.
fn is_passing(get: &Get, steps: &[Step]) -> bool {
    let passes = |step: &Step| match &step.op {
        Op::Union(union) => is_passing(&union.right.get, &union.right.steps),
        op => op.works_row_by_row(),
    };
    get.shape.holder == Holder::Stream && steps.iter().all(passes)
}

/// The positions of such a union and of its Reduce.
fn find(rel: &Rel) -> Option<[usize; 2]> {
    rel.steps.iter().enumerate().find_map(|(at, step)| {
        let Op::Union(union) = &step.op else { return None };
        let is_plain = |step: &&Step| matches!(step.op, Op::Map(..) | Op::Filter(_));
        let end = at + 1 + rel.steps[at + 1..].iter().take_while(is_plain).count();
        let Op::Reduce(reduce) = &rel.steps.get(end)?.op else { return None };
        let is_mixed =
            is_passing(&rel.get, &rel.steps[..at]) != is_passing(&union.right.get, &union.right.steps);
        let can_be_split = reduce.demand == Demand::All
            && reduce.phase == Phase::Only
            && reduce.aggregates.iter().all(Aggregate::has_partials);
        (is_mixed && can_be_split).then_some([at, end])
    })
}

fn split(rel: &mut Rel, at: usize, end: usize, columns: &mut Columns, sites: &mut Vec<SiteInfo>) {
    let later = rel.steps.split_off(end + 1);
    let mut between = rel.steps.split_off(at);
    let Some(Step { op: Op::Reduce(mut reduce), site, .. }) = between.pop() else {
        unreachable!("it was found there")
    };
    let Step { op: Op::Union(mut union), site: union_site, .. } = between.remove(0) else {
        unreachable!("it was found there")
    };
    let sources = std::mem::take(&mut union.columns);

    let mut outputs = reduce.keys.clone();
    outputs.push(columns.add("partial", Kind::ANY));
    let first =
        Reduce { outputs: outputs.clone(), on_fault: OnFault::Append, phase: Phase::First, ..reduce.clone() };
    for (side, rel) in [&mut *rel, &mut union.right].into_iter().enumerate() {
        let is_lasting = is_passing(&rel.get, &rel.steps);
        rel.get.boundaries.retain(|boundary| boundary.first_site <= union_site);
        let mut add = |op: Op, like: Site| {
            sites.push(SiteInfo { is_lasting, ..sites[like].clone() });
            rel.steps.push(Step::new(op, sites.len() - 1));
        };
        add(Op::Map(union.side, Expr::literal(Datum::Int(side as i64))), union_site);
        for (column, sources) in &sources {
            add(Op::Map(*column, sources[side].map_or_else(Expr::null, Expr::Column)), union_site);
        }
        for step in &between {
            add(step.op.clone(), step.site);
        }
        add(Op::Reduce(first.clone()), site);
    }

    let side = columns.add("side", Kind::INT);
    let mut united: Vec<ColumnId> = outputs.iter().map(|column| columns.add_like(*column)).collect();
    let of_both = united.iter().zip(&outputs).map(|(column, output)| (*column, [Some(*output); 2])).collect();
    reduce.phase = Phase::Second(united.pop().expect("the partial is the last"));
    let identity = [&[side][..], &united].concat();
    reduce.keys = united;
    let union = Union { right: union.right, side, columns: of_both, identity };
    rel.steps.extend([Step::new(Op::Union(union.into()), union_site), Step::new(Op::Reduce(reduce), site)]);
    rel.steps.extend(later);
}
