//! Binds a sheet's reduces that have `from`. Their aggregates are of another input, and the rows have them as scalars.

use indexmap::IndexMap;
use tallyflow_operators::ops::reduce::OnFault;

use super::levels::{Levels, Results};
use crate::data::Result;
use crate::front::bind::aggregate::Grouping;
use crate::front::document::{Over, Relation};
use crate::front::text::Text;
use crate::logical::{Demand, Op, Scalars};

impl Levels<'_, '_> {
    pub(super) fn totals_of_other_inputs(&mut self) -> Result<()> {
        let mut by_source = IndexMap::<&str, (&Text, Vec<usize>)>::new();
        for (at, formula) in self.formulas.written.iter().enumerate() {
            if let Some(Over::Other(source)) = &formula.over {
                by_source.entry(&source.value).or_insert((source, Vec::new())).1.push(at);
            }
        }
        by_source.into_values().try_for_each(|(source, reduces)| self.totals_of(source, &reduces))
    }

    fn totals_of(&mut self, source: &Text, reduces: &[usize]) -> Result<()> {
        let mut names = Vec::new();
        let mut calls = Vec::new();
        for at in reduces {
            for call in self.formulas.parsed[*at].aggregates() {
                names.push(&self.formulas.written[*at].name);
                calls.push(call.clone());
            }
        }
        let binder = &mut *self.binder;
        let under = binder.rows.under.clone();
        binder.enter_input(&Relation { from: source.clone(), stages: Vec::new() })?;
        let grouping =
            Grouping { names: &[], keys: Vec::new(), demand: Demand::All, regime: "global".into() };
        binder.reduce(grouping, &names, &calls)?;
        let mut right = binder.leave_input().rel;
        // That input's data says nothing of the columns that the sheet's own rows have.
        binder.rows.under = under;

        // Its row must be there even while an aggregate fails.
        let Some(Op::Reduce(reduce)) = right.steps.last_mut().map(|step| &mut step.op) else {
            unreachable!("it ends with one")
        };
        if let OnFault::Report(sites) = &reduce.on_fault {
            for site in sites {
                binder.sites[*site].stands_in = true;
            }
            reduce.on_fault = OnFault::Blank(sites.clone());
        }
        let columns =
            Vec::from_iter(reduce.outputs.iter().map(|theirs| (binder.columns.add_like(*theirs), *theirs)));
        for (ours, _) in &columns {
            binder.columns.traits[*ours].is_scalar = true;
        }
        let mut results = columns.iter().map(|(ours, _)| *ours);
        for at in reduces {
            let own = results.by_ref().take(self.formulas.parsed[*at].aggregates().count());
            self.results.insert(*at, Results { columns: own.collect(), failures: Vec::new() });
        }
        binder.current.regime = None;
        binder.current.phase += 1;
        binder.push(Op::Scalars(Scalars { right, columns }.into()), None);
        Ok(())
    }
}
