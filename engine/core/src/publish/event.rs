//! What a subscriber receives.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::Id;
use crate::data::row::Layout;
use crate::data::{Column, Name, Row, Stale, ViewErrors};

/// What happened to one row of a view. There will never be another case, so a `match` needs no wildcard.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// A row came.
    Add {
        /// The row.
        row: Row,
    },
    /// A row has new values, or, for a subscriber who asked for positions, a new position.
    Edit {
        /// The row as it was.
        old: Row,
        /// The row as it is.
        row: Row,
    },
    /// A row went.
    Remove {
        /// The row as it was.
        row: Row,
    },
}

impl Change {
    /// The change from `old` to `new`, if a subscriber could tell them apart.
    #[inline]
    pub(super) fn between(old: Option<Row>, new: Option<Row>, positions: bool) -> Option<Change> {
        match (old, new) {
            (Some(old), Some(row)) if old == row && (!positions || old.order_key() == row.order_key()) => {
                None
            }
            (Some(old), Some(row)) => Some(Change::Edit { old, row }),
            (Some(row), None) => Some(Change::Remove { row }),
            (None, row) => row.map(|row| Change::Add { row }),
        }
    }

    pub(super) fn into_sides(self) -> (Option<Row>, Option<Row>) {
        match self {
            Change::Add { row } => (None, Some(row)),
            Change::Edit { old, row } => (Some(old), Some(row)),
            Change::Remove { row } => (Some(row), None),
        }
    }

    /// The row as it is, or for a remove as it was.
    pub fn row(&self) -> &Row {
        let (Change::Add { row } | Change::Edit { row, .. } | Change::Remove { row }) = self;
        row
    }
}

/// A snapshot of a view, the net change of a version, or the view's errors. It is cheap to clone.
///
/// It prints and serialises as the JSON that `tallyflow run --emit changes` writes.
#[derive(Clone)]
pub struct Event(Arc<Contents>);

struct Contents {
    view: Name,
    version: u64,
    id: Option<Id>,
    positions: bool,
    stale: Vec<Stale>,
    body: Body,
    /// Written once, however many subscribers print it.
    json: OnceLock<Box<str>>,
}

pub(super) enum Body {
    /// `layout` is there if the columns are news.
    Changed {
        snapshot: bool,
        layout: Option<Arc<Layout>>,
        changes: Vec<Change>,
    },
    Failed(ViewErrors),
    Lagged,
}

impl Body {
    /// That of an event that has no other news than which datasets are stale.
    pub const UNCHANGED: Body = Body::Changed { snapshot: false, layout: None, changes: Vec::new() };
}

impl Event {
    pub(super) fn new(
        view: Name,
        version: u64,
        id: Option<Id>,
        positions: bool,
        stale: Vec<Stale>,
        body: Body,
    ) -> Event {
        let id = id.map(|id| Id { is_stale: !stale.is_empty(), ..id });
        Event(Arc::new(Contents { view, version, id, positions, stale, body, json: OnceLock::new() }))
    }

    pub(super) fn cursor(&self) -> Option<Id> {
        self.0.id
    }

    pub(super) fn body(&self) -> &Body {
        &self.0.body
    }

    /// What a subscriber gets instead of this one, having had everything before it.
    pub(super) fn lagged(&self, (version, id): (u64, Option<Id>)) -> Event {
        Event::new(self.0.view.clone(), version, id, self.0.positions, self.0.stale.clone(), Body::Lagged)
    }

    pub(super) fn has_positions(&self) -> bool {
        self.0.positions
    }

    /// The same event, saying something else.
    pub(super) fn with_body(&self, body: Body) -> Event {
        Event::new(
            self.0.view.clone(),
            self.0.version,
            self.0.id,
            self.0.positions,
            self.0.stale.clone(),
            body,
        )
    }

    /// The view's name.
    pub fn view(&self) -> &str {
        &self.0.view
    }

