//! The 23 queries of the Nexmark benchmark, over an auction site whose people and auctions never return.
//!
//! Each that has a bounded form is a final view, whose rows must be those of the same query as an ordinary view. Their
//! windows are hours where the benchmark has seconds, so that a short stream also closes days.

use fastrand::Rng;
use serde_json::json;
use tallyflow::{Cancel, Engine, Pipeline, Transaction};

use crate::{HOURS, require_flat};

const DATASETS: &str = "
  person: {columns: {id: int, name: text, city: text, state: text, ts: TIME}, STREAM}
  auction: {columns: {id: int, item: text, seller: int, category: int, ts: TIME, expires: TIME}, STREAM}
  bid: {columns: {auction: int, bidder: int, price: int, channel: text, url: text, extra: text, ts: TIME}, STREAM}
  side: {key: id, columns: {id: int, value: text}, closed: true}";

/// The bids on each auction while it is open, which is for three hours at most.
const OPEN_BIDS: &str = "auction a join bid b on a.id = b.auction and b.ts between a.ts and a.ts + interval '3h' and b.ts <= a.expires";
const BANDS: &str = "count(*) as bids, count(*) filter (where price < 300) as low, count(*) filter (where price >= 700) as high";

/// Those that have a bounded form, by their numbers. Query 4 is further down.
const BOUNDED: [(u32, &str); 17] = [
    (0, "select auction, bidder, price, ts, extra from bid"),
    (1, "select auction, bidder, 0.908 * price as euros, ts from bid"),
    (2, "select auction, price from bid where auction % 3 = 0"),
    (
        5,
        "select auction, bids from (
           select auction, count(*) as bids, rank() over (partition by window_start order by count(*) desc) as place
           from hop(bid, ts, interval '2h', interval '12h') group by auction, window_start) counts where place = 1",
    ),
    (
        7,
        "select b.auction, b.price, b.bidder, b.ts
         from bid b join (select max(price) as most, window_end from tumble(bid, ts, interval '12h') group by window_end) m
         on b.price = m.most and b.ts between m.window_end - interval '12h' and m.window_end",
    ),
    (
        8,
        "select p.id, p.name, p.window_start
         from (select id, name, window_start from tumble(person, ts, interval '12h') group by 1, 2, 3) p
         join (select seller, window_start from tumble(auction, ts, interval '12h') group by 1, 2) a
         on p.id = a.seller and p.window_start = a.window_start",
    ),
    (
        9,
        "select id, item, bidder, price from (
           select a.id, a.item, b.bidder, b.price, row_number() over (partition by a.id, a.ts order by b.price desc, b.ts) as place
           from OPEN_BIDS) bids where place = 1",
    ),
    (10, "select auction, bidder, price, to_char(ts, 'YYYY-MM-DD') as day, to_char(ts, 'HH24:MI') as minute from bid"),
    (
        11,
        "select bidder, count(*) as bids, window_start, max(ts) + interval '1h' as window_end
         from session(bid, ts, interval '1h', bidder) group by bidder, window_start",
    ),
    // The benchmark's windows are of the time at which a bid is taken in, which a producer gives as its `ts`.
    (12, "select bidder, count(*) as bids, window_start, window_end from tumble(bid, ts, interval '12h') group by 1, 3, 4"),
    (13, "select b.auction, b.price, s.value from bid b join side s on b.auction % 5 = s.id"),
    (
        14,
        "select auction, 0.908 * price as euros, length(extra) - length(replace(extra, 'c', '')) as letters,
           case when extract(hour from ts) between 8 and 18 then 'day' else 'night' end as part
         from bid where 0.908 * price between 100 and 800",
    ),
    (15, "select ts::date as day, BANDS, count(distinct bidder) as bidders, count(distinct auction) as auctions from bid group by 1"),
    (
        16,
        "select channel, ts::date as day, max(to_char(ts, 'HH24:MI')) as minute, BANDS,
           count(distinct bidder) filter (where price < 300) as low_bidders from bid group by 1, 2",
    ),
    (17, "select auction, ts::date as day, BANDS, min(price), max(price), avg(price), sum(price) from bid group by 1, 2"),
    (
        21,
        "select auction, channel, case lower(channel) when 'web' then '0' when 'app' then '1'
           else substring(url from 'channel_id=([^&]*)') end as channel_id from bid",
    ),
    (22, "select auction, split_part(url, '/', 4) as first, split_part(url, '/', 5) as second from bid"),
];

/// Query 4, the average closing price of each category, as it stands after each auction.
const CLOSING_PRICES: &str = "from: auction, pipe: [
    {op: join, dataset: bid, on: {left: id, right: auction}, within: {left: ts, right: ts, after: 3h}, condition: bid_ts <= expires, prefix: bid_},
    {op: aggregate, keys: [ts, id, category], aggs: {fn: max, field: bid_price, as: price}},
    {op: carry, partitionBy: category, orderBy: ts, formulas: [
      {as: sold, expr: 'prev(sold, 0) + 1'}, {as: total, expr: 'prev(total, 0) + price'}, {as: average, expr: total / sold}]}]";

