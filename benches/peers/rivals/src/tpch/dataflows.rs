//! The queries in differential, with the same plans as in dbsp.

use std::hash::Hash;

use dbsp::utils::{Tup2, Tup4, Tup5, Tup6};
use differential_dataflow::operators::{CountTotal, ThresholdTotal};
use differential_dataflow::{Data, ExchangeData};

use timely::dataflow::Scope;

use super::{
    COLOUR, CUTOFF, Change, Customer, LARGE_QUANTITY, Line, Nation, Order, Query, REGION, SEGMENT, YEAR,
    pair, revenue, unpair, wanted_code, year_of,
};
use crate::Contender;
use crate::dataflow::{self, Rows, Table};

#[derive(Default)]
struct Tables {
    lines: Table<Line>,
    orders: Table<Order>,
    customers: Table<Customer>,
    parts: Table<String>,
    supplies: Table<i64>,
    suppliers: Table<i64>,
    nations: Table<Nation>,
    regions: Table<String>,
}

impl Tables {
    fn write(&mut self, changes: &[Change]) {
        macro_rules! write_each {
            ($($table:ident: $variant:ident),*) => {$(
                self.$table.write(changes.iter().filter_map(|change| match change {
                    Change::$variant(key, row) => Some((*key, row.clone())),
                    _ => None,
                }));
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

fn start<Row: Data + Hash>(
    query: for<'s> fn(Scope<'s, u64>, &mut Tables) -> Rows<'s, Row>,
) -> Contender<Change> {
    let mut tables = Tables::default();
    let mut run =
        dataflow::start(|scope| query(scope, &mut tables), |row, tally, weight| tally.add(row, weight));
    Box::new(move |changes, tally| {
        tables.write(changes);
        run(tally);
    })
}

fn sums<K: ExchangeData + Hash>(amounts: Rows<'_, (K, i64)>) -> Rows<'_, (K, i64)> {
    amounts
        .explode(|(key, amount)| Some((key, amount as isize)))
        .count_total()
        .map(|(key, sum)| (key, sum as i64))
}

fn least<Row: ExchangeData>(rows: Rows<'_, Row>, limit: usize) -> Rows<'_, ((), Row)> {
    rows.map(|row| ((), row)).reduce(move |(), rows, kept| {
        kept.extend(rows.iter().take(limit).map(|(row, _)| ((*row).clone(), 1)))
    })
}

fn q3<'s>(scope: Scope<'s, u64>, tables: &mut Tables) -> Rows<'s, ((), (i64, i64, i64, i64))> {
    let customers =
        tables.customers.rows(scope).flat_map(|(key, Tup5(.., segment))| (segment == SEGMENT).then_some(key));
    let orders = tables
        .orders
        .rows(scope)
        .flat_map(|(key, Tup4(customer, _, day, priority))| {
            (day < CUTOFF).then_some((customer, (key, (day, priority))))
        })
        .semijoin(customers)
        .map(|(_, order)| order);
    let lines = tables
        .lines
        .rows(scope)
        .flat_map(|(key, Tup6(.., price, discount, shipped))| {
            (shipped > CUTOFF).then(|| (unpair(key).0, revenue(price, discount)))
        })
        .join_map(orders, |key, revenue, order| ((*key, *order), *revenue));
    least(sums(lines).map(|((key, (day, priority)), revenue)| (-revenue, day, key, priority)), 10)
}

fn q5<'s>(scope: Scope<'s, u64>, tables: &mut Tables) -> Rows<'s, (String, i64)> {
    let regions = tables.regions.rows(scope).flat_map(|(key, name)| (name == REGION).then_some(key));
    let nations = tables
        .nations
        .rows(scope)
        .map(|(key, Tup2(name, region))| (region, (key, name)))
        .semijoin(regions)
        .map(|(_, nation)| nation);
    let customers = tables
        .customers
        .rows(scope)
        .map(|(key, Tup5(_, nation, ..))| (nation, key))
        .join_map(nations.clone(), |nation, key, _| (*key, *nation));
    let orders = tables
        .orders
        .rows(scope)
        .flat_map(|(key, Tup4(customer, _, day, _))| (year_of(day) == YEAR).then_some((customer, key)))
        .join_map(customers, |_, key, nation| (*key, *nation));
    let lines = tables
        .lines
        .rows(scope)
        .map(|(key, Tup6(_, supplier, _, price, discount, _))| {
            (unpair(key).0, (supplier, revenue(price, discount)))
        })
        .join_map(orders, |_, (supplier, revenue), nation| ((*supplier, *nation), *revenue))
        .semijoin(tables.suppliers.rows(scope))
        .map(|((_, nation), revenue)| (nation, revenue));
    sums(lines).join_map(nations, |_, revenue, name| (name.clone(), *revenue))
}

fn q9<'s>(scope: Scope<'s, u64>, tables: &mut Tables) -> Rows<'s, (String, (i64, i64))> {
    let parts = tables.parts.rows(scope).flat_map(|(key, name)| name.contains(COLOUR).then_some(key));
    let supplies = tables
        .supplies
        .rows(scope)
        .map(|(both, cost)| (unpair(both).0, (unpair(both).1, cost)))
        .semijoin(parts)
        .map(|(part, (supplier, cost))| (supplier, (part, cost)))
        .join_map(tables.suppliers.rows(scope), |supplier, (part, cost), nation| {
            (pair(*part, *supplier), (*cost, *nation))
        });
    let years = tables.orders.rows(scope).map(|(key, Tup4(_, _, day, _))| (key, year_of(day)));
    let lines = tables
        .lines
        .rows(scope)
        .map(|(key, Tup6(part, supplier, quantity, price, discount, _))| {
            (pair(part, supplier), (unpair(key).0, quantity, revenue(price, discount)))
        })
        .join_map(supplies, |_, (order, quantity, revenue), (cost, nation)| {
            (*order, (*nation, revenue - 100 * cost * quantity))
        })
        .join_map(years, |_, (nation, profit), year| ((*nation, *year), *profit));
    sums(lines)
        .map(|((nation, year), profit)| (nation, (year, profit)))
        .join_map(tables.nations.rows(scope), |_, profit, Tup2(name, _)| (name.clone(), *profit))
}

