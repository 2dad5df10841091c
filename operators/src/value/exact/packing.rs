//! Writes the numbers of an accumulator as packed ints, and reads them back.

use crate::value::{Datum, Packed, RowBuf};

impl RowBuf {
    /// Appends a wide int as two, of which the second is zero unless the first cannot hold it.
    #[inline]
    pub(super) fn push_wide(&mut self, int: i128) {
        let low = int as i64;
        self.push(Datum::Int(low));
        self.push(Datum::Int((int.wrapping_sub(low.into()) >> 64) as i64));
    }
}

impl Packed<'_> {
    /// Takes the next value, which an accumulator packed as an int.
    #[inline]
    pub(crate) fn next_int(&mut self) -> i64 {
        let Datum::Int(int) = self.next_or_null() else { unreachable!("an accumulator is as it was packed") };
        int
    }

    /// Takes what [`RowBuf::push_wide`] appended.
    #[inline]
    pub(super) fn next_wide(&mut self) -> i128 {
        let low = i128::from(self.next_int());
        (i128::from(self.next_int()) << 64).wrapping_add(low)
    }
}
