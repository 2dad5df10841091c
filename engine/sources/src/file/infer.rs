//! How to read a column of text, inferred from all its cells.
//!
//! Each decimal mark and each order of dates is a candidate until a cell rules it out. If two are left that
//! disagree, the file's other columns settle it, and failing that the user must.

use tallyflow::{Date, Type, Value};

use super::error::Problem;
use super::number::{self, Extent, Mark};
use super::options::Options;
use super::time::{self, Order};

/// How a column's cells become values. With no mark or no order, it takes only cells that need none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reading {
    /// No cell has had a value.
    Blank,
    Text,
    Bool,
    Number(Type, Option<Mark>),
    /// The flag is whether the order was guessed.
    Time(Type, Option<Order>, bool),
}

/// Whether a cell of a column that is not text says that it has no value.
pub(super) fn is_missing(cell: &str) -> bool {
    cell.is_empty()
        || ["NA", "N/A", "#N/A", "NaN", "null"].iter().any(|marker| cell.eq_ignore_ascii_case(marker))
}

/// Whether a cell could be a number or a time, and so is unlikely to be a column's name.
pub(super) fn is_value(cell: &str) -> bool {
    let mut evidence = Evidence::new(Type::Any, &Options::default());
    evidence.see(cell, 0);
    !is_missing(cell) && (evidence.is_boolean || !evidence.marks.is_empty() || !evidence.orders.is_empty())
}

fn boolean(cell: &str) -> Option<bool> {
    [false, true].into_iter().find(|truth| cell.eq_ignore_ascii_case(if *truth { "true" } else { "false" }))
}

fn plain(cell: &str, mark: Mark) -> Option<std::borrow::Cow<'_, str>> {
    match cell {
        "Infinity" | "inf" | "Inf" => Some("Infinity".into()),
        "-Infinity" | "-inf" | "-Inf" => Some("-Infinity".into()),
        _ => number::plain(cell, mark),
    }
}

impl Reading {
    pub fn ty(self) -> Type {
        match self {
            Reading::Blank => Type::Any,
            Reading::Text => Type::Text,
            Reading::Bool => Type::Bool,
            Reading::Number(ty, _) | Reading::Time(ty, ..) => ty,
        }
    }

    /// Sets the value of a short number or an ISO date, and returns whether it did. Returning it would cost a copy.
    #[inline(always)]
    pub fn read_usual(self, cell: &str, value: &mut Option<Value>) -> bool {
        match self {
            Reading::Number(Type::Int, mark) if let Some((units, 0)) = number::short(cell, mark) => {
                *value = Some(Value::Int(units))
            }
            Reading::Number(Type::Decimal(scale), mark)
                if let Some(decimal) = number::short_decimal(cell, mark, scale) =>
            {
                *value = Some(Value::Decimal(decimal));
            }
            Reading::Number(Type::Float, Some(Mark::Point)) if let Some(float) = number::fraction(cell) => {
                *value = Some(Value::Float(float))
            }
            Reading::Time(Type::Date, ..) if let Some(date) = Date::parse(cell) => {
                *value = Some(Value::Date(date))
            }
            _ => return false,
        }
        true
    }

    /// The value of a cell that is not text, unless the column would have been read otherwise for having it.
    pub fn value(self, cell: &str) -> Option<Value> {
        match self {
            Reading::Blank | Reading::Text => None,
            Reading::Bool => boolean(cell).map(Value::Bool),
            Reading::Number(ty, mark) => {
                let number = plain(cell, mark.unwrap_or(Mark::Point))?;
                (mark.is_some() || plain(cell, Mark::Comma)? == number).then(|| number::value(&number, ty))?
            }
            Reading::Time(ty, order, is_guessed) => {
                let time = time::iso(cell).or_else(|| {
                    let time = time::read(cell, order.unwrap_or(Order::Dmy), is_guessed)?;
                    (order.is_some() || time::read(cell, Order::Mdy, true)? == time).then_some(time)
                });
                match (time?, ty) {
                    (Value::Date(date), Type::Timestamp) => Some(Value::Timestamp(date.midnight())),
                    (Value::Timestamp(_), Type::Date) => None,
                    (time, _) => Some(time),
                }
            }
        }
    }
}

/// What a column's cells so far allow.
pub(super) struct Evidence {
    declared: Type,
    has_values: bool,
    is_boolean: bool,
    marks: Vec<(Mark, Extent)>,
    /// Each with whether any cell has a time of day.
    orders: Vec<(Order, bool)>,
    is_guessed: bool,
    /// The first cell on which the candidates were not all agreed, and its line.
    doubt: Option<(u64, String)>,
    /// By how many cells numbers and ISO dates lead the rest, and the first of the rest that is more than digits.
    lead: i64,
    stray: Option<(u64, String)>,
}

impl Evidence {
    pub fn new(declared: Type, options: &Options) -> Evidence {
        let is_open = declared == Type::Any;
        let marks = [Mark::Point, Mark::Comma].into_iter().filter(|mark| {
            (is_open || matches!(declared, Type::Int | Type::Float | Type::Decimal(_)))
                && options.decimal.is_none_or(|given| given == *mark)
        });
        let orders = [Order::Dmy, Order::Mdy, Order::Ymd].into_iter().filter(|order| {
            (is_open || matches!(declared, Type::Date | Type::Timestamp))
                && options.date_order.is_none_or(|given| given == *order)
        });
        Evidence {
            declared,
            has_values: false,
            is_boolean: is_open || declared == Type::Bool,
            marks: marks.map(|mark| (mark, Extent::default())).collect(),
            orders: orders.map(|order| (order, false)).collect(),
            is_guessed: options.date_order.is_none(),
            doubt: None,
            lead: 0,
            stray: None,
        }
    }

