//! Views come, change and go while data flows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use tallyflow::build::{Agg, Dataset, Sheet, View, asc, desc};
use tallyflow::{Cancel, Code, Engine, Pipeline, Transaction, Type};

use crate::support::*;

#[test]
fn replacing_a_view_sends_its_subscribers_and_dependants_the_difference() {
    let fixture = typed("id: int", "{op: filter, where: id < 2}");
    fixture.install("views: {count: {from: main, pipe: [{op: aggregate, aggs: [{fn: count}]}]}}").unwrap();
    let (rows, count) = (
        fixture.fill(4, |id| json!({"id": id})).engine.subscribe("main").unwrap(),
        fixture.engine.subscribe("count").unwrap(),
    );
    fixture.install("{from: t, pipe: [{op: filter, where: id > 0}]}").unwrap();
    let changes =
        r#"[{"op":"remove","row":{"id":0}},{"op":"add","row":{"id":2}},{"op":"add","row":{"id":3}}]"#;
    assert_eq!(drain(&rows)[1..], [format!(r#"{{"view":"main","version":1,"changes":{changes}}}"#)]);
    assert!(drain(&count)[1].contains(r#""old":{"count":2},"row":{"count":3}"#));
    assert_eq!(fixture.delete([3]).shows("count"), "2");
}

#[test]
fn a_failed_install_changes_nothing() {
    let fixture = typed("id: int, x: int", "{op: project, select: [id, x]}");
    fixture.install("views: {on_top: {from: main, pipe: [{op: sort, by: x}]}}").unwrap();
    let events = fixture.insert(r#"{"id": 1, "x": 2}"#).engine.subscribe("main").unwrap();
    let refused = [
        (
            "views: {fine: {from: fresh}, main: {from: t, pipe: [{op: project, select: id}]}}",
            "view `on_top` would break: unknown column `x`",
        ),
        ("views: {main: {from: on_top}}", "cycle: `main` -> `on_top` -> `main`"),
        ("datasets: {t: {key: x}}", "dataset `t`: it has rows"),
        ("datasets: {main: {key: x}}", "already the name of a view"),
        ("views: {t: {from: main}}", "already the name of a dataset"),
    ];
    for (text, words) in refused {
        let error = fixture.install(text).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
    let stats = fixture.engine.stats().unwrap();
    assert_eq!((stats.datasets.len(), stats.views.len(), drain(&events).len()), (1, 2, 1));
    assert_eq!(fixture.shows("on_top"), "1 2");
}

#[test]
fn a_dataset_with_no_rows_can_be_declared_anew() {
    let fixture = document("from: t");
    fixture.install("datasets: {t: {key: id, columns: {id: int, x: decimal(1)}}}").unwrap();
    assert_eq!(fixture.insert(r#"[{"id": 1, "x": 1}, {"id": 1, "x": 2}]"#).rows(), "1 2.0");
}

#[test]
fn dropping_a_view_ends_its_subscriptions_but_only_once_nothing_reads_it() {
    let fixture = document("views: {main: {from: t}, on_top: {from: main}}");
    let events = fixture.engine.subscribe("main").unwrap();
    assert_eq!(fixture.engine.drop_view("main").unwrap_err().code(), Code::InUse);
    ["on_top", "main"].into_iter().for_each(|view| fixture.engine.drop_view(view).unwrap());
    assert_eq!(events.count(), 1);
    assert_eq!(fixture.engine.view("main").unwrap_err().code(), Code::UnknownView);
    assert!(fixture.engine.stats().unwrap().datasets.is_empty());
}

#[test]
fn transactions_from_many_threads_are_each_seen_whole() {
    let engine = Engine::builder().workers(3).build().unwrap();
    let text = "{datasets: {t: {key: id}}, from: t, pipe: [{op: aggregate, aggs: [{fn: count}, {fn: sum, field: x}]}]}";
    engine.install(&Pipeline::from_yaml(text).unwrap()).unwrap();
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let engine = engine.clone();
            scope.spawn(move || {
                for id in (writer * 100..).step_by(2).take(20) {
                    let pair = Transaction::new()
                        .insert("t", json!({"id": id, "x": id}))
                        .insert("t", json!({"id": id + 1, "x": -id}));
                    let version = engine.commit(pair).unwrap();
                    let snapshot = engine.view("main").unwrap().snapshot().unwrap();
                    assert!(snapshot.version >= version);
                    assert_eq!(snapshot.deserialize::<(u64, i64)>().unwrap(), [(2 * snapshot.version, 0)]);
                }
            });
        }
    });
    assert_eq!(engine.version().unwrap(), 60);
}

#[test]
fn a_one_off_run_gives_the_rows_unless_it_is_cancelled() {
    let pipeline =
        Pipeline::from_yaml("{from: t, pipe: [{op: aggregate, aggs: [{fn: sum, field: x}]}]}").unwrap();
    let data = (0..5_000).fold(Transaction::new(), |data, x| data.insert("t", json!({"x": x})));
    let cancel = Cancel::new();
    let run = || Engine::builder().run_once(&pipeline, "main", data.clone(), &cancel);
    assert_eq!(run().unwrap().deserialize::<(i64,)>().unwrap(), [(12_497_500,)]);
    cancel.clone().cancel();
    assert_eq!(run().unwrap_err().code(), Code::Cancelled);
}

#[test]
fn a_run_that_is_cancelled_midway_leaves_the_rest_of_its_rows_alone() {
    let (cancel, calls) = (Cancel::new(), Arc::new(AtomicUsize::new(0)));
    let (signal, counter) = (cancel.clone(), Arc::clone(&calls));
    let builder = Engine::builder().function("give_up", 1, move |_| {
        signal.cancel();
        Ok(counter.fetch_add(1, Ordering::Relaxed) > 0)
    });
    let pipeline = Pipeline::from_yaml("{from: t, pipe: [{op: filter, where: give_up(x)}]}").unwrap();
    let data = (0..20_000).fold(Transaction::new(), |data, x| data.insert("t", json!({"x": x})));
    assert_eq!(builder.run_once(&pipeline, "main", data, &cancel).unwrap_err().code(), Code::Cancelled);
    assert!((1..5_000).contains(&calls.load(Ordering::Relaxed)));
}

#[test]
fn a_pipeline_built_in_code_has_every_stage() {
    let odd = "a \"b\": #c\\\n";
    let sums = [Agg::count().filter("x > 1"), Agg::of("sum", "x").distinct().named("total")];
    let view = View::over("t")
        .filter("id > 0")
        .rename([(odd, "g")])
        .compute("x", "id % 3")
        .aggregate(["g"], sums)
        .sheet(
            Sheet::new()
                .expr("share", "total / all")
                .reduce("all", "sum(total)")
                .expr("none", "1 / 0")
                .null_on_error(),
        )
        .drop(["all"])
        .sort([desc("count"), asc("g")])
        .skip(1)
        .limit(1)
        .project(["g", "share", "none"]);
    let dataset = Dataset::keyed(["id"]).column("id", Type::Int).column(odd, Type::Decimal(1)).closed();
    let pipeline = Pipeline::builder()
        .dataset("t", dataset)
        .dataset("b", Dataset::bag())
        .view("main", view)
        .build()
        .unwrap();
    assert_eq!(
        document(&pipeline.to_string()).fill(7, |id| json!({"id": id, odd: id % 2})).rows(),
        "1.0 0.5 null"
    );
}

#[test]
fn settings_that_cannot_be_honoured_are_refused() {
    assert_eq!(Engine::builder().workers(0).build().unwrap_err().code(), Code::InvalidParameter);
    assert_eq!(Engine::builder().workers(2).build_inline().unwrap_err().code(), Code::InvalidParameter);
}
