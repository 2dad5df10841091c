//! Conditions and aggregates in SQL, where that provably gives the engine's own answer and can hide no error.
//!
//! So only *plain* columns are compared, and only with values of their own kind. Nothing is computed, since
//! arithmetic fails in different rows from one database to the next.

use tallyflow_operators::expr::{Comparison, Expr, Function, Op, Scope, Scratch};
use tallyflow_operators::ops::reduce::AggregateFn;
use tallyflow_operators::value::{Datum, convert};

use super::sql::{Select, list};
use crate::connector::Database;
use crate::data::{Dialect, Table, Type, Value};
use crate::front::expression::{AggregateCall, Parsed};
use crate::front::language::Language;

/// Each method gives `None` if there is no spelling, and may then have bound values that are not used.
pub(super) struct Speller<'a> {
    pub select: &'a mut Select,
    pub database: &'a mut dyn Database,
    pub table: &'a Table,
    pub language: &'a Language,
    /// Whether each of the table's columns is plain, once that has been asked.
    pub plain: &'a mut [Option<bool>],
}

impl Speller<'_> {
    pub fn is_plain(&mut self, field: usize) -> bool {
        let field = self.select.fields[field];
        !matches!(field.ty, Type::Any | Type::Json)
            && field.column.is_none_or(|at| {
                *self.plain[at].get_or_insert_with(|| self.database.is_plain(self.table, at).unwrap_or(false))
            })
    }

    /// The field of a column that is plain.
    pub fn plain(&mut self, name: &str) -> Option<usize> {
        self.select.find(name).filter(|field| self.is_plain(*field))
    }

    pub fn condition(&mut self, parsed: &Parsed) -> Option<String> {
        let fields = parsed.names().map(|name| self.select.find(&name.value)).collect::<Option<Vec<_>>>()?;
        self.test(&parsed.expr.substitute(&mut |at| Expr::Column(fields[at])))
    }

    fn test(&mut self, expr: &Expr) -> Option<String> {
        let (op, operands) = match expr {
            Expr::Column(field) if self.select.fields[*field].ty == Type::Bool && self.is_plain(*field) => {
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
        (self.select.fields[field].ty != Type::Json).then(|| format!("c{field}"))
    }

    /// Columns of one kind, and constants as those would be compared with them.
    fn comparable(&mut self, operands: &[Expr]) -> Option<Vec<String>> {
        let ty = self.select.fields[operands.iter().flat_map(Expr::columns).next()?].ty;
        let terms = operands.iter().map(|operand| match operand {
            Expr::Column(field) => (family(self.select.fields[*field].ty) == family(ty)
                && self.is_plain(*field))
            .then(|| self.select.term(*field)),
            _ if operand.columns().next().is_some() => None,
            _ => {
                let scratch = Scratch::new(self.language.limits.row_bytes);
                let constant = operand.eval(&Scope { columns: &[], scalars: &[], scratch: &scratch }).ok()?;
                Some(self.select.bind(Value::owning(as_compared(constant, ty, self.select.dialect)?)))
            }
        });
        terms.collect()
    }

    /// An aggregate, and the type of its result.
    pub fn aggregate(&mut self, call: &AggregateCall) -> Option<(String, Type)> {
        use AggregateFn::*;
        let field = match &call.argument {
            Some(argument) => Some(self.select.find(&argument.as_name()?.value)?),
            None => None,
        };
        let (name, argument, ty) = match (&call.function, field) {
            (Count, None) => ("count".into(), "*".into(), Type::Int),
            (Count, Some(field)) if !call.distinct => ("count".into(), self.nullable(field)?, Type::Int),
            (function, field) => {
                let field = field.filter(|field| self.is_plain(*field))?;
                let (name, ty) = match (function, self.select.fields[field].ty) {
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
                (name, self.select.term(field), ty)
            }
        };
        let filter = match &call.filter {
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
