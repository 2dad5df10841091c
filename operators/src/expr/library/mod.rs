//! The one table of built-in functions. The binder finds them here, its messages quote their parameters, and the manual's
//! page is printed from it.

mod entry;
mod json;
mod lists;
mod logic;
mod number_format;
mod numbers;
mod patterns;
mod printing;
mod sql;
mod text;
mod time_format;
mod times;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub(super) use self::entry::Entry;
use self::entry::{Code, Outcome};
use super::arguments::Arguments;
use super::{Kind, Scratch};
use crate::value::Datum;

/// Each family's title, and its functions.
const FAMILIES: [(&str, &[Entry]); 7] = [
    ("Choices", logic::FUNCTIONS),
    ("Numbers", numbers::FUNCTIONS),
    ("Text", text::FUNCTIONS),
    ("Patterns", patterns::FUNCTIONS),
    ("Times", times::FUNCTIONS),
    ("JSON", json::FUNCTIONS),
    ("Lists", lists::FUNCTIONS),
];

/// The functions that an expression can call by name.
pub(super) fn callable() -> impl Iterator<Item = &'static Entry> {
    FAMILIES.into_iter().flat_map(|(_, entries)| entries)
}

/// The manual's tables, in Markdown.
pub fn manual() -> String {
    let mut page = String::new();
    for (title, entries) in FAMILIES {
        page += &format!("\n## {title}\n\n| Function | Gives |\n|---|---|\n");
        for Entry { name, aliases, parameters, summary, .. } in entries {
            let aliases = String::from_iter(aliases.iter().map(|alias| format!(", `{alias}`")));
            page += &format!("| `{name}({parameters})`{aliases} | {summary} |\n");
        }
    }
    page
}

/// A function of the table that has its code there. It is serialised as its name.
#[derive(Clone, Copy)]
pub struct Native {
    name: &'static str,
    code: &'static Code,
}

impl Native {
    pub(super) fn named(name: &str) -> Option<Native> {
        let entry = callable().chain(sql::FUNCTIONS).find(|entry| entry.name == name)?;
        Some(Native { name: entry.name, code: entry.code.as_ref()? })
    }

    /// Its first name in the table.
    pub fn name(self) -> &'static str {
        self.name
    }

    pub(super) fn kind(self) -> Kind {
        self.code.gives
    }

    pub(super) fn apply<'a>(self, values: &[Datum<'a>], scratch: &'a Scratch) -> Outcome<'a> {
        let Code { run, takes_nulls, .. } = *self.code;
        if !takes_nulls && values.iter().any(|value| value.is_null()) {
            return Ok(Datum::Null);
        }
        run(Arguments { name: self.name, values }, scratch)
    }
}

impl PartialEq for Native {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Native {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Native {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Native::named(&name).ok_or_else(|| de::Error::custom(format_args!("no function is called `{name}`")))
    }
}
