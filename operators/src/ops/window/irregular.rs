//! Evaluates a function over an [`Extent`] that is no plain frame, in each row that a change could reach.
//!
//! Cost: O(log rows) for each row whose extent could hold the change, times the groups that a bound counts.

use std::ops::Range;

use smallvec::SmallVec;

use super::End;
use super::extent::{Bound, Distance, Exclusion, Extent};
use super::framed::Reading;
use super::pass::{Mark, Pass};
use crate::expr::shifted;
use crate::value::time::DAY;
use crate::value::{Key, Row, interval};

pub(super) fn refresh<'a>(pass: &mut Pass<'a>, extent: &Extent, mut reading: impl Reading<'a>) {
    pass.reach(
        |pass, mark| extent.reach(pass, mark),
        |pass, ranks| {
            for rank in ranks {
                if pass.must_stop() {
                    return;
                }
                let cell = match &extent.of(pass, rank)[..] {
                    [] => reading.over(pass, rank..rank),
                    [run] => reading.over(pass, run.clone()),
                    runs => reading.over_runs(pass, runs),
                };
                pass.put(rank, cell);
            }
        },
    );
}

impl Extent {
    /// The runs of ranks that a row sees, in order. None is empty.
    fn of(&self, pass: &mut Pass<'_>, rank: usize) -> SmallVec<[Range<usize>; 3]> {
        let row = pass.reader.row(rank);
        let own = rank..rank + 1;
        let start = self.start.locate(pass, row, &own).start;
        let end = self.end.locate(pass, row, &own).end;
        let left_out = match self.exclusion {
            Exclusion::Nothing => end..end,
            Exclusion::CurrentRow => own.clone(),
            Exclusion::Group | Exclusion::Ties => peers(pass, row),
        };
        let kept = if self.exclusion == Exclusion::Ties { own } else { 0..0 };
        let runs = [start..left_out.start, kept, left_out.end..end].into_iter();
        runs.map(|run| run.start.max(start)..run.end.min(end)).filter(|run| !run.is_empty()).collect()
    }

    /// The ranks of the rows that see a mark or past it, or did.
    fn reach(&self, pass: &mut Pass<'_>, mark: &Mark<'_>) -> Range<usize> {
        let own = mark.ranks();
        // A row before the mark sees it if the extent's end goes that far, and a row after it likewise.
        let [ahead, behind] = [self.end, self.start].map(|bound| bound.distance().widened());
        let is_by_peers = |distance| !matches!(distance, Distance::Plain(End::Rows(_) | End::Unbounded));
        let near =
            if is_by_peers(ahead) || is_by_peers(behind) { peers(pass, mark.row()) } else { own.clone() };
        let start = match self.end {
            Bound::Following(_) => Bound::Preceding(ahead).locate(pass, mark.row(), &own).start,
            Bound::Preceding(_) => near.start,
        };
        let end = match self.start {
            Bound::Preceding(_) => Bound::Following(behind).locate(pass, mark.row(), &own).end,
            Bound::Following(_) => near.end,
        };
        start.min(near.start)..end.max(near.end)
    }
}

impl Distance {
    /// One that is the same both ways, and at least as long.
    fn widened(self) -> Distance {
        let Distance::Calendar(length) = self else { return self };
        // A month before 31 March is 28 February.
        let days = 31 * i64::from(length.months()) + i64::from(length.days()) + 3;
        Distance::Plain(End::Micros(days.saturating_mul(DAY).saturating_add(length.micros())))
    }
}

impl Bound {
    /// The ranks of the rows that are just this far from a row, which has the ranks `own`.
    fn locate(self, pass: &mut Pass<'_>, row: &Row, own: &Range<usize>) -> Range<usize> {
        let backwards = matches!(self, Bound::Preceding(_));
        let len = pass.len();
        let edge = if backwards { 0..0 } else { len..len };
        match self.distance() {
            Distance::Plain(End::Unbounded) => edge,
            Distance::Plain(End::Rows(count)) if backwards => {
                own.start.saturating_sub(count)..own.end.saturating_sub(count)
            }
            Distance::Plain(End::Rows(count)) => {
                own.start.saturating_add(count).min(len)..own.end.saturating_add(count).min(len)
            }
            Distance::Plain(end) => {
                let bound = end.bound(pass, row, backwards);
                starting_with(pass, &bound)
            }
            Distance::Groups(count) => {
                let mut group = peers(pass, row);
                for _ in 0..count {
                    let next = if backwards { group.start.checked_sub(1) } else { Some(group.end) };
                    let Some((_, stored)) = next.and_then(|rank| pass.rows.get(rank)) else { return edge };
                    group = peers(pass, &stored.row);
                }
                group
            }
            Distance::Calendar(length) => {
                let key = pass.order[0];
                let Some(time) = row.get(key.column).as_instant() else { return peers(pass, row) };
                let is_earlier = backwards != key.descending;
                let step = if is_earlier { interval::negate(length) } else { Some(length) };
                let past_all = if is_earlier { i64::MIN } else { i64::MAX };
                let micros = step.and_then(|step| shifted(time, step)).map_or(past_all, |time| time.micros());
                let bound = pass.keys.position_of_time(micros, key.descending);
                starting_with(pass, &bound)
            }
        }
    }
}

fn peers(pass: &mut Pass<'_>, row: &Row) -> Range<usize> {
    let keys = pass.peers_of(row);
    starting_with(pass, &keys)
}

fn starting_with(pass: &Pass<'_>, keys: &Key) -> Range<usize> {
    pass.rows.rank(|position| position < keys)..pass.rows.rank(|position| position.is_up_to(keys))
}
