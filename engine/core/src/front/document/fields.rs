//! Reads the nodes of a document as the values that keys take, and words the refusal when they are not.

use tallyflow_operators::value::{Datum, Row, RowBuf};

use super::tree::{Content, Node};
use crate::data::{Code, Error, Result};
use crate::front::number::number_literal;
use crate::front::text::{Span, Text};

/// A map whose keys have been checked.
pub(super) struct Fields<'a> {
    entries: &'a [(Text, Node)],
    what: &'a str,
    /// Where to point when the map as a whole is wrong.
    pub span: Span,
}

impl<'a> Fields<'a> {
    /// The value of a key, even if it is null.
    pub fn written(&self, key: &str) -> Option<&'a Node> {
        self.entries.iter().find(|(name, _)| name.value == key).map(|(_, node)| node)
    }

    /// The value of a key that may be left out or null.
    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<Option<T>> {
        match self.written(key) {
            Some(node) if !node.is_null() => read(node).map(Some).map_err(|error| error.under(key)),
            _ => Ok(None),
        }
    }

    /// The same map, which messages call something else.
    pub fn called<'b>(&'b self, what: &'b str) -> Fields<'b> {
        Fields { entries: self.entries, what, span: self.span.clone() }
    }

    /// Refuses any of these keys.
    pub fn forbid<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> Result<()> {
        let given = |key| self.entries.iter().find(|(name, node)| name.value == key && !node.is_null());
        match keys.into_iter().find_map(given) {
            Some((key, _)) => {
                Err(Error::new(Code::InvalidParameter, format!("{} takes no `{}`", self.what, key.value))
                    .at(&key.span))
            }
            None => Ok(()),
        }
    }

    pub fn required<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Result<T>) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| self.refuse(Code::MissingKey, &format!("needs `{key}`")))
    }

    /// Those of these keys that it has, as one line of YAML that reads as they do.
    pub fn canonical(&self, keys: &[&str]) -> String {
        canonical_map(keys.iter().filter_map(|key| Some((*key, self.written(key)?))))
    }

    /// A refusal of the whole map, such as "a formula `needs x`".
    pub fn refuse(&self, code: Code, predicate: &str) -> Error {
        Error::new(code, format!("{} {predicate}", self.what)).at(&self.span)
    }
}

fn canonical_map<'a>(entries: impl Iterator<Item = (&'a str, &'a Node)>) -> String {
    let entries = entries.map(|(key, value)| format!("{}: {}", map_key(key), value.canonical()));
    format!("{{{}}}", Vec::from_iter(entries).join(", "))
}

/// A key of a YAML map. A long one must be marked as a key.
pub(crate) fn map_key(key: &str) -> String {
    let key = quoted(key);
    if key.len() > 1_000 { format!("? {key}") } else { key }
}

/// A string that is both YAML and JSON, with everything that YAML would not take as it stands escaped.
pub(crate) fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if character.is_control() || matches!(character, '\u{feff}' | '\u{fffe}' | '\u{ffff}') => {
            format!("\\u{:04x}", u32::from(character))
        }
        _ => character.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

impl Node {
    fn canonical(&self) -> String {
        match &self.content {
            Content::Map(entries) => canonical_map(entries.iter().map(|(key, value)| (&*key.value, value))),
            Content::List(items) => {
                format!("[{}]", Vec::from_iter(items.iter().map(Node::canonical)).join(", "))
            }
            Content::Plain(text) if text.is_empty() => "null".into(),
            Content::Plain(text) if !matches!(self.scalar(), Some(Datum::Text(_))) => text.clone(),
            Content::Plain(text) | Content::Quoted(text) => quoted(text),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Plain(text) if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.content, Content::Map(_))
    }

    pub fn expected(&self, wanted: &str) -> Error {
        let found = match &self.content {
            _ if self.is_null() => "nothing".into(),
            Content::Plain(text) => format!("`{text:.60}`"),
            Content::Quoted(text) => format!("the text \"{text:.60}\""),
            Content::List(_) => "a list".into(),
            Content::Map(_) => "a map".into(),
        };
        Error::expected(format_args!("{wanted}, but found {found}")).at(&self.span)
    }

    pub fn entries(&self) -> Result<&[(Text, Node)]> {
        if let Content::Map(entries) = &self.content { Ok(entries) } else { Err(self.expected("a map")) }
    }

    /// A map that has only `keys`. Messages call it `what`.
    pub fn fields<'a>(&'a self, what: &'a str, keys: &[&str]) -> Result<Fields<'a>> {
        let fields = self.any_fields(what)?;
        match fields.entries.iter().find(|(key, _)| !keys.contains(&&*key.value)) {
            // In `{expr: f(a, b)}`, YAML takes `b)` for a key with no value.
            Some((key, value)) if value.is_null() && key.value.contains([')', '\'']) => {
                let message = "a comma ends the value before this, so put the whole expression in quotes";
                Err(Error::new(Code::UnknownKey, message).at(&key.span))
            }
            Some((key, _)) => {
                Err(Error::unknown(Code::UnknownKey, "key", &key.value, keys.iter().copied()).at(&key.span))
            }
            None => Ok(fields),
        }
    }

    /// A map whose keys are yet to be checked.
    pub fn any_fields<'a>(&'a self, what: &'a str) -> Result<Fields<'a>> {
        let entries = self.entries().map_err(|_| self.expected(&format!("{what}, written as a map")))?;
        // A refusal of the whole map points at its first key.
        let span = entries.first().map_or(&self.span, |(key, _)| &key.span);
        Ok(Fields { entries, what, span: span.clone() })
    }

