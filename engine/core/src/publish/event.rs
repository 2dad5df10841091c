//! What a subscriber receives.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::Id;
use crate::data::row::Layout;
use crate::data::{Column, Name, Row, Stale, ViewErrors};

/// The JSON of an event is kept only if it is likely to be no longer than this.
const LONGEST_KEPT: usize = 1 << 20;
/// About how long a piece of an event's JSON is.
const PIECE: usize = 1 << 16;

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
    /// About what it holds, with the room for its JSON.
    bytes: usize,
    /// How long its JSON may be and still be kept. It is zero for a large event.
    json_room: usize,
    /// Written once, however many subscribers print it. It is `None` if there is no room for it.
    json: OnceLock<Option<Box<str>>>,
    /// The indexes of its changes in the order in which they are written, once it has been written in pieces.
    order: OnceLock<Box<[usize]>>,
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

    fn size(&self, positions: bool) -> Size {
        let mut size = Size::default();
        match self {
            Body::Changed { layout, changes, .. } => {
                size.held += changes.capacity() * size_of::<Change>() + changes.len() * size_of::<usize>();
                if let Some(layout) = layout {
                    size.json += 3 * Size::of_names(&layout.columns);
                }
                let Some(first) = changes.first() else { return size };
                let around_row = Size::of_names(first.row().columns()) + if positions { 128 } else { 32 };
                for change in changes {
                    size.add_row(change.row(), around_row);
                    if let Change::Edit { old, .. } = change {
                        size.add_row(old, around_row);
                    }
                }
            }
            Body::Failed(errors) => {
                for error in errors.first() {
                    size.held += size_of_val(error) + error.message.len();
                    size.json += size_of_val(error) + error.message.len();
                    if let Some(row) = &error.row {
                        size.add_row(row, Size::of_names(row.columns()));
                    }
                }
            }
            Body::Lagged => {}
        }
        size
    }
}

/// The bytes that an event's body holds, and a generous guess at the length of its JSON.
#[derive(Default)]
struct Size {
    held: usize,
    json: usize,
}

impl Size {
    /// The JSON of a row's names, with a number or a time for each.
    fn of_names(columns: &[Column]) -> usize {
        columns.iter().map(|column| column.name.len() + 24).sum()
    }

    fn add_row(&mut self, row: &Row, json_around: usize) {
        self.held += row.heap_size();
        self.json += json_around + 2 * row.heap_size();
    }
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
        let size = body.size(positions);
        let json_room = if size.json <= LONGEST_KEPT { size.json + 128 + 256 * stale.len() } else { 0 };
        Event(Arc::new(Contents {
            view,
            version,
            id,
            positions,
            stale,
            body,
            bytes: size_of::<Contents>() + size.held + json_room,
            json_room,
            json: OnceLock::new(),
            order: OnceLock::new(),
        }))
    }

    /// About the most memory that it keeps in use. Its rows are counted though the view may have them too.
    pub(super) fn bytes(&self) -> usize {
        self.0.bytes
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

    /// Whether its changes add all the rows, in order, in place of any that came before. The first event with rows does.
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

    /// Whether it is the last event of a subscriber who has fallen behind: past its buffer for a final view, and otherwise
    /// past what the memory can hold. A final view's has the version to subscribe [after](crate::Query::after) so as to
    /// miss nothing.
    pub fn is_lagged(&self) -> bool {
        matches!(self.body(), Body::Lagged)
    }

    /// Its JSON in pieces of about 64 KiB, so that a large event need never be written out whole.
    pub fn into_json_pieces(self) -> JsonPieces {
        JsonPieces { event: self, next: Next::Start }
    }

    fn layout(&self) -> Option<&Layout> {
        if let Body::Changed { layout, .. } = self.body() { layout.as_deref() } else { None }
    }

    /// Its JSON, if that is short enough to be kept.
    fn kept_json(&self) -> Option<&str> {
        let write = || {
            let json = serde_json::to_string(self).expect("an event serialises");
            (json.len() <= self.0.json_room).then(|| json.into())
        };
        if self.0.json_room == 0 { None } else { self.0.json.get_or_init(write).as_deref() }
    }

    /// The indexes of its changes, in an order that is the same however many workers there are.
    fn written_order(&self) -> Box<[usize]> {
        let changes = self.changes();
        let mut order = Box::from_iter(0..changes.len());
        if !self.is_snapshot() {
            order.sort_by_cached_key(|at| changes[*at].row().order_key());
        }
        order
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Excerpt { event: self, order: &self.written_order() }.serialize(serializer)
    }
}

