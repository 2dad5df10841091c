//! Random windows over partitions of hundreds of rows, where trees have branches and frames are summed up from them.
//!
//! After every transaction each must agree with SQLite, if that has the function, and with a view installed afresh.

use fastrand::Rng;
use rusqlite::Connection;
use rusqlite::types::Value as Sql;
use serde_json::{Value as Json, json};
use tallyflow::{Engine, Host, Pipeline, Transaction, Value};

const IDS: i64 = 500;

#[test]
fn windows_agree_with_sqlite_and_with_a_fresh_view_inline() {
    let compared: usize =
        seeds(0..60).map(|seed| play(seed, &Engine::builder().build_inline().unwrap())).sum();
    assert!(compared > 100, "SQLite had only {compared} of the windows");
}

#[test]
fn windows_agree_with_sqlite_and_with_a_fresh_view_on_three_workers() {
    assert!(
        seeds(60..70).map(|seed| play(seed, &Engine::builder().workers(3).build().unwrap())).sum::<usize>()
            > 10
    );
}

fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("TALLYFLOW_SEEDS") else { return usual };
    let (first, end) = seeds.split_once("..").expect("seeds such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

/// A window stage, and the same in SQL if there is such a thing.
fn window(rng: &mut Rng, partition: &[&str], direction: &str) -> (Json, Option<String>) {
    let n = pick(rng, &[1, 2, 7, 90, 600]);
    let own = [
        (json!({"fn": "row_number"}), Some("row_number()".into())),
        (json!({"fn": "rank"}), Some("rank()".into())),
        (json!({"fn": "dense_rank"}), Some("dense_rank()".into())),
        (json!({"fn": "percent_rank"}), Some("percent_rank()".into())),
        (json!({"fn": "cume_dist"}), Some("cume_dist()".into())),
        (json!({"fn": "ntile", "n": n}), Some(format!("ntile({n})"))),
        (json!({"fn": "lag", "field": "x", "offset": n, "default": -1}), Some(format!("lag(x, {n}, -1)"))),
        (json!({"fn": "lead", "field": "x", "offset": n}), Some(format!("lead(x, {n})"))),
        (json!({"fn": "ewma", "field": "x", "alpha": 0.5}), None),
        (
            json!({"fn": "distributed_lag", "field": "x", "kernel": "weibull_cdf", "shape": 2, "scale": 9, "maxLag": 7}),
            None,
        ),
    ];
    let of_x = |name: &str| (json!({"fn": name, "field": "x"}), Some(format!("{name}(x)")));
    let mut framed =
        Vec::from(["sum", "avg", "count", "min", "max", "min", "max", "first_value", "last_value"].map(of_x));
    framed.extend(["first", "last", "median"].map(|name| (of_x(name).0, None)));
    framed.extend([
        (json!({"fn": "count"}), Some("count(*)".into())),
        (json!({"fn": "nth_value", "field": "x", "n": n}), Some(format!("nth_value(x, {n})"))),
        (json!({"fn": "sum", "field": "x", "distinct": true}), None),
        (json!({"fn": "sum", "field": "f"}), None),
    ]);

    let is_framed = rng.u8(..3) > 0;
    let (mut stage, call): (Json, Option<String>) =
        if is_framed { pick(rng, &framed) } else { pick(rng, &own) };
    let name = stage["fn"].as_str().unwrap().to_owned();
    // SQL leaves the order of ties open, and in a range it cannot be told one.
    let is_range = is_framed && rng.bool();
    let by_peers = is_range || name.contains("rank") || name == "cume_dist";
    let call = call.filter(|_| !(is_range && name.ends_with("_value")));
    let mut over = format!("order by k {direction} nulls last{}", if by_peers { "" } else { ", id" });
    if is_framed {
        let [preceding, following] =
            [(); 2].map(|()| pick(rng, &[None, None, Some(0), Some(0), Some(3), Some(40), Some(150)]));
        let [from, to] =
            [preceding, following].map(|size| size.map_or(json!("unbounded"), |size| json!(size)));
        let mode = if is_range { "range" } else { "rows" };
        over += &format!(" {mode} between {from} preceding and {to} following").replace('"', "");
        stage["frame"] = json!({"mode": mode, "preceding": from, "following": to});
    }
    stage["op"] = json!("window");
    stage["partitionBy"] = json!(partition);
    stage["orderBy"] = json!({"field": "k", "dir": direction});
    let partition = partition.first().map_or(String::new(), |column| format!("partition by {column}"));
    (stage, call.map(|call| format!("{call} over ({partition} {over})")))
}

/// Returns how many of its windows SQLite has.
fn play<H: Host>(seed: u64, engine: &Engine<H>) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let (partition, direction) = (pick(rng, &[&[][..], &[], &["g"]]), pick(rng, &["asc", "desc"]));
    let (mut stages, calls): (Vec<_>, Vec<_>) = (0..4).map(|_| window(rng, partition, direction)).unzip();
    stages.iter_mut().enumerate().for_each(|(at, stage)| stage["as"] = json!(format!("w{at}")));
    stages.push(json!({"op": "project", "select": ["w0", "w1", "w2", "w3"]}));
    let install = |view: &str| {
        let datasets = json!({"t": {"key": "id", "columns": {"id": "int", "g": "int", "k": "int", "x": "int", "f": "float"}}});
        let document = json!({"datasets": datasets, "views": {view: {"from": "t", "pipe": stages}}});
        engine.install(&Pipeline::from_yaml(&document.to_string()).unwrap()).unwrap();
    };
    install("live");
    let read = |view| {
        Vec::from_iter(
            engine
                .view(view)
                .unwrap()
                .snapshot()
                .unwrap()
                .rows
                .iter()
                .map(|row| Vec::from_iter(row.values())),
        )
    };

    let sqlite = Connection::open_in_memory().unwrap();
    sqlite.execute("create table t (id integer primary key, g int, k int, x int)", []).unwrap();
    let select = Vec::from_iter(calls.iter().map(|call| call.as_deref().unwrap_or("null"))).join(", ");
    let mut query = sqlite.prepare(&format!("select {select} from t order by id")).unwrap();

    let (keys, values, nulls) =
        (pick(rng, &[20, 300, 1_000]), pick(rng, &[2, 30, 100_000]), pick(rng, &[1, 10, 95]));
    for step in 0..14 {
        let mut transaction = Transaction::new();
        for _ in 0..if step == 0 { IDS } else { pick(rng, &[1, 1, 1, 2, 3, 20]) } {
            let id = rng.i64(0..IDS);
            if rng.u8(..4) == 0 {
                transaction = transaction.delete("t", id);
                sqlite.execute("delete from t where id = ?", [id]).unwrap();
                continue;
            }
            // Most often a row comes back to the place that it had.
            let mut place = Rng::with_seed(if rng.bool() && step > 0 { rng.u64(..) } else { id as u64 });
            let (g, k) = (place.i64(0..2), (place.u8(..30) > 0).then(|| place.i64(0..keys)));
            let x = (rng.u8(..100) >= nulls).then(|| rng.i64(0..values));
            let f = x.map(|x| if x % 5 == 0 { 1e17 } else { x as f64 / 7.0 });
            transaction = transaction.insert("t", json!({"id": id, "g": g, "k": k, "x": x, "f": f}));
            sqlite.execute("insert or replace into t values (?, ?, ?, ?)", (id, g, k, x)).unwrap();
        }
        engine.commit(transaction).unwrap();

        install("fresh");
        let (live, fresh) = (read("live"), read("fresh"));
        engine.drop_view("fresh").unwrap();
        let theirs = query.query_map([], |row| (0..calls.len()).map(|at| row.get(at).map(value)).collect());
        let theirs: Vec<Vec<Value>> = theirs.unwrap().map(Result::unwrap).collect();
        assert_eq!((live.len(), fresh.len()), (theirs.len(), theirs.len()));
        for (at, (stage, call)) in stages.iter().zip(&calls).enumerate() {
            for ((live, fresh), theirs) in live.iter().zip(&fresh).zip(&theirs) {
                assert_eq!(live[at], fresh[at], "seed {seed}, step {step}: {stage}");
                assert!(
                    call.is_none() || live[at] == theirs[at],
                    "seed {seed}, step {step}: {stage} gives {} for {}",
                    live[at],
                    theirs[at]
                );
            }
        }
    }
    calls.iter().flatten().count()
}

fn value(sql: Sql) -> Value {
    match sql {
        Sql::Integer(int) => int.into(),
        Sql::Real(float) => float.into(),
        _ => Value::Null,
    }
}
