//! What the stages of event time cost and refuse, and SQL's forms of them. The random tests have their answers.

use serde_json::json;
use tallyflow::build::{Bucket, Dataset, Link, View};
use tallyflow::{Code, Engine, Pipeline, StageStats, Transaction, Type};

use crate::support::{Fixture, at, document, refusal, typed};

const STREAMS: &str = "datasets:
  t: {columns: {ts: timestamp, k: int}, closed: true, keepRows: false, time: {field: ts}}
  u: {columns: {ts: timestamp, k: int}, closed: true, keepRows: false, time: {field: ts}}
  sites: {key: k, columns: {k: int, site: text}, closed: true}";

fn total(fixture: &Fixture, counter: fn(&StageStats) -> u64) -> u64 {
    fixture.engine.stats().unwrap().views[0].stages.iter().map(counter).sum()
}

fn send(fixture: &Fixture, dataset: &str, seconds: i64, k: i64) {
    fixture.insert_into(dataset, &json!({"ts": at(seconds), "k": k}).to_string());
}

/// The values that a final view has sent, with only the minutes and seconds of each time.
fn sent(fixture: &Fixture, view: &str) -> String {
    let events = Vec::from_iter(fixture.engine.view(view).unwrap().after(0).subscribe().unwrap().try_iter());
    let rows = events.iter().flat_map(|event| event.changes()).map(|change| change.row());
    let lines = rows.map(|row| Vec::from_iter(row.values().map(|value| value.to_string())).join(" "));
    Vec::from_iter(lines).join("; ").replace("2026-03-01T09:", "").replace('Z', "")
}

fn final_sql(query: &str) -> Fixture {
    let fixture = document(STREAMS);
    fixture.engine.sql(&format!("create view main with (emit = 'final') as {query}"), &[]).unwrap();
    fixture
}

#[test]
fn a_row_costs_the_same_however_many_windows_overlap() {
    let updates = |interval: &str| {
        let hop = format!("{{op: hop, field: ts, interval: {interval}, every: 1m, as: w}}");
        let pipe = format!(
            "[{hop}, {{op: aggregate, keys: w, aggs: [{{fn: sum, field: k}}, {{fn: max, field: k}}]}}]"
        );
        let fixture =
            document(&format!("{STREAMS}\nviews: {{main: {{from: t, emit: final, pipe: {pipe}}}}}"));
        (0..50).for_each(|seconds| send(&fixture, "t", seconds, seconds));
        total(&fixture, |stage| stage.accumulator_updates)
    };
    assert!(updates("2m") >= 50);
    assert_eq!(updates("2m"), updates("500m"));
}

#[test]
fn a_change_to_one_session_leaves_the_others_alone() {
    let fixture = typed("ts: timestamp", "{op: session, field: ts, gap: 5s, as: visit}");
    fixture.fill(3_000, |id| json!({"id": id, "ts": at(id / 3 * 100 + id % 3)}));
    let touched = fixture.counted(1, |stage| stage.rows_touched, |fixture| fixture.delete([1_500]));
    assert!((1..30).contains(&touched), "{touched}");
}

