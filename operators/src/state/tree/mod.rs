//! Items in order, found by key or by rank: a B-tree in which every subtree knows how many items it has.
//!
//! To find the item of rank 5 under children of 3, 4 and 2 items, pass over the first child, and
//! find the item of rank 2 in the second. Every operation is O(log items).
//!
//! A subtree also has a *memo*, in which its owner may note anything about its items, such as their
//! sum. A change wipes the memos above it, and any run of items is covered by O(log items) subtrees.

mod leaf;
mod positions;

use std::ops::Range;

pub use self::leaf::Leaf;
use crate::state::memory::HeapSize;

/// The most children of a branch.
const BRANCH: usize = 24;

/// What a tree can hold.
pub trait Item: HeapSize {
    /// What puts it in order.
    type Key: Ord + Clone + std::fmt::Debug;

    /// The most in a leaf.
    const LEAF: usize = 16;

    /// Its key, which must not change while it is in a tree.
    fn key(&self) -> &Self::Key;
}

impl Item for u64 {
    type Key = u64;
    const LEAF: usize = 128;

    fn key(&self) -> &u64 {
        self
    }
}

impl Item for u32 {
    type Key = u32;
    const LEAF: usize = 256;

    fn key(&self) -> &u32 {
        self
    }
}

impl<K: HeapSize + Ord + Clone + std::fmt::Debug, V: HeapSize> Item for (K, V) {
    type Key = K;

    fn key(&self) -> &K {
        &self.0
    }
}

/// Holds items in the order of their keys, which may repeat. Every subtree is itself a `Tree`.
#[derive(Debug)]
pub struct Tree<T: Item, M = ()> {
    len: usize,
    /// Those of its nodes and of their items.
    bytes: usize,
    node: Node<T, M>,
    memo: M,
}

#[derive(Debug)]
enum Node<T: Item, M> {
    Leaf(Vec<T>),
    /// Each child's last key, and the child, which is not empty.
    Branch(Vec<(T::Key, Tree<T, M>)>),
}

