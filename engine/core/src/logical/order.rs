//! Orders that say the same as others, and cost less.

use tallyflow_operators::ops::window::{Source, WindowFn};
use tallyflow_operators::value::SortKey;

use super::heading::ids;
use super::rel::{Op, Rel, Step};

impl Rel {
    /// The same order, with a window's own keys in place of each rank where they would do.
    pub fn without_ranks(&self, keys: &[SortKey]) -> Vec<SortKey> {
        let mut plain = Vec::new();
        for key in keys {
            match self.order_behind_rank(*key, &plain) {
                Some(order) => plain.extend_from_slice(order),
                None => plain.push(*key),
            }
        }
        plain
    }

    /// If a key is an ascending rank, the window's own keys that give the same order among rows which tie in the
    /// `earlier` keys. Sorting by those leaves the rank unread, so that it can be deferred.
    fn order_behind_rank(&self, key: SortKey, earlier: &[SortKey]) -> Option<&[SortKey]> {
        // Past any other step, a row may be padded, or no longer have the window's keys.
        let keeps_keys =
            |step: &&Step| matches!(step.op, Op::Window(_) | Op::Map(..) | Op::Filter(_) | Op::TopK(_));
        self.steps.iter().rev().take_while(keeps_keys).find_map(|step| {
            let Op::Window(window) = &step.op else { return None };
            let column = window.columns.iter().find(|column| column.slot == key.column)?;
            let is_within_partition =
                window.partition.iter().all(|column| ids(earlier).any(|key| key == *column));
            match column.source {
                _ if key.descending || !is_within_partition => None,
                Source::Partition(WindowFn::RowNumber, _) => Some(&window.order[..]),
                Source::Partition(WindowFn::Rank, _) => Some(&window.order[..window.peers]),
                _ => None,
            }
        })
    }
}
