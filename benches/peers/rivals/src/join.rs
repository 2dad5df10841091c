//! Orders joined to a tenth as many customers, and summed by region. One change in ten moves a customer.

use dbsp::typed_batch::IndexedZSetReader;
use dbsp::utils::Tup2;
use differential_dataflow::operators::CountTotal;
use foldhash::HashMap;
use serde::Serialize;

use crate::{Contender, Workload, circuit, dataflow};

pub struct Join;

const REGIONS: i64 = 100;

#[derive(Serialize)]
pub struct Order {
    id: i64,
    customer: i64,
    amount: i64,
}

#[derive(Serialize)]
pub struct Customer {
    customer: i64,
    region: i64,
}

pub enum Change {
    Order(Order),
    Customer(Customer),
}

fn orders(changes: &[Change]) -> impl Iterator<Item = &Order> {
    changes.iter().filter_map(|change| if let Change::Order(order) = change { Some(order) } else { None })
}

fn customers(changes: &[Change]) -> impl Iterator<Item = (i64, Option<i64>)> {
    changes.iter().filter_map(|change| match change {
        Change::Customer(Customer { customer, region }) => Some((*customer, Some(*region))),
        Change::Order(_) => None,
    })
}

impl Workload for Join {
    type Change = Change;

    fn changes(&self, rows: usize) -> (usize, impl Iterator<Item = Change>) {
        let (mut rng, orders, customers) = (fastrand::Rng::with_seed(1), rows as i64, rows as i64 / 10);
        let changes = (0..).map(move |at| {
            let is_load = at < customers + orders;
            if at < customers || (!is_load && rng.u8(..10) == 0) {
                let customer = if is_load { at } else { rng.i64(0..customers) };
                return Change::Customer(Customer { customer, region: rng.i64(0..REGIONS) });
            }
            let id = if is_load { at - customers } else { rng.i64(0..orders) };
            Change::Order(Order { id, customer: rng.i64(0..customers), amount: rng.i64(1..100_000) })
        });
        (rows + rows / 10, changes)
    }

    fn dbsp(&self) -> Contender<Change> {
        let (mut run, (mut left, mut right, output)) = circuit::start(|circuit| {
            let (orders, left) = circuit::Table::<Tup2<i64, i64>>::new(circuit);
            let (regions, right) = circuit::Table::<i64>::new(circuit);
            let by_customer = orders.map_index(|(_, Tup2(customer, amount))| (*customer, *amount));
            let by_region = by_customer.join_index(&regions, |_, amount, region| Some((*region, *amount)));
            (left, right, by_region.aggregate_linear(|amount| *amount).output())
        });
        Box::new(move |changes, tally| {
            left.write(orders(changes).map(|order| (order.id, Some(Tup2(order.customer, order.amount)))));
            right.write(customers(changes));
            run();
            output
                .take_from_worker(0)
                .unwrap()
                .iter()
                .for_each(|(region, sum, weight)| tally.add((region, sum), weight));
        })
    }

    fn differential(&self) -> Contender<Change> {
        let (mut left, mut right) =
            (dataflow::Table::<(i64, i64)>::default(), dataflow::Table::<i64>::default());
        let mut run = dataflow::start(
            |scope| {
                let pairs = left
                    .rows(scope)
                    .map(|(_, order)| order)
                    .join_map(right.rows(scope), |_, amount, region| (*region, *amount));
                pairs.explode(|(region, amount)| Some((region, amount as isize))).count_total()
            },
            |&(region, sum), tally, weight| tally.add((region, sum as i64), weight),
        );
        Box::new(move |changes, tally| {
            left.write(orders(changes).map(|order| (order.id, Some((order.customer, order.amount)))));
            right.write(customers(changes));
            run(tally);
        })
    }

    /// It keeps each customer's region and total, and so never looks for a customer's orders.
    fn plain(&self) -> Contender<Change> {
        let (mut orders, mut customers) = (HashMap::default(), HashMap::<i64, (i64, i64)>::default());
        let mut sums = [0i64; REGIONS as usize];
        Box::new(move |changes, tally| {
            let mut add = |region: i64, amount: i64| {
                let before = sums[region as usize];
                sums[region as usize] += amount;
                for (sum, weight) in [(before, -1), (before + amount, 1)] {
                    tally.add((region, sum), weight * sum.signum());
                }
            };
            for change in changes {
                match *change {
                    Change::Customer(Customer { customer, region }) => {
                        let (old, total) = customers.entry(customer).or_default();
                        add(std::mem::replace(old, region), -*total);
                        add(region, *total);
                    }
                    Change::Order(Order { id, customer, amount }) => {
                        let old = orders
                            .insert(id, (customer, amount))
                            .map(|(customer, amount)| (customer, -amount));
                        for (customer, amount) in old.into_iter().chain([(customer, amount)]) {
                            let (region, total) = customers.entry(customer).or_default();
                            *total += amount;
                            add(*region, amount);
                        }
                    }
                }
            }
        })
    }
}
