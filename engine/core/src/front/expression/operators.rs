//! What each operator that stands between two operands means.

use sqlparser::ast::BinaryOperator;
use tallyflow_operators::expr::{Arithmetic, Comparison, Function, Op, Syntax};

pub(super) struct Operation {
    pub op: Op,
    /// Whether it gives the opposite of that, and whether it takes its operands the other way round.
    pub is_negated: bool,
    pub is_mirrored: bool,
}

pub(super) fn operation(operator: &BinaryOperator) -> Option<Operation> {
    use BinaryOperator::*;
    let arithmetic = |operator| Op::Arithmetic(vec![operator]);
    let matches = |syntax| Op::Apply(Function::Matches(syntax, None));
    let op = match operator {
        Plus => arithmetic(Arithmetic::Add),
        Minus => arithmetic(Arithmetic::Subtract),
        Multiply => arithmetic(Arithmetic::Multiply),
        Divide => arithmetic(Arithmetic::Divide),
        Modulo => arithmetic(Arithmetic::Remainder),
        PGExp => Op::Apply(Function::Power),
        And => Op::And,
        Or => Op::Or,
        StringConcat => Op::Apply(Function::Append),
        PGRegexMatch | PGRegexNotMatch => matches(Syntax::Regex),
        PGRegexIMatch | PGRegexNotIMatch => matches(Syntax::IRegex),
        PGLikeMatch | PGNotLikeMatch => matches(Syntax::Like),
        PGILikeMatch | PGNotILikeMatch => matches(Syntax::ILike),
        PGStartsWith => Op::Apply(Function::StartsWith),
        Arrow | HashArrow => Op::built_in("jsonb_extract_path"),
        LongArrow | HashLongArrow => Op::built_in("jsonb_extract_path_text"),
        AtArrow | ArrowAt => Op::built_in("jsonb_contains"),
        Question => Op::built_in("jsonb_exists"),
        PGOverlap => Op::built_in("array_overlap"),
        BitwiseAnd => Op::built_in("&"),
        BitwiseOr => Op::built_in("|"),
        PGBitwiseXor => Op::built_in("#"),
        PGBitwiseShiftLeft => Op::built_in("<<"),
        PGBitwiseShiftRight => Op::built_in(">>"),
        other => Op::Compare(comparison(other)?),
    };
    let is_negated =
        matches!(operator, PGRegexNotMatch | PGRegexNotIMatch | PGNotLikeMatch | PGNotILikeMatch);
    Some(Operation { op, is_negated, is_mirrored: matches!(operator, ArrowAt) })
}

pub(in crate::front) fn comparison(operator: &BinaryOperator) -> Option<Comparison> {
    Some(match operator {
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::NotEq => Comparison::NotEqual,
        BinaryOperator::Lt => Comparison::Less,
        BinaryOperator::LtEq => Comparison::LessOrEqual,
        BinaryOperator::Gt => Comparison::Greater,
        BinaryOperator::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    })
}
