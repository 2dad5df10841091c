//! Binds a join's `condition`, which reads both sides.
//!
//! A right column goes by the name that the join would give it. `left.x` and `right.x` name a side.

use std::sync::Arc;

use tallyflow_operators::expr::Expr;

use super::binder::Binder;
use crate::data::{Code, Error, Name, Result};
use crate::front::document::{self, Condition};
use crate::front::expression::Parsed;
use crate::front::text::Text;
use crate::logical::{ColumnId, Heading};

const SIDES: [&str; 2] = ["left", "right"];

impl Binder<'_> {
    /// The rows so far are the left side's. Each side has come from some `inputs`.
    pub(super) fn join_condition(
        &mut self,
        condition: &Condition,
        join: &document::Join,
        right: &Heading,
        inputs: &[Vec<Name>; 2],
    ) -> Result<Expr> {
        let is_free = |word: &&str| self.heading().find(word).is_none() && right.find(word).is_none();
        let words = Vec::from_iter(SIDES.into_iter().filter(is_free));
        let parsed = Parsed::condition(condition, self.language)?.with_qualified_names(&words);
        let expr =
            self.bind_names(&parsed, |binder, name| binder.in_either_side(name, join, right, inputs))?;
        Ok(self.checked(expr, &parsed))
    }

    fn in_either_side(
        &mut self,
        name: &Text,
        join: &document::Join,
        right: &Heading,
        inputs: &[Vec<Name>; 2],
    ) -> Result<Expr> {
        let find = |heading: &Heading, prefix: &str| heading.find(name.value.strip_prefix(prefix)?);
        let ours = find(self.heading(), "").or(find(self.heading(), "left."));
        let theirs = find(right, &join.prefix).or(find(right, "right."));
        let is_shared_key = std::iter::zip(&join.link.left, &join.link.right)
            .any(|(left, right)| left == name && right == name);
        let error = match (ours, theirs) {
            (Some(_), Some(_)) if !is_shared_key => {
                let message = format!(
                    "both sides have a column called `{0}`; write `left.{0}` or `right.{0}`",
                    name.value
                );
                Error::new(Code::NameClash, message)
            }
            (Some(column), _) | (_, Some(column)) => return Ok(Expr::Column(column)),
            (None, None) if let Some(column) = find(right, "") => return Ok(Expr::Column(column)),
            (None, None) => {
                let prefix = if join.prefix.is_empty() { "right." } else { &join.prefix };
                let theirs = Vec::from_iter(right.names().map(|name| format!("{prefix}{name}")));
                let known = self.heading().names().chain(theirs.iter().map(String::as_str));
                Error::unknown(Code::UnknownColumn, "column", &name.value, known)
            }
        };
        // The column may yet come to an open side. That shows it to be missing only once it has rows.
        let may_gain_it = |side: usize| {
            ![self.heading(), right][side].is_fixed
                && !name.value.starts_with(&format!("{}.", SIDES[1 - side]))
        };
        match [1, 0].into_iter().find(|side| may_gain_it(*side)) {
            Some(side) => self.fail_with_data_in(inputs[side].clone(), &error),
            None => return Err(error.at(&name.span)),
        }
        Ok(Expr::null())
    }

    /// What an error shows of a pair: its left row, and those of its right row's columns that a `test` reads.
    pub(super) fn heading_of_pair(&self, test: &Expr, right: &Heading) -> Arc<Heading> {
        let mut pair = self.heading().clone();
        let is_read = |column: ColumnId| test.columns().any(|read| read == column);
        for (name, column) in right.named.iter().filter(|(_, column)| is_read(*column)) {
            let name = if pair.find(name).is_some() { format!("right.{name}") } else { name.to_string() };
            pair.set(&name, *column);
        }
        Arc::new(pair)
    }
}
