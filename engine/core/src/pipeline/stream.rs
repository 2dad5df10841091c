//! The keys that make a dataset an endless stream: `expire`, `time` and `keepRows`.

use tallyflow_operators::expr::{Interval, Period};

use super::fields::Fields;
use super::tree::Node;
use super::{ColumnType, Schema};
use crate::{Code, Error, Result, Type};

/// The column by which a dataset tells the time. Durations are in microseconds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Clock {
    pub field: String,
    pub timing: Timing,
    pub max_ahead: Option<i64>,
}

/// What a dataset does as its time goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Timing {
    /// Deletes the rows that are further behind than this.
    Expiry { after: i64 },
    /// Moves a watermark that is this far behind.
    Watermark { lateness: i64 },
}

impl Schema {
    /// Reads these keys, once the others have been.
    pub(super) fn read_stream(&mut self, dataset: &Fields<'_>) -> Result<()> {
        self.passes_rows = dataset.optional("keepRows", Node::flag)? == Some(false);
        let passing = dataset.called("a dataset with `keepRows: false`");
        let timed = dataset.called("a dataset with `time` takes inserts only, and so");
        if self.passes_rows {
            passing.forbid(["key", "expire"])?;
            if !self.closed {
                return Err(
                    passing.refuse(Code::MissingKey, "needs `closed: true`, since it cannot gain a column")
                );
            }
        }
        if let Some(keys) = dataset.optional("time", |time| clock_keys(time, "`time`", "lateness"))? {
            timed.forbid(["key", "expire"])?;
            let lateness = keys.optional("lateness", duration)?.unwrap_or(0);
            self.read_clock(&keys, Timing::Watermark { lateness })?;
        }
        if let Some(keys) = dataset.optional("expire", |expire| clock_keys(expire, "`expire`", "after"))? {
            let after = keys.required("after", duration)?;
            self.read_clock(&keys, Timing::Expiry { after })?;
        }
        Ok(())
    }

    fn read_clock(&mut self, keys: &Fields<'_>, timing: Timing) -> Result<()> {
        let field = keys.required("field", Node::text)?;
        let timestamp = ColumnType { ty: Type::Timestamp, ..ColumnType::ANY };
        // A final view is planned on the type of the time, before any row has shown it.
        let needs_type = matches!(timing, Timing::Watermark { .. });
        match self.columns.iter_mut().find(|(name, _)| *name == field.value) {
            Some((_, column)) if column.ty == Type::Any && needs_type => *column = timestamp,
            Some((_, ColumnType { ty: Type::Any | Type::Date | Type::Timestamp, .. })) => {}
            Some((name, ColumnType { ty, .. })) => {
                let message = format!(
                    "`{name}` is {ty}, but must be a timestamp or a date; for epoch numbers, declare it `{{type: timestamp, unit: ms}}`"
                );
                return Err(Error::new(Code::WrongType, message).at(&field.span));
            }
            None if self.closed => {
                let declared = self.columns.iter().map(|(name, _)| &**name);
                return Err(
                    Error::unknown(Code::UnknownColumn, "column", &field.value, declared).at(&field.span)
                );
            }
            None => self.columns.extend(needs_type.then(|| (field.value.clone(), timestamp))),
        }
        self.clock =
            Some(Clock { field: field.value, timing, max_ahead: keys.optional("maxAhead", duration)? });
        Ok(())
    }

    /// How far its watermark is behind its time, if it has one.
    pub fn lateness(&self) -> Option<i64> {
        if let Timing::Watermark { lateness } = self.clock.as_ref()?.timing { Some(lateness) } else { None }
    }

    /// Whether it takes only inserts.
    pub fn only_grows(&self) -> bool {
        self.passes_rows || self.lateness().is_some()
    }
}

fn clock_keys<'a>(node: &'a Node, what: &'a str, delay: &str) -> Result<Fields<'a>> {
    match node.is_map() {
        true => node.fields(what, &["field", delay, "maxAhead"]),
        false => Err(node.expected(&format!("a map such as `{{field: ts, {delay}: 1m}}`"))),
    }
}

fn duration(node: &Node) -> Result<i64> {
    let text = node.text().map(|text| text.value).unwrap_or_default();
    match Interval::parse(&text).map(|interval| (interval == Interval::default(), interval.period())) {
        Ok((_, Some(Period::Micros(micros)))) => Ok(micros),
        Ok((true, _)) => Ok(0),
        _ if text == "0" => Ok(0),
        Ok(_) if !text.starts_with('-') => {
            Err(node.expected("a fixed duration such as `90s`, `1h30m` or `2d`, and so no months or years"))
        }
        _ => Err(node.expected("a duration from zero up, with its unit, such as `90s`, `1h30m` or `2d`")),
    }
}
