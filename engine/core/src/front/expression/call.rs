//! Calls of scalar functions.

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use tallyflow_operators::expr::{Expr, Op, Signature};

use super::convert::{Converter, has_no_zone};
use crate::data::{Code, Error, Result};
use crate::front::syntax::word;
use crate::front::text::Text;

impl<'t> Converter<'_, 't> {
    pub(super) fn call(&mut self, call: &'t ast::Function) -> Result<Expr> {
        let in_catalog =
            call.name.0.len() == 2 && call.name.0[0].to_string().eq_ignore_ascii_case("pg_catalog");
        let ([name], FunctionArguments::List(list)) = (&call.name.0[usize::from(in_catalog)..], &call.args)
        else {
            return Err(self.unsupported(call));
        };
        let name = word(self.text, name.as_ident().ok_or_else(|| self.unsupported(call))?);
        self.language.require_function(&name)?;
        let signature = self.language.function(&name)?;
        if list.duplicate_treatment.is_some() || call.filter.is_some() {
            let message =
                format!("`{}` is not an aggregate, so it takes no `distinct` or `filter`", name.value);
            return Err(Error::new(Code::InvalidParameter, message).at(&name.span));
        }
        let is_plain = call.over.is_none() && list.clauses.is_empty() && call.within_group.is_empty();
        let arguments =
            plain_arguments(call, false).filter(|_| is_plain).ok_or_else(|| self.unsupported(call))?;
        require_arity(&name, arguments.len(), signature)?;
        let mut op = signature.op.clone();
        if op == Op::built_in("timezone") && has_no_zone(arguments[1]) {
            op = Op::built_in("at time zone");
        }
        let operands = self.all(arguments)?;
        self.apply(op, operands).map_err(|error| error.at(&name.span))
    }
}

/// The arguments of a call, if each is just an expression. A lone `*`, where it is allowed, is the same as none.
pub(in crate::front) fn plain_arguments(call: &ast::Function, allow_star: bool) -> Option<Vec<&ast::Expr>> {
    // An `==` on any part of the tree would compile the comparison of all of SQL, a sixth of this crate.
    let (FunctionArguments::List(list), FunctionArguments::None, None) =
        (&call.args, &call.parameters, call.null_treatment)
    else {
        return None;
    };
    if allow_star && matches!(list.args[..], [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) {
        return Some(Vec::new());
    }
    let plain = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Some(argument),
        _ => None,
    });
    plain.collect()
}

fn require_arity(name: &Text, given: usize, function: &Signature) -> Result<()> {
    if function.arity.contains(&given) {
        return Ok(());
    }
    let wanted = match (*function.arity.start(), *function.arity.end()) {
        (least, usize::MAX) => format!("at least {least} argument"),
        (1, 1) => "1 argument".into(),
        (least, most) if least == most => format!("{least} arguments"),
        (least, most) if least + 1 == most => format!("{least} or {most} arguments"),
        (least, most) => format!("{least} to {most} arguments"),
    };
    let usage = function.parameters.map(|parameters| format!(": `{}({parameters})`", function.name));
    let message = format!("`{}` takes {wanted}, not {given}{}", name.value, usage.unwrap_or_default());
    Err(Error::new(Code::InvalidParameter, message).at(&name.span))
}
