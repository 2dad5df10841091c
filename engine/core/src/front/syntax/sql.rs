//! A statement as a definition keeps it: as text, which is parsed again whenever it is planned.

use indexmap::IndexMap;
use sqlparser::ast::Statement;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::statement::with_statement;
use super::tables::{folded, tables_of, write_after_with};
use super::tokens::{place, tokenize};
use crate::data::{Code, Error, Limits, Result, Timestamp, Value};
use crate::front::text::{Span, Text};

/// What SQL has besides `now()` for the time of the clock.
pub(in crate::front) const CLOCK_WORDS: [&str; 5] =
    ["current_timestamp", "current_date", "localtimestamp", "transaction_timestamp", "statement_timestamp"];

#[derive(Clone, Debug)]
pub(crate) struct Sql {
    /// Places in it count from its own start.
    pub text: Text,
    /// The same as its document spells it, with any quotes, escapes and indents, and where that starts.
    pub(in crate::front) written: String,
    pub(in crate::front) start: usize,
    /// The tables that it names, each once, with their places in the document.
    pub inputs: Vec<Text>,
    /// Those of them that are in single quotes, as the paths of files are.
    pub files: Vec<Text>,
    /// The values of `$1`, `$2` and so on.
    pub params: Vec<Value>,
    /// Where it has the constants for which each subscriber gives a value of its own.
    pub asked: Vec<usize>,
    /// Whether it is part of a statement, which is refused for a column that its tables do not have now.
    pub is_strict: bool,
    /// If it is run once, the value of `now()`.
    pub now: Option<Timestamp>,
}

impl Sql {
    /// Reads a view's query, which is some text of a document.
    pub fn of_view(text: &Text, document: &str, limits: &Limits) -> Result<Sql> {
        let written = document.get(text.span.clone()).unwrap_or_default().into();
        let mut sql = Sql { written, start: text.span.start, ..Sql::unread(&text.value) };
        sql.read(limits, |statement, _| match statement {
            Statement::Query(_) if write_after_with(statement).is_none() => Ok(()),
            _ => Err(Error::new(Code::Syntax, "this must be a query, such as a `select`")),
        })
        .map_err(|error| error.or_at(|| text.span.clone()))?;
        Ok(sql)
    }

    /// A statement that stands by itself, and has yet to be [read](Sql::read).
    pub fn unread(text: &str) -> Sql {
        Sql {
            text: Text { value: text.into(), span: 0..text.len() },
            written: text.into(),
            start: 0,
            inputs: Vec::new(),
            files: Vec::new(),
            params: Vec::new(),
            asked: Vec::new(),
            is_strict: false,
            now: None,
        }
    }

    /// Finds its inputs, and has `inspect` look at its tree meanwhile.
    pub(in crate::front) fn read<T: Send>(
        &mut self,
        limits: &Limits,
        inspect: impl FnOnce(&Statement, &Sql) -> Result<T> + Send,
    ) -> Result<T> {
        let (found, outcome) = self.with_tree(limits, |statement| {
            let mut found = IndexMap::new();
            for name in tables_of(statement) {
                found
                    .entry(folded(name))
                    .or_insert((place(&self.text, name.span), name.quote_style == Some('\'')));
            }
            if found.len() > limits.stages {
                return Err(Error::limit("the number of tables", "stages", limits.stages));
            }
            Ok((found, inspect(statement, self)?))
        })?;
        for (value, (span, is_file)) in found {
            let input = Text { value, span: self.in_document(&span) };
            self.files.extend(is_file.then(|| input.clone()));
            self.inputs.push(input);
        }
        Ok(outcome)
    }

    /// Parses it for some `work`, whose errors come to point into the document.
    pub(in crate::front) fn with_tree<T: Send>(
        &self,
        limits: &Limits,
        work: impl FnOnce(&Statement) -> Result<T> + Send,
    ) -> Result<T> {
        with_statement(&self.text, limits, work).map_err(|error| {
            let span = error.span().unwrap_or(self.text.span.clone());
            error.at(&self.in_document(&span))
        })
    }

