//! Wraps a host's functions, which take and give owned values, so that a dataflow can call them on packed ones.

use std::ops::Range;
use std::sync::Arc;

use tallyflow_operators::expr::hosted::{Framewise, Hosted, Outcome, Scalar};
use tallyflow_operators::value::{Datum, Row, convert};

use crate::data::{Failure, Type, Value};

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
        let function = Arc::clone(&function);
        let run = Vec::from_iter(run.iter().copied().map(Value::owning));
        Box::new(move |frame, row| packed(function(&run[frame], row).map(Into::into), Type::Any))
    };
    Hosted::new(name, Arc::new(code))
}

/// Packs what a host's code gave, converted to the type that it promised.
pub(super) fn packed(result: Result<Value, Failure>, promised: Type) -> Outcome {
    let value = result.map_err(|failure| failure.to_string())?;
    match convert::losslessly(value.datum(), promised) {
        Some(datum) => Ok(Row::pack([datum])),
        None => Err(format!("it gave {}, not the type {promised}", value.datum().describe())),
    }
}
