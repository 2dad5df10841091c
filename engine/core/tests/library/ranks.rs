//! Ranks and running totals cost the rows that are seen, and are the same as if they were stored.

use serde_json::json;
use tallyflow::{Engine, Subscription};

use crate::support::*;

const RANK: &str = "{op: window, fn: rank, orderBy: at, as: r}";
const RUNNING: &str = "{op: window, fn: running_sum, field: x, orderBy: at, as: s}";
const FRONT: &str = r#"{"id": 1000000, "at": -1, "x": 5}"#;

fn filled(rows: i64, stages: &str) -> Fixture {
    let fixture = typed("id: int, at: int, x: int", stages);
    fixture.fill(rows, |id| json!({"id": id, "at": id, "x": 1}));
    fixture
}

fn page(fixture: &Fixture, limit: usize) -> Subscription {
    let page = fixture.main().limit(limit).subscribe().unwrap();
    assert_eq!(page.try_iter().count(), 1);
    page
}

fn changes(subscription: &Subscription) -> usize {
    subscription.try_iter().map(|event| event.changes().len()).sum()
}

fn touched(fixture: &Fixture, row: &str) -> u64 {
    fixture.counted(1, |stage| stage.rows_touched, |fixture| fixture.insert(row))
}

fn is_deferred(fixture: &Fixture) -> bool {
    fixture.engine.explain("main").unwrap().contains("deferred: ")
}

