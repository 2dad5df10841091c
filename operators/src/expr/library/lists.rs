//! Functions of lists, under the names that PostgreSQL has for those of arrays.

use std::collections::BTreeSet;

use super::entry::{Entry, Outcome, native};
use super::json::nesting;
use super::text::joined;
use crate::expr::arguments::Arguments;
use crate::expr::{Kind, Scratch};
use crate::value::fault::Fault;
use crate::value::{Datum, Packed};

pub(super) const FUNCTIONS: &[Entry] = &[
    native("cardinality", "list", "the number of elements", Kind::INT, |arguments, _| {
        Ok(Datum::Int(arguments.list(0)?.count() as i64))
    }),
    native(
        "array_length",
        "list, dimension",
        "the same for dimension 1, but null for an empty list",
        Kind::INT,
        length,
    ),
    native(
        "array_position",
        "list, x",
        "where the value first is, counted from 1, or null",
        Kind::INT,
        position,
    )
    .taking_nulls(),
    native(
        "array_overlap",
        "list, other",
        "whether they have an element in common. Also `list && other`",
        Kind::BOOL,
        overlap,
    ),
    native("array_append", "list, x", "the list with one more element at its end", Kind::JSON, append)
        .taking_nulls(),
    native("array_prepend", "x, list", "the list with one more at its start", Kind::JSON, prepend)
        .taking_nulls(),
    native("array_cat", "list, other", "the elements of both", Kind::JSON, cat).taking_nulls(),
    native("array_remove", "list, x", "the list without each element that is this value", Kind::JSON, remove)
        .taking_nulls(),
    native(
        "string_to_array",
        "s, separator",
        "a list of the parts of some text, or with a null separator of its characters",
        Kind::JSON,
        split,
    )
    .taking_nulls(),
    native(
        "array_to_string",
        "list, separator[, null]",
        "the elements as one text. Nulls are left out, unless there is text for them",
        Kind::TEXT,
        join,
    ),
];

/// The elements of a list, of which null has none.
fn elements<'a>(arguments: Arguments<'a, '_>, at: usize) -> Result<Packed<'a>, Fault> {
    if arguments.values[at].is_null() { Ok(Packed::new(&[])) } else { arguments.list(at) }
}

fn length<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let count = arguments.list(0)?.count() as i64;
    Ok(if count > 0 && arguments.int(1)? == 1 { Datum::Int(count) } else { Datum::Null })
}

fn position<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let found = elements(arguments, 0)?.position(|item| item == arguments.values[1]);
    Ok(found.map_or(Datum::Null, |at| Datum::Int(at as i64 + 1)))
}

fn overlap<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let ours = BTreeSet::from_iter(arguments.list(0)?.filter(|item| !item.is_null()));
    Ok(arguments.list(1)?.any(|item| ours.contains(&item)).into())
}

fn append<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    nesting(scratch.list(elements(arguments, 0)?.chain([arguments.values[1]]))?)
}

fn prepend<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    nesting(scratch.list([arguments.values[0]].into_iter().chain(elements(arguments, 1)?))?)
}

fn cat<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    if arguments.values.iter().all(|list| list.is_null()) {
        return Ok(Datum::Null);
    }
    scratch.list(elements(arguments, 0)?.chain(elements(arguments, 1)?))
}

fn remove<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    if arguments.values[0].is_null() {
        return Ok(Datum::Null);
    }
    scratch.list(arguments.list(0)?.filter(|item| *item != arguments.values[1]))
}

fn split<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    if arguments.values[0].is_null() {
        return Ok(Datum::Null);
    }
    let text = arguments.text(0)?;
    if text.is_empty() || arguments.values[1].is_null() {
        return scratch.list(text.split_inclusive(|_| true).map(Datum::Text));
    }
    match arguments.text(1)? {
        "" => scratch.list([Datum::Text(text)]),
        separator => scratch.list(text.split(separator).map(Datum::Text)),
    }
}

fn join<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let stand_in = arguments.values.get(2).copied().unwrap_or(Datum::Null);
    let items = arguments.list(0)?.map(|item| if item.is_null() { stand_in } else { item });
    joined(items, arguments.text(1)?, scratch)
}
