//! Datasets that keep no rows, and watermarks.

use serde_json::json;
use tallyflow::build::{Agg, Bucket, Dataset, View};
use tallyflow::{Code, Pipeline, Transaction, Type};

use crate::support::{Fixture, at, document, refusal};

const STREAM: &str = "t: {columns: {g: int, x: int}, closed: true, keepRows: false}";

fn over_stream(view: &str) -> Fixture {
    document(&format!("{{datasets: {{{STREAM}}}, from: t, {view}}}"))
}

#[test]
fn state_over_a_stream_does_not_grow_with_its_rows() {
    for pipe in [
        "{op: aggregate, keys: g, regime: lazy, aggs: [{fn: sum, field: x}, {fn: max, field: x}, {fn: first, field: x}, {fn: last, field: x}]}",
        "[{op: sort, by: {field: x, dir: desc}}, {op: limit, n: 3}]",
        "[{op: sheet, formulas: {as: y, expr: x + 1}}, {op: distinct, by: g}]",
    ] {
        let fixture = over_stream(&format!("pipe: {pipe}"));
        let bytes_after = |rows| {
            let stats = fixture.fill(rows, |x| json!({"g": x % 5, "x": x})).engine.stats().unwrap();
            assert_eq!((stats.datasets[0].rows, stats.datasets[0].bytes, stats.indexes.len()), (0, 0, 0));
            stats.views[0].bytes + stats.views[0].stages.iter().map(|stage| stage.bytes).sum::<u64>()
        };
        let (few, many) = (bytes_after(1_000), bytes_after(10_000));
        assert!(many <= few + few / 4, "{pipe}: {few} and then {many}");
    }
}

