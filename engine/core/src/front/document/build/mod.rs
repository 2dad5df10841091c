//! Pipelines built in code.
//!
//! A builder writes a document, so it is checked by the same rules and can be printed and saved.
//!
//! ```
//! use tallyflow::build::{Agg, Dataset, View, desc};
//! use tallyflow::{Pipeline, Type};
//!
//! let sales = Dataset::keyed(["id"]).column("id", Type::Int).column("revenue", Type::Decimal(2));
//! let best = View::over("sales")
//!     .filter("revenue > 0")
//!     .aggregate(["region"], [Agg::count().named("orders"), Agg::of("sum", "revenue").named("total")])
//!     .sort([desc("total")])
//!     .limit(3);
//! let pipeline = Pipeline::builder().dataset("sales", sales).view("best", best).build()?;
//! # Ok::<(), tallyflow::Error>(())
//! ```

mod aggregate;
mod dataset;
mod link;
mod sheet;
mod sort;
mod view;
mod window;
mod yaml;

pub use aggregate::Agg;
pub use dataset::Dataset;
pub use link::Link;
pub use sheet::Sheet;
pub use sort::{SortKey, asc, desc};
pub use view::View;
pub use window::{Bucket, Window};

use super::fields::quoted;
use super::pipeline::Pipeline;
use crate::data::Result;

impl Pipeline {
    /// Starts a pipeline in code.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

/// A pipeline being built. [`Pipeline::builder`] starts one.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    datasets: String,
    views: String,
}

impl Builder {
    /// Declares a dataset.
    pub fn dataset(mut self, name: &str, dataset: Dataset) -> Self {
        let Dataset { key, columns, options, clock, time_options } = dataset;
        let clock = clock.map(|clock| format!(", {clock}{time_options}}}")).unwrap_or_default();
        self.datasets +=
            &format!("  {}: {{key: {key}, columns: {{{columns}}}{options}{clock}}}\n", quoted(name));
        self
    }

    /// Adds a view.
    pub fn view(mut self, name: &str, view: View) -> Self {
        let View { from, options, stages } = view;
        let stages = String::from_iter(stages.iter().map(|stage| format!("      - {stage}\n")));
        self.views += &format!("  {}:\n    from: {from}\n{options}    pipe:\n{stages}", quoted(name));
        self
    }

    /// Adds a view that is written in SQL.
    pub fn sql(mut self, name: &str, query: &str) -> Self {
        self.views += &format!("  {}:\n    sql: {}\n", quoted(name), quoted(query));
        self
    }

    /// Checks the form of the pipeline.
    pub fn build(self) -> Result<Pipeline> {
        Pipeline::from_yaml(&format!("datasets:\n{}views:\n{}", self.datasets, self.views))
    }
}
