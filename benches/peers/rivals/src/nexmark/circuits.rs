//! The queries in dbsp. Events come already pruned and keyed, and no input keeps them.
//!
//! A maximum of rows that only come is a `chain_aggregate`, which keeps none of them. A `window` holds rows until theirs
//! closes, and what follows it has no state. Each batch is first cut down as far as it can be.

use std::cell::Cell;

use dbsp::dynamic::DynData;
use dbsp::typed_batch::IndexedZSetReader;
use dbsp::utils::{Tup2, Tup3};
use dbsp::{DBData, IndexedZSetHandle, InputHandle, OrdIndexedZSet, RootCircuit, Stream, TypedBox};

use super::{Event, HOP, WINDOW, Watermark, auctions, bids, people, start_of, windows_of};
use crate::{Contender, circuit};

fn append<K: DBData, V: DBData>(input: &IndexedZSetHandle<K, V>, rows: impl Iterator<Item = (K, V)>) {
    let mut rows = Vec::from_iter(rows.map(|(key, value)| Tup2(key, Tup2(value, 1))));
    if !rows.is_empty() {
        input.append(&mut rows);
    }
}

type Indexed<K, V> = Stream<RootCircuit, OrdIndexedZSet<K, V>>;

/// Tells a circuit the starts of the windows that each transaction closes.
struct Closer {
    input: InputHandle<Option<(i64, i64)>>,
    first_open: i64,
}

impl Closer {
    /// `key` makes the least key of a window from its start.
    fn new<K: DBData>(circuit: &RootCircuit, key: fn(i64) -> K) -> (Stream<RootCircuit, Bounds<K>>, Closer) {
        let (starts, input) = circuit.add_input_stream::<Option<(i64, i64)>>();
        // A transaction takes several steps, and only the first has input.
        let latest = Cell::new((0, 0));
        let bounds = starts.apply(move |starts| {
            latest.set(starts.unwrap_or(latest.get()));
            let (from, until) = latest.get();
            (TypedBox::new(key(from)), TypedBox::new(key(until)))
        });
        (bounds, Closer { input, first_open: 0 })
    }

    fn close_before(&mut self, first_open: i64) {
        self.input.set_for_all(Some((self.first_open, first_open)));
        self.first_open = first_open;
    }
}

type Bounds<K> = (TypedBox<K, DynData>, TypedBox<K, DynData>);

/// Each key's values that have the greatest score, which comes from a value and its weight. Those that leave have none.
fn leaders<V: DBData>(
    rows: &impl IndexedZSetReader<Key = i64, Val = V>,
    score: impl Fn(&V, i64) -> i64,
) -> OrdIndexedZSet<i64, V> {
    let mut leaders = Vec::new();
    // The present key, its best score, and where its leaders start.
    let (mut present, mut best, mut first) = (i64::MIN, i64::MIN, 0);
    for (key, value, weight) in rows.iter().filter(|(.., weight)| *weight > 0) {
        if key != present {
            (present, best, first) = (key, i64::MIN, leaders.len());
        }
        let score = score(&value, weight);
        if score > best {
            best = score;
            leaders.truncate(first);
        }
        if score == best {
            leaders.push(Tup2(Tup2(key, value), weight));
        }
    }
    OrdIndexedZSet::from_tuples((), leaders)
}

/// The leaders of all that a transaction gives, which may come in several steps.
fn leaders_of_all<V: DBData>(rows: &Indexed<i64, V>, score: fn(&V, i64) -> i64) -> Indexed<i64, V> {
    let all = rows.accumulate().into_enabled_stream();
    all.apply(move |all| {
        all.as_ref().map_or_else(OrdIndexedZSet::empty, |all| leaders(&all.ro_snapshot(), score))
    })
}