/// Part of a run of items.
pub enum Piece<'a, T: Item, M> {
    /// All of a subtree.
    Subtree(&'a Tree<T, M>),
    /// Some of a leaf.
    Items(&'a [T]),
}

impl<T: Item, M> HeapSize for Tree<T, M> {
    #[inline]
    fn heap_size(&self) -> usize {
        self.bytes
    }
}

impl<T: Item, M: Default> Default for Tree<T, M> {
    fn default() -> Self {
        Tree::of(Node::Leaf(Vec::new()))
    }
}

impl<T: Item, M> Tree<T, M> {
    /// How many items it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What has been noted about its items since they last changed.
    pub fn memo(&self) -> &M {
        &self.memo
    }

    /// The item that has `rank` others before it.
    pub fn get(&self, rank: usize) -> Option<&T> {
        let (first, leaf) = self.leaf_at(rank);
        leaf.get(rank - first)
    }

    /// The item that has none after it.
    pub fn last(&self) -> Option<&T> {
        match &self.node {
            Node::Leaf(items) => items.last(),
            Node::Branch(children) => children.last()?.1.last(),
        }
    }

    /// The leaf that has an item, and the rank of its first one. Past the end, the leaf is empty.
    pub fn leaf_at(&self, rank: usize) -> (usize, &[T]) {
        if rank >= self.len {
            return (rank, &[]);
        }
        let mut tree = self;
        let mut first = 0;
        loop {
            match &tree.node {
                Node::Leaf(items) => return (first, items),
                Node::Branch(children) => {
                    let (at, before) = child_at(children, rank - first);
                    tree = &children[at].1;
                    first += before;
                }
            }
        }
    }

    /// How many keys `precedes` is true of. It must be true of all up to some place, and of none after.
    pub fn rank(&self, precedes: impl Fn(&T::Key) -> bool) -> usize {
        match &self.node {
            Node::Leaf(items) => search(items, |item| precedes(item.key())),
            Node::Branch(children) => {
                let at = search(children, |(last, _)| precedes(last));
                let before = len_of(&children[..at]);
                let within = children.get(at).map_or(0, |(_, child)| child.rank(precedes));
                before + within
            }
        }
    }

    /// The items of these ranks.
    pub fn range(&self, mut ranks: Range<usize>) -> impl Iterator<Item = &T> {
        let runs = std::iter::from_fn(move || {
            if ranks.is_empty() {
                return None;
            }
            let (first, leaf) = self.leaf_at(ranks.start);
            let end = leaf.len().min(ranks.end - first);
            let run = &leaf[ranks.start - first..end];
            ranks.start = first + leaf.len();
            Some(run).filter(|run| !run.is_empty())
        });
        runs.flatten()
    }

    /// All the items.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.range(0..self.len)
    }

    /// The items before this rank, from the last to the first.
    pub fn before(&self, mut rank: usize) -> impl Iterator<Item = &T> {
        let runs = std::iter::from_fn(move || {
            let (first, leaf) = self.leaf_at(rank.checked_sub(1)?);
            let run = &leaf[..rank - first];
            rank = first;
            Some(run.iter().rev())
        });
        runs.flatten()
    }

    /// Visits the items of these ranks in order, in as few pieces as it can without giving the whole tree as one.
    pub fn cover<'a>(&'a self, ranks: Range<usize>, visit: &mut impl FnMut(Piece<'a, T, M>)) {
        let children = match &self.node {
            Node::Leaf(items) => return visit(Piece::Items(&items[ranks])),
            Node::Branch(children) => children,
        };
        let mut first = 0;
        for (_, child) in children {
            // The wanted ranks that this child has, counted from its own first item.
            let within = ranks.start.saturating_sub(first)..ranks.end.saturating_sub(first).min(child.len);
            if within.len() == child.len {
                visit(Piece::Subtree(child));
            } else if !within.is_empty() {
                child.cover(within, visit);
            }
            first += child.len;
        }
    }

    fn last_key(&self) -> &T::Key {
        match &self.node {
            Node::Leaf(items) => items[items.len() - 1].key(),
            Node::Branch(children) => &children[children.len() - 1].0,
        }
    }
}

impl<K: HeapSize + Ord + Clone + std::fmt::Debug> Tree<(K, i64)> {
    /// Adds to the count of a key, which goes when that is zero. Returns whether the key came or went.
    pub(crate) fn add_to_count(&mut self, key: K, diff: i64) -> bool {
        let (_, came_or_went) = self.change(&key, |leaf, at| match leaf.items().get(at) {
            Some((held, count)) if *held == key && count + diff == 0 => {
                leaf.remove(at);
                true
            }
            Some((held, _)) if *held == key => {
                leaf.update(at, |(_, count)| *count += diff);
                false
            }
            _ => {
                leaf.insert(at, (key.clone(), diff), <(K, i64)>::LEAF / 8);
                true
            }
        });
        came_or_went
    }
}

impl<T: Item, M: Default> Tree<T, M> {
    /// A tree of items that are already in order, with room in each node for more.
    pub fn from_sorted(items: impl IntoIterator<Item = T>) -> Self {
        fn runs<U>(all: impl Iterator<Item = U>, len: usize) -> impl Iterator<Item = Vec<U>> {
            let mut all = all.fuse();
            std::iter::repeat_with(move || all.by_ref().take(len).collect::<Box<[U]>>().into_vec())
                .take_while(|run| !run.is_empty())
        }
        let mut level: Vec<_> = runs(items.into_iter(), T::LEAF * 3 / 4).map(Node::Leaf).collect();
        while level.len() > 1 {
            level = runs(level.into_iter().map(Tree::child), BRANCH * 3 / 4).map(Node::Branch).collect();
        }
        level.pop().map_or_else(Tree::default, Tree::of)
    }

    /// Adds an item, and returns its rank.
    pub fn insert(&mut self, item: T) -> usize {
        let (rank, ()) = self.change(&item.key().clone(), |leaf, at| leaf.insert(at, item, T::LEAF / 8));
        rank
    }

