//! What SQL's statements ask of the catalog: the shapes of their tables, views that last only as long as they do, and
//! `create` and `drop`.

use std::sync::Arc;

use tallyflow_operators::value::Row;

use super::install::name_taken;
use super::{Coordinator, Ticket};
use crate::compile::Usage;
use crate::connector::Retired;
use crate::data::{Code, Error, Name, Result, Stale};
use crate::front::document::{Body, Definition, Pipeline};
use crate::front::sql::{Dropping, IfThere, Shapes};
use crate::front::syntax::Sql;
use crate::front::text::Text;
use crate::logical::{Holder, Shape};
use crate::publish::Lease;

impl Coordinator {
    fn shape_of(&self, name: &str) -> Option<Arc<Shape>> {
        if let Some(dataset) = self.catalog.datasets.get(name) {
            return Some(Arc::new(dataset.shape(name)));
        }
        let installed =
            self.catalog.views.get(name).filter(|view| !view.definition.is_transient).map(|view| &view.plan);
        let awaited =
            || self.being_installed(name).filter(|(view, _)| !view.is_transient).map(|(_, plan)| plan);
        installed.or_else(awaited).map(|plan| Arc::clone(&plan.shape))
    }

    /// The shape of a table or a view that a statement names.
    pub(crate) fn shape_named(&self, name: &Text, sql: &Sql) -> Result<Arc<Shape>> {
        self.shape_of(&name.value).ok_or_else(|| {
            let known = || {
                self.catalog
                    .listed_datasets()
                    .map(|(name, _)| name)
                    .chain(self.catalog.lasting_views().map(|(name, _)| name))
                    .map(|name| &**name)
            };
            let unknown =
                || Error::unknown(Code::UnknownDataset, "table", &name.value, known()).at(&name.span);
            sql.misnamed(&name.value, known()).unwrap_or_else(unknown)
        })
    }

    pub(crate) fn shapes_for(&self, sql: &Sql) -> Result<Shapes> {
        sql.inputs.iter().map(|input| Ok((input.value.clone(), self.shape_named(input, sql)?))).collect()
    }

    /// Whether a table is still as a statement was bound over it.
    pub(crate) fn is_unchanged(&self, table: &str, shapes: &Shapes) -> bool {
        self.shape_of(table).is_some_and(|shape| shape.is_like(&shapes[table]))
    }

    /// The row of a dataset that has a key, and why the dataset is stale, if it is.
    pub(crate) fn row_with_key(&mut self, table: &Name, key: &Row) -> Result<(Option<Row>, Option<Stale>)> {
        let row = self.workers.find(vec![(table.clone(), key.clone())])?.remove(0);
        Ok((row, self.catalog.stale.get(table).cloned()))
    }

    /// Starts to build a view of a query, which goes when it has neither a lease nor a subscriber. With no name, it is
    /// given one that no other has.
    pub(crate) fn start_transient(
        &mut self,
        name: Option<String>,
        sql: Sql,
        rows_read: &[Name],
    ) -> Result<(Ticket, Lease)> {
        let shapes = self.shapes_for(&sql)?;
        if let Some(stream) = rows_read.iter().find(|input| shapes[&***input].holder == Holder::Stream) {
            let message = format!(
                "`{stream}` has `keepRows: false`, so it has no rows for a query; only a view can read it"
            );
            return Err(Error::new(Code::InUse, message));
        }
        let name = name.unwrap_or_else(|| format!("query {:016x}", super::random()));
        let lease = self.outbox.lease(name.as_str().into());
        let document = sql.text.value.clone();
        let view = Definition::of_sql(Text { value: name, span: 0..0 }, sql, true);
        Ok((self.install(&Pipeline::of_definition(&document, view))?, lease))
    }

    /// Drops a transient view, unless it has a subscriber.
    pub(crate) fn drop_if_unwanted(&mut self, name: &str) -> Result<()> {
        if self.catalog.views.get(name).is_some_and(|view| view.definition.is_transient && !view.is_watched())
        {
            self.drop_transient(name)?;
        }
        Ok(())
    }