#[test]
fn errors_that_can_never_go_are_counted_and_not_kept() {
    let fixture = over_stream(
        "onError: skip, pipe: [{op: filter, where: 1 / g > 0}, {op: aggregate, aggs: {fn: count}}]",
    );
    let fail = || _ = fixture.fill(2_000, |x| json!({"g": 0, "x": x}));
    fail();
    assert!(allocation_counter::measure(fail).bytes_current < 10_000);
    let errors = fixture.main().snapshot().unwrap().errors;
    assert_eq!((errors.count(), errors.first().len()), (4_000, 100));
    assert_eq!(errors.first()[99].row.as_ref().unwrap().to_string(), r#"{"g":0,"x":99}"#);
}

#[test]
fn view_cannot_be_built_after_the_first_row_but_can_be_named_again_and_built_upon() {
    let document = format!("{{datasets: {{{STREAM}}}, from: t, pipe: {{op: aggregate, keys: g}}}}");
    let fixture = crate::support::document(&document);
    fixture.insert(r#"{"g": 1}"#);
    for view in ["main", "other"] {
        let error = fixture.install(&format!("views: {{{view}: {{from: t}}}}")).unwrap_err();
        assert!(error.code() == Code::InUse && error.message().contains("keepRows: false"), "{error}");
    }
    fixture
        .install(&format!("datasets:\n  {STREAM}\npipe:\n  op: 'aggregate'\n  keys: \"g\"\nfrom: t"))
        .unwrap();
    fixture.install("views: {above: {from: main}}").unwrap();
    assert_eq!(fixture.insert(r#"{"g": 2}"#).shows("above"), "1; 2");
    assert_eq!(fixture.install("datasets: {t: {}}").unwrap_err().code(), Code::InUse);
}

#[test]
fn declarations_that_cannot_work_are_refused() {
    for (dataset, words) in [
        ("keepRows: false", "needs `closed: true`"),
        ("keepRows: false, closed: true, expire: {field: ts, after: 1h}", "takes no `expire`"),
        ("key: id, time: {field: ts}", "takes no `key`"),
        ("columns: {ts: int}, time: {field: ts}", "unit: ms"),
        ("closed: true, columns: {ts: date}, expire: {field: tz, after: 1h}", "did you mean `ts`"),
        ("expire: {field: ts, after: 1mo}", "`after`: expected a fixed duration"),
        ("time: {field: ts, lateness: -5s}", "`lateness`: expected a duration from zero up"),
        ("expire: {field: ts}", "needs `after`"),
    ] {
        let error = refusal(&format!("datasets: {{t: {{{dataset}}}}}"));
        assert!(error.message().contains(words), "{error}");
    }
}

#[test]
fn watermark_moves_only_at_the_end_of_a_transaction() {
    let fixture = document(
        "{datasets: {t: {time: {field: ts, lateness: 5s, maxAhead: 1m}}}, from: t, pipe: {op: project, select: x}}",
    );
    let rows = |times: &[i64]| {
        json!(Vec::from_iter(times.iter().map(|x| json!({"ts": at(*x), "x": x})))).to_string()
    };
    fixture.insert(&rows(&[100, 50])).insert(&rows(&[160, 95, 94])).insert(r#"{"x": 7}"#);
    fixture.insert(r#"{"ts": "2999-01-01", "x": 8}"#);
    assert_eq!(fixture.rows(), "100; 50; 160; 95");
    let stats = &fixture.engine.stats().unwrap().datasets[0];
    assert_eq!(
        (stats.watermark, stats.dropped_late, stats.dropped_untimed, stats.dropped_ahead),
        (Some(at(155)), 1, 1, 1)
    );
}

#[test]
fn advance_takes_a_time_as_its_column_does_and_never_goes_back() {
    let fixture =
        document("datasets: {t: {columns: {ts: {type: timestamp, unit: s}}, time: {field: ts}}, u: {}}");
    let advance = |dataset: &str, rest: &str| {
        fixture
            .engine
            .commit(Transaction::from_json(&format!(r#"{{"op": "advance", "dataset": "{dataset}"{rest}}}"#))?)
    };
    advance("t", r#", "to": 1772355660"#).unwrap();
    advance("t", r#", "to": "2026-01-01""#).unwrap();
    assert_eq!(fixture.engine.stats().unwrap().datasets[0].watermark, Some(at(60)));
    for (dataset, rest, words) in [
        ("u", r#", "to": "2026-01-01""#, "has no `time`"),
        ("t", r#", "to": "soon""#, "does not fit the type timestamp"),
        ("t", r#", "to": {"ts": 1}"#, "needs one time"),
        ("t", "", "needs a time as its `to`"),
    ] {
        let error = advance(dataset, rest).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
}

#[test]
fn streams_can_be_built_in_code() {
    let payments =
        Dataset::bag().column("ts", Type::Timestamp).closed().without_rows().time("ts", "5s", Some("1d"));
    let totals = View::over("t")
        .emit_final()
        .skip_errors()
        .bucket("minute", "ts", Bucket::interval("1m"))
        .aggregate(["minute"], [Agg::count()]);
    let builder =
        Pipeline::builder().dataset("t", payments).dataset("u", Dataset::bag().expire("ts", "1h", None));
    let fixture = document(&builder.view("main", totals).build().unwrap().to_string());
    let events = fixture.main().subscribe().unwrap();
    fixture.insert(&json!([{"ts": at(0)}, {"ts": at(65)}]).to_string());
    assert_eq!(
        events.try_iter().last().unwrap().changes()[0].row().to_string(),
        r#"{"minute":"2026-03-01T09:00:00Z","count":1}"#
    );
}

#[test]
fn view_that_starts_anew_is_warned_of() {
    let (warn, warnings) = std::sync::mpsc::channel();
    let builder =
        tallyflow::Engine::builder().on_warning(move |warning| warn.send(warning.to_string()).unwrap());
    let fixture = crate::support::built(builder, &format!("datasets: {{{STREAM}}}"));
    for (stages, is_anew) in [
        ("{op: aggregate, keys: g}", false),
        ("[{op: aggregate, keys: g}, {op: limit, n: 1}]", false),
        ("{op: aggregate, keys: x}", true),
    ] {
        fixture.insert(r#"{"g": 1}"#).install(&format!("{{from: t, start: now, pipe: {stages}}}")).unwrap();
        assert_eq!(
            warnings.try_recv().is_ok_and(|warning| warning.contains("starts anew")),
            is_anew,
            "{stages}"
        );
    }
}
