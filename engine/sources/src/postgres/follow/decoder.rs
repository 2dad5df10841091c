//! Turns replication's messages into changes to datasets.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tallyflow::Budget;

use super::changes::{Changes, Layout};
use super::pgoutput::{Commit, Message, SentColumn};
use super::plan::Plan;
use crate::postgres::catalog::Attribute;
use crate::postgres::error::Result;

/// A dataset, and the tables whose changes it takes: its own, and partitions of that.
pub(super) struct Route<'a> {
    pub plan: &'a Plan,
    pub tables: HashSet<u32>,
}

impl<'a> Route<'a> {
    /// Routes the changes of a plan's table, and of all its partitions, to its dataset.
    pub fn whole(plan: &'a Plan) -> Route<'a> {
        Route {
            plan,
            tables: plan.table.leaves.iter().map(|leaf| leaf.oid).chain([plan.table.oid]).collect(),
        }
    }
}

/// One of the server's transactions.
#[derive(Default)]
pub(super) struct Decoded {
    pub changes: Changes,
    /// Whether it changes any published table.
    pub has_changes: bool,
    /// Whether it changes a published table that no dataset takes.
    pub has_unrouted_changes: bool,
    /// The datasets whose changes are incomplete, or come from another definition than the plan's.
    pub mismatched: BTreeSet<String>,
    /// The datasets that take inserts only, and whose rows have been truncated.
    pub truncated: BTreeSet<String>,
}

/// Gathers replication's messages into transactions, and routes each change to its datasets.
pub(super) struct Decoder<'a> {
    routes: Vec<Route<'a>>,
    /// For each table that the server has described: each dataset's layout of it, and whether that is the plan's.
    layouts: HashMap<u32, Vec<(Arc<Layout>, bool)>>,
    /// The table that the last message described, if it described one.
    just_described: Option<u32>,
    /// The datasets that have had a change, as their own table's, from a partition that does not fit the plan.
    tainted: BTreeSet<String>,
    /// The transaction that has begun, and has yet to commit.
    open: Option<Decoded>,
    budget: &'a Budget,
}

impl<'a> Decoder<'a> {
    pub fn new(routes: Vec<Route<'a>>, budget: &'a Budget) -> Decoder<'a> {
        Decoder {
            routes,
            layouts: HashMap::new(),
            just_described: None,
            tainted: BTreeSet::new(),
            open: None,
            budget,
        }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.open.is_some()
    }

    /// Takes the next message, and returns the transaction that it ends, if it does.
    pub fn take(&mut self, message: Message<'_>) -> Result<Option<(Commit, Decoded)>> {
        let just_described = self.just_described.take();
        match message {
            Message::Begin => self.open = Some(Decoded::default()),
            Message::Commit(commit) => return Ok(Some((commit, self.open.take().unwrap_or_default()))),
            Message::Relation { table, has_full_identity, columns } => {
                let routes = self.routes.iter().filter(|route| route.tables.contains(&table));
                let layouts = routes.map(|route| lay_out(route.plan, table, has_full_identity, &columns));
                self.layouts.insert(table, layouts.collect());
                self.just_described = Some(table);
            }
            Message::Change { table, change } => {
                if let Some(partition) = just_described.filter(|described| *described != table) {
                    self.check_partition(table, partition);
                }
                let open = self.open.get_or_insert_default();
                let layouts = self.layouts.get(&table).map_or(&[][..], Vec::as_slice);
                open.has_changes = true;
                open.has_unrouted_changes |= layouts.is_empty();
                for (layout, fits) in layouts {
                    if !fits || self.tainted.contains(&layout.dataset) {
                        open.mismatched.insert(layout.dataset.clone());
                    }
                    open.changes.push(layout, &change, self.budget)?;
                }
            }
            Message::Truncate(tables) => self.truncate(&tables),
            Message::Other => {}
        }
        Ok(None)
    }

    /// A publication may send a partition's changes as its root's. It describes the partition just before the first.
    fn check_partition(&mut self, root: u32, partition: u32) {
        let layouts = |table| self.layouts.get(&table).into_iter().flatten();
        for (layout, _) in layouts(root) {
            if !layouts(partition).any(|(own, fits)| own.dataset == layout.dataset && *fits) {
                self.tainted.insert(layout.dataset.clone());
            }
        }
    }

    fn truncate(&mut self, tables: &[u32]) {
        let open = self.open.get_or_insert_default();
        open.has_changes = true;
        for Route { plan, tables: own } in &self.routes {
            if !tables.iter().any(|table| own.contains(table)) {
                continue;
            }
            if plan.takes_inserts_only() && !plan.dataset.skips_bad_records() {
                open.truncated.insert(plan.name().into());
            } else if plan.takes_inserts_only() || tables.contains(&plan.table.oid) {
                open.changes.clear(plan.name());
            } else {
                // The dataset does not know which of its rows were in these partitions.
                open.mismatched.insert(plan.name().into());
            }
        }
    }
}

/// Matches a table's columns by name, as a partition may have them in another order. The flag says whether they fit the plan.
fn lay_out(plan: &Plan, table: u32, has_full_identity: bool, sent: &[SentColumn]) -> (Arc<Layout>, bool) {
    let left_out = Vec::from_iter(plan.table.attributes.iter().filter(|attribute| !plan.takes(attribute)));
    let mut layout = Layout {
        dataset: plan.name().into(),
        key: plan.key().into(),
        takes_inserts_only: plan.takes_inserts_only(),
        ..Layout::default()
    };
    for (cell, column) in sent.iter().enumerate() {
        if !left_out.iter().any(|attribute| attribute.name == column.name) {
            layout.cells.push(cell);
            layout.columns.push(plan.column(&column.name, column.type_id));
        }
    }
    let planned = plan.attributes();
    let is_sent = |planned: &&Attribute| {
        layout.columns.iter().any(|column| column.name == planned.name && column.type_id == planned.type_id)
    };
    let has_planned_columns = planned.len() == layout.columns.len() && planned.iter().all(is_sent);

    let is_by_key = !plan.key().is_empty()
        && sent.iter().all(|column| column.identifies == plan.key().contains(&column.name));
    // A partitioned table's own identity is not the one that its changes have.
    let is_root = plan.table.is_partitioned() && table == plan.table.oid;
    let has_identity = has_full_identity || is_by_key || is_root || plan.takes_inserts_only();
    (Arc::new(layout), has_planned_columns && has_identity)
}
