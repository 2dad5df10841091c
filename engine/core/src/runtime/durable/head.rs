//! The records with which a journal starts: all that the engine has at a checkpoint, besides the state on its workers.

use super::records::Appendable;
use crate::data::Name;
use crate::logical::ReservoirId;
use crate::runtime::Coordinator;
use crate::storage::journal::Encoded;
use crate::storage::record::Record;

impl Coordinator {
    /// Those that come before the saved states.
    pub(super) fn records_of_datasets(&self) -> Encoded {
        let mut records = Encoded::default();
        records.append(&Record::Version(self.version));
        for (producer, position) in &self.positions {
            records.append_position(producer, position);
        }
        for (first, id) in self.outbox.log.borrow().epochs() {
            records.append(&Record::Epoch { first, id });
        }
        for (key, used) in self.keys.iter() {
            records.append(&Record::key(key, used));
        }
        for (dataset, provenance) in &self.catalog.provenances {
            records.append(&Record::Provenance { dataset, provenance: Some(provenance.clone()) });
        }
        for (name, dataset) in &self.catalog.datasets {
            records.append(&Record::Dataset { name, declaration: dataset.declaration.as_deref() });
            records.append(&Record::columns(name, dataset));
            if dataset.expired_before > i64::MIN {
                records.append(&Record::Expired { dataset: name, before: dataset.expired_before });
            }
            if let Some(producers) = self.catalog.producers.get(name) {
                records.append(&Record::Producers { dataset: name, producers: producers.iter().collect() });
            }
        }
        records
    }

    /// Each reservoir, with the last arrivals that it is not to be given again.
    pub(super) fn starts_of_reservoirs(&self) -> Vec<(ReservoirId, Vec<(Name, i64)>)> {
        let begun =
            self.catalog.views.values().flat_map(|view| view.plan.reservoirs.iter().zip(&view.origins));
        begun.map(|(plan, origin)| (plan.id, self.catalog.saved_up_to(plan, origin))).collect()
    }

    /// Those that come after.
    pub(super) fn records_of_views(&self) -> Encoded {
        let mut records = Encoded::default();
        for (name, dataset) in &self.catalog.datasets {
            records.append_progress(name, dataset.progress);
        }
        for (name, view) in self.catalog.lasting_views() {
            records.append_view(&view.definition);
            if !view.origins.is_empty() {
                records.append_reservoirs(view);
            }
            if let Some(outflow) = &view.outflow {
                records.append(&Record::Lineage { view: name, checksum: view.lineage.checksum });
                records.append_outflow(name, outflow, 0);
            }
        }
        records
    }
}
