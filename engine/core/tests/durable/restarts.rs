//! What opening a folder again brings back.

use std::thread;

use serde_json::json;
use tallyflow::{Code, Engine, Pipeline, Transaction, Type, Value};
use tempfile::tempdir;

use crate::{at, checkpoint, first_id, insert, install, open, rows};

#[test]
fn position_is_stored_with_its_transaction_or_not_at_all() {
    let folder = tempdir().unwrap();
    let engine = install(folder.path(), "from: t");
    engine.commit(insert(1).position("log", 7).position("wal", "0/16B3748").position("gone", 1)).unwrap();
    engine.commit(insert(2).insert("nowhere", json!({})).position("log", 8)).unwrap_err();
    engine.commit(Transaction::new().position("gone", Value::Null)).unwrap();
    drop(engine);
    let engine = open(folder.path()).unwrap();
    let positions = ["log", "wal", "gone"].map(|producer| engine.position(producer).unwrap());
    assert_eq!((engine.version().unwrap(), positions), (2, [Some(7.into()), Some("0/16B3748".into()), None]));
    assert_eq!(rows(&engine, "main"), r#"[{"x":1}]"#);
}

#[test]
fn definitions_come_back_as_they_were_last_left() {
    for has_checkpoint in [false, true] {
        let folder = tempdir().unwrap();
        let name = format!("a name: {}", "long ".repeat(300));
        let document =
            format!("views: {{gone: {{from: unused}}, above: {{from: '{name}'}}, ? '{name}': {{from: t}}}}");
        let engine = install(folder.path(), &document);
        engine.drop_view("gone").unwrap();
        let replacement = "views:\n  above:\n    from: t\n    pipe:\n      - op: compute\n        as: 007\n        expr: |\n          concat('a: [#', x,\n            'null')\n";
        engine.install(&Pipeline::from_yaml(replacement).unwrap()).unwrap();
        let mut load = Transaction::new();
        load.load("t", "a file").column("x", Type::Decimal(2));
        engine.commit(insert(1)).unwrap();
        engine.commit(load).unwrap();
        if has_checkpoint {
            checkpoint(&engine);
        }
        drop(engine);

        let engine = open(folder.path()).unwrap();
        engine.commit(insert(2)).unwrap();
        assert_eq!(
            rows(&engine, "above"),
            r#"[{"x":1,"007":"a: [#1null"}, {"x":2.00,"007":"a: [#2.00null"}]"#
        );
        let stats = engine.stats().unwrap();
        assert_eq!((stats.datasets.len(), stats.views.len(), stats.view(&name).is_some()), (1, 2, true));
    }
}

#[test]
fn stored_view_needs_its_functions_registered_again() {
    let folder = tempdir().unwrap();
    let builder = Engine::builder().dir(folder.path()).function("one", 0, |_| Ok(1));
    let pipeline = Pipeline::from_yaml("{from: t, pipe: {op: compute, as: x, expr: one()}}").unwrap();
    builder.clone().build().unwrap().install(&pipeline).unwrap();
    let error = open(folder.path()).unwrap_err();
    assert!(
        error.code() == Code::UnknownFunction && error.message().contains("the stored view `main`"),
        "{error}"
    );
    builder.build().unwrap().view("main").unwrap().snapshot().unwrap();
}

#[test]
fn commits_that_come_together_share_a_sync_and_no_event_comes_before_it() {
    let folder = tempdir().unwrap();
    let engine = Engine::builder().dir(folder.path()).build().unwrap();
    engine.install(&Pipeline::from_yaml("from: t").unwrap()).unwrap();
    let (events, path) =
        (engine.view("main").unwrap().buffer(10_000).subscribe().unwrap(), crate::journal(folder.path()));
    let watcher = thread::spawn(move || {
        for event in events.skip(1).take(2_000).filter(|event| event.version() % 100 == 0) {
            let marker = format!("<{}>", event.version());
            assert!(String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains(&marker));
        }
    });
    (1..=2_000).for_each(|version| {
        _ = engine.send(Transaction::new().insert("t", json!({"x": format!("<{version}>")})))
    });
    assert_eq!(engine.flush().unwrap(), 2_000);
    watcher.join().unwrap();
    let syncs = engine.stats().unwrap().storage.unwrap().syncs;
    assert!(syncs < 1_000, "{syncs}");
    engine.view("main").unwrap().snapshot().unwrap();
    assert_eq!(engine.stats().unwrap().storage.unwrap().syncs, syncs);
}

#[test]
fn what_was_sent_is_stored_before_the_engine_stops() {
    let folder = tempdir().unwrap();
    let engine = Engine::builder().dir(folder.path()).build().unwrap();
    engine.install(&Pipeline::from_yaml("from: t").unwrap()).unwrap();
    (0..500).for_each(|x| _ = engine.send(insert(x)));
    drop(engine);
    assert_eq!(open(folder.path()).unwrap().version().unwrap(), 500);
}

#[test]
fn failed_final_view_stays_failed_and_skips_no_row() {
    let folder = tempdir().unwrap();
    let document = "{datasets: {t: {columns: {ts: timestamp, x: int}, closed: true, keepRows: false, time: {field: ts}}},
                     from: t, emit: final, pipe: {op: assert, expr: x != 2}}";
    let engine = install(folder.path(), document);
    (0..6).for_each(|x| {
        _ = engine.commit(Transaction::new().insert("t", json!({"ts": at(x), "x": x}))).unwrap()
    });
    checkpoint(&engine);
    drop(engine);
    let engine = install(folder.path(), document);
    engine.commit(Transaction::new().advance("t", at(100))).unwrap();
    let events = Vec::from_iter(engine.view("main").unwrap().after(0).subscribe().unwrap().try_iter());
    assert!(
        matches!(&events[..], [first, failure] if first.changes().len() == 1 && failure.errors().is_some()),
        "{events:?}"
    );
}

