//! The types of PostgreSQL that have no type of their own here, and yet decide what an operator means.

use tallyflow_operators::expr::{Arithmetic, Expr, Function, Kind, Kinds, Op, Search, TimeOp};

use crate::data::Type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SqlType {
    /// A number that divides as a decimal does, even where its value is an int, as that of a `sum` may be.
    Numeric,
    /// A list whose subscripts count from 1, and the kind of its elements.
    Array(Kind),
    /// A timestamp that is what some zone's clock shows, and no instant.
    WallClock,
    /// A part of some JSON, which may be a plain value.
    Jsonb,
}

/// That of an expression's values, given that of each column.
pub(super) fn of(
    expr: &Expr,
    kinds: Kinds<'_>,
    of_column: &dyn Fn(usize) -> Option<SqlType>,
) -> Option<SqlType> {
    use Function::*;
    let Expr::Call(op, operands) = expr else {
        let declared = if let Expr::Column(column) = expr { of_column(*column) } else { None };
        return declared
            .or(matches!(expr.kind(kinds), Kind::Of(Type::Decimal(_))).then_some(SqlType::Numeric));
    };
    let inner = |operand: &Expr| of(operand, kinds, of_column);
    let branches = |branches: &[Expr]| branches.chunks(2).filter_map(<[Expr]>::last).find_map(inner);
    match op {
        Op::Case => branches(operands),
        Op::Switch => branches(&operands[1..]),
        Op::Arithmetic(operators) => match operators.last() {
            Some(Arithmetic::Time(TimeOp::Later | TimeOp::Earlier)) => {
                let has_no_zone = |operand: &Expr| {
                    operand.kind(kinds) == Kind::DATE || inner(operand) == Some(SqlType::WallClock)
                };
                operands.iter().any(has_no_zone).then_some(SqlType::WallClock)
            }
            Some(Arithmetic::Time(_)) => None,
            _ if operators.contains(&Arithmetic::DecimalQuotient) => Some(SqlType::Numeric),
            _ => operands.iter().find_map(inner),
        },
        Op::Coalesce | Op::Apply(Least | Greatest) => operands.iter().find_map(inner),
        Op::Apply(NullIf | Negate | Abs | Require(..)) => inner(&operands[0]),
        Op::Apply(
            Extract(_) | ExtractNamed | Sign | Round | Trunc | Floor | Ceil | Cast(Type::Decimal(_)),
        ) => Some(SqlType::Numeric),
        Op::Apply(Searches(Search::Match | Search::Split, _)) => Some(SqlType::Array(Kind::TEXT)),
        Op::Apply(Native(function)) => match function.name() {
            "div" | "::numeric" => Some(SqlType::Numeric),
            "::jsonb" | "to_jsonb" | "jsonb_extract_path" => Some(SqlType::Jsonb),
            "timezone" | "::timestamp" | "make_timestamp" => Some(SqlType::WallClock),
            "date_trunc" | "date_bin" => inner(&operands[1]),
            "string_to_array" => Some(SqlType::Array(Kind::TEXT)),
            "array" => {
                let elements = operands.iter().fold(Kind::Null, |kind, element| kind.or(element.kind(kinds)));
                Some(SqlType::Array(elements))
            }
            "array_remove" | "[:]" => inner(&operands[0]).or(Some(SqlType::Array(Kind::ANY))),
            // A second argument names the type of the elements.
            "::array" => {
                let named = operands.get(1).and_then(|name| Type::parse(&name.as_literal()?.to_string()));
                Some(SqlType::Array(named.map_or(Kind::ANY, Kind::Of)))
            }
            "array_append" | "array_prepend" | "array_cat" => Some(SqlType::Array(Kind::ANY)),
            _ => None,
        },
        _ => None,
    }
}
