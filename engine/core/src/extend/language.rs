//! All that one engine's pipelines may say: the built-in language, and what its host has added.

use std::fmt;
use std::sync::Arc;

use tallyflow_operators::expr::{Function, Op, Signature};
use tallyflow_operators::hosted::{Hosted, Scalar};
use tallyflow_operators::reduce::AggregateFn;

use super::{Aggregate, Compiler, compiler};
use crate::pipeline::{Text, stage_ops};
use crate::syntax::{Parsed, is_reserved};
use crate::{Code, Error, Limits, Result};

#[derive(Clone, Debug)]
pub(crate) struct Language {
    pub limits: Limits,
    pub sheets: Sheets,
    functions: Vec<Signature>,
    /// Each with its name in SQL, if a host gave one.
    aggregates: Vec<(AggregateFn, Option<String>)>,
    /// The first name that could not be registered.
    refusal: Option<Error>,
}

/// Where a sheet gets its expressions.
#[derive(Clone)]
pub(crate) enum Sheets {
    BuiltIn,
    Hosted(Arc<dyn Compiler>),
    Unavailable,
}

/// What an engine has. [`Engine::capabilities`](crate::Engine::capabilities) gives it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Capabilities {
    /// The ops of the stages that it installs.
    pub stages: Vec<&'static str>,
    /// The ops of the stages that it refuses, as it does `sheet` when it has no compiler.
    pub unavailable: Vec<&'static str>,
    /// Its scalar functions, built-in and registered.
    pub functions: Vec<String>,
    /// Its aggregates, likewise.
    pub aggregates: Vec<AggregateInfo>,
}

/// An aggregate that an engine has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AggregateInfo {
    /// Its name in a pipeline.
    pub name: String,
    /// The SQL name that it was registered with.
    pub sql_name: Option<String>,
}

impl Default for Language {
    fn default() -> Self {
        Language {
            limits: Limits::default(),
            sheets: Sheets::BuiltIn,
            functions: Signature::built_in().collect(),
            aggregates: AggregateFn::built_in().map(|function| (function, None)).into(),
            refusal: None,
        }
    }
}

impl Language {
    pub fn add_function(&mut self, arguments: usize, function: Hosted<Scalar>) {
        self.claim(function.name());
        let (name, arity) = (function.name().into(), arguments..=arguments);
        self.functions.push(Signature { name, arity, op: Op::Apply(Function::Hosted(function)) });
    }

    pub fn add_aggregate(&mut self, name: &str, aggregate: Aggregate) {
        self.claim(name);
        self.aggregates.push((aggregate.link(name), aggregate.sql_name));
    }

    fn claim(&mut self, name: &str) {
        let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        let (code, problem) = if !is_word {
            (Code::InvalidParameter, "a name is a letter, and then letters, digits and underscores")
        } else if is_reserved(name) || self.names().any(|taken| taken.eq_ignore_ascii_case(name)) {
            (Code::NameClash, "that name is built in or already registered")
        } else {
            return;
        };
        self.refusal.get_or_insert(Error::new(code, format!("cannot register `{name}`: {problem}")));
    }

    /// Refuses what the builder was given that cannot be used.
    pub fn validate(&self) -> Result<()> {
        self.limits.validate()?;
        self.refusal.clone().map_or(Ok(()), Err)
    }

    fn aggregate_names(&self) -> impl Iterator<Item = &str> {
        self.aggregates.iter().map(|(function, _)| function.name())
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().map(|function| &*function.name).chain(self.aggregate_names())
    }

    pub fn function(&self, name: &Text) -> Result<&Signature> {
        let found = self.functions.iter().find(|function| function.name.eq_ignore_ascii_case(&name.value));
        found.ok_or_else(|| {
            Error::unknown(Code::UnknownFunction, "function", &name.value, self.names()).at(&name.span)
        })
    }

    pub fn find_aggregate(&self, name: &str) -> Option<AggregateFn> {
        self.aggregates
            .iter()
            .map(|(function, _)| function)
            .find(|known| known.name().eq_ignore_ascii_case(name))
            .cloned()
    }

    pub fn aggregate(&self, name: &Text) -> Result<AggregateFn> {
        let unknown =
            || Error::unknown(Code::UnknownFunction, "aggregate", &name.value, self.aggregate_names());
        self.find_aggregate(&name.value).ok_or_else(|| unknown().at(&name.span))
    }

    /// Prepares the text of a sheet's formula.
    pub fn formula(&self, text: &Text) -> Result<Parsed> {
        match &self.sheets {
            Sheets::BuiltIn => Parsed::with_aggregates(text, self),
            Sheets::Hosted(compiler) => compiler::compile(&**compiler, text, self),
            Sheets::Unavailable => Err(Error::new(
                Code::Unavailable,
                "`sheet` is unavailable: this engine has no expression compiler",
            )
            .at(&text.span)),
        }
    }

    pub fn capabilities(&self) -> Capabilities {
        let (unavailable, stages) =
            stage_ops().partition(|op| *op == "sheet" && matches!(self.sheets, Sheets::Unavailable));
        let info = |(function, sql_name): &(AggregateFn, Option<String>)| AggregateInfo {
            name: function.name().into(),
            sql_name: sql_name.clone(),
        };
        let functions = self.functions.iter().map(|function| function.name.clone()).collect();
        Capabilities {
            stages,
            unavailable,
            functions,
            aggregates: self.aggregates.iter().map(info).collect(),
        }
    }
}

impl fmt::Debug for Sheets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Sheets::BuiltIn => "BuiltIn",
            Sheets::Hosted(_) => "Hosted",
            Sheets::Unavailable => "Unavailable",
        })
    }
}
