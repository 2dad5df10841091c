//! What a query gives, and the names that a `from` clause offers.

use sqlparser::ast::Ident;
use tallyflow_operators::value::SortKey;

use crate::data::{Code, Error, Name, Result};
use crate::front::syntax::folded;
use crate::logical::{ColumnId, Rel};

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub name: String,
    pub column: ColumnId,
}

/// The rows of a query or a table.
pub(super) struct Rows {
    pub rel: Rel,
    pub fields: Vec<Field>,
    /// What their order starts with, if it has been asked for.
    pub order: Vec<SortKey>,
    /// The inputs that may yet give them more columns.
    pub open: Vec<Name>,
}

impl Rows {
    pub fn new(rel: Rel, fields: Vec<Field>) -> Rows {
        Rows { rel, fields, order: Vec::new(), open: Vec::new() }
    }

    pub fn columns(&self) -> Vec<ColumnId> {
        self.fields.iter().map(|field| field.column).collect()
    }
}

#[derive(Clone, Default)]
pub(super) struct Table {
    pub name: Option<String>,
    pub fields: Vec<Field>,
    /// Its primary key, which decides all its other columns.
    pub key: Vec<ColumnId>,
    /// Whether it is a function's one column, which its own name then means too.
    pub is_value: bool,
    pub open: Vec<Name>,
}

#[derive(Clone, Default)]
pub(super) struct Scope {
    pub tables: Vec<Table>,
    /// Those that need no table's name, which are also what `*` gives.
    pub fields: Vec<Field>,
}

impl Scope {
    pub fn of(table: Table) -> Scope {
        Scope { fields: table.fields.clone(), tables: vec![table] }
    }

    pub fn table(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|table| table.name.as_deref() == Some(name))
    }

    pub fn open(&self) -> Vec<Name> {
        self.tables.iter().flat_map(|table| table.open.iter().cloned()).collect()
    }

    /// Puts another's names after its own.
    pub fn extend(&mut self, other: Scope) -> Result<()> {
        let mut names = other.tables.iter().filter_map(|table| table.name.as_deref());
        if let Some(name) = names.find(|name| self.table(name).is_some()) {
            let message = format!("two tables are called `{name}`; give one another name with `as`");
            return Err(Error::new(Code::NameClash, message));
        }
        self.tables.extend(other.tables);
        self.fields.extend(other.fields);
        Ok(())
    }
}

/// The positions of the names that a word means. Without quotes, it means one in another case if there is no better.
pub(super) fn meant_by<'n>(word: &Ident, names: impl Iterator<Item = &'n str> + Clone) -> Vec<usize> {
    let wanted = folded(word);
    let matching = |matches: &dyn Fn(&str) -> bool| {
        Vec::from_iter(names.clone().enumerate().filter(|(_, name)| matches(name)).map(|(at, _)| at))
    };
    let exact = matching(&|name| name == wanted);
    if !exact.is_empty() || word.quote_style.is_some() {
        return exact;
    }
    matching(&|name| name.chars().flat_map(char::to_lowercase).eq(wanted.chars()))
}

/// The one field that a word means, if there is any.
pub(super) fn find<'f>(fields: &'f [Field], word: &Ident) -> Result<Option<&'f Field>> {
    match meant_by(word, fields.iter().map(|field| &*field.name))[..] {
        [] => Ok(None),
        [only] => Ok(Some(&fields[only])),
        [first, second, ..] => {
            let [first, second] = [first, second].map(|at| &fields[at].name);
            let remedy = match first == second {
                true => "put its table's name before it".into(),
                false => format!("write \"{first}\" or \"{second}\""),
            };
            Err(Error::new(Code::NameClash, format!("the column `{}` is ambiguous; {remedy}", word.value)))
        }
    }
}
