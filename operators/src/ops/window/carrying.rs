//! Brings the cells of a [`Carry`] up to date, from each change on, until one is again what it was.

use super::carry::Carry;
use super::pass::Pass;
use crate::value::{Datum, Row};

pub(super) fn refresh(pass: &mut Pass<'_>, carry: &Carry) {
    // The row that was evaluated last and its cell, which is not stored until the pass ends.
    let mut last = None::<(usize, Row)>;
    let mut scratch = pass.scratch.with_same_limit();
    pass.onwards(|pass, rank| {
        let before = match &last {
            Some((at, cell)) if at + 1 == rank => cell.get(0),
            _ => rank.checked_sub(1).map_or(Datum::Null, |before| pass.stored(before)),
        };
        let row = pass.reader.row(rank);
        scratch.clear();
        let cell = carry.evaluate(pass.input(row), before, &scratch);
        last = Some((rank, cell.clone()));
        let has_changed = pass.put(rank, Ok(cell));
        (has_changed && !pass.must_stop()).then_some(rank + 1)
    });
}
