//! The queries as loops over typed maps, which judge the other contenders. They rely on events only ever coming.

use foldhash::{HashMap, HashSet};

use super::{Event, HOP, Nexmark, WINDOW, auctions, bids, people, start_of, windows_of};
use crate::{Contender, Tally};

pub fn contender(query: Nexmark) -> Contender<Event> {
    match query {
        Nexmark::Q4 => q4(),
        Nexmark::Q5 => q5(),
        Nexmark::Q7 => q7(),
        Nexmark::Q8 => q8(),
    }
}

/// The rows that have the greatest value so far.
struct Leaders<Row> {
    value: i64,
    rows: Vec<Row>,
}

impl<Row> Default for Leaders<Row> {
    fn default() -> Self {
        Leaders { value: i64::MIN, rows: Vec::new() }
    }
}

impl<Row: std::hash::Hash> Leaders<Row> {
    fn offer(&mut self, value: i64, row: Row, tally: &mut Tally) {
        if value > self.value {
            self.value = value;
            self.rows.drain(..).for_each(|row| tally.add(row, -1));
        }
        if value == self.value {
            tally.add(&row, 1);
            self.rows.push(row);
        }
    }
}

fn q4() -> Contender<Event> {
    struct Open {
        category: i64,
        times: std::ops::RangeInclusive<i64>,
        most: Option<i64>,
    }
    let mut open = HashMap::<i64, Open>::default();
    // A bid may come before its auction.
    let mut early = HashMap::<i64, Vec<(i64, i64)>>::default();
    let mut categories = HashMap::<i64, (i64, i64)>::default();
    Box::new(move |events, tally| {
        let mut offer = |auction: &mut Open, price: i64, at: i64| {
            if !auction.times.contains(&at) || auction.most >= Some(price) {
                return;
            }
            let (count, sum) = categories.entry(auction.category).or_default();
            if *count > 0 {
                tally.add((auction.category, *sum / *count), -1);
            }
            *count += i64::from(auction.most.is_none());
            *sum += price - auction.most.replace(price).unwrap_or(0);
            tally.add((auction.category, *sum / *count), 1);
        };
        for row in auctions(events) {
            let mut auction = Open { category: row.category, times: row.at..=row.expires, most: None };
            for (price, at) in early.remove(&row.id).unwrap_or_default() {
                offer(&mut auction, price, at);
            }
            open.insert(row.id, auction);
        }
        for bid in bids(events) {
            match open.get_mut(&bid.auction) {
                Some(auction) => offer(auction, bid.price, bid.at),
                None => early.entry(bid.auction).or_default().push((bid.price, bid.at)),
            }
        }
    })
}

fn q5() -> Contender<Event> {
    let mut counts = HashMap::<(i64, i64), i64>::default();
    let mut windows = HashMap::<i64, Leaders<(i64, i64)>>::default();
    Box::new(move |events, tally| {
        for bid in bids(events) {
            for start in windows_of(start_of(bid.at, HOP)) {
                let count = counts.entry((start, bid.auction)).or_default();
                *count += 1;
                windows.entry(start).or_default().offer(*count, (bid.auction, *count), tally);
            }
        }
    })
}

fn q7() -> Contender<Event> {
    let mut windows = HashMap::<i64, Leaders<(i64, i64, i64, i64)>>::default();
    Box::new(move |events, tally| {
        for bid in bids(events) {
            let leaders = windows.entry(start_of(bid.at, WINDOW)).or_default();
            leaders.offer(bid.price, (bid.price, bid.auction, bid.bidder, bid.at), tally);
        }
    })
}

/// Each person joins once.
fn q8() -> Contender<Event> {
    let (mut names, mut sellers) = (HashMap::<(i64, i64), String>::default(), HashSet::default());
    Box::new(move |events, tally| {
        for person in people(events) {
            let key = (person.id, start_of(person.at, WINDOW));
            if sellers.contains(&key) {
                tally.add((key, &person.name), 1);
            }
            names.insert(key, person.name.clone());
        }
        for auction in auctions(events) {
            let key = (auction.seller, start_of(auction.at, WINDOW));
            if sellers.insert(key)
                && let Some(name) = names.get(&key)
            {
                tally.add((key, name), 1);
            }
        }
    })
}
