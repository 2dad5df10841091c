//! What a change costs among many subscribers and views that it does not concern, and in each regime of a page.

use std::time::Duration;

use fastrand::Rng;
use serde::Serialize;
use tallyflow::{Engine, Inline, Pipeline, Subscription, Transaction};
use tallyflow_benches::{is_quick, median, rounds, time};

const ROUNDS: usize = 9;
const CHANGES: usize = 2_000;

#[derive(Serialize)]
struct Child {
    id: usize,
    parent: usize,
    x: i64,
}

#[derive(Serialize)]
struct Parent {
    id: usize,
}

const CHILDREN: &str = "{key: id, columns: {id: int, parent: int, x: int}}";

fn install(engine: &Engine<Inline>, document: &str) {
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
}

/// Child `id` belongs to parent `id % parents`.
fn load(engine: &Engine<Inline>, dataset: &str, children: usize, parents: usize) {
    let children = (0..children).map(|id| Child { id, parent: id % parents, x: 0 });
    engine.commit(children.fold(Transaction::new(), |all, child| all.insert(dataset, child))).unwrap();
}

/// The median time of a change to each case, over interleaved rounds. Each case is given the same serial numbers.
fn time_changes<T, const N: usize>(cases: &[T; N], mut change: impl FnMut(&T, i64)) -> [f64; N] {
    let mut timings = [(); N].map(|()| Vec::new());
    for round in 0..rounds(ROUNDS) {
        for (case, timings) in cases.iter().zip(&mut timings) {
            timings.push(
                time(|| (1..=CHANGES).for_each(|at| change(case, (round * CHANGES + at) as i64)))
                    / CHANGES as u32,
            );
        }
    }
    timings.map(|timings| median(timings).as_secs_f64() * 1e6)
}

/// Subscribers, each with the dataset and the parent whose changes reach it and no other.
struct Audience {
    engine: Engine<Inline>,
    subscribers: Vec<(String, usize, Subscription)>,
}

impl Audience {
    /// So many subscribers, each to one of the `groups` of a view.
    fn keyed(regime: &str, subscribers: usize, groups: usize) -> Self {
        let engine = Engine::builder().build_inline().unwrap();
        let stage = format!("{{op: aggregate, keys: parent, aggs: {{fn: sum, field: x}}, regime: {regime}}}");
        install(&engine, &format!("{{datasets: {{t: {CHILDREN}}}, from: t, pipe: {stage}}}"));
        load(&engine, "t", 10 * groups, groups);
        let subscribe =
            |parent| engine.view("main").unwrap().matching("parent", parent as i64).subscribe().unwrap();
        Audience {
            subscribers: (0..subscribers).map(|parent| ("t".into(), parent, subscribe(parent))).collect(),
            engine,
        }
    }

    /// So many views, each with its own dataset and one subscriber.
    fn spread(views: usize) -> Self {
        let engine = Engine::builder().build_inline().unwrap();
        let subscribers = (0..views).map(|at| {
            let view = format!(
                "{{from: t{at}, pipe: {{op: aggregate, keys: parent, aggs: {{fn: sum, field: x}}}}}}"
            );
            install(&engine, &format!("{{datasets: {{t{at}: {CHILDREN}}}, views: {{v{at}: {view}}}}}"));
            load(&engine, &format!("t{at}"), 100, 10);
            (format!("t{at}"), 0, engine.subscribe(&format!("v{at}")).unwrap())
        });
        Audience { subscribers: subscribers.collect(), engine }
    }
}

fn compare(name: &str, audiences: [Audience; 2]) {
    let mut rng = Rng::with_seed(1);
    audiences
        .iter()
        .flat_map(|audience| &audience.subscribers)
        .for_each(|(.., events)| assert!(events.try_recv().is_some()));
    let [one, all] = &audiences;
    // With always the same one, its state stays in the processor's cache, as the lone one's does.
    let cases = [(one, 1), (all, 1), (all, all.subscribers.len())];
    let mut x = 0;
    let [one, same, any] = time_changes(&cases, |(Audience { engine, subscribers }, among), _| {
        let (dataset, parent, events) = &subscribers[rng.usize(..*among)];
        x += 1;
        engine.commit(Transaction::new().insert(dataset, Child { id: *parent, parent: *parent, x })).unwrap();
        assert_eq!(events.try_iter().count(), 1);
    });
    let count = all.subscribers.len();
    println!("| {count} {name} | {one:.1} | {same:.1} | {:.2}x | {any:.1} | {:.2}x |", same / one, any / one);
}