    /// What is wrong with an input that is not there, if it is a file, or one of those `known` in another case.
    pub fn misnamed<'k>(&self, name: &str, mut known: impl Iterator<Item = &'k str>) -> Option<Error> {
        let input = self.inputs.iter().find(|input| input.value == name)?;
        let remedy = if self.files.contains(input) {
            "only `tallyflow sql` reads a file that a query names, so load it into a dataset".into()
        } else {
            let other = known.find(|known| known.to_lowercase() == name)?;
            format!("a name is in lower case unless it is in double quotes, so write \"{other}\"")
        };
        Some(
            Error::new(Code::UnknownDataset, format!("unknown table `{name:.100}`; {remedy}"))
                .at(&input.span),
        )
    }

    /// Its tokens, with `?` for the constants that are asked for, and each other parameter's value. Two queries for which
    /// this is the same can have one plan.
    pub fn pattern(&self) -> Result<String> {
        let mut words = Vec::new();
        for token in tokenize(&self.text, &PostgreSqlDialect {})? {
            let span = place(&self.text, token.span);
            words.push(match token.token {
                _ if self.asked.contains(&span.start) => "?".into(),
                Token::Placeholder(name) => format!("{:?}", self.parameter(&name)?),
                Token::Word(word) if word.quote_style.is_none() => word.value.to_lowercase(),
                Token::SemiColon => continue,
                _ => self.text.value[span].into(),
            });
        }
        Ok(words.join(" "))
    }

    /// The value of `$1` or the like.
    pub fn parameter(&self, name: &str) -> Result<&Value> {
        let Some(number) = name.strip_prefix('$').and_then(|number| number.parse::<usize>().ok()) else {
            return Err(Error::new(
                Code::Syntax,
                format!("write a parameter as `$1`, and not as `{name:.60}`"),
            ));
        };
        let value = number.checked_sub(1).and_then(|at| self.params.get(at));
        value.ok_or_else(|| {
            Error::new(Code::InvalidParameter, format!("no value is given for the parameter `{name}`"))
        })
    }

    /// Refuses values for which it has no parameter.
    pub fn require_no_spare_values(&self) -> Result<()> {
        if self.params.is_empty() {
            return Ok(());
        }
        let last = Token::Placeholder(format!("${}", self.params.len()));
        let is_as_late = |token: &Token| matches!(token, Token::Placeholder(name) if name[1..].parse().is_ok_and(|number: usize| number >= self.params.len()));
        if tokenize(&self.text, &PostgreSqlDialect {})?.iter().any(|token| is_as_late(&token.token)) {
            return Ok(());
        }
        Err(Error::new(
            Code::InvalidParameter,
            format!("a value is given for `{last}`, but there is no such parameter"),
        ))
    }

    /// What follows the first `as` that is not in brackets: the query of a `create view`.
    pub fn after_as(&self) -> Result<Text> {
        let tokens = tokenize(&self.text, &PostgreSqlDialect {})?;
        let mut depth = 0;
        let mut rest = tokens.iter().skip_while(|token| {
            depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            depth > 0 || !matches!(&token.token, Token::Word(word) if word.keyword == Keyword::AS)
        });
        let start = rest.nth(1).map_or(0, |first| place(&self.text, first.span).start);
        let end = tokens
            .iter()
            .rfind(|token| token.token != Token::SemiColon)
            .map_or(0, |last| place(&self.text, last.span).end);
        Ok(Text { value: self.text.value[start..end].into(), span: start..end })
    }

    /// Where the document has some bytes of the text. YAML only adds characters, so each is the next that is alike.
    fn in_document(&self, part: &Span) -> Span {
        if self.written.len() == self.text.value.len() {
            return self.start + part.start..self.start + part.end;
        }
        let mut written = self.written.char_indices();
        let mut start = None;
        let mut end = 0;
        for (at, wanted) in self.text.value.char_indices().filter(|(_, character)| !character.is_whitespace())
        {
            if at >= part.end && start.is_some() {
                break;
            }
            let is_escape = |found: usize| wanted.is_alphabetic() && self.written[..found].ends_with('\\');
            let Some((found, _)) =
                written.find(|(found, character)| *character == wanted && !is_escape(*found))
            else {
                return self.start..self.start + self.written.len();
            };
            end = found + wanted.len_utf8();
            if at >= part.start {
                start.get_or_insert(found);
            }
        }
        self.start + start.unwrap_or(end)..self.start + end
    }
}

/// Whether some text may call `now()`, under any of its names.
pub(crate) fn may_read_clock(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let calls_now = text.split("now").skip(1).any(|after| after.trim_start().starts_with('('));
    calls_now || CLOCK_WORDS.iter().any(|word| text.contains(word))
}
