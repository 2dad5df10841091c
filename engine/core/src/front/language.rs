//! All that one engine's pipelines may say: the built-in language, and what its host has added.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tallyflow_operators::expr::hosted::{Framewise, Hosted, Scalar};
use tallyflow_operators::expr::{Function, Op, Signature};
use tallyflow_operators::ops::reduce::AggregateFn;

use super::capabilities::{AggregateInfo, Capabilities};
use super::document::{Order, Stage, label_order, stage_ops, window_functions};
use super::extension::{Aggregate, Compiler};
use crate::data::{Code, Error, Limits, Result};
use crate::front::text::Text;

/// Words that the parser would not take for a function's name.
const KEYWORDS: [&str; 8] = ["cast", "try_cast", "case", "not", "null", "true", "false", "distinct"];

/// The scalar functions that were built in from the first. A host's function takes the place of any other.
const FIRST_FUNCTIONS: [&str; 34] = [
    "abs",
    "ceil",
    "coalesce",
    "concat",
    "contains",
    "date_trunc",
    "day",
    "ends_with",
    "epoch",
    "exp",
    "extract",
    "floor",
    "greatest",
    "hour",
    "if",
    "least",
    "length",
    "ln",
    "log10",
    "lower",
    "month",
    "nullif",
    "power",
    "regexp_like",
    "replace",
    "round",
    "sign",
    "split_part",
    "sqrt",
    "starts_with",
    "substr",
    "trim",
    "upper",
    "year",
];

/// A pattern that compiles to fewer bytes than this is not held to any limit, so that many views can each have
/// their own.
const LARGE_PATTERN: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Language {
    pub limits: Limits,
    pub sheets: Sheets,
    /// What the host has switched off.
    pub stages_off: Vec<String>,
    pub functions_off: Vec<String>,
    /// What the host calls the present form of its code, if anything.
    pub functions_version: Option<String>,

    functions: Vec<Signature>,
    /// Each with its name in SQL, if a host gave one.
    aggregates: Vec<(AggregateFn, Option<String>)>,
    windows: Vec<Hosted<Framewise>>,
    orders: Vec<Hosted<Scalar>>,
    /// The first name that could not be registered.
    refusal: Option<Error>,
    /// While a document is being installed, the bytes that its large patterns have taken so far.
    pattern_bytes: Option<Arc<AtomicUsize>>,
}

/// Where a sheet gets its expressions.
#[derive(Clone)]
pub(crate) enum Sheets {
    BuiltIn,
    Hosted(Arc<dyn Compiler>),
    Unavailable,
}

impl Default for Language {
    fn default() -> Self {
        Language {
            limits: Limits::default(),
            sheets: Sheets::BuiltIn,
            functions: Signature::built_in().collect(),
            aggregates: AggregateFn::built_in().map(|function| (function, None)).into(),
            stages_off: Vec::new(),
            functions_off: Vec::new(),
            functions_version: None,

            windows: Vec::new(),
            orders: Vec::new(),
            refusal: None,
            pattern_bytes: None,
        }
    }
}

impl Language {
    /// The language for the views of one document that is being installed. Only those are held to the limits on the
    /// size of a plan, so that a view which is there already can always be planned again.
    pub fn installing(&self) -> Language {
        Language { pattern_bytes: Some(Arc::default()), ..self.clone() }
    }

    pub fn is_installing(&self) -> bool {
        self.pattern_bytes.is_some()
    }

    /// Notes that a pattern of so many bytes has been compiled, and refuses it if the document's have taken too many.
    pub fn count_pattern(&self, bytes: usize) -> Result<()> {
        let Some(taken) = &self.pattern_bytes else { return Ok(()) };
        if bytes < LARGE_PATTERN {
            return Ok(());
        }
        let total = taken.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let most = self.limits.pattern_bytes;
        if total > most {
            return Err(Error::limit("the size of the compiled patterns", "pattern_bytes", most));
        }
        Ok(())
    }

    pub fn add_function(&mut self, arguments: usize, function: Hosted<Scalar>) {
        self.claim(function.name());
        self.claim_unless(function.name(), self.orders.iter().any(|known| known.name() == function.name()));
        let name = function.name().into();
        let arity = arguments..=arguments;
        self.functions.push(Signature {
            name,
            parameters: None,
            arity,
            op: Op::Apply(Function::Hosted(function)),
        });
    }

    pub fn add_aggregate(&mut self, name: &str, aggregate: Aggregate) {
        self.claim(name);
        self.aggregates.push((aggregate.link(name), aggregate.sql_name));
    }

    pub fn add_window_function(&mut self, function: Hosted<Framewise>) {
        self.claim(function.name());
        self.windows.push(function);
    }

    pub fn add_order(&mut self, order: Hosted<Scalar>) {
        let is_taken = self.scalars().any(|known| known.name() == order.name());
        self.claim_unless(order.name(), is_taken);
        self.orders.push(order);
    }

