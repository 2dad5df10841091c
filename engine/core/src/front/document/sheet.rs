//! The `sheet` stage, as it is written.

use tallyflow_operators::value::Row;

use super::fields::{Fields, require_distinct};
use super::tree::Node;
use crate::data::{Code, Error, Result};
use crate::front::text::Text;

#[derive(Clone, Debug)]
pub(crate) struct Sheet {
    pub formulas: Vec<Formula>,
    /// Whether it has `onError: null`.
    pub blank_failures: bool,
    pub column_budget: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Formula {
    pub name: Text,
    pub text: Text,
    /// If it is a reduce, the rows that it aggregates.
    pub over: Option<Over>,
    /// The result of each of its aggregates, if a database has given them.
    pub results: Option<Vec<Row>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Over {
    AllRows,
    /// Those that agree with a row in these columns or formulas.
    Partition(Vec<Text>),
    /// Those of another dataset or view.
    Other(Text),
}

impl Sheet {
    pub fn other_sources(&self) -> impl Iterator<Item = &Text> {
        self.formulas.iter().filter_map(|formula| {
            if let Some(Over::Other(source)) = &formula.over { Some(source) } else { None }
        })
    }

    pub(super) fn read(stage: &Fields<'_>) -> Result<Sheet> {
        let formulas = stage.required("formulas", |formulas| formulas.some("formula", Formula::read))?;
        require_distinct(formulas.iter().map(|formula| &formula.name), "formulas")?;
        // YAML reads a bare `null` as no value, so here a key with no value does not count as left out.
        let blank_failures = match stage.written("onError") {
            Some(mode) if mode.is_null() => true,
            Some(mode) => mode.choice(Code::InvalidParameter, "mode", &[("fail", false), ("null", true)])?,
            None => false,
        };
        let column_budget = stage.optional("columnBudgetBytes", Node::count)?;
        Ok(Sheet { formulas, blank_failures, column_budget })
    }
}

pub(super) const FORMULA_KEYS: &[&str] = &["as", "expr", "reduce", "partitionBy", "from"];

impl Formula {
    /// Whether it is a reduce of all the sheet's own rows.
    pub fn is_total(&self) -> bool {
        matches!(self.over, Some(Over::AllRows))
    }

    fn read(node: &Node) -> Result<Formula> {
        let fields = node.fields("a formula", FORMULA_KEYS)?;
        let name = fields.required("as", Node::text)?;
        match (fields.optional("expr", Node::text)?, fields.optional("reduce", Node::text)?) {
            (Some(text), None) => {
                fields.called("a formula with `expr`").forbid(["partitionBy", "from"])?;
                Ok(Formula { name, text, over: None, results: None })
            }
            (None, Some(text)) => Ok(Formula { name, text, over: Some(Over::read(&fields)?), results: None }),
            _ => {
                let message = format!("formula `{}` needs exactly one of `expr` and `reduce`", name.value);
                Err(Error::new(Code::InvalidParameter, message).at(&name.span))
            }
        }
    }
}

impl Over {
    fn read(reduce: &Fields<'_>) -> Result<Over> {
        if let Some(source) = reduce.optional("from", Node::text)? {
            reduce.called("a reduce with `from`").forbid(["partitionBy"])?;
            return Ok(Over::Other(source));
        }
        let partition = reduce.optional("partitionBy", Node::names)?.filter(|names| !names.is_empty());
        Ok(partition.map_or(Over::AllRows, Over::Partition))
    }
}
