//! Decides how many of a view's first stages a database is to do.

use std::sync::Arc;

use tallyflow_operators::expr::Kind;

use super::spelling::{Query, Speller};
use super::sql::Select;
use crate::connector::Database;
use crate::data::{Table, Type};
use crate::front::bind::bind;
use crate::front::document::{Declaration, Definition};
use crate::front::language::Language;
use crate::logical::{Heading, Logical, Op, Reduce, Shape, total_order};

/// The stages that can go into a query.
const OPS: [&str; 7] = ["filter", "project", "sort", "skip", "limit", "groupBy", "aggregate"];

pub(crate) struct Delegator<'a> {
    table: &'a Table,
    dataset: &'a Declaration,
    language: &'a Language,
    /// Whether each of the table's columns is plain, once that has been asked.
    plain: Vec<Option<bool>>,
    /// The plan of the stages that could go, and of the one after them.
    pub(super) plan: Option<Arc<Logical>>,
    pub(super) query: Query,
    /// The view, which says what has been delegated.
    pub view: Definition,
    /// Why no total can go to the database, if something already rules that out.
    pub(super) obstacle: Option<&'static str>,
}

impl<'a> Delegator<'a> {
    pub fn new(
        table: &'a Table,
        dataset: &'a Declaration,
        language: &'a Language,
        view: &Definition,
        select: Select,
    ) -> Self {
        let leading = view.stages().iter().take_while(|stage| OPS.contains(&stage.op)).count();
        let has_sheet = view.stages().get(leading).is_some_and(|stage| stage.op == "sheet");
        let first = view.with_stages(&view.stages()[..leading + usize::from(has_sheet)]);
        let shape = Arc::new(shape_of(table));
        Delegator {
            table,
            dataset,
            language,
            plain: vec![None; table.columns.len()],
            plan: bind(&first, &|_| Arc::clone(&shape), language).ok().map(Arc::new),
            obstacle: select.is_clipped().then_some("the rows were clipped by `maxRows`"),
            query: Query::of_table(select),
            view: view.clone(),
        }
    }

    /// The query that does the delegated stages.
    pub fn select(&self) -> &Select {
        &self.query.select
    }

