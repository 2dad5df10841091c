//! The tables as the specification generates them, and random changes to them.

use dbsp::utils::{Tup2, Tup4, Tup5, Tup6};
use fastrand::Rng;
use tpchgen::distribution::Distributions;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};
use tpchgen::text::TextPool;

use super::{Change, Query, pair};

/// The rows of each table that a query reads.
pub fn tables(query: Query, scale: f64) -> Vec<Vec<Change>> {
    let words = Distributions::static_default();
    // The usual pool of text for comments is 300 MB, and no query here reads one.
    let pool = &TextPool::new(1 << 20, words);
    let regions = RegionGenerator::new_with_distributions_and_text_pool(words, pool)
        .iter()
        .map(|row| Change::Region(row.r_regionkey, Some(row.r_name.into())))
        .collect();
    let nations = NationGenerator::new_with_distributions_and_text_pool(words, pool)
        .iter()
        .map(|row| Change::Nation(row.n_nationkey, Some(Tup2(row.n_name.into(), row.n_regionkey))))
        .collect();
    let suppliers = SupplierGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, pool)
        .iter()
        .map(|row| Change::Supplier(row.s_suppkey, Some(row.s_nationkey)))
        .collect();
    let customers = CustomerGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, pool)
        .iter()
        .map(|row| {
            let (name, phone) = (row.c_name.to_string(), row.c_phone.to_string());
            let customer = Tup5(name, row.c_nationkey, phone, row.c_acctbal.0, row.c_mktsegment.into());
            Change::Customer(row.c_custkey, Some(customer))
        })
        .collect();
    let parts = PartGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, pool)
        .iter()
        .map(|row| Change::Part(row.p_partkey, Some(row.p_name.to_string())))
        .collect();
    let supplies = PartSuppGenerator::new_with_text_pool(scale, 1, 1, pool)
        .iter()
        .map(|row| Change::Supply(pair(row.ps_partkey, row.ps_suppkey), Some(row.ps_supplycost.0)))
        .collect();
    let orders = OrderGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, pool)
        .iter()
        .map(|row| {
            let day = row.o_orderdate.to_unix_epoch().into();
            let order = Tup4(row.o_custkey, row.o_totalprice.0, day, row.o_shippriority.into());
            Change::Order(row.o_orderkey, Some(order))
        })
        .collect();
    let lines = LineItemGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, pool)
        .iter()
        .map(|row| {
            let (price, discount) = (row.l_extendedprice.0, row.l_discount.0);
            let day = row.l_shipdate.to_unix_epoch().into();
            let line = Tup6(row.l_partkey, row.l_suppkey, row.l_quantity, price, discount, day);
            Change::Line(pair(row.l_orderkey, row.l_linenumber.into()), Some(line))
        })
        .collect();
    match query {
        Query::Q3 | Query::Q18 => vec![customers, orders, lines],
        Query::Q5 => vec![regions, nations, suppliers, customers, orders, lines],
        Query::Q9 => vec![nations, suppliers, parts, supplies, orders, lines],
        Query::Q22 => vec![customers, orders],
    }
}

/// Changes to random rows, of any table but the nations and the regions.
///
/// A row that is there is deleted one time in four, and otherwise updated. One that is not is inserted again. So in the
/// long run a fifth of the changes are inserts, a fifth deletes, and the rest updates.
pub fn churn(tables: &[Vec<Change>]) -> impl Iterator<Item = Change> {
    let is_fixed = |table: &[Change]| matches!(table[0], Change::Nation(..) | Change::Region(..));
    let tables = Vec::from_iter(tables.iter().filter(|table| !is_fixed(table)));
    let mut is_there = vec![true; tables.iter().map(|table| table.len()).sum()];
    let mut rng = Rng::with_seed(1);
    std::iter::repeat_with(move || {
        let chosen = rng.usize(..is_there.len());
        let (mut table, mut at) = (0, chosen);
        while at >= tables[table].len() {
            at -= tables[table].len();
            table += 1;
        }
        let rows = tables[table];
        let was_there = is_there[chosen];
        is_there[chosen] = !was_there || rng.u8(..4) > 0;
        match (was_there, is_there[chosen]) {
            (false, _) => rows[at].clone(),
            (true, false) => deleted(&rows[at]),
            (true, true) => updated(&rows[at], rng.choice(rows).unwrap(), rng.choice(rows).unwrap()),
        }
    })
}

fn deleted(row: &Change) -> Change {
    match *row {
        Change::Line(key, _) => Change::Line(key, None),
        Change::Order(key, _) => Change::Order(key, None),
        Change::Customer(key, _) => Change::Customer(key, None),
        Change::Part(key, _) => Change::Part(key, None),
        Change::Supply(key, _) => Change::Supply(key, None),
        Change::Supplier(key, _) => Change::Supplier(key, None),
        Change::Nation(key, _) => Change::Nation(key, None),
        Change::Region(key, _) => Change::Region(key, None),
    }
}

/// A row's key with the values of another. An order takes its price from a third, so that no two tie in query 18.
fn updated(row: &Change, other: &Change, third: &Change) -> Change {
    match (row, other.clone(), third) {
        (Change::Line(key, _), Change::Line(_, line), _) => Change::Line(*key, line),
        (Change::Order(key, _), Change::Order(_, Some(order)), Change::Order(_, Some(third))) => {
            Change::Order(*key, Some(Tup4(order.0, third.1, order.2, order.3)))
        }
        (Change::Customer(key, _), Change::Customer(_, customer), _) => Change::Customer(*key, customer),
        (Change::Part(key, _), Change::Part(_, name), _) => Change::Part(*key, name),
        (Change::Supply(key, _), Change::Supply(_, cost), _) => Change::Supply(*key, cost),
        (Change::Supplier(key, _), Change::Supplier(_, nation), _) => Change::Supplier(*key, nation),
        _ => unreachable!("the rows are of one table, which changes"),
    }
}
