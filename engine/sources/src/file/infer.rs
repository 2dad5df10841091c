//! How to read a column of text, inferred from all its cells.
//!
//! Each decimal mark and each order of dates is a candidate until a cell rules it out. If two are left that
//! disagree, the file's other columns settle it, and failing that the user must.

use tallyflow::{Type, Value};

use super::amount::{self, Amount, PERCENT};
use super::error::Problem;
use super::number::{self, Extent, Mark};
use super::options::Options;
use super::reading::{Numbers, Reading, Times, boolean, is_missing, time_in};
use super::target::Expectation;
use super::time::{self, Order, Time};

const ORDERS: [Order; 3] = [Order::Dmy, Order::Mdy, Order::Ymd];

/// Whether a cell could be a number, a time or a truth value, and so is unlikely to be a column's name.
pub(super) fn is_value(cell: &str) -> bool {
    let cell = cell.trim();
    boolean(cell).is_some()
        || is_number(cell)
        || ORDERS.iter().any(|order| time::read(cell, *order, true).is_some())
}

fn is_number(cell: &str) -> bool {
    [Mark::Point, Mark::Comma].into_iter().any(|mark| {
        number::short(cell, Some(mark)).is_some()
            || Amount::read(cell, mark).is_some_and(|amount| !amount.is_code)
    })
}

/// Whether a cell is not of a column's kind at all, in any spelling, as `Notes` is not in a column of numbers.
pub(super) fn is_foreign(cell: &str, ty: Type, expectation: Expectation, options: &Options) -> bool {
    let cell = cell.trim();
    let is_time = || ORDERS.iter().any(|order| time_in(cell, *order, expectation, options).is_some());
    let is_of_kind = match expectation.or_inferred(ty) {
        Type::Int | Type::Float | Type::Decimal(_) => amount::is_amount(cell),
        Type::Date | Type::Timestamp => is_time() || (expectation.has_epoch_unit && amount::is_amount(cell)),
        Type::Bool => boolean(cell).is_some(),
        _ => true,
    };
    !is_of_kind && !is_missing(cell)
}

/// What a column's cells so far allow.
pub(super) struct Evidence {
    expectation: Expectation,
    /// Whether it is a worksheet's column.
    is_of_worksheet: bool,
    /// Whether any of its cells is by its own type not text.
    has_typed_cells: bool,
    has_values: bool,
    is_boolean: bool,
    is_json: bool,
    /// The decimal marks that can read every cell, each with the extent of the numbers that it gives.
    marks: Vec<(Mark, Extent)>,
    unit: Option<&'static str>,
    /// The orders of dates that can read every cell, each with whether any cell has a time of day.
    orders: Vec<(Order, bool)>,
    /// The first cell on which the candidates were not all agreed, and its line.
    doubt: Option<(u64, String)>,
    /// By how many cells numbers and dates lead the rest.
    lead: i64,
    /// The first cell that is more than digits, and is no number or date or ruled out the last candidate.
    outlier: Option<(u64, String)>,
}

impl Evidence {
    pub fn new(expectation: Expectation, is_of_worksheet: bool, options: &Options) -> Evidence {
        let is_open = !expectation.is_declared && expectation.ty != Type::Text;
        let marks = [Mark::Point, Mark::Comma].into_iter().filter(|mark| {
            (is_open || expectation.is_number()) && options.decimal.is_none_or(|given| given == *mark)
        });
        let orders = ORDERS.into_iter().filter(|order| {
            (is_open || expectation.is_time()) && options.date_order.is_none_or(|given| given == *order)
        });
        Evidence {
            expectation,
            is_of_worksheet,
            has_typed_cells: false,
            has_values: false,
            is_boolean: is_open || expectation.ty == Type::Bool,
            is_json: expectation.ty == Type::Json,
            marks: marks.map(|mark| (mark, Extent::default())).collect(),
            unit: None,
            orders: orders.map(|order| (order, false)).collect(),
            doubt: None,
            lead: 0,
            outlier: None,
        }
    }

    /// Takes a cell into account. One that `is_typed` is a worksheet's own number, date or truth value.
    pub fn observe(&mut self, cell: &str, is_typed: bool, line: u64, options: &Options) {
        let cell = cell.trim();
        if is_missing(cell) || self.expectation.ty == Type::Text {
            return;
        }
        let is_declared = self.expectation.is_declared;
        self.has_typed_cells |= is_typed;
        self.is_json = self.is_json && (is_declared || Value::from_json(cell).is_ok());

        let had_candidates = self.has_candidates();
        if had_candidates {
            self.narrow(cell, is_typed, line, options);
        }
        if is_declared {
            return;
        }
        // Trying every spelling of a date would be slow in a column of prose.
        let is_value =
            is_number(cell) || (cell.starts_with(|first: char| first.is_ascii_digit()) && is_value(cell));
        let is_value = is_value || !self.orders.is_empty();
        self.lead += if is_value { 1 } else { -1 };
        let is_outlier = !is_value || (had_candidates && !self.has_candidates());
        if is_outlier && self.outlier.is_none() && !cell.bytes().all(|byte| byte.is_ascii_digit()) {
            self.outlier = Some((line, cell.into()));
        }
    }