    /// Has `spell` change the query, and leaves that as it was if it gives up.
    pub(super) fn attempt<T>(
        &mut self,
        database: &mut dyn Database,
        spell: impl FnOnce(&mut Speller<'_>) -> Option<T>,
    ) -> Option<T> {
        let mut query = self.query.clone();
        let Delegator { table, language, plain, .. } = self;
        let outcome = spell(&mut Speller { query: &mut query, database, table, language, plain })?;
        self.query = query;
        Some(outcome)
    }

    /// Moves as many leading stages into the query as can go.
    pub fn stages(&mut self, database: &mut dyn Database) {
        let dataset = self.dataset;
        if self.obstacle.is_none() && self.attempt(database, |sql| start(dataset, sql)).is_none() {
            self.obstacle = Some("the dataset does not take the table's rows just as they are");
        }
        // A table's rows come in the same order each time only if it has one.
        let may_start = self.obstacle.is_none() && !self.table.order.is_empty();
        let Some(plan) = self.plan.clone().filter(|_| may_start) else { return };
        for (number, stage) in (1..).zip(&plan.stages).take_while(|(_, stage)| OPS.contains(&stage.op)) {
            let Some(hides_no_error) = self.attempt(database, |sql| delegate(&plan, number, sql)) else {
                break;
            };
            self.obstacle = self.obstacle.or(match stage.op {
                "limit" => Some("the rows were clipped by a limit"),
                "skip" => Some("the query has an offset"),
                "aggregate" => Some("the query already aggregates"),
                _ => None,
            });
            // Its keys have moved into the next stage, with which it must go or stay.
            if stage.op != "groupBy" {
                self.view.delegated.stages = number;
            }
            if !hides_no_error {
                break;
            }
        }
        let done = self.view.delegated.stages;
        if done > 0 {
            self.view
                .delegated
                .notes
                .push(format!("up to stage {done} in the database: {}", self.select().rows()));
        }
    }

    /// Goes back to doing every stage locally, over the whole table.
    pub fn fall_back(&mut self, whole: Select) {
        self.view.delegated = Default::default();
        self.query = Query::of_table(whole);
        self.obstacle = Some("the delegated query failed");
    }
}

/// A table as an open bag of no types, so that the plan relies on none. Its columns come first, and then the arrival.
fn shape_of(table: &Table) -> Shape {
    let mut shape = Shape::default();
    for (name, _) in &table.columns {
        shape.heading.named.push((name.as_str().into(), shape.columns.add(name, Kind::ANY)));
    }
    shape.heading.identify_also_by(shape.columns.add("arrival", Kind::INT));
    shape.width = shape.columns.len();
    shape
}

/// Puts the query in the dataset's order, if the dataset would take every row of the table just as it is.
fn start(dataset: &Declaration, sql: &mut Speller<'_>) -> Option<()> {
    let schema = &dataset.schema;
    let table = sql.table;
    let is_declared = |name: &String| schema.columns.iter().any(|(declared, _)| declared == name);
    let has_own_key =
        schema.key.len() == table.key.len() && schema.key.iter().all(|name| table.key.contains(name));
    let is_whole = schema.clock.is_none()
        && !schema.passes_rows
        && schema.orders.is_empty()
        && table.columns.len() <= sql.language.limits.columns;
    if !is_whole
        || !(schema.key.is_empty() || has_own_key)
        || (schema.closed && !table.columns.iter().all(|(name, _)| is_declared(name)))
    {
        return None;
    }
    for (at, (name, ty)) in table.columns.iter().enumerate() {
        let declared = dataset.column_type(name);
        if declared != Type::Any && !(declared == *ty && sql.is_plain(at)) {
            return None;
        }
    }
    let mut key = Vec::new();
    for name in &schema.key {
        let column = table.columns.iter().position(|(known, _)| known == name)?;
        key.push((sql.plain(column)?, false));
    }
    sql.query.select.sort(key);
    Some(())
}

/// Adds a stage to the query if it can, and returns whether later ones may follow, since it fails in no row that they could hide.
fn delegate(plan: &Logical, number: usize, sql: &mut Speller<'_>) -> Option<bool> {
    if plan.unresolved.iter().any(|mistake| mistake.error.stage <= number) {
        return None;
    }
    let stage = &plan.stages[number - 1];
    let mut hides_no_error = true;
    for step in plan.rel.steps.iter().filter(|step| plan.sites[step.site].stage == number) {
        match &step.op {
            Op::Filter(condition) => {
                let condition = sql.condition(condition)?;
                sql.query.select.filter(condition);
            }
            Op::TopK(top) => sql.query.select.take(top.skip, top.limit),
            Op::Map(column, expr) if stage.op == "aggregate" => {
                _ = sql.query.inputs.insert(*column, expr.clone())
            }
            Op::Reduce(reduce) => {
                group(reduce, sql)?;
                hides_no_error = !step.op.can_fail(&plan.columns);
            }
            _ => return None,
        }
    }
    if stage.op == "sort" {
        let before = number.checked_sub(2).map_or(&plan.rel.get.shape.heading, |at| &plan.stages[at].output);
        sort(before, &stage.output, sql)?;
    }
    let names = stage.output.named.iter().map(|(name, column)| Some((name.to_string(), sql.field(*column)?)));
    sql.query.select.names = names.collect::<Option<_>>()?;
    Some(hides_no_error)
}

/// Sorts by the fewest keys that take the order of one heading to that of the next.
fn sort(before: &Heading, after: &Heading, sql: &mut Speller<'_>) -> Option<()> {
    let count = (0..=after.order.len())
        .find(|count| total_order(&after.order[..*count], &before.order) == after.order)?;
    let keys = after.order[..count]
        .iter()
        .map(|key| Some((sql.plain(key.column).filter(|_| !key.nulls_first)?, key.descending)));
    let keys = keys.collect::<Option<Vec<_>>>()?;
    sql.query.select.sort(keys);
    Some(())
}

fn group(reduce: &Reduce, sql: &mut Speller<'_>) -> Option<()> {
    let mut keys = Vec::new();
    for key in &reduce.keys {
        // Which of 0.0 and -0.0 a group shows is for each database to say.
        keys.push(sql.plain(*key).filter(|field| sql.query.select.fields[*field].ty != Type::Float)?);
    }
    let aggregates =
        reduce.aggregates.iter().map(|aggregate| sql.aggregate(aggregate)).collect::<Option<_>>()?;
    sql.query.select.group(keys, aggregates);
    sql.query.fields = reduce.outputs.iter().copied().zip(0..).collect();
    Some(())
}
