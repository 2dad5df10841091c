//! The queries as loops over typed maps, which judge the other contenders.
//!
//! All but query 22 are sums over lines. A change takes back what the lines that it affects have added, and adds them again.

use std::collections::BTreeSet;
use std::hash::Hash;

use dbsp::utils::{Tup2, Tup4, Tup5, Tup6};
use foldhash::{HashMap, HashSet};

use super::{
    COLOUR, CUTOFF, Change, Customer, LARGE_QUANTITY, Line, Nation, Order, Query, REGION, SEGMENT, YEAR,
    pair, revenue, unpair, wanted_code, year_of,
};
use crate::{Contender, Tally};

const LINES_OF_AN_ORDER: i64 = 7;

#[derive(Default)]
struct Tables {
    lines: HashMap<i64, Line>,
    orders: HashMap<i64, Order>,
    customers: HashMap<i64, Customer>,
    parts: HashMap<i64, String>,
    supplies: HashMap<i64, i64>,
    suppliers: HashMap<i64, i64>,
    nations: HashMap<i64, Nation>,
    regions: HashMap<i64, String>,
    orders_of_customer: Index,
    lines_of_part: Index,
    lines_of_supplier: Index,
}

#[derive(Default)]
struct Index(HashMap<i64, HashSet<i64>>);

impl Index {
    fn move_row(&mut self, row: i64, from: Option<i64>, to: Option<i64>) {
        if let Some(from) = from {
            self.0.entry(from).or_default().remove(&row);
        }
        if let Some(to) = to {
            self.0.entry(to).or_default().insert(row);
        }
    }

    fn rows(&self, key: i64) -> impl Iterator<Item = i64> {
        self.0.get(&key).into_iter().flatten().copied()
    }
}

/// Stores or deletes a row, and gives the one that was there.
fn store<V: Clone>(table: &mut HashMap<i64, V>, key: i64, row: &Option<V>) -> Option<V> {
    match row {
        Some(row) => table.insert(key, row.clone()),
        None => table.remove(&key),
    }
}

impl Tables {
    /// Only the indexes that the query needs are kept.
    fn apply(&mut self, change: &Change, query: Query) {
        match change {
            Change::Line(key, new) => {
                let old = store(&mut self.lines, *key, new);
                if query == Query::Q9 {
                    self.lines_of_part.move_row(*key, old.map(|line| line.0), new.map(|line| line.0));
                }
                if matches!(query, Query::Q5 | Query::Q9) {
                    self.lines_of_supplier.move_row(*key, old.map(|line| line.1), new.map(|line| line.1));
                }
            }
            Change::Order(key, new) => {
                let old = store(&mut self.orders, *key, new);
                if query != Query::Q9 {
                    self.orders_of_customer.move_row(
                        *key,
                        old.map(|order| order.0),
                        new.map(|order| order.0),
                    );
                }
            }
            Change::Customer(key, row) => _ = store(&mut self.customers, *key, row),
            Change::Part(key, row) => _ = store(&mut self.parts, *key, row),
            Change::Supply(key, row) => _ = store(&mut self.supplies, *key, row),
            Change::Supplier(key, row) => _ = store(&mut self.suppliers, *key, row),
            Change::Nation(key, row) => _ = store(&mut self.nations, *key, row),
            Change::Region(key, row) => _ = store(&mut self.regions, *key, row),
        }
    }

    /// The keys of the lines that a change may affect. Nations and regions come before any line, and never change.
    fn affected(&self, change: &Change, lines: &mut Vec<i64>) {
        let of_order = |order| (1..=LINES_OF_AN_ORDER).map(move |number| pair(order, number));
        lines.clear();
        match *change {
            Change::Line(key, _) => lines.push(key),
            Change::Order(key, _) => lines.extend(of_order(key)),
            Change::Customer(key, _) => lines.extend(self.orders_of_customer.rows(key).flat_map(of_order)),
            Change::Part(key, _) => lines.extend(self.lines_of_part.rows(key)),
            Change::Supply(both, _) => lines.extend(self.lines_of_part.rows(unpair(both).0)),
            Change::Supplier(key, _) => lines.extend(self.lines_of_supplier.rows(key)),
            Change::Nation(..) | Change::Region(..) => {}
        }
    }
}

