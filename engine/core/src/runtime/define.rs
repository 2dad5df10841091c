//! Installs and drops datasets and views.

use std::time::Instant;

use super::install::Revision;
use super::{Coordinator, Occasion, Work};
use crate::connector::Retired;
use crate::data::{Error, Name, Result};
use crate::front::document::{Declaration, Pipeline};

impl Coordinator {
    pub(crate) fn install(&mut self, pipeline: &Pipeline) -> Result<()> {
        let revision = self.revision(pipeline)?;
        for (view, plan) in &revision.views {
            for warning in &plan.warnings {
                self.warnings.tell(&format!("view `{}`: {warning}", view.name.value));
            }
        }
        self.advance(Work::installing(revision))?;
        for declaration in &pipeline.datasets {
            self.retime(declaration);
        }
        self.drop_unused(Vec::new())
    }

    /// Takes up the keys of a dataset's `time` or `expire` that may change while it has rows.
    fn retime(&mut self, declaration: &Declaration) {
        let name = Name::from(declaration.name());
        if self.catalog.datasets[&name].schema != declaration.schema {
            self.record_declaration(&name, &declaration.text);
            self.catalog.redeclare(&name, declaration, self.stopwatch.read());
            self.next_look = Some(Instant::now());
        }
    }

    pub(crate) fn check_install(&self, pipeline: &Pipeline) -> Result<()> {
        self.revision(pipeline).map(drop)
    }

    fn revision(&self, pipeline: &Pipeline) -> Result<Revision> {
        self.require_unsealed()?;
        let locate = |error: Error| error.located_in(&pipeline.document);
        self.sources.check(pipeline).map_err(locate)?;
        Revision::installing(pipeline, &self.catalog, &self.language).map_err(locate)
    }

    /// Drops a dataset. Returns the version that this takes, and any source that it had, which is to be released.
    pub(crate) fn drop_dataset(&mut self, name: &str) -> Result<(u64, Option<Retired>)> {
        self.require_unsealed()?;
        let name = self.catalog.remove_dataset(name)?;
        let retired = self.retire_source(&name);
        self.take_version();
        self.advance(Work { dropped: vec![name], occasion: Occasion::Version, ..Work::default() })?;
        Ok((self.version, retired))
    }

    pub(crate) fn drop_view(&mut self, name: &str) -> Result<()> {
        let name = self.catalog.remove_view(name)?;
        self.drop_unused(vec![name])
    }

    /// Has the workers forget `dropped`, and the undeclared datasets that were never written and are no longer read.
    fn drop_unused(&mut self, mut dropped: Vec<Name>) -> Result<()> {
        dropped.extend(self.catalog.remove_unused_datasets());
        if dropped.is_empty() { Ok(()) } else { self.advance(Work { dropped, ..Work::default() }) }
    }
}
