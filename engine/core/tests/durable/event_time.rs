//! The clock, and the matches that rows have had on arrival, across restarts and other definitions.

use serde_json::json;
use tallyflow::{Code, Transaction};

use crate::at;
use crate::story::tell;

#[test]
fn the_clock_is_stored_like_any_input() {
    tell(|story| {
        story.engine().set_now(at(10)).unwrap();
        story.install("datasets: {t: {key: id, columns: {due: timestamp}}}");
        story.insert("t", json!([{"id": 1, "due": at(5)}, {"id": 2, "due": at(15)}]));
        story
            .install("{from: t, pipe: [{op: filter, where: due < now()}, {op: project, select: id}]}")
            .shows("main", "1");
        story.engine().set_now(at(20)).unwrap();
        story.insert("t", json!([{"id": 3, "due": at(25)}])).shows("main", "1; 2");
    });
}

#[test]
fn moving_a_device_never_moves_its_past_bills() {
    const BILLS: &str =
        "{op: lookup, dataset: devices, on: {left: device, right: id}, select: site, at: arrival},
        {op: aggregate, keys: site, aggs: {fn: count}}";
    for keeps_rows in [false, true] {
        tell(|story| {
            let uses = json!([{"device": 1, "ts": at(0)}]);
            story.install(&format!(
                "datasets: {{devices: {{key: id, columns: {{id: int, site: text}}}},
                    uses: {{columns: {{device: int, ts: timestamp}}, closed: true, keepRows: {keeps_rows}, time: {{field: ts}}}}}}"
            ));
            story.install(&format!("{{from: uses, pipe: [{BILLS}]}}"));
            story.insert("devices", json!([{"id": 1, "site": "north"}])).insert("uses", uses.clone());
            story.insert("devices", json!([{"id": 1, "site": "south"}])).insert("uses", uses.clone());
            story.install("datasets: {devices: {key: id, columns: {id: int, site: text, floor: int}}}");
            story.shows("main", "north 1; south 1");
            story.install(&format!(
                "{{from: uses, pipe: [{BILLS}, {{op: sort, by: {{field: site, dir: desc}}}}]}}"
            ));
            story.commit(Transaction::new().clear("devices")).insert("uses", uses);
            story.shows("main", "south 1; north 1; null 1");
            assert_eq!(story.engine().drop_dataset("devices").unwrap_err().code(), Code::InUse);
        });
    }
}

#[test]
fn a_final_view_that_sql_has_created_carries_on() {
    tell(|story| {
        story.install("datasets: {t: {columns: {ts: timestamp, x: int}, closed: true, keepRows: false, time: {field: ts}}}");
        story.sql("create view main with (emit = 'final', on_error = 'skip') as select sum(6 / x) from hop(t, ts, '10s', '20s') group by window_start");
        for (seconds, x) in [(1, 1), (2, 0), (12, 2), (40, 3)] {
            story.insert("t", json!([{"ts": at(seconds), "x": x}]));
        }
        story.has_sent("main", "6; 9; 3");
    });
}
