//! What can be said about a file that it does not show for itself.

use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use super::number::Mark;
use super::time::Order;

pub(super) const KEYS: &[&str] = &[
    "format",
    "encoding",
    "delimiter",
    "quote",
    "escape",
    "headerRow",
    "nulls",
    "decimal",
    "dateOrder",
    "tz",
    "sheet",
    "onReplace",
];

/// The options of a file. Whatever is `None` is worked out from its content.
#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub format: Option<Format>,
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    /// Whether a cell may be quoted. Unless that is said, it may, but not so as to swallow rows.
    pub has_quotes: Option<bool>,
    pub has_backslashes: bool,
    /// The header's line, or zero if there is no header.
    pub header_row: Option<u64>,
    /// Cells that are null in any column.
    pub nulls: Vec<String>,
    pub decimal: Option<Mark>,
    pub date_order: Option<Order>,
    /// The zone of the times that have no offset.
    pub zone: Option<TimeZone>,
    pub sheet: Option<String>,
    /// Whether a file that takes this one's place adds to its rows, or else replaces them.
    pub appends: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    /// CSV or its kin, with the delimiter to take if the text shows none.
    Delimited(u8),
    Json,
    Xlsx,
    Parquet,
}

pub(super) const FORMATS: &[(&str, Format)] = &[
    ("csv", Format::Delimited(b',')),
    ("tsv", Format::Delimited(b'\t')),
    ("json", Format::Json),
    ("jsonl", Format::Json),
    ("ndjson", Format::Json),
    ("xlsx", Format::Xlsx),
    ("parquet", Format::Parquet),
];

impl Options {
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let must_be = |what: &str| format!("`{key}` must be {what}, not `{value}`");
        match key {
            "format" => self.format = Some(choose(value, FORMATS).map_err(|known| must_be(&known))?),
            "encoding" => {
                let encoding = Encoding::for_label_no_replacement(value.as_bytes());
                self.encoding =
                    Some(encoding.ok_or_else(|| must_be("a name such as `utf-8` or `shift_jis`"))?);
            }
            "delimiter" => {
                self.delimiter = Some(match value.as_bytes() {
                    b"tab" | b"\\t" => b'\t',
                    [byte] if !b"\"\r\n".contains(byte) => *byte,
                    _ => return Err(must_be("one ASCII character, or `tab`")),
                });
            }
            "quote" => {
                let styles = [("double", true), ("none", false)];
                self.has_quotes = Some(choose(value, &styles).map_err(|known| must_be(&known))?);
            }
            "escape" => {
                let styles = [("backslash", true), ("none", false)];
                self.has_backslashes = choose(value, &styles).map_err(|known| must_be(&known))?;
            }
            "headerRow" => {
                let row = value.parse().map_err(|_| must_be("a line's number, or 0 for no header"))?;
                self.header_row = Some(row);
            }
            "nulls" => self.nulls.extend(value.split(',').map(|mark| mark.trim().to_owned())),
            "tz" => {
                let zone = TimeZone::get(value).ok().or_else(|| fixed_zone(value));
                self.zone = Some(zone.ok_or_else(|| must_be("a zone such as `Europe/Paris` or `+01:00`"))?);
            }
            "decimal" => {
                let marks =
                    [("point", Mark::Point), ("comma", Mark::Comma), (".", Mark::Point), (",", Mark::Comma)];
                self.decimal = Some(choose(value, &marks).map_err(|_| must_be("`point` or `comma`"))?);
            }
            "dateOrder" => {
                let orders = [("dmy", Order::Dmy), ("mdy", Order::Mdy), ("ymd", Order::Ymd)];
                self.date_order = Some(choose(value, &orders).map_err(|known| must_be(&known))?);
            }
            "sheet" => self.sheet = Some(value.into()),
            "onReplace" => {
                let modes = [("replace", false), ("append", true)];
                self.appends = Some(choose(value, &modes).map_err(|known| must_be(&known))?);
            }
            _ => return Err(format!("a file has no option `{key}`; it has `{}`", KEYS.join("`, `"))),
        }
        Ok(())
    }
}

fn fixed_zone(offset: &str) -> Option<TimeZone> {
    if !offset.starts_with(['+', '-']) {
        return None;
    }
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(offset).ok()
}

/// Finds a choice by its name, in any letter case. The error lists the names that there are.
pub(super) fn choose<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    let names = || Vec::from_iter(choices.iter().map(|(name, _)| *name)).join("`, `");
    chosen.map(|(_, choice)| *choice).ok_or_else(|| format!("one of `{}`", names()))
}
