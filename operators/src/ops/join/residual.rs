//! What a tick's changes to one key do to a join that has a residual condition, under which each row has its own matches.
//!
//! Cost: each change is tested with the other side's rows of its key, or with just those within the [band](super::band).
//! A row that it matches, and that is given out with one partner or with none, then looks at its other matches.

use std::cell::Cell;
use std::collections::HashSet;

use foldhash::fast::RandomState;

use super::buffers::Buffers;
use super::key_delta::{KeyRows, forms};
use super::spec::{JoinSpec, LEFT, Matched, RIGHT, Residual, in_order};
use crate::ops::operator::{Edit, Failures};
use crate::value::{Row, allowance};

/// Where a change has its old form, and its new one.
const BEFORE: usize = 0;
const AFTER: usize = 1;

pub(super) struct ResidualDelta<'a, 'rows> {
    spec: &'a JoinSpec,
    residual: &'a Residual,
    inputs: &'a [KeyRows<'rows>; 2],
    /// For each side, the old parts of its changes and the new ones, in the band's order.
    changed: [[Vec<&'a Row>; 2]; 2],
    /// Whether the key has a null, and so matches nothing.
    is_null: bool,
    /// How many pairs it has tested.
    pub tested: Cell<u64>,
}

impl<'a, 'rows> ResidualDelta<'a, 'rows> {
    pub fn new(
        spec: &'a JoinSpec,
        residual: &'a Residual,
        inputs: &'a [KeyRows<'rows>; 2],
        is_null: bool,
    ) -> Self {
        let sorted = |side: usize, when: usize| {
            let mut parts =
                Vec::from_iter(inputs[side].parts.iter().filter_map(|change| forms(change)[when]));
            parts.sort_by(|one, other| residual.band.compare(side, one, other));
            parts
        };
        let changed = [LEFT, RIGHT].map(|side| [sorted(side, BEFORE), sorted(side, AFTER)]);
        ResidualDelta { spec, residual, inputs, changed, is_null, tested: Cell::new(0) }
    }

    /// A pair that changes is given out as a remove and an add.
    pub fn give_out(&self, failures: &Failures, buffers: &mut Buffers, out: &mut Vec<Edit>) {
        if self.spec.matched == Matched::Pairs || self.residual.can_fail {
            self.pairs(BEFORE, failures, buffers, out);
            self.pairs(AFTER, failures, buffers, out);
        }
        for side in [LEFT, RIGHT] {
            if self.spec.sides[side].outer || (side == LEFT && self.spec.matched != Matched::Pairs) {
                self.singles(side, buffers, out);
            }
        }
    }

    /// Visits the parts of the other side that could match a part of this side, until `visit` gives something. They are
    /// the steady ones, and those that the changes have at a time if one is given.
    fn find_candidate<T>(
        &self,
        (side, part): (usize, &Row),
        when: Option<usize>,
        buffers: &mut Buffers,
        mut visit: impl FnMut(&Row, &mut Buffers) -> Option<T>,
    ) -> Option<T> {
        if self.is_null || allowance::is_spent() {
            return None;
        }
        let (band, other) = (&self.residual.band, 1 - side);
        let changed = when.map_or(&[][..], |when| &self.changed[other][when]);
        let within = band.search(other, part, changed.len(), |rank, column| changed[rank].get(column));
        if let Some(found) = changed[within].iter().find_map(|theirs| visit(theirs, buffers)) {
            return Some(found);
        }
        self.inputs[other].find_steady_within((band, other, part), buffers, |row, buffers| {
            visit(&self.spec.sides[other].part(row, buffers), buffers)
        })
    }

    fn matches(&self, side: usize, ours: &Row, theirs: &Row, buffers: &mut Buffers) -> bool {
        self.tested.update(|tested| tested + 1);
        self.spec.is_match(in_order(side, ours, theirs), buffers) == Ok(true)
    }

    /// Removes the pairs that the changes had before the tick, or adds those that they have after it. Likewise their errors.
    fn pairs(&self, when: usize, failures: &Failures, buffers: &mut Buffers, out: &mut Vec<Edit>) {
        // Two changes meet just once, from the left.
        for (side, others) in [(LEFT, Some(when)), (RIGHT, None)] {
            for &ours in &self.changed[side][when] {
                self.find_candidate((side, ours), others, buffers, |theirs, buffers| {
                    self.tested.update(|tested| tested + 1);
                    let [left, right] = in_order(side, ours, theirs);
                    match self.spec.is_match([left, right], buffers) {
                        Ok(true) if self.spec.matched == Matched::Pairs => {
                            let mut forms = [None; 2];
                            forms[when] = Some(left);
                            out.extend(self.spec.edit(LEFT, forms, [Some(right); 2], buffers));
                        }
                        Ok(_) => {}
                        Err(fault) => {
                            let pair = self.spec.joined(left, right, buffers);
                            failures.record(self.spec.site, pair, fault, if when == AFTER { 1 } else { -1 });
                        }
                    }
                    allowance::is_spent().then_some(())
                });
            }
        }
    }

    /// Gives out the changes to a side's rows that stand alone, or with their one partner.
    fn singles(&self, side: usize, buffers: &mut Buffers, out: &mut Vec<Edit>) {
        let mut reached = HashSet::<Row, RandomState>::default();
        for &theirs in self.changed[1 - side].iter().flatten() {
            self.find_candidate::<()>((1 - side, theirs), None, buffers, |ours, buffers| {
                if !reached.contains(ours) && self.matches(side, ours, theirs, buffers) {
                    reached.insert(ours.clone());
                }
                None
            });
        }
        let changes = self.inputs[side].parts.iter().map(forms);
        for forms in changes.chain(reached.iter().map(|steady| [Some(steady); 2])) {
            let partners = [BEFORE, AFTER].map(|when| self.partner(side, forms[when]?, when, buffers));
            out.extend(self.spec.edit(side, forms, partners.each_ref().map(Option::as_ref), buffers));
        }
    }

    /// What a part is given out with at a time, apart from its pairs: another part, or nulls, or `None` if it is not.
    fn partner(&self, side: usize, ours: &Row, when: usize, buffers: &mut Buffers) -> Option<Row> {
        let mut last = None;
        let first = self.find_candidate((side, ours), Some(when), buffers, |theirs, buffers| {
            if !self.matches(side, ours, theirs, buffers) {
                return None;
            }
            let Matched::Last(order) = &self.spec.matched else { return Some(()) };
            last = last.take().max(Some((buffers.keys.position(theirs, order), theirs.clone())));
            None
        });
        match (first, last) {
            (_, Some((_, last))) => Some(last),
            (Some(()), _) => (self.spec.matched == Matched::Alone).then(Row::default),
            (None, None) => self.spec.sides[side].outer.then(Row::default),
        }
    }
}
