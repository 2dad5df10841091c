//! Binds a whole query: its `with`, its body, and how it ends.

use sqlparser::ast::{self, Ident, LimitClause, OrderByKind, SetExpr};

use super::binder::Binder;
use super::level::CommonTable;
use super::refusals::{forbid, invalid, unsupported};
use super::scope::Rows;
use super::select::Ending;
use crate::data::{Code, Error, Result};
use crate::front::syntax::folded;

impl<'t> Binder<'t> {
    pub fn query(&mut self, query: &'t ast::Query) -> Result<Rows> {
        self.with_common_tables(query, |binder| {
            let ending = binder.ending(query)?;
            binder.body(&query.body, &ending)
        })
    }

    /// Binds the rest of a query, while the tables of its `with` can be read.
    pub fn with_common_tables<T>(
        &mut self,
        query: &'t ast::Query,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        forbid([
            ("for update", !query.locks.is_empty()),
            ("for", query.for_clause.is_some()),
            ("settings", query.settings.is_some()),
            ("format", query.format_clause.is_some()),
            ("|>", !query.pipe_operators.is_empty()),
        ])?;
        self.grow()?;
        let outer = self.common_tables.len();
        for (with, written) in
            query.with.iter().flat_map(|with| with.cte_tables.iter().map(move |table| (with, table)))
        {
            self.grow()?;
            let name = folded(&written.alias.name);
            if self.common_tables[outer..].iter().any(|known| known.name == name) {
                return Err(Error::new(Code::NameClash, format!("`with` names `{name}` twice"))
                    .at(&self.place(&written.alias.name)));
            }
            let levels = self.levels.len();
            self.common_tables.push(CommonTable {
                name,
                written,
                is_recursive: with.recursive,
                levels,
                is_read: false,
                last_round: None,
            });
        }
        let bound = self.deeper(bind)?;
        // A mistake is one even in a table that nothing reads.
        for at in (outer..self.common_tables.len()).rev() {
            if !self.common_tables[at].is_read {
                self.common_table(at)?;
            }
        }
        self.common_tables.truncate(outer);
        Ok(bound)
    }

    pub fn body(&mut self, body: &'t SetExpr, ending: &Ending<'t>) -> Result<Rows> {
        let rows = match body {
            SetExpr::Select(select) => return self.select(select, ending),
            SetExpr::Query(query) => self.query(query)?,
            SetExpr::SetOperation { .. } => self.set_operations(body)?,
            SetExpr::Values(values) => self.values(values).map_err(|error| self.locate(error, values))?,
            SetExpr::Table(table) if let (None, Some(name)) = (&table.schema_name, &table.table_name) => {
                self.named_rows(name)?
            }
            _ => return Err(self.locate(unsupported("a statement that writes, within a query,"), body)),
        };
        self.end_rows(rows, ending)
    }

    pub fn ending(&mut self, query: &'t ast::Query) -> Result<Ending<'t>> {
        let mut ending = Ending::NONE;
        if let Some(order) = &query.order_by {
            let (OrderByKind::Expressions(keys), None) = (&order.kind, &order.interpolate) else {
                return Err(unsupported("`order by all`"));
            };
            ending.order = keys;
        }
        let (limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref())
            }
            Some(other) => {
                return Err(self.locate(unsupported(format_args!("`{}`", other.to_string().trim())), other));
            }
        };
        if let Some(offset) = offset {
            ending.skip = self.count(&offset.value, "an offset")?.unwrap_or(0);
        }
        if let Some(fetch) = &query.fetch {
            forbid([("percent", fetch.percent), ("limit … fetch", limit.is_some())])?;
            if fetch.with_ties && ending.order.is_empty() {
                return Err(invalid("`with ties` needs an `order by`"));
            }
            ending.keeps_ties = fetch.with_ties;
            ending.limit = 1;
        }
        if let Some(limit) = limit.or(query.fetch.as_ref().and_then(|fetch| fetch.quantity.as_ref())) {
            ending.limit = self.count(limit, "a limit")?.unwrap_or(usize::MAX);
        }
        Ok(ending)
    }

    /// The rows of a table that `with` has named, or else of a dataset or a view.
    pub fn named_rows(&mut self, word: &Ident) -> Result<Rows> {
        let name = folded(word);
        match self.common_tables.iter().rposition(|table| table.name == name) {
            Some(at) => self.common_table(at),
            None => self.stored_rows(word),
        }
    }

    /// Binds such a table, which sees only what lies around its `with` and before it there.
    fn common_table(&mut self, at: usize) -> Result<Rows> {
        self.common_tables[at].is_read = true;
        let table = self.common_tables[at].clone();
        if let Some(fields) = &table.last_round {
            return Ok(self.last_round(fields));
        }
        let inner_levels = self.levels.split_off(table.levels);
        let later_tables = self.common_tables.split_off(at);
        let clause = self.clause;
        let rows = if table.reads_itself() {
            self.recursion(&table)?
        } else {
            let mut rows = self.query(&table.written.query)?;
            self.rename(&mut rows.fields, &table.written.alias, !rows.open.is_empty())?;
            rows
        };
        self.clause = clause;
        self.common_tables.extend(later_tables);
        self.levels.extend(inner_levels);
        Ok(rows)
    }
}
