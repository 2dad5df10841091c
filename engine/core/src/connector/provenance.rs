//! What an engine remembers of where a dataset's rows came from.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::data::Value;

/// The source that has given a dataset its rows. It is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Provenance {
    /// The key that names the source, such as `file`.
    pub kind: String,
    /// The producer whose position says how far the source has been read.
    pub producer: String,
    pub mode: Mode,
    /// If the source owns the dataset, its target as written but without any password, for releasing it later.
    pub address: Option<String>,
}

/// How a source was read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Mode {
    /// As a table, once. It `is_edited` if the dataset has been written to from elsewhere.
    Table { identity: Option<TableIdentity>, is_edited: bool },
    /// Up to a position, by a reader. If that `is_owner`, nobody else may write to the dataset.
    Reader { is_followed: bool, is_owner: bool },
    /// The dataset has been dropped, and its source has yet to be released.
    Dropped,
}

/// Checksums that tell a table's database from any other, and the table or part of one from any other there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableIdentity {
    pub database: u32,
    pub table: u32,
}

/// How things stand with a dataset when its source is opened.
#[derive(Clone, Default)]
pub(crate) struct Standing {
    pub provenance: Option<Provenance>,
    /// That of the provenance's producer.
    pub position: Option<Value>,
    pub has_rows: bool,
    /// Whether it had rows when the engine was opened.
    pub had_rows_before: bool,
}

/// A source that no dataset carries on from any more.
pub(crate) struct Retired {
    pub dataset: String,
    pub provenance: Provenance,
    pub position: Option<Value>,
    /// The positions that the engine still keeps for sources of its kind.
    pub in_use: Vec<Value>,
}

impl Mode {
    pub fn is_followed(self) -> bool {
        matches!(self, Mode::Reader { is_followed: true, .. })
    }

    pub fn is_owner(self) -> bool {
        matches!(self, Mode::Reader { is_owner: true, .. })
    }
}

/// An address with each password taken out, unless the environment gives it.
pub(crate) fn without_passwords(address: &str) -> String {
    let mut kept = address.to_owned();
    for find in [password_of_url, password_of_pair] {
        if let Some(password) = find(&kept)
            && !kept[password.clone()].contains("${")
        {
            kept.replace_range(password, "");
        }
    }
    kept
}

/// The place of `:secret` in `scheme://user:secret@host`.
fn password_of_url(address: &str) -> Option<Range<usize>> {
    let user = address.find("://")? + "://".len();
    // An `@` in the query is part of a parameter. A `?` that no `=` follows is part of the password.
    let rest = &address[user..];
    let before_query = match rest.split_once('?') {
        Some((before, query)) if query.contains('=') => before,
        _ => rest,
    };
    let end = user + before_query.rfind('@')?;
    let colon = user + address[user..end].find(':')?;
    Some(colon..end)
}

/// The place of everything from the first `password=` on, as its value may be quoted or escaped in any way.
fn password_of_pair(address: &str) -> Option<Range<usize>> {
    let is_separator = |character: char| character.is_whitespace() || "?&".contains(character);
    let mut keys = address.match_indices("password");
    let (key, _) = keys.find(|(at, key)| address[at + key.len()..].trim_start().starts_with('='))?;
    // The key may be a longer one, such as `sslpassword`.
    let (start, separator) = address[..key].rmatch_indices(is_separator).next().unwrap_or((0, ""));
    let value = address[key..].split_once('=')?.1.trim_start();
    let is_plain = !value.contains(['\'', '\\']) && !value.contains("password");
    let is_url = address.contains("://");
    let ends_value = |character: char| if is_url { character == '&' } else { character.is_whitespace() };
    match value.match_indices(ends_value).next() {
        Some((length, ending)) if is_plain => {
            // The separator before the pair stays, and the one after it goes.
            let value_start = address.len() - value.len();
            Some(start + separator.len()..value_start + length + ending.len())
        }
        _ => Some(start..address.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn address_loses_its_passwords_and_nothing_that_it_needs() {
        for (address, kept) in [
            ("postgres://app:s3cr@t@db/shop", "postgres://app@db/shop"),
            ("postgres://app:${PASSWORD}@db/shop", "postgres://app:${PASSWORD}@db/shop"),
            ("postgres://db:5432/shop?password=s3cret&user=app", "postgres://db:5432/shop?user=app"),
            ("postgres://db/shop?user=app&sslpassword=s3cret", "postgres://db/shop?user=app"),
            ("host=db password=s3cret user=app", "host=db user=app"),
            ("host=db password = 'two words' user=app", "host=db"),
            ("postgres://db:5432/shop?user=app@srv", "postgres://db:5432/shop?user=app@srv"),
            ("postgres://db:5432/shop?password=s3@cret", "postgres://db:5432/shop"),
            ("postgres://app:s3cret@db/shop?user=app@srv", "postgres://app@db/shop?user=app@srv"),
            ("amqp://app:s3?cret@queue", "amqp://app@queue"),
            ("host=db\u{a0}password=s3cret\u{a0}user=app", "host=db\u{a0}user=app"),
            ("localhost:9092", "localhost:9092"),
        ] {
            assert_eq!(without_passwords(address), kept);
        }
    }
}
