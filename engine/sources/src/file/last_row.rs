//! Notices a last row whose figures are the sums of the rows above, whatever it is called.

use tallyflow::{Type, Value};

use super::column::Column;

/// Running sums that cost one addition for each number, since they are kept for every table.
pub(super) struct LastRow {
    columns: Vec<Sum>,
    rows: usize,
    line: u64,
}

/// A column of numbers or times. Decimals are counted in their units, as they all have one scale.
struct Sum {
    at: usize,
    above: f64,
    /// How many of the numbers above are not zero.
    terms: usize,
    last: Option<f64>,
}

impl LastRow {
    pub fn new(columns: &[Column]) -> LastRow {
        let has_place_for_label = columns.iter().any(Column::takes_any_text);
        let is_watched = |at: &usize| {
            let ty = columns[*at].reading.ty();
            has_place_for_label
                && matches!(ty, Type::Int | Type::Decimal(_) | Type::Float | Type::Date | Type::Timestamp)
        };
        let sums =
            (0..columns.len()).filter(is_watched).map(|at| Sum { at, above: 0.0, terms: 0, last: None });
        LastRow { columns: sums.collect(), rows: 0, line: 0 }
    }

    #[inline]
    pub fn observe(&mut self, line: u64, values: &[Option<Value>]) {
        self.rows += 1;
        self.line = line;
        for sum in &mut self.columns {
            let number = sum.last.unwrap_or(0.0);
            sum.above += number;
            sum.terms += usize::from(number != 0.0);
            sum.last = match &values[sum.at] {
                Some(Value::Null) => None,
                Some(Value::Int(int)) => Some(*int as f64),
                Some(Value::Decimal(decimal)) => Some(decimal.units() as i64 as f64),
                Some(Value::Float(float)) => Some(*float),
                // A row that has a date is no total, and this equals no sum.
                _ => Some(f64::NAN),
            };
        }
    }

    /// Returns the last row's line, if each of its figures is the sum of its column.
    pub fn line_if_total(&self) -> Option<u64> {
        let mut is_sum_of_several = false;
        for sum in &self.columns {
            let Some(last) = sum.last else { continue };
            let is_sum = (last - sum.above).abs() <= last.abs() * 1e-12;
            // Rows that are numbered 1, 2 and 3 add up by chance.
            let is_row_number = self.rows == 3 && last == 3.0;
            if !is_sum || is_row_number {
                return None;
            }
            is_sum_of_several |= sum.terms > 1 && last != 0.0;
        }
        is_sum_of_several.then_some(self.line)
    }
}
