//! How many bytes the operator that is running on this thread may still make.
//!
//! A few edits can turn into more rows, or longer ones, than fit in memory. So making a long row spends from an
//! allowance, as does making many edits of one. An operator that finds it spent gives up, and leaves its state and its
//! output as they happen to be. Whoever granted the allowance must then throw both away.

use std::cell::Cell;

thread_local! {
    static LEFT: Cell<isize> = const { Cell::new(isize::MAX) };
}

/// Runs `work` with an allowance. Returns how much of it that spent, unless it ran out.
#[inline]
pub fn within(bytes: usize, work: impl FnOnce()) -> Option<usize> {
    let granted = isize::try_from(bytes).unwrap_or(isize::MAX);
    LEFT.set(granted);
    work();
    let left = LEFT.replace(isize::MAX);
    (left >= 0).then(|| granted.abs_diff(left))
}

#[inline]
pub(crate) fn spend(bytes: usize) {
    LEFT.set(LEFT.get() - bytes as isize);
}

#[inline]
pub(crate) fn is_spent() -> bool {
    LEFT.get() < 0
}

/// Spends some bytes, and returns whether there were as many left.
#[inline]
pub(crate) fn take(bytes: usize) -> bool {
    spend(bytes);
    !is_spent()
}

/// Spends all that is left.
pub(crate) fn revoke() {
    LEFT.set(-1);
}
