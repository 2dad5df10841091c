//! What the engine and its sources know of each other: the traits that a source implements, what it is handed,
//! and what is remembered of it. `api/intake` drives them.

mod cancel;
mod database;
mod feed;
mod provenance;
mod registry;
mod request;
mod source;

pub use cancel::Cancel;
pub use database::Database;
pub use feed::Feed;
pub(crate) use feed::Port;
pub(crate) use provenance::{Mode, Provenance, Retired, Standing, TableIdentity, without_passwords};
pub(crate) use registry::Registry;
pub(crate) use request::Context;
pub use request::{Binding, Notice, Request};
pub use source::{Opened, Reader, Source};
