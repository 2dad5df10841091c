//! A view's rows as a host sees them: packed values, and the layout that names them.

use std::fmt;
use std::iter::Zip;
use std::slice::Iter;
use std::sync::Arc;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use tallyflow_operators::expr::Function;
use tallyflow_operators::value::{self as packed, Datum, Key, KeyBuf, RowReader, SortKey};

use crate::data::{Type, Value};

/// A column of a view.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Its type, or [`Type::Any`] if the pipeline does not fix one.
    pub ty: Type,
}

impl Serialize for Column {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut column = serializer.serialize_struct("Column", 2)?;
        column.serialize_field("name", &self.name)?;
        column.serialize_field("type", &self.ty)?;
        column.end()
    }
}

/// Where a packed row has its columns, its identity and its order. The last two may use hidden slots.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Layout {
    pub columns: Vec<Column>,
    /// The slot of each column.
    pub slots: Vec<usize>,
    /// The intrinsic order of each column that has one.
    pub orders: Vec<Option<Function>>,
    /// The unit of each column of timestamps that has one, as places of a second.
    pub epoch_places: Vec<Option<u8>>,
    /// For each slot, whether a column shows it.
    pub shown: Vec<bool>,
    pub identity: Vec<SortKey>,
    pub order: Vec<SortKey>,
    /// The columns that show the identity, if all of it is shown.
    pub key: Option<Vec<String>>,
}

impl Layout {
    /// Whether a subscriber would be told the same about both.
    pub fn looks_like(&self, other: &Layout) -> bool {
        std::ptr::eq(self, other) || (self.columns == other.columns && self.key == other.key)
    }
}

/// A row of a view. It is cheap to clone, and prints as a JSON object.
///
/// ```
/// # use tallyflow::{Engine, Pipeline, Transaction};
/// # let engine = Engine::builder().build_inline()?;
/// # engine.install(&Pipeline::from_yaml("from: stock")?)?;
/// engine.commit(Transaction::new().insert("stock", serde_json::json!({"item": "tea", "left": 3})))?;
///
/// let row = &engine.view("main")?.snapshot()?.rows[0];
/// assert_eq!(row.get("left"), Some(3.into()));
/// assert_eq!(row.deserialize::<(&str, i64)>()?, ("tea", 3));
/// assert_eq!(row.to_string(), r#"{"item":"tea","left":3}"#);
/// # Ok::<(), tallyflow::Error>(())
/// ```
#[derive(Clone)]
pub struct Row {
    layout: Arc<Layout>,
    packed: packed::Row,
}

impl Row {
    #[inline]
    pub(crate) fn new(layout: &Arc<Layout>, packed: packed::Row) -> Row {
        Row { layout: Arc::clone(layout), packed }
    }

    /// The value of a column, or `None` if the view has no such column.
    pub fn get(&self, column: &str) -> Option<Value> {
        self.datum(column).map(Value::owning)
    }

    /// The view's columns.
    pub fn columns(&self) -> &[Column] {
        &self.layout.columns
    }

    /// The values, in the order of the columns.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.cells().map(|(_, datum)| Value::owning(datum))
    }

    /// Opaque text, unique in the view, whose byte order is the order of the rows.
    pub fn position(&self) -> String {
        self.order_key().to_string()
    }

    /// The bytes that it holds outside itself, which its clones share.
    pub(crate) fn heap_size(&self) -> usize {
        self.packed.heap_size()
    }

    /// The values of some columns, or null for one that it lacks.
    pub(crate) fn datums_of<'r>(&'r self, columns: &'r [Arc<str>]) -> impl Iterator<Item = Datum<'r>> {
        let mut cells = self.cells();
        // They are most often its own, in order.
        columns.iter().map(move |wanted| match cells.next() {
            Some((name, value)) if *name == **wanted => value,
            _ => self.datum(wanted).unwrap_or(Datum::Null),
        })
    }

    pub(crate) fn order_key(&self) -> Key {
        KeyBuf::default().position(&self.packed, &self.layout.order)
    }

    pub(crate) fn identity(&self, keys: &mut KeyBuf) -> Key {
        keys.position(&self.packed, &self.layout.identity)
    }

    /// Each column's name and value.
    #[inline]
    pub(crate) fn cells(&self) -> impl Iterator<Item = (&str, Datum<'_>)> {
        CellIter { columns: self.layout.columns.iter().zip(&self.layout.slots), values: self.packed.reader() }
    }

    #[inline]
    pub(super) fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline]
    pub(super) fn reader(&self) -> RowReader<'_> {
        self.packed.reader()
    }

    /// A column's value, and its intrinsic order.
    pub(crate) fn cell(&self, column: &str) -> Option<(Datum<'_>, Option<&Function>)> {
        let at = self.layout.columns.iter().position(|known| known.name == column)?;
        Some((self.packed.get(self.layout.slots[at]), self.layout.orders[at].as_ref()))
    }

    fn datum(&self, column: &str) -> Option<Datum<'_>> {
        self.cell(column).map(|(value, _)| value)
    }
}

/// Walks a row's columns.
struct CellIter<'a> {
    columns: Zip<Iter<'a, Column>, Iter<'a, usize>>,
    values: RowReader<'a>,
}

impl<'a> Iterator for CellIter<'a> {
    type Item = (&'a str, Datum<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (column, &slot) = self.columns.next()?;
        Some((&column.name, self.values.get(slot)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.columns.size_hint()
    }
}

/// Rows are equal if their values are. A column that one of them lacks counts as null.
impl PartialEq for Row {
    #[inline]
    fn eq(&self, other: &Row) -> bool {
        if Arc::ptr_eq(&self.layout, &other.layout) {
            let mut ours = self.packed.datums();
            let mut theirs = other.packed.datums();
            for shown in &self.layout.shown {
                // A hidden slot is read too, to get past it.
                let differs = ours.next_or_null() != theirs.next_or_null();
                if differs && *shown {
                    return false;
                }
            }
            return true;
        }
        let [ours, theirs] = [self, other].map(|row| {
            let mut cells = Vec::from_iter(row.cells().filter(|(_, datum)| !datum.is_null()));
            cells.sort_unstable_by_key(|(name, _)| *name);
            cells
        });
        ours == theirs
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.cells())
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
