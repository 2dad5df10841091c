//! Engines with every rewrite, without one, and without any are given the same views and changes. They must have the same
//! rows, positions, events and errors, down to the row that each error shows.
//!
//! The views here are of the kinds that rewrites change, and often begin alike, so that they share their parts.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use tallyflow::{Engine, EngineBuilder, Pipeline, Subscription, Transaction};

pub const REWRITES: [&str; 10] = [
    "push_down",
    "join_order",
    "push_limits",
    "aggregate_early",
    "threshold",
    "find_by_key",
    "prune",
    "share",
    "delta_join",
    "defer_ranks",
];

/// `x` is declared, so a test of it cannot fail. `n` is not, and is now and then text.
const DATASETS: &str = "datasets:
  a: {key: id, columns: {id: int, k: int, x: int, s: text}}
  b: {key: id, columns: {id: int, k: int, x: int, s: text}}
  bag: {columns: {id: int, k: int, x: int, s: text}}";

#[test]
fn rewrites_change_no_row_event_or_error() {
    let mut coverage = BTreeMap::new();
    for seed in crate::seeds(0..12 * REWRITES.len() as u64) {
        compare(seed, false, &mut coverage);
    }
    // Sharing is all that leaves a plan as `explain` shows it.
    for seen in REWRITES.iter().filter(|name| **name != "share").chain(&["errors", "rows"]) {
        assert!(coverage.get(seen).is_some_and(|count| *count >= 5), "{seen}: {coverage:?}");
    }
}

#[test]
fn rewrites_change_nothing_in_transactions_larger_than_a_chunk() {
    for seed in crate::seeds(1_000..1_010) {
        compare(seed, true, &mut BTreeMap::new());
    }
}

struct Twin {
    engine: Engine,
    subscriptions: BTreeMap<String, Subscription>,
}

impl Twin {
    fn new(builder: EngineBuilder) -> Twin {
        let engine = builder.build().unwrap();
        engine.install(&Pipeline::from_yaml(DATASETS).unwrap()).unwrap();
        Twin { engine, subscriptions: BTreeMap::new() }
    }

    fn install(&mut self, name: &str, view: &Value) -> Result<(), String> {
        let document = json!({"views": {name: view}}).to_string();
        self.engine.install(&Pipeline::from_yaml(&document).unwrap()).map_err(|error| error.to_string())?;
        // Ranks are deferred only while a view is watched by pages, if at all.
        let query = self.engine.view(name).unwrap().positions();
        let subscribe = || if name < "v2" { query } else { query.offset(1).limit(12) }.subscribe().unwrap();
        self.subscriptions.entry(name.into()).or_insert_with(subscribe);
        Ok(())
    }

    /// All that can be seen of a view: its rows or its errors, and its events since the last look.
    fn look(&self, name: &str) -> Vec<String> {
        let mut seen = match self.engine.view(name).unwrap().snapshot() {
            Ok(snapshot) => {
                let rows = snapshot.rows.iter().map(|row| format!("{row} at {}", row.position()));
                rows.chain([format!("{:?} {:?}", snapshot.columns, snapshot.errors)]).collect()
            }
            Err(error) => vec![format!("failed: {:?}", error.view_errors().unwrap())],
        };
        for event in self.subscriptions[name].try_iter() {
            let mut event: Value = serde_json::from_str(&event.to_string()).unwrap();
            // An event's changes are in no particular order.
            if let Some(Value::Array(changes)) = event.get_mut("changes") {
                changes.sort_by_cached_key(Value::to_string);
            }
            seen.push(event.to_string());
        }
        seen
    }
}