#[test]
fn an_insert_at_the_front_evaluates_only_the_page_that_is_watched() {
    for (function, parts) in [
        ("row_number", 1),
        ("rank", 1),
        ("running_sum, field: x", 1),
        ("running_avg, field: x", 1),
        ("share, field: x, cumulative: true", 2),
        ("percent_rank", 2),
        ("cume_dist", 2),
    ] {
        let fixture = filled(3_000, &format!("{{op: window, fn: {function}, orderBy: at, as: w}}"));
        assert_eq!(touched(&fixture, r#"{"id": 999999, "at": 0, "x": 2}"#), 0, "{function}");
        let page = page(&fixture, 50);
        assert_eq!(touched(&fixture, FRONT), 50 * parts, "{function}");
        assert_eq!(changes(&page), 50, "{function}");
    }
}

#[test]
fn a_running_total_reads_few_rows_for_each_cell_however_many_there_are() {
    let [few, many] = [2_000, 20_000].map(|rows| {
        let fixture = filled(rows, RUNNING);
        let _page = fixture.main().offset(rows as usize / 2).limit(50).subscribe().unwrap();
        fixture.counted(1, |stage| stage.accumulator_updates, |fixture| fixture.insert(FRONT))
    });
    assert!(few < 500 && many < 2 * few, "{few} and {many}");
}

#[test]
fn a_change_behind_a_page_or_in_another_partition_evaluates_none_of_it() {
    let fixture = filled(1_000, "{op: window, fn: rank, orderBy: at, partitionBy: x, as: r}");
    let page = page(&fixture, 50);
    assert_eq!(touched(&fixture, r#"{"id": 5000, "at": 500, "x": 1}"#), 0);
    assert_eq!(touched(&fixture, FRONT), 0);
    assert_eq!(touched(&fixture, r#"{"id": 5001, "at": 39, "x": 1}"#), 10);
    assert_eq!(changes(&page), 10);
}

#[test]
fn ranks_stay_deferred_through_a_sort_by_them_a_filter_a_lookup_and_a_limit() {
    let lookup = "{op: lookup, dataset: t, on: {left: x, right: id}, select: at, prefix: of_}";
    let stages = format!(
        "{RANK}, {RUNNING}, {{op: sort, by: r}}, {{op: filter, where: x < 9}}, {lookup}, {{op: limit, n: 2}}"
    );
    let fixture = filled(3_000, &stages);
    let whole = fixture.main().subscribe().unwrap();
    assert!(touched(&fixture, FRONT) <= 2);
    assert_eq!((fixture.rows(), changes(&whole)), ("1000000 -1 5 1 5 5; 0 0 1 2 6 1".into(), 2 + 3));
}

#[test]
fn a_subscriber_to_one_row_follows_its_rank() {
    let fixture = filled(3_000, RANK);
    let mine = fixture.main().matching("id", 2_000).subscribe().unwrap();
    assert_eq!(touched(&fixture, FRONT), 1);
    assert_eq!(mine.try_iter().last().unwrap().changes()[0].row().get("r"), Some(2_002.into()));
}

#[test]
fn they_are_stored_for_a_whole_subscriber_a_match_or_another_view_and_a_page_hears_nothing_of_that() {
    let readers: [fn(&Fixture) -> Option<Subscription>; 3] = [
        |fixture| Some(fixture.main().subscribe().unwrap()),
        |fixture| {
            assert_eq!(fixture.main().matching("r", 7).snapshot().unwrap().rows.len(), 1);
            None
        },
        |fixture| {
            fixture.install("views: {second: {from: main, pipe: {op: filter, where: r = 2}}}").unwrap();
            assert_eq!(fixture.shows("second"), "1 1 1 2");
            None
        },
    ];
    for read in readers {
        let fixture = filled(200, RANK);
        let page = page(&fixture, 5);
        assert!(is_deferred(&fixture));
        let _subscription = read(&fixture);
        assert!(!is_deferred(&fixture));
        assert_eq!(page.try_iter().count(), 0);
        assert_eq!((touched(&fixture, FRONT), changes(&page)), (201, 5));
    }
}

#[test]
fn a_view_over_a_stream_stores_them_since_it_cannot_be_built_again() {
    let stream = "{columns: {at: int}, closed: true, keepRows: false}";
    let fixture = document(&format!("{{datasets: {{t: {stream}}}, from: t, pipe: {RANK}}}"));
    fixture.insert(r#"[{"at": 5}, {"at": 3}]"#);
    assert_eq!(changes(&fixture.main().subscribe().unwrap()), 2);
}

#[test]
fn a_sum_that_overflows_where_nobody_looks_fails_the_view_with_the_same_errors() {
    let text = format!(
        "{{datasets: {{t: {{key: id, columns: {{id: int, at: int, x: int}}}}}}, from: t, pipe: [{RANK}, {RUNNING}]}}"
    );
    let [stored, deferred] =
        [Engine::builder().without_rewrite("defer_ranks"), Engine::builder()].map(|builder| {
            let fixture = built(builder, &text);
            fixture.fill(300, |id| json!({"id": id, "at": id, "x": 1}));
            let _page = page(&fixture, 5);
            let mut seen = Vec::new();
            for (id, x) in [(100, i64::MAX - 250), (200, -9), (0, 100), (280, i64::MIN), (100, 1), (280, 1)] {
                fixture.insert(&json!({"id": id, "at": id, "x": x}).to_string());
                seen.push(match fixture.main().limit(1).snapshot() {
                    Ok(_) => (0, String::new()),
                    Err(error) => {
                        (error.view_errors().unwrap().count(), format!("{:?}", error.view_errors()))
                    }
                });
            }
            seen
        });
    assert_eq!(deferred, stored);
    assert!(
        deferred.iter().map(|(count, _)| *count).eq([49, 39, 148, 128, 0, 0]),
        "{:?}",
        deferred.iter().map(|(count, _)| *count).collect::<Vec<_>>()
    );
}

#[test]
fn an_error_in_a_later_stage_shows_its_rows_rank_as_that_moves() {
    let fixture = filled(
        100,
        &format!("{RANK}, {{op: compute, as: y, expr: 1 / (id - 60)}}, {{op: project, select: y}}"),
    );
    let shown = || fixture.errors().first()[0].row.as_ref().unwrap().get("r").unwrap();
    assert_eq!(shown(), 61.into());
    assert!(touched(&fixture, FRONT) < 10);
    assert_eq!(shown(), 62.into());
}

#[test]
fn a_sum_that_could_overflow_is_evaluated_only_as_far_as_a_change_reaches() {
    let fixture = typed("id: int, at: int, x: int", RUNNING);
    fixture.fill(3_000, |id| json!({"id": id, "at": id * 2, "x": (1_i64 << 53) * (1 - id % 2 * 2)}));
    assert!(is_deferred(&fixture));
    assert_eq!(touched(&fixture, r#"{"id": 1000000, "at": -1, "x": null}"#), 1);
    assert_eq!(touched(&fixture, &json!({"id": 0, "at": 3, "x": 1_i64 << 53}).to_string()), 2);
}
