//! The keys that make a dataset an endless stream: `expire`, `time` and `keepRows`.

use std::time::Duration;

use super::clock::{Clock, Timing};
use super::duration::duration;
use super::fields::Fields;
use super::tree::Node;
use super::{ColumnType, Schema};
use crate::data::{Code, Error, Result, Type};
use crate::front::text::Text;

pub(super) const TIME_KEYS: &[&str] =
    &["field", "lateness", "maxAhead", "by", "producers", "idle", "late", "advanceAfter"];
pub(super) const EXPIRE_KEYS: &[&str] = &["field", "after", "maxAhead"];
const USUAL_IDLE: Duration = Duration::from_secs(60);

impl Schema {
    /// Reads these keys, once the others have been.
    pub(super) fn read_stream(&mut self, dataset: &Fields<'_>) -> Result<()> {
        self.passes_rows = dataset.optional("keepRows", Node::flag)? == Some(false);
        let passing = dataset.called("a dataset with `keepRows: false`");
        let timed = dataset.called("a dataset with `time` takes inserts only, and so");
        if self.passes_rows {
            passing.forbid(["key", "expire"])?;
            if !self.closed {
                return Err(passing.refuse(
                    Code::MissingKey,
                    "needs `closed: true`, since its columns must be known before its rows pass",
                ));
            }
        }
        if let Some(keys) = dataset.optional("time", |time| clock_keys(time, "`time`", TIME_KEYS))? {
            timed.forbid(["key"])?;
            let timing = self.read_watermark(&keys)?;
            self.read_clock(&keys, timing)?;
        }
        if let Some(keys) =
            dataset.optional("expire", |expire| clock_keys(expire, "`expire`", EXPIRE_KEYS))?
        {
            let after = keys.required("after", duration)?;
            match &mut self.clock {
                Some(clock) => share_clock(clock, &keys)?,
                None => self.read_clock(&keys, Timing::Expiry)?,
            }
            self.clock.as_mut().expect("it has just been read").expires_after = Some(after);
        }
        Ok(())
    }

    fn read_watermark(&self, keys: &Fields<'_>) -> Result<Timing> {
        let by = keys.optional("by", Node::text)?;
        if self.closed
            && let Some(by) = &by
        {
            self.require_declared(by)?;
        }
        let producers =
            keys.optional("producers", |names| names.some("producer", Node::text))?.unwrap_or_default();
        let idle = keys.optional("idle", duration)?.map(|micros| Duration::from_micros(micros as u64));
        let advance_after = keys.optional("advanceAfter", duration)?;
        if advance_after == Some(0) {
            return Err(keys.refuse(Code::InvalidParameter, "needs `advanceAfter` to be above zero"));
        }
        Ok(Timing::Watermark {
            lateness: keys.optional("lateness", duration)?.unwrap_or(0),
            by: by.map(|column| column.value),
            producers: producers.into_iter().map(|name| name.value).collect(),
            idle: idle.unwrap_or(USUAL_IDLE),
            late: keys.optional("late", Node::text)?,
            advance_after: advance_after.map(|micros| Duration::from_micros(micros as u64)),
        })
    }

    pub(super) fn require_declared(&self, column: &Text) -> Result<()> {
        let declared = || self.columns.iter().map(|(name, _)| &**name);
        if declared().any(|name| name == column.value) {
            return Ok(());
        }
        Err(Error::unknown(Code::UnknownColumn, "column", &column.value, declared()).at(&column.span))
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
            None if self.closed => self.require_declared(&field)?,
            None if needs_type => self.columns.push((field.value.clone(), timestamp)),
            None => {}
        }
        let max_ahead = keys.optional("maxAhead", duration)?;
        self.clock = Some(Clock { field: field.value, timing, max_ahead, expires_after: None });
        Ok(())
    }

    /// How far its watermark is behind its time, if it has one.
    pub fn lateness(&self) -> Option<i64> {
        if let Timing::Watermark { lateness, .. } = self.clock.as_ref()?.timing {
            Some(lateness)
        } else {
            None
        }
    }

    /// How far behind its time a row may be before it is deleted, if any is.
    pub fn expires_after(&self) -> Option<i64> {
        self.clock.as_ref()?.expires_after
    }

    /// After how long a silence its time goes on with the machine's clock, if it does.
    pub fn advance_after(&self) -> Option<Duration> {
        let Timing::Watermark { advance_after, .. } = self.clock.as_ref()?.timing else { return None };
        advance_after
    }

    /// The bag that takes the rows that it drops, if it names one.
    pub fn late(&self) -> Option<&str> {
        let Timing::Watermark { late, .. } = &self.clock.as_ref()?.timing else { return None };
        late.as_ref().map(|bag| &*bag.value)
    }

    /// Whether it takes only inserts.
    pub fn only_grows(&self) -> bool {
        self.passes_rows || self.lateness().is_some()
    }
}

/// Has an `expire` go by the clock that `time` has given the dataset.
fn share_clock(clock: &mut Clock, expire: &Fields<'_>) -> Result<()> {
    let field = expire.required("field", Node::text)?;
    if field.value != clock.field {
        let message = format!(
            "a dataset has one time, so `expire` must have the `field` of `time`, which is `{}`",
            clock.field
        );
        return Err(Error::new(Code::InvalidParameter, message).at(&field.span));
    }
    match (clock.max_ahead, expire.optional("maxAhead", duration)?) {
        (Some(ours), Some(theirs)) if ours != theirs => {
            Err(expire.refuse(Code::InvalidParameter, "must have the `maxAhead` of `time`, or none"))
        }
        (ours, theirs) => {
            clock.max_ahead = ours.or(theirs);
            Ok(())
        }
    }
}

fn clock_keys<'a>(node: &'a Node, what: &'a str, keys: &[&str]) -> Result<Fields<'a>> {
    if !node.is_map() {
        // The second key is the one that gives the duration: `lateness` or `after`.
        return Err(node.expected(&format!("a map such as `{{field: ts, {}: 1m}}`", keys[1])));
    }
    node.fields(what, keys)
}
