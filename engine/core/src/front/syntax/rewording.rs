//! Rewords the tokens that PostgreSQL takes, and that the parser would refuse or misread.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

/// The parser knows no `exclude` in a frame. So that comes as the window's first partition key: a placeholder that is
/// this word, followed by the clause's second.
pub(in crate::front) const EXCLUSION: &str = "exclude ";

pub(super) const FUNCTIONS_OF_TABLES: [&str; 4] = ["tumble", "hop", "session", "at_arrival"];

pub(super) fn keyword(token: &TokenWithSpan) -> Keyword {
    if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword }
}

pub(super) fn for_the_parser(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut moved = Vec::with_capacity(tokens.len());
    let mut starts = Vec::new();
    let mut tokens = tokens.into_iter().peekable();
    if let Some(table) = tokens.next_if(|first| keyword(first) == Keyword::TABLE) {
        moved.extend(select_all(table.span));
    }
    while let Some(mut token) = tokens.next() {
        if is_only_a_name(&moved, &token, tokens.peek())
            && let Token::Word(word) = &mut token.token
        {
            word.keyword = Keyword::NoKeyword;
        }
        if let Token::SingleQuotedString(path) = &token.token
            && leads_to_table(&moved)
        {
            token.token = Token::make_word(path, Some('\''));
        }
        let closed = match token.token {
            Token::LParen => {
                starts.push(moved.len() + 1);
                None
            }
            Token::RParen => starts.pop(),
            _ => None,
        };
        if let Some(start) = closed {
            move_exclusion(&mut moved, start);
            if start > 1
                && starts.last() == Some(&(start - 1))
                && tokens.peek().is_some_and(goes_on_with_query)
            {
                select_from(&mut moved, start);
            }
        }
        moved.push(token);
    }
    moved
}

/// Whether PostgreSQL takes a word for a name here, though the parser knows it as a keyword.
fn is_only_a_name(before: &[TokenWithSpan], word: &TokenWithSpan, next: Option<&TokenWithSpan>) -> bool {
    use Keyword::*;
    let is_called = next.is_some_and(|next| next.token == Token::LParen);
    match keyword(word) {
        CONNECT | DIRECTORY | MATCH_CONDITION | MATCH_RECOGNIZE | OPEN | OUTPUT | PIVOT | PREWHERE
        | QUALIFY | SETTINGS | TOP | UNPIVOT => true,
        // Another dialect's kind of join is to be refused, and not taken for a table's alias.
        ANTI | ASOF | SEMI => next.is_none_or(|next| !matches!(keyword(next), JOIN | LEFT)),
        CUBE | ROLLUP | TRIM | UNNEST => !is_called,
        EXISTS => !is_called && !before.iter().rev().take(2).any(|token| keyword(token) == IF),
        INTERVAL => {
            let has_length = next.is_some_and(|next| {
                matches!(next.token, Token::SingleQuotedString(_) | Token::Number(..) | Token::Placeholder(_))
            });
            !is_called && !has_length && before.last().is_some_and(leads_to_value)
        }
        _ => false,
    }
}

/// Whether the next token is the first argument of a function in a `from`, which takes a table there.
fn leads_to_table(before: &[TokenWithSpan]) -> bool {
    let [.., clause, TokenWithSpan { token: Token::Word(name), .. }, bracket] = before else { return false };
    matches!(keyword(clause), Keyword::FROM | Keyword::JOIN)
        && FUNCTIONS_OF_TABLES.contains(&&*name.value.to_lowercase())
        && bracket.token == Token::LParen
}

/// Whether what follows a token is a value, and cannot be a type.
fn leads_to_value(token: &TokenWithSpan) -> bool {
    use Keyword::*;
    match token.token {
        Token::Word(_) => matches!(
            keyword(token),
            SELECT
                | DISTINCT
                | WHERE
                | HAVING
                | ON
                | BY
                | AND
                | OR
                | NOT
                | WHEN
                | THEN
                | ELSE
                | SET
                | RETURNING
        ),
        _ => token.token != Token::DoubleColon,
    }
}

fn select_all(span: Span) -> [TokenWithSpan; 3] {
    [Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]
        .map(|token| TokenWithSpan::new(token, span))
}

fn goes_on_with_query(token: &TokenWithSpan) -> bool {
    use Keyword::*;
    matches!(keyword(token), UNION | EXCEPT | INTERSECT | ORDER | LIMIT | OFFSET | FETCH)
}

/// In `((select …) union …)`, the parser would take the inner query for a value. If the tokens from `start` on are such
/// a query, this makes it `(select * from (select …) union …)`.
fn select_from(tokens: &mut Vec<TokenWithSpan>, start: usize) {
    let first = tokens[start..].iter().find(|token| token.token != Token::LParen);
    // As in `array_agg((select …) order by x)`.
    let is_argument = start > 2
        && matches!(&tokens[start - 3].token, Token::Word(word) if word.value.to_lowercase().ends_with("_agg"));
    if first.is_some_and(|first| matches!(keyword(first), Keyword::SELECT | Keyword::WITH | Keyword::VALUES))
        && !is_argument
    {
        let added = select_all(tokens[start - 1].span);
        tokens.splice(start - 1..start - 1, added);
    }
}

/// Replaces a frame's `exclude` with its [marker](EXCLUSION), if the tokens from `start` on end with that clause.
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
