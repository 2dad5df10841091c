//! What a tick's changes to one key do to a join's output.
//!
//! When a tick settles, both sides already have its changes. The rows of a key that did not change are
//! *steady*, and each changed pair is a change and a steady row, or two changes, so none is given out twice.

use smallvec::SmallVec;

use super::buffers::Buffers;
use super::spec::{JoinSpec, LEFT, Matched, RIGHT, Side};
use crate::ops::operator::{Edit, Keyed};
use crate::value::{Key, Row};

/// One side's rows for one key.
pub(super) struct Input<'a> {
    side: &'a Side,
    key: &'a Key,
    source: &'a dyn Keyed,
    /// The changes to what is kept of them.
    parts: SmallVec<[Edit; 1]>,
    /// The rows that those took away, and those that they brought, which are sorted.
    old: SmallVec<[&'a Row; 2]>,
    new: SmallVec<[&'a Row; 2]>,
}

impl<'a> Input<'a> {
    pub fn new(
        spec: &'a JoinSpec,
        side: usize,
        key: &'a Key,
        source: &'a dyn Keyed,
        edits: impl Iterator<Item = &'a Edit>,
        buffers: &mut Buffers,
    ) -> Self {
        let may_reorder = side == RIGHT && matches!(spec.matched, Matched::Last(_));
        let (parts, old, new) = Default::default();
        let mut input = Input { side: &spec.sides[side], key, source, parts, old, new };
        for edit in edits {
            let [old, new] =
                [&edit.old, &edit.new].map(|row| row.as_ref().map(|row| input.side.part(row, buffers)));
            // An edit of columns that are not kept leaves the row as good as steady.
            if old != new || may_reorder {
                input.parts.push(Edit { old, new });
                input.old.extend(&edit.old);
                input.new.extend(&edit.new);
            }
        }
        input.new.sort_unstable();
        input
    }

    /// Visits the steady rows, from the last, until `visit` gives something.
    fn find_steady<T>(
        &self,
        buffers: &mut Buffers,
        mut visit: impl FnMut(&'a Row, &mut Buffers) -> Option<T>,
    ) -> Option<T> {
        self.source
            .rows(self.key)
            .backwards()
            .filter(|row| self.new.binary_search(row).is_err())
            .find_map(|row| self.side.admits(row, buffers).unwrap_or(false).then(|| visit(row, buffers))?)
    }

    /// What is kept of every row, `after` the changes or before.
    fn all(&self, after: bool, buffers: &mut Buffers) -> Vec<Row> {
        let mut parts =
            Vec::from_iter(self.parts.iter().filter_map(|change| forms(change)[usize::from(after)].cloned()));
        self.for_each_steady(buffers, |steady, _| parts.push(steady.clone()));
        parts
    }

    /// Visits what is kept of every steady row.
    fn for_each_steady(&self, buffers: &mut Buffers, mut visit: impl FnMut(&Row, &mut Buffers)) {
        self.find_steady::<()>(buffers, |row, buffers| {
            visit(&self.side.part(row, buffers), buffers);
            None
        });
    }
}

/// The work for one key.
pub(super) struct KeyDelta<'a, 'rows> {
    pub spec: &'a JoinSpec,
    pub inputs: &'a [Input<'rows>; 2],
    pub buffers: &'a mut Buffers,
    pub out: &'a mut Vec<Edit>,
}

impl KeyDelta<'_, '_> {
    /// Gives out the changes to rows that are not pairs: those that are padded, looked up, or stand alone.
    pub fn singles(&mut self, is_null: bool) {
        for side in [LEFT, RIGHT] {
            if self.spec.sides[side].outer || (side == LEFT && self.spec.matched != Matched::Pairs) {
                let partners = self.partners(side, is_null);
                self.with_partners(side, &partners);
            }
        }
    }

    /// No fewer than the pairs that the changes add, in O(1).
    pub fn most_new_pairs(&self) -> usize {
        let with = |ours: &Input<'_>, theirs: &Input<'_>| match ours.new.len() {
            0 => 0,
            count => count.saturating_mul(theirs.source.rows(theirs.key).count()),
        };
        let [left, right] = self.inputs;
        with(left, right).saturating_add(with(right, left))
    }

    /// How many pairs there are after the changes.
    pub fn count_pairs(&mut self) -> usize {
        let [left, right] = self.inputs.each_ref().map(|input| input.all(true, self.buffers).len());
        left.saturating_mul(right)
    }

    /// Adds every pair that there is `after` the changes, or else removes every one that there was before them.
    pub fn all_pairs(&mut self, after: bool) {
        let [left, right] = self.inputs.each_ref().map(|input| input.all(after, self.buffers));
        for (left, right) in left.iter().flat_map(|left| right.iter().map(move |right| (left, right))) {
            let forms = if after { [None, Some(left)] } else { [Some(left), None] };
            self.out.extend(self.spec.edit(LEFT, forms, [Some(right); 2], self.buffers));
        }
    }

    /// Gives out the changes to the pairs.
    pub fn pairs(&mut self) {
        let KeyDelta { spec, inputs, buffers, out } = self;
        for (side, other) in [(LEFT, RIGHT), (RIGHT, LEFT)] {
            if !inputs[side].parts.is_empty() {
                inputs[other].for_each_steady(buffers, |steady, buffers| {
                    let changes = inputs[side].parts.iter();
                    out.extend(
                        changes
                            .filter_map(|change| spec.edit(side, forms(change), [Some(steady); 2], buffers)),
                    );
                });
            }
        }
        for right in &inputs[RIGHT].parts {
            out.extend(
                inputs[LEFT]
                    .parts
                    .iter()
                    .filter_map(|left| spec.edit(LEFT, forms(left), forms(right), buffers)),
            );
        }
    }

    /// What every row of a side is given out with, apart from its pairs, before the tick and after: the
    /// part of a row, or nulls, or `None` if it is not given out.
    fn partners(&mut self, side: usize, is_null: bool) -> [Option<Row>; 2] {
        let (other, buffers) = (&self.inputs[1 - side], &mut *self.buffers);
        let steady = (!is_null).then(|| other.find_steady(buffers, |row, _| Some(row))).flatten();
        [&other.old, &other.new].map(|changed| {
            let mut matches = changed.iter().copied().filter(|_| !is_null).chain(steady).peekable();
            match &self.spec.matched {
                _ if matches.peek().is_none() => self.spec.sides[side].outer.then(Row::default),
                Matched::Last(order) => {
                    let last = matches.max_by_key(|row| buffers.keys.position(row, order));
                    last.map(|row| other.side.part(row, buffers))
                }
                Matched::Alone => Some(Row::default()),
                Matched::Pairs | Matched::Nothing | Matched::AsOf(_) => None,
            }
        })
    }

    fn with_partners(&mut self, side: usize, partners: &[Option<Row>; 2]) {
        let (KeyDelta { spec, inputs, buffers, out }, partners) =
            (self, partners.each_ref().map(Option::as_ref));
        out.extend(
            inputs[side].parts.iter().filter_map(|change| spec.edit(side, forms(change), partners, buffers)),
        );
        if partners[0] != partners[1] {
            inputs[side].for_each_steady(buffers, |steady, buffers| {
                out.extend(spec.edit(side, [Some(steady); 2], partners, buffers))
            });
        }
    }
}

/// The old form and the new.
fn forms(edit: &Edit) -> [Option<&Row>; 2] {
    [edit.old.as_ref(), edit.new.as_ref()]
}

impl JoinSpec {
    /// The change to the output row that has `ours` from this side and `theirs` from the other, each old and new.
    fn edit(
        &self,
        side: usize,
        ours: [Option<&Row>; 2],
        theirs: [Option<&Row>; 2],
        buffers: &mut Buffers,
    ) -> Option<Edit> {
        let (left, right) = if side == LEFT { (ours, theirs) } else { (theirs, ours) };
        let [old, new] = [0, 1].map(|when| {
            let (left, right) = left[when].zip(right[when])?;
            buffers.packer.push_row(left, self.sides[LEFT].width());
            Some(buffers.packer.pack(right.datums()))
        });
        Edit::between(old, new)
    }
}
