//! The errors of storage.

use std::fmt::Display;
use std::io;
use std::path::Path;

use crate::data::{Code, Error};

pub(crate) fn io_error(doing: &str, path: &Path, error: &impl Display) -> Error {
    Error::new(Code::Storage, format!("cannot {doing} {}: {error}", path.display()))
}

/// Whether a write failed only for want of room.
pub(super) fn is_for_want_of_room(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge
    )
}

pub(crate) fn damaged(path: &Path, cause: impl Display) -> Error {
    let folder = path.parent().unwrap_or(path).display();
    let remedy = format!("restore a backup, or run `tallyflow repair {folder}` to see what can be kept");
    Error::new(Code::Damaged, format!("{} is damaged: {cause}; {remedy}", path.display()))
}