fn q18<'s>(scope: Scope<'s, u64>, tables: &mut Tables) -> Rows<'s, ((), (i64, i64, i64, i64, String, i64))> {
    let orders =
        tables.orders.rows(scope).map(|(key, Tup4(customer, price, day, _))| (key, (customer, price, day)));
    let names = tables.customers.rows(scope).map(|(key, Tup5(name, ..))| (key, name));
    let large =
        sums(tables.lines.rows(scope).map(|(key, Tup6(_, _, quantity, ..))| (unpair(key).0, quantity)))
            .filter(|(_, quantity)| *quantity > LARGE_QUANTITY)
            .join_map(orders, |key, quantity, (customer, price, day)| {
                (*customer, (*price, *day, *key, *quantity))
            })
            .join_map(names, |customer, (price, day, key, quantity), name| {
                (-price, *day, *key, *customer, name.clone(), *quantity)
            });
    least(large, 100)
}

fn q22<'s>(scope: Scope<'s, u64>, tables: &mut Tables) -> Rows<'s, (String, (isize, isize))> {
    let customers = tables.customers.rows(scope).flat_map(|(key, Tup5(_, _, phone, balance, _))| {
        wanted_code(&phone).map(|code| (key, (code.to_string(), balance)))
    });
    let mean = customers
        .clone()
        .explode(|(_, (_, balance))| (balance > 0).then_some(((), (1, balance as isize))))
        .count_total()
        .map(|((), (count, sum)): ((), (isize, isize))| ((), (sum / count) as i64));
    let buyers = tables.orders.rows(scope).map(|(_, Tup4(customer, ..))| customer).distinct_total();
    customers
        .antijoin(buyers)
        .map(|(_, customer)| ((), customer))
        .join_core(mean.arrange_by_key(), |(), (code, balance), mean| {
            (balance > mean).then(|| (code.clone(), *balance))
        })
        .explode(|(code, balance)| Some((code, (1isize, balance as isize))))
        .count_total()
}