#[test]
fn rows_sent_before_a_view_was_replaced_keep_their_columns() {
    let folder = tempdir().unwrap();
    let engine = install(
        folder.path(),
        "{datasets: {t: {time: {field: ts}}}, from: t, emit: final, pipe: {op: project, select: x}}",
    );
    (0..2).for_each(|x| {
        _ = engine.commit(Transaction::new().insert("t", json!({"ts": at(x), "x": x}))).unwrap()
    });
    engine
        .install(
            &Pipeline::from_yaml("{from: t, emit: final, pipe: {op: project, select: {field: x, as: y}}}")
                .unwrap(),
        )
        .unwrap();
    drop(engine);
    let engine = open(folder.path()).unwrap();
    let events = engine.view("main").unwrap().after(0).subscribe().unwrap();
    engine.commit(Transaction::new().end_streams()).unwrap();
    let expected = [
        r#"{"view":"main","version":2,"snapshot":true,"columns":[{"name":"x","type":"any"}],"changes":[{"op":"add","row":{"x":0}}]}"#,
        r#"{"view":"main","version":2,"columns":[{"name":"y","type":"any"}],"changes":[]}"#,
        r#"{"view":"main","version":3,"changes":[{"op":"add","row":{"y":1}}]}"#,
    ];
    assert_eq!(Vec::from_iter(events.try_iter().map(|event| event.to_string())), expected);
}

