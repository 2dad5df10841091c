//! What a tick's changes to one key do to a join that has a residual condition, under which each row has its own matches.
//!
//! Cost: each change is tested with the other side's rows of its key. A row that gains or loses a match thereby, and
//! that may be given out alone, then looks for any other.

use super::buffers::Buffers;
use super::key_delta::{KeyRows, forms};
use super::spec::{JoinSpec, LEFT, Matched, RIGHT, Residual};
use crate::expr::Scope;
use crate::ops::operator::{Edit, Failures};
use crate::value::fault::Fault;
use crate::value::{Datums, Row, allowance};

pub(super) struct ResidualDelta<'a, 'rows> {
    pub spec: &'a JoinSpec,
    pub residual: &'a Residual,
    pub inputs: &'a [KeyRows<'rows>; 2],
    pub failures: &'a Failures,
    /// Whether the key has a null, and so matches nothing.
    pub is_null: bool,
}

impl ResidualDelta<'_, '_> {
    pub fn give_out(&self, buffers: &mut Buffers, out: &mut Vec<Edit>) {
        if !self.is_null && (self.spec.matched == Matched::Pairs || self.residual.can_fail) {
            self.pairs(buffers, out);
        }
        for side in [LEFT, RIGHT] {
            if self.spec.sides[side].outer || (side == LEFT && self.spec.matched != Matched::Pairs) {
                self.singles(side, buffers, out);
            }
        }
    }

    /// Whether a part of a row of this side matches one of the other.
    fn test(&self, side: usize, ours: &Row, theirs: &Row, buffers: &mut Buffers) -> Result<bool, Fault> {
        let parts = if side == LEFT { [ours, theirs] } else { [theirs, ours] };
        let mut columns = Datums::new();
        for (part, side) in parts.into_iter().zip(&self.spec.sides) {
            part.unpack_into(side.width(), &mut columns);
        }
        buffers.scratch.clear();
        self.residual.condition.holds(&Scope { columns: &columns, scalars: &[], scratch: &buffers.scratch })
    }

    fn pairs(&self, buffers: &mut Buffers, out: &mut Vec<Edit>) {
        for (side, other) in [(LEFT, RIGHT), (RIGHT, LEFT)] {
            if !self.inputs[side].parts.is_empty() {
                self.inputs[other].for_each_steady(buffers, |steady, buffers| {
                    for change in &self.inputs[side].parts {
                        out.extend(self.pair(side, forms(change), [Some(steady); 2], buffers));
                    }
                });
            }
        }
        for right in self.inputs[RIGHT].parts.iter().take_while(|_| !allowance::is_spent()) {
            for left in &self.inputs[LEFT].parts {
                out.extend(self.pair(LEFT, forms(left), forms(right), buffers));
            }
        }
    }

    /// The change to one pair, given the old and the new form of each part. It reports the forms that fail.
    fn pair(
        &self,
        side: usize,
        mut ours: [Option<&Row>; 2],
        theirs: [Option<&Row>; 2],
        buffers: &mut Buffers,
    ) -> Option<Edit> {
        for (when, diff) in [(0, -1), (1, 1)] {
            let (Some(our_part), Some(their_part)) = (ours[when], theirs[when]) else { continue };
            let matches = self.test(side, our_part, their_part, buffers).unwrap_or_else(|fault| {
                let (left, right) =
                    if side == LEFT { (our_part, their_part) } else { (their_part, our_part) };
                self.failures.record(self.spec.site, self.spec.joined(left, right, buffers), fault, diff);
                false
            });
            if !matches {
                ours[when] = None;
            }
        }
        let is_given = self.spec.matched == Matched::Pairs && ours != [None; 2];
        if is_given { self.spec.edit(side, ours, theirs, buffers) } else { None }
    }

    /// Gives out the changes to a side's rows that stand alone.
    fn singles(&self, side: usize, buffers: &mut Buffers, out: &mut Vec<Edit>) {
        let nothing = Row::default();
        let beside = |has_match: bool| {
            let is_given =
                if has_match { self.spec.matched == Matched::Alone } else { self.spec.sides[side].outer };
            is_given.then_some(&nothing)
        };
        for change in self.inputs[side].parts.iter().take_while(|_| !allowance::is_spent()) {
            let partners = [0, 1].map(|when| {
                let row = forms(change)[when]?;
                beside(
                    self.matches_changed(side, row, when, buffers) || self.matches_steady(side, row, buffers),
                )
            });
            out.extend(self.spec.edit(side, forms(change), partners, buffers));
        }
        if self.is_null || self.inputs[1 - side].parts.is_empty() {
            return;
        }
        self.inputs[side].for_each_steady(buffers, |row, buffers| {
            let has_match = [0, 1].map(|when| self.matches_changed(side, row, when, buffers));
            if has_match[0] != has_match[1] && !self.matches_steady(side, row, buffers) {
                out.extend(self.spec.edit(side, [Some(row); 2], has_match.map(beside), buffers));
            }
        });
    }

    /// Whether a row matches the old form (`when` 0) or the new form (1) of any of the other side's changes.
    fn matches_changed(&self, side: usize, row: &Row, when: usize, buffers: &mut Buffers) -> bool {
        let mut others = self.inputs[1 - side].parts.iter().filter_map(|change| forms(change)[when]);
        !self.is_null && others.any(|other| self.test(side, row, other, buffers) == Ok(true))
    }

    fn matches_steady(&self, side: usize, row: &Row, buffers: &mut Buffers) -> bool {
        let matches = |other: &Row, buffers: &mut Buffers| {
            let other = self.spec.sides[1 - side].part(other, buffers);
            (self.test(side, row, &other, buffers) == Ok(true)).then_some(())
        };
        !self.is_null && self.inputs[1 - side].find_steady(buffers, matches).is_some()
    }
}
