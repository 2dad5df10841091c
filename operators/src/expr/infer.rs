//! Infers the kind of an expression's values from those of its inputs.

use super::math::rounded_scale;
use super::{Arithmetic, Expr, Function, Kind, Op};
use crate::value::{Datum, Type};

/// The kinds of the columns and scalars that an expression can see.
#[derive(Clone, Copy)]
pub struct Kinds<'a> {
    /// By position in the row.
    pub columns: &'a [Kind],
    /// By position among the scalars.
    pub scalars: &'a [Kind],
}

impl Expr {
    /// The kind of this expression's values.
    pub fn kind(&self, known: Kinds<'_>) -> Kind {
        let (op, operands) = match self {
            Expr::Column(at) => return known.columns[*at],
            Expr::Scalar(at) => return known.scalars[*at],
            Expr::Literal(row) => return Kind::of(row.get(0)),
            Expr::Call(op, operands) => (op, operands),
        };
        let first = || operands[0].kind(known);
        let any_of = |results: &mut dyn Iterator<Item = &Expr>| {
            results.fold(Kind::Null, |kind, result| kind.or(result.kind(known)))
        };
        let branches = |branches: &[Expr]| any_of(&mut branches.chunks(2).filter_map(<[Expr]>::last));
        use Function::*;
        match op {
            Op::And | Op::Or | Op::In | Op::Between | Op::Compare(_) | Op::Fails | Op::TrueOrFails => {
                Kind::BOOL
            }
            Op::Case => branches(operands),
            Op::Switch => branches(&operands[1..]),
            Op::Coalesce | Op::Apply(Least | Greatest) => any_of(&mut operands.iter()),
            Op::Arithmetic(operators) => (operators.iter().zip(&operands[1..]))
                .fold(first(), |left, (operator, right)| left.combine(*operator, right.kind(known))),
            Op::OrNull | Op::Apply(NullIf) => first(),
            Op::Apply(Negate | Abs) => first().numbers(),
            Op::Apply(Require(need, _)) => need.narrow(first()),
            Op::Apply(Sign | Floor | Ceil) => first().rounded(Some(0)),
            Op::Apply(Round | Trunc) => first().rounded(match operands.get(1).map(Expr::as_literal) {
                None => Some(0),
                Some(Some(Datum::Int(places))) => Some(rounded_scale(places)),
                Some(_) => None,
            }),
            Op::Apply(
                Not | IsNull | IsDistinct | StartsWith | EndsWith | Contains | Matches(..) | Any(_),
            ) => Kind::BOOL,
            Op::Apply(Sqrt | Power | Exp | Ln | Log10) => Kind::FLOAT,
            Op::Apply(Length) => Kind::INT,
            Op::Apply(Lower | Upper | Trim | Substr | Replace | Concat | Append | SplitPart) => {
                Kind::Of(Type::Text)
            }
            Op::Apply(Clock(..)) => Kind::TIMESTAMP,
            Op::Apply(Searches(search, _)) => search.kind(),
            Op::Apply(Native(function)) => function.kind(),
            Op::Apply(StepOrigin(_)) => Kind::ANY,
            Op::Apply(Tuple | InOrder(_) | Hop(_) | StepsBetween(_)) => Kind::JSON,
            Op::Apply(TimeBucket(buckets)) => buckets.kind(first()),
            Op::Apply(LowerEdge) => first().combine(Arithmetic::Subtract, operands[1].kind(known)),
            Op::Apply(Extract(part)) => Kind::Of(part.type_of()),
            Op::Apply(ExtractNamed) => Kind::Number,
            Op::Apply(Cast(to) | TryCast(to)) => Kind::Of(*to),
            Op::Apply(Element | Hosted(_) | Place(_)) => Kind::ANY,
            Op::Apply(Raise) => Kind::Null,
        }
    }
}