#[test]
fn a_cleared_dataset_stays_cleared() {
    let folder = tempdir().unwrap();
    let engine = install(folder.path(), "from: t");
    engine.commit(insert(1)).unwrap();
    engine.commit(insert(2).clear("t").then(insert(3))).unwrap();
    drop(engine);
    assert_eq!(rows(&open(folder.path()).unwrap(), "main"), r#"[{"x":3}]"#);
}

#[test]
fn idempotency_keys_and_event_ids_outlast_a_restart() {
    for has_checkpoint in [false, true] {
        let folder = tempdir().unwrap();
        let engine = install(folder.path(), "from: t");
        engine.commit(insert(1).idempotency_key("once")).unwrap();
        if has_checkpoint {
            checkpoint(&engine);
        }
        let id = first_id(&engine, None);
        drop(engine);
        let engine = open(folder.path()).unwrap();
        assert_eq!(engine.commit(insert(1).idempotency_key("once")).unwrap(), 1);
        assert_eq!(
            engine.commit(insert(2).idempotency_key("once")).unwrap_err().code(),
            tallyflow::Code::KeyReused
        );
        assert_eq!((rows(&engine, "main"), first_id(&engine, id.as_deref())), (r#"[{"x":1}]"#.into(), None));
    }
}

#[test]
fn id_from_after_a_backup_is_not_taken_for_one_of_the_restored_copy() {
    let (folder, backup) = (tempdir().unwrap(), tempdir().unwrap());
    let engine = install(folder.path(), "from: t");
    engine.commit(insert(1)).unwrap();
    engine.backup().unwrap().write_to(backup.path()).unwrap();
    engine.commit(insert(2)).unwrap();
    let (id, copy) = (first_id(&engine, None), open(backup.path()).unwrap());
    assert!(first_id(&copy, id.as_deref()).is_some());
    copy.commit(insert(3)).unwrap();
    assert!(first_id(&copy, id.as_deref()).is_some());
}

#[test]
fn dropped_stream_leaves_nothing_to_another_of_its_name() {
    let document = |column| {
        format!(
            "{{datasets: {{t: {{columns: {{{column}: int}}, closed: true, keepRows: false}}}}, from: t, pipe: {{op: aggregate, aggs: {{fn: sum, field: {column}}}}}}}"
        )
    };
    for has_checkpoint in [false, true] {
        let folder = tempdir().unwrap();
        let engine = install(folder.path(), &document("y"));
        engine.commit(Transaction::new().insert("t", json!({"y": 100}))).unwrap();
        engine.drop_view("main").and_then(|()| engine.drop_dataset("t")).unwrap();
        engine.install(&Pipeline::from_yaml(&document("x")).unwrap()).unwrap();
        engine.commit(insert(1)).unwrap();
        if has_checkpoint {
            checkpoint(&engine);
        }
        drop(engine);
        let engine = open(folder.path()).unwrap();
        assert_eq!(engine.view("main").unwrap().read::<(i64,)>().unwrap(), [(1,)]);
    }
}

#[test]
fn producers_and_what_the_clock_decided_outlast_a_restart() {
    const DAY: i64 = 86_400;
    let document = "
        datasets:
          t: {time: {field: ts, by: who, maxAhead: 1d, late: strays}}
          recent: {key: who, expire: {field: ts, after: 1h, maxAhead: 1d}}
        views: {main: {from: t}, recent_rows: {from: recent}, lost: {from: strays}}";
    let steps = [
        ("a", 0),
        ("b", 5),
        ("a", 50),
        ("a", 3 * DAY),
        ("b", 1),
        ("a", 3 * DAY + 1),
        ("b", 99_999 * DAY),
        ("b", 9),
    ];
    let outcomes = [0, 1, 2].map(|restarts| {
        let folder = tempdir().unwrap();
        let mut engine = install(folder.path(), document);
        let mut seen = Vec::new();
        for (who, time) in steps {
            let row = json!({"who": who, "ts": at(time)});
            engine.commit(Transaction::new().insert("t", &row).insert("recent", &row)).unwrap();
            if restarts == 2 {
                checkpoint(&engine);
            }
            if restarts > 0 {
                drop(engine);
                engine = open(folder.path()).unwrap();
            }
            let watermark = engine.stats().unwrap().datasets[0].watermark;
            seen.push((watermark, ["main", "recent_rows", "lost"].map(|view| rows(&engine, view))));
        }
        seen
    });
    assert_eq!(outcomes[0].last().unwrap().0, Some(at(9)));
    assert_eq!([&outcomes[1], &outcomes[2]], [&outcomes[0]; 2]);
}

#[test]
fn columns_that_a_load_has_replaced_are_as_they_were_after_a_restart() {
    let folder = tempdir().unwrap();
    let engine = install(folder.path(), "{datasets: {t: {expire: {field: ts, after: 1h}}}, from: t}");
    for names in [&["a", "b", "ts"][..], &["ts", "c", "d", "e"]] {
        let mut transaction = Transaction::new().clear("t");
        let mut load = transaction.load("t", "a file");
        for name in names {
            load.column(name, tallyflow::Type::Text);
        }
        load.push(
            1,
            names.iter().map(|name| if *name == "ts" { "2026-01-01".into() } else { (*name).into() }),
        );
        engine.commit(transaction).unwrap();
    }
    engine.commit(Transaction::new().insert("t", json!({"c": 1}))).unwrap();
    let before = (rows(&engine, "main"), engine.list().unwrap().datasets[0].columns.clone());
    assert!(before.0.starts_with(r#"[{"ts":"2026-01-01","c":"c","d":"d","e":"e"}"#), "{before:?}");
    drop(engine);
    let engine = open(folder.path()).unwrap();
    assert_eq!((rows(&engine, "main"), engine.list().unwrap().datasets[0].columns.clone()), before);
}

#[test]
fn stream_that_has_rows_can_be_given_producers_and_a_bag_for_late_rows() {
    let folder = tempdir().unwrap();
    let document = |more| format!("{{datasets: {{t: {{time: {{field: ts, {more}}}}}}}, from: t}}");
    let row = |who, time| Transaction::new().insert("t", json!({"who": who, "ts": at(time)}));
    install(folder.path(), &document("lateness: 0")).commit(row("a", 10)).unwrap();
    drop(install(folder.path(), &document("by: who, producers: b, late: strays, maxAhead: 1d")));

    let engine = open(folder.path()).unwrap();
    engine.commit(row("a", 50).then(row("c", 5))).unwrap();
    let stats = engine.stats().unwrap().datasets;
    assert_eq!((stats[0].rows, stats[0].watermark, stats[1].rows), (2, Some(at(10)), 1));
}
