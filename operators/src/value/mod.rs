//! Values, the one comparator, and the two byte forms of a row.
//!
//! A [`Row`] packs values so that they can be read back. A [`Key`] encodes them so that comparing
//! bytes is comparing values. A [`Datum`] is one value, borrowed from a row.

pub mod allowance;
mod bytes;
pub mod convert;
mod datum;
pub mod decimal;
pub mod digits;
pub mod exact;
pub mod fault;
pub mod interval;
pub mod json;
mod json_reader;
mod key;
mod packed;
mod prefetch;
mod reader;
mod round;
mod row;
mod sort_key;
pub mod time;
mod types;

pub use datum::Datum;
pub use decimal::Decimal;
pub use interval::Interval;
pub use key::{Key, KeyBuf};
pub use packed::Packed;
pub(crate) use prefetch::prefetch;
pub use reader::RowReader;
pub use row::{Datums, Row, RowBuf};
pub use sort_key::SortKey;
pub use time::{Date, Timestamp};
pub use types::Type;
