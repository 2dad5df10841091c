//! Works out how a dataset can follow its table, or says what to run so that it can.

use tallyflow::Type;
use tallyflow::source::{Binding, Table};

use super::publication::{self, Publication};
use super::server::Server;
use crate::postgres::catalog::{Attribute, Column, Generation, Relation, UniqueIndex};
use crate::postgres::error::{Error, Result};
use crate::postgres::format::{Format, TypeId};

/// A dataset, its table as that is now, and where the table's changes come from.
pub(super) struct Plan {
    pub dataset: Binding,
    pub table: Relation,
    /// The publication that somebody else has made, if the follower is not to make its own.
    pub publication: Option<String>,
    /// Whether the dataset has the stored generated columns.
    has_generated: bool,
    /// Whether its rows began under the oldest stored form of position, and so have arrays as text and no
    /// generated columns.
    pub has_old_forms: bool,
}

impl Plan {
    /// Looks up a dataset's table and chooses its publication. If the table cannot be followed, the error
    /// says what to run.
    pub fn make(server: &mut Server, dataset: &Binding, has_old_forms: bool) -> Result<Plan> {
        if dataset.option("maxRows").is_some() {
            return Err(Error::new(
                "`maxRows` is for a table that is read once, and not for one that is followed",
            ));
        }
        let table = Relation::find(&mut server.client, dataset.required("table")?)?;
        let version = server.facts.version;
        let may_publish = server.facts.is_writable && server.facts.may_create && table.is_owned;
        let mut plan =
            Plan { dataset: dataset.clone(), table, publication: None, has_generated: false, has_old_forms };

        let [shared, shared_inserts] = publication::shared_names(plan.table.oid);
        let names = match dataset.option("publication") {
            Some(name) => vec![name.to_owned()],
            None if may_publish => Vec::new(),
            None if plan.takes_inserts_only() => vec![shared_inserts, shared],
            None => vec![shared],
        };
        let mut existing = None;
        for name in &names {
            if let Some(publication) = Publication::find(server, name, &plan.table)? {
                plan.publication = Some(name.clone());
                existing = Some(publication);
            }
        }
        let sends_generated =
            existing.as_ref().map_or(version >= 18, |existing| existing.has_generated_columns);
        plan.has_generated = sends_generated && !has_old_forms;

        plan.require_logged_tables()?;
        // What a publication that the document names does to the application is for its maker to judge.
        let is_ours = existing.is_none() || dataset.option("publication").is_none();
        if is_ours && !plan.takes_inserts_only() {
            plan.require_harmless(version)?;
        }
        plan.require_columns()?;
        plan.require_identity()?;

        let creation = |name| publication::creation(name, &plan.table, !plan.takes_inserts_only(), version);
        match (&plan.publication, existing) {
            (Some(name), Some(existing)) if !existing.is_enough(plan.takes_inserts_only()) => {
                Err(Error::new(format!(
                    "the publication `{name}` does not have every change of {}, as `{}` would",
                    plan.table.quoted_name(),
                    creation(name)
                )))
            }
            (None, _) if !may_publish => Err(Error::new(format!(
                "the table is not published, and this connection may not do that; have the table's owner run `{}`{}",
                creation(&names[0]),
                if server.facts.is_writable { "" } else { " on the primary" }
            ))),
            _ => Ok(plan),
        }
    }

    pub fn name(&self) -> &str {
        self.dataset.name()
    }

    pub fn key(&self) -> &[String] {
        self.dataset.declaration().key()
    }

    pub fn takes_inserts_only(&self) -> bool {
        self.dataset.declaration().takes_inserts_only()
    }

    /// The name of the publication to use with a slot.
    pub fn publication_name(&self, slot: &str) -> String {
        let own = || publication::own_name(slot, self.table.oid, self.takes_inserts_only());
        self.publication.clone().unwrap_or_else(own)
    }

    /// Whether the dataset has this column of the table.
    pub fn takes(&self, attribute: &Attribute) -> bool {
        match attribute.generation {
            None => true,
            Some(Generation::Stored) => self.has_generated,
            Some(Generation::Virtual) => false,
        }
    }

    pub fn attributes(&self) -> Vec<&Attribute> {
        self.table.attributes.iter().filter(|attribute| self.takes(attribute)).collect()
    }

    pub fn columns(&self) -> Vec<Column> {
        self.attributes().iter().map(|attribute| self.column(&attribute.name, attribute.type_id)).collect()
    }

    pub fn column(&self, name: &str, type_id: TypeId) -> Column {
        let mut column = self.table.column(name, type_id, self.dataset.declaration());
        if self.has_old_forms && matches!(column.format, Format::Array { .. }) {
            column.format = Format::Scalar(Type::Text);
        }
        column
    }

    /// The indexes that keep the dataset's key unique.
    pub fn key_indexes(&self) -> impl Iterator<Item = &UniqueIndex> {
        self.table.indexes.iter().filter(|index| !index.is_deferrable && self.is_within_key(&index.columns))
    }

    fn is_within_key(&self, columns: &[String]) -> bool {
        columns.iter().all(|column| self.key().contains(column))
    }

    /// Whether the server would still take the table's updates and deletes if they were published.
    pub fn can_publish_updates(&self, version: u32) -> bool {
        let has_identity =
            self.table.leaves.iter().all(|leaf| leaf.has_full_identity || leaf.identity.is_some());
        has_identity && self.require_harmless(version).is_ok()
    }

