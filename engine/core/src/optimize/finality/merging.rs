//! The steps of a final view at which two streams meet: unions and joins.

use tallyflow_operators::expr::Kind;
use tallyflow_operators::ops::join::{AsOf, Matched, Within};
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::window::End;

use super::edge::Edge;
use super::lack::Lack;
use super::lineage::{Lineage, Link, Span};
use super::{Walk, keep_readable};
use crate::data::Result;
use crate::logical::{ColumnId, Get, Join, Op, Shift, Step, Union, Wait};

impl Walk<'_> {
    /// The rows' time is that of the side which each is from. A column has times if it does on both.
    pub(super) fn union(&mut self, edge: &mut Edge, union: &mut Union, get: &mut Get) -> Result<()> {
        let sides = [std::mem::take(edge), self.rel(&mut union.right)?];
        let clocks = sides.each_ref().map(Edge::clock);
        keep_readable(get, clocks[0]);
        keep_readable(&mut union.right.get, clocks[1]);
        if !union.columns.iter().any(|(_, sources)| *sources == clocks.map(Some)) {
            union.columns.push((self.columns.add_for_both("time", clocks.map(Some)), clocks.map(Some)));
        }
        for (column, sources) in &union.columns {
            let time_on = |side: usize| sides[side].times.get(&sources[side]?);
            let (Some(left), Some(right)) = (time_on(0), time_on(1)) else { continue };
            let [left_clock, right_clock] = [0, 1].map(|side| &sides[side].times[&clocks[side]]);
            let links = match (left_clock.parting(left), right_clock.parting(right)) {
                ([[], ours], [[], theirs]) if ours == theirs => ours.to_vec(),
                _ => vec![Link::Near(*column, left_clock.span_to(left).or(right_clock.span_to(right)))],
            };
            edge.times.insert(*column, Lineage(links));
        }
        edge.feeds = [0, 1].map(|side| sides[side].feeds_of(clocks[side], Shift::By(0))).concat();
        Ok(())
    }

    pub(super) fn join(
        &mut self,
        edge: &mut Edge,
        join: &mut Join,
        site: Site,
        get: &mut Get,
    ) -> Result<Wait> {
        if matches!(join.matched, Matched::Last(_)) && !join.has_unique_right() {
            return Err(self.refuse(
                site,
                "needs `asOf` to take one of a stream's rows, or a later row could change its match",
            ));
        }
        if let Some(filter) = join.filter.take() {
            self.sites.push(self.sites[site].clone());
            join.right.steps.push(Step::new(Op::Filter(filter), self.sites.len() - 1));
        }
        let right = self.rel(&mut join.right)?;
        if let Matched::AsOf(as_of) = &join.matched {
            return self.as_of(edge, &right, as_of, site);
        }

        let sides = [std::mem::take(edge), right];

        let within = nearness(&sides, join).ok_or_else(|| self.refuse_for(site, Lack::Nearness))?;
        let due = self.columns.add("due", Kind::TIMESTAMP);
        keep_readable(get, within.times[0]);
        keep_readable(get, due);
        keep_readable(&mut join.right.get, within.times[1]);
        join.within = Some((within, due));

        // A row that is due for having had no match needs all that could have matched it.
        let lookback = Shift::By(-within.reach[0].saturating_add(within.reach[1]));
        let barrier = self.add_barrier(
            [0, 1].map(|side| sides[side].feeds_of(within.times[side], lookback.clone())).concat(),
        );
        *edge = Edge::starting_at(barrier, due);
        let has_right = !join.matched.only_chooses();
        for (side, input) in sides.iter().enumerate().take(if has_right { 2 } else { 1 }) {
            let times = if join.outer[1 - side] { &mut edge.padded } else { &mut edge.times };
            let own = &input.times[&within.times[side]];
            let start =
                Lineage(vec![Link::Near(within.times[side], Span { behind: within.reach[side], ahead: 0 })]);
            for (column, time) in &input.times {
                let links = match own.parting(time) {
                    [[], links] => links.to_vec(),
                    _ => vec![Link::Near(*column, own.span_to(time))],
                };
                times.insert(*column, start.then(links));
            }
        }
        Ok(Wait { barrier, time: due, is_bucket: false })
    }

    fn as_of(&mut self, left: &mut Edge, right: &Edge, as_of: &AsOf, site: Site) -> Result<Wait> {
        let [time, theirs] = as_of.columns;
        for (edge, column) in [(&*left, time), (right, theirs)] {
            if !edge.times.contains_key(&column) {
                let label = &self.columns.labels[column];
                return Err(self.refuse(
                    site,
                    &format!(
                        "needs the `time` of a dataset on each side of `asOf`, and `{label}` is not one"
                    ),
                ));
            }
        }
        let lookback = match as_of.tolerance {
            End::Unbounded => Shift::Unbounded,
            End::Micros(tolerance) => Shift::By(-tolerance),
            _ => Shift::By(0),
        };
        let barrier =
            self.add_barrier([left.feeds_of(time, Shift::By(0)), right.feeds_of(theirs, lookback)].concat());
        left.pass(barrier, time);
        Ok(Wait { barrier, time, is_bucket: false })
    }
}

/// How far apart in time a join's keys and its band let a pair be, if they bound that both ways.
fn nearness(sides: &[Edge; 2], join: &Join) -> Option<Within> {
    // Each is a pair of columns, and the side whose column is at most the other.
    let keys = std::iter::zip(&join.keys[0], &join.keys[1])
        .flat_map(|(left, right)| [0, 1].map(|side| ([*left, *right], side)));
    let band = join.band.0.iter().map(|test| (test.columns, usize::from(test.is_lower_bound(0))));
    let are_times = |(columns, _): &([ColumnId; 2], usize)| {
        [0, 1].iter().all(|side| sides[*side].times.contains_key(&columns[*side]))
    };
    let bounds = Vec::from_iter(band.chain(keys).filter(are_times));

    let (first, _) = bounds.first()?;
    let times = [0, 1].map(|side| {
        sides[side].column_of(&sides[side].times[&first[side]].without_offsets()).unwrap_or(first[side])
    });
    let span =
        |side: usize, column: ColumnId| sides[side].times[&times[side]].span_to(&sides[side].times[&column]);
    let reach = |side: usize| {
        let limits = bounds.iter().filter(|(_, lesser)| *lesser != side);
        let reaches = limits.map(|(columns, other)| {
            span(side, columns[side]).ahead.saturating_add(span(*other, columns[*other]).behind)
        });
        reaches.min().map(|reach| reach.max(0))
    };
    Some(Within { times, reach: [reach(0)?, reach(1)?] })
}
