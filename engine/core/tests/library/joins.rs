//! Joins, and the other stages of relations: what the random tests leave out.

use serde_json::json;
use tallyflow::build::{Agg, Dataset, Link, View};
use tallyflow::{Code, Engine, Limits, Pipeline, Transaction};

use crate::support::*;

fn join(keys: &str) -> Fixture {
    linked(&format!("{{dataset: u, on: {{left: k, right: k}}, op: {keys}}}"))
}

#[test]
fn a_full_join_pads_a_null_key_twice_and_a_row_whose_match_has_left_once() {
    let fixture = join("join, mode: full");
    fixture.insert(r#"{"id": 1, "k": null}"#).insert_into("u", r#"{"uid": 1, "k": null}"#);
    assert_eq!(fixture.rows(), "1 null null; null null 1");
    fixture
        .insert_into("u", r#"{"uid": 1, "k": 7}"#)
        .engine
        .commit(Transaction::new().delete("u", 1))
        .unwrap();
    assert_eq!(fixture.insert(r#"{"id": 1, "k": 7}"#).rows(), "1 7 null");
}

#[test]
fn a_change_gives_out_only_the_rows_that_it_changes() {
    for (keys, new_left, new_right) in [("join", 10, 11), ("lookup", 1, 11), ("join, mode: semi", 1, 0)] {
        let select = if keys.ends_with("semi") { "" } else { ", select: uid" };
        let fixture = join(&format!("{keys}{select}"));
        fixture.fill(1_000, |id| json!({"id": id, "k": id % 100}));
        fixture.fill_in("u", 1_000, |uid| json!({"uid": uid, "k": uid % 100, "note": ""}));
        let out = |dataset, row| {
            fixture.counted(1, |stage| stage.rows_out, |fixture| fixture.insert_into(dataset, row))
        };
        assert_eq!(out("u", r#"{"uid": 905, "k": 5, "note": "unread"}"#), 0, "{keys}");
        assert_eq!(out("t", r#"{"id": -1, "k": 5}"#), new_left, "{keys}");
        assert_eq!(out("u", r#"{"uid": 1000, "k": 5}"#), new_right, "{keys}");
    }
}

#[test]
fn views_share_one_index_which_goes_with_the_last_of_them() {
    let fixture = document(
        "
datasets: {t: {key: id, columns: {k: int}}, u: {key: uid, columns: {k: int, v: int}}}
views:
  pairs: {from: t, pipe: {op: join, dataset: u, on: {left: k, right: k}, where: v > 0}}
  counts: {from: t, pipe: [{op: limit, n: 3}, {op: related, dataset: u, on: {left: k, right: k}, aggs: {fn: count}}]}
  sums: {from: u, pipe: {op: aggregate, keys: k, aggs: {fn: sum, field: v}, regime: lazy}}",
    );
    fixture.fill_in("u", 1_000, |uid| json!({"uid": uid, "k": uid % 10, "v": 1}));
    let indexes =
        || {
            let indexes = fixture.engine.stats().unwrap().indexes.into_iter();
            Vec::from_iter(indexes.map(|index| {
                format!("{} {}: {}", index.source, index.columns.join(" "), index.views.join(" "))
            }))
        };
    assert_eq!(indexes(), ["t k: pairs", "u k: pairs counts sums"]);
    let stats = fixture.engine.stats().unwrap();
    assert!(
        stats.indexes[1].bytes > 50_000
            && stats.views.iter().flat_map(|view| &view.stages).all(|stage| stage.bytes < 1_000)
    );
    fixture.engine.drop_view("pairs").unwrap();
    assert_eq!(indexes(), ["u k: counts sums"]);
}

#[test]
fn pairs_past_the_limit_fail_the_view_without_being_made_and_come_once_they_fit() {
    let mut limits = Limits::default();
    limits.stage_rows = 20_000;
    let stages = "{op: join, dataset: u, on: {left: k, right: k}}, {op: aggregate, aggs: {fn: count}}, {op: assert, expr: count > 0}";
    let fixture = built(
        Engine::builder().limits(limits).without_rewrite("aggregate_early"),
        &format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: [{stages}]}}"),
    );
    fixture.fill(2, |id| json!({"id": id, "k": 0})).fill_in("u", 10_000, |_| json!({"k": 0}));
    assert_eq!(fixture.rows(), "20000");
    let made = fixture.counted(
        1,
        |stage| stage.rows_out,
        |fixture| fixture.fill(10_000, |id| json!({"id": id, "k": 0})),
    );
    assert_eq!((fixture.rows(), made), ("error limit".into(), 20_000));
    assert_eq!(fixture.delete(3..10_000).rows(), "error limit");
    assert_eq!(fixture.delete(1..3).rows(), "10000");
}

#[test]
fn a_join_that_hovers_about_the_limit_is_right_whenever_it_is_within_it() {
    let mut limits = Limits::default();
    limits.stage_rows = 12;
    let join = "{op: join, dataset: t, on: {left: k, right: x}, mode: full, where: x <> id, prefix: r_}";
    let pipeline =
        Pipeline::from_yaml(&format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: {join}}}")).unwrap();
    let engines =
        [Engine::builder(), Engine::builder().limits(limits), Engine::builder().limits(limits).workers(3)];
    let engines = engines.map(|builder| builder.build().unwrap());
    engines.iter().for_each(|engine| engine.install(&pipeline).unwrap());
    let (mut rng, mut failures) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..500 {
        let changes = (0..rng.u8(1..5)).fold(Transaction::new(), |all, _| match rng.u8(..4) {
            0 => all.delete("t", rng.i64(0..7)),
            _ => all.insert("t", json!({"id": rng.i64(0..7), "k": rng.i64(0..2), "x": rng.i64(0..2)})),
        });
        let [free, limited @ ..] = engines.each_ref().map(|engine| {
            engine.commit(changes.clone()).unwrap();
            engine
                .view("main")
                .unwrap()
                .snapshot()
                .map(|snapshot| snapshot.rows)
                .map_err(|error| error.code())
        });
        let expected = free.and_then(|rows| if rows.len() > 12 { Err(Code::ViewFailed) } else { Ok(rows) });
        assert!(limited.iter().all(|rows| *rows == expected), "{limited:?} {expected:?}");
        failures += usize::from(expected.is_err());
    }
    assert!((100..400).contains(&failures), "{failures}");
}

#[test]
fn a_right_row_is_checked_even_if_it_has_no_match() {
    let fixture = linked("");
    fixture.insert_into("u", r#"{"uid": 1, "k": 1, "v": 0}"#);
    fixture
        .install("{from: t, pipe: {op: lookup, dataset: u, on: {left: id, right: k}, where: 1 / v > 0}}")
        .unwrap();
    assert_eq!(
        fixture.errors().first()[0].to_string(),
        r#"stage 1 (lookup): division by zero, in the row {"uid":1,"k":1,"v":0}"#
    );
}

#[test]
fn a_name_is_an_error_only_while_its_own_side_has_rows() {
    let fixture = join("lookup, select: v");
    assert_eq!(fixture.insert(r#"{"id": 1, "k": 1}"#).rows(), "1 1 null");
    assert_eq!(fixture.insert_into("u", r#"{"uid": 1, "k": 1}"#).rows(), "error unknown_column");
    assert_eq!(fixture.insert_into("u", r#"{"uid": 1, "k": 1, "v": 5}"#).rows(), "1 1 5");
}

#[test]
fn a_column_that_arrives_late_never_has_its_transaction_refused() {
    let fixture = join("join");
    fixture.insert(r#"{"id": 1, "k": 1}"#).insert_into("u", r#"{"uid": 1, "k": 1, "id": 2}"#);
    assert!(fixture.errors().first()[0].message.contains("`prefix`"));

    let stages = "{op: compute, as: k, expr: -late}, {op: lookup, dataset: u, on: {left: k, right: name}}";
    let fixture =
        document(&format!("{{datasets: {{u: {{columns: {{name: text}}}}}}, from: t, pipe: [{stages}]}}"));
    assert_eq!(fixture.insert(r#"{"late": 1}"#).rows(), "1 -1");
}

#[test]
fn an_error_that_is_reached_by_two_paths_counts_once() {
    let views = "
  bad: {from: t, pipe: {op: assert, expr: id > 0}}
  copy: {from: bad}
  main: {from: copy, pipe: {op: union, dataset: bad}}";
    let errors = document(&format!("views:{views}")).insert(r#"{"id": 0}"#).errors();
    assert_eq!(errors.count(), 1);
    assert_eq!(
        errors.first()[0].to_string(),
        r#"view `bad`, stage 1 (assert): `id > 0` is not true, in the row {"id":0}"#
    );
}

#[test]
fn a_view_that_is_joined_cannot_be_dropped_or_close_a_circle() {
    let fixture = document("views: {other: {from: t}, main: {from: t, pipe: {op: union, dataset: other}}}");
    assert_eq!(fixture.engine.drop_view("other").unwrap_err().code(), Code::InUse);
    let circle = fixture.install("views: {other: {from: t, pipe: {op: union, dataset: main}}}");
    assert_eq!(circle.unwrap_err().code(), Code::Cycle);
}

#[test]
fn mistakes_are_refused_by_name() {
    let refusals = [
        ("join, on: {left: day, right: name}", "`day` is date and `name` is text, so they can never match"),
        ("related, on: {left: k, right: name}, aggs: {fn: count}", "can never match"),
        ("join, on: k", "`{left, right}`"),
        ("join, on: []", "at least one pair"),
        ("join, on: {left: k, right: kk}", "did you mean `k`"),
        ("join, on: {left: k, right: k}, select: k", "`prefix`"),
        ("join, on: {left: k, right: k}, mode: anti, select: name", "takes no `select`"),
        ("lookup, on: {left: k, right: k}, mode: semi", "expected `inner` or `left`"),
        ("related, on: {left: k, right: k}", "needs `aggs`"),
    ];
    for (keys, words) in refusals {
        let datasets = "{t: {columns: {k: int, day: date}, closed: true}, u: {columns: {k: float, name: text}, closed: true}}";
        let error = refusal(&format!("{{datasets: {datasets}, from: t, pipe: {{dataset: u, op: {keys}}}}}"));
        assert!(error.message().contains(words) && error.span().is_some(), "{keys}: {error}");
    }
    assert!(
        refusal("{from: t, pipe: {op: aggregate, keys: k, maxGroups: 5}}")
            .message()
            .contains("`regime: lazy`")
    );
}

#[test]
fn relations_can_be_built_in_code() {
    let users = || Link::to("u").on("k", "k");
    let view = View::over("t")
        .union("t")
        .distinct()
        .flatten("tags", Some("at"), false)
        .assert("k > 0", "no key")
        .join(users().mode("semi"))
        .lookup(users().select(["name"]).prefix("u_").filter("name < 'z'"))
        .related(users().eager(), [Agg::count()])
        .distinct_by(["tags"])
        .lazy_aggregate(["tags", "u_name"], [Agg::of("sum", "count + at")], 10);
    let fixture = document(
        &Pipeline::builder().dataset("t", Dataset::bag()).view("main", view).build().unwrap().to_string(),
    );
    fixture.insert(r#"[{"k": 1, "tags": ["x", "y", "x"]}, {"k": 2, "tags": ["w"]}]"#);
    assert_eq!(
        fixture.insert_into("u", r#"[{"k": 1, "name": "a"}, {"k": 1, "name": "z"}]"#).rows(),
        "x a 2; y a 3"
    );
}