    fn require_logged_tables(&self) -> Result<()> {
        let table = &self.table;
        let is_plain = table.kind == 'r' && !table.has_children;
        if !(is_plain || table.is_partitioned()) || table.leaves.iter().any(|leaf| leaf.is_foreign) {
            return Err(Error::new(format!(
                "{} is a view, is inherited from or has foreign rows, so it can be read once but not followed",
                table.quoted_name()
            )));
        }
        match table.leaves.iter().find(|leaf| !leaf.is_logged) {
            Some(leaf) => {
                Err(Error::new(format!("{0} is not logged; run `ALTER TABLE {0} SET LOGGED`", leaf.name)))
            }
            None => Ok(()),
        }
    }

    /// Refuses a table that seems to have an identity, but whose updates the server would refuse if they were published.
    fn require_harmless(&self, version: u32) -> Result<()> {
        let table = &self.table;
        let name = table.quoted_name();
        let primary = table.indexes.iter().find(|index| index.is_primary);
        let remedy = match primary {
            Some(index) if !index.is_deferrable => format!("declare `key: [{}]`", index.columns.join(", ")),
            Some(_) => "make its primary key `NOT DEFERRABLE`".into(),
            None if !self.key().is_empty() => {
                format!("run `ALTER TABLE {name} ADD PRIMARY KEY ({})`", quoted(self.key()))
            }
            None => {
                let key = [&["row_id".into()], &table.partitioned_by[..]].concat();
                format!(
                    "run `ALTER TABLE {name} ADD row_id bigserial, ADD PRIMARY KEY ({})`, and declare `key: [{}]`",
                    quoted(&key),
                    key.join(", ")
                )
            }
        };
        if table.is_partitioned() && primary.is_none_or(|index| index.is_deferrable) {
            return Err(Error::new(format!(
                "a new partition of {name} would have no replica identity, so if it were published the server would refuse its updates; {remedy}"
            )));
        }
        let unsent =
            table.attributes.iter().find(|attribute| attribute.generation == Some(Generation::Virtual));
        if version >= 18
            && let Some(unsent) = unsent
            && let Some(leaf) =
                table.leaves.iter().find(|leaf| leaf.has_full_identity || leaf.identity.is_none())
        {
            return Err(Error::new(format!(
                "{0} has the virtual generated column `{1}`, so unless its identity is an index the server would refuse its updates \
                 if they were published; {remedy}, and run `ALTER TABLE {0} REPLICA IDENTITY DEFAULT`",
                leaf.name, unsent.name
            )));
        }
        Ok(())
    }

    /// Requires that replication sends every column of the key, and every column that is declared.
    fn require_columns(&self) -> Result<()> {
        let name = self.table.quoted_name();
        let attributes = self.attributes();
        if let Some(missing) =
            self.key().iter().find(|key| !attributes.iter().any(|attribute| attribute.name == **key))
        {
            return Err(Error::new(format!(
                "the key `{missing}` is not a column of {name}, or is a generated one"
            )));
        }
        // Such a column would be null in every row.
        let is_declared =
            |attribute: &&Attribute| self.dataset.declaration().column_type(&attribute.name) != Type::Any;
        match self.table.attributes.iter().filter(is_declared).find(|attribute| !self.takes(attribute)) {
            Some(unsent) => Err(Error::new(format!(
                "`{}` is a generated column of {name}, which replication does not send; compute it in a view instead of declaring it",
                unsent.name
            ))),
            None => Ok(()),
        }
    }

    /// Requires that each change says which of the dataset's rows it is of.
    fn require_identity(&self) -> Result<()> {
        if self.takes_inserts_only() {
            return Ok(());
        }
        if !self.key().is_empty() && self.key_indexes().next().is_none() {
            let name = self.table.quoted_name();
            let columns = quoted(self.key());
            return Err(Error::new(format!(
                "{name} does not keep the dataset's key unique; declare the table's own key, or run `CREATE UNIQUE INDEX ON {name} ({columns})`"
            )));
        }
        for leaf in self.table.leaves.iter().filter(|leaf| !leaf.has_full_identity) {
            let name = &leaf.name;
            let full = format!("run `ALTER TABLE {name} REPLICA IDENTITY FULL`");
            match &leaf.identity {
                Some(columns) if columns.len() == self.key().len() && self.is_within_key(columns) => {}
                Some(columns) => {
                    let columns = columns.join(", ");
                    return Err(Error::new(format!(
                        "the changes of {name} name a row only by its key; declare `key: [{columns}]`, or {full}"
                    )));
                }
                None => {
                    return Err(Error::new(format!(
                        "the changes of {name} do not say which row they are of; {full}"
                    )));
                }
            }
        }
        Ok(())
    }
}

/// Quotes each name for SQL, and joins them with commas.
pub(super) fn quoted(names: &[String]) -> String {
    Vec::from_iter(names.iter().map(|name| Table::quote(name))).join(", ")
}

/// Refuses to follow a partition beside a publication that would send its changes as its parent's.
pub(super) fn require_distinct(server: &mut Server, plans: &[Plan]) -> Result<()> {
    for name in plans.iter().filter_map(|plan| plan.publication.as_deref()) {
        for plan in plans.iter().filter(|plan| !plan.table.ancestors.is_empty()) {
            if Publication::find(server, name, &plan.table)?
                .is_some_and(|publication| publication.hides_table())
            {
                return Err(Error::new(format!(
                    "the publication `{name}` sends the changes of {} as its parent's; \
                     run `ALTER PUBLICATION {} SET (publish_via_partition_root = false)`",
                    plan.table.quoted_name(),
                    Table::quote(name)
                )));
            }
        }
    }
    Ok(())
}
