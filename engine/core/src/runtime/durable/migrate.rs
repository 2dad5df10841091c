//! Brings a journal of format 1 up to format 2, by appending what the earlier format did not record.
//!
//! Every record of format 1 is one of format 2, and the header changes last. So after a crash on the way it is
//! simply done again.

use crate::connector::{Mode, Provenance};
use crate::data::producer::is_source_producer;
use crate::data::{Name, Result, Type, Value};
use crate::runtime::Coordinator;
use crate::runtime::check::ColumnSurvey;
use crate::storage::record::Record;

impl Coordinator {
    /// Checks each inferred type against its column's values, which format 1 did not do, and widens it to fit them.
    /// This must be done before any view is planned on those types.
    pub(super) fn survey_inferred_types(&mut self) -> Result<()> {
        for name in Vec::from_iter(self.catalog.datasets.keys().cloned()) {
            let mut surveys = Vec::new();
            for field in self.catalog.datasets[&name].columns.values_mut() {
                // Format 1 also noted a type for a column that was declared.
                if field.declared.ty != Type::Any {
                    field.inferred = None;
                }
                if let Some(inferred) = field.inferred {
                    surveys.push(ColumnSurvey::new(field.slot, inferred.ty));
                }
            }
            self.survey(&name, &mut surveys)?;

            let dataset = &mut self.catalog.datasets[&name];
            let outcomes =
                Vec::from_iter(surveys.iter().map(|survey| (survey.slot, dataset.lasting(survey.outcome()))));
            dataset.widen(&outcomes);
        }
        Ok(())
    }

    /// Records each dataset's provenance and columns, and then raises the journal's format.
    pub(super) fn finish_migration(&mut self) -> Result<()> {
        for name in Vec::from_iter(self.catalog.datasets.keys().cloned()) {
            if !self.catalog.provenances.contains_key(&name) {
                let provenance = self.provenance_by_positions(&name);
                self.set_provenance(name, provenance);
            }
        }
        let store = self.store.as_mut().expect("only a durable engine is migrated");
        for (name, dataset) in &self.catalog.datasets {
            store.journal.append(&Record::columns(name, dataset));
        }
        store.folder.make_private()?;
        store.journal.raise_format()
    }

    /// In format 1, only the name of a position says which source it is of: `source KIND of ["dataset", …]`.
    fn provenance_by_positions(&self, dataset: &Name) -> Option<Provenance> {
        let lists_it = |producer: &str| {
            ["[", ", "].iter().any(|before| producer.contains(&format!("{before}{dataset:?}")))
        };
        let positions = self.positions.iter().filter(|(name, _)| is_source_producer(name) && lists_it(name));
        // If a document gained a table, the position with more datasets is the later.
        let (producer, position) = positions.max_by_key(|(name, _)| name.len())?;
        let (kind, _) = producer.strip_prefix("source ")?.split_once(" of [")?;
        let mode = match position {
            // Whether it was written to is not known, so its rows are never thrown away unasked.
            Value::Bool(true) => Mode::Table { identity: None, is_edited: true },
            _ => Mode::Reader { is_followed: true, is_owner: ["postgres", "kafka"].contains(&kind) },
        };
        Some(Provenance { kind: kind.into(), producer: producer.clone(), mode, address: None })
    }
}
