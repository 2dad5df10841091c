//! Five of TPC-H's queries, under inserts, updates and deletes. Every contender stores the columns that the five read.
//!
//! The peers keep decimals as scaled ints, dates as days since 1970, and a key of two columns as one int.

mod circuits;
mod data;
mod dataflows;
mod plain;

use dbsp::utils::{Tup2, Tup4, Tup5, Tup6};

use crate::{Contender, Workload};

/// Its part, supplier, quantity, price, discount and day of shipping. Prices and discounts are in hundredths.
pub type Line = Tup6<i64, i64, i64, i64, i64, i64>;
/// Its customer, total price, day and priority.
pub type Order = Tup4<i64, i64, i64, i64>;
/// Their name, nation, phone, balance and segment.
pub type Customer = Tup5<String, i64, String, i64, String>;
/// Its name and region.
pub type Nation = Tup2<String, i64>;

/// A key, and its row unless that is deleted.
#[derive(Clone)]
pub enum Change {
    /// By the [`pair`] of its order and its number.
    Line(i64, Option<Line>),
    Order(i64, Option<Order>),
    Customer(i64, Option<Customer>),
    /// Its name.
    Part(i64, Option<String>),
    /// Its cost, by the [`pair`] of its part and its supplier.
    Supply(i64, Option<i64>),
    /// Their nation.
    Supplier(i64, Option<i64>),
    Nation(i64, Option<Nation>),
    /// Its name.
    Region(i64, Option<String>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Query {
    Q3,
    Q5,
    Q9,
    Q18,
    Q22,
}

pub const SEGMENT: &str = "BUILDING";
/// 15 March 1995.
const CUTOFF: i64 = 9_204;
pub const REGION: &str = "ASIA";
pub const YEAR: i64 = 1994;
pub const COLOUR: &str = "green";
/// The specification's 300 would leave only a handful of orders at this scale.
pub const LARGE_QUANTITY: i64 = 250;
pub const COUNTRY_CODES: [&str; 7] = ["13", "31", "23", "29", "30", "18", "17"];

pub fn pair(first: i64, second: i64) -> i64 {
    first << 24 | second
}

pub fn unpair(both: i64) -> (i64, i64) {
    (both >> 24, both & 0xff_ffff)
}

/// In ten-thousandths.
fn revenue(price: i64, discount: i64) -> i64 {
    price * (100 - discount)
}

/// Right from 1970 to 2099.
fn year_of(day: i64) -> i64 {
    1970 + (4 * day + 2) / 1461
}

/// The code that a phone number starts with, if query 22 asks for it.
fn wanted_code(phone: &str) -> Option<&str> {
    let code = &phone[..2];
    COUNTRY_CODES.contains(&code).then_some(code)
}

pub struct Tpch {
    pub query: Query,
    /// The rows of each table that the query reads.
    tables: Vec<Vec<Change>>,
}

impl Tpch {
    pub fn new(query: Query, scale: f64) -> Self {
        Tpch { query, tables: data::tables(query, scale) }
    }
}

impl Workload for Tpch {
    type Change = Change;

    fn changes(&self, _: usize) -> (usize, impl Iterator<Item = Change>) {
        let load = self.tables.iter().flatten().cloned();
        (self.tables.iter().map(Vec::len).sum(), load.chain(data::churn(&self.tables)))
    }

    fn dbsp(&self) -> Contender<Change> {
        circuits::contender(self.query)
    }

    fn differential(&self) -> Contender<Change> {
        dataflows::contender(self.query)
    }

    fn plain(&self) -> Contender<Change> {
        plain::contender(self.query)
    }
}
