//! The queries in differential, with the same plans as in dbsp. A maximum is its stock `reduce`, which is given a whole group.
//!
//! Where there are windows, time is the watermark's. A window's rows are there only at the moment at which it closes.

use std::hash::Hash;

use differential_dataflow::input::InputSession;
use differential_dataflow::operators::{CountTotal, ThresholdTotal};
use differential_dataflow::{AsCollection, Data, ExchangeData};
use timely::dataflow::operators::vec::{Filter, Map};

use super::{Event, HOP, WINDOW, Watermark, auctions, bids, people, start_of, windows_of};
use crate::dataflow::{self, Rows};
use crate::{Contender, Tally};

fn append<Row: Data>(input: &mut InputSession<u64, Row, isize>, rows: impl Iterator<Item = Row>) {
    rows.for_each(|row| input.insert(row));
    input.advance_to(input.time() + 1);
    input.flush();
}

fn greatest<K: ExchangeData + Hash>(values: Rows<'_, (K, i64)>) -> Rows<'_, (K, i64)> {
    values.reduce(|_, values, most| most.push((*values[values.len() - 1].0, 1)))
}

/// The moment of the window with this start. Its rows are taken back at the next, which is odd.
fn moment_of(start: i64) -> u64 {
    2 * start as u64
}

/// Gives an input some rows, each with the start of the first window that needs it, and closes those before `first_open`.
fn append_timed<Row: Data>(
    input: &mut InputSession<u64, Row, isize>,
    rows: impl Iterator<Item = (i64, Row)>,
    first_open: i64,
) {
    rows.for_each(|(start, row)| input.update_at(row, moment_of(start), 1));
    input.advance_to(moment_of(first_open));
    input.flush();
}

/// Has each row be there only at the moment of its window.
fn for_a_moment<Row: Data>(rows: Rows<'_, Row>, start: fn(&Row) -> i64) -> Rows<'_, Row> {
    let come_and_go = move |(row, _, weight): (Row, u64, isize)| {
        let moment = moment_of(start(&row));
        [(row.clone(), moment, weight), (row, moment + 1, -weight)]
    };
    rows.inner.flat_map(come_and_go).as_collection()
}

/// The rows as they come, which are never taken back.
fn for_good<Row: Data>(rows: Rows<'_, Row>) -> Rows<'_, Row> {
    rows.inner.filter(|(_, time, _)| time % 2 == 0).as_collection()
}

fn seen(row: &impl Hash, tally: &mut Tally, weight: i64) {
    tally.add(row, weight);
}

pub fn q4() -> Contender<Event> {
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

pub fn q5() -> Contender<Event> {
    let mut input = InputSession::<u64, (i64, i64), isize>::new();
    let mut run_until = dataflow::start_timed(
        |scope| {
            let bids = input
                .to_collection(scope)
                .consolidate()
                .flat_map(|(pane, auction)| windows_of(pane).map(move |start| (start, auction)));
            let by_count = for_a_moment(bids, |(start, _)| *start)
                .count_total()
                .map(|((start, auction), count)| ((start, count as i64), auction));
            let most = greatest(by_count.clone().map(|(count, _)| count));
            for_good(by_count.semijoin(most).map(|((_, count), auction)| (auction, count)))
        },
        seen,
    );
    let mut watermark = Watermark::default();
    Box::new(move |events, tally| {
        let first_open = watermark.advance(bids(events).map(|bid| bid.at));
        let panes = bids(events).map(|bid| (start_of(bid.at, HOP), bid.auction));
        append_timed(&mut input, panes.map(|row| (row.0 - WINDOW + HOP, row)), first_open);
        run_until(moment_of(first_open), tally);
    })
}

pub fn q7() -> Contender<Event> {
    let mut input = InputSession::<u64, ((i64, i64), (i64, i64, i64)), isize>::new();
    let mut run_until = dataflow::start_timed(
        |scope| {
            let bids = for_a_moment(input.to_collection(scope), |((start, _), _)| *start);
            let most = greatest(bids.clone().map(|(price, _)| price));
            for_good(bids.semijoin(most).map(|((_, price), bid)| (price, bid)))
        },
        seen,
    );
    let mut watermark = Watermark::default();
    Box::new(move |events, tally| {
        let first_open = watermark.advance(bids(events).map(|bid| bid.at));
        let keyed = |bid: &super::Bid| {
            let start = start_of(bid.at, WINDOW);
            (start, ((start, bid.price), (bid.auction, bid.bidder, bid.at)))
        };
        append_timed(&mut input, bids(events).map(keyed), first_open);
        run_until(moment_of(first_open), tally);
    })
}

pub fn q8() -> Contender<Event> {
    let mut person_input = InputSession::<u64, ((i64, i64), String), isize>::new();
    let mut auction_input = InputSession::<u64, (i64, i64), isize>::new();
    let mut run_until = dataflow::start_timed(
        |scope| {
            let people = for_a_moment(person_input.to_collection(scope), |((start, _), _)| *start);
            let sellers = for_a_moment(auction_input.to_collection(scope), |(start, _)| *start);
            for_good(people.distinct_total().semijoin(sellers.distinct_total()))
        },
        seen,
    );
    let [mut of_people, mut of_auctions] = [Watermark::default(), Watermark::default()];
    Box::new(move |events, tally| {
        let first_open = of_people.advance(people(events).map(|row| row.at));
        let first_open = first_open.min(of_auctions.advance(auctions(events).map(|row| row.at)));
        let names = people(events).map(|row| ((start_of(row.at, WINDOW), row.id), row.name.clone()));
        append_timed(&mut person_input, names.map(|row| (row.0.0, row)), first_open);
        let sellers = auctions(events).map(|row| (start_of(row.at, WINDOW), row.seller));
        append_timed(&mut auction_input, sellers.map(|row| (row.0, row)), first_open);
        run_until(moment_of(first_open), tally);
    })
}
