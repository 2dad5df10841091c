//! What a tick's changes to one key do to a join's output.
//!
//! When a tick settles, both sides already have its changes. The rows of a key that did not change are
//! *steady*, and each changed pair is a change and a steady row, or two changes, so none is given out twice.
//!
//! ```text
//!                 steady right   changed right
//! steady left     -              given out
//! changed left    given out      given out
//! ```

use smallvec::SmallVec;

use super::band::Band;
use super::buffers::Buffers;
use super::spec::{JoinSpec, LEFT, Matched, RIGHT, Side};
use crate::ops::operator::{Edit, Keyed, Rows};
use crate::state::valve::Mask;
use crate::value::{Datum, Key, Row, allowance};

/// One side's rows for one key.
pub(super) struct KeyRows<'a> {
    side: &'a Side,
    key: &'a Key,
    source: &'a dyn Keyed,
    mask: &'a Mask,
    /// The tick's changes to those rows, cut down to the columns that are kept.
    pub parts: SmallVec<[Edit; 1]>,
    /// The whole rows that those changes took away.
    old: SmallVec<[&'a Row; 2]>,
    /// The whole rows that they brought, sorted.
    new: SmallVec<[&'a Row; 2]>,
}

impl<'a> KeyRows<'a> {
    pub fn new(
        spec: &'a JoinSpec,
        side: usize,
        key: &'a Key,
        (source, mask): (&'a dyn Keyed, &'a Mask),
        edits: impl Iterator<Item = &'a Edit>,
        buffers: &mut Buffers,
    ) -> Self {
        let may_reorder = side == RIGHT && matches!(spec.matched, Matched::Last(_));
        let mut input = KeyRows {
            side: &spec.sides[side],
            key,
            source,
            mask,
            parts: SmallVec::new(),
            old: SmallVec::new(),
            new: SmallVec::new(),
        };
        for edit in edits {
            let old = edit.old.as_ref().map(|row| input.side.part(row, buffers));
            let new = edit.new.as_ref().map(|row| input.side.part(row, buffers));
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
    pub fn find_steady<T>(
        &self,
        buffers: &mut Buffers,
        mut visit: impl FnMut(&Row, &mut Buffers) -> Option<T>,
    ) -> Option<T> {
        let rows = self.source.rows(self.key);
        if rows.count() == self.new.len() {
            return None;
        }
        rows.find_map(|row| if self.is_steady(row, buffers) { visit(row, buffers) } else { None })
    }

    fn is_steady(&self, row: &Row, buffers: &mut Buffers) -> bool {
        self.new.binary_search(&row).is_err()
            && self.mask.shows(row)
            && self.side.admits(row, buffers).unwrap_or(false)
    }

    /// As [`KeyRows::find_steady`], over just the rows of this side that a band lets match a part of the `other`.
    pub fn find_steady_within<T>(
        &self,
        (band, side, other): (&Band, usize, &Row),
        buffers: &mut Buffers,
        mut visit: impl FnMut(&Row, &mut Buffers) -> Option<T>,
    ) -> Option<T> {
        let rows = match self.source.rows(self.key) {
            Rows::Ordered(rows) if rows.len() > self.new.len() => rows,
            _ => return self.find_steady(buffers, visit),
        };
        let value_at = |rank, column: usize| {
            rows.get(rank).map_or(Datum::Null, |(_, row)| row.get(self.side.keep[column]))
        };
        let mut within = rows.range(band.search(side, other, rows.len(), value_at));
        within.find_map(|(_, row)| if self.is_steady(row, buffers) { visit(row, buffers) } else { None })
    }

    /// What is kept of every row, `after` the changes or before.
    fn all(&self, after: bool, buffers: &mut Buffers) -> Vec<Row> {
        let changed = self.parts.iter().map(|change| if after { &change.new } else { &change.old });
        let mut parts = Vec::from_iter(changed.filter_map(Option::clone));
        self.for_each_steady(buffers, |steady, _| parts.push(steady.clone()));
        parts
    }

    /// Visits what is kept of every steady row.
    pub fn for_each_steady(&self, buffers: &mut Buffers, mut visit: impl FnMut(&Row, &mut Buffers)) {
        self.find_steady::<()>(buffers, |row, buffers| {
            visit(&self.side.part(row, buffers), buffers);
            allowance::is_spent().then_some(())
        });
    }
}

/// Works out how a tick changes the output for one key, given both sides' rows and changes.
pub(super) struct KeyDelta<'a, 'rows> {
    pub spec: &'a JoinSpec,
    pub inputs: &'a [KeyRows<'rows>; 2],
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

    /// An upper bound on the number of pairs that the changes add. It takes O(1).
    pub fn most_new_pairs(&self) -> usize {
        let with = |ours: &KeyRows<'_>, theirs: &KeyRows<'_>| match ours.new.len() {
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
        for left in &left {
            let forms = if after { [None, Some(left)] } else { [Some(left), None] };
            for right in &right {
                self.out.extend(self.spec.edit(LEFT, forms, [Some(right); 2], self.buffers));
            }
        }
    }

    /// Gives out the changes to the pairs.
    pub fn pairs(&mut self) {
        let KeyDelta { spec, inputs, buffers, out } = self;
        // Each side's changes meet the other's steady rows.
        for (side, other) in [(LEFT, RIGHT), (RIGHT, LEFT)] {
            if !inputs[side].parts.is_empty() {
                inputs[other].for_each_steady(buffers, |steady, buffers| {
                    for change in &inputs[side].parts {
                        out.extend(spec.edit(side, forms(change), [Some(steady); 2], buffers));
                    }
                });
            }
        }
        // Then the changes meet each other.
        for right in inputs[RIGHT].parts.iter().take_while(|_| !allowance::is_spent()) {
            for left in &inputs[LEFT].parts {
                out.extend(spec.edit(LEFT, forms(left), forms(right), buffers));
            }
        }
    }

    /// What every row of a side is given out with, apart from its pairs, before the tick and after: the
    /// part of a row, or nulls, or `None` if it is not given out.
    fn partners(&mut self, side: usize, is_null: bool) -> [Option<Row>; 2] {
        let other = &self.inputs[1 - side];
        let buffers = &mut *self.buffers;
        // A key with a null matches nothing. Of the steady rows, only the last can matter.
        let steady = if is_null { None } else { other.find_steady(buffers, |row, _| Some(row.clone())) };
        [&other.old, &other.new].map(|changed| {
            let mut matches = changed.iter().copied().filter(|_| !is_null).chain(&steady).peekable();
            if matches.peek().is_none() {
                return self.spec.sides[side].outer.then(Row::default);
            }
            match &self.spec.matched {
                Matched::Last(order) => {
                    let last = matches.max_by_key(|row| buffers.keys.position(row, order));
                    last.map(|row| other.side.part(row, buffers))
                }
                Matched::Alone => Some(Row::default()),
                Matched::Pairs | Matched::Nothing | Matched::AsOf(_) => None,
            }
        })
    }

    /// Gives out a side's changed rows with their old and new partner, and its steady rows too if those differ.
    fn with_partners(&mut self, side: usize, partners: &[Option<Row>; 2]) {
        let KeyDelta { spec, inputs, buffers, out } = self;
        let partners = partners.each_ref().map(Option::as_ref);
        for change in &inputs[side].parts {
            out.extend(spec.edit(side, forms(change), partners, buffers));
        }
        if partners[0] != partners[1] {
            inputs[side].for_each_steady(buffers, |steady, buffers| {
                out.extend(spec.edit(side, [Some(steady); 2], partners, buffers))
            });
        }
    }
}

/// The old form and the new.
pub(super) fn forms(edit: &Edit) -> [Option<&Row>; 2] {
    [edit.old.as_ref(), edit.new.as_ref()]
}

impl JoinSpec {
    #[inline]
    pub(super) fn joined(&self, left: &Row, right: &Row, buffers: &mut Buffers) -> Row {
        buffers.packer.push_row(left, self.sides[LEFT].width());
        buffers.packer.extend(right.datums());
        buffers.packer.finish()
    }

    /// The change to the output row that has `ours` from this side and `theirs` from the other, each old and new.
    pub(super) fn edit(
        &self,
        side: usize,
        ours: [Option<&Row>; 2],
        theirs: [Option<&Row>; 2],
        buffers: &mut Buffers,
    ) -> Option<Edit> {
        if !allowance::take(Edit::IN_A_LIST) {
            return None;
        }
        let (left, right) = if side == LEFT { (ours, theirs) } else { (theirs, ours) };
        let mut joined = |left: Option<&Row>, right: Option<&Row>| {
            let (left, right) = left.zip(right)?;
            Some(self.joined(left, right, buffers))
        };
        let old = joined(left[0], right[0]);
        let new = joined(left[1], right[1]);
        Edit::between(old, new)
    }
}
