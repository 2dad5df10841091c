//! From a file's bytes to its text and its format.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use flate2::read::MultiGzDecoder;

use super::error::{Lines, Problem};
use super::options::{FORMATS, Format, Options, choose};

pub(super) enum Content {
    /// With the delimiter to take if the text shows none.
    Delimited(String, u8),
    Json(String),
    Xlsx(Vec<u8>),
    Parquet(Vec<u8>),
}

impl Content {
    /// A file that `may_grow` can end within a character.
    pub fn new(
        name: &str,
        mut bytes: Vec<u8>,
        options: &Options,
        may_grow: bool,
    ) -> Result<Content, Problem> {
        if bytes.starts_with(b"\x1f\x8b") {
            let packed = std::mem::take(&mut bytes);
            let unpacked = MultiGzDecoder::new(&packed[..]).read_to_end(&mut bytes);
            unpacked.map_err(|error| {
                Problem::whole(format_args!("this gzip file is cut off or damaged: {error}"))
            })?;
        }
        let named =
            name.trim_end_matches(".gz").rsplit_once('.').and_then(|(_, end)| choose(end, FORMATS).ok());
        let format = match &bytes[..] {
            [b'P', b'K', 3, 4, ..] => return Ok(Content::Xlsx(bytes)),
            [b'P', b'A', b'R', b'1', .., b'P', b'A', b'R', b'1'] => return Ok(Content::Parquet(bytes)),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                return Err(Problem::whole(
                    "this is an xls workbook, or one with a password; save it as plain xlsx",
                ));
            }
            _ => options.format.or(named),
        };
        let text = |bytes| decode(bytes, options.encoding, may_grow);
        Ok(match format {
            Some(Format::Xlsx) => Content::Xlsx(bytes),
            Some(Format::Parquet) => Content::Parquet(bytes),
            Some(Format::Json) => Content::Json(text(bytes)?),
            Some(Format::Delimited(delimiter)) => Content::Delimited(text(bytes)?, delimiter),
            None => match text(bytes)? {
                text if text.trim_start().starts_with(['[', '{']) => Content::Json(text),
                text => Content::Delimited(text, b','),
            },
        })
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Content::Delimited(text, _) | Content::Json(text) => text.as_bytes(),
            Content::Xlsx(bytes) | Content::Parquet(bytes) => bytes,
        }
    }

    /// Whether rows can be added at its end.
    pub fn is_lines(&self) -> bool {
        match self {
            Content::Delimited(..) => true,
            Content::Json(text) => !text.trim_start().starts_with('['),
            _ => false,
        }
    }
}

fn decode(mut bytes: Vec<u8>, named: Option<&'static Encoding>, may_grow: bool) -> Result<String, Problem> {
    let marked = Encoding::for_bom(&bytes).map(|(encoding, length)| {
        bytes.drain(..length);
        encoding
    });
    let encoding = marked.or(named).or(match bytes[..] {
        [1..=255, 0, ..] => Some(UTF_16LE),
        [0, 1..=255, ..] => Some(UTF_16BE),
        _ => None,
    });
    let mut text = match (encoding, String::from_utf8(bytes)) {
        (Some(encoding), bytes) => {
            convert(&bytes.map_or_else(|error| error.into_bytes(), String::into_bytes), encoding, may_grow)?
        }
        (None, Ok(text)) => text,
        (None, Err(error)) => {
            // UTF-8 that is cut off or damaged must not pass for the other.
            let has_utf8 = error.as_bytes().utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
            let is_cut = may_grow && error.utf8_error().error_len().is_none();
            convert(error.as_bytes(), if has_utf8 || is_cut { UTF_8 } else { WINDOWS_1252 }, may_grow)?
        }
    };
    // The end of a file, as DOS marked it.
    text.truncate(text.trim_end_matches('\x1a').len());
    match memchr::memchr(0, text.as_bytes()) {
        Some(at) => {
            Err(Problem::new(Lines::new(text.as_bytes()).at(at), "this is not text, as it has a zero byte"))
        }
        None => Ok(text),
    }
}

fn convert(bytes: &[u8], encoding: &'static Encoding, may_grow: bool) -> Result<String, Problem> {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let mut text =
        String::with_capacity(decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(0));
    match decoder.decode_to_string_without_replacement(bytes, &mut text, !may_grow).0 {
        encoding_rs::DecoderResult::InputEmpty => Ok(text),
        _ => Err(Problem::new(
            Lines::new(text.as_bytes()).at(text.len()),
            format_args!("this is not {} text; the option `encoding` says what it is", encoding.name()),
        )),
    }
}
