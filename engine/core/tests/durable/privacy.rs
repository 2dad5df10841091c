//! Who can read the folder, and what no longer lies in it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;
use tallyflow::{Code, Transaction};
use tempfile::tempdir;

use crate::{checkpoint, insert, install, journal, open, rows};

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn new_folder_is_private_and_a_rewrite_keeps_the_mode_that_was_set() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("data");
    let engine = install(&folder, "from: t");
    assert_eq!((mode(&folder), mode(&journal(&folder))), (0o700, 0o600));
    for wanted in [0o640, 0o600] {
        fs::set_permissions(journal(&folder), Permissions::from_mode(wanted)).unwrap();
        checkpoint(&engine);
        assert_eq!(mode(&journal(&folder)), wanted);
    }
}

#[test]
fn journal_of_format_1_that_everybody_can_read_is_closed_to_them() {
    let folder = tempdir().unwrap();
    fs::write(journal(folder.path()), include_bytes!("format-1.journal")).unwrap();
    fs::set_permissions(journal(folder.path()), Permissions::from_mode(0o644)).unwrap();
    open(folder.path()).unwrap();
    assert_eq!(mode(&journal(folder.path())), 0o600);
}

#[test]
fn values_of_a_dropped_dataset_leave_the_disk_even_after_a_crash() {
    let (folder, crashed) = (tempdir().unwrap(), tempdir().unwrap());
    let has_secret =
        |folder: &Path| String::from_utf8_lossy(&fs::read(journal(folder)).unwrap()).contains("hunter2");
    let engine = install(folder.path(), "{datasets: {secrets: {}}, from: t}");
    engine.commit(insert(1).insert("secrets", json!({"password": "hunter2"}))).unwrap();
    // This name stays with the old file, which has the drop but was never written anew.
    fs::hard_link(journal(folder.path()), journal(crashed.path())).unwrap();
    engine.drop_dataset("secrets").unwrap();
    assert_eq!((has_secret(folder.path()), has_secret(crashed.path())), (false, true));

    assert_eq!(rows(&open(crashed.path()).unwrap(), "main"), r#"[{"x":1}]"#);
    assert!(!has_secret(crashed.path()));
}

#[test]
fn engine_stops_if_a_rewrite_cannot_take_the_place_of_the_journal() {
    let obstacles: [fn(&Path); 2] =
        [|folder| fs::create_dir(journal(folder)).unwrap(), |folder| fs::remove_dir_all(folder).unwrap()];
    for obstruct in obstacles {
        let folder = tempdir().unwrap();
        let engine = install(folder.path(), "from: t");
        fs::remove_file(journal(folder.path())).unwrap();
        obstruct(folder.path());
        engine.commit(Transaction::new().position("padding", " ".repeat(2 << 20))).unwrap();
        assert_eq!(engine.commit(insert(1)).unwrap_err().code(), Code::Storage);
    }
}
