//! Nexmark's queries in SQL, over datasets that keep no rows.

use rivals::Tally;
use rivals::nexmark::{Event, LATENESS, Nexmark};
use tallyflow::{Decimal, Row, Timestamp, Transaction};

use super::Piped;

const DATASETS: &str = "
  person: { columns: { id: int, name: text, at: TIME }, STREAM }
  auction: { columns: { id: int, seller: int, category: int, at: TIME, expires: TIME }, STREAM }
  bid: { columns: { auction: int, bidder: int, price: int, at: TIME }, STREAM }";

const Q4: &str = "
    select category, avg(final)
    from (select max(b.price) as final, a.category
          from auction a join bid b on a.id = b.auction and b.at between a.at and a.expires
          group by a.id, a.category) closing
    group by category";

const Q5: &str = "
    select auction, bids
    from (select auction, count(*) as bids, rank() over (partition by window_start order by count(*) desc) as place
          from hop(bid, at, interval '2 seconds', interval '10 seconds')
          group by auction, window_start) counts
    where place = 1";

const Q7: &str = "
    select price, auction, bidder, at
    from (select *, rank() over (partition by window_start order by price desc) as place
          from tumble(bid, at, interval '10 seconds')) bids
    where place = 1";

const Q8: &str = "
    select p.window_start, p.id, p.name
    from (select id, name, window_start from tumble(person, at, interval '10 seconds') group by 1, 2, 3) p
    join (select seller, window_start from tumble(auction, at, interval '10 seconds') group by 1, 2) a
    on p.id = a.seller and p.window_start = a.window_start";

impl Piped for Nexmark {
    fn document(&self) -> String {
        let (sql, emit) = match self {
            Nexmark::Q4 => (Q4, "changes"),
            Nexmark::Q5 => (Q5, "final"),
            Nexmark::Q7 => (Q7, "final"),
            Nexmark::Q8 => (Q8, "final"),
        };
        let stream =
            format!("closed: true, keepRows: false, time: {{ field: at, lateness: {}s }}", LATENESS / 1_000);
        let datasets = DATASETS.replace("TIME", "{ type: timestamp, unit: ms }").replace("STREAM", &stream);
        format!("datasets: {datasets}\nviews: {{main: {{emit: {emit}, sql: {sql:?}}}}}")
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
                let (start, id, name): (_, i64, &str) = row.deserialize().unwrap();
                tally.add((millis(start), id, name), weight);
            }
        }
    }
}
