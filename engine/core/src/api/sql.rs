//! An engine's methods for SQL.

use std::sync::Arc;

use super::engine::Engine;
use super::host::Host;
use super::install::Install;
use super::running::Running;
use super::statement::{Answer, Statement};
use crate::data::{Code, Error, Name, Result, Value};
use crate::front::sql::{Action, Parsed};
use crate::front::syntax::Sql;
use crate::logical::Heading;
use crate::publish::Subscription;

impl<H: Host> Engine<H> {
    /// Runs one statement of SQL, as one transaction. `$1` is the first of the values.
    ///
    /// ```
    /// # let engine = tallyflow::Engine::builder().build()?;
    /// engine.sql("create table stock (item text primary key, units int not null)", &[])?;
    /// engine.sql("insert into stock values ('tea', $1), ('rice', 5)", &[3.into()])?;
    ///
    /// let answer = engine.sql("select item from stock where units < 4", &[])?;
    /// assert_eq!(answer.deserialize::<(&str,)>()?, [("tea",)]);
    /// # Ok::<(), tallyflow::Error>(())
    /// ```
    pub fn sql(&self, text: &str, params: &[Value]) -> Result<Answer> {
        self.start_sql(&Statement::new(text, params, &self.limits)?).wait()
    }

    /// As [`Engine::sql`], for a caller who may want to give up on it.
    pub fn start_sql(&self, statement: &Statement) -> Running<H> {
        Running::new(self.clone(), statement.clone())
    }

    /// Refuses a query or a write that has a mistake over the tables as they now are, and does not run it.
    pub fn check_sql(&self, statement: &Statement) -> Result<()> {
        let parsed = &statement.0;
        if !matches!(parsed.action, Action::Query | Action::Write) {
            return Ok(());
        }
        let parsed = self.at_present(parsed)?;
        let bound =
            self.context_of(&parsed.sql).and_then(|(shapes, language)| parsed.bind(&shapes, &language));
        bound.map(drop).map_err(|error| error.located_in(&parsed.sql.text.value))
    }

    /// Subscribes to a query that has no name. It is kept up to date for as long as it has a subscriber.
    ///
    /// Queries that differ only in the values which they say that columns equal are one dataflow, which computes just
    /// the rows for the values that are being watched.
    ///
    /// ```
    /// # let engine = tallyflow::Engine::builder().build()?;
    /// engine.sql("create table orders (id int primary key, customer int, total int)", &[])?;
    /// let spent = engine.watch("select sum(total) as spent from orders where customer = $1", &[7.into()])?;
    /// engine.sql("insert into orders values (1, 7, 120), (2, 8, 30)", &[])?;
    ///
    /// let latest = spent.try_iter().last().unwrap();
    /// assert_eq!(latest.changes()[0].row().get("spent"), Some(120.into()));
    /// # Ok::<(), tallyflow::Error>(())
    /// ```
    pub fn watch(&self, query: &str, params: &[Value]) -> Result<Subscription> {
        let parsed = Arc::new(Parsed::new(query, params, &self.limits)?);
        if !matches!(parsed.action, Action::Query) {
            return Err(Error::new(Code::InvalidParameter, "only a query can be watched"));
        }
        let (shapes, language) = self.context_of(&parsed.sql)?;
        let mut trial = Arc::unwrap_or_clone(self.at_present(&parsed)?);
        let values: Vec<Value>;
        (trial.sql.asked, values) = trial.bind(&shapes, &language)?.equalities.into_iter().unzip();
        // Not every part of a query can be run for each subscriber's values.
        if !values.is_empty() && trial.bind(&shapes, &language).is_err() {
            trial.sql.asked.clear();
        }
        let mut sql = trial.sql;
        sql.now = None;
        loop {
            match self.subscribe_to(&sql, &values) {
                // Its last other subscriber has left meanwhile.
                Err(error) if error.code() == Code::UnknownView => {}
                outcome => return outcome,
            }
        }
    }

    fn subscribe_to(&self, sql: &Sql, values: &[Value]) -> Result<Subscription> {
        let (name, own) = (sql.pattern()?, sql.clone());
        let inputs = Vec::from_iter(sql.inputs.iter().map(|input| Name::from(&*input.value)));
        let (ticket, lease) =
            self.host.run(move |engine| engine.start_transient(Some(name), own, &inputs))?;
        Install::new(self.host.clone(), ticket, false).wait()?;
        let mut rows = self.view(&lease.view)?;
        if !sql.asked.is_empty() {
            rows = rows.matching(Heading::ASKED, Value::from_iter(values.iter().cloned()));
        }
        rows.subscribe()
    }
}
