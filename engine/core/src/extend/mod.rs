//! A host's own aggregates and expression compiler.
//!
//! They are registered on an [`EngineBuilder`](crate::EngineBuilder), as scalar functions are, for that
//! engine only. All must be deterministic, because the engine may run them again to undo a row. An error
//! or a panic in one is an evaluation error of the view that called it.

mod aggregate;
mod compiler;
mod language;

use std::sync::Arc;

use tallyflow_operators::hosted::{Hosted, Outcome, Scalar};
use tallyflow_operators::value::{Datum, Row, convert};

pub use aggregate::{Accumulator, Aggregate};
pub use compiler::{Compiled, Compiler};
pub use language::{AggregateInfo, Capabilities};
pub(crate) use language::{Language, Sheets};

use crate::{Type, Value};

/// Why host code could not give a value. Any error converts to it, and so does text.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Wraps a function of values for the dataflow.
pub(crate) fn scalar<V: Into<Value>>(
    name: &str,
    function: impl Fn(&[Value]) -> Result<V, Failure> + Send + Sync + 'static,
) -> Hosted<Scalar> {
    let code = move |arguments: &[Datum<'_>]| {
        let arguments: Vec<Value> = arguments.iter().copied().map(Value::owning).collect();
        packed(function(&arguments).map(Into::into), Type::Any)
    };
    Hosted::new(name, Arc::new(code))
}

/// What host code gave, as the type that it promised.
fn packed(result: Result<Value, Failure>, promised: Type) -> Outcome {
    let value = result.map_err(|failure| failure.to_string())?;
    let converted = convert::losslessly(value.datum(), promised);
    converted
        .map(|datum| Row::pack([datum]))
        .ok_or_else(|| format!("it gave {}, not the type {promised}", value.datum().describe()))
}
