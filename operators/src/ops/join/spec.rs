//! The plan of a join, as plain data, and what each side makes of one row.

use serde::{Deserialize, Serialize};

use super::buffers::Buffers;
use crate::expr::{Expr, Scope};
use crate::ops::operator::Site;
use crate::ops::window::End;
use crate::value::fault::Fault;
use crate::value::{Datum, Datums, Row, SortKey};

pub(super) const LEFT: usize = 0;
pub(super) const RIGHT: usize = 1;

/// The plan of a [`Join`](super::Join). Its output is what is kept of the left row, and then of the right.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinSpec {
    /// The left and the right.
    pub sides: [Side; 2],
    /// What a left row gives when it has matches.
    pub matched: Matched,
    /// The columns of an output row's identity.
    pub identity: Vec<SortKey>,
    /// The site that its errors and work are attributed to.
    pub site: Site,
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
    pub(super) fn width(&self) -> usize {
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
        let mut values = row.datums();
        let mut next = 0;
        for &position in &self.keep {
            values = values.split_at(position - next).1;
            buffers.packer.push(values.next_or_null());
            next = position + 1;
        }
        if self.tagged {
            buffers.packer.push(Datum::Bool(true));
        }
        buffers.packer.finish()
    }
}
