//! Count, sum and avg of ints, by group.

use std::sync::{Arc, Mutex};

use dbsp::typed_batch::IndexedZSetReader;
use dbsp::utils::Tup2;
use differential_dataflow::operators::CountTotal;
use foldhash::HashMap;
use serde::Serialize;

use crate::{Contender, Tally, Workload, circuit, dataflow, upserts};

pub struct Aggregate {
    pub groups: i64,
}

#[derive(Serialize)]
pub struct Sale {
    id: i64,
    group: i64,
    amount: i64,
}

fn tally_group(tally: &mut Tally, group: i64, count: i64, sum: i64, weight: i64) {
    tally.add((group, count, sum, (sum as f64 / count as f64).to_bits()), weight);
}

impl Workload for Aggregate {
    type Change = Sale;

    fn changes(&self, rows: usize) -> (usize, impl Iterator<Item = Sale>) {
        upserts(rows, |id, rng| Sale { id, group: rng.i64(0..self.groups), amount: rng.i64(1..100_000) })
    }

    fn dbsp(&self) -> Contender<Sale> {
        let (mut run, (mut table, seen)) = circuit::start(|circuit| {
            let (sales, table) = circuit::Table::<Tup2<i64, i64>>::new(circuit);
            let by_group = sales.map_index(|(_, Tup2(group, amount))| (*group, *amount));
            // With many groups a transaction takes several steps, and an output handle would keep only the last one's rows.
            let seen = Arc::new(Mutex::new(Tally::default()));
            let shared = Arc::clone(&seen);
            by_group.aggregate_linear(|amount| Tup2(1i64, *amount)).inspect(move |groups| {
                let mut tally = shared.lock().unwrap();
                for (group, Tup2(count, sum), weight) in groups.iter() {
                    tally_group(&mut tally, group, count, sum, weight);
                }
            });
            (table, seen)
        });
        Box::new(move |sales, tally| {
            table.write(sales.iter().map(|sale| (sale.id, Some(Tup2(sale.group, sale.amount)))));
            run();
            *tally = *seen.lock().unwrap();
        })
    }

    fn differential(&self) -> Contender<Sale> {
        let mut table = dataflow::Table::<(i64, i64)>::default();
        let mut run = dataflow::start(
            |scope| {
                table
                    .rows(scope)
                    .explode(|(_, (group, amount))| Some((group, (1isize, amount as isize))))
                    .count_total()
            },
            |&(group, (count, sum)), tally, weight| {
                tally_group(tally, group, count as i64, sum as i64, weight)
            },
        );
        Box::new(move |sales, tally| {
            table.write(sales.iter().map(|sale| (sale.id, Some((sale.group, sale.amount)))));
            run(tally);
        })
    }

    fn plain(&self) -> Contender<Sale> {
        let (mut stored, mut groups) = (HashMap::default(), HashMap::<i64, (i64, i64)>::default());
        Box::new(move |sales, tally| {
            for &Sale { id, group, amount } in sales {
                let old = stored.insert(id, (group, amount)).map(|old| (old, -1));
                for ((group, amount), sign) in old.into_iter().chain([((group, amount), 1)]) {
                    let totals = groups.entry(group).or_default();
                    let before = std::mem::replace(totals, (totals.0 + sign, totals.1 + sign * amount));
                    for ((count, sum), weight) in [(before, -1), (*totals, 1)] {
                        tally_group(tally, group, count, sum, weight * count.signum());
                    }
                }
            }
        })
    }
}