    /// Takes out an item that has this key, and returns the rank that it had.
    pub fn remove(&mut self, key: &T::Key) -> Option<(usize, T)> {
        let (rank, item) = self.change(key, |leaf, at| {
            let is_there = leaf.items().get(at).is_some_and(|item| item.key() == key);
            if is_there { Some(leaf.remove(at)) } else { None }
        });
        Some((rank, item?))
    }

    /// Takes out the first item, if it `is_wanted`.
    pub fn pop_first_if(&mut self, is_wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        if !is_wanted(self.get(0)?) {
            return None;
        }
        let (_, first) = self.change_where(&|_| false, |leaf, at| leaf.remove(at));
        Some(first)
    }

    /// Takes out the items from the first on, for as long as each `is_wanted`. It goes down the tree once for each leaf.
    pub fn take_while(&mut self, is_wanted: impl Fn(&T) -> bool) -> Vec<T> {
        let mut taken = Vec::new();
        while self.get(0).is_some_and(&is_wanted) {
            self.change_where(&|_| false, |leaf, _| {
                leaf.take_first(leaf.items().partition_point(&is_wanted), &mut taken)
            });
        }
        taken
    }

    /// Has `change` alter items in the leaf that has this rank, given that one's position in the leaf.
    pub fn update_leaf<R>(&mut self, rank: usize, change: impl FnOnce(&mut Leaf<'_, T>, usize) -> R) -> R {
        self.memo = M::default();
        match &mut self.node {
            Node::Leaf(items) => change(&mut Leaf::new(items, &mut self.bytes), rank),
            Node::Branch(children) => {
                let (at, before) = child_at(children, rank);
                let (_, child) = &mut children[at];
                self.bytes -= child.bytes;
                let outcome = child.update_leaf(rank - before, change);
                self.bytes += child.bytes;
                outcome
            }
        }
    }

    /// The tree of a node, with its sizes counted afresh and an empty memo.
    fn of(node: Node<T, M>) -> Self {
        let (len, bytes) = match &node {
            Node::Leaf(items) => {
                let within: usize = items.iter().map(T::heap_size).sum();
                (items.len(), items.capacity() * size_of::<T>() + within)
            }
            Node::Branch(children) => {
                let below: usize = children.iter().map(|(_, child)| child.bytes).sum();
                (len_of(children), children.capacity() * size_of::<(T::Key, Self)>() + below)
            }
        };
        Tree { len, bytes, node, memo: M::default() }
    }

    fn child(node: Node<T, M>) -> (T::Key, Self) {
        let tree = Tree::of(node);
        (tree.last_key().clone(), tree)
    }

    /// Has `change` add or remove one item at the place of `key` in its leaf, and returns that place's rank.
    fn change<R>(&mut self, key: &T::Key, change: impl FnOnce(&mut Leaf<'_, T>, usize) -> R) -> (usize, R) {
        self.change_where(&|other| other < key, change)
    }

    /// As [`Tree::change`], at the first key that `precedes` is not true of.
    fn change_where<R>(
        &mut self,
        precedes: &impl Fn(&T::Key) -> bool,
        change: impl FnOnce(&mut Leaf<'_, T>, usize) -> R,
    ) -> (usize, R) {
        let outcome = self.change_below(precedes, change);
        // A root that is too wide splits, and the tree gains a level.
        if self.node.width() > self.node.max_width() {
            let mut left = std::mem::take(self).node;
            let right = Tree::child(left.split());
            *self = Tree::of(Node::Branch(vec![Tree::child(left), right]));
        }
        // A root with one child gives way to it, and the tree loses a level.
        while let Node::Branch(children) = &mut self.node
            && children.len() < 2
        {
            *self = children.pop().map_or_else(Tree::default, |(_, only)| only);
        }
        outcome
    }

    /// As [`Tree::change_where`], but it leaves this node too wide or too narrow for its parent to rebalance.
    fn change_below<R>(
        &mut self,
        precedes: &impl Fn(&T::Key) -> bool,
        change: impl FnOnce(&mut Leaf<'_, T>, usize) -> R,
    ) -> (usize, R) {
        self.memo = M::default();
        let children = match &mut self.node {
            Node::Branch(children) => children,
            Node::Leaf(items) => {
                let at = search(items, |item| precedes(item.key()));
                let outcome = change(&mut Leaf::new(items, &mut self.bytes), at);
                self.len = items.len();
                return (at, outcome);
            }
        };
        // A key past all the others belongs in the last child.
        let at = search(children, |(last, _)| precedes(last)).min(children.len() - 1);
        let before = len_of(&children[..at]);
        let (last, child) = &mut children[at];
        self.len -= child.len;
        self.bytes -= child.bytes;
        let (rank, outcome) = child.change_below(precedes, change);
        self.len += child.len;
        self.bytes += child.bytes;

        let allowed_widths = child.node.max_width() / 4..=child.node.max_width();
        if !allowed_widths.contains(&child.node.width()) {
            Tree::rebalance(children, at);
            *self = Tree::of(std::mem::take(self).node);
        } else if rank + 1 >= child.len {
            // The change was at the child's end, so it may have another last key.
            last.clone_from(child.last_key());
        }
        (before + rank, outcome)
    }

    /// Joins a child that is too narrow to its neighbour, and splits one that is too wide.
    fn rebalance(children: &mut Vec<(T::Key, Self)>, mut at: usize) {
        let mut node = children.remove(at).1.node;
        if node.width() <= node.max_width() && !children.is_empty() {
            node = match at.checked_sub(1) {
                Some(before) => children.remove(before).1.node.joined(node),
                None => node.joined(children.remove(0).1.node),
            };
            at = at.saturating_sub(1);
        }
        // A joined node may be too wide in its turn.
        let right = if node.width() > node.max_width() { Some(node.split()) } else { None };
        let nodes = [node].into_iter().chain(right).filter(|node| node.width() > 0);
        children.splice(at..at, nodes.map(Tree::child));
    }
}

/// Keeps a run of ranks on the same items, after one has come (`growth` 1) or gone (-1) at `rank`. One that comes
/// where the run starts is in it, unless the run is empty.
pub fn follow(run: &mut Range<usize>, rank: usize, growth: isize) {
    for edge in [&mut run.start, &mut run.end] {
        if rank < *edge {
            *edge = edge.strict_add_signed(growth);
        }
    }
}

/// How many items `precedes` is true of. A binary search of items this large would wait for memory at every
/// step, so it tries every few at once, and then those in between.
#[inline]
fn search<U>(items: &[U], precedes: impl Fn(&U) -> bool) -> usize {
    const STEP: usize = 5;
    if size_of::<U>() <= size_of::<u64>() {
        return items.partition_point(precedes);
    }
    let (runs, _) = items.as_chunks::<STEP>();
    let passed = STEP * runs.iter().filter(|run| precedes(&run[STEP - 1])).count();
    let in_next_run = items[passed..].iter().take(STEP - 1).filter(|item| precedes(item)).count();
    passed + in_next_run
}

fn len_of<T: Item, M>(children: &[(T::Key, Tree<T, M>)]) -> usize {
    children.iter().map(|(_, child)| child.len).sum()
}

/// The child that has the item of this rank, and how many items come before that child.
fn child_at<T: Item, M>(children: &[(T::Key, Tree<T, M>)], rank: usize) -> (usize, usize) {
    let mut at = 0;
    let mut before = 0;
    while before + children[at].1.len <= rank {
        before += children[at].1.len;
        at += 1;
    }
    (at, before)
}

impl<T: Item, M> Node<T, M> {
    /// How many items or children it has.
    fn width(&self) -> usize {
        match self {
            Node::Leaf(items) => items.len(),
            Node::Branch(children) => children.len(),
        }
    }

    fn max_width(&self) -> usize {
        if matches!(self, Node::Leaf(_)) { T::LEAF } else { BRANCH }
    }

    /// Takes off the upper half.
    fn split(&mut self) -> Self {
        fn upper_half<U>(all: &mut Vec<U>) -> Vec<U> {
            let upper = all.split_off(all.len() / 2);
            all.shrink_to_fit();
            upper
        }
        match self {
            Node::Leaf(items) => Node::Leaf(upper_half(items)),
            Node::Branch(children) => Node::Branch(upper_half(children)),
        }
    }

    fn joined(mut self, next: Self) -> Self {
        match (&mut self, next) {
            (Node::Leaf(items), Node::Leaf(more)) => items.extend(more),
            (Node::Branch(children), Node::Branch(more)) => children.extend(more),
            _ => unreachable!("siblings are at one height"),
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::cmp::Ordering;

    use super::*;

    #[test]
    fn it_equals_a_sorted_list_as_it_grows_and_drains() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (start, distinct) in [(0, 10), (97, 1 << 20), (2_305, 500)] {
            let mut list = Vec::from_iter((0..start).map(|_| rng.u64(..distinct)));
            list.sort();
            let mut tree = Tree::<u64>::from_sorted(list.clone());
            for step in 0.. {
                if rng.u32(..10) < if step < 12_000 { 8 } else { 2 } || list.is_empty() {
                    let item = rng.u64(..distinct);
                    let rank = list.partition_point(|held| *held < item);
                    list.insert(rank, item);
                    assert_eq!((tree.insert(item), tree.rank(|held| *held < item)), (rank, rank));
                } else {
                    let at = if rng.bool() { list.len() - 1 } else { rng.usize(..list.len()) };
                    let item = list.remove(at);
                    assert_eq!(tree.remove(&item), Some((list.partition_point(|held| *held < item), item)));
                }
                let rank = rng.usize(..=list.len());
                assert_eq!((tree.len(), tree.get(rank)), (list.len(), list.get(rank)));
                if step % 100 == 0 {
                    let (ranks, mut covered) = (rank..rng.usize(rank..=list.len()), Vec::<u64>::new());
                    tree.cover(ranks.clone(), &mut |piece| match piece {
                        Piece::Subtree(subtree) => covered.extend(subtree.iter()),
                        Piece::Items(items) => covered.extend(items),
                    });
                    assert!(covered == list[ranks.clone()] && tree.range(ranks).eq(&covered));
                    assert!(tree.before(rank).eq(list[..rank].iter().rev()));
                }
                if step > 12_000 && list.is_empty() {
                    break;
                }
            }
            assert!(tree.is_empty() && tree.heap_size() == 0);
        }
    }

    #[test]
    fn taking_runs_from_its_front_leaves_the_rest_in_order() {
        let mut tree = Tree::<u64>::default();
        (0..20_000).for_each(|item| _ = tree.insert(item * 7 % 20_000));
        for (start, end) in [(0, 0), (0, 1), (1, 130), (130, 19_000), (19_000, 20_000)] {
            assert!(tree.take_while(|item| *item < end).into_iter().eq(start..end));
            assert!(tree.iter().copied().eq(end..20_000));
        }
        assert_eq!(tree.heap_size(), 0);
    }

    thread_local!(static COMPARISONS: Cell<u32> = const { Cell::new(0) });

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct Counted(u32);

    impl HeapSize for Counted {
        fn heap_size(&self) -> usize {
            0
        }
    }

    impl Ord for Counted {
        fn cmp(&self, other: &Self) -> Ordering {
            COMPARISONS.set(COMPARISONS.get() + 1);
            self.0.cmp(&other.0)
        }
    }

    impl PartialOrd for Counted {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(self.cmp(other))
        }
    }

    #[test]
    fn a_change_makes_a_logarithmic_number_of_comparisons_however_the_tree_grew() {
        let mut tree = Tree::<(Counted, ())>::default();
        (0..100_000).for_each(|item| _ = tree.insert((Counted(item), ())));
        for item in [0, 50_000, 100_000] {
            COMPARISONS.set(0);
            tree.insert((Counted(item), ()));
            tree.remove(&Counted(item));
            assert!(COMPARISONS.get() <= 2 * 45, "{}", COMPARISONS.get());
        }
    }
}
