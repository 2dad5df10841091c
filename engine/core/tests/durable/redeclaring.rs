//! Datasets that are declared anew while they have rows.

use serde_json::json;
use tallyflow::{Code, Transaction};

use crate::at;
use crate::story::tell;

fn dataset(declaration: &str) -> String {
    format!("datasets: {{t: {{{declaration}}}}}")
}

#[test]
fn dataset_gains_a_column_and_widens_a_type() {
    tell(|story| {
        story.install(&dataset("key: id, closed: true, columns: {id: int, x: int}"));
        story.install(
            "views: {main: {from: t}, total: {from: t, pipe: {op: aggregate, aggs: {fn: sum, field: x}}}}",
        );
        story.insert("t", json!([{"id": 1, "x": 2}]));
        story
            .install(&dataset("key: id, closed: true, columns: {id: int, note: text, x: int}"))
            .shows("main", "1 null 2");
        story.insert("t", json!([{"id": 2, "x": 3, "note": "new"}])).shows("main", "1 null 2; 2 new 3");
        story.install(&dataset("key: id, closed: true, columns: {id: int, note: text, x: decimal(2)}"));
        story
            .shows("main", "1 null 2.00; 2 new 3.00")
            .insert("t", json!([{"id": 1, "x": 0.25}]))
            .shows("total", "3.25");
    });
}

#[test]
fn dataset_becomes_closed_and_open_and_a_row_that_does_not_fit_is_named() {
    tell(|story| {
        story.install(&dataset("key: id")).install("from: t");
        story.insert("t", json!([{"id": 1, "x": 1}, {"id": 2, "x": "two"}, {"id": 3, "x": 3, "y": true}]));
        story.refuses(&dataset("key: id, columns: {x: int}"), Code::WrongType, "the row {id: 2}");
        let closed = dataset("key: id, closed: true, columns: {id: int, x: int}");
        story.commit(Transaction::new().delete("t", 2)).refuses(
            &closed,
            Code::UnknownColumn,
            "the row {id: 3}",
        );
        story.commit(Transaction::new().delete("t", 3)).install(&closed).shows("main", "1 1");
        let stranger = || Transaction::new().insert("t", json!({"id": 4, "z": 4}));
        assert_eq!(story.engine().commit(stranger()).unwrap_err().code(), Code::UnknownColumn);
        story
            .install(&dataset("key: id, columns: {id: int, x: int}"))
            .commit(stranger())
            .shows("main", "1 1 null; 4 null 4");
        story.refuses(&dataset("key: x"), Code::InUse, "use another name");
    });
}

#[test]
fn lateness_changes_and_the_watermark_never_goes_back() {
    let row = |x| json!([{"ts": at(x), "x": x}]);
    tell(|story| {
        story
            .install(&dataset("time: {field: ts, lateness: 1m}"))
            .install("{from: t, pipe: {op: project, select: x}}");
        story.insert("t", row(100)).install(&dataset("time: {field: ts, lateness: 10s}"));
        story.insert("t", row(110)).insert("t", row(95)).install(&dataset("time: {field: ts, lateness: 1m}"));
        story
            .insert("t", row(99))
            .insert("t", row(200))
            .insert("t", row(150))
            .shows("main", "100; 110; 200; 150");
    });
}

#[test]
fn rows_expire_by_the_present_declaration() {
    let expiring = |after| dataset(&format!("key: x, expire: {{field: ts, after: {after}}}"));
    let rows = |all: &[i64]| all.iter().map(|x| json!({"ts": at(*x), "x": x})).collect();
    tell(|story| {
        story.install(&dataset("key: x")).install("{from: t, pipe: {op: project, select: x}}");
        story.insert("t", rows(&[0, 100, 150, 200])).install(&expiring("2m")).shows("main", "100; 150; 200");
        story.install(&expiring("1m")).shows("main", "150; 200").install(&expiring("1h"));
        story.insert("t", rows(&[300])).shows("main", "150; 200; 300");
        story.install(&dataset("key: x")).insert("t", rows(&[99_000])).shows("main", "150; 200; 300; 99000");
    });
}

#[test]
fn views_follow_a_new_order() {
    let ordered = |order| dataset(&format!("columns: {{size: {{type: text, order: [{order}]}}}}"));
    tell(|story| {
        story.install(&ordered("S, M, L")).install("{from: t, pipe: {op: sort, by: size}}");
        story.insert("t", json!([{"size": "L"}, {"size": "S"}, {"size": "M"}])).shows("main", "S; M; L");
        story.install(&ordered("L, M, S")).shows("main", "L; M; S");
    });
}

#[test]
fn stream_gains_a_column_and_widens_a_type_under_its_total() {
    let stream = |columns| dataset(&format!("keepRows: false, closed: true, columns: {{{columns}}}"));
    tell(|story| {
        story
            .install(&stream("x: int"))
            .install("{from: t, pipe: {op: aggregate, aggs: {fn: sum, field: x}}}");
        story.insert("t", json!([{"x": 2}])).install(&stream("note: text, x: int"));
        story.insert("t", json!([{"x": 3, "note": "new"}])).shows("main", "5");
        story
            .install(&stream("note: text, x: decimal(1)"))
            .insert("t", json!([{"x": 0.5}]))
            .shows("main", "5.5");
        story.refuses(&stream("note: text, x: int"), Code::InUse, "can only be given a wider type");
    });
}
