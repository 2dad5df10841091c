//! Gets an expression's syntax tree from `sqlparser`, on this language's terms.
//!
//! SQL reserves hundreds of words, many of them everyday column names. So before parsing, a word
//! loses its keyword unless it stands where this language has a use for it.

use sqlparser::ast;
use sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{self, Location, Token, TokenWithSpan, Tokenizer};

use crate::data::{Code, Error, Limits, Result};
use crate::front::document::{Span, Text};

/// The dialect of SQL in which expressions are written.
#[derive(Debug)]
struct Expressions;

impl Dialect for Expressions {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    /// As in PostgreSQL, `in`, `between` and `like` bind more tightly than a comparison.
    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Between | Precedence::Like => GenericDialect.prec_value(Precedence::Eq) + 1,
            other => GenericDialect.prec_value(other),
        }
    }

    /// Otherwise each keyword that fails to parse is tried again as a name, which doubles the work at every level.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        keyword != Keyword::NoKeyword
    }
}

/// Parses `text`, and hands the tree to `convert`.
pub(super) fn with_tree<T: Send>(
    text: &Text,
    limits: &Limits,
    convert: impl FnOnce(ast::Expr) -> Result<T> + Send,
) -> Result<T> {
    let tokens = tokenize(text, limits)?;
    // The parser spends a level on each precedence that it passes, so the true depth is checked in `convert`.
    let levels = (4 * limits.expression_depth + 8).min(tokens.len() + 2);
    // Its frames are large, and a long run of operators is a deep tree even to drop.
    let stack = (levels << 17) + (tokens.len() << 10);
    let run = move || convert(parse(text, tokens, levels, limits)?);
    if levels <= 8 {
        return run();
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(stack).spawn_scoped(scope, run);
        let thread =
            thread.map_err(|error| Error::new(Code::Stopped, format!("cannot start a thread: {error}")))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn tokenize(text: &Text, limits: &Limits) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Tokenizer::new(&Expressions, &text.value).tokenize_with_location().map_err(|error| {
        let start = offset(&text.value, error.location);
        Error::new(Code::Syntax, error.message.to_lowercase()).at(&text.place_of(start..start))
    })?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if tokens.len() > limits.expression_tokens {
        return Err(Error::limit("the expression's length", "expression_tokens", limits.expression_tokens)
            .at(&text.span));
    }
    let is_over = |token: &Token| matches!(token, Token::Word(word) if word.keyword == Keyword::OVER);
    if let Some([_, over]) =
        tokens.array_windows().find(|[call, next]| call.token == Token::RParen && is_over(&next.token))
    {
        return Err(window_function("over", &place(text, over.span)));
    }
    free_names(&mut tokens);
    Ok(tokens)
}

/// Takes the keyword off each word that stands where a name could.
///
/// In `case when end > 1 then date end`, the first `end` and `date` stand where an operand is due, and become
/// names. The last `end` follows an operand, and stays a keyword.
fn free_names(tokens: &mut [TokenWithSpan]) {
    use Keyword::*;
    let keyword = |token: &Token| if let Token::Word(word) = token { word.keyword } else { NoKeyword };
    // Whether the tokens so far end with a whole operand, so that a name cannot come next.
    let mut after_operand = false;
    for at in 0..tokens.len() {
        let near = |offset| {
            at.checked_add_signed(offset).and_then(|at| tokens.get(at)).map_or(&Token::EOF, |t| &t.token)
        };
        // `extract(year from ts)` becomes the plain call `extract('year', ts)`.
        let extracts = near(-2).to_string().eq_ignore_ascii_case("extract") && *near(-1) == Token::LParen;
        if extracts && keyword(near(1)) == FROM {
            if let Token::Word(part) = near(0) {
                tokens[at].token = Token::SingleQuotedString(part.value.clone());
            }
            tokens[at + 1].token = Token::Comma;
            continue;
        }
        let stays_keyword = match keyword(near(0)) {
            _ if *near(-1) == Token::Period => false,
            _ if after_operand => true,
            NOT | CASE | NULL | TRUE | FALSE => true,
            WHEN => keyword(near(-1)) == CASE,
            WHERE => keyword(near(-2)) == FILTER,
            CAST | TRY_CAST => *near(1) == Token::LParen,
            INTERVAL | DATE | TIMESTAMP => matches!(near(1), Token::SingleQuotedString(_)),
            DISTINCT => *near(-1) == Token::LParen && *near(1) != Token::RParen,
            _ => false,
        };
        after_operand = match &mut tokens[at].token {
            Token::Word(word) if !stays_keyword => {
                word.keyword = NoKeyword;
                true
            }
            // These go on to another keyword, as in `is not distinct from`.
            Token::Word(word) if matches!(word.keyword, NOT | DISTINCT) => after_operand,
            Token::Word(word) if after_operand => !matches!(
                word.keyword,
                AND | OR | IN | BETWEEN | LIKE | ILIKE | WHEN | THEN | ELSE | AS | FROM
            ),
            Token::Word(word) => matches!(word.keyword, NULL | TRUE | FALSE),
            token => matches!(
                token,
                Token::Number(..) | Token::SingleQuotedString(_) | Token::RParen | Token::RBracket
            ),
        };
    }
}

fn parse(text: &Text, tokens: Vec<TokenWithSpan>, levels: usize, limits: &Limits) -> Result<ast::Expr> {
    let mut parser =
        Parser::new(&Expressions).with_recursion_limit(levels).with_tokens_with_locations(tokens);
    let tree = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(text, limits),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => reworded(text, &message),
    })?;
    match parser.peek_token() {
        TokenWithSpan { token: Token::EOF, .. } => Ok(tree),
        TokenWithSpan { token, span } => {
            let message = format!("expected an operator or the end of the expression, but found `{token}`");
            Err(Error::new(Code::Syntax, message).at(&place(text, span)))
        }
    }
}

