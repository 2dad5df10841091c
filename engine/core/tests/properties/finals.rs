//! Random final views under shuffled, late and wild times, restarts, and subscribers who resume.
//!
//! Their events, put together, must be what the same stages give as an ordinary view, run once over the
//! rows that were accepted. That shares none of the operators that wait, and is itself held to the evaluator.

use fastrand::Rng;
use serde_json::{Value as Json, json};
use tallyflow::{Cancel, Engine, Event, Pipeline, Row, Subscription, Timestamp, Transaction, Value};
use tempfile::TempDir;

use crate::run::padded;
use crate::seeds;

/// Times are counted in ten minutes from this, six hours before New York's clocks go back.
const ORIGIN: &str = "2026-11-01T00:00:00Z";
const UNIT: i64 = 600_000_000;
/// Centuries past the machine's clock.
const WRONG_CLOCK: i64 = 50_000_000;
const MAX_AHEAD: i64 = 30;

#[test]
fn final_events_put_together_equal_the_view_from_scratch() {
    let sent: usize = seeds(0..200).map(|seed| Run::new(seed, false).play()).sum();
    assert!(sent > 3_000, "{sent}");
}

#[test]
fn each_final_row_comes_once_across_restarts() {
    let sent: usize = seeds(200..320).map(|seed| Run::new(seed, true).play()).sum();
    assert!(sent > 1_500, "{sent}");
}

/// A dataset with a watermark, as the contract has it.
struct Stream {
    name: &'static str,
    lateness: i64,
    watermark: i64,
    accepted: Vec<Json>,
    dropped: u64,
}

/// Some stages, and when their rows are due.
#[derive(Default)]
struct Stages {
    pipe: Vec<Json>,
    /// The length of the bucket that `ts` now starts, once there has been an aggregate.
    bucket: Option<i64>,
    /// Whether this test does not work out when its rows are due, as on a clock that changes.
    has_unknown_due: bool,
    /// After a lookup, how far past `ts` the watermark of the rates must be.
    rates: Option<i64>,
}

struct Run {
    rng: Rng,
    folder: Option<TempDir>,
    streams: [Stream; 2],
    stages: Stages,
    document: Json,
    seed: u64,
}

fn at(units: i64) -> String {
    Timestamp::from_micros(Timestamp::parse(ORIGIN).unwrap().micros() + units * UNIT).unwrap().to_string()
}

fn duration(units: i64) -> String {
    format!("{}m", units * 10)
}

impl Stages {
    /// Rows always have `ts`, `g` and `x`, and each stage folds what it adds into `x`, so that later ones depend on it.
    fn random(rng: &mut Rng) -> Stages {
        let mut stages = Stages::default();
        for nth in 0..rng.u32(..4) {
            let new = format!("c{nth}");
            let fold =
                json!({"op": "compute", "as": "x", "expr": format!("coalesce(x, 0) + coalesce({new}, 7)")});
            match rng.u32(..18) {
                10.. => {
                    stages.has_unknown_due = true;
                    stages.pipe.extend(nearness_in_time(rng, &new, fold));
                    // Neither a session's total nor a filled row has a time for later stages to go by.
                    if stages.pipe.last().unwrap()["op"] == "rename" {
                        break;
                    }
                }
                0 => stages.pipe.push(json!({"op": "filter", "where": "coalesce(x, 0) % 3 != 1"})),
                1 => {
                    stages.pipe.push(json!({"op": "sheet", "formulas": {"as": new, "expr": "12 / (x % 5)"}}))
                }
                2 => stages.pipe.push(json!({"op": "assert", "expr": "coalesce(x, 0) % 7 != 2"})),
                3..=4 => stages.aggregate(rng),
                5..=7 => stages.pipe.extend([window(rng, &new), fold]),
                _ => {
                    let tolerance = rng.choice([None, None, Some(0), Some(3)]).unwrap().map(duration);
                    stages.rates.get_or_insert(1);
                    let lookup = json!({
                        "op": "lookup", "dataset": "rates", "on": {"left": "g", "right": "g"}, "select": "x", "prefix": new,
                        "mode": rng.choice(["left", "inner"]), "where": rng.choice([None, Some("x > 2"), Some("6 / x > 1")]),
                        "asOf": {"left": "ts", "right": "ts", "tolerance": tolerance},
                    });
                    stages.pipe.extend([
                        lookup,
                        json!({"op": "rename", "map": {format!("{new}x"): new}}),
                        fold,
                    ]);
                }
            }
        }
        stages
    }

