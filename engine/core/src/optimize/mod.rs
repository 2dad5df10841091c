//! Rewrites, a file each. Each takes a logical plan to one with the same rows, order and errors that costs less.

mod aggregate_early;
mod arrivals;
mod bands;
pub(crate) mod delegate;
mod finality;
mod find_by_key;
mod join_order;
mod merge_windows;
mod panes;
mod prune;
mod push_down;
mod push_limits;
pub(crate) mod reservoirs;
mod threshold;
mod top_k;

use crate::data::Result;
use crate::front::document::Definition;
use crate::logical::Logical;

type Rewrite = fn(&mut Logical);

/// The rewrites that can be switched off, in the order in which they run.
const REWRITES: [(&str, Rewrite); 7] = [
    ("push_down", push_down::rewrite),
    ("join_order", join_order::rewrite),
    ("push_limits", push_limits::rewrite),
    ("aggregate_early", aggregate_early::rewrite),
    ("threshold", threshold::rewrite),
    ("find_by_key", find_by_key::rewrite),
    // It comes last, since it notes where each column is last read.
    ("prune", prune::rewrite),
];

pub(crate) fn rewrite_names() -> impl Iterator<Item = &'static str> {
    REWRITES.into_iter().map(|(name, _)| name)
}

/// Runs the rewrites that are part of what a view means, since they decide which rows its errors show or what it waits for.
pub(crate) fn settle(view: &mut Logical, definition: &Definition) -> Result<()> {
    merge_windows::rewrite(view);
    top_k::rewrite(view);
    panes::rewrite(view);
    arrivals::rewrite(view, definition)?;
    bands::rewrite(view, definition.is_final);
    if definition.is_final { finality::rewrite(view, definition) } else { Ok(()) }
}

/// Runs every other rewrite but those that are `off`.
pub(crate) fn optimize(view: &mut Logical, off: &[String]) {
    for (name, rewrite) in REWRITES {
        if !off.iter().any(|off| off == name) {
            rewrite(view);
        }
    }
}
