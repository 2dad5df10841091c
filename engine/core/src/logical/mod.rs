//! The logical plan: what a view computes, as plain data over column ids.
//!
//! It has no names, since the binder has resolved them, and no slots, which the physical planner will choose. A stage
//! that only renames, drops or sorts leaves no step: whatever needs an order has that order written into it.

mod carry;
mod clock;
mod columns;
mod correlation;
mod heading;
mod order;
mod properties;
mod rel;
mod reservoir;
mod shape;
mod sheet;
mod site;
mod sql_type;
mod timeline;
mod view;

pub(crate) use carry::Carried;
pub(crate) use clock::clock_into;
pub(crate) use columns::{ColumnId, Columns, Traits, family, never_equal, spelt};
pub(crate) use heading::{Heading, ascending, ids, total_order};
pub(crate) use rel::{
    Demand, FlatMap, Get, Join, Op, Recursion, Reduce, Rel, Route, Scalars, Step, Threshold, TopK, Union,
    Wait, Window,
};
pub(crate) use reservoir::{
    Boundary, Derivation, Entry, Fence, FenceSide, Inheritance, Keeper, KeptColumn, OldReservoir, Origin,
    Past, Reservoir, ReservoirId, Source,
};
pub(crate) use shape::{Holder, Shape, Slot};
pub(crate) use sheet::{Cell, Level, Sheet, Totals};
pub(crate) use site::{INPUT, SiteInfo};
pub(crate) use sql_type::SqlType;
pub(crate) use timeline::{Barrier, Feed, Shift, Time, Timeline, Upstream};
pub(crate) use view::{Lazy, Logical, Names, StageInfo, Unresolved};
