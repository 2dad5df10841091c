//! The `aggs` of an `aggregate` or a `related` stage, as they are written.

use tallyflow_operators::expr::Expr;

use super::condition::Condition;
use super::fields::Fields;
use super::tree::Node;
use crate::data::{Code, Result};
use crate::front::text::Text;

/// A column by name, or an expression.
#[derive(Clone, Debug)]
pub(crate) enum Input {
    Field(Text),
    Expr(Text),
}

#[derive(Clone, Debug)]
pub(crate) struct Agg {
    pub name: Text,
    pub function: Text,
    pub input: Option<Input>,
    pub constants: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Condition>,
}

pub(super) const KEYS: &[&str] = &["fn", "field", "expr", "as", "distinct", "where", "args"];

pub(super) fn agg(node: &Node) -> Result<Agg> {
    let fields = node.fields("an aggregate", KEYS)?;
    let function = fields.required("fn", Node::text)?;
    let is_star =
        |input: &Input| matches!(input, Input::Field(text) | Input::Expr(text) if text.value == "*");
    Ok(Agg {
        name: fields.optional("as", Node::text)?.unwrap_or(function.clone()),
        function,
        input: input(&fields)?.filter(|input| !is_star(input)),
        constants: constants(&fields)?,
        distinct: fields.optional("distinct", Node::flag)?.unwrap_or(false),
        filter: fields.optional("where", Condition::read)?,
    })
}

pub(super) fn aggs(stage: &Fields<'_>) -> Result<Vec<Agg>> {
    Ok(stage.optional("aggs", |aggs| aggs.list(agg))?.unwrap_or_default())
}

pub(super) fn input(fields: &Fields<'_>) -> Result<Option<Input>> {
    match (fields.optional("field", Node::text)?, fields.optional("expr", Node::text)?) {
        (Some(_), Some(_)) => Err(fields.refuse(Code::InvalidParameter, "has `field` or `expr`, not both")),
        (field, expr) => Ok(field.map(Input::Field).or(expr.map(Input::Expr))),
    }
}

/// The constants that follow an aggregate's input.
pub(super) fn constants(fields: &Fields<'_>) -> Result<Vec<Expr>> {
    Ok(fields.optional("args", |args| args.list(|arg| arg.value().map(Expr::Literal)))?.unwrap_or_default())
}

pub(super) fn is_lazy(stage: &Fields<'_>) -> Result<Option<bool>> {
    stage.optional("regime", |regime| {
        regime.choice(Code::InvalidParameter, "regime", &[("eager", false), ("lazy", true)])
    })
}
