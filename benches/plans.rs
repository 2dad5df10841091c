//! What the rewrites save: each kind of work beside the work that it should cost about as much as.

use std::time::Duration;

use fastrand::Rng;
use serde::Serialize;
use serde_json::json;
use tallyflow::{Engine, EngineBuilder, Inline, Pipeline, Subscription, Transaction};
use tallyflow_benches::{is_quick, measure, measuring, median, report_growth, rounds, time};

const ROUNDS: usize = 9;

#[derive(Serialize)]
struct Order {
    id: usize,
    customer: usize,
    product: usize,
    total: i64,
}

const DATASETS: &str = "
  orders: {key: id, columns: {id: int, customer: int, product: int, total: int}}
  customers: {key: id, columns: {id: int, region: int, visits: int}}
  products: {key: id, columns: {id: int, kind: int}}";
const JOINS: &str = "{op: join, dataset: customers, on: {left: customer, right: id}}, \
                     {op: join, dataset: products, on: {left: product, right: id}}";
const TOTALS: &str = "{op: aggregate, keys: [region, kind], aggs: {fn: sum, field: total}}";
const ONE_IN_A_HUNDRED: &str = "{op: filter, where: total < 10}";

/// Orders of a thousand customers and a thousand products, and views over those.
struct Shop {
    engine: Engine<Inline>,
    orders: usize,
    subscriptions: Vec<Subscription>,
}

impl Shop {
    fn new(builder: EngineBuilder, orders: usize) -> Shop {
        let engine = builder.build_inline().unwrap();
        engine.install(&Pipeline::from_yaml(&format!("datasets:{DATASETS}")).unwrap()).unwrap();
        let mut rng = Rng::with_seed(1);
        let mut load = Transaction::new();
        for id in 0..1_000 {
            load = load.insert("customers", json!({"id": id, "region": id % 10}));
            load = load.insert("products", json!({"id": id, "kind": id % 20}));
        }
        for id in 0..orders {
            load = load.insert("orders", order(id, &mut rng));
        }
        engine.commit(load).unwrap();
        Shop { engine, orders, subscriptions: Vec::new() }
    }

    /// Installs a view of the orders for each of some pipes.
    fn with_views(self, pipes: impl IntoIterator<Item = String>) -> Shop {
        let views =
            pipes.into_iter().zip(0..).map(|(pipe, at)| format!("v{at}: {{from: orders, pipe: [{pipe}]}}"));
        let document = format!("views: {{{}}}", Vec::from_iter(views).join(", "));
        self.engine.install(&Pipeline::from_yaml(&document).unwrap()).unwrap();
        self
    }

    fn subscribed(mut self) -> Shop {
        self.subscriptions.push(self.engine.subscribe("v0").unwrap());
        self
    }

    fn rows(&self) -> String {
        format!("{:?}", self.engine.view("v0").unwrap().snapshot().unwrap().rows)
    }

    /// Commits a transaction, and takes its events.
    fn commit(&self, transaction: Transaction) {
        self.engine.commit(transaction).unwrap();
        for subscription in &self.subscriptions {
            std::hint::black_box(subscription.try_iter().count());
        }
    }

    fn change_an_order(&self, rng: &mut Rng) {
        self.commit(Transaction::new().insert("orders", order(rng.usize(..self.orders), rng)));
    }
}

fn order(id: usize, rng: &mut Rng) -> Order {
    Order { id, customer: rng.usize(..1_000), product: rng.usize(..1_000), total: rng.i64(0..1_000) }
}

fn size(full: usize) -> usize {
    if is_quick() { full / 100 } else { full }
}

/// A seed, and what to do with random numbers from it.
type Work<'a> = (u64, &'a mut dyn FnMut(&mut Rng));