    fn aggregate(&mut self, rng: &mut Rng) {
        let length = self.bucket.unwrap_or(1) * rng.choice([1, 3, 9]).unwrap();
        let zone = (rng.u32(..3) == 0).then_some("America/New_York");
        let function = rng.choice(["sum", "max", "min", "first", "last", "median"]);
        self.bucket = Some(length);
        self.has_unknown_due |= zone.is_some();
        self.rates = self.rates.and(Some(length));
        self.pipe.extend([
            json!({"op": "timeBucket", "field": "ts", "as": "ts", "interval": duration(length), "tz": zone}),
            json!({"op": "aggregate", "keys": ["g", "ts"], "aggs": [{"fn": function, "field": "x", "as": "x"}, {"fn": "count"}]}),
        ]);
    }
}

/// Stages that group or join rows by their times, or carry values along them. They end with a `fold` of any `new` column.
fn nearness_in_time(rng: &mut Rng, new: &str, fold: Json) -> Vec<Json> {
    let [short, long] = [rng.i64(0..3), rng.i64(1..5)].map(duration);
    let by_g = (rng.u32(..3) > 0).then_some("g");
    let function = rng.choice(["sum", "max", "last", "median"]);
    let total =
        json!({"op": "aggregate", "keys": ["g", "ts"], "aggs": {"fn": function, "field": "x", "as": "x"}});
    let bucket = |name: &str| json!({"op": "timeBucket", "field": "ts", "as": name, "interval": long});
    let mode = rng.choice(["inner", "left", "semi", "anti"]).unwrap();
    let join = |mut join: Json| {
        join["op"] = json!("join");
        join["mode"] = json!(mode);
        if matches!(mode, "semi" | "anti") {
            return vec![join];
        }
        join["select"] = json!("x");
        join["prefix"] = json!(new);
        vec![join, json!({"op": "rename", "map": {format!("{new}x"): new}}), fold.clone()]
    };
    match rng.u32(..12) {
        11 => vec![
            json!({"op": "fill", "field": "ts", "every": long, "partitionBy": by_g}),
            json!({"op": "carry", "partitionBy": by_g, "orderBy": "ts", "formulas": {"as": new, "expr": format!("coalesce(x, prev({new}) + 1)")}}),
            json!({"op": "rename", "map": {new: "filled"}}),
        ],
        0 => vec![
            json!({"op": "hop", "field": "ts", "as": "ts", "interval": duration(rng.i64(1..7)), "every": long}),
            total,
        ],
        1 => vec![
            json!({"op": "session", "field": "ts", "as": new, "gap": short, "partitionBy": "g"}),
            json!({"op": "compute", "as": "odd", "expr": "coalesce(x, 0) > 3"}),
            json!({"op": "aggregate", "keys": rng.choice([vec!["g", new], vec![new], vec!["odd", new, "g"]]), "aggs": {"fn": function, "field": "x", "as": "x"}}),
            json!({"op": "rename", "map": {new: "start"}}),
        ],
        2 => vec![
            json!({"op": "session", "field": "ts", "as": format!("{new}s"), "gap": short, "partitionBy": by_g}),
        ],
        3 => vec![json!({"op": "distinct", "field": "ts", "within": short, "by": "g"})],
        4 => vec![json!({"op": "union", "dataset": "rates"})],
        5 => vec![bucket(new), json!({"op": "topPerGroup", "n": 2, "partitionBy": new, "by": "x"})],
        6 => vec![
            bucket("b"),
            json!({"op": "window", "fn": "rank", "as": new, "partitionBy": "b", "orderBy": "x"}),
            fold,
        ],
        7 => {
            let formula = json!({"as": new, "expr": format!("(prev({new}, 0) + coalesce(x, 1)) % 11")});
            vec![json!({"op": "carry", "partitionBy": by_g, "orderBy": "ts", "formulas": formula}), fold]
        }
        8 => {
            let rates = json!({"from": "rates", "pipe": [bucket("ts"), total]});
            let on = ["g", "ts"].map(|name| json!({"left": name, "right": name}));
            [vec![bucket("ts"), total], join(json!({"dataset": rates, "on": on}))].concat()
        }
        _ => join(json!({
            "dataset": "rates", "on": by_g.map(|g| json!({"left": g, "right": g})),
            "within": {"left": "ts", "right": "ts", "before": short, "after": duration(rng.i64(0..3))},
            "condition": rng.choice([None, None, Some("left.x < right.x")]),
        })),
    }
}

