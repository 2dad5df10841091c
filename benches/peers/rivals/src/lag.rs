//! The value before each in one partition, under inserts and deletes anywhere in it.

use std::collections::BTreeMap;

use dbsp::typed_batch::IndexedZSetReader;
use dbsp::utils::{Tup2, Tup3};
use foldhash::HashMap;
use serde::Serialize;

use crate::{Contender, Workload, circuit, dataflow};

pub struct Lag;

#[derive(Clone, Copy, Serialize)]
pub struct Reading {
    id: i64,
    at: i64,
    x: i64,
}

/// An id, and its row unless it is deleted.
pub type Change = (i64, Option<Reading>);

impl Workload for Lag {
    type Change = Change;

    /// Half the ids are there at any time, and each change is to a random one.
    fn changes(&self, rows: usize) -> (usize, impl Iterator<Item = Change>) {
        let (mut rng, mut is_there) = (fastrand::Rng::with_seed(1), vec![false; 2 * rows]);
        let changes = (0..).map(move |at| {
            let id = if at < rows { 2 * at } else { rng.usize(..2 * rows) };
            is_there[id] ^= true;
            let reading = is_there[id].then(|| Reading {
                id: id as i64,
                at: rng.i64(0..1_000_000_000),
                x: rng.i64(0..100_000),
            });
            (id as i64, reading)
        });
        (rows, changes)
    }

    fn dbsp(&self) -> Contender<Change> {
        let (mut run, (mut table, output)) = circuit::start(|circuit| {
            let (readings, table) = circuit::Table::<Tup2<i64, i64>>::new(circuit);
            let ordered = readings.map_index(|(id, Tup2(at, x))| ((), Tup3(*at, *id, *x)));
            (table, ordered.lag(1, |before| before.map(|Tup3(_, _, x)| *x)).accumulate_output())
        });
        Box::new(move |changes, tally| {
            table.write(changes.iter().map(|(id, row)| (*id, row.map(|row| Tup2(row.at, row.x)))));
            run();
            for ((), Tup2(Tup3(at, id, x), before), weight) in output.concat().iter() {
                tally.add((id, at, x, before), weight);
            }
        })
    }

    /// Its `reduce` is given the whole partition for each transaction.
    fn differential(&self) -> Contender<Change> {
        let mut table = dataflow::Table::<(i64, i64)>::default();
        let mut run = dataflow::start(
            |scope| {
                table.rows(scope).map(|(id, (at, x))| ((), (at, id, x))).reduce(|(), rows, lagged| {
                    let mut before = None;
                    lagged.extend(rows.iter().map(|(row, _)| ((**row, before.replace(row.2)), 1)));
                })
            },
            |&((), ((at, id, x), before)), tally, weight| tally.add((id, at, x, before), weight),
        );
        Box::new(move |changes, tally| {
            table.write(changes.iter().map(|(id, row)| (*id, row.map(|row| (row.at, row.x)))));
            run(tally);
        })
    }

    fn plain(&self) -> Contender<Change> {
        let (mut stored, mut ordered) = (HashMap::default(), BTreeMap::new());
        Box::new(move |changes, tally| {
            for &(id, row) in changes {
                let (Reading { at, x, .. }, sign) =
                    row.map_or_else(|| (stored.remove(&id).unwrap(), -1), |row| (row, 1));
                ordered.remove(&(at, id));
                let before = ordered.range(..(at, id)).next_back().map(|(_, x)| *x);
                tally.add((id, at, x, before), sign);
                if let Some((&(at, id), &next)) = ordered.range((at, id)..).next() {
                    tally.add((id, at, next, before), -sign);
                    tally.add((id, at, next, Some(x)), sign);
                }
                if let Some(row) = row {
                    stored.insert(id, row);
                    ordered.insert((at, id), x);
                }
            }
        })
    }
}
