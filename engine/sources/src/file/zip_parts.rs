//! What the parts of a workbook will take once they are unpacked, which the library that reads them does not limit.

use std::io::{BufRead, BufReader, Cursor, Read};

use tallyflow::{Budget, Reservation};
use zip::ZipArchive;

use super::error::Problem;

/// The library streams a worksheet, but may make this many copies of a cell, and one cell may be all of it.
const COPIES: usize = 3;
/// About what the library keeps for each tag of the shared strings, and for each of the other parts that it keeps.
const STRING_TAG_BYTES: usize = 24;
const OTHER_TAG_BYTES: usize = 128;

/// Reserves the memory of the parts that the library keeps, and refuses a workbook that has too large a part.
///
/// The sizes that a zip file states may be false, so each part is unpacked and thrown away. Damage is left for the
/// library to find and to word.
pub(super) fn reserve(bytes: &[u8], budget: &Budget) -> Result<Reservation, Problem> {
    let mut kept = budget.empty_reservation();
    let Ok(mut archive) = ZipArchive::new(Cursor::new(bytes)) else { return Ok(kept) };
    let mut longest = 0;
    for index in 0..archive.len() {
        let Ok(part) = archive.by_index(index) else { continue };
        let name = String::from_utf8_lossy(part.name_raw()).to_ascii_lowercase();
        let (length, tags) = measure(part, budget)?;
        longest = longest.max(length);
        if name.ends_with("sharedstrings.xml") {
            kept.grow(length + tags * STRING_TAG_BYTES)?;
        } else if ["styles.xml", "workbook.xml", "workbook.xml.rels"].iter().any(|end| name.ends_with(end)) {
            kept.grow(length + tags * OTHER_TAG_BYTES)?;
        }
    }
    drop(budget.reserve(COPIES * longest)?);
    Ok(kept)
}

/// A part's length, and how many tags it has. It stops as soon as the part is too long for the budget.
fn measure(part: impl Read, budget: &Budget) -> Result<(usize, usize), Problem> {
    let mut part = BufReader::with_capacity(1 << 16, part);
    let mut length = 0;
    let mut tags = 0;
    while let Ok(piece @ [_, ..]) = part.fill_buf() {
        let read = piece.len();
        tags += memchr::memchr_iter(b'<', piece).count();
        length += read;
        drop(budget.reserve(length)?);
        part.consume(read);
    }
    Ok((length, tags))
}