/// An event with only those of its changes that have these indexes. The changes come last.
struct Excerpt<'a> {
    event: &'a Event,
    order: &'a [usize],
}

impl Serialize for Excerpt<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let event = self.event;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("view", event.view())?;
        map.serialize_entry("version", &event.version())?;
        if !event.stale().is_empty() {
            map.serialize_entry("stale", event.stale())?;
        }
        if event.is_lagged() {
            map.serialize_entry("lagged", &true)?;
            return map.end();
        }
        if let Some(errors) = event.errors() {
            map.serialize_entry("errors", errors.first())?;
            map.serialize_entry("errorCount", &errors.count())?;
            return map.end();
        }
        if event.is_snapshot() {
            map.serialize_entry("snapshot", &true)?;
        }
        if let Some(columns) = event.columns() {
            map.serialize_entry("columns", columns)?;
        }
        if let Some(key) = event.key() {
            map.serialize_entry("key", key)?;
        }
        map.serialize_entry("changes", &ChangesOf(self))?;
        map.end()
    }
}

/// The list of an excerpt's changes.
struct ChangesOf<'a>(&'a Excerpt<'a>);

impl Serialize for ChangesOf<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Excerpt { event, order } = self.0;
        serializer.collect_seq(order.iter().map(|at| Written(&event.changes()[*at], event.has_positions())))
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

/// An [`Event`]'s JSON, which is given a piece at a time. A piece ends only between two changes, unless the event is
/// small enough for all its subscribers to share its text.
#[derive(Debug)]
pub struct JsonPieces {
    event: Event,
    next: Next,
}

/// What a [`JsonPieces`] writes next.
#[derive(Clone, Copy, Debug)]
enum Next {
    Start,
    /// The kept JSON, from this offset.
    Kept(usize),
    /// The changes, after so many.
    Changes(usize),
    Nothing,
}

impl JsonPieces {
    /// Appends the next piece to some UTF-8 text, and returns whether there are more.
    pub fn write_next(&mut self, out: &mut Vec<u8>) -> bool {
        self.next = match self.next {
            Next::Start if self.event.kept_json().is_some() => self.write_kept(0, out),
            Next::Start => self.write_start(out),
            Next::Kept(offset) => self.write_kept(offset, out),
            Next::Changes(done) => self.write_changes(done, out),
            Next::Nothing => Next::Nothing,
        };
        !matches!(self.next, Next::Nothing)
    }

    fn write_kept(&self, offset: usize, out: &mut Vec<u8>) -> Next {
        let json = self.event.kept_json().expect("it was kept at the start");
        let end = json.floor_char_boundary(offset + PIECE);
        out.extend_from_slice(&json.as_bytes()[offset..end]);
        if end == json.len() { Next::Nothing } else { Next::Kept(end) }
    }

    fn write_start(&self, out: &mut Vec<u8>) -> Next {
        let without_changes = Excerpt { event: &self.event, order: &[] };
        serde_json::to_writer(&mut *out, &without_changes).expect("an event serialises");
        if self.event.changes().is_empty() {
            return Next::Nothing;
        }
        // Its empty list is opened again.
        out.truncate(out.len() - "]}".len());
        self.write_changes(0, out)
    }

    fn write_changes(&self, mut done: usize, out: &mut Vec<u8>) -> Next {
        let event = &self.event;
        let order = event.0.order.get_or_init(|| event.written_order());
        let end = out.len() + PIECE;
        while let Some(at) = order.get(done) {
            if out.len() >= end {
                return Next::Changes(done);
            }
            if done > 0 {
                out.push(b',');
            }
            let change = Written(&event.changes()[*at], event.has_positions());
            serde_json::to_writer(&mut *out, &change).expect("a change serialises");
            done += 1;
        }
        out.extend_from_slice(b"]}");
        Next::Nothing
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(json) = self.kept_json() {
            return f.write_str(json);
        }
        let mut pieces = self.clone().into_json_pieces();
        let mut piece = Vec::new();
        loop {
            piece.clear();
            let has_more = pieces.write_next(&mut piece);
            f.write_str(str::from_utf8(&piece).expect("JSON is UTF-8"))?;
            if !has_more {
                return Ok(());
            }
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