#[test]
fn a_band_reads_only_the_rows_within_it() {
    let join = "{op: join, dataset: u, condition: 'x between y - 1 and y + 1'}";
    let fixture = document(&format!(
        "{{datasets: {{t: {{key: id, columns: {{x: int}}}}, u: {{key: uid, columns: {{y: int}}}}}}, from: t, pipe: {join}}}"
    ));
    fixture.fill(2_000, |id| json!({"id": id, "x": id})).fill_in(
        "u",
        2_000,
        |id| json!({"uid": id, "y": id}),
    );
    for (dataset, row) in [("t", r#"{"id": -1, "x": 700}"#), ("u", r#"{"uid": -1, "y": 900}"#)] {
        let touched =
            fixture.counted(1, |stage| stage.rows_touched, |fixture| fixture.insert_into(dataset, row));
        assert!((3..20).contains(&touched), "{touched}");
    }
}

#[test]
fn an_anti_join_tells_that_nothing_followed_once_both_streams_have_passed() {
    let in_sql = "select k from t where not exists (select from u where u.k = t.k and u.ts between t.ts and t.ts + interval '10s')";
    let join = "{op: join, dataset: u, on: {left: k, right: k}, within: {left: ts, right: ts, after: 10s}, mode: anti}";
    let in_stages = format!(
        "{STREAMS}\nviews: {{main: {{from: t, emit: final, pipe: [{join}, {{op: drop, columns: ts}}]}}}}"
    );
    for fixture in [final_sql(in_sql), document(&in_stages)] {
        send(&fixture, "t", 0, 1);
        send(&fixture, "t", 0, 2);
        send(&fixture, "t", 60, 3);
        send(&fixture, "u", 10, 1);
        assert_eq!(sent(&fixture, "main"), "");
        send(&fixture, "u", 11, 2);
        assert_eq!(sent(&fixture, "main"), "2");
    }
}

#[test]
fn sql_has_windows_as_table_functions() {
    for (query, wanted) in [
        (
            "select window_start, window_end, count(*) from tumble(t, ts, interval '1m') group by 1, 2",
            "00:00 01:00 2; 01:00 02:00 1",
        ),
        ("select window_end, count(*) from tumble(t, ts, '1m', '20s') group by 1", "00:20 1; 01:20 2"),
        ("select window_end, sum(t.k) from hop(t, ts, '1m', '2m') group by 1", "01:00 3; 02:00 4; 03:00 1"),
        (
            "select k, window_start, count(*) from session(t, ts, '1m', k) group by 1, 2",
            "1 00:10 2; 2 00:30 1",
        ),
        (
            "select date_trunc('hour', last), sum(n) from (select max(ts) as last, count(*) as n from session(t, ts, '1s', k) group by k, window_start) s group by 1",
            "00:00 3",
        ),
        ("select k = 1, count(*) from session(t, ts, '40s') group by 1, window_start", "false 1; true 2"),
        (
            "select distinct on (window_start) k from tumble(t, ts, '1m') order by window_start, ts desc",
            "2; 1",
        ),
        ("select a.k, b.k from t a join t b on b.ts - a.ts between interval '1s' and interval '30s'", "1 2"),
        ("select k from t where not exists (select from sites where sites.k = t.k)", "1; 2; 1"),
        (
            "select a.k, b.k from t a left join t b on a.ts between b.ts + interval '1s' and b.ts + interval '30s'",
            "1 null; 2 1; 1 null",
        ),
        ("select k from t where k in (select k from sites)", ""),
        ("select date_trunc('minute', ts), count(*) from t group by 1", "00:00 2; 01:00 1"),
        (
            "select window_start, count(*) from tumble((select * from t where k = 1), ts, '1h') group by 1",
            "00:00 2",
        ),
    ] {
        let fixture = final_sql(query);
        for (seconds, k) in [(10, 1), (30, 2), (65, 1)] {
            send(&fixture, "t", seconds, k);
        }
        fixture.engine.commit(Transaction::new().end_streams()).unwrap();
        assert_eq!(sent(&fixture, "main"), wanted, "{query}");
    }
}

#[test]
fn sql_takes_a_match_at_arrival() {
    let fixture = document(STREAMS);
    let view = "create view main as select site, count(*) from t left join at_arrival(sites) s on s.k = t.k group by 1";
    fixture.engine.sql(view, &[]).unwrap();
    send(&fixture, "t", 0, 1);
    for site in ["north", "south"] {
        fixture.insert_into("sites", &json!({"k": 1, "site": site}).to_string());
        send(&fixture, "t", 0, 1);
    }
    assert_eq!(fixture.rows(), "north 1; south 1; null 1");
}

#[test]
fn sql_takes_a_match_at_arrival_by_columns_that_are_not_declared() {
    for stream in [
        "{time: {field: ts}}",
        "{time: {field: ts}, columns: {ts: timestamp, k: int}, closed: true, keepRows: false}",
    ] {
        let query = "select site from t left join sites on t.k = sites.k";
        let fixture =
            document(&format!("{{datasets: {{t: {stream}, sites: {{key: k}}}}, emit: final, sql: {query}}}"));
        send(&fixture, "t", 0, 1);
        for (seconds, site) in [(1, "north"), (2, "south")] {
            fixture.insert_into("sites", &json!({"k": 1, "site": site}).to_string());
            send(&fixture, "t", seconds, 1);
        }
        assert_eq!(sent(&fixture, "main"), "null; north", "{stream}");
    }
}

#[test]
fn a_row_of_an_anti_join_has_done_with_its_first_match() {
    let fixture = final_sql(
        "select k from t a where not exists (select from t b where b.ts > a.ts and b.ts < a.ts + interval '1d')",
    );
    (0..500).for_each(|seconds| send(&fixture, "t", seconds, 1));
    assert!((499..2_000).contains(&total(&fixture, |stage| stage.rows_touched)));
}

#[test]
fn an_insert_says_what_it_has_dropped() {
    let fixture = document(STREAMS);
    let answer = fixture.engine.sql("insert into t values ($1, 1), (null, 2)", &[at(0).into()]).unwrap();
    assert_eq!((answer.count, answer.dropped.untimed), (2, 1));
}

#[test]
fn mistakes_are_refused_with_their_causes() {
    let pipe = |stage: &str| format!("from: t, pipe: {stage}");
    let sql = |query: &str| format!("emit: final, sql: \"{query}\"");
    for (view, code, words) in [
        (pipe("{op: hop, field: k, interval: 2m, every: 1m, as: w}"), Code::WrongType, "needs a time"),
        (
            pipe("{op: hop, field: ts, interval: 100d, every: 1s, as: w}"),
            Code::InvalidParameter,
            "windows may overlap",
        ),
        (pipe("{op: session, field: ts, gap: 1mo, as: w}"), Code::InvalidParameter, "no months"),
        (pipe("{op: distinct, within: 1m}"), Code::MissingKey, "needs `field`"),
        (
            pipe("{op: lookup, dataset: u, on: {left: k, right: k}, select: [], at: arrival}"),
            Code::InvalidParameter,
            "has a `key`",
        ),
        (
            pipe("{op: join, dataset: u, condition: ts > 1, select: []}"),
            Code::NameClash,
            "`left.ts` or `right.ts`",
        ),
        (sql("select * from tumble(t, ts)"), Code::InvalidParameter, "write `tumble(table, time, length"),
        (sql("select * from tumble(t, k, '1m')"), Code::WrongType, "needs a time"),
        (
            sql("select * from hop(t, ts, '15m', '5m')"),
            Code::InvalidParameter,
            "the step and then the length",
        ),
        (sql("select * from hop(t, ts, 5, 10)"), Code::InvalidParameter, "must be an interval"),
        (sql("select * from t join u on t.k = u.k and u.ts > t.ts"), Code::NotFinal, "a bound each way"),
        (sql("select k, count(*) from t group by k"), Code::NotFinal, "no group would ever be complete"),
        (sql("select * from t order by k"), Code::NotFinal, "no `order by`"),
    ] {
        let error = refusal(&format!("{STREAMS}\nviews: {{main: {{{view}}}}}"));
        assert!(
            error.code() == code && error.message().contains(words) && error.span().is_some(),
            "{view}: {error}"
        );
    }
}

#[test]
fn builders_write_these_stages() {
    let stream = Dataset::bag().column("ts", Type::Timestamp).time("ts", "0s", None).advance_after("1h");
    let view = View::over("t")
        .distinct_within("ts", "5s", [])
        .join(Link::to("t").within("ts", "ts", "0s", "1m").condition("left.k < right.k").mode("semi"))
        .session("visit", "ts", "1m", ["k"])
        .hop("w", "ts", "2m", "1m")
        .bucket("shift", "ts", Bucket::interval("1h").offset("-30m"))
        .project(["k", "visit", "w", "shift"]);
    let billed = View::over("t").lookup(Link::to("sites").on("k", "k").at_arrival());
    let builder = Pipeline::builder().dataset("t", stream).dataset("sites", Dataset::keyed(["k"]));
    let fixture = Fixture { engine: Engine::builder().build_inline().unwrap() };
    fixture.engine.install(&builder.view("main", view).view("billed", billed).build().unwrap()).unwrap();
    for (seconds, k) in [(0, 1), (3, 1), (20, 2)] {
        send(&fixture, "t", seconds, k);
    }
    let rows = fixture.rows().replace("2026-03-01T", "").replace(":00Z", "");
    assert_eq!(rows, "1 09:00 08:59 08:30; 1 09:00 09:00 08:30");
}
