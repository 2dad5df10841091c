//! Text that remembers where it was written.

use std::ops::Range;

/// Some bytes of a document.
pub(crate) type Span = Range<usize>;

/// Text from a document, and its place there.
#[derive(Clone, Debug)]
pub(crate) struct Text {
    pub value: String,
    pub span: Span,
}

/// The same words are the same wherever they stand.
impl PartialEq for Text {
    fn eq(&self, other: &Text) -> bool {
        self.value == other.value
    }
}

impl Text {
    /// The place of some bytes of the value. If escapes or folding hide that, the place of all of it.
    pub fn place_of(&self, part: Range<usize>) -> Span {
        if self.span.len() == self.value.len() {
            self.span.start + part.start..self.span.start + part.end
        } else {
            self.span.clone()
        }
    }
}
