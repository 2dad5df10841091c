//! Aggregates the rows of hopping windows by *pane* first, so that a row costs the same however many windows hold it.
//!
//! No window starts or ends within a pane, so all of a pane's rows have the same windows, and can go to them as one
//! partial. The steps on the way must each read only the row, or only the window. One of the first kind then fails once
//! for a row, and not once for each window.
//!
//! ```text
//! hop w: 15m every 5m             partial of x by g and 5m
//! sum(x) by g, w            =>    hop w: 15m every 5m
//!                                 sum of the partials by g, w
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;

use tallyflow_operators::expr::{self, Expr, Function, Hop, Kind};
use tallyflow_operators::ops::reduce::{Aggregate, OnFault, Phase};

use crate::logical::{ColumnId, Columns, Demand, Logical, Op, Reduce, SiteInfo, Step};

pub(super) fn rewrite(view: &mut Logical) {
    view.rel.rewrite_each(&mut |rel| {
        for mut step in std::mem::take(&mut rel.steps) {
            if let Op::Reduce(reduce) = &mut step.op
                && let Some(split) = find(&rel.steps, reduce)
            {
                let steps = rel.steps.split_off(split.start);
                rel.steps.extend(split.apply(steps, reduce, &mut view.columns, &mut view.sites));
            }
            rel.steps.push(step);
        }
    });
}

struct Split {
    /// The step that lists a row's windows. The next gives a row for each.
    start: usize,
    hop: Hop,
    time: Expr,
    /// The columns that follow from the window alone.
    of_window: BTreeSet<ColumnId>,
}

fn find(steps: &[Step], reduce: &Reduce) -> Option<Split> {
    let flattening = steps.iter().rposition(|step| !matches!(step.op, Op::Map(..) | Op::Filter(_)))?;
    let start = flattening.checked_sub(1)?;
    let (Op::Map(list, Expr::Call(expr::Op::Apply(Function::Hop(hop)), time)), Op::FlatMap(flat_map)) =
        (&steps[start].op, &steps[flattening].op)
    else {
        return None;
    };
    let mut of_window = BTreeSet::from([flat_map.element]);
    for step in &steps[flattening + 1..] {
        let reads = step.op.reads();
        if reads.iter().any(|column| of_window.contains(column)) {
            if !reads.iter().all(|column| of_window.contains(column)) {
                return None;
            }
            of_window.extend(step.op.adds());
        }
    }
    let takes_only_rows = |aggregate: &Aggregate| {
        aggregate.has_partials() && aggregate.column.is_none_or(|input| !of_window.contains(&input))
    };
    let is_sound = *list == flat_map.list
        && reduce.demand == Demand::All
        && reduce.aggregates.iter().all(takes_only_rows);
    (is_sound && hop.length() > hop.every()).then(|| Split {
        start,
        hop: hop.clone(),
        time: time[0].clone(),
        of_window,
    })
}

impl Split {
    /// Rearranges the steps from its start on.
    fn apply(
        self,
        mut steps: Vec<Step>,
        reduce: &mut Reduce,
        columns: &mut Columns,
        sites: &mut Vec<SiteInfo>,
    ) -> Vec<Step> {
        let reads_window = |step: &Step| step.op.reads().iter().any(|column| self.of_window.contains(column));
        let (later, earlier): (Vec<_>, Vec<_>) = steps.split_off(2).into_iter().partition(reads_window);
        let [mut listing, mut flattening] = <[Step; 2]>::try_from(steps).expect("a hop is two steps");

        // An error shows what its row still has.
        let of_hop =
            BTreeSet::from_iter(flattening.op.adds().into_iter().chain(self.of_window.iter().copied()));
        for step in &earlier {
            if let Some(shown) = sites[step.site].input.as_mut().map(Arc::make_mut) {
                shown.named.retain(|(_, column)| !of_hop.contains(column));
                shown.identity.retain(|column| !of_hop.contains(column));
                shown.order.retain(|key| !of_hop.contains(&key.column));
            }
        }
        for step in &later {
            sites[step.site].input = None;
        }

        let start = Expr::apply(Function::TimeBucket(self.hop.panes()), [self.time]);
        let pane = columns.add_for("pane", &start);
        let has_time = Expr::apply(Function::Not, [Expr::apply(Function::IsNull, [Expr::Column(pane)])]);
        let mut steps = vec![
            Step::new(Op::Map(pane, start), listing.site),
            Step::new(Op::Filter(has_time), flattening.site),
        ];
        steps.extend(earlier);

        let mut keys = vec![pane];
        keys.extend(BTreeSet::from_iter(reduce.keys.iter().copied()).difference(&self.of_window));
        let partial = columns.add("partial", Kind::JSON);
        let outputs = keys.iter().copied().chain([partial]).collect();
        let first =
            Reduce { keys, outputs, on_fault: OnFault::Append, phase: Phase::First, ..reduce.clone() };
        reduce.phase = Phase::Second(partial);
        let mut new_site = || {
            sites.push(SiteInfo { input: None, formula: None, ..sites[listing.site].clone() });
            sites.len() - 1
        };
        steps.push(Step::new(Op::Reduce(first), new_site()));

        let list = listing.op.adds()[0];
        flattening.site = new_site();
        listing =
            Step::new(Op::Map(list, Expr::apply(Function::Hop(self.hop), [Expr::Column(pane)])), new_site());
        steps.extend([listing, flattening]);
        steps.extend(later);
        steps
    }
}