fn window(rng: &mut Rng, name: &str) -> Json {
    let frame = match rng.bool() {
        true => json!({"preceding": rng.u32(..4)}),
        false => json!({"mode": "range", "preceding": duration(rng.i64(0..8))}),
    };
    let mut window = match rng.u32(..8) {
        0 => json!({"fn": "lag", "offset": rng.u32(..3)}),
        1 => json!({"fn": "delta", "periods": duration(rng.i64(1..4))}),
        _ => {
            json!({"fn": rng.choice(["count", "sum", "max", "median", "first_value", "last"]), "frame": frame})
        }
    };
    let common = json!({"op": "window", "as": name, "field": "x", "orderBy": "ts", "partitionBy": rng.choice([None, Some("g"), Some("g")])});
    window.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    window
}

impl Run {
    fn new(seed: u64, is_durable: bool) -> Run {
        let mut rng = Rng::with_seed(seed);
        let streams = ["payments", "rates"].map(|name| Stream {
            name,
            lateness: rng.i64(0..4),
            watermark: i64::MIN,
            accepted: Vec::new(),
            dropped: 0,
        });
        let stages = Stages::random(&mut rng);
        let mut document =
            json!({"from": "payments", "pipe": stages.pipe, "onError": "skip", "emit": "final"});
        for Stream { name, lateness, .. } in &streams {
            document["datasets"][name] = json!({
                "columns": {"ts": "timestamp", "g": "text", "x": "int"}, "closed": true, "keepRows": rng.u32(..4) == 0,
                "time": {"field": "ts", "lateness": duration(*lateness), "maxAhead": duration(MAX_AHEAD)},
            });
        }
        Run { rng, folder: is_durable.then(|| TempDir::new().unwrap()), streams, stages, document, seed }
    }

    fn open(&mut self) -> Engine {
        let mut builder = Engine::builder().workers(self.rng.choice([1, 1, 3]).unwrap());
        if self.seed.is_multiple_of(2) {
            builder = builder.checkpoint_bytes(0).slice_rows(1 + self.seed as usize % 3);
        }
        let engine =
            self.folder.iter().fold(builder, |builder, folder| builder.dir(folder.path())).build().unwrap();
        engine.install(&Pipeline::from_yaml(&self.document.to_string()).unwrap()).unwrap();
        engine
    }

    /// Returns how many rows were sent.
    fn play(&mut self) -> usize {
        let mut engine = self.open();
        let (mut subscription, mut events) = (engine.subscribe("main").unwrap(), Vec::<Event>::new());
        // Those of both streams, after each version.
        let mut watermarks = vec![[i64::MIN; 2]];
        for step in 0..30 {
            if self.rng.u32(..5) == 0 {
                if self.folder.is_some() {
                    drop(engine);
                    engine = self.open();
                }
                // It has lost the last few events that it took.
                events.truncate(events.len().saturating_sub(self.rng.usize(..4)));
                subscription = engine
                    .view("main")
                    .unwrap()
                    .after(events.last().map_or(0, Event::version))
                    .subscribe()
                    .unwrap();
            }
            engine.commit(self.transaction(step * 2)).unwrap();
            watermarks.push(self.streams.each_ref().map(|stream| stream.watermark));
            take(&subscription, &mut events);
        }
        engine.commit(Transaction::new().end_streams()).unwrap();
        watermarks.push([i64::MAX; 2]);
        take(&subscription, &mut events);

        for (stream, stats) in self.streams.iter().zip(engine.stats().unwrap().datasets) {
            assert_eq!(stats.dropped_late + stats.dropped_untimed + stats.dropped_ahead, stream.dropped);
        }
        self.check(&events, &watermarks)
    }

