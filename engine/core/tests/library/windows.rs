//! Windows: what the random tests leave out, which is times, refusals, events and a host's own functions.

use fastrand::Rng;
use serde_json::json;
use tallyflow::build::{Bucket, Dataset, View, Window, asc, desc};
use tallyflow::{Code, Date, Engine, Pipeline, Transaction, Type, Value};

use crate::support::*;

/// A view of just the window's value.
fn only(columns: &str, keys: &str) -> Fixture {
    typed(columns, &format!("{{op: window, as: w, {keys}}}, {{op: project, select: w}}"))
}

#[test]
fn a_sliding_average_forgets_a_large_value() {
    let fixture = only("x: float", "fn: moving_avg, field: x, orderBy: id, frame: {preceding: 1}");
    fixture.insert(r#"[{"id": 1, "x": 18014398509481984}, {"id": 2, "x": 1}, {"id": 3, "x": 1}]"#);
    assert!(fixture.rows().ends_with("; 1.0"));
}

#[test]
fn equal_rows_of_a_bag_have_one_first() {
    let stages =
        "{op: window, fn: row_number, as: n, partitionBy: k, orderBy: k}, {op: filter, where: n = 1}";
    assert_eq!(
        document(&format!("{{from: t, pipe: [{stages}]}}")).insert(r#"[{"k": 7}, {"k": 7}]"#).rows(),
        "7 1"
    );
}

#[test]
fn lag_follows_inserts_at_both_edges() {
    let lag =
        |offset| format!("{{op: window, fn: lag, field: id, offset: {offset}, as: by{offset}, orderBy: id}}");
    let fixture = pipe(&format!("{}, {}", lag(0), lag(1)));
    fixture.insert(r#"{"id": 5}"#).insert(r#"{"id": 1}"#).insert(r#"{"id": 9}"#);
    assert_eq!(fixture.rows(), "1 1 null; 5 5 1; 9 9 5");
}

#[test]
fn every_top_k_refills() {
    let rank = |function| {
        format!("{{op: window, fn: {function}, as: n, orderBy: id}}, {{op: filter, where: n = 1}}")
    };
    for stages in [rank("rank"), rank("row_number"), "{op: topPerGroup, n: 1, by: id}".into()] {
        let fixture = pipe(&format!("{stages}, {{op: project, select: id}}"));
        fixture.fill(4, |at| json!({"id": at + 1})).delete([2]).insert(r#"{"id": 5}"#).delete([1]);
        assert_eq!(fixture.insert(r#"{"id": 6}"#).delete([3]).rows(), "4");
    }
}

#[test]
fn a_row_that_changes_partition_is_one_edit() {
    let stages = [
        "{op: window, fn: row_number, as: n, partitionBy: g, orderBy: id}",
        "{op: topPerGroup, n: 1, partitionBy: g, by: id}",
    ];
    for (stage, workers) in stages.into_iter().flat_map(|stage| [(stage, 1), (stage, 3)]) {
        let engine = Engine::builder().workers(workers).build().unwrap();
        engine
            .install(
                &Pipeline::from_yaml(&format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: [{stage}]}}"))
                    .unwrap(),
            )
            .unwrap();
        engine.commit(Transaction::new().insert("t", json!({"id": 1, "g": 0}))).unwrap();
        let events = engine.subscribe("main").unwrap();
        (1..9).for_each(|g| {
            _ = engine.commit(Transaction::new().update("t", json!({"id": 1, "g": g}))).unwrap()
        });
        let edits = drain(&events)
            .into_iter()
            .filter(|event| event.matches(r#""op":"#).count() == 1 && event.contains("edit"));
        assert_eq!(edits.count(), 8, "{stage} on {workers}");
    }
}

#[test]
fn a_range_is_measured_exactly_whatever_the_type() {
    let fixture = only("", "fn: count, orderBy: k, frame: {mode: range, preceding: 0.1}");
    let keys = ["0.7", "0.8", "1e-300", "0.1", "-0.1", "9223372036854775807", "1e300", "null"];
    (0..).zip(keys).for_each(|(id, key)| _ = fixture.insert(&format!(r#"{{"id": {id}, "k": {key}}}"#)));
    assert_eq!(fixture.rows(), "1; 2; 1; 2; 1; 1; 1; 1");
    assert_eq!(fixture.insert(r#"{"id": 9, "k": "seven"}"#).rows(), "error wrong_type");
}

#[test]
fn a_range_reads_text_as_a_time_and_orders_by_that() {
    let fixture = only("", "fn: list, field: id, orderBy: at, frame: {mode: range, preceding: 1h}");
    fixture.insert(r#"[{"id": 1, "at": "2026-03-01T12:00:00+03:00"}, {"id": 2, "at": "2026-03-01T10:00:00Z"}, {"id": 3, "at": "2026-03-01T10:00:01Z"}]"#);
    assert_eq!(fixture.rows(), "[1]; [1,2]; [2,3]");
    assert_eq!(fixture.insert(r#"{"id": 4, "at": "noon"}"#).rows(), "error wrong_type");
}

#[test]
fn a_period_compares_with_the_last_row_exactly_that_much_earlier() {
    let mut rng = Rng::with_seed(1);
    for (period, direction) in [("1mo", "asc"), ("1mo", "desc"), ("2d", "asc")] {
        let keys =
            format!("fn: delta, field: x, periods: {period}, orderBy: {{field: day, dir: {direction}}}");
        let fixture = typed(
            "day: date, x: int",
            &format!(
                "{{op: window, as: w, {keys}}}, {{op: compute, as: then, expr: \"cast(day - interval '{period}' as date)\"}}"
            ),
        );
        for _ in 0..200 {
            // The ends of January, February and March 2026.
            let day = Date::from_days(20_480 + [0, 28, 59][rng.usize(..3)] + rng.i32(0..5)).unwrap();
            fixture.insert(
                &json!({"id": rng.i64(0..20), "day": day.to_string(), "x": rng.i64(0..99)}).to_string(),
            );
            fixture.delete(rng.bool().then(|| rng.i64(0..20)));
            let rows: Vec<(String, i64, i64, Option<i64>, String)> =
                fixture.engine.view("main").unwrap().read().unwrap();
            for (_, x, _, delta, then) in &rows {
                assert_eq!(*delta, rows.iter().rfind(|row| row.0 == *then).map(|row| x - row.1));
            }
        }
    }
}

#[test]
fn a_period_can_be_counted_on_a_zone_s_clock() {
    let month = "{op: timeBucket, field: at, as: month, interval: 1mo, tz: Europe/Berlin}";
    let rise = "{op: window, fn: delta, field: id, as: w, orderBy: month, periods: 1mo, tz: Europe/Berlin}";
    let fixture = typed("at: timestamp", &format!("{month}, {rise}, {{op: project, select: w}}"));
    assert_eq!(
        fixture.fill(4, |id| json!({"id": id, "at": format!("2026-0{}-15", id + 1)})).rows(),
        "null; 1; 1; 1"
    );
}

#[test]
fn an_error_s_row_leaves_out_a_rank_that_is_yet_to_be_worked_out() {
    let windows = "{op: window, fn: rank, as: place, orderBy: id}, {op: window, fn: running_sum, field: x, as: w, orderBy: id}";
    let fixture = pipe(&format!("{windows}, {{op: filter, where: place = 1}}"));
    assert_eq!(
        fixture.insert(r#"{"id": 1, "x": "a"}"#).errors().first()[0].row.as_ref().unwrap().to_string(),
        r#"{"id":1,"x":"a"}"#
    );
}

#[test]
fn an_overflow_names_its_row_and_heals() {
    let fixture = typed("id: int, x: int", "{op: window, fn: running_sum, field: x, as: total, orderBy: id}");
    fixture.insert(r#"[{"id": 1, "x": 9223372036854775807}, {"id": 3, "x": 1}, {"id": 4, "x": -1}]"#);
    let error = r#"stage 1 (window), `total`: overflow: the result does not fit a 64-bit int, in the row {"id":3,"x":1}"#;
    assert_eq!(Vec::from_iter(fixture.errors().first().iter().map(ToString::to_string)), [error]);
    assert!(fixture.insert(r#"{"id": 2, "x": -1}"#).rows().ends_with("4 -1 9223372036854775806"));
}

#[test]
fn a_default_takes_the_type_of_its_column() {
    let fixture = only("x: decimal(2)", "fn: lag, field: x, default: 0, orderBy: id");
    assert_eq!(fixture.insert(r#"{"id": 1, "x": 5}"#).rows(), "0.00");
    assert_eq!(fixture.engine.view("main").unwrap().snapshot().unwrap().columns[0].ty, Type::Decimal(2));
}

#[test]
fn mistakes_are_refused_by_name() {
    let refusals = [
        ("fn: rnak, orderBy: x", "did you mean `rank`"),
        ("fn: ntil, n: 4, orderBy: x", "did you mean `ntile`"),
        ("fn: rank, field: x, orderBy: x", "`rank` takes no `field`"),
        ("fn: lag, orderBy: x", "`lag` needs `field`"),
        ("fn: lag, field: '*', orderBy: x", "`lag` needs a column"),
        ("fn: lag, field: x, offset: -1, orderBy: x", "`offset`: expected a whole number, 0 or more"),
        ("fn: lag, field: y, orderBy: x", "unknown column `y`"),
        ("fn: ntile, n: 0, orderBy: x", "`n`: expected a whole number, 1 or more"),
        ("fn: nth_value, field: x, orderBy: x", "`nth_value` needs `n`"),
        ("fn: first_value, field: x", "`first_value` needs `orderBy`"),
        ("fn: sum", "`sum` needs a column"),
        ("fn: sum, field: x, alpha: 1", "`sum` takes no `alpha`"),
        ("fn: percentile, field: x, args: 2", "a number from 0 to 1"),
        ("fn: delta, field: x, tz: UTC, orderBy: day", "takes no `tz`"),
        ("fn: lift, field: x", "`lift` needs `base`"),
        ("fn: ewma, field: x, alpha: 0, orderBy: x", "`alpha`: expected a number above 0"),
        ("fn: delta, field: x, periods: 1mo, orderBy: [day, x]", "measures one sort key"),
        ("fn: delta, field: x, periods: 1mo, orderBy: x", "`x` is measured by a duration"),
        ("fn: delta, field: x, periods: 1mo2d, orderBy: day", "`periods`: expected"),
        ("fn: sum, field: x, orderBy: day, frame: {mode: range, preceding: 1}", "a time needs a duration"),
        ("fn: sum, field: x, orderBy: day, frame: {mode: range, preceding: 1mo}", "`preceding`: expected"),
        ("fn: sum, field: x, orderBy: day, frame: {mode: range, preceding: 1d, following: 1}", "not both"),
        ("fn: sum, field: x, orderBy: day, frame: {preceding: 1d}", "give `mode: range`"),
        (
            "fn: distributed_lag, field: x, orderBy: x, kernel: geometric, decay: 0.5, shape: 1, maxLag: 1",
            "takes no `shape`",
        ),
        (
            "fn: distributed_lag, field: x, orderBy: x, kernel: weibull_pdf, shape: 9, scale: 0.001, maxLag: 1",
            "add up to 0",
        ),
    ];
    for (keys, words) in refusals {
        let datasets = "{t: {columns: {x: int, day: date}, closed: true}}";
        let error =
            refusal(&format!("{{datasets: {datasets}, from: t, pipe: [{{op: window, as: w, {keys}}}]}}"));
        assert!(error.message().contains(words) && error.span().is_some(), "{keys}: {error}");
    }
}

#[test]
fn a_registered_function_sees_its_frame_and_fails_only_its_view() {
    let builder = Engine::builder().window_function("above", |frame, row| {
        assert!(frame[row] != Value::Int(13), "unlucky");
        Ok(frame.iter().filter(|other| **other < frame[row]).count() as i64)
    });
    let window = |frame| {
        format!(
            "{{from: t, pipe: [{{op: window, fn: above, field: x, as: w, orderBy: id, frame: {frame}}}, {{op: project, select: w}}]}}"
        )
    };
    let views = format!("{{main: {}, whole: {}}}", window("{preceding: 1, following: 1}"), window("null"));
    let fixture = built(builder.clone(), &format!("{{datasets: {{t: {{key: id}}}}, views: {views}}}"));
    fixture.fill(5, |id| json!({"id": id, "x": id})).update(r#"{"id": 2, "x": 9}"#);
    assert_eq!([fixture.rows(), fixture.shows("whole")], ["0; 1; 2; 0; 1", "0; 1; 4; 2; 3"]);
    assert_eq!(
        fixture.counted(1, |stage| stage.rows_touched, |fixture| fixture.update(r#"{"id": 2, "x": 13}"#)),
        3
    );
    assert_eq!(fixture.errors().first()[0].message, "`above` failed: it panicked: unlucky");
    assert_eq!(fixture.delete([2]).rows(), "0; 1; 1; 1");

    assert!(fixture.engine.capabilities().unwrap().window_functions.contains(&"above".into()));
    assert!(
        fixture
            .install("{from: t, pipe: {op: filter, where: above(x)}}")
            .unwrap_err()
            .message()
            .contains("`window` stage")
    );
    assert_eq!(refusal(&window("null")).code(), Code::UnknownFunction);
    for name in ["rank", "ABOVE", "sum"] {
        assert_eq!(
            builder.clone().window_function(name, |_, _| Ok(0)).build().unwrap_err().code(),
            Code::NameClash
        );
    }
}

#[test]
fn what_is_switched_off_is_refused_and_not_listed() {
    let builder = Engine::builder().without_stage("sort").without_function("lag").without_function("median");
    let fixture = built(builder.without_function("ABS"), "{from: t}");
    let stages = [
        "{op: sort, by: x}",
        "{op: window, fn: lag, field: x, as: w, orderBy: x}",
        "{op: window, fn: median, field: x, as: w}",
        "{op: aggregate, aggs: {fn: median, field: x}}",
        "{op: sheet, formulas: {as: m, reduce: median(x)}}",
        "{op: compute, as: y, expr: abs(x)}",
    ];
    for stage in stages {
        assert_eq!(
            fixture.install(&format!("{{from: t, pipe: {stage}}}")).unwrap_err().code(),
            Code::Unavailable,
            "{stage}"
        );
    }
    let has = fixture.engine.capabilities().unwrap();
    assert!(has.unavailable == ["sort"] && has.aggregates.iter().all(|aggregate| aggregate.name != "median"));
    assert!(!has.functions.contains(&"abs".into()) && !has.window_functions.contains(&"lag".into()));
    assert_eq!(Engine::builder().without_stage("srot").build().unwrap_err().code(), Code::UnknownOp);
    assert_eq!(Engine::builder().without_function("asb").build().unwrap_err().code(), Code::UnknownFunction);
}

#[test]
fn windows_and_buckets_can_be_built_in_code() {
    let view = View::over("t")
        .bucket("day", "at", Bucket::interval("1d").zone("Asia/Tokyo"))
        .bucket("weekday", "at", Bucket::day_of_week())
        .bucket("size", "x", Bucket::ranges([("small", None, Some(5)), ("large", Some(5), None)]))
        .window("recent", Window::of("sum", "x").order_by([asc("at")]).range("1d", 0))
        .window("smooth", Window::of("ewma", "x").order_by([asc("at")]).with("alpha", 0.5))
        .top_per_group(1, [], [desc("tier")])
        .drop(["tier", "at", "x"]);
    let dataset = Dataset::bag().ordered_column("tier", ["low", "high"]).column("at", Type::Timestamp);
    let fixture =
        document(&Pipeline::builder().dataset("t", dataset).view("main", view).build().unwrap().to_string());
    fixture.insert(r#"[{"tier": "low", "at": "2026-03-01", "x": 2}, {"tier": "high", "at": "2026-03-01T16:00Z", "x": 8}]"#);
    assert_eq!(fixture.rows(), "2026-03-01T15:00:00Z Sunday large 10 5.0");
}

#[test]
fn frames_count_groups_lie_to_one_side_and_leave_rows_out() {
    for (keys, wanted) in [
        ("frame: {mode: groups, preceding: 1}", "3; 3; 7; 28; 28"),
        ("frame: {preceding: 2, to: {preceding: 1}}", "null; 1; 3; 6; 12"),
        ("frame: {from: {following: 1}, following: unbounded}", "30; 28; 24; 16; null"),
        ("frame: {mode: range, preceding: 1, exclude: row}", "2; 1; 3; 16; 8"),
        ("frame: {following: unbounded, exclude: group}", "28; 28; 27; 7; 7"),
        ("frame: {following: unbounded, exclude: ties}", "29; 30; 31; 15; 23"),
        ("frame: {preceding: 1}, where: x <> 4", "1; 3; 2; 8; 24"),
    ] {
        let fixture = only("k: int, x: int", &format!("fn: sum, field: x, orderBy: k, {keys}"));
        fixture.fill(5, |id| json!({"id": id, "k": ([1, 1, 2, 5, 5][id as usize]), "x": 1 << id}));
        assert_eq!(fixture.rows(), wanted, "{keys}");
    }
}

#[test]
fn nulls_come_first_where_a_key_says_so() {
    let rows = r#"[{"id": 1, "x": 2}, {"id": 2}, {"id": 3, "x": 5}]"#;
    assert_eq!(only("x: int", "fn: rank, orderBy: {field: x, nulls: first}").insert(rows).rows(), "2; 1; 3");
    let sorted =
        typed("id: int, x: int", "{op: sort, by: {field: x, dir: desc, nulls: first}}, {op: limit, n: 2}");
    assert_eq!(sorted.insert(rows).rows(), "2 null; 3 5");
}
