//! Runs `sqlparser`, for an expression or for SQL, and says where in a text its tokens and its complaints are.

use sqlparser::ast::{self, Spanned};
use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::{self, Location, Token, TokenWithSpan, Tokenizer};

use crate::data::{Code, Error, Limits, Result};
use crate::front::text::{Span, Text};

/// The tokens of a text, without its spaces and comments.
///
/// Each is given a place on one long line whose columns are bytes, so that finding it again takes no search.
pub(in crate::front) fn tokenize(text: &Text, dialect: &dyn Dialect) -> Result<Vec<TokenWithSpan>> {
    let mut walk = Walk { rest: text.value.char_indices(), at: Location::new(1, 1) };
    let mut tokens = Tokenizer::new(dialect, &text.value).tokenize_with_location().map_err(|error| {
        let start = walk.offset_of(error.location);
        Error::new(Code::Syntax, error.message.to_lowercase()).at(&text.place_of(start..start))
    })?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    for TokenWithSpan { span, .. } in &mut tokens {
        let [start, end] = [span.start, span.end].map(|at| Location::new(1, walk.offset_of(at) as u64 + 1));
        *span = tokenizer::Span::new(start, end);
    }
    Ok(tokens)
}

/// Goes through a text, counting lines and characters as the tokenizer does.
struct Walk<'t> {
    rest: std::str::CharIndices<'t>,
    at: Location,
}

impl Walk<'_> {
    /// The byte at a location, which must be no earlier than the last.
    fn offset_of(&mut self, location: Location) -> usize {
        while self.at < location {
            self.at = match self.rest.next() {
                Some((_, '\n')) => Location::new(self.at.line + 1, 1),
                Some(_) => Location::new(self.at.line, self.at.column + 1),
                None => break,
            };
        }
        self.rest.offset()
    }
}

/// Does some work on a tree of at most so many levels, whose longest run of operators has at most so many tokens.
///
/// The parser's frames are large, and a long run is a deep tree even to drop, so that may take a thread of its own.
pub(in crate::front) fn with_stack<T: Send>(
    levels: usize,
    run: usize,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    if levels <= 8 {
        return work();
    }
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size((levels << 17) + (run << 13)).spawn_scoped(scope, work);
        let thread =
            thread.map_err(|error| Error::new(Code::Stopped, format!("cannot start a thread: {error}")))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The most levels that the parser may go down. It spends one on each precedence that it passes, so the true depth is
/// checked as the tree is converted.
pub(in crate::front) fn most_levels(tokens: &[TokenWithSpan], limits: &Limits) -> usize {
    (4 * limits.expression_depth + 8).min(tokens.len() + 2)
}

pub(in crate::front) fn too_deep(text: &Text, limits: &Limits) -> Error {
    Error::limit("the expression's nesting", "expression_depth", limits.expression_depth).at(&text.span)
}

pub(in crate::front) fn too_long(span: &Span, limits: &Limits) -> Error {
    Error::limit("the expression's length", "expression_tokens", limits.expression_tokens).at(span)
}

/// Turns "Expected: x, found: y at Line: 1, Column: 2" into an error that points into a text, which is some `noun`.
pub(in crate::front) fn reworded(text: &Text, noun: &str, message: &str) -> Error {
    let (cause, column) = message.rsplit_once(" at Line: 1, Column: ").unwrap_or((message, ""));
    let start = column.parse().map_or(text.value.len(), |column: usize| column.saturating_sub(1));
    let cause = match cause.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: ")) {
        Some((wanted, "EOF")) => format!("expected {wanted}, but the {noun} ends"),
        Some((wanted, found)) => format!("expected {wanted}, but found `{found:.60}`"),
        None if cause.starts_with("No infix parser") => {
            "this operator is not part of the expression language".into()
        }
        None => cause.into(),
    };
    let start = text.value.floor_char_boundary(start);
    Error::new(Code::Syntax, cause).at(&text.place_of(start..start))
}

/// The place in the document of a token, or of all the text if the parser has not kept that.
pub(in crate::front) fn place(text: &Text, span: tokenizer::Span) -> Span {
    match [span.start, span.end].map(|location| (location.column as usize).checked_sub(1)) {
        [Some(start), Some(end)] => text.place_of(start..end.max(start)),
        _ => text.span.clone(),
    }
}

/// Likewise of a part of a tree. That takes a pass over it.
pub(in crate::front) fn place_of(text: &Text, tree: &impl Spanned) -> Span {
    place(text, tree.span())
}

/// A name as it is written, with its place.
pub(in crate::front) fn word(text: &Text, word: &ast::Ident) -> Text {
    Text { span: place(text, word.span), value: word.value.clone() }
}
