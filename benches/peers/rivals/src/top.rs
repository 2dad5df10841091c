//! The ten highest scores in each group.

use std::collections::BTreeSet;

use dbsp::typed_batch::IndexedZSetReader;
use dbsp::utils::Tup2;
use foldhash::HashMap;
use serde::Serialize;

use crate::{Contender, Workload, circuit, dataflow, upserts};

pub struct Top {
    pub groups: i64,
}

const KEPT: usize = 10;

#[derive(Serialize)]
pub struct Entry {
    id: i64,
    group: i64,
    score: i64,
}

impl Workload for Top {
    type Change = Entry;

    fn changes(&self, rows: usize) -> (usize, impl Iterator<Item = Entry>) {
        upserts(rows, |id, rng| Entry { id, group: rng.i64(0..self.groups), score: rng.i64(0..1_000_000) })
    }

    fn dbsp(&self) -> Contender<Entry> {
        let (mut run, (mut table, output)) = circuit::start(|circuit| {
            let (entries, table) = circuit::Table::<Tup2<i64, i64>>::new(circuit);
            (
                table,
                entries
                    .map_index(|(id, Tup2(group, score))| (*group, Tup2(-score, *id)))
                    .topk_asc(KEPT)
                    .accumulate_output(),
            )
        });
        Box::new(move |entries, tally| {
            table.write(entries.iter().map(|entry| (entry.id, Some(Tup2(entry.group, entry.score)))));
            run();
            for (group, Tup2(place, id), weight) in output.concat().iter() {
                tally.add((id, group, -place), weight);
            }
        })
    }

    fn differential(&self) -> Contender<Entry> {
        let mut table = dataflow::Table::<(i64, i64)>::default();
        let mut run = dataflow::start(
            |scope| {
                let by_group = table.rows(scope).map(|(id, (group, score))| (group, (-score, id)));
                by_group.reduce(|_, rows, top| top.extend(rows.iter().take(KEPT).map(|(row, _)| (**row, 1))))
            },
            |&(group, (place, id)), tally, weight| tally.add((id, group, -place), weight),
        );
        Box::new(move |entries, tally| {
            table.write(entries.iter().map(|entry| (entry.id, Some((entry.group, entry.score)))));
            run(tally);
        })
    }

    fn plain(&self) -> Contender<Entry> {
        let (mut stored, mut groups) = (HashMap::default(), HashMap::<i64, BTreeSet<(i64, i64)>>::default());
        Box::new(move |entries, tally| {
            for &Entry { id, group, score } in entries {
                let old = stored.insert(id, (group, score)).map(|old| (old, -1));
                for ((group, score), sign) in old.into_iter().chain([((group, score), 1)]) {
                    let (rows, row) = (groups.entry(group).or_default(), (-score, id));
                    rows.remove(&row);
                    // Without the row, this one is the last of the top.
                    let rival = rows.iter().nth(KEPT - 1).copied();
                    if rival.is_none_or(|rival| row < rival) {
                        tally.add((id, group, score), sign);
                        rival.into_iter().for_each(|(place, id)| tally.add((id, group, -place), -sign));
                    }
                    rows.extend((sign > 0).then_some(row));
                }
            }
        })
    }
}
