//! Notes where each column is last read, and removes the steps that only make columns which nothing reads.
//!
//! A step that can fail stays, and so do the columns that its errors show. The exception is a column that comes
//! unchanged from a keyed dataset. Only its key need be carried, since an error that is shown can fetch it again.
//!
//! ```text
//! orders(id, customer, total, note)          orders(id, customer, total)
//! join customers(id, region, email)    =>    join customers(id, region)
//! sum(total) by region                       sum(total) by region
//! ```

use std::ops::Range;
use std::sync::Arc;

use tallyflow_operators::ops::operator::Site;

use crate::logical::{ColumnId, Columns, Heading, Holder, Logical, Op, Rel, SiteInfo, Step};

pub(super) fn rewrite(view: &mut Logical) {
    let keyed = view.rel.gets().into_iter().filter(|get| get.shape.holder == Holder::KeyedDataset);
    let mut pruner = Pruner {
        fetchable: keyed.map(|get| (get.columns(), get.identity().collect())).collect(),
        columns: &view.columns,
        sites: &view.sites,
        is_final: view.timeline.is_some(),
        is_read: vec![false; view.columns.len()],
        last_shown: None,
    };
    for column in view.output.columns() {
        pruner.is_read[column] = true;
    }
    pruner.prune(&mut view.rel);
}

/// Goes from the last step to the first.
struct Pruner<'a> {
    columns: &'a Columns,
    sites: &'a [SiteInfo],
    is_final: bool,
    /// The columns of each keyed dataset, and those of its key.
    fetchable: Vec<(Range<ColumnId>, Vec<ColumnId>)>,
    /// For each column, whether a later step reads it.
    is_read: Vec<bool>,
    /// A stage's steps show one heading, which need be gone through only once.
    last_shown: Option<&'a Arc<Heading>>,
}

impl Pruner<'_> {
    fn prune(&mut self, rel: &mut Rel) {
        let mut kept = Vec::new();
        for mut step in std::mem::take(&mut rel.steps).into_iter().rev() {
            if !self.trim(&mut step) {
                continue;
            }
            step.drops = step.op.adds().into_iter().filter(|column| !self.is_read[*column]).collect();
            let mut reads = step.op.reads();
            reads.extend(step.waits.filter(|_| matches!(step.op, Op::Window(_))).map(|wait| wait.time));
            for site in self.failing_sites(&step) {
                reads.extend(self.needed_to_show(site));
            }
            for column in reads {
                if !self.is_read[column] {
                    self.is_read[column] = true;
                    step.drops.push(column);
                }
            }
            if let Some(right) = step.op.right_mut() {
                self.prune(right);
            }
            kept.push(step);
        }
        kept.reverse();
        rel.steps = kept;
        rel.get.drops = rel.get.columns().filter(|column| !self.is_read[*column]).collect();
    }

    /// Takes out of a step the columns that nothing needs, and returns whether the step is still needed itself.
    fn trim(&mut self, step: &mut Step) -> bool {
        match &mut step.op {
            Op::Map(column, expr) => self.is_read[*column] || expr.can_fail(self.columns.known()),
            Op::Union(union) => {
                union.columns.retain(|(column, _)| self.is_read[*column] || union.identity.contains(column));
                true
            }
            // A final view's window is also a barrier, and an error in one column shows the others.
            Op::Window(window) => {
                let is_needed = |column| self.columns.can_fail_in_window(column) || self.is_read[column.slot];
                self.is_final || window.columns.iter().any(is_needed)
            }
            _ => true,
        }
    }

    /// The sites at which a step can fail in a row of one of its inputs.
    fn failing_sites(&self, step: &Step) -> Vec<Site> {
        match &step.op {
            Op::Join(join) if join.filter_can_fail(self.columns) || join.residual_can_fail(self.columns) => {
                vec![step.site]
            }
            // A group's errors show only its key.
            Op::Join(_) | Op::Reduce(_) => Vec::new(),
            Op::Window(window) => {
                let failing = window.columns.iter().filter(|column| self.columns.can_fail_in_window(column));
                failing.map(|column| column.site).collect()
            }
            Op::Sheet(sheet) => sheet.row_sites().take(1).collect(),
            op if op.can_fail(self.columns) => vec![step.site],
            _ => Vec::new(),
        }
    }

    /// The columns that a row must have for an error at a site to be shown.
    fn needed_to_show(&mut self, site: Site) -> Vec<ColumnId> {
        let Some(heading) = &self.sites[site].input else { return Vec::new() };
        if self.last_shown.replace(heading).is_some_and(|last| Arc::ptr_eq(last, heading)) {
            return Vec::new();
        }
        let mut needed: Vec<ColumnId> = heading.order.iter().map(|key| key.column).collect();
        for (_, column) in &heading.named {
            match self.fetchable.iter().find(|(columns, _)| columns.contains(column)) {
                Some((_, key)) => needed.extend(key),
                None => needed.push(*column),
            }
        }
        needed
    }
}
