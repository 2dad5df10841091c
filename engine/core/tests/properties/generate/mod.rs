//! Random pipelines and changes. Values come from small pools, so that ties, twins and empty groups are common.

mod links;
mod models;
mod windows;

use fastrand::Rng;

pub use self::windows::WINDOW_FUNCTIONS;
use crate::expr::{Agg, Expr};
use crate::oracle::{Formula, Keys, Sheet, Stage};
use crate::value::Val;

/// What a column mostly holds, so that most expressions make sense and a few do not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holds {
    Numbers,
    Text,
    Bools,
    Lists,
    Anything,
}

pub type Columns = Vec<(String, Holds)>;

pub const DECLARED: [(&str, &str); 5] = [
    ("g", "{type: text, order: [b, unused]}"),
    ("x", "int"),
    ("f", "float"),
    ("d", "decimal(2)"),
    ("ok", "bool"),
];

pub fn dataset_columns() -> Columns {
    use Holds::*;
    let columns = [
        ("g", Text),
        ("x", Numbers),
        ("f", Numbers),
        ("d", Numbers),
        ("ok", Bools),
        ("id", Numbers),
        ("n", Numbers),
        ("m", Anything),
        ("l", Lists),
    ];
    columns.map(|(name, holds)| (name.into(), holds)).into()
}

pub struct Generator {
    pub rng: Rng,
    names: usize,
    /// The names that some stage has given another value.
    replaced: Vec<String>,
    /// Whether most stages are windows.
    favours_windows: bool,
    favours_links: bool,
    /// Whether a dataset keeps no rows. `related` is then eager whatever it says, and so shows more errors.
    has_stream: bool,
}

