//! Reporting many failures at once.

/// Fails the test if there are any failures. It prints the first `shown` in full, and then the count.
#[track_caller]
pub fn assert_none(failures: &[String], shown: usize, checked: usize) {
    for failure in failures.iter().take(shown) {
        println!("{failure}\n");
    }
    assert!(failures.is_empty(), "{} of {checked} failed", failures.len());
}
