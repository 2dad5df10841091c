//! The queries as loops over typed maps, which judge the other contenders. They rely on events only ever coming.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{Event, HOP, WINDOW, Watermark, auctions, bids, people, start_of, windows_of};
use crate::Contender;

/// What is kept of each open window, by its start.
type Windows<T> = BTreeMap<i64, T>;

/// Takes out the windows that start before `first_open`.
fn close<T>(windows: &mut Windows<T>, first_open: i64) -> impl Iterator<Item = (i64, T)> {
    std::iter::from_fn(move || {
        Some(windows.first_entry().filter(|first| *first.key() < first_open)?.remove_entry())
    })
}

pub fn q4() -> Contender<Event> {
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

pub fn q5() -> Contender<Event> {
    let mut windows = Windows::<HashMap<i64, i64>>::new();
    let mut watermark = Watermark::default();
    Box::new(move |events, tally| {
        for bid in bids(events) {
            for start in windows_of(start_of(bid.at, HOP)) {
                *windows.entry(start).or_default().entry(bid.auction).or_default() += 1;
            }
        }
        for (_, counts) in close(&mut windows, watermark.advance(bids(events).map(|bid| bid.at))) {
            let most = counts.values().max();
            for hottest in counts.iter().filter(|(_, count)| Some(*count) == most) {
                tally.add(hottest, 1);
            }
        }
    })
}

pub fn q7() -> Contender<Event> {
    // The highest price, and the bids that have it.
    let mut windows = Windows::<(i64, Vec<(i64, i64, i64)>)>::new();
    let mut watermark = Watermark::default();
    Box::new(move |events, tally| {
        for bid in bids(events) {
            let (price, highest) = windows.entry(start_of(bid.at, WINDOW)).or_default();
            if bid.price > *price {
                *price = bid.price;
                highest.clear();
            }
            if bid.price == *price {
                highest.push((bid.auction, bid.bidder, bid.at));
            }
        }
        for (_, (price, highest)) in close(&mut windows, watermark.advance(bids(events).map(|bid| bid.at))) {
            highest.iter().for_each(|bid| tally.add((price, bid), 1));
        }
    })
}

/// Each person joins once.
pub fn q8() -> Contender<Event> {
    let mut windows = Windows::<(Vec<(i64, String)>, HashSet<i64>)>::new();
    let [mut of_people, mut of_auctions] = [Watermark::default(), Watermark::default()];
    Box::new(move |events, tally| {
        for person in people(events) {
            let (joined, _) = windows.entry(start_of(person.at, WINDOW)).or_default();
            joined.push((person.id, person.name.clone()));
        }
        for auction in auctions(events) {
            let (_, sellers) = windows.entry(start_of(auction.at, WINDOW)).or_default();
            sellers.insert(auction.seller);
        }
        let first_open = of_people.advance(people(events).map(|row| row.at));
        let first_open = first_open.min(of_auctions.advance(auctions(events).map(|row| row.at)));
        for (start, (joined, sellers)) in close(&mut windows, first_open) {
            for (id, name) in joined.iter().filter(|(id, _)| sellers.contains(id)) {
                tally.add((start, id, name), 1);
            }
        }
    })
}