    /// The functions and the orders that the host has registered. A cluster tells them apart by name alone.
    fn scalars(&self) -> impl Iterator<Item = &Hosted<Scalar>> {
        let functions = self.functions.iter().filter_map(|function| match &function.op {
            Op::Apply(Function::Hosted(code)) => Some(code),
            _ => None,
        });
        functions.chain(&self.orders)
    }

    /// Whether a definition may call code of the host's that could be different when the engine is next opened. It errs
    /// towards yes.
    #[cfg(feature = "durable")]
    pub fn may_call_unversioned_code(&self, text: &str) -> bool {
        let is_hosted = |function: &&AggregateFn| !AggregateFn::built_in().contains(function);
        let aggregates =
            self.aggregates.iter().map(|(function, _)| function).filter(is_hosted).map(AggregateFn::name);
        let mut names =
            self.scalars().map(Hosted::name).chain(self.windows.iter().map(Hosted::name)).chain(aggregates);
        let is_named = |name: &str| text.to_lowercase().contains(&name.to_lowercase());
        (matches!(self.sheets, Sheets::Hosted(_)) && text.contains("sheet"))
            || (self.functions_version.is_none() && names.any(is_named))
    }

    /// All the code that the host has registered, in words, for the processes of a cluster to compare.
    pub fn registered(&self) -> BTreeSet<String> {
        let functions =
            self.functions.iter().filter(|function| matches!(function.op, Op::Apply(Function::Hosted(_))));
        let functions = functions
            .map(|function| format!("the function `{}` of arity {}", function.name, function.arity.end()));
        let aggregates = self.aggregates.iter().filter_map(|(function, _)| {
            let (kind, returns) = match function {
                AggregateFn::Accumulator(_, returns) => ("invertible", returns),
                AggregateFn::FloatKernel(_, returns) => ("over floats", returns),
                AggregateFn::IntKernel(_, returns) => ("over ints", returns),
                _ => return None,
            };
            Some(format!("the aggregate `{}` ({kind}, giving {returns})", function.name()))
        });
        let windows =
            self.windows.iter().map(|function| format!("the window function `{}`", function.name()));
        let orders = self.orders.iter().map(|order| format!("the key order `{}`", order.name()));
        functions.chain(aggregates).chain(windows).chain(orders).collect()
    }

    /// Makes the host's code available on this thread, so that a plan from another process can refer to it by name.
    pub fn provide(&self) {
        for code in self.scalars() {
            code.provide();
        }
        for code in &self.windows {
            code.provide();
        }
        for (function, _) in &self.aggregates {
            match function {
                AggregateFn::Accumulator(code, _) => code.provide(),
                AggregateFn::FloatKernel(code, _) => code.provide(),
                AggregateFn::IntKernel(code, _) => code.provide(),
                _ => {}
            }
        }
    }

    /// What a registered aggregate is called in SQL, if its host has said.
    pub fn sql_name(&self, function: &AggregateFn) -> Option<&str> {
        self.aggregates.iter().find(|(known, _)| known.name() == function.name())?.1.as_deref()
    }

    /// Claims a name for a function. Functions of every kind share one set of names.
    fn claim(&mut self, name: &str) {
        let gives_way = |function: &Signature| {
            let is_built_in = function.parameters.is_some();
            is_built_in
                && function.name.eq_ignore_ascii_case(name)
                && !FIRST_FUNCTIONS.contains(&&*function.name)
        };
        self.functions.retain(|function| !gives_way(function));
        self.claim_unless(name, is_reserved(name) || self.has(name));
    }

    fn has(&self, name: &str) -> bool {
        self.names().chain(self.window_names()).any(|known| known.eq_ignore_ascii_case(name))
    }

    /// Notes a refusal, for [`Language::validate`] to give, if a name that the host registers is malformed or taken.
    pub fn claim_unless(&mut self, name: &str, is_taken: bool) {
        let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        let (code, problem) = if !is_word {
            (Code::InvalidParameter, "a name is a letter, and then letters, digits and underscores")
        } else if is_taken {
            (Code::NameClash, "that name is built in or already registered")
        } else {
            return;
        };
        self.refusal.get_or_insert(Error::new(code, format!("cannot register `{name}`: {problem}")));
    }

    /// Refuses what the builder was given that cannot be used.
    pub fn validate(&self) -> Result<()> {
        self.limits.validate()?;
        if let Some(op) = self.stages_off.iter().find(|op| !stage_ops().any(|known| known == *op)) {
            return Err(Error::unknown(Code::UnknownOp, "op", op, stage_ops()));
        }
        if let Some(name) = self.functions_off.iter().find(|name| !self.has(name)) {
            let known = self.names().chain(self.window_names());
            return Err(Error::unknown(Code::UnknownFunction, "function", name, known));
        }
        match &self.refusal {
            Some(refusal) => Err(refusal.clone()),
            None => Ok(()),
        }
    }

    fn aggregate_names(&self) -> impl Iterator<Item = &str> {
        self.aggregates.iter().map(|(function, _)| function.name())
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().map(|function| &*function.name).chain(self.aggregate_names())
    }

