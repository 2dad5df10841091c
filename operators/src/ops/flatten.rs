//! Gives a row for each element of a list, and runs the row-by-row steps that follow.
//!
//! Those steps see the list where it lies, so it is copied into each row only if they keep it. An error's row would
//! need a copy too, so errors show the list *abridged*: as it is if it is short, and otherwise as an ellipsis.
//!
//! State: none.
//! Cost: the length of the list, old and new. An element that keeps its index is one edit, or none.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::ops::map::{Map, MapSpec, Outcome};
use crate::ops::operator::{Context, Edit, Measure, Operator, Site};
use crate::value::fault::Fault;
use crate::value::{Datum, Packed, Row, RowBuf, allowance};

/// The bytes of the longest list that an error shows.
const LONGEST_SHOWN: usize = 1024;

/// The plan of a [`Flatten`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlattenSpec {
    /// The position of the list.
    pub column: usize,
    /// Whether a null or an empty list gives one row, with a null index.
    pub preserve_empty: bool,
    /// Whether the elements are in ascending order and each once. An element is then its own index.
    pub is_set: bool,
    /// Whether nothing after it reads the list.
    pub is_last_reader: bool,
    /// What to do with each row, once the index, the element and the abridged list have been appended to it.
    pub then: MapSpec,
    /// Where its errors and work are attributed. It reports a failing row as a [`Map`] does.
    pub site: Site,
}

/// Pairs the elements of a row's old and new lists by their indexes.
pub struct Flatten {
    column: usize,
    preserve_empty: bool,
    is_set: bool,
    is_last_reader: bool,
    then: Map,
    site: Site,
    rows_out: u64,
}

impl Flatten {
    /// The operator for one worker.
    pub fn new(spec: FlattenSpec, context: &Context) -> Self {
        let FlattenSpec { column, preserve_empty, is_set, is_last_reader, then, site } = spec;
        let then = Map::new(then, context);
        Flatten { column, preserve_empty, is_set, is_last_reader, then, site, rows_out: 0 }
    }

    /// The row that stands for an empty list, if there is one, and the row of each element.
    fn expand(&mut self, row: Option<&Row>, diff: i64) -> (Option<Outcome>, Vec<Outcome>) {
        let Some(row) = row else { return (None, Vec::new()) };
        let list = row.get(self.column);
        let elements = match list {
            Datum::List(elements) => elements,
            Datum::Null => Packed::new(&[]),
            other => {
                self.then.fail(self.site, row, Fault::wrong_type("flatten", "a list", other), diff);
                return (None, Vec::new());
            }
        };
        let is_long = elements.as_bytes().len() > LONGEST_SHOWN;
        let abridged = if is_long { Datum::Text("…") } else { list };
        // The steps report each element that fails with this row, so it sheds a long list if it can.
        let shortened = (is_long && self.is_last_reader)
            .then(|| RowBuf::default().replaced(row, self.column, Datum::Null));
        let row = shortened.as_ref().unwrap_or(row);

        let mut outcomes = Vec::new();
        for (index, element) in (0..).zip(elements).take_while(|_| allowance::take(Edit::IN_A_LIST)) {
            let index = if self.is_set { element } else { Datum::Int(index) };
            outcomes.push(self.then.run(row, &[index, element, abridged], diff));
        }
        if outcomes.is_empty() && self.preserve_empty {
            return (Some(self.then.run(row, &[Datum::Null, Datum::Null, abridged], diff)), outcomes);
        }
        (None, outcomes)
    }

    fn elements_of<'r>(&self, row: Option<&'r Row>) -> Packed<'r> {
        match row.map(|row| row.get(self.column)) {
            Some(Datum::List(elements)) => elements,
            _ => Packed::new(&[]),
        }
    }

    fn emit(&mut self, old: Option<Outcome>, new: Option<Outcome>, out: &mut Vec<Edit>) {
        if old.is_some() || new.is_some() {
            self.rows_out += 1;
            self.then.emit(old.unwrap_or_default(), new.unwrap_or_default(), out);
        }
    }
}

impl Operator for Flatten {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        for edit in edits.drain(..) {
            let (was_empty, old) = self.expand(edit.old.as_ref(), -1);
            let (is_empty, new) = self.expand(edit.new.as_ref(), 1);
            self.emit(was_empty, is_empty, out);

            let [was, is] = [&edit.old, &edit.new].map(|row| self.elements_of(row.as_ref()));
            let mut old = old.into_iter().zip(was).peekable();
            let mut new = new.into_iter().zip(is).peekable();
            loop {
                let order = match (old.peek(), new.peek()) {
                    (None, None) => break,
                    (Some((_, was)), Some((_, is))) if self.is_set => was.cmp(is),
                    _ => Ordering::Equal,
                };
                let gone = old.next_if(|_| order.is_le()).map(|(outcome, _)| outcome);
                let come = new.next_if(|_| order.is_ge()).map(|(outcome, _)| outcome);
                self.emit(gone, come, out);
            }
        }
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.site].rows_out += self.rows_out;
        self.then.measure(sites);
    }
}
