//! The files of checkpoints. Each is written once, and is nothing but *chunks*: pieces of saved state, end to end.
//!
//! The journal says where each chunk is, what it is part of, and its checksum.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use tallyflow_operators::ops::operator::{Edit, Piece, Section};

use super::faults::{damaged, io_error};
use super::files::File;
use super::folder::Folder;
use super::journal::BACKLOG;
use super::manifest::{Chunk, FileId};
use super::record::Bytes;
use crate::data::Result;
use crate::worker::{Member, SavedPiece};

/// A piece as a chunk has it: a list of rows, or of changes a list of an optional old row and an optional new one.
pub(crate) fn encode(Piece { section, edits }: &Piece, bytes: Vec<u8>) -> Vec<u8> {
    let sides = edits.iter().map(|edit| (edit.old.as_ref().map(Bytes::of), edit.new.as_ref().map(Bytes::of)));
    let encoded = match section {
        Section::Changes(_) => postcard::to_extend(&Vec::from_iter(sides), bytes),
        _ => postcard::to_extend(&Vec::from_iter(sides.filter_map(|(_, row)| row)), bytes),
    };
    encoded.expect("rows serialise")
}

fn decode(section: Section, bytes: &[u8]) -> postcard::Result<Piece> {
    let Section::Changes(_) = section else {
        let rows: Vec<Bytes<'_>> = postcard::from_bytes(bytes)?;
        return Ok(Piece::of(section, rows.into_iter().map(Bytes::row)));
    };
    let sides: Vec<(Option<Bytes<'_>>, Option<Bytes<'_>>)> = postcard::from_bytes(bytes)?;
    let edits =
        sides.into_iter().map(|(old, new)| Edit { old: old.map(Bytes::row), new: new.map(Bytes::row) });
    Ok(Piece { section, edits: edits.collect() })
}

/// Writes one file, which it creates with its first chunk.
pub(crate) struct ChunkWriter {
    id: FileId,
    file: Option<Arc<dyn File>>,
    len: u64,
    written_back: u64,
    bytes: Vec<u8>,
}

impl ChunkWriter {
    pub fn new(id: FileId) -> ChunkWriter {
        ChunkWriter { id, file: None, len: 0, written_back: 0, bytes: Vec::new() }
    }

    pub fn write(&mut self, folder: &Folder, saved: &SavedPiece) -> Result<Chunk> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(folder.create_file(&self.id.name())?),
        };
        let failed = |error| io_error("write to", &folder.path.join(self.id.name()), &error);
        self.bytes.clear();
        self.bytes = encode(&saved.piece, std::mem::take(&mut self.bytes));
        file.write_at(self.len, &self.bytes).map_err(failed)?;
        let chunk = Chunk::of(&self.bytes, self.id, self.len, saved.piece.section, saved.worker);
        self.len += chunk.len;
        if self.len - self.written_back >= BACKLOG {
            file.write_back().map_err(failed)?;
            self.written_back = self.len;
        }
        Ok(Chunk { block: saved.block, ..chunk })
    }

    /// Waits until the file and its name are on disk, if it has been created.
    pub fn sync(&self, folder: &Folder) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        file.sync().map_err(|error| io_error("write to", &folder.path.join(self.id.name()), &error))?;
        folder.sync()
    }

    /// Its file and that one's length, if it has been created.
    pub fn size(&self) -> Option<(FileId, u64)> {
        self.file.as_ref().map(|_| (self.id, self.len))
    }
}

/// Reads chunks, and checks them.
pub(crate) struct ChunkReader {
    folder: Folder,
    files: HashMap<FileId, Arc<dyn File>>,
    bytes: Vec<u8>,
}

impl ChunkReader {
    /// It keeps at most so many files open.
    const MOST_OPEN: usize = 64;

    pub fn new(folder: &Folder) -> ChunkReader {
        ChunkReader { folder: folder.clone(), files: HashMap::new(), bytes: Vec::new() }
    }

    pub fn read(&mut self, member: Member, chunk: &Chunk) -> Result<SavedPiece> {
        let path = self.folder.path.join(chunk.file.name());
        let bad =
            || damaged(&path, format_args!("the chunk at byte {} is not as it was written", chunk.offset));
        self.read_bytes(chunk).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => damaged(&path, "it is missing"),
            io::ErrorKind::UnexpectedEof => damaged(&path, "it has been cut off"),
            _ => io_error("read", &path, &error),
        })?;
        if crc32fast::hash(&self.bytes) != chunk.checksum {
            return Err(bad());
        }
        let piece = decode(chunk.section, &self.bytes).map_err(|_| bad())?;
        Ok(SavedPiece { member, worker: chunk.worker, block: chunk.block, piece })
    }

    fn read_bytes(&mut self, chunk: &Chunk) -> io::Result<()> {
        if !self.files.contains_key(&chunk.file) {
            if self.files.len() == ChunkReader::MOST_OPEN {
                self.files.clear();
            }
            let file = self.folder.files.open(&self.folder.path.join(chunk.file.name()), false)?;
            self.files.insert(chunk.file, file);
        }
        self.bytes.resize(chunk.len as usize, 0);
        self.files[&chunk.file].read_at(chunk.offset, &mut self.bytes)
    }
}
