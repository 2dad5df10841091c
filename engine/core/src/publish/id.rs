//! The ids of events, by which a subscriber resumes.

use std::fmt;

/// What ends the id of an event that says that its view is stale.
const STALE: &str = "-stale";

/// What a view's rows follow from, besides the versions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Lineage {
    pub checksum: u32,
    pub is_final: bool,
}

/// Names an event. It is written `history-version`, then the last good version or `none` if the view is failed,
/// and then `-stale` if it is stale: `00c0ffee00c0ffee-12-9-stale`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Id {
    /// The number of the version's epoch, mixed with the publisher's checksum.
    pub(super) history: u64,
    pub version: u64,
    pub(super) held_rows: HeldRows,
    /// Whether its event said that the view was stale.
    pub(super) is_stale: bool,
}

/// Which rows a subscriber has after an event.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HeldRows {
    Current,
    /// The view is failed, and these are of its last good version, if the subscriber has had one.
    LastGood(Option<u64>),
}

impl Id {
    pub fn parse(text: &str) -> Option<Id> {
        let is_stale = text.ends_with(STALE);
        let mut parts = text.trim_end_matches(STALE).splitn(3, '-');
        let history = u64::from_str_radix(parts.next()?, 16).ok()?;
        let version = parts.next()?.parse().ok()?;
        let held_rows = match parts.next() {
            Some(good) => HeldRows::LastGood(good.parse().ok()),
            None => HeldRows::Current,
        };
        Some(Id { history, version, held_rows, is_stale })
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.history, self.version)?;
        match self.held_rows {
            HeldRows::Current => {}
            HeldRows::LastGood(Some(good)) => write!(f, "-{good}")?,
            HeldRows::LastGood(None) => f.write_str("-none")?,
        }
        f.write_str(if self.is_stale { STALE } else { "" })
    }
}
