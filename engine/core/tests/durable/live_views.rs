//! Views that are added, replaced and corrected over a stream whose rows are gone.

use serde_json::{Value as Json, json};
use tallyflow::{Code, Transaction};

use crate::at;
use crate::story::tell;

const STREAM: &str = "datasets: {t: {columns: {g: text, x: int}, closed: true, keepRows: false}}";
const TIMED: &str =
    "datasets: {t: {columns: {ts: timestamp, x: int}, closed: true, keepRows: false, time: {field: ts}}}";
const TOTAL: &str = "{op: aggregate, keys: g, aggs: {fn: sum, field: x}}";

fn view(stages: &str) -> String {
    format!("{{from: t, pipe: [{stages}]}}")
}

fn rows(rows: &[(&str, i64)]) -> Json {
    rows.iter().map(|(g, x)| json!({"g": g, "x": x})).collect()
}

/// Rows whose `x` is their time in seconds.
fn timed(seconds: &[i64]) -> Json {
    seconds.iter().map(|x| json!({"ts": at(*x), "x": x})).collect()
}

/// A final view of the sum of some expression by the minute.
fn minutes(expr: &str, more: &str) -> String {
    format!(
        "{{from: t, emit: final, {more} pipe: [{{op: timeBucket, field: ts, interval: 1m, as: m}}, \
         {{op: aggregate, keys: m, aggs: {{fn: sum, expr: '{expr}', as: sum}}}}, {{op: project, select: sum}}]}}"
    )
}

#[test]
fn view_that_starts_now_sees_the_rows_from_its_install_on() {
    tell(|story| {
        story.install(STREAM).install(&view(TOTAL)).insert("t", rows(&[("a", 1), ("b", 2)]));
        story.refuses("views: {late: {from: t}}", Code::InUse, "add `start: now`");
        let late = format!("views: {{late: {{from: t, start: now, pipe: {TOTAL}}}}}");
        story.install(&late).shows("late", "").insert("t", rows(&[("a", 10)]));
        story.shows("main", "a 11; b 2").shows("late", "a 10");
        // The same document again starts nothing anew.
        story.install(&late).insert("t", rows(&[("a", 5)])).shows("late", "a 15");
        story.refuses("views: {v: {from: main, start: now}}", Code::InvalidParameter, "`keepRows: false`");
    });
}

#[test]
fn final_view_that_starts_now_sends_no_bucket_that_it_saw_in_part() {
    tell(|story| {
        story.install(TIMED).insert("t", timed(&[10, 70])).install(&minutes("x", "start: now,"));
        story.insert("t", timed(&[80, 120, 130])).insert("t", timed(&[190])).has_sent("main", "250");
    });
}

#[test]
fn stages_after_a_total_change_freely_and_the_total_stays() {
    tell(|story| {
        story.install(STREAM).install(&view(TOTAL)).insert("t", rows(&[("a", 1), ("b", 2)]));
        story
            .install(&view(&format!("{TOTAL}, {{op: compute, as: twice, expr: 2 * sum}}")))
            .shows("main", "a 1 2; b 2 4");
        story.insert("t", rows(&[("a", 4)])).shows("main", "a 5 10; b 2 4");
        story.install(&view(&format!("{TOTAL}, {{op: filter, where: sum > 2}}, {{op: project, select: g}}")));
        story.shows("main", "a").insert("t", rows(&[("b", 1)])).shows("main", "a; b");
        story.install(&view(TOTAL)).shows("main", "a 5; b 3");
    });
}

#[test]
fn change_that_needs_rows_that_are_gone_is_refused_unless_it_starts_now() {
    tell(|story| {
        story.install(STREAM).install(&view(TOTAL)).insert("t", rows(&[("a", 1), ("b", 2)]));
        let filtered = format!("pipe: [{{op: filter, where: x > 1}}, {TOTAL}]");
        story.refuses(&format!("{{from: t, {filtered}}}"), Code::InUse, "stage 2 `aggregate`");
        story.refuses(&view("{op: aggregate, keys: g, aggs: {fn: max, field: x}}"), Code::InUse, "stage 1");
        story
            .shows("main", "a 1; b 2")
            .install(&format!("{{from: t, start: now, {filtered}}}"))
            .shows("main", "");
        story.insert("t", rows(&[("a", 1), ("b", 7)])).shows("main", "b 7");
    });
}

#[test]
fn view_that_fails_on_its_first_row_is_corrected_in_any_way() {
    tell(|story| {
        story
            .install(STREAM)
            .install(&view("{op: compute, as: y, expr: 6 / x}, {op: aggregate, aggs: {fn: sum, field: y}}"));
        story
            .insert("t", rows(&[("a", 0)]))
            .insert("t", rows(&[("b", 3)]))
            .shows("main", "error division_by_zero");
        story
            .install(&view(TOTAL))
            .shows("main", "a 0; b 3")
            .insert("t", rows(&[("a", 1)]))
            .shows("main", "a 1; b 3");
    });
}

