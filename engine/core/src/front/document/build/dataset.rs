//! A dataset's declaration, built in code.

use super::yaml::{names, quoted};
use crate::data::Type;

/// A dataset's declaration.
#[derive(Clone, Debug)]
#[must_use]
pub struct Dataset {
    pub(super) key: String,
    pub(super) columns: String,
    pub(super) options: String,
    /// Its `expire` or its `time`, without the last brace.
    pub(super) clock: Option<String>,
    /// More keys of its `time`.
    pub(super) time_options: String,
}

impl Dataset {
    /// A dataset with one row for each value of these columns.
    pub fn keyed<'a>(key: impl IntoIterator<Item = &'a str>) -> Self {
        Dataset { key: names(key), ..Dataset::bag() }
    }

    /// A dataset that keeps duplicates, in the order of their arrival.
    pub fn bag() -> Self {
        Dataset {
            key: "null".into(),
            columns: String::new(),
            options: String::new(),
            clock: None,
            time_options: String::new(),
        }
    }

    /// Declares a column.
    pub fn column(mut self, name: &str, ty: Type) -> Self {
        self.columns += &format!("{}: {ty}, ", quoted(name));
        self
    }

    /// Declares a text column whose labels sort in this order, ahead of any other text.
    pub fn ordered_column<'a>(mut self, name: &str, labels: impl IntoIterator<Item = &'a str>) -> Self {
        self.columns += &format!("{}: {{type: text, order: {}}}, ", quoted(name), names(labels));
        self
    }

    /// Declares a column that sorts by a [registered order](crate::EngineBuilder::key_order).
    pub fn column_with_order(mut self, name: &str, ty: Type, order: &str) -> Self {
        self.columns += &format!("{}: {{type: {ty}, order: {}}}, ", quoted(name), quoted(order));
        self
    }

    /// Refuses rows that have an undeclared column.
    pub fn closed(mut self) -> Self {
        self.options += ", closed: true";
        self
    }

    /// Lets rows flow through the views, and holds none in memory. It must be a closed bag.
    pub fn without_rows(mut self) -> Self {
        self.options += ", keepRows: false";
        self
    }

    /// Deletes the rows that are further behind the greatest time in a column than `after`, a duration such as `1h`.
    ///
    /// A row that is more than `max_ahead` past both that time and the machine's clock is dropped.
    pub fn expire(self, column: &str, after: &str, max_ahead: Option<&str>) -> Self {
        self.with_clock(format!("expire: {{after: {}", quoted(after)), column, max_ahead)
    }

    /// Gives a bag a watermark that is `lateness` behind the greatest time in a column, in place of any expiry.
    pub fn time(self, column: &str, lateness: &str, max_ahead: Option<&str>) -> Self {
        self.with_clock(format!("time: {{lateness: {}", quoted(lateness)), column, max_ahead)
    }

    /// Makes each value of a column a producer, which its [watermark](Dataset::time) waits for.
    pub fn producers_by(mut self, column: &str) -> Self {
        self.time_options += &format!(", by: {}", quoted(column));
        self
    }

    /// Has its watermark wait for these producers even before their first rows.
    pub fn producers<'a>(mut self, producers: impl IntoIterator<Item = &'a str>) -> Self {
        self.time_options += &format!(", producers: {}", names(producers));
        self
    }

    /// Has its watermark wait only so long for a producer that is silent, in place of a minute.
    pub fn idle(mut self, duration: &str) -> Self {
        self.time_options += &format!(", idle: {}", quoted(duration));
        self
    }

    /// Has its time go on with the machine's clock, once it has had no row for so long.
    pub fn advance_after(mut self, duration: &str) -> Self {
        self.time_options += &format!(", advanceAfter: {}", quoted(duration));
        self
    }

    /// Puts the rows that it drops for their times in a bag.
    pub fn late(mut self, bag: &str) -> Self {
        self.time_options += &format!(", late: {}", quoted(bag));
        self
    }

    fn with_clock(self, start: String, column: &str, max_ahead: Option<&str>) -> Self {
        let max_ahead = max_ahead.map_or("null".into(), quoted);
        Dataset { clock: Some(format!("{start}, field: {}, maxAhead: {max_ahead}", quoted(column))), ..self }
    }
}