pub fn q4() -> Contender<Event> {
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

pub fn q5() -> Contender<Event> {
    let (mut run, (input, mut closer, output)) = circuit::start(|circuit| {
        // The batch that an input makes has each auction's bids in a pane as one row, with their count as its weight.
        let (panes, input) = circuit.add_input_indexed_zset::<i64, i64>();
        let (closing, closer) = Closer::new(circuit, |start| start);
        let counts = panes
            .flat_map_index(|(pane, &auction)| windows_of(*pane).map(move |start| (start, auction)))
            .window((true, false), &closing);
        (input, closer, leaders_of_all(&counts, |_, count| count).accumulate_output())
    });
    let mut watermark = Watermark::default();
    Box::new(move |events, tally| {
        append(&input, bids(events).map(|bid| (start_of(bid.at, HOP), bid.auction)));
        closer.close_before(watermark.advance(bids(events).map(|bid| bid.at)));
        run();
        output.concat().iter().for_each(|(_, auction, count)| tally.add((auction, count), 1));
    })
}

pub fn q7() -> Contender<Event> {
    let (mut run, (input, mut closer, output)) = circuit::start(|circuit| {
        let (bids, input) = circuit.add_input_indexed_zset::<i64, Tup2<i64, Tup3<i64, i64, i64>>>();
        let (closing, closer) = Closer::new(circuit, |start| start);
        let closed = bids.apply(|bids| leaders(bids, |bid, _| bid.0)).window((true, false), &closing);
        (input, closer, leaders_of_all(&closed, |bid, _| bid.0).accumulate_output())
    });
    let mut watermark = Watermark::default();
    Box::new(move |events, tally| {
        let keyed = |bid: &super::Bid| {
            (start_of(bid.at, WINDOW), Tup2(bid.price, Tup3(bid.auction, bid.bidder, bid.at)))
        };
        append(&input, bids(events).map(keyed));
        closer.close_before(watermark.advance(bids(events).map(|bid| bid.at)));
        run();
        output.concat().iter().for_each(|(_, bid, weight)| tally.add(bid, weight));
    })
}

pub fn q8() -> Contender<Event> {
    let (mut run, (person_input, auction_input, mut closer, output)) = circuit::start(|circuit| {
        let (people, person_input) = circuit.add_input_indexed_zset::<Tup2<i64, i64>, String>();
        let (sellers, auction_input) = circuit.add_input_indexed_zset::<Tup2<i64, i64>, ()>();
        let (closing, closer) = Closer::new(circuit, |start| Tup2(start, i64::MIN));
        let people = people.window((true, false), &closing);
        let sellers = sellers.window((true, false), &closing);
        // Both are in the order of their keys, so one pass joins them.
        let both = people.accumulate_apply2(&sellers, |people, sellers| {
            let mut sellers =
                sellers.iter().filter(|(.., weight)| *weight > 0).map(|(key, ..)| key).peekable();
            let mut both = Vec::new();
            for (key, name, _) in people.iter().filter(|(.., weight)| *weight > 0) {
                while sellers.next_if(|seller| *seller < key).is_some() {}
                if sellers.peek() == Some(&key) {
                    both.push(Tup2(Tup2(key, name), 1));
                }
            }
            OrdIndexedZSet::<Tup2<i64, i64>, String>::from_tuples((), both)
        });
        let both = both.apply_owned(|both| both.unwrap_or_else(OrdIndexedZSet::empty));
        (person_input, auction_input, closer, both.accumulate_output())
    });
    let [mut of_people, mut of_auctions] = [Watermark::default(), Watermark::default()];
    Box::new(move |events, tally| {
        append(
            &person_input,
            people(events).map(|row| (Tup2(start_of(row.at, WINDOW), row.id), row.name.clone())),
        );
        append(&auction_input, auctions(events).map(|row| (Tup2(start_of(row.at, WINDOW), row.seller), ())));
        let first_open = of_people.advance(people(events).map(|row| row.at));
        closer.close_before(first_open.min(of_auctions.advance(auctions(events).map(|row| row.at))));
        run();
        output.concat().iter().for_each(|(key, name, weight)| tally.add((key, name), weight));
    })
}