    pub fn see(&mut self, cell: &str, line: u64) {
        let cell = cell.trim();
        if is_missing(cell) {
            return;
        }
        let is_number =
            |mark| number::short(cell, Some(mark)).is_some() || number::plain(cell, mark).is_some();
        let is_typed = is_number(Mark::Point) || is_number(Mark::Comma) || time::iso(cell).is_some();
        self.lead += if is_typed { 1 } else { -1 };
        if !is_typed && self.stray.is_none() && !cell.bytes().all(|byte| byte.is_ascii_digit()) {
            self.stray = Some((line, cell.into()));
        }
        if self.marks.is_empty() && self.orders.is_empty() && !self.is_boolean {
            return;
        }
        let numbers = [0, 1].map(|at| plain(cell, self.marks.get(at)?.0));
        let times = [0, 1, 2].map(|at| time::read(cell, self.orders.get(at)?.0, self.is_guessed));
        // A declared column is left to take or refuse what is no number and no time in any spelling.
        if self.declared != Type::Any
            && numbers.iter().all(Option::is_none)
            && times.iter().all(Option::is_none)
        {
            self.has_values |= self.is_boolean;
            return;
        }
        (self.has_values, self.is_boolean) = (true, self.is_boolean && boolean(cell).is_some());
        let differ = (self.marks.len() > 1 && numbers[0] != numbers[1])
            || times.iter().take(self.orders.len()).any(|time| *time != times[0] && time.is_some())
            || (self.orders.len() > 1 && times[0] != times[1]);
        if differ && self.doubt.is_none() {
            self.doubt = Some((line, cell.into()));
        }
        let (mut numbers, mut times) = (numbers.into_iter(), times.into_iter());
        self.marks
            .retain_mut(|(_, extent)| numbers.next().flatten().map(|number| extent.see(&number)).is_some());
        self.orders.retain_mut(|(_, has_clock)| {
            times.next().flatten().map(|time| *has_clock |= matches!(time, Value::Timestamp(_))).is_some()
        });
    }

    /// A cell that makes text of a column that is mostly numbers or dates.
    pub fn spoiler(&self) -> Option<&(u64, String)> {
        let is_text = self.declared == Type::Any && self.marks.is_empty() && self.orders.is_empty();
        self.stray.as_ref().filter(|_| is_text && self.lead > 0)
    }

    /// The candidates that this column alone has proved.
    fn mark(&self) -> Option<Mark> {
        if let [(mark, _)] = self.marks[..] { self.doubt.as_ref().and(Some(mark)) } else { None }
    }

    fn order(&self) -> Option<Order> {
        if let [(order, _)] = self.orders[..] { self.doubt.as_ref().and(Some(order)) } else { None }
    }
}

/// The one thing that some columns have proved, unless they disagree.
fn agreed<T: PartialEq>(mut proved: impl Iterator<Item = T>) -> Option<T> {
    proved.next().filter(|first| proved.all(|other| other == *first))
}

/// How to read each column. Cells are split by semicolons where commas are decimal, so that makes `1.234` doubtful.
pub(super) fn settle(
    columns: &[Evidence],
    names: &[String],
    has_semicolons: bool,
) -> Result<Vec<Reading>, Problem> {
    let proved_marks = || columns.iter().filter_map(Evidence::mark);
    let (file_mark, file_order) =
        (agreed(proved_marks()), agreed(columns.iter().filter_map(Evidence::order)));
    let readings = columns.iter().zip(names).map(|(column, name)| {
        let ambiguous = |what: &str| {
            let (line, cell) = column.doubt.clone().unwrap_or_default();
            Problem::new(line, format_args!("column `{name}`: `{cell}` {what}, or declare the column text"))
        };
        Ok(match (&column.marks[..], &column.orders[..]) {
            _ if matches!(column.declared, Type::Text | Type::Json) => Reading::Text,
            _ if !column.has_values => Reading::Blank,
            _ if column.is_boolean => Reading::Bool,
            (marks @ [(first, extent), ..], _) => {
                let (mark, extent) = match &column.doubt {
                    _ if marks.len() == 1 => (Some(*first), extent),
                    None => (None, extent),
                    Some((_, cell)) => {
                        let is_clean = !cell.contains(',') && !has_semicolons;
                        let mark = match is_clean {
                            true => proved_marks().all(|mark| mark == Mark::Point).then_some(Mark::Point),
                            false => file_mark,
                        };
                        let (mark, extent) = marks.iter().find(|(known, _)| Some(*known) == mark).ok_or_else(|| {
                            ambiguous("could have decimals or thousands; set the option `decimal` to `point` or `comma`")
                        })?;
                        (Some(*mark), extent)
                    }
                };
                extent.ty().map_or(Reading::Text, |ty| Reading::Number(ty, mark))
            }
            (_, orders @ [(first, has_clock), ..]) => {
                let order = match &column.doubt {
                    _ if orders.len() == 1 => Some(*first),
                    None => None,
                    Some(_) => Some(file_order.filter(|order| orders.iter().any(|(known, _)| known == order)).ok_or_else(|| {
                        ambiguous("could be more than one date; set the option `dateOrder` to `dmy`, `mdy` or `ymd`")
                    })?),
                };
                Reading::Time(if *has_clock { Type::Timestamp } else { Type::Date }, order, column.is_guessed)
            }
            _ => Reading::Text,
        })
    });
    readings.collect()
}
