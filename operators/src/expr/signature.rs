//! The built-in functions by name, and how many arguments each takes.

use std::ops::RangeInclusive;

use super::{Function, Op, Part, Syntax};

/// A function that an expression can call by name.
#[derive(Clone, Debug)]
pub struct Signature {
    /// Calls may write it in any case.
    pub name: String,
    /// How many arguments it takes.
    pub arity: RangeInclusive<usize>,
    /// What a call compiles to.
    pub op: Op,
}

impl Signature {
    /// Every built-in function.
    pub fn built_in() -> impl Iterator<Item = Signature> {
        use Function::*;
        const MANY: usize = usize::MAX;
        let functions = [
            ("abs", 1..=1, Abs),
            ("ceil", 1..=1, Ceil),
            ("concat", 1..=MANY, Concat),
            ("contains", 2..=2, Contains),
            ("date_trunc", 2..=2, DateTrunc),
            ("day", 1..=1, Extract(Part::Day)),
            ("ends_with", 2..=2, EndsWith),
            ("epoch", 1..=1, Extract(Part::Epoch)),
            ("exp", 1..=1, Exp),
            ("extract", 2..=2, ExtractNamed),
            ("floor", 1..=1, Floor),
            ("greatest", 1..=MANY, Greatest),
            ("hour", 1..=1, Extract(Part::Hour)),
            ("least", 1..=MANY, Least),
            ("length", 1..=1, Length),
            ("ln", 1..=1, Ln),
            ("log10", 1..=1, Log10),
            ("lower", 1..=1, Lower),
            ("month", 1..=1, Extract(Part::Month)),
            ("nullif", 2..=2, NullIf),
            ("power", 2..=2, Power),
            ("regexp_like", 2..=2, Matches(Syntax::Regex, None)),
            ("replace", 3..=3, Replace),
            ("round", 1..=2, Round),
            ("sign", 1..=1, Sign),
            ("split_part", 3..=3, SplitPart),
            ("sqrt", 1..=1, Sqrt),
            ("starts_with", 2..=2, StartsWith),
            ("substr", 2..=3, Substr),
            ("trim", 1..=2, Trim),
            ("upper", 1..=1, Upper),
            ("year", 1..=1, Extract(Part::Year)),
        ];
        let lazy = [("coalesce", 1..=MANY, Op::Coalesce), ("if", 3..=3, Op::Case)];
        let eager = functions.into_iter().map(|(name, arity, function)| (name, arity, Op::Apply(function)));
        eager.chain(lazy).map(|(name, arity, op)| Signature { name: name.into(), arity, op })
    }
}
