//! Has a database work out those of a sheet's reduces that it can, and says where each runs.

use tallyflow_operators::expr::Expr;
use tallyflow_operators::value::{Row, convert};

use super::sql::list;
use super::stages::Delegator;
use crate::connector::Database;
use crate::data::{Failure, Type, Value};
use crate::front::document::{Action, Definition, Formula};
use crate::logical::Op;

/// Each of a reduce's aggregates in SQL with its type, or why it runs locally.
type Spelt = Result<Vec<(String, Type)>, &'static str>;

/// For `explain`: where each delegated stage and each reduce runs, and why.
pub(crate) fn places(view: &Definition) -> Vec<String> {
    if !view.delegated.notes.is_empty() {
        return view.delegated.notes.clone();
    }
    let mut places = Vec::new();
    for (number, stage) in (1..).zip(view.stages()) {
        let Action::Sheet(sheet) = &stage.action else { continue };
        for formula in sheet.formulas.iter().filter(|formula| formula.is_total()) {
            places.push(locally(
                number,
                formula,
                "its rows are not known to be those of a table that is read once",
            ));
        }
    }
    places
}

fn locally(stage: usize, formula: &Formula, reason: &str) -> String {
    format!("stage {stage} `{}` locally, since {reason}", formula.name.value)
}

/// An aggregate's result as the type that the engine's own would have. One that is too large for that is the engine's error to give.
pub(crate) fn exactly(value: &Value, ty: Type) -> Result<Value, Failure> {
    Ok(convert::losslessly(value.datum(), ty).map(Value::owning).ok_or("a result does not fit its type")?)
}

impl Delegator<'_> {
    /// Has the database work out the reduces that it can, all in one query, if that `is_run`.
    pub fn totals(&mut self, database: &mut dyn Database, is_run: bool) {
        let mut stages = self.view.stages().to_vec();
        for (at, stage) in stages.iter_mut().enumerate() {
            let Action::Sheet(sheet) = &mut stage.action else { continue };
            let is_next = at == self.view.delegated.stages;
            let obstacle = self
                .obstacle
                .or((!is_next).then_some("a stage runs locally between the source and the sheet"));
            let mut reduces = Vec::new();
            for formula in sheet.formulas.iter_mut().filter(|formula| formula.is_total()) {
                let spelt = obstacle.map_or_else(|| self.spell(database, &formula.name.value), Err);
                reduces.push((formula, spelt));
            }

            let calls = Vec::from_iter(reduces.iter().flat_map(|(_, spelt)| spelt.iter().flatten().cloned()));
            let results =
                if is_run && !calls.is_empty() { self.run(database, calls) } else { Ok(Vec::new()) };
            let mut results = results.map(Vec::into_iter);
            for (formula, spelt) in reduces {
                self.view.delegated.notes.push(match (spelt, &mut results) {
                    (Err(reason), _) => locally(at + 1, formula, reason),
                    (Ok(_), Err(_)) => locally(at + 1, formula, "the delegated query failed"),
                    (Ok(calls), Ok(results)) => {
                        formula.results = Some(results.take(calls.len()).collect());
                        let name = &formula.name.value;
                        format!("stage {} `{name}` in the database, since it reads only plain columns of the table", at + 1)
                    }
                });
            }
        }
        self.view = self.view.with_stages(&stages);
    }

    /// The result of each of some aggregates.
    fn run(&self, database: &mut dyn Database, calls: Vec<(String, Type)>) -> Result<Vec<Row>, Failure> {
        let (terms, types): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let mut results = Vec::new();
        database.query(
            &self.select().unordered(&list(terms)),
            &self.select().values,
            &types,
            &mut |row| {
                for (value, ty) in row.iter().zip(&types) {
                    results.push(Row::pack([exactly(value, *ty)?.datum()]));
                }
                Ok(())
            },
        )?;
        Ok(results)
    }

    /// The reduce with this name, in the sheet that follows the delegated stages.
    fn spell(&mut self, database: &mut dyn Database, name: &str) -> Spelt {
        const COMPUTED: &str = "it reads what the sheet has computed";
        const UNSPELT: &str = "it has no SQL spelling with the same result";
        let plan = self.plan.clone().ok_or(UNSPELT)?;
        let Some(Op::Sheet(sheet)) = plan.rel.steps.last().map(|step| &step.op) else { return Err(UNSPELT) };

        // Only the first level's totals can be of the table's own columns.
        let level = &sheet.levels[0];
        let totals = level.totals.as_ref().ok_or(COMPUTED)?;
        let at = totals
            .formulas
            .iter()
            .position(|cell| *plan.columns.labels[cell.column] == *name)
            .ok_or(COMPUTED)?;
        let aggregates = Vec::from_iter(totals.calls[at].iter().map(|call| &totals.aggregates[*call]));
        self.query.inputs = level.inputs.iter().map(|cell| (cell.column, cell.expr.clone())).collect();
        self.query.inputs.extend(level.narrowed.iter().map(|(new, old)| (*new, Expr::Column(*old))));

        let mut inputs =
            aggregates.iter().filter_map(|aggregate| aggregate.column).map(|column| self.query.input(column));
        let is_cell = |column| level.cells.iter().any(|cell| cell.column == column);
        if aggregates.is_empty() || inputs.any(|input| input.columns().any(is_cell)) {
            return Err(COMPUTED);
        }
        self.attempt(database, |sql| aggregates.iter().map(|aggregate| sql.aggregate(aggregate)).collect())
            .ok_or(UNSPELT)
    }
}
