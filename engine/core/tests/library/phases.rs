//! Aggregates in two phases: ahead of a join, and on each of many workers. The results are those of one.

use serde_json::json;
use tallyflow::{Engine, Pipeline, Transaction};

use crate::support::*;

const DATASETS: &str = "datasets:
  t: {key: id, columns: {id: int, k: int, x: int, f: float}}
  u: {key: uid, columns: {uid: int, k: int, y: int}}
";

fn joined(join: &str, rest: &str) -> Fixture {
    let fixture =
        document(&format!("{DATASETS}from: t\npipe: [{{op: join, dataset: u, prefix: u_, {join}}}, {rest}]"));
    fixture.fill_in("u", 10, |uid| json!({"uid": uid, "k": uid % 2, "y": uid % 2}));
    fixture.fill(1_000, |id| json!({"id": id, "k": id % 10, "x": id, "f": 0.1}));
    fixture
}

const TO_U: &str = "on: {left: k, right: uid}";

#[test]
fn a_right_row_that_changes_moves_one_partial_and_not_each_of_its_rows() {
    let aggs = "[{fn: count}, {fn: sum, field: f}, {fn: min, field: x}, {fn: max, field: x}]";
    let fixture = joined(TO_U, &format!("{{op: aggregate, keys: u_y, aggs: {aggs}}}"));
    assert_eq!(fixture.rows(), "0 500 50.0 0 998; 1 500 50.0 1 999");
    let moved = fixture.counted(
        1,
        |stage| stage.rows_out,
        |fixture| fixture.insert_into("u", r#"{"uid": 0, "y": 1}"#),
    );
    assert_eq!((moved, fixture.rows()), (1, "0 400 40.0 2 998; 1 600 60.0 0 999".into()));
    assert_eq!((fixture.stage(2).groups, fixture.engine.stats().unwrap().indexes.len()), (2, 0));
}

#[test]
fn a_partial_counts_as_often_as_it_is_matched_on_either_side() {
    let left = joined("on: {left: k, right: k}", "{op: aggregate, aggs: [{fn: count}, {fn: sum, field: x}]}");
    assert_eq!((left.rows(), left.stage(1).rows_out), ("1000 495500".into(), 10));
    let right = joined("on: {left: id, right: k}", "{op: aggregate, keys: x, aggs: {fn: sum, field: u_uid}}");
    assert_eq!((right.rows(), right.stage(1).rows_out), ("0 20; 1 25".into(), 2));
}

#[test]
fn a_partial_does_not_overflow_where_the_whole_sum_fits_or_its_rows_have_no_match() {
    let fixture = joined(TO_U, "{op: aggregate, aggs: {fn: sum, field: x}}");
    fixture.delete(0..1_000).fill(6, |id| {
        let x = [i64::MAX, -i64::MAX, i64::MAX][id as usize / 2];
        json!({"id": id, "k": ([0, 1, 99][id as usize / 2]), "x": x})
    });
    assert_eq!(fixture.rows(), "0");
    assert_eq!(fixture.delete([2, 3]).rows(), "error overflow");
}

#[test]
fn an_input_that_can_fail_is_evaluated_only_for_rows_that_have_a_match() {
    let fixture =
        joined(TO_U, "{op: compute, as: z, expr: 0 / (k - 99)}, {op: aggregate, aggs: {fn: sum, field: z}}");
    assert_eq!(fixture.insert(r#"{"id": 0, "k": 99}"#).rows(), "0.0");
}

/// The rows of a view over `t` after each of some large transactions, in which half the rows have one key.
fn history(workers: usize, stages: &str) -> (Vec<String>, String) {
    let engine = Engine::builder().workers(workers).build().unwrap();
    engine
        .install(
            &Pipeline::from_yaml(&format!("datasets: {{t: {{key: id}}}}\nfrom: t\npipe: [{stages}]"))
                .unwrap(),
        )
        .unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut history = Vec::new();
    for round in 0..5 {
        let mut transaction = Transaction::new();
        for id in 0..1_500 {
            // The hot key has two forms, of which the one that is shown comes and goes.
            let hot = if round % 2 == 0 && rng.bool() { raw("1") } else { raw("1.0") };
            let k = if rng.bool() { hot } else { raw(&rng.i64(2..50).to_string()) };
            let x = [json!(rng.i64(-9..9)), json!(rng.f64() * 1e9), json!(null)][rng.usize(..3)].clone();
            transaction = match round == 4 || rng.u32(..5) == 0 {
                true => transaction.delete("t", id),
                false => transaction.insert("t", raw(&format!(r#"{{"id": {id}, "k": {k}, "x": {x}}}"#))),
            };
        }
        engine.commit(transaction).unwrap();
        history.push(format!("{:?}", engine.view("main").unwrap().snapshot().unwrap().rows));
    }
    (history, engine.explain("main").unwrap())
}

#[test]
fn many_workers_fold_hot_keys_totals_and_a_sheets_totals_where_the_rows_are() {
    let moments = "{fn: count}, {fn: sum, field: x}, {fn: stddev, field: x}";
    for (stages, first_phase) in [
        (format!("{{op: aggregate, keys: k, aggs: [{moments}]}}"), "summed up first"),
        (format!("{{op: aggregate, aggs: [{moments}]}}"), "summed up first"),
        (
            format!("{{op: aggregate, aggs: [{moments}, {{fn: min, field: x}}, {{fn: max, field: x}}]}}"),
            "on each worker",
        ),
        (
            "{op: sheet, formulas: {as: mean, reduce: avg(x)}}, {op: filter, where: id < 9}".into(),
            "summed up first",
        ),
        (
            "{op: sheet, formulas: {as: most, reduce: max(x)}}, {op: filter, where: id < 9}".into(),
            "on each worker",
        ),
    ] {
        let [(one, _), (three, plan)] = [1, 3].map(|workers| history(workers, &stages));
        assert_eq!(three, one, "{stages}");
        assert!(plan.contains(first_phase), "{plan}");
    }
}
