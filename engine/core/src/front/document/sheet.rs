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
    pub is_reduce: bool,
    /// The result of each of its aggregates, if a database has given them.
    pub results: Option<Vec<Row>>,
}

impl Sheet {
    pub fn has_reduces(&self) -> bool {
        self.formulas.iter().any(|formula| formula.is_reduce)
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

impl Formula {
    fn read(node: &Node) -> Result<Formula> {
        let fields = node.fields("a formula", &["as", "expr", "reduce"])?;
        let name = fields.required("as", Node::text)?;
        match (fields.optional("expr", Node::text)?, fields.optional("reduce", Node::text)?) {
            (Some(text), None) => Ok(Formula { name, text, is_reduce: false, results: None }),
            (None, Some(text)) => Ok(Formula { name, text, is_reduce: true, results: None }),
            _ => {
                let message = format!("formula `{}` needs exactly one of `expr` and `reduce`", name.value);
                Err(Error::new(Code::InvalidParameter, message).at(&name.span))
            }
        }
    }
}
