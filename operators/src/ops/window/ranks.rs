//! Functions of a row's place. Between two marks all the rows have moved alike, so one row tells of the rest.

use super::pass::Pass;
use crate::value::Datum;

pub(super) fn row_number(pass: &mut Pass<'_>) {
    pass.onwards(|pass, rank| {
        let changed = pass.put_value(rank, Datum::Int(rank as i64 + 1));
        changed.then_some(rank + 1)
    });
}

/// The rank of one row, from the tree alone.
pub(super) fn rank_at(pass: &mut Pass<'_>, rank: usize) -> usize {
    let row = pass.reader.row(rank);
    let peers = pass.peers_of(row);
    let follows_a_peer = rank > 0 && pass.reader.entry(rank - 1).0.starts_with(&peers);
    1 + if follows_a_peer { pass.rows.rank(|position| *position < peers) } else { rank }
}

/// Each row's rank follows from that of the row before it.
pub(super) fn rank(pass: &mut Pass<'_>, dense: bool) {
    // The row that was evaluated last and its value, which is not stored until the pass ends.
    let mut last = None;
    let marks = pass.marks;
    pass.onwards(|pass, rank| {
        let row = pass.reader.row(rank);
        let peers = pass.peers_of(row);
        let follows_a_peer = rank > 0 && pass.reader.entry(rank - 1).0.starts_with(&peers);
        let stored_before = if rank > 0 { Some(pass.stored(rank - 1)) } else { None };
        let previous = match (last, stored_before) {
            (Some((at, value)), _) if at + 1 == rank => value,
            (_, Some(Datum::Int(value))) => value,
            _ => 0,
        };
        let value = match (follows_a_peer, dense) {
            (true, _) => previous,
            (false, true) => previous + 1,
            (false, false) => rank as i64 + 1,
        };
        last = Some((rank, value));
        if pass.put_value(rank, Datum::Int(value)) {
            return Some(rank + 1);
        }
        // The peers of a mark may keep their rank while the rows after them have moved.
        let mark = marks[marks.partition_point(|mark| mark.rank <= rank) - 1];
        let is_first_set = follows_a_peer || rank == mark.ranks().end;
        (is_first_set && !dense).then(|| pass.rows.rank(|position| position.is_up_to(&peers)))
    });
}

/// The stored tiles ascend, so within each new tile the wrong ones are at its two ends. With three tiles, and
/// a seventh row appended:
///
/// ```text
/// stored   1  1  2 | 2  3 | 3  new
/// wanted   1  1  1 | 2  2 | 3  3
/// ```
pub(super) fn ntile(pass: &mut Pass<'_>, tiles: usize) {
    // Every tile has `short` rows, and the first `longer` tiles have one more.
    let short = pass.len() / tiles;
    let longer = pass.len() % tiles;
    let start_of = |tile: usize| tile * short + tile.min(longer);
    let tile_of = |rank: usize| match rank.checked_sub(start_of(longer)) {
        Some(past) => longer + past / short,
        None => rank / (short + 1),
    };
    let put = |pass: &mut Pass<'_>, rank| pass.put_value(rank, Datum::Int(tile_of(rank) as i64 + 1));
    // While every row has a tile to itself, as it had before, the rows before the first mark stay as they are.
    let removed = pass.marks.iter().filter(|mark| mark.new.is_none()).count();
    let first = if pass.len() + removed <= tiles { pass.marks[0].rank } else { 0 };
    for tile in first..tiles.min(pass.len()) {
        let mut ranks = start_of(tile)..start_of(tile + 1);
        // Works inwards from each end, as far as the first row that is right already.
        for rank in ranks.by_ref() {
            if !put(pass, rank) {
                break;
            }
        }
        for rank in ranks.by_ref().rev() {
            if !put(pass, rank) {
                break;
            }
        }
        // Between those, only a new row can lack its tile.
        for mark in pass.marks_within(ranks).filter(|mark| mark.new.is_some()) {
            put(pass, mark.rank);
        }
    }
}
