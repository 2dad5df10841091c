//! A host's own language for a sheet's formulas.

use tallyflow_operators::expr::Function;
use tallyflow_operators::ops::reduce::AggregateFn;

use super::aggregate::Aggregate;
use super::hosted::scalar;
use crate::data::{Failure, Value};

/// Prepares the text of a sheet's `expr` or `reduce`. It is called when the view is planned, never for a row.
///
/// The engine sees which names the result reads, so it still orders the formulas, refuses cycles, and
/// evaluates only the cells that a change affects.
///
/// ```
/// use tallyflow::extend::{Compiled, Compiler, Failure};
///
/// /// Formulas as a spreadsheet writes them.
/// struct LeadingEquals;
///
/// impl Compiler for LeadingEquals {
///     fn compile(&self, text: &str) -> Result<Compiled, Failure> {
///         Ok(Compiled::built_in(text.strip_prefix('=').ok_or("a formula starts with `=`")?))
///     }
/// }
///
/// let engine = tallyflow::Engine::builder().compiler(LeadingEquals).build()?;
/// # Ok::<(), tallyflow::Error>(())
/// ```
pub trait Compiler: Send + Sync + 'static {
    /// The prepared formula. An error refuses the install.
    fn compile(&self, text: &str) -> Result<Compiled, Failure>;
}

/// A prepared formula, or a part of one.
#[derive(Clone, Debug)]
pub struct Compiled(pub(crate) CompiledForm);

#[derive(Clone, Debug)]
pub(crate) enum CompiledForm {
    Name(String),
    BuiltIn(String),
    Call(Function, Vec<Compiled>),
    Aggregate(AggregateFn, Box<Compiled>),
    NamedAggregate(String, Box<Compiled>),
}

impl Compiled {
    /// The value of a column, or of another formula.
    pub fn name(name: &str) -> Self {
        Compiled(CompiledForm::Name(name.into()))
    }

    /// An expression in the built-in language.
    pub fn built_in(text: &str) -> Self {
        Compiled(CompiledForm::BuiltIn(text.into()))
    }

    /// A function of the values of `inputs`, nulls included. Errors call it `name`.
    pub fn call<V: Into<Value>>(
        name: &str,
        inputs: impl IntoIterator<Item = Compiled>,
        function: impl Fn(&[Value]) -> Result<V, Failure> + Send + Sync + 'static,
    ) -> Self {
        Compiled(CompiledForm::Call(
            Function::Hosted(scalar(name, function).unique()),
            inputs.into_iter().collect(),
        ))
    }

    /// An aggregate that need not be registered, of `input` in every row. Errors call it `name`.
    pub fn aggregate(name: &str, aggregate: &Aggregate, input: Compiled) -> Self {
        Compiled(CompiledForm::Aggregate(aggregate.link(name), input.into()))
    }

    /// The built-in or registered aggregate with this name, of `input` in every row.
    pub fn named_aggregate(name: &str, input: Compiled) -> Self {
        Compiled(CompiledForm::NamedAggregate(name.into(), input.into()))
    }
}