/// The median microseconds of each of two kinds of work, over interleaved rounds of so many.
///
/// Two on one engine need different seeds, or the second would find its rows in the cache.
fn time_both(count: u32, works: [Work<'_>; 2]) -> [f64; 2] {
    let mut works = works.map(|(seed, work)| (Rng::with_seed(seed), work, Vec::new()));
    for _ in 0..rounds(ROUNDS) {
        for (rng, work, timings) in &mut works {
            timings.push(time(|| (0..count).for_each(|_| work(rng))) / count);
        }
    }
    works.map(|(.., timings)| median(timings).as_secs_f64() * 1e6)
}

fn report(work: &str, beside: &str, [cost, base]: [f64; 2], unit: &str) {
    println!("| {work} | {cost:.1} {unit} | {beside} | {base:.1} {unit} | {:.2}x |", cost / base);
}

fn filtered(place: &str) -> String {
    match place {
        "last" => format!("{JOINS}, {ONE_IN_A_HUNDRED}, {TOTALS}"),
        _ => format!("{ONE_IN_A_HUNDRED}, {JOINS}, {TOTALS}"),
    }
}

fn filter_after_two_joins() {
    let places = ["last", "first"];
    let shops = places.map(|_| Shop::new(Engine::builder(), size(1_000_000)));
    let mut builds = [Vec::<Duration>::new(), Vec::new()];
    for _ in 0..rounds(ROUNDS) {
        for ((shop, place), timings) in shops.iter().zip(places).zip(&mut builds) {
            let view =
                Pipeline::from_yaml(&format!("{{from: orders, pipe: [{}]}}", filtered(place))).unwrap();
            timings.push(time(|| shop.engine.install(&view).unwrap()));
            shop.engine.drop_view("main").unwrap();
        }
    }
    let builds = builds.map(|timings| median(timings).as_secs_f64() * 1e3);
    report("a filter after two joins: to build", "written first", builds, "ms");

    let [last, first] = shops;
    let [last, first] = [(last, "last"), (first, "first")]
        .map(|(shop, place)| shop.with_views([filtered(place)]).subscribed());
    let changes = time_both(
        2_000,
        [(2, &mut |rng| last.change_an_order(rng)), (2, &mut |rng| first.change_an_order(rng))],
    );
    assert_eq!(last.rows(), first.rows());
    report("a change", "", changes, "µs");
    report("the engine's memory", "", places.map(|place| measure(place)[0] / 1e6), "MB");
}

fn unread_columns() {
    let shop =
        Shop::new(Engine::builder(), size(1_000_000)).with_views([format!("{JOINS}, {TOTALS}")]).subscribed();
    let update = |dataset: &str, id: usize, column: &str, value: i64| {
        shop.commit(Transaction::new().update(dataset, json!({"id": id, column: value})));
    };
    let mut plain = |rng: &mut Rng| update("orders", rng.usize(..shop.orders), "total", rng.i64(0..1_000));
    let mut unread = |rng: &mut Rng| update("customers", rng.usize(..1_000), "visits", rng.i64(0..1_000));
    report(
        "an update to a joined table's unread column",
        "an order's total",
        time_both(2_000, [(2, &mut unread), (3, &mut plain)]),
        "µs",
    );

    let mut columns = 0;
    let mut widen = |rng: &mut Rng| {
        columns += 1;
        update("orders", rng.usize(..shop.orders), &format!("new{columns}"), 1);
    };
    report(
        "a row with a new, unread column",
        "an order's total",
        time_both(3, [(4, &mut widen), (5, &mut plain)]),
        "µs",
    );
}

fn moving_mean() {
    let above = "{op: compute, as: x, expr: total + id * 1e-6}, {op: sheet, formulas: {as: mean, reduce: avg(x)}}, \
                 {op: filter, where: x > mean}, {op: aggregate, aggs: {fn: count}}";
    let shop = |builder, orders| Shop::new(builder, size(orders)).with_views([above.to_owned()]).subscribed();
    let [large, small] = [1_000_000, 100_000].map(|orders| shop(Engine::builder(), orders));
    let changes = time_both(
        500,
        [(2, &mut |rng| large.change_an_order(rng)), (2, &mut |rng| small.change_an_order(rng))],
    );
    report("an update under `x > mean`, at 1,000,000 rows", "at 100,000", changes, "µs");

    let [ordered, plain] = [Engine::builder(), Engine::builder().without_rewrite("threshold")]
        .map(|builder| shop(builder, 10_000));
    let mut rngs = [0; 2].map(|_| Rng::with_seed(2));
    for _ in 0..20 {
        ordered.change_an_order(&mut rngs[0]);
        plain.change_an_order(&mut rngs[1]);
    }
    assert_eq!(ordered.rows(), plain.rows());
}

fn filtered_views() {
    let [many, few] = [size(10_000), 100].map(|views| {
        let pipes = (0..views).map(|customer| format!("{{op: filter, where: customer = {customer}}}"));
        (Shop::new(Engine::builder(), 1).with_views(pipes), views)
    });
    // Each customer has one order, so that a write concerns one view.
    let write = |(shop, views): &(Shop, usize), rng: &mut Rng| {
        let id = rng.usize(..*views);
        shop.commit(Transaction::new().insert("orders", Order { customer: id, ..order(id, rng) }));
    };
    let writes = time_both(2_000, [(2, &mut |rng| write(&many, rng)), (2, &mut |rng| write(&few, rng))]);
    report("a write to any one of 10,000 filtered views", "of 100", writes, "µs");
}

fn main() {
    if let Some(place) = measuring() {
        return report_growth(|| {
            Shop::new(Engine::builder(), size(1_000_000)).with_views([filtered(&place)])
        });
    }
    println!("| work | cost | beside | cost | ratio |\n|---|--:|---|--:|--:|");
    filter_after_two_joins();
    unread_columns();
    moving_mean();
    filtered_views();
}