impl Generator {
    pub fn new(seed: u64, has_stream: bool) -> Self {
        Generator {
            rng: Rng::with_seed(seed),
            names: 0,
            replaced: Vec::new(),
            favours_windows: seed.is_multiple_of(3),
            favours_links: seed % 3 == 1,
            has_stream,
        }
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    /// Some columns of a row, `id` first. `late` is one that no view mentions.
    pub fn row(&mut self, late: bool) -> Vec<(String, Val)> {
        let id = self.rng.i64(0..14);
        let mut row = vec![("id".into(), if self.one_in(12) { Val::Float(id as f64) } else { Val::Int(id) })];
        for name in ["g", "x", "f", "d", "ok", "n", "m", "l", "late"] {
            if !self.one_in(5) && (late || name != "late") {
                row.push((name.into(), if self.one_in(10) { Val::Null } else { self.value(name) }));
            }
        }
        row
    }

    fn value(&mut self, column: &str) -> Val {
        let extreme = self.one_in(40);
        match column {
            "g" | "late" => {
                Val::Text(self.pick(&["a", "b", "", "a text that is too long to be held inline"]).into())
            }
            "x" if extreme => Val::Int(self.pick(&[i64::MAX, i64::MIN, (1 << 53) + 1])),
            "x" => Val::Int(self.rng.i64(-3..6)),
            "f" if extreme => Val::Float(self.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e100])),
            "f" => Val::Float(self.pick(&[0.0, -0.0, 0.1, 1.0, -2.5, 1e16, -1e16, 1e-39, 3.3])),
            "d" if extreme => Val::Dec(9 * 10i128.pow(37), 2),
            "d" => Val::Dec(self.pick(&[0, 10, 100, -315, 1250]), 2),
            "l" => Val::List((0..self.rng.u32(..4)).map(|_| self.pick(&["a", "b"]).into()).collect()),
            "ok" => Val::Bool(self.rng.bool()),
            "m" if self.one_in(3) => self.pick(&[Val::Text("1".into()), Val::Bool(true)]),
            _ => self.pick(&[
                Val::Int(1),
                Val::Float(1.0),
                Val::Dec(10, 1),
                Val::Int(2),
                Val::Float(0.1),
                Val::Dec(100, 3),
            ]),
        }
    }

    fn fresh(&mut self) -> String {
        self.names += 1;
        format!("c{}", self.names)
    }

    fn expr(&mut self, holds: Holds, columns: &Columns, depth: u32) -> Expr {
        // The newest columns are favoured, so that stages and formulas build on each other.
        let fitting = columns.iter().filter(|column| column.1 == holds || holds == Holds::Anything);
        let fitting: Vec<_> = fitting.clone().chain(fitting.rev().take(2)).collect();
        if depth == 0 || self.one_in(4) {
            return match holds {
                _ if self.one_in(150) && !columns.is_empty() => Expr::Name(self.pick(columns).0),
                _ if !fitting.is_empty() && !self.one_in(6) => Expr::Name(self.pick(&fitting).0.clone()),
                Holds::Text => Expr::Literal(Val::Text("a".into())),
                Holds::Bools => Expr::Literal(self.pick(&[Val::Bool(true), Val::Bool(true), Val::Null])),
                _ => Expr::Literal(self.pick(&[Val::Int(2), Val::Int(-1), Val::Dec(15, 1), Val::Float(0.5)])),
            };
        }
        use Holds::*;
        let (name, operands): (_, &[Holds]) = match (holds, self.rng.u32(..12)) {
            (_, 0) => ("if", &[Bools, holds, holds]),
            (_, 1) | (Anything | Lists, _) => ("coalesce", &[holds, holds]),
            (Text, _) => ("||", &[Text, Text]),
            (Numbers, 2) => ("abs", &[Numbers]),
            (Numbers, 3) => ("nullif", &[Numbers, Numbers]),
            (Numbers, _) => (self.pick(&["+", "+", "-", "-", "*", "/", "/", "%"]), &[Numbers, Numbers]),
            (Bools, 2) => ("not", &[Bools]),
            (Bools, 3..=5) => (self.pick(&["and", "or", "or"]), &[Bools, Bools]),
            (Bools, 6..=7) => {
                (self.pick(&["=", "is distinct from", "is distinct from"]), &[Anything, Anything])
            }
            (Bools, _) => (self.pick(&["<", ">="]), &[Numbers, Numbers]),
        };
        let mut parts: Vec<_> = operands.iter().map(|holds| self.expr(*holds, columns, depth - 1)).collect();
        if matches!(name, "if" | "coalesce" | "abs" | "nullif" | "not") {
            return Expr::Call(name, parts);
        }
        if matches!(name, "/" | "%") && !self.one_in(3) {
            parts[1] = Expr::Call("nullif", vec![parts[1].clone(), Expr::Literal(Val::Int(0))]);
        }
        Expr::Infix(parts.remove(0).into(), name, parts.remove(0).into())
    }

    fn any_expr(&mut self, columns: &Columns) -> (Expr, Holds) {
        let holds = self.pick(&[Holds::Numbers, Holds::Numbers, Holds::Numbers, Holds::Bools, Holds::Text]);
        let depth = self.rng.u32(1..3);
        (self.expr(holds, columns, depth), holds)
    }

    fn agg(&mut self, columns: &Columns) -> (Agg, Holds) {
        use Holds::*;
        let (functions, takes, gives): (&[_], _, _) = match self.rng.u32(..12) {
            0..=3 => (&["sum", "sum", "avg", "min", "max"], Numbers, Numbers),
            4..=5 => (&["variance", "stddev", "var_pop", "stddev_pop"], Numbers, Numbers),
            6..=7 => (&["median", "percentile"], Numbers, Numbers),
            8 => (&["count"], Anything, Numbers),
            9 => (&["min", "max", "first", "last"], Anything, Anything),
            10 => (&["bool_and", "bool_or"], Bools, Bools),
            _ => (&["list", "string_agg"], Text, Anything),
        };
        let (function, depth) = (self.pick(functions), self.one_in(3).into());
        let mut argument = (function != "count" || self.one_in(2)).then(|| self.expr(takes, columns, depth));
        if function == "list" {
            argument = argument
                .map(|text| Expr::Infix(text.into(), "||", Expr::Literal(Val::Text("".into())).into()));
        }
        let constant = match function {
            "percentile" => Some(self.pick(&[Val::Int(0), Val::Dec(9, 1), Val::Float(0.25), Val::Int(1)])),
            "string_agg" => Some(Val::Text(", ".into())),
            _ => None,
        };
        let filter = self.one_in(5).then(|| self.expr(Bools, columns, 1));
        let distinct = argument.is_some() && self.one_in(4);
        (Agg { function, argument, constant, distinct, filter }, gives)
    }

    /// Some stages over `columns`, which become those of the result.
    pub fn stages(&mut self, columns: &mut Columns, others: &[(String, Columns)]) -> Vec<Stage> {
        let mut stages = Vec::new();
        for _ in 0..self.rng.u32(0..5) {
            // More than two could make too many rows.
            let links = stages.iter().filter(|stage| matches!(stage, Stage::Link(_))).count();
            if links < 2 && self.one_in(if self.favours_links { 2 } else { 12 }) {
                let other = self.pick(others);
                stages.push(Stage::Link(self.link(columns, other)));
                continue;
            }
            if self.one_in(5) {
                stages.extend(self.model(columns, others));
                continue;
            }
            if !self.favours_windows || self.one_in(3) {
                stages.push(self.stage(columns));
                continue;
            }
            let window = self.window(columns, &stages);
            let bound = Expr::Literal(self.pick(&[Val::Int(1), Val::Int(2), Val::Int(3), Val::Dec(25, 1)]));
            let filter = Expr::Infix(
                Expr::Name(window.name.clone()).into(),
                self.pick(&["<", "<", "="]),
                bound.into(),
            );
            let is_top = matches!(window.function, "row_number" | "rank") && self.rng.bool();
            stages.extend(
                [Stage::Window(window.into())].into_iter().chain(is_top.then_some(Stage::Filter(filter))),
            );
        }
        stages
    }

    fn column(&mut self, holds: Holds, columns: &Columns) -> String {
        let fitting =
            Vec::from_iter(columns.iter().filter(|column| column.1 == holds || holds == Holds::Anything));
        if fitting.is_empty() { self.pick(columns).0 } else { self.pick(&fitting).0.clone() }
    }

    /// Some aggregates of `input`, which are added to `output`.
    fn aggs(&mut self, input: &Columns, output: &mut Columns) -> Vec<(String, Agg)> {
        let aggs = (0..self.rng.u32(1..4)).map(|_| {
            let ((agg, holds), name) = (self.agg(input), self.fresh());
            output.push((name.clone(), holds));
            (name, agg)
        });
        aggs.collect()
    }

    /// Values for some columns to equal. They are often the first, which are an aggregate's keys.
    pub fn matching(&mut self, columns: &Columns) -> Vec<(String, Val)> {
        let first = self.pick(&[0, 0, columns.len() / 2]);
        let chosen = Vec::from_iter(columns.iter().skip(first).take(self.pick(&[0, 0, 1, 1, 2])).cloned());
        let value = |(name, holds)| match holds {
            _ if self.one_in(4) => (name, Val::Null),
            Holds::Text => (name, self.value("g")),
            Holds::Bools => (name, self.value("ok")),
            _ => (name, self.pick(&[Val::Int(0), Val::Int(1), Val::Float(1.0), Val::Int(2), Val::Dec(1, 1)])),
        };
        chosen.into_iter().map(value).collect()
    }

    fn keys(&mut self, columns: &Columns) -> Keys {
        (0..self.rng.u32(1..3)).map(|_| (self.pick(columns).0, self.rng.bool())).collect()
    }

    fn partition(&mut self, columns: &Columns) -> Vec<String> {
        (0..self.pick(&[0, 0, 1, 1, 2])).map(|_| self.pick(columns).0).collect()
    }

    fn stage(&mut self, columns: &mut Columns) -> Stage {
        match self.rng.u32(..24) {
            0..=1 => Stage::Filter(self.expr(Holds::Bools, columns, 2)),
            2..=3 => {
                let (expr, holds) = self.any_expr(columns);
                let name = if self.one_in(3) { self.pick(&columns[..]).0 } else { self.fresh() };
                self.replaced.push(name.clone());
                columns.retain(|column| column.0 != name);
                columns.push((name.clone(), holds));
                Stage::Compute(name, expr)
            }
            4 => {
                let input = std::mem::take(columns);
                let select = (0..self.rng.u32(1..5)).map(|_| {
                    let (kept, name) = (self.pick(&input), self.fresh());
                    let (expr, holds) =
                        if self.one_in(3) { self.any_expr(&input) } else { (Expr::Name(kept.0), kept.1) };
                    columns.push((name.clone(), holds));
                    (name, expr)
                });
                Stage::Project(select.collect())
            }
            5 => {
                let at = self.rng.usize(..columns.len());
                let new = self.fresh();
                Stage::Rename(vec![(std::mem::replace(&mut columns[at].0, new.clone()), new)])
            }
            6 if columns.len() > 1 => Stage::Drop(columns.remove(self.rng.usize(..columns.len())).0),
            6..=8 => Stage::Sort(self.keys(columns)),
            9..=10 => Stage::Limit(self.rng.usize(0..9)),
            11 => Stage::Skip(self.rng.usize(0..4)),
            12..=14 | 23 => {
                let input = std::mem::take(columns);
                columns.extend((0..self.pick(&[0, 1, 1, 1, 2])).map(|_| self.pick(&input)));
                columns.dedup();
                let keys = columns.iter().map(|key| key.0.clone()).collect();
                Stage::Aggregate(
                    keys,
                    self.aggs(&input, columns),
                    self.pick(&[None, None, None, Some(0), Some(1), Some(9)]),
                )
            }
            15 => Stage::TopPerGroup(self.rng.usize(0..4), self.partition(columns), self.keys(columns)),
            16 => {
                let (name, field) = (self.fresh(), self.column(Holds::Numbers, columns));
                columns.push((name.clone(), Holds::Text));
                Stage::Bucket(name, field)
            }
            17 => Stage::Distinct(Some(self.partition(columns)).filter(|names| !names.is_empty())),
            18 if columns.iter().any(|column| column.1 == Holds::Lists) => {
                let (field, index) = (self.column(Holds::Lists, columns), self.fresh());
                let name = if self.rng.bool() { field.clone() } else { self.fresh() };
                columns.retain(|column| column.0 != name);
                columns.extend([(name.clone(), Holds::Text), (index.clone(), Holds::Numbers)]);
                Stage::Flatten(field, name, index, self.rng.bool())
            }
            19 if self.one_in(2) => {
                let differs = Expr::Literal(Val::Int(5));
                Stage::Assert(Expr::Infix(
                    self.expr(Holds::Numbers, columns, 0).into(),
                    "is distinct from",
                    differs.into(),
                ))
            }
            _ => Stage::Sheet(self.sheet(columns)),
        }
    }

    fn sheet(&mut self, columns: &mut Columns) -> Sheet {
        // A formula that replaces an input column hides it from every other, so that column goes first.
        let mut replaced =
            (columns.len() > 1 && self.one_in(4)).then(|| columns.remove(self.rng.usize(..columns.len())).0);
        self.replaced.extend(replaced.clone());
        let (mut formulas, mut reduces) = (Vec::new(), Columns::new());
        for _ in 0..self.rng.u32(1..6) {
            let (name, is_reduce) = (replaced.take().unwrap_or_else(|| self.fresh()), self.rng.u32(..5) < 2);
            let (expr, holds) = match is_reduce {
                true => self.reduce(columns, &reduces),
                false if !reduces.is_empty() && self.one_in(2) => {
                    (self.share(columns, &reduces), Holds::Numbers)
                }
                false => self.any_expr(columns),
            };
            reduces.extend(is_reduce.then(|| (name.clone(), holds)));
            columns.push((name.clone(), holds));
            formulas.push(Formula { name, expr, is_reduce, partition: Vec::new(), from: None });
        }
        let mut written = Vec::from_iter(0..formulas.len());
        self.rng.shuffle(&mut written);
        Sheet {
            formulas,
            written,
            blank_failures: self.one_in(3),
            column_budget: self.pick(&[None, Some(0), Some(100)]),
        }
    }

    /// A formula of the kind that is deferred if its types allow.
    fn share(&mut self, columns: &Columns, reduces: &Columns) -> Expr {
        let depth = self.rng.u32(0..2);
        Expr::Infix(
            self.expr(Holds::Numbers, columns, depth).into(),
            "/",
            self.expr(Holds::Numbers, reduces, 0).into(),
        )
    }

    fn reduce(&mut self, columns: &Columns, reduces: &Columns) -> (Expr, Holds) {
        let (agg, holds) = self.agg(columns);
        let expr = Expr::Aggregate(agg.into());
        if holds != Holds::Numbers || self.one_in(2) {
            return (expr, holds);
        }
        let other = if self.one_in(2) {
            Expr::Aggregate(self.agg(columns).0.into())
        } else {
            self.expr(holds, reduces, 1)
        };
        (Expr::Infix(expr.into(), self.pick(&["+", "-", "/"]), other.into()), holds)
    }
}
