//! Parses one statement of PostgreSQL's dialect.

use sqlparser::ast::Statement;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{most_levels, place, reworded, tokenize, too_deep, too_long, with_stack};
use crate::data::{Code, Error, Limits, Result};
use crate::front::text::Text;

/// The parser knows no `exclude` in a frame. So that comes as the window's first partition key: a placeholder that is
/// this word, followed by the clause's second.
pub(in crate::front) const EXCLUSION: &str = "exclude ";

/// Parses a statement, and hands its tree to `work` on a stack that is deep enough for that.
pub(in crate::front) fn with_statement<T: Send>(
    text: &Text,
    limits: &Limits,
    work: impl FnOnce(&Statement) -> Result<T> + Send,
) -> Result<T> {
    if text.value.len() > limits.document_bytes {
        return Err(Error::limit("the statement's length", "document_bytes", limits.document_bytes));
    }
    let tokens = with_exclusions_moved(tokenize(text, &PostgreSqlDialect {})?);
    let run = longest_run(&tokens);
    if run > limits.expression_tokens {
        return Err(too_long(&text.span, limits));
    }
    let levels = most_levels(&tokens, limits);
    with_stack(levels, run, move || work(&parse(text, tokens, levels, limits)?))
}

fn parse(text: &Text, tokens: Vec<TokenWithSpan>, levels: usize, limits: &Limits) -> Result<Statement> {
    let dialect = PostgreSqlDialect {};
    let mut parser = Parser::new(&dialect).with_recursion_limit(levels).with_tokens_with_locations(tokens);
    let statement = parser.parse_statement().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(text, limits),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            reworded(text, "statement", &message)
        }
    })?;
    let mut has_ended = false;
    while parser.consume_token(&Token::SemiColon) {
        has_ended = true;
    }
    let TokenWithSpan { token, span } = parser.peek_token();
    let error = match token {
        Token::EOF => return Ok(statement),
        _ if has_ended => {
            Error::new(Code::Unsupported, "a second statement is not supported; send each by itself")
        }
        _ => Error::new(Code::Syntax, format!("expected the end of the statement, but found `{token}`")),
    };
    Err(error.at(&place(text, span)))
}

fn keyword(token: &TokenWithSpan) -> Keyword {
    if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword }
}

/// What lies between two brackets, as far as it has been read.
#[derive(Default)]
struct Bracket {
    set_operators: usize,
    /// The tokens since the last comma, and the longest run within brackets among those.
    run: usize,
    inner_run: usize,
    longest: usize,
}

impl Bracket {
    fn end_run(&mut self) -> usize {
        self.longest = self.longest.max(self.run + self.inner_run);
        self.run = 0;
        self.inner_run = 0;
        self.longest + self.set_operators
    }
}

/// The most tokens that can lie on one path down the tree. The items of a list are side by side, and so count apart.
fn longest_run(tokens: &[TokenWithSpan]) -> usize {
    let mut current = Bracket::default();
    let mut enclosing = Vec::new();
    for token in tokens {
        current.run += 1;
        match token.token {
            Token::Comma => _ = current.end_run(),
            Token::LParen | Token::LBracket => enclosing.push(std::mem::take(&mut current)),
            Token::RParen | Token::RBracket => {
                let inner = current.end_run();
                current = enclosing.pop().unwrap_or_default();
                current.inner_run = current.inner_run.max(inner);
            }
            _ if matches!(
                keyword(token),
                Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS
            ) =>
            {
                current.end_run();
                current.set_operators += 1;
            }
            _ => {}
        }
    }
    enclosing.iter_mut().chain([&mut current]).map(Bracket::end_run).sum()
}

/// Replaces each frame's `exclude` with its [marker](EXCLUSION).
fn with_exclusions_moved(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut moved = Vec::with_capacity(tokens.len());
    let mut starts = Vec::new();
    for token in tokens {
        match token.token {
            Token::LParen => starts.push(moved.len() + 1),
            Token::RParen => {
                if let Some(start) = starts.pop() {
                    move_exclusion(&mut moved, start);
                }
            }
            _ => {}
        }
        moved.push(token);
    }
    moved
}

/// Does so in the tokens from `start` on, if they are a window that ends with that clause.
fn move_exclusion(tokens: &mut Vec<TokenWithSpan>, mut start: usize) {
    use Keyword::*;
    let last_words = |count: usize| {
        let last = tokens[start..].iter().rev().take(count).rev();
        Vec::from_iter(last.map(|token| token.to_string().to_lowercase())).join(" ")
    };
    if !tokens[start..].iter().rev().take(3).any(|token| keyword(token) == EXCLUDE) {
        return;
    }
    let is_clause = |count: &usize| {
        let clause = last_words(*count);
        matches!(clause.strip_prefix(EXCLUSION), Some("current row" | "group" | "ties" | "no others"))
    };
    let Some(count) = [2, 3].into_iter().find(is_clause) else { return };
    let clause = tokens.split_off(tokens.len() - count);
    let marker = Token::Placeholder(format!("{EXCLUSION}{}", clause[1].to_string().to_lowercase()));
    if tokens
        .get(start)
        .is_some_and(|first| !matches!(keyword(first), PARTITION | ORDER | ROWS | RANGE | GROUPS))
    {
        start += 1;
    }
    let added = if tokens.get(start).is_some_and(|next| keyword(next) == PARTITION) {
        start = tokens.len().min(start + 2);
        vec![marker, Token::Comma]
    } else {
        vec![Token::make_keyword("PARTITION"), Token::make_keyword("BY"), marker]
    };
    tokens.splice(start..start, added.into_iter().map(|token| TokenWithSpan::new(token, clause[0].span)));
}
