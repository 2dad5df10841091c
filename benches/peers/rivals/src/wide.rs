//! Eight columns, a skewed text key, a filter, and the sums of a decimal expression and of a float.
//!
//! The peers keep decimals as scaled ints. The floats are quarters, so that their inexact sums agree with exact ones.

use dbsp::algebra::F64;
use dbsp::typed_batch::IndexedZSetReader;
use dbsp::utils::{Tup3, Tup7};
use differential_dataflow::operators::CountTotal;
use foldhash::HashMap;

use crate::{Contender, Workload, circuit, dataflow, upserts};

pub struct Wide;

const PRODUCTS: usize = 10_000;
const CANCELLED: &str = "cancelled";

#[derive(Clone, Copy)]
pub struct Line {
    pub id: i64,
    pub product: &'static str,
    pub status: &'static str,
    pub store: i64,
    pub quantity: i64,
    /// In hundredths, as is the discount.
    pub price: i64,
    pub discount: i64,
    pub weight: f64,
}

/// In ten-thousandths.
fn revenue(quantity: i64, price: i64, discount: i64) -> i64 {
    quantity * price * (100 - discount)
}

impl Workload for Wide {
    type Change = Line;

    fn changes(&self, rows: usize) -> (usize, impl Iterator<Item = Line>) {
        let products = Vec::from_iter((0..PRODUCTS).map(|number| &*format!("product-{number:05}").leak()));
        upserts(rows, move |id, rng| Line {
            id,
            // As Zipf's law has it.
            product: products[(PRODUCTS as f64).powf(rng.f64()) as usize - 1],
            status: ["paid", "paid", "shipped", "shipped", CANCELLED][rng.usize(..5)],
            store: rng.i64(0..500),
            quantity: rng.i64(1..20),
            price: rng.i64(100..50_000),
            discount: rng.i64(0..30),
            weight: f64::from(rng.i32(1..4_000)) / 4.0,
        })
    }

    fn dbsp(&self) -> Contender<Line> {
        let (mut run, (mut table, output)) = circuit::start(|circuit| {
            let (lines, table) =
                circuit::Table::<Tup7<String, String, i64, i64, i64, i64, F64>>::new(circuit);
            let by_product =
                lines.flat_map_index(|(_, Tup7(product, status, _, quantity, price, discount, weight))| {
                    (status != CANCELLED).then(|| {
                        (product.clone(), Tup3(1i64, revenue(*quantity, *price, *discount), *weight))
                    })
                });
            (table, by_product.aggregate_linear(Clone::clone).output())
        });
        Box::new(move |lines, tally| {
            table.write(lines.iter().map(
                |&Line { id, product, status, store, quantity, price, discount, weight }| {
                    (
                        id,
                        Some(Tup7(
                            product.into(),
                            status.into(),
                            store,
                            quantity,
                            price,
                            discount,
                            F64::new(weight),
                        )),
                    )
                },
            ));
            run();
            for (product, Tup3(_, revenue, mass), weight) in output.take_from_worker(0).unwrap().iter() {
                tally.add((&*product, revenue, mass.into_inner().to_bits()), weight);
            }
        })
    }

    /// A difference cannot be a float, so this one is given the weights as whole quarters.
    fn differential(&self) -> Contender<Line> {
        let mut table = dataflow::Table::<(String, String, [i64; 5])>::default();
        let mut run = dataflow::start(
            |scope| {
                let sums = table.rows(scope).explode(
                    |(_, (product, status, [_, quantity, price, discount, quarters]))| {
                        (status != CANCELLED).then(|| {
                            (product, (revenue(quantity, price, discount) as isize, quarters as isize))
                        })
                    },
                );
                sums.count_total()
            },
            |(product, (revenue, quarters)), tally, weight| {
                tally.add((&**product, *revenue as i64, (*quarters as f64 / 4.0).to_bits()), weight)
            },
        );
        Box::new(move |lines, tally| {
            table.write(lines.iter().map(
                |&Line { id, product, status, store, quantity, price, discount, weight }| {
                    (
                        id,
                        Some((
                            product.into(),
                            status.into(),
                            [store, quantity, price, discount, (weight * 4.0) as i64],
                        )),
                    )
                },
            ));
            run(tally);
        })
    }

    fn plain(&self) -> Contender<Line> {
        let (mut stored, mut groups) = (HashMap::default(), HashMap::<&str, (i64, i64, f64)>::default());
        Box::new(move |lines, tally| {
            for &line in lines {
                let sides = stored.insert(line.id, line).map(|old| (old, -1)).into_iter().chain([(line, 1)]);
                for (line, sign) in sides.filter(|(line, _)| line.status != CANCELLED) {
                    let sums = groups.entry(line.product).or_default();
                    let (before, revenue) = (*sums, revenue(line.quantity, line.price, line.discount));
                    *sums = (sums.0 + sign, sums.1 + sign * revenue, sums.2 + sign as f64 * line.weight);
                    for ((count, revenue, mass), weight) in [(before, -1), (*sums, 1)] {
                        tally.add((line.product, revenue, mass.to_bits()), weight * count.signum());
                    }
                }
            }
        })
    }
}
