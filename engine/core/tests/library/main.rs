//! The library as a host uses it.

mod buckets;
mod documents;
mod errors;
mod events;
mod expressions;
mod extensions;
mod lifecycle;
mod limits;
mod orders;
mod pitfalls;
mod serde_types;
mod sheets;
mod spill;
mod support;
mod transactions;
mod window_work;
mod windows;
mod work;
