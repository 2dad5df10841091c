//! Runs the Rust in the README and in `docs/` as tests.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/library.md")]
#[doc = include_str!("../../docs/embedding.md")]
struct Docs;