/// A query that sums something of each line by group, and shows some of the groups.
struct Sums<Group, Row> {
    query: Query,
    /// The group that a line of this order adds to, and how much.
    term: fn(&Tables, i64, &Line) -> Option<(Group, i64)>,
    /// A group's row, if it has one with this sum.
    row: fn(&Tables, &Group, i64) -> Option<Row>,
    limit: usize,
}

pub fn contender(query: Query) -> Contender<Change> {
    match query {
        Query::Q3 => {
            let row = |_: &_, &(order, day, priority): &_, sum: i64| Some((-sum, day, order, priority));
            Sums { query, term: q3, row, limit: 10 }.start()
        }
        Query::Q5 => {
            let row = |tables: &Tables, nation: &i64, sum| Some((tables.nations[nation].0.clone(), sum));
            Sums { query, term: q5, row, limit: usize::MAX }.start()
        }
        Query::Q9 => {
            let row = |tables: &Tables, (nation, year): &(i64, i64), sum| {
                Some((tables.nations[nation].0.clone(), *year, sum))
            };
            Sums { query, term: q9, row, limit: usize::MAX }.start()
        }
        Query::Q18 => {
            let row = |tables: &Tables, order: &i64, sum| {
                let Tup4(customer, price, day, _) =
                    *tables.orders.get(order).filter(|_| sum > LARGE_QUANTITY)?;
                Some((-price, day, *order, customer, tables.customers.get(&customer)?.0.clone(), sum))
            };
            Sums { query, term: |_, order, line| Some((order, line.2)), row, limit: 100 }.start()
        }
        Query::Q22 => q22(),
    }
}

impl<Group: Copy + Hash + Eq + 'static, Row: Ord + Hash + 'static> Sums<Group, Row> {
    fn start(self) -> Contender<Change> {
        let (mut tables, mut lines) = (Tables::default(), Vec::new());
        let (mut sums, mut rows) = (HashMap::default(), BTreeSet::new());
        Box::new(move |changes, tally| {
            let mut has_changed = false;
            for change in changes {
                tables.affected(change, &mut lines);
                has_changed |= self.add(&tables, &lines, -1, &mut sums, &mut rows);
                let touched = Vec::from_iter(self.terms(&tables, &lines).map(|(group, _)| group));
                // What is left of a group is shown as the tables are after the change.
                for row in touched.iter().filter_map(|group| self.row_of(&tables, &sums, group)) {
                    has_changed |= rows.remove(&row);
                }
                tables.apply(change, self.query);
                for row in touched.iter().filter_map(|group| self.row_of(&tables, &sums, group)) {
                    has_changed |= rows.insert(row);
                }
                has_changed |= self.add(&tables, &lines, 1, &mut sums, &mut rows);
            }
            if has_changed {
                *tally = Tally::default();
                rows.iter().take(self.limit).for_each(|row| tally.add(row, 1));
            }
        })
    }

    fn terms(&self, tables: &Tables, lines: &[i64]) -> impl Iterator<Item = (Group, i64)> {
        lines.iter().filter_map(|key| (self.term)(tables, unpair(*key).0, tables.lines.get(key)?))
    }

    fn row_of(&self, tables: &Tables, sums: &HashMap<Group, i64>, group: &Group) -> Option<Row> {
        sums.get(group).filter(|sum| **sum != 0).and_then(|sum| (self.row)(tables, group, *sum))
    }

    /// Adds some lines to their groups, or takes them back. Says whether any row changed.
    fn add(
        &self,
        tables: &Tables,
        lines: &[i64],
        sign: i64,
        sums: &mut HashMap<Group, i64>,
        rows: &mut BTreeSet<Row>,
    ) -> bool {
        let mut has_changed = false;
        for (group, amount) in self.terms(tables, lines) {
            if let Some(old) = self.row_of(tables, sums, &group) {
                has_changed |= rows.remove(&old);
            }
            *sums.entry(group).or_default() += sign * amount;
            if let Some(new) = self.row_of(tables, sums, &group) {
                has_changed |= rows.insert(new);
            }
        }
        has_changed
    }
}

