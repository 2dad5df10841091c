//! The library as a host uses it.

mod buckets;
mod documents;
mod errors;
mod events;
mod expressions;
mod extensions;
mod joins;
mod lazy;
mod lifecycle;
mod limits;
mod matching;
mod orders;
mod pitfalls;
mod sending;
mod serde_types;
mod sheets;
mod spill;
mod support;
mod transactions;
mod window_work;
mod windows;
mod work;
