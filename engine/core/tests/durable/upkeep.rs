//! Backups and repairs.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use tallyflow::{Backup, Code, Engine, Pipeline, Transaction, repair};
use tempfile::{TempDir, tempdir};

use crate::{insert, install, journal, open, rows};

const TOTAL: &str = "{from: t, pipe: {op: aggregate, aggs: {fn: sum, field: x}}}";

#[test]
fn backup_among_writes_and_checkpoints_is_as_of_one_version() {
    let (folder, is_done) = (tempdir().unwrap(), AtomicBool::new(false));
    let engine = Engine::builder().dir(folder.path()).checkpoint_bytes(0).build().unwrap();
    engine
        .install(&Pipeline::from_yaml(&TOTAL.replacen('{', "{datasets: {t: {key: id}}, ", 1)).unwrap())
        .unwrap();
    let write = |x: i64| {
        engine.commit((0..5).fold(Transaction::new(), |all, id| all.insert("t", json!({"id": id, "x": x}))))
    };
    write(1).unwrap();
    let copies = std::thread::scope(|scope| {
        scope.spawn(|| {
            (2..).take_while(|_| !is_done.load(Ordering::Relaxed)).for_each(|x| _ = write(x).unwrap())
        });
        let copies = Vec::from_iter((0..30).map(|number| {
            let (copy, acknowledged) = (tempdir().unwrap(), engine.version().unwrap());
            let backup = if number % 2 == 0 { engine.backup() } else { Backup::of(folder.path()) };
            let version = backup.and_then(|backup| Ok((backup.version(), backup.write_to(copy.path())?).0));
            (copy, acknowledged, version)
        }));
        is_done.store(true, Ordering::Relaxed);
        copies
    });
    for (copy, acknowledged, version) in copies {
        let (restored, version) = (open(copy.path()).unwrap(), version.unwrap());
        assert!(version >= acknowledged && restored.version().unwrap() == version);
        assert_eq!(rows(&restored, "main"), format!(r#"[{{"sum":{}}}]"#, 5 * version));
    }
    assert!(engine.stats().unwrap().storage.unwrap().rewrites > 0);
}

#[test]
fn backup_is_written_over_no_data_and_needs_a_folder() {
    let (folder, other) = (tempdir().unwrap(), tempdir().unwrap());
    install(other.path(), "from: t").commit(insert(1)).unwrap();
    let engine = install(folder.path(), "from: t");
    assert_eq!(engine.backup().unwrap().write_to(other.path()).unwrap_err().code(), Code::InUse);
    assert_eq!(engine.backup().unwrap().write_to(folder.path()).unwrap_err().code(), Code::Locked);
    assert_eq!(rows(&open(other.path()).unwrap(), "main"), r#"[{"x":1}]"#);
    assert_eq!(Engine::builder().build_inline().unwrap().backup().unwrap_err().code(), Code::Unavailable);
}

/// A folder with 200 transactions, and the length of its journal after each version.
fn written() -> (TempDir, Vec<usize>) {
    let folder = tempdir().unwrap();
    let engine = install(folder.path(), TOTAL);
    let len = || engine.stats().unwrap().storage.unwrap().bytes as usize;
    let mut ends = vec![len()];
    ends.extend((0..200).map(|_| engine.commit(insert(1)).map(|_| len()).unwrap()));
    (folder, ends)
}

#[test]
fn repair_keeps_all_that_precedes_a_flipped_bit() {
    let (folder, ends) = written();
    let whole = fs::read(journal(folder.path())).unwrap();
    for (version, at) in [200, 120]
        .into_iter()
        .flat_map(|version| (ends[version - 1]..ends[version]).map(move |at| (version, at)))
    {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << (at % 8);
        fs::write(journal(folder.path()), &damaged).unwrap();
        let error = open(folder.path()).unwrap_err();
        assert!(error.code() == Code::Damaged && error.message().contains("tallyflow repair"), "{error}");

        let repair = repair(folder.path()).unwrap();
        assert_eq!(repair.version as usize, version - 1);
        assert!(
            repair.lost == Some(version as u64..=200) || (repair.lost.is_none() && repair.may_have_lost_more),
            "{repair:?}"
        );
        assert!(fs::read(repair.set_aside.unwrap()).unwrap() == damaged[ends[version - 1]..]);
        assert_eq!(rows(&open(folder.path()).unwrap(), "main"), format!(r#"[{{"sum":{}}}]"#, version - 1));
    }
}

#[test]
fn repair_changes_nothing_that_is_sound_and_mends_a_header() {
    let (folder, _) = written();
    let mut bytes = fs::read(journal(folder.path())).unwrap();
    let sound = repair(folder.path()).unwrap();
    assert!(sound.version == 200 && sound.set_aside.is_none() && sound.mended.is_empty());
    assert!(fs::read(journal(folder.path())).unwrap() == bytes);

    bytes[25] ^= 1;
    fs::write(journal(folder.path()), bytes).unwrap();
    assert_eq!(repair(folder.path()).unwrap().mended, [journal(folder.path())]);
    let engine = open(folder.path()).unwrap();
    assert_eq!((engine.version().unwrap(), repair(folder.path()).unwrap_err().code()), (200, Code::Locked));
}