    fn window_names(&self) -> impl Iterator<Item = &str> {
        window_functions().chain(self.windows.iter().map(Hosted::name))
    }

    fn is_on(&self, function: &str) -> bool {
        !self.functions_off.iter().any(|off| off.eq_ignore_ascii_case(function))
    }

    /// Refuses a stage that is switched off.
    pub fn require_stage(&self, stage: &Stage) -> Result<()> {
        if self.stages_off.iter().any(|op| op == stage.op) {
            Err(switched_off(stage.op).at(&stage.span))
        } else {
            Ok(())
        }
    }

    /// Refuses a function of any kind that is switched off.
    pub fn require_function(&self, name: &Text) -> Result<()> {
        if self.is_on(&name.value) { Ok(()) } else { Err(switched_off(&name.value).at(&name.span)) }
    }

    /// Whether a name is that of a function of any kind which the host has registered.
    pub fn is_registered(&self, name: &str) -> bool {
        let is_hosted = |function: AggregateFn| !AggregateFn::built_in().contains(&function);
        self.scalars().any(|known| known.name().eq_ignore_ascii_case(name))
            || self.window_function(name).is_some()
            || self.find_aggregate(name).is_some_and(is_hosted)
    }

    pub fn is_window_function(&self, name: &str) -> bool {
        self.window_names().any(|known| known.eq_ignore_ascii_case(name))
    }

    /// Finds a window function that the host has registered.
    pub fn window_function(&self, name: &str) -> Option<Hosted<Framewise>> {
        self.windows.iter().find(|known| known.name().eq_ignore_ascii_case(name)).cloned()
    }

    /// Finds the aggregate that a `window` stage names. Its refusal suggests window functions too.
    pub fn window_aggregate(&self, name: &Text) -> Result<AggregateFn> {
        self.find_aggregate(&name.value).ok_or_else(|| {
            let known = self.window_names().chain(self.aggregate_names());
            Error::unknown(Code::UnknownFunction, "window function", &name.value, known).at(&name.span)
        })
    }

    /// The function that gives what a value sorts by.
    pub fn order(&self, order: &Order) -> Result<Function> {
        let name = match order {
            Order::Labels(labels) => return Ok(label_order(labels.iter().map(|label| &label.value))),
            Order::Named(name) => name,
        };
        let found = self.orders.iter().find(|known| known.name() == name.value).cloned();
        found.map(Function::Hosted).ok_or_else(|| {
            let known = self.orders.iter().map(Hosted::name);
            let error = Error::unknown(Code::UnknownFunction, "key order", &name.value, known);
            error.about("`order` is a list of labels, or a name that the host has registered").at(&name.span)
        })
    }

    pub fn function(&self, name: &Text) -> Result<&Signature> {
        let found = self.functions.iter().find(|function| function.name.eq_ignore_ascii_case(&name.value));
        found.ok_or_else(|| {
            Error::unknown(Code::UnknownFunction, "function", &name.value, self.names()).at(&name.span)
        })
    }

    pub fn find_aggregate(&self, name: &str) -> Option<AggregateFn> {
        let mut functions = self.aggregates.iter().map(|(function, _)| function);
        functions.find(|known| known.name().eq_ignore_ascii_case(name)).cloned()
    }

    pub fn aggregate(&self, name: &Text) -> Result<AggregateFn> {
        self.require_function(name)?;
        let unknown =
            || Error::unknown(Code::UnknownFunction, "aggregate", &name.value, self.aggregate_names());
        self.find_aggregate(&name.value).ok_or_else(|| unknown().at(&name.span))
    }

    /// The capabilities of an engine with this language, and with sources of these names.
    pub fn capabilities<'a>(&self, sources: impl Iterator<Item = &'a str>) -> Capabilities {
        let (unavailable, stages) = stage_ops().partition(|op| {
            self.stages_off.iter().any(|off| off == op)
                || (*op == "sheet" && matches!(self.sheets, Sheets::Unavailable))
        });
        let on = |names: &mut dyn Iterator<Item = &str>| {
            names.filter(|name| self.is_on(name)).map(Into::into).collect()
        };
        let aggregates = self.aggregates.iter().filter(|(function, _)| self.is_on(function.name()));
        let aggregates = aggregates.map(|(function, sql_name)| AggregateInfo {
            name: function.name().into(),
            sql_name: sql_name.clone(),
        });
        Capabilities {
            stages,
            unavailable,
            functions: on(&mut self.functions.iter().map(|function| &*function.name)),
            aggregates: aggregates.collect(),
            window_functions: on(&mut self.window_names()),
            sources: sources.map(String::from).collect(),
            key_orders: self.orders.iter().map(|order| order.name().into()).collect(),
        }
    }
}

fn switched_off(name: &str) -> Error {
    Error::new(Code::Unavailable, format!("`{name}` is switched off in this engine"))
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

/// Whether a name that is no function's or aggregate's still cannot be registered.
fn is_reserved(name: &str) -> bool {
    KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(name))
}
