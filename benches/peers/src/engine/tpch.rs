//! TPC-H's queries in SQL, as the specification writes them.

use rivals::Tally;
use rivals::tpch::{
    COLOUR, COUNTRY_CODES, Change, LARGE_QUANTITY, Query, REGION, SEGMENT, Tpch, YEAR, unpair,
};
use serde::Serialize;
use tallyflow::{Date, Decimal, Row, Transaction};

use super::Piped;

const DATASETS: &str = "
  lineitem:
    key: [l_orderkey, l_linenumber]
    columns:
      { l_orderkey: int, l_linenumber: int, l_partkey: int, l_suppkey: int, l_quantity: int,
        l_extendedprice: decimal(2), l_discount: decimal(2), l_shipdate: date }
  orders:
    key: [o_orderkey]
    columns: { o_orderkey: int, o_custkey: int, o_totalprice: decimal(2), o_orderdate: date, o_shippriority: int }
  customer:
    key: [c_custkey]
    columns: { c_custkey: int, c_name: text, c_nationkey: int, c_phone: text, c_acctbal: decimal(2), c_mktsegment: text }
  part: { key: [p_partkey], columns: { p_partkey: int, p_name: text } }
  partsupp: { key: [ps_partkey, ps_suppkey], columns: { ps_partkey: int, ps_suppkey: int, ps_supplycost: decimal(2) } }
  supplier: { key: [s_suppkey], columns: { s_suppkey: int, s_nationkey: int } }
  nation: { key: [n_nationkey], columns: { n_nationkey: int, n_name: text, n_regionkey: int } }
  region: { key: [r_regionkey], columns: { r_regionkey: int, r_name: text } }";

#[derive(Serialize)]
struct LineItem {
    l_orderkey: i64,
    l_linenumber: i64,
    l_partkey: i64,
    l_suppkey: i64,
    l_quantity: i64,
    l_extendedprice: Decimal,
    l_discount: Decimal,
    l_shipdate: Date,
}

#[derive(Serialize)]
struct Order {
    o_orderkey: i64,
    o_custkey: i64,
    o_totalprice: Decimal,
    o_orderdate: Date,
    o_shippriority: i64,
}

#[derive(Serialize)]
struct Customer<'a> {
    c_custkey: i64,
    c_name: &'a str,
    c_nationkey: i64,
    c_phone: &'a str,
    c_acctbal: Decimal,
    c_mktsegment: &'a str,
}

#[derive(Serialize)]
struct Part<'a> {
    p_partkey: i64,
    p_name: &'a str,
}

#[derive(Serialize)]
struct Supply {
    ps_partkey: i64,
    ps_suppkey: i64,
    ps_supplycost: Decimal,
}

#[derive(Serialize)]
struct Supplier {
    s_suppkey: i64,
    s_nationkey: i64,
}

#[derive(Serialize)]
struct Nation<'a> {
    n_nationkey: i64,
    n_name: &'a str,
    n_regionkey: i64,
}

#[derive(Serialize)]
struct Region<'a> {
    r_regionkey: i64,
    r_name: &'a str,
}

fn money(hundredths: i64) -> Decimal {
    Decimal::new(hundredths.into(), 2).unwrap()
}

fn date(days: i64) -> Date {
    Date::from_days(days as i32).unwrap()
}

fn sql(query: Query) -> String {
    let (number, parameters, limit) = match query {
        Query::Q3 => (3, vec![SEGMENT.into(), "1995-03-15".into()], "limit 10"),
        Query::Q5 => (5, vec![REGION.into(), format!("{YEAR}-01-01")], ""),
        Query::Q9 => (9, vec![COLOUR.into()], ""),
        Query::Q18 => (18, vec![LARGE_QUANTITY.to_string()], "limit 100"),
        Query::Q22 => (22, COUNTRY_CODES.map(String::from).into(), ""),
    };
    let template = tpchgen::q_and_a::queries::query(number).unwrap();
    let mut text =
        template.split(';').map(str::trim).find(|part| part.starts_with("select")).unwrap().to_string();
    for (number, parameter) in (1..).zip(parameters) {
        text = text.replace(&format!(":{number}"), &parameter);
    }
    format!("{text} {limit}")
}

