//! Conditions and aggregates in SQL, where that provably gives the engine's own answer and can hide no error.
//!
//! So only *plain* columns are compared, and only with values of their own kind. Nothing is computed, since
//! arithmetic fails in different rows from one database to the next.

use std::collections::HashMap;

use tallyflow_operators::expr::{Comparison, Expr, Function, Op, Scope, Scratch};
use tallyflow_operators::ops::reduce::{Aggregate, AggregateFn};
use tallyflow_operators::value::{Datum, convert};

use super::sql::{Select, list};
use crate::connector::Database;
use crate::data::{Dialect, Table, Type, Value};
use crate::front::language::Language;
use crate::logical::ColumnId;

/// A query, and where it has the columns of a plan.
#[derive(Clone)]
pub(super) struct Query {
    pub select: Select,
    pub fields: HashMap<ColumnId, usize>,
    /// The columns that the plan computes only as the inputs of aggregates.
    pub inputs: HashMap<ColumnId, Expr>,
}

impl Query {
    /// A whole table, whose columns are the first of the plan's.
    pub fn of_table(select: Select) -> Query {
        let fields = (0..select.fields.len()).map(|field| (field, field)).collect();
        Query { select, fields, inputs: HashMap::new() }
    }

    /// The value of an aggregate's input.
    pub fn input(&self, column: ColumnId) -> Expr {
        self.inputs.get(&column).cloned().unwrap_or(Expr::Column(column))
    }
}

/// Each method gives `None` if there is no spelling, and may then have bound values that are not used.
pub(super) struct Speller<'a> {
    pub query: &'a mut Query,
    pub database: &'a mut dyn Database,
    pub table: &'a Table,
    pub language: &'a Language,
    /// Whether each of the table's columns is plain, once that has been asked.
    pub plain: &'a mut [Option<bool>],
}