    fn transaction(&mut self, now: i64) -> Transaction {
        let (rng, mut transaction) = (&mut self.rng, Transaction::new());
        for stream in &mut self.streams {
            let watermark = stream.watermark;
            for _ in 0..rng.choice([0, 1, 2, 6]).unwrap() {
                let time = match rng.u32(..30) {
                    0 => None,
                    1 => Some(WRONG_CLOCK),
                    _ => Some(now + rng.i64(-4..3)),
                };
                let (g, x) = (
                    rng.choice([Some("a"), Some("a"), Some("b"), Some("c"), None]),
                    Some(rng.i64(0..9)).filter(|x| *x < 8),
                );
                let row = json!({"ts": time.map(at), "g": g, "x": x});
                transaction = transaction.insert(stream.name, &row);
                match time.filter(|time| (watermark..WRONG_CLOCK).contains(time)) {
                    Some(time) => {
                        stream.accepted.push(row);
                        stream.watermark = stream.watermark.max(time - stream.lateness);
                    }
                    None => stream.dropped += 1,
                }
            }
            if rng.u32(..10) == 0 {
                let to = now + rng.i64(-5..2);
                transaction = transaction.advance(stream.name, at(to));
                stream.watermark = stream.watermark.max(to);
            }
        }
        if self.folder.is_some() && rng.u32(..8) == 0 { padded(transaction) } else { transaction }
    }

    fn check(&self, events: &[Event], watermarks: &[[i64; 2]]) -> usize {
        let mut ordinary = self.document.clone();
        ordinary["emit"] = Json::Null;
        let mut data = Transaction::new();
        for Stream { name, accepted, .. } in &self.streams {
            ordinary["datasets"][name] = json!({"columns": ordinary["datasets"][name]["columns"]});
            data = accepted.iter().fold(data, |data, row| data.insert(name, row));
        }
        let pipeline = Pipeline::from_yaml(&ordinary.to_string()).unwrap();
        let expected = Engine::builder().run_once(&pipeline, "main", data, &Cancel::new()).unwrap().rows;

        let mut sent = Vec::new();
        for event in events {
            let rows = Vec::from_iter(event.changes().iter().map(|change| change.row()));
            assert!(rows.is_sorted_by_key(|row| row.position()), "{event}");
            for row in rows.iter().filter(|_| !self.stages.has_unknown_due) {
                let due = watermarks.iter().position(|watermarks| self.is_due(row, *watermarks));
                assert_eq!(Some(event.version() as usize), due, "{row}");
            }
            sent.extend(rows);
        }
        sent.sort_by_key(|row| row.position());
        assert_eq!(format!("{sent:?}"), format!("{expected:?}"));
        sent.len()
    }

    fn is_due(&self, row: &Row, [payments, rates]: [i64; 2]) -> bool {
        let Some(Value::Timestamp(time)) = row.get("ts") else { panic!("{row}") };
        let time = (time.micros() - Timestamp::parse(ORIGIN).unwrap().micros()) / UNIT;
        payments >= time + self.stages.bucket.unwrap_or(1)
            && self.stages.rates.is_none_or(|wait| rates >= time + wait)
    }
}

fn take(subscription: &Subscription, events: &mut Vec<Event>) {
    for event in subscription.try_iter().filter(|event| !(event.is_snapshot() && event.changes().is_empty()))
    {
        assert!(
            !event.changes().is_empty() && events.last().is_none_or(|last| last.version() < event.version()),
            "{event}"
        );
        events.push(event);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}: {}", self.seed, self.document);
        }
    }
}
