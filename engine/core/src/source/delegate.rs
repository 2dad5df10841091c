//! Decides which of a view's first stages, and which of its first sheet's reduces, a database is to do.

use tallyflow_operators::value::Row;

use super::database::exactly;
use super::spelling::Speller;
use super::sql::{Select, list};
use crate::connector::Database;
use crate::data::{Table, Type};
use crate::front::document::Declaration;
use crate::front::document::{Action, Agg, Definition, Formula, Input, Sheet, Text};
use crate::front::expression::{AggregateCall, Parsed};
use crate::front::language::Language;

pub(super) struct Delegator<'a> {
    table: &'a Table,
    dataset: &'a Declaration,
    language: &'a Language,
    plain: Vec<Option<bool>>,
    /// The query that does the first so many stages, and the view without them.
    pub select: Select,
    pub done: usize,
    pub view: Definition,
    /// Why no reduce can go to the database, if something already rules that out.
    obstacle: Option<&'static str>,
}

/// For `explain`: where each delegated stage and each reduce runs, and why.
pub(crate) fn places(view: &Definition) -> Vec<String> {
    if !view.delegation.is_empty() {
        return view.delegation.clone();
    }
    let sheets = (1..).zip(&view.stages).filter_map(|(number, stage)| {
        if let Action::Sheet(sheet) = &stage.action { Some((number, sheet)) } else { None }
    });
    let reduces = sheets.flat_map(|(number, sheet)| {
        sheet.formulas.iter().filter(|formula| formula.is_reduce).map(move |formula| (number, formula))
    });
    reduces
        .map(|(number, formula)| {
            locally(number, formula, "its rows are not known to be those of a table that is read once")
        })
        .collect()
}

fn locally(stage: usize, formula: &Formula, reason: &str) -> String {
    format!("stage {stage} `{}` locally, since {reason}", formula.name.value)
}

impl<'a> Delegator<'a> {
    pub fn new(
        table: &'a Table,
        dataset: &'a Declaration,
        language: &'a Language,
        view: &Definition,
        select: Select,
    ) -> Self {
        let obstacle = select.is_clipped().then_some("the rows were clipped by `maxRows`");
        Delegator {
            table,
            dataset,
            language,
            plain: vec![None; table.columns.len()],
            select,
            done: 0,
            view: view.clone(),
            obstacle,
        }
    }

    /// Has `spell` change the query, and leaves that as it was if it gives up.
    fn attempt<T>(
        &mut self,
        database: &mut dyn Database,
        spell: impl FnOnce(&mut Speller<'_>) -> Option<T>,
    ) -> Option<T> {
        let (mut select, Delegator { table, language, plain, .. }) = (self.select.clone(), &mut *self);
        let outcome = spell(&mut Speller { select: &mut select, database, table, language, plain })?;
        self.select = select;
        Some(outcome)
    }

    /// Puts the query in the dataset's order, if the dataset would take every row of the table just as it is.
    fn start(dataset: &Declaration, sql: &mut Speller<'_>) -> Option<()> {
        let (schema, table) = (&dataset.schema, sql.table);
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
            (declared == Type::Any || (declared == *ty && sql.is_plain(at))).then_some(())?;
        }
        let key =
            schema.key.iter().map(|name| Some((sql.plain(name)?, false))).collect::<Option<Vec<_>>>()?;
        sql.select.sort(key);
        Some(())
    }

    /// Moves as many leading stages into the query as can go.
    pub fn stages(&mut self, database: &mut dyn Database) {
        let dataset = self.dataset;
        if self.obstacle.is_none() && self.attempt(database, |sql| Delegator::start(dataset, sql)).is_none() {
            self.obstacle = Some("the dataset does not take the table's rows just as they are");
        }
        // A table's rows come in the same order each time only if it has one.
        let mut may_go_on = self.obstacle.is_none() && !self.table.order.is_empty();
        while let Some(stage) = self.view.stages.get(self.done).filter(|_| may_go_on).cloned() {
            // Its keys have moved into the next stage, with which it must go or stay.
            let width = 1 + usize::from(matches!(stage.action, Action::GroupBy(_)));
            let action = self.view.stages[self.done + width - 1].action.clone();
            let Some(cannot_fail) = self.attempt(database, |sql| delegate(&action, sql)) else { break };
            self.obstacle = self.obstacle.or(match action {
                Action::Limit(_) => Some("the rows were clipped by a limit"),
                Action::Skip(_) => Some("the query has an offset"),
                Action::Aggregate { .. } => Some("the query already aggregates"),
                _ => None,
            });
            self.view.stages[self.done..][..width]
                .iter_mut()
                .for_each(|stage| stage.action = Action::Delegated);
            (self.done, may_go_on) = (self.done + width, cannot_fail);
        }
        if self.done > 0 {
            self.view.delegation.push(format!(
                "up to stage {} in the database: {}",
                self.done,
                self.select.rows()
            ));
        }
    }

    /// Goes back to doing every stage locally, over the whole table.
    pub fn fall_back(&mut self, view: &Definition, whole: Select) {
        (self.view, self.select, self.done, self.obstacle) =
            (view.clone(), whole, 0, Some("the delegated query failed"));
    }

