//! Shortens what an error shows, which may quote a value of many megabytes.

use std::borrow::Cow;

/// The most bytes of a message that are shown.
pub(crate) const LONGEST_MESSAGE: usize = 4_096;

/// The text, without its middle if it is longer than `most` bytes. The end stays, as that is often where a message
/// gives its cause.
pub(crate) fn abridged(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most {
        return text.into();
    }
    let start = &text[..text.floor_char_boundary(most / 2)];
    let end = &text[text.ceil_char_boundary(text.len() - most / 4)..];
    format!("{start}… ({} more bytes) …{end}", text.len() - start.len() - end.len()).into()
}
