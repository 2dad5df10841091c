//! A host's own aggregates and expression compiler.
//!
//! They are registered on an [`EngineBuilder`](crate::EngineBuilder), as scalar functions are, for that
//! engine only. All must be deterministic, because the engine may run them again to undo a row. An error
//! or a panic in one is an evaluation error of the view that called it.

mod aggregate;
mod compiler;
mod language;

use std::ops::Range;
use std::sync::Arc;

use tallyflow_operators::hosted::{Framewise, Hosted, Outcome, Scalar};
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

/// Wraps a function of a frame's values, and of a row's place among them, for the dataflow.
pub(crate) fn framewise<V: Into<Value>>(
    name: &str,
    function: impl Fn(&[Value], usize) -> Result<V, Failure> + Send + Sync + 'static,
) -> Hosted<Framewise> {
    let function = Arc::new(function);
    let code = move |run: &[Datum<'_>]| -> Box<dyn Fn(Range<usize>, usize) -> Outcome> {
        let (function, run) = (Arc::clone(&function), Vec::from_iter(run.iter().copied().map(Value::owning)));
        Box::new(move |frame, row| packed(function(&run[frame], row).map(Into::into), Type::Any))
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
