//! What queues, logs, errors and budgeted transactions hold, by the allocator's own count. The engines are inline.

use std::collections::BTreeMap;

use allocation_counter::measure;
use serde_json::json;
use tallyflow::{Budget, Change, Code, Engine, Event, Inline, Limits, Pipeline, Transaction, Value};

const KEYED: &str = "{datasets: {t: {key: id}}, from: t}";
const FINAL: &str = "
    datasets: {t: {columns: {at: timestamp, text: text}, closed: true, time: {field: at, lateness: 0s}, keepRows: false}}
    from: t
    emit: final";
const MB: i64 = 1_000_000;

fn limits(memory_bytes: usize) -> Limits {
    let mut limits = Limits::default();
    limits.memory_bytes = memory_bytes;
    limits
}

fn start(document: &str, memory_bytes: usize) -> Engine<Inline> {
    let engine = Engine::builder().limits(limits(memory_bytes)).build_inline().unwrap();
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    engine
}

/// Writes a row of 20 KB.
fn write(engine: &Engine<Inline>, id: i64, n: i64) {
    engine
        .commit(Transaction::new().insert("t", json!({"id": id, "n": n, "text": "x".repeat(20_000)})))
        .unwrap();
}

/// The `n` of each `id`, as some events leave them. Each change must follow from the last.
fn replay(events: impl Iterator<Item = Event>, mut rows: BTreeMap<Value, Value>) -> BTreeMap<Value, Value> {
    for event in events {
        for change in event.changes() {
            let replaced = rows.insert(change.row().get("id").unwrap(), change.row().get("n").unwrap());
            let old = if let Change::Edit { old, .. } = change { old.get("n") } else { None };
            assert_eq!(replaced, old);
        }
    }
    rows
}

#[test]
fn resume_log_is_bounded_in_bytes_and_goes_with_its_view() {
    for (memory_bytes, most) in [(10_000_000_000, 64 * MB), (64_000_000, 4 * MB)] {
        let engine = start(KEYED, memory_bytes);
        let events = engine.view("main").unwrap().resumable(None).subscribe().unwrap();
        let held = measure(|| {
            for n in 0..12_000 {
                write(&engine, 1, n);
                // As a server does, which has the last few keep their text.
                events.try_iter().filter(|_| n >= 11_400).for_each(|event| drop(event.to_string()));
            }
        });
        assert!((most / 4..most).contains(&held.bytes_current), "{held:?}");
        let freed = measure(|| engine.drop_view("main").unwrap());
        assert!(held.bytes_current + freed.bytes_current < MB / 5, "{held:?}, and then {freed:?}");
    }
}

#[test]
fn publisher_that_goes_takes_its_events_and_leaves_those_of_others() {
    let engine = start(KEYED, 1 << 30);
    write(&engine, 1, 0);
    let page = |id: i64| engine.view("main").unwrap().matching("id", id);
    let [kept, dropped] = [1, 2].map(|id| page(id).resumable(None).subscribe().unwrap());
    let id = kept.try_recv().unwrap().id().unwrap().to_string();
    write(&engine, 1, 1);
    for n in 0..200 {
        write(&engine, 2, n);
        dropped.try_iter().for_each(drop);
    }
    let freed = measure(|| {
        drop(dropped);
        write(&engine, 1, 2);
    });
    assert!(freed.bytes_current < -3 * MB, "{freed:?}");
    let resumed = page(1).resumable(Some(&id)).subscribe().unwrap();
    assert_eq!(Vec::from_iter(resumed.try_iter().map(|event| event.version())), [2, 203]);
}

#[test]
fn subscriber_who_stops_reading_holds_a_few_megabytes_and_misses_nothing() {
    let engine = start(KEYED, 1 << 30);
    let events = engine.subscribe("main").unwrap();
    let held = measure(|| (0..3_000).for_each(|n| write(&engine, n % 15, n)));
    assert!(held.bytes_current < 5 * MB, "{held:?}");
    let expected = BTreeMap::from_iter((2_985..3_000i64).map(|n| ((n % 15).into(), n.into())));
    assert_eq!(replay(events.try_iter(), BTreeMap::new()), expected);
}

#[test]
fn subscriber_who_resumes_from_far_back_is_given_the_later_events_merged() {
    let engine = start(KEYED, 1 << 30);
    let first = engine.view("main").unwrap().resumable(None).subscribe().unwrap();
    let id = first.try_recv().unwrap().id().unwrap().to_string();
    (0..300).for_each(|n| write(&engine, 1, n));
    let resumed = engine.view("main").unwrap().resumable(Some(&id)).subscribe().unwrap();
    let events = Vec::from_iter(resumed.try_iter());
    assert!((2..100).contains(&events.len()) && !events[0].is_snapshot(), "{} events", events.len());
    assert_eq!(replay(events.into_iter(), BTreeMap::new()), BTreeMap::from([(1.into(), 299.into())]));
}

#[test]
fn final_view_bounds_its_history_and_its_subscribers_queue_in_bytes() {
    let engine = start(FINAL, 64_000_000);
    let events = engine.subscribe("main").unwrap();
    let held = measure(|| {
        for second in 0..2_000 {
            let at = format!("2026-01-01T00:{:02}:{:02}Z", second / 60, second % 60);
            engine
                .commit(Transaction::new().insert("t", json!({"at": at, "text": "x".repeat(20_000)})))
                .unwrap();
        }
    });
    assert!(held.bytes_current < 9 * MB, "{held:?}");
    let last = events.try_iter().last().unwrap();
    assert!(last.is_lagged() && last.version() < 250, "{last}");
    let after = |version| engine.view("main").unwrap().after(version).subscribe();
    assert_eq!(after(1_700).unwrap_err().code(), Code::HistoryGone);
    assert_eq!(after(1_900).unwrap().try_iter().count(), 100);
}