pub(super) fn window_function(word: &str, span: &Span) -> Error {
    let message = format!("`{word}` needs a window, which an expression cannot have; use a `window` stage");
    Error::new(Code::MisplacedAggregate, message).at(span)
}

pub(super) fn too_deep(text: &Text, limits: &Limits) -> Error {
    Error::limit("the expression's nesting", "expression_depth", limits.expression_depth).at(&text.span)
}

/// Turns "Expected: x, found: y at Line: 1, Column: 2" into an error that points into the document.
fn reworded(text: &Text, message: &str) -> Error {
    let (cause, location) = message.rsplit_once(" at Line: ").unwrap_or((message, ""));
    let location = location.split_once(", Column: ");
    let location =
        location.and_then(|(line, column)| Some(Location::new(line.parse().ok()?, column.parse().ok()?)));
    let start = location.map_or(text.value.len(), |location| offset(&text.value, location));
    let cause = match cause.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: ")) {
        Some((wanted, "EOF")) => format!("expected {wanted}, but the expression ends"),
        Some((wanted, found)) => format!("expected {wanted}, but found `{found:.60}`"),
        None if cause.starts_with("No infix parser") => {
            "this operator is not part of the expression language".into()
        }
        None => cause.into(),
    };
    Error::new(Code::Syntax, cause).at(&text.place_of(start..start))
}

/// The place in the document of a token.
pub(super) fn place(text: &Text, span: tokenizer::Span) -> Span {
    let start = offset(&text.value, span.start);
    let end = offset(&text.value, span.end);
    text.place_of(start..end.max(start))
}

/// The byte at a line and a character, both counted from 1.
fn offset(text: &str, location: Location) -> usize {
    let lines_before = location.line.saturating_sub(1) as usize;
    let characters_before = location.column.saturating_sub(1) as usize;
    let line_start: usize = text.split_inclusive('\n').take(lines_before).map(str::len).sum();
    let character = text[line_start..].char_indices().nth(characters_before);
    character.map_or(text.len(), |(offset, _)| line_start + offset)
}
