//! Journals that are cut off, damaged, in use, or from the future.

use std::fs;

use tallyflow::{Code, Engine};
use tempfile::{TempDir, tempdir};

use crate::{insert, install, journal, open, rows};

const HEADER: usize = 40;

/// A folder, and its journal as it was after each of two commits.
fn written() -> (TempDir, [Vec<u8>; 2]) {
    let folder = tempdir().unwrap();
    let copies = [1, 2].map(|x| {
        install(folder.path(), "from: t")
            .commit(insert(x).insert("t", serde_json::json!({"x": -x})))
            .unwrap();
        fs::read(journal(folder.path())).unwrap()
    });
    (folder, copies)
}

fn assert_refused(folder: &TempDir, bytes: &[u8], code: Code) {
    fs::write(journal(folder.path()), bytes).unwrap();
    let error = open(folder.path()).unwrap_err();
    assert!(error.code() == code && error.message().contains("tallyflow.journal"), "{error}");
    assert!(fs::read(journal(folder.path())).unwrap() == bytes, "it was changed");
}

#[test]
fn journal_that_is_cut_off_anywhere_is_refused() {
    let (folder, [_, whole]) = written();
    (0..whole.len()).for_each(|len| assert_refused(&folder, &whole[..len], Code::Damaged));
}

#[test]
fn journal_with_any_byte_changed_is_refused() {
    let (folder, [_, whole]) = written();
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << (at % 8);
        assert_refused(&folder, &damaged, Code::Damaged);
    }
}

/// The header is written after the sync, so a crash in between leaves the one from before.
#[test]
fn commit_that_a_crash_cut_short_is_there_whole_or_not_at_all() {
    let (folder, [first, second]) = written();
    for (len, zeros) in (first.len()..=second.len()).flat_map(|len| [(len, 0), (len, 500)]) {
        let crashed = [&first[..HEADER], &second[HEADER..len], &vec![0; zeros]].concat();
        fs::write(journal(folder.path()), &crashed).unwrap();
        open(folder.path()).unwrap().commit(insert(3)).unwrap();
        let kept =
            if crashed[HEADER..].starts_with(&second[HEADER..]) { r#"{"x":2}, {"x":-2}, "# } else { "" };
        assert_eq!(
            rows(&open(folder.path()).unwrap(), "main"),
            format!(r#"[{{"x":1}}, {{"x":-1}}, {kept}{{"x":3}}]"#)
        );
    }
}

#[test]
fn format_from_the_future_is_refused() {
    let (folder, [mut bytes, _]) = written();
    bytes[12] = 3;
    let checksum = crc32fast::hash(&bytes[..16]);
    bytes[16..20].copy_from_slice(&checksum.to_le_bytes());
    assert_refused(&folder, &bytes, Code::UnknownFormat);
    assert!(open(folder.path()).unwrap_err().message().contains("is in format 3"));
}

#[test]
fn second_opener_is_refused_until_the_first_has_gone() {
    let folder = tempdir().unwrap();
    let first = install(folder.path(), "from: t");
    assert_eq!(Engine::builder().workers(2).dir(folder.path()).build().unwrap_err().code(), Code::Locked);
    first.commit(insert(1)).unwrap();
    drop(first);
    assert_eq!(open(folder.path()).unwrap().version().unwrap(), 1);
}

#[test]
fn folder_that_is_a_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(open(file.path()).unwrap_err().code(), Code::Storage);
}
