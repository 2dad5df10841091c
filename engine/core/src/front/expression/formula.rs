//! A sheet's formulas, which are in the built-in language unless the host has given a compiler.

use tallyflow_operators::expr::Op;
use tallyflow_operators::expr::hosted::guarded;

use super::parsed::{AggregateCall, Parsed};
use crate::data::{Code, Error, Result};
use crate::front::extension::{Compiled, CompiledForm, Compiler};
use crate::front::language::{Language, Sheets};
use crate::front::syntax::too_deep;
use crate::front::text::Text;

impl Language {
    /// Prepares the text of a sheet's formula.
    pub fn formula(&self, text: &Text) -> Result<Parsed> {
        match &self.sheets {
            Sheets::BuiltIn => Parsed::with_aggregates(text, self),
            Sheets::Hosted(compiler) => compile(&**compiler, text, self),
            Sheets::Unavailable => Err(Error::new(
                Code::Unavailable,
                "`sheet` is unavailable: this engine has no expression compiler",
            )
            .at(&text.span)),
        }
    }
}

fn compile(compiler: &dyn Compiler, formula: &Text, language: &Language) -> Result<Parsed> {
    let compiled = guarded(|| compiler.compile(&formula.value).map_err(|failure| failure.to_string()));
    let compiled = compiled.map_err(|cause| Error::new(Code::Syntax, cause).at(&formula.span))?;
    compiled.parsed(formula, language, 0)
}

impl Compiled {
    /// Converts a host's tree. Everything in it is attributed to the place of the whole formula.
    fn parsed(self, formula: &Text, language: &Language, depth: usize) -> Result<Parsed> {
        if depth > language.limits.expression_depth {
            return Err(too_deep(formula, &language.limits));
        }
        let text = |value| Text { value, span: formula.span.clone() };
        let inner = |part: Compiled| part.parsed(formula, language, depth + 1);
        let (function, input) = match self.0 {
            CompiledForm::Name(name) => return Ok(Parsed::name(&text(name))),
            CompiledForm::BuiltIn(source) => return Parsed::with_aggregates(&text(source), language),
            CompiledForm::Call(function, inputs) => {
                let operands = inputs.into_iter().map(inner).collect::<Result<_>>()?;
                return Ok(Parsed::applying(Op::Apply(function), operands));
            }
            CompiledForm::Aggregate(function, input) => (function, input),
            CompiledForm::NamedAggregate(name, input) => (language.aggregate(&text(name))?, input),
        };
        let argument = inner(*input)?.within_aggregate()?;
        let call = AggregateCall {
            function,
            distinct: false,
            argument: Some(argument),
            filter: None,
            written: formula.value.clone(),
            span: formula.span.clone(),
        };
        Ok(Parsed::aggregate(call.with_constants(&[])?))
    }
}
