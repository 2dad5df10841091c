//! The queries in dbsp. Events come already pruned and keyed, and no input keeps them.
//!
//! A maximum of rows that only come is a `chain_aggregate`, which keeps none of them. Hopping counts are made by pane.

use dbsp::operator::Max;
use dbsp::typed_batch::IndexedZSetReader;
use dbsp::utils::{Tup2, Tup3};
use dbsp::{DBData, IndexedZSetHandle};

use super::{Event, HOP, Nexmark, WINDOW, auctions, bids, people, start_of, windows_of};
use crate::{Contender, circuit};

pub fn contender(query: Nexmark) -> Contender<Event> {
    match query {
        Nexmark::Q4 => q4(),
        Nexmark::Q5 => q5(),
        Nexmark::Q7 => q7(),
        Nexmark::Q8 => q8(),
    }
}

fn append<K: DBData, V: DBData>(input: &IndexedZSetHandle<K, V>, rows: impl Iterator<Item = (K, V)>) {
    let mut rows = Vec::from_iter(rows.map(|(key, value)| Tup2(key, Tup2(value, 1))));
    if !rows.is_empty() {
        input.append(&mut rows);
    }
}

fn q4() -> Contender<Event> {
    let (mut run, (auction_input, bid_input, output)) = circuit::start(|circuit| {
        let (auctions, auction_input) = circuit.add_input_indexed_zset::<i64, Tup3<i64, i64, i64>>();
        let (bids, bid_input) = circuit.add_input_indexed_zset::<i64, Tup2<i64, i64>>();
        let means = bids
            .join_index(&auctions, |id, Tup2(price, at), Tup3(category, opened, expires)| {
                (opened <= at && at <= expires).then_some((Tup2(*id, *category), *price))
            })
            .chain_aggregate(|price, _| *price, |most, price, _| most.max(*price))
            .map_index(|(Tup2(_, category), price)| (*category, *price))
            .aggregate_linear_postprocess(|price| Tup2(1i64, *price), |Tup2(count, sum)| sum / count);
        (auction_input, bid_input, means.accumulate_output())
    });
    Box::new(move |events, tally| {
        append(&auction_input, auctions(events).map(|row| (row.id, Tup3(row.category, row.at, row.expires))));
        append(&bid_input, bids(events).map(|bid| (bid.auction, Tup2(bid.price, bid.at))));
        run();
        output.concat().iter().for_each(|(category, mean, weight)| tally.add((category, mean), weight));
    })
}

fn q5() -> Contender<Event> {
    let (mut run, (input, output)) = circuit::start(|circuit| {
        // The batch that an input makes has each auction's bids in a pane as one row, with their count as its weight.
        let (panes, input) = circuit.add_input_indexed_zset::<i64, i64>();
        let counts = panes
            .flat_map_index(|(pane, &auction)| windows_of(*pane).map(move |start| (Tup2(start, auction), ())))
            .aggregate_linear(|()| 1i64);
        let most = counts
            .map_index(|(Tup2(start, _), count)| (*start, *count))
            .aggregate(Max)
            .map_index(|(start, most)| (Tup2(*start, *most), ()));
        let hottest = counts
            .map_index(|(Tup2(start, auction), count)| (Tup2(*start, *count), *auction))
            .join_index(&most, |Tup2(_, count), auction, ()| Some((*auction, *count)));
        (input, hottest.accumulate_output())
    });
    Box::new(move |events, tally| {
        append(&input, bids(events).map(|bid| (start_of(bid.at, HOP), bid.auction)));
        run();
        output.concat().iter().for_each(|(auction, count, weight)| tally.add((auction, count), weight));
    })
}

fn q7() -> Contender<Event> {
    let (mut run, (input, output)) = circuit::start(|circuit| {
        let (bids, input) = circuit.add_input_indexed_zset::<Tup2<i64, i64>, Tup3<i64, i64, i64>>();
        let most = bids
            .map_index(|(Tup2(start, price), _)| (*start, *price))
            .chain_aggregate(|price, _| *price, |most, price, _| most.max(*price))
            .map_index(|(start, price)| (Tup2(*start, *price), ()));
        let highest = bids.join_index(&most, |Tup2(_, price), bid, ()| Some((*price, *bid)));
        (input, highest.accumulate_output())
    });
    Box::new(move |events, tally| {
        let keyed = |bid: &super::Bid| {
            (Tup2(start_of(bid.at, WINDOW), bid.price), Tup3(bid.auction, bid.bidder, bid.at))
        };
        append(&input, bids(events).map(keyed));
        run();
        output.concat().iter().for_each(|(price, bid, weight)| tally.add((price, bid), weight));
    })
}

fn q8() -> Contender<Event> {
    let (mut run, (person_input, auction_input, output)) = circuit::start(|circuit| {
        let (people, person_input) = circuit.add_input_indexed_zset::<Tup2<i64, i64>, String>();
        let (sellers, auction_input) = circuit.add_input_indexed_zset::<Tup2<i64, i64>, ()>();
        let both =
            people.distinct().join_index(&sellers.distinct(), |key, name, ()| Some((*key, name.clone())));
        (person_input, auction_input, both.accumulate_output())
    });
    Box::new(move |events, tally| {
        append(
            &person_input,
            people(events).map(|row| (Tup2(row.id, start_of(row.at, WINDOW)), row.name.clone())),
        );
        append(&auction_input, auctions(events).map(|row| (Tup2(row.seller, start_of(row.at, WINDOW)), ())));
        run();
        output.concat().iter().for_each(|(key, name, weight)| tally.add((key, name), weight));
    })
}
