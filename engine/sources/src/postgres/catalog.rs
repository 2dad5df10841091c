//! What the server's catalog says of a table.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tallyflow::source::Table;
use tallyflow::{Declaration, Type};

use super::connection::Client;
use super::error::{Error, Result};
use super::format::{Format, TypeId};

/// A table or a view, as `describe.sql` gives it. A `version` is the transaction that last changed an entry of the catalog.
#[derive(Debug, Deserialize, PartialEq)]
pub(super) struct Relation {
    pub oid: u32,
    /// Its schema's name, and its own.
    pub name: [String; 2],
    /// Its `relkind`, such as `r` for a plain table and `p` for a partitioned one.
    pub kind: char,
    pub has_children: bool,
    pub is_owned: bool,
    /// The tables that it is a partition of.
    pub ancestors: Vec<u32>,
    pub partitioned_by: Vec<String>,
    pub attributes: Vec<Attribute>,
    types: BTreeMap<u32, TypeEntry>,
    pub indexes: Vec<UniqueIndex>,
    /// The tables that hold its rows: itself, or its partitions.
    pub leaves: Vec<Leaf>,
}

/// A column, as the catalog has it.
#[derive(Debug, Deserialize, PartialEq)]
pub(super) struct Attribute {
    pub name: String,
    /// No later column is given the number of one that was dropped.
    pub number: i16,
    pub type_id: TypeId,
    pub generation: Option<Generation>,
    /// The OID of a generated column's expression.
    pub expression: Option<u32>,
    /// Whether it was added with a default, which the rows of that time then had without being written.
    pub has_filled_rows: bool,
    pub version: u32,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Generation {
    Stored,
    Virtual,
}

#[derive(Debug, Deserialize, PartialEq)]
pub(super) struct TypeEntry {
    domain_of: Option<TypeId>,
    array_of: Option<u32>,
    delimiter: char,
    is_composite: bool,
    /// The types that it is made of.
    pub parts: Vec<u32>,
    /// An enum's labels, in their order.
    pub labels: Vec<Label>,
}

#[derive(Debug, Deserialize, PartialEq)]
pub(super) struct Label {
    pub oid: u32,
    pub text: String,
    pub version: u32,
}

#[derive(Debug, Deserialize, PartialEq)]
pub(super) struct UniqueIndex {
    pub oid: u32,
    pub columns: Vec<String>,
    pub is_primary: bool,
    pub is_deferrable: bool,
}

/// A table that holds rows itself: a partition, or a table that has none.
#[derive(Debug, Deserialize, PartialEq)]
pub(super) struct Leaf {
    pub oid: u32,
    /// Its name, as SQL spells it.
    pub name: String,
    pub attachment: u64,
    /// The number of its file, which changes when the table is truncated or rewritten.
    pub file: u32,
    pub is_foreign: bool,
    pub is_logged: bool,
    pub has_full_identity: bool,
    /// The columns of the index that is its replica identity, if one is.
    pub identity: Option<Vec<String>>,
}

/// A column, as a dataset takes it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Column {
    pub name: String,
    pub type_id: TypeId,
    pub format: Format,
    /// An enum's labels, in their order.
    pub order: Vec<String>,
}

impl Relation {
    /// Finds the table that a name means: just as it is spelt, after its schema and a dot or on the search path, or else as SQL would read it.
    pub fn find(client: &mut Client, name: &str) -> Result<Relation> {
        let missing = || Error::new(format!("there is no table `{name}`"));
        let spelt = "select c.oid from pg_class c join pg_namespace n on n.oid = relnamespace \
                     where relkind in ('r', 'p', 'v', 'm', 'f') \
                     and relname in ($1, substr($1, length(nspname) + 2)) \
                     and (relname = $1 and pg_table_is_visible(c.oid) or nspname || '.' || relname = $1) \
                     order by relname = $1";
        let [oid] = match client.rows(&spelt.replace("$1", "$1::text"), &[name])?.pop() {
            Some(found) => found,
            None => match client.row("select coalesce(to_regclass($1)::oid, 0)", &[name]) {
                Err(error) if !error.is_transient() => return Err(missing()),
                outcome => outcome?,
            },
        };
        client.json(include_str!("describe.sql"), &[&oid])?.pop().ok_or_else(missing)
    }

    pub fn is_partitioned(&self) -> bool {
        self.kind == 'p'
    }

    pub fn quoted_name(&self) -> String {
        self.name.each_ref().map(|part| Table::quote(part)).join(".")
    }

    /// The columns of its primary key, if that holds for all its rows. Children do not inherit one, as partitions do.
    pub fn key(&self) -> &[String] {
        let primary = self.indexes.iter().find(|index| index.is_primary);
        match primary {
            Some(index) if self.is_partitioned() || !self.has_children => &index.columns,
            _ => &[],
        }
    }

    /// Columns that put its rows in a total order, if any do.
    pub fn order(&self) -> Vec<String> {
        match self.kind {
            _ if !self.key().is_empty() => self.key().into(),
            'r' | 'p' | 'm' => vec!["tableoid".into(), "ctid".into()],
            _ => Vec::new(),
        }
    }

    /// Resolves a domain to the type that it stands for. Any other type is returned as it is.
    pub fn base(&self, mut id: TypeId) -> TypeId {
        while let Some(base) = self.types.get(&id.0).and_then(|entry| entry.domain_of) {
            id = base;
        }
        id
    }

    pub fn is_composite(&self, id: TypeId) -> bool {
        self.types.get(&self.base(id).0).is_some_and(|entry| entry.is_composite)
    }

    pub fn format(&self, id: TypeId) -> Format {
        let (oid, modifier) = self.base(id);
        match self.types.get(&oid) {
            Some(TypeEntry { array_of: Some(item), delimiter, .. }) => {
                Format::Array { item: Box::new(self.format((*item, modifier))), delimiter: *delimiter }
            }
            _ => Format::scalar((oid, modifier)),
        }
    }

    /// Says how a dataset takes a column. An array is a list, unless the dataset declares it `text`.
    pub fn column(&self, name: &str, type_id: TypeId, dataset: &Declaration) -> Column {
        let format = match self.format(type_id) {
            Format::Array { .. } if dataset.column_type(name) == Type::Text => Format::Scalar(Type::Text),
            format => format,
        };
        let labels = self.types.get(&self.base(type_id).0).into_iter().flat_map(|entry| &entry.labels);
        Column { name: name.into(), type_id, format, order: labels.map(|label| label.text.clone()).collect() }
    }

    /// The types of some columns, and all that those are made of.
    pub fn types_within(&self, attributes: &[&Attribute]) -> Vec<&TypeEntry> {
        let mut waiting = Vec::from_iter(attributes.iter().map(|attribute| attribute.type_id.0));
        let mut seen = BTreeSet::new();
        let mut entries = Vec::new();
        while let Some(oid) = waiting.pop() {
            if let Some(entry) = self.types.get(&oid)
                && seen.insert(oid)
            {
                waiting.extend(&entry.parts);
                entries.push(entry);
            }
        }
        entries
    }
}