    /// The journal never heard of it, and so hears nothing now.
    pub(super) fn drop_transient(&mut self, name: &str) -> Result<()> {
        self.catalog.remove_view(name)?;
        let dropped = std::mem::take(&mut self.catalog.dropped_views);
        self.drop_views(dropped)?;
        // Another watcher may be waiting for the same view, and must now have it built.
        if self.builds.pending.values().any(|build| build.writes(name)) {
            self.replan_builds();
            self.update_drafts()?;
        }
        Ok(())
    }

    /// The plan that a query would have as a view.
    pub(crate) fn plan_of(&self, sql: Sql, shapes: &Shapes) -> Result<String> {
        let view = Definition::of_sql(Text { value: "query".into(), span: 0..0 }, sql, true);
        let shape_of = |name: &str| Arc::clone(&shapes[name]);
        Ok(self
            .catalog
            .planning
            .plan(&view, Usage::default(), &shape_of, &self.language.installing())?
            .to_string())
    }

    /// Starts to install the one table or view of a pipeline, unless one is there that is to be kept.
    pub(crate) fn create(&mut self, pipeline: &Pipeline, if_there: IfThere) -> Result<Option<Ticket>> {
        let locate = |error: Error| error.located_in(&pipeline.document);
        let name = pipeline.datasets.first().map_or_else(|| &pipeline.views[0].name, |dataset| &dataset.name);
        if let Some(shape) = self.shape_of(&name.value) {
            match if_there {
                IfThere::Keep => return Ok(None),
                IfThere::Replace if !shape.is_dataset() => {}
                _ => return Err(locate(name_taken(name, if shape.is_dataset() { "table" } else { "view" }))),
            }
        }
        for view in &pipeline.views {
            if let Body::Sql(sql) = &view.body {
                self.shapes_for(sql).map_err(locate)?;
            }
        }
        self.install(pipeline).map(Some)
    }

    /// Drops all of some tables or views, or none. Returns the sources that are to be released.
    pub(crate) fn drop_all(&mut self, dropping: &Dropping, sql: &Sql) -> Result<Vec<Retired>> {
        let (noun, other) = if dropping.are_tables { ("table", "view") } else { ("view", "table") };
        let mut names = Vec::<Name>::new();
        for name in &dropping.names {
            match self.shape_named(name, sql) {
                Err(_) if dropping.may_be_missing => {}
                Err(error) => return Err(error),
                Ok(shape) if shape.is_dataset() != dropping.are_tables => {
                    return Err(Error::new(
                        Code::InvalidParameter,
                        format!("`{}` is a {other}; use `drop {other}`", name.value),
                    )
                    .at(&name.span));
                }
                Ok(_) if names.iter().any(|known| **known == *name.value) => {}
                Ok(_) => names.push(name.value.as_str().into()),
            }
        }
        // Each comes after those that it reads.
        let views = Vec::from_iter(
            self.catalog.downstream(&names, &names).into_iter().map(|at| self.catalog.views[at].name.clone()),
        );
        if let Some(reader) = views.iter().find(|view| !dropping.takes_readers && !names.contains(view)) {
            let message = format!("the {noun} is read by `{reader:.100}`; drop that first, or add `cascade`");
            return Err(Error::new(Code::InUse, message));
        }
        for name in names.iter().chain(&views) {
            self.require_unawaited(noun, name)?;
            if let Some(stream) = self.catalog.late_source(name) {
                return Err(Error::new(
                    Code::InUse,
                    format!("`{name}` takes the late rows of `{stream}`, which must be dropped first"),
                ));
            }
        }

        let unbuilt = names.iter().filter(|name| !dropping.are_tables && !views.contains(name));
        for view in views.iter().rev().chain(unbuilt) {
            self.drop_view(view)?;
        }
        let mut retired = Vec::new();
        for table in names.iter().filter(|_| dropping.are_tables) {
            // One that was never declared or written has gone with its last reader.
            if self.catalog.datasets.contains_key(table) {
                retired.extend(self.drop_dataset(table)?.1);
            }
        }
        Ok(retired)
    }
}