    /// The version that it brings the subscriber to. Replacing a view takes no version, so that event repeats one.
    pub fn version(&self) -> u64 {
        self.0.version
    }

    /// What names it and the history that led to it, if the subscription is [resumable](crate::Query::resumable).
    pub fn id(&self) -> Option<impl fmt::Display + use<>> {
        self.0.id
    }

    /// Whether it is the first with rows: then its changes add all of them, in order.
    pub fn is_snapshot(&self) -> bool {
        matches!(self.body(), Body::Changed { snapshot: true, .. })
    }

    /// The view's columns, in a snapshot and whenever they change.
    pub fn columns(&self) -> Option<&[Column]> {
        self.layout().map(|layout| &layout.columns[..])
    }

    /// The columns that identify a row. It comes with [`Event::columns`], if the view shows all of them.
    pub fn key(&self) -> Option<&[String]> {
        self.layout()?.key.as_deref()
    }

    /// At most one change for each row, in no particular order unless this is a snapshot.
    pub fn changes(&self) -> &[Change] {
        if let Body::Changed { changes, .. } = self.body() { changes } else { &[] }
    }

    /// Why the view is failed. The next event without errors has the net change since the last such one.
    pub fn errors(&self) -> Option<&ViewErrors> {
        if let Body::Failed(errors) = self.body() { Some(errors) } else { None }
    }

    /// The datasets under the view that may differ from their sources. Every event has them, and one with no changes is sent when they change.
    pub fn stale(&self) -> &[Stale] {
        &self.0.stale
    }

    /// Whether it says that the subscriber of a final view has fallen further behind than its buffer. It is then the
    /// last event, and has the version to subscribe [after](crate::Query::after) so as to miss nothing.
    pub fn is_lagged(&self) -> bool {
        matches!(self.body(), Body::Lagged)
    }

    fn layout(&self) -> Option<&Layout> {
        if let Body::Changed { layout, .. } = self.body() { layout.as_deref() } else { None }
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("view", self.view())?;
        map.serialize_entry("version", &self.version())?;
        if !self.stale().is_empty() {
            map.serialize_entry("stale", self.stale())?;
        }
        if self.is_lagged() {
            map.serialize_entry("lagged", &true)?;
            return map.end();
        }
        if let Some(errors) = self.errors() {
            map.serialize_entry("errors", errors.first())?;
            map.serialize_entry("errorCount", &errors.count())?;
            return map.end();
        }
        let mut changes: Vec<_> =
            self.changes().iter().map(|change| Written(change, self.has_positions())).collect();
        if self.is_snapshot() {
            map.serialize_entry("snapshot", &true)?;
        } else {
            // So that the text is the same however many workers there are.
            changes.sort_by_cached_key(|Written(change, _)| change.row().order_key());
        }
        if let Some(columns) = self.columns() {
            map.serialize_entry("columns", columns)?;
        }
        if let Some(key) = self.key() {
            map.serialize_entry("key", key)?;
        }
        map.serialize_entry("changes", &changes)?;
        map.end()
    }
}

/// A change, and whether to write its positions.
struct Written<'a>(&'a Change, bool);

impl Serialize for Written<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Written(change, positions) = *self;
        let (op, old) = match change {
            Change::Add { .. } => ("add", None),
            Change::Edit { old, .. } => ("edit", Some(old)),
            Change::Remove { .. } => ("remove", None),
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("op", op)?;
        if let Some(old) = old {
            map.serialize_entry("old", old)?;
        }
        map.serialize_entry("row", change.row())?;
        if positions {
            if let Some(old) = old {
                map.serialize_entry("oldPos", &old.position())?;
            }
            map.serialize_entry("pos", &change.row().position())?;
        }
        map.end()
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json =
            self.0.json.get_or_init(|| serde_json::to_string(self).expect("an event serialises").into());
        f.write_str(json)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
