//! Binds what is particular to `emit: final`: finds the time, and refuses the stages whose rows could change for ever.

use tallyflow_operators::ops::window::Source;

use super::binder::Binder;
use crate::data::{Code, Error, Result};
use crate::front::document::{Action, Stage};
use crate::front::text::Text;
use crate::logical::{ColumnId, Time, Window};

impl Binder<'_> {
    pub(super) fn is_final(&self) -> bool {
        self.awaits.is_some()
    }

    /// Makes the view final, by the watermark of its input's time.
    pub(super) fn await_time(&mut self, from: &Text) -> Result<()> {
        let timed = self.rows.rel.get.columns().filter_map(|column| Some((column, self.time_in(column)?)));
        let Some((column, time)) = timed.min_by_key(|(_, time)| time.buckets.len()) else {
            let message = format!(
                "a view with `emit: final` must read a dataset that has `time`, and `{}` has none",
                from.value
            );
            return Err(Error::new(Code::NotFinal, message).at(&from.span));
        };
        self.unawaited = Some(column);
        self.awaits = Some(time.dataset);
        Ok(())
    }

    /// The time that a column has, if a watermark says when it is final.
    pub(super) fn time_in(&self, column: ColumnId) -> Option<Time> {
        self.columns.traits[column].time.clone().filter(|_| self.heading().only_grows)
    }

    /// Refuses the current stage, which a final view can have only as `predicate` says.
    pub(super) fn not_final(&self, predicate: &str) -> Error {
        let message = format!("in a view with `emit: final`, `{}` {predicate}", self.current.op);
        Error::new(Code::NotFinal, message).at(&self.span)
    }

    pub(super) fn require_final_form(&self, stage: &Stage) -> Result<()> {
        use Action::*;
        let predicate = match &stage.action {
            _ if !self.is_final() => return Ok(()),
            Filter(_) | Project(_) | Rename(_) | Drop(_) | Compute { .. } | Bucket(_) | Flatten(_) => {
                return Ok(());
            }
            Assert { .. } => return Ok(()),
            Sheet(sheet) if !sheet.has_reduces() => return Ok(()),
            _ if self.is_in_input() => "cannot be in an inline input, whose stages must work row by row",
            GroupBy(_) | Aggregate { .. } | Window(_) => return Ok(()),
            Join(join, _) if join.as_of.is_some() => return Ok(()),
            Join(join, _) if join.is_lookup => "needs `asOf`, or a later row could change its match",
            Sheet(_) => "can have no `reduce`, which every later row would change",
            Join(..)
            | Related(..)
            | Union(_)
            | Distinct(_)
            | Sort(_)
            | Limit(_)
            | Skip(_)
            | TopPerGroup { .. } => {
                "cannot be used; such a view may have stages that work row by row, an `aggregate` by a `timeBucket`, \
                 windows that look back in time, and a `lookup` with `asOf`"
            }
        };
        Err(self.not_final(predicate))
    }

    /// Which of an aggregate's keys closes its groups: the shortest bucket of the time.
    pub(super) fn closing_key(&self, keys: &[ColumnId]) -> Result<usize> {
        let length = |key: ColumnId| Some(self.time_in(key)?.buckets.last()?.length());
        let buckets = keys.iter().zip(0..).filter_map(|(key, at)| Some((length(*key)?, at)));
        let shortest = buckets.min().map(|(_, at)| at);
        shortest.ok_or_else(|| {
            self.not_final(
                "needs a `timeBucket` of the time among its keys, or no group would ever be complete",
            )
        })
    }

    /// Refuses a window that is not in order of the time, or whose functions see too far.
    pub(super) fn require_trailing(&self, window: &Window, function: &Text) -> Result<()> {
        let first = window.order[..window.peers].first();
        if first.is_none_or(|key| key.descending || self.time_in(key.column).is_none()) {
            return Err(self.not_final("needs the time, ascending and with no `tz`, first in its `orderBy`"));
        }
        let sees_too_far = |source: &Source| match source {
            Source::Partition(function, _) => function.lookback().is_none(),
            Source::Row(_) => false,
        };
        if window.columns.iter().any(|column| sees_too_far(&column.source)) {
            return Err(self.not_final(&format!(
                "must look back a bounded way and not ahead, which this `{}` does not; give it a `frame` with a size for `preceding`, if it takes one",
                function.value
            )));
        }
        Ok(())
    }
}
