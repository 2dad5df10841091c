//! Gives JSON's rows the types that JSON has no way to write.
//!
//! A column whose strings are all ISO dates or times has that type, and a string in a column whose type the
//! dataset expects is read as a table's cell is. Every other value goes as it is written.
//!
//! Each column's first string gives a guess at how to read it. Only if a later one does not fit is every row looked
//! at, and given again.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use tallyflow::{Type, Value};

use super::column::{self, Column};
use super::error::Problem;
use super::infer::{Conventions, Evidence};
use super::json::Split;
use super::options::Options;
use super::reading::{self, Reading, is_missing};
use super::rows::Rows;
use super::target::{Expectation, Target};
use super::time;

/// How a file's objects were read.
#[derive(Clone, Default)]
pub(super) struct Objects {
    /// The columns, in the order first seen.
    columns: Vec<Column>,
    /// For each column, whether it has had a value that is neither a string nor null.
    has_other_values: Vec<bool>,
    /// The column of each name, as the file spells it.
    by_name: HashMap<String, usize>,
    /// The length of those names in all.
    name_bytes: usize,
}

/// A name and a value of an object.
struct Member<'a> {
    name: Cow<'a, str>,
    json: &'a RawValue,
    /// What it is read as, unless it goes as it is written.
    value: Option<Value>,
}

/// The strings of a column that are not ISO dates or times.
#[derive(Default)]
struct Outliers {
    /// By how many the column's other strings outnumber them.
    lead: i64,
    /// The first of them, with its line.
    first: Option<(u64, String)>,
}

impl Objects {
    /// Whether nothing in a text could be changed by looking into its rows, which is the quick way.
    pub fn can_go_as_written(text: &str, options: &Options, target: &Target<'_>) -> bool {
        let bytes = text.as_bytes();
        let starts_date = |dash: usize| matches!(bytes[..dash], [.., b'"', b'0'..=b'9', _, _, b'0'..=b'9']);
        target.names_no_column()
            && options.nulls.is_empty()
            && !memchr::memchr_iter(b'-', bytes).any(starts_date)
    }

    /// Works out how to read each column, from all its values.
    pub fn infer(split: &Split<'_>, options: &Options, rows: &mut Rows<'_>) -> Result<Objects, Problem> {
        let mut objects = Objects::default();
        let mut evidence = Vec::new();
        let mut outliers = Vec::<Outliers>::new();
        let mut members = Vec::new();
        for (line, object) in &split.objects {
            read_members(object, *line, &mut members)?;
            for position in 0..members.len() {
                let at = objects.column_of(&members, position, *line, rows)?;
                let expectation = objects.columns[at].expectation;
                if at == evidence.len() {
                    evidence.push(Evidence::new(expectation, false, options));
                    outliers.push(Outliers::default());
                }
                let json = members[position].json;
                objects.has_other_values[at] |= is_other_value(json);
                let Some(cell) = cell(json, expectation).filter(|cell| !is_null_mark(cell, options)) else {
                    continue;
                };
                let Outliers { lead, first } = &mut outliers[at];
                if expectation.ty != Type::Any || time::iso(&cell).is_some() {
                    evidence[at].observe(&cell, false, *line, options);
                    *lead += 1;
                } else {
                    first.get_or_insert_with(|| (*line, cell.into_owned()));
                    *lead -= 1;
                }
            }
        }

        let conventions = Conventions::of(&evidence, false);
        for ((column, evidence), outliers) in objects.columns.iter_mut().zip(&evidence).zip(outliers) {
            let Some((line, cell)) = outliers.first else {
                column.set_reading(reading_of(evidence, column, &conventions)?);
                continue;
            };
            column.set_reading(Reading::Text);
            if outliers.lead > 0 {
                let name = &column.name;
                rows.warn(line, format_args!(
                    "column `{name}` is mostly dates, but is text because of `{cell:.40}`; declare its type to settle it"
                ));
            }
        }
        Ok(objects)
    }