/// The fifty newest parents, each with the count and the sum of its children.
struct Page {
    engine: Engine<Inline>,
    events: Subscription,
    /// The time to the first result, and to that of a second view like it.
    opening: [Duration; 2],
    bytes: u64,
}

impl Page {
    fn new(regime: &str, children: usize, parents: usize) -> Self {
        let engine = Engine::builder().build_inline().unwrap();
        install(
            &engine,
            &format!("datasets: {{children: {CHILDREN}, parents: {{key: id, columns: {{id: int}}}}}}"),
        );
        load(&engine, "children", children, parents);
        engine
            .commit((0..parents).fold(Transaction::new(), |all, id| all.insert("parents", Parent { id })))
            .unwrap();
        let open = |view: &str| {
            let aggs = "[{fn: count}, {fn: sum, field: x}]";
            let related = format!(
                "{{op: related, dataset: children, on: {{left: id, right: parent}}, aggs: {aggs}, regime: {regime}}}"
            );
            let pipe =
                format!("[{{op: sort, by: {{field: id, dir: desc}}}}, {{op: limit, n: 50}}, {related}]");
            time(|| {
                install(&engine, &format!("views: {{{view}: {{from: parents, pipe: {pipe}}}}}"));
                assert_eq!(engine.view(view).unwrap().snapshot().unwrap().rows.len(), 50);
            })
        };
        let opening = [open("main"), open("second")];
        engine.drop_view("second").unwrap();
        let stats = engine.stats().unwrap();
        let stages = stats.views[0].stages.iter().map(|stage| stage.bytes);
        let bytes =
            stages.chain(stats.indexes.iter().map(|index| index.bytes)).sum::<u64>() + stats.views[0].bytes;
        Page { events: engine.subscribe("main").unwrap(), engine, opening, bytes }
    }
}

fn regimes(children: usize, parents: usize) {
    let pages = ["lazy", "eager"].map(|regime| Page::new(regime, children, parents));
    let cost = |first: usize| {
        time_changes(&pages, |Page { engine, events, .. }, x| {
            let mut rng = Rng::with_seed(x as u64);
            let id = rng.usize(..children / parents) * parents + rng.usize(first..parents);
            engine
                .commit(Transaction::new().insert("children", Child { id, parent: id % parents, x }))
                .unwrap();
            events.try_iter().for_each(drop);
        })
    };
    let (anywhere, on_the_page) = (cost(0), cost(parents - 50));
    let [lazy, eager] =
        pages.each_ref().map(|page| page.engine.view("main").unwrap().read::<(i64, i64, i64)>().unwrap());
    assert!(lazy == eager, "the regimes differ");
    for (at, (regime, Page { opening, bytes, .. })) in ["lazy", "eager"].into_iter().zip(&pages).enumerate() {
        let ([first, second], megabytes) = (opening.map(|time| time.as_millis()), *bytes as f64 / 1e6);
        println!(
            "| {parents} | {regime} | {first} | {second} | {:.1} | {:.1} | {megabytes:.1} |",
            anywhere[at], on_the_page[at]
        );
    }
}

fn main() {
    let (subscribers, views, children) =
        if is_quick() { (100, 10, 10_000) } else { (10_000, 1_000, 1_000_000) };
    println!("microseconds for a change that concerns one of them\n");
    println!("| | alone | always the same one | ratio | any one | ratio |\n|---|--:|--:|--:|--:|--:|");
    for regime in ["eager", "lazy"] {
        compare(
            &format!("keyed subscribers, {regime}"),
            [1, subscribers].map(|count| Audience::keyed(regime, count, subscribers)),
        );
    }
    compare("views", [1, views].map(Audience::spread));

    println!("\na page of 50 parents over {children} children\n");
    println!(
        "| parents | regime | first result, ms | a second view's, ms | change anywhere, µs | on the page, µs | MB |"
    );
    println!("|--:|---|--:|--:|--:|--:|--:|");
    [children / 100, children / 2].into_iter().for_each(|parents| regimes(children, parents));
}
