//! Random stages of event time and of models, each with the stages that make what it needs.

use super::{Columns, Generator, Holds};
use crate::event_time::Timed;
use crate::expr::{Agg, Expr};
use crate::models::{Model, PIVOTED};
use crate::oracle::{Formula, Sheet, Stage};
use crate::value::Val;

fn int(value: i64) -> Expr {
    Expr::Literal(Val::Int(value))
}

fn name(name: &str) -> Expr {
    Expr::Name(name.into())
}

fn infix(left: Expr, op: &'static str, right: Expr) -> Expr {
    Expr::Infix(left.into(), op, right.into())
}

impl Generator {
    pub(super) fn model(&mut self, columns: &mut Columns, others: &[(String, Columns)]) -> Vec<Stage> {
        match self.rng.u32(..12) {
            0..=4 => self.timed(columns),
            5..=6 => self.carry(columns),
            7 => {
                let partition = self.distinct_names(columns);
                let (field, compute) = self.small_ints(columns);
                vec![compute, Stage::Model(Model::Fill { field, every: self.rng.i64(1..4), partition })]
            }
            8 if columns.iter().all(|column| !PIVOTED.contains(&&*column.0)) => vec![self.pivot(columns)],
            8..=9 => {
                let mut names = self.distinct_names(columns);
                names.extend(names.is_empty().then(|| columns[0].0.clone()));
                let (name_as, value_as) = (self.fresh(), self.fresh());
                columns.retain(|column| !names.contains(&column.0));
                columns.extend([(name_as.clone(), Holds::Text), (value_as.clone(), Holds::Anything)]);
                vec![Stage::Model(Model::Unpivot { columns: names, name_as, value_as })]
            }
            _ => vec![self.totals(columns, others)],
        }
    }

    fn distinct_names(&mut self, columns: &Columns) -> Vec<String> {
        let mut names = self.partition(columns);
        names.dedup();
        names
    }

    /// A new column with an int from -3 to 11, or a null.
    fn small_ints(&mut self, columns: &mut Columns) -> (String, Stage) {
        let mut sum = int(-3);
        for size in [1, 2, 4, 7] {
            let test = infix(
                name(&self.column(Holds::Anything, columns)),
                "=",
                name(&self.column(Holds::Anything, columns)),
            );
            let test = if self.one_in(12) { test } else { self.expr(Holds::Bools, columns, 1) };
            sum = infix(sum, "+", Expr::Call("if", vec![test, int(size), int(0)]));
        }
        let field = self.fresh();
        columns.push((field.clone(), Holds::Numbers));
        (field.clone(), Stage::Compute(field, Expr::Call("nullif", vec![sum, int(2)])))
    }

    fn timed(&mut self, columns: &mut Columns) -> Vec<Stage> {
        let partition = self.distinct_names(columns);
        let by = vec![self.pick(columns).0];
        let (field, compute) = self.small_ints(columns);
        let (name, time) = (self.fresh(), field.clone());
        let (interval, size) = (self.rng.i64(1..6), self.rng.i64(0..4));
        let timed = match self.rng.u32(..6) {
            0 => Timed::Bucket { field, name: name.clone(), interval, offset: size - 1 },
            1..=2 => Timed::Hop { field, name: name.clone(), interval, every: size + 1 },
            3..=4 => Timed::Session { field, name: name.clone(), gap: size, partition },
            _ => Timed::Distinct { field, within: size, by },
        };
        let mut stages =
            vec![compute, Stage::Timed(Timed::ToTime(time.clone())), Stage::Timed(timed.clone())];
        // An aggregate that comes straight after a hop goes by panes.
        if matches!(timed, Timed::Hop { .. }) && self.rng.bool() {
            let mut input = std::mem::take(columns);
            input.pop();
            columns.push((name.clone(), Holds::Numbers));
            columns.extend(self.rng.bool().then(|| self.pick(&input)));
            let keys = columns.iter().map(|key| key.0.clone()).collect();
            stages.push(Stage::Aggregate(keys, self.aggs(&input, columns), None));
            stages.push(Stage::Timed(Timed::ToMinutes(name)));
            return stages;
        }
        stages.push(Stage::Timed(Timed::ToMinutes(time)));
        if !matches!(timed, Timed::Distinct { .. }) {
            columns.push((name.clone(), Holds::Numbers));
            stages.push(Stage::Timed(Timed::ToMinutes(name)));
        }
        stages
    }

    fn carry(&mut self, columns: &mut Columns) -> Vec<Stage> {
        let (partition, order, any) = (self.partition(columns), self.keys(columns), self.pick(columns));
        let (amount, compute) = self.small_ints(columns);
        let [balance, second] = [self.fresh(), self.fresh()];
        let before = Expr::Call("prev", vec![name(&balance), int(1)]);
        let added = infix(before, "+", Expr::Call("coalesce", vec![name(&amount), int(0)]));
        // One that is reset lets a change stop early.
        let reset = Expr::Call("if", vec![infix(name(&amount), "<", int(0)), int(0), added.clone()]);
        let (expr, holds) = match self.rng.u32(..4) {
            0 => (Expr::Call("prev", vec![name(&any.0)]), any.1),
            1 => (Expr::Call("coalesce", vec![name(&any.0), Expr::Call("prev", vec![name(&second)])]), any.1),
            2 => (infix(int(6), "/", infix(name(&balance), "+", int(5))), Holds::Numbers),
            _ => (infix(Expr::Call("prev", vec![name(&balance)]), "<", name(&balance)), Holds::Bools),
        };
        columns.extend([(balance.clone(), Holds::Numbers), (second.clone(), holds)]);
        let formulas = vec![(balance, self.pick(&[added, reset])), (second, expr)];
        vec![compute, Stage::Model(Model::Carry { partition, order, formulas })]
    }

    fn pivot(&mut self, columns: &mut Columns) -> Stage {
        let (keys, field) = (self.distinct_names(columns), self.column(Holds::Text, columns));
        let (agg, holds) = self.agg(columns);
        columns.retain(|column| keys.contains(&column.0));
        columns.extend(PIVOTED.map(|name| (name.into(), holds)));
        Stage::Model(Model::Pivot { keys, field, agg: Agg { filter: None, ..agg } })
    }

    /// A sheet with a total of each partition or of another input, and a cell that reads it.
    fn totals(&mut self, columns: &mut Columns, others: &[(String, Columns)]) -> Stage {
        let mut total =
            Formula { name: self.fresh(), expr: int(0), is_reduce: true, partition: Vec::new(), from: None };
        let holds;
        if self.rng.bool() {
            total.partition = vec![self.pick(columns).0];
            (total.expr, holds) = self.reduce(columns, &Vec::new());
        } else {
            let (from, theirs) = self.pick(others);
            let argument = Some(name(&self.column(Holds::Numbers, &theirs)));
            let function = self.pick(&["count", "min", "max"]);
            let agg = Agg { function, argument, constant: None, distinct: false, filter: None };
            (total.expr, total.from, holds) = (Expr::Aggregate(agg.into()), Some(from), Holds::Numbers);
        }
        let expr = self.share(columns, &vec![(total.name.clone(), holds)]);
        let cell = Formula { name: self.fresh(), expr, is_reduce: false, partition: Vec::new(), from: None };
        columns.extend([(total.name.clone(), holds), (cell.name.clone(), Holds::Numbers)]);
        let blank_failures = self.one_in(3);
        Stage::Sheet(Sheet {
            formulas: vec![total, cell],
            written: vec![1, 0],
            blank_failures,
            column_budget: None,
        })
    }
}
