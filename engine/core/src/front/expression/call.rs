//! Calls of functions and aggregates.

use sqlparser::ast::{self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArguments};
use tallyflow_operators::expr::{Expr, Signature};

use super::convert::Converter;
use super::prepare::prepared;
use super::{AggregateCall, Parsed, Reference, tokens};
use crate::data::{Code, Error, Result};
use crate::front::document::Text;

impl Converter<'_> {
    pub(super) fn call(&mut self, call: ast::Function) -> Result<Expr> {
        let ([name], FunctionArguments::List(list)) = (&call.name.0[..], &call.args) else {
            return Err(self.unsupported(call));
        };
        let name = name.as_ident().ok_or_else(|| self.unsupported(&call))?;
        let name = self.word(name.clone());
        if self.language.is_window_function(&name.value) {
            return Err(tokens::window_function(&name.value, &name.span));
        }
        self.language.require_function(&name)?;
        // An `==` on any part of the tree would compile the comparison of all of SQL, a sixth of this crate.
        let is_plain = matches!(call.parameters, FunctionArguments::None) && call.null_treatment.is_none();
        if !is_plain || call.over.is_some() || !list.clauses.is_empty() || !call.within_group.is_empty() {
            return Err(self.unsupported(call));
        }
        let distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);

        if let Some(function) = self.language.find_aggregate(&name.value) {
            let written = format!("{}{}", call.name, call.args);
            let mut arguments = self.arguments(call.args, true)?.into_iter();
            let argument = arguments.next().map(|argument| self.within_aggregate(argument)).transpose()?;
            let filter = call.filter.map(|filter| self.within_aggregate(*filter)).transpose()?;
            let call = AggregateCall { function, distinct, argument, filter, written, span: name.span };
            let constants = self.all(arguments)?;
            let call = call.with_constants(&constants)?;
            return Ok(self.refer(Reference::Aggregate(call.into())));
        }
        let signature = self.language.function(&name)?;
        if distinct || call.filter.is_some() {
            let message =
                format!("`{}` is not an aggregate, so it takes no `distinct` or `filter`", name.value);
            return Err(Error::new(Code::InvalidParameter, message).at(&name.span));
        }
        let arguments = self.arguments(call.args, false)?;
        require_arity(&name, arguments.len(), signature)?;
        let operands = self.all(arguments)?;
        prepared(signature.op.clone(), operands, self.language).map_err(|error| error.at(&name.span))
    }

    /// The arguments of a call. A lone `*`, where it is allowed, is the same as no argument.
    fn arguments(&self, arguments: FunctionArguments, allow_star: bool) -> Result<Vec<ast::Expr>> {
        let FunctionArguments::List(list) = arguments else { return Ok(Vec::new()) };
        if allow_star && matches!(list.args[..], [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) {
            return Ok(Vec::new());
        }
        let plain = list.args.into_iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Ok(argument),
            other => Err(self.unsupported(other)),
        });
        plain.collect()
    }

    fn within_aggregate(&self, tree: ast::Expr) -> Result<Parsed> {
        Converter::new(self.text, self.language, self.depth).finish(tree)?.within_aggregate()
    }
}

fn require_arity(name: &Text, given: usize, function: &Signature) -> Result<()> {
    if function.arity.contains(&given) {
        return Ok(());
    }
    let wanted = match (*function.arity.start(), *function.arity.end()) {
        (least, usize::MAX) => format!("at least {least} argument"),
        (1, 1) => "1 argument".into(),
        (least, most) if least == most => format!("{least} arguments"),
        (least, most) => format!("{least} or {most} arguments"),
    };
    let message = format!("`{}` takes {wanted}, not {given}", name.value);
    Err(Error::new(Code::InvalidParameter, message).at(&name.span))
}