#[test]
fn rows_since_a_failing_one_are_kept_for_a_correction_or_a_skip() {
    let checked = |check: &str, more: &str| {
        format!("{{from: t, {more} pipe: [{{op: assert, expr: {check}}}, {TOTAL}]}}")
    };
    for (mended, wanted) in
        [(checked("x > -9", ""), "a 110; b -1"), (checked("x > 0", "onError: skip,"), "a 110")]
    {
        tell(|story| {
            story.install(STREAM).install(&checked("x > 0", "")).insert("t", rows(&[("a", 100)]));
            story.insert("t", rows(&[("a", 3), ("b", -1)])).insert("t", rows(&[("a", 7)]));
            story.shows("main", "error assertion_failed").install(&checked("x >= 0", ""));
            story.shows("main", "error assertion_failed").install(&mended).shows("main", wanted);
        });
    }
}

#[test]
fn final_view_that_is_corrected_sends_all_that_it_had_held_back() {
    tell(|story| {
        story.install(TIMED).install(&minutes("x + 0 * (1 % (x - 70))", ""));
        story.insert("t", timed(&[10, 20, 65])).insert("t", timed(&[70])).insert("t", timed(&[130, 190]));
        story.has_sent("main", "30").install(&minutes("x", "")).has_sent("main", "30; 135; 130");
        story.commit(Transaction::new().end_streams()).has_sent("main", "30; 135; 130; 190");
    });
}

#[test]
fn stream_keeps_its_last_hour_and_a_new_view_starts_from_that() {
    tell(|story| {
        story.install("datasets: {t: {time: {field: ts}, expire: {field: ts, after: 1h}}}");
        story.install(&minutes("x", "").replacen('{', "views: {early: {", 1).replace("]}", "]}}"));
        story.insert("t", timed(&[10, 20, 70, 80, 130])).insert("t", timed(&[3_675]));
        story
            .install("views: {kept: {from: t, pipe: {op: project, select: x}}}")
            .shows("kept", "80; 130; 3675");
        story.install(&minutes("x", "")).commit(Transaction::new().end_streams());
        story.has_sent("early", "30; 150; 130; 3675").has_sent("main", "130; 3675");
    });
}

#[test]
fn view_over_a_stream_and_a_table_keeps_its_total_and_follows_the_table() {
    let named = |column| {
        view(&format!("{TOTAL}, {{op: lookup, dataset: names, on: {{left: g, right: g}}, select: {column}}}"))
    };
    tell(|story| {
        story.install(STREAM).install("datasets: {names: {key: g}}").install(&named("long"));
        story
            .insert("names", json!([{"g": "a", "long": "Ada", "short": "A"}]))
            .insert("t", rows(&[("a", 1)]));
        story
            .shows("main", "a 1 Ada")
            .install(&named("short"))
            .insert("t", rows(&[("a", 2)]))
            .shows("main", "a 3 A");
        story.insert("names", json!([{"g": "a", "short": "Z"}])).shows("main", "a 3 Z");
    });
}

#[test]
fn final_view_sees_every_row_as_expiry_comes_changes_and_goes() {
    let dataset =
        |expire: &str| format!("datasets: {{t: {{columns: {{x: int}}, time: {{field: ts}}, {expire}}}}}");
    let [never, soon, later] =
        ["", "expire: {field: ts, after: 10s}", "expire: {field: ts, after: 1h}"].map(dataset);
    tell(|story| {
        story.install(&never).install(&minutes("1", ""));
        for (third, declaration) in
            (0..).zip([&never, &soon, &never, &never, &soon, &later, &soon, &later, &never])
        {
            story.install(declaration);
            for pair in [[0, 10], [20, 30]] {
                story.insert("t", timed(&pair.map(|second| 40 * third + second)));
            }
        }
        // Its rows are whole only from 4:20 on.
        story
            .install(&format!("views: {{new: {}}}", minutes("1", "")))
            .commit(Transaction::new().end_streams());
        story.has_sent("main", "6; 6; 6; 6; 6; 6").has_sent("new", "6");
    });
}

#[test]
fn view_that_starts_now_loses_its_state_only_by_a_change_of_its_own() {
    tell(|story| {
        story
            .install(STREAM)
            .insert("t", rows(&[("early", 0)]))
            .install("{from: t, start: now, pipe: {op: distinct}}");
        story.insert("t", rows(&[("a", 1), ("a", 1)]));
        story.refuses(&STREAM.replace("x: int", "x: int, y: int"), Code::InUse, "drop the view first");
        story
            .refuses(&view("{op: distinct}"), Code::InUse, "must go on saying `start: now`")
            .shows("main", "a 1");
    });
}
