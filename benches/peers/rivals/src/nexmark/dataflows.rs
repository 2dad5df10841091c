//! The queries in differential, with the same plans as in dbsp. A maximum is its stock `reduce`, which is given a whole group.

use std::hash::Hash;

use differential_dataflow::input::InputSession;
use differential_dataflow::operators::{CountTotal, ThresholdTotal};
use differential_dataflow::{Data, ExchangeData};

use super::{Event, HOP, Nexmark, WINDOW, auctions, bids, people, start_of, windows_of};
use crate::dataflow::{self, Rows};
use crate::{Contender, Tally};

pub fn contender(query: Nexmark) -> Contender<Event> {
    match query {
        Nexmark::Q4 => q4(),
        Nexmark::Q5 => q5(),
        Nexmark::Q7 => q7(),
        Nexmark::Q8 => q8(),
    }
}

fn append<Row: Data>(input: &mut InputSession<u64, Row, isize>, rows: impl Iterator<Item = Row>) {
    rows.for_each(|row| input.insert(row));
    input.advance_to(input.time() + 1);
    input.flush();
}

fn greatest<K: ExchangeData + Hash>(values: Rows<'_, (K, i64)>) -> Rows<'_, (K, i64)> {
    values.reduce(|_, values, most| most.push((*values[values.len() - 1].0, 1)))
}

fn seen(row: &impl Hash, tally: &mut Tally, weight: i64) {
    tally.add(row, weight);
}

fn q4() -> Contender<Event> {
    let mut auction_input = InputSession::<u64, (i64, (i64, i64, i64)), isize>::new();
    let mut bid_input = InputSession::<u64, (i64, (i64, i64)), isize>::new();
    let mut run = dataflow::start(
        |scope| {
            let auctions = auction_input.to_collection(scope).arrange_by_key();
            let prices = bid_input.to_collection(scope).join_core(
                auctions,
                |id, (price, at), (category, opened, expires)| {
                    (opened <= at && at <= expires).then_some(((*id, *category), *price))
                },
            );
            greatest(prices)
                .explode(|((_, category), price)| Some((category, (1isize, price as isize))))
                .count_total()
                .map(|(category, (count, sum))| (category, (sum / count) as i64))
        },
        seen,
    );
    Box::new(move |events, tally| {
        append(&mut auction_input, auctions(events).map(|row| (row.id, (row.category, row.at, row.expires))));
        append(&mut bid_input, bids(events).map(|bid| (bid.auction, (bid.price, bid.at))));
        run(tally);
    })
}

fn q5() -> Contender<Event> {
    let mut input = InputSession::<u64, (i64, i64), isize>::new();
    let mut run = dataflow::start(
        |scope| {
            let by_count = input
                .to_collection(scope)
                .consolidate()
                .flat_map(|(pane, auction)| windows_of(pane).map(move |start| (start, auction)))
                .count_total()
                .map(|((start, auction), count)| ((start, count as i64), auction));
            let most = greatest(by_count.clone().map(|(count, _)| count));
            by_count.semijoin(most).map(|((_, count), auction)| (auction, count))
        },
        seen,
    );
    Box::new(move |events, tally| {
        append(&mut input, bids(events).map(|bid| (start_of(bid.at, HOP), bid.auction)));
        run(tally);
    })
}

/// The maximum is found in two steps, so that neither is given a whole window.
fn q7() -> Contender<Event> {
    let mut input = InputSession::<u64, ((i64, i64), (i64, i64, i64)), isize>::new();
    let mut run = dataflow::start(
        |scope| {
            let bids = input.to_collection(scope);
            let by_auction =
                greatest(bids.clone().map(|((start, price), (auction, ..))| ((start, auction % 256), price)));
            let most = greatest(by_auction.map(|((start, _), price)| (start, price)));
            bids.semijoin(most).map(|((_, price), bid)| (price, bid))
        },
        seen,
    );
    Box::new(move |events, tally| {
        let keyed =
            |bid: &super::Bid| ((start_of(bid.at, WINDOW), bid.price), (bid.auction, bid.bidder, bid.at));
        append(&mut input, bids(events).map(keyed));
        run(tally);
    })
}

fn q8() -> Contender<Event> {
    let mut person_input = InputSession::<u64, ((i64, i64), String), isize>::new();
    let mut auction_input = InputSession::<u64, (i64, i64), isize>::new();
    let mut run = dataflow::start(
        |scope| {
            let sellers = auction_input.to_collection(scope).distinct_total();
            person_input.to_collection(scope).distinct_total().semijoin(sellers)
        },
        seen,
    );
    Box::new(move |events, tally| {
        append(
            &mut person_input,
            people(events).map(|row| ((row.id, start_of(row.at, WINDOW)), row.name.clone())),
        );
        append(&mut auction_input, auctions(events).map(|row| (row.seller, start_of(row.at, WINDOW))));
        run(tally);
    })
}
