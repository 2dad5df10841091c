//! What a source may ask about a dataset's declared columns.

use super::{Declaration, Timing};
use crate::data::Type;

impl Declaration {
    /// The declared columns, in order.
    pub fn columns(&self) -> impl Iterator<Item = (&str, Type)> {
        self.schema.columns.iter().map(|(name, column)| (name.as_str(), column.ty))
    }

    /// Whether it refuses a column that is not declared.
    pub fn is_closed(&self) -> bool {
        self.schema.closed
    }

    /// The columns that its `time` or its `expire` names.
    pub fn clock_columns(&self) -> impl Iterator<Item = &str> {
        self.schema.clock.iter().flat_map(|clock| {
            let by = if let Timing::Watermark { by, .. } = &clock.timing { by.as_deref() } else { None };
            by.into_iter().chain([clock.field.as_str()])
        })
    }

    /// Whether a column is a timestamp with a `unit`, and so takes a number for a count since 1970.
    pub fn has_epoch_unit(&self, column: &str) -> bool {
        self.schema.columns.iter().any(|(name, declared)| name == column && declared.epoch_places.is_some())
    }
}
