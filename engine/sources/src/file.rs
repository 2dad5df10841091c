//! A file's text and its format.

use std::io::Read;
use std::path::Path;

use tallyflow::{Pipeline, Transaction, Type};

use crate::error::{Lines, Problem};
use crate::{Error, delimited, json};

/// How a file is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A header, and then rows, with commas between the cells.
    Csv,
    /// The same with tabs.
    Tsv,
    /// A list of objects, or objects one after another as in JSON Lines.
    Json,
}

impl Format {
    /// The format that a file's extension or a source's `format` names.
    pub fn named(name: &str) -> Option<Format> {
        match &*name.to_ascii_lowercase() {
            "csv" => Some(Format::Csv),
            "tsv" => Some(Format::Tsv),
            "json" | "jsonl" | "ndjson" => Some(Format::Json),
            _ => None,
        }
    }
}

/// A file that has been read into memory.
#[derive(Clone, Debug)]
pub struct File {
    name: String,
    text: String,
    format: Format,
}

impl File {
    /// Reads a file. Its format comes from its extension, or else from how it starts.
    pub fn open(path: impl AsRef<Path>) -> Result<File, Error> {
        let name = path.as_ref().display().to_string();
        let file = std::fs::File::open(path).map_err(|error| Problem::new(None, error).in_file(&name))?;
        File::read(&name, file)
    }

    /// Reads a stream to its end, as if it were a file called `name`.
    pub fn read(name: &str, mut stream: impl Read) -> Result<File, Error> {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).map_err(|error| Problem::new(None, error).in_file(name))?;
        let text = decode(bytes).map_err(|problem| problem.in_file(name))?;
        let named = name.rsplit_once('.').and_then(|(_, extension)| Format::named(extension));
        let format = named.unwrap_or(if text.trim_start().starts_with(['[', '{']) {
            Format::Json
        } else {
            Format::Csv
        });
        Ok(File { name: name.into(), text, format })
    }

    /// Reads it in this format, whatever it is called.
    #[must_use]
    pub fn format(self, format: Format) -> File {
        File { format, ..self }
    }

    /// Adds its rows to a transaction, as inserts into a dataset. The columns that `pipeline` does not
    /// declare have their types inferred. After an error the transaction has only some of the rows.
    pub fn load(
        &self,
        pipeline: &Pipeline,
        dataset: &str,
        transaction: &mut Transaction,
    ) -> Result<(), Error> {
        let declaration = pipeline.datasets().iter().find(|declared| declared.name() == dataset);
        let declared = |column: &str| declaration.map_or(Type::Any, |declared| declared.column_type(column));
        let mut load = transaction.load(dataset, &self.name);
        let outcome = match self.format {
            Format::Csv => delimited::read(&self.text, b',', declared, &mut load),
            Format::Tsv => delimited::read(&self.text, b'\t', declared, &mut load),
            Format::Json => json::read(&self.text, &mut load),
        };
        outcome.map_err(|problem| problem.in_file(&self.name))
    }
}

fn decode(mut bytes: Vec<u8>) -> Result<String, Problem> {
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    let refuse = |bytes: &[u8], offset| {
        Problem::new(Lines::new(bytes).at(offset), "this is not UTF-8 text; save the file as UTF-8")
    };
    // UTF-16 with no byte-order mark can be valid UTF-8, but it is full of zeros.
    if let Some(offset) = bytes.iter().take(4).position(|byte| *byte == 0) {
        return Err(refuse(&bytes, offset));
    }
    String::from_utf8(bytes).map_err(|error| refuse(error.as_bytes(), error.utf8_error().valid_up_to()))
}
