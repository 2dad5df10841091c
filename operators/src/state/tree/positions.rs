//! What only a tree of rows by their positions can do: be scanned and freed in slices, and be prefetched.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Node, Tree, search};
use crate::state::memory::{HeapSize, STRIDE};
use crate::state::scan::Stop;
use crate::value::{Key, prefetch};

impl<V: HeapSize, M> Tree<(Key, V), M> {
    /// Visits at most `limit` of the values that have these ranks, from a position on.
    pub(crate) fn scan_from(
        &self,
        start: &Key,
        ranks: Range<usize>,
        limit: usize,
        mut visit: impl FnMut(&V),
    ) -> Stop {
        let first = self.rank(|position| position < start).clamp(ranks.start, ranks.end);
        let end = first.saturating_add(limit).min(ranks.end);
        self.range(first..end).for_each(|(_, value)| visit(value));
        let next = self.get(end).filter(|_| end < ranks.end).map(|(position, _)| position.clone());
        Stop { visited: end - first, next }
    }

    /// Frees a leaf at each step, and gives the number of its items.
    pub(crate) fn crumble(self) -> impl Iterator<Item = usize> {
        let mut next = Some(self);
        let mut later = Vec::new();
        std::iter::from_fn(move || match next.take().or_else(|| later.pop())?.node {
            Node::Leaf(items) => Some(items.len()),
            Node::Branch(children) => {
                later.extend(children.into_iter().map(|(_, child)| child));
                Some(0)
            }
        })
    }

    /// Brings its root into the processor's cache.
    #[inline]
    pub(crate) fn warm(&self) {
        match &self.node {
            Node::Leaf(items) => prefetch(&items[..]),
            Node::Branch(children) => prefetch(&children[..]),
        }
    }

    /// Brings into the processor's cache all that it takes to find a position in each of some trees.
    ///
    /// One search waits for memory at every level. These go down together, a level at a time, so their waits overlap.
    pub(crate) fn warm_paths<'a>(searches: impl Iterator<Item = (&'a Self, &'a Key)>)
    where
        Self: 'a,
    {
        let mut searches = SmallVec::<[_; 2 * STRIDE]>::from_iter(searches);
        for (tree, _) in &searches {
            tree.warm();
        }
        while !searches.is_empty() {
            let mut below = SmallVec::new();
            for (tree, position) in searches {
                if let Node::Branch(children) = &tree.node
                    && let Some((_, child)) = children.get(search(children, |(last, _)| last < position))
                {
                    child.warm();
                    below.push((child, position));
                }
            }
            searches = below;
        }
    }
}