    /// Has the database work out the reduces that it can, all in one query, if that `is_run`.
    pub fn reduces(&mut self, database: &mut dyn Database, is_run: bool) {
        for at in 0..self.view.stages.len() {
            let Action::Sheet(mut sheet) = self.view.stages[at].action.clone() else { continue };
            let obstacle = self
                .obstacle
                .or((at > self.done).then_some("a stage runs locally between the source and the sheet"));
            let reduces = sheet.formulas.iter().enumerate().filter(|(_, formula)| formula.is_reduce);
            let spelt = Vec::from_iter(reduces.map(|(at, formula)| {
                (at, obstacle.map_or_else(|| self.reduce(database, formula, &sheet), Err))
            }));

            let (terms, types): (Vec<_>, Vec<_>) =
                spelt.iter().flat_map(|(_, calls)| calls.iter().flatten().cloned()).unzip();
            let (sql, mut results) = (self.select.unordered(&list(terms)), Vec::new());
            let outcome = (is_run && !types.is_empty()).then(|| {
                database.query(&sql, &self.select.values, &types, &mut |row| {
                    results = row
                        .iter()
                        .zip(&types)
                        .map(|(value, ty)| exactly(value, *ty))
                        .collect::<Result<_, _>>()?;
                    Ok(())
                })
            });
            let mut results = results.iter().map(|value| Row::pack([value.datum()]));
            for (formula, calls) in spelt {
                let formula = &mut sheet.formulas[formula];
                self.view.delegation.push(match (calls, &outcome) {
                    (Err(reason), _) => locally(at + 1, formula, reason),
                    (Ok(_), Some(Err(_))) => locally(at + 1, formula, "the delegated query failed"),
                    (Ok(calls), _) => {
                        formula.results = Some(results.by_ref().take(calls.len()).collect());
                        format!(
                            "stage {} `{}` in the database, since it reads only plain columns of the table",
                            at + 1,
                            formula.name.value
                        )
                    }
                });
            }
            self.view.stages[at].action = Action::Sheet(sheet);
        }
    }

    /// Each of a reduce's aggregates in SQL, or why it runs locally.
    fn reduce(
        &mut self,
        database: &mut dyn Database,
        formula: &Formula,
        sheet: &Sheet,
    ) -> Result<Vec<(String, Type)>, &'static str> {
        let parsed = self.language.formula(&formula.text).map_err(|_| "it does not parse")?;
        let is_computed = |name: &Text| sheet.formulas.iter().any(|formula| formula.name == *name);
        if parsed.aggregates().next().is_none()
            || parsed.aggregates().flat_map(AggregateCall::names).any(is_computed)
        {
            return Err("it reads what the sheet has computed");
        }
        self.attempt(database, |sql| parsed.aggregates().map(|call| sql.aggregate(call)).collect())
            .ok_or("it has no SQL spelling with the same result")
    }
}

/// Adds a stage to the query if it can, and returns whether later ones may follow, because it fails in no row that they could hide.
fn delegate(action: &Action, sql: &mut Speller<'_>) -> Option<bool> {
    match action {
        Action::Filter(condition) => {
            let condition = sql.condition(&Parsed::condition(condition, sql.language).ok()?)?;
            sql.select.filter(condition);
        }
        Action::Project(columns) => {
            let field =
                |input: &Input| sql.select.find(&Parsed::input(input, sql.language).ok()?.as_name()?.value);
            sql.select.names = columns
                .iter()
                .map(|(name, input)| Some((name.value.clone(), field(input)?)))
                .collect::<Option<_>>()?;
        }
        Action::Sort(keys) => {
            let keys = keys
                .iter()
                .map(|(name, descends)| Some((sql.plain(&name.value)?, *descends)))
                .collect::<Option<Vec<_>>>()?;
            sql.select.sort(keys);
        }
        Action::Skip(count) => sql.select.take(*count, usize::MAX),
        Action::Limit(count) => sql.select.take(0, *count),
        Action::Aggregate { keys, aggs, .. } => return aggregate(keys, aggs, sql),
        _ => return None,
    }
    Some(true)
}

fn aggregate(keys: &[Text], aggs: &[Agg], sql: &mut Speller<'_>) -> Option<bool> {
    let keys = keys.iter().map(|key| {
        // Which of 0.0 and -0.0 a group shows is for each database to say.
        Some((
            key.value.clone(),
            sql.plain(&key.value).filter(|field| sql.select.fields[*field].ty != Type::Float)?,
        ))
    });
    let keys = keys.collect::<Option<_>>()?;
    let calls =
        aggs.iter().map(|agg| AggregateCall::parse(agg, sql.language).ok()).collect::<Option<Vec<_>>>()?;
    let spelt = aggs
        .iter()
        .zip(&calls)
        .map(|(agg, call)| Some((agg.name.value.clone(), sql.aggregate(call)?)))
        .collect::<Option<_>>()?;
    sql.select.group(keys, spelt);
    Some(calls.iter().all(|call| !call.function.can_fail()))
}