    /// Gives the rows, and returns true. If it `is_guessing` and a value does not fit, it gives none and returns false.
    pub fn insert(
        &mut self,
        split: &Split<'_>,
        is_guessing: bool,
        options: &Options,
        rows: &mut Rows<'_>,
    ) -> Result<bool, Problem> {
        let mut members = Vec::new();
        for (done, (line, object)) in split.objects.iter().enumerate() {
            read_members(object, *line, &mut members)?;
            let mut is_changed = false;
            let mut refusal = None;
            for position in 0..members.len() {
                let at = self.column_of(&members, position, *line, rows)?;
                let column = &mut self.columns[at];
                let member = &mut members[position];
                self.has_other_values[at] |= is_other_value(member.json);
                if let Some(cell) = cell(member.json, column.expectation)
                    && !convert(column, &cell, *line, &mut member.value, options)
                {
                    if is_guessing {
                        rows.discard();
                        return Ok(false);
                    }
                    refusal = refusal.or(column.refusal(&cell));
                }
                if member.name != column.name {
                    member.name = column.name.clone().into();
                    is_changed = true;
                }
                is_changed |= member.value.is_some();
            }
            let progress = (done, split.objects.len());
            match refusal {
                Some(cause) => rows.refuse(Problem::new(*line, cause))?,
                None if is_changed => rows.insert(*line, Row(&members), progress)?,
                None => rows.insert(*line, object, progress)?,
            }
        }
        split.report_bad_rows(rows)?;

        // JSON's own values fix no type. If any column has one, all are named, so that they keep their order.
        let is_time =
            |at: usize| matches!(self.columns[at].reading, Reading::Time(_)) && !self.has_other_values[at];
        let types = (0..self.columns.len())
            .map(|at| if is_time(at) { self.columns[at].inferred_type() } else { Type::Any });
        let types = Vec::from_iter(types);
        let has_types = types.iter().any(|ty| *ty != Type::Any);
        for (column, ty) in self.columns.iter_mut().zip(types) {
            column.warn_of_doubt(rows);
            if has_types {
                rows.column(&column.name, ty);
            }
        }
        Ok(true)
    }

    pub fn into_time_columns(self) -> Vec<String> {
        let times = self.columns.into_iter().filter(|column| matches!(column.reading, Reading::Time(_)));
        times.map(|column| column.name).collect()
    }

