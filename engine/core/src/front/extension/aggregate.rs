//! Aggregates that a host defines.

use std::fmt;
use std::sync::Arc;

use tallyflow_operators::expr::hosted::{Accumulate, Hosted, Kernel, Outcome};
use tallyflow_operators::ops::reduce::AggregateFn;
use tallyflow_operators::value::{Datum, Row};

use super::hosted::packed;
use crate::data::{Failure, Type, Value};

/// The state of an invertible aggregate, for one group. It is never given a null.
///
/// Its value must depend only on the values that are in it, and not on their order or on those that
/// have left. Keep it small: each update works on a clone, so that one that fails leaves it whole.
pub trait Accumulator: Clone + Send + Sync + 'static {
    /// Takes a value in.
    fn add(&mut self, value: &Value) -> Result<(), Failure>;

    /// Takes out a value that was added.
    fn remove(&mut self, value: &Value) -> Result<(), Failure>;

    /// The result. Over no values an aggregate is null, and this is not called.
    fn value(&self) -> Result<Value, Failure>;

    /// Its state as a value, for a checkpoint. It must give one always, even while it is empty, or never.
    ///
    /// Without it, a view over stored rows is built again when the engine is opened, and one over a stream has all
    /// that stream's rows kept on disk.
    fn save(&self) -> Option<Value> {
        None
    }

    /// Takes up a state that [`save`](Accumulator::save) gave, perhaps in an earlier version of the program. It is
    /// called on a clone of the empty accumulator.
    fn load(&mut self, _saved: &Value) -> Result<(), Failure> {
        Err("it has no `load`".into())
    }
}

/// An aggregate to [register](crate::EngineBuilder::aggregate). It works wherever the built-in ones do.
///
/// ```
/// use tallyflow::extend::Aggregate;
/// use tallyflow::{Engine, Type};
///
/// let range = Aggregate::over_floats(|sorted| Ok(sorted[sorted.len() - 1] - sorted[0])).returns(Type::Float);
/// let engine = Engine::builder().aggregate("range", range).build()?;
/// # Ok::<(), tallyflow::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Aggregate {
    link: Arc<Linker>,
    returns: Type,
    pub(crate) sql_name: Option<String>,
}

/// Makes the function, given its name and its type.
type Linker = dyn Fn(&str, Type) -> AggregateFn + Send + Sync;

impl Aggregate {
    /// An aggregate that is updated a value at a time. Each group starts with a clone of `empty`.
    pub fn invertible(empty: impl Accumulator) -> Self {
        Aggregate::linked_by(move |name, returns| {
            let empty = empty.clone();
            let start = move || Box::new(Guarded { state: empty.clone(), returns }) as Box<dyn Accumulate>;
            AggregateFn::Accumulator(Hosted::new(name, Arc::new(start)), returns)
        })
    }

    /// A function of all of a group's numbers, as floats in ascending order, and never of none. It
    /// runs once in each transaction that changes them.
    pub fn over_floats<V: Into<Value>>(
        kernel: impl Fn(&[f64]) -> Result<V, Failure> + Send + Sync + 'static,
    ) -> Self {
        Aggregate::kernel(kernel, AggregateFn::FloatKernel)
    }

    /// As [`Aggregate::over_floats`], for a column of ints.
    pub fn over_ints<V: Into<Value>>(
        kernel: impl Fn(&[i64]) -> Result<V, Failure> + Send + Sync + 'static,
    ) -> Self {
        Aggregate::kernel(kernel, AggregateFn::IntKernel)
    }

    /// Fixes the type of its result. That types the view's column, and lets a sheet defer cells that read it.
    pub fn returns(self, returns: Type) -> Self {
        Aggregate { returns, ..self }
    }

    /// Names the SQL aggregate that gives the same result. [`Capabilities`](crate::extend::Capabilities) reports it.
    pub fn sql_name(self, name: &str) -> Self {
        Aggregate { sql_name: Some(name.into()), ..self }
    }

    pub(crate) fn link(&self, name: &str) -> AggregateFn {
        (self.link)(name, self.returns)
    }

    fn linked_by(link: impl Fn(&str, Type) -> AggregateFn + Send + Sync + 'static) -> Self {
        Aggregate { link: Arc::new(link), returns: Type::Any, sql_name: None }
    }

    fn kernel<T: 'static, V: Into<Value>>(
        kernel: impl Fn(&[T]) -> Result<V, Failure> + Send + Sync + 'static,
        variant: fn(Hosted<Kernel<T>>, Type) -> AggregateFn,
    ) -> Self {
        let kernel = Arc::new(kernel);
        Aggregate::linked_by(move |name, returns| {
            let kernel = Arc::clone(&kernel);
            let code = move |column: &[T]| packed(kernel(column).map(Into::into), returns);
            variant(Hosted::new(name, Arc::new(code)), returns)
        })
    }
}

impl fmt::Debug for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Aggregate")
            .field("returns", &self.returns)
            .field("sql_name", &self.sql_name)
            .finish_non_exhaustive()
    }
}

/// A host's accumulator, which is updated on a clone so that a failure leaves it as it was.
struct Guarded<A> {
    state: A,
    returns: Type,
}

impl<A: Accumulator> Accumulate for Guarded<A> {
    fn update(&mut self, value: Datum<'_>, diff: i64) -> Result<(), String> {
        let mut next = self.state.clone();
        let value = Value::owning(value);
        let outcome = if diff > 0 { next.add(&value) } else { next.remove(&value) };
        outcome.map_err(|failure| failure.to_string())?;
        self.state = next;
        Ok(())
    }

    fn value(&self) -> Outcome {
        packed(self.state.value(), self.returns)
    }

    fn save(&self) -> Option<Row> {
        Some(Row::pack([self.state.save()?.datum()]))
    }

    fn load(&mut self, saved: Datum<'_>) -> Result<(), String> {
        self.state.load(&Value::owning(saved)).map_err(|failure| failure.to_string())
    }
}
