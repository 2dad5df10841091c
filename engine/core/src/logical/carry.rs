//! Formulas that read the row before, as they are bound, and the window that evaluates them.

use tallyflow_operators::expr::{Arithmetic, Comparison, Expr, Function, Kind, Op, TimeOp, Zone};
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::window::{Carry, Source, WindowColumn, WindowFn};
use tallyflow_operators::value::{Datum, Interval};

use super::columns::{ColumnId, Columns};
use super::sheet::Cell;

pub(crate) struct Carried {
    /// Each comes after those that it reads in its own row.
    pub formulas: Vec<Cell>,
    /// The column that stands for whether a row is the first of its partition.
    pub is_first: ColumnId,
    /// Columns or formulas, each with the column that stands for its value in the row before.
    pub previous: Vec<(ColumnId, ColumnId)>,
    /// Whether the formulas' faults are to be reported. Those that the binder makes up may have none.
    pub can_fail: bool,
    forgets_after: Option<i64>,
}

impl Carried {
    pub fn new(columns: &mut Columns) -> Carried {
        let is_first = columns.add("is first", Kind::BOOL);
        Carried { formulas: Vec::new(), is_first, previous: Vec::new(), can_fail: true, forgets_after: None }
    }

    /// The value of a column or a formula in the row before.
    pub fn previous(&mut self, column: ColumnId, columns: &mut Columns) -> Expr {
        let known = self.previous.iter().find(|(of, _)| *of == column).map(|(_, stand_in)| *stand_in);
        Expr::Column(known.unwrap_or_else(|| {
            let stand_in = columns.add_like(column);
            self.previous.push((column, stand_in));
            stand_in
        }))
    }

    /// Formulas over rows in order of a time, and a test of whether a row is at most so many microseconds after the last.
    pub fn near(time: ColumnId, micros: i64, columns: &mut Columns) -> (Carried, Expr) {
        let mut carried = Carried { can_fail: false, forgets_after: Some(micros), ..Carried::new(columns) };
        let times = [Expr::Column(time), carried.previous(time, columns)];
        let instants = times.map(|time| Expr::apply(Function::Clock(Zone::default(), "gap".into()), [time]));
        let pause = Expr::call(Op::Arithmetic(vec![Arithmetic::Time(TimeOp::Subtract)]), instants);
        let most = Expr::literal(Datum::Interval(Interval::new(0, 0, micros)));
        (carried, Expr::call(Op::Compare(Comparison::LessOrEqual), [pause, most]))
    }

    /// The one formula that gives the start of each row's session, which a pause of more than `gap` ends.
    pub fn session(time: ColumnId, gap: i64, site: Site, columns: &mut Columns) -> Carried {
        let (mut carried, goes_on) = Carried::near(time, gap, columns);
        let start = columns.add_like(time);
        columns.traits[start].time = None;
        columns.traits[start].session_gap = Some(gap);
        let expr = Expr::call(Op::Case, [goes_on, carried.previous(start, columns), Expr::Column(time)]);
        carried.formulas.push(Cell { column: start, expr, site });
        carried
    }

    /// A window's columns: a tuple of the inputs, the list of all the formulas' values, and then each formula's own.
    pub fn into_columns(self, site: Site, columns: &mut Columns) -> Vec<WindowColumn> {
        // A column whose previous value is read must be carried too.
        let mut carried = Vec::from_iter(self.formulas.iter().map(|cell| (cell.column, cell.expr.clone())));
        let formula_at = |column: ColumnId| self.formulas.iter().position(|cell| cell.column == column);
        let plain = self.previous.iter().filter(|(of, _)| formula_at(*of).is_none());
        carried.extend(plain.map(|(of, _)| (*of, Expr::Column(*of))));

        let previous_of = |column: ColumnId| {
            self.previous.iter().find(|(_, stand_in)| *stand_in == column).map(|(of, _)| *of)
        };
        let is_input = |column: &ColumnId| {
            *column != self.is_first && previous_of(*column).is_none() && formula_at(*column).is_none()
        };
        let mut inputs = Vec::from_iter(carried.iter().flat_map(|(_, expr)| expr.columns()).filter(is_input));
        inputs.sort_unstable();
        inputs.dedup();
        let mut in_scope = |column: ColumnId| match (previous_of(column), formula_at(column)) {
            _ if column == self.is_first => Expr::Scalar(0),
            (Some(of), _) => {
                Expr::Scalar(1 + carried.iter().position(|(own, _)| *own == of).expect("it is carried"))
            }
            (None, Some(at)) => Expr::Column(inputs.len() + at),
            (None, None) => Expr::Column(inputs.binary_search(&column).expect("it is an input")),
        };
        let formulas = carried.iter().map(|(_, expr)| expr.substitute(&mut in_scope)).collect();
        let carry = Carry { inputs: inputs.len(), formulas, forgets_after: self.forgets_after };

        let [tuple, list] = ["inputs", "carried"].map(|label| columns.add(label, Kind::JSON));
        let inputs = Expr::apply(Function::Tuple, Vec::from_iter(inputs.into_iter().map(Expr::Column)));
        let mut all = vec![
            WindowColumn { slot: tuple, source: Source::Row(inputs), site },
            WindowColumn {
                slot: list,
                source: Source::Partition(WindowFn::Carried(carry), Some(tuple)),
                site,
            },
        ];
        let element = |at: usize| {
            Expr::apply(Function::Element, [Expr::Column(list), Expr::literal(Datum::Int(at as i64))])
        };
        for (at, cell) in self.formulas.iter().enumerate() {
            let mut value = element(at);
            if self.can_fail && cell.expr.can_fail(columns.known()) {
                let fault = element(carried.len() + at);
                let is_sound = Expr::apply(Function::IsNull, [fault.clone()]);
                value = Expr::call(Op::Case, [is_sound, value, Expr::apply(Function::Raise, [fault])]);
            }
            all.push(WindowColumn { slot: cell.column, source: Source::Row(value), site: cell.site });
        }
        all
    }
}
