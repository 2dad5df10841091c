//! A statement as a definition keeps it: as text, which is parsed again whenever it is planned.

use indexmap::IndexMap;
use sqlparser::ast::Statement;

use super::statement::with_statement;
use super::tables::{folded, tables_of};
use super::tokens::place;
use crate::data::{Code, Error, Limits, Result, Value};
use crate::front::text::{Span, Text};

#[derive(Clone, Debug)]
pub(crate) struct Sql {
    /// Places in it count from its own start.
    pub text: Text,
    /// The same as its document spells it, with any quotes, escapes and indents, and where that starts.
    written: String,
    start: usize,
    /// The tables that it names, each once, with their places in the document.
    pub inputs: Vec<Text>,
    /// Those of them that are in single quotes, as the paths of files are.
    pub files: Vec<Text>,
    /// The values of `$1`, `$2` and so on.
    pub params: Vec<Value>,
    /// Where it has the constants for which each subscriber gives a value of its own.
    pub asked: Vec<usize>,
}

impl Sql {
    /// Reads a view's query, which is some text of a document.
    pub fn of_view(text: &Text, document: &str, limits: &Limits) -> Result<Sql> {
        let written = document.get(text.span.clone()).unwrap_or_default().into();
        let mut sql = Sql { written, start: text.span.start, ..Sql::unread(&text.value) };
        sql.read(limits, |statement, _| match statement {
            Statement::Query(_) => Ok(()),
            _ => Err(Error::new(Code::Syntax, "a view's `sql` must be a query")),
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
        }
    }

    /// Finds its inputs, and has `inspect` look at its tree meanwhile.
    pub(in crate::front) fn read<T: Send>(
        &mut self,
        limits: &Limits,
        inspect: impl FnOnce(&Statement, &Text) -> Result<T> + Send,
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
            Ok((found, inspect(statement, &self.text)?))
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
