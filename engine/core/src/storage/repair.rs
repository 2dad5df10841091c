//! Checks a folder, and cuts a damaged journal back to its last sound group.

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backup::copy;
use super::chunks::ChunkReader;
use super::faults::io_error;
use super::files::{File, FileSystem, Native, Span};
use super::folder::Folder;
use super::frames::{FRAME, Frames, HEADER, Header, payload_len};
use super::journal::Records;
use super::manifest::{FileId, JOURNAL, SavedName};
use super::record::Record;
use crate::data::{Code, Error, Result};

/// How far past some damage the next sound frame is looked for, and the longest that is taken for one.
const SEARCHED: u64 = 4 << 20;

/// What [`repair`] has found and done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Repair {
    /// The version at which the folder now opens.
    pub version: u64,
    /// The versions that are known to be lost, if any are.
    pub lost: Option<RangeInclusive<u64>>,
    /// Whether the damage went on to the end, so that there may have been later ones too.
    pub may_have_lost_more: bool,
    /// The file that now has the journal from the damage on, if there was any there.
    pub set_aside: Option<PathBuf>,
    /// The damaged files that could be removed or mended with no loss.
    pub mended: Vec<PathBuf>,
}

/// Checks all of a durable engine's folder, which no engine may have open. If its journal is damaged, it keeps every
/// version before the damage, and sets the rest aside.
///
/// If a checkpoint's only copy of some rows is damaged, no version can be had. It then says so, and changes nothing.
pub fn repair(folder: impl AsRef<Path>) -> Result<Repair> {
    repair_on(Arc::new(Native), folder.as_ref())
}

/// Likewise on a simulated disk, for tests. It is no part of the API.
#[doc(hidden)]
pub fn repair_on(files: Arc<dyn FileSystem>, folder: &Path) -> Result<Repair> {
    let folder = Folder { files, path: folder.into() };
    let path = folder.journal();
    folder.require_no_orphans()?;
    let file = folder.open_file(JOURNAL, true)?;
    let _lock = folder.lock()?;
    let failed = |error| io_error("repair", &path, &error);

    // Format 1 is migrated again, which does no harm to a later one.
    let format = Header::read_format(&*file, &path)?.unwrap_or(1);
    let header = Header::read(&*file, &path).ok();
    let len = file.size().map_err(failed)?;
    let sound = Sound::of(&file, HEADER, len).map_err(failed)?;
    let Some(base) = sound.first_end else {
        return Err(beyond_repair(&path, "its start, which lists what the folder has,"));
    };
    let records = Records { path: path.clone(), file: Arc::clone(&file), end: sound.end };
    let caches = check_chunks(&folder, &records)?;

    let version = sound.version.unwrap_or(0);
    let mended = caches.iter().map(|cache| folder.path.join(cache.name())).collect();
    let mut repair = Repair { version, lost: None, may_have_lost_more: false, set_aside: None, mended };
    folder.remove(&caches);
    // Past the confirmed length lies only what a crash has left.
    let confirmed = header.map_or(len, |header| header.confirmed);
    if sound.end < confirmed {
        let (last, is_end_sound) = last_version(&file, sound.end, len, version).map_err(failed)?;
        repair.lost = (last > version).then_some(version + 1..=last);
        repair.may_have_lost_more = !is_end_sound || len < confirmed;
        repair.set_aside =
            Some(set_aside(&folder, Span { file: Arc::clone(&file), offset: sound.end, end: len })?);
    } else if header.is_some() {
        return Ok(repair);
    } else {
        repair.mended.push(path.clone());
    }
    file.write_at(0, &Header { format, confirmed: sound.end, base }.to_bytes()).map_err(failed)?;
    file.set_size(sound.end).and_then(|()| file.sync()).map_err(failed)?;
    Ok(repair)
}

fn beyond_repair(path: &Path, what: &str) -> Error {
    let message = format!(
        "{} cannot be repaired: {what} is damaged, and no earlier version is kept. Nothing has been changed; restore a backup",
        path.display()
    );
    Error::new(Code::Damaged, message)
}

/// A run of sound groups.
struct Sound {
    first_end: Option<u64>,
    end: u64,
    /// The last that they name.
    version: Option<u64>,
}

