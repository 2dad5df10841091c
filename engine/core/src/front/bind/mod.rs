//! Binds a view's stages to a logical plan. This is the last place that knows names and spans.

mod aggregate;
mod binder;
mod carry;
mod comparisons;
mod condition;
mod event_time;
mod fill;
mod inputs;
mod join;
mod moments;
mod order;
mod references;
mod rows;
mod sheet;
mod stages;
mod union;
mod window;

use std::sync::Arc;

use self::binder::Binder;
use crate::data::Result;
use crate::front::document::{Body, Definition};
use crate::front::language::Language;
use crate::front::sql;
use crate::logical::{Logical, Shape};

/// The logical plan of a view, given the shape of whatever it reads.
pub(crate) fn bind(
    view: &Definition,
    shape_of: &dyn Fn(&str) -> Arc<Shape>,
    language: &Language,
) -> Result<Logical> {
    let pipe = match &view.body {
        Body::Pipe(pipe) => pipe,
        Body::Sql(sql) => return sql::bind(view, sql, shape_of, language),
    };
    let mut binder = Binder::new(view, &pipe.from, shape_of, language)?;

    binder.view_stages(view)?;
    Ok(binder.finish())
}
