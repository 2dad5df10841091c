//! From a file's bytes to its text and its format.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{DecoderResult, Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use tallyflow::{Budget, Reservation};

use super::buffer::Buffer;
use super::error::{Lines, Problem};
use super::options::{FORMATS, Format, Options, choose};

/// How many bytes the encoding is guessed from, counting from the first that is not ASCII.
const SAMPLE: usize = 1 << 18;

/// A file's content, unpacked and decoded, by its format.
pub(super) enum Content {
    /// CSV or its kin, with the delimiter to take if the text shows none.
    Delimited(Text, u8),
    Json(Text),
    Xlsx(Buffer),
    Parquet(Buffer),
}

pub(super) struct Text {
    pub text: String,
    /// Its encoding, if that was guessed and is not UTF-8.
    pub guess: Option<&'static Encoding>,
    _reservation: Reservation,
}

impl Content {
    /// Unpacks and decodes a file's bytes, and finds its format. A file that `may_grow` can end within a
    /// character.
    pub fn new(
        name: &str,
        mut buffer: Buffer,
        options: &Options,
        may_grow: bool,
        budget: &Budget,
    ) -> Result<Content, Problem> {
        if buffer.bytes.starts_with(b"\x1f\x8b") {
            let damaged =
                |error| Problem::whole(format_args!("this gzip file is cut off or damaged: {error}"));
            buffer = Buffer::read(MultiGzDecoder::new(&buffer.bytes[..]), 0, budget, damaged)?;
        }
        let extension = name.trim_end_matches(".gz").rsplit_once('.').map(|(_, extension)| extension);
        let named = extension.and_then(|extension| choose(extension, FORMATS).ok());
        let format = match &buffer.bytes[..] {
            [b'P', b'K', 3, 4, ..] => return Ok(Content::Xlsx(buffer)),
            [b'P', b'A', b'R', b'1', .., b'P', b'A', b'R', b'1'] => return Ok(Content::Parquet(buffer)),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                return Err(Problem::whole(
                    "this is an xls workbook, or one with a password; save it as plain xlsx",
                ));
            }
            _ => options.format.or(named),
        };
        let text = |buffer| decode(buffer, options.encoding, may_grow);
        Ok(match format {
            Some(Format::Xlsx) => Content::Xlsx(buffer),
            Some(Format::Parquet) => Content::Parquet(buffer),
            Some(Format::Json) => Content::Json(text(buffer)?),
            Some(Format::Delimited(delimiter)) => Content::Delimited(text(buffer)?, delimiter),
            None => match text(buffer)? {
                text if text.text.trim_start().starts_with(['[', '{']) => Content::Json(text),
                text => Content::Delimited(text, b','),
            },
        })
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Content::Delimited(Text { text, .. }, _) | Content::Json(Text { text, .. }) => text.as_bytes(),
            Content::Xlsx(buffer) | Content::Parquet(buffer) => &buffer.bytes,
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
            // Without this, its capacity would double.
            text.reserve_exact(1);
            text.push('\n');
        }
    }
}

/// Decodes text in the `named` encoding, or else in the one that it seems to have.
fn decode(buffer: Buffer, named: Option<&'static Encoding>, may_grow: bool) -> Result<Text, Problem> {
    let Buffer { bytes, mut reservation } = buffer;
    let (mut text, encoding) = match String::from_utf8(bytes) {
        // The usual case needs no copy, and the detector would be slow to say the same.
        Ok(mut text) if named.is_none_or(|named| named == UTF_8) => {
            text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
            (text, UTF_8)
        }
        other => {
            let bytes = other.map_or_else(|error| error.into_bytes(), String::into_bytes);
            let encoding = named.unwrap_or_else(|| guess(&bytes, may_grow));
            let (text, used) = convert(&bytes, encoding, may_grow, &mut reservation)?;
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
    reservation.resize(text.capacity())?;
    Ok(Text { text, guess: is_guessed.then_some(encoding), _reservation: reservation })
}

fn guess(bytes: &[u8], may_grow: bool) -> &'static Encoding {
    let end = bytes.len().min(Encoding::ascii_valid_up_to(bytes) + SAMPLE);
    // The detector looks at little of the ASCII that comes first.
    let mut sample = bytes[end.saturating_sub(2 * SAMPLE)..end].to_vec();
    // The detector knows words and not amounts, so it takes `£5` for Polish. It is shown `€5` instead.
    for at in 1..sample.len() {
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
    mut bytes: &[u8],
    encoding: &'static Encoding,
    may_grow: bool,
    reservation: &mut Reservation,
) -> Result<(String, &'static Encoding), Problem> {
    let mut decoder = encoding.new_decoder();
    let mut text = String::new();
    loop {
        // Most text is about as long in UTF-8, though the worst is three times as long.
        let room = bytes.len() + bytes.len() / 8 + 16;
        reservation.grow(room)?;
        text.reserve_exact(room);
        let (result, read) = decoder.decode_to_string_without_replacement(bytes, &mut text, !may_grow);
        bytes = &bytes[read..];
        match result {
            DecoderResult::InputEmpty => break,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => {
                let name = decoder.encoding().name();
                let cause = format!("this is not {name} text; the option `encoding` says what it is");
                return Err(Problem::new(Lines::new(text.as_bytes()).at(text.len()), cause));
            }
        }
    }
    text.shrink_to_fit();
    Ok((text, decoder.encoding()))
}