    fn has_candidates(&self) -> bool {
        self.is_boolean || !self.marks.is_empty() || !self.orders.is_empty()
    }

    /// Rules out the candidates that cannot read a cell.
    fn narrow(&mut self, cell: &str, is_typed: bool, line: u64, options: &Options) {
        let expectation = self.expectation;
        // What each remaining candidate makes of the cell, in the order of `marks` and of `orders`.
        let amounts = [0, 1].map(|at| {
            let (mark, _) = self.marks.get(at)?;
            let amount = Amount::read(cell, if is_typed { Mark::Point } else { *mark })?;
            let has_another_unit = amount.unit.zip(self.unit).is_some_and(|(unit, earlier)| unit != earlier);
            let fits = !has_another_unit && (expectation.is_declared || !amount.is_code);
            fits.then_some(amount)
        });
        let times = [0, 1, 2].map(|at| {
            let (order, _) = self.orders.get(at)?;
            time_in(cell, *order, expectation, options)
        });
        // A declared column is left to take or refuse what is no number and no time in any spelling.
        if expectation.is_declared && amounts.iter().all(Option::is_none) && times.iter().all(Option::is_none)
        {
            self.has_values |= self.is_boolean;
            return;
        }
        self.has_values = true;
        self.is_boolean &= boolean(cell).is_some();

        let marks_differ = self.marks.len() > 1 && amounts[0] != amounts[1];
        let orders_differ =
            (self.orders.len() > 1 && times[0] != times[1]) || (times[2].is_some() && times[2] != times[0]);
        if (marks_differ || orders_differ) && self.doubt.is_none() {
            self.doubt = Some((line, cell.into()));
        }

        // From the last, so that taking one out does not move those that are still to come.
        for at in (0..self.marks.len()).rev() {
            if let Some(amount) = &amounts[at] {
                self.marks[at].1.observe(&amount.number);
                self.unit = self.unit.or(amount.unit);
            } else {
                self.marks.remove(at);
            }
        }
        for at in (0..self.orders.len()).rev() {
            if let Some(time) = times[at] {
                self.orders[at].1 |= !matches!(time, Time::Date(_));
            } else {
                self.orders.remove(at);
            }
        }
    }

    /// Whether a worksheet has only text in it, which stays text unless the dataset says otherwise.
    fn is_stored_as_text(&self) -> bool {
        self.is_of_worksheet && !self.has_typed_cells && self.expectation.ty == Type::Any
    }

    /// A type of the kind that its cells have so far, or [`Type::Any`] if it has none.
    pub fn kind(&self) -> Type {
        match self {
            _ if !self.has_values => Type::Any,
            _ if self.is_stored_as_text() => Type::Text,
            _ if self.is_boolean => Type::Bool,
            _ if !self.orders.is_empty() => Type::Timestamp,
            _ if !self.marks.is_empty() => Type::Float,
            _ => Type::Text,
        }
    }

    /// What the user should know about how the column is read, with a line if there is one to show.
    pub fn warning(&self, name: &str, reading: Reading) -> Option<(Option<u64>, String)> {
        if self.expectation.is_declared || self.expectation.ty == Type::Text {
            return None;
        }
        let (line, remark) = match (reading, &self.outlier) {
            (Reading::Mixed, Some((line, cell))) => (
                Some(*line),
                format!("has cells of several types, such as `{cell:.40}`, and each keeps its own"),
            ),
            (Reading::Mixed, None) => (None, "has cells of several types, and each keeps its own".into()),
            (Reading::Text, _) if self.is_stored_as_text() && self.has_candidates() && self.has_values => {
                (None, "looks like numbers or dates, but its cells are text and stay so".into())
            }
            (Reading::Text, Some((line, cell))) if self.lead > 0 => {
                (Some(*line), format!("is mostly numbers or dates, but is text because of `{cell:.40}`"))
            }
            (Reading::Number(Numbers { ty: Type::Float, may_round: true, .. }), _)
                if self.expectation.ty != Type::Float =>
            {
                let remark = "has more digits than a decimal holds, and is rounded to floats; to keep them, declare it `text`";
                return Some((None, format!("column `{name}` {remark}")));
            }
            _ => return None,
        };
        Some((line, format!("column `{name}` {remark}; declare its type to settle it")))
    }

    /// The decimal mark that this column alone has proved, if it has.
    fn proved_mark(&self) -> Option<Mark> {
        let [(mark, _)] = self.marks[..] else { return None };
        // A worksheet's text `1.10` is likely a code, and so says nothing of its numbers.
        let may_be_code = self.is_stored_as_text() && mark == Mark::Point;
        (self.doubt.is_some() && !may_be_code).then_some(mark)
    }