fn q3(
    tables: &Tables,
    order: i64,
    &Tup6(.., price, discount, shipped): &Line,
) -> Option<((i64, i64, i64), i64)> {
    let Tup4(customer, _, day, priority) = *tables.orders.get(&order).filter(|_| shipped > CUTOFF)?;
    let is_wanted = day < CUTOFF && tables.customers.get(&customer)?.4 == SEGMENT;
    is_wanted.then(|| ((order, day, priority), revenue(price, discount)))
}

fn q5(tables: &Tables, order: i64, &Tup6(_, supplier, _, price, discount, _): &Line) -> Option<(i64, i64)> {
    let nation = *tables.suppliers.get(&supplier)?;
    if tables.regions[&tables.nations[&nation].1] != REGION {
        return None;
    }
    let Tup4(customer, _, day, _) = *tables.orders.get(&order)?;
    let is_wanted = year_of(day) == YEAR && tables.customers.get(&customer)?.1 == nation;
    is_wanted.then(|| (nation, revenue(price, discount)))
}

fn q9(tables: &Tables, order: i64, line: &Line) -> Option<((i64, i64), i64)> {
    let Tup6(part, supplier, quantity, price, discount, _) = *line;
    tables.parts.get(&part).filter(|name| name.contains(COLOUR))?;
    let cost = tables.supplies.get(&pair(part, supplier))?;
    let group = (*tables.suppliers.get(&supplier)?, year_of(tables.orders.get(&order)?.2));
    Some((group, revenue(price, discount) - 100 * cost * quantity))
}

/// It keeps the wanted customers with no orders by their balance, and counts those that the mean passes as it moves.
fn q22() -> Contender<Change> {
    let (mut tables, mut idle) = (Tables::default(), BTreeSet::<(i64, i64, String)>::new());
    let (mut positive, mut mean) = (Tup2(0i64, 0i64), i64::MAX - 1);
    let mut totals = HashMap::<String, (i64, i64)>::default();
    Box::new(move |changes, tally| {
        let mut count = |code: &String, balance: i64, sign: i64| {
            let total = totals.entry(code.clone()).or_default();
            tally.add((code, *total), -total.0.signum());
            *total = (total.0 + sign, total.1 + sign * balance);
            tally.add((code, *total), total.0.signum());
        };
        for change in changes {
            let customers = match change {
                Change::Customer(key, _) => [Some(*key), None],
                Change::Order(key, new) => {
                    let (old, new) = (tables.orders.get(key).map(|order| order.0), new.map(|order| order.0));
                    [old, new.filter(|_| new != old)]
                }
                _ => unreachable!("query 22 reads no other table"),
            };
            for sign in [-1, 1] {
                if sign > 0 {
                    tables.apply(change, Query::Q22);
                }
                for key in customers.into_iter().flatten() {
                    let Some(Tup5(_, _, phone, balance, _)) = tables.customers.get(&key) else { continue };
                    let Some(code) = wanted_code(phone) else { continue };
                    if *balance > 0 {
                        positive = Tup2(positive.0 + sign, positive.1 + sign * balance);
                    }
                    if tables.orders_of_customer.rows(key).next().is_none() {
                        let entry = (*balance, key, code.to_string());
                        if *balance > mean {
                            count(&entry.2, *balance, sign);
                        }
                        if sign > 0 {
                            idle.insert(entry)
                        } else {
                            idle.remove(&entry)
                        };
                    }
                }
            }
        }
        let moved = positive.1.checked_div(positive.0).unwrap_or(i64::MAX - 1);
        let just_over = |mean: i64| (mean + 1, i64::MIN, String::new());
        for (balance, _, code) in idle.range(just_over(mean.min(moved))..just_over(mean.max(moved))) {
            count(code, *balance, (mean - moved).signum());
        }
        mean = moved;
    })
}