fn compare(seed: u64, is_large: bool, coverage: &mut BTreeMap<&str, usize>) {
    let mut random = Random { rng: Rng::with_seed(seed), names: 0, beginnings: Vec::new(), is_large };
    let off = REWRITES[seed as usize % REWRITES.len()];
    let round = seed as usize / REWRITES.len();
    let workers = if round % 4 == 3 { 3 } else { 1 };
    let mut twins = [
        REWRITES.into_iter().fold(Engine::builder(), EngineBuilder::without_rewrite),
        Engine::builder(),
        Engine::builder().without_rewrite(off).workers(workers),
    ]
    .map(Twin::new);
    let mut log = vec![format!("seed {seed}, without {off}")];

    for step in 0..if is_large { 10 } else { 16 } {
        let name = format!("v{}", random.rng.u32(..8));
        if step < 5 || random.one_in(4) {
            let view = random.view();
            log.push(format!("{name}: {view}"));
            let outcomes = twins.each_mut().map(|twin| twin.install(&name, &view));
            assert!(
                outcomes.iter().all(|outcome| *outcome == outcomes[0]),
                "{}\n{outcomes:?}",
                log.join("\n")
            );
            // Only one worker's plans are compared, since the others have exchanges too.
            let differs = || twins[1].engine.explain(&name).ok() != twins[2].engine.explain(&name).ok();
            *coverage.entry(off).or_default() += usize::from(workers == 1 && differs());
        } else if random.one_in(10) && twins[0].subscriptions.contains_key(&name) {
            log.push(format!("drop {name}"));
            for twin in &mut twins {
                twin.subscriptions.remove(&name);
                twin.engine.drop_view(&name).unwrap();
            }
        }
        if step != 2 && step < 5 {
            continue;
        }
        let changes = random.changes(step);
        log.push(format!("{:.2000}", Value::from(changes.clone()).to_string()));
        for twin in &twins {
            twin.engine.commit(transaction(&changes)).unwrap();
        }
        for name in twins[0].subscriptions.keys() {
            let [plain, rewritten, partly] = twins.each_ref().map(|twin| twin.look(name));
            for (twin, other) in twins[1..].iter().zip([&rewritten, &partly]) {
                let difference = plain.iter().zip(other).find(|(one, other)| one != other);
                assert!(
                    plain == *other,
                    "{}\n{name} differs: {difference:#?}\n{}",
                    log.join("\n"),
                    twin.engine.explain(name).unwrap()
                );
            }
            *coverage.entry(if plain[0].starts_with("failed") { "errors" } else { "rows" }).or_default() += 1;
        }
    }
}

fn transaction(changes: &[Value]) -> Transaction {
    changes.iter().fold(Transaction::new(), |transaction, change| {
        let dataset = change[1].as_str().unwrap();
        match change[0].as_str().unwrap() {
            "insert" => transaction.insert(dataset, &change[2]),
            "update" => transaction.update(dataset, &change[2]),
            _ => transaction.delete(dataset, &change[2]),
        }
    })
}

struct Random {
    rng: Rng,
    names: usize,
    /// How earlier views began.
    beginnings: Vec<Rows>,
    is_large: bool,
}

/// A relation, with the names of its columns of numbers.
#[derive(Clone)]
struct Rows {
    from: &'static str,
    pipe: Vec<Value>,
    numbers: Vec<String>,
    /// How many of its joins could give many rows for one.
    fans_out: usize,
}

impl Random {
    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    fn fresh(&mut self) -> String {
        self.names += 1;
        format!("c{}", self.names)
    }

    fn changes(&mut self, step: usize) -> Vec<Value> {
        let is_bulk = self.is_large && step.is_multiple_of(2);
        let mut changes = Vec::new();
        for at in 0..if is_bulk { 1_500 } else { self.pick(&[1, 1, 3, 20]) + if step == 2 { 25 } else { 0 } }
        {
            let dataset = if is_bulk && at > 30 { "a" } else { self.pick(&["a", "a", "b", "b", "bag"]) };
            let id = if is_bulk && at > 30 { at } else { self.rng.i64(0..8) };
            let mut row = json!({"id": id, "n": if self.one_in(60) { json!("text") } else { json!(self.rng.i64(0..4)) }});
            for column in ["k", "x"] {
                row[column] = if self.one_in(8) { Value::Null } else { json!(self.rng.i64(0..6)) };
            }
            row["s"] = json!(self.pick(&["north", "south"]));
            if self.one_in(25) {
                row[format!("late{}", self.rng.u32(..3))] = json!(step);
            }
            changes.push(match self.rng.u32(..8) {
                0 if dataset != "bag" => json!(["delete", dataset, {"id": id}]),
                1 if dataset != "bag" => json!(["update", dataset, {"id": id, "s": row["s"]}]),
                _ => json!(["insert", dataset, row]),
            });
        }
        changes
    }

