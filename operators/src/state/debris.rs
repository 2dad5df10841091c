//! State that is no longer wanted, and is freed a little at a time. Freeing millions of rows at once would be a stall.

/// Each step frees a small part, and gives the number of rows in that.
pub type Debris = Box<dyn Iterator<Item = usize>>;