impl Piped for Tpch {
    fn document(&self) -> String {
        format!("datasets: {DATASETS}\nviews: {{main: {{sql: {:?}}}}}", sql(self.query))
    }

    fn write(transaction: Transaction, change: &Change) -> Transaction {
        match change {
            Change::Line(key, Some(line)) => {
                let row = LineItem {
                    l_orderkey: unpair(*key).0,
                    l_linenumber: unpair(*key).1,
                    l_partkey: line.0,
                    l_suppkey: line.1,
                    l_quantity: line.2,
                    l_extendedprice: money(line.3),
                    l_discount: money(line.4),
                    l_shipdate: date(line.5),
                };
                transaction.insert("lineitem", row)
            }
            Change::Order(key, Some(order)) => {
                let row = Order {
                    o_orderkey: *key,
                    o_custkey: order.0,
                    o_totalprice: money(order.1),
                    o_orderdate: date(order.2),
                    o_shippriority: order.3,
                };
                transaction.insert("orders", row)
            }
            Change::Customer(key, Some(customer)) => {
                let row = Customer {
                    c_custkey: *key,
                    c_name: &customer.0,
                    c_nationkey: customer.1,
                    c_phone: &customer.2,
                    c_acctbal: money(customer.3),
                    c_mktsegment: &customer.4,
                };
                transaction.insert("customer", row)
            }
            Change::Part(key, Some(name)) => {
                transaction.insert("part", Part { p_partkey: *key, p_name: name })
            }
            Change::Supply(key, Some(cost)) => {
                let (ps_partkey, ps_suppkey) = unpair(*key);
                transaction.insert("partsupp", Supply { ps_partkey, ps_suppkey, ps_supplycost: money(*cost) })
            }
            Change::Supplier(key, Some(nation)) => {
                transaction.insert("supplier", Supplier { s_suppkey: *key, s_nationkey: *nation })
            }
            Change::Nation(key, Some(nation)) => transaction
                .insert("nation", Nation { n_nationkey: *key, n_name: &nation.0, n_regionkey: nation.1 }),
            Change::Region(key, Some(name)) => {
                transaction.insert("region", Region { r_regionkey: *key, r_name: name })
            }
            Change::Line(key, None) => transaction.delete("lineitem", unpair(*key)),
            Change::Order(key, None) => transaction.delete("orders", key),
            Change::Customer(key, None) => transaction.delete("customer", key),
            Change::Part(key, None) => transaction.delete("part", key),
            Change::Supply(key, None) => transaction.delete("partsupp", unpair(*key)),
            Change::Supplier(key, None) => transaction.delete("supplier", key),
            Change::Nation(key, None) => transaction.delete("nation", key),
            Change::Region(key, None) => transaction.delete("region", key),
        }
    }

    /// The peers put the columns that they sort by first, and negate those that descend.
    fn read(&self, row: &Row, tally: &mut Tally, weight: i64) {
        let units = |amount: Decimal| amount.units() as i64;
        let days = |date: Date| i64::from(date.days());
        match self.query {
            Query::Q3 => {
                let (order, revenue, day, priority): (i64, _, _, i64) = row.deserialize().unwrap();
                tally.add((-units(revenue), days(day), order, priority), weight);
            }
            Query::Q5 => {
                let (nation, revenue): (&str, _) = row.deserialize().unwrap();
                tally.add((nation, units(revenue)), weight);
            }
            Query::Q9 => {
                let (nation, year, profit): (&str, _, _) = row.deserialize().unwrap();
                tally.add((nation, units(year), units(profit)), weight);
            }
            Query::Q18 => {
                let (name, customer, order, day, price, quantity): (&str, i64, i64, _, _, i64) =
                    row.deserialize().unwrap();
                tally.add((-units(price), days(day), order, customer, name, quantity), weight);
            }
            Query::Q22 => {
                let (code, count, balance): (&str, i64, _) = row.deserialize().unwrap();
                tally.add((code, count, units(balance)), weight);
            }
        }
    }
}
