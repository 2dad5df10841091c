//! The queries in dbsp. Each filters and prunes first, joins its smallest sides first and names last, and sums linearly.

use dbsp::typed_batch::IndexedZSetReader;
use dbsp::utils::{Tup2, Tup3, Tup4, Tup5, Tup6};
use dbsp::{DBData, OrdIndexedZSet, RootCircuit, Stream};

use super::{
    COLOUR, CUTOFF, Change, Customer, LARGE_QUANTITY, Line, Nation, Order, Query, REGION, SEGMENT, YEAR,
    pair, revenue, unpair, wanted_code, year_of,
};
use crate::Contender;
use crate::circuit::{self, Table};

type Keyed<K, V> = Stream<RootCircuit, OrdIndexedZSet<K, V>>;

/// The tables that a query has asked for. The circuit has no others.
#[derive(Default)]
struct Tables {
    lines: Option<Table<Line>>,
    orders: Option<Table<Order>>,
    customers: Option<Table<Customer>>,
    parts: Option<Table<String>>,
    supplies: Option<Table<i64>>,
    suppliers: Option<Table<i64>>,
    nations: Option<Table<Nation>>,
    regions: Option<Table<String>>,
}

fn open<V: DBData>(circuit: &RootCircuit, table: &mut Option<Table<V>>) -> Keyed<i64, V> {
    let (rows, opened) = Table::new(circuit);
    *table = Some(opened);
    rows
}

impl Tables {
    fn write(&mut self, changes: &[Change]) {
        macro_rules! write_each {
            ($($table:ident: $variant:ident),*) => {$(
                if let Some(table) = &mut self.$table {
                    table.write(changes.iter().filter_map(|change| match change {
                        Change::$variant(key, row) => Some((*key, row.clone())),
                        _ => None,
                    }));
                }
            )*};
        }
        write_each!(lines: Line, orders: Order, customers: Customer, parts: Part);
        write_each!(supplies: Supply, suppliers: Supplier, nations: Nation, regions: Region);
    }
}

pub fn contender(query: Query) -> Contender<Change> {
    match query {
        Query::Q3 => start(q3),
        Query::Q5 => start(q5),
        Query::Q9 => start(q9),
        Query::Q18 => start(q18),
        Query::Q22 => start(q22),
    }
}

fn start<K: DBData, V: DBData>(query: fn(&RootCircuit, &mut Tables) -> Keyed<K, V>) -> Contender<Change> {
    let (mut run, (mut tables, output)) = circuit::start(move |circuit| {
        let mut tables = Tables::default();
        let output = query(circuit, &mut tables).accumulate_output();
        (tables, output)
    });
    Box::new(move |changes, tally| {
        tables.write(changes);
        run();
        for (key, value, weight) in output.concat().iter() {
            tally.add((key, value), weight);
        }
    })
}

fn q3(circuit: &RootCircuit, tables: &mut Tables) -> Keyed<(), Tup4<i64, i64, i64, i64>> {
    let customers = open(circuit, &mut tables.customers)
        .flat_map_index(|(key, Tup5(.., segment))| (segment == SEGMENT).then_some((*key, ())));
    let orders = open(circuit, &mut tables.orders)
        .flat_map_index(|(key, Tup4(customer, _, day, priority))| {
            (*day < CUTOFF).then_some((*customer, Tup3(*key, *day, *priority)))
        })
        .join_index(&customers, |_, Tup3(key, day, priority), ()| Some((*key, Tup2(*day, *priority))));
    open(circuit, &mut tables.lines)
        .flat_map_index(|(key, Tup6(.., price, discount, shipped))| {
            (*shipped > CUTOFF).then(|| (unpair(*key).0, revenue(*price, *discount)))
        })
        .join_index(&orders, |key, revenue, Tup2(day, priority)| {
            Some((Tup3(*key, *day, *priority), *revenue))
        })
        .aggregate_linear(|revenue| *revenue)
        .map_index(|(Tup3(key, day, priority), revenue)| ((), Tup4(-revenue, *day, *key, *priority)))
        .topk_asc(10)
}

fn q5(circuit: &RootCircuit, tables: &mut Tables) -> Keyed<String, i64> {
    let regions = open(circuit, &mut tables.regions)
        .flat_map_index(|(key, name)| (name == REGION).then_some((*key, ())));
    let nations = open(circuit, &mut tables.nations)
        .map_index(|(key, Tup2(name, region))| (*region, Tup2(*key, name.clone())))
        .join_index(&regions, |_, Tup2(key, name), ()| Some((*key, name.clone())));
    let customers = open(circuit, &mut tables.customers)
        .map_index(|(key, Tup5(_, nation, ..))| (*nation, *key))
        .join_index(&nations, |nation, key, _| Some((*key, *nation)));
    let orders = open(circuit, &mut tables.orders)
        .flat_map_index(|(key, Tup4(customer, _, day, _))| {
            (year_of(*day) == YEAR).then_some((*customer, *key))
        })
        .join_index(&customers, |_, key, nation| Some((*key, *nation)));
    let suppliers = open(circuit, &mut tables.suppliers).map_index(|(key, nation)| (pair(*key, *nation), ()));
    open(circuit, &mut tables.lines)
        .map_index(|(key, Tup6(_, supplier, _, price, discount, _))| {
            (unpair(*key).0, Tup2(*supplier, revenue(*price, *discount)))
        })
        .join_index(&orders, |_, Tup2(supplier, revenue), nation| Some((pair(*supplier, *nation), *revenue)))
        .join_index(&suppliers, |both, revenue, ()| Some((unpair(*both).1, *revenue)))
        .aggregate_linear(|revenue| *revenue)
        .join_index(&nations, |_, revenue, name| Some((name.clone(), *revenue)))
}

