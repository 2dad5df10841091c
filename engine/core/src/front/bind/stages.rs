//! Goes through a list of stages, hands each to the file that binds it, and holds the plan to its limits.

use std::sync::Arc;

use super::binder::Binder;
use crate::data::{Error, Result};
use crate::front::document::{Action, Definition, Stage};
use crate::logical::{SiteInfo, StageInfo};

impl Binder<'_> {
    pub(super) fn view_stages(&mut self, view: &Definition) -> Result<()> {
        self.note_boundary();
        for (at, stage) in view.stages().iter().enumerate() {
            self.current = SiteInfo { stage: at + 1, ..SiteInfo::default() };
            if at >= view.delegated.stages {
                self.stage(stage, &view.stages()[at + 1..])?;
            }
            self.stages.push(StageInfo { op: stage.op, output: Arc::clone(&self.rows.heading) });
        }
        Ok(())
    }

    /// Binds a stage, at the current number and phase. The `later` ones of its list follow it.
    pub(super) fn stage(&mut self, stage: &Stage, later: &[Stage]) -> Result<()> {
        self.current = SiteInfo {
            stage: self.current.stage,
            phase: self.current.phase,
            op: stage.op,
            tolerated: self.skips_errors,
            ..SiteInfo::default()
        };
        self.span = stage.span.clone();
        self.show_rows();
        self.count_stages(1)?;
        self.language.require_stage(stage)?;

        match &stage.action {
            Action::Filter(condition) => self.filter(condition)?,
            Action::Project(select) => self.project(select)?,
            Action::Rename(pairs) => self.rename(pairs)?,
            Action::Drop(names) => self.drop_columns(names)?,
            Action::Compute { name, expr } => self.compute(name, expr)?,
            Action::Sort(keys) => self.sort(keys)?,
            Action::Limit(count) => self.take(0, *count),
            Action::Skip(count) => self.take(*count, usize::MAX),
            // Its keys are the next stage's too, but a wrong one is this stage's mistake.
            Action::GroupBy(keys) => _ = self.columns_of(keys)?,
            Action::Aggregate { keys, aggs, max_groups } => self.aggregate(keys, aggs, *max_groups, later)?,
            Action::Join(join, input) => self.join(join, input)?,
            Action::Related(related, input) => self.related(related, input)?,
            Action::Union(input) => self.union(input)?,
            Action::Distinct(Some(names)) => self.top_per_group(1, &[], names)?,
            Action::Distinct(None) => self.distinct()?,
            Action::DistinctWithin(repeats) => self.distinct_within(repeats)?,
            Action::Hop(hop) => self.hop(hop)?,
            Action::Session(session) => self.session(session)?,
            Action::Carry(carry) => self.carry(carry)?,
            Action::Fill(fill) => self.fill(fill)?,
            Action::Unpivot(unpivot) => self.unpivot(unpivot)?,
            Action::Flatten(flatten) => self.flatten(flatten)?,
            Action::Assert { condition, message } => self.assert(condition, message.as_deref())?,
            Action::Sheet(sheet) => self.sheet(sheet)?,
            Action::Window(window) => self.window(window)?,
            Action::Bucket(bucket) => self.bucket(bucket)?,
            Action::TopPerGroup { count, order, partition } => {
                self.top_per_group(*count, order, partition)?
            }
        }
        self.note_names();
        self.note_boundary();
        self.require_few_columns()
    }

    /// Notes so many more stages, and refuses a new view that has too many.
    pub(super) fn count_stages(&mut self, more: usize) -> Result<()> {
        self.stage_count += more;
        let most = self.language.limits.stages;
        if self.stage_count > most && self.language.is_installing() {
            return Err(Error::limit("the number of stages", "stages", most).at(&self.span));
        }
        Ok(())
    }

    fn require_few_columns(&mut self) -> Result<()> {
        let most = self.language.limits.columns;
        self.current.formula = None;
        if self.heading().named.len() > most {
            self.bad_name(Error::limit("the number of columns", "columns", most).at(&self.span))?;
            // The view is failed, and those built on it must not go on doubling its columns.
            self.heading_mut().named.truncate(most);
        }
        // A join's identity is both of its sides', so a chain of them can double it at each link.
        if self.heading().identity.len() > most && self.language.is_installing() {
            let what = "the number of columns that identify a row";
            return Err(Error::limit(what, "columns", most).at(&self.span));
        }
        Ok(())
    }
}
