//! Has glibc's allocator give back what a large transaction leaves free.
//!
//! Left alone it keeps most of that. After loading two million rows, the first process of a cluster
//! then held 230 MB in place of 166.
#![allow(unsafe_code, reason = "the allocator has only a C interface")]

use std::time::Duration;

const PACE: Duration = Duration::from_millis(200);

/// Makes a long-running process return freed memory promptly. It must be called before there is another
/// thread.
pub fn return_promptly() {
    // SAFETY: these take only numbers, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 19);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 21);
    }
    _ = std::thread::Builder::new().name("tallyflow trim".into()).spawn(trim_after_growth);
}

/// Gives back the free pages that lie between those in use, whenever the process has grown by a tenth and come to rest.
fn trim_after_growth() -> Option<()> {
    let mut trimmed = resident_pages()?;
    let mut last = 0;
    loop {
        std::thread::sleep(PACE);
        let now = resident_pages()?;
        if now > trimmed + trimmed / 10 && now == last {
            // SAFETY: it takes only a number, and locks each arena while it works on it.
            unsafe { libc::malloc_trim(0) };
            trimmed = resident_pages()?;
        }
        trimmed = trimmed.min(now);
        last = now;
    }
}

fn resident_pages() -> Option<u64> {
    let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
    sizes.split(' ').nth(1)?.parse().ok()
}
