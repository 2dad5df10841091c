//! Each stage does no more work than it says, by counters, and gives its state back.

use serde_json::json;
use tallyflow::Engine;

use crate::support::*;

const SUMS: &str = "{op: aggregate, keys: g, aggs: [{fn: sum, field: x}, {fn: min, field: x}, {fn: count, field: x, distinct: true}]}";

#[test]
fn an_aggregate_folds_only_the_rows_that_changed() {
    let fixture = pipe(SUMS);
    fixture.fill(2_000, |id| json!({"id": id, "g": id % 2, "x": id, "note": ""}));
    let folds = |work: fn(&Fixture) -> &Fixture| fixture.counted(1, |stage| stage.accumulator_updates, work);
    assert_eq!(folds(|fixture| fixture.delete([0])), 1);
    assert_eq!(folds(|fixture| fixture.update(r#"{"id": 1, "g": 0}"#)), 2);
    assert_eq!(folds(|fixture| fixture.update(r#"{"id": 1, "note": "unread"}"#)), 0);
    assert_eq!(fixture.rows(), "0 999001 1 1000; 1 999999 3 999");
}

#[test]
fn groups_past_the_cache_are_read_from_the_arrangement() {
    let text = format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: [{SUMS}]}}");
    for (cached_groups, reads) in [(1, 1), (100, 0)] {
        let fixture = built(Engine::builder().cached_groups(cached_groups), &text);
        fixture.fill(40, |id| json!({"id": id, "g": id % 20, "x": id})).delete([39]);
        assert_eq!(fixture.counted(1, |stage| stage.arrangement_reads, |fixture| fixture.delete([0])), reads);
        assert!(fixture.rows().starts_with("0 20 20 1; 1 22 1 2;"));
    }
}

#[test]
fn the_cache_keeps_to_its_bytes_and_keeps_the_groups_that_go_on_changing() {
    let dataset = "{key: id, columns: {id: int, x: int}}";
    let text = format!(
        "{{datasets: {{t: {dataset}}}, from: t, pipe: {{op: aggregate, keys: id, aggs: {{fn: sum, field: x}}}}}}"
    );
    let [roomy, tight] =
        [usize::MAX, 200_000].map(|bytes| built(Engine::builder().cache_bytes(bytes), &text));
    let write = |fixture: &Fixture, ids: &mut dyn Iterator<Item = i64>, x: i64| {
        let rows = Vec::from_iter(ids.map(|id| json!({"id": id, "x": x})));
        fixture.insert(&json!(rows).to_string());
    };
    for fixture in [&roomy, &tight] {
        for round in 0..200 {
            write(fixture, &mut (round * 100..(round + 1) * 100).chain(-20..0), round);
        }
    }
    // Only the twenty groups are ever changed again, and they seldom leave.
    let [roomy, tight] = [roomy, tight].map(|fixture| (fixture.stage(1), fixture.rows()));
    assert!(tight.1 == roomy.1 && tight.0.arrangement_reads < 100, "{}", tight.0.arrangement_reads);
    assert!(tight.0.bytes * 3 < roomy.0.bytes, "{} and {}", tight.0.bytes, roomy.0.bytes);
}

#[test]
fn an_extreme_over_a_join_of_streams_keeps_one_value() {
    let stream = "{closed: true, keepRows: false, columns: {k: int, x: int}}";
    let stages = "{op: join, dataset: u, on: {left: k, right: k}, condition: x > u_x, prefix: u_}, {op: aggregate, aggs: {fn: max, field: x}}";
    let fixture = document(&format!("{{datasets: {{t: {stream}, u: {stream}}}, from: t, pipe: [{stages}]}}"));
    fixture.fill(2_000, |x| json!({"k": 1, "x": x})).insert_into("u", r#"{"k": 1, "x": 0}"#);
    assert_eq!(fixture.rows(), "1999");
    assert!(fixture.stage(2).bytes < 2_000, "{}", fixture.stage(2).bytes);
}

#[test]
fn a_limit_gives_out_only_the_rows_that_cross_its_edges() {
    let fixture = pipe("{op: skip, n: 100}, {op: limit, n: 100}");
    fixture.fill(1_000, |id| json!({"id": id}));
    let out = |work: fn(&Fixture) -> &Fixture| fixture.counted(2, |stage| stage.rows_out, work);
    assert_eq!(fixture.stage(2).rows_out, 100);
    assert_eq!(out(|fixture| fixture.delete([5])), 2);
    assert_eq!(out(|fixture| fixture.delete([900])), 0);
    assert_eq!(out(|fixture| fixture.delete([6]).insert(r#"{"id": 6}"#)), 4);
}

#[test]
fn statistics_follow_rows_through_fused_and_free_stages() {
    let fixture = pipe(
        "{op: filter, where: id < 6}, {op: sort, by: id}, {op: compute, as: g, expr: id % 2}, {op: aggregate, keys: g}",
    );
    fixture.fill(10, |id| json!({"id": id}));
    let counts = [1, 2, 3, 4]
        .map(|at| fixture.stage(at))
        .map(|s| (s.op, s.rows_in, s.rows_out, s.cells_evaluated, s.groups));
    assert_eq!(
        counts,
        [("filter", 10, 6, 0, 0), ("sort", 6, 6, 0, 0), ("compute", 6, 6, 6, 0), ("aggregate", 6, 2, 0, 2)]
    );
}

#[test]
fn a_transaction_reaches_only_the_views_over_its_datasets() {
    let fixture = document("views: {main: {from: other, pipe: [{op: limit, n: 1}]}, over_t: {from: t}}");
    let ticks = || ["main", "over_t"].map(|view| fixture.engine.stats().unwrap().view(view).unwrap().ticks);
    fixture.insert(r#"{"x": 1}"#);
    let [main, over_t] = ticks();
    fixture.insert(r#"{"x": 2}"#);
    assert_eq!(ticks(), [main, over_t + 1]);
    assert_eq!(fixture.shows("over_t"), "1; 2");
}

#[test]
fn state_goes_with_its_rows() {
    let sheet = "{op: sheet, formulas: [{as: y, expr: x + 1}, {as: total, reduce: sum(y)}, {as: rest, expr: total - y}]}";
    for stage in [SUMS, "{op: limit, n: 10}", sheet] {
        let fixture = pipe(stage);
        fixture.fill(3_000, |id| json!({"id": id, "g": id, "x": id})).rows();
        assert!(fixture.stage(1).bytes > 100_000);
        (0..30).for_each(|batch| _ = fixture.delete(batch * 100..batch * 100 + 100));
        assert!(fixture.stage(1).bytes < 4_000, "{stage}: {:?}", fixture.stage(1));
        assert!(fixture.engine.stats().unwrap().datasets[0].bytes < 4_000);
    }
}

#[test]
fn a_threshold_gives_its_state_back() {
    let fixture = pipe("{op: sheet, formulas: {as: mean, reduce: avg(x)}}, {op: filter, where: x > mean}");
    fixture.fill(3_000, |id| json!({"id": id, "x": id}));
    assert!(fixture.stage(2).bytes > 100_000);
    assert!(fixture.delete(0..3_000).stage(2).bytes < 4_000);
}
