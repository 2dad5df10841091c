//! Functions of text. Positions and lengths count characters.

use md5::{Digest, Md5};

use super::entry::{Entry, Outcome, known, native};
use crate::expr::arguments::Arguments;
use crate::expr::{Kind, Scratch};
use crate::value::Datum;
use crate::value::fault::Fault;

pub(super) const FUNCTIONS: &[Entry] = &[
    known("length", "s", "the number of characters").or(&["char_length", "character_length"]),
    native("octet_length", "s", "the number of bytes", Kind::INT, |arguments, _| Ok(Datum::Int(arguments.text(0)?.len() as i64))),
    known("lower", "s", "the text in lower case"),
    known("upper", "s", "the text in upper case"),
    native("initcap", "s", "the text with only the first letter of each word in upper case", Kind::TEXT, initcap),
    known("concat", "x, …", "values of any type as one text, without the nulls"),
    native("concat_ws", "separator, x, …", "the same, with a separator between them", Kind::TEXT, concat_ws).taking_nulls(),
    native("format", "template[, x, …]", "the template with the next value for each `%s`, or quoted as a SQL literal for `%L`, or as a name for `%I`", Kind::TEXT, format).taking_nulls(),
    known("substr", "s, from[, count]", "the characters from a position, counted from 1. Also `substring(s from 2 for 3)`").or(&["substring"]),
    native("left", "s, count", "the first characters, or with a negative count all but the last", Kind::TEXT, left),
    native("right", "s, count", "the last characters, or with a negative count all but the first", Kind::TEXT, right),
    known("split_part", "s, separator, n", "the `n`th part, or with a negative `n` from the end"),
    native("strpos", "s, part", "where the part first is, or 0. Also `position(part in s)`", Kind::INT, strpos),
    known("starts_with", "s, start", "whether the text starts so"),
    known("ends_with", "s, end", "whether it ends so"),
    known("contains", "s, part", "whether it has the part"),
    known("trim", "s[, characters]", "the text without spaces, or those characters, at either end. Also `trim(leading characters from s)`").or(&["btrim"]),
    native("ltrim", "s[, characters]", "the same, at the start", Kind::TEXT, ltrim),
    native("rtrim", "s[, characters]", "the same, at the end", Kind::TEXT, rtrim),
    native("lpad", "s, length[, fill]", "the text cut to a length, or filled to it at the start", Kind::TEXT, |arguments, scratch| pad(arguments, true, scratch)),
    native("rpad", "s, length[, fill]", "the same, filled at the end", Kind::TEXT, |arguments, scratch| pad(arguments, false, scratch)),
    known("replace", "s, from, to", "the text with each `from` replaced"),
    native("translate", "s, from, to", "the text with each character of `from` replaced by the one at its place in `to`, or removed", Kind::TEXT, translate),
    native("overlay", "s, part, from[, count]", "the text with some characters replaced. Also `overlay(s placing part from 2 for 3)`", Kind::TEXT, overlay),
    native("reverse", "s", "the characters from the last", Kind::TEXT, |arguments, scratch| scratch.text(&String::from_iter(arguments.text(0)?.chars().rev()))),
    native("repeat", "s, count", "the text so many times", Kind::TEXT, repeat),
    native("ascii", "s", "the code point of the first character, or 0", Kind::INT, ascii),
    native("chr", "code", "the character with a code point", Kind::TEXT, chr),
    native("to_hex", "x", "an int in hexadecimal", Kind::TEXT, |arguments, scratch| scratch.text(&format!("{:x}", arguments.int(0)?))),
    native("md5", "s", "the MD5 hash, in hexadecimal", Kind::TEXT, md5),
];

/// The text cut in two, after so many characters, or with a negative count before so many from the end.
fn cut(text: &str, count: i64) -> (&str, &str) {
    let before = if count < 0 { count.saturating_add(text.chars().count() as i64).max(0) } else { count };
    let next = text.char_indices().nth(before.try_into().unwrap_or(usize::MAX));
    text.split_at(next.map_or(text.len(), |(offset, _)| offset))
}

fn left<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    Ok(Datum::Text(cut(arguments.text(0)?, arguments.int(1)?).0))
}

fn right<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let text = arguments.text(0)?;
    Ok(Datum::Text(match arguments.int(1)? {
        0 => "",
        count => cut(text, count.saturating_neg()).1,
    }))
}

fn initcap<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let mut capitalised = String::new();
    let mut is_in_word = false;
    for character in arguments.text(0)?.chars() {
        if is_in_word {
            capitalised.extend(character.to_lowercase());
        } else {
            capitalised.extend(character.to_uppercase());
        }
        is_in_word = character.is_alphanumeric();
    }
    scratch.text(&capitalised)
}

fn concat_ws<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    if arguments.values[0].is_null() {
        return Ok(Datum::Null);
    }
    joined(arguments.values[1..].iter().copied(), arguments.text(0)?, scratch)
}

