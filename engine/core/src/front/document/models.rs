//! The stages that models need, as they are written: `carry`, `fill`, `pivot` and `unpivot`.

use tallyflow_operators::expr::{Comparison, Function, Op, Step};
use tallyflow_operators::value::{Datum, Row};

use super::aggregate::{self, Agg};
use super::condition::Condition;
use super::fields::{Fields, require_distinct};
use super::frame::period;
use super::sort::{SortBy, sort_key};
use super::tree::Node;
use crate::data::Result;
use crate::front::text::Text;

#[derive(Clone, Debug)]
pub(crate) struct Carry {
    pub partition: Vec<Text>,
    pub order: Vec<SortBy>,
    /// The name of each, and its expression.
    pub formulas: Vec<(Text, Text)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Fill {
    pub field: Text,
    pub step: Step,
    pub partition: Vec<Text>,
}

#[derive(Clone, Debug)]
pub(crate) struct Unpivot {
    pub columns: Vec<Text>,
    /// The new columns, for each old one's name and for its value.
    pub name_as: Text,
    pub value_as: Text,
}

impl Carry {
    pub(super) fn read(stage: &Fields<'_>) -> Result<Carry> {
        let formula = |node: &Node| {
            let keys = node.fields("a formula", &["as", "expr"])?;
            Ok((keys.required("as", Node::text)?, keys.required("expr", Node::text)?))
        };
        let formulas = stage.required("formulas", |formulas| formulas.some("formula", formula))?;
        require_distinct(formulas.iter().map(|(name, _)| name), "formulas")?;
        Ok(Carry {
            partition: stage.optional("partitionBy", Node::names)?.unwrap_or_default(),
            order: stage.optional("orderBy", |keys| keys.list(sort_key))?.unwrap_or_default(),
            formulas,
        })
    }
}

impl Fill {
    pub(super) fn read(stage: &Fields<'_>) -> Result<Fill> {
        let field = stage.required("field", Node::text)?;
        let partition = stage.optional("partitionBy", Node::names)?.unwrap_or_default();
        require_distinct(partition.iter().chain([&field]), "of `field` and `partitionBy`")?;
        Ok(Fill { field, step: stage.required("every", step)?, partition })
    }
}

fn step(node: &Node) -> Result<Step> {
    let size = node.scalar().filter(|size| size.is_number() && *size > Datum::Int(0));
    let step = match size {
        Some(Datum::Float(_)) => {
            size.and_then(Datum::as_printed).map(|size| Step::Number(Row::pack([Datum::Decimal(size)])))
        }
        Some(size) => Some(Step::Number(Row::pack([size]))),
        None if node.scalar().is_some_and(Datum::is_number) => None,
        None => period(node).map(Step::Time),
    };
    step.ok_or_else(|| node.expected("a number above 0, or a duration such as `15m`, `1d` or `1mo`"))
}

impl Unpivot {
    pub(super) fn read(stage: &Fields<'_>) -> Result<Unpivot> {
        let columns = stage.required("columns", |columns| columns.some("column", Node::text))?;
        require_distinct(&columns, "columns")?;
        let name_as = stage.required("nameAs", Node::text)?;
        let value_as = stage.required("as", Node::text)?;
        require_distinct([&name_as, &value_as], "columns")?;
        Ok(Unpivot { columns, name_as, value_as })
    }
}

/// The aggregates that a `pivot` comes to: its `agg` over the rows that have each of its values.
pub(super) fn pivoted(stage: &Fields<'_>) -> Result<Vec<Agg>> {
    let field = stage.required("field", Node::text)?;
    let agg = stage.required("agg", |agg| {
        agg.any_fields("a pivot's `agg` is named by its `values`, and so")?.forbid(["as"])?;
        aggregate::agg(agg)
    })?;
    let of_value = |value: &Node| {
        let (op, values) = match value.is_null() {
            true => (Op::Apply(Function::IsNull), Vec::new()),
            false => (Op::Compare(Comparison::Equal), vec![value.value()?]),
        };
        let test = Condition::Test { field: field.clone(), op, values };
        let filter = match &agg.filter {
            Some(filter) => Condition::And(vec![test, filter.clone()]),
            None => test,
        };
        Ok(Agg { name: value.text()?, filter: Some(filter), ..agg.clone() })
    };
    stage.required("values", |values| values.some("value", of_value))
}
