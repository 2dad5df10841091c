//! SQL's answers, held to PostgreSQL's and to those that sqllogictest records.

mod answers;
mod failures;
mod joins;
mod logic;
mod random;
mod reference;
mod samples;
#[path = "../sources/server.rs"]
mod server;
mod subject;
mod tables;
mod tpch;
