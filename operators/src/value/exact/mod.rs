//! Exact sums, and results that are rounded once.
//!
//! Nothing here rounds until a result is asked for, so a value that is added and then removed
//! leaves no trace, and the order of the changes does not matter.

mod moments;
mod packing;
mod wide;

pub use moments::{Moments, Power};