    /// Reads each item of a list. One item may be written without the brackets.
    pub fn list<'a, T>(&'a self, read: impl FnMut(&'a Node) -> Result<T>) -> Result<Vec<T>> {
        match &self.content {
            Content::List(items) => items.iter().map(read).collect(),
            _ => std::iter::once(self).map(read).collect(),
        }
    }

    /// As [`Node::list`], and refuses an empty one.
    pub fn some<'a, T>(&'a self, noun: &str, read: impl FnMut(&'a Node) -> Result<T>) -> Result<Vec<T>> {
        let items = self.list(read)?;
        if items.is_empty() {
            return Err(Error::expected(format_args!("at least one {noun}")).at(&self.span));
        }
        Ok(items)
    }

    /// Any scalar, as it is written: a column may be called `2026`, and `null` is an expression.
    pub fn text(&self) -> Result<Text> {
        match &self.content {
            Content::Plain(value) | Content::Quoted(value) if !value.is_empty() => {
                Ok(Text { value: value.clone(), span: self.span.clone() })
            }
            _ => Err(self.expected("a name or an expression")),
        }
    }

    pub fn maybe_empty_text(&self) -> Result<String> {
        match &self.content {
            Content::Plain(value) | Content::Quoted(value) => Ok(value.clone()),
            _ => Err(self.expected("text")),
        }
    }

    pub fn names(&self) -> Result<Vec<Text>> {
        self.list(Node::text)
    }

    pub fn flag(&self) -> Result<bool> {
        if let Some(Datum::Bool(flag)) = self.scalar() {
            Ok(flag)
        } else {
            Err(self.expected("true or false"))
        }
    }

    pub fn count(&self) -> Result<usize> {
        let count = if let Some(Datum::Int(int)) = self.scalar() { int.try_into().ok() } else { None };
        count.ok_or_else(|| self.expected("a whole number, 0 or more"))
    }

    pub fn positive_count(&self) -> Result<usize> {
        self.count().ok().filter(|count| *count > 0).ok_or_else(|| self.expected("a whole number, 1 or more"))
    }

    /// A finite number that `fits`, which messages call `wanted`.
    pub fn number(&self, wanted: &str, fits: impl FnOnce(f64) -> bool) -> Result<f64> {
        let number = self.scalar().and_then(Datum::as_float).filter(|number| number.is_finite());
        number.filter(|number| fits(*number)).ok_or_else(|| self.expected(wanted))
    }

    /// The option that it names. Messages call an option a `noun`.
    pub fn choice<T: Clone>(&self, code: Code, noun: &str, options: &[(&str, T)]) -> Result<T> {
        let name = self.text()?.value;
        let chosen = options.iter().find(|(known, _)| *known == name).map(|(_, option)| option.clone());
        chosen.ok_or_else(|| {
            Error::unknown(code, noun, &name, options.iter().map(|(name, _)| *name)).at(&self.span)
        })
    }

    /// A row of the one value that it spells.
    pub fn value(&self) -> Result<Row> {
        let mut packed = RowBuf::default();
        self.pack(&mut packed)?;
        Ok(packed.finish())
    }

    fn pack(&self, into: &mut RowBuf) -> Result<()> {
        let start = into.as_bytes().len();
        match &self.content {
            Content::List(items) => {
                for item in items {
                    item.pack(into)?;
                }
                into.wrap_list(start);
            }
            Content::Map(entries) => {
                for (name, value) in entries {
                    into.push(Datum::Text(&name.value));
                    value.pack(into)?;
                }
                into.wrap_object(start).expect("a map's keys are distinct");
            }
            _ => into.push(self.scalar().ok_or_else(|| self.expected("a number of up to 38 digits"))?),
        }
        Ok(())
    }

    /// A scalar as YAML 1.2 reads it. `None` for anything else, and for a number that is too large.
    pub fn scalar(&self) -> Option<Datum<'_>> {
        let text = match &self.content {
            _ if self.is_null() => return Some(Datum::Null),
            Content::Plain(text) => &**text,
            Content::Quoted(text) => return Some(Datum::Text(text)),
            _ => return None,
        };
        let radix =
            |prefix, radix| i64::from_str_radix(text.strip_prefix(prefix)?, radix).ok().map(Datum::Int);
        Some(match text {
            "true" | "True" | "TRUE" => Datum::Bool(true),
            "false" | "False" | "FALSE" => Datum::Bool(false),
            ".inf" | "+.inf" | ".Inf" | ".INF" => Datum::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Datum::Float(f64::NEG_INFINITY),
            ".nan" | ".NaN" | ".NAN" => Datum::Float(f64::NAN),
            _ if text.contains(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok() => {
                number_literal(text)?
            }
            _ => radix("0x", 16).or_else(|| radix("0o", 8)).unwrap_or(Datum::Text(text)),
        })
    }
}

/// Refuses the second of two equal names.
pub(crate) fn require_distinct<'a>(names: impl IntoIterator<Item = &'a Text>, noun: &str) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for name in names {
        if !seen.insert(&name.value) {
            let message = format!("two {noun} are called `{}`", name.value);
            return Err(Error::new(Code::NameClash, message).at(&name.span));
        }
    }
    Ok(())
}
