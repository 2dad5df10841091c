//! Asks the processor to bring memory into its cache, and goes on without waiting.

const CACHE_LINE: usize = 64;

/// No more than this is fetched of one value. Whoever reads further reads in order, which the processor sees for itself.
const MOST_BYTES: usize = 2_048;

/// Fetches a value or a slice, but nothing that it points to.
#[inline(always)]
pub(crate) fn prefetch<T: ?Sized>(value: &T) {
    prefetch_bytes(std::ptr::from_ref(value).cast(), size_of_val(value));
}

/// Likewise for any bytes, which need not even be there.
#[inline(always)]
pub(super) fn prefetch_bytes(start: *const u8, len: usize) {
    let fetch = |offset: usize| branches::prefetch_read_data::<u8, 0>(start.wrapping_add(offset));
    let Some(last) = len.min(MOST_BYTES).checked_sub(1) else { return };
    let mut offset = 0;
    while offset < last {
        fetch(offset);
        offset += CACHE_LINE;
    }
    fetch(last);
}
