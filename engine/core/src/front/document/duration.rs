//! Fixed durations, as they are written.

use tallyflow_operators::expr::Period;
use tallyflow_operators::value::Interval;

use super::tree::Node;
use crate::data::Result;

/// Reads a fixed duration, in microseconds.
pub(super) fn duration(node: &Node) -> Result<i64> {
    let text = node.text().map(|text| text.value).unwrap_or_default();
    if text == "0" {
        return Ok(0);
    }
    if let Ok(interval) = Interval::parse(&text) {
        if let Some(Period::Micros(micros)) = Period::of(interval) {
            return Ok(micros);
        }
        if interval == Interval::default() {
            return Ok(0);
        }
        if !text.starts_with('-') {
            let wanted = "a fixed duration such as `90s`, `1h30m` or `2d`, and so no months or years";
            return Err(node.expected(wanted));
        }
    }
    Err(node.expected("a duration from zero up, with its unit, such as `90s`, `1h30m` or `2d`"))
}

/// Reads one that may be below zero.
pub(super) fn signed_duration(node: &Node) -> Result<i64> {
    signed_interval(node)?.fixed_micros().map_or_else(|| duration(node), Ok)
}

/// Reads one that may also have months.
pub(super) fn signed_interval(node: &Node) -> Result<Interval> {
    match node.text().ok().and_then(|text| Interval::parse(&text.value).ok()) {
        Some(interval) => Ok(interval),
        None => Ok(Interval::new(0, 0, duration(node)?)),
    }
}