impl Sound {
    fn of(file: &Arc<dyn File>, start: u64, len: u64) -> io::Result<Sound> {
        let mut sound = Sound { first_end: None, end: start, version: None };
        let mut frames = Frames::new(file, start, len);
        let mut version = None;
        while let Some(ends_group) = frames.next()? {
            version = versions_in(&frames.payload).last().or(version);
            if ends_group {
                sound =
                    Sound { first_end: sound.first_end.or(Some(frames.offset)), end: frames.offset, version };
            }
        }
        Ok(sound)
    }
}

/// The versions that some records name, as far as those can be read.
fn versions_in(mut bytes: &[u8]) -> impl Iterator<Item = u64> {
    let records = std::iter::from_fn(move || {
        let (record, rest) = postcard::take_from_bytes::<Record<'_>>(bytes).ok()?;
        bytes = rest;
        Some(record)
    });
    records.filter_map(|record| if let Record::Version(version) = record { Some(version) } else { None })
}

/// The last version that can be found from a damaged group on, given the one before that. It also returns whether the
/// journal ends with a sound frame.
fn last_version(file: &Arc<dyn File>, mut offset: u64, len: u64, mut last: u64) -> io::Result<(u64, bool)> {
    loop {
        let mut frames = Frames::new(file, offset, len);
        while frames.next()?.is_some() {
            last = versions_in(&frames.payload).fold(last, u64::max);
        }
        let mut rest = vec![0; (len - frames.offset).min(SEARCHED) as usize];
        file.read_at(frames.offset, &mut rest)?;
        if rest.iter().all(|byte| *byte == 0) {
            return Ok((last, frames.offset > offset));
        }
        // What is read from a damaged frame is believed only if it is what would come next.
        for version in versions_in(rest.get(FRAME..).unwrap_or_default()) {
            last += u64::from(version == last + 1);
        }
        match find_frame(file, frames.offset, &rest, len)? {
            Some(found) => offset = found,
            None => return Ok((last, false)),
        }
    }
}

/// The offset of the first sound frame that starts within some bytes, after the first of those.
fn find_frame(file: &Arc<dyn File>, offset: u64, bytes: &[u8], len: u64) -> io::Result<Option<u64>> {
    for (start, head) in (offset..).zip(bytes.array_windows::<FRAME>()).skip(1) {
        let is_likely = head[FRAME - 1] <= 1 && (1..=SEARCHED).contains(&payload_len(*head));
        if is_likely && Frames::new(file, start, len).next()?.is_some() {
            return Ok(Some(start));
        }
    }
    Ok(None)
}

/// Reads every chunk, and returns the caches that are there and are damaged.
fn check_chunks(folder: &Folder, records: &Records) -> Result<Vec<FileId>> {
    let mut reader = ChunkReader::new(folder);
    let mut caches = Vec::new();
    records.read(|record, _| {
        let Record::Saved { name, members } = record else { return Ok(()) };
        for (saved, chunk) in
            members.iter().flat_map(|saved| saved.chunks.iter().map(move |chunk| (saved, chunk)))
        {
            let path = folder.path.join(chunk.file.name());
            match (reader.read(saved.member, chunk), &name) {
                (Ok(_), _) => {}
                (Err(error), _) if error.code() != Code::Damaged => return Err(error),
                (_, SavedName::Table(dataset)) => {
                    return Err(beyond_repair(&path, &format!("its copy of `{dataset}`")));
                }
                (_, SavedName::Reservoir(_)) => {
                    return Err(beyond_repair(&path, "its copy of a stream's state"));
                }
                _ if !caches.contains(&chunk.file) => caches.push(chunk.file),
                _ => {}
            }
        }
        Ok(())
    })?;
    let present = folder.checkpoint_files();
    caches.retain(|cache| present.contains(cache));
    Ok(caches)
}

/// Copies the rest of a journal to a file whose name no other has.
fn set_aside(folder: &Folder, mut rest: Span) -> Result<PathBuf> {
    let mut names = (1..).map(|number| format!("{JOURNAL}.damaged-{number}"));
    let name = names
        .find(|name| !folder.files.exists(&folder.path.join(name)).unwrap_or(false))
        .expect("the names never end");
    let path = folder.path.join(&name);
    copy(&mut rest, &*folder.create_file(&name)?).map_err(|error| io_error("write to", &path, &error))?;
    folder.sync()?;
    Ok(path)
}
