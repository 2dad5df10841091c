//! Gives each operation the meaning that it has in SQL, and each constant text the type that its place asks for.

use tallyflow_operators::expr::{Arithmetic, Comparison, Expr, Function, Kind, Kinds, Op};
use tallyflow_operators::ops::reduce::AggregateFn;
use tallyflow_operators::value::{Datum, Type, convert};

use super::binder::Binder;
use super::exprs::{built_in, is_constant, text_of, truth};
use crate::data::{Code, Error, Result};
use crate::front::expression::type_operation;
use crate::logical::{ColumnId, SqlType, family, never_equal, spelt};

/// A longer constant is made again in each row, and not kept in the plan.
const LARGEST_FOLDED: usize = 64 << 10;

impl Binder<'_> {
    pub fn typed(&mut self, mut op: Op, mut operands: Vec<Expr>) -> Result<Expr> {
        use Function::*;
        match &op {
            Op::Compare(_) | Op::Between | Op::In | Op::Apply(IsDistinct | NullIf) => {
                self.make_comparable(&mut operands, 1..)?;
            }
            Op::Switch => {
                let last = operands.len() - 1;
                self.make_comparable(&mut operands, (1..last).step_by(2))?;
                self.unify(operands[1..].chunks_mut(2).filter_map(<[Expr]>::last_mut).collect())?;
            }
            Op::Case => self.unify(operands.chunks_mut(2).filter_map(<[Expr]>::last_mut).collect())?,
            Op::Coalesce | Op::Apply(Least | Greatest) => self.unify(operands.iter_mut().collect())?,
            Op::Apply(Native(function)) if function.name() == "array" => {
                self.unify(operands.iter_mut().collect())?
            }
            Op::Apply(Native(function)) if ARRAY_FUNCTIONS.contains(&function.name()) => {
                self.read_as_array(&mut operands[0], Kind::ANY)?;
            }
            Op::Apply(Native(function)) if ["array_overlap", "jsonb_contains"].contains(&function.name()) => {
                let [left, right] = &mut operands[..] else { unreachable!("each takes two") };
                self.coerce(left, right)?;
                self.coerce(right, left)?;
            }
            Op::Apply(Native(function))
                if function.name().starts_with("jsonb_extract_path")
                    && text_of(&operands[0]).is_none()
                    && self.kind(&operands[0]) == Kind::TEXT =>
            {
                return Err(Error::new(
                    Code::WrongType,
                    "this is text, and not JSON; put `::jsonb` after it",
                ));
            }
            Op::Apply(Any(comparison)) => return self.any_of_list(*comparison, operands),
            Op::Apply(Append) => op = self.concatenation(&mut operands)?,
            Op::Arithmetic(operators) => op = self.arithmetic(operators[0], &mut operands)?,
            _ => {}
        }
        type_operation(&mut op, &mut operands, &self.columns);
        if matches!(op, Op::Compare(_)) && operands.contains(&Expr::null()) {
            return Ok(Expr::null());
        }
        self.require_possible(&op, &operands)?;
        Ok(self.folded(Expr::Call(op, operands)))
    }

    /// Refuses an operation that no values of its operands' types could satisfy.
    pub fn require_possible(&self, op: &Op, operands: &[Expr]) -> Result<()> {
        // The operands themselves have been checked, and a long run of them need not be again.
        let mut kinds = Vec::new();
        let mut stand_in = |operand: &Expr| {
            kinds.push(operand.kind(self.columns.known()));
            if operand.as_literal().is_some() { operand.clone() } else { Expr::Column(kinds.len() - 1) }
        };
        let call = Expr::call(op.clone(), Vec::from_iter(operands.iter().map(&mut stand_in)));
        match call.certain_fault(Kinds { columns: &kinds, scalars: &[] }) {
            Some(fault) => {
                // The fault is about values that were made up to try it.
                let name = fault.message().split('`').nth(1).unwrap_or("this");
                let given =
                    Vec::from_iter(operands.iter().map(|operand| self.describe(operand))).join(" and ");
                Err(Error::new(
                    Code::WrongType,
                    format!("`{name}` cannot take {}", given.trim_end_matches(',')),
                ))
            }
            None => Ok(()),
        }
    }

    /// The value of a constant, unless that would say less of its type than the expression does.
    pub fn folded(&self, expr: Expr) -> Expr {
        if !is_constant(&expr) || expr.calls_host() {
            return expr;
        }
        let Ok(value) = expr.folded(LARGEST_FOLDED) else { return expr };
        let says_as_much = match self.kind(&value) {
            Kind::Null => matches!(self.kind(&expr), Kind::Null | Kind::BOOL),
            Kind::TEXT => self.kind(&expr) == Kind::TEXT,
            _ => self.columns.sql_type(&expr).is_none_or(|ty| Some(ty) == self.columns.sql_type(&value)),
        };
        if says_as_much { value } else { expr }
    }

    /// If a value is constant text, gives it the type of another.
    pub fn coerce(&mut self, value: &mut Expr, other: &Expr) -> Result<()> {
        let Some(text) = text_of(value) else { return Ok(()) };
        // An inferred type takes text as a write does, and leaves the rest as it is.
        if matches!(other, Expr::Column(column) if self.columns.traits[*column].usual.is_some()) {
            *value = self.columns.typed_like(text, other).map_or(value.clone(), Expr::literal);
            return Ok(());
        }
        match (self.columns.sql_type(other), self.kind(other)) {
            (Some(SqlType::Array(kind)), _) => self.read_as_array(value, kind)?,
            (Some(SqlType::Jsonb), _) | (_, Kind::JSON) => {
                *value = built_in("::jsonb", [value.clone()]).folded(LARGEST_FOLDED).unwrap_or(value.clone());
            }
            (_, kind) => *value = self.read_as(text, kind)?,
        }
        Ok(())
    }

    /// The constant of some kind that a text spells.
    pub fn read_as(&self, text: &str, kind: Kind) -> Result<Expr> {
        let value = Expr::literal(Datum::Text(text));
        let read = match kind {
            Kind::Null | Kind::ANY | Kind::TEXT => return Ok(value),
            Kind::FLOAT | Kind::BOOL | Kind::INTERVAL | Kind::JSON | Kind::TIMESTAMP => {
                Expr::apply(Function::Cast(kind.type_of()), [value]).folded(LARGEST_FOLDED).ok()
            }
            Kind::DATE => convert::in_family(text.trim(), Type::Date).map(Expr::literal),
            _ => convert::in_family(text.trim(), Type::Int).map(Expr::literal),
        };
        read.ok_or_else(|| {
            Error::new(Code::WrongType, format!("'{text:.60}' cannot be read as {}", spelt(kind)))
        })
    }

    /// Readies the first operand to be compared with each of some others.
    fn make_comparable(&mut self, operands: &mut [Expr], others: impl Iterator<Item = usize>) -> Result<()> {
        let count = operands.len();
        for at in others.take_while(|at| *at < count) {
            let [subject, other] = operands.get_disjoint_mut([0, at]).expect("they are two operands");
            self.coerce(other, subject)?;
            self.coerce(subject, other)?;
            let kinds = [self.kind(subject), self.kind(other)];
            // ISO text is read as a time wherever one is needed.
            let may_be_iso =
                kinds.contains(&Kind::TEXT) && kinds.map(family).contains(&Some(Type::Timestamp));
            if never_equal(kinds[0], kinds[1]) && !may_be_iso {
                let [left, right] = [&*subject, other].map(|side| self.describe(side));
                let message = format!("{left} cannot be compared with {right}; `cast` one of them first");
                return Err(Error::new(Code::WrongType, message));
            }
        }
        Ok(())
    }

    fn describe(&self, value: &Expr) -> String {
        let ty = spelt(self.kind(value));
        match value {
            Expr::Column(column) => format!("`{}`, which is {ty},", self.columns.labels[*column]),
            _ => ty,
        }
    }

    /// Gives the values that one column or one `case` may have the type that suits them all.
    pub fn unify(&mut self, mut values: Vec<&mut Expr>) -> Result<()> {
        let has_type = |value: &&&mut Expr| text_of(value).is_none() && self.kind(value) != Kind::Null;
        let Some(model) = values.iter().find(has_type).map(|value| Expr::clone(value)) else { return Ok(()) };
        for value in &mut values {
            self.coerce(value, &model)?;
            if never_equal(self.kind(value), self.kind(&model)) {
                let [first, second] = [&model, &**value].map(|side| self.describe(side));
                let message =
                    format!("{first} and {second} have no type in common; `cast` one of them first");
                return Err(Error::new(Code::WrongType, message));
            }
        }
        let widest = [Kind::FLOAT, Kind::TIMESTAMP];
        let widest = widest.into_iter().find(|kind| values.iter().any(|value| self.kind(value) == *kind));
        let Some(widest) = widest else { return Ok(()) };
        for value in values {
            if ![widest, Kind::Null, Kind::ANY].contains(&self.kind(value)) {
                *value = self.folded(Expr::apply(Function::Cast(widest.type_of()), [value.clone()]));
            }
        }
        Ok(())
    }

    fn arithmetic(&mut self, operator: Arithmetic, operands: &mut [Expr]) -> Result<Op> {
        let [left, right] = operands else { unreachable!("an operator is typed before it joins a run") };
        let is_json = self.kind(left) == Kind::JSON || self.columns.sql_type(left) == Some(SqlType::Jsonb);
        if operator == Arithmetic::Subtract && is_json {
            return Ok(Op::built_in("jsonb_delete"));
        }
        self.coerce_term(right, left, operator)?;
        self.coerce_term(left, right, operator)?;

        let kinds = [self.kind(left), self.kind(right)];
        let has_times = kinds.iter().any(|kind| [Kind::DATE, Kind::TIMESTAMP, Kind::INTERVAL].contains(kind));
        let is_numeric =
            [left, right].iter().any(|side| self.columns.sql_type(side) == Some(SqlType::Numeric));
        // A quotient has all the places that fit, and gives some up to make room for more digits.
        let may_be_long = is_numeric
            && kinds.iter().any(|kind| matches!(kind, Kind::Number | Kind::Of(Type::Decimal(16..))));
        Ok(Op::Arithmetic(vec![match operator {
            _ if has_times => operator,
            Arithmetic::Divide if is_numeric || kinds.contains(&Kind::FLOAT) => Arithmetic::DecimalQuotient,
            Arithmetic::Divide => Arithmetic::Quotient,
            Arithmetic::Add if may_be_long => Arithmetic::AddToFit,
            Arithmetic::Subtract if may_be_long => Arithmetic::SubtractToFit,
            Arithmetic::Multiply if may_be_long => Arithmetic::MultiplyToFit,
            _ => operator,
        }]))
    }

    fn coerce_term(&mut self, term: &mut Expr, other: &Expr, operator: Arithmetic) -> Result<()> {
        let Some(text) = text_of(term) else { return Ok(()) };
        *term = match (self.kind(other), operator) {
            (Kind::INTERVAL, Arithmetic::Multiply | Arithmetic::Divide) => {
                self.read_as(text, Kind::Number)?
            }
            (kind @ (Kind::DATE | Kind::TIMESTAMP | Kind::INTERVAL), _) => {
                self.read_as(text, kind).or_else(|_| self.read_as(text, Kind::INTERVAL))?
            }
            (kind, _) => self.read_as(text, kind)?,
        };
        Ok(())
    }

    /// What `||` is: that of arrays, of JSON, or of text.
    fn concatenation(&mut self, operands: &mut [Expr]) -> Result<Op> {
        let [left, right] = operands else { unreachable!("an operator is typed before it joins a run") };
        let is_array = |side: &Expr| matches!(self.columns.sql_type(side), Some(SqlType::Array(_)));
        let is_json = |side: &Expr| {
            self.kind(side) == Kind::JSON || self.columns.sql_type(side) == Some(SqlType::Jsonb)
        };
        let is_list = |side: &Expr| is_json(side) || text_of(side).is_some_and(|text| text.starts_with('{'));
        let name = match (is_array(left), is_array(right)) {
            (true, _) if !is_list(right) => return Ok(Op::built_in("array_append")),
            (_, true) if !is_list(left) => return Ok(Op::built_in("array_prepend")),
            (true, _) | (_, true) => "array_cat",
            _ if [&*left, right].iter().all(|side| is_json(side) || text_of(side).is_some())
                && (is_json(left) || is_json(right)) =>
            {
                "jsonb_concat"
            }
            _ => {
                for side in operands.iter_mut().filter(|side| side.kind(self.columns.known()) != Kind::TEXT) {
                    *side = self.folded(built_in("::text", [side.clone()]));
                }
                return Ok(Op::Apply(Function::Append));
            }
        };
        self.coerce(left, right)?;
        self.coerce(right, left)?;
        Ok(Op::built_in(name))
    }

    /// `x = any(list)`. With a constant list it is `in`, which plans can make more of.
    fn any_of_list(&mut self, comparison: Comparison, mut operands: Vec<Expr>) -> Result<Expr> {
        let kind = self.kind(&operands[0]);
        self.read_as_array(&mut operands[1], kind)?;
        let constant =
            is_constant(&operands[1]).then(|| self.value_of(&operands[1], "a list")).transpose()?;
        let Some((Comparison::Equal, Datum::List(items))) =
            constant.as_ref().map(|list| (comparison, list.get(0)))
        else {
            return Ok(Expr::apply(Function::Any(comparison), operands));
        };
        operands.truncate(1);
        operands.extend(items.map(Expr::literal));
        if operands.len() == 1 { Ok(truth(false)) } else { self.typed(Op::In, operands) }
    }

    /// Has the column of an aggregate, or of a function that picks a value, divide and compare as PostgreSQL's does.
    pub fn give_result_traits(
        &mut self,
        result: ColumnId,
        function: Option<&AggregateFn>,
        input: Option<&Expr>,
    ) {
        use AggregateFn::*;
        let Some(input) = input else { return };
        match function {
            Some(Sum) if is_small_int(input) => {}
            Some(Sum | DecimalAvg) if self.kind(input) != Kind::FLOAT => {
                self.columns.traits[result].sql_type = Some(SqlType::Numeric);
            }
            None | Some(Min | Max | First | Last) => {
                self.columns.traits[result].sql_type = self.columns.sql_type(input);
                if let Expr::Column(column) = input {
                    self.columns.traits[result].usual = self.columns.traits[*column].usual;
                }
            }
            Some(_) => {}
        }
    }
}

/// Whether each value is one of some constants that PostgreSQL takes for an `integer`, whose sum is no `numeric`.
fn is_small_int(value: &Expr) -> bool {
    match value {
        Expr::Call(Op::Case, operands) => operands.chunks(2).filter_map(<[Expr]>::last).all(is_small_int),
        Expr::Call(Op::Switch, operands) => {
            operands[1..].chunks(2).filter_map(<[Expr]>::last).all(is_small_int)
        }
        _ => match value.as_literal() {
            Some(Datum::Int(int)) => i32::try_from(int).is_ok(),
            other => other == Some(Datum::Null),
        },
    }
}

/// Those whose first argument is an array.
const ARRAY_FUNCTIONS: [&str; 7] = [
    "cardinality",
    "array_length",
    "array_position",
    "array_append",
    "array_cat",
    "array_remove",
    "array_to_string",
];