    /// The column of one of an object's members, which is added if it is new.
    #[inline]
    fn column_of(
        &mut self,
        members: &[Member<'_>],
        position: usize,
        line: u64,
        rows: &mut Rows<'_>,
    ) -> Result<usize, Problem> {
        let written = &*members[position].name;
        // Most rows have the same names in the same order.
        if self.columns.get(position).is_some_and(|column| column.name == written) {
            return Ok(position);
        }
        if let Some(at) = self.by_name.get(written) {
            return Ok(*at);
        }
        self.name_bytes += written.len();
        rows.reserve_columns(self.by_name.len() + 1, self.name_bytes)?;
        let target = rows.target;
        // A name that is spelt just as the dataset's has the first claim.
        let respelling =
            target.respelling(written).filter(|own| members.iter().all(|member| member.name != *own));
        if respelling.is_some() {
            target.has_respelt.set(true);
        }
        let name = respelling.unwrap_or(written);
        let at = *self.by_name.entry(name.into()).or_insert(self.columns.len());
        if at == self.columns.len() {
            self.columns.push(Column::new(name.into(), true, target.expectation(name)));
            self.has_other_values.push(false);
        }
        self.by_name.insert(written.into(), at);
        column::check_count(at + 1, line)?;
        Ok(at)
    }
}

/// How to read a column's strings. They stay text unless they are times, or are what the dataset expects.
fn reading_of(evidence: &Evidence, column: &Column, conventions: &Conventions) -> Result<Reading, Problem> {
    let expectation = column.expectation;
    Ok(match evidence.reading(&column.name, conventions)? {
        Reading::Number(_) if !expectation.is_number() => Reading::Text,
        Reading::Bool if expectation.ty != Type::Bool => Reading::Text,
        Reading::Time(_) if !expectation.is_time() && expectation.ty != Type::Any => Reading::Text,
        reading => reading,
    })
}

/// Sets the value of a string, unless it goes as it is written, and returns whether it fits its column's reading.
fn convert(column: &mut Column, cell: &str, line: u64, value: &mut Option<Value>, options: &Options) -> bool {
    if is_null_mark(cell, options) {
        *value = Some(Value::Null);
        return true;
    }
    let is_open = column.expectation.ty == Type::Any;
    if matches!(column.reading, Reading::Blank) {
        if is_open && time::iso(cell).is_none() {
            column.set_reading(Reading::Text);
        } else if !is_missing(cell.trim()) {
            let mut evidence = Evidence::new(column.expectation, false, options);
            evidence.observe(cell, false, line, options);
            match reading_of(&evidence, column, &Conventions::default()) {
                Ok(reading) => column.set_reading(reading),
                Err(_) => return false,
            }
        }
    }
    match column.reading {
        Reading::Text => true,
        Reading::Time(times) if is_open => {
            let mut doubt = None;
            *value = match time::iso(cell) {
                Some(time) => reading::time_value(time, times.ty, options.zone.as_ref(), &mut doubt),
                None => None,
            };
            column.note(doubt, cell, line);
            value.is_some()
        }
        // The dataset converts these itself, and sooner.
        Reading::Time(_)
            if column.expectation.is_declared && options.zone.is_none() && time::iso(cell).is_some() =>
        {
            true
        }
        _ => column.convert(cell, false, line, value, options),
    }
}

/// The text of a value that may stand for one of another type.
#[inline]
fn cell(json: &RawValue, expectation: Expectation) -> Option<Cow<'_, str>> {
    let json = json.get();
    let Some(string) = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        let is_compact_date = expectation.takes_compact_dates() && time::compact(json, None).is_some();
        return is_compact_date.then_some(json.into());
    };
    match expectation.ty {
        Type::Json => None,
        // That is how the engine itself writes such a float in JSON.
        Type::Float if string == "NaN" => None,
        _ if string.contains('\\') => serde_json::from_str::<String>(json).ok().map(Cow::Owned),
        _ => Some(string.into()),
    }
}

fn is_null_mark(cell: &str, options: &Options) -> bool {
    options.nulls.iter().any(|null| null == cell)
}

/// Whether a value is neither a string nor null.
fn is_other_value(json: &RawValue) -> bool {
    !json.get().starts_with(['"', 'n'])
}

/// Puts an object's members in a list. If a name is not Unicode there are none, and the engine refuses the row.
fn read_members<'a>(object: &'a RawValue, line: u64, members: &mut Vec<Member<'a>>) -> Result<(), Problem> {
    members.clear();
    if serde_json::Deserializer::from_str(object.get()).deserialize_map(Members(members)).is_err() {
        members.clear();
    }
    column::check_count(members.len(), line)
}

struct Members<'m, 'a>(&'m mut Vec<Member<'a>>);

impl<'a> Visitor<'a> for Members<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        /// Only a field that asks for it is borrowed.
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Name(name), json)) = map.next_entry()? {
            // One too many is enough for the refusal.
            if self.0.len() <= column::MOST_COLUMNS {
                self.0.push(Member { name, json, value: None });
            }
        }
        Ok(())
    }
}

/// An object, some of whose names or values have been changed.
struct Row<'m, 'a>(&'m [Member<'a>]);

impl Serialize for Row<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::{Error, SerializeMap};

        let mut map = serializer.serialize_map(Some(self.0.len()))?;
        for Member { name, json, value } in self.0 {
            let outcome = match value {
                Some(value) => map.serialize_entry(name, value),
                None => map.serialize_entry(name, json),
            };
            outcome.map_err(|error| S::Error::custom(format_args!("column `{name}`: {error}")))?;
        }
        map.end()
    }
}
