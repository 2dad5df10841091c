//! Addresses for the processes of a cluster.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};

/// One that nothing listens on. It is below the ports that the system hands out, so it stays free until it is used.
pub fn free_address() -> String {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || 10_000 + (std::process::id() % 1_000 * 997 + TRIED.fetch_add(1, Ordering::Relaxed)) % 9_000;
    let mut addresses = std::iter::repeat_with(|| format!("127.0.0.1:{}", next()));
    addresses.find(|address| TcpListener::bind(address).is_ok()).unwrap()
}
