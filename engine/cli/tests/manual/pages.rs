//! The README and the pages under `docs/`, and the blocks of code in them.

use std::path::{Path, PathBuf};

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

pub fn pages() -> Vec<String> {
    let docs = std::fs::read_dir(root().join("docs")).unwrap();
    let docs = docs.map(|file| format!("docs/{}", file.unwrap().file_name().display()));
    docs.filter(|page| page.ends_with(".md")).chain(["README.md".into()]).collect()
}

/// Each block's language and text.
pub fn all_blocks(page: &str) -> Vec<(String, String)> {
    let text = read(page);
    let blocks = text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    blocks.map(|(language, text)| (language.into(), text.into())).collect()
}

/// It fails unless there are just so many, so that a new one cannot go unchecked.
#[track_caller]
pub fn blocks<const N: usize>(page: &str, language: &str) -> [String; N] {
    let blocks = all_blocks(page).into_iter().filter(|block| block.0 == language).map(|block| block.1);
    Vec::from_iter(blocks).try_into().unwrap()
}

/// All that is outside the blocks.
pub fn prose(page: impl AsRef<Path>) -> String {
    read(page).split("```").step_by(2).collect()
}
