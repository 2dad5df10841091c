//! Makes the journal's records from the coordinator's own types.

use std::sync::Arc;

use tallyflow_operators::value::Row;

use crate::data::Value;
use crate::front::document::Definition;
use crate::runtime::dataset::Dataset;
use crate::runtime::idempotency::Use;
use crate::runtime::outflow::Outflow;
use crate::runtime::progress::Progress;
use crate::runtime::view::View;
use crate::storage::journal::{Encoded, Journal};
use crate::storage::record::{Bytes, Record, StoredColumn, counts};

impl<'a> Record<'a> {
    pub(super) fn columns(name: &'a str, dataset: &'a Dataset) -> Self {
        let columns = dataset.columns.iter().map(|(name, field)| StoredColumn {
            name,
            slot: field.slot,
            inferred: field.inferred,
            labels: dataset.labels.get(name).cloned(),
        });
        Record::Columns { dataset: name, columns: columns.collect() }
    }

    pub(super) fn key(key: &'a str, Use { committed, time, checksum }: Use) -> Self {
        Record::Key { key, version: committed.version, time, checksum, dropped: counts(committed.dropped) }
    }
}

impl Appendable for Journal {
    fn append(&mut self, record: &Record<'_>) {
        Journal::append(self, record);
    }
}

impl Appendable for Encoded {
    fn append(&mut self, record: &Record<'_>) {
        Encoded::append(self, record);
    }
}

/// Something that takes records.
pub(super) trait Appendable {
    fn append(&mut self, record: &Record<'_>);

    fn append_view(&mut self, Definition { name, text, is_final, .. }: &Definition) {
        self.append(&Record::View { name: &name.value, definition: text, is_final: *is_final });
    }

    fn append_progress(
        &mut self,
        dataset: &str,
        Progress { arrivals, greatest, latest, watermark, dropped }: Progress,
    ) {
        self.append(&Record::Progress { dataset, arrivals, greatest, watermark, dropped: counts(dropped) });
        if latest > greatest || (latest < greatest && watermark > i64::MIN) {
            self.append(&Record::Latest { dataset, time: latest });
        }
    }

    fn append_reservoirs(&mut self, view: &View) {
        let begun = view.plan.reservoirs.iter().zip(&view.origins);
        let reservoirs = begun.map(|(plan, origin)| (plan.id, plan.boundary, origin.clone())).collect();
        self.append(&Record::Reservoirs { view: &view.name, reservoirs });
        for plan in view.plan.reservoirs.iter().filter(|plan| !plan.lookups.is_empty()) {
            let tables = plan.lookups.iter().map(|(table, _)| &**table);
            let datasets = plan.sources.iter().map(|source| &*source.dataset).chain(tables).collect();
            self.append(&Record::InOrder { datasets });
        }
    }

    fn append_position(&mut self, producer: &str, position: &Value) {
        self.append(&Record::Position { producer, position: Bytes::of(&Row::pack([position.datum()])) });
    }

    /// Appends how far a final view has got, with its history from an index on.
    fn append_outflow(&mut self, view: &str, Outflow { history, sent, .. }: &Outflow, first: usize) {
        // A layout is recorded only where it is not that of the rows before.
        let mut last_layout = first.checked_sub(1).map(|before| &history.sendings[before].layout);
        for sending in history.sendings.range(first..) {
            let is_same_layout = last_layout.is_some_and(|last| Arc::ptr_eq(last, &sending.layout));
            if !is_same_layout {
                self.append(&Record::Layout { view, layout: (&*sending.layout).into() });
            }
            last_layout = Some(&sending.layout);
            self.append(&Record::Sent {
                view,
                version: sending.version,
                rows: sending.rows.iter().map(Bytes::of).collect(),
            });
        }
        self.append(&Record::Frontier { view, sent: *sent, forgotten: history.forgotten });
    }
}