    fn source(&mut self, options: &[&'static str]) -> Rows {
        let numbers = ["id", "k", "x", "x", "k", "n"].map(String::from).into();
        Rows { from: self.pick(options), pipe: Vec::new(), numbers, fans_out: 0 }
    }

    fn view(&mut self) -> Value {
        let mut rows = self.source(&["a", "a", "a", "bag"]);
        if !self.beginnings.is_empty() && self.one_in(2) {
            rows = self.pick(&self.beginnings.clone());
        } else if self.one_in(3) {
            self.chain_of_joins(&mut rows);
        } else if self.one_in(2) {
            let [one, other] = [0; 2].map(|_| self.rng.u32(..6));
            let tests =
                [format!("k = {one}"), format!("k in ({one}, {other})"), format!("k = {one} and n > 0")];
            rows.pipe.push(json!({"op": "filter", "where": self.pick(&tests)}));
        }
        for _ in 0..self.rng.u32(1..4) {
            self.stages(&mut rows, true);
            self.beginnings.push(rows.clone());
        }
        if self.one_in(4) {
            for _ in 0..self.rng.u32(1..4) {
                self.ranks(&mut rows);
            }
        }
        if self.one_in(2) {
            let select = Vec::from_iter(
                (0..2).map(|_| json!({"field": self.pick(&rows.numbers), "as": self.fresh()})),
            );
            rows.pipe.push(json!({"op": "project", "select": select}));
        }
        json!({"from": rows.from, "pipe": rows.pipe, "onError": self.one_in(5).then_some("skip")})
    }

    fn test(&mut self, rows: &Rows) -> String {
        // The newest columns are favoured, as those are a join's right side's.
        let newest = &rows.numbers[rows.numbers.len().saturating_sub(3)..];
        let column = if self.rng.bool() { self.pick(newest) } else { self.pick(&rows.numbers) };
        let constant = self.rng.u32(..4);
        match self.rng.u32(..12) {
            0 => format!("{column} is null"),
            1 => format!("{column} = {constant}"),
            2 => format!("coalesce({column}, 9) > {constant}"),
            3 => format!("{} and {}", self.test(rows), self.test(rows)),
            4 => format!("{} and 10 / ({column} - 5) < 0", self.test(rows)),
            5 => format!("({} or {})", self.test(rows), self.test(rows)),
            _ => format!("{column} {} {constant}", self.pick(&[">=", ">=", "<>", "<"])),
        }
    }

    fn stages(&mut self, rows: &mut Rows, may_link: bool) {
        let [one, other] = [0; 2].map(|_| self.pick(&rows.numbers));
        let name = self.fresh();
        match self.rng.u32(if may_link { 0..20 } else { 9..20 }) {
            0..=5 => {
                for _ in 0..self.rng.u32(1..3) {
                    self.link(rows);
                }
                if self.one_in(5) {
                    self.totals(rows);
                }
            }
            6..=8 => {
                self.link(rows);
                self.join_that_thins(rows);
            }
            9 => {
                let expr = self.pick(&[format!("{one} + 1"), format!("coalesce({one}, 0)")]);
                rows.pipe.push(json!({"op": "compute", "as": name, "expr": expr}));
                rows.numbers.push(name);
            }
            10..=11 => {
                let aggs = json!({"fn": self.pick(&["count", "max", "sum"]), "field": other, "as": name});
                rows.pipe.push(json!({"op": "aggregate", "keys": one, "aggs": aggs}));
                rows.numbers = vec![one, name];
            }
            12 => rows.pipe.push(json!({"op": "topPerGroup", "n": 2, "partitionBy": one, "by": other})),
            13 => {
                let function = self.pick(&["lag", "running_sum"]);
                rows.pipe.push(json!({"op": "window", "fn": function, "field": other, "as": name, "partitionBy": one, "orderBy": other}));
                rows.numbers.push(name);
            }
            14..=17 => self.comparison_with_total(rows, &one),
            _ => {}
        }
        let has_looked_up =
            rows.pipe.last().is_some_and(|last| last["op"] == "lookup" || last["op"] == "related");
        match self.rng.u32(if has_looked_up { 3..5 } else { 0..6 }) {
            0..=3 => rows.pipe.push(json!({"op": "filter", "where": self.test(rows)})),
            4 => rows
                .pipe
                .extend([json!({"op": "sort", "by": rows.numbers[0]}), json!({"op": "limit", "n": 4})]),
            _ => {}
        }
    }

    /// Joins to rows by their keys, with nothing between that leaves rows out, and perhaps an aggregate.
    fn chain_of_joins(&mut self, rows: &mut Rows) {
        for _ in 0..self.rng.u32(1..4) {
            let name = self.fresh();
            let left = if self.rng.bool() {
                self.pick(&rows.numbers)
            } else {
                rows.numbers[rows.numbers.len() - 1].clone()
            };
            let (op, mode) =
                self.pick(&[("join", "inner"), ("join", "left"), ("lookup", "left"), ("lookup", "inner")]);
            let on = json!({"left": left, "right": "id"});
            rows.pipe.push(
                json!({"op": op, "mode": mode, "dataset": "b", "on": on, "prefix": format!("{name}_")}),
            );
            rows.numbers.extend([format!("{name}_x"), format!("{name}_k")]);
            if self.one_in(4) {
                let expr = format!("{} {}", self.pick(&rows.numbers), self.pick(&["* 1.5e0", "+ 1"]));
                rows.pipe.push(json!({"op": "compute", "as": name, "expr": expr}));
                rows.numbers.insert(0, name);
            }
        }
        if self.rng.bool() {
            self.totals(rows);
        }
    }

    /// An aggregate by one of the newest columns, or by none, of columns that mostly come from one side of a join.
    fn totals(&mut self, rows: &mut Rows) {
        let keys = Vec::from_iter(rows.numbers.last().cloned().filter(|_| !self.one_in(4)));
        let field = if self.one_in(3) { self.pick(&rows.numbers) } else { rows.numbers[0].clone() };
        let mut aggs = Vec::new();
        rows.numbers.clone_from(&keys);
        for _ in 0..self.rng.u32(1..4) {
            let (function, name) =
                (self.pick(&["count", "sum", "avg", "variance", "min", "max"]), self.fresh());
            aggs.push(json!({"fn": function, "field": field, "as": name}));
            rows.numbers.push(name);
        }
        rows.pipe.push(json!({"op": "aggregate", "keys": keys, "aggs": aggs}));
    }

    /// A window that can be deferred, of a column that is now and then large enough to overflow.
    fn ranks(&mut self, rows: &mut Rows) {
        let [mut field, order, partition] = [0; 3].map(|_| self.pick(&rows.numbers));
        if self.one_in(4) {
            let large = self.fresh();
            rows.pipe.push(json!({"op": "compute", "as": large, "expr": format!("({field} % 4 - 1) * 2000000000000000000")}));
            field = large;
        }
        let name = self.fresh();
        let mut stage = json!({"op": "window", "as": name, "orderBy": order, "partitionBy": self.one_in(3).then_some(partition)});
        let function = self.pick(&[
            "rank",
            "row_number",
            "percent_rank",
            "cume_dist",
            "running_sum",
            "running_sum",
            "running_avg",
            "share",
        ]);
        stage["fn"] = json!(function);
        if function.starts_with("running") || function == "share" {
            stage["field"] = json!(field);
        }
        if function == "share" {
            stage["cumulative"] = json!(self.rng.bool());
        }
        rows.pipe.push(stage);
        match self.rng.u32(..8) {
            0 => rows.pipe.push(json!({"op": "sort", "by": name})),
            1 => rows
                .pipe
                .push(json!({"op": "compute", "as": self.fresh(), "expr": format!("1 / ({field} - 5)")})),
            2 => rows.pipe.push(json!({"op": "filter", "where": self.test(rows)})),
            3 => self.link(rows),
            _ => {}
        }
        rows.numbers.push(name);
    }

    fn comparison_with_total(&mut self, rows: &mut Rows, column: &str) {
        let [total, cell] = [0; 2].map(|_| self.fresh());
        let reduce = format!(
            "{}({})",
            self.pick(&["avg", "avg", "max", "min"]),
            self.pick(&[column, &rows.numbers[0]])
        );
        let formulas =
            json!([{"as": total, "reduce": reduce}, {"as": cell, "expr": format!("{column} = {total}")}]);
        rows.pipe.push(
            json!({"op": "sheet", "formulas": formulas, "onError": self.pick(&["fail", "fail", "null"])}),
        );
        let tests = [
            format!("{column} > {total}"),
            format!("{total} >= {column} and {}", self.test(rows)),
            format!("{column} between {total} - 1 and {total} + 1"),
            format!("{column} < 6 / ({total} - 2) or {column} > {total}"),
            format!("not {cell}"),
        ];
        rows.pipe.push(json!({"op": "filter", "where": self.pick(&tests)}));
    }

    /// A join that only removes rows, and so may run ahead of the one before it, or within that one's right side.
    fn join_that_thins(&mut self, rows: &mut Rows) {
        let right = self.source(&["b"]);
        let newest = &rows.numbers[rows.numbers.len().saturating_sub(4)..];
        let left = if self.rng.bool() { self.pick(newest) } else { self.pick(&rows.numbers) };
        let (op, mode) =
            self.pick(&[("join", "semi"), ("join", "anti"), ("join", "inner"), ("lookup", "inner")]);
        let on = json!({"left": left, "right": "id"});
        let mut stage = json!({"op": op, "mode": mode, "dataset": "b", "on": on, "where": self.test(&right)});
        if mode == "inner" {
            let name = self.fresh();
            stage["prefix"] = json!(format!("{name}_"));
            rows.numbers.push(format!("{name}_x"));
        }
        rows.pipe.push(stage);
    }

    fn link(&mut self, rows: &mut Rows) {
        let mut right = self.source(if self.is_large { &["b", "bag"] } else { &["a", "b", "b", "b", "bag"] });
        if self.one_in(4) {
            self.stages(&mut right, !self.is_large && rows.fans_out == 0);
        }
        let dataset = json!({"from": right.from, "pipe": right.pipe});
        let key = if self.one_in(3) { self.pick(&right.numbers) } else { right.numbers[0].clone() };
        let newest = rows.numbers[rows.numbers.len() - 1].clone();
        let left = if self.one_in(3) { newest } else { self.pick(&rows.numbers) };
        let filter = self.one_in(4).then(|| self.test(&right));
        let mut stage = json!({"dataset": dataset, "on": {"left": left, "right": key}, "where": filter});

        let name = self.fresh();
        let may_fan_out = rows.fans_out + right.fans_out < if self.is_large { 1 } else { 2 };
        let (op, mode) = match self.rng.u32(..12) {
            0 => return rows.pipe.push(json!({"op": "union", "dataset": dataset})),
            1..=2 => ("related", ""),
            3 => ("join", self.pick(&["semi", "anti"])),
            4..=8 if may_fan_out => {
                ("join", self.pick(&["inner", "inner", "inner", "left", "left", "right", "full"]))
            }
            _ => ("lookup", self.pick(&["left", "left", "inner"])),
        };
        stage["op"] = json!(op);
        if op == "related" {
            stage["aggs"] = json!({"fn": self.pick(&["count", "sum", "min"]), "field": self.pick(&right.numbers), "as": name});
            stage["regime"] = json!(self.pick(&["lazy", "eager"]));
            rows.numbers.push(name);
        } else {
            stage["mode"] = json!(mode);
            if !matches!(mode, "semi" | "anti") {
                rows.fans_out += right.fans_out + usize::from(op == "join");
                stage["prefix"] = json!(format!("{name}_"));
                rows.numbers.extend(
                    right
                        .numbers
                        .iter()
                        .filter(|column| **column != key)
                        .map(|column| format!("{name}_{column}")),
                );
            }
        }
        rows.pipe.push(stage);
    }
}
