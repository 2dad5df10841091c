//! Typed columns, and their budget.

use serde_json::{Map, json};
use tallyflow::{Code, Engine};

use crate::support::*;

/// A sheet with the medians of so many columns, the last of them a level above the others.
fn medians(count: usize, options: &str) -> String {
    let mut formulas = Vec::from_iter((1..count).map(|at| format!("{{as: m{at}, reduce: median(c{at})}}")));
    formulas.push("{as: m0, reduce: median(c0 - m1)}".into());
    let stages =
        format!("{{op: sheet, formulas: [{}], {options}}}, {{op: limit, n: 1}}", formulas.join(", "));
    format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: [{stages}]}}")
}

fn row(id: i64, rng: &mut fastrand::Rng) -> serde_json::Value {
    Map::from_iter(
        (0..20).map(|at| (format!("c{at}"), json!(rng.u32(..1_000)))).chain([("id".into(), json!(id))]),
    )
    .into()
}

fn fill(fixture: &Fixture, rows: i64) {
    fixture.fill(rows, |id| row(id, &mut fastrand::Rng::with_seed(id as u64)));
}

#[test]
fn only_the_reduces_that_need_a_typed_column_have_one() {
    let column_bytes = |reduces: &[&str]| {
        let formulas = Vec::from_iter(
            reduces.iter().enumerate().map(|(at, reduce)| json!({"as": format!("r{at}"), "reduce": reduce})),
        );
        let fixture = typed("c0: int, c1: int", &json!({"op": "sheet", "formulas": formulas}).to_string());
        fill(&fixture, 500);
        fixture.stage(1).column_bytes
    };
    assert_eq!(column_bytes(&["sum(c0)", "stddev(c0)", "max(c1)"]), 0);
    let one = column_bytes(&["median(c0)"]);
    assert!((500 * 8..500 * 10).contains(&one), "{one}");
    for input in ["c0", "c2", "c0 * 2", "coalesce(c2, 0)"] {
        assert_eq!(
            column_bytes(&[&format!("median({input})"), &format!("percentile({input}, 0.9)"), "sum(c1)"]),
            one
        );
    }
}

#[test]
fn twenty_medians_under_a_budget_that_fits_two_give_the_same_answers() {
    let free = document(&medians(20, ""));
    fill(&free, 400);
    // Two and a half columns, since a column that is changed takes some spare room.
    let budget = free.stage(1).column_bytes / 8;
    let folder = tempfile::tempdir().unwrap();
    let capped = built(
        Engine::builder().spill_dir(folder.path()),
        &medians(20, &format!("columnBudgetBytes: {budget}")),
    );
    fill(&capped, 400);

    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..15 {
        let (arriving, leaving) = (row(rng.i64(0..450), &mut rng).to_string(), rng.i64(0..400));
        let [free, capped] = [&free, &capped]
            .map(|fixture| (fixture.insert(&arriving).delete([leaving]).rows(), fixture.stage(1)));
        assert_eq!(free.0, capped.0);
        assert!(capped.1.column_bytes > budget / 2 && capped.1.column_bytes <= budget, "{:?}", capped.1);
        assert!(capped.1.spilled_bytes > 6 * budget, "{:?}", capped.1);
    }
    // The file has no name, so not even a kill could leave it behind.
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    let drained = capped.delete(0..450).stage(1);
    assert_eq!((drained.column_bytes, drained.spilled_bytes), (0, 0));
}

#[test]
fn a_spill_that_fails_is_an_error_that_heals_with_nothing_lost() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("not yet");
    let free = document(&medians(3, ""));
    let capped =
        built(Engine::builder().spill_dir(&folder), &medians(3, "columnBudgetBytes: 100, onError: null"));
    [&free, &capped].into_iter().for_each(|fixture| fill(fixture, 50));
    let error = capped.errors().first()[0].clone();
    assert!(error.code == Code::SpillFailed && error.message.contains("not yet"), "{error}");

    std::fs::create_dir(&folder).unwrap();
    assert_eq!(capped.delete([7]).rows(), free.delete([7]).rows());
}
