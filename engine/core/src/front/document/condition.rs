//! Conditions, which are an expression or a tree of tests.

use tallyflow_operators::expr::{Comparison, Function, Op, Syntax};
use tallyflow_operators::value::Row;

use super::fields::Fields;
use super::tree::{Content, Node};
use crate::data::{Code, Result};
use crate::front::text::Text;

#[derive(Clone, Debug)]
pub(crate) enum Condition {
    Expr(Text),
    And(Vec<Condition>),
    Or(Vec<Condition>),
    Not(Box<Condition>),
    /// `op` applied to a column and then some constants.
    Test {
        field: Text,
        op: Op,
        values: Vec<Row>,
    },
}

/// What a test takes as its `value`.
#[derive(Clone, Copy)]
enum Takes {
    Nothing,
    One,
    Two,
    List,
}

impl Condition {
    pub(super) fn read(node: &Node) -> Result<Condition> {
        if !node.is_map() {
            return node.text().map(Condition::Expr).map_err(|_| node.expected("a condition"));
        }
        let fields = node.fields("a condition", &["expr", "and", "or", "not", "field", "op", "value"])?;
        let all = |node: &Node| node.some("condition", Condition::read);
        match node.entries()? {
            [(key, value)] if key.value == "expr" => value.text().map(Condition::Expr),
            [(key, value)] if key.value == "and" => all(value).map(Condition::And),
            [(key, value)] if key.value == "or" => all(value).map(Condition::Or),
            [(key, value)] if key.value == "not" => Ok(Condition::Not(Condition::read(value)?.into())),
            entries if entries.iter().all(|(key, _)| matches!(&*key.value, "field" | "op" | "value")) => {
                Condition::read_test(&fields)
            }
            _ => Err(fields
                .refuse(Code::InvalidParameter, "has just one of `expr`, `and`, `or`, `not` and `field`")),
        }
    }

    /// Reads a `{field, op, value}`.
    fn read_test(fields: &Fields<'_>) -> Result<Condition> {
        let field = fields.required("field", Node::text)?;
        let (op, takes, negated) = fields.required("op", |op| op.choice(Code::UnknownOp, "op", &tests()))?;
        let values = match (takes, fields.written("value")) {
            (Takes::Nothing, None) => Vec::new(),
            (Takes::Nothing, Some(value)) => return Err(value.expected("no value with this op")),
            (_, None) => return Err(fields.refuse(Code::MissingKey, "needs `value`")),
            (Takes::One, Some(value)) => vec![value.value()?],
            (Takes::List, Some(values)) => values.list(Node::value)?,
            (Takes::Two, Some(ends)) => match &ends.content {
                Content::List(items) if items.len() == 2 => ends.list(Node::value)?,
                _ => return Err(ends.expected("a list of the two ends")),
            },
        };
        let test = Condition::Test { field, op, values };
        Ok(if negated { Condition::Not(test.into()) } else { test })
    }
}

pub(super) fn test_ops() -> impl Iterator<Item = &'static str> {
    tests().into_iter().map(|(op, _)| op)
}

/// Each op, with its operation, its value, and whether it is negated.
fn tests() -> [(&'static str, (Op, Takes, bool)); 16] {
    let compare = |comparison| (Op::Compare(comparison), Takes::One, false);
    let apply = |function, negated| (Op::Apply(function), Takes::One, negated);
    [
        ("==", compare(Comparison::Equal)),
        ("!=", compare(Comparison::NotEqual)),
        ("<", compare(Comparison::Less)),
        ("<=", compare(Comparison::LessOrEqual)),
        (">", compare(Comparison::Greater)),
        (">=", compare(Comparison::GreaterOrEqual)),
        ("in", (Op::In, Takes::List, false)),
        ("not_in", (Op::In, Takes::List, true)),
        ("between", (Op::Between, Takes::Two, false)),
        ("like", apply(Function::Matches(Syntax::Like, None), false)),
        ("not_like", apply(Function::Matches(Syntax::Like, None), true)),
        ("starts_with", apply(Function::StartsWith, false)),
        ("ends_with", apply(Function::EndsWith, false)),
        ("contains", apply(Function::Contains, false)),
        ("is_null", (Op::Apply(Function::IsNull), Takes::Nothing, false)),
        ("is_not_null", (Op::Apply(Function::IsNull), Takes::Nothing, true)),
    ]
}
