//! Parses one statement of PostgreSQL's dialect.

use sqlparser::ast::Statement;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::rewording::{for_the_parser, keyword};
use super::tokens::{most_levels, place, reworded, tokenize, too_deep, too_long, with_stack};
use crate::data::{Code, Error, Limits, Result};
use crate::front::text::Text;

/// Parses a statement, and hands its tree to `work` on a stack that is deep enough for that.
pub(in crate::front) fn with_statement<T: Send>(
    text: &Text,
    limits: &Limits,
    work: impl FnOnce(&Statement) -> Result<T> + Send,
) -> Result<T> {
    if text.value.len() > limits.document_bytes {
        return Err(Error::limit("the statement's length", "document_bytes", limits.document_bytes));
    }
    let tokens = for_the_parser(tokenize(text, &PostgreSqlDialect {})?);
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
