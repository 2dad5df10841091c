//! Moves a limit or a top-k ahead of the lookups before it, so that only the rows that it keeps are looked up.
//!
//! It can pass a step that gives exactly one row for each, cannot fail, and makes no column that it sorts by.
//!
//! ```text
//! issues                 issues
//! lookup users     =>    limit 50
//! limit 50               lookup users
//! ```

use tallyflow_operators::ops::join::Matched;

use crate::logical::{Columns, Logical, Op};

pub(super) fn rewrite(view: &mut Logical) {
    view.rel.rewrite_each(&mut |rel| {
        for at in 0..rel.steps.len() {
            if !matches!(rel.steps[at].op, Op::TopK(_)) {
                continue;
            }
            let reads = rel.steps[at].op.reads();
            let mut furthest = at;
            for earlier in (0..at).rev() {
                let op = &rel.steps[earlier].op;
                if !gives_one_for_each(op, &view.columns) || reads.iter().any(|column| op.brings(*column)) {
                    break;
                }
                if matches!(op, Op::Join(_)) {
                    furthest = earlier;
                }
            }
            rel.steps[furthest..=at].rotate_right(1);
        }
    });
}

fn gives_one_for_each(op: &Op, columns: &Columns) -> bool {
    let keeps_every_row = match op {
        Op::Map(..) => true,
        Op::Join(join) => {
            join.outer == [true, false] && matches!(join.matched, Matched::Last(_) | Matched::AsOf(_))
        }
        _ => false,
    };
    keeps_every_row && !op.can_fail(columns)
}
