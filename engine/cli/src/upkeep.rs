//! `tallyflow backup` and `tallyflow repair`.

use std::io::{Write, stdout};
use std::path::Path;

use tallyflow::{Backup, Repair};

use crate::screen::printable_lines;
use crate::stop::Stop;

pub fn backup(folder: &Path, copy: &Path) -> Result<(), Stop> {
    let backup = Backup::of(folder)?;
    let version = backup.version();
    backup.write_to(copy)?;
    say(&[format!("{} has a copy as of version {version}", copy.display())])
}

pub fn repair(folder: &Path) -> Result<(), Stop> {
    let Repair { version, lost, may_have_lost_more, set_aside, mended, .. } = tallyflow::repair(folder)?;
    let mut lines = Vec::from_iter(
        mended.iter().map(|file| format!("{} was damaged; that lost nothing", file.display())),
    );
    if let Some(file) = &set_aside {
        lines.push(format!("the journal was damaged; all from there on is now in {}", file.display()));
        let versions = match lost {
            Some(lost) if lost.start() == lost.end() => format!("version {} is lost", lost.start()),
            Some(lost) => format!("versions {} to {} are lost", lost.start(), lost.end()),
            None => format!("any definitions that were changed after version {version} are lost"),
        };
        lines.push(if may_have_lost_more { versions + ", with any later versions" } else { versions });
    }
    let state = if lines.is_empty() { "is sound" } else { "is repaired" };
    lines.push(format!("{} {state}, and opens at version {version}", folder.display()));
    say(&lines)
}

fn say(lines: &[String]) -> Result<(), Stop> {
    Ok(writeln!(stdout(), "{}", printable_lines(&lines.join("\n")))?)
}
