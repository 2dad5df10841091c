//! What an engine reports of its language and its sources.

/// What an engine has. [`Engine::capabilities`](crate::Engine::capabilities) gives it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Capabilities {
    /// The ops of the stages that it installs.
    pub stages: Vec<&'static str>,
    /// The ops of the stages that it refuses: those switched off, and `sheet` when it has no compiler.
    pub unavailable: Vec<&'static str>,
    /// Its scalar functions, built-in and registered, but for those switched off.
    pub functions: Vec<String>,
    /// Its aggregates, likewise.
    pub aggregates: Vec<AggregateInfo>,
    /// Its window functions, likewise. Its aggregates work in a window too.
    pub window_functions: Vec<String>,
    /// The key orders that have been registered.
    pub key_orders: Vec<String>,
    /// The sources that have been registered.
    pub sources: Vec<String>,
}

/// An aggregate that an engine has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AggregateInfo {
    /// Its name in a pipeline.
    pub name: String,
    /// The SQL name that it was registered with.
    pub sql_name: Option<String>,
}
