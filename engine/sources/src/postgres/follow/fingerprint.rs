//! Tells whether a table has changed in a way that replication does not report.
//!
//! Replication sends nothing for a column's new default, a renamed label, a partition that comes or goes, a rewritten
//! table, or the time that a table spent outside its publication. Each of those leaves a trace in the catalog.

use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::publication::Publication;
use crate::postgres::catalog::Leaf;

/// A summary of a table's definition. It is stored with every transaction, so most of it is CRC-32s.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Fingerprint {
    pub oid: u32,
    /// How many columns the dataset takes.
    width: usize,
    /// The greatest OID among the labels of those columns' enums.
    newest_label: u32,
    /// The names and types of those columns, and those labels.
    shape: u32,
    /// The table's files. Rewriting a column's values changes both this and `entries`.
    files: u32,
    /// The columns' entries in the catalog.
    entries: u32,
    /// The publication, and its entries for the table.
    publication: u32,
    /// Whatever else calls for a new snapshot, if the dataset can have one.
    rest: u32,
    /// The OID and the attachment of each partition, if the dataset takes inserts only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    partitions: Vec<(u32, u64)>,
}

/// The outcome of comparing a dataset's fingerprint with its table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Same,
    /// It takes inserts only, its rows are still right, and the table has gained partitions, columns or labels.
    Extended,
    /// Its rows may differ for this reason, but its slot has the changes since.
    Differs(&'static str),
    /// The changes since cannot be had.
    Lost(&'static str),
}

pub(super) const OTHER_TABLE: &str = "its table is not the same one";
pub(super) const UNPUBLISHED: &str = "its publication was dropped or changed";

fn checksum(value: impl Serialize) -> u32 {
    crc32fast::hash(&serde_json::to_vec(&value).expect("it is plain data"))
}

impl Fingerprint {
    pub fn of(plan: &Plan, publication: &Publication) -> Fingerprint {
        Fingerprint::within(plan, publication, None)
    }

    /// Leaves out the columns, labels and partitions that are later than those of `earlier`.
    fn within(plan: &Plan, publication: &Publication, earlier: Option<&Fingerprint>) -> Fingerprint {
        let table = &plan.table;
        let mut attributes = plan.attributes();
        attributes.truncate(earlier.map_or(usize::MAX, |earlier| earlier.width));
        let types = table.types_within(&attributes);
        let newest_label = earlier.map_or(u32::MAX, |earlier| earlier.newest_label);
        let labels = Vec::from_iter(
            types.iter().flat_map(|entry| &entry.labels).filter(|label| label.oid <= newest_label),
        );
        let is_old = |leaf: &&Leaf| earlier.is_none_or(|earlier| !earlier.lacks(plan, leaf));
        let leaves = Vec::from_iter(table.leaves.iter().filter(is_old));
        let partitions = Vec::from_iter(leaves.iter().map(|leaf| (leaf.oid, leaf.attachment)));
        let files = checksum(Vec::from_iter(leaves.iter().map(|leaf| leaf.file)));

        let shape = checksum((
            Vec::from_iter(
                attributes
                    .iter()
                    .map(|column| (column.number, &column.name, column.type_id, column.expression)),
            ),
            Vec::from_iter(types.iter().map(|entry| &entry.parts)),
            Vec::from_iter(labels.iter().map(|label| &label.text)),
        ));
        // A plain table that is published by name gets a new file only by a truncate, which is sent, or with the same
        // rows. Any other may have been unlogged for a while, or be a partition that was truncated alone.
        let is_fully_replicated = publication.names_table && !table.is_partitioned();
        let rest = checksum((
            publication.version,
            &partitions,
            (!is_fully_replicated).then_some(files),
            Vec::from_iter(labels.iter().map(|label| label.version)),
            Vec::from_iter(plan.key_indexes().map(|index| index.oid)),
        ));
        Fingerprint {
            oid: table.oid,
            width: attributes.len(),
            newest_label: labels.iter().map(|label| label.oid).max().unwrap_or(0),
            shape,
            files,
            entries: checksum(Vec::from_iter(attributes.iter().map(|column| column.version))),
            publication: checksum((publication.oid, &publication.entries)),
            rest: if plan.takes_inserts_only() { 0 } else { rest },
            partitions: if plan.takes_inserts_only() && table.is_partitioned() {
                partitions
            } else {
                Vec::new()
            },
        }
    }

    /// Whether a partition is new to a dataset that takes inserts only.
    pub fn lacks(&self, plan: &Plan, leaf: &Leaf) -> bool {
        plan.table.is_partitioned()
            && self.partitions.binary_search_by_key(&leaf.oid, |(oid, _)| *oid).is_err()
    }

    /// Compares it with the table and the publication as they are now.
    pub fn judge(&self, plan: &Plan, publication: Option<&Publication>) -> Verdict {
        if self.oid != plan.table.oid {
            return Verdict::Lost(OTHER_TABLE);
        }
        let Some(publication) =
            publication.filter(|publication| publication.is_enough(plan.takes_inserts_only()))
        else {
            return Verdict::Lost(UNPUBLISHED);
        };
        let whole = Fingerprint::of(plan, publication);
        // A dataset that can be loaded again is compared with the whole table. One that takes inserts only is
        // compared with just the columns, labels and partitions that it had.
        let now = if plan.takes_inserts_only() {
            Fingerprint::within(plan, publication, Some(self))
        } else {
            whole.clone()
        };
        let is_rewritten = now.files != self.files;
        let added = &plan.attributes()[now.width..];
        if now.publication != self.publication {
            Verdict::Lost(UNPUBLISHED)
        } else if now.shape != self.shape || (is_rewritten && now.entries != self.entries) {
            Verdict::Differs("its table's columns have changed")
        } else if added.iter().any(|column| is_rewritten || column.has_filled_rows) {
            Verdict::Differs("its table has a new column, which was filled in the older rows")
        } else if now.partitions != self.partitions {
            Verdict::Differs("a partition has left its table")
        } else if now.rest != self.rest {
            Verdict::Differs("its table's partitions, key or publication have changed")
        } else if whole.shape != now.shape || whole.partitions != now.partitions {
            Verdict::Extended
        } else {
            Verdict::Same
        }
    }
}
