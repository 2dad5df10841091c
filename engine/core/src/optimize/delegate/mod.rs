//! Has a database do a view's first stages, and the totals of a sheet that follows those.
//!
//! This rewrite runs once, before a table is read, and not each time the view is planned. It turns the leading steps of
//! the view's logical plan into a query, and notes in the view's definition which stages are then done.
//!
//! ```text
//! orders                       select ... from orders where total > 100 order by day limit 10
//! filter total > 100     =>
//! top 10 by day
//! ```

mod spelling;
mod sql;
mod stages;
mod totals;

pub(crate) use sql::Select;
pub(crate) use stages::Delegator;
pub(crate) use totals::{exactly, places};
