//! Makes a view's logical plan of a query's rows: the heading that it shows, the row that each error shows, and the
//! places at which a stream's rows can be kept.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::OnFault;
use tallyflow_operators::value::SortKey;

use super::binder::Binder;
use super::domain::Domain;
use super::join::is_always_identified;
use super::scope::Rows;
use super::steps::whole_order;
use crate::data::{Name, Result};
use crate::logical::{Boundary, ColumnId, Heading, Holder, Lazy, Logical, Op, Rel, StageInfo, ascending};

impl Binder<'_> {
    pub fn finish(mut self, Rows { mut rel, fields, mut order, open }: Rows) -> Result<Logical> {
        let mut identity = Vec::new();
        if !self.sql.asked.is_empty() {
            let asked =
                self.sql.asked.iter().map(|start| self.asked.get(start).copied().unwrap_or(ColumnId::MAX));
            let key;
            (rel, key) = self.for_each_value(rel, &Domain::new(Holder::Askers, asked.collect()));
            identity.push(key);
            order.insert(0, SortKey::ascending(key));
        }
        let lazy = identity.first().map(|_| Lazy { keys: 1, max_groups: 0 });
        let rest = Vec::from_iter(rel.identity().into_iter().filter(|column| !identity.contains(column)));
        identity.extend(rest);
        self.require_few_columns(identity.len())?;

        let mut named = told_apart(fields.into_iter().map(|field| (field.name.into(), field.column)));
        named.extend(lazy.map(|_| (Heading::ASKED.into(), identity[0])));
        let source = &rel.get.shape.heading;
        let output = Heading {
            named,
            identity,
            is_always_identified: is_always_identified(&rel),
            order: whole_order(&rel, &order),
            is_fixed: open.is_empty(),
            only_grows: self.is_final
                || (source.only_grows && rel.steps.iter().all(|step| step.op.works_row_by_row())),
            expires: source.expires,
            is_asked: lazy.is_some(),
        };
        self.describe_sites(&rel);
        let mut reads = Vec::from_iter(output.columns());
        rel.visit(&mut |op| reads.extend(op.reads()));
        rel.rewrite_each(&mut |rel| add_boundaries(rel, &reads, self.columns.len()));
        let output = Arc::new(output);
        Ok(Logical {
            rel,
            stages: self.stages.iter().map(|op| StageInfo { op, output: Arc::clone(&output) }).collect(),
            output,
            columns: self.columns,
            sites: self.sites,
            unresolved: self.unresolved,
            warnings: Vec::new(),
            names: None,
            lazy,
            timeline: None,
            reservoirs: Vec::new(),
        })
    }

    /// Has each step that can fail show its row's identity, and the columns that it reads.
    fn describe_sites(&mut self, rel: &Rel) {
        let mut is_lasting = rel.get.shape.heading.never_retracts(false);
        for (at, step) in rel.steps.iter().enumerate() {
            if let Some(right) = step.op.right() {
                self.describe_sites(right);
            }
            is_lasting &= step.op.works_row_by_row();
            // A round's rows are within the recursion, where nothing can be fetched to show them.
            if rel.get.shape.holder == Holder::LastRound || !step.op.can_fail(&self.columns) {
                continue;
            }
            let own = step.op.adds();
            let reads = step.op.reads().into_iter().filter(|column| !own.contains(column));
            let (sites, identity, reads): (Vec<Site>, _, Vec<_>) = match &step.op {
                Op::Map(..) | Op::Filter(_) => (vec![step.site], rel.identity_after(at), reads.collect()),
                Op::FlatMap(_) => (vec![step.site], rel.identity_after(at), Vec::new()),
                Op::Join(_) => (vec![step.site], rel.identity_after(at + 1), reads.collect()),
                Op::Sheet(sheet) => (sheet.row_sites().collect(), rel.identity_after(at), reads.collect()),
                Op::Window(window) => (
                    window.columns.iter().map(|column| column.site).collect(),
                    rel.identity_after(at),
                    Vec::new(),
                ),
                Op::Reduce(reduce) if let OnFault::Blank(sites) = &reduce.on_fault => {
                    (sites.clone(), rel.identity_after(at + 1), Vec::new())
                }
                _ => continue,
            };
            let mut seen = HashSet::new();
            let shown = identity.iter().copied().chain(reads).filter(|column| seen.insert(*column));
            let named =
                told_apart(shown.filter_map(|column| Some((self.names.get(&column)?.clone(), column))));
            let heading = Heading {
                named,
                order: ascending(&identity),
                identity,
                is_fixed: true,
                ..Heading::default()
            };
            let heading = Some(Arc::new(heading))
                .filter(|heading| !heading.order.is_empty() || !heading.named.is_empty());
            for site in sites {
                self.sites[site].input.clone_from(&heading);
                self.sites[site].is_lasting = is_lasting;
            }
        }
    }
}

/// The same names, with `_2`, `_3` and so on after one that has been given already.
pub(super) fn told_apart(named: impl Iterator<Item = (Name, ColumnId)>) -> Vec<(Name, ColumnId)> {
    let mut named = Vec::from_iter(named);
    let mut taken = HashSet::<Name>::from_iter(named.iter().map(|(name, _)| name.clone()));
    let mut counts = HashMap::<Name, usize>::new();
    for (name, _) in &mut named {
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            let mut suffixed = (*count..).map(|number| Name::from(format!("{name}_{number}")));
            *name = suffixed.find(|suffixed| !taken.contains(suffixed)).expect("the numbers never end");
            taken.insert(name.clone());
        }
    }
    named
}

/// Notes where a stream's rows could be kept: ahead of the first step that has state, and after each union before that.
/// They need only the columns of which the plan has more `reads` than the steps so far, and any that a rewrite
/// adds, from `first_column` on.
fn add_boundaries(rel: &mut Rel, reads: &[ColumnId], first_column: ColumnId) {
    if !rel.get.shape.heading.only_grows {
        return;
    }
    for end in 0..=rel.steps.len() {
        let next = rel.steps.get(end).map(|step| &step.op);
        if next.is_some_and(Op::works_row_by_row) {
            continue;
        }
        let first_site = rel.steps[end..].iter().map(|step| step.site).min().unwrap_or(Site::MAX);
        let before = rel.steps.iter().rposition(|step| step.site < first_site).map_or(0, |last| last + 1);
        let mut unread = reads.to_vec();
        for column in rel.steps[..before].iter().flat_map(|step| step.op.reads()) {
            let at = unread.iter().position(|read| *read == column).expect("the plan has that read");
            unread.swap_remove(at);
        }
        let columns = BTreeSet::from_iter(unread.into_iter().chain(rel.identity_after(before)));
        rel.get.boundaries.push(Boundary {
            first_site,
            first_column,
            columns: columns.into_iter().collect(),
        });
        if !matches!(next, Some(Op::Union(_))) {
            return;
        }
    }
}
