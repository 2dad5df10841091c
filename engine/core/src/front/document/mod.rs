//! Pipelines: the datasets and views of a document, with the place of every key for messages.

mod aggregate;
mod bucket;
pub mod build;
mod clock;
mod condition;
mod dataset;
mod declared;
mod fields;
mod frame;
mod join;
mod pipeline;
mod print;
mod schema;
mod sheet;
mod sort;
mod stage;
mod stream;
mod tree;
mod view;
mod window;

pub(crate) use aggregate::{Agg, Input};
pub(crate) use bucket::{Bucket, label_order};
pub(crate) use clock::{Clock, Timing};
pub(crate) use condition::Condition;
pub use dataset::Declaration;
pub(crate) use dataset::{ColumnType, Order, Schema, unknown_type};
pub(crate) use fields::{map_key, quoted};
pub(crate) use join::{AsOf, Join, Link, Mode, Related};
pub use pipeline::Pipeline;
pub(crate) use print::{to_json, to_yaml};
pub(crate) use schema::schema;
pub(crate) use sheet::{Formula, Sheet};
pub(crate) use sort::SortBy;
pub(crate) use stage::{Action, Flatten, Relation, Stage, stage_ops};
pub(crate) use view::{Body, Definition};
pub(crate) use window::{Calculation, Window, window_functions};
