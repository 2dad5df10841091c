//! Parses a sheet's formulas, refuses those that make no sense, and puts the rest in order.

use std::collections::HashMap;

use crate::data::error::did_you_mean;
use crate::data::{Code, Error, Result};
use crate::front::dependencies::dependency_order;
use crate::front::document::{Formula, Over, Sheet};
use crate::front::expression::Parsed;
use crate::front::language::Language;
use crate::front::text::Text;

pub(super) struct Formulas<'a> {
    pub written: &'a [Formula],
    pub parsed: Vec<Parsed>,
    by_name: HashMap<&'a str, usize>,
    /// Each formula, after all that it reads.
    order: Vec<usize>,
    /// How many rounds of aggregating lie under each. A reduce is at least one above the cells that it aggregates.
    levels: Vec<usize>,
}

impl<'a> Formulas<'a> {
    pub fn new(sheet: &'a Sheet, language: &Language) -> Result<Self> {
        let written = &sheet.formulas[..];
        let by_name = written.iter().enumerate().map(|(at, formula)| (&*formula.name.value, at)).collect();
        let mut formulas =
            Formulas { written, parsed: Vec::new(), by_name, order: Vec::new(), levels: Vec::new() };
        for formula in written {
            let parsed = formulas.parse(formula, language);
            formulas
                .parsed
                .push(parsed.map_err(|error| error.about(format_args!("formula `{}`", formula.name.value)))?);
        }

        let reads = formulas.parsed.iter().zip(written).map(|(parsed, written)| {
            parsed.names().chain(aggregated(parsed, written)).filter_map(|name| formulas.find(name)).collect()
        });
        let names: Vec<&Text> = written.iter().map(|formula| &formula.name).collect();
        formulas.order = dependency_order(&names, "formulas", &reads.collect::<Vec<_>>())?;

        formulas.levels = vec![0; written.len()];
        for at in formulas.order.clone() {
            let (parsed, level_of) =
                (&formulas.parsed[at], |name| formulas.find(name).map_or(0, |at| formulas.levels[at]));
            let aggregated = aggregated(parsed, &written[at]).map(|name| level_of(name) + 1);
            let least = usize::from(matches!(written[at].over, Some(Over::AllRows | Over::Partition(_))));
            formulas.levels[at] = parsed.names().map(level_of).chain(aggregated).fold(least, usize::max);
        }
        Ok(formulas)
    }

    fn parse(&self, formula: &Formula, language: &Language) -> Result<Parsed> {
        let mut parsed = language.formula(&formula.text)?;
        if let Some(results) = &formula.results {
            parsed = parsed.with_results(results);
        }
        if formula.over.is_none() {
            return parsed.without_aggregates(|call| {
                let (written, name) = (serde_json::Value::from(&*call.written), call.function.name());
                format!("an `expr` cannot aggregate; add {{as: the_{name}, reduce: {written}}} and use `the_{name}` here")
            });
        }
        let over = |name: &Text| self.find(name).and_then(|at| self.written[at].over.as_ref());
        let is_by_partition = |over: Option<&Over>| matches!(over, Some(Over::Partition(_)));
        if let Some(Text { value, span }) =
            parsed.names().find(|name| is_by_partition(over(name)) && !is_by_partition(formula.over.as_ref()))
        {
            let message = format!(
                "`{value}` has a value for each partition, so here it must be inside an aggregate, as in `max({value})`"
            );
            return Err(Error::new(Code::MisplacedAggregate, message).at(span));
        }
        if let Some(Text { value, span }) = parsed.names().find(|name| over(name).is_none()) {
            let reduces = self
                .written
                .iter()
                .filter(|other| other.over.is_some() && other.name.value != formula.name.value);
            let hint = did_you_mean(value, &Vec::from_iter(reduces.map(|other| &*other.name.value)))
                .unwrap_or_default();
            let message = format!(
                "`{value}` is not a reduce, so here it must be inside an aggregate, as in `sum({value})`{hint}"
            );
            return Err(Error::new(Code::MisplacedAggregate, message).at(span));
        }
        Ok(parsed)
    }

    pub fn find(&self, name: &Text) -> Option<usize> {
        self.by_name.get(&*name.value).copied()
    }

    pub fn name(&self, at: usize) -> &'a str {
        &self.written[at].name.value
    }

    pub fn top_level(&self) -> usize {
        self.levels.iter().copied().max().unwrap_or(0)
    }

    /// The formulas of a level that are `wanted`, each after all that it reads.
    pub fn at_level(&self, level: usize, wanted: impl Fn(&Formula) -> bool) -> Vec<usize> {
        self.order
            .iter()
            .copied()
            .filter(|at| self.levels[*at] == level && wanted(&self.written[*at]))
            .collect()
    }
}

/// The names of the sheet's own rows that a formula aggregates, or divides those by.
fn aggregated<'f>(parsed: &'f Parsed, formula: &'f Formula) -> impl Iterator<Item = &'f Text> {
    let calls = parsed.aggregates().filter(|_| !matches!(formula.over, Some(Over::Other(_))));
    let partition = if let Some(Over::Partition(names)) = &formula.over { &names[..] } else { &[] };
    calls.flat_map(|call| call.names()).chain(partition)
}
