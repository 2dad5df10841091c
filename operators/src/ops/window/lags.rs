//! Functions of the values at fixed distances from a row, and of all those before it.

use std::collections::BTreeSet;

use super::partition::Reader;
use super::pass::Pass;
use crate::expr::Period;
use crate::value::time::DAY;
use crate::value::{Datum, Row, SortKey, Timestamp};

/// `lag` and `lead`. A row that comes or goes shifts `offset` others, but a new value is seen by only one.
pub(super) fn offset(pass: &mut Pass<'_>, offset: isize, default: &Row) {
    let mut source = Reader::new(pass.rows);
    let mut evaluate = |pass: &mut Pass<'_>, rank: usize| {
        let from = rank.checked_add_signed(offset).filter(|from| *from < pass.len());
        let value = from.map_or(default.get(0), |from| pass.input(source.row(from)));
        pass.put_value(rank, value);
    };
    let ahead = offset.max(0).unsigned_abs();
    let behind = offset.min(0).unsigned_abs();
    pass.reach(
        |_, mark| {
            if !mark.shifts() {
                return 0..0;
            }
            mark.rank.saturating_sub(ahead)..mark.ranks().end.saturating_add(behind)
        },
        |pass, ranks| ranks.for_each(|rank| evaluate(pass, rank)),
    );
    for mark in pass.marks.iter().filter(|mark| !mark.shifts()) {
        if let Some(rank) = mark.rank.checked_sub_signed(offset).filter(|rank| *rank < pass.len()) {
            evaluate(pass, rank);
        }
    }
}

/// The value a period earlier. A mark is seen by the rows that are a period after it.
pub(super) fn earlier(pass: &mut Pass<'_>, period: Period) {
    let SortKey { column, descending, .. } = pass.order[0];
    let ranks_at = |pass: &mut Pass<'_>, time: Timestamp| {
        let peers = pass.keys.position_of_time(time.micros(), descending);
        let start = pass.rows.rank(|position| *position < peers);
        let end = pass.rows.rank(|position| position.is_up_to(&peers));
        start..end
    };
    // The rows to evaluate are the new ones, and those that look back at the time of a mark.
    let new_rows = pass.marks.iter().filter(|mark| mark.old.is_none());
    let mut ranks = Vec::from_iter(new_rows.map(|mark| mark.rank));
    let marked_times = pass.marks.iter().filter_map(|mark| mark.row().get(column).as_instant());
    for time in BTreeSet::from_iter(marked_times) {
        // A month before each of 28 to 31 March is the same day.
        let days = if matches!(period, Period::Months(_)) { 0..4 } else { 0..1 };
        let candidates = days.filter_map(|days| Period::Micros(DAY).after(period.after(time, 1)?, days));
        for later in candidates.filter(|later| period.after(*later, -1) == Some(time)) {
            ranks.extend(ranks_at(pass, later));
        }
    }
    ranks.sort_unstable();
    ranks.dedup();

    let mut source = Reader::new(pass.rows);
    for rank in ranks {
        let time = pass.reader.row(rank).get(column).as_instant().and_then(|time| period.after(time, -1));
        let from = time.and_then(|time| ranks_at(pass, time).next_back());
        let value = from.map_or(Datum::Null, |from| pass.input(source.row(from)));
        pass.put_value(rank, value);
    }
}

/// `distributed_lag`, which costs its number of weights for each row.
pub(super) fn weighted(pass: &mut Pass<'_>, weights: &[f64], divisor: f64) {
    let lags = weights.len() - 1;
    pass.reach(
        |_, mark| mark.rank..mark.ranks().end + lags,
        |pass, ranks| {
            let first = ranks.start.saturating_sub(lags);
            let entries = pass.rows.range(first..ranks.end);
            let values = Vec::from_iter(entries.map(|(_, stored)| pass.input(&stored.row).as_float()));
            for rank in ranks {
                if pass.must_stop() {
                    return;
                }
                let terms = values[..=rank - first].iter().rev().zip(weights);
                let terms = terms.filter_map(|(value, weight)| Some(weight * (*value)?));
                // An earlier null adds nothing, but a null in the row itself makes the result null.
                let sum = values[rank - first].map(|_| terms.sum::<f64>() / divisor);
                pass.put_value(rank, sum.map_or(Datum::Null, Datum::Float));
            }
        },
    );
}

/// `ewma`. Its value is all of its state, so it stops at the first row where that is what it was.
pub(super) fn smoothed(pass: &mut Pass<'_>, alpha: f64) {
    // The row that was evaluated last and its value, which is not stored until the pass ends.
    let mut last = None;
    pass.onwards(|pass, rank| {
        let before = match last {
            Some((at, state)) if at + 1 == rank => state,
            _ => rank.checked_sub(1).and_then(|before| pass.stored(before).as_float()),
        };
        let row = pass.reader.row(rank);
        let state = match (pass.input(row).as_float(), before) {
            (Some(value), Some(before)) => Some(alpha * value + (1.0 - alpha) * before),
            (value, before) => value.or(before),
        };
        last = Some((rank, state));
        let changed = pass.put_value(rank, state.map_or(Datum::Null, Datum::Float));
        changed.then_some(rank + 1)
    });
}
