//! Nexmark's queries in SQL, over datasets that keep no rows.

use rivals::Tally;
use rivals::nexmark::{Event, Nexmark};
use tallyflow::{Decimal, Row, Timestamp, Transaction};

use super::Piped;

const DATASETS: &str = "
  person: { closed: true, keepRows: false, columns: { id: int, name: text, at: TIME } }
  auction: { closed: true, keepRows: false, columns: { id: int, seller: int, category: int, at: TIME, expires: TIME } }
  bid: { closed: true, keepRows: false, columns: { auction: int, bidder: int, price: int, at: TIME } }";

const Q4: &str = "
    select category, avg(final)
    from (select max(b.price) as final, a.category
          from auction a join bid b on a.id = b.auction and b.at between a.at and a.expires
          group by a.id, a.category) closing
    group by category";

/// Query 5 reads it twice. It is a view of its own, since a `with` is worked out for each reader.
const COUNTS: &str = "
    select auction, window_start, count(*) as bids
    from hop(bid, at, interval '2 seconds', interval '10 seconds')
    group by auction, window_start";

const Q5: &str = "
    select auction, bids
    from counts join (select window_start, max(bids) as most from counts group by window_start) hottest
    on counts.window_start = hottest.window_start and bids = most";

const Q7: &str = "
    select b.price, b.auction, b.bidder, b.at
    from tumble(bid, at, interval '10 seconds') b
    join (select window_start, max(price) as most from tumble(bid, at, interval '10 seconds') group by window_start) highest
    on b.window_start = highest.window_start and b.price = most";

const Q8: &str = "
    select p.id, p.window_start, p.name
    from (select id, name, window_start from tumble(person, at, interval '10 seconds') group by 1, 2, 3) p
    join (select seller, window_start from tumble(auction, at, interval '10 seconds') group by 1, 2) a
    on p.id = a.seller and p.window_start = a.window_start";

impl Piped for Nexmark {
    fn document(&self) -> String {
        let sql = match self {
            Nexmark::Q4 => Q4,
            Nexmark::Q5 => Q5,
            Nexmark::Q7 => Q7,
            Nexmark::Q8 => Q8,
        };
        let datasets = DATASETS.replace("TIME", "{ type: timestamp, unit: ms }");
        let counts =
            if let Nexmark::Q5 = self { format!("counts: {{sql: {COUNTS:?}}}") } else { String::new() };
        format!("datasets: {datasets}\nviews: {{main: {{sql: {sql:?}}}, {counts}}}")
    }

    fn write(transaction: Transaction, event: &Event) -> Transaction {
        match event {
            Event::Person(person) => transaction.insert("person", person),
            Event::Auction(auction) => transaction.insert("auction", auction),
            Event::Bid(bid) => transaction.insert("bid", bid),
        }
    }

    fn read(&self, row: &Row, tally: &mut Tally, weight: i64) {
        let millis = |at: Timestamp| at.micros() / 1_000;
        match self {
            Nexmark::Q4 => {
                // The peers divide as ints.
                let (category, mean): (i64, Decimal) = row.deserialize().unwrap();
                tally.add((category, (mean.units() / 10i128.pow(mean.scale().into())) as i64), weight);
            }
            Nexmark::Q5 => tally.add(row.deserialize::<(i64, i64)>().unwrap(), weight),
            Nexmark::Q7 => {
                let (price, auction, bidder, at): (i64, i64, i64, _) = row.deserialize().unwrap();
                tally.add((price, auction, bidder, millis(at)), weight);
            }
            Nexmark::Q8 => {
                let (id, start, name): (i64, _, &str) = row.deserialize().unwrap();
                tally.add((id, millis(start), name), weight);
            }
        }
    }
}
