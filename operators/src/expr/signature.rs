//! What a call of each built-in function compiles to.

use std::ops::RangeInclusive;

use super::{Arithmetic, Function, Op, Part, Search, library};

/// A function that an expression can call by name.
#[derive(Clone, Debug)]
pub struct Signature {
    /// Calls may write it in any case.
    pub name: String,
    /// What the manual calls its parameters, if it is built in.
    pub parameters: Option<&'static str>,
    /// How many arguments it takes.
    pub arity: RangeInclusive<usize>,
    /// What a call compiles to.
    pub op: Op,
}

impl Signature {
    /// Every built-in function, under each of its names.
    pub fn built_in() -> impl Iterator<Item = Signature> {
        library::callable().flat_map(|entry| {
            [&entry.name].into_iter().chain(entry.aliases).map(|name| Signature {
                name: name.to_string(),
                parameters: Some(entry.parameters),
                arity: entry.arity(),
                op: Op::built_in(entry.name),
            })
        })
    }
}

impl Op {
    /// The operation of a function in the [table](library), by its first name, whatever a host has registered.
    pub fn built_in(name: &str) -> Op {
        use Function::*;
        Op::Apply(match name {
            "abs" => Abs,
            "ceil" => Ceil,
            "coalesce" => return Op::Coalesce,
            "concat" => Concat,
            "contains" => Contains,
            "day" => Extract(Part::Day),
            "divide" => return Op::Arithmetic(vec![Arithmetic::DecimalQuotient]),
            "ends_with" => EndsWith,
            "epoch" => Extract(Part::Epoch),
            "exp" => Exp,
            "extract" => ExtractNamed,
            "floor" => Floor,
            "greatest" => Greatest,
            "hour" => Extract(Part::Hour),
            "if" => return Op::Case,
            "least" => Least,
            "length" => Length,
            "ln" => Ln,
            "log10" => Log10,
            "lower" => Lower,
            "mod" => return Op::Arithmetic(vec![Arithmetic::Remainder]),
            "month" => Extract(Part::Month),
            "nullif" => NullIf,
            "power" => Power,
            "regexp_count" => Searches(Search::Count, None),
            "regexp_like" => Searches(Search::Like, None),
            "regexp_match" => Searches(Search::Match, None),
            "regexp_replace" => Searches(Search::Replace, None),
            "regexp_split_to_array" => Searches(Search::Split, None),
            "regexp_substr" => Searches(Search::Substr, None),
            "replace" => Replace,
            "round" => Round,
            "sign" => Sign,
            "split_part" => SplitPart,
            "sqrt" => Sqrt,
            "starts_with" => StartsWith,
            "substr" => Substr,
            "trim" => Trim,
            "trunc" => Trunc,
            "upper" => Upper,
            "year" => Extract(Part::Year),
            _ => Native(
                library::Native::named(name).expect("a plan names only functions that are in the table"),
            ),
        })
    }
}
