//! The plan of a join, as plain data, and what each side makes of one row.

use serde::{Deserialize, Serialize};

use super::band::Band;
use super::buffers::Buffers;
use crate::expr::{Expr, Scope};
use crate::ops::operator::{Edit, Keyed, Site};
use crate::ops::window::End;
use crate::value::fault::Fault;
use crate::value::{Datum, Datums, Key, Row, SortKey, allowance};

pub(super) const LEFT: usize = 0;
pub(super) const RIGHT: usize = 1;

/// The plan of a [`Join`](super::Join). Its output is what is kept of the left row, and then of the right.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinSpec {
    /// The left and the right.
    pub sides: [Side; 2],
    /// What a left row gives when it has matches.
    pub matched: Matched,
    /// What must be true of two rows with equal keys for them to match.
    pub residual: Option<Residual>,
    /// The columns of an output row's identity.
    pub identity: Vec<SortKey>,
    /// The site that its errors and work are attributed to.
    pub site: Site,
}

/// A condition on the row that a pair would give. It goes with every [`Matched`] but `AsOf`. The order of a `Last` is then by
/// positions in what is kept of the right side.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Residual {
    /// It is tested first. Each side's index is in its order.
    pub band: Band,
    /// A pair for which it fails is reported, and does not match.
    pub condition: Expr,
    /// Whether it can, so that every pair must be tested.
    pub can_fail: bool,
}

/// One input of a [`Join`](super::Join).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Side {
    /// The columns of its key. A key that has a null matches nothing.
    pub keys: Vec<SortKey>,
    /// Rows for which this is not true are as good as absent. It comes with how many columns must be unpacked for it.
    pub filter: Option<(Expr, usize)>,
    /// The positions of the columns to give out, in ascending order.
    pub keep: Vec<usize>,
    /// Whether those are followed by `true`, to tell a row of nulls from no row.
    pub tagged: bool,
    /// Whether a row that has no match is given out alone.
    pub outer: bool,
}

/// What a left row gives when it has matches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Matched {
    /// A row with each.
    Pairs,
    /// A row with the last in this order of the right side.
    Last(Vec<SortKey>),
    /// A row with the one that is latest as of its own moment. Both sides must be indexes, in order of their moments.
    AsOf(AsOf),
    /// Itself, once.
    Alone,
    /// Nothing.
    Nothing,
}

impl Matched {
    /// Whether the right side just chooses among the left rows, as in a semi or an anti join.
    pub fn only_chooses(&self) -> bool {
        matches!(self, Matched::Alone | Matched::Nothing)
    }
}

/// Which right row a left row takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AsOf {
    /// The position of each side's moment: a time, a number, or anything else that has an order.
    pub columns: [usize; 2],
    /// How much earlier than the left one the right one may be.
    pub tolerance: End,
    /// The order of the right side, which starts with its moment.
    pub order: Vec<SortKey>,
}

impl Side {
    /// How many columns it gives the output.
    pub fn width(&self) -> usize {
        self.keep.len() + usize::from(self.tagged)
    }

    pub(super) fn admits(&self, row: &Row, buffers: &mut Buffers) -> Result<bool, Fault> {
        let Some((filter, width)) = &self.filter else { return Ok(true) };
        buffers.scratch.clear();
        let mut columns = Datums::new();
        row.unpack_into(*width, &mut columns);
        filter.holds(&Scope { columns: &columns, scalars: &[], scratch: &buffers.scratch })
    }

    /// What is kept of a row.
    pub(super) fn part(&self, row: &Row, buffers: &mut Buffers) -> Row {
        let keeps_first_columns = self.keep.last().is_some_and(|last| last + 1 == self.keep.len());
        if keeps_first_columns && !self.tagged && row.datums().split_at(self.keep.len()).1.is_spent() {
            return row.clone();
        }
        self.push_part(row, buffers);
        buffers.packer.finish()
    }

    /// What is kept of a row, if it can be anything's partner.
    pub(super) fn partner(&self, row: &Row, buffers: &mut Buffers) -> Option<Row> {
        let can_match = !row.has_null(&self.keys) && self.admits(row, buffers).unwrap_or(false);
        can_match.then(|| self.part(row, buffers))
    }

    fn push_part(&self, row: &Row, buffers: &mut Buffers) {
        buffers.packer.push_columns(row, &self.keep);
        if self.tagged {
            buffers.packer.push(Datum::Bool(true));
        }
    }
}

impl JoinSpec {
    /// Whether a left part and a right one match, given that their keys do.
    pub(super) fn is_match(&self, parts: [&Row; 2], buffers: &mut Buffers) -> Result<bool, Fault> {
        let Some(residual) = &self.residual else { return Ok(true) };
        if !residual.band.holds(parts) {
            return Ok(false);
        }
        if matches!(residual.condition.as_literal(), Some(Datum::Bool(true))) {
            return Ok(true);
        }
        let mut columns = Datums::new();
        for (part, side) in parts.into_iter().zip(&self.sides) {
            part.unpack_into(side.width(), &mut columns);
        }
        buffers.scratch.clear();
        residual.condition.holds(&Scope { columns: &columns, scalars: &[], scratch: &buffers.scratch })
    }
}

/// For a join whose right side has at most one row for a key.
impl JoinSpec {
    /// What is kept of a key's partner, if it has one.
    pub(super) fn find_partner(&self, right: &dyn Keyed, key: &Key, buffers: &mut Buffers) -> Option<Row> {
        right.rows(key).find_map(|row| self.sides[RIGHT].partner(row, buffers))
    }

    /// The row that a left row gives, if any, with this partner or with none.
    pub(super) fn with_partner(
        &self,
        left: &Row,
        partner: Option<&Row>,
        buffers: &mut Buffers,
    ) -> Option<Row> {
        let is_given =
            if partner.is_some() { self.matched != Matched::Nothing } else { self.sides[LEFT].outer };
        if !is_given || !allowance::take(size_of::<Edit>()) {
            return None;
        }
        self.sides[LEFT].push_part(left, buffers);
        if let Some(partner) = partner {
            buffers.packer.extend(partner.datums());
        }
        Some(buffers.packer.finish())
    }
}

/// Something of one side and something of the other, as the left one and the right.
pub(super) fn in_order<T>(side: usize, ours: T, theirs: T) -> [T; 2] {
    if side == LEFT { [ours, theirs] } else { [theirs, ours] }
}
