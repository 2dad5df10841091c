//! Reads files into tallyflow datasets: CSV, TSV, JSON and JSON Lines.
//!
//! ```no_run
//! use tallyflow::{Engine, Pipeline, Transaction};
//! use tallyflow_sources::File;
//!
//! let pipeline = Pipeline::from_yaml("from: sales")?;
//! let engine = Engine::builder().build()?;
//! engine.install(&pipeline)?;
//!
//! let mut transaction = Transaction::new();
//! File::open("sales.csv")?.load(&pipeline, "sales", &mut transaction)?;
//! engine.commit(transaction)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod delimited;
mod error;
mod file;
mod infer;
mod json;

pub use error::Error;
pub use file::{File, Format};
