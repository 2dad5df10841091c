//! Functions of JSON. A value that is no list or object is just that value.

use std::collections::BTreeMap;

use super::entry::{Entry, Outcome, native};
use super::printing::as_text;
use crate::expr::arguments::Arguments;
use crate::expr::{Kind, Scratch};
use crate::value::fault::{Cause, Fault};
use crate::value::{Datum, Packed, json};

pub(super) const FUNCTIONS: &[Entry] = &[
    native("jsonb_build_object", "[name, value, …]", "an object", Kind::JSON, build_object).or(&["json_build_object"]).taking_nulls(),
    native("jsonb_build_array", "[x, …]", "a list", Kind::JSON, |arguments, scratch| nesting(scratch.list(arguments.values.iter().copied())?)).or(&["json_build_array"]).taking_nulls(),
    native("to_jsonb", "x", "the value as it is", Kind::ANY, |arguments, _| Ok(arguments.values[0])).or(&["to_json"]),
    native("jsonb_typeof", "j", "`object`, `array`, `string`, `number` or `boolean`", Kind::TEXT, type_of).or(&["json_typeof"]),
    native("jsonb_array_length", "j", "the length of a list", Kind::INT, |arguments, _| Ok(Datum::Int(arguments.list(0)?.count() as i64))).or(&["json_array_length"]),
    native("jsonb_extract_path", "j, step, …", "the value at a path of names and indexes, or null. An index counts from 0, or if negative from the end. Also `j -> step` and `j #> path`", Kind::ANY, |arguments, _| Ok(at_path(arguments))).or(&["json_extract_path"]),
    native("jsonb_extract_path_text", "j, step, …", "the same, as text. Also `j ->> step` and `j #>> path`", Kind::TEXT, |arguments, scratch| as_text(at_path(arguments), scratch)).or(&["json_extract_path_text"]),
    native("jsonb_contains", "j, part", "whether it has all the entries or the elements of another. Also `j @> part` and `part <@ j`", Kind::BOOL, contains),
    native("jsonb_exists", "j, name", "whether an object has a name, or a list that text. In SQL, also `j ? name`", Kind::BOOL, exists),
    native("jsonb_concat", "j, k", "two objects merged, or else one list of both. In SQL, also `j \\|\\| k`", Kind::JSON, concat),
    native("jsonb_delete", "j, step", "it without a name or an index. In SQL, also `j - step`", Kind::JSON, delete),
    native("jsonb_set", "j, path, value[, adds]", "it with the value at a path, which is a list, replaced, or added unless `adds` is false. A null value is set like any other", Kind::JSON, set).taking_nulls(),
    native("jsonb_strip_nulls", "j", "it without the entries that are null, at any depth", Kind::ANY, |arguments, scratch| strip_nulls(arguments.values[0], scratch)).or(&["json_strip_nulls"]),
];

/// Refuses a value that is nested too deeply to be read back.
pub(super) fn nesting(value: Datum<'_>) -> Outcome<'_> {
    fn depth(value: Datum<'_>) -> usize {
        let (Datum::List(items) | Datum::Object(items)) = value else { return 0 };
        1 + items.map(depth).max().unwrap_or(0)
    }
    if depth(value) > json::DEEPEST { Err(Fault::new(Cause::Limit, json::too_deep())) } else { Ok(value) }
}

/// An object of some entries. Of two with one name, the later stays.
fn object<'a, 'v>(
    entries: impl IntoIterator<Item = (&'v str, Datum<'v>)>,
    scratch: &'a Scratch,
) -> Outcome<'a> {
    let mut sorted = BTreeMap::new();
    sorted.extend(entries);
    match scratch.list(sorted.into_iter().flat_map(|(name, value)| [Datum::Text(name), value]))? {
        Datum::List(entries) => nesting(Datum::Object(entries)),
        _ => unreachable!("it is a list"),
    }
}

/// An object of names and values in turn. A name of another type is written as text.
pub(super) fn object_of_pairs<'a>(values: &[Datum<'a>], scratch: &'a Scratch) -> Outcome<'a> {
    let (pairs, []) = values.as_chunks() else {
        return Err(Fault::invalid("an object is built of names and values in turn, so of an even number"));
    };
    let mut entries = Vec::new();
    for [name, value] in pairs {
        let Datum::Text(name) = as_text(*name, scratch)? else {
            return Err(Fault::invalid("a name in an object cannot be null"));
        };
        entries.push((name, *value));
    }
    object(entries, scratch)
}

fn build_object<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    object_of_pairs(arguments.values, scratch)
}

fn type_of<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    Ok(Datum::Text(match arguments.values[0] {
        Datum::Object(_) => "object",
        Datum::List(_) => "array",
        Datum::Bool(_) => "boolean",
        number if number.is_number() => "number",
        _ => "string",
    }))
}

/// The position in a list that a step names, which may be past its end.
fn index(items: Packed<'_>, step: Datum<'_>) -> Option<usize> {
    let index = match step {
        Datum::Int(index) => index,
        Datum::Text(text) => text.parse().ok()?,
        _ => return None,
    };
    usize::try_from(if index < 0 { index + items.count() as i64 } else { index }).ok()
}

