//! A first look through a journal, which says from where on each dataset's writes could go through its views.

use std::collections::{HashMap, HashSet};

use crate::data::{Name, Result};
use crate::storage::journal::Records;
use crate::storage::record::Record;

#[derive(Default)]
pub(super) struct Outline {
    courses: HashMap<Name, Course>,
    /// The datasets whose writes some view must have in just the order in which they came.
    pub in_order: HashSet<Name>,
}

/// What the journal does to one dataset. Records are known by the offsets of their ends.
#[derive(Clone, Copy, Default)]
pub(super) struct Course {
    /// The last record that creates it.
    pub created: u64,
    /// The last that creates it or declares it anew.
    pub declared: u64,
    /// The last that creates it, clears it or declares it anew.
    pub reshaped: u64,
    /// The bytes of the records that write to it.
    pub written: u64,
}

impl Outline {
    pub fn of(records: &Records) -> Result<Outline> {
        let mut outline = Outline::default();
        let mut start = 0;
        records.read(|record, end| {
            match record {
                Record::Dataset { name, .. } => {
                    outline.courses.insert(
                        name.into(),
                        Course { created: end, declared: end, reshaped: end, written: 0 },
                    );
                }
                Record::Clear { dataset } => outline.change(dataset, |course| course.reshaped = end),
                Record::Declaration { dataset, .. } => outline
                    .change(dataset, |course| *course = Course { declared: end, reshaped: end, ..*course }),
                Record::InOrder { datasets } => outline.in_order.extend(datasets.into_iter().map(Name::from)),
                Record::Writes { dataset, .. } => {
                    outline.change(dataset, |course| course.written += end - start)
                }
                _ => {}
            }
            start = end;
            Ok(())
        })?;
        Ok(outline)
    }

    fn change(&mut self, dataset: &str, change: impl FnOnce(&mut Course)) {
        if let Some(course) = self.courses.get_mut(dataset) {
            change(course);
        }
    }

    pub fn course(&self, dataset: &str) -> Course {
        self.courses.get(dataset).copied().unwrap_or_default()
    }
}