/// In these a row may meet one of any age, so they must keep something of every person or auction.
const UNBOUNDED: [(u32, &str); 5] = [
    (
        3,
        "select p.name, p.city, a.id from auction a join person p on a.seller = p.id where a.category = 1 and p.state in ('OR', 'CA')",
    ),
    (
        6,
        "select seller, avg(price) over (partition by seller order by ts rows 9 preceding)
         from (select a.seller, a.ts, max(b.price) as price from OPEN_BIDS group by a.id, 1, 2) closed",
    ),
    (
        18,
        "select distinct on (bidder, auction) auction, bidder, price from bid order by bidder, auction, ts desc",
    ),
    (
        19,
        "select * from (select *, row_number() over (partition by auction order by price desc) as place from bid) b where place <= 10",
    ),
    (
        20,
        "select b.bidder, b.price, a.item from bid b join auction a on b.auction = a.id where a.category = 1",
    ),
];

/// One person, two auctions and twelve bids.
fn hour(at: i64) -> Transaction {
    let mut rng = Rng::with_seed(at as u64 % 24);
    let (id, ts) = (1_000 + at, 3_600 * at);
    let state = rng.choice(["OR", "CA", "WA"]);
    let mut all = Transaction::new()
        .insert("person", json!({"id": id, "name": format!("p{id}"), "city": "c", "state": state, "ts": ts}));
    if at == 0 {
        all = (0..4).fold(all, |all, id| all.insert("side", json!({"id": id, "value": format!("v{id}")})));
    }
    for n in 0..2 {
        let (seller, category, expires) = (id - rng.i64(0..3), rng.i64(0..3), ts + rng.i64(3_600..10_000));
        let auction = json!({"id": 2 * id + n, "item": "lamp", "seller": seller, "category": category, "ts": ts + n, "expires": expires});
        all = all.insert("auction", auction);
    }
    for n in 0..12 {
        let bid = json!({
            "auction": 2 * id + 1 - rng.i64(0..6), "bidder": id - rng.i64(0..4), "price": rng.i64(1..1_000), "ts": ts + 300 * n,
            "channel": rng.choice(["Web", "App", "Other"]), "url": format!("https://shop.example/a/b/?channel_id={n}"), "extra": "abcc",
        });
        all = all.insert("bid", bid);
    }
    all
}

fn document(view: &str, is_final: bool) -> String {
    let stream = "closed: true, keepRows: false, time: {field: ts, lateness: 1h}";
    let datasets = DATASETS.replace("TIME", "{type: timestamp, unit: s}").replace("STREAM", stream);
    let emit = if is_final { "final" } else { "changes" };
    format!("datasets: {datasets}\nviews: {{main: {{emit: {emit}, {view}}}}}")
}

fn sql(query: &str) -> String {
    format!("sql: {}", json!(query.replace("OPEN_BIDS", OPEN_BIDS).replace("BANDS", BANDS)))
}

/// All the rows of a view over the shorter stream, in no particular order.
fn rows(view: &str, is_final: bool) -> Vec<String> {
    let pipeline = Pipeline::from_yaml(&document(view, is_final)).unwrap();
    let mut rows = if is_final {
        let engine = Engine::builder().workers(2).build().unwrap();
        engine.install(&pipeline).unwrap_or_else(|error| panic!("{error}\n{view}"));
        let events = engine.subscribe("main").unwrap();
        for transaction in (0..HOURS).map(hour).chain([Transaction::new().end_streams()]) {
            engine.commit(transaction).unwrap();
        }
        let events = Vec::from_iter(events.try_iter());
        Vec::from_iter(events.iter().flat_map(|event| event.changes()).map(|change| change.row().to_string()))
    } else {
        let data = (0..HOURS).map(hour).fold(Transaction::new(), Transaction::then);
        let snapshot = Engine::builder().run_once(&pipeline, "main", data, &Cancel::new()).unwrap();
        Vec::from_iter(snapshot.rows.iter().map(ToString::to_string))
    };
    rows.sort();
    rows
}

fn bounded() -> impl Iterator<Item = (u32, String)> {
    BOUNDED
        .into_iter()
        .map(|(number, query)| (number, sql(query)))
        .chain([(4, CLOSING_PRICES.replace('\n', " "))])
}

#[test]
fn every_query_runs() {
    let mut numbers = Vec::new();
    for (number, view) in bounded() {
        let sent = rows(&view, true);
        assert!(sent.len() > 2, "query {number}");
        assert_eq!(sent, rows(&view, false), "query {number}");
        numbers.push(number);
    }
    for (number, query) in UNBOUNDED {
        assert!(rows(&sql(query), false).len() > 2, "query {number}");
        numbers.push(number);
    }
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..23));
}

#[test]
fn every_bounded_query_is_flat() {
    for (number, view) in bounded() {
        assert!(require_flat(&document(&view, true), hour) > 20, "query {number}");
    }
}
