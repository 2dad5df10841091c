//! Plans the stages that need no more than a few lines each.

use tallyflow_operators::expr::{Expr, Function, Kind, Op};
use tallyflow_operators::ops::flatten::FlattenSpec;
use tallyflow_operators::ops::map::Action as StepAction;
use tallyflow_operators::value::fault::{Cause, Fault};
use tallyflow_operators::value::{Datum, RowBuf};

use super::flow::Flow;
use super::{Binding, NodeOp, SiteInfo, Traits};
use crate::data::{Code, Error, Result, Type};
use crate::front::document::{Action, Bucket, Condition, Flatten, Input, Stage, Text};
use crate::front::expression::Parsed;

impl Flow<'_> {
    pub(super) fn stage(&mut self, stage: &Stage, later: &[Stage]) -> Result<()> {
        let (number, tolerated) = (self.stages.len() + 1, self.skips_errors);
        self.current = SiteInfo { stage: number, op: stage.op, tolerated, ..SiteInfo::default() };
        self.span = stage.span.clone();
        self.language.require_stage(stage)?;
        self.require_final_form(stage)?;
        match &stage.action {
            Action::Delegated => {}
            Action::Filter(condition) => self.filter(condition)?,
            Action::Project(select) => self.project(select)?,
            Action::Rename(pairs) => self.rename(pairs)?,
            Action::Drop(names) => self.drop_columns(names)?,
            Action::Compute { name, expr } => self.compute(name, expr)?,
            Action::Sort(keys) => self.sort(keys)?,
            Action::Limit(count) => self.take(0, *count),
            Action::Skip(count) => self.take(*count, usize::MAX),
            // Its keys are the next stage's too, but a wrong one is this stage's mistake.
            Action::GroupBy(keys) => keys.iter().try_for_each(|key| self.find(key).map(drop))?,
            Action::Aggregate { keys, aggs, max_groups } => self.aggregate(keys, aggs, *max_groups, later)?,
            Action::Join(join) => self.join(join)?,
            Action::Related(related) => self.related(related)?,
            Action::Union(dataset) => self.union(dataset)?,
            Action::Distinct(columns) => self.distinct(columns.as_deref())?,
            Action::Flatten(flatten) => self.flatten(flatten)?,
            Action::Assert { condition, message } => self.assert(condition, message.as_deref())?,
            Action::Sheet(sheet) => self.sheet(sheet)?,
            Action::Window(window) => self.window(window)?,
            Action::Bucket(bucket) => self.bucket(bucket)?,
            Action::TopPerGroup { count, order, partition } => {
                self.top_per_group(*count, order, partition)?
            }
        }
        self.stages.push((stage.op, self.outlet));
        if self.shape.columns.len() > self.language.limits.columns {
            self.current.formula = None;
            self.bad_name(
                Error::limit("the number of columns", "columns", self.language.limits.columns)
                    .at(&stage.span),
            )?;
        }
        Ok(())
    }

    fn filter(&mut self, condition: &Condition) -> Result<()> {
        let parsed = Parsed::condition(condition, self.language)?;
        self.begin(parsed.names());
        let expr = self.bind(&parsed)?;
        self.shortlist_for(&expr);
        self.step(StepAction::Filter, expr, None);
        Ok(())
    }

    fn assert(&mut self, condition: &Condition, message: Option<&str>) -> Result<()> {
        let parsed = Parsed::condition(condition, self.language)?;
        self.begin(parsed.names());
        let mut fault = RowBuf::default();
        match (message, condition) {
            (Some(message), _) => Fault::new(Cause::Assertion, message),
            (None, Condition::Expr(text)) => {
                Fault::new(Cause::Assertion, format!("`{}` is not true", text.value))
            }
            (None, _) => Fault::new(Cause::Assertion, "the condition is not true"),
        }
        .pack(&mut fault);
        let fail = Expr::apply(Function::Raise, [Expr::Literal(fault.finish())]);
        let check = Expr::call(Op::Case, [self.bind(&parsed)?, Expr::literal(Datum::Bool(true)), fail]);
        self.step(StepAction::Filter, check, None);
        Ok(())
    }

    fn flatten(&mut self, Flatten { field, name, index, preserve_empty }: &Flatten) -> Result<()> {
        self.begin([field]);
        let column = self.slot_of(field)?;
        self.run_steps();
        self.outlet = self.site(None);
        // A column that is replaced, as the list mostly is, need not be copied into every row.
        for name in [name].into_iter().chain(index) {
            self.shape.set(Binding { value: Expr::null(), ..Binding::of_slot(&name.value, 0) });
        }
        let keep = self.shape.live_slots();
        self.shape.narrow(&keep);
        let (position, element) =
            (self.shape.add_slot("index", Kind::INT), self.shape.add_slot(&name.value, Kind::ANY));
        self.shape.identify_also_by(position);
        self.shape.set(Binding::of_slot(&name.value, element));
        index.iter().for_each(|index| self.shape.set(Binding::of_slot(&index.value, position)));
        let spec = FlattenSpec { column, keep, preserve_empty: *preserve_empty, site: self.outlet };
        self.rows = self.node(NodeOp::Flatten(spec), [self.rows], self.current.describe());
        Ok(())
    }

    fn distinct(&mut self, columns: Option<&[Text]>) -> Result<()> {
        self.top_per_group(1, &[], columns.unwrap_or(&self.column_names()))
    }

    fn project(&mut self, select: &[(Text, Input)]) -> Result<()> {
        let parsed = select
            .iter()
            .map(|(_, input)| Parsed::input(input, self.language))
            .collect::<Result<Vec<_>>>()?;
        // A column that is only passed along stays deferred if it is.
        self.begin(parsed.iter().filter(|parsed| parsed.as_name().is_none()).flat_map(Parsed::names));
        let columns = select.iter().zip(&parsed).map(|((name, _), parsed)| self.column(&name.value, parsed));
        self.shape.columns = columns.collect::<Result<_>>()?;
        self.shape.fixed = true;
        Ok(())
    }

    fn compute(&mut self, name: &Text, expr: &Text) -> Result<()> {
        let parsed = Parsed::new(expr, self.language)?;
        self.begin(parsed.names());
        let column = self.column(&name.value, &parsed)?;
        self.shape.set(column);
        Ok(())
    }

    fn column(&mut self, name: &str, parsed: &Parsed) -> Result<Binding> {
        if let Some(at) = parsed.as_name().and_then(|source| self.shape.find(&source.value)) {
            return Ok(Binding { name: name.into(), ..self.shape.columns[at].clone() });
        }
        self.current.formula = Some(name.into());
        let expr = self.bind(parsed)?;
        Ok(Binding::of_slot(name, self.slot_for(expr, name)))
    }

    fn rename(&mut self, pairs: &[(Text, Text)]) -> Result<()> {
        let found = pairs.iter().map(|(old, _)| self.find(old)).collect::<Result<Vec<_>>>()?;
        let mut displaced = Vec::new();
        for (_, new) in pairs {
            if let Some(at) = self.shape.find(&new.value).filter(|at| !found.contains(&Some(*at))) {
                let message =
                    format!("two columns would be called `{}`; drop or rename the other", new.value);
                self.bad_name(Error::new(Code::NameClash, message).at(&new.span))?;
                displaced.push(at);
            }
        }
        for ((_, new), at) in pairs.iter().zip(found) {
            match at {
                Some(at) => self.shape.columns[at].name.clone_from(&new.value),
                // Later stages can still read the new name, so that the one mistake gives one error.
                None => {
                    let slot = self.slot_for(Expr::null(), &new.value);
                    self.shape.columns.push(Binding::of_slot(&new.value, slot));
                }
            }
        }
        self.remove_columns(&displaced);
        Ok(())
    }

    fn drop_columns(&mut self, names: &[Text]) -> Result<()> {
        let found =
            names.iter().filter_map(|name| self.find(name).transpose()).collect::<Result<Vec<_>>>()?;
        self.remove_columns(&found);
        Ok(())
    }

    fn remove_columns(&mut self, positions: &[usize]) {
        let mut at = 0..;
        self.shape.columns.retain(|_| at.next().is_some_and(|at| !positions.contains(&at)));
    }

    fn bucket(&mut self, Bucket { field, name, expr, order }: &Bucket) -> Result<()> {
        self.begin([field]);
        let input = self.shape.find(&field.value).and_then(|at| self.shape.columns[at].slot());
        let column = self.column(&name.value, &Parsed { expr: expr.clone(), ..Parsed::name(field) })?;
        let mut traits = Traits { order: order.clone(), ..Traits::default() };
        if let Expr::Call(Op::Apply(Function::TimeBucket(buckets)), _) = expr {
            traits.usual = Some(Type::Timestamp);
            traits.time = input.and_then(|slot| {
                let (mut time, are_dates) =
                    (self.time_in(slot)?, self.shape.kinds[slot] == Kind::Of(Type::Date));
                time.buckets.push(if are_dates { buckets.of_dates() } else { buckets.clone() });
                Some(time)
            });
        }
        if let Some(slot) = column.slot() {
            self.shape.traits[slot] = traits;
        }
        self.shape.set(column);
        Ok(())
    }
}