/// The values that are not null, with a separator between them.
pub(super) fn joined<'a, 'v>(
    values: impl Iterator<Item = Datum<'v>>,
    separator: &str,
    scratch: &'a Scratch,
) -> Outcome<'a> {
    let mut joined = String::new();
    for (at, value) in values.filter(|value| !value.is_null()).enumerate() {
        if at > 0 {
            joined += separator;
        }
        joined += &value.to_string();
        scratch.admit(joined.len())?;
    }
    scratch.text(&joined)
}

fn format<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    if arguments.values[0].is_null() {
        return Ok(Datum::Null);
    }
    let mut values = arguments.values[1..].iter();
    let mut formatted = String::new();
    let mut rest = arguments.text(0)?;
    while let Some((before, after)) = rest.split_once('%') {
        formatted += before;
        let mut characters = after.chars();
        let mut next = || values.next().ok_or_else(|| Fault::invalid("`format` has too few values"));
        formatted += &match characters.next() {
            Some('%') => "%".into(),
            Some(letter @ ('s' | 'L' | 'I')) => placed(letter, *next()?)?,
            _ => return Err(Fault::invalid("`format` takes only `%s`, `%L`, `%I` and `%%`")),
        };
        scratch.admit(formatted.len())?;
        rest = characters.as_str();
    }
    scratch.text(&(formatted + rest))
}

/// A value as `format` writes it for a letter.
fn placed(letter: char, value: Datum<'_>) -> Result<String, Fault> {
    let text = value.to_string();
    Ok(match letter {
        's' if value.is_null() => String::new(),
        's' => text,
        'L' if value.is_null() => "NULL".into(),
        'L' => format!("'{}'", text.replace('\'', "''")),
        _ if value.is_null() => return Err(Fault::invalid("`format` cannot write null as a name")),
        _ => format!("\"{}\"", text.replace('"', "\"\"")),
    })
}

fn strpos<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let (text, part) = arguments.two_texts()?;
    Ok(Datum::Int(text.find(part).map_or(0, |offset| text[..offset].chars().count() as i64 + 1)))
}

fn ltrim<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let unwanted = arguments.optional(1, Arguments::text)?.unwrap_or(" ");
    Ok(Datum::Text(arguments.text(0)?.trim_start_matches(|character| unwanted.contains(character))))
}

fn rtrim<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let unwanted = arguments.optional(1, Arguments::text)?.unwrap_or(" ");
    Ok(Datum::Text(arguments.text(0)?.trim_end_matches(|character| unwanted.contains(character))))
}

fn pad<'a>(arguments: Arguments<'a, '_>, at_start: bool, scratch: &'a Scratch) -> Outcome<'a> {
    let length = arguments.int(1)?.max(0);
    let (text, _) = cut(arguments.text(0)?, length);
    let lacking = usize::try_from(length).unwrap_or(usize::MAX) - text.chars().count();
    scratch.admit(lacking)?;
    let fill = arguments.optional(2, Arguments::text)?.unwrap_or(" ");
    let padding = String::from_iter(fill.chars().cycle().take(lacking));
    scratch.text(&if at_start { padding + text } else { format!("{text}{padding}") })
}

fn translate<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let (text, from) = arguments.two_texts()?;
    let mut replacements = arguments.text(2)?.chars();
    let mut table = std::collections::BTreeMap::new();
    for character in from.chars() {
        table.entry(character).or_insert(replacements.next());
    }
    let translated = |character| table.get(&character).copied().unwrap_or(Some(character));
    scratch.text(&String::from_iter(text.chars().filter_map(translated)))
}

fn overlay<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let (text, part) = arguments.two_texts()?;
    let from @ 1.. = arguments.int(2)? else { return Err(Fault::invalid("`overlay` counts from 1")) };
    let count = arguments.optional(3, Arguments::int)?.unwrap_or(part.chars().count() as i64);
    let (before, _) = cut(text, from - 1);
    let (_, after) = cut(text, count.saturating_add(from - 1).max(0));
    scratch.text(&[before, part, after].concat())
}

fn repeat<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let text = arguments.text(0)?;
    let count = usize::try_from(arguments.int(1)?.max(0)).unwrap_or(usize::MAX);
    scratch.admit(text.len().saturating_mul(count))?;
    scratch.text(&text.repeat(count))
}

fn ascii<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    Ok(Datum::Int(arguments.text(0)?.chars().next().map_or(0, |first| u32::from(first).into())))
}

fn chr<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let code = arguments.int(0)?;
    let character = u32::try_from(code).ok().filter(|code| *code > 0).and_then(char::from_u32);
    let character = character.ok_or_else(|| Fault::invalid(format!("no character has the code {code}")))?;
    scratch.text(&character.to_string())
}

fn md5<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let hash = Md5::digest(arguments.text(0)?);
    scratch.text(&String::from_iter(hash.iter().map(|byte| format!("{byte:02x}"))))
}
