//! The type that a load may give a column which already has values of JSON's own.
//!
//! Later text takes an inferred type. If the column already held such text, as the key `"1001"`, no write or match
//! could reach that row again. So the stored values are looked at, once, before a column is given its type.

use tallyflow_operators::value::{Datum, convert};

use crate::data::{Inferred, Spread, Type};
use crate::logical::Slot;

/// What the values of one column are, beside the type that is proposed for it.
pub(crate) struct ColumnSurvey {
    pub slot: Slot,
    ty: Type,
    /// Whether any value is of that type.
    has_typed: bool,
    /// Whether any is text that would be converted to it.
    has_convertible: bool,
    /// Whether any is other text.
    has_text: bool,
    /// Whether any is none of those.
    has_other: bool,
}

impl ColumnSurvey {
    pub fn new(slot: Slot, ty: Type) -> ColumnSurvey {
        ColumnSurvey { slot, ty, has_typed: false, has_convertible: false, has_text: false, has_other: false }
    }

    /// The type under which every value stays reachable.
    pub fn outcome(&self) -> Inferred {
        match self {
            ColumnSurvey { has_convertible: true, has_typed: false, has_other: false, .. } => {
                Inferred { ty: Type::Text, spread: Spread::None }
            }
            ColumnSurvey { has_convertible: true, .. } => Inferred { ty: Type::Any, spread: Spread::Mixed },
            ColumnSurvey { has_text: false, has_other: false, .. } => {
                Inferred { ty: self.ty, spread: Spread::None }
            }
            _ => Inferred { ty: self.ty, spread: Spread::Mixed },
        }
    }

    pub fn see(&mut self, value: Datum<'_>) {
        match value {
            Datum::Null => {}
            _ if value.type_of() == self.ty => self.has_typed = true,
            Datum::Text(text) if !convert::is_code(text) && convert::in_family(text, self.ty).is_some() => {
                self.has_convertible = true
            }
            Datum::Text(_) => self.has_text = true,
            _ => self.has_other = true,
        }
    }
}
