//! Reads many columns of one row, in any order, for the cost of about one pass over it.

use super::{Datum, Packed};

/// A column before this one is found again from the row's start, which costs less than remembering where it is.
const NEAR_START: usize = 8;

/// Finds each value from the one that was read before it, since positions mostly ascend. If they do not, it notes once
/// where every value starts.
pub struct RowReader<'a> {
    all: Packed<'a>,
    /// The values from position `next` on.
    rest: Packed<'a>,
    next: usize,
    /// The values from each position on. Empty until it is needed.
    starts: Vec<Packed<'a>>,
}

impl<'a> RowReader<'a> {
    #[inline]
    pub(super) fn new(all: Packed<'a>) -> Self {
        RowReader { all, rest: all, next: 0, starts: Vec::new() }
    }

    /// The value at a position; null past the end.
    #[inline(always)]
    pub fn get(&mut self, position: usize) -> Datum<'a> {
        if position != self.next {
            self.seek(position);
        }
        self.next = position + 1;
        self.rest.next_or_null()
    }

    #[inline]
    fn seek(&mut self, position: usize) {
        self.rest = if position > self.next && self.starts.is_empty() {
            self.rest.split_at(position - self.next).1
        } else if position < NEAR_START {
            self.all.split_at(position).1
        } else {
            self.look_up(position)
        };
    }

    #[cold]
    fn look_up(&mut self, position: usize) -> Packed<'a> {
        if self.starts.is_empty() {
            let mut rest = self.all;
            self.starts.push(rest);
            while !rest.as_bytes().is_empty() {
                rest.skip_value();
                self.starts.push(rest);
            }
        }
        // The last start is that of no values, and stands for every position past the end.
        self.starts[position.min(self.starts.len() - 1)]
    }
}

#[cfg(test)]
mod tests {
    use crate::value::{Datum, Row};

    #[test]
    fn it_gives_the_same_values_in_any_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        for width in [0, 3, 40] {
            let row =
                Row::pack((0..width).map(|at| if at % 5 == 0 { Datum::Null } else { Datum::Int(at << at) }));
            let mut reader = row.reader();
            for position in (0..500).map(|_| rng.usize(..50)) {
                assert_eq!(reader.get(position), row.get(position));
            }
        }
    }
}