fn step_into<'a>(container: Datum<'a>, step: Datum<'_>) -> Option<Datum<'a>> {
    match (container, step) {
        (_, Datum::List(mut path)) => path.try_fold(container, step_into),
        (Datum::List(mut items), _) => items.nth(index(items, step)?),
        (Datum::Object(entries), Datum::Text(wanted)) => {
            entries.entries().find_map(|(name, value)| (name == wanted).then_some(value))
        }
        _ => None,
    }
}

fn at_path<'a>(arguments: Arguments<'a, '_>) -> Datum<'a> {
    let steps = arguments.values[1..].iter();
    steps.copied().try_fold(arguments.values[0], step_into).unwrap_or(Datum::Null)
}

fn contains<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    fn holds(whole: Datum<'_>, part: Datum<'_>) -> bool {
        match (whole, part) {
            (Datum::List(ours), Datum::List(mut theirs)) => {
                theirs.all(|wanted| ours.into_iter().any(|item| holds(item, wanted)))
            }
            (Datum::Object(_), Datum::Object(theirs)) => theirs.entries().all(|(name, wanted)| {
                step_into(whole, Datum::Text(name)).is_some_and(|value| holds(value, wanted))
            }),
            _ => whole == part,
        }
    }
    Ok(Datum::Bool(match (arguments.values[0], arguments.values[1]) {
        (whole, part @ (Datum::List(_) | Datum::Object(_))) => holds(whole, part),
        (Datum::List(mut items), part) => items.any(|item| item == part),
        (whole, part) => whole == part,
    }))
}

fn exists<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let wanted = arguments.text(1)?;
    Ok(Datum::Bool(match arguments.values[0] {
        Datum::Object(entries) => entries.entries().any(|(name, _)| name == wanted),
        Datum::List(mut items) => items.any(|item| item == Datum::Text(wanted)),
        other => other == Datum::Text(wanted),
    }))
}

fn concat<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    if let [Datum::Object(left), Datum::Object(right)] = arguments.values {
        return object(left.entries().chain(right.entries()), scratch);
    }
    let mut items = Vec::new();
    for value in arguments.values {
        match value {
            Datum::List(more) => items.extend(*more),
            other => items.push(*other),
        }
    }
    nesting(scratch.list(items)?)
}

fn delete<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    match (arguments.values[0], arguments.values[1]) {
        (container, Datum::List(mut names)) => names.try_fold(container, |rest, name| {
            delete(Arguments { values: &[rest, name], ..arguments }, scratch)
        }),
        (Datum::Object(entries), _) => {
            let unwanted = arguments.text(1)?;
            object(entries.entries().filter(|(name, _)| *name != unwanted), scratch)
        }
        (Datum::List(items), step @ Datum::Int(_)) => {
            let unwanted = index(items, step);
            scratch.list(items.enumerate().filter(|(at, _)| Some(*at) != unwanted).map(|(_, item)| item))
        }
        (Datum::List(items), unwanted) => scratch.list(items.filter(|item| *item != unwanted)),
        _ => Err(arguments.wrong(0, "a list or an object")),
    }
}

fn set<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    fn with<'a>(
        container: Datum<'a>,
        mut path: Packed<'a>,
        value: Datum<'a>,
        scratch: &'a Scratch,
    ) -> Outcome<'a> {
        let Some(step) = path.next() else { return Ok(value) };
        let is_last = path.as_bytes().is_empty();
        let inner = match step_into(container, step) {
            Some(inner) => with(inner, path, value, scratch)?,
            None if is_last => value,
            None => return Ok(container),
        };
        match (container, step) {
            (Datum::Object(entries), Datum::Text(name)) => {
                object(entries.entries().chain([(name, inner)]), scratch)
            }
            (Datum::List(items), _) => {
                let Some(at) = index(items, step) else { return Ok(container) };
                nesting(scratch.list(items.take(at).chain([inner]).chain(items.skip(at.saturating_add(1))))?)
            }
            _ => Ok(container),
        }
    }
    let adds = arguments.values.get(3).copied().unwrap_or(Datum::Bool(true));
    if arguments.values[0].is_null() || arguments.values[1].is_null() || adds.is_null() {
        return Ok(Datum::Null);
    }
    let Datum::Bool(adds) = adds else { return Err(arguments.wrong(3, "a bool")) };
    match (arguments.values[0], arguments.list(1)?) {
        (container, path) if !adds && step_into(container, Datum::List(path)).is_none() => Ok(container),
        (container @ (Datum::List(_) | Datum::Object(_)), path) if path.as_bytes().is_empty() => {
            Ok(container)
        }
        (container @ (Datum::List(_) | Datum::Object(_)), path) => {
            with(container, path, arguments.values[2], scratch)
        }
        _ => Err(arguments.wrong(0, "a list or an object")),
    }
}

fn strip_nulls<'a>(value: Datum<'a>, scratch: &'a Scratch) -> Outcome<'a> {
    match value {
        Datum::List(items) => {
            scratch.list(items.map(|item| strip_nulls(item, scratch)).collect::<Result<Vec<_>, _>>()?)
        }
        Datum::Object(entries) => {
            let mut kept = Vec::new();
            for (name, value) in entries.entries().filter(|(_, value)| !value.is_null()) {
                kept.push((name, strip_nulls(value, scratch)?));
            }
            object(kept, scratch)
        }
        other => Ok(other),
    }
}
