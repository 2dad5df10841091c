//! The stages that group rows by nearness in time, as they are written: `hop`, `session`, and `distinct` with `within`.

use tallyflow_operators::expr::{Hop, Period, TimeBucket};

use super::duration::{duration, signed_duration};
use super::fields::Fields;
use super::tree::Node;
use crate::data::{Code, Error, Result};
use crate::front::text::Text;

#[derive(Clone, Debug)]
pub(crate) struct Hopping {
    pub field: Text,
    pub name: Text,
    pub windows: Hop,
}

#[derive(Clone, Debug)]
pub(crate) struct Session {
    pub field: Text,
    pub name: Text,
    pub partition: Vec<Text>,
    /// In microseconds.
    pub gap: i64,
}

/// Which rows repeat an earlier one.
#[derive(Clone, Debug)]
pub(crate) struct Repeats {
    /// The columns in which they are equal, unless that is all but the time.
    pub by: Option<Vec<Text>>,
    pub field: Text,
    /// In microseconds.
    pub within: i64,
}

impl Hopping {
    pub(super) fn read(stage: &Fields<'_>) -> Result<Hopping> {
        let length = stage.required("interval", duration)?;
        let every = stage.required("every", duration)?;
        if every == 0 {
            return Err(stage.refuse(Code::InvalidParameter, "needs `every` to be above zero"));
        }
        let offset = stage.optional("offset", signed_duration)?.unwrap_or(0);
        let starts = TimeBucket::counted_from(Period::Micros(every), 0).with_offset(offset);
        let windows = Hop::new(length, starts)
            .map_err(|cause| Error::new(Code::InvalidParameter, cause).at(&stage.span))?;
        Ok(Hopping {
            field: stage.required("field", Node::text)?,
            name: stage.required("as", Node::text)?,
            windows,
        })
    }
}

impl Session {
    pub(super) fn read(stage: &Fields<'_>) -> Result<Session> {
        Ok(Session {
            field: stage.required("field", Node::text)?,
            name: stage.required("as", Node::text)?,
            partition: stage.optional("partitionBy", Node::names)?.unwrap_or_default(),
            gap: stage.required("gap", duration)?,
        })
    }
}

impl Repeats {
    pub(super) fn read(stage: &Fields<'_>, by: Option<Vec<Text>>) -> Result<Repeats> {
        let stage = stage.called("a `distinct` with `field` or `within`");
        Ok(Repeats {
            by,
            field: stage.required("field", Node::text)?,
            within: stage.required("within", duration)?,
        })
    }
}
