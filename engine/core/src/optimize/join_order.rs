//! Orders neighbouring joins by their keys and filters: first those that leave fewer rows, and last those that make more.
//!
//! Two joins commute if neither gives out right rows alone, and the second's key does not come from the first. The rows
//! keep their order, since that is a list of columns and not the order in which the joins run. A join whose key comes
//! from the right side of the one before can go into that side instead, so that its filter thins that side first.
//!
//! ```text
//! orders                          orders
//! join lines on the order   =>    join (customers, filter region = 'north') on its key
//! join (customers, ...)           join lines on the order
//! ```

use tallyflow_operators::ops::join::Matched;

use crate::logical::{Columns, Join, Logical, Op, Rel, Step};

pub(super) fn rewrite(view: &mut Logical) {
    if view.timeline.is_some() {
        return;
    }
    view.rel.rewrite_each(&mut |rel| {
        for step in std::mem::take(&mut rel.steps) {
            place(rel, step, &view.columns);
        }
    });
}

/// What a join is likely to do to the number of rows, from best to worst. No statistics are needed to tell.
#[derive(PartialEq, PartialOrd)]
enum Effect {
    Thins,
    Keeps,
    Multiplies,
}

fn effect(join: &Join) -> Effect {
    let drops_rows = join.matched.only_chooses() || (!join.outer[0] && join.is_filtered());
    match (join.never_multiplies(), drops_rows) {
        (true, true) => Effect::Thins,
        (true, false) | (false, true) => Effect::Keeps,
        (false, false) => Effect::Multiplies,
    }
}

/// The join of a step, if it can change places with another.
fn movable<'s>(step: &'s Step, columns: &Columns) -> Option<&'s Join> {
    match &step.op {
        Op::Join(join) if !join.outer[1] && !join.is_at_arrival() && !step.op.can_fail(columns) => Some(join),
        _ => None,
    }
}

/// Adds a step to a relation: at its end, unless it is a join that is better earlier.
fn place(rel: &mut Rel, step: Step, columns: &Columns) {
    let Some(join) = movable(&step, columns) else { return rel.steps.push(step) };
    let mut best = rel.steps.len();
    for at in (0..rel.steps.len()).rev() {
        let Some(earlier) = movable(&rel.steps[at], columns) else { break };
        if step.op.reads().into_iter().any(|column| rel.steps[at].op.brings(column)) {
            if is_better_within(&step, earlier, columns) && !is_thinned(&rel.steps[..at]) {
                let right = rel.steps[at].op.right_mut().expect("it is a join");
                place(right, step, columns);
                // That join now thins the rows too.
                let later = rel.steps.split_off(at + 1);
                let thinning = rel.steps.pop().expect("it is a join");
                place(rel, thinning, columns);
                rel.steps.extend(later);
                return;
            }
            break;
        }
        if effect(join) < effect(earlier) {
            best = at;
        }
    }
    rel.steps.insert(best, step);
}

/// Whether some steps may have left so few rows that a whole right side costs more to thin than to read by key.
fn is_thinned(steps: &[Step]) -> bool {
    steps.iter().any(|step| step.op.leaves_rows_out())
}

/// Whether a step is a join that would thin the right side of an `earlier` one, and give the same rows from there.
fn is_better_within(step: &Step, earlier: &Join, columns: &Columns) -> bool {
    let Op::Join(join) = &step.op else { return false };
    let needs_only_right =
        step.op.reads().into_iter().all(|column| earlier.right.brings(column) || join.right.brings(column));
    // A lookup does not add its right side's identity to the rows', and takes its last match whatever comes later.
    let is_sound = match earlier.matched {
        Matched::Pairs => true,
        Matched::Last(_) => {
            earlier.has_unique_right() && join.matched != Matched::Pairs && !earlier.is_lazy()
        }
        Matched::AsOf(_) | Matched::Alone | Matched::Nothing => false,
    };
    effect(join) == Effect::Thins
        && needs_only_right
        && is_sound
        && !earlier.outer[0]
        && !earlier.filter_can_fail(columns)
}