#[test]
fn large_event_is_the_same_in_pieces_and_keeps_no_text() {
    let engine = start(KEYED, 1 << 30);
    let events = engine.view("main").unwrap().positions().subscribe().unwrap();
    for (count, text) in [(1, "é"), (200, "é"), (3_000, "è"), (200, "\u{1}")] {
        let row = |id| json!({"id": id, "text": text.repeat(300)});
        engine
            .commit((0..count).rev().fold(Transaction::new(), |rows, id| rows.insert("t", row(id))))
            .unwrap();
        let event = events.try_iter().last().unwrap();
        let whole = serde_json::to_string(&event).unwrap();
        let kept = measure(|| assert!(event.to_string() == whole));
        assert_eq!(kept.bytes_current >= whole.len() as i64, text == "é");

        let mut pieces = event.into_json_pieces();
        let mut joined = Vec::new();
        let mut has_more = true;
        while has_more {
            let start = joined.len();
            has_more = pieces.write_next(&mut joined);
            assert!(joined.len() - start < 70_000);
        }
        assert!(joined == whole.as_bytes());
    }
}

#[test]
fn rows_that_are_skipped_for_their_errors_show_in_the_statistics() {
    let document =
        "{datasets: {t: {key: id}}, from: t, onError: skip, pipe: {op: compute, as: y, expr: id / zero}}";
    let engine = start(document, 1 << 30);
    let held = measure(|| {
        for batch in 0..300 {
            let row = |n: i64| json!({"id": 100 * batch + n, "zero": 0});
            engine.commit((0..100).fold(Transaction::new(), |rows, n| rows.insert("t", row(n)))).unwrap();
        }
    });
    assert_eq!(engine.view("main").unwrap().snapshot().unwrap().errors.count(), 30_000);
    let stats = engine.stats().unwrap();
    let shown = (stats.datasets[0].bytes + stats.views[0].stages[0].bytes) as i64;
    assert!(shown.abs_diff(held.bytes_current) < shown as u64 / 10, "{shown} bytes are shown of {held:?}");
}

#[test]
fn errors_abridge_long_values_and_messages() {
    let long = "é".repeat(1_000_000);
    let builder =
        Engine::builder().function("fail", 1, |arguments| Err::<i64, _>(arguments[0].to_string().into()));
    let engine = builder.build_inline().unwrap();
    let document = "{datasets: {t: {key: id}}, from: t, pipe: {op: compute, as: y, expr: fail(text)}}";
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    let row = json!({"id": 1, "text": format!("<{long}>"), "list": vec![7; 100_000], "short": [1, 2]});
    engine.commit(Transaction::new().insert("t", row)).unwrap();

    let failure = engine.view("main").unwrap().snapshot().unwrap_err();
    let error = &failure.view_errors().unwrap().first()[0];
    let shown = |column| error.row.as_ref().unwrap().get(column).unwrap().to_string();
    assert_eq!(shown("text"), format!("<{}… (1999236 more bytes) …{}>", "é".repeat(255), "é".repeat(127)));
    assert!(shown("list").starts_with("[7,7,") && shown("list").len() < 1_024);
    assert_eq!(shown("short"), "[1,2]");
    assert!(error.message.len() < 4_096 && failure.message().len() <= 4_096);
}

#[test]
fn transaction_stays_within_its_budget_and_uses_most_of_it() {
    type RowMaker = fn(usize) -> String;
    let rows: [RowMaker; 4] = [
        |n| format!(r#"{{"n": {n}}}"#),
        |n| format!(r#"{{"a": 0.5, "b": 1.5, "c": {n}.5}}"#),
        |n| format!(r#"{{"column{n}": 0}}"#),
        |n| format!(r#"{{"text": "{}"}}"#, "x".repeat(n % 5_000)),
    ];
    let budget = Budget::new(&limits(10_000_000));
    for row in rows {
        let used = measure(|| {
            let mut transaction = Transaction::new().within(&budget);
            while transaction.require_within_budget().is_ok() {
                let row = serde_json::value::RawValue::from_string(row(transaction.len())).unwrap();
                transaction = transaction.insert("t", row);
            }
            assert_eq!(transaction.clone().require_within_budget().unwrap_err().code(), Code::MemoryLimit);
        });
        // The count has a list twice while it moves, and the largest may be nearly all of it.
        assert!((2 * MB..10 * MB).contains(&(used.bytes_max as i64)), "{used:?}");
        assert_eq!(budget.reserved(), 0);
    }
}

#[test]
fn transaction_that_has_outgrown_its_budget_is_refused_whole() {
    let engine = start(KEYED, 10_000_000);
    let half = |first: i64| {
        let row = |id| json!({"id": id, "text": "x".repeat(1_000)});
        (first..first + 1_800)
            .fold(Transaction::new().within(engine.budget()), |rows, id| rows.insert("t", row(id)))
    };
    let refusal = engine.commit(half(0).then(half(2_000)).then(half(4_000))).unwrap_err();
    assert!(refusal.code() == Code::MemoryLimit && refusal.message().contains("`memory_bytes`"), "{refusal}");
    assert_eq!((engine.version().unwrap(), engine.budget().reserved()), (0, 0));
    assert_eq!(engine.commit(half(0)).unwrap(), 1);
}
