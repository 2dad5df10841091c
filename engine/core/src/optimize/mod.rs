//! Rewrites, a file each. Each takes a logical plan to one with the same rows, order and errors that costs less.

mod aggregate_early;
pub(crate) mod delegate;
mod find_by_key;
mod join_order;
mod merge_windows;
mod prune;
mod push_down;
mod push_limits;
mod threshold;
mod top_k;

use crate::logical::Logical;

type Rewrite = fn(&mut Logical);

/// The rewrites in the order in which they run, each with its name if it can be switched off.
const REWRITES: [(Option<&str>, Rewrite); 9] = [
    // An error in a window shows only the columns that are filled by then, so these two are part of what a view means.
    (None, merge_windows::rewrite),
    (None, top_k::rewrite),
    (Some("push_down"), push_down::rewrite),
    (Some("join_order"), join_order::rewrite),
    (Some("push_limits"), push_limits::rewrite),
    (Some("aggregate_early"), aggregate_early::rewrite),
    (Some("threshold"), threshold::rewrite),
    (Some("find_by_key"), find_by_key::rewrite),
    // It comes last, since it notes where each column is last read.
    (Some("prune"), prune::rewrite),
];

/// The names of the rewrites that can be switched off.
pub(crate) fn rewrite_names() -> impl Iterator<Item = &'static str> {
    REWRITES.into_iter().filter_map(|(name, _)| name)
}

/// Runs every rewrite but those that are `off`.
pub(crate) fn optimize(view: &mut Logical, off: &[String]) {
    for (name, rewrite) in REWRITES {
        if !off.iter().any(|off| Some(&**off) == name) {
            rewrite(view);
        }
    }
}
