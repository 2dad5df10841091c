//! A sorted multiset that can find its `k`th item: a B-tree whose branches count the items under each child.
//!
//! To find the item of rank 5 under children of 3, 4 and 2 items, pass over the first child, and
//! find the item of rank 2 in the second. Every operation is O(log items).

/// The most items in a leaf, and the most children of a branch.
const LEAF: usize = 128;
const BRANCH: usize = 32;

/// The items, in order.
#[derive(Debug)]
pub struct Tree<T> {
    root: Node<T>,
}

#[derive(Debug)]
enum Node<T> {
    Leaf(Vec<T>),
    Branch(Vec<Child<T>>),
}

/// A node that is not empty, and what its parent needs to know without visiting it.
#[derive(Debug)]
struct Child<T> {
    last: T,
    len: usize,
    bytes: usize,
    node: Node<T>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Tree { root: Node::Leaf(Vec::new()) }
    }
}

impl<T: Ord + Copy> Tree<T> {
    /// A tree of items that are already in order, with room in each node for more.
    pub fn from_sorted(items: &[T]) -> Self {
        let mut level: Vec<_> = items.chunks(LEAF * 3 / 4).map(|items| Node::Leaf(items.to_vec())).collect();
        while level.len() > 1 {
            let mut children = level.into_iter().map(Child::of).peekable();
            let branch = || {
                children
                    .peek()
                    .is_some()
                    .then(|| Node::Branch(children.by_ref().take(BRANCH * 3 / 4).collect()))
            };
            level = std::iter::from_fn(branch).collect();
        }
        level.pop().map_or_else(Tree::default, |root| Tree { root })
    }

    /// How many items it has.
    pub fn len(&self) -> usize {
        self.root.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.root.width() == 0
    }

    /// The bytes that it holds.
    pub fn heap_size(&self) -> usize {
        self.root.bytes()
    }

    /// The item that has `rank` others before it.
    pub fn select(&self, mut rank: usize) -> Option<T> {
        let mut node = &self.root;
        loop {
            node = match node {
                Node::Leaf(items) => return items.get(rank).copied(),
                Node::Branch(children) => {
                    let holds_it =
                        |child: &&Child<T>| rank.checked_sub(child.len).map(|rest| rank = rest).is_none();
                    &children.iter().find(holds_it)?.node
                }
            };
        }
    }

    /// All the items, in order.
    pub fn to_vec(&self) -> Vec<T> {
        let mut items = Vec::with_capacity(self.len());
        self.root.append_to(&mut items);
        items
    }

    /// Adds an item (`diff` 1), or removes one copy of it if there is one (-1).
    pub fn update(&mut self, item: T, diff: i64) {
        self.root.update(item, diff);
        if self.root.width() > self.root.room() {
            let right = Child::of(self.root.split());
            self.root = Node::Branch(vec![Child::of(std::mem::take(self).root), right]);
        }
        while let Node::Branch(children) = &mut self.root
            && children.len() < 2
        {
            *self = children.pop().map_or_else(Tree::default, |only| Tree { root: only.node });
        }
    }
}

impl<T: Ord + Copy> Child<T> {
    fn of(node: Node<T>) -> Self {
        let last = match &node {
            Node::Leaf(items) => items[items.len() - 1],
            Node::Branch(children) => children[children.len() - 1].last,
        };
        Child { last, len: node.len(), bytes: node.bytes(), node }
    }
}

impl<T: Ord + Copy> Node<T> {
    fn update(&mut self, item: T, diff: i64) {
        match self {
            Node::Leaf(items) => match items.binary_search(&item) {
                Ok(at) | Err(at) if diff > 0 => {
                    if items.len() == items.capacity() {
                        items.reserve_exact(items.len().clamp(1, LEAF / 8));
                    }
                    items.insert(at, item);
                }
                Ok(at) => _ = items.remove(at),
                Err(_) => {}
            },
            Node::Branch(children) => {
                let mut at = children.partition_point(|child| child.last < item).min(children.len() - 1);
                let mut node = children.remove(at).node;
                node.update(item, diff);
                if node.width() < node.room() / 4 && !children.is_empty() {
                    node = match at.checked_sub(1) {
                        Some(before) => children.remove(before).node.joined(node),
                        None => node.joined(children.remove(0).node),
                    };
                    at = at.saturating_sub(1);
                }
                let right = (node.width() > node.room()).then(|| node.split());
                let nodes = [node].into_iter().chain(right).filter(|node| node.width() > 0);
                children.splice(at..at, nodes.map(Child::of));
            }
        }
    }

    /// How many items or children it has.
    fn width(&self) -> usize {
        match self {
            Node::Leaf(items) => items.len(),
            Node::Branch(children) => children.len(),
        }
    }

    fn room(&self) -> usize {
        if matches!(self, Node::Leaf(_)) { LEAF } else { BRANCH }
    }

    fn len(&self) -> usize {
        match self {
            Node::Leaf(items) => items.len(),
            Node::Branch(children) => children.iter().map(|child| child.len).sum(),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Node::Leaf(items) => items.capacity() * size_of::<T>(),
            Node::Branch(children) => {
                children.capacity() * size_of::<Child<T>>()
                    + children.iter().map(|child| child.bytes).sum::<usize>()
            }
        }
    }

    /// Takes off the upper half.
    fn split(&mut self) -> Node<T> {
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

    fn joined(mut self, next: Node<T>) -> Node<T> {
        match (&mut self, next) {
            (Node::Leaf(items), Node::Leaf(more)) => items.extend(more),
            (Node::Branch(children), Node::Branch(more)) => children.extend(more),
            _ => unreachable!("siblings are at one height"),
        }
        self
    }

    fn append_to(&self, all: &mut Vec<T>) {
        match self {
            Node::Leaf(items) => all.extend_from_slice(items),
            Node::Branch(children) => children.iter().for_each(|child| child.node.append_to(all)),
        }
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
            let mut list = Vec::from_iter((0..start).map(|_| rng.u32(..distinct)));
            list.sort();
            let mut tree = Tree::from_sorted(&list);
            for step in 0.. {
                if rng.u32(..10) < if step < 12_000 { 8 } else { 2 } || list.is_empty() {
                    let item = rng.u32(..distinct);
                    list.insert(list.partition_point(|held| *held < item), item);
                    tree.update(item, 1);
                } else {
                    let at = if rng.bool() { list.len() - 1 } else { rng.usize(..list.len()) };
                    tree.update(list.remove(at), -1);
                }
                let rank = rng.usize(..=list.len());
                assert_eq!((tree.len(), tree.select(rank)), (list.len(), list.get(rank).copied()));
                assert!(step % 1_000 != 0 || tree.to_vec() == list);
                if step > 12_000 && list.is_empty() {
                    break;
                }
            }
            assert!(tree.is_empty() && tree.heap_size() <= 2 * LEAF * size_of::<u32>());
        }
    }

    thread_local!(static COMPARISONS: Cell<u32> = const { Cell::new(0) });

    #[derive(Clone, Copy, PartialEq, Eq)]
    struct Counted(u32);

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
        let mut tree = Tree::default();
        (0..100_000).for_each(|item| tree.update(Counted(item), 1));
        for (item, diff) in [(0, -1), (50_000, 1), (100_000, 1)] {
            COMPARISONS.set(0);
            tree.update(Counted(item), diff);
            assert!(COMPARISONS.get() <= 30, "{}", COMPARISONS.get());
        }
    }
}
