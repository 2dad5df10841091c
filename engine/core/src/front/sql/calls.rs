//! Tells what kind of function a call is of, and binds those that only SQL has.

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use tallyflow_operators::expr::{Expr, Op};

use super::binder::Binder;
use super::exprs::int;
use super::refusals::{forbid, invalid, unsupported};
use super::table_functions::is_set_returning;
use crate::data::{Code, Error, Result};
use crate::front::expression::plain_arguments;
use crate::front::syntax::{CLOCK_WORDS, folded};
use crate::front::text::Text;

/// Those whose values change while no row does.
const VOLATILE: [&str; 8] = [
    "random",
    "gen_random_uuid",
    "nextval",
    "currval",
    "clock_timestamp",
    "timeofday",
    "current_time",
    "localtime",
];

const INTERVAL_PARTS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

impl<'t> Binder<'t> {
    /// A function's name, in lower case, with its place.
    pub fn function_name(&self, name: &ast::ObjectName) -> Result<Text> {
        let word = match &name.0[..] {
            [word] => word.as_ident(),
            [schema, word] if schema.as_ident().is_some_and(|schema| folded(schema) == "pg_catalog") => {
                word.as_ident()
            }
            _ => None,
        };
        let word =
            word.ok_or_else(|| unsupported(format_args!("the function `{:.60}`", name.to_string())))?;
        Ok(Text { value: word.value.to_lowercase(), span: self.place(word) })
    }

    /// Binds a call, unless it is of a plain function that pipelines have too.
    pub fn call(&mut self, call: &'t ast::Function) -> Result<Option<Expr>> {
        let name = self.function_name(&call.name)?;
        self.language.require_function(&name)?;
        self.call_of(&name, call).map_err(|error| error.or_at(|| name.span.clone()))
    }

    fn call_of(&mut self, name: &Text, call: &'t ast::Function) -> Result<Option<Expr>> {
        forbid([("ignore nulls", call.null_treatment.is_some())])?;
        if let Some(window) = &call.over {
            return self.window_call(name, call, window).map(Some);
        }
        if self.is_aggregate(&name.value) {
            return self.group_aggregate(name, call).map(Some);
        }
        if self.is_window_function(&name.value) {
            let message = format!("`{}` is a window function, and needs `over (…)`", name.value);
            return Err(Error::new(Code::MisplacedAggregate, message));
        }
        if self.language.is_registered(&name.value) {
            return Ok(None);
        }
        let arguments = || {
            plain_arguments(call, false)
                .ok_or_else(|| unsupported(format_args!("`{:.60}`", call.to_string())))
        };
        Ok(Some(match (&*name.value, &call.args) {
            (volatile, _) if VOLATILE.contains(&volatile) => {
                let message =
                    format!("`{volatile}` is not supported, since a result must follow from the rows alone");
                return Err(Error::new(Code::Unsupported, message));
            }
            (word, written) if word == "now" || CLOCK_WORDS.contains(&word) => {
                if !matches!(written, FunctionArguments::None) && !arguments()?.is_empty() {
                    return Err(invalid(format!("`{word}` takes no arguments")));
                }
                self.clock(word)?
            }
            ("array", FunctionArguments::Subquery(query)) => self.array_subquery(query)?,
            ("make_interval", FunctionArguments::List(list)) => self.make_interval(&list.args)?,
            ("grouping", _) => self.grouping_call(arguments()?)?,
            ("row_to_json", _) => {
                let [row] = arguments()?[..] else { return Err(invalid("`row_to_json` takes 1 argument")) };
                self.expr(row)?
            }
            (other, _) if is_set_returning(other) => self.expansion_call(name, arguments()?)?,
            _ => return Ok(None),
        }))
    }

    /// Its arguments may be given by name, as in `days => 3`.
    fn make_interval(&mut self, arguments: &'t [FunctionArg]) -> Result<Expr> {
        let mut parts = vec![int(0); INTERVAL_PARTS.len()];
        for (at, argument) in arguments.iter().enumerate() {
            let (at, value) = match argument {
                FunctionArg::Unnamed(value) => (at, value),
                FunctionArg::Named { name, arg, .. }
                | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => {
                    let at = INTERVAL_PARTS.iter().position(|part| *part == folded(name));
                    let unknown =
                        || Error::unknown(Code::InvalidParameter, "argument", &name.value, INTERVAL_PARTS);
                    (at.ok_or_else(unknown)?, arg)
                }
                FunctionArg::ExprNamed { arg, .. } => (usize::MAX, arg),
            };
            let (Some(part), FunctionArgExpr::Expr(value)) = (parts.get_mut(at), value) else {
                return Err(invalid(format!("`make_interval` takes {}", INTERVAL_PARTS.join(", "))));
            };
            *part = self.expr(value)?;
        }
        self.apply(Op::built_in("make_interval"), parts)
    }
}
