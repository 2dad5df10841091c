//! Gives a row for each element of a list.
//!
//! State: none.
//! Cost: the length of the list, old and new. An element that keeps its index is one edit, or none.

use serde::{Deserialize, Serialize};

use crate::ops::operator::{Context, Edit, Failures, Measure, Operator, Site};
use crate::value::fault::Fault;
use crate::value::{Datum, Datums, Packed, Row, RowBuf};

/// The plan of a [`Flatten`]. Its output is the kept columns, the index, and the element.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlattenSpec {
    /// The position of the list.
    pub column: usize,
    /// The positions of the columns to give out.
    pub keep: Vec<usize>,
    /// Whether a null or an empty list gives one row, with a null index.
    pub preserve_empty: bool,
    /// Where its errors and work are put down.
    pub site: Site,
}

/// The operator.
pub struct Flatten {
    spec: FlattenSpec,
    failures: Failures,
    packer: RowBuf,
    rows_out: u64,
}

impl Flatten {
    /// The operator for one worker.
    pub fn new(spec: FlattenSpec, context: &Context) -> Self {
        Flatten { spec, failures: context.failures.clone(), packer: RowBuf::default(), rows_out: 0 }
    }

    /// What stands for an empty list, and the row of each element.
    fn expand(&mut self, row: Option<&Row>, diff: i64) -> (Option<Row>, Vec<Row>) {
        let Some(row) = row else { return (None, Vec::new()) };
        let elements = match row.get(self.spec.column) {
            Datum::List(elements) => elements,
            Datum::Null => Packed::new(&[]),
            other => {
                self.failures.record(
                    self.spec.site,
                    row.clone(),
                    Fault::wrong_type("flatten", "a list", other),
                    diff,
                );
                return (None, Vec::new());
            }
        };
        let kept: Datums<'_> = self.spec.keep.iter().map(|at| row.get(*at)).collect();
        let rows = (0..).zip(elements).map(|(index, element)| {
            self.packer.pack(kept.iter().copied().chain([Datum::Int(index), element]))
        });
        let rows = Vec::from_iter(rows);
        ((rows.is_empty() && self.spec.preserve_empty).then(|| self.packer.pack(kept)), rows)
    }
}

impl Operator for Flatten {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        let before = out.len();
        for edit in edits.drain(..) {
            let ((was_empty, old), (is_empty, new)) =
                (self.expand(edit.old.as_ref(), -1), self.expand(edit.new.as_ref(), 1));
            out.extend(Edit::between(was_empty, is_empty));
            let (longest, mut old, mut new) = (old.len().max(new.len()), old.into_iter(), new.into_iter());
            out.extend((0..longest).filter_map(|_| Edit::between(old.next(), new.next())));
        }
        self.rows_out += (out.len() - before) as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.spec.site].rows_out += self.rows_out;
    }
}
