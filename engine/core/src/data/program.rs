//! Tells this program from any other. Plans, rows and the hashes that place them agree only within one build.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::sync::{Arc, OnceLock};

static BUILD: OnceLock<Result<String, String>> = OnceLock::new();

/// The running program's file. It is opened at once, since an upgrade may replace it, and read only when that is needed.
#[derive(Clone)]
pub(crate) struct Program(Arc<io::Result<File>>);

impl Program {
    pub fn open() -> Program {
        Program(Arc::new(std::env::current_exe().and_then(File::open)))
    }

    /// Its version, its length and its checksum, or why it cannot be read.
    pub fn build(&self) -> Result<&'static str, &'static str> {
        let read = || match &*self.0 {
            Ok(file) => describe(file).map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        BUILD.get_or_init(read).as_deref().map_err(String::as_str)
    }
}

fn describe(file: &File) -> io::Result<String> {
    let mut program = BufReader::with_capacity(1 << 18, file);
    let mut checksum = crc32fast::Hasher::new();
    let mut length = 0;
    while let bytes @ [_, ..] = program.fill_buf()? {
        let read = bytes.len();
        checksum.update(bytes);
        program.consume(read);
        length += read;
    }
    Ok(format!("{}-{length}-{:08x}", env!("CARGO_PKG_VERSION"), checksum.finalize()))
}
