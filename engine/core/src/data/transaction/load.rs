//! The rows of one file or table, within a transaction.

use serde::Serialize;
use tallyflow_operators::value::Datum;

use super::draft::{Draft, Header, Op, Origin};
use super::lines::LineNumbers;
use crate::data::limits::LARGEST_ROW;
use crate::data::{Code, Error, Result, Type, Value};

/// Inserts one source's rows into a transaction. A refusal names the source and the line, and a key
/// that occurs twice in it is refused instead of replacing the earlier row.
///
/// ```
/// # use tallyflow::{Transaction, Type, Value};
/// let mut transaction = Transaction::new();
/// let mut load = transaction.load("sales", "sales.dat");
/// load.column("region", Type::Text);
/// load.column("total", Type::Int);
/// load.push(1, ["north".into(), (&Value::Int(120)).into()]);
/// load.insert(2, serde_json::json!({"region": "south", "total": 80}));
/// assert_eq!(transaction.len(), 2);
/// ```
#[derive(Debug)]
pub struct Load<'a> {
    draft: &'a mut Draft,
    dataset: String,
    /// The header of its columns so far, once a row has been pushed.
    header: Option<usize>,
    /// Whether the transaction had an error before this load, which discarding the load must leave.
    had_error: bool,
}

/// A [`Value`] or some text, borrowed for [`Load::push`].
#[derive(Clone, Copy, Debug)]
pub struct ValueRef<'a>(Borrowed<'a>);

#[derive(Clone, Copy, Debug)]
enum Borrowed<'a> {
    Value(&'a Value),
    Text(&'a str),
}

impl<'a> From<&'a Value> for ValueRef<'a> {
    #[inline]
    fn from(value: &'a Value) -> Self {
        ValueRef(Borrowed::Value(value))
    }
}

impl<'a> From<&'a str> for ValueRef<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        ValueRef(Borrowed::Text(text))
    }
}

impl<'a> Load<'a> {
    pub(super) fn new(draft: &'a mut Draft, dataset: &str, origin: &str) -> Self {
        draft.loads.push(Origin {
            name: origin.into(),
            dataset: dataset.into(),
            unit: "line",
            first: draft.changes.len(),
            is_strict: true,
            lines: LineNumbers::default(),
            columns: Vec::new(),
            orders: Vec::new(),
            numbers: Vec::new(),
        });
        Load { had_error: draft.error.is_some(), draft, dataset: dataset.into(), header: None }
    }

    /// Says that the source has a column, even if it has no rows, and the type that was inferred for it. Unless
    /// that is [`Type::Any`] or the column is declared, it counts as a declared type does, but widens where that would refuse.
    ///
    /// A load that follows a [`clear`](crate::Transaction::clear) replaces all the columns that are not declared.
    pub fn column(&mut self, name: &str, ty: Type) {
        self.origin().columns.push((name.into(), ty));
        self.header = None;
    }

    /// Says that a column of [`Type::Any`] has numbers, each with a scale of its own, as SQL's plain `numeric` does.
    pub fn numbers(&mut self, column: &str) {
        self.origin().numbers.push(column.into());
    }

    /// Says that a text column sorts by these labels, as a database's enum does, unless it is declared with an `order`.
    pub fn order(&mut self, column: &str, labels: &[impl AsRef<str>]) {
        let labels = labels.iter().map(|label| label.as_ref().into()).collect();
        self.origin().orders.push((column.into(), labels));
    }

    /// Inserts the row that starts on this line.
    pub fn insert(&mut self, line: u64, row: impl Serialize) {
        self.add_line(line);
        self.draft.push(Op::Insert, &self.dataset, &row);
    }

    /// Likewise, given a value for each [column](Load::column) in turn. It is much the quicker way.
    #[inline]
    pub fn push<'v>(&mut self, line: u64, values: impl IntoIterator<Item = ValueRef<'v>>) {
        self.add_line(line);
        if self.draft.error.is_none()
            && let Err(error) = self.try_push(values)
        {
            self.draft.refuse_change(error);
        }
    }

    #[inline]
    fn try_push<'v>(&mut self, values: impl IntoIterator<Item = ValueRef<'v>>) -> Result<()> {
        self.draft.make_room_for_change()?;
        let header = match self.header {
            Some(header) => header,
            None => self.add_header(),
        };
        let cells = &mut self.draft.cells;
        let mut count = 0;
        let mut depth = 0;
        for ValueRef(value) in values {
            // The usual ones each have an arm, in which the datum never has to be put together in memory.
            match value {
                Borrowed::Text(text) if text.len() <= LARGEST_ROW => cells.push(Datum::Text(text)),
                Borrowed::Value(Value::Int(int)) => cells.push(Datum::Int(*int)),
                Borrowed::Value(Value::Decimal(decimal)) => cells.push(Datum::Decimal(*decimal)),
                Borrowed::Value(Value::Date(date)) => cells.push(Datum::Date(*date)),
                Borrowed::Value(value) if !matches!(value, Value::Text(text) if text.len() > LARGEST_ROW) => {
                    depth = depth.max(depth_of(value.datum()));
                    cells.push(value.datum());
                }
                _ => return Err(Error::new(Code::Limit, "the row is past the limit `row_bytes`")),
            }
            count += 1;
        }
        if count != self.origin().columns.len() {
            return Err(Error::new(Code::InvalidChange, "it does not have one value for each column"));
        }
        self.draft.end_change(header, depth)
    }

    /// As [`Transaction::require_within_budget`](crate::Transaction::require_within_budget). Any other refusal waits for
    /// the commit.
    #[inline]
    pub fn require_within_budget(&self) -> Result<()> {
        self.draft.require_within_budget()
    }

    /// Takes back all that has been given, so as to start again.
    pub fn discard(&mut self) {
        let Origin { first, lines, columns, orders, numbers, .. } = self.origin();
        *lines = LineNumbers::default();
        columns.clear();
        orders.clear();
        numbers.clear();
        let first = *first;
        let draft = &mut *self.draft;
        draft.changes.truncate(first);
        let end = draft.changes.last().map_or(0, |last| last.end);
        draft.cells.truncate(end);
        draft.spelt.retain(|offset| *offset < end);
        if !self.had_error {
            draft.error = None;
        }
        self.header = None;
    }

    /// Lets a row replace an earlier one that has its key, as in a log.
    pub fn allow_repeats(&mut self) {
        self.origin().is_strict = false;
    }

    /// Has messages count rows, and not lines.
    pub fn count_rows(&mut self) {
        self.origin().unit = "row";
    }

    #[inline]
    fn origin(&mut self) -> &mut Origin {
        self.draft.loads.last_mut().expect("a load has its origin")
    }

    #[inline]
    fn add_line(&mut self, line: u64) {
        if self.draft.error.is_none() && self.origin().lines.push(line) {
            self.draft.other_bytes += LineNumbers::RUN_BYTES;
        }
    }

    fn add_header(&mut self) -> usize {
        let columns = Some(self.origin().columns.iter().map(|(name, _)| name.clone().into()).collect());
        let header = self.draft.add_header(Header { op: Op::Insert, dataset: self.dataset.clone(), columns });
        self.header = Some(header);
        header
    }
}

fn depth_of(datum: Datum<'_>) -> usize {
    match datum {
        Datum::List(items) | Datum::Object(items) => 1 + items.map(depth_of).max().unwrap_or(0),
        _ => 0,
    }
}
