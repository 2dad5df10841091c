//! Functions of text. Positions count characters from 1.

use std::fmt::Write;

use super::arguments::Arguments;
use super::{Pattern, Scratch, Syntax};
use crate::value::Datum;
use crate::value::fault::Fault;

/// Joins values of any type, and skips nulls.
pub(super) fn concat<'a>(values: &[Datum<'_>], scratch: &'a Scratch) -> Result<Datum<'a>, Fault> {
    let mut joined = String::new();
    for value in values.iter().filter(|value| !value.is_null()) {
        write!(joined, "{value}").expect("a string takes any text");
        scratch.admit(joined.len())?;
    }
    scratch.text(&joined)
}

/// A run of `||`, from the left: a null makes it null, but only after what comes before has been joined.
pub(super) fn append<'a>(arguments: Arguments<'_, '_>, scratch: &'a Scratch) -> Result<Datum<'a>, Fault> {
    let joined = arguments.values.iter().take_while(|value| !value.is_null()).count();
    // Those that are joined before the first null must be text.
    if joined > 1 {
        for at in 0..joined {
            arguments.text(at)?;
        }
    }
    if joined < arguments.values.len() { Ok(Datum::Null) } else { concat(arguments.values, scratch) }
}

pub(super) fn trim<'a>(arguments: Arguments<'a, '_>) -> Result<Datum<'a>, Fault> {
    let unwanted = arguments.optional(1, Arguments::text)?.unwrap_or(" ");
    Ok(Datum::Text(arguments.text(0)?.trim_matches(|character| unwanted.contains(character))))
}

/// Positions before the first count towards the length: `substr('abc', 0, 2)` is `a`.
pub(super) fn substr<'a>(arguments: Arguments<'a, '_>) -> Result<Datum<'a>, Fault> {
    let text = arguments.text(0)?;
    let start = arguments.int(1)?;
    let end = match arguments.optional(2, Arguments::int)? {
        Some(..0) => return Err(Fault::invalid("`substr` cannot take a negative length")),
        Some(length) => start.saturating_add(length),
        None => i64::MAX,
    };
    let offset = |position: i64| {
        let skipped = usize::try_from(position.max(1) - 1).unwrap_or(usize::MAX);
        text.char_indices().nth(skipped).map_or(text.len(), |(offset, _)| offset)
    };
    Ok(Datum::Text(&text[offset(start)..offset(end)]))
}

pub(super) fn replace<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Result<Datum<'a>, Fault> {
    let text = arguments.text(0)?;
    let from = arguments.text(1)?;
    let to = arguments.text(2)?;
    if from.is_empty() {
        return Ok(Datum::Text(text));
    }
    // A result that is sure to be too long is refused before it is built.
    scratch.admit(text.matches(from).count().saturating_mul(to.len()))?;
    scratch.text(&text.replace(from, to))
}

/// A negative position counts from the end.
pub(super) fn split_part<'a>(arguments: Arguments<'a, '_>) -> Result<Datum<'a>, Fault> {
    let (text, separator) = arguments.two_texts()?;
    let position = arguments.int(2)?;
    let index = match position {
        0 => return Err(Fault::invalid("`split_part` counts from 1, not 0")),
        _ if separator.is_empty() => {
            return Ok(Datum::Text(if position.unsigned_abs() == 1 { text } else { "" }));
        }
        1.. => position - 1,
        _ => text.split(separator).count() as i64 + position,
    };
    let part = usize::try_from(index).ok().and_then(|index| text.split(separator).nth(index));
    Ok(Datum::Text(part.unwrap_or("")))
}

pub(super) fn matches(
    arguments: Arguments<'_, '_>,
    syntax: Syntax,
    compiled: Option<&Pattern>,
) -> Result<Datum<'static>, Fault> {
    let (text, pattern) = arguments.two_texts()?;
    Ok(Datum::Bool(match compiled {
        Some(pattern) => pattern.matches(text),
        None => Pattern::new(syntax, pattern).map_err(Fault::invalid)?.matches(text),
    }))
}
