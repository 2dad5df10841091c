//! A window's `frame`, as it is written.

use tallyflow_operators::expr::Period;
use tallyflow_operators::ops::window::{Bound, Distance, End, Exclusion, Extent};
use tallyflow_operators::value::{Datum, Interval};

use super::fields::Fields;
use super::tree::Node;
use crate::data::{Code, Result};

pub(super) const KEYS: &[&str] = &["mode", "preceding", "following", "from", "to", "exclude"];

#[derive(Clone, Copy)]
enum Mode {
    Rows,
    Range,
    Groups,
}

pub(super) fn frame(node: &Node) -> Result<Extent> {
    let keys = node.fields("a frame", KEYS)?;
    let modes = [("rows", Mode::Rows), ("range", Mode::Range), ("groups", Mode::Groups)];
    let mode = keys.optional("mode", |mode| mode.choice(Code::InvalidParameter, "mode", &modes))?;
    let mode = mode.unwrap_or(Mode::Rows);
    let own_row = match mode {
        Mode::Rows => Distance::Plain(End::Rows(0)),
        Mode::Range => Distance::Plain(End::Peers),
        Mode::Groups => Distance::Groups(0),
    };
    let start = side(&keys, mode, "from", "preceding", Bound::Preceding)?;
    let end = side(&keys, mode, "to", "following", Bound::Following)?;
    let exclusions = [
        ("none", Exclusion::Nothing),
        ("row", Exclusion::CurrentRow),
        ("group", Exclusion::Group),
        ("ties", Exclusion::Ties),
    ];
    let exclusion =
        keys.optional("exclude", |rows| rows.choice(Code::InvalidParameter, "exclusion", &exclusions))?;
    let extent = Extent {
        start: start.unwrap_or(Bound::Preceding(Distance::Plain(End::Unbounded))),
        end: end.unwrap_or(Bound::Following(own_row)),
        exclusion: exclusion.unwrap_or(Exclusion::Nothing),
    };
    match [extent.start.distance(), extent.end.distance()] {
        [Distance::Plain(End::Number(_)), Distance::Plain(End::Micros(_))]
        | [Distance::Plain(End::Micros(_)), Distance::Plain(End::Number(_))] => {
            Err(keys.refuse(Code::InvalidParameter, "is measured in numbers or in durations, not both"))
        }
        _ => Ok(extent),
    }
}

/// Reads one end of a frame: under its `key` a size either way, or under its `usual` key one the usual way.
fn side(
    keys: &Fields<'_>,
    mode: Mode,
    key: &str,
    usual: &str,
    way: fn(Distance) -> Bound,
) -> Result<Option<Bound>> {
    let Some(bound) = keys.optional(key, |node| bound(node, mode))? else {
        return Ok(keys.optional(usual, |node| size(node, mode))?.map(way));
    };
    keys.called(&format!("a frame with `{key}`")).forbid([usual])?;
    Ok(Some(bound))
}

fn bound(node: &Node, mode: Mode) -> Result<Bound> {
    let keys = node.fields("an end of a frame", &["preceding", "following"])?;
    let size = |key| keys.optional(key, |node| size(node, mode));
    match (size("preceding")?, size("following")?) {
        (Some(distance), None) => Ok(Bound::Preceding(distance)),
        (None, Some(distance)) => Ok(Bound::Following(distance)),
        _ => Err(keys.refuse(Code::InvalidParameter, "has either `preceding` or `following`")),
    }
}

fn size(node: &Node, mode: Mode) -> Result<Distance> {
    if node.text().is_ok_and(|text| text.value == "unbounded") {
        return Ok(Distance::Plain(End::Unbounded));
    }
    match mode {
        Mode::Rows => {
            let wanted = "`unbounded` or a number of rows, 0 or more (for other sizes, give `mode: range`)";
            node.count().map(|rows| Distance::Plain(End::Rows(rows))).map_err(|_| node.expected(wanted))
        }
        Mode::Range => {
            let wanted = "`unbounded`, a number of 0 or more, or a fixed duration such as `90s` or `2d`, \
                and so no months or years";
            distance(node).map(Distance::Plain).ok_or_else(|| node.expected(wanted))
        }
        Mode::Groups => {
            let wanted = "`unbounded` or a number of groups, 0 or more";
            node.count().map(Distance::Groups).map_err(|_| node.expected(wanted))
        }
    }
}

pub(super) fn period(node: &Node) -> Option<Period> {
    Period::of(Interval::parse(&node.text().ok()?.value).ok()?)
}

/// Reads a distance along a sort key: a number of 0 or more, or a fixed duration. Zero reaches only a row's peers.
pub(super) fn distance(node: &Node) -> Option<End> {
    match node.value().ok()?.get(0) {
        Datum::Text(text) if Interval::parse(text) == Ok(Interval::default()) => Some(End::Peers),
        Datum::Text(_) => {
            if let Period::Micros(micros) = period(node)? {
                Some(End::Micros(micros))
            } else {
                None
            }
        }
        number => {
            let size = number.as_digits().filter(|size| !size.negative)?;
            Some(if size.significand == 0 { End::Peers } else { End::Number(size) })
        }
    }
}
