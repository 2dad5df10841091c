//! Formulas that read their own values in the row before, such as a balance.
//!
//! All the formulas of a row make one cell, which is a list of their values. If any fails, its value is null, and the list
//! goes on with a fault or a null for each. That cell is all the state, so a change stops at the first row whose cell is
//! again what it was.

use serde::{Deserialize, Serialize};

use crate::expr::{Expr, Scope, Scratch};
use crate::value::{Datum, Datums, Packed, Row, RowBuf};

/// The plan of such formulas. Their input is a tuple of the columns that they read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Carry {
    /// How many values that tuple has.
    pub inputs: usize,
    /// A formula's columns are those values, and then the formulas before it. Its scalars are whether its row is the
    /// first, and then the formulas' values in the row before.
    pub formulas: Vec<Expr>,
    /// If a row that is more microseconds than this after the one before is as good as the first.
    pub forgets_after: Option<i64>,
}

impl Carry {
    /// A row's cell, given its input and the cell of any row before it.
    pub(super) fn evaluate(&self, input: Datum<'_>, before: Datum<'_>, scratch: &Scratch) -> Row {
        let mut columns = Datums::from_iter(values_of(input));
        columns.resize(self.inputs, Datum::Null);
        let mut scalars =
            Datums::from_iter([Datum::Bool(before.is_null())].into_iter().chain(values_of(before)));
        scalars.resize(1 + self.formulas.len(), Datum::Null);

        let mut faults = Vec::new();
        for (at, formula) in self.formulas.iter().enumerate() {
            let value = formula.eval(&Scope { columns: &columns, scalars: &scalars, scratch });
            let value = value.and_then(|value| scratch.value(&Row::pack([value])));
            columns.push(value.unwrap_or_else(|fault| {
                faults.push((at, fault));
                Datum::Null
            }));
        }

        let mut cell = RowBuf::default();
        let list = cell.start_list();
        for value in &columns[self.inputs..] {
            cell.push(*value);
        }
        let mut next = 0;
        for (at, fault) in faults {
            for _ in next..at {
                cell.push(Datum::Null);
            }
            fault.pack(&mut cell);
            next = at + 1;
        }
        cell.end_list(list);
        cell.finish()
    }
}

fn values_of(list: Datum<'_>) -> Packed<'_> {
    if let Datum::List(values) = list { values } else { Packed::new(&[]) }
}