impl Speller<'_> {
    pub fn is_plain(&mut self, field: usize) -> bool {
        let field = self.query.select.fields[field];
        if matches!(field.ty, Type::Any | Type::Json) {
            return false;
        }
        let Some(at) = field.column else { return true };
        *self.plain[at].get_or_insert_with(|| self.database.is_plain(self.table, at).unwrap_or(false))
    }

    pub fn field(&self, column: ColumnId) -> Option<usize> {
        self.query.fields.get(&column).copied()
    }

    /// The field of a column that is plain.
    pub fn plain(&mut self, column: ColumnId) -> Option<usize> {
        self.field(column).filter(|field| self.is_plain(*field))
    }

    pub fn condition(&mut self, condition: &Expr) -> Option<String> {
        if condition.columns().any(|column| self.field(column).is_none()) {
            return None;
        }
        self.test(&condition.substitute(&mut |column| Expr::Column(self.query.fields[&column])))
    }

    /// A condition over fields.
    fn test(&mut self, expr: &Expr) -> Option<String> {
        let (op, operands) = match expr {
            Expr::Column(field)
                if self.query.select.fields[*field].ty == Type::Bool && self.is_plain(*field) =>
            {
                return Some(format!("c{field}"));
            }
            Expr::Call(op, operands) => (op, &operands[..]),
            _ => return None,
        };
        let sql = match (op, operands) {
            (Op::And | Op::Or, [_, ..]) => {
                let tests = operands.iter().map(|operand| self.test(operand)).collect::<Option<Vec<_>>>()?;
                tests.join(if *op == Op::And { " and " } else { " or " })
            }
            (Op::Apply(Function::Not), [operand]) => format!("not {}", self.test(operand)?),
            (Op::Apply(Function::IsNull), [Expr::Column(field)]) => {
                format!("{} is null", self.nullable(*field)?)
            }
            (Op::Compare(comparison), [_, _]) => {
                use Comparison::*;
                let signs = [
                    (Equal, "="),
                    (NotEqual, "<>"),
                    (Less, "<"),
                    (LessOrEqual, "<="),
                    (Greater, ">"),
                    (GreaterOrEqual, ">="),
                ];
                self.comparable(operands)?
                    .join(&format!(" {} ", signs.iter().find(|(known, _)| known == comparison)?.1))
            }
            (Op::Between, [Expr::Column(_), _, _]) => {
                let [subject, low, high] = &self.comparable(operands)?[..] else { return None };
                format!("{subject} between {low} and {high}")
            }
            (Op::In, [Expr::Column(_), _, ..]) => {
                let mut terms = self.comparable(operands)?;
                format!("{} in ({})", terms.remove(0), list(terms))
            }
            _ => return None,
        };
        Some(format!("({sql})"))
    }

    /// A field that is null just where the engine's value is, as JSON's own null is not.
    fn nullable(&self, field: usize) -> Option<String> {
        (self.query.select.fields[field].ty != Type::Json).then(|| format!("c{field}"))
    }

    /// Columns of one kind, and constants as those would be compared with them.
    fn comparable(&mut self, operands: &[Expr]) -> Option<Vec<String>> {
        let ty = self.query.select.fields[operands.iter().flat_map(Expr::columns).next()?].ty;
        let terms = operands.iter().map(|operand| match operand {
            Expr::Column(field) => (family(self.query.select.fields[*field].ty) == family(ty)
                && self.is_plain(*field))
            .then(|| self.query.select.term(*field)),
            _ if operand.columns().next().is_some() => None,
            _ => {
                let scratch = Scratch::new(self.language.limits.row_bytes);
                let constant = operand.eval(&Scope { columns: &[], scalars: &[], scratch: &scratch }).ok()?;
                Some(self.query.select.bind(Value::owning(as_compared(
                    constant,
                    ty,
                    self.query.select.dialect,
                )?)))
            }
        });
        terms.collect()
    }

    /// An aggregate, and the type of its result.
    pub fn aggregate(&mut self, call: &Aggregate) -> Option<(String, Type)> {
        use AggregateFn::*;
        let input = call.column.map(|column| self.query.input(column));
        let (filter, argument) = match &input {
            Some(Expr::Call(Op::Case, branches)) if branches.len() == 3 && branches[2] == Expr::null() => {
                (Some(&branches[0]), Some(&branches[1]))
            }
            other => (None, other.as_ref()),
        };
        let field = match argument {
            // The check of a type is left out, since the field's own type is checked below.
            Some(Expr::Call(Op::Apply(Function::Require(..)), checked)) => {
                let [Expr::Column(column)] = checked[..] else { return None };
                Some(self.field(column)?)
            }
            Some(Expr::Column(column)) => Some(self.field(*column)?),
            // A count of the rows that pass a filter is of `true` in each.
            Some(constant) if *constant == Expr::literal(Datum::Bool(true)) && !call.distinct => None,
            Some(_) => return None,
            None => None,
        };
        let (name, argument, ty) = match (&call.function, field) {
            (Count, None) => ("count".into(), "*".into(), Type::Int),
            (Count, Some(field)) if !call.distinct => ("count".into(), self.nullable(field)?, Type::Int),
            (function, field) => {
                let field = field.filter(|field| self.is_plain(*field))?;
                let (name, ty) = match (function, self.query.select.fields[field].ty) {
                    (Count, _) => ("count".into(), Type::Int),
                    // Which of 0.0 and -0.0 is the least is for each database to say.
                    (Sum, ty @ (Type::Int | Type::Decimal(_)))
                    | (
                        Min | Max,
                        ty @ (Type::Int | Type::Decimal(_) | Type::Text | Type::Date | Type::Timestamp),
                    )
                    | (BoolAnd | BoolOr, ty @ Type::Bool) => (function.name().into(), ty),
                    (Accumulator(_, result), _)
                    | (FloatKernel(_, result), Type::Int | Type::Decimal(_) | Type::Float)
                    | (IntKernel(_, result), Type::Int) => {
                        (Table::quote(self.language.sql_name(function)?), *result)
                    }
                    _ => return None,
                };
                (name, self.query.select.term(field), ty)
            }
        };
        let filter = match filter {
            Some(filter) => format!(" filter (where {})", self.condition(filter)?),
            None => String::new(),
        };
        Some((format!("{name}({}{argument}){filter}", if call.distinct { "distinct " } else { "" }), ty))
    }
}

/// Types of one family are compared exactly with each other. A database compares a float with any other number as floats.
fn family(ty: Type) -> Type {
    match ty {
        Type::Decimal(_) => Type::Int,
        Type::Date => Type::Timestamp,
        other => other,
    }
}

/// A constant in the form in which a database compares it with a column of this type as the engine does.
fn as_compared(constant: Datum<'_>, ty: Type, dialect: Dialect) -> Option<Datum<'_>> {
    // A float that prints as the constant is on the same side of every other float, and of every int if it is small.
    let float = || {
        convert::losslessly(constant, Type::Float)
            .filter(|float| float.as_float().is_some_and(f64::is_finite))
    };
    match (family(ty), constant) {
        (_, Datum::Null)
        | (Type::Bool, Datum::Bool(_))
        | (Type::Text, Datum::Text(_))
        | (Type::Int, Datum::Int(_)) => Some(constant),
        (Type::Int, Datum::Decimal(_)) if dialect == Dialect::Postgres => Some(constant),
        (Type::Int, Datum::Decimal(_)) => {
            float().filter(|float| float.as_float().is_some_and(|float| float.abs() < 1e15))
        }
        (Type::Int, Datum::Float(_)) => convert::losslessly(constant, ty),
        (Type::Float, _) if constant.is_number() => float(),
        (Type::Timestamp, _) => constant.as_time().map(Datum::Timestamp),
        _ => None,
    }
}
