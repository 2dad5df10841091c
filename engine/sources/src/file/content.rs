//! From a file's bytes to its text and its format.

use std::io::Read;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{DecoderResult, Encoding, UTF_8};
use flate2::read::MultiGzDecoder;

use super::error::{Lines, Problem};
use super::options::{FORMATS, Format, Options, choose};

/// How many bytes the encoding is guessed from, counting from the first that is not ASCII.
const SAMPLE: usize = 1 << 18;

/// A file's content, unpacked and decoded, by its format.
#[derive(Clone)]
pub(super) enum Content {
    /// CSV or its kin, with the delimiter to take if the text shows none.
    Delimited(Text, u8),
    Json(Text),
    Xlsx(Vec<u8>),
    Parquet(Vec<u8>),
}

#[derive(Clone)]
pub(super) struct Text {
    pub text: String,
    /// Its encoding, if that was guessed and is not UTF-8.
    pub guess: Option<&'static Encoding>,
}

impl Content {
    /// Unpacks and decodes a file's bytes, and finds its format. A file that `may_grow` can end within a
    /// character.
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
        let extension = name.trim_end_matches(".gz").rsplit_once('.').map(|(_, extension)| extension);
        let named = extension.and_then(|extension| choose(extension, FORMATS).ok());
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
                text if text.text.trim_start().starts_with(['[', '{']) => Content::Json(text),
                text => Content::Delimited(text, b','),
            },
        })
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Content::Delimited(Text { text, .. }, _) | Content::Json(Text { text, .. }) => text.as_bytes(),
            Content::Xlsx(bytes) | Content::Parquet(bytes) => bytes,
        }
    }

    /// Its encoding, if that was guessed and is not UTF-8.
    pub fn guess(&self) -> Option<&'static Encoding> {
        match self {
            Content::Delimited(text, _) | Content::Json(text) => text.guess,
            Content::Xlsx(_) | Content::Parquet(_) => None,
        }
    }

    /// Whether rows can be added at its end.
    pub fn is_lines(&self) -> bool {
        match self {
            Content::Delimited(..) => true,
            Content::Json(Text { text, .. }) => !text.trim_start().starts_with('['),
            _ => false,
        }
    }

    /// Ends its last line, for a file to which nothing more will be written.
    pub fn end_last_line(&mut self) {
        if let Content::Delimited(Text { text, .. }, _) | Content::Json(Text { text, .. }) = self
            && !text.ends_with('\n')
        {
            text.push('\n');
        }
    }
}

/// Decodes text in the `named` encoding, or else in the one that it seems to have.
fn decode(bytes: Vec<u8>, named: Option<&'static Encoding>, may_grow: bool) -> Result<Text, Problem> {
    let (mut text, encoding) = match String::from_utf8(bytes) {
        // The usual case needs no copy, and the detector would be slow to say the same.
        Ok(mut text) if named.is_none_or(|named| named == UTF_8) => {
            text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
            (text, UTF_8)
        }
        other => {
            let bytes = other.map_or_else(|error| error.into_bytes(), String::into_bytes);
            let encoding = named.unwrap_or_else(|| guess(&bytes, may_grow));
            let (text, used) = convert(&bytes, encoding, may_grow)?;
            // Where a byte-order mark overrules it, nothing rests on the guess.
            (text, if used == encoding { encoding } else { UTF_8 })
        }
    };
    // The end of a file, as DOS marked it.
    text.truncate(text.trim_end_matches('\x1a').len());
    if let Some(at) = memchr::memchr(0, text.as_bytes()) {
        let cause = "this is not text, as it has a zero byte; if it is UTF-16, set the option `encoding` to `utf-16le` or `utf-16be`";
        return Err(Problem::new(Lines::new(text.as_bytes()).at(at), cause));
    }
    let is_guessed = named.is_none() && encoding != UTF_8;
    Ok(Text { text, guess: is_guessed.then_some(encoding) })
}

fn guess(bytes: &[u8], may_grow: bool) -> &'static Encoding {
    let end = bytes.len().min(Encoding::ascii_valid_up_to(bytes) + SAMPLE);
    let mut sample = bytes[..end].to_vec();
    // The detector knows words and not amounts, so it takes `£5` for Polish. It is shown `€5` instead.
    for at in 1..end {
        if let [..0x80, 0xa3, b'0'..=b'9', ..] = sample[at - 1..] {
            sample[at] = 0x80;
        }
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample, end == bytes.len() && !may_grow);
    detector.guess(None, Utf8Detection::Allow)
}

/// Returns the text and the encoding that was used, which is that of its byte-order mark if it has one.
fn convert(
    bytes: &[u8],
    encoding: &'static Encoding,
    may_grow: bool,
) -> Result<(String, &'static Encoding), Problem> {
    let mut decoder = encoding.new_decoder();
    let mut text =
        String::with_capacity(decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(0));
    match decoder.decode_to_string_without_replacement(bytes, &mut text, !may_grow).0 {
        DecoderResult::InputEmpty => Ok((text, decoder.encoding())),
        _ => Err(Problem::new(
            Lines::new(text.as_bytes()).at(text.len()),
            format_args!(
                "this is not {} text; the option `encoding` says what it is",
                decoder.encoding().name()
            ),
        )),
    }
}
