//! What is known of the times of the rows that have yet to pass one point of a final view.

use std::collections::BTreeMap;

use tallyflow_operators::expr::{self, Expr, Function, Hop};

use super::lineage::{Lineage, Link, links_of};
use crate::logical::{ColumnId, Columns, Feed, Get, Shift, Upstream};

#[derive(Default)]
pub(super) struct Edge {
    /// The columns that have a time in every row.
    pub times: BTreeMap<ColumnId, Lineage>,
    /// Those that have one unless a join has padded their row.
    pub padded: BTreeMap<ColumnId, Lineage>,
    /// The time that has a frontier here, and what gives that.
    pub known: Lineage,
    pub feeds: Vec<Feed>,
    /// The lists of hopping windows, each with the time that those hold.
    pub hops: BTreeMap<ColumnId, (Lineage, Hop)>,
    /// The starts of the sessions that still have all their rows.
    pub sessions: BTreeMap<ColumnId, Ordered>,
    /// The order of the last window, and the columns that have since had steps which `fill` has put into it.
    pub last_window: Option<Ordered>,
    pub filled: BTreeMap<ColumnId, Ordered>,
}

/// Rows that come in order of a time within each partition.
#[derive(Clone)]
pub(super) struct Ordered {
    pub partition: Vec<ColumnId>,
    pub time: ColumnId,
}

impl Edge {
    /// That of a source, if it has a watermark.
    pub fn of(get: &Get) -> Option<Edge> {
        let upstream = Upstream::Watermark(get.shape.time()?.dataset.clone());
        let timed = get.columns().zip(&get.shape.columns.traits).filter_map(|(column, traits)| {
            let buckets = traits.time.as_ref()?.buckets.iter().cloned();
            Some((column, Lineage(buckets.map(Link::Bucket).collect())))
        });
        Some(Edge { times: timed.collect(), feeds: vec![feed(upstream)], ..Edge::default() })
    }

    /// Notes a column that is computed, if it has times.
    pub fn follow(&mut self, column: ColumnId, value: &Expr, columns: &Columns) {
        let is_steps =
            |part: &Expr| matches!(part, Expr::Call(expr::Op::Apply(Function::StepsBetween(_)), _));
        match value {
            _ if value.nodes().any(is_steps) => {
                self.filled.extend(self.last_window.clone().map(|order| (column, order)))
            }
            Expr::Call(expr::Op::Coalesce, sides)
                if let [Expr::Column(step), Expr::Column(own)] = &sides[..]
                    && let Some(order) = self.filled.get(step).filter(|order| order.time == *own) =>
            {
                self.filled.insert(column, order.clone());
            }
            Expr::Call(expr::Op::Apply(Function::Hop(hop)), time) => {
                self.hops
                    .extend(self.lineage_of(&time[0], columns).map(|time| (column, (time, hop.clone()))));
            }
            // One side or the other of a full join has a row.
            Expr::Call(expr::Op::Coalesce, sides)
                if let [Expr::Column(left), Expr::Column(right)] = &sides[..] =>
            {
                let span = |side| Some(self.known.span_to(self.padded.get(side).or(self.times.get(side))?));
                let has_both_sides = self.times.contains_key(right)
                    || self
                        .padded
                        .get(left)
                        .zip(self.padded.get(right))
                        .is_some_and(|(left, right)| left.0.first() != right.0.first());
                if let Some((left, right)) = span(left).zip(span(right)).filter(|_| has_both_sides) {
                    self.times.insert(column, self.known.then([Link::Near(column, left.or(right))]));
                }
            }
            _ => self.times.extend(self.lineage_of(value, columns).map(|time| (column, time))),
        }
    }

    fn lineage_of(&self, value: &Expr, columns: &Columns) -> Option<Lineage> {
        let (column, links) = links_of(value, columns)?;
        Some(self.times.get(&column)?.then(links))
    }

    /// The one of some columns that has times, and whose frontier moves in the smallest steps.
    pub fn finest(&self, columns: impl IntoIterator<Item = ColumnId>) -> Option<ColumnId> {
        let timed = columns
            .into_iter()
            .filter_map(|column| Some((self.known.span_to(self.times.get(&column)?).width(), column)));
        timed.min().map(|(_, column)| column)
    }

    /// The column that is nearest to the time which has the frontier.
    pub fn clock(&self) -> ColumnId {
        self.column_of(&self.known)
            .or(self.finest(self.times.keys().copied()))
            .expect("some column has a time")
    }

    pub fn column_of(&self, time: &Lineage) -> Option<ColumnId> {
        self.times.iter().find(|(_, other)| *other == time).map(|(column, _)| *column)
    }

    /// What gives the frontier of a column, for a step that looks back from its rows' times by a shift.
    pub fn feeds_of(&self, column: ColumnId, lookback: Shift) -> Vec<Feed> {
        let time = &self.times[&column];
        let mut feeds = self.feeds.clone();
        for feed in &mut feeds {
            feed.forward.extend(self.known.shifts_to(time));
            feed.backward.splice(0..0, [lookback.clone()].into_iter().chain(time.shifts_to(&self.known)));
        }
        feeds
    }

    /// Goes past a barrier, whose frontier is of a column.
    pub fn pass(&mut self, barrier: usize, column: ColumnId) {
        self.known = self.times[&column].clone();
        self.feeds = vec![feed(Upstream::Barrier(barrier))];
    }

    /// That of the rows of a barrier, which has given them a new time.
    pub fn starting_at(barrier: usize, column: ColumnId) -> Edge {
        let times = BTreeMap::from([(column, Lineage::default())]);
        Edge { times, feeds: vec![feed(Upstream::Barrier(barrier))], ..Edge::default() }
    }

    /// Whether all its rows have come through one barrier.
    pub fn has_waited(&self) -> bool {
        matches!(self.feeds[..], [Feed { upstream: Upstream::Barrier(_), .. }])
    }
}

fn feed(upstream: Upstream) -> Feed {
    Feed { upstream, forward: Vec::new(), backward: Vec::new() }
}
