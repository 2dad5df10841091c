//! Four of Nexmark's queries, over its own generator's events. Every contender is given the columns that the four read.
//!
//! Queries 5, 7 and 8 give a window's rows once, when the watermark has passed its end, and then forget it. Query 4 has no
//! window: it keeps every event, and gives the changes to its result after every transaction.

mod circuits;
mod dataflows;
mod plain;

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{self, EventType};
use serde::Serialize;

use crate::{Contender, Workload};

/// Times are in milliseconds.
#[derive(Serialize)]
pub struct Person {
    id: i64,
    name: String,
    at: i64,
}

#[derive(Serialize)]
pub struct Auction {
    id: i64,
    seller: i64,
    category: i64,
    at: i64,
    expires: i64,
}

#[derive(Serialize)]
pub struct Bid {
    auction: i64,
    bidder: i64,
    price: i64,
    at: i64,
}

pub enum Event {
    Person(Person),
    Auction(Auction),
    Bid(Bid),
}

#[derive(Clone, Copy)]
pub enum Nexmark {
    /// The mean of each category's winning prices.
    Q4,
    /// The auctions with the most bids, in each hopping window.
    Q5,
    /// The highest bids in each window.
    Q7,
    /// The people who joined and opened an auction in one window.
    Q8,
}

const WINDOW: i64 = 10_000;
const HOP: i64 = 2_000;

/// How far a stream's watermark is behind its latest time.
pub const LATENESS: i64 = 4_000;

/// The fewest events that close a window.
const LEAST_LOAD: usize = 200_000;

/// Follows the watermark of one stream.
#[derive(Default)]
struct Watermark {
    latest: i64,
}

impl Watermark {
    /// Takes in some times, and returns the start of the first window that is still open.
    fn advance(&mut self, times: impl Iterator<Item = i64>) -> i64 {
        self.latest = times.fold(self.latest, i64::max);
        (start_of(self.latest - LATENESS, HOP) - WINDOW + HOP).max(0)
    }
}

fn start_of(at: i64, length: i64) -> i64 {
    at - at % length
}

/// The starts of the hopping windows that hold a pane.
fn windows_of(pane: i64) -> impl Iterator<Item = i64> {
    (0..WINDOW / HOP).map(move |hops| pane - hops * HOP)
}

fn people(events: &[Event]) -> impl Iterator<Item = &Person> {
    events.iter().filter_map(|event| if let Event::Person(person) = event { Some(person) } else { None })
}

fn auctions(events: &[Event]) -> impl Iterator<Item = &Auction> {
    events.iter().filter_map(|event| if let Event::Auction(auction) = event { Some(auction) } else { None })
}

fn bids(events: &[Event]) -> impl Iterator<Item = &Bid> {
    events.iter().filter_map(|event| if let Event::Bid(bid) = event { Some(bid) } else { None })
}

impl From<event::Event> for Event {
    fn from(event: event::Event) -> Self {
        let at = event.timestamp() as i64;
        match event {
            event::Event::Person(person) => {
                Event::Person(Person { id: person.id as i64, name: person.name, at })
            }
            event::Event::Auction(auction) => Event::Auction(Auction {
                id: auction.id as i64,
                seller: auction.seller as i64,
                category: auction.category as i64,
                at,
                expires: auction.expires as i64,
            }),
            event::Event::Bid(bid) => Event::Bid(Bid {
                auction: bid.auction as i64,
                bidder: bid.bidder as i64,
                price: bid.price as i64,
                at,
            }),
        }
    }
}

impl Workload for Nexmark {
    type Change = Event;

    const IS_STREAM: bool = true;

    /// Only the kinds of event that the query reads, in the generator's order and proportions.
    fn changes(&self, rows: usize) -> (usize, impl Iterator<Item = Event>) {
        let config = NexmarkConfig {
            base_time: 1_767_225_600_000,
            avg_person_byte_size: 0,
            avg_auction_byte_size: 0,
            avg_bid_byte_size: 0,
            ..NexmarkConfig::default()
        };
        let person = (EventType::Person, config.person_proportion);
        let auction = (EventType::Auction, config.auction_proportion);
        let bid = (EventType::Bid, config.bid_proportion);
        let kinds = match self {
            Nexmark::Q4 => vec![auction, bid],
            Nexmark::Q5 | Nexmark::Q7 => vec![bid],
            Nexmark::Q8 => vec![person, auction],
        };
        let mut generators = Vec::from_iter(
            kinds.iter().map(|(kind, _)| EventGenerator::new(config.clone()).with_type_filter(*kind)),
        );
        let turns = Vec::from_iter(kinds.iter().enumerate().flat_map(|(at, (_, share))| vec![at; *share]));
        (rows.max(LEAST_LOAD), turns.into_iter().cycle().map(move |at| generators[at].next().unwrap().into()))
    }

    fn dbsp(&self) -> Contender<Event> {
        match self {
            Nexmark::Q4 => circuits::q4(),
            Nexmark::Q5 => circuits::q5(),
            Nexmark::Q7 => circuits::q7(),
            Nexmark::Q8 => circuits::q8(),
        }
    }

    fn differential(&self) -> Contender<Event> {
        match self {
            Nexmark::Q4 => dataflows::q4(),
            Nexmark::Q5 => dataflows::q5(),
            Nexmark::Q7 => dataflows::q7(),
            Nexmark::Q8 => dataflows::q8(),
        }
    }

    fn plain(&self) -> Contender<Event> {
        match self {
            Nexmark::Q4 => plain::q4(),
            Nexmark::Q5 => plain::q5(),
            Nexmark::Q7 => plain::q7(),
            Nexmark::Q8 => plain::q8(),
        }
    }
}