fn q9(circuit: &RootCircuit, tables: &mut Tables) -> Keyed<String, Tup2<i64, i64>> {
    let parts = open(circuit, &mut tables.parts)
        .flat_map_index(|(key, name)| name.contains(COLOUR).then_some((*key, ())));
    let supplies = open(circuit, &mut tables.supplies)
        .map_index(|(both, cost)| (unpair(*both).0, Tup2(unpair(*both).1, *cost)))
        .join_index(&parts, |part, Tup2(supplier, cost), ()| Some((*supplier, Tup2(*part, *cost))))
        .join_index(&open(circuit, &mut tables.suppliers), |supplier, Tup2(part, cost), nation| {
            Some((pair(*part, *supplier), Tup2(*cost, *nation)))
        });
    let years =
        open(circuit, &mut tables.orders).map_index(|(key, Tup4(_, _, day, _))| (*key, year_of(*day)));
    let names = open(circuit, &mut tables.nations).map_index(|(key, Tup2(name, _))| (*key, name.clone()));
    open(circuit, &mut tables.lines)
        .map_index(|(key, Tup6(part, supplier, quantity, price, discount, _))| {
            (pair(*part, *supplier), Tup3(unpair(*key).0, *quantity, revenue(*price, *discount)))
        })
        .join_index(&supplies, |_, Tup3(order, quantity, revenue), Tup2(cost, nation)| {
            Some((*order, Tup2(*nation, revenue - 100 * cost * quantity)))
        })
        .join_index(&years, |_, Tup2(nation, profit), year| Some((pair(*nation, *year), *profit)))
        .aggregate_linear(|profit| *profit)
        .map_index(|(both, profit)| (unpair(*both).0, Tup2(unpair(*both).1, *profit)))
        .join_index(&names, |_, profit, name| Some((name.clone(), *profit)))
}

/// The query sums an order's quantities twice, and this does it once.
fn q18(circuit: &RootCircuit, tables: &mut Tables) -> Keyed<(), Tup6<i64, i64, i64, i64, String, i64>> {
    let orders = open(circuit, &mut tables.orders)
        .map_index(|(key, Tup4(customer, price, day, _))| (*key, Tup3(*customer, *price, *day)));
    let names = open(circuit, &mut tables.customers).map_index(|(key, Tup5(name, ..))| (*key, name.clone()));
    open(circuit, &mut tables.lines)
        .map_index(|(key, Tup6(_, _, quantity, ..))| (unpair(*key).0, *quantity))
        .aggregate_linear(|quantity| *quantity)
        .filter(|(_, quantity)| *quantity > LARGE_QUANTITY)
        .join_index(&orders, |key, quantity, Tup3(customer, price, day)| {
            Some((*customer, Tup4(*price, *day, *key, *quantity)))
        })
        .join_index(&names, |customer, Tup4(price, day, key, quantity), name| {
            Some(((), Tup6(-price, *day, *key, *customer, name.clone(), *quantity)))
        })
        .topk_asc(100)
}

fn q22(circuit: &RootCircuit, tables: &mut Tables) -> Keyed<String, Tup2<i64, i64>> {
    let customers =
        open(circuit, &mut tables.customers).flat_map_index(|(key, Tup5(_, _, phone, balance, _))| {
            wanted_code(phone).map(|code| (*key, Tup2(code.to_string(), *balance)))
        });
    // A balance is whole, so it is over the mean just when it is over the mean's whole part.
    let mean = customers
        .flat_map_index(|(_, Tup2(_, balance))| (*balance > 0).then_some(((), *balance)))
        .aggregate_linear_postprocess(|balance| Tup2(1i64, *balance), |Tup2(count, sum)| sum / count);
    let buyers = open(circuit, &mut tables.orders).map_index(|(_, Tup4(customer, ..))| (*customer, ()));
    customers
        .antijoin(&buyers)
        .map_index(|(_, customer)| ((), customer.clone()))
        .join_index(&mean, |(), Tup2(code, balance), mean| (balance > mean).then(|| (code.clone(), *balance)))
        .aggregate_linear(|balance| Tup2(1i64, *balance))
}
