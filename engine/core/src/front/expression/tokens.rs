//! Gets an expression's syntax tree from `sqlparser`, on this language's terms.
//!
//! SQL reserves hundreds of words, many of them everyday column names. So before parsing, a word
//! loses its keyword unless it stands where this language has a use for it.

use sqlparser::ast;
use sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::data::{Code, Error, Limits, Result};
use crate::front::syntax::{self, place, reworded, too_deep, too_long};
use crate::front::text::{Span, Text};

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
    convert: impl FnOnce(&ast::Expr) -> Result<T> + Send,
) -> Result<T> {
    let tokens = tokenize(text, limits)?;
    let levels = syntax::most_levels(&tokens, limits);
    syntax::with_stack(levels, tokens.len(), move || convert(&parse(text, tokens, levels, limits)?))
}

fn tokenize(text: &Text, limits: &Limits) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = syntax::tokenize(text, &Expressions)?;
    if tokens.len() > limits.expression_tokens {
        return Err(too_long(&text.span, limits));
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
            SUBSTRING | POSITION | OVERLAY | TRIM => has_words_between_arguments(&tokens[at + 1..]),
            BOTH | LEADING | TRAILING => keyword(near(-2)) == TRIM,
            FROM => matches!(keyword(near(-1)), BOTH | LEADING | TRAILING),
            ANY | ALL => *near(1) == Token::LParen && is_comparison(near(-1)),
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
                AND | OR
                    | IN
                    | BETWEEN
                    | LIKE
                    | ILIKE
                    | WHEN
                    | THEN
                    | ELSE
                    | AS
                    | FROM
                    | FOR
                    | PLACING
                    | ZONE
                    | TO
                    | ESCAPE
            ),
            Token::Word(word) => matches!(word.keyword, NULL | TRUE | FALSE),
            token => matches!(
                token,
                Token::Number(..) | Token::SingleQuotedString(_) | Token::RParen | Token::RBracket
            ),
        };
    }
}

/// Whether some tokens start with arguments as only SQL writes them, such as `(s from 2)` or `('a' in s)`.
fn has_words_between_arguments(tokens: &[TokenWithSpan]) -> bool {
    let mut depth = 0;
    for (at, token) in tokens.iter().enumerate() {
        match &token.token {
            Token::LParen => depth += 1,
            Token::RParen | Token::Comma if depth == 1 => return false,
            Token::RParen if depth > 1 => depth -= 1,
            _ if depth == 0 => return false,
            Token::Word(word) if depth == 1 && at > 1 => {
                let is_last =
                    tokens.get(at + 1).is_none_or(|next| matches!(next.token, Token::RParen | Token::Comma));
                if !is_last && matches!(word.keyword, Keyword::FROM | Keyword::FOR | Keyword::IN) {
                    return true;
                }
            }
            _ => {}
        }
    }
    false
}

fn is_comparison(token: &Token) -> bool {
    matches!(
        token,
        Token::Eq | Token::DoubleEq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq
    )
}

fn parse(text: &Text, tokens: Vec<TokenWithSpan>, levels: usize, limits: &Limits) -> Result<ast::Expr> {
    let mut parser =
        Parser::new(&Expressions).with_recursion_limit(levels).with_tokens_with_locations(tokens);
    let tree = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(text, limits),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            reworded(text, "expression", &message)
        }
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