    fn proved_order(&self) -> Option<Order> {
        let [(order, _)] = self.orders[..] else { return None };
        self.doubt.is_some().then_some(order)
    }

    /// How to read the column, given what the whole file has shown.
    pub fn reading(&self, name: &str, conventions: &Conventions) -> Result<Reading, Problem> {
        let reading = match self {
            _ if self.expectation.ty == Type::Text => Some(Reading::Text),
            _ if self.is_json => Some(Reading::Json),
            _ if !self.has_values => Some(Reading::Blank),
            _ if self.is_stored_as_text() => Some(Reading::Text),
            _ if self.is_boolean => Some(Reading::Bool),
            _ if !self.orders.is_empty() => Some(Reading::Time(self.times(name, conventions)?)),
            _ if !self.marks.is_empty() => self.numbers(name, conventions)?.map(Reading::Number),
            _ => None,
        };
        Ok(match reading {
            Some(reading) => reading,
            None if self.expectation.is_declared => Reading::AsWritten,
            None if self.has_typed_cells => Reading::Mixed,
            None => Reading::Text,
        })
    }

    /// Works out how to read a column of numbers. It returns `None` if no type holds them all.
    fn numbers(&self, name: &str, conventions: &Conventions) -> Result<Option<Numbers>, Problem> {
        let (mark, extent) = match (&self.marks[..], &self.doubt) {
            ([(mark, extent)], _) => (Some(*mark), *extent),
            (marks, None) => (None, marks[0].1),
            (marks, Some((_, cell))) => {
                let suggests_point = match self.unit {
                    None | Some(PERCENT) => !cell.contains(','),
                    // Money seldom has three places, and `$15.000` is how pesos are written.
                    Some(currency) => amount::goes_with_point(currency) && cell.contains(','),
                };
                let mark = if suggests_point && !conventions.suggests_comma {
                    Some(Mark::Point)
                } else {
                    conventions.mark
                };
                let Some((mark, extent)) = marks.iter().find(|(candidate, _)| Some(*candidate) == mark)
                else {
                    let remark =
                        "could have decimals or thousands; set the option `decimal` to `point` or `comma`";
                    return Err(self.ambiguous(name, remark));
                };
                (Some(*mark), *extent)
            }
        };
        let is_float_wanted = self.expectation.ty == Type::Float;
        Ok(extent.ty(is_float_wanted).map(|ty| Numbers {
            ty,
            mark,
            unit: self.unit,
            takes_codes: self.expectation.is_declared,
            takes_exponents: ty == Type::Float || extent.has_exponent,
            may_round: is_float_wanted || extent.has_long_fraction,
        }))
    }

    fn times(&self, name: &str, conventions: &Conventions) -> Result<Times, Problem> {
        let order = match (&self.orders[..], &self.doubt) {
            ([(order, _)], _) => Some(*order),
            (_, None) => None,
            (orders, Some(_)) => {
                let Some((order, _)) =
                    orders.iter().find(|(candidate, _)| Some(*candidate) == conventions.order)
                else {
                    let remark =
                        "could be more than one date; set the option `dateOrder` to `dmy`, `mdy` or `ymd`";
                    return Err(self.ambiguous(name, remark));
                };
                Some(*order)
            }
        };
        let has_clock = self.orders[0].1 || self.expectation.ty == Type::Timestamp;
        Ok(Times {
            ty: if has_clock { Type::Timestamp } else { Type::Date },
            order,
            expectation: self.expectation,
        })
    }

    fn ambiguous(&self, name: &str, remark: &str) -> Problem {
        let (line, cell) = self.doubt.clone().unwrap_or_default();
        Problem::new(line, format_args!("column `{name}`: `{cell}` {remark}, or declare the column `text`"))
    }
}

/// How a file writes numbers and dates, as far as its columns have proved that and agree.
#[derive(Default)]
pub(super) struct Conventions {
    mark: Option<Mark>,
    order: Option<Order>,
    /// Whether anything points to decimal commas, which makes `1.234` doubtful.
    suggests_comma: bool,
}

impl Conventions {
    /// Gathers what the columns have proved. Semicolons between cells suggest that commas are decimal marks.
    pub fn of(columns: &[Evidence], has_semicolons: bool) -> Conventions {
        let marks = || columns.iter().filter_map(Evidence::proved_mark);
        Conventions {
            mark: agreed(marks()),
            order: agreed(columns.iter().filter_map(Evidence::proved_order)),
            suggests_comma: has_semicolons || marks().any(|mark| mark == Mark::Comma),
        }
    }
}

/// The one thing that some columns have proved, unless they disagree.
fn agreed<T: PartialEq>(mut proved: impl Iterator<Item = T>) -> Option<T> {
    let first = proved.next()?;
    proved.all(|other| other == first).then_some(first)
}
